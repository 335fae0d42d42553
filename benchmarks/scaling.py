"""The cost of a held model call on a full ledger, compared with an empty one.

The full ledger has 1 million requests this month, 100,000 customers, 10,000 overrides and 1,000 open holds. Run it from
a checkout, with the test dependencies:

    python benchmarks/scaling.py [SQLite|PostgreSQL]
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

lazy from caps import iterate_databases
lazy from sqlalchemy import text

from agentobs import Budget, Guard, Usage
from agentobs._util import clock
lazy from agentobs.store import backlog
lazy from agentobs.store.ledger import open_ledger

CUSTOMER_COUNT, REQUESTS_PER_CUSTOMER, OVERRIDE_COUNT, OPEN_HOLD_COUNT = 100_000, 10, 10_000, 1_000
MAX_RATIO = 1.5
ROUND_COUNT = 7
MODEL, USAGE = "claude-sonnet-4-6", Usage(input=20_000, output=1_000)


def create_guard(ledger: str) -> Guard:
    budgets = [Budget(usd=500, period="monthly", per="customer"), Budget(usd=50, period="run")]
    return Guard("bench", budgets=[*budgets, Budget(usd=10**9, period="monthly")], ledger=ledger)


def measure_call_seconds(guard: Guard, customer_number: int) -> float:
    start_time = time.perf_counter()
    with guard.run(customer=f"c{customer_number}"), guard.reserve(MODEL, USAGE) as hold:
        hold.settle(USAGE)
    return time.perf_counter() - start_time


def populate_ledger(ledger: str, open_holds: contextlib.ExitStack) -> float:
    """Fill `ledger`, and return the seconds that the first call then takes to rebuild the counters."""

    def format_numbers(name: str, count: int) -> str:
        return f"{name} (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM {name} WHERE n < {count - 1})"

    guard, slot_ms = create_guard(ledger), clock.now_ms() // clock.SLOT_MS * clock.SLOT_MS
    customers_sql = f"WITH RECURSIVE {format_numbers('customers', CUSTOMER_COUNT)}"
    columns = "session, at, model, tier, band, basis, quality, requests, input, output, cache_read, cache_write, "
    columns += "cache_write_1h, web_searches, reported_nanousd"
    values = f"'bench:' || customers.n, {slot_ms}, '{MODEL}', 'standard', 0, 'tokens', 'exact', {{0}}, {{0}} * 900, "
    values += "{0} * 80, 0, 0, 0, 0, 0"
    statements = [
        f"{customers_sql} INSERT INTO sessions (key, agent, labels) "
        """SELECT 'bench:' || n, 'bench', '{"customer": "c' || n || '"}' FROM customers""",
        f"{customers_sql} INSERT INTO rollups ({columns}) SELECT {values.format(REQUESTS_PER_CUSTOMER)} FROM customers",
        f"{customers_sql}, {format_numbers('copies', REQUESTS_PER_CUSTOMER)} "
        f"INSERT INTO requests (key, thread, {columns}) "
        f"SELECT 'bench:' || customers.n || '-' || copies.n, '', {values.format(1)} FROM customers, copies",
    ]
    with open_ledger(ledger).begin_write() as transaction:
        for statement in statements:
            transaction.execute(text(statement))
        transaction.execute_prepared(backlog.INCREMENT_REVISION)
    rebuild_seconds = measure_call_seconds(guard, 0)
    for customer_number in range(0, CUSTOMER_COUNT, CUSTOMER_COUNT // OVERRIDE_COUNT):
        guard.set_budget(Budget(usd=900, period="monthly"), customer=f"c{customer_number}")
    for customer_number in range(OPEN_HOLD_COUNT):
        with guard.run(customer=f"c{customer_number}"):
            open_holds.enter_context(guard.reserve(MODEL, USAGE))
    return rebuild_seconds


def run_worker(ledger: str) -> None:
    """Print the seconds of this process's first call and the median of later ones, each for another customer."""
    guard = create_guard(ledger)
    first_seconds, *warm_seconds = (measure_call_seconds(guard, index * 331) for index in range(300))
    print(json.dumps([first_seconds, statistics.median(warm_seconds)]))


def compare_ledgers(database: str, empty_ledger: str, full_ledger: str) -> bool:
    """Print the times for both ledgers, and return whether the full one is within `MAX_RATIO` of the empty one."""
    samples_by_ledger: dict[str, list[list[float]]] = {empty_ledger: [], full_ledger: []}
    measure_call_seconds(create_guard(empty_ledger), 0)
    with contextlib.ExitStack() as open_holds:
        print(f"{database}: rebuilding all counters takes {populate_ledger(full_ledger, open_holds):.1f} s", flush=True)
        for _ in range(ROUND_COUNT):
            for ledger, samples in samples_by_ledger.items():
                samples.append(json.loads(subprocess.check_output([sys.executable, __file__, "--worker", ledger])))
    is_within_ratio = True
    for index, call_name in enumerate(("a new process's first call", "a warm call")):
        empty_ms, full_ms = (1000 * min(sample[index] for sample in samples) for samples in samples_by_ledger.values())
        is_within_ratio &= (ratio := full_ms / empty_ms) <= MAX_RATIO
        print(
            f"{database}: {call_name} takes {empty_ms:.2f} ms when empty and {full_ms:.2f} ms when full: {ratio:.2f}x"
        )
    return is_within_ratio


def main(selected_databases: list[str]) -> bool:
    all_passed = True
    with tempfile.TemporaryDirectory() as directory:
        os.environ["AGENTOBS_HOME"] = directory
        for database, server in iterate_databases():
            if database in (selected_databases or [database]):
                ledgers = [server.create_database() if server else f"{directory}/{name}" for name in ("empty", "full")]
                all_passed &= compare_ledgers(database, *ledgers)
    return all_passed


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        run_worker(sys.argv[2])
    else:
        sys.exit(not main(sys.argv[1:]))
