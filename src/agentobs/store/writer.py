"""Storage of batches: each request, call and note is stored once, in its original session, and rollups are updated."""

from collections import defaultdict
from collections.abc import Sequence
from operator import add, neg
from typing import Any

import attrs
import msgspec
from sqlalchemy import Dialect, bindparam, case, delete, select

from agentobs._util import clock
from agentobs._util.clock import FAR_FUTURE_MS, SLOT_MS
from agentobs.store import backlog, models, tombstones
from agentobs.store.rows import (
    COUNTER_FIELDS,
    USAGE_FIELDS,
    ActivityTotal,
    Batch,
    CallRow,
    DecisionRow,
    LimitRow,
    NoteRow,
    RequestRow,
    RollupTotal,
    RunRecordRow,
    SessionRow,
    SourceRow,
    Spend,
)
from agentobs.store.sql import KeyedTable, PreparedStatement, Transaction, build_upsert, get_columns, get_table
from agentobs.store.updates import BacklogEntry, CounterChange

SESSIONS = KeyedTable(models.Session, SessionRow)
REQUESTS = KeyedTable(models.Request, RequestRow)
CALLS = KeyedTable(models.Call, CallRow)
NOTES = KeyedTable(models.Note, NoteRow)
DECISIONS = KeyedTable(models.Decision, DecisionRow)
RUN_RECORDS = KeyedTable(models.RunRecord, RunRecordRow)
LIMITS = KeyedTable(models.Limit, LimitRow)
SOURCES = KeyedTable(models.Source, SourceRow)

ROLLUP_FIELDS = ("session", "at", *RollupTotal._fields)
ROLLUP_KEY_FIELDS = tuple(name for name in ROLLUP_FIELDS if name not in COUNTER_FIELDS)
_ACTIVITY_FIELDS = ("session", "at", *ActivityTotal._fields)
_SESSION_DETAILS = slice(SessionRow._fields.index("last_at") + 1, None)
_CLAIM_FIELDS = ("kind", "key", "session")


def _build_rollup_upsert(dialect: Dialect) -> Any:
    statement, columns = build_upsert(dialect, models.Rollup, ROLLUP_FIELDS), get_table(models.Rollup).c
    updates = {name: columns[name] + statement.excluded[name] for name in COUNTER_FIELDS}
    return statement.on_conflict_do_update(index_elements=ROLLUP_KEY_FIELDS, set_=updates)


def _build_activity_upsert(dialect: Dialect) -> Any:
    statement, table = build_upsert(dialect, models.PrunedActivity, _ACTIVITY_FIELDS), get_table(models.PrunedActivity)
    old_row, new_row = table.c, statement.excluded
    updates = {name: old_row[name] + new_row[name] for name in _ACTIVITY_FIELDS if not old_row[name].primary_key}
    updates["largest"] = case((new_row.largest > old_row.largest, new_row.largest), else_=old_row.largest)
    updates["minutes"] = old_row.minutes.bitwise_or(new_row.minutes)
    return statement.on_conflict_do_update(index_elements=table.primary_key.columns.keys(), set_=updates)


def _build_competing_claims_query(_: Dialect) -> Any:
    claim, session_claims = models.Claim, get_table(models.Claim).alias()
    is_same_row = (session_claims.c.kind == claim.kind) & (session_claims.c.key == claim.key)
    return select(claim.kind, claim.key, claim.session).join(
        session_claims, is_same_row & (session_claims.c.session == bindparam("session"))
    )


ADD_TO_ROLLUP = PreparedStatement(_build_rollup_upsert, *ROLLUP_FIELDS)
"""Adds to a rollup. The values are a session key, a slot start and the fields of a `RollupTotal`."""

ADD_TO_PRUNED_ACTIVITY = PreparedStatement(_build_activity_upsert, *_ACTIVITY_FIELDS)
"""Adds to the pruned activity. The values are a session key, a slot start and the fields of an `ActivityTotal`."""

