import asyncio
import functools
import inspect
import pickle
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import agentobs
from agentobs import Blocked, ConfigError, Guard
from agentobs.policy import Policy, Rule
from agentobs.store.location import Location

from support.ledger import query_column, query_rows

DANGEROUS_COMMAND = "rm -rf ./build"


@pytest.fixture
def guard():
    return Guard("bot")


def query_tool_calls():
    return query_rows("SELECT name, status, output FROM tool_calls ORDER BY key")


def test_blocked_tool_does_not_run_and_rule_is_audited():
    executed_commands = []

    @agentobs.guarded
    def shell(command: str) -> str:
        executed_commands.append(command)
        return "ok"

    assert shell("ls") == "ok"
    with pytest.raises(Blocked) as refusal:
        shell(command=DANGEROUS_COMMAND)
    assert executed_commands == ["ls"]
    assert refusal.value.rule == "no-recursive-force-delete"
    assert [status for _, status, _ in query_tool_calls()] == ["success", "blocked"]
    assert query_rows("SELECT tool, action, rule FROM decisions") == [("shell", "block", "no-recursive-force-delete")]
    assert pickle.loads(pickle.dumps(refusal.value)).rule == refusal.value.rule


def test_tool_error_is_recorded_with_duration_and_reraised(guard):
    @guard.tool
    def fail_slowly():
        time.sleep(0.02)
        raise KeyError("gone")

    with pytest.raises(KeyError):
        fail_slowly()
    assert query_tool_calls() == [("fail_slowly", "error", "KeyError: 'gone'")]
    assert query_column("SELECT duration_ms FROM tool_calls")[0] >= 20


def test_decorator_preserves_coroutine_and_generator_types(guard):
    @guard.tool
    async def run_coroutine(command: str):
        return command

    @guard.tool
    def run_generator(command: str):
        yield (yield command)

    @guard.tool
    async def run_async_generator(command: str):
        yield command

    async def collect_items(command):
        return [item async for item in run_async_generator(command)]

    assert inspect.iscoroutinefunction(run_coroutine)
    assert inspect.isgeneratorfunction(run_generator)
    assert inspect.isasyncgenfunction(run_async_generator)
    assert str(inspect.signature(run_async_generator)) == "(command: str)"
    assert (asyncio.run(run_coroutine("ls")), asyncio.run(collect_items("ls"))) == ("ls", ["ls"])
    iterator = run_generator("ls")
    assert (next(iterator), iterator.send("sent"), list(iterator)) == ("ls", "sent", [])
    for call_tool in (
        lambda: asyncio.run(run_coroutine(DANGEROUS_COMMAND)),
        lambda: list(run_generator(DANGEROUS_COMMAND)),
        lambda: asyncio.run(collect_items(DANGEROUS_COMMAND)),
    ):
        with pytest.raises(Blocked):
            call_tool()
    assert [status for _, status, _ in query_tool_calls()] == ["success"] * 3 + ["blocked"] * 3


def test_policy_evaluates_methods_defaults_and_kwargs(guard):
    class Tools:
        @guard.tool
        def run_method(self, command=DANGEROUS_COMMAND): ...

        @guard.tool
        @staticmethod
        def run_static(**options): ...

    partial_tool = guard.tool(functools.partial(lambda command: None, command=DANGEROUS_COMMAND))
    for call_tool in (Tools().run_method, lambda: Tools.run_static(cmd=DANGEROUS_COMMAND), partial_tool):
        with pytest.raises(Blocked):
            call_tool()
    assert query_column("SELECT input FROM tool_calls")[0] == '{"command":"rm -rf ./build"}'
    guard.tool(Tools().run_method)
    assert guard.run().call("run_method", {"command": "ls"}) is None
    assert len(query_tool_calls()) == 4


def test_kind_and_argument_identify_custom_shell_tool(guard):
    @guard.tool(kind="shell", argument="line", on_refusal="return")
    def process_line(line): ...

    assert "no-recursive-force-delete" in process_line(DANGEROUS_COMMAND)
    with pytest.raises(ConfigError, match='Did you mean "line"'):
        guard.tool(kind="shell", argument="lin")(lambda line: None)


