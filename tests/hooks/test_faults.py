"""Tests that hooks deny dangerous calls and allow harmless ones under every injected fault."""

import contextlib
import json
import os
import signal
import sqlite3
import threading
from datetime import UTC, datetime

import pytest

from agentobs import Budget, budget, policy, pricing
from agentobs._util import paths
from agentobs.alerts import worker
from agentobs.alerts.outbox import Outbox
from agentobs.hooks import fallback, ledger_updates, state
from agentobs.hooks.daemon import control
from agentobs.store import spool
from agentobs.store.ledger import close_all_ledgers
from agentobs.store.location import Location

from support import claude
from support.hooks import (
    APPROVAL_COMMAND,
    DANGEROUS_COMMAND,
    SESSION_ID,
    append_response,
    get_decision,
    get_transcript_path,
    run_installed_hook,
    run_pre_tool_hook,
    start_daemon,
    wait_until,
    write_block_rule,
)
from support.ledger import query_column


@pytest.fixture(params=["daemon", "no daemon"])
def start_backend(request, claude_hooks, monkeypatch):
    """Return a function that starts the daemon, if this case uses one. Call it after preparing the fault."""
    if request.param == "no daemon":
        monkeypatch.setenv("AGENTOBS_NO_DAEMON", "1")
    return start_daemon if request.param == "daemon" else lambda: None


def assert_policy_enforced():
    """Assert that hooks deny a dangerous call and allow a harmless one, and return the messages shown to the user."""
    replies = [run_installed_hook(DANGEROUS_COMMAND), run_installed_hook("ls") or {}]
    assert list(map(get_decision, replies)) == ["deny", None]
    return " ".join(reply.get("systemMessage", "") for reply in replies)


