"""The log of changes that team sync has not sent yet.

Triggers record each change in the transaction that makes it, in whichever process that is. They are installed only
in a ledger that syncs, so other ledgers have no overhead.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, select, text

from agentobs._util.clock import SLOT_MS
from agentobs.store.models import Call, Note, PrunedActivity, PullLink, Request, Rollup, UnsentChange, Verdict
from agentobs.store.outcomes import PULL_REQUESTS, VERDICTS, PullRequestRow, VerdictRow
from agentobs.store.rows import ActivityTotal, CallRow, NoteRow, RequestRow, RollupTotal
from agentobs.store.sql import PreparedStatement, Transaction, get_columns, get_table

SESSION_LEVEL_SLOT = -1  # the slot of a change to the session as a whole
ROW_REMOVED_OFFSET = 1  # added to the start of a slot that a row has left, as when it moves from a fork to its original

_MARK_SQL = (
    "INSERT INTO unsent (session, at, version) {} ON CONFLICT (session, at) DO UPDATE SET version = unsent.version + 1"
)
_SLOT_SQL = f"{{0}}session, {{0}}at / {SLOT_MS} * {SLOT_MS}"
# The marker for a changed row of each table. Requests need none, because each change to one also changes a rollup.
_MARKER_SQL_BY_TABLE = {
    **dict.fromkeys(("rollups", "tool_calls", "notes", "excerpts"), f"VALUES ({_SLOT_SQL.format('NEW.')}, 1)"),
    **dict.fromkeys(("sessions", "outcomes", "git_states", "pulses"), f"VALUES (NEW.key, {SESSION_LEVEL_SLOT}, 1)"),
    **dict.fromkeys(("verdicts", "pull_links"), f"VALUES (NEW.session, {SESSION_LEVEL_SLOT}, 1)"),
    "pull_requests": f"SELECT session, {SESSION_LEVEL_SLOT}, 1 FROM pull_links WHERE pull = NEW.key",
}
_SLOT_CHANGED_SQL = f"WHEN (({_SLOT_SQL.format('OLD.')}) <> ({_SLOT_SQL.format('NEW.')}))"
_TRIGGERS = {
    f"unsent_{table_name}_{operation}": (f"{operation} ON {table_name} FOR EACH ROW", marker_sql)
    for table_name, marker_sql in _MARKER_SQL_BY_TABLE.items()
    for operation in ("insert", "update")
} | {
    f"unsent_{table_name}_move": (
        f"update ON {table_name} FOR EACH ROW {_SLOT_CHANGED_SQL}",
        f"VALUES ({_SLOT_SQL.format('OLD.')} + {ROW_REMOVED_OFFSET}, 1)",
    )
    for table_name in ("requests", "tool_calls", "notes")
}


class ChangeMarker(NamedTuple):
    """An unsent change to the slot of `session` that starts at `at`. Each further change increments `version`."""

    session: str
    at: int
    version: int


class SlotContents(NamedTuple):
    """The rows and aggregates of one session in one slot."""

    requests: list[RequestRow]
    calls: list[CallRow]
    notes: list[NoteRow]
    rollups: list[RollupTotal]
    pruned_activity: list[ActivityTotal]


def _build_range_query(model: Any, row_type: Any) -> PreparedStatement:
    """Return a query for the time and the fields of `row_type` of one session's rows of `model` in a time range."""
    query = select(model.at.label("timestamp_ms"), *get_columns(model, row_type._fields)).where(
        model.session == bindparam("session"), model.at >= bindparam("since"), model.at < bindparam("until")
    )
    return PreparedStatement.from_statement(query, "session", "since", "until")


# These run once for each session or slot that is synced, so they are built only once.
_SLOT_QUERIES: dict[str, tuple[Any, PreparedStatement]] = {
    field_name: (row_type, _build_range_query(model, row_type))
    for field_name, model, row_type in (
        ("requests", Request, RequestRow),
        ("calls", Call, CallRow),
        ("notes", Note, NoteRow),
        ("rollups", Rollup, RollupTotal),
        ("pruned_activity", PrunedActivity, ActivityTotal),
    )
}
_MARKER_COLUMNS = get_columns(UnsentChange, ChangeMarker._fields)
_SELECT_MARKERS = select(*_MARKER_COLUMNS).where(UnsentChange.session == bindparam("session")).order_by(UnsentChange.at)
_SELECT_VERDICTS = select(*VERDICTS.columns).where(Verdict.session == bindparam("session"))
_SELECT_PULL_REQUESTS = (
    select(*PULL_REQUESTS.columns)
    .join(PullLink, PullLink.pull == PULL_REQUESTS.table.c.key)
    .where(PullLink.session == bindparam("session"))
)


