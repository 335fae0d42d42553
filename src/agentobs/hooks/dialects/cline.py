"""Hook dialect of Cline CLI, whose only refusal, `cancel`, also ends the run."""

from collections.abc import Mapping
from typing import ClassVar

from agentobs.hooks.dialects.base import (
    Dialect,
    HookEvent,
    HookResponse,
    Payload,
    Reply,
    Stage,
    decode_arguments,
    format_note_for_model,
    get_count,
    get_object,
    get_string,
    get_workspace_root,
)
lazy from agentobs.adapters.claude.parser import make_call_key


class ClineDialect(Dialect):
    id = "cline"
    label = "Cline CLI"
    # The client does not wait for a prompt's hook, so that hook could not refuse it.
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "TaskComplete": "end",
        "TaskCancel": "end",
    }

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        call_fields = get_object(payload, "tool_call") or get_object(payload, "tool_result")
        event = event._replace(
            payload=payload,
            session_id=get_string(get_object(payload, "sessionContext"), "rootSessionId"),
            thread_id=get_string(payload, "agent_id") if payload.get("parent_agent_id") else "",
            cwd=get_workspace_root(payload, "workspaceRoots"),
            tool_name=get_string(call_fields, "name"),
            tool_input=decode_arguments(call_fields.get("input")),
            call_id=get_string(call_fields, "id"),
        )
        if event.stage != "after":
            return event
        output = call_fields.get("output")
        has_failed = call_fields.get("error") or any(
            isinstance(result, dict) and result.get("success") is False
            for result in (output if isinstance(output, list) else [output])
        )
        return event._replace(
            status="error" if has_failed else "success", output=output, duration_ms=get_count(call_fields, "durationMs")
        )

    def can_show_notes(self, event: HookEvent, response: HookResponse) -> bool:
        return event.stage == "before" and response.action == "pass"

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        if response.action != "pass":
            return {"cancel": True, "errorMessage": response.reason}
        return {"context": format_note_for_model(response.note)} if response.note else None

    def get_call_key(self, event: HookEvent) -> str | None:
        return make_call_key(event.thread_id or event.session_id, event.call_id) if event.call_id else None

    def is_hookable_call(self, session_id: str, tool_name: str) -> bool:
        """Exclude the tasks of the editor extension, whose `session_id` is numeric, because it has its own hooks."""
        return not session_id.isdigit() and super().is_hookable_call(session_id, tool_name)


DIALECT = ClineDialect()
