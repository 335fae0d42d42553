"""Queries for a team server's members, and for the data received from the events API or from a member's sync."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, func, insert, select, update

from agentobs._util.clock import FAR_FUTURE_MS, SLOT_MS
from agentobs.store import models
from agentobs.store.activity_queries import QueryScope, build_scope_condition, build_session_condition
from agentobs.store.backlog import INCREMENT_REVISION
from agentobs.store.models import Excerpt, Finding, Member, Origin, PrunedActivity, PullLink, Receipt, Rollup, Session
from agentobs.store.rows import COUNTER_FIELDS, Batch, SessionRow
from agentobs.store.sql import KeyedTable, Transaction, build_membership_test, get_columns, get_table
from agentobs.store.writer import ADD_TO_PRUNED_ACTIVITY, ADD_TO_ROLLUP, CALLS, NOTES

type RowsBySlot = Mapping[tuple[str, int], Sequence[Sequence[Any]]]
"""Rows with the fields of `RollupTotal` or `ActivityTotal`, by session key and slot start."""

_SESSION_TEXT_FIELDS = ("cwd", "project", "branch", "title", "labels")
_NANOUSD_LIMIT_FACTOR = 1000  # a reported cost may be this much larger than the limit on other totals


class MemberRow(NamedTuple):
    """A row of the `members` table."""

    key: str
    digest: str
    added_at: int
    revoked_at: int | None = None
    approval_digest: str | None = None
    erased_at: int | None = None


class OriginRow(NamedTuple):
    """A row of the `origins` table."""

    key: str
    member: str
    user: str | None = None
    repository: str | None = None
    change: int = 0
    is_synced: int = 0


class ExcerptRow(NamedTuple):
    """A row of the `excerpts` table.

    `kind` is either `test`, with the command as `subject`, or a file operation, with the path as `subject`.
    """

    key: str
    session: str
    at: int
    kind: str
    subject: str
    text: str


class ReceiptRow(NamedTuple):
    """A row of the `receipts` table."""

    key: str
    at: int
    sequence: int
    source: str


MEMBERS = KeyedTable(Member, MemberRow)
ORIGINS = KeyedTable(Origin, OriginRow)
EXCERPTS = KeyedTable(Excerpt, ExcerptRow)
RECEIPTS = KeyedTable(Receipt, ReceiptRow)

# These run for every request that the server receives, so they are built only once.
_SELECT_MEMBER_BY_DIGEST = select(*MEMBERS.columns).where(Member.digest == bindparam("digest"))
_SELECT_LAST_ERASURE = select(func.coalesce(func.max(Member.erased_at), 0))
_SELECT_LAST_CHANGE = select(func.coalesce(func.max(Origin.change), 0))
_SELECT_SESSION_TOTALS = (
    select(Rollup.session, *map(func.sum, get_columns(Rollup, COUNTER_FIELDS)))
    .where(build_scope_condition(Rollup))
    .group_by(Rollup.session)
)
_SELECT_FINDINGS = select(Finding.session, Finding.kind, Finding.title, Finding.count).where(
    build_session_condition(Finding)
)
_SELECT_MERGED_PULLS = (
    select(PullLink.session, PullLink.pull)
    .join(models.PullRequest, models.PullRequest.key == PullLink.pull)
    .where(build_session_condition(PullLink), models.PullRequest.state == "merged")
)


def fetch_members(transaction: Transaction) -> list[MemberRow]:
    """Return all members, including revoked ones, ordered by name."""
    return transaction.fetch_rows(MemberRow, select(*MEMBERS.columns).order_by(Member.key))


def find_member_by_digest(transaction: Transaction, digest: str) -> MemberRow | None:
    """Return the member, who may be revoked, whose token has `digest`, or `None`."""
    return next(iter(transaction.fetch_rows(MemberRow, _SELECT_MEMBER_BY_DIGEST, {"digest": digest})), None)


def record_erasure(transaction: Transaction, member: str, now_ms: int) -> None:
    """Record that text of `member` was removed at `now_ms`, so that `get_last_erasure_ms` increases."""
    erased_at_ms = max(now_ms, get_last_erasure_ms(transaction) + 1)
    transaction.execute(update(Member).where(Member.key == member).values(erased_at=erased_at_ms))


def get_last_erasure_ms(transaction: Transaction) -> int:
    """Return the last time that any member's text was removed, or 0."""
    return int(transaction.execute(_SELECT_LAST_ERASURE).scalar_one())


