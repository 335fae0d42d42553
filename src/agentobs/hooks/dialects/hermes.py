"""Hook dialect of Hermes, where only `block` stops a call and hooks cannot refuse a prompt or message the user."""

from collections.abc import Mapping
from typing import ClassVar

from agentobs.events import Status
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
)
from agentobs.hooks.dialects.subagents import get_unique_call_key, resolve_root_session


class HermesDialect(Dialect):
    id = "hermes"
    label = "Hermes"
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "pre_tool_call": "before",
        "post_tool_call": "after",
        "pre_llm_call": "prompt",
        "on_session_end": "end",
    }
    can_refuse_prompts = False

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        extra_fields = get_object(payload, "extra")
        event = resolve_root_session(self.id, super().parse_payload(event, payload))
        event = event._replace(
            call_id=get_string(extra_fields, "tool_call_id"), model=get_string(extra_fields, "model")
        )
        if event.stage != "after":
            return event
        has_failed = extra_fields.get("status") == "error" or get_object(extra_fields, "result").get("exit_code")
        status: Status = "blocked" if extra_fields.get("status") == "blocked" else "error" if has_failed else "success"
        return event._replace(
            status=status, output=extra_fields.get("result"), duration_ms=get_count(extra_fields, "duration_ms")
        )

    def can_show_notes(self, event: HookEvent, response: HookResponse) -> bool:
        return event.stage == "prompt"

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        if response.action != "pass":
            return {"decision": "block", "reason": response.reason}
        return {"context": format_note_for_model(response.note)} if response.note else None

    def get_call_key(self, event: HookEvent) -> str | None:
        return get_unique_call_key(event)


DIALECT = HermesDialect()
