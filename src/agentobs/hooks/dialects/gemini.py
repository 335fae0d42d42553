"""Hook dialect of Gemini CLI. It never responds with `ask`, which silently ends a headless run.

A hook cannot detect whether the run is headless.
"""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from agentobs.hooks.dialects.base import Dialect, HookEvent, HookResponse, Payload, Reply, Stage, get_object, get_string
lazy from agentobs.adapters.gemini import find_call_key

_FAILURE_PATTERN = re.compile(r"^Exit Code: -?[1-9]", re.MULTILINE)


class GeminiDialect(Dialect):
    id = "gemini"
    label = "Gemini CLI"
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "BeforeTool": "before",
        "AfterTool": "after",
        "BeforeAgent": "prompt",
        "BeforeModel": "prompt",  # a tool's hook cannot end a subagent's loop
        "AfterAgent": "end",
    }
    should_record_calls = False

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        event = super().parse_payload(event, payload)
        if event.stage != "after":
            return event
        has_failed = has_failed_result(event.tool_name, get_object(payload, "tool_response"))
        return event._replace(status="error" if has_failed else "success")

    def can_show_notes(self, event: HookEvent, response: HookResponse) -> bool:
        """Disallow notes before a model request, because any output makes the client rebuild that request."""
        return event.name != "BeforeModel" and super().can_show_notes(event, response)

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        reply: dict[str, Any] = {"systemMessage": response.note} if response.note else {}
        if response.action != "pass":
            reply |= {"decision": "deny", "reason": response.reason}
        if response.stop:
            reply |= {"continue": False, "stopReason": response.reason}
        return reply or None

    def get_call_key(self, event: HookEvent) -> str | None:
        if not event.transcript_path:
            return None
        return find_call_key(event.session_id, event.transcript_path, event.tool_name, event.tool_input)


def has_failed_result(tool_name: str, tool_response: Payload) -> bool:
    """Return whether `tool_response` has an error or, if `tool_name` is the shell, a nonzero exit code."""
    shell_output = get_string(tool_response, "llmContent")[-500:] if tool_name == "run_shell_command" else ""
    return bool(tool_response.get("error") or _FAILURE_PATTERN.search(shell_output))


DIALECT = GeminiDialect()
