"""Incremental reader of the tables of OpenCode 2.

An upgrade copies the version 1 rows under the same ids and keeps the originals, which the version 1 reader covers.
"""

import operator
import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from agentobs import events
from agentobs.adapters import sqlite
from agentobs.adapters.fields import parse_cost_usd
from agentobs.adapters.json_document import decode_record
from agentobs.adapters.opencode.database import TableReader
from agentobs.adapters.opencode.records import Message, Part, Timestamps
from agentobs.adapters.opencode.records_v2 import CONTENT_DECODER, MESSAGE_DATA_DECODER, Content, MessageData, Model
from agentobs.events import BadRecord, Body, Event
from agentobs.usage import Usage

_MESSAGE_COLUMNS = "id, coalesce(CAST(session_id AS TEXT), ''), type, time_created, CAST(data AS BLOB)"
# Both queries select input, output, cache read and cache write tokens and then the cost, after their first column.
_TOTALS_QUERY = """
    SELECT iif(fork_session_id IS NULL, 0, time_created), tokens_input, tokens_output + tokens_reasoning,
        tokens_cache_read, tokens_cache_write, cost
    FROM session_v2 WHERE id = ?"""
_ITEMIZED_QUERY = """
    SELECT max(seq), total(json_extract(data, '$.tokens.input')),
        total(json_extract(data, '$.tokens.output')) + total(json_extract(data, '$.tokens.reasoning')),
        total(json_extract(data, '$.tokens.cache.read')), total(json_extract(data, '$.tokens.cache.write')),
        total(json_extract(data, '$.cost'))
    FROM session_message WHERE session_id = ? AND seq > ? AND time_created >= ?
        AND iif(json_valid(data), json_extract(data, '$.tokens') IS NOT NULL, 0)"""
_MAX_ITEMIZED_SESSIONS = 256


