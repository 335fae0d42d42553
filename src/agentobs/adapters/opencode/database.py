"""Incremental reader of the tables of OpenCode 1.

Rows are updated in place until they are complete, so the cursor lists the incomplete ones.
"""

import functools
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from agentobs.adapters import sqlite
from agentobs.adapters.json_document import decode_record
from agentobs.adapters.opencode.parser import RecordParser
from agentobs.adapters.opencode.records import MESSAGE_DECODER, PART_DECODER, Message, Part, Session
from agentobs.events import BadRecord, Event

TREE_TABLE = "session_tree"  # a common table expression, which the authorizer treats as a table

_SESSION_COLUMNS = "id, parent_id, directory, title, version, time_created"
_MESSAGE_COLUMNS = "id, coalesce(CAST(session_id AS TEXT), ''), CAST(data AS BLOB)"
_PART_COLUMNS = "id, coalesce(CAST(session_id AS TEXT), ''), message_id, CAST(data AS BLOB)"
# A crash leaves rows incomplete permanently, so the oldest are evicted.
_MAX_WATCHED_SESSIONS, _MAX_WATCHED_ROWS = 32, 128


class TableReader:
    """Reader of the tables `session`, `message` and `part` in `connection`."""

    session_table = "session"
    has_subagent_copies = False

    def __init__(self, connection: sqlite3.Connection, include_detail: bool) -> None:
        self.connection = connection
        self.find_session = functools.lru_cache(maxsize=1024)(self._load_session)
        self.find_message = functools.lru_cache(maxsize=16)(self._load_message)
        self.parser = RecordParser(self.find_session, include_detail, self.has_subagent_copies)
        self.watched_ids: dict[str, dict[str, None]] = defaultdict(dict)

    def read_new_rows(self, row_reader: sqlite.RowReader) -> Iterator[Event | BadRecord]:
        """Yield the events of the rows after the cursor of `row_reader`, and of the rows that were incomplete."""
        for _, session in self._iter_rows(row_reader, "session", "id"):
            yield from self.read_session(session)
        for row in self._iter_rows(row_reader, "message", _MESSAGE_COLUMNS):
            yield from self.read_message(*row[1:])
        for row in self._iter_rows(row_reader, "part", _PART_COLUMNS):
            yield from self.read_part(*row[1:])
        self._save_watched_ids(row_reader, "session", "message", "part")

    def read_session_tree(self, session: str) -> Iterator[Event | BadRecord]:
        """Yield the events of `session` and of its subagents, in order of creation."""
        yield from self.read_session(session)
        for parameters in self._select_tree_rows("message", "id", session):
            for row in self.connection.execute(
                f"SELECT {_PART_COLUMNS} FROM part WHERE message_id = ? ORDER BY id", parameters
            ):
                yield from self.read_part(*row)
            for row in self.connection.execute(f"SELECT {_MESSAGE_COLUMNS} FROM message WHERE id = ?", parameters):
                yield from self.read_message(*row)

    def _select_tree_rows(self, table: str, select_list: str, session: str) -> sqlite3.Cursor:
        query = f"""
            WITH RECURSIVE {TREE_TABLE}(id) AS (
                SELECT ? UNION SELECT child.id FROM {self.session_table} child
                JOIN {TREE_TABLE} ON parent_id = {TREE_TABLE}.id
            )
            SELECT {select_list} FROM {table} WHERE session_id IN {TREE_TABLE} ORDER BY time_created, id"""
        return self.connection.execute(query, (session,))

    def _iter_rows(self, row_reader: sqlite.RowReader, table: str, select_list: str) -> Iterator[tuple[Any, ...]]:
        watched_ids = row_reader.cursor.state.get("watched", {}).get(table, ())
        yield from row_reader.reread_rows(table, select_list, watched_ids)
        yield from row_reader.read_rows(table, select_list, "id")

    def _save_watched_ids(self, row_reader: sqlite.RowReader, *tables: str) -> None:
        for table in tables:
            max_rows = _MAX_WATCHED_SESSIONS if table == self.session_table else _MAX_WATCHED_ROWS
            row_reader.cursor.state.setdefault("watched", {})[table] = list(self.watched_ids[table])[-max_rows:]

    def read_session(self, session_id: str) -> Iterator[Event]:
        """Yield the metadata of `session_id` once, and mark it as recently used.

        An active session's title can change at any time, so the most recently used sessions are read again.
        """
        watched_sessions = self.watched_ids[self.session_table]
        if watched_sessions.pop(session_id, True) and (session := self.find_session(session_id)):
            yield from self.parser.parse_session(session)
        watched_sessions[session_id] = None

    def read_message(self, message_id: str, session: str, data: bytes | None) -> Iterator[Event | BadRecord]:
        message = decode_record(data or b"", MESSAGE_DECODER, message_id)
        if not isinstance(message, Message):
            yield message
            return
        yield from self.read_session(session)
        self._correct_cost(message_id, session, message)
        try:
            yield from self.parser.parse_message(session, message)
        except ValueError:
            yield BadRecord(message_id, "a token count that is out of range")
        if message.role == "assistant" and message.time.completed is None:
            self.watched_ids["message"][message_id] = None

    def read_part(self, part_id: str, session: str, message_id: str, data: bytes | None) -> Iterator[Event | BadRecord]:
        part = decode_record(data or b"", PART_DECODER, part_id)
        if not isinstance(part, Part):
            yield part
        elif not part.type.startswith("step-") and isinstance(message := self.find_message(message_id), Message):
            yield from self.parser.parse_part(session, message, part)
            if part.state and part.state.status in ("pending", "running"):
                self.watched_ids["part"][part_id] = None

    def _correct_cost(self, message_id: str, session: str, message: Message) -> None:
        """Set the cost of `message` to that of its own request, for a client that records another amount."""

    def _load_session(self, session_id: str) -> Session | None:
        row = self.connection.execute(
            f"SELECT {_SESSION_COLUMNS} FROM {self.session_table} WHERE id = ?", (session_id,)
        ).fetchone()
        if row is None:
            return None
        fields = dict(zip(("id", "parentID", "directory", "title", "version"), row, strict=False))
        try:
            return msgspec.convert(fields | {"time": {"created": row[-1]}}, Session)
        except msgspec.ValidationError:
            return None

    def _load_message(self, message_id: str) -> object:
        row = self.connection.execute("SELECT CAST(data AS BLOB) FROM message WHERE id = ?", (message_id,)).fetchone()
        return row and decode_record(row[0] or b"", MESSAGE_DECODER, message_id)
