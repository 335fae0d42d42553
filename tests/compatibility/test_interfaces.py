"""Commands, JSON outputs, wire formats and installed hook commands match their snapshots."""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from compatibility import release_data
from compatibility.snapshot_files import assert_tokens_preserved, collect_json_keys
from starlette.testclient import TestClient

import agentobs
from agentobs import web

REPORT_COMMANDS = "usage stats digest sessions projects tools calls blocks audit outcomes prs insights"
JSON_COMMANDS = [
    *(f"{command} --all" for command in REPORT_COMMANDS.split()),
    *("doctor", "budget", "budget check", "forecast", "notify list", "approvals", "agents", "agents:verify"),
    *("policy replay --all", "policy test Bash shred", "tools --all --commands 5", "search --all cart", "outcomes s1"),
    *(
        f"session s1 {option}".strip()
        for option in ("", "--timeline", "--turns", "--requests", "--optimizer", "--edits")
    ),
    *("session s1 --step 3", "session s1 --step 3 --raw", "eval s1 --stored", "eval s1 --dry-run"),
    *("members list", "sync --status", "prune --dry-run", "pricing list claude-opus-4-6"),
]
API_ROUTES = [
    *("overview", "daily", "models", "agents", "projects", "tools?detail=1", "sessions", "calls", "hints", "trend"),
    *("day?day=2026-03-10", "quality", "blocks", "budgets", "approvals", "audit", "search?q=cart", "filters", "status"),
    *("logs", "logs?log=claude/run.txt", "sessions/claude:s1", "sessions/unknown"),
    *(f"sessions/claude:s1?part={part}" for part in ("timeline", "turns", "requests", "optimizer", "edits")),
]
HOOK_AGENTS = "claude", "codex", "gemini", "copilot", "cursor", "opencode", "pi", "hermes"
HOOK_CLIENT_PATH = Path(agentobs.__file__).parent / "hooks" / "client.py"


def collect_options(run_command, command=()):
    """Return the arguments and options in the help text of `command` and of its subcommands."""
    help_text = run_command(*command, "--help").output
    usage_words = help_text.splitlines()[0].partition("[OPTIONS]")[2].split()
    tokens = {f"arg{index}{'?' * word.startswith('[')}" for index, word in enumerate(usage_words)}
    tokens_by_command = {" ".join(("agentobs", *command)): tokens}
    for heading, body in re.findall(r"^(\w[\w ]*):\n((?:  .*\n)+)", help_text, re.MULTILINE):
        for term in re.findall(r"^  (\S.*?)(?:  |$)", body, re.MULTILINE):
            if heading == "Options":
                tokens.update(re.findall(r"(?<![\w-])--?\w[\w-]*", term))
                if match := re.search(r"(--[\w-]+) (?:\[(\S+\|\S+)\]|[^-/\s])", term):
                    tokens.update(f"{match[1]}={choice}" for choice in (match[2] or "").split("|"))
            elif re.fullmatch(r"[a-z][\w:-]*", term):
                tokens_by_command |= collect_options(run_command, (*command, term))
    return tokens_by_command


def test_commands_and_options_match_snapshot(run_cli):
    assert_tokens_preserved("commands", collect_options(run_cli))


def test_json_output_keys_match_snapshot(released_home, run_cli, monkeypatch):
    documents = {}
    for command in JSON_COMMANDS:
        exit_code = 1 if command == "doctor" else 0  # no hooks are installed
        documents[command] = json.loads(run_cli(*command.split(), "--json", code=exit_code).stdout)
    for table in ("tool-calls", "sessions", "requests", "policy-decisions"):
        documents[f"export {table}"] = json.loads(
            run_cli("export", "--all", "--table", table, "--format", "json").stdout
        )
    answers = {"verdicts": [{"check": "task-completed", "answer": "pass", "reason": "Tests pass.", "steps": [1]}]}
    completion = {"object": "chat.completion", "model": "gpt-5", "usage": {"prompt_tokens": 9, "completion_tokens": 9}}
    completion["choices"] = [{"message": {"content": json.dumps(answers)}}]
    with release_data.serve_stub(completion) as (url, _):
        documents["eval s1"] = json.loads(run_cli("eval", "s1", "--url", url, "--json").stdout)
    monkeypatch.setenv("AGENTOBS_TEAM_TOKEN", release_data.MEMBER_TOKEN)
    with release_data.serve_stub({"member": "ann"}) as (url, _):
        documents["sync"] = json.loads(run_cli("sync", "--server", url, "--json").stdout)
    assert_tokens_preserved("json_output", collect_json_keys(documents))


