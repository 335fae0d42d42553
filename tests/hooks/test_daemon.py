import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import agentobs
from agentobs import Budget, approvals, budget, ingest, onboarding
from agentobs._util import paths
from agentobs.hooks.daemon import control
from agentobs.hooks.installers import commands, targets

from support.hooks import (
    APPROVAL_COMMAND,
    DANGEROUS_COMMAND,
    PRE_TOOL_EVENTS,
    append_response,
    build_shell_payload,
    get_decision,
    read_reply,
    run_installed_hook,
    start_daemon,
    start_installed_hook,
    wait_until,
    write_block_rule,
)
from support.ledger import query_column


def test_hook_starts_private_daemon_that_reloads_policy_and_budgets(claude_hooks, run_cli):
    daemon = start_daemon()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (daemon.socket_path, daemon.socket_path.parent)] == [
        0o600,
        0o700,
    ]
    assert run_installed_hook("make all") is None
    write_block_rule("make *")
    assert get_decision(run_installed_hook("make all")) == "deny"
    budget.save(Budget(period="daily", tokens=10))
    append_response(20)
    assert run_installed_hook("ls")["continue"] is False
    assert "3 calls handled" in run_cli("daemon", "status").output
    assert "Stopped" in run_cli("daemon", "stop").output
    assert "Not running" in run_cli("daemon", "status", code=1).output


def test_daemon_uses_environment_of_each_hook_call(claude_hooks, home_directory):
    start_daemon()
    assert get_decision(run_installed_hook(APPROVAL_COMMAND, CLAUDE_CODE_ENTRYPOINT="cli")) == "ask"
    assert get_decision(run_installed_hook(APPROVAL_COMMAND, CLAUDE_CODE_ENTRYPOINT="sdk-cli")) == "deny"
    assert len(approvals.pending()) == len(control.list_daemons()) == 1
    edit_command = f"echo x > {home_directory}/elsewhere/settings.json"
    assert run_installed_hook(edit_command) is None
    assert get_decision(run_installed_hook(edit_command, CLAUDE_CONFIG_DIR=f"{home_directory}/elsewhere")) == "deny"
    wait_until(lambda: len(control.list_daemons()) == 2)


def test_concurrent_hook_calls_are_each_recorded_once(claude_hooks):
    start_daemon()
    calls = [build_shell_payload("claude", DANGEROUS_COMMAND if index % 2 else "ls") for index in range(32)]
    processes = [start_installed_hook("claude", "PreToolUse", call) for call in calls]
    assert [get_decision(read_reply(process)) for process in processes] == [None, "deny"] * 16
    wait_until(lambda: len(query_column("SELECT key FROM tool_calls")) == 33)
    assert len(query_column("SELECT key FROM decisions")) == 16


def test_hook_finds_long_unicode_data_directory_without_environment_variable(home_directory, monkeypatch):
    monkeypatch.setenv("AGENTOBS_HOME", str(data_directory := home_directory / ("Zoë's files " * 12).strip()))
    onboarding.init(agents=["claude"])
    write_block_rule("make *")
    try:
        start_daemon()
        with monkeypatch.context() as desktop_patch:
            desktop_patch.delenv("AGENTOBS_HOME")
            assert get_decision(run_installed_hook("make all")) == "deny"
        assert [(daemon.hook_call_count, daemon.socket_path.parents[1]) for daemon in control.list_daemons()] == [
            (1, data_directory)
        ]
    finally:
        control.stop_daemons()


def test_daemon_exits_after_idle_timeout(claude_hooks):
    command = [sys.executable, "-m", "agentobs", "daemon", "--idle", "0.005"]
    assert "Listening" in subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    assert list(paths.get_data_directory().glob("run/*.sock")) == []


@pytest.mark.parametrize("request_bytes", [b"approve\0all", b"", b"hook\0short"])
def test_daemon_closes_connection_on_invalid_request(claude_hooks, request_bytes):
    daemon = start_daemon()
    with pytest.raises(ConnectionError):
        control.send_request(daemon.socket_path, request_bytes)
    assert control.list_daemons()[0].pid == daemon.pid


