import asyncio
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from decimal import Decimal

import pytest

import agentobs
from agentobs import Budget, BudgetExceeded, Guard, LedgerError, UnpricedModel, Usage
from agentobs._util import clock
from agentobs.guard import executor
from agentobs.store.location import Location

MODEL = "claude-sonnet-4-5"
CALL_USAGE = Usage(input=20_000, output=1_000)  # 20,000 at $3 and 1,000 at $15 a million: $0.075

WORKER_SCRIPT = f"""
import sys, time
from agentobs import *
guard = Guard("bot", budgets=[Budget(usd=1, period="monthly")])
try:
    while True:
        with guard.reserve({MODEL!r}, {CALL_USAGE!r}) as hold:
            print("billed", flush=True)
            time.sleep(float(sys.argv[1]))
            hold.settle({CALL_USAGE!r})
except BudgetExceeded:
    pass
"""


def create_capped_guard(**options):
    return Guard("bot", budgets=[Budget(usd=1, period="monthly")], **options)


def start_worker(call_seconds):
    return subprocess.Popen([sys.executable, "-c", WORKER_SCRIPT, str(call_seconds)], stdout=subprocess.PIPE, text=True)


def get_usage_total():
    return agentobs.reports.usage().total


def test_eight_processes_on_new_ledger_stay_under_limit(database_backend):
    workers = [start_worker(0.02) for _ in range(8)]
    call_count = sum(worker.communicate()[0].count("billed") for worker in workers)
    assert [worker.returncode for worker in workers] == [0] * 8
    assert call_count == 13
    assert get_usage_total().cost_usd == Decimal("0.975")


def test_64_tasks_wait_for_holds_and_stay_under_limit(database_backend):
    guard, billed_calls = create_capped_guard(), []

    async def call_until_refused():
        with pytest.raises(BudgetExceeded):  # noqa: PT012
            while True:
                async with guard.reserve(MODEL, Usage(input=20_000, output=2_000)) as hold:
                    billed_calls.append(1)
                    await asyncio.sleep(0.01)
                    hold.settle(CALL_USAGE)

    async def run_scenario():
        await asyncio.gather(*(call_until_refused() for _ in range(64)))

    asyncio.run(run_scenario())
    assert len(billed_calls) == 13  # only 11 fit at the held size
    assert get_usage_total().cost_usd == Decimal("0.975")


def test_hold_of_killed_worker_is_charged_as_estimate(database_backend):
    with start_worker(60) as killed_worker:
        killed_worker.stdout.readline()
        killed_worker.kill()
    [status] = agentobs.budget.check([Budget(usd=1, period="monthly")])
    assert (status.spent, status.held) == (Decimal("0.075"), 0)
    assert get_usage_total().estimated_requests == 1


def test_expired_hold_is_corrected_by_late_settlement(monkeypatch):
    with create_capped_guard().reserve(MODEL, CALL_USAGE) as hold:
        future_ms = clock.now_ms() + 16 * clock.MINUTE_MS
        monkeypatch.setattr(clock, "now_ms", lambda: future_ms)
        agentobs.budget.check()
        assert get_usage_total().estimated_requests == 1
        hold.settle(Usage(input=1_000))
    assert (get_usage_total().cost_usd, get_usage_total().requests, get_usage_total().estimated_requests) == (
        Decimal("0.003"),
        1,
        0,
    )


def test_output_is_lowered_to_remaining_budget():
    guard = create_capped_guard()
    with guard.reserve(MODEL, Usage(input=150_000, output=64_000), min_output=256) as hold:
        assert hold.lowered
        assert hold.usage.output == 36_666  # ($1 - $0.45) at $15 a million
        hold.settle(Usage(input=150_000, output=36_000))
    with pytest.raises(BudgetExceeded, match="could take"), guard.reserve(MODEL, CALL_USAGE, min_output=256):
        pytest.fail("no useful reply fits")