def test_guard_policy_overrides_user_policy(home_directory):
    policy = Policy([Rule("big", tool="refund", arguments={"usd": {"gt": 100}}, decision="block", message="Too much.")])
    guard = Guard("bot", policy=policy)

    @guard.tool
    async def refund(usd: int):
        return "paid"

    with guard.run() as run:
        assert run.call("refund", {"usd": 5}) == "paid"
        assert "Too much." in run.call("refund", '{"usd": 500}')


def test_invalid_policy_file_raises_before_tool_runs(guard):
    agentobs.policy.init()
    agentobs.policy.path().write_text('{"rules": [{"name": "x", "match": {"tool": "a"}, "decision": "blok"}]}')
    with pytest.raises(ConfigError, match=r'policy\.json.*"x".*decision'):
        guard.tool(pytest.fail, name="tool")()


def test_run_call_returns_error_text_for_invalid_calls(guard):
    guard.tool(lambda order: order, name="lookup")
    run = guard.run()
    assert 'Did you mean "lookup"' in run.call("look_upp", {})
    assert "Invalid arguments" in run.call("lookup", {"id": 1})
    assert "Invalid arguments" in run.call("lookup", "{not json")
    assert [status for _, status, _ in query_tool_calls()] == ["error"] * 3


def test_secrets_in_arguments_results_errors_and_labels_are_not_stored(guard, home_directory):
    secrets = [f"ghp_{letter * 6}Zq81LmT0vXc4NbR7yUe2KdS9pWa3Hf" for letter in "abcd"]

    @guard.tool
    def log_in(token, should_fail):
        if should_fail:
            raise RuntimeError(f"rejected {secrets[2]}")
        return {"note": secrets[1]}

    with guard.run(customer=secrets[3]):
        log_in(secrets[0], False)
        with pytest.raises(RuntimeError):
            log_in(secrets[0], True)
    stored_bytes = b"".join(path.read_bytes() for path in home_directory.rglob("*") if path.is_file())
    assert b"rejected" in stored_bytes
    assert b"Zq81LmT0vXc4" not in stored_bytes


def test_concurrent_runs_record_all_calls_with_separate_labels(guard):
    @guard.tool
    def process_item(index): ...

    @guard.run
    async def call_in_task(index):
        await guard.current_run().acall("process_item", {"index": index})

    def call_in_thread(index):
        with guard.run(n=index):
            process_item(index)

    async def run_scenario():
        await asyncio.gather(*map(call_in_task, range(100, 140)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call_in_thread, range(100)))
    asyncio.run(run_scenario())
    rows = query_rows("SELECT input, labels FROM tool_calls JOIN sessions ON sessions.key = session")
    assert len(rows) == 140
    assert {(f'{{"index":{index}}}', f'{{"n": "{index}"}}') for index in range(100)} <= set(rows)
    assert query_column("SELECT count(DISTINCT session) FROM tool_calls") == [140]


def test_generator_run_does_not_leak_to_consumer(guard):
    @guard.run(customer="acme")
    def yield_customer():
        yield guard.current_run().labels["customer"]

    iterator = yield_customer()
    assert next(iterator) == "acme"
    assert guard.current_run() is None
    iterator.close()


def test_locked_ledger_does_not_block_event_loop_or_lose_events(guard):
    @guard.tool
    async def ping_async(): ...

    @guard.tool
    def ping_sync(): ...

    async def run_scenario():
        async with guard.run():
            with closing(sqlite3.connect(Location.get_default().database_path, isolation_level=None)) as connection:
                connection.execute("BEGIN IMMEDIATE")
                await ping_async()
                record_task = asyncio.create_task(guard.arecord("claude-opus-4-6", agentobs.Usage()))
                for _ in range(5):
                    await asyncio.sleep(0.01)
                assert not record_task.done()  # the event loop kept running while the write was blocked
                ping_sync()
                guard.record("claude-opus-4-6", agentobs.Usage(input=1_000_000))
                assert guard.current_run().spent == 5
            await record_task

    asyncio.run(run_scenario())
    assert agentobs.reports.usage().total.cost_usd == 5
    assert sorted(name for name, _, _ in query_tool_calls()) == ["ping_async", "ping_sync"]


