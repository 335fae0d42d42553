"""Parser that converts the messages of a chat in Cursor's database to canonical events."""

from collections.abc import Iterator

import msgspec

from agentobs import events
from agentobs._util import tool_kinds
from agentobs.adapters.claude.parser import make_call_key
from agentobs.adapters.coercion import parse_timestamp
from agentobs.adapters.cursor.records import AGENT_BUBBLE_TYPE, USER_BUBBLE_TYPE, Bubble, Chat, Text, Tool
from agentobs.adapters.fields import build_diff, parse_arguments, parse_timestamp_ms
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, Event, Status
from agentobs.usage import Usage

_EMPTY_JSON_VALUES = (b"", b'""', b"null", b"[]", b"{}", b'"{}"')
_TOOL_STATUSES: dict[object, Status] = {"completed": "success", "error": "error", "cancelled": "declined"}


class ChatParser:
    def __init__(self, chat: Chat, session: str, thread: str, include_detail: bool) -> None:
        self.chat = chat
        self.session = session
        self.thread = thread
        self.include_detail = include_detail
        self.timestamp = parse_timestamp_ms(chat.created_at)
        self.model = (chat.model_config and chat.model_config.model_name) or ""
        self.turn_key = ""
        self.requests: dict[str, events.Request] = {}
        self.last_prompt_key = ""

    def build_location(self) -> EventFields:
        return EventFields(session=self.session, at=self.timestamp, thread=self.thread, offset=0)

    def start_chat(self) -> Iterator[Event]:
        chat = self.chat
        if not self.thread:
            uri = chat.workspace_identifier.uri if chat.workspace_identifier else None
            directory = uri.to_local_path() if uri else None
            yield events.SessionInfo(
                **self.build_location(), opened=bool(self.timestamp), cwd=directory, title=chat.name
            )
        elif self.include_detail and chat.subagent_info:
            key = make_call_key(self.session, chat.subagent_info.tool_call_id or self.thread)
            yield events.Subagent(**self.build_location(), key=key, description=chat.name or "")

    def finish_chat(self) -> Iterator[Event]:
        yield from self.requests.values()
        if self.chat.status == "aborted" and self.last_prompt_key:
            yield events.Interruption(**self.build_location(), key=self.last_prompt_key)

    def parse_bubble(self, bubble: Bubble) -> Iterator[Event]:
        self.timestamp = parse_timestamp(bubble.created_at) or self.timestamp
        self.model = (bubble.model_info and bubble.model_info.model_name) or self.model
        location, key = self.build_location(), bubble.bubble_id
        if bubble.type == USER_BUBBLE_TYPE:
            self.turn_key, self.last_prompt_key = bubble.request_id or "", key
            yield events.Prompt(**location, key=key, text=Body(bubble.text))
            for label, body in (("attachment", bubble.attached_code_chunks), ("rules", bubble.cursor_rules)):
                if self.include_detail and _has_content(body):
                    yield events.Context(**location, key=f"{key}/{label}", label=label, text=Body(body))
        elif bubble.type == AGENT_BUBBLE_TYPE:
            self.turn_key = bubble.usage_uuid or self.turn_key or bubble.request_id or self.last_prompt_key or key
            self._add_usage(self.turn_key, bubble, location)
            yield from self._parse_reply(bubble, location)
        elif self.include_detail:
            yield events.Other(**location, key=key, type=f"bubble type {bubble.type}")
        if _has_content(bubble.conversation_summary):
            yield events.Compaction(**location, key=key, text=Body(bubble.conversation_summary, _extract_summary))

    def add_dropped_usage(self, bubble: Bubble) -> bool:
        """Add the usage of `bubble`, which was removed from the chat, and return whether it had any tokens."""
        if has_tokens := _get_usage(bubble).total > 0:
            location = self.build_location() | {"at": parse_timestamp(bubble.created_at) or self.timestamp}
            self._add_usage(bubble.usage_uuid or bubble.request_id or bubble.bubble_id, bubble, location)
        return has_tokens

    def _add_usage(self, turn_key: str, bubble: Bubble, location: EventFields) -> None:
        """Add the usage of `bubble` to the single request of the turn `turn_key`.

        `turn_key` is the generation id, which the `stop` hook also reports.
        """
        if (request := self.requests.get(turn_key)) is None:
            request = events.Request(**location, key=turn_key, model=self.model, usage=Usage(), quality="unrecorded")
            self.requests[turn_key] = request
        if bubble.token_count and (bubble.token_count.input_tokens or bubble.token_count.output_tokens):
            request.is_sum = request.quality == "floor"
            request.usage, request.quality = request.usage + _get_usage(bubble), "floor"

    def _parse_reply(self, bubble: Bubble, location: EventFields) -> Iterator[Event]:
        key = bubble.bubble_id
        if self.include_detail:
            thinking = bubble.thinking.text if isinstance(bubble.thinking, Text) else bubble.thinking
            if _has_content(thinking) if isinstance(thinking, msgspec.Raw) else thinking:
                yield events.Reasoning(**location, key=key, text=Body(thinking))
            if _has_content(bubble.text):
                yield events.Reply(**location, key=key, text=Body(bubble.text))
        if (tool := bubble.tool_former_data) and tool.name:
            yield from self._parse_tool_call(tool, make_call_key(self.session, tool.tool_call_id or key), location)
        if _has_content(bubble.error_details):
            yield events.Failure(**location, key=key, text=Body(bubble.error_details, _extract_error_message))

    def _parse_tool_call(self, tool: Tool, key: str, location: EventFields) -> Iterator[Event]:
        name = tool.name or ""
        tool_input = Body(tool.raw_args if _has_content(tool.raw_args) else tool.params, parse_arguments)
        status = _TOOL_STATUSES.get(tool.status)
        if tool.user_decision == "rejected":
            status = "declined"
        elif status == "success" and tool.additional_data and tool.additional_data.status == "error":
            status = "error"
        yield events.ToolCall(**location, key=key, name=name, input=tool_input)
        if status:
            output = Body(tool.result if _has_content(tool.result) else tool.error)
            yield events.ToolResult(**location, key=key, status=status, output=output)
        if self.include_detail and status == "success":
            yield from parse_file_edit(name, tool_input, Body(tool.result, parse_arguments), key, location)


