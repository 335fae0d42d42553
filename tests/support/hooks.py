"""Builders of each agent's hook payloads, and helpers that run the commands that `init` installs."""

import json
import os
import shlex
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

from agentobs import policy
from agentobs.hooks import fallback
from agentobs.hooks.daemon import control
from agentobs.hooks.installers import targets

SESSION_ID = "5e551011-0000-4000-8000-000000000001"
DANGEROUS_COMMAND, APPROVAL_COMMAND = "rm -rf ./build", "git push --force"
PRE_TOOL_EVENTS = {
    "claude": "PreToolUse",
    "codex": "PreToolUse",
    "gemini": "BeforeTool",
    "copilot": "preToolUse",
    "cursor": "preToolUse",
    "opencode": "before",
    "pi": "before",
    "hermes": "pre_tool_call",
    "qwen": "PreToolUse",
    "kimi": "PreToolUse",
    "kilo": "before",
    "droid": "PreToolUse",
    "cline": "PreToolUse",
    "openclaw": "before",
}
_SHELL_TOOLS_BY_AGENT = {
    "claude": "Bash",
    "codex": "Bash",
    "gemini": "run_shell_command",
    "cursor": "Shell",
    "hermes": "terminal",
    "qwen": "run_shell_command",
    "kimi": "Bash",
    "droid": "Execute",
    "openclaw": "exec",
}


def generate_call_id():
    return f"toolu_{os.urandom(12).hex()}"


def build_shell_payload(agent, command, call_id=None, **extra_fields):
    tool, tool_input, call_id = (
        _SHELL_TOOLS_BY_AGENT.get(agent, "bash"),
        {"command": command},
        call_id or generate_call_id(),
    )
    common_fields = {"session_id": SESSION_ID, "cwd": os.getcwd(), "tool_name": tool, "tool_input": tool_input}
    payloads_by_agent = {
        "claude": common_fields
        | {"tool_use_id": call_id, "permission_mode": "default", "transcript_path": str(get_transcript_path())},
        "gemini": common_fields,
        "copilot": {
            "sessionId": SESSION_ID,
            "timestamp": 1,
            "cwd": os.getcwd(),
            "toolName": tool,
            "toolArgs": tool_input,
        },
        "cursor": common_fields
        | {"tool_use_id": call_id, "cwd": "", "workspace_roots": [os.getcwd()], "cursor_version": "3.9"},
        "hermes": common_fields | {"extra": {"tool_call_id": call_id}},
        "qwen": common_fields | {"tool_call_id": call_id, "tool_use_id": generate_call_id()},
        "kimi": common_fields | {"tool_call_id": call_id, "agent_id": "main"},
        "droid": common_fields,
        "cline": {
            "sessionContext": {"rootSessionId": SESSION_ID},
            "workspaceRoots": [os.getcwd()],
            "tool_call": {"id": call_id, "name": "run_commands", "input": {"commands": [command]}},
        },
    }
    return payloads_by_agent.get(agent, common_fields | {"tool_use_id": call_id}) | extra_fields


def run_hook(agent, event_name, payload):
    """Handle `payload` in this process and return the decoded reply, or `None` if it is empty."""
    replies = []
    fallback.handle_hook(agent, event_name, _encode_payload(payload), replies.append)
    return json.loads(replies[0] or "null")


def run_pre_tool_hook(agent, command, **extra_fields):
    return run_hook(agent, PRE_TOOL_EVENTS[agent], build_shell_payload(agent, command, **extra_fields))


def start_installed_hook(agent, event_name, payload, **environment):
    command = targets.get_installer(agent).get_installed_commands()[event_name]
    argv = shlex.split(command) if agent == "hermes" else ["sh", "-c", command]
    read_fd, write_fd = os.pipe()
    os.write(write_fd, _encode_payload(payload))
    os.close(write_fd)
    try:
        pipe = subprocess.PIPE
        return subprocess.Popen(argv, stdin=read_fd, stdout=pipe, stderr=pipe, env=os.environ | environment)
    finally:
        os.close(read_fd)


def read_reply(process):
    output, _ = process.communicate(timeout=60)
    assert process.returncode == 0
    return json.loads(output or "null")


def run_installed_hook(command, **environment):
    """Run the installed pre-tool hook for `command` as Claude Code does, and return the decoded reply."""
    return read_reply(
        start_installed_hook("claude", "PreToolUse", build_shell_payload("claude", command), **environment)
    )


def get_decision(reply):
    return (reply or {}).get("hookSpecificOutput", {}).get("permissionDecision")


def wait_until(condition, timeout_seconds=30):
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition was not met within {timeout_seconds} seconds"
        time.sleep(0.02)
    return result


def start_daemon():
    run_installed_hook("true")
    return wait_until(control.list_daemons)[0]


def get_transcript_path():
    return Path.home() / ".claude" / "projects" / "-project" / f"{SESSION_ID}.jsonl"


def append_response(output_tokens, call_id=None, path=None):
    """Append a response with `output_tokens` to Claude Code's transcript, with a Bash call if `call_id` is set."""
    block = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": "ls"}}
    message = {
        "id": f"msg_{os.urandom(12).hex()}",
        "model": "claude-sonnet-4-6",
        "content": [block if call_id else {"type": "text", "text": "Done."}],
        "usage": {"input_tokens": 0, "output_tokens": output_tokens},
    }
    record = {
        "type": "assistant",
        "sessionId": SESSION_ID,
        "cwd": os.getcwd(),
        "uuid": generate_call_id(),
        "message": message,
    }
    path = path or get_transcript_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(json.dumps(record | {"timestamp": datetime.now(UTC).isoformat()}) + "\n")


def write_block_rule(pattern):
    policy.path().parent.mkdir(parents=True, exist_ok=True)
    rule = {"name": "mine", "match": {"command_pattern": pattern}, "decision": "block"}
    policy.path().write_text(json.dumps({"rules": [rule]}))


def _encode_payload(payload):
    return payload if isinstance(payload, bytes) else json.dumps(payload).encode()