_DELETE_EMPTY_ROLLUP = PreparedStatement(
    lambda _: delete(models.Rollup).where(
        *(column == bindparam(column.key) for column in get_columns(models.Rollup, ROLLUP_KEY_FIELDS)),
        *(column == 0 for column in get_columns(models.Rollup, COUNTER_FIELDS)),
    ),
    *ROLLUP_KEY_FIELDS,
)
_INSERT_CLAIM = PreparedStatement(
    lambda dialect: build_upsert(dialect, models.Claim, _CLAIM_FIELDS).on_conflict_do_nothing(), *_CLAIM_FIELDS
)
_SELECT_COMPETING_CLAIMS = PreparedStatement(_build_competing_claims_query, "session")
_SELECT_TIED_SESSIONS = PreparedStatement(
    lambda _: select(models.Session.key).where(
        models.Session.opened_at == bindparam("opened_at"),
        models.Session.last_at.between(bindparam("old_last_at"), bindparam("new_last_at")),
    ),
    *("opened_at", "old_last_at", "new_last_at"),
)
_SELECT_ANY_ROLLUP = PreparedStatement(
    lambda _: select(models.Rollup.at).where(models.Rollup.session == bindparam("session")).limit(1), "session"
)
_DELETE_HOLD = PreparedStatement(
    lambda _: delete(models.Hold).where(models.Hold.key == bindparam("key")).returning(models.Hold.charges), "key"
)
_decode_charges = msgspec.json.Decoder(list[CounterChange]).decode


@attrs.define
class WriteStats:
    """Counts of what writes added to the ledger. `usage_counts` is in the order of `Usage.counts`."""

    session_count: int = 0
    request_count: int = 0
    tool_call_count: int = 0
    usage_counts: tuple[int, ...] = (0,) * len(USAGE_FIELDS)


def store_batch(transaction: Transaction, batch: Batch, stats: WriteStats | None = None) -> None:
    """Merge `batch` into the ledger, skipping pruned rows, and add the counts of new rows to `stats`."""
    is_counted = bool(batch.requests or batch.sessions) and backlog.is_needed(transaction)
    backlog.add_entry(transaction, store_rows(transaction, batch, stats, is_counted))


def store_rows(
    transaction: Transaction, batch: Batch, stats: WriteStats | None = None, is_counted: bool = True
) -> BacklogEntry:
    """Merge `batch` like `store_batch`, and return what the caller must apply to the counters or add to the backlog.

    Without `is_counted`, the result has no spend.
    """
    tombstones.drop_pruned_rows(transaction, batch)
    return _BatchWriter(transaction, stats, is_counted).write_batch(batch)


def try_store_new_request(transaction: Transaction, batch: Batch) -> bool:
    """Store `batch` if it adds only one new request to a stored session, and return whether it did.

    That is the usual settlement of a hold, for which this takes half as long as `store_rows`.
    """
    if not (len(batch.requests) == len(batch.sessions) == 1 and batch.count_rows() == 2 + len(batch.released)):
        return False
    [request], [session] = batch.requests, batch.sessions
    if not (
        (stored_session := SESSIONS.get_row(transaction, request.session))
        and stored_session[_SESSION_DETAILS] == session[_SESSION_DETAILS]
        and (stored_session.first_at or FAR_FUTURE_MS) <= (session.first_at or 0)
        and (stored_session.last_at or 0) >= (session.last_at or FAR_FUTURE_MS)
        and request.at >= clock.now_ms() - tombstones.MIN_PRUNE_AGE_MS
        and REQUESTS.insert_if_absent(transaction, request)
    ):
        return False
    transaction.execute_prepared(ADD_TO_ROLLUP, (*_get_rollup_key(request), *request.counters))
    return True


def release_holds(transaction: Transaction, hold_keys: Sequence[str]) -> list[CounterChange]:
    """Delete the holds with `hold_keys`, and return the changes that take back their charges."""
    return [
        CounterChange._make((*charge[:-1], -charge.held))
        for hold_key in hold_keys
        for (encoded_charges,) in transaction.fetch_prepared(_DELETE_HOLD, (hold_key,))
        for charge in _decode_charges(encoded_charges)
    ]


def fetch_stored_rows(transaction: Transaction, batch: Batch) -> Batch:
    """Return the stored version of each session, request and call in `batch`, and remove pruned rows from `batch`."""
    tombstones.drop_pruned_rows(transaction, batch)
    requests = list(REQUESTS.fetch_by_keys(transaction, [row.key for row in batch.requests]).values())
    calls = list(CALLS.fetch_by_keys(transaction, [row.key for row in batch.calls]).values())
    session_keys = {row.key for row in batch.sessions} | {row.session for rows in (requests, calls) for row in rows}
    return Batch(requests, calls, sessions=list(SESSIONS.fetch_by_keys(transaction, list(session_keys)).values()))