def parse_file_edit(
    tool_name: str, tool_input: Body, result: Body, key: str, location: EventFields
) -> Iterator[events.FileEdit]:
    tool_kind = tool_kinds.get_tool_kind(tool_name)
    if tool_kind not in ("write", "edit") or not isinstance(input_fields := tool_input.value(), dict):
        return
    path = next(filter(None, map(input_fields.get, (*tool_kinds.PATH_FIELDS, "relativeWorkspacePath"))), None)
    if isinstance(path, str):
        edit = events.FileEdit(
            **location,
            key=key,
            path=path,
            diff=Body(input_fields, lambda _: _extract_diff(input_fields, result.value())),
        )
        edit.action = (
            "delete" if tool_name.lower().startswith("delete") else "create" if tool_kind == "write" else "edit"
        )
        yield edit


def _extract_diff(tool_input: dict[str, object], result: object) -> str:
    match result:
        case {"diff": {"chunks": list(chunks)}}:
            return "\n".join(str(chunk.get("diffString", "")) for chunk in chunks if isinstance(chunk, dict))
    if isinstance(patch := tool_input.get("patch"), str):
        return patch
    return build_diff(tool_input.get("old_string"), tool_input.get("new_string") or tool_input.get("contents"))


def _get_usage(bubble: Bubble) -> Usage:
    tokens = bubble.token_count
    return Usage(input=tokens.input_tokens or 0, output=tokens.output_tokens or 0) if tokens else Usage()


def _has_content(raw: msgspec.Raw) -> bool:
    return len(raw) > 4 or bytes(raw) not in _EMPTY_JSON_VALUES


def _extract_summary(raw: msgspec.Raw) -> object:
    value = parse_arguments(raw)
    return value.get("summary") if isinstance(value, dict) else value


def _extract_error_message(raw: msgspec.Raw) -> object:
    value = parse_arguments(raw)
    return value.get("message") or value.get("error") if isinstance(value, dict) else value
