"""Queries that stream whole tables, newest row first, in bounded memory."""

import contextlib
import sqlite3
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Executable, select

from agentobs.store.activity_queries import (
    CALL_DURATION_MS,
    HAS_TOOL_NAME,
    LATEST_RULE,
    QueryScope,
    build_scope_condition,
)
from agentobs.store.models import Call, Decision, Request
from agentobs.store.rows import CallRow, DecisionRow, Spend
from agentobs.store.spend_queries import select_spend
from agentobs.store.sql import Transaction
from agentobs.store.writer import CALLS, DECISIONS


def iter_calls(transaction: Transaction, scope: QueryScope) -> Iterator[tuple[CallRow, int | None, str | None]]:
    """Yield each call in `scope` with its duration in milliseconds and the last rule applied to it."""
    query = select(*CALLS.columns, CALL_DURATION_MS, LATEST_RULE).where(HAS_TOOL_NAME, build_scope_condition(Call))
    for *fields, duration_ms, rule in _stream_sorted(transaction, scope, query.order_by(Call.at.desc(), Call.key)):
        yield CallRow._make(fields), duration_ms, rule


def iter_requests(transaction: Transaction, scope: QueryScope) -> Iterator[tuple[Spend, str, str]]:
    """Yield the spend, key and thread of each request in `scope`."""
    query = select_spend(Request, exact_band=True).add_columns(Request.key, Request.thread)
    query = query.where(build_scope_condition(Request)).order_by(Request.at.desc(), Request.key)
    for *fields, key, thread in _stream_sorted(transaction, scope, query):
        yield Spend._make(fields), key, thread


def iter_decisions(transaction: Transaction, scope: QueryScope) -> Iterator[DecisionRow]:
    """Yield each decision in `scope`."""
    query = select(*DECISIONS.columns).where(build_scope_condition(Decision))
    return map(DecisionRow._make, _stream_sorted(transaction, scope, query.order_by(Decision.at.desc(), Decision.key)))


def _set_temp_store(transaction: Transaction, storage: str) -> None:
    with contextlib.suppress(sqlite3.OperationalError):  # a connection that has had temporary tables keeps its setting
        transaction.cursor.connection.execute(f"PRAGMA temp_store = {storage}")


def _stream_sorted(transaction: Transaction, scope: QueryScope, query: Executable) -> Iterator[Any]:
    if transaction.dialect.name != "sqlite":  # use a server-side cursor
        return transaction.stream_results(query.execution_options(stream_results=True), scope.to_parameters())
    # SQLite sorts the rows when the query is executed. In memory, a long history would need gigabytes.
    _set_temp_store(transaction, "FILE")
    try:
        return transaction.stream_results(query, scope.to_parameters())
    finally:
        _set_temp_store(transaction, "MEMORY")
