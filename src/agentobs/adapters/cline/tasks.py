"""Parser of the Cline extension's `ui_messages.json`, which is rewritten in place and keys messages by timestamp."""

import functools
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import attrs

from agentobs import events
from agentobs._util.files import get_file_version
from agentobs.adapters import editors
from agentobs.adapters.cline.records import (
    API_REQUEST_DECODER,
    ROW_DECODER,
    ROWS_DECODER,
    TASKS_DECODER,
    ApiRequestInfo,
    Row,
    Task,
)
from agentobs.adapters.fields import build_new_file_diff, parse_arguments, parse_cost_usd, parse_timestamp_ms
from agentobs.adapters.json_document import Checkpoint, decode_record, read_document
from agentobs.adapters.transcripts import EventFields
from agentobs.events import BadRecord, Body, Event, Status, decode_json
from agentobs.usage import Usage

FILENAME = "ui_messages.json"

# Maps the chat panel's display names to the tool names that the model, hooks and rules use.
_TOOL_NAMES = {
    "command": "execute_command",
    "editedExistingFile": "replace_in_file",
    "newFileCreated": "write_to_file",
    "fileDeleted": "delete_file",
    "readFile": "read_file",
    "listFilesTopLevel": "list_files",
    "listFilesRecursive": "list_files",
    "listCodeDefinitionNames": "list_code_definition_names",
    "searchFiles": "search_files",
    "webFetch": "web_fetch",
    "webSearch": "web_search",
    "useSkill": "use_skill",
    "browser_action_launch": "browser_action",
}
_CALL_KINDS = ("tool", "command", "use_mcp_server", "browser_action_launch", "browser_action", "use_subagents")
_OUTPUT_KINDS = ("command_output", "mcp_server_response", "browser_action_result")
_REPLY_KINDS = ("text", "completion_result", "followup", "plan_mode_respond", "act_mode_respond")
_STATUS_BY_ERROR_KIND: dict[str, Status] = {
    "error": "error",
    "diff_error": "error",
    "clineignore_error": "blocked",
    "command_permission_denied": "blocked",
}
_EDIT_ACTIONS: dict[str, Literal["create", "edit", "delete"]] = {
    "write_to_file": "create",
    "replace_in_file": "edit",
    "delete_file": "delete",
}
_RESULT_HEADING_PATTERN = re.compile(r"^\[\w+(?: [^\n]*)?\] Result:\s*", re.MULTILINE)


def read_events(path: str, state: dict[str, Any], include_detail: bool) -> Iterator[Event | BadRecord]:
    raw_rows = read_document(path, ROWS_DECODER)
    if isinstance(raw_rows, BadRecord):
        yield raw_rows
        return
    task_directory = Path(path).parent
    if not raw_rows:
        yield editors.build_skipped_event(task_directory.name, "empty task")
    history_path = task_directory.parent.parent / "state" / "taskHistory.json"
    task = _load_tasks(history_path, get_file_version(history_path)).get(task_directory.name, Task())

    def iter_rows(start_index: int) -> Iterator[tuple[int, Row | BadRecord]]:
        for index in range(start_index, len(raw_rows)):
            yield index, decode_record(bytes(raw_rows[index]), ROW_DECODER, f"message {index + 1}")

    @functools.cache
    def get_timestamp_keys() -> set[str]:
        return {f"{row.ts:.0f}" for _, row in iter_rows(0) if isinstance(row, Row) and row.ts}

    parser = _TaskParser(task_directory.name, task, _UsageTracker(state, get_timestamp_keys), include_detail)
    checkpoint = Checkpoint(raw_rows, {} if include_detail else state, task)
    if checkpoint.start_index:
        parser.has_started, parser.model, parser.last_request_timestamp = checkpoint.parser_state
    for index, row in iter_rows(checkpoint.start_index):
        if not parser.pending_calls:
            checkpoint.save_position(index, (parser.has_started, parser.model, parser.last_request_timestamp))
        if isinstance(row, BadRecord):
            yield row
        else:
            yield from parser.parse_row(row, f"message {index + 1}")
    yield from parser.flush_results("", has_ended=False)


@functools.lru_cache(maxsize=8)
def _load_tasks(path: Path, file_version: object) -> dict[str, Task]:
    return {task.id: task for task in editors.read_sidecar(path, TASKS_DECODER) or ()}