class _BatchWriter:
    def __init__(self, transaction: Transaction, stats: WriteStats | None, is_counted: bool) -> None:
        self.transaction = transaction
        self.is_counted = is_counted
        self.request_changes: list[tuple[RequestRow | None, RequestRow]] = []
        self.sessions_by_key: dict[str, SessionRow] = {}
        self.stats = stats
        self.ownership_ranks: dict[str, tuple[int, int, str]] = {}
        self.needs_new_revision = False

    def write_batch(self, batch: Batch) -> BacklogEntry:
        transaction = self.transaction
        reranked_session_keys = self._store_sessions(batch.sessions)
        if batch.requests:
            self._update_rollups(self._store_owned_rows(REQUESTS, batch.requests))
        if batch.calls:
            changes = self._store_owned_rows(CALLS, batch.calls)
            if self.stats:
                new_calls = [row for old_row, row in changes if row.name and not (old_row and old_row.name)]
                self.stats.tool_call_count += len(new_calls)
        if batch.notes:
            self._store_owned_rows(NOTES, batch.notes)
        for session_key in reranked_session_keys:
            self._reassign_shared_rows(session_key)
        if batch.limits:
            LIMITS.save_changes(transaction, *self._merge_rows(LIMITS, batch.limits))
        transaction.execute_many(DECISIONS.insert_if_absent_statement, batch.decisions)
        transaction.execute_many(RUN_RECORDS.insert_if_absent_statement, batch.run_records)
        if batch.sources:
            SOURCES.upsert(transaction, batch.sources)
        if self.needs_new_revision:
            transaction.execute_prepared(backlog.INCREMENT_REVISION)
        return BacklogEntry(self._list_spend_changes(), release_holds(transaction, batch.released))

    def _list_spend_changes(self) -> list[Spend]:
        """Return the spend of each new request row, and the negated spend of each row that it replaced."""
        horizon_ms, sessions_by_key = backlog.get_horizon_ms(), self.sessions_by_key
        signed_rows = [(row, False) for _, row in self.request_changes if row.at >= horizon_ms]
        signed_rows += [(row, True) for row, _ in self.request_changes if row and row.at >= horizon_ms]
        del signed_rows[backlog.MAX_SPEND_PER_ENTRY + 1 :]  # the counters are rebuilt in that case
        if missing_keys := {row.session for row, _ in signed_rows} - sessions_by_key.keys():
            sessions_by_key |= SESSIONS.fetch_by_keys(self.transaction, list(missing_keys))
        return [
            negate_spend(spend) if is_removed else spend
            for row, is_removed in signed_rows
            if row.session in sessions_by_key and (spend := Spend.from_request(row, sessions_by_key[row.session]))
        ]

    def _merge_rows[RowT: (SessionRow, LimitRow)](
        self, table: KeyedTable[RowT], rows: Sequence[RowT]
    ) -> tuple[dict[str, RowT], dict[str, RowT]]:
        """Return the stored rows with the keys of `rows`, and those rows merged with `rows`."""
        stored_rows = table.fetch_by_keys(self.transaction, list({row.key for row in rows}))
        latest_rows = dict(stored_rows)
        for row in rows:
            latest_rows[row.key] = old_row.merge_with(row) if (old_row := latest_rows.get(row.key)) else row
        return stored_rows, latest_rows

    def _store_sessions(self, rows: Sequence[SessionRow]) -> list[str]:
        """Store `rows`, and return the keys of the sessions whose ownership rank among their forks may have changed."""
        stored_rows, self.sessions_by_key = self._merge_rows(SESSIONS, rows)
        reranked_keys = []
        for old_row, row in SESSIONS.save_changes(self.transaction, stored_rows, self.sessions_by_key):
            if old_row is None:
                if self.stats:
                    self.stats.session_count += 1
                continue
            if (old_row.cwd, old_row.project, old_row.labels) != (row.cwd, row.project, row.labels):
                self.needs_new_revision |= bool(self.transaction.fetch_prepared(_SELECT_ANY_ROLLUP, (row.key,)))
            tie_bounds = row.opened_at, old_row.last_at, row.last_at
            if old_row.opened_at != row.opened_at or (
                row.opened_at is not None
                and len(self.transaction.fetch_prepared(_SELECT_TIED_SESSIONS, tie_bounds)) > 1
            ):
                reranked_keys.append(row.key)
        return reranked_keys

    def _store_owned_rows[RowT: (RequestRow, CallRow, NoteRow)](
        self, table: KeyedTable[RowT], rows: Sequence[RowT]
    ) -> list[tuple[RowT | None, RowT]]:
        """Merge `rows` into `table`, assigning a row that appears in several sessions to the original one."""
        stored_rows = table.fetch_by_keys(self.transaction, [row.key for row in rows])
        latest_rows = dict(stored_rows)
        claims = []
        for row in rows:
            if (old_row := latest_rows.setdefault(row.key, row)) is row or old_row == row:
                continue
            merged_row, owner_key = old_row.merge_with(row), old_row.session
            if row.session != owner_key:
                claims += [(table.table.name, row.key, owner_key), (table.table.name, row.key, row.session)]
                owner_key = min(owner_key, row.session, key=self._get_ownership_rank)
            is_assigned = merged_row.session == owner_key
            latest_rows[row.key] = merged_row if is_assigned else merged_row._replace(session=owner_key)
        self.transaction.execute_many(_INSERT_CLAIM, sorted(claims))
        return table.save_changes(self.transaction, stored_rows, latest_rows)

    def _get_ownership_rank(self, session_key: str) -> tuple[int, int, str]:
        """Return the sort key that puts an original session before its forks.

        Of two sessions with the same opening time, the one that was active for longer is assumed to be the fork.
        """
        if session_key not in self.ownership_ranks:
            session = SESSIONS.fetch_by_keys(self.transaction, [session_key])[session_key]
            last_active_ms = (session.opened_at and session.last_at) or FAR_FUTURE_MS
            self.ownership_ranks[session_key] = session.opened_at or FAR_FUTURE_MS, last_active_ms, session_key
        return self.ownership_ranks[session_key]

    def _reassign_shared_rows(self, session_key: str) -> None:
        owners_by_table: dict[str, dict[str, str]] = {}
        for table_name, key, claimant in self.transaction.fetch_prepared(_SELECT_COMPETING_CLAIMS, (session_key,)):
            owners = owners_by_table.setdefault(table_name, {})
            owners[key] = min(owners.get(key, claimant), claimant, key=self._get_ownership_rank)
        tables: tuple[KeyedTable[Any], ...] = REQUESTS, CALLS, NOTES
        for table in tables:
            owners = owners_by_table.get(table.table.name, {})
            stored_rows = table.fetch_by_keys(self.transaction, list(owners))
            latest_rows = {key: row._replace(session=owners[key]) for key, row in stored_rows.items()}
            changes = table.save_changes(self.transaction, stored_rows, latest_rows)
            if table is REQUESTS:
                self._update_rollups(changes)

    def _update_rollups(self, changes: Sequence[tuple[RequestRow | None, RequestRow]]) -> None:
        if self.is_counted:
            self.request_changes += changes
        deltas_by_key: dict[tuple[object, ...], list[Sequence[int]]] = defaultdict(list)
        reduced_keys = set()
        for old_row, row in changes:
            deltas_by_key[_get_rollup_key(row)].append(row.counters)
            if old_row:
                deltas_by_key[key := _get_rollup_key(old_row)].append(list(map(neg, old_row.counters)))
                reduced_keys.add(key)
        sums_by_key = {key: list(map(sum, zip(*deltas, strict=True))) for key, deltas in deltas_by_key.items()}
        self.transaction.execute_many(ADD_TO_ROLLUP, [(*key, *sums) for key, sums in sums_by_key.items()])
        self.transaction.execute_many(_DELETE_EMPTY_ROLLUP, list(reduced_keys))
        if self.stats and sums_by_key:
            totals = dict(zip(COUNTER_FIELDS, map(sum, zip(*sums_by_key.values(), strict=True)), strict=True))
            self.stats.request_count += totals["requests"]
            usage_counts = (totals[name] for name in USAGE_FIELDS)
            self.stats.usage_counts = tuple(map(add, self.stats.usage_counts, usage_counts, strict=True))


def negate_spend(spend: Spend) -> Spend:
    """Return the spend that cancels `spend`."""
    negated_counts: dict[str, Any] = {name: -getattr(spend, name) for name in COUNTER_FIELDS}
    return spend._replace(**negated_counts)


def _get_rollup_key(row: RequestRow) -> tuple[object, ...]:
    return row.session, row.at - row.at % SLOT_MS, row.model, row.tier, row.band, row.basis, row.quality
