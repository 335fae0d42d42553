import os
import random
import subprocess
import sys
import time
from collections import Counter
from decimal import Decimal

import pytest
from sqlalchemy import text

from agentobs import Budget, BudgetExceeded, Guard, Usage, budget, costs, maintenance, pricing
from agentobs._util import clock
from agentobs.budget import counting, keeper
from agentobs.budget.service import BudgetService
from agentobs.store import backlog, counters, spend_queries, writer
from agentobs.store.ledger import open_ledger
from agentobs.store.models import Hold, Request
from agentobs.store.rows import Batch, RequestRow, SessionRow, Spend
from agentobs.store.spool import Spool

MODELS = ["claude-sonnet-4-5", "claude-haiku-4-5", "in-house-model"]
CUSTOMERS = ["acme", "globex"]
DAY_MS = 24 * clock.HOUR_MS
LIMIT = 10**9
BUDGETS = [
    Budget(usd=LIMIT, period="monthly", per="customer", action="warn"),
    Budget(usd=LIMIT, period="run", action="warn"),
    Budget(tokens=LIMIT, period="daily", action="warn"),
    Budget(usd=LIMIT, period="weekly", model="*haiku*", action="warn"),
    Budget(usd=LIMIT, period="daily", labels={"customer": "acme"}, action="warn"),
    Budget(tokens=LIMIT, period="block5h", agent="bot", action="warn"),
]


def build_request(key, session, timestamp_ms, model=MODELS[0], output=1000):
    return RequestRow(
        key, session.key, "", timestamp_ms, model, "standard", 0, "tokens", "exact", 1, 10, output, *[0] * 5
    )


def store_batch(batch):
    with open_ledger().begin_write() as transaction:
        writer.store_batch(transaction, batch)


class Scenario:
    """Random operations on one ledger, by guards that each have their own service as separate processes would."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.guards = [Guard("bot", budgets=budgets) for budgets in (BUDGETS[:2], BUDGETS[:1], [])]
        for guard in self.guards:
            guard._get_enforcer().budget_service = BudgetService(open_ledger())
        self.runs = [guard.run(customer=customer) for guard in self.guards for customer in CUSTOMERS]
        self.open_holds = []

    def choose_usage(self):
        return Usage(input=self.random.choice([5, 250_000]), output=self.random.randrange(1, 900))

    def record_call(self):
        with self.random.choice(self.runs).inside() as run:
            run._guard.record(self.random.choice(MODELS), self.choose_usage())

    def open_hold(self):
        with self.random.choice(self.runs).inside() as run:
            self.open_holds.append(run._guard.reserve(self.random.choice(MODELS), self.choose_usage()).__enter__())

    def close_hold(self):
        if self.open_holds:
            hold = self.open_holds.pop(self.random.randrange(len(self.open_holds)))
            hold.settle(self.choose_usage()) if self.random.random() < 0.7 else hold.release()

    def abandon_holds(self):
        with open_ledger().begin_write() as transaction:
            transaction.execute(text("UPDATE holds SET pid = 2147483646"))
        self.guards[0]._get_enforcer().budget_service.charge_abandoned_holds()

    def build_imported_batch(self):
        """Return a request whose key may be stored already, with other counts, another time or another session."""
        session = self.random.choice(self.runs)._context.session
        timestamp_ms = clock.now_ms() - self.random.choice([0, clock.HOUR_MS, 3 * DAY_MS, 36 * DAY_MS])
        key, output = f"bot:{self.random.randrange(6)}", self.random.randrange(5000)
        return Batch(
            [build_request(key, session, timestamp_ms, self.random.choice(MODELS), output)], sessions=[session]
        )

    def import_request(self):
        store_batch(self.build_imported_batch())

    def spool_request(self):
        Spool(open_ledger().location.directory).write_batch(self.build_imported_batch())

    def change_price(self):
        pricing.set_price(self.random.choice(MODELS), input=self.random.randrange(1, 9), output=7)

    def save_budget(self):
        budget.save(self.random.choice(BUDGETS[2:]))

    def remove_budget(self):
        if saved_budgets := budget.saved():
            budget.remove(self.random.choice(saved_budgets).id)

    def prune_ledger(self):
        session = SessionRow("bot:old", "bot")
        request = build_request(f"bot:old-{self.random.random()}", session, clock.now_ms() - 50 * DAY_MS)
        store_batch(Batch([request], sessions=[session]))
        assert maintenance.prune(40, sync=False).requests == 1

    def apply_random_operation(self):
        weights_by_operation = {
            self.record_call: 5,
            self.open_hold: 5,
            self.close_hold: 4,
            self.import_request: 5,
            self.save_budget: 3,
            self.spool_request: 1,
            self.change_price: 1,
            self.remove_budget: 1,
            self.abandon_holds: 1,
            self.prune_ledger: 0.3,
        }
        self.random.choices(list(weights_by_operation), list(weights_by_operation.values()))[0]()

    def verify_balances(self):
        """Assert that one run's balances equal sums over the rows of `requests` and `holds`."""
        run = self.random.choice(self.runs)
        enforcer, context = run._guard._get_enforcer(), run._context._replace(model=MODELS[1])
        service = enforcer.budget_service
        balances_with_spool = service.get_balances(enforcer.budgets, context, include_holds=True)
        open_ledger().write_buffer.replay_pending()
        with service.open_reader() as reader:
            read_balances = [reader.read_balance(balance.budget, context, True) for balance in balances_with_spool]
        balances = service.get_balances(enforcer.budgets, context, include_holds=True)
        assert [balance.budget for balance in balances] == [balance.budget for balance in read_balances]
        for balance, read_balance, early_balance in zip(balances, read_balances, balances_with_spool, strict=True):
            expected_amounts = [sum_rows(model, balance, context) for model in (Request, Hold)]
            assert [balance.spent_amount, balance.held_amount] == expected_amounts, balance.budget
            assert [read_balance.spent_amount, read_balance.held_amount] == expected_amounts, balance.budget
            assert early_balance.held_amount == balance.held_amount or balance.budget.period == "block5h"
        return len(balances)


