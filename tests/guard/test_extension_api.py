"""Tests of the extension API, used as a third-party integration would use it."""

import ast
import asyncio
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest

import agentobs.guard
from agentobs import Blocked, Budget, BudgetExceeded, ConfigError, Guard, UnpricedModel, Usage, budget, events
from agentobs.guard import DecisionRecord, ModelCallRecord, ToolCallRecord, add_observer, remove_observer, run_in_thread
from agentobs.meters import Metered
from agentobs.policy import Policy, Rule
from agentobs.testing import MemoryGuard

MODEL = "claude-sonnet-4-5"
CALL_USAGE = Usage(input=20_000, output=1_000)  # $0.075
INTEGRATION_PATHS = sorted((Path(agentobs.__file__).parent / "integrations").glob("*.py"))


class Middleware:
    """An integration with a framework that lets middleware wrap its async model calls and tool calls."""

    def __init__(self, guard):
        self.guard = guard

    async def wrap_model_call(self, model, send_request):
        with self.guard.open_metering_scope():
            await run_in_thread(self.guard.check_model_call, model)
            response = await send_request()
            await run_in_thread(self.guard.record_model_call, Metered(model, response.usage))

    async def wrap_tool_call(self, name, arguments, tool):
        try:
            tool_call = self.guard.intercept_tool_call(name, arguments)
            return await tool_call.arun(lambda: tool(**arguments), lambda result: result == "failed")
        except Blocked as refusal:
            return str(refusal)


async def send_request(usage=CALL_USAGE):
    await asyncio.sleep(0)
    return SimpleNamespace(model=MODEL, usage=usage)


async def run_shell(command):
    return "failed" if command == "false" else "ran"


@pytest.fixture
def observed_records():
    records = []
    add_observer("test", records.append)
    yield records
    remove_observer("test")


@pytest.mark.parametrize("is_decorated", [False, True])
def test_intercepted_tool_calls_are_evaluated_and_recorded_once(is_decorated):
    guard = MemoryGuard()
    tool = guard.tool(run_shell) if is_decorated else run_shell
    for command, expected in (("ls", "ran"), ("false", "failed"), ("rm -rf /", "Blocked by agentobs")):
        assert asyncio.run(Middleware(guard).wrap_tool_call("shell", {"command": command}, tool)).startswith(expected)
    assert [call.status for call in guard.calls] == ["success", "error", "blocked"]


def test_detached_call_is_approved_and_recorded_once():
    approval_requests, policy = [], Policy([Rule("ask", tool="*", decision="needs_approval")])
    guard = MemoryGuard(policy=policy, approve=lambda request: approval_requests.append(request) or True)
    tool = guard.tool(lambda text: "saved", name="save_note")
    tool_call = guard.intercept_tool_call("save_note", {"text": "hi"})
    tool_call.begin()
    tool_call.mark_detached()
    tool_call.end(tool("hi"), None)
    assert (len(approval_requests), len(guard.calls)) == (1, 1)
    tool("hi")
    assert (len(approval_requests), len(guard.calls)) == (2, 2)


def test_concurrent_model_calls_are_recorded_once_with_or_without_inner_metering():
    guard = MemoryGuard()

    async def send_requests():
        senders = send_request, guard.model(send_request), send_request, guard.model(send_request)
        await asyncio.gather(*(Middleware(guard).wrap_model_call(MODEL, sender) for sender in senders))

    asyncio.run(send_requests())
    assert [call.usage for call in guard.model_calls] == [CALL_USAGE] * 4


def test_check_model_call_starts_new_call_in_open_scope():
    guard = MemoryGuard()
    with guard.open_metering_scope():
        guard.model(lambda: SimpleNamespace(model=MODEL, usage=CALL_USAGE))()
        guard.check_model_call(MODEL)
        guard.record_model_call(Metered(MODEL, CALL_USAGE))
    assert len(guard.model_calls) == 2


def test_blocking_budget_refuses_unpriced_unreported_and_excess_calls():
    guard = MemoryGuard(budgets=[Budget(usd="0.05", period="daily")])
    middleware = Middleware(guard)
    with pytest.raises(UnpricedModel):
        asyncio.run(middleware.wrap_model_call("unknown-model", send_request))
    with pytest.raises(ConfigError, match="reported no usage"):
        asyncio.run(middleware.wrap_model_call(MODEL, lambda: send_request(Usage())))
    asyncio.run(middleware.wrap_model_call(MODEL, send_request))
    with pytest.raises(BudgetExceeded):
        asyncio.run(middleware.wrap_model_call(MODEL, send_request))
    assert [refusal.rule for refusal in guard.refusals] == ["budget:daily"]


def test_get_blocking_budgets_includes_saved_budgets_for_matching_model():
    saved_budget = budget.save(Budget(usd=1, period="daily", model="gpt-*"))
    guard = Guard("bot", budgets=[Budget(usd=1, period="daily", action="warn")])
    assert (guard.get_blocking_budgets("gpt-4o"), guard.get_blocking_budgets(MODEL)) == ([saved_budget], [])


def test_transcript_requests_count_toward_run_once():
    guard = MemoryGuard()
    request = events.Request(session="s1", at=datetime.now(UTC), key="r1", model=MODEL, usage=CALL_USAGE)
    with guard.run() as run:
        for _ in range(2):
            guard.record_transcript_requests("claude", [request])
        assert run.spent == Decimal("0.075")


def test_observer_receives_finished_calls_and_decisions(observed_records):
    guard = MemoryGuard()
    with guard.run(customer="acme") as run:
        guard.record(MODEL, CALL_USAGE)
        for command in ("ls", "rm -rf /"):
            asyncio.run(Middleware(guard).wrap_tool_call("shell", {"command": command}, run_shell))
    assert [type(observed_records.pop(index)).__name__ for index in (0, -1)] == ["RunStartRecord", "RunEndRecord"]
    assert list(map(type, observed_records)) == [ModelCallRecord, ToolCallRecord, DecisionRecord, ToolCallRecord]
    model_call, allowed_call, decision, blocked_call = observed_records
    assert (model_call.provider, model_call.usage, model_call.usd) == ("anthropic", CALL_USAGE, Decimal("0.075"))
    assert (allowed_call.session_id, allowed_call.labels, allowed_call.output) == (run.id, {"customer": "acme"}, "ran")
    assert (decision.call_id, decision.action, blocked_call.status) == (blocked_call.call_id, "block", "blocked")


@pytest.mark.usefixtures("observed_records")
def test_observer_error_is_logged_and_does_not_fail_call(caplog):
    add_observer("test", lambda record: 1 / 0)
    assert MemoryGuard().tool(lambda: "ran", name="tool")() == "ran"
    assert "'test' raised ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("path", INTEGRATION_PATHS, ids=lambda path: path.stem)
def test_bundled_integration_uses_only_public_guard_api(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.module.startswith(("agentobs.guard.", "agentobs.store"))
            if node.module == "agentobs.guard":
                assert {alias.name for alias in node.names} <= set(agentobs.guard.__all__)
        elif isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.startswith("__"):
            assert ast.unparse(node.value) in ("self", "super()")
