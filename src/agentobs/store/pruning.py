"""Deletion of old rows. Aggregates and tombstones are written in the same transaction as each deletion."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from sqlalchemy import Row, delete, func, select, text, update

from agentobs._util.clock import MINUTE_MS, SLOT_MS, now_ms
from agentobs.store import tombstones
from agentobs.store.activity_queries import CALL_DURATION_MS, INPUT_PREFIX, get_prune_horizon
from agentobs.store.ledger import Ledger
from agentobs.store.models import (
    Approval,
    Call,
    Claim,
    Decision,
    Note,
    Request,
    Rollup,
    RunRecord,
    Session,
    State,
    load_metadata,
)
from agentobs.store.rows import CONTENT_KINDS, UNTIERED, ActivityTotal
from agentobs.store.sql import Transaction, build_membership_test
from agentobs.store.writer import ADD_TO_PRUNED_ACTIVITY

CHUNK_ROW_COUNT = 2000  # rows in one transaction; few enough that hooks and guards wait only briefly

type TargetExtractor = Callable[[str, str], str]
"""A function that returns a call's program or skill, given its tool name and input prefix."""

PRUNABLE_MODELS: dict[str, Any] = {
    "requests": Request,
    "tool_calls": Call,
    "notes": Note,
    "decisions": Decision,
    "approvals": Approval,
    "sessions": Session,
    "run_records": RunRecord,
}
_AGGREGATED_COLUMNS: dict[str, tuple[Any, ...]] = {
    "tool_calls": (
        *(Call.session, Call.at, Call.name, Call.status, Call.input_chars, Call.output_chars),
        INPUT_PREFIX.label("input_prefix"),
        CALL_DURATION_MS.label("duration_ms"),
    ),
    "notes": (Note.session, Note.at, Note.kind, Note.thread),
}
# Each of these is the first column of an index and follows the storage order, so a chunk rewrites few pages.
_SORT_COLUMNS: dict[str, Any] = {"requests": Request.at, "tool_calls": Call.session, "notes": Note.session}


class PruneCriteria(NamedTuple):
    """The rows to prune: those before `horizon_ms`, except the requests of `excluded_models`."""

    horizon_ms: int
    excluded_models: Collection[str]

    def build_condition(self, model: Any) -> Any:
        """Return the condition that a row of the table `model` is to be pruned."""
        if model is Request:  # a running total may still increase, and its row is needed to compute the difference
            is_prunable = (Request.band != UNTIERED) & Request.model.not_in(self.excluded_models)
            return (Request.at < self.horizon_ms) & is_prunable
        if model is Session:
            return (Session.last_at < self.horizon_ms) & (func.coalesce(Session.unlisted_at, -1) < Session.last_at)
        if model is Approval:  # one that has not expired may still be answered or used
            return (Approval.requested_at < self.horizon_ms) & (func.coalesce(Approval.expires_at, 0) < now_ms())
        if model is RunRecord:  # a run's state is kept for as long as the run can be resumed
            is_unlisted = RunRecord.session.in_(select(Session.key).where(Session.unlisted_at.is_not(None)))
            return (RunRecord.at < self.horizon_ms) & (RunRecord.kind.in_(CONTENT_KINDS) | is_unlisted)
        return model.at < self.horizon_ms


def fetch_model_ids(transaction: Transaction) -> list[str]:
    """Return each model id in the rollups, including the empty one."""
    return list(transaction.execute(select(Rollup.model).distinct()).scalars())


def count_prunable_rows(transaction: Transaction, table_name: str, criteria: PruneCriteria) -> int:
    """Return the number of rows in `table_name` that match `criteria`."""
    model = PRUNABLE_MODELS[table_name]
    query = select(func.count()).select_from(model).where(criteria.build_condition(model))
    return int(transaction.execute(query).scalar_one())