class TableReaderV2(TableReader):
    """Reader of the tables `session_v2`, `session_message` and `session_part` in `connection`."""

    session_table = "session_v2"

    def __init__(self, connection: sqlite3.Connection, include_detail: bool) -> None:
        super().__init__(connection, include_detail)
        self.is_upgraded = bool(sqlite.get_columns(connection, "message"))
        self.has_part_table = bool(sqlite.get_columns(connection, "session_part"))

    def read_new_rows(self, row_reader: sqlite.RowReader) -> Iterator[Event | BadRecord]:
        for _, session in self._iter_rows(row_reader, self.session_table, "id"):
            yield from self.read_session(session)
        for row in self._iter_rows(row_reader, "session_message", _MESSAGE_COLUMNS):
            yield from self._read_row(*row[1:])
        itemized_sums = row_reader.cursor.state.setdefault("itemized", {})
        for session in self.watched_ids[self.session_table]:
            try:
                yield from self._read_remainder(session, itemized_sums)
            except TypeError, ValueError, OverflowError:
                yield BadRecord(f"session {session}", "an unexpected value in its totals")
        row_reader.cursor.state["itemized"] = dict(list(itemized_sums.items())[-_MAX_ITEMIZED_SESSIONS:])
        self._save_watched_ids(row_reader, self.session_table, "session_message")

    def read_session_tree(self, session: str) -> Iterator[Event | BadRecord]:
        yield from self.read_session(session)
        for row in self._select_tree_rows("session_message", _MESSAGE_COLUMNS, session):
            yield from self._read_row(*row)

    def _is_migrated(self, table: str, row_id: str) -> bool:
        query = f"SELECT 1 FROM {table} WHERE id = ?"
        return self.is_upgraded and self.connection.execute(query, (row_id,)).fetchone() is not None

    def _read_row(
        self, message_id: str, session: str, message_type: str, created_ms: Any, raw_data: bytes | None
    ) -> Iterator[Event | BadRecord]:
        if self._is_migrated("message", message_id):
            return
        data = decode_record(raw_data or b"", MESSAGE_DATA_DECODER, message_id)
        if isinstance(data, BadRecord):
            yield data
            return
        yield from self.read_session(session)
        if data.status == "running" or (message_type == "assistant" and data.time.completed is None):
            self.watched_ids["session_message"][message_id] = None
        try:
            timestamps = msgspec.convert({"created": created_ms, "completed": data.time.completed}, Timestamps)
            yield from self._parse_message(message_id, session, message_type, timestamps, data)
        except ValueError:
            yield BadRecord(message_id, "a timestamp or token count that is out of range")

    def _parse_message(
        self, message_id: str, session: str, message_type: str, timestamps: Timestamps, data: MessageData
    ) -> Iterator[Event]:
        model, error = data.model or Model(), data.error.to_error() if data.error else None
        if tokens := data.tokens:  # the counts never overlap, which the parser infers from their total
            token_counts = tokens.input, tokens.output, tokens.reasoning, tokens.cache.read, tokens.cache.write
            tokens.total = sum(filter(None, token_counts))
        role = "assistant" if data.tokens or message_type in ("assistant", "compaction") else "user"
        message = Message(
            role, timestamps, model=model.id, provider=model.provider, tokens=data.tokens, cost=data.cost, error=error
        )
        if message_type == "assistant":
            parts = [content.to_part() for content in data.content or self._load_streamed_content(message_id)]
        elif message_type == "compaction":
            parts = [Part("compaction", data.summary)] if data.status == "completed" else []
        elif text := data.text or data.command:
            parts = [Part("text", text, synthetic=message_type != "user")]
        else:
            parts = [Part(str(message_type))]
        for part in parts:
            for event in self.parser.parse_part(session, message, part):
                if type(event) is events.ToolResult and part.state and part.state.status != "error":
                    event.output = Body(part.state.output, _extract_text)
                yield event
        yield from self.parser.parse_message(session, message)

    def _load_streamed_content(self, message_id: str) -> list[Content]:
        """Return the content of `message_id` from `session_part`, which stores it until the message is complete."""
        query = "SELECT CAST(data AS BLOB) FROM session_part WHERE message_id = ? ORDER BY ordinal"
        rows = self.connection.execute(query, (message_id,)) if self.has_part_table else ()
        contents = (decode_record(data or b"", CONTENT_DECODER, message_id) for (data,) in rows)
        return [content for content in contents if isinstance(content, Content)]

    def _read_remainder(self, session: str, itemized_sums: dict[str, list[float]]) -> Iterator[Event]:
        """Yield the usage in the totals of `session` that none of its messages has, which is that of title requests.

        `itemized_sums` has each session's last `seq`, last remainder and sums of messages. The sums only grow, because
        reverting a message deletes its row but leaves its usage in the totals.
        """
        if not (session_record := self.find_session(session)) or self._is_migrated("session", session):
            return
        forked_ms, *session_totals = self.connection.execute(_TOTALS_QUERY, (session,)).fetchone()
        last_seq, last_remainder, *sums = itemized_sums.pop(session, [-1, 0, 0, 0, 0, 0, 0])
        max_seq, *new_sums = self.connection.execute(_ITEMIZED_QUERY, (session, last_seq, forked_ms)).fetchone()
        sums = list(map(operator.add, sums, new_sums, strict=True))
        *token_counts, cost_usd = map(operator.sub, session_totals, sums, strict=True)
        itemized_sums[session] = [last_seq if max_seq is None else max_seq, sum(token_counts), *sums]
        if sum(token_counts) > last_remainder and min(token_counts) >= 0:
            yield events.Request(
                **self.parser.build_location(session, session_record.time.created),
                key=f"{session}/remainder",
                model="",
                usage=Usage.of(*map(round, token_counts), 0, 0),
                is_sum=True,
                reported_usd=parse_cost_usd(round(cost_usd, 9)),
                trust_reported=True,
            )


def _extract_text(raw: msgspec.Raw) -> str:
    return "\n".join(item.get("text", f"[{item.get('type')}]") for item in events.decode_json(raw) or ())