@pytest.fixture
def package_copy(claude_hooks, home_directory, monkeypatch):
    """Install hooks that run a copy of the package, which a test may modify or remove."""
    package_directory = shutil.copytree(Path(agentobs.__file__).parent, home_directory / "site" / "agentobs")
    monkeypatch.setattr(commands.client, "__file__", str(package_directory / "hooks" / "client.py"))
    onboarding.install_hooks(list(PRE_TOOL_EVENTS))
    return package_directory


def test_upgrade_restarts_daemon(package_copy):
    old_daemon = start_daemon()
    (package_copy / "hooks" / "client.py").touch()
    assert get_decision(run_installed_hook(DANGEROUS_COMMAND)) == "deny"
    wait_until(lambda: [daemon for daemon in control.list_daemons() if daemon.pid != old_daemon.pid])


@pytest.mark.parametrize("removed_path", ["", "guard"])
def test_missing_installation_warns_user_and_allows_calls(package_copy, removed_path):
    shutil.rmtree(package_copy / removed_path)
    note_events = {"cursor": "postToolUse", "hermes": "pre_llm_call"}
    note_events |= {"kimi": "UserPromptSubmit", "droid": "PostToolUse"}
    for agent in ("claude", "codex", "gemini", "copilot", "cursor", "hermes", "qwen", "kimi", "droid", "cline"):
        reply = read_reply(start_installed_hook(agent, PRE_TOOL_EVENTS[agent], build_shell_payload(agent, "ls")))
        assert not any(word in json.dumps(reply) for word in ("deny", "block"))
        message = json.dumps(
            read_reply(start_installed_hook(agent, note_events.get(agent, PRE_TOOL_EVENTS[agent]), {}))
        )
        assert "guard is OFF" in message
        assert "agentobs init" in message


def test_fallback_without_budgets_does_not_import_sqlalchemy(claude_hooks):
    python, *arguments = commands.build_argv("claude", "PreToolUse")
    call = json.dumps(build_shell_payload("claude", DANGEROUS_COMMAND))
    process = subprocess.run(
        [python, "-X", "importtime", *arguments], input=call, capture_output=True, text=True, check=True
    )
    assert get_decision(json.loads(process.stdout)) == "deny"
    assert "sqlalchemy" not in process.stderr
    wait_until(
        lambda: control.list_daemons() and not list(paths.get_data_directory().glob("spool/*"))
    )  # the daemon flushes the spool
    assert query_column("SELECT rule FROM decisions") == ["no-recursive-force-delete"]
    process = subprocess.run(
        [python, "-X", "importtime", *arguments], input=call, capture_output=True, text=True, check=True
    )
    assert process.stderr.splitlines()[-1].endswith(" _socket")
    assert "json" not in process.stderr


def test_calls_are_stored_at_turn_end_when_daemon_is_disabled(claude_hooks):
    assert run_installed_hook("ls", AGENTOBS_NO_DAEMON="1") is None
    read_reply(start_installed_hook("claude", "Stop", {"session_id": "s"}, AGENTOBS_NO_DAEMON="1"))
    assert list(paths.get_data_directory().glob("spool/*")) == list(paths.get_data_directory().glob("run/*")) == []
    assert query_column("SELECT name FROM tool_calls") == ["Bash"]