def test_canceled_call_is_recorded_as_error(guard):
    @guard.tool
    async def wait_forever(start_event):
        start_event.set()
        await asyncio.sleep(60)

    async def run_scenario():
        task = asyncio.create_task(wait_forever(start_event := asyncio.Event()))
        await start_event.wait()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    asyncio.run(run_scenario())
    assert query_tool_calls() == [("wait_forever", "error", "CancelledError")]


def test_corrupt_ledger_keeps_policy_enforced_and_spools_events(guard, caplog):
    ledger_path = Location.get_default().database_path
    ledger_path.parent.mkdir(parents=True)
    ledger_path.write_bytes(b"not a database" * 100)
    shell = guard.tool(lambda command: "ok", name="shell", on_refusal="return")
    assert shell("ls") == "ok"
    assert "Blocked" in shell(DANGEROUS_COMMAND)
    assert "damaged" in caplog.text
    ledger_path.unlink()
    agentobs.ingest.import_history()
    assert [status for _, status, _ in query_tool_calls()] == ["success", "blocked"]


def test_loop_breaker_holds_repeated_failures_but_not_successes(guard):
    @guard.tool
    def poll_job(job):
        if job == "bad":
            raise OSError("no such job")

    for _ in range(20):
        poll_job("good")
    for _ in range(5):
        with pytest.raises(OSError, match="no such job"):
            poll_job("bad")
    with pytest.raises(agentobs.ApprovalRequired, match="failed 5 times") as refusal:
        poll_job("bad")
    assert refusal.value.rule == "loop-breaker"
    poll_job("good")
    with pytest.raises(OSError, match="no such job"):
        poll_job("bad")


def test_attempt_guards_manually_dispatched_call(guard):
    with guard.attempt("Bash", {"command": "ls"}) as call:
        call.output = "README.md"
    with pytest.raises(Blocked), guard.attempt("Bash", {"command": DANGEROUS_COMMAND}):
        pytest.fail("it ran")
    assert query_tool_calls()[0] == ("Bash", "success", "README.md")


def test_unprintable_error_is_recorded_and_reraised(guard):
    class UnprintableError(Exception):
        def __str__(self):
            raise RuntimeError

    @guard.tool
    def raise_error():
        raise UnprintableError

    with pytest.raises(UnprintableError):
        raise_error()
    assert query_tool_calls() == [("raise_error", "error", "UnprintableError")]


FORK_SCRIPT = """
import os, sys, agentobs
from agentobs.store import spool, write_buffer
# Make the child exit while the parent's spool file is still open.
write_buffer._COALESCE_DELAY_SECONDS, spool._APPEND_WINDOW_NS = 60, 10**11
tool = agentobs.guarded(lambda step: None, name="tool")
tool("before")
if not os.fork():
    sys.exit()
os.wait()
tool("after")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")
def test_forked_child_exit_preserves_parent_calls():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORK_SCRIPT], check=True)
    assert len(query_tool_calls()) == 2


def test_close_waits_for_running_spool_replay(home_directory, monkeypatch):
    guard, replay_started = Guard("bot", ledger=home_directory / "local"), threading.Event()
    write_buffer = guard._get_enforcer().ledger.write_buffer
    original_replay = write_buffer.replay_pending

    def replay_slowly(timeout_seconds):
        if not replay_started.is_set():
            replay_started.set()
            time.sleep(0.1)
            (home_directory / "local" / "late").touch()
        original_replay(timeout_seconds)

    monkeypatch.setattr(write_buffer, "replay_pending", replay_slowly)
    guard.tool(lambda: None, name="ping")()
    assert replay_started.wait(10)
    guard.close()
    assert sorted(path.name for path in (home_directory / "local").rglob("*")) == ["late", "ledger.db", "spool"]
