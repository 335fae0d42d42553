import asyncio
import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from sqlalchemy import text

from agentobs import Budget, BudgetExceeded, Guard, LedgerError, Usage, budget, maintenance, reports
from agentobs._util import clock
from agentobs.store import writer
from agentobs.store.ledger import open_ledger
from agentobs.store.rows import Batch, CallRow, RequestRow, SessionRow

from support.hooks import wait_until
from support.proxies import FaultProxy, run_pgbouncer

psycopg = pytest.importorskip("psycopg")

MODEL = "claude-sonnet-4-5"
CALL_USAGE = Usage(input=20_000, output=1_000)  # $0.075
CAP = Budget(usd=1, period="monthly")


@pytest.fixture
def database_url(postgres_server):
    return postgres_server.create_database()


@pytest.fixture
def proxy(postgres_server, database_url):
    with contextlib.closing(FaultProxy(postgres_server, database_url)) as fault_proxy:
        yield fault_proxy


def execute_sql(database_url, sql):
    with psycopg.connect(database_url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


def call_model(guard):
    with guard.reserve(MODEL, CALL_USAGE) as hold:
        hold.settle(CALL_USAGE)


def spend_cap_concurrently(ledger):
    """Return the number of calls that four threads make under `CAP`."""
    guard = Guard("bot", budgets=[CAP], ledger=ledger)

    def try_call(_):
        with contextlib.suppress(BudgetExceeded), guard.run():
            call_model(guard)
            return 1
        return 0

    with ThreadPoolExecutor(4) as pool:
        return sum(pool.map(try_call, range(20)))


def test_agent_step_takes_two_round_trips(proxy, monkeypatch):
    monkeypatch.setattr("agentobs.budget.headroom.MAX_AGE_SECONDS", 60)
    monkeypatch.setattr("agentobs.store.write_buffer._SPEND_DELAY_SECONDS", 60)
    monkeypatch.setattr("agentobs.store.write_buffer._COALESCE_DELAY_SECONDS", 60)
    budgets = [Budget(usd=9, period="monthly", per="customer"), Budget(usd=9, period="run")]
    guard = Guard("bot", budgets=budgets, ledger=proxy.url)

    @guard.tool
    async def look_up():
        raise KeyError

    async def run_step(customer):
        with contextlib.suppress(KeyError):
            async with guard.run(customer=customer):
                async with guard.reserve(MODEL, CALL_USAGE) as hold:
                    hold.settle(CALL_USAGE)
                await look_up()

    asyncio.run(run_step("first"))
    proxy.requests.clear()
    asyncio.run(run_step("second"))
    assert len(proxy.requests) == 2
    counts_sql = (
        "SELECT (SELECT count(*) FROM agentobs.requests), count(*) FROM agentobs.tool_calls WHERE status = 'error'"
    )
    assert execute_sql(proxy.url, counts_sql) == [(2, 2)]


def test_open_write_transaction_blocks_no_call(database_url):
    guard = Guard("bot", budgets=[CAP], ledger=database_url)
    call_model(guard)
    session = SessionRow("bot:imported", "bot")
    request = RequestRow(
        "bot:r", session.key, "", clock.now_ms(), MODEL, "standard", 0, "tokens", "exact", 1, 10**5, *[0] * 6
    )
    with open_ledger(database_url).begin_write() as transaction:
        writer.store_batch(transaction, Batch([request], sessions=[session]))
        transaction.execute(text("UPDATE state SET revision = revision + 1"))
        with guard.run():
            call_model(guard)
            guard.suspend(customer="acme")
            guard.tool(lambda: None, name="tool")()
        assert execute_sql(database_url, "SELECT count(*) FROM agentobs.requests") == [(2,)]
    with guard.run() as run:
        assert run.remaining == Decimal("0.55")


def test_locked_row_delays_only_its_own_batch(database_url):
    guard = Guard("bot", budgets=[CAP], ledger=database_url)
    call_model(guard)
    guard._get_enforcer().timeout_seconds = 1
    with psycopg.connect(database_url) as connection:
        connection.execute("UPDATE agentobs.sessions SET title = 'locked'")
        call_model(guard)
        script = f"import agentobs as a; a.Guard('bot', ledger={database_url!r}).record({MODEL!r}, a.Usage(input=1))"
        subprocess.run([sys.executable, "-c", script], check=True, env={"HOME": os.getcwd()})
        assert execute_sql(database_url, "SELECT count(*) FROM agentobs.requests WHERE input = 1") == [(1,)]
    guard.flush()
    assert reports.usage(ledger=database_url).total.requests == 3


def test_statement_merges_rows_like_write_transaction(database_url, tmp_path):
    session = SessionRow("bot:run", "bot", 5, 5, placed_at=5, cwd="/a", labels="{}")
    pending_call = CallRow("bot:call", session.key, "", clock.now_ms(), "tool", "{}")
    failed_call = pending_call._replace(status="error", output="no", ended_at=pending_call.at, duration_ms=0)
    batches = [
        Batch(calls=[pending_call], sessions=[session]),
        Batch(calls=[failed_call], sessions=[session._replace(first_at=9, last_at=9, exit_code=1)]),
        Batch(calls=[pending_call], sessions=[session._replace(first_at=2, last_at=2)]),
        Batch(calls=[failed_call._replace(status="success")], sessions=[session._replace(exit_code=0, title="x")]),
        Batch(sessions=[session._replace(cwd="/b", placed_at=1)]),
    ]
    for batch in batches:
        stored_batches = []
        for ledger in map(open_ledger, (database_url, tmp_path)):
            assert ledger.write_buffer.write_batch(batch, 30) is None
            with ledger.begin_read() as transaction:
                stored_batches.append(writer.fetch_stored_rows(transaction, batches[0]))
        assert stored_batches[0] == stored_batches[1]


def test_stalled_server_opens_breaker_and_recovers(proxy, monkeypatch, caplog):
    guard, lenient_guard = (Guard("bot", budgets=[CAP], ledger=proxy.url, fail_open=flag) for flag in (False, True))
    call_model(guard)
    monkeypatch.setattr("agentobs.store.dispatcher._REPLY_TIMEOUT_SECONDS", 0.3)
    proxy.is_forwarding.clear()
    with pytest.raises(LedgerError, match=r"did not reply.*blocking budget"):
        call_model(guard)
    with pytest.raises(LedgerError):
        open_ledger(proxy.url).dispatcher.check_available()
    call_model(lenient_guard)
    assert "fail_open" in caplog.text
    monkeypatch.undo()
    proxy.is_forwarding.set()

    def has_recovered():
        with contextlib.suppress(LedgerError):
            guard.flush()
            return True

    wait_until(has_recovered)
    assert guard.budgets()[0].spent == Decimal("0.15")


def test_leaving_run_during_stall_buffers_its_records(proxy):
    guard = Guard("bot", budgets=[CAP], ledger=proxy.url, fail_open=True)
    call_model(guard)
    guard._get_enforcer().timeout_seconds = 0.2
    with guard.run():
        guard.tool(proxy.is_forwarding.clear, name="tool")()
        guard.record(MODEL, CALL_USAGE)
        guard.record(MODEL, CALL_USAGE)
    proxy.is_forwarding.set()
    wait_until(lambda: reports.usage(ledger=proxy.url).total.requests == 3)
    assert [call.status for call in reports.calls(ledger=proxy.url).calls] == ["success"]


@pytest.mark.parametrize("can_retry", [True, False])
def test_hold_whose_reply_is_lost_is_never_charged(proxy, monkeypatch, can_retry):
    guard = Guard("bot", budgets=[CAP], ledger=proxy.url)
    call_model(guard)
    monkeypatch.setattr("agentobs.store.updates.Update.is_idempotent", lambda update: can_retry)
    proxy.drop_reply_to = b'"hold"'
    with contextlib.nullcontext() if can_retry else pytest.raises(LedgerError):
        call_model(guard)
    [status] = guard.budgets()
    assert (status.spent, status.held) == (Decimal("0.075") * (1 + can_retry), 0)


@pytest.mark.parametrize("offset_ms", [16 * clock.MINUTE_MS, -40 * 24 * clock.HOUR_MS])
def test_worker_with_wrong_clock_uses_database_time(database_url, monkeypatch, offset_ms):
    guard, get_real_time_ms = Guard("bot", budgets=[CAP], ledger=database_url, hold_wait=0), clock.now_ms
    with guard.reserve(MODEL, Usage(output=60_000)) as first_hold:
        monkeypatch.setattr(clock, "now_ms", lambda: get_real_time_ms() + offset_ms)
        assert budget.check([CAP], ledger=database_url)[0].held == Decimal("0.9")
        call_model(guard)
        with pytest.raises(BudgetExceeded, match="in flight"):
            call_model(guard)
        first_hold.release()
    [(timestamp_ms,)] = execute_sql(database_url, "SELECT at FROM agentobs.requests")
    assert abs(timestamp_ms - get_real_time_ms()) < clock.MINUTE_MS


@pytest.mark.parametrize("schema", ["agentobs", "billing"])
def test_ledger_leaves_application_tables_alone(database_url, schema):
    execute_sql(
        database_url,
        "CREATE TABLE alembic_version AS SELECT '0001' AS version_num; CREATE TABLE sessions AS SELECT 1 AS id",
    )
    ledger = database_url + "&schema=billing" * (schema == "billing")
    call_model(Guard("bot", budgets=[CAP], ledger=ledger))
    assert execute_sql(database_url, f"SELECT count(*) FROM {schema}.requests") == [(1,)]
    assert execute_sql(database_url, "SELECT * FROM alembic_version, sessions") == [("0001", 1)]
    assert execute_sql(database_url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == [(2,)]


def test_cap_holds_under_serializable_default(database_url, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_isolation=serializable")
    assert spend_cap_concurrently(database_url) == 13


def test_pgbouncer_in_transaction_mode(postgres_server, database_url):
    with run_pgbouncer(postgres_server, database_url) as pooled_url:
        assert spend_cap_concurrently(pooled_url) == 13
        for _ in range(8):  # enough repeats for the driver to prepare statements
            assert reports.usage(ledger=pooled_url).total.cost_usd == Decimal("0.975")
        maintenance.prune(ledger=pooled_url)
        assert execute_sql(pooled_url, "SHOW search_path") == [('"$user", public',)]
        Guard("bot", ledger=pooled_url).close()


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1", "EUC_JP"])
def test_text_round_trips_in_any_server_encoding(postgres_server, encoding):
    ledger = postgres_server.create_database(f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0")
    name = "café 日本 🙂 ~u{41} 100% 'x' \\"
    guard = Guard("bot é🙂", budgets=[Budget(usd=1, period="daily", per="customer")], ledger=ledger)
    guard.set_budget(Budget(usd=2, period="daily"), customer=name)
    with guard.run(customer=name) as run:
        call_model(guard)
        guard.tool(lambda: name, name="tool")()
        assert run.remaining == Decimal("1.925")
    assert [status.group for status in guard.budgets() if status.spent] == [name]
    assert [(call.output, call.status) for call in reports.calls(ledger=ledger).calls] == [(name, "success")]


NO_HOME_SCRIPT = """
import os, pwd, sys
def raise_key_error(*arguments): raise KeyError
def raise_read_only(*arguments, **options): raise OSError(30, "Read-only file system")
pwd.getpwuid, os.mkdir = raise_key_error, raise_read_only
from agentobs import Budget, Guard, Usage
guard = Guard("bot", ledger=sys.argv[1], budgets=[Budget(usd=1, period="daily")])
shell = guard.tool(lambda command: "ok", name="shell", on_refusal="return")
with guard.run(customer="acme"):
    with guard.reserve("claude-haiku-4-5", Usage(input=1)) as hold:
        hold.settle(Usage(input=1))
    shell("ls ~"), shell("git push --force")
guard.suspend(customer="acme")
os._exit(0)
"""


def test_run_is_stored_without_home_directory_or_writable_disk(database_url):
    subprocess.run([sys.executable, "-c", NO_HOME_SCRIPT, database_url], check=True, env={})
    assert reports.usage(ledger=database_url).total.requests == 1
    assert sorted(call.status for call in reports.calls(ledger=database_url).calls) == ["blocked", "success"]
