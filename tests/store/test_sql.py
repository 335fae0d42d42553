"""Tests of transactions, keyed tables and row accessors."""

import pytest
from sqlalchemy import select

from agentobs import Usage
from agentobs.store import models, sql, writer
from agentobs.store.ledger import open_ledger
from agentobs.store.outcomes import HEARTBEATS, HeartbeatRow
from agentobs.store.rows import (
    COUNTER_FIELDS,
    PRICE_FIELDS,
    USAGE_FIELDS,
    ActivityTotal,
    Batch,
    RequestRow,
    RollupTotal,
    SessionRow,
    Spend,
)


def write_sessions(*session_keys):
    with open_ledger().begin_write() as transaction:
        writer.store_batch(transaction, Batch(sessions=[SessionRow(key, "bot") for key in session_keys]))


@pytest.mark.parametrize("row_type", [RequestRow, RollupTotal, Spend])
def test_row_accessors_return_the_named_fields(row_type):
    row = row_type._make(row_type._fields)
    assert (row.price_key, row.counts) == (PRICE_FIELDS, USAGE_FIELDS)
    assert row_type is Spend or row.counters == COUNTER_FIELDS


def test_usage_fields_match_order_of_usage_counts():
    usage = Usage(**{name: index for index, name in enumerate(USAGE_FIELDS)})
    assert usage.counts == tuple(range(len(USAGE_FIELDS)))


@pytest.mark.parametrize(("model", "row_type"), [(models.Rollup, RollupTotal), (models.PrunedActivity, ActivityTotal)])
def test_aggregate_rows_cover_every_column(model, row_type):
    assert set(sql.get_table(model).c.keys()) == {"session", "at", *row_type._fields}


def test_fetch_rows_rejects_columns_that_differ_from_row_fields():
    query = select(models.Heartbeat.at, models.Heartbeat.key, models.Heartbeat.state)
    with open_ledger().begin_read() as transaction, pytest.raises(TypeError, match="HeartbeatRow"):
        transaction.fetch_rows(HeartbeatRow, query)


@pytest.mark.parametrize(("if_newer", "expected_state"), [(True, "stored"), (False, "older")])
def test_upsert_replaces_newer_row_only_without_if_newer(database_backend, if_newer, expected_state):
    with open_ledger().begin_write() as transaction:
        HEARTBEATS.upsert(transaction, [HeartbeatRow("a", 2, "stored")])
        HEARTBEATS.upsert(transaction, [HeartbeatRow("a", 1, "older"), HeartbeatRow("b", 1, "new")], if_newer=if_newer)
        assert [HEARTBEATS.get_row(transaction, key).state for key in "ab"] == [expected_state, "new"]


def test_unfinished_stream_does_not_keep_its_snapshot(monkeypatch):
    monkeypatch.setattr(sql, "_ROWS_PER_FETCH", 1)
    write_sessions("bot:a", "bot:b", "bot:c")
    query = select(models.Session.key)
    with open_ledger().begin_read() as transaction:
        stream = transaction.stream_results(query)
        next(stream)
        write_sessions("bot:d")
    with open_ledger().begin_read() as transaction:
        assert len(transaction.fetch_tuples(query)) == 4
