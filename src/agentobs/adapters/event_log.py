"""Parser of the JSON Lines events that any program can write for `agentobs watch`."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import msgspec

from agentobs import events
from agentobs._util.clock import to_ms
from agentobs._util.config import normalize_key
from agentobs.adapters import coercion, jsonl
from agentobs.adapters.base import Cursor
from agentobs.adapters.fields import compute_digest, parse_timestamp_ms
from agentobs.adapters.transcripts import EventFields
from agentobs.events import BadRecord, Body, Event
from agentobs.redaction import summarise
from agentobs.usage import Usage

# Field names and kinds are normalized before comparison, so `session_id`, `sessionId` and `Session-ID` are equal.
_KINDS_BY_ALIAS = {
    **dict.fromkeys(("sessionstart", "start"), "session start"),
    **dict.fromkeys(("sessionend", "end"), "session end"),
    **dict.fromkeys(("toolcallstart", "toolstart"), "call start"),
    **dict.fromkeys(("toolcall", "tooluse", "tool"), "call"),
    **dict.fromkeys(("toolcallend", "toolend", "toolresult"), "call end"),
}
_TOKEN_FIELD_ALIASES = (
    ("tokensin", "inputtokens", "prompttokens"),
    ("tokensout", "outputtokens", "completiontokens"),
    ("cachereadtokens",),
    ("cachewritetokens",),
)
_RECORD_DECODER = msgspec.json.Decoder(dict[str, Any])
_MAX_TRACKED_ENTRIES = 1000  # applies separately to open calls and to sessions with a known agent


def read_events(path: str, cursor: Cursor, limit_bytes: int | None = None) -> Iterator[tuple[str, Event | BadRecord]]:
    """Yield `(agent, event)` for each event in `path` after `cursor`; `agent` is empty unless the session named it."""
    parser, source_path = _Parser(path, cursor.state), path
    if cursor.offset and not _can_resume(path, cursor):
        source_path = _find_rotated_file(path, cursor) or ""
    for offset, record in jsonl.records(source_path, cursor, _RECORD_DECODER, limit_bytes) if source_path else ():
        if isinstance(record, dict):
            for event in parser.parse_record(record, offset, f"line {cursor.line + 1}"):
                yield cursor.state["agents"].get(cursor.state["session"], ""), event
        else:
            yield "", jsonl.to_bad_record(record)
    if source_path != path and not (source_path and cursor.more):
        cursor.offset, cursor.line, cursor.more = 0, 0, True
        cursor.state.update(generation=cursor.state.get("generation", 0) + 1, records=0, recent={})


def _can_resume(path: str, cursor: Cursor) -> bool:
    cursor_copy = attrs.evolve(cursor)
    jsonl.rewind_if_rewritten(path, cursor_copy)
    return bool(cursor_copy.offset)


def _find_rotated_file(path: str, cursor: Cursor) -> str | None:
    """Return the file to which the log at `path` was moved or copied, since its last lines may be unread."""
    log_file = Path(path)
    for candidate_path in sorted(log_file.parent.iterdir()):
        is_rotated_name = (
            candidate_path.name.startswith(log_file.stem) and candidate_path != log_file and candidate_path.is_file()
        )
        if is_rotated_name and os.access(candidate_path, os.R_OK) and _can_resume(str(candidate_path), cursor):
            return str(candidate_path)
    return None


class _Parser:
    def __init__(self, path: str, state: dict[str, Any]) -> None:
        self.path = path
        self.state = state
        self.agents_by_session: dict[str, str] = state.setdefault("agents", {})
        self.open_calls: dict[str, dict[str, Any]] = state.setdefault("open", {})
        state.setdefault("session", f"{Path(path).stem}-{compute_digest(path)[:8]}")
        self.fields: dict[str, Any] = {}

    def get_value(self, *field_names: str) -> Any:
        return coercion.get_first_value(self.fields, field_names)

    def get_text(self, *field_names: str) -> str:
        return coercion.parse_text(self.get_value(*field_names))

    def parse_record(self, record: dict[str, Any], offset: int, location: str) -> Iterator[Event | BadRecord]:
        state = self.state
        self.fields = {normalize_key(name): value for name, value in record.items()}
        type_names = (normalize_key(self.get_text(name)) for name in ("type", "event", "eventtype"))
        if (event_kind := next(filter(None, map(_KINDS_BY_ALIAS.get, type_names)), None)) is None:
            yield events.Other(session=state["session"], at=None, offset=offset, type=self.get_text("type", "event"))
            return
        raw_timestamp = self.get_value("timestamp", "time", "ts", "startedat")
        if timestamp := coercion.parse_timestamp(raw_timestamp):
            state["at"] = to_ms(timestamp)
        elif raw_timestamp is not None:
            yield BadRecord(location, "an invalid timestamp, so the previous one was used")
        key = coercion.build_record_key(record, raw_timestamp, self.path, state)
        default_session = (
            f"{Path(self.path).stem}-{compute_digest(key)[:8]}" if event_kind == "session start" else state["session"]
        )
        session = state["session"] = (
            coercion.parse_session_id(self.get_value("sessionid", "session")) or default_session
        )
        event_fields = EventFields(session=session, at=parse_timestamp_ms(state.get("at")), thread="", offset=offset)
        if session not in self.agents_by_session:
            # A new session must not inherit the previous session's timestamp.
            if event_kind == "session start" and raw_timestamp is None:
                event_fields["at"] = state["at"] = None
            _store_bounded(self.agents_by_session, session, summarise(self.get_text("agent", "agentname"), 100))
        if event_kind == "session start":
            yield events.SessionInfo(**event_fields, cwd=self.get_text("cwd", "workingdir", "workingdirectory") or None)
        elif event_kind == "session end":
            exit_code_text = self.get_text("exitcode").removesuffix(".0")
            is_valid_code = len(exit_code_text) < 10 and exit_code_text.removeprefix("-").isdecimal()
            yield events.SessionInfo(**event_fields, exit_code=int(exit_code_text) if is_valid_code else None)
        else:
            yield from self._parse_call(event_kind, key, event_fields, location)

    def _parse_call(
        self, event_kind: str, key: str, event_fields: EventFields, location: str
    ) -> Iterator[Event | BadRecord]:
        tool_name, session = self.get_text("tool", "toolname", "name"), event_fields["session"]
        if call_id := self.get_text("toolcallid", "id"):
            key = f"{session}/{call_id}"
        elif event_kind == "call end":
            key = next(
                (key for key, call in self.open_calls.items() if _is_matching_call(call, session, tool_name)), key
            )
        open_call = self.open_calls.pop(key, None)
        parsed_counts, error_message = coercion.parse_counts(self.get_value(*names) for names in _TOKEN_FIELD_ALIASES)
        token_counts = [token_count or 0 for token_count in parsed_counts]
        if error_message:
            yield BadRecord(location, error_message)
        model = self.get_text("model") or (open_call["model"] if open_call else "")
        if event_kind != "call end" or (tool_name and not open_call):
            arguments = Body(self.get_value("input", "toolinput", "arguments"))
            yield events.ToolCall(**event_fields, key=key, name=tool_name or "tool", input=arguments)
        error_value = self.get_value("error", "errormessage")
        output = self.get_value("output", "result", "toolresponse")
        raw_status = self.get_value("status") or ("error" if self.get_value("result") == "error" else None)
        status = coercion.parse_status(raw_status, error_value)
        has_outcome = any(token_counts) or status or output is not None
        if status != "pending" and (event_kind == "call end" or (event_kind == "call" and has_outcome)):
            result_body = Body(error_value if isinstance(error_value, str | dict) and error_value else output)
            yield events.ToolResult(**event_fields, key=key, status=status or "success", output=result_body)
        else:
            call_state = {
                "session": session,
                "name": compute_digest(tool_name),
                "model": summarise(model),
                "counts": token_counts,
            }
            _store_bounded(self.open_calls, key, call_state)
        if any(token_counts) or error_message:
            initial_counts = open_call["counts"] if open_call else token_counts
            usage = Usage.of(*map(max, token_counts, initial_counts, strict=True), 0, 0)
            quality = coercion.get_quality(usage.counts, is_complete=not error_message)
            yield events.Request(**event_fields, key=key, model=model, usage=usage, quality=quality)


def _is_matching_call(call: dict[str, Any], session: str, tool_name: str) -> bool:
    return call["session"] == session and (not tool_name or call["name"] == compute_digest(tool_name))


def _store_bounded(entries: dict[str, Any], key: str, value: object) -> None:
    entries[key] = value
    if len(entries) > _MAX_TRACKED_ENTRIES:
        del entries[next(iter(entries))]
