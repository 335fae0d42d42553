"""Hook dialect of Copilot CLI, where a failing hook blocks every tool and `allow` bypasses the permission prompt."""

import os
import re
from collections.abc import Mapping
from typing import ClassVar
lazy import subprocess

from agentobs.hooks import state
from agentobs.hooks.dialects.base import (
    Dialect,
    HookEvent,
    HookRequest,
    HookResponse,
    Payload,
    Reply,
    Stage,
    decode_arguments,
    get_object,
    get_string,
)

_FAILURE_PATTERN = re.compile(r"exit code -?[1-9]\d*>\s*$")
_HEADLESS_FLAGS = ("-p", "--prompt", "--acp", "--server", "--headless", "--no-ask-user")


class CopilotDialect(Dialect):
    id = "copilot"
    label = "Copilot CLI"
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "preToolUse": "before",
        "permissionRequest": "permission",
        "postToolUse": "after",
        "postToolUseFailure": "after",
        "userPromptSubmitted": "prompt",
        "agentStop": "end",
    }
    event_names_by_claude_event: ClassVar[Mapping[str, str]] = {
        "PreToolUse": "preToolUse",
        "PostToolUse": "postToolUse",
        "PostToolUseFailure": "postToolUseFailure",
        "UserPromptSubmit": "userPromptSubmitted",
        "Stop": "agentStop",
    }
    should_record_calls = False  # the payload has no call id, and the transcript does not contain the call yet

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        event = event._replace(
            payload=payload,
            session_id=get_string(payload, "parentAgentId", "sessionId", "session_id"),
            thread_id=get_string(payload, "agentId"),
            cwd=get_string(payload, "cwd"),
            tool_name=get_string(payload, "toolName", "tool_name"),
            tool_input=decode_arguments(
                payload.get("toolArgs") or payload.get("toolInput") or payload.get("tool_input")
            ),
        )
        if event.stage != "after":
            return event
        result = get_object(payload, "toolResult") or get_object(payload, "tool_result")
        failure_match = _FAILURE_PATTERN.search(get_string(result, "textResultForLlm", "text_result_for_llm")[-100:])
        return event._replace(status="error" if failure_match or event.name == "postToolUseFailure" else "success")

    def can_prompt_user(self, event: HookEvent, request: HookRequest) -> bool:
        """Return whether the client is interactive, which only its command line and terminal reveal."""
        try:
            command = ["ps", "-A", "-ww", "-o", "pid=", "-o", "ppid=", "-o", "tty=", "-o", "args="]
            ps_output = subprocess.run(command, capture_output=True, timeout=1, check=True).stdout
        except OSError, subprocess.SubprocessError:
            return False
        processes_by_pid = {
            argv[0]: argv[1:] for line in os.fsdecode(ps_output).splitlines() if len(argv := line.split()) > 3
        }
        pid = str(request.pid)
        while pid in processes_by_pid:
            pid, terminal, *argv = processes_by_pid.pop(pid)
            if any(os.path.basename(argument) in ("copilot", "copilot.js") for argument in argv[:2]):
                return "?" not in terminal and not any(
                    argument.partition("=")[0] in _HEADLESS_FLAGS for argument in argv
                )
        return False

    def can_stop_in_later_hook(self, event: HookEvent) -> bool:
        """Return whether to defer a denial to the permission hook.

        Only that hook can end the loop, and denying `event` would prevent it from running.
        """
        is_shell_call = event.stage == "before" and event.payload.get("toolName") == "bash"
        return is_shell_call and state.get_last_run_time(self.id, "permissionRequest") is not None

    def can_show_notes(self, event: HookEvent, response: HookResponse) -> bool:
        """Allow notes only if `response` has no decision, which an older client could miss next to a second line."""
        return response.action == "pass" and super().can_show_notes(event, response)

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        if response.action == "pass":
            return {"type": "progress", "message": response.note} if response.note else None
        if event.stage == "prompt":
            return {"decision": "block", "reason": response.reason}
        if event.stage == "permission":
            return {"behavior": "deny", "message": response.reason, "interrupt": True}
        return {"permissionDecision": response.action, "permissionDecisionReason": response.reason}


DIALECT = CopilotDialect()
