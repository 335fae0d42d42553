"""Tests that hooks cover file tools, subagents and projects, and that a missing installation never blocks a client."""

import json
import subprocess
from pathlib import Path

import pytest
from clients.configurations import AGENTS_WITHOUT_CALL_ID
from clients.driver import run_agentobs
from clients.model_server import OUTPUT_TOKENS

from agentobs import onboarding, policy
from agentobs.hooks.installers import commands, targets

from support.ledger import query_column, query_rows


def build_patch(path):
    return f"*** Begin Patch\n*** Add File: {path}\n+{{}}\n*** End Patch\n"


WRITE_CALL_BUILDERS = {
    "claude": lambda path: ("Write", {"file_path": path, "content": "{}"}),
    "codex": lambda path: ("apply_patch", build_patch(path)),
    "gemini": lambda path: ("write_file", {"file_path": path, "content": "{}"}),
    "copilot": lambda path: ("create", {"path": path, "file_text": "{}"}),
    "opencode": lambda path: ("write", {"path": path, "content": "{}"}),
    "opencode-1": lambda path: ("write", {"filePath": path, "content": "{}"}),
    "kilo": lambda path: ("write", {"filePath": path, "content": "{}"}),
    "qwen": lambda path: ("write_file", {"file_path": path, "content": "{}"}),
    "kimi": lambda path: ("Write", {"path": path, "content": "{}"}),
    "droid": lambda path: ("Create", {"file_path": path, "content": "{}"}),
    "cline": lambda path: ("editor", {"path": path, "new_text": "{}"}),
    "openclaw": lambda path: ("write", {"path": path, "content": "{}"}),
    "pi": lambda path: ("write", {"path": path, "content": "{}"}),
    "hermes": lambda path: ("write_file", {"path": path, "content": "{}"}),
}
SUBAGENT_TASK = {"description": "Help", "prompt": "Do the work."}
SUBAGENT_CALLS = {
    "claude": ("Agent", SUBAGENT_TASK | {"run_in_background": False}),
    "gemini": ("invoke_agent", {"agent_name": "generalist", "prompt": "Do the work."}),
    "copilot": ("task", SUBAGENT_TASK | {"name": "helper", "agent_type": "general-purpose", "mode": "sync"}),
    "opencode": ("subagent", SUBAGENT_TASK | {"agent": "general"}),
    "opencode-1": ("task", SUBAGENT_TASK | {"subagent_type": "general"}),
    "kilo": ("task", SUBAGENT_TASK | {"subagent_type": "general"}),
    "qwen": ("agent", SUBAGENT_TASK | {"subagent_type": "general-purpose", "run_in_background": False}),
    "kimi": ("Agent", SUBAGENT_TASK | {"subagent_type": "coder", "run_in_background": False}),
}
TRUST_FILES = {
    "gemini": (".gemini/trustedFolders.json", '{"HOME/other": "TRUST_PARENT"}'),
    "copilot": (".copilot/config.json", '{"trustedFolders": ["HOME"]}'),
    "qwen": (".qwen/trustedFolders.json", '{"HOME": "TRUST_FOLDER"}'),
    "pi": (".pi/agent/trust.json", '{"HOME": true}'),
}


def assert_single_denial(client):
    linked_statuses = query_column("SELECT status FROM decisions LEFT JOIN tool_calls ON call = tool_calls.key")
    assert linked_statuses == [None if client.agent in AGENTS_WITHOUT_CALL_ID else "blocked"]


@pytest.mark.parametrize("client", WRITE_CALL_BUILDERS, indirect=True)
def test_path_rules_apply_to_file_tools(client):
    run_agentobs("init")
    rule = {"name": "mine", "match": {"path_pattern": "**/locked.json"}, "decision": "block"}
    policy.path().write_text(json.dumps({"rules": [rule]}))
    blocked_path, allowed_path = Path("locked.json").absolute(), Path("plain.json").absolute()
    calls = [WRITE_CALL_BUILDERS[client.name](str(path)) for path in (blocked_path, allowed_path)]
    # A refusal ends Cline's run, including the other calls of its response.
    run = client.run_script(calls[1:], calls[:1]) if client.agent == "cline" else client.run_script(calls)
    assert (blocked_path.exists(), allowed_path.exists()) == (False, True)
    assert client.agent == "cline" or "by agentobs" in run.requests[1]
    run_agentobs("import")
    assert query_column("SELECT status FROM tool_calls ORDER BY status") == ["blocked", "success"]
    assert_single_denial(client)


@pytest.mark.parametrize("client", SUBAGENT_CALLS, indirect=True)
def test_subagent_is_guarded_and_recorded_in_parent_session(client):
    Path("scratch").mkdir()
    run_agentobs("init")
    completion_calls = [("complete_task", {"result": {"response": "Done."}})] if client.agent == "gemini" else []
    run = client.run_script([SUBAGENT_CALLS[client.name]], "rm -rf scratch", completion_calls)
    assert Path("scratch").exists()
    assert "Blocked by agentobs" in run.requests[2]
    run_agentobs("import")
    assert len(query_column("SELECT key FROM sessions")) == 1
    calls = query_rows("SELECT thread != '', status FROM tool_calls WHERE name != 'complete_task' ORDER BY at")
    assert calls == [(0, "success"), (1, "blocked")]
    assert_single_denial(client)
    [output_tokens] = query_column("SELECT sum(output) FROM requests")
    assert output_tokens // OUTPUT_TOKENS == len(run.requests)  # the remainder is from auxiliary requests
    assert onboarding.find_unhooked_calls() == ()


