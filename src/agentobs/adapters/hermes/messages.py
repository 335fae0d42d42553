"""Parser that converts Hermes message rows to canonical events.

Compaction and branching insert copies of rows, often with new timestamps.
"""

import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec

from agentobs import events
from agentobs.adapters import sqlite
from agentobs.adapters.fields import build_new_file_diff, compute_digest, parse_arguments
from agentobs.adapters.hermes.sessions import EpochSeconds, SessionRepository
from agentobs.adapters.transcripts import EventFields
from agentobs.events import BadRecord, Body, Event, Status

_COPY_WINDOW_SECONDS = 0.02  # copies are inserted faster than a user or a model can respond
_JSON_CONTENT_PREFIX = "\0json:"
_SUMMARY_PREFIXES = ("[CONTEXT COMPACTION", "[CONTEXT SUMMARY]")
_MERGED_CONTEXT_PREFIX = "[PRIOR CONTEXT"
_MERGED_CONTEXT_END = "COMPACTION SUMMARY BELOW]"
_CLIENT_TEXT_PREFIXES = ("[System", "[SYSTEM", "[IMPORTANT:", "[Your active task list")
_DECLINED_PREFIXES = (
    "BLOCKED: User denied",
    "BLOCKED: Command denied",
    "BLOCKED: Action denied",
    "Tool execution cancelled",
)


class MessageRow(msgspec.Struct, array_like=True, gc=False):
    rowid: int
    session_id: str
    role: str
    timestamp: EpochSeconds
    content: str | None
    tool_calls: str | None
    tool_call_id: str | None
    reasoning: str | None


class Function(msgspec.Struct, gc=False):
    name: str = ""
    arguments: object = None


class Call(Function, gc=False):
    id: str | None = None
    function: Function | None = None


class ToolOutcome(msgspec.Struct, gc=False):
    error: object = None
    exit_code: object = None
    success: object = None
    diff: msgspec.Raw = msgspec.Raw()
    resolved_path: object = None


_CALLS_DECODER = msgspec.json.Decoder(list[Call] | None)
_OUTCOME_DECODER = msgspec.json.Decoder(ToolOutcome)


