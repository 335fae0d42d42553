"""Incremental reader of an OpenClaw agent's database."""

import functools
import io
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any
lazy from compression import zstd

from agentobs.adapters import jsonl, sqlite
from agentobs.adapters.base import Cursor
from agentobs.adapters.json_document import decode_record
from agentobs.adapters.openclaw.parser import EntryParser
from agentobs.adapters.pi.records import ENTRY_DECODER
from agentobs.events import BadRecord, Event

_ARCHIVE_TABLE = "session_transcript_archives"

TABLES = ("transcript_events", "session_windows", _ARCHIVE_TABLE)

_EVENT_COLUMNS = ("session_id", "seq", "event_json", "event_zstd")
_ARCHIVE_COLUMNS = "coalesce(CAST(session_id AS TEXT), ''), encoding, CAST(archive_blob AS BLOB)"
# A window is one transcript of a session key. A subagent belongs to the window of its parent that was then current.
_PARENT_QUERY = """
    SELECT parent.session_id FROM session_windows child JOIN session_windows parent
        ON parent.session_key = child.spawned_by AND parent.created_at <= child.created_at
    WHERE child.session_id = ? ORDER BY parent.created_at DESC LIMIT 1"""
_MAX_SUBAGENT_DEPTH = 16
_MAX_TRACKED_WINDOWS = 64


class DatabaseReader:
    """Reader of the transcripts in `connection`."""

    def __init__(self, connection: sqlite3.Connection, include_detail: bool) -> None:
        self.connection = connection
        self.include_detail = include_detail
        self.event_columns = sqlite.build_select_list(connection, "transcript_events", _EVENT_COLUMNS)
        self.has_archives = bool(sqlite.get_columns(connection, _ARCHIVE_TABLE))
        self.has_parents = "spawned_by" in sqlite.get_columns(connection, "session_windows")
        self.get_root_session = functools.cache(self._resolve_root_session)
        self.parsers_by_window: dict[str, EntryParser] = {}

    def read_new_rows(self, cursor: Cursor, max_bytes: int | None) -> Iterator[Event | BadRecord]:
        has_events = bool(sqlite.get_columns(self.connection, "transcript_events"))
        yield from sqlite.find_unknown_tables(self.connection, TABLES, has_required_tables=has_events)
        row_reader, states_by_window = (
            sqlite.RowReader(self.connection, cursor, max_bytes),
            cursor.state.get("windows", {}),
        )
        for row in row_reader.read_rows("transcript_events", self.event_columns, "created_at") if has_events else ():
            window = str(row[1])
            state = states_by_window[window] = states_by_window.pop(window, {})
            yield from self._parse_row(window, *row[2:], state=state)
        for row in row_reader.read_rows(_ARCHIVE_TABLE, _ARCHIVE_COLUMNS, "created_at") if self.has_archives else ():
            yield from self._parse_archive(*row[1:])
        cursor.state["windows"] = dict(list(states_by_window.items())[-_MAX_TRACKED_WINDOWS:])

    def read_session(self, session: str) -> Iterator[Event | BadRecord]:
        query = "SELECT session_id FROM session_windows WHERE spawned_by IS NOT NULL"
        subagent_windows = [window for (window,) in self.connection.execute(query)] if self.has_parents else []
        for window in (session, *(window for window in subagent_windows if self.get_root_session(window) == session)):
            query = f"SELECT {self.event_columns} FROM transcript_events WHERE session_id = ? ORDER BY seq"
            for row in self.connection.execute(query, (window,)):
                yield from self._parse_row(*row, state={})
            query = f"SELECT {_ARCHIVE_COLUMNS} FROM {_ARCHIVE_TABLE} WHERE session_id = ?"
            for row in self.connection.execute(query, (window,)) if self.has_archives else ():
                yield from self._parse_archive(*row)

    def _resolve_root_session(self, window: str) -> str:
        for _ in range(_MAX_SUBAGENT_DEPTH if self.has_parents else 0):
            if not (row := self.connection.execute(_PARENT_QUERY, (window,)).fetchone()):
                break
            window = str(row[0])
        return window

    def _parse_row(
        self, window: str, seq: int, text: object, compressed_data: bytes | None, *, state: dict[str, Any]
    ) -> Iterator[Event | BadRecord]:
        if window not in self.parsers_by_window:
            session = self.get_root_session(window)
            self.parsers_by_window[window] = EntryParser(window, session, state, self.include_detail)
        lines = _decompress_lines(compressed_data) if compressed_data else [str(text).encode(errors="replace")]
        return _parse_lines(self.parsers_by_window[window], islice(lines, 1), f"session {window}, event {seq}")

    def _parse_archive(self, window: str, encoding: str, data: bytes) -> Iterator[Event | BadRecord]:
        parser = EntryParser(window, self.get_root_session(window), {}, self.include_detail)
        lines = _decompress_lines(data) if encoding == "zstd" else io.BytesIO(data)
        return _parse_lines(parser, lines, f"the archive of session {window}")


def _decompress_lines(data: bytes) -> Iterator[bytes]:
    with zstd.ZstdFile(io.BytesIO(data)) as file:
        while line := file.readline(jsonl.MAX_LINE_BYTES):
            yield line


def _parse_lines(parser: EntryParser, lines: Iterable[bytes], location: str) -> Iterator[Event | BadRecord]:
    try:
        for line in filter(bytes.strip, lines):
            entry = decode_record(line, ENTRY_DECODER, location)
            try:
                yield from [entry] if isinstance(entry, BadRecord) else parser.parse_entry(entry, 0)
            except ValueError, OverflowError, RecursionError:
                yield BadRecord(location, "an unexpected value")
    except zstd.ZstdError, EOFError, TypeError:
        yield BadRecord(location, "the compressed data is corrupt")