def record_origins(transaction: Transaction, rows: Iterable[OriginRow]) -> None:
    """Store `rows` under a new change number. A session keeps the first user and repository recorded for it."""
    rows = list(rows)
    change = get_last_change(transaction) + 1
    stored_rows = ORIGINS.fetch_by_keys(transaction, [row.key for row in rows])
    latest_rows = dict(stored_rows)
    for row in rows:
        old_row = latest_rows.get(row.key, row)
        user, repository = old_row.user or row.user, old_row.repository or row.repository
        is_synced = old_row.is_synced or row.is_synced
        latest_rows[row.key] = old_row._replace(user=user, repository=repository, change=change, is_synced=is_synced)
    ORIGINS.save_changes(transaction, stored_rows, latest_rows)


def mark_linked_sessions_changed(transaction: Transaction, pull_keys: Iterable[str]) -> None:
    """Give the latest change number to every session that is linked to one of `pull_keys`."""
    if pull_keys := list(pull_keys):
        session_keys = select(PullLink.session).where(build_membership_test(PullLink.pull, pull_keys))
        change = get_last_change(transaction)
        transaction.execute(update(Origin).where(Origin.key.in_(session_keys)).values(change=change))


def mark_forks_changed(transaction: Transaction, session_keys: Iterable[str]) -> None:
    """Give the latest change number to each session that shares a row with `session_keys`, and so may have lost it."""
    own_claim, claim = get_table(models.Claim).alias(), models.Claim
    related_keys = (
        select(claim.session)
        .join(own_claim, (own_claim.c.kind == claim.kind) & (own_claim.c.key == claim.key))
        .where(build_membership_test(own_claim.c.session, session_keys))
    )
    transaction.execute(update(Origin).where(Origin.key.in_(related_keys)).values(change=get_last_change(transaction)))


def get_last_change(transaction: Transaction) -> int:
    """Return the highest change number of any session, or 0."""
    return int(transaction.execute(_SELECT_LAST_CHANGE).scalar_one())


def fetch_last_sync_times(transaction: Transaction) -> dict[str, int]:
    """Return the time of each member's last sync, in milliseconds."""
    return dict(transaction.fetch_tuples(select(Receipt.source, func.max(Receipt.at)).group_by(Receipt.source)))


def delete_stored_copies(transaction: Transaction, batch: Batch) -> None:
    """Delete the stored copy of each call and note in `batch`.

    A merge would keep the stored text, even though the member may now share more text or less.
    """
    for table, rows in ((CALLS, batch.calls), (NOTES, batch.notes)):
        if rows:
            is_in_batch = build_membership_test(table.table.c.key, [row.key for row in rows])
            transaction.execute(delete(table.table).where(is_in_batch))


def replace_session_text(transaction: Transaction, sessions: Sequence[SessionRow]) -> None:
    """Overwrite the stored directory, project, branch, title and labels of `sessions`, instead of merging them."""
    table = get_table(Session)
    transaction.execute_for_each(
        update(table).where(table.c.key == bindparam("session_key")),
        [{"session_key": row.key} | {name: getattr(row, name) for name in _SESSION_TEXT_FIELDS} for row in sessions],
    )


def delete_excerpts(transaction: Transaction, session_keys: Iterable[str]) -> None:
    """Delete the excerpts of `session_keys`."""
    transaction.execute(delete(Excerpt).where(build_membership_test(Excerpt.session, session_keys)))