def test_reserve_times_out_waiting_for_other_holds():
    guard = create_capped_guard(hold_wait=0.05)
    with guard.reserve(MODEL, Usage(output=60_000)) as first_hold:
        with pytest.raises(BudgetExceeded, match=r"in flight hold \$0.90"), guard.reserve(MODEL, Usage(output=9_000)):
            pytest.fail("it does not fit")
        with guard.reserve(MODEL, Usage(output=9_000), min_output=100) as second_hold:
            assert second_hold.usage.output == 6_666
            second_hold.release()
        first_hold.release()
    assert get_usage_total().requests == 0


def test_unsettled_hold_is_charged_unless_error_has_http_status():
    class OverloadedError(Exception):
        status_code = 529

    guard = create_capped_guard()
    for error_type in (OverloadedError, TimeoutError):
        with pytest.raises(error_type), guard.reserve(MODEL, CALL_USAGE):
            raise error_type
    assert (get_usage_total().cost_usd, get_usage_total().estimated_requests) == (Decimal("0.075"), 1)


def test_unpriced_model_is_refused_only_under_blocking_usd_budget():
    with (
        pytest.raises(UnpricedModel, match="agentobs pricing set"),
        create_capped_guard().reserve("claude-opus-99", CALL_USAGE),
    ):
        pytest.fail("it was sent")
    with Guard("other", budgets=[Budget(tokens=50_000, period="daily")]).reserve("claude-opus-99", CALL_USAGE) as hold:
        hold.settle(CALL_USAGE)
    assert (get_usage_total().cost_usd, get_usage_total().input_tokens) == (None, 20_000)


