"""Parser that converts the records of Qwen Code's transcripts and telemetry files to canonical events.

Usage comes from the telemetry records, which older versions write to the transcript. A fork copies records with their
`uuid`, so the copies have the same keys.
"""

import os
from collections.abc import Iterator
from typing import Any

import msgspec

from agentobs import events
from agentobs.adapters.fields import get_call_key
from agentobs.adapters.gemini.parser import parse_file_edit
from agentobs.adapters.json_document import decode_record
from agentobs.adapters.qwen.records import (
    DEFERRED_CALL_DECODER,
    DeferredCall,
    FunctionCall,
    FunctionResponse,
    Part,
    Record,
    TelemetryEvent,
    ToolCallResult,
)
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, Event, Status, decode_json

TELEMETRY_SUFFIX = ".telemetry.json"

_PROMPT_SUBTYPES = (None, "mid_turn_user_message")


class RecordParser:
    """Incremental parser of the file at `path`.

    `state` is the cursor's state, which stores what the next read of the same file needs.
    """

    def __init__(self, path: str, state: dict[str, Any], include_detail: bool) -> None:
        self.session: str = state.get("session") or os.path.basename(path).partition(".")[0]
        self.is_telemetry_file = path.endswith(TELEMETRY_SUFFIX)
        self.state = state
        self.include_detail = include_detail

    def parse_record(self, record: Record, offset: int) -> Iterator[Event]:
        self.session = self.state["session"] = record.session_id or self.session
        location = EventFields(session=self.session, at=record.timestamp, thread=record.agent_id or "", offset=offset)
        key, payload = record.uuid or f"{self.session}/{record.agent_id}/{offset}", record.system_payload
        if record.timestamp and not record.agent_id:
            yield from self._parse_session_info(record, location)
        parts = (record.message and record.message.parts) or []
        if payload and payload.ui_event:
            yield from _parse_telemetry(payload.ui_event, key, location)
        elif record.type == "user" and record.subtype in _PROMPT_SUBTYPES:
            yield events.Prompt(**location, key=key, text=Body(parts, _join_text))
        elif record.type in ("assistant", "tool_result"):
            for part in parts:
                yield from self._parse_part(record, part, key, location)
        elif record.subtype == "chat_compression":
            yield events.Compaction(**location, key=key)
        elif payload and payload.custom_title:
            yield events.SessionInfo(**location, title=payload.custom_title)
        elif self.include_detail and parts:
            label = (record.subtype or "client message").replace("_", " ")
            yield events.Context(**location, key=key, label=label, text=Body(parts, _join_text))
        elif self.include_detail:
            yield events.Other(**location, key=key, type=record.subtype or record.type)

    def _make_call_key(self, call_id: str) -> str:
        """Return the key of `call_id`. An id that a provider may reuse is prefixed with that of the last reply."""
        return get_call_key(call_id) or f"{self.state.get('reply')}/{call_id}"

    def _parse_session_info(self, record: Record, location: EventFields) -> Iterator[Event]:
        if record.forked_from:  # a fork began after every record that it copied
            yield events.SessionInfo(**location, opened=True, parent=record.forked_from.session_id)
        if not (self.is_telemetry_file or self.state.get("opened")):
            self.state["opened"] = True
            yield events.SessionInfo(
                **location, opened=True, cwd=record.cwd, branch=record.git_branch, version=record.version
            )

    def _parse_part(self, record: Record, part: Part, key: str, location: EventFields) -> Iterator[Event]:
        if part.function_call:
            self.state["reply"] = key
            name, arguments = _unwrap_call(part.function_call)
            call_key = self._make_call_key(part.function_call.id)
            yield events.ToolCall(**location, key=call_key, name=name, input=Body(arguments))
        elif part.function_response:
            result = record.tool_call_result or ToolCallResult()
            yield from self._parse_tool_result(part.function_response, result, location)
        elif self.include_detail and record.type == "assistant" and len(part.text):
            yield (events.Reasoning if part.thought else events.Reply)(**location, key=key, text=Body(part.text))

    def _parse_tool_result(
        self, response: FunctionResponse, result: ToolCallResult, location: EventFields
    ) -> Iterator[Event]:
        key, status = self._make_call_key(response.id), _get_status(response, result)
        yield events.ToolResult(**location, key=key, status=status, output=Body(response.response, _extract_output))
        if self.include_detail and status == "success":
            yield from parse_file_edit(result.result_display, key, location)


def _parse_telemetry(telemetry: TelemetryEvent, key: str, location: EventFields) -> Iterator[Event]:
    # The prompt id is `<session>#<subagent>#<round>` in a subagent, and `<session>########<turn>` otherwise.
    id_segments = (telemetry.prompt_id or "").split("#")
    if len(id_segments) == 3 and not location["thread"]:
        location = location | {"thread": id_segments[1]}
    if telemetry.is_response:
        if location["at"] is None:
            raise ValueError("record.timestamp is missing from a record with usage")
        usage = telemetry.to_usage()
        quality: events.Quality = "exact" if usage.total else "unrecorded"
        yield events.Request(**location, key=key, model=telemetry.model or "", usage=usage, quality=quality)
    elif telemetry.name.endswith("api_error"):
        yield events.Failure(**location, key=key, text=Body(telemetry.error_message))


def _unwrap_call(call: FunctionCall) -> tuple[str, msgspec.Raw]:
    """Return the name and arguments of the tool that `call` runs, which are also those that a hook receives."""
    inner_call = decode_record(bytes(call.args), DEFERRED_CALL_DECODER, "") if call.name == "tool_call" else None
    return (inner_call.name, inner_call.arguments) if isinstance(inner_call, DeferredCall) else (call.name, call.args)


def _get_status(response: FunctionResponse, result: ToolCallResult) -> Status:
    if result.status == "cancelled":
        return "declined"
    if result.error_type == "execution_denied":
        return "blocked"
    has_failed = result.status == "error" if result.status else b'"error"' in bytes(memoryview(response.response)[:16])
    return "error" if has_failed else "success"


def _extract_output(raw: msgspec.Raw) -> object:
    response = decode_json(raw)
    return response.get("error") or response.get("output", response) if isinstance(response, dict) else response


def _join_text(parts: list[Part]) -> str:
    return "\n".join(Body(part.text).text() for part in parts if len(part.text))
