"""Hook dialect of Codex, which runs the call on `ask` and on a denial that has any additional key."""

from collections.abc import Mapping
from typing import ClassVar

from agentobs.hooks.dialects.base import Dialect, HookEvent, HookResponse, Reply, Stage, get_object, get_string
from agentobs.hooks.dialects.claude import format_permission_decision
lazy from agentobs.adapters.codex import find_call_key


class CodexDialect(Dialect):
    id = "codex"
    label = "Codex"
    # PostToolUse is not hooked: it does not report failure, so it would add nothing to the transcript's data.
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "PreToolUse": "before",
        "UserPromptSubmit": "prompt",
        "Stop": "end",
    }
    should_record_calls = False  # one transcript row can be a script of several calls

    def can_show_notes(self, event: HookEvent, response: HookResponse) -> bool:
        return response.action == "pass" and super().can_show_notes(event, response)

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        return format_permission_decision(event, response) or (
            {"systemMessage": response.note} if response.note else None
        )

    def is_hookable_call(self, session_id: str, tool_name: str) -> bool:
        return tool_name not in ("write_stdin", "view_image") and super().is_hookable_call(session_id, tool_name)

    def get_call_key(self, event: HookEvent) -> str | None:
        scope_id = get_string(event.payload, "turn_id", "session_id")
        command = get_string(get_object(event.payload, "tool_input"), "command")
        return find_call_key(scope_id, event.call_id, event.transcript_path, command) if event.call_id else None


DIALECT = CodexDialect()