class _UsageTracker:
    """Tracker of the usage already imported from a task, stored in the cursor's `state`.

    Restoring a Cline checkpoint replaces requests with one row that has their sum. The usage of those that were
    already imported is subtracted from that row.
    """

    def __init__(self, state: dict[str, Any], get_timestamp_keys: Callable[[], set[str]]) -> None:
        self.amounts: dict[str, list[int]] = state.setdefault("counted", {})
        self.deductions: dict[str, list[int]] = state.setdefault("taken_off", {})
        self.get_timestamp_keys = get_timestamp_keys

    def record_net_amounts(self, timestamp_key: str, usage_counters: list[int], is_restore: bool) -> list[int]:
        if is_restore and timestamp_key not in self.deductions:
            deleted_keys = [
                imported_key
                for imported_key in self.amounts
                if imported_key not in self.get_timestamp_keys() and int(imported_key) < int(timestamp_key)
            ]
            self.deductions[timestamp_key] = list(
                map(sum, zip([0] * len(usage_counters), *map(self.amounts.pop, deleted_keys), strict=True))
            )
        self.amounts[timestamp_key] = usage_counters
        if not is_restore:
            return usage_counters
        return [
            max(counter_value - deduction, 0)
            for counter_value, deduction in zip(usage_counters, self.deductions[timestamp_key], strict=True)
        ]


@attrs.define
class _PendingCall:
    """A tool call whose result is in the following rows or in the next request."""

    key: str
    edit: events.FileEdit | None
    output: list[str] = attrs.Factory(list)
    status: Status | None = None


