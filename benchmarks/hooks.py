"""Timing of a whole hook process, started through `sh` as an agent starts it, in a home with Claude Code's hooks."""

import json
import os
import shlex
import sys
from datetime import UTC, datetime

from harness import Harness, ProcessResult, TemporaryHome

COMMANDS = {"allowed": "git status && ls -la src | head -20", "denied": "rm -rf /"}


class HookRunner:
    def __init__(self, harness: Harness, home: TemporaryHome) -> None:
        self.home = home
        self._agentobs_command = home.call_function("probes.install_hooks")
        self._peer_command = shlex.join([str(harness.safety_net), "hook", "--coding-cli"])
        self._status_command = json.loads((home.directory / ".claude/settings.json").read_text())["statusLine"][
            "command"
        ]
        self._transcript_path = home.directory / "session.jsonl"
        self._session_fields = {
            "session_id": "session",
            "cwd": str(home.directory),
            "transcript_path": str(self._transcript_path),
        }

    def run_agentobs_hook(self, case: str = "allowed", **variables: str) -> ProcessResult:
        return self._run_pre_tool_hook(self._agentobs_command, case, **variables)

    def run_peer_hook(self, case: str = "allowed") -> ProcessResult:
        return self._run_pre_tool_hook(self._peer_command, case)

    def run_bare_python(self) -> ProcessResult:
        return self._run_shell(f"{shlex.quote(sys.executable)} -I -S -c 'input()'", {})

    def run_status_line(self) -> ProcessResult:
        run = self._run_shell(
            self._status_command, {"model": {"id": "claude-opus-4-6"}, "cost": {"total_cost_usd": 1.5}}
        )
        assert b"%" in run.output, run.output
        return run

    def _run_pre_tool_hook(self, command: str, case: str, **variables: str) -> ProcessResult:
        call = {"tool_name": "Bash", "tool_input": {"command": COMMANDS[case]}, "tool_use_id": os.urandom(12).hex()}
        if command == self._agentobs_command:
            self._append_response(call["tool_use_id"], call["tool_input"])
        run = self._run_shell(command, {"hook_event_name": "PreToolUse", **call}, **variables)
        assert (b'"deny"' in run.output) == (case == "denied"), run.output
        return run

    def _append_response(self, call_id: str, tool_input: object) -> None:
        """Append a model response to the transcript, so that each hook call has new spend to count, as in real use."""
        content = [{"type": "tool_use", "id": call_id, "name": "Bash", "input": tool_input}]
        usage = {"input_tokens": 5, "cache_read_input_tokens": 40_000, "output_tokens": 90}
        message = {
            "id": call_id,
            "model": "claude-opus-4-6",
            "content": content,
            "stop_reason": "tool_use",
            "usage": usage,
        }
        record = {"type": "assistant", "sessionId": "session", "requestId": call_id, "message": message}
        with self._transcript_path.open("a") as file:
            print(json.dumps(record | {"timestamp": datetime.now(UTC).isoformat()}), file=file)

    def _run_shell(self, command: str, payload: dict[str, object], **variables: str) -> ProcessResult:
        return self.home.run_process(
            "/bin/sh", "-c", command, input=json.dumps(payload | self._session_fields).encode(), **variables
        )
