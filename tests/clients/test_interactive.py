"""Tests of approval and trust dialogs in interactive client sessions."""

import json
from pathlib import Path

import pytest
from clients import terminal
from clients.driver import run_agentobs, run_git

from support.ledger import query_column

INTERACTIVE_COMMANDS = {
    "claude": "claude --allowedTools Bash --model claude-sonnet-4-6",
    "copilot": "copilot --allow-all-tools --model claude-sonnet-4.6 -i",
    "pi": "pi --model anthropic/claude-sonnet-4-6",
}


@pytest.mark.parametrize("client", INTERACTIVE_COMMANDS, indirect=True)
def test_interactive_client_prompts_without_queueing_approval(client, home_directory):
    project_directory = str(Path.cwd())
    onboarding_state = {
        "hasCompletedOnboarding": True,
        "projects": {project_directory: {"hasTrustDialogAccepted": True}},
    }
    (home_directory / ".claude.json").write_text(
        json.dumps(onboarding_state | {"customApiKeyResponses": {"approved": ["dummy"]}})
    )
    if client.agent == "copilot":
        (home_directory / ".copilot").mkdir()
        (home_directory / ".copilot/config.json").write_text(json.dumps({"trustedFolders": [project_directory]}))
    Path("notes.txt").write_text("kept")
    run_git("add", "notes.txt")
    run_agentobs("init")

    with terminal.open_terminal(client, INTERACTIVE_COMMANDS[client.agent], "git reset --hard") as screen:
        screen.wait_until("agentobs (rule no-discarding-work)")
        assert Path("notes.txt").exists()
        screen.press_keys("\r")
        screen.wait_until(lambda: not Path("notes.txt").exists())
        screen.wait_until(
            lambda: run_agentobs("import") and query_column("SELECT status FROM tool_calls") == ["success"]
        )
    assert query_column("SELECT key FROM approvals") == []
    assert query_column("SELECT action FROM decisions") == ["needs_approval"]


@pytest.mark.parametrize("client", ["codex"], indirect=True)
def test_codex_runs_hooks_after_trust_and_doctor_reports_it(client, home_directory):
    def is_trusted(expected_exit_code):
        return run_agentobs("doctor", "--json", expected_exit_code=expected_exit_code)["hooks"][0]["trusted"]

    with (home_directory / ".codex/config.toml").open("a") as file:
        file.write(f'[projects."{Path.cwd()}"]\ntrust_level = "trusted"\n')
    command_without_bypass = client.config.command.replace("--dangerously-bypass-hook-trust", "")
    assert "trust the hooks" in run_agentobs("init")
    assert "agentobs" not in client.run_script("git reset --hard", command=command_without_bypass).requests[1]
    assert is_trusted(1) is False

    with terminal.open_terminal(client, "codex -m gpt-6.3-astra") as screen:
        screen.wait_until("Trust all")
        screen.press_keys("2")
        screen.press_keys("\r")
        screen.wait_until(lambda: screen.get_result().requests)
    assert is_trusted(1) is True  # the unhooked call is reported until a hook checks a later one
    assert (
        "Held for approval by agentobs"
        in client.run_script("git reset --hard", command=command_without_bypass).requests[1]
    )
    assert is_trusted(0) is True
    run_agentobs("init")
    assert is_trusted(0) is True