class _TaskParser:
    def __init__(self, session: str, task: Task, usage_tracker: _UsageTracker, include_detail: bool) -> None:
        self.location = EventFields(session=session, at=None, thread="", offset=0)
        self.task = task
        self.model = task.model_id or ""
        self.usage_tracker = usage_tracker
        self.include_detail = include_detail
        self.pending_calls: list[_PendingCall] = []
        self.last_request_timestamp = ""
        self.has_started = False

    def parse_row(self, row: Row, row_label: str) -> Iterator[Event | BadRecord]:
        message_kind, text = row.say or row.ask or "", row.text or ""
        if not (row.ts and message_kind):
            yield events.Other(**self.location, type=message_kind)
            return
        is_first_row, self.has_started, timestamp_key = not self.has_started, True, f"{row.ts:.0f}"
        location = self.location = self.location | {"at": parse_timestamp_ms(row.ts)}
        key = f"{location['session']}/{timestamp_key}"
        self.model = (row.model_info and row.model_info.model_id) or self.model
        if is_first_row:
            yield events.SessionInfo(**location, opened=True, cwd=self.task.cwd)
        if message_kind in ("task", "user_feedback") or (is_first_row and message_kind == "text"):
            yield events.Prompt(**location, key=key, text=Body(text))
        elif message_kind in ("api_req_started", "api_req_finished", "deleted_api_reqs", "subagent_usage"):
            request_info = decode_record((text or "{}").encode(errors="replace"), API_REQUEST_DECODER, row_label)
            yield from (
                [request_info]
                if isinstance(request_info, BadRecord)
                else self._parse_api_request(message_kind, timestamp_key, request_info)
            )
        elif message_kind in _CALL_KINDS:
            yield from () if row.partial else self._parse_tool_call(message_kind, key, text)
        elif message_kind in _OUTPUT_KINDS and self.pending_calls:
            self.pending_calls[-1].output.append(text)
        elif message_kind in _STATUS_BY_ERROR_KIND and self.pending_calls:
            self.pending_calls[-1].status = _STATUS_BY_ERROR_KIND[message_kind]
            self.pending_calls[-1].output.append(text)
        elif message_kind in ("error", "api_req_failed"):
            yield events.Failure(
                **location, key=key if message_kind == "error" else self._make_request_key(), text=Body(text)
            )
        elif message_kind == "compaction" and _parse_json_object(text).get("status") == "completed":
            yield events.Compaction(**location, key=key)
        elif self.include_detail:
            yield self._parse_text(message_kind, key, row)

    def _make_request_key(self) -> str:
        return f"{self.location['session']}/{self.last_request_timestamp}"

    def _parse_text(self, message_kind: str, key: str, row: Row) -> Event:
        if message_kind == "reasoning":
            return events.Reasoning(**self.location, key=key, text=Body(row.text or row.reasoning))
        if message_kind in _REPLY_KINDS and row.text:
            fields = _parse_json_object(row.text) if row.ask else {}
            text = fields.get("question") or fields.get("response") or row.text
            return events.Reply(**self.location, key=key, text=Body(text))
        return events.Other(**self.location, key=key, type=message_kind)

    def _parse_api_request(
        self, message_kind: str, timestamp_key: str, request_info: ApiRequestInfo
    ) -> Iterator[Event]:
        location, is_sum = self.location, message_kind in ("deleted_api_reqs", "subagent_usage")
        if message_kind == "api_req_started":
            self.last_request_timestamp = timestamp_key
            if self.pending_calls or self.include_detail:
                request_text, opening_tag, environment_text = str(decode_json(request_info.request) or "").partition(
                    "<environment_details>"
                )
                yield from self.flush_results(request_text, has_ended=True)
                if environment_text and self.include_detail:
                    yield events.Context(
                        **location,
                        key=self._make_request_key(),
                        label="environment",
                        text=Body(opening_tag + environment_text),
                    )
        elif message_kind == "api_req_finished":  # early versions put the counts in a second row
            timestamp_key = self.last_request_timestamp or timestamp_key
        key = f"{location['session']}/{timestamp_key}"
        token_counts = [
            request_info.tokens_in,
            request_info.tokens_out,
            request_info.cache_reads,
            request_info.cache_writes,
        ]
        usage_counters = [
            *(token_count or 0 for token_count in token_counts),
            round((parse_cost_usd(request_info.cost) or 0) * 10**9),
        ]
        *net_counts, cost_nanousd = self.usage_tracker.record_net_amounts(
            timestamp_key, usage_counters, message_kind == "deleted_api_reqs"
        )
        usage = Usage.of(*net_counts, 0, 0)
        if usage.total or not is_sum:
            is_incomplete = request_info.cost is None or request_info.cancel_reason
            yield events.Request(
                **location | {"thread": "subagents" if message_kind == "subagent_usage" else ""},
                key=key,
                model=self.model,
                usage=usage,
                quality="unrecorded" if not usage.total else "floor" if is_incomplete else "exact",
                is_sum=is_sum,
                reported_usd=Decimal(cost_nanousd).scaleb(-9) if cost_nanousd else None,
                trust_reported=True,
            )
        if request_info.cancel_reason == "user_cancelled":
            yield events.Interruption(**location, key=key)
        elif request_info.cancel_reason:
            yield events.Failure(
                **location, key=key, text=Body(request_info.streaming_failed_message or request_info.cancel_reason)
            )

    def _parse_tool_call(self, message_kind: str, key: str, text: str) -> Iterator[Event]:
        tool_input = (
            {"command": text.removesuffix("REQ_APP")}
            if message_kind == "command"
            else _parse_json_object(text) or {"text": text}
        )
        display_name = str(tool_input.pop("tool", message_kind))
        name = _TOOL_NAMES.get(display_name, display_name)
        if display_name == "summarizeTask":
            yield events.Compaction(**self.location, key=key, text=Body(tool_input.get("content")))
            return
        if message_kind == "use_mcp_server":
            name = f"mcp__{tool_input.get('serverName')}__{tool_input.get('toolName') or 'resource'}"
        edit = None
        if name not in _EDIT_ACTIONS:
            tool_input.pop("content", None)  # the panel's copy of the result
        elif self.include_detail:
            change = tool_input.get("diff") or tool_input.get("content")
            diff = Body(build_new_file_diff(change) if name == "write_to_file" else change)
            edit = events.FileEdit(
                **self.location, key=key, path=str(tool_input.get("path")), action=_EDIT_ACTIONS[name], diff=diff
            )
        self.pending_calls.append(_PendingCall(key, edit))
        yield events.ToolCall(**self.location, key=key, name=name, input=Body(tool_input))
        if self.include_detail and message_kind == "use_subagents":
            yield events.Subagent(**self.location | {"thread": "subagents"}, key=key)

    def flush_results(self, request_text: str, has_ended: bool) -> Iterator[Event]:
        """Yield the results of the pending calls from `request_text`, the next request's input to the model.

        `request_text` has a heading and a result for each call. Unless `has_ended`, calls without a status are omitted.
        """
        calls, self.pending_calls = self.pending_calls, []
        result_texts = _RESULT_HEADING_PATTERN.split(request_text)[1:]
        for index, call in enumerate(calls):
            result_text = result_texts[index].strip() if index < len(result_texts) else ""
            status = call.status
            if result_text.startswith("The user denied this operation"):
                status = "declined"
            elif result_text.startswith(("The tool execution failed", "Command failed with exit code")):
                status = status or "error"
            elif not (status or has_ended):
                continue
            output = Body("\n".join(call.output) or result_text)
            yield events.ToolResult(**self.location, key=call.key, status=status or "success", output=output)
            if call.edit and not status:
                yield call.edit


def _parse_json_object(text: str) -> dict[str, object]:
    value = parse_arguments(text)
    return value if isinstance(value, dict) else {}
