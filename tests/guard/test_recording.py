import asyncio
import errno
import os
import signal
import subprocess
import sys
import threading

import pytest

from agentobs import Budget, BudgetExceeded, Guard, LedgerError, Usage, events
from agentobs._util import clock
from agentobs.events import Body
from agentobs.guard import attempts
from agentobs.guard.calls import Call
from agentobs.policy import Policy, Rule
from agentobs.redaction import Redactor
from agentobs.store import spool, write_buffer, writer

from support.hooks import wait_until
from support.ledger import query_column, query_rows

MODEL = "claude-sonnet-4-6"
SIGKILL_SCRIPT = """
import asyncio, os, signal, sys, agentobs
from agentobs.policy import Policy, Rule
guard = agentobs.Guard("bot", policy=Policy([Rule("ask", tool="approved", decision="needs_approval")]), approve=bool)
def kill_sync(order): os.kill(os.getpid(), signal.SIGKILL)
async def kill_async(order): kill_sync(order)
tool = guard.tool(kill_async if sys.argv[1] == "async" else kill_sync, name=sys.argv[1])
asyncio.run(tool("A1"))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
@pytest.mark.parametrize("tool", ["sync", "async", "approved"])
def test_killed_call_is_recorded_as_pending(tool):
    assert subprocess.run([sys.executable, "-c", SIGKILL_SCRIPT, tool]).returncode == -signal.SIGKILL
    assert query_rows("SELECT name, input, status, output FROM tool_calls") == [
        (tool, '{"order":"A1"}', "pending", None)
    ]
    assert query_rows("SELECT action, rule FROM decisions") == [("allow", "ask")] * (tool == "approved")


@pytest.mark.parametrize("policy", [Policy(), Policy([Rule("ask", tool="*", decision="needs_approval")])])
def test_arguments_are_recorded_before_tool_mutates_them(policy):
    guard = Guard("bot", policy=policy, approve=lambda request: True)

    async def clear_items(items):
        items.clear()

    guard.tool(lambda items: items.append("b"), name="plain")(["a"])
    asyncio.run(guard.tool(clear_items)(["a"]))
    with guard.attempt("local", arguments := {"items": ["a"]}):
        arguments["items"] = None
    assert query_rows("SELECT input, status FROM tool_calls") == [('{"items":["a"]}', "success")] * 3


def test_cancellation_during_evaluation_leaves_no_pending_call():
    evaluation_started, task_canceled = threading.Event(), threading.Event()

    class BlockingArgument:
        def __str__(self):
            evaluation_started.set()
            task_canceled.wait(10)
            return "ls"

    async def run_scenario():
        task = asyncio.create_task(Guard("bot").attempt("Bash", {"command": BlockingArgument()}).abegin())
        await asyncio.to_thread(evaluation_started.wait, 10)
        task.cancel()
        await asyncio.wait([task])
        task_canceled.set()

    Guard("bot").check()
    asyncio.run(run_scenario())
    wait_until(lambda: query_rows("SELECT status, output FROM tool_calls") == [("error", "CancelledError")])


@pytest.mark.parametrize("value", [None, "", "a" * 9000, {"password": "hunter2hunter2"}, {"a": [1, "b" * 900]}, 5])
def test_call_rows_match_row_mapper_output(value):
    guard, timestamp_ms = Guard("bot"), 1_700_000_000_000
    call = Call(guard._get_context(), "key", "tool", value, None)
    call_event = events.ToolCall(session="", at=clock.from_ms(timestamp_ms), key="key", name="tool", input=Body(value))
    result_fields = {"at": clock.from_ms(timestamp_ms + 7), "status": "error", "output": Body(value), "duration_ms": 7}
    result_event = events.ToolResult(session="", key="key", **result_fields)
    pending_row = attempts._build_pending_row(call, attempts._summarize_value(value, Redactor()), timestamp_ms)
    assert guard._get_enforcer().build_batch(call.context, [call_event]).calls == [pending_row]
    assert guard._get_enforcer().build_batch(call.context, [call_event, result_event]).calls == [
        attempts._build_finished_row(pending_row, "error", value, 7, Redactor())
    ]


def test_exceeded_budget_blocks_next_tool_call():
    guard = Guard("bot", budgets=[Budget(usd=1, period="daily")])
    tool = guard.tool(lambda: None, name="tool")
    tool()
    Guard("bot").record(MODEL, Usage(output=10**6))
    with pytest.raises(BudgetExceeded):
        tool()


@pytest.fixture
def failing_stores(monkeypatch):
    """Simulate a full disk and return the mutable set of stores whose writes fail: "ledger" and "spool"."""
    failing_names, original_store, original_write = {"ledger", "spool"}, writer.store_rows, os.write

    def store_or_fail(*arguments):
        if "ledger" in failing_names:
            raise LedgerError("The disk is full.")
        return original_store(*arguments)

    def write_or_fail(descriptor, data):
        if "spool" in failing_names and data.startswith(b"{"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_write(descriptor, data)

    monkeypatch.setattr(writer, "store_rows", store_or_fail)
    monkeypatch.setattr(spool.os, "write", write_or_fail)
    monkeypatch.setattr(write_buffer, "MAX_QUEUED_BATCHES", 5)
    monkeypatch.setattr(write_buffer, "_MAX_RETRY_DELAY_SECONDS", 0.02)
    return failing_names


def test_full_disk_warns_once_and_writes_events_after_recovery(failing_stores, caplog, home_directory):
    guard = Guard("bot")
    for index in range(5):
        guard.tool(lambda index: None, name="tool")(index)
    for _ in range(3):
        guard.record(MODEL, Usage(input=1))
    failing_stores.clear()
    wait_until(lambda: query_column("SELECT status FROM tool_calls") == ["success"] * 5)
    assert query_column("SELECT sum(input) FROM requests") == [3]
    [message] = caplog.messages
    assert "in memory" in message
    assert "last 5 tool calls" in message
    assert not list(home_directory.rglob("*.jsonl"))


def test_memory_queue_overflow_drops_oldest_calls_and_keeps_spend(failing_stores, caplog):
    guard = Guard("bot")
    guard.record(MODEL, Usage(input=1))
    for index in range(20):
        guard.tool(lambda index: None, name="tool")(index)
    failing_stores.clear()
    wait_until(lambda: "dropped in the meantime: 15" in caplog.text)
    assert query_column("SELECT input FROM tool_calls ORDER BY key") == [
        f'{{"index":{index}}}' for index in range(15, 20)
    ]
    assert query_column("SELECT input FROM requests") == [1]
    assert len(caplog.messages) == 3


def test_blocking_budget_raises_before_spend_is_dropped(failing_stores):
    guard = Guard("bot", budgets=[Budget(usd=100, period="daily")])
    for _ in range(5):
        guard.check()
        guard.record(MODEL, Usage(input=1))
    with pytest.raises(LedgerError, match="memory queue for spend is full"):
        guard.check()
    failing_stores.clear()
    wait_until(lambda: query_column("SELECT count(*) FROM requests") == [5])


@pytest.mark.parametrize("is_spool_writable", [True, False])
def test_close_spools_queued_events_or_warns_of_loss(failing_stores, caplog, home_directory, is_spool_writable):
    guard = Guard("bot")
    guard.tool(lambda: None, name="tool")()
    if is_spool_writable:
        failing_stores.remove("spool")
    guard.close()
    assert ("not saved: 1" not in caplog.text) == is_spool_writable
    assert bool(list(home_directory.rglob("*.jsonl"))) == is_spool_writable
    failing_stores.clear()