def prune_chunk(
    transaction: Transaction,
    table_name: str,
    criteria: PruneCriteria,
    start_sort_key: object,
    extract_target: TargetExtractor,
) -> list[object]:
    """Prune the next chunk of rows in `table_name` that match `criteria`, and return their sort keys.

    `start_sort_key` is the last sort key of the previous chunk, or `None` for the first chunk.
    """
    model = PRUNABLE_MODELS[table_name]
    sort_column = _SORT_COLUMNS.get(table_name, model.key)
    query = select(sort_column.label("sort_key"), model.key, *_AGGREGATED_COLUMNS.get(table_name, ()))
    query = query.where(criteria.build_condition(model)).order_by(sort_column).limit(CHUNK_ROW_COUNT)
    if start_sort_key is not None:
        query = query.where(sort_column >= start_sort_key)
    if not (rows := transaction.execute(query).all()):
        return []
    keys = [row.key for row in rows]
    unlist_sessions = update(Session).values(title=None, branch=None, unlisted_at=Session.last_at)
    statement = unlist_sessions if model is Session else delete(model)
    transaction.execute(statement.where(build_membership_test(model.key, keys)))
    if model is Call or model is Note:
        totals = (_summarize_call(row, extract_target) if model is Call else _summarize_note(row) for row in rows)
        values = [(row.session, row.at - row.at % SLOT_MS, *total) for row, total in zip(rows, totals, strict=True)]
        transaction.execute_many(ADD_TO_PRUNED_ACTIVITY, values)
    if model not in (Decision, Approval, RunRecord):
        tombstones.add_tombstones(transaction, table_name, keys)
        transaction.execute(delete(Claim).where(Claim.kind == table_name, build_membership_test(Claim.key, keys)))
    transaction.execute(update(State).values(pruned_before=max(criteria.horizon_ms, get_prune_horizon(transaction))))
    return [row.sort_key for row in rows]


def _summarize_call(call: Row[*tuple[Any, ...]], extract_target: TargetExtractor) -> ActivityTotal:
    tool_name, output_chars, duration_ms = call.name, call.output_chars or 0, call.duration_ms
    return ActivityTotal(
        name=tool_name or "",
        subject=extract_target(tool_name, call.input_prefix) if tool_name else "",
        status=call.status if tool_name else "result",
        count=1,
        input_chars=call.input_chars or 0,
        output_chars=output_chars,
        largest=output_chars,
        timed=int(duration_ms is not None),
        duration_ms=duration_ms or 0,
        minutes=_get_minute_bit(call.at),
    )


def _summarize_note(note: Row[*tuple[Any, ...]]) -> ActivityTotal:
    status = f"subagent {note.kind}" if note.thread else note.kind
    return ActivityTotal(name="", subject="", status=status, count=1, minutes=_get_minute_bit(note.at))


def _get_minute_bit(timestamp_ms: int) -> int:
    return 1 << (timestamp_ms % SLOT_MS // MINUTE_MS)


def get_size_bytes(ledger: Ledger) -> int:
    """Return the size of `ledger` on disk, in bytes."""
    if database_path := ledger.location.database_path:
        paths = database_path, database_path.with_name(f"{database_path.name}-wal")
        return sum(path.stat().st_size for path in paths if path.exists())
    if not ledger.location.url:
        return 0
    with ledger.begin_read() as transaction:
        return int(transaction.execute(select(func.pg_database_size(func.current_database()))).scalar_one())


def has_free_space(ledger: Ledger) -> bool:
    """Return whether `ledger` may have unused space, left by a prune that was interrupted before compaction."""
    with ledger.begin_read() as transaction:
        if ledger.location.database_path:
            return bool(transaction.execute(text("PRAGMA freelist_count")).scalar_one())
        return bool(get_prune_horizon(transaction))


def compact_ledger(ledger: Ledger) -> None:
    """Release the unused space of `ledger`.

    SQLite returns it to the system. PostgreSQL keeps it for reuse, because rewriting a table would block all calls.
    """
    with ledger.connect_autocommit() as connection:
        if ledger.location.database_path:
            connection.execute(text("VACUUM"))
            connection.execute(text("PRAGMA wal_checkpoint(TRUNCATE)")).all()
        elif ledger.location.url:
            for table_name in load_metadata().tables:
                connection.execute(text(f"VACUUM {ledger.schema}.{table_name}"))
