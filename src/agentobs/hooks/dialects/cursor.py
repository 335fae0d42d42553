"""Hook dialect of Cursor, where empty output can block every call and `preToolUse` cannot prompt the user."""

import contextlib
from collections.abc import Mapping
from typing import ClassVar

from agentobs import events
from agentobs._util import clock
from agentobs.hooks.dialects.base import (
    Dialect,
    HookEvent,
    HookResponse,
    Payload,
    Reply,
    Stage,
    format_note_for_model,
    get_count,
    get_object,
    get_string,
    get_workspace_root,
)
from agentobs.hooks.dialects.claude import DIALECT as CLAUDE_DIALECT
from agentobs.usage import Usage
lazy from agentobs.adapters.cursor import CursorAgent


class CursorDialect(Dialect):
    id = "cursor"
    label = "Cursor"
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "preToolUse": "before",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "beforeSubmitPrompt": "prompt",
        "stop": "end",
    }
    event_names_by_claude_event: ClassVar[Mapping[str, str]] = {
        "PreToolUse": "preToolUse",
        "PostToolUse": "postToolUse",
        "PostToolUseFailure": "postToolUseFailure",
        "UserPromptSubmit": "beforeSubmitPrompt",
        "Stop": "stop",
    }
    should_record_calls = False  # transcripts contain the same calls without their ids

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        workspace_root = get_workspace_root(payload, "workspace_roots")
        event = super().parse_payload(event, payload)
        event = event._replace(
            session_id=get_string(payload, "conversation_id", "session_id"), cwd=event.cwd or workspace_root
        )
        if event.stage == "after":
            return event._replace(status=_parse_status(event.name, payload))
        return event._replace(usage_events=_parse_usage(event.session_id, payload)) if event.stage == "end" else event

    def can_show_notes(self, event: HookEvent, response: HookResponse) -> bool:
        return response.action == "deny" or event.name == "postToolUse"

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        message = f"{response.reason} {response.note}".strip()
        if event.stage == "prompt":
            return {"continue": response.action == "pass"} | ({"user_message": message} if message else {})
        if event.stage != "before":
            return {"additional_context": format_note_for_model(message)} if message else {}
        permission = "allow" if response.action == "pass" else "deny"
        return {"permission": permission} | ({"user_message": message, "agent_message": message} if message else {})

    def get_call_key(self, event: HookEvent) -> str | None:
        return CLAUDE_DIALECT.get_call_key(event)


def _parse_status(event_name: str, payload: Payload) -> events.Status:
    """Return the call's status from `payload`. The failure hook also runs for denied and canceled calls."""
    if payload.get("is_interrupt"):
        return "declined"
    if payload.get("failure_type") == "permission_denied":
        return "blocked"
    has_failed = event_name == "postToolUseFailure" or get_object(payload, "tool_output").get("exitCode")
    return "error" if has_failed else "success"


def _parse_usage(session_id: str, payload: Payload) -> list[events.Event]:
    """Return the turn's total usage from `payload`, whose input count includes cached tokens."""
    field_names = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    token_counts = [get_count(payload, name) or 0 for name in field_names]
    if not (turn_key := get_string(payload, "generation_id")) or not any(token_counts):
        return []
    prompt_tokens, output_tokens, cache_read_tokens, cache_write_tokens = token_counts
    cached_counts = cache_read_tokens + cache_write_tokens, cache_read_tokens, 0
    uncached_tokens = prompt_tokens - next(
        cached_tokens for cached_tokens in cached_counts if cached_tokens <= prompt_tokens
    )
    usage = Usage(
        input=uncached_tokens, output=output_tokens, cache_read=cache_read_tokens, cache_write=cache_write_tokens
    )
    with contextlib.suppress(Exception):  # an unreadable transcript must not discard the only usage record
        turn_key = CursorAgent().find_turn_key(session_id, turn_key)
    timestamp, model = clock.from_ms(clock.now_ms()), get_string(payload, "model")
    return [events.Request(session="", at=timestamp, key=turn_key, model=model, usage=usage, is_sum=True)]


DIALECT = CursorDialect()
