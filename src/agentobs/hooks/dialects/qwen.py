"""Hook dialect of Qwen Code. It never responds with `ask`, because a hook cannot detect a headless run."""

from collections.abc import Mapping
from typing import ClassVar

from agentobs.hooks.dialects.base import HookEvent, HookResponse, Payload, Reply, Stage, get_object, get_string
from agentobs.hooks.dialects.claude import ClaudeFormatDialect
from agentobs.hooks.dialects.gemini import has_failed_result
from agentobs.hooks.dialects.subagents import get_unique_call_key


class QwenDialect(ClaudeFormatDialect):
    id = "qwen"
    label = "Qwen Code"
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "UserPromptSubmit": "prompt",
        "PostToolBatch": "prompt",  # a reply that denies a call cannot also end the loop
        "Stop": "end",
    }

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        event = super().parse_payload(event, payload)._replace(call_id=get_string(payload, "tool_call_id"))
        if event.name != "PostToolUse":
            return event
        tool_response = get_object(payload, "tool_response")
        has_failed = has_failed_result(event.tool_name, tool_response)
        return event._replace(status="error" if has_failed else "success", output=tool_response.get("llmContent"))

    def can_show_notes(self, event: HookEvent, response: HookResponse) -> bool:
        return event.name != "PostToolBatch" and super().can_show_notes(event, response)

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        if event.name == "PostToolBatch":
            return {"continue": False, "stopReason": response.reason} if response.stop else None
        return super().format_response(event, response)

    def get_call_key(self, event: HookEvent) -> str | None:
        return get_unique_call_key(event)


DIALECT = QwenDialect()