def test_dashboard_api_keys_match_snapshot(released_home):
    agentobs.search.update_index()
    approval_keys = web.ApprovalKeys()
    app = web.create_app(web.Access(approval_keys=approval_keys), catch_up=False)
    client = TestClient(app, "http://127.0.0.1:4300", client=("127.0.0.1", 50000))
    documents = {route: client.get(f"/api/{route}").json() for route in API_ROUTES}
    step_id = documents["sessions/claude:s1?part=timeline"]["items"][2]["id"]
    for part in ("text", "raw"):
        route = f"sessions/claude:s1?part={part}"
        documents[route] = client.get(f"/api/{route}&step={step_id}").json()
    approval_id = documents["approvals"]["approvals"][0]["id"]
    headers = {"X-Approval-Key": approval_keys.code}
    documents["POST approve"] = client.post(f"/api/approvals/{approval_id}/approve", headers=headers).json()
    for label, body in (("POST events", release_data.build_event_batch()), ("POST invalid events", b"{}")):
        documents[label] = client.post("/api/events", content=body, headers={"Content-Type": "application/json"}).json()
    assert documents["POST events"]["accepted"] == 9
    assert_tokens_preserved("dashboard_api", collect_json_keys(documents))


def test_team_api_keys_match_snapshot():
    headers = {"Authorization": f"Bearer {agentobs.team.add_member('ann')}"}
    [batch] = json.loads((release_data.RELEASE_DIRECTORY / "sync_batches.json").read_text())
    command = [sys.executable, "-m", "agentobs", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", server.stdout.readline())[0]
            with httpx.Client(base_url=url, headers=headers, timeout=60) as client:
                documents = {"POST sync": client.post("/api/sync", json=batch).json()}
                documents |= {route: client.get(f"/api/{route}").json() for route in ("member", "team?range=all")}
        finally:
            server.kill()
    assert_tokens_preserved("team_api", collect_json_keys(documents))


def test_mcp_tools_match_snapshot(home_directory):
    mcp = pytest.importorskip("mcp")
    with release_data.lock_outbox():
        release_data.restore_release()
    parameters = mcp.StdioServerParameters(command=sys.executable, args=["-m", "agentobs", "mcp"], env=dict(os.environ))

    async def call_tools():
        documents = {}
        async with mcp.Client(mcp.stdio_client(parameters)) as client:
            for tool in (await client.list_tools()).tools:
                parameter_names = tool.input_schema["properties"]
                documents[f"{tool.name} parameters"] = dict.fromkeys(parameter_names)
                result = await client.call_tool(tool.name, {"range": "all"} if "range" in parameter_names else {})
                documents[tool.name] = result.structured_content
        return documents

    with release_data.lock_outbox():
        assert_tokens_preserved("mcp_tools", collect_json_keys(asyncio.run(call_tools())))


def test_wire_format_keys_match_snapshot(released_home):
    documents = {"sync": release_data.capture_sync_batches()}
    outbox_directory = released_home / release_data.DATA_PATH / "outbox"
    for path in outbox_directory.glob("*.waiting"):
        path.unlink()
    release_data.run_shell_call(agentobs.Guard("other-bot"), "rm -rf /")
    [alert_path] = outbox_directory.glob("*.waiting")
    assert re.fullmatch(r"\d{15}\.[0-9a-f]{16}\.call_blocked\.all\.waiting", alert_path.name)
    documents["outbox"] = json.loads(alert_path.read_text())
    agentobs.alerts.remove("desktop")
    with release_data.serve_stub({}) as (url, request_bodies):
        agentobs.alerts.add(url)
        agentobs.alerts.send_test()
    [documents["webhook"]] = request_bodies
    assert_tokens_preserved("wire_formats", collect_json_keys(documents))


def test_spool_row_layout_matches_snapshot(home_directory):
    """Spool rows are JSON arrays, so each value's index and type are part of the format."""
    tokens_by_label = {}
    for path in release_data.write_spool(home_directory / "corrupt"):
        for line in filter(None, path.read_text().splitlines()):
            for table, rows in json.loads(line).items():
                tokens = tokens_by_label.setdefault(f"{path.parent.name} {table}", set())
                tokens.update(f"{index:02}:{type(value).__name__}" for row in rows for index, value in enumerate(row))
    assert_tokens_preserved("spool_rows", tokens_by_label)


def test_installed_hook_commands_match_snapshot(home_directory):
    tokens_by_label = {}
    for agent in HOOK_AGENTS:
        [(path, text)] = agentobs.onboarding.preview_hooks([agent]).items()
        placeholders = {
            sys.executable: "PYTHON",
            HOOK_CLIENT_PATH: "CLIENT",
            home_directory / release_data.DATA_PATH: "DATA",
        }
        for value, placeholder in placeholders.items():
            text = text.replace(str(value), placeholder)
        commands = re.findall(r"PYTHON\W.*?DATA", text, re.DOTALL)
        label = f"{agent} {path.relative_to(home_directory)}"
        tokens_by_label[label] = {",".join(re.findall(r"[\w-]+", command)) for command in commands}
        assert commands, text
    assert_tokens_preserved("hook_commands", tokens_by_label)


def test_released_hook_command_blocks_dangerous_call(home_directory):
    payload = {"session_id": "s1", "tool_name": "Bash", "tool_input": {"command": "rm -rf ./build"}, "cwd": "/"}
    command = [
        sys.executable,
        "-I",
        "-S",
        HOOK_CLIENT_PATH,
        "claude",
        "PreToolUse",
        home_directory / release_data.DATA_PATH,
    ]
    environment = os.environ | {"AGENTOBS_NO_DAEMON": "1"}
    result = subprocess.run(command, input=json.dumps(payload), env=environment, capture_output=True, text=True)
    assert json.loads(result.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny", result.stderr
