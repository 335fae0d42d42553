"""Hook dialect of Claude Code. It never responds with `allow`, which would bypass the user's permission prompt."""

from collections.abc import Mapping
from typing import Any, ClassVar

from agentobs.hooks import dialects
from agentobs.hooks.dialects.base import (
    Dialect,
    HookEvent,
    HookRequest,
    HookResponse,
    Payload,
    Reply,
    Stage,
    get_object,
    get_string,
)
lazy from agentobs.adapters.claude.parser import make_call_key


class ClaudeFormatDialect(Dialect):
    """Payload and response formats of Claude Code, which other agents have adopted."""

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        event = super().parse_payload(event, payload)
        if event.name == "PostToolUse":
            output = get_string(get_object(payload, "tool_response"), "stdout") or payload.get("tool_response")
            return event._replace(status="success", output=output)
        if event.name == "PostToolUseFailure":
            status = "declined" if payload.get("is_interrupt") else "error"
            return event._replace(status=status, output=payload.get("error"))  # type: ignore[arg-type]
        return event

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        reply = format_permission_decision(event, response)
        if response.stop and event.stage != "prompt":
            reply |= {"continue": False, "stopReason": response.reason}
        if response.note:
            reply["systemMessage"] = response.note
        return reply or None


class ClaudeDialect(ClaudeFormatDialect):
    id = "claude"
    label = "Claude Code"
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "PreToolUse": "before",
        "PostToolUse": "after",
        "PostToolUseFailure": "after",
        "UserPromptSubmit": "prompt",
        "Stop": "end",
        "SessionEnd": "end",
    }

    def detect_caller(self, payload: Payload, request: HookRequest) -> Dialect:
        if "cursor_version" in payload:
            return dialects.get_dialect("cursor")
        # COPILOT_CLI is not sufficient, because a Claude Code process started by Copilot inherits it.
        if request.variables.get("COPILOT_CLI") and "timestamp" in payload and "permission_mode" not in payload:
            return dialects.get_dialect("copilot")
        return self

    def can_prompt_user(self, event: HookEvent, request: HookRequest) -> bool:
        is_headless = request.variables.get("CLAUDE_CODE_ENTRYPOINT", "").startswith(("sdk", "claude-code-github"))
        return not is_headless and event.payload.get("permission_mode") != "dontAsk"

    def should_check_budgets_after(self, event: HookEvent) -> bool:
        """Return whether `event` ends a subagent call, because stopping a subagent does not stop its parent."""
        return event.name == "PostToolUse" and event.tool_name in ("Agent", "Task")

    def get_call_key(self, event: HookEvent) -> str | None:
        return make_call_key(event.session_id, event.call_id) if event.call_id else None


def format_permission_decision(event: HookEvent, response: HookResponse) -> dict[str, Any]:
    if response.action == "pass":
        return {}
    if event.stage == "prompt":
        return {"decision": "block", "reason": response.reason}
    decision = {"permissionDecision": response.action, "permissionDecisionReason": response.reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}


DIALECT = ClaudeDialect()