def sum_rows(model, balance, context):
    limit, window, total_amount = balance.budget, balance.window, 0
    with open_ledger().begin_read() as transaction:
        spends = list(map(Spend._make, transaction.fetch_tuples(spend_queries.select_spend(model, exact_band=True))))
    for spend in spends:
        if (
            window.start_ms <= spend.at < window.end_ms
            and (limit.period != "run" or spend.session == context.run_key)
            and (not (limit.per or limit.labels) or spend.labels == context.session.labels)
            and (not limit.model or "haiku" in spend.model)
        ):
            total_amount += (
                costs.compute_budget_cost(spend, pricing.table())[0] if limit.usd else spend.input + spend.output
            )
    return total_amount


@pytest.mark.parametrize("seed", range(2))
def test_counters_equal_sum_of_requests_and_holds(database_backend, seed):
    scenario, balance_count = Scenario(seed), 0
    for _ in range(60):
        scenario.apply_random_operation()
        if scenario.random.random() < 0.5:
            balance_count += scenario.verify_balances()
    assert balance_count > 20


def test_hold_stays_counted_until_its_spend_leaves_backlog(database_backend):
    guard = Guard("bot", budgets=[Budget(tokens=100, period="run")])
    with guard.run():
        guard.reserve(MODELS[0], Usage(output=70)).__enter__()
    with open_ledger().begin_write() as transaction:
        transaction.execute(text("UPDATE holds SET pid = 2147483646"))
    assert guard._get_enforcer().budget_service.charge_abandoned_holds()
    with open_ledger().begin_read() as transaction:
        [counter] = counters.fetch_series(transaction, guard._budgets[0].series_id)
    assert counter.spent + counter.held == 70


def test_run_budget_counts_spend_older_than_its_counters(database_backend):
    guard = Guard("bot", budgets=[Budget(tokens=3000, period="run")], hold_wait=0)
    with guard.run() as run:
        session = run._context.session
        store_batch(Batch([build_request("bot:old", session, clock.now_ms() - 90 * DAY_MS)], sessions=[session]))
        with guard.reserve(MODELS[0], Usage(output=1990)) as hold:
            hold.settle(Usage(output=1000))
        with pytest.raises(BudgetExceeded, match="2,010 tokens of 3,000"), guard.reserve(MODELS[0], Usage(output=991)):
            pytest.fail("it does not fit")


@pytest.mark.parametrize("limit_name", ["MAX_ENTRY_COUNT", "MAX_SPEND_PER_ENTRY"])
def test_backlog_overflow_rebuilds_counters_in_chunks(database_backend, monkeypatch, limit_name):
    monkeypatch.setattr(backlog, limit_name, 2)
    monkeypatch.setattr(keeper, "_CHANGES_PER_UPDATE", 2)
    guard = Guard("bot", budgets=[Budget(tokens=10**6, period="monthly", per="customer")])
    runs = [guard.run(customer=index) for index in range(5)]
    runs[0].budgets()
    for index, run in enumerate(runs):
        session = run._context.session
        requests = [build_request(f"bot:{index}-{copy}", session, clock.now_ms()) for copy in range(3)]
        store_batch(Batch(requests, sessions=[session]))
    with open_ledger().begin_read() as transaction:
        assert len(backlog.fetch_entries(transaction)) <= 2
    assert [run.remaining_tokens for run in runs] == [10**6 - 3030] * 5