class MessageParser:
    def __init__(self, connection: sqlite3.Connection, sessions: SessionRepository, include_detail: bool) -> None:
        self.connection = connection
        self.sessions = sessions
        self.include_detail = include_detail
        self.columns = sqlite.build_select_list(connection, "messages", MessageRow.__struct_fields__[1:])
        self.emitted_keys: set[tuple[type[Event], str, str]] = set()
        self.pending_writes: dict[str, object] = {}

    def parse_row(self, values: tuple[Any, ...]) -> Iterator[Event | BadRecord]:
        try:
            for event in self._iter_events(msgspec.convert(values, MessageRow)):
                if self.include_detail:  # the ledger merges copies, but a timeline would show them
                    if (identity := (type(event), event.session, event.key)) in self.emitted_keys:
                        continue
                    self.emitted_keys.add(identity)
                yield event
        except ValueError, OverflowError, RecursionError:
            yield BadRecord(f"message {values[0]}", "an unexpected value")

    def _iter_events(self, row: MessageRow) -> Iterator[Event]:
        location = self.sessions.build_location(row.session_id, row.timestamp)
        text = _extract_text(row.content or "")
        if row.role == "tool":
            yield from self._parse_tool_result(row, text, location)
            return
        if text.startswith((*_SUMMARY_PREFIXES, _MERGED_CONTEXT_PREFIX)):
            summary, text = text.rpartition(_MERGED_CONTEXT_END)[2].strip(), ""
            key = f"{self.sessions.get_origin_id(row.session_id)}/{compute_digest(summary)}"
            yield events.Compaction(**location, key=key, text=Body(summary))
        calls = _CALLS_DECODER.decode(row.tool_calls or "null") or []
        keys = [self.sessions.make_call_key(row.session_id, call.id or _hash_call(call)) for call in calls]
        is_interruption = row.role == "assistant" and text.startswith("Operation interrupted")
        if (self.include_detail or is_interruption or row.role == "user") and (calls or not self._is_copy(row)):
            key = keys[0] if keys else f"{row.timestamp}/{compute_digest(text)}"
            if self.include_detail and row.reasoning:
                yield events.Reasoning(**location, key=key, text=Body(row.reasoning))
            if is_interruption:
                yield events.Interruption(**location, key=key, text=Body(text))
            elif row.role not in ("user", "assistant", "system"):
                yield events.Other(**location, key=key, type=row.role)
            elif row.role == "system" or (row.role == "user" and text.startswith(_CLIENT_TEXT_PREFIXES)):
                yield events.Context(**location, key=key, label="client message", text=Body(text))
            elif text:
                yield (events.Prompt if row.role == "user" else events.Reply)(**location, key=key, text=Body(text))
        for key, call in zip(keys, calls, strict=True):
            function = call.function or call
            if self.include_detail and function.name in ("write_file", "patch"):
                self.pending_writes[key] = function.arguments
            tool_input = Body(function.arguments, parse_arguments)
            yield events.ToolCall(**location, key=key, name=function.name or "unknown", input=tool_input)

    def _parse_tool_result(self, row: MessageRow, text: str, location: EventFields) -> Iterator[Event]:
        key = self.sessions.make_call_key(row.session_id, row.tool_call_id or "")
        try:
            outcome = _OUTCOME_DECODER.decode(text.partition("\n\n")[0])  # the client may append text after the JSON
        except ValueError, RecursionError:
            outcome = ToolOutcome(error=text[1:80] if text.startswith(("[Tool execution", "Error executing")) else None)
        status = _get_status(outcome)
        yield events.ToolResult(**location, key=key, status=status, output=Body(text))
        if isinstance(tool_input := parse_arguments(self.pending_writes.pop(key, None)), dict) and status == "success":
            diff = Body(outcome.diff) if len(outcome.diff) else Body(tool_input.get("content"), build_new_file_diff)
            yield events.FileEdit(
                **location, key=key, path=str(outcome.resolved_path or tool_input.get("path", "")), diff=diff
            )

    def _is_copy(self, row: MessageRow) -> bool:
        """Return whether `row` is a copy of an earlier message.

        A user may repeat a message, but only a copy has almost the same timestamp as an adjacent row.
        """
        # A unary plus prevents SQLite from using the index on that column.
        adjacent_query = "SELECT 1 FROM messages WHERE id IN (?, ?) AND +session_id = ? AND abs(timestamp - ?) < ?"
        parameters = row.rowid - 1, row.rowid + 1, row.session_id, row.timestamp, _COPY_WINDOW_SECONDS
        if not self.connection.execute(adjacent_query, parameters).fetchone():
            return False
        duplicate_query = "SELECT 1 FROM messages WHERE session_id = ? AND +id < ? AND role = ? AND content = ? LIMIT 1"
        session_ids = [row.session_id] if self.sessions.get_root_id(row.session_id) != row.session_id else None
        return any(
            self.connection.execute(duplicate_query, (session, row.rowid, row.role, row.content)).fetchone()
            for session in session_ids or self.sessions.get_lineage(row.session_id)
        )


def _get_status(outcome: ToolOutcome) -> Status:
    if isinstance(outcome.error, str) and outcome.error.startswith((*_DECLINED_PREFIXES, "BLOCKED")):
        return "declined" if outcome.error.startswith(_DECLINED_PREFIXES) else "blocked"
    return "error" if outcome.error or outcome.exit_code or outcome.success is False else "success"


def _hash_call(call: Call) -> str:
    # The hash is part of stored keys, so renaming `Call`, `Function` or their fields would duplicate ledger rows.
    return compute_digest(repr(call))


def _extract_text(content: str) -> str:
    if not content.startswith(_JSON_CONTENT_PREFIX) or not isinstance(
        parts := parse_arguments(content[len(_JSON_CONTENT_PREFIX) :]), list
    ):
        return content.removeprefix(_JSON_CONTENT_PREFIX)
    return "\n".join(str(part.get("text") or f"[{part.get('type')}]") for part in parts if isinstance(part, dict))