def is_tracking_changes(transaction: Transaction) -> bool:
    """Return whether all triggers are installed."""
    is_sqlite = transaction.dialect.name == "sqlite"
    query = text("SELECT name FROM sqlite_master" if is_sqlite else "SELECT tgname FROM pg_trigger")
    return _TRIGGERS.keys() <= set(transaction.execute(query).scalars())


def restart_tracking(transaction: Transaction) -> None:
    """Install the triggers, and mark everything in the ledger as unsent."""
    stop_tracking(transaction)
    execute_sql = transaction.cursor.execute
    for name, (event_sql, marker_sql) in _TRIGGERS.items():
        trigger_sql, body_sql = f"CREATE TRIGGER {name} AFTER {event_sql}", _MARK_SQL.format(marker_sql)
        if transaction.dialect.name == "sqlite":
            execute_sql(f"{trigger_sql} BEGIN {body_sql}; END")
        else:
            function_sql = f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql"
            execute_sql(f"{function_sql} AS 'BEGIN {body_sql}; RETURN NULL; END'")
            execute_sql(f"{trigger_sql} EXECUTE FUNCTION {name}()")
    for table_name in ("rollups", "tool_calls", "notes", "excerpts", "pruned_activity"):
        execute_sql(_MARK_SQL.format(f"SELECT DISTINCT {_SLOT_SQL.format('')}, 1 FROM {table_name} WHERE true"))
    execute_sql(_MARK_SQL.format(f"SELECT key, {SESSION_LEVEL_SLOT}, 1 FROM sessions WHERE true"))


def stop_tracking(transaction: Transaction) -> None:
    """Remove the triggers. The markers stay, because the marker of a slot that is now empty cannot be recreated."""
    is_sqlite = transaction.dialect.name == "sqlite"
    drop_sql = "DROP TRIGGER IF EXISTS {}" if is_sqlite else "DROP FUNCTION IF EXISTS {} CASCADE"
    for name in _TRIGGERS:
        transaction.cursor.execute(drop_sql.format(name))


def fetch_changed_sessions(transaction: Transaction) -> list[str]:
    """Return the sorted keys of the sessions that have unsent changes."""
    return list(transaction.execute(select(UnsentChange.session).distinct().order_by(UnsentChange.session)).scalars())


def fetch_markers(transaction: Transaction, session_key: str) -> list[ChangeMarker]:
    """Return the markers of `session_key`, in slot order."""
    return transaction.fetch_rows(ChangeMarker, _SELECT_MARKERS, {"session": session_key})


def clear_markers(transaction: Transaction, markers: Sequence[ChangeMarker]) -> None:
    """Delete `markers`. A slot that has changed again since they were read has a higher version, and stays marked."""
    statement = delete(get_table(UnsentChange)).where(*(column == bindparam(column.key) for column in _MARKER_COLUMNS))
    transaction.execute_for_each(statement, [marker._asdict() for marker in markers])


def fetch_slot_contents(
    transaction: Transaction, session_key: str, slot_starts: Sequence[int]
) -> dict[int, SlotContents]:
    """Return the contents of `session_key` in each of the slots with the ascending `slot_starts`, by start."""
    contents_by_start = {start_ms: SlotContents([], [], [], [], []) for start_ms in slot_starts}
    for since_ms, until_ms in _merge_adjacent_slots(slot_starts):
        for field_name, (row_type, query) in _SLOT_QUERIES.items():
            for timestamp_ms, *fields in transaction.fetch_prepared(query, (session_key, since_ms, until_ms)):
                contents = contents_by_start[timestamp_ms - timestamp_ms % SLOT_MS]
                getattr(contents, field_name).append(row_type._make(fields))
    return contents_by_start


def _merge_adjacent_slots(slot_starts: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of consecutive slots in the ascending `slot_starts`."""
    start_set = set(slot_starts)
    range_starts = (start_ms for start_ms in slot_starts if start_ms - SLOT_MS not in start_set)
    range_ends = (start_ms + SLOT_MS for start_ms in slot_starts if start_ms + SLOT_MS not in start_set)
    return zip(range_starts, range_ends, strict=True)


def fetch_verdicts(transaction: Transaction, session_key: str) -> list[VerdictRow]:
    """Return the verdicts on `session_key`."""
    return transaction.fetch_rows(VerdictRow, _SELECT_VERDICTS, {"session": session_key})


def fetch_pull_requests(transaction: Transaction, session_key: str) -> list[PullRequestRow]:
    """Return the pull requests that `session_key` is linked to."""
    return transaction.fetch_rows(PullRequestRow, _SELECT_PULL_REQUESTS, {"session": session_key})
