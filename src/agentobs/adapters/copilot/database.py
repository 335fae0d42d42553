"""Reader of `session-store.db`, which has one row per request and survives a crash or the deletion of a log."""

import functools
import os
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec

from agentobs.adapters import sqlite
from agentobs.adapters.base import Cursor
from agentobs.adapters.copilot.records import Tokens
from agentobs.adapters.transcripts import EventFields
from agentobs.events import BadRecord, Event, SessionInfo

FILENAME = "session-store.db"

type Coverage = Literal["none", "input", "all"]
"""The token classes of a run that are recorded per request."""

_USAGE_TABLE = "assistant_usage_events"
_TABLES = (_USAGE_TABLE, "sessions")
_COUNT_COLUMNS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "duration_ms")
_COLUMNS = ("session_id", "agent_id", "parent_tool_call_id", "created_at", "total_nano_aiu", "model", *_COUNT_COLUMNS)
_TOKEN_FIELDS = ("model", "inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "duration")
_CLOCK_TOLERANCE_SECONDS = 1


def read_events(path: str, cursor: Cursor, max_bytes: int | None) -> Iterator[Event | BadRecord]:
    with sqlite.open_read_only(path, _TABLES) as connection:
        yield from sqlite.find_unknown_tables(connection, _TABLES)
        if sqlite.get_columns(connection, _USAGE_TABLE):
            select_list = sqlite.build_select_list(connection, _USAGE_TABLE, _COLUMNS)
            yield from _parse_rows(
                connection,
                sqlite.RowReader(connection, cursor, max_bytes).read_rows(_USAGE_TABLE, select_list, "created_at"),
            )


def read_session_events(path: str, session: str) -> Iterator[Event | BadRecord]:
    with sqlite.open_read_only(path, _TABLES) as connection:
        if sqlite.get_columns(connection, _USAGE_TABLE):
            select_list = sqlite.build_select_list(connection, _USAGE_TABLE, _COLUMNS)
            query = f"SELECT rowid, {select_list} FROM {_USAGE_TABLE} WHERE session_id = ? ORDER BY rowid"
            yield from _parse_rows(connection, connection.execute(query, (session,)))


def get_coverage(
    path: str, session: str | None, start_seconds: float, end_seconds: float, output_tokens: int | None
) -> Coverage:
    """Return which tokens the database at `path` records for the run between `start_seconds` and `end_seconds`.

    For a fork's copy of a run, `session` is `None` and the run is matched by `output_tokens`.
    """
    if not os.path.isfile(path):
        return "none"
    with sqlite.open_read_only(path, _TABLES) as connection:
        if not (columns := sqlite.get_columns(connection, _USAGE_TABLE)):
            return "none"
        has_output_column = "output_tokens" in columns
        conditions = ["(julianday(created_at) - 2440587.5) * 86400 BETWEEN :start AND :end"]
        if session:
            conditions.append("session_id = :session")
        if has_output_column and output_tokens is not None:
            conditions.append("output_tokens = :output")
        parameters = {
            "session": session,
            "start": start_seconds - _CLOCK_TOLERANCE_SECONDS,
            "end": end_seconds + _CLOCK_TOLERANCE_SECONDS,
            "output": output_tokens,
        }
        matching_rows = connection.execute(
            f"SELECT 1 FROM {_USAGE_TABLE} WHERE {' AND '.join(conditions)} LIMIT 1", parameters
        )
        return "none" if matching_rows.fetchone() is None else "all" if has_output_column else "input"


def _parse_rows(connection: sqlite3.Connection, rows: Iterable[tuple[Any, ...]]) -> Iterator[Event | BadRecord]:
    @functools.cache
    def get_cwd(session: str) -> Any:
        row = has_cwd_column and connection.execute("SELECT cwd FROM sessions WHERE id = ?", (session,)).fetchone()
        return row[0] if row and isinstance(row[0], str) else None

    has_cwd_column = "cwd" in sqlite.get_columns(connection, "sessions")
    for rowid, session, agent_id, parent_call_id, created_at, nano_aiu, *values in rows:
        try:
            timestamp = datetime.fromisoformat(created_at)
            fields = dict(zip(_TOKEN_FIELDS, values, strict=True), copilotUsage={"totalNanoAiu": nano_aiu})
            tokens = msgspec.convert(fields, Tokens)
        except TypeError, ValueError:
            yield BadRecord(f"row {rowid}", "an unexpected value")
            continue
        location = EventFields(
            session=str(session),
            at=timestamp.replace(tzinfo=timestamp.tzinfo or UTC),
            thread=agent_id or parent_call_id or "",
            offset=0,
        )
        yield SessionInfo(**location, cwd=get_cwd(session))
        yield tokens.to_request(location)