@pytest.mark.parametrize("client", [name for name in SUBAGENT_CALLS if name != "kimi"], indirect=True)
def test_budget_exhausted_by_subagent_stops_parent(client):
    run_agentobs("init")
    run_agentobs("budget", "set", "--daily", 25_000, "--tokens", "--block")
    run = client.run_script([SUBAGENT_CALLS[client.name]], *[f"echo {index} >> steps.txt" for index in range(8)])
    assert 3 <= len(run.requests) <= 4  # the third response exceeds the limit


@pytest.mark.parametrize(
    "client", [name for name in WRITE_CALL_BUILDERS if name not in ("codex", "droid")], indirect=True
)
def test_repeatedly_failing_command_triggers_loop_breaker(client):
    run_agentobs("init")
    policy.path().write_text('{"loop_limit": 2}')  # Gemini CLI's own loop limit is below the default
    client.run_script(*["echo x >> tries.txt && false"] * 3)
    assert Path("tries.txt").read_text() == "x\nx\n"
    assert query_column("SELECT rule FROM decisions") == ["loop-breaker"]


@pytest.mark.parametrize("client", WRITE_CALL_BUILDERS, indirect=True)
def test_missing_installation_does_not_block_client(client):
    run_agentobs("init")
    hooks_file = targets.get_installer(client.agent).hooks_file
    hooks_file.write_text(hooks_file.read_text().replace(commands.COMMAND_MARKER, f"gone/{commands.COMMAND_MARKER}"))
    run = client.run_script("echo x > ran.txt")
    assert Path("ran.txt").exists()
    assert "The guard is off" in run_agentobs("doctor", expected_exit_code=1)
    if client.agent not in ("claude", "codex", "qwen", "droid"):  # these show no system message when headless
        assert "the guard is OFF" in " ".join(run.output.split()) + run.requests[-1]


@pytest.mark.parametrize(
    "client",
    [name for name in WRITE_CALL_BUILDERS if name not in ("codex", "hermes", "kimi", "openclaw")],
    indirect=True,
)
def test_project_hooks_are_enforced_and_init_reports_missing_trust(client, home_directory):
    Path("scratch").mkdir()
    init_output = run_agentobs("init", "--project", ".", "--agent", client.agent)
    assert ("To do" in init_output) == (client.agent in TRUST_FILES)
    if client.agent == "qwen":
        settings_path = home_directory / ".qwen/settings.json"
        trust_settings = {"security": {"folderTrust": {"enabled": True}}}
        settings_path.write_text(json.dumps(json.loads(settings_path.read_text()) | trust_settings))
    if client.agent in TRUST_FILES:
        run_agentobs("doctor", "--project", ".", expected_exit_code=1)
        file, content = TRUST_FILES[client.agent]
        (home_directory / file).parent.mkdir(exist_ok=True)
        (home_directory / file).write_text(content.replace("HOME", str(home_directory)))
    run_agentobs("doctor", "--project", ".")
    run = client.run_script("rm -rf scratch", command=f"env -u GEMINI_CLI_TRUST_WORKSPACE {client.config.command}")
    assert Path("scratch").exists()
    assert client.agent == "cline" or "Blocked by agentobs" in run.requests[1]
    assert len(query_column("SELECT key FROM decisions")) == 1


@pytest.mark.parametrize("client", ["copilot"], indirect=True)
@pytest.mark.parametrize("has_copilot_hooks", [True, False])
def test_copilot_call_through_claude_hooks_is_enforced_and_recorded_once(client, home_directory, has_copilot_hooks):
    Path("scratch").mkdir()
    (home_directory / ".copilot").mkdir()
    (home_directory / ".copilot/config.json").write_text(json.dumps({"trustedFolders": [str(Path.cwd())]}))
    run_agentobs("init", "--project", ".", "--agent", "claude")
    if has_copilot_hooks:
        run_agentobs("init", "--agent", "copilot")
    client.run_script("rm -rf scratch", "echo x > ran.txt")
    assert (Path("scratch").exists(), Path("ran.txt").exists()) == (True, True)
    run_agentobs("import")
    assert query_column("SELECT agent FROM sessions") == ["copilot"]
    assert query_column("SELECT status FROM tool_calls ORDER BY at") == ["blocked", "success"]
    assert_single_denial(client)


@pytest.mark.parametrize("client", ["openclaw"], indirect=True)
def test_openclaw_runs_plugin_after_command_that_init_prints(client, home_directory):
    Path("scratch").mkdir()
    settings = json.loads((settings_path := home_directory / ".openclaw/openclaw.json").read_text())
    del settings["plugins"]
    settings_path.write_text(json.dumps(settings))
    enable_command = "openclaw plugins enable agentobs"
    assert enable_command in run_agentobs("init")
    with client.start_process([], enable_command.split(), stdin=subprocess.DEVNULL) as (process, _):
        assert process.wait(120) == 0
    run_agentobs("doctor")
    assert "Blocked by agentobs" in client.run_script("rm -rf scratch").requests[1]
    assert Path("scratch").exists()