def fetch_excerpts(transaction: Transaction, session_key: str) -> list[ExcerptRow]:
    """Return the excerpts of `session_key`, oldest first."""
    query = select(*EXCERPTS.columns).where(Excerpt.session == session_key).order_by(Excerpt.at, Excerpt.key)
    return transaction.fetch_rows(ExcerptRow, query)


def replace_findings(transaction: Transaction, findings: Mapping[str, Mapping[tuple[str, str], int]]) -> None:
    """Replace the findings of each session in `findings`, which maps its key to a count for each kind and title."""
    if not findings:
        return
    transaction.execute(delete(Finding).where(build_membership_test(Finding.session, findings)))
    rows = [
        {"session": session_key, "kind": kind, "title": title, "count": count}
        for session_key, counts in findings.items()
        for (kind, title), count in counts.items()
    ]
    transaction.execute_for_each(insert(get_table(Finding)), rows)


def clear_slots(transaction: Transaction, slots: Sequence[tuple[str, int]]) -> None:
    """Delete all rows and aggregates in `slots`, which are pairs of a session key and a slot start."""
    for model in (models.Request, models.Call, models.Note, PrunedActivity, Rollup):
        _delete_slot_rows(transaction, model, slots)


def _delete_slot_rows(transaction: Transaction, model: Any, slots: Iterable[tuple[str, int]]) -> None:
    if parameter_sets := [{"session": key, "since": start_ms, "until": start_ms + SLOT_MS} for key, start_ms in slots]:
        is_in_slot = (model.at >= bindparam("since")) & (model.at < bindparam("until"))
        transaction.execute(delete(model).where(model.session == bindparam("session"), is_in_slot), parameter_sets)


def replace_aggregates(transaction: Transaction, rollups: RowsBySlot, pruned_activity: RowsBySlot) -> None:
    """Replace the `rollups` and `pruned_activity` of pruned slots, whose remaining rows need not add up to them.

    Rows that differed only in text that the member does not share have the same key here, and are summed.
    """
    for model, statement, rows_by_slot in (
        (Rollup, ADD_TO_ROLLUP, rollups),
        (PrunedActivity, ADD_TO_PRUNED_ACTIVITY, pruned_activity),
    ):
        _delete_slot_rows(transaction, model, rows_by_slot)
        transaction.execute_many(statement, [(*slot, *row) for slot, rows in rows_by_slot.items() for row in rows])
    if rollups:
        transaction.execute_prepared(INCREMENT_REVISION)


def find_session_over_limit(transaction: Transaction, session_keys: Iterable[str], max_total: int) -> str | None:
    """Return one of `session_keys` with a counter whose total exceeds `max_total`, or `None`."""
    limits = dict.fromkeys(COUNTER_FIELDS, max_total) | {"reported_nanousd": _NANOUSD_LIMIT_FACTOR * max_total}
    scope = QueryScope.from_sessions(session_keys, 0, FAR_FUTURE_MS)
    for session_key, *totals in transaction.execute(_SELECT_SESSION_TOTALS, scope.to_parameters()).all():
        if any(total > limit for total, limit in zip(totals, limits.values(), strict=True)):
            return str(session_key)
    return None


def fetch_findings(transaction: Transaction, scope: QueryScope) -> Sequence[tuple[str, str, str, int]]:
    """Return the session, kind, title and count of each finding of the sessions in `scope`."""
    return transaction.fetch_tuples(_SELECT_FINDINGS, scope.to_parameters())


def fetch_merged_pulls(transaction: Transaction, scope: QueryScope) -> Sequence[tuple[str, str]]:
    """Return the session key and pull request key of each link from a session in `scope` to a merged pull request."""
    return transaction.fetch_tuples(_SELECT_MERGED_PULLS, scope.to_parameters())


def delete_old_excerpts(transaction: Transaction, horizon_ms: int) -> None:
    """Delete the diffs and test output from before `horizon_ms`."""
    transaction.execute(delete(Excerpt).where(Excerpt.at < horizon_ms))
