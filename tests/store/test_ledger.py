import multiprocessing
import stat
from decimal import Decimal

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

from agentobs import Guard, LedgerError, Usage, pricing, reports
from agentobs.store import migrate, models, spend_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location

from support.ledger import query_rows


def test_migrations_match_model_schema(database_backend):
    with (ledger := open_ledger()).begin_read() as transaction:
        assert spend_queries.get_last_request_id(transaction) == 0
    with ledger._engine.connect() as connection:
        if database_backend == "postgres":
            connection.exec_driver_sql(f"SET search_path = {ledger.schema}")
        assert compare_metadata(MigrationContext.configure(connection), models.load_metadata()) == []
        assert MigrationContext.configure(connection).get_current_revision() == models.REVISION
    assert ScriptDirectory.from_config(migrate.build_config()).get_current_head() == models.REVISION


def test_ledger_permissions_are_owner_only():
    reports.usage()
    database_path = Location.get_default().database_path
    assert (stat.S_IMODE(database_path.parent.stat().st_mode), stat.S_IMODE(database_path.stat().st_mode)) == (
        0o700,
        0o600,
    )


def test_newer_schema_is_rejected_without_changes(run_cli):
    reports.usage()
    query_rows("UPDATE alembic_version SET version_num = '9999'")
    open_ledger().close()
    original_bytes = Location.get_default().database_path.read_bytes()
    assert "newer agentobs" in run_cli("usage", code=1).output
    assert Location.get_default().database_path.read_bytes() == original_bytes


@pytest.mark.parametrize("url", ["mysql://u:hunter2secret@h/db", "postgresql://u:hunter2secret@h:port/db"])
def test_invalid_database_url_error_omits_password(monkeypatch, url):
    monkeypatch.setenv("AGENTOBS_DATABASE_URL", url)
    with pytest.raises(LedgerError, match="AGENTOBS_DATABASE_URL") as exception_info:
        reports.usage()
    assert "hunter2" not in str(exception_info.value)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_guard_records_requests_after_fork():
    guard = Guard("bot")

    def record_requests():
        for _ in range(20):
            guard.record("claude-opus-4-6", Usage(input=1000))

    record_requests()
    children = [multiprocessing.get_context("fork").Process(target=record_requests) for _ in range(3)]
    for child in children:
        child.start()
    open_ledger().close()
    for child in children:
        child.join()
    total = reports.usage().total
    assert (total.requests, total.sessions) == (80, 4)


def test_tiered_price_uses_request_size_at_unbanded_threshold(monkeypatch):
    guard = Guard("bot")
    for input_tokens in (150_000, 150_000, 200_001):
        guard.record("claude-sonnet-4-5", Usage(input=input_tokens))
    expected_cost = 300_000 * Decimal("3e-6") + 200_001 * Decimal("6e-6")
    assert reports.usage().total.cost_usd == expected_cost
    query_rows("DELETE FROM rollups")
    monkeypatch.setattr("agentobs.costs.PROMPT_BANDS", ())
    monkeypatch.setattr("agentobs.store.rows.PROMPT_BANDS", ())
    for input_tokens in (150_000, 150_000, 200_001):
        Guard("unbanded").record("claude-sonnet-4-5", Usage(input=input_tokens))
    assert pricing.table().thresholds("claude-sonnet-4-5")
    assert reports.usage().total.cost_usd == expected_cost


def test_version_changes_only_with_commits_or_reconnection():
    ledger = open_ledger()
    initial_version = ledger.get_version()
    reports.usage()
    assert ledger.get_version() == initial_version
    Guard("bot").record("claude-opus-4-6", Usage(input=1))
    ledger.write_buffer.replay_pending()
    assert (committed_version := ledger.get_version()) != initial_version
    ledger.close()
    assert ledger.get_version() not in (initial_version, committed_version)


def test_core_statement_error_is_raised_as_ledger_error(database_backend):
    with pytest.raises(LedgerError, match="missing_table"), open_ledger().begin_read() as transaction:
        transaction.execute(text("SELECT * FROM missing_table"))
    assert reports.usage().total.requests == 0
