"""Parser that converts the records of a Gemini CLI chat to canonical events."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from agentobs import events
from agentobs.adapters import jsonl
from agentobs.adapters.gemini import chats
from agentobs.adapters.gemini.records import RECORD_DECODER, Call, Part, Record, Tokens
from agentobs.adapters.json_document import Checkpoint
from agentobs.adapters.transcripts import EventFields
from agentobs.events import BadRecord, Body, Event, Status, decode_json
from agentobs.usage import Usage

FINAL_STATUSES = ("success", "error", "cancelled")

_MIN_UNIQUE_ID_LENGTH = 20
_EXIT_CODE_PATTERN = re.compile(
    r"^Exit Code: -?[1-9]\d*(?:\n(?:Signal|Error|Background PIDs|Process Group|</untr).*)*\s*\Z", re.M
)
_BLOCKED_PREFIXES = ("Tool execution blocked", "Tool execution denied by policy", "Agent execution stopped by hook")
_INJECTED_PREFIXES = (
    "<session_context>",
    "<hook_context>",
    "This is the Gemini CLI. We are setting up",
    "System: Please cont",
)


def make_call_key(call_id: str, message_id: str, thread: str = "") -> str:
    """Return the ledger key of the tool call `call_id` in the message `message_id`.

    An id consists mostly of a millisecond timestamp, which concurrent subagents can share, so `thread` is included.
    """
    return call_id if len(call_id) >= _MIN_UNIQUE_ID_LENGTH and not thread else f"{thread or message_id}/{call_id}"


class ChatParser:
    """Incremental parser of the chat at `path`.

    `state` is the cursor's state, which stores what the next read of the same file needs.
    """

    def __init__(self, path: str, state: dict[str, Any], include_detail: bool) -> None:
        self.path = path
        self.state = state
        self.include_detail = include_detail
        self.bad_records: list[BadRecord] = []
        if "session" not in state:
            parent, stem = chats.find_parent_session(path), Path(path).stem
            state.update(session=parent or stem, thread=stem if parent else "")

    def parse_record(
        self, record: Record, offset: int, checkpoint_state: dict[str, Any] | None = None
    ) -> Iterator[Event]:
        """Yield the events of `record` at byte `offset`.

        For a whole JSON document, `checkpoint_state` is the cursor's state, used to skip messages that can no longer
        change.
        """
        state = self.state
        if record.session_id and record.start_time:
            yield from self._parse_header(record, offset)
        location = EventFields(session=state["session"], at=record.timestamp, thread=state["thread"], offset=offset)
        if record.id and record.type:
            yield from self._parse_message(record, record.id, location)
            return
        chat_fields = record.set or record
        if chat_fields.messages:
            yield from self._parse_history(chat_fields.messages, offset, checkpoint_state)
        state["replaying"] = False
        if chat_fields.summary and not state["thread"]:
            yield events.SessionInfo(**location, title=chat_fields.summary)
        elif self.include_detail and not (record.set or record.session_id or len(record.patch)):
            yield events.Other(**location, type="rewind" if record.rewind_to else record.type or "unknown")

    def _parse_history(
        self, messages: list[msgspec.Raw], offset: int, checkpoint_state: dict[str, Any] | None
    ) -> Iterator[Event]:
        state = self.state
        checkpoint = Checkpoint(
            messages, {} if checkpoint_state is None else checkpoint_state, (state["session"], state["thread"])
        )
        if checkpoint.start_index:
            state["replaying"] = checkpoint.parser_state
        for index in range(checkpoint.start_index, len(messages)):
            checkpoint.save_position(index, state.get("replaying"))
            yield from self._parse_history_message(messages[index], index + 1, offset)

    def _parse_history_message(self, raw: msgspec.Raw, message_number: int, offset: int) -> Iterator[Event]:
        try:
            messages = [RECORD_DECODER.decode(raw)]
        except ValueError:
            records = list(jsonl.repair_line(bytes(raw), RECORD_DECODER, f"message {message_number}"))
            messages = [record for record in records if isinstance(record, Record)]
            self.bad_records += (jsonl.to_bad_record(record) for record in records if not isinstance(record, Record))
        for message in messages:
            yield from self.parse_record(message, offset)

    def _parse_header(self, header: Record, offset: int) -> Iterator[Event]:
        state = self.state
        if not state["thread"] or state.get("flat"):
            state["flat"] = header.kind == "subagent"  # legacy layout: same directory and id as the parent
            state.update(session=header.session_id, thread=Path(self.path).stem if state["flat"] else "")
        yield events.SessionInfo(
            session=state["session"],
            at=header.start_time,
            thread=state["thread"],
            offset=offset,
            opened=not state["thread"],
            cwd=chats.find_project_directory(self.path, header.project_hash),
        )

    def _mark_emitted(self, part_name: str) -> bool:
        """Mark `part_name` of the current message as emitted, and return whether it is new.

        The client rewrites the whole message each time it adds a part.
        """
        if is_new := part_name not in self.state["told"]:
            self.state["told"][part_name] = 1
        return is_new

    def _parse_message(self, message: Record, key: str, location: EventFields) -> Iterator[Event]:
        if self.state.get("message") != key:
            self.state.update(message=key, told={})
        if message.type == "gemini":
            yield from self._parse_reply(message, key, location)
        elif (text := _extract_text(message)) and self._mark_emitted("text"):
            if message.type == "user":
                yield from self._parse_user_text(text, key, location)
            elif message.type == "error":
                yield events.Failure(**location, key=key, text=Body(text))
            elif text.startswith(("Request cancelled", "User cancelled")):
                yield events.Interruption(**location, key=key, text=Body(text))
            elif self.include_detail:
                yield events.Other(**location, key=key, type=message.type)

    def _parse_user_text(self, text: str, key: str, location: EventFields) -> Iterator[Event]:
        stripped_text = text.strip()
        if stripped_text.startswith("<state_snapshot>") or (
            stripped_text.startswith("<") and stripped_text.endswith("</state_snapshot>")
        ):
            self.state["replaying"] = True  # the retained history follows, with new ids
            yield events.Compaction(**location, key=key, text=Body(text))
        elif stripped_text.startswith(_INJECTED_PREFIXES):
            if self.include_detail:
                yield events.Context(**location, key=key, label="session context", text=Body(text))
        elif not self.state.get("replaying"):
            yield events.Prompt(**location, key=key, text=Body(text))

    def _parse_reply(self, message: Record, key: str, location: EventFields) -> Iterator[Event]:
        tokens, model = message.tokens, message.model or ""
        self.state["replaying"] = isinstance(message.content, list) and not (tokens or model or message.tool_calls)
        if self.state["replaying"]:
            return
        if tokens and location["at"] is None:
            self.bad_records.append(BadRecord(f"message {key[:36]}", "a request without a timestamp"))
        elif tokens and self._mark_emitted(f"{tokens.input}/{tokens.output}/{tokens.thoughts}"):
            yield events.Request(**location, key=key, model=model, usage=_build_usage(tokens))
        elif not tokens and model and message.content and self._mark_emitted("unrecorded"):
            yield events.Request(**location, key=key, model=model, usage=Usage(), quality="unrecorded")
        if self.include_detail and message.thoughts and self._mark_emitted("thoughts"):
            thoughts = (": ".join(filter(None, (thought.subject, thought.description))) for thought in message.thoughts)
            yield events.Reasoning(**location, key=key, text=Body("\n".join(thoughts)))
        if self.include_detail and (text := _extract_text(message)) and self._mark_emitted("text"):
            yield events.Reply(**location, key=key, text=Body(text))
        for index, call in enumerate(message.tool_calls or ()):
            tool_key = make_call_key(call.id or str(index), key, location["thread"])
            if self._mark_emitted(f"call {index}"):
                yield events.ToolCall(**location, key=tool_key, name=call.name, input=Body(call.args))
            if call.status in FINAL_STATUSES and self._mark_emitted(f"end {index}"):
                yield from self._parse_tool_result(call, tool_key, location | {"at": call.timestamp or location["at"]})

    def _parse_tool_result(self, call: Call, key: str, location: EventFields) -> Iterator[Event]:
        output = Body(call.result, functools.partial(_extract_output, call.id))
        status = _get_status(call, output)
        yield events.ToolResult(**location, key=key, status=status, output=output)
        if not self.include_detail:
            return
        if call.agent_id:
            yield events.Subagent(**location | {"thread": call.agent_id}, key=key)
        if status == "success":
            yield from parse_file_edit(call.result_display, key, location)


def parse_file_edit(raw_display: msgspec.Raw, key: str, location: EventFields) -> Iterator[Event]:
    """Yield the edit in `raw_display`, the `resultDisplay` of the call `key`, if it has one."""
    result_display = decode_json(raw_display)
    if isinstance(result_display, dict) and "fileDiff" in result_display:
        path = str(result_display.get("filePath") or result_display.get("fileName"))
        diff = Body(result_display["fileDiff"])
        is_new = result_display.get("isNewFile", not result_display.get("originalContent"))
        yield events.FileEdit(**location, key=key, path=path, action="create" if is_new else "edit", diff=diff)


def _build_usage(tokens: Tokens) -> Usage:
    cache_read = tokens.cached or 0
    uncached_input = max((tokens.input or 0) - cache_read, 0) + (tokens.tool or 0)
    return Usage(input=uncached_input, output=(tokens.output or 0) + (tokens.thoughts or 0), cache_read=cache_read)


def _extract_text(message: Record) -> str:
    """Return the text of `message`, or an empty string if it contains tool results."""
    parts = message.content if isinstance(message.content, list) else [message.content or ""]
    if any(isinstance(part, Part) and len(part.function_response) for part in parts):
        return ""
    texts = (part if isinstance(part, str) else None if part.thought else part.text for part in parts)
    return "\n".join(filter(None, texts))


def _get_status(call: Call, output: Body) -> Status:
    if call.status == "cancelled":
        return "declined"
    if call.status == "error":
        return "blocked" if output.text().startswith(_BLOCKED_PREFIXES) else "error"
    return (
        "error" if call.name == "run_shell_command" and _EXIT_CODE_PATTERN.search(output.text()[-500:]) else "success"
    )


def _extract_output(call_id: str, raw: msgspec.Raw) -> object:
    """Return the output of `call_id` from `raw`, which after a resume has the results of the call's whole batch."""
    result = decode_json(raw)
    for part in result if isinstance(result, list) else [result]:
        function_response = part.get("functionResponse") if isinstance(part, dict) else None
        if isinstance(function_response, dict) and function_response.get("id", call_id) == call_id:
            response = function_response.get("response")
            return response.get("error") or response.get("output", response) if isinstance(response, dict) else response
    return result