PLUGIN_DRIVER_SCRIPTS = {
    "opencode": """
        const hooks = {};
        const registry = { hook: (name, handler) => (hooks[name] = handler) };
        await plugin.default.setup({ tool: registry, session: registry, location: { directory: "/p" } });
        for (const command of commands) {
          const id = crypto.randomUUID().replaceAll("-", "");
          const event = { tool: "shell", sessionID: "s", id, input: { command }, result: { content: [] } };
          await hooks["execute.before"](event).then(() => printLine("ran"), (error) => printLine(error.message));
          await hooks["execute.after"](event);
          for (const { text } of event.result.content) printLine(text.replace("Tell the user: ", ""));
        }""",
    "openclaw": """
        const hooks = {};
        plugin.default.register({ on: (name, handler) => (hooks[name] = handler), logger: { warn: printLine } });
        for (const command of commands) {
          const event = { toolName: "exec", toolCallId: crypto.randomUUID().replaceAll("-", ""), params: { command } };
          const result = await hooks.before_tool_call(event, { sessionId: "s", workspaceDir: "/p" });
          printLine(result?.block ? result.blockReason : "ran");
        }""",
    "kilo": """
        const client = { tui: { showToast: (toast) => printLine(toast.body.message) } };
        const hooks = await plugin.default.server({ client, directory: "/p" });
        for (const command of commands) {
          const input = { tool: "bash", sessionID: "s", callID: crypto.randomUUID().replaceAll("-", "") };
          await hooks["tool.execute.before"](input, { args: { command } })
            .then(() => printLine("ran"), (error) => printLine(error.message));
        }""",
    "pi": """
        const handlers = {};
        plugin.default({ on: (name, handler) => (handlers[name] = handler) });
        const sessionManager = { getSessionId: () => "s", getSessionFile: () => undefined };
        const ui = { notify: (message) => printLine(message), confirm: () => false };
        const ctx = { cwd: "/p", hasUI: true, sessionManager, ui };
        for (const command of commands) {
          const event = { toolName: "bash", toolCallId: crypto.randomUUID().replaceAll("-", ""), input: { command } };
          printLine((await handlers.tool_call(event, ctx))?.reason ?? "ran");
        }""",
}


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
@pytest.mark.parametrize("agent", PLUGIN_DRIVER_SCRIPTS)
def test_plugin_enforces_policy_and_warns_when_installation_is_missing(agent, package_copy, home_directory):
    shutil.copy(targets.get_installer(agent).hooks_file, home_directory / "plugin.mjs")
    script_header = (
        'import * as plugin from "./plugin.mjs"; import crypto from "node:crypto"; const printLine = console.log;'
    )
    (home_directory / "run.mjs").write_text(
        f"{script_header} const commands = process.argv.slice(2); {PLUGIN_DRIVER_SCRIPTS[agent]}"
    )

    def run_plugin(*shell_commands):
        return subprocess.check_output(
            ["node", home_directory / "run.mjs", *shell_commands], text=True, env=os.environ
        ).splitlines()

    harmless_output, dangerous_output, approval_output = run_plugin("ls", DANGEROUS_COMMAND, APPROVAL_COMMAND)
    assert harmless_output == "ran"
    assert "no-recursive-force-delete" in dangerous_output
    assert ("The user denied" if agent == "pi" else "Held for approval") in approval_output
    control.stop_daemons()
    shutil.rmtree(package_copy)
    assert sorted(run_plugin("ls", "pwd")) == [commands.GUARD_OFF_MESSAGE, "ran", "ran"]


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
@pytest.mark.parametrize(
    ("user_agent", "expected_type"), [("opencode/1.1.65", "function"), ("opencode/latest/2.2.5/cli", "object")]
)
def test_opencode_plugin_exports_type_that_client_version_loads(home_directory, user_agent, expected_type):
    shutil.copy(onboarding.install_hooks(["opencode"])[0].file, home_directory / "plugin.mjs")
    (home_directory / "run.mjs").write_text(f"""
        process.execArgv.push("--user-agent={user_agent}");
        console.log(Object.values(await import("./plugin.mjs")).map((value) => typeof value).join());""")
    assert subprocess.check_output(["node", home_directory / "run.mjs"], text=True).strip() == expected_type


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_opencode_plugin_blocks_request_when_budget_is_exhausted(package_copy, home_directory):
    shutil.copy(targets.get_installer("opencode").hooks_file, home_directory / "plugin.mjs")
    (home_directory / "run.mjs").write_text("""
        const hooks = await (await import("./plugin.mjs")).default.server({ client: {}, directory: "/p" });
        console.log(await hooks["chat.params"]({ sessionID: "s" }).then(() => "sent", (error) => error.message));""")
    budget.save(Budget(period="daily", tokens=100))
    assert subprocess.check_output(["node", home_directory / "run.mjs"], text=True) == "sent\n"
    append_response(150)
    ingest.import_history(["claude"])
    assert "The daily budget is spent" in subprocess.check_output(["node", home_directory / "run.mjs"], text=True)
