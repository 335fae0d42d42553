"""Queries that maintain and sum a team server's aggregates. See `store.models.team_totals`."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from operator import add, sub
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import BigInteger, ColumnElement, Dialect, bindparam, cast, delete, func, literal, select, update
from sqlalchemy.dialects import postgresql, sqlite

from agentobs._util.clock import FAR_FUTURE_MS
from agentobs.store import team_queries
from agentobs.store.models import Origin, Session, StoredReport, TeamSession, TeamTotal, TeamView
from agentobs.store.sql import (
    KeyedTable,
    PreparedStatement,
    Transaction,
    build_membership_test,
    build_upsert,
    get_columns,
    get_table,
)

PICOUSD_PER_MILLIUSD = 10**9
MAX_VIEW_COUNT = 4


class Counters(NamedTuple):
    """The counters of a `team_totals` row.

    `occurrence_count` counts tool calls, or the occurrences of a skill or finding. `score_sum` is in ten-thousandths.
    `scored_priced_count` counts the scored sessions with a price. `recorded_count` and `priced_count` count those of
    the `session_day_count` session-days that have tokens and a price.
    """

    session_count: int = 0
    occurrence_count: int = 0
    scored_count: int = 0
    success_count: int = 0
    score_sum: int = 0
    scored_priced_count: int = 0
    scored_milliusd: int = 0
    scored_picousd: int = 0
    failed_call_count: int = 0
    session_day_count: int = 0
    recorded_count: int = 0
    priced_count: int = 0
    request_count: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost_milliusd: int = 0
    cost_picousd: int = 0


class Metric(NamedTuple):
    """An aggregated quantity, such as `Metric("finding", "tool_error", "Bash: timed out")`."""

    category: str
    kind: str = ""
    name: str = ""


class GroupKey(NamedTuple):
    """The member, agent and project by which totals are grouped."""

    member: str
    agent: str
    project: str


class Contribution(NamedTuple):
    """The `counters` that one session adds to `metric` on the date with the ordinal `day`."""

    day: int
    metric: Metric
    group: GroupKey
    counters: Counters


class DueSession(NamedTuple):
    """A session whose contributions must be computed, with its member and the state of its `team_sessions` row."""

    session: str
    member: str
    change: int
    due_at: int


class TotalsScope(NamedTuple):
    """The rows of `view` from `first_day` to `last_day`, with one of the `allowed_values` in each column it names."""

    view: str
    first_day: int
    last_day: int
    allowed_values: Mapping[str, Collection[str]]


class ViewRow(NamedTuple):
    """A row of the `team_views` table."""

    key: str
    last_change: int
    built_since: int
    updated_at: int


class StoredReportRow(NamedTuple):
    """A row of the `stored_reports` table."""

    key: str
    view: str
    at: int
    result: str


VIEWS = KeyedTable(TeamView, ViewRow)
STORED_REPORTS = KeyedTable(StoredReport, StoredReportRow)

MAIN_METRIC = Metric("main")
"""The metric for usage, sessions and tool calls."""

GROUP_METRIC = Metric("group")
"""The metric, on day 0, that counts the sessions of each group over all time."""

_KEY_FIELDS = ("view", "category", "day", "digest")
_TOTAL_FIELDS = (*_KEY_FIELDS, "kind", "name", *GroupKey._fields, *Counters._fields)
_OUTCOME_FIELDS = Counters._fields[: Counters._fields.index("failed_call_count")]
_ZERO_COUNTERS = Counters()

_decode_contributions = msgspec.json.Decoder(list[Contribution]).decode


def _build_total_upsert(dialect: Dialect) -> Any:
    statement, table = build_upsert(dialect, TeamTotal, _TOTAL_FIELDS), get_table(TeamTotal)
    updates = {name: table.c[name] + statement.excluded[name] for name in Counters._fields}
    return statement.on_conflict_do_update(index_elements=_KEY_FIELDS, set_=updates)


_ADD_TO_TOTAL = PreparedStatement(_build_total_upsert, *_TOTAL_FIELDS)
_DELETE_EMPTY_TOTAL = PreparedStatement(
    lambda _: delete(TeamTotal).where(
        *(column == bindparam(column.key) for column in get_columns(TeamTotal, _KEY_FIELDS)),
        TeamTotal.session_count == 0,
        TeamTotal.session_day_count == 0,
    ),
    *_KEY_FIELDS,
)


def needs_update(transaction: Transaction, view: str, now_ms: int) -> bool:
    """Return whether `view` does not exist, or a session has changed or is due at `now_ms`."""
    view_row = VIEWS.get_row(transaction, view)
    if view_row is None or view_row.last_change != team_queries.get_last_change(transaction):
        return True
    return bool(transaction.fetch_tuples(select(TeamSession.session).where(_is_due(view, now_ms)).limit(1)))


def is_built_since(transaction: Transaction, view: str, since_ms: int) -> bool:
    """Return whether `view` exists and its first build has reached the sessions last active at `since_ms`."""
    view_row = VIEWS.get_row(transaction, view)
    return view_row is not None and view_row.built_since <= since_ms


def _is_due(view: str, now_ms: int) -> ColumnElement[bool]:
    return (TeamSession.view == view) & TeamSession.due_at.between(0, now_ms)


def _save_view(transaction: Transaction, view_row: ViewRow) -> None:
    """Store `view_row`, with `built_since` lowered to just after the newest session that has no contributions."""
    if view_row.built_since:
        is_missing = _is_due(view_row.key, 0) & TeamSession.contributions.is_(None)
        query = select(func.coalesce(func.max(TeamSession.last_at) + 1, 0)).where(is_missing)
        view_row = view_row._replace(built_since=min(view_row.built_since, transaction.execute(query).scalar_one()))
    VIEWS.upsert(transaction, [view_row])


def mark_changed_sessions(transaction: Transaction, view: str, now_ms: int) -> None:
    """Make each changed session due in `view`. A new view replaces those that have not been updated for longest."""
    if (view_row := VIEWS.get_row(transaction, view)) is None:
        query = select(TeamView.key).order_by(TeamView.updated_at.desc())
        old_views = list(transaction.execute(query).scalars())[MAX_VIEW_COUNT - 1 :]
        for column in (TeamTotal.view, TeamSession.view, TeamView.key):
            transaction.execute(delete(column.class_).where(column.in_(old_views)))
    changed_sessions = (
        select(literal(view), Origin.key, Origin.change, func.coalesce(Session.last_at, 0), literal(0))
        .join(Session, Session.key == Origin.key)
        .where(Origin.change > (view_row.last_change if view_row else -1))
    )
    updated_fields = ("change", "last_at", "due_at")
    dialect_module = sqlite if transaction.dialect.name == "sqlite" else postgresql
    statement = dialect_module.insert(get_table(TeamSession)).from_select(
        ("view", "session", *updated_fields), changed_sessions
    )
    updates = {name: statement.excluded[name] for name in updated_fields}
    transaction.execute(statement.on_conflict_do_update(index_elements=("view", "session"), set_=updates))
    built_since_ms = view_row.built_since if view_row else FAR_FUTURE_MS
    _save_view(transaction, ViewRow(view, team_queries.get_last_change(transaction), built_since_ms, now_ms))


def fetch_due_sessions(transaction: Transaction, view: str, now_ms: int, limit: int) -> list[DueSession]:
    """Return up to `limit` sessions of `view` that are due at `now_ms`, most recently active first."""
    query = (
        select(TeamSession.session, Origin.member, TeamSession.change, TeamSession.due_at)
        .join(Origin, Origin.key == TeamSession.session)
        .where(_is_due(view, now_ms))
    )
    return transaction.fetch_rows(DueSession, query.order_by(TeamSession.last_at.desc()).limit(limit))


def replace_contributions(
    transaction: Transaction, view: str, results: Sequence[tuple[DueSession, list[Contribution], int | None]]
) -> None:
    """Store the contributions and the next due time of each session in `results`, and update the totals of `view`.

    A session is skipped if it changed, or another process stored its contributions, after it was fetched.
    """
    query = select(TeamSession.session, TeamSession.change, TeamSession.due_at, TeamSession.contributions).where(
        TeamSession.view == view, build_membership_test(TeamSession.session, [row.session for row, _, _ in results])
    )
    old_json_by_state = {row[:3]: row[3] for row in transaction.fetch_tuples(query)}
    removed: list[Contribution] = []
    added: list[Contribution] = []
    parameter_sets = []
    for row, contributions, due_at_ms in results:
        if (state := (row.session, row.change, row.due_at)) in old_json_by_state:
            removed += _decode_contributions(old_json_by_state[state] or "[]")
            added += contributions
            new_json = msgspec.json.encode(contributions).decode()
            parameter_sets.append({"session_key": row.session, "due_at": due_at_ms, "contributions": new_json})
    table = get_table(TeamSession)
    statement = update(table).where(table.c.view == view, table.c.session == bindparam("session_key"))
    transaction.execute_for_each(statement, parameter_sets)
    _update_totals(transaction, view, removed, added)
    if view_row := VIEWS.get_row(transaction, view):
        _save_view(transaction, view_row)


def delete_contributions(transaction: Transaction, session_keys: Collection[str]) -> None:
    """Remove `session_keys` from every view until they next change, and delete the stored reports."""
    transaction.execute(delete(StoredReport))
    for view in transaction.execute(select(TeamView.key)).scalars().all():
        is_selected = (TeamSession.view == view) & build_membership_test(TeamSession.session, session_keys)
        documents = transaction.execute(select(TeamSession.contributions).where(is_selected)).scalars().all()
        removed = [item for document in documents for item in _decode_contributions(document or "[]")]
        transaction.execute(delete(TeamSession).where(is_selected))
        _update_totals(transaction, view, removed, [])


def _update_totals(transaction: Transaction, view: str, removed: list[Contribution], added: list[Contribution]) -> None:
    deltas: dict[tuple[int, Metric, GroupKey], tuple[int, ...]] = {}
    for operator, contributions in ((sub, removed), (add, added)):
        for day, metric, group, counters in contributions:
            old_delta = deltas.get((day, metric, group), _ZERO_COUNTERS)
            deltas[day, metric, group] = tuple(map(operator, old_delta, counters, strict=True))
    rows, shrunk_keys = [], []
    for (day, (category, *metric_labels), group), delta in deltas.items():
        if any(delta):
            labels = (*metric_labels, *group)
            key = (view, category, day, hashlib.sha256(msgspec.json.encode(labels)).hexdigest()[:24])
            rows.append((*key, *labels, *delta))
            if min(delta) < 0:
                shrunk_keys.append(key)
    transaction.execute_many(_ADD_TO_TOTAL, rows)
    transaction.execute_many(_DELETE_EMPTY_TOTAL, shrunk_keys)


def fetch_groups(transaction: Transaction, view: str) -> list[GroupKey]:
    """Return every group that has a session in `view`."""
    query = select(*get_columns(TeamTotal, GroupKey._fields))
    return transaction.fetch_rows(
        GroupKey, query.where(TeamTotal.view == view, TeamTotal.category == GROUP_METRIC.category)
    )


def sum_by_day(transaction: Transaction, scope: TotalsScope) -> dict[int, Counters]:
    """Return the counters of `MAIN_METRIC` in `scope`, by date ordinal."""
    query = _build_sum_query(scope, MAIN_METRIC.category, ["day"], Counters._fields)
    return {day: Counters(*sums) for day, *sums in transaction.fetch_tuples(query)}


def sum_by_group(transaction: Transaction, scope: TotalsScope) -> dict[GroupKey, Counters]:
    """Return the counters of `MAIN_METRIC` in `scope`, by group."""
    query = _build_sum_query(scope, MAIN_METRIC.category, GroupKey._fields, Counters._fields)
    return {GroupKey(*row[:3]): Counters(*row[3:]) for row in transaction.fetch_tuples(query)}


def sum_by_metric(transaction: Transaction, scope: TotalsScope, category: str) -> list[tuple[Metric, Counters, int]]:
    """Return each metric of `category` in `scope`, with its sessions' counters and its number of members."""
    query = _build_sum_query(scope, category, ["kind", "name"], _OUTCOME_FIELDS)
    rows = transaction.fetch_tuples(query.add_columns(func.count(TeamTotal.member.distinct())))
    return [(Metric(category, kind, name), Counters(*sums), member_count) for kind, name, *sums, member_count in rows]


def fetch_unpriced_models(transaction: Transaction, scope: TotalsScope) -> list[tuple[int, GroupKey, str]]:
    """Return the date ordinal, group and name of each use in `scope` of a model that has no price."""
    rows = transaction.fetch_tuples(_build_sum_query(scope, "unpriced", ["day", "name", *GroupKey._fields], ()))
    return [(day, GroupKey(*group_fields), model) for day, model, *group_fields in rows]


def _build_sum_query(
    scope: TotalsScope, category: str, group_fields: Sequence[str], counter_fields: Sequence[str]
) -> Any:
    table, group_columns = get_table(TeamTotal), get_columns(TeamTotal, group_fields)
    return (
        select(*group_columns, *(cast(func.sum(table.c[name]), BigInteger) for name in counter_fields))
        .where(table.c.view == scope.view, table.c.category == category)
        .where(table.c.day.between(scope.first_day, scope.last_day))
        .where(*(build_membership_test(table.c[name], values) for name, values in scope.allowed_values.items()))
        .group_by(*group_columns)
    )
