"""Dispatching calls in a run, resuming it, and what is reported when it ends."""

import asyncio
import contextlib
from decimal import Decimal

import pytest

from agentobs import Budget, BudgetExceeded, ConfigError, Guard, RunNotFound, Usage, maintenance, reports
from agentobs._util import clock
from agentobs.policy import Policy, Rule
from agentobs.testing import MemoryGuard

MODEL = "claude-sonnet-4-6"
POLICY = Policy([Rule("ask", tool="shell", command_pattern="deploy*", decision="needs_approval")])


def run_sync(command):
    return "ran"


async def run_async(command):
    return "ran"


@pytest.mark.parametrize("on_refusal", ["raise", "return"])
@pytest.mark.parametrize("function", [run_sync, run_async])
@pytest.mark.parametrize("is_async", [False, True])
def test_dispatch_reports_each_status(function, on_refusal, is_async):
    guard = MemoryGuard(policy=POLICY)
    guard.tool(function, name="shell", on_refusal=on_refusal)
    calls = [("shell", {"command": command}) for command in ("ls", "rm -rf /", "deploy")] + [("shell", "{"), ("x", {})]
    with guard.run() as run:
        results = [asyncio.run(run.adispatch(*call)) if is_async else run.dispatch(*call) for call in calls]
    assert [(result.status, result.rule, bool(result.approval_id)) for result in results] == [
        ("success", None, False),
        ("blocked", "no-recursive-force-delete", False),
        ("needs_approval", "ask", True),
        *[("invalid", None, False)] * 2,
    ]
    assert results[0].output == "ran"
    assert results[2].approval_id in results[2].output


def test_dispatch_succeeds_if_only_an_inner_call_is_refused():
    guard = MemoryGuard()
    shell = guard.tool(run_sync, name="shell", on_refusal="return")
    guard.tool(lambda: f"Cleanup: {shell('rm -rf /')}", name="clean_up")
    assert guard.run().dispatch("clean_up").status == "success"


def test_resumed_run_keeps_labels_and_spend(database_backend):
    def create_guard():
        return Guard("bot", budgets=[Budget(usd="0.5", period="run")])

    with (guard := create_guard()).run(customer="acme") as run, guard.run(step="plan") as nested_run:
        guard.record(MODEL, Usage(input=100_000))

    async def resume_nested_run():
        async with (guard := create_guard()).resume(nested_run.id, customer="acme") as resumed_run:
            await guard.arecord(MODEL, Usage(input=100_000))
            return resumed_run.labels

    assert asyncio.run(resume_nested_run()) == {"customer": "acme", "step": "plan"}
    with (guard := create_guard()).resume(run.id) as resumed_run:
        assert (resumed_run.id, resumed_run.spent) == (run.id, Decimal("0.6"))
        with pytest.raises(BudgetExceeded):
            guard.check()


def test_resume_rejects_unknown_foreign_and_pruned_runs(monkeypatch):
    with (guard := Guard("bot")).run(customer="acme") as run:
        pass
    for resume_run in (
        lambda: guard.resume("no\0such run"),
        lambda: guard.resume(run.id[:8]),
        lambda: guard.resume(run.id, customer="globex"),
        lambda: Guard("other").resume(run.id),
    ):
        with pytest.raises(RunNotFound):
            resume_run()
    future_ms = clock.now_ms() + 100 * 24 * clock.HOUR_MS
    monkeypatch.setattr(clock, "now_ms", lambda: future_ms)
    maintenance.prune()
    assert guard.resume(run.id).labels == {"customer": "acme"}
    maintenance.prune(sessions=True)
    with pytest.raises(RunNotFound):
        guard.resume(run.id)


@pytest.mark.parametrize("is_decorator", [False, True])
@pytest.mark.parametrize(
    ("error", "expected_outcome"), [(None, "completed"), (KeyError(), "errored"), (KeyboardInterrupt(), "abandoned")]
)
def test_health_reflects_how_the_run_ended(error, expected_outcome, is_decorator):
    guard = MemoryGuard()

    def run_agent():
        guard.record(MODEL, Usage(input=10))
        guard.tool(run_sync)("ls")
        if error:
            raise error

    with contextlib.suppress(KeyError, KeyboardInterrupt), contextlib.nullcontext() if is_decorator else guard.run():
        (guard.run(run_agent) if is_decorator else run_agent)()
    [session] = reports.sessions(ledger=guard.ledger).sessions
    assert session.health.outcome == expected_outcome


def test_on_event_receives_only_its_guard_and_refusals_are_logged(caplog):
    records = []
    guard = MemoryGuard(policy=POLICY, on_event=records.append)
    guard.tool(run_sync, name="shell")
    with guard.run(customer="acme") as run:
        MemoryGuard().record(MODEL, Usage(input=1))
        guard.record(MODEL, Usage(input=10))
        approval_id = run.dispatch("shell", {"command": "deploy private-name"}).approval_id
    type_names = [type(record).__name__.removesuffix("Record") for record in records]
    assert type_names == ["RunStart", "ModelCall", "Decision", "ToolCall", "RunEnd"]
    assert (records[2].approval_id, records[4].status) == (approval_id, "completed")
    [log_record] = caplog.records
    assert log_record.agentobs["labels"] == {"customer": "acme"}
    assert approval_id in log_record.getMessage()
    assert "private-name" not in log_record.getMessage()


def test_failing_on_event_does_not_affect_the_call(caplog):
    guard = MemoryGuard(on_event=lambda record: 1 / 0)
    with guard.run():
        assert guard.tool(run_sync)("ls") == "ran"
    assert "'on_event' raised ZeroDivisionError" in caplog.text
    with pytest.raises(ConfigError, match="synchronous"):
        Guard(on_event=run_async)
