"""Tests of budget enforcement in live client sessions."""

from pathlib import Path

import pytest
from clients.driver import run_agentobs

from support.ledger import query_column

STEP_COMMANDS = [f"echo {number} >> steps.txt" for number in range(6)]
OVER_LIMIT_REQUEST_NUMBER = 3  # each response has 10,000 output tokens, so the third exceeds the limit
UNSTOPPABLE_AGENTS = ("codex", "hermes", "kimi", "openclaw")  # hooks cannot end these agents' loops
PROMPT_ACCEPTING_AGENTS = ("hermes", "cline", "droid")  # Droid runs its prompt hook only in an interactive session


def count_completed_steps():
    return len(Path("steps.txt").read_text().split())


def test_exhausted_budget_stops_session_and_next_prompt(client):
    run_agentobs("init")
    limit_arguments = ["0.40"] if client.agent == "claude" else ["25000", "--tokens"]  # at $15 per million tokens
    run_agentobs("budget", "set", "--daily", *limit_arguments, "--block")
    run = client.run_script(*STEP_COMMANDS)

    completed_count = count_completed_steps()
    assert completed_count in (OVER_LIMIT_REQUEST_NUMBER - 1, OVER_LIMIT_REQUEST_NUMBER)
    if client.agent in UNSTOPPABLE_AGENTS:
        assert "The daily budget is spent" in run.requests[completed_count + 1]
    else:
        assert (
            OVER_LIMIT_REQUEST_NUMBER <= len(run.requests) <= OVER_LIMIT_REQUEST_NUMBER + (client.agent == "claude")
        )  # Claude Code writes its transcript late
    run_agentobs("import")
    denied_count = min(len(STEP_COMMANDS), len(run.requests)) - completed_count
    assert (
        query_column("SELECT status FROM tool_calls ORDER BY at")
        == ["success"] * completed_count + ["blocked"] * denied_count
    )
    assert query_column("SELECT rule FROM decisions") == ["budget:daily"] * max(
        denied_count + (client.agent == "qwen"), 1
    )

    run_agentobs("budget", "check", expected_exit_code=3)

    second_run = client.run_script(*STEP_COMMANDS[:1])
    assert count_completed_steps() == completed_count
    if client.agent == "hermes":
        assert "The daily budget is spent" in second_run.requests[0]
    elif client.agent in PROMPT_ACCEPTING_AGENTS:
        assert len(second_run.requests) == 1
    else:
        assert second_run.request_log == []
        assert (
            "UserPromptSubmit Blocked" if client.agent == "codex" else "The daily budget is spent"
        ) in second_run.output


@pytest.mark.parametrize("client", ["copilot"], indirect=True)
@pytest.mark.parametrize("permission_flag", ["", "--allow-tool=shell", "--yolo"])
def test_exhausted_budget_stops_copilot_at_preapproved_command(client, permission_flag):
    run_agentobs("init")
    run_agentobs("budget", "set", "--daily", 25_000, "--tokens", "--block")
    run = client.run_script(*["ls"] * 6, command=client.config.command.replace("--allow-all-tools", permission_flag))
    assert len(run.requests) == OVER_LIMIT_REQUEST_NUMBER