@contextlib.contextmanager
def lock_ledger():
    with contextlib.closing(sqlite3.connect(Location.get_default().database_path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def corrupt_ledger():
    close_all_ledgers()
    Location.get_default().database_path.write_bytes(b"not a database" * 500)


@pytest.mark.parametrize("content", ['{"rules": [', "", '{"rules": [{"decision": "blok"}]}'])
def test_invalid_policy_falls_back_to_last_valid_policy(content):
    write_block_rule("make *")
    assert get_decision(run_pre_tool_hook("claude", "make all")) == "deny"
    policy.path().write_text(content)
    reply = run_pre_tool_hook("claude", "make all")
    assert get_decision(reply) == "deny"
    assert "policy.json" in reply["systemMessage"]
    assert "last valid policy" in reply["systemMessage"]
    assert run_pre_tool_hook("claude", "ls") is None  # the warning is not repeated on every call


def test_unreadable_policy_falls_back_to_last_valid_policy():
    write_block_rule("make *")
    assert get_decision(run_pre_tool_hook("claude", "make all")) == "deny"
    policy.path().unlink()
    policy.path().symlink_to("policy.json")
    reply = run_pre_tool_hook("claude", "make all")
    assert get_decision(reply) == "deny"
    assert "cannot be read" in reply["systemMessage"]
    policy.path().unlink()
    assert run_pre_tool_hook("claude", "make all") is None


def test_policy_backup_equals_loaded_policy():
    match = {"tool": "refund", "arguments": {"usd": {"gt": 99.5}}}
    rules = [{"match": match, "decision": "Block", "message": "Nö."}]
    policy.init()
    policy.path().write_text(json.dumps({"rules": rules, "disable": ["git"], "loopLimit": None}))
    state.get_effective_policy(print)
    expected = policy.load()
    policy.path().write_text("{")
    assert state.get_effective_policy(print) == expected


def test_invalid_policy_without_backup_falls_back_to_starter_rules(start_backend):
    start_backend()
    (state.get_state_directory() / "last-valid-policy.json").unlink()
    policy.path().write_text("{")
    assert "The starter rules apply" in assert_policy_enforced()


def test_decisions_are_stored_after_ledger_is_unlocked(start_backend):
    start_backend()
    with lock_ledger():
        messages = assert_policy_enforced()
        wait_until(state.get_pending_error)
        assert "is locked" in messages + (run_installed_hook("pwd") or {}).get("systemMessage", "")
    run_installed_hook("true")
    wait_until(
        lambda: (
            not state.get_pending_error()
            and query_column("SELECT rule FROM decisions") == ["no-recursive-force-delete"]
        )
    )


def test_new_spend_is_counted_while_ledger_is_locked(monkeypatch):
    monkeypatch.setattr(ledger_updates, "_POST_REPLY_TIMEOUT_SECONDS", 0.01)
    budget.save(Budget(period="daily", tokens=30, project=os.getcwd()))
    append_response(20)
    assert run_pre_tool_hook("claude", "ls") is None
    with lock_ledger():
        append_response(5)
        assert [get_decision(run_pre_tool_hook("claude", "ls")) for _ in range(3)] == [None] * 3
        append_response(5)
        assert get_decision(run_pre_tool_hook("claude", "ls")) == "deny"
    run_pre_tool_hook("claude", "ls")
    assert sorted(query_column("SELECT output FROM requests")) == [5, 5, 20]


def test_updated_response_is_counted_in_full_while_ledger_is_locked(monkeypatch):
    monkeypatch.setattr(ledger_updates, "_POST_REPLY_TIMEOUT_SECONDS", 0.01)
    budget.save(Budget(period="daily", tokens=30))

    def update_response_and_get_decision(output_tokens):
        line = claude.make_response("m1", output_tokens, input=10, stop=None, session=SESSION_ID, at=datetime.now(UTC))
        with get_transcript_path().open("ab") as file:
            file.write(claude.encode_lines([line]))
        return get_decision(run_pre_tool_hook("claude", "ls"))

    append_response(0)
    assert update_response_and_get_decision(1) is None
    with lock_ledger():
        assert update_response_and_get_decision(19) is None
        assert update_response_and_get_decision(20) == "deny"


def test_corrupt_ledger_is_reported_to_user(start_backend):
    corrupt_ledger()
    start_backend()
    assert "is damaged" in assert_policy_enforced() + str(
        wait_until(state.get_pending_error) and run_installed_hook("pwd")
    )


def test_exhausted_budget_is_enforced_when_ledger_is_corrupt():
    budget.save(Budget(period="daily", tokens=10))
    append_response(20)
    assert get_decision(run_pre_tool_hook("claude", "ls")) == "deny"
    corrupt_ledger()
    reply = run_pre_tool_hook("claude", "ls")
    assert get_decision(reply) == "deny"
    assert "last known state of your budgets" in reply["systemMessage"]


def test_call_is_denied_when_approval_cannot_be_queued():
    run_pre_tool_hook("claude", "ls")
    corrupt_ledger()
    assert get_decision(run_pre_tool_hook("codex", APPROVAL_COMMAND)) == "deny"


def test_unresponsive_ledger_does_not_block_verdict(monkeypatch):
    budget.save(Budget(period="daily", tokens=10))
    release_event = threading.Event()
    monkeypatch.setattr(fallback, "FALLBACK_TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr("agentobs.guard.enforcer.Enforcer.evaluate_call", lambda *_: release_event.wait())
    try:
        reply = run_pre_tool_hook("claude", DANGEROUS_COMMAND)
    finally:
        release_event.set()
    assert get_decision(reply) == "deny"
    assert "timed out" in reply["systemMessage"]


def test_slow_import_does_not_block_verdict(monkeypatch):
    budget.save(Budget(period="daily", tokens=10))
    release_event = threading.Event()
    monkeypatch.setattr(fallback, "FALLBACK_TIMEOUT_SECONDS", 2)
    monkeypatch.setattr(ledger_updates, "import_session", lambda *_: release_event.wait())
    try:
        assert run_pre_tool_hook("claude", "ls") is None
    finally:
        release_event.set()


def test_unwritable_spool_falls_back_to_ledger(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(spool.Spool, "write_batch", raise_disk_full)
    assert get_decision(run_pre_tool_hook("claude", DANGEROUS_COMMAND)) == "deny"
    assert query_column("SELECT rule FROM decisions") == ["no-recursive-force-delete"]


def test_policy_is_enforced_when_data_directory_is_unusable(claude_hooks):
    close_all_ledgers()
    paths.get_data_directory().rename(paths.get_data_directory().with_name("moved"))
    paths.get_data_directory().write_text("a file in its place")
    assert "cannot be" in assert_policy_enforced()


@pytest.mark.parametrize("content", ["", '{"claude-opus-4-6": {"inp', '{"claude-opus-4-6": {"input": -1}}'])
def test_invalid_pricing_file_falls_back_to_last_valid_prices(content):
    pricing.set_price("claude-sonnet-4-6", input=1000, output=1000)
    budget.save(Budget(period="daily", usd=50))
    append_response(100_000)
    assert get_decision(run_pre_tool_hook("claude", "ls")) == "deny"
    pricing.pricing_path().write_text(content)
    reply = run_pre_tool_hook("claude", "pwd")
    assert get_decision(reply) == "deny"
    assert "last valid prices" in reply["systemMessage"]


def test_invalid_pricing_file_falls_back_to_builtin_prices():
    budget.save(Budget(period="daily", usd=1))
    append_response(100_000)
    pricing.pricing_path().parent.mkdir(parents=True, exist_ok=True)
    pricing.pricing_path().write_text("{")
    reply = run_pre_tool_hook("claude", "ls")
    assert get_decision(reply) == "deny"
    assert "built-in prices" in reply["systemMessage"]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_killed_or_suspended_daemon_is_replaced_without_duplicate_rows(claude_hooks, signal_number):
    old_daemon = start_daemon()
    os.kill(old_daemon.pid, signal_number)
    try:
        assert_policy_enforced()
        wait_until(lambda: [daemon for daemon in control.list_daemons() if daemon.pid not in (None, old_daemon.pid)])
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(old_daemon.pid, signal.SIGCONT)
    wait_until(lambda: len(query_column("SELECT name FROM tool_calls WHERE input NOT LIKE '%true%'")) == 2)
    control.stop_daemons()
    assert query_column("SELECT rule FROM decisions") == ["no-recursive-force-delete"]


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini", "copilot", "pi"])
def test_invalid_notify_file_with_pending_alerts_is_reported_once(agent, monkeypatch):
    monkeypatch.setattr(worker, "start_worker", lambda outbox, file: worker.DeliveryWorker(outbox, file).poll_outbox())
    paths.get_config_directory().mkdir(parents=True)
    (paths.get_config_directory() / "notify.json").write_text("{,}")
    run_pre_tool_hook(agent, DANGEROUS_COMMAND)
    assert Outbox.get_default().list_files(".waiting")
    assert json.dumps([run_pre_tool_hook(agent, "ls") for _ in range(3)]).count("notify.json, line 1") == 1


def test_new_spend_is_counted_while_redaction_settings_are_invalid():
    budget.save(Budget(period="daily", tokens=30))
    paths.get_config_directory().mkdir(parents=True, exist_ok=True)
    (settings_path := paths.get_config_directory() / "redaction.json").write_text("{,}")
    append_response(20)
    with get_transcript_path().open("ab") as file:
        file.write(claude.encode_lines([claude.make_prompt("hello", session=SESSION_ID)]))
    assert [get_decision(run_pre_tool_hook("claude", "ls")) for _ in range(2)] == [None] * 2
    append_response(10)
    assert get_decision(run_pre_tool_hook("claude", "ls")) == "deny"
    assert query_column("SELECT text FROM notes") == []
    settings_path.unlink()
    run_pre_tool_hook("claude", "ls")
    assert query_column("SELECT text FROM notes") == ["hello"]
    assert sorted(query_column("SELECT output FROM requests")) == [10, 20]