def test_new_process_reads_counters_without_rebuilding(database_backend, monkeypatch):
    guard = Guard("bot", budgets=[Budget(usd=10, period="monthly")])
    guard.record(MODELS[0], Usage(output=100_000))
    budget.save(Budget(usd=1, period="daily", labels={"customer": "other"}))
    monkeypatch.setattr(counting, "iter_stored_spend", lambda *_: pytest.fail("the window was summed again"))
    [balance] = BudgetService(open_ledger()).get_balances(guard._budgets, guard._get_context())
    assert balance.to_status().spent == Decimal("1.5")


def test_processes_with_different_prices_do_not_keep_rebuilding(monkeypatch):
    guard = Guard("bot", budgets=[Budget(usd=100, period="monthly")])
    old_prices = pricing.table()
    pricing.set_price(MODELS[0], input=1, output=1)
    services_by_prices = {prices: BudgetService(open_ledger()) for prices in (old_prices, pricing.table())}
    original_compute, call_counts = counting.compute_corrections, Counter()

    def count_rebuilds(*arguments):
        call_counts["rebuild"] += 1
        return original_compute(*arguments)

    def read_spent_usd(prices):
        [balance] = services_by_prices[prices].get_balances(guard._budgets, guard._get_context(), lambda: prices)
        return balance.to_status().spent

    monkeypatch.setattr(counting, "compute_corrections", count_rebuilds)
    session = guard._get_context().session
    for index in range(6):
        store_batch(Batch([build_request(f"bot:{index}", session, clock.now_ms(), output=999_990)], sessions=[session]))
        read_spent_usd(old_prices if index % 2 else pricing.table())
        read_spent_usd(old_prices)
    assert call_counts["rebuild"] == 2
    later_ms = clock.now_ms() + 6 * clock.MINUTE_MS
    monkeypatch.setattr(clock, "now_ms", lambda: later_ms)
    assert read_spent_usd(pricing.table()) in (6, 0)  # 0 only if the month has just ended


def test_amounts_above_64_bits_are_exact(database_backend):
    pricing.set_price("costly-model", input=0, output=1000)
    guard = Guard("bot", budgets=[Budget(usd=10**12, period="monthly")])
    with guard.run() as run:
        for _ in range(30):
            guard.record("costly-model", Usage(output=999_999_999))
        assert run.remaining == 10**12 - Decimal("29999999.97")


def test_budget_keeps_time_zone_of_first_process(database_backend, monkeypatch):
    limit, reset_times = Budget(usd=3, period="monthly"), set()
    for zone in ("Asia/Tokyo", "UTC", "America/Los_Angeles"):
        monkeypatch.setenv("TZ", zone)
        time.tzset()
        guard = Guard("bot", budgets=[limit])
        guard._get_enforcer().budget_service = BudgetService(open_ledger())
        with guard.run() as run:
            reset_times |= {run.budgets()[0].resets_at, guard.budgets()[0].resets_at}
    assert [reset_time.hour for reset_time in reset_times] == [15]


def test_saving_budget_again_adopts_local_time_zone(monkeypatch):
    for zone, reset_hour in (("Asia/Tokyo", 15), ("UTC", 0), ("<+03>-3", 21)):
        monkeypatch.setenv("TZ", zone)
        time.tzset()
        budget.save(Budget(usd=3, period="daily"))
        Guard("bot").check()
        assert budget.check()[0].resets_at.hour == reset_hour


def test_free_model_passes_spent_usd_budget(database_backend):
    pricing.set_price("free-model", input=0, output=0)
    guard = Guard("bot", budgets=[Budget(usd=0, period="daily")])
    with guard.reserve("free-model", Usage(input=5)) as hold:
        hold.settle(Usage(input=5))
    guard.check_model_call("free-model")
    with pytest.raises(BudgetExceeded, match=r"\$0.00 of \$0.00"), guard.reserve(MODELS[0], Usage(input=1)):
        pytest.fail("it was sent")


FORK_SCRIPT = """
import os, threading, warnings
from agentobs import Budget, Guard, Usage, reports
warnings.simplefilter("ignore")
guard = Guard("bot", budgets=[Budget(tokens=10**6, period="monthly")])
tool, is_stopping = guard.tool(lambda: None, name="tool"), threading.Event()
def call_model():
    with guard.reserve("claude-haiku-4-5", Usage(input=1)) as hold:
        hold.settle(Usage(input=1))
def call_tools():
    while not is_stopping.wait(0.001):
        tool(), guard.check()
call_model(), tool()
(thread := threading.Thread(target=call_tools)).start()
child_pids = []
for _ in range(8):
    if not (pid := os.fork()):
        call_model()
        os._exit(0)
    child_pids.append(pid)
assert [os.waitpid(pid, 0)[1] for pid in child_pids] == [0] * 8
is_stopping.set(), thread.join()
print(guard.budgets()[0].spent, reports.usage().total.requests)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_during_other_threads_calls_loses_no_spend(database_backend):
    assert subprocess.check_output([sys.executable, "-c", FORK_SCRIPT], text=True, timeout=120).split() == ["9", "9"]