def test_locked_ledger_rejects_new_hold_and_spools_settlement():
    guard = create_capped_guard()
    guard._get_enforcer().timeout_seconds = 0.05
    hold = guard.reserve(MODEL, CALL_USAGE).__enter__()
    with closing(sqlite3.connect(Location.get_default().database_path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        hold.settle(CALL_USAGE)
        [status] = guard.budgets()
        assert (status.spent, status.held) == (Decimal("0.075"), 0)
        with pytest.raises(LedgerError, match="locked"), guard.reserve(MODEL, CALL_USAGE):
            pytest.fail("it was sent")
    assert get_usage_total().cost_usd == Decimal("0.075")


def test_task_canceled_while_acquiring_leaves_no_hold():
    guard = create_capped_guard()
    guard.check()
    release_event = threading.Event()

    def hold_write_lock():
        with guard._get_enforcer().ledger.begin_write():
            release_event.wait()

    async def run_scenario():
        (thread := threading.Thread(target=hold_write_lock)).start()
        task = asyncio.create_task(guard.reserve(MODEL, CALL_USAGE).__aenter__())
        await asyncio.sleep(0.05)
        task.cancel()
        release_event.set()
        await asyncio.sleep(0.2)
        thread.join()

    asyncio.run(run_scenario())
    agentobs.ingest.import_history()
    [status] = guard.budgets()
    assert (status.spent, status.held) == (0, 0)


def test_guard_recovers_after_postgres_restart(postgres_server, monkeypatch):
    monkeypatch.setenv("AGENTOBS_DATABASE_URL", postgres_server.create_database())
    guard = create_capped_guard()
    guard.record(MODEL, CALL_USAGE)
    postgres_server.kill_server()
    try:
        guard.record(MODEL, CALL_USAGE)
        with pytest.raises(LedgerError):
            guard.check()
    finally:
        postgres_server.start_server()
    assert get_usage_total().cost_usd == Decimal("0.15")


def test_reentered_hold_counts_as_new_call():
    hold, call_count = create_capped_guard().reserve(MODEL, CALL_USAGE), 0
    with pytest.raises(BudgetExceeded):  # noqa: PT012
        for _ in range(20):
            with hold:
                call_count += 1
                hold.settle(CALL_USAGE)
    assert (call_count, get_usage_total().cost_usd) == (13, Decimal("0.975"))


def test_settle_with_wrong_type_raises_and_charges_held_amount():
    guard = create_capped_guard()
    with pytest.raises(TypeError, match=r"agentobs\.Usage"), guard.reserve(MODEL, CALL_USAGE) as hold:
        hold.settle({"input_tokens": 5})
    [status] = guard.budgets()
    assert (status.spent, status.held) == (Decimal("0.075"), 0)
    with pytest.raises(TypeError, match=r"agentobs\.Usage"):
        guard.record(MODEL, {"input_tokens": 5})


def test_abandoned_hold_is_counted_once_when_next_reserve_fails(database_backend):
    guard = create_capped_guard()
    guard.check()
    with start_worker(60) as killed_worker:
        killed_worker.stdout.readline()
        killed_worker.kill()
    with pytest.raises(UnpricedModel), guard.reserve("claude-opus-99", CALL_USAGE):
        pytest.fail("it was sent")
    guard.record(MODEL, Usage(output=60_000))
    with guard.reserve(MODEL, Usage(output=1)) as hold:
        hold.release()
    assert guard.budgets()[0].spent == get_usage_total().cost_usd == Decimal("0.975")


def test_sync_hold_does_not_sleep_on_event_loop(monkeypatch):
    guard = create_capped_guard()
    monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("the loop was stalled"))

    async def call_model():
        with guard.reserve(MODEL, Usage(output=40_000)) as hold:
            await asyncio.sleep(0)
            hold.settle(CALL_USAGE)

    async def run_scenario():
        return await asyncio.gather(call_model(), call_model(), return_exceptions=True)

    first_result, second_result = asyncio.run(run_scenario())
    assert first_result is None
    assert "in flight" in str(second_result)


def test_hold_uses_price_threshold_missing_from_rollup_bands(monkeypatch):
    monkeypatch.setattr("agentobs.store.rows.PROMPT_BANDS", ())
    with pytest.raises(BudgetExceeded, match=r"\$1.50"), create_capped_guard().reserve(MODEL, Usage(input=250_000)):
        pytest.fail("it costs $0.75 only at the short-context rate")


def test_loop_shutdown_while_acquiring_leaves_no_hold():
    guard = create_capped_guard()
    guard.check()

    async def run_scenario():
        task = asyncio.create_task(guard.reserve(MODEL, CALL_USAGE).__aenter__())
        await asyncio.sleep(0.05)
        assert not task.done()

    with guard._get_enforcer().ledger.begin_write():
        asyncio.run(run_scenario())
    executor._get_executor(os.getpid()).shutdown()
    executor._get_executor.cache_clear()
    [status] = guard.budgets()
    assert (status.spent, status.held) == (0, 0)


def test_async_settlement_counts_before_block_exits(database_backend):
    guard = create_capped_guard(hold_wait=0)

    async def run_scenario():
        async with guard.run() as run, guard.reserve(MODEL, Usage(output=60_000)) as hold:
            hold.settle(CALL_USAGE)
            assert (run.spent, run.remaining) == (Decimal("0.075"), Decimal("0.925"))
            async with guard.reserve(MODEL, Usage(output=60_000)) as inner_hold:
                inner_hold.release()
                assert run.remaining == Decimal("0.925")

    asyncio.run(run_scenario())
    assert (get_usage_total().requests, get_usage_total().cost_usd) == (1, Decimal("0.075"))


def test_run_budget_counts_holds_when_guard_name_contains_run_separator():
    guard = Guard("ci/run-tests", budgets=[Budget(usd=1, period="run")], hold_wait=0)
    large_usage = Usage(output=60_000)
    with (
        guard.run(),
        guard.reserve(MODEL, large_usage),
        pytest.raises(BudgetExceeded),
        guard.run(),
        guard.reserve(MODEL, large_usage),
    ):
        pytest.fail("both do not fit")
