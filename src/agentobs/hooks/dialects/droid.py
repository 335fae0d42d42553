"""Hook dialect of Factory Droid, where `ask` runs the call and only `continue: false` refuses a prompt."""

from collections.abc import Mapping
from typing import ClassVar

from agentobs.hooks.dialects.base import HookEvent, HookResponse, Payload, Reply, Stage
from agentobs.hooks.dialects.claude import ClaudeFormatDialect
from agentobs.hooks.dialects.subagents import resolve_root_session
lazy from agentobs.adapters.droid import find_call_key


class DroidDialect(ClaudeFormatDialect):
    id = "droid"
    label = "Factory Droid"
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "PreToolUse": "before",
        "PostToolUse": "after",  # does not run after a failed call
        "UserPromptSubmit": "prompt",
        "Stop": "end",
        "SessionEnd": "end",
    }
    should_record_calls = False  # the payload has no call id
    should_record_denied_calls = True

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        return resolve_root_session(self.id, super().parse_payload(event, payload))

    def can_show_notes(self, event: HookEvent, response: HookResponse) -> bool:
        """Allow notes only after a call, because Droid only logs a `systemMessage` that precedes one."""
        return event.stage == "after"

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        if event.stage == "prompt" and response.stop:
            return {"continue": False, "stopReason": response.reason}
        return super().format_response(event, response)

    def get_call_key(self, event: HookEvent) -> str | None:
        if not event.transcript_path:
            return None
        return find_call_key(event.transcript_path, event.tool_name, event.tool_input)


DIALECT = DroidDialect()
