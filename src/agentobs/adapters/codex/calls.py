"""Keys, statuses and file edits of Codex tool calls."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, Literal

import msgspec

from agentobs.adapters.codex.records import CHANGES_DECODER, RECORD_DECODER, Duration, Item, Payload
from agentobs.adapters.fields import build_diff, parse_arguments, score_script_match
from agentobs.adapters.file_edits import derive_changes
from agentobs.adapters.transcripts import EventFields, read_recent_records
from agentobs.events import Body, FileEdit, Status, decode_json

SCRIPT_TOOL = "exec"  # the JavaScript tool through which most models call all other tools
NESTED_CALL_PREFIX = "exec-"  # id prefix of a call made by a script
MIN_UNIQUE_ID_LENGTH = 24  # some gateways number calls and responses from zero

_MAX_SEARCHED_RECORDS = 32

# These patterns match undecoded JSON, and only the text that Codex adds before or after a tool's output.
_OUTPUT_PREFIX_PATTERN = re.compile(
    rb'(?:\[\s*\{[^{}]{0,40}?"text":\s*)?"(?:'
    rb"(?P<blocked>(?:Command|Tool call) blocked by PreToolUse hook)"
    rb"|(?P<declined>(?:[\w ]{0,20} )?rejected by user|(?:Wall time[^\\]*\\n)?aborted(?: by user|\"))"
    rb"|(?P<error>(?:(?:Chunk ID|Wall time)[^\\]*\\n)*(?:Process exited with code|Exit code:) -?[1-9]"
    rb"|Script (?:failed|terminated)|(?:apply_patch verification|exec_command|write_stdin) failed"
    rb"|failed (?:to parse function|in sandbox)|unsupported (?:custom tool )?call|execution error|patch rejected)"
    rb'|(?P<wrapped>\{\\"output\\":))'
)
_EXIT_CODE_PATTERN = re.compile(rb'[{,]\\"exit_code\\": ?-?[1-9]')
_BLOCKED_PATTERN = re.compile(rb'(?:"|[Ee]rror:(?: |\\n))(?:Command|Tool call) blocked by PreToolUse hook')
_EDIT_ACTIONS: dict[str, Literal["create", "delete"]] = {"add": "create", "delete": "delete"}


def make_call_key(scope: str, call_id: str) -> str:
    """Return the ledger key of `call_id`. `scope` is the turn id, or the session id in versions without turn ids."""
    return call_id if len(call_id) >= MIN_UNIQUE_ID_LENGTH else f"{scope}/{call_id}"


def find_call_key(scope: str, call_id: str, transcript: str | None, command: str = "") -> str | None:
    """Return the ledger key of the call `call_id` that a hook reports, or `None` if it cannot be determined.

    A call made by a script maps to the script's key. If several scripts in `transcript` are running, the one that best
    matches `command` is chosen.
    """
    if not call_id.startswith(NESTED_CALL_PREFIX):
        return make_call_key(scope, call_id)
    finished_call_ids, script_calls = set(), []
    for record in islice(
        read_recent_records(transcript or "", RECORD_DECODER, b'"custom_tool_call'), _MAX_SEARCHED_RECORDS
    ):
        if (item := record.payload) is None or not item.call_id:
            continue
        if item.type == "custom_tool_call_output":
            finished_call_ids.add(item.call_id)
        elif item.name == SCRIPT_TOOL:
            script_calls.append(item)
    best_match = max(
        script_calls,
        key=lambda item: (item.call_id not in finished_call_ids, score_script_match(extract_text(item.input), command)),
        default=None,
    )
    return make_call_key(scope, best_match.call_id) if best_match and best_match.call_id else None


def get_tool_name(item: Item) -> str:
    if item.namespace and item.namespace.startswith("mcp__"):
        return f"{item.namespace.removesuffix('__')}__{item.name}"
    return item.name or item.type.removesuffix("_call")


def get_tool_input(item: Item) -> Body:
    return Body(item.arguments, parse_arguments) if len(item.arguments) else Body(item.input or item.action)


def parse_output(output: msgspec.Raw, is_script: bool) -> tuple[Status, Body]:
    match = _OUTPUT_PREFIX_PATTERN.match(output)
    status = match.lastgroup if match else "success"
    if status == "wrapped":
        has_failed = _EXIT_CODE_PATTERN.search(memoryview(output)[-100:])
        return "error" if has_failed else "success", Body(output, _unwrap_output)
    if is_script and _BLOCKED_PATTERN.search(output):
        status = "blocked"
    elif is_script and _EXIT_CODE_PATTERN.search(output):  # a script "completes" even when its commands fail
        status = "error"
    return status, Body(output, extract_text)  # type: ignore[return-value]


def _unwrap_output(raw: msgspec.Raw) -> object:
    value = parse_arguments(raw)
    return value["output"] if isinstance(value, dict) else value


def get_execution_status(execution: Payload) -> Status:
    if execution.status == "declined":
        return "declined"
    return "error" if execution.status == "failed" or execution.exit_code or execution.success is False else "success"


def get_duration_ms(execution: Payload) -> int | None:
    duration = execution.duration
    return duration.secs * 1000 + duration.nanos // 10**6 if isinstance(duration, Duration) else None


def parse_nested_call(execution: Payload) -> tuple[str, Body, Body]:
    """Return the tool name, input and output of `execution`, a call made by a script."""
    if execution.type == "CommandExecution":
        return "exec_command", Body(execution.command, _parse_command), Body(execution.aggregated_output)
    if execution.type == "FileChange":
        return "apply_patch", Body(execution.changes), Body(execution.stdout)
    name = f"mcp__{execution.server}__{execution.tool}" if execution.server else execution.tool or execution.type
    return name, Body(execution.arguments), Body(execution.result or execution.error, extract_text)


def _parse_command(raw: msgspec.Raw) -> object:
    argv = decode_json(raw)
    is_shell_command = isinstance(argv, list) and len(argv) == 3 and argv[1] in ("-lc", "-c", "-Command")
    return {"cmd": argv[2] if is_shell_command else argv}


def parse_file_changes(execution: Payload, key: str, location: EventFields) -> Iterator[FileEdit]:
    for path, change in (decode_json(execution.changes, CHANGES_DECODER.decode) or {}).items():
        action = _EDIT_ACTIONS.get(change.type)
        old_and_new_text = (change.content, None) if action == "delete" else (None, change.content)
        diff = change.unified_diff or build_diff(*old_and_new_text)
        yield FileEdit(**location, key=key, path=path, action=action or "edit", diff=Body(diff))


def parse_patch(tool_input: Body, key: str, location: EventFields) -> Iterator[FileEdit]:
    """Yield the file edits of the patch in `tool_input`, for versions that do not record the resulting changes."""
    for path, action, diff in derive_changes("apply_patch", tool_input.value()):
        yield FileEdit(**location, key=key, path=path, action=action, diff=Body(diff))


def extract_text(raw: msgspec.Raw) -> str:
    return _flatten_text(decode_json(raw))


def _flatten_text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_flatten_text, value))
    if isinstance(value, dict):
        nested_value = next((value[name] for name in ("text", "message", "content") if name in value), None)
        return f"[{value.get('type', 'data')}]" if nested_value is None else _flatten_text(nested_value)
    return "" if value is None else str(value)
