"""What an approver sees, which calls an answer applies to, and how answers are stored."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from agentobs import AlreadyAnswered, ConfigError, Guard, approvals, reports
from agentobs._util import clock
from agentobs.guard.held_calls import MAX_CALL_CHARS
from agentobs.policy import Policy, Rule
from agentobs.testing import MemoryGuard

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
POLICY = Policy(
    [
        Rule("big-refund", tool="refund", arguments={"usd": {"gt": 100}}, decision="needs_approval"),
        Rule("ask-first", tool="shell", command_pattern="git push*", decision="needs_approval"),
        Rule("ask-always", tool="act", decision="needs_approval"),
        Rule("ask-before-writing", tool="write_file", decision="needs_approval"),
    ]
)


def create_guard(guard_class=MemoryGuard, **options):
    guard = guard_class("bot", policy=POLICY, **options)
    for name in ("refund", "shell", "act", "write_file"):
        guard.tool(lambda **arguments: "done", name=name)
    return guard


def dispatch_call(guard, tool="refund", **arguments):
    with guard.run(customer="acme") as run:
        return run.dispatch(tool, arguments or {"usd": 500})


@pytest.mark.parametrize(
    ("tool", "arguments", "expected_match"),
    [
        ("refund", {"note": "sorry " * 5000, "usd": 9000}, "usd=9000"),
        ("refund", {"usd": [5, 200, 7]}, "usd=200"),
        ("shell", {"command": f"git commit -m '{'tidy up ' * 900}' && git push origin main"}, "git push origin main"),
        ("act", {"items": [{"text": "word " * 400}] * 20, "last": "visible"}, None),
    ],
)
def test_approver_sees_whole_call_and_match(run_cli, tool, arguments, expected_match):
    dispatch_call(create_guard(Guard), tool, **arguments)
    callback_requests = []
    dispatch_call(create_guard(approve=callback_requests.append), tool, **arguments)
    [approval], [request] = approvals.pending(), callback_requests
    assert json.loads(approval.input) == json.loads(request.redacted_input) == arguments
    assert approval.matched == request.matched == expected_match
    cli_output = run_cli("approvals").output
    assert approval.input in cli_output
    assert (f"matched: {expected_match}" in cli_output) is bool(expected_match)


@pytest.mark.parametrize(
    ("tool", "arguments", "secret"),
    [
        ("shell", {"command": f"echo {'word ' * 900}; git push https://me:{TOKEN}@example.com/end"}, TOKEN),
        (
            "write_file",
            {"path": ".env", "content": "# note\n" * 200 + "DB_PASSWORD=correct horse battery\n", "mode": "end"},
            "battery",
        ),
    ],
)
def test_long_call_and_match_are_redacted(tool, arguments, secret):
    dispatch_call(guard := create_guard(), tool, **arguments)
    [approval] = approvals.pending(ledger=guard.ledger)
    assert secret not in repr(approval)
    assert len(approval.input) > 1000


def test_call_too_long_to_review_is_blocked():
    result = dispatch_call(guard := create_guard(), note="x " * MAX_CALL_CHARS, usd=500)
    assert (result.status, result.rule) == ("blocked", "big-refund")
    assert approvals.history(ledger=guard.ledger) == []


@pytest.mark.parametrize(
    ("approved_value", "retried_value", "is_same"),
    [
        (500, 500.0, True),
        (Decimal("500.00"), 500, True),
        ({"a": (19.99,), "b": 1}, {"b": 1.0, "a": [Decimal("19.990")]}, True),
        (500, "500", False),
        (1, True, False),
        (float("nan"), None, False),
        (2**53, 2**53 + 1, False),
        (Decimal("0.1"), Decimal("0.1000000000000000000000000000001"), False),
    ],
)
def test_approval_applies_to_equal_numbers_only(approved_value, retried_value, is_same):
    guard = create_guard()
    approvals.approve(dispatch_call(guard, "act", value=approved_value).approval_id, ledger=guard.ledger)
    assert (dispatch_call(guard, "act", value=retried_value).status == "success") is is_same


@pytest.mark.parametrize(
    ("tool", "arguments", "expected_status"),
    [
        ("refund", {"usd": 500, "profile": "gold"}, "success"),
        ("shell", {"command": "git push"}, "needs_approval"),
        ("act", {"path": "notes.txt"}, "needs_approval"),
        ("act", {"outputDir": "build"}, "needs_approval"),
        ("act", {"target": Path("build")}, "needs_approval"),
        ("act", {"target": "../build"}, "needs_approval"),
    ],
)
def test_working_directory_matters_only_for_paths(home_directory, monkeypatch, tool, arguments, expected_status):
    guard = create_guard()
    approvals.approve(dispatch_call(guard, tool, **arguments).approval_id, ledger=guard.ledger)
    monkeypatch.chdir(home_directory)
    assert dispatch_call(guard, tool, **arguments).status == expected_status


@pytest.mark.parametrize(
    ("options", "elapsed_time", "expected_state"),
    [
        ({}, timedelta(days=4), "pending"),
        ({"approval_ttl": timedelta(hours=2)}, timedelta(hours=1.9), "pending"),
        ({"approval_ttl": timedelta(hours=2)}, timedelta(hours=2), "expired"),
    ],
)
def test_request_expires_after_approval_ttl(monkeypatch, options, elapsed_time, expected_state):
    approval_id = dispatch_call(guard := create_guard(**options)).approval_id
    future_ms = clock.now_ms() + elapsed_time // timedelta(milliseconds=1)
    monkeypatch.setattr(clock, "now_ms", lambda: future_ms)
    assert approvals.get_approval(approval_id, ledger=guard.ledger).state == expected_state


@pytest.mark.parametrize("approval_ttl", [3600, timedelta(0), timedelta.max])
def test_invalid_approval_ttl_is_rejected(approval_ttl):
    with pytest.raises(ConfigError, match="approval_ttl"):
        Guard(approval_ttl=approval_ttl)


def test_answer_is_audited_on_the_day_it_is_given(monkeypatch, run_cli):
    approval_id = dispatch_call(guard := create_guard(Guard)).approval_id
    future_ms = clock.now_ms() + 72 * clock.HOUR_MS
    monkeypatch.setattr(clock, "now_ms", lambda: future_ms)
    run_cli("approve", approval_id, "--by", "ann")
    [entry] = reports.audit(reports.Filter(days=1, labels={"customer": "acme"})).decisions
    assert (entry.action, entry.decided_by, entry.input) == ("approved", "ann", '{"usd":500}')
    assert "approved by ann" in run_cli("audit").output
    assert dispatch_call(guard).status == "success"
    assert reports.audit(action="allow").decisions[0].decided_by == "ann"


def test_second_answer_cannot_overturn_first():
    guard = create_guard()
    approved_id, denied_id = (dispatch_call(guard, usd=usd).approval_id for usd in (500, 600))
    approvals.approve(approved_id, by="ann", ledger=guard.ledger)
    approvals.deny(denied_id, by="ann", ledger=guard.ledger)
    with pytest.raises(AlreadyAnswered, match="already approved by ann"):
        approvals.deny(approved_id, by="bob", ledger=guard.ledger)
    with pytest.raises(AlreadyAnswered, match="already denied by ann"):
        approvals.approve(denied_id, by="ann", ledger=guard.ledger)
    assert approvals.approve(approved_id, by="bob", ledger=guard.ledger).decided_by == "ann"
    assert approvals.deny(approved_id, by="ann", ledger=guard.ledger).state == "denied"
    approvals.approve(denied_id, by="bob", overrule=True, ledger=guard.ledger)
    assert [dispatch_call(guard, usd=usd).status for usd in (500, 600)] == ["blocked", "success"]
    with pytest.raises(AlreadyAnswered, match="has run"):
        approvals.deny(denied_id, overrule=True, ledger=guard.ledger)


def test_concurrent_requests_answers_and_retries_each_take_effect_once(database_backend):
    guard = create_guard(Guard)
    with ThreadPoolExecutor(6) as pool:
        [approval_id] = set(pool.map(lambda _: dispatch_call(guard).approval_id, range(6)))
        answers = [approvals.approve, approvals.deny] * 3
        futures = [pool.submit(answer, approval_id, by=f"user{index}") for index, answer in enumerate(answers)]
        [(state, _)] = {
            (future.result().state, future.result().decided_by) for future in futures if not future.exception()
        }
        assert reports.audit(action=state).total == 1
        approvals.approve(approval_id, overrule=True)
        assert list(pool.map(lambda _: dispatch_call(guard).status, range(6))).count("success") == 1


def test_approved_call_runs_in_another_process_and_directory(database_backend, home_directory):
    approval = approvals.approve(dispatch_call(create_guard(Guard)).approval_id, by="ann")
    script = """
import sys
from agentobs import Guard
from agentobs.policy import Policy, Rule
guard = Guard("bot", policy=Policy([Rule("big-refund", tool="refund", decision="needs_approval")]))
guard.tool(lambda usd: "done", name="refund")
with guard.resume(sys.argv[1]) as run:
    print(run.labels["customer"], *(run.dispatch("refund", {"usd": 500.0}).status for _ in range(2)))
"""
    output = subprocess.check_output([sys.executable, "-c", script, approval.run_id], cwd=home_directory, text=True)
    assert output.split() == ["acme", "success", "needs_approval"]


def test_pending_filters_by_labels():
    dispatch_call(guard := create_guard())
    row_counts = [len(approvals.pending(labels={"customer": name}, ledger=guard.ledger)) for name in ("acme", "globex")]
    assert row_counts == [1, 0]
