"""Hook dialect of Kimi Code, which acts only on a `permissionDecision` of `deny`: `ask` runs the call."""

from collections.abc import Mapping
from typing import ClassVar

from agentobs.hooks.dialects.base import Dialect, HookEvent, HookResponse, Payload, Reply, Stage, get_object, get_string
from agentobs.hooks.dialects.subagents import get_unique_call_key


class KimiDialect(Dialect):
    id = "kimi"
    label = "Kimi Code"
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "UserPromptSubmit": "prompt",
        "Stop": "end",
    }

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        event = super().parse_payload(event, payload)
        thread_id = "" if event.thread_id == "main" else event.thread_id
        event = event._replace(call_id=get_string(payload, "tool_call_id"), thread_id=thread_id)
        if event.name == "PostToolUseFailure":
            return event._replace(status="error", output=get_object(payload, "error").get("message"))
        return event._replace(status="success", output=payload.get("tool_output")) if event.stage == "after" else event

    def can_show_notes(self, event: HookEvent, response: HookResponse) -> bool:
        """Allow notes only on an accepted prompt, because `message` replaces the reason of a denial."""
        return event.stage == "prompt" and response.action == "pass"

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        if response.action == "pass":
            return {"message": response.note} if response.note else None
        return {"hookSpecificOutput": {"permissionDecision": "deny", "permissionDecisionReason": response.reason}}

    def get_call_key(self, event: HookEvent) -> str | None:
        return get_unique_call_key(event)


DIALECT = KimiDialect()
