"""Application of updates to the counters, and queries for them.

SQLite applies an update in this module, in one transaction. PostgreSQL takes the same steps in one statement, with the
function in `update_function.py`.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Dialect, Text, bindparam, cast, delete, func, literal_column, select

from agentobs.store import backlog, budgets, models, writer
from agentobs.store.spend_queries import build_session_tree_condition
from agentobs.store.sql import PreparedStatement, Transaction, build_upsert, get_columns, get_table
from agentobs.store.updates import CounterChange, CounterQuery, CounterValue, Outcome, Update

_COUNTER_KEY_FIELDS = CounterChange._fields[: CounterChange._fields.index("expires_at")]
# SQLite's own addition is faster, and exact for up to 18 digits.
_ADDITION_SQL = (
    "CASE WHEN length(counters.{0}) <= 18 AND length(excluded.{0}) <= 18 THEN counters.{0} + excluded.{0} "
    "ELSE add_integers(counters.{0}, excluded.{0}) END"
)


def _build_counter_upsert(dialect: Dialect) -> Any:
    statement, columns = build_upsert(dialect, models.Counter, CounterChange._fields), get_table(models.Counter).c
    updates: dict[str, Any] = {name: literal_column(_ADDITION_SQL.format(name)) for name in ("spent", "held")}
    updates["expires_at"] = func.max(columns.expires_at, statement.excluded.expires_at)
    return statement.on_conflict_do_update(index_elements=_COUNTER_KEY_FIELDS, set_=updates)


@functools.cache
def _prepare_state_query(scope_count: int) -> PreparedStatement:
    parameter_names = [f"scope{index}" for index in range(scope_count)]
    # One lookup for each scope is twice as fast as `IN`, which builds a temporary table.
    versions = [select(models.Scope.version).where(models.Scope.key == bindparam(name)) for name in parameter_names]
    query = select(
        models.State.revision,
        select(models.BacklogEntry.key).exists(),
        *(func.coalesce(version.scalar_subquery(), literal_column("0")) for version in versions),
    )
    return PreparedStatement.from_statement(query, *parameter_names)


_ADD_TO_COUNTER = PreparedStatement(_build_counter_upsert, *CounterChange._fields)
_SELECT_VALUES = PreparedStatement(
    lambda _: select(*get_columns(models.Counter, CounterValue._fields)).where(
        models.Counter.series == bindparam("series"),
        models.Counter.subject == bindparam("subject"),
        models.Counter.at >= bindparam("since"),
        models.Counter.at < bindparam("until"),
    ),
    *("series", "subject", "since", "until"),
)
_SELECT_SERIES = PreparedStatement(
    lambda _: select(*get_columns(models.Counter, CounterChange._fields)).where(
        models.Counter.series == bindparam("series"), models.Counter.at >= bindparam("since")
    ),
    *("series", "since"),
)
_SELECT_FIRST_SPEND = PreparedStatement(
    lambda _: select(func.min(models.Rollup.at + 0)).where(build_session_tree_condition(models.Rollup.session)),
    "session",
)
_DELETE_BACKLOG_ENTRY = PreparedStatement(
    lambda _: delete(models.BacklogEntry).where(models.BacklogEntry.key == bindparam("key")), "key"
)
_SELECT_BACKLOG_KEYS = PreparedStatement(lambda _: select(models.BacklogEntry.key))


def apply_update(transaction: Transaction, update: Update) -> Outcome:
    """Apply `update` in `transaction`, which must be on SQLite, and return its outcome."""
    scope_versions = update.scope_versions
    [(revision, has_backlog, *versions)] = transaction.fetch_prepared(
        _prepare_state_query(len(scope_versions)), tuple(scope_versions)
    )
    outcome = Outcome(status="stale", revision=revision, has_backlog=bool(has_backlog))
    if not (is_current := versions == [*scope_versions.values()]):
        outcome.changed_scopes = budgets.fetch_scopes(transaction, scope_versions)
    if update.session_key:
        [(outcome.first_spend_ms,)] = transaction.fetch_prepared(_SELECT_FIRST_SPEND, (update.session_key,))
    if update.spend is None and (not is_current or _is_stale(transaction, update, outcome)):
        return outcome
    for query in update.queries:
        outcome.values.append(values := fetch_values(transaction, query))
        if query.max_amount is not None and query.max_amount < sum(
            value.spent + value.held for value in values if value.agent not in query.ignored_agents
        ):
            outcome.status = "refused"
    if update.needs_holds and update.batch and not budgets.has_holds(transaction, update.batch.released):
        outcome.status = "conflict"
    if outcome.status == "stale":
        outcome.status = "applied"
        _write_update(transaction, update, is_current)
    return outcome


def _is_stale(transaction: Transaction, update: Update, outcome: Outcome) -> bool:
    if update.backlog_keys:
        stored_keys = {key for (key,) in transaction.fetch_prepared(_SELECT_BACKLOG_KEYS)}
        if not stored_keys.issuperset(update.backlog_keys):
            return True
    return (
        (update.revision is not None and update.revision != outcome.revision)
        or (update.needs_empty_backlog and outcome.has_backlog)
        or (outcome.first_spend_ms is not None and outcome.first_spend_ms < update.min_spend_ms)
    )


def _write_update(transaction: Transaction, update: Update, is_current: bool) -> None:
    changes, batch = update.changes, update.batch
    if batch and is_current and update.spend and writer.try_store_new_request(transaction, batch):
        changes = merge_changes([*changes, *writer.release_holds(transaction, batch.released)])
    elif batch:
        stored_entry = writer.store_rows(transaction, batch)
        if stored_entry.spend == (update.spend or []) and (is_current or not update.spend):
            changes = [*changes, *stored_entry.charges]
        else:  # the released amounts stay held until the spend that replaces them is counted
            backlog.add_entry(transaction, stored_entry)
            changes = ()
    if update.hold:
        budgets.add_hold(transaction, update.hold, update.has_session)
        changes = [*changes, *update.hold.charges]
    for *fields, spent, held in changes:
        transaction.execute_prepared(_ADD_TO_COUNTER, (*fields, str(spent), str(held)))
    if update.backlog_keys:
        transaction.execute_many(_DELETE_BACKLOG_ENTRY, [(key,) for key in update.backlog_keys])
    if update.definitions:
        budgets.write_definitions(transaction, update.definitions, update.new_version)


def merge_changes(changes: Iterable[CounterChange]) -> Sequence[CounterChange]:
    """Return `changes` summed by counter part, without those that add nothing."""
    changes_by_key: dict[tuple[object, ...], CounterChange] = {}
    for change in changes:
        key = change[: len(_COUNTER_KEY_FIELDS)]
        if (previous := changes_by_key.get(key)) is None:
            changes_by_key[key] = change
        else:
            amounts = previous.spent + change.spent, previous.held + change.held
            changes_by_key[key] = CounterChange(*change[:-2], *amounts)
    return [change for change in changes_by_key.values() if change.spent or change.held]


def fetch_values(transaction: Transaction, query: CounterQuery) -> list[CounterValue]:
    """Return the parts of the counters that `query` selects."""
    rows = transaction.fetch_prepared(_SELECT_VALUES, query[:4])
    return [CounterValue(start_ms, agent, model, int(spent), int(held)) for start_ms, agent, model, spent, held in rows]


def fetch_series(transaction: Transaction, series: str, since_ms: int = 0) -> list[CounterChange]:
    """Return the counters of `series` from `since_ms` on, each as the change that would create it."""
    rows = transaction.fetch_prepared(_SELECT_SERIES, (series, since_ms))
    return [CounterChange._make((*fields, int(spent), int(held))) for *fields, spent, held in rows]


def delete_expired(transaction: Transaction, horizon_ms: int) -> None:
    """Delete the counters that expired before `horizon_ms` and have no holds."""
    counter = models.Counter
    transaction.execute(delete(counter).where(counter.expires_at < horizon_ms, cast(counter.held, Text) == "0"))
