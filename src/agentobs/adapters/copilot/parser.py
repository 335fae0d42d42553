"""Parser that converts the records of a Copilot CLI log to canonical events."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from agentobs import events
from agentobs.adapters.copilot.records import ErrorInfo, Payload, Record, Result, SessionContext
from agentobs.adapters.copilot.totals import UsageAccumulator
from agentobs.adapters.fields import get_call_key
from agentobs.adapters.file_edits import count_changed_lines
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, Event, Status, decode_json

_FORKED_FROM_PATTERN = re.compile(r"Forked from .*?\(?([0-9a-f]{8}-[0-9a-f-]{27})")
_FAILED_EXIT_PATTERN = re.compile(rb'exit code -?[1-9]\d*>"$')
_HOOK_DENIAL_PATTERN = re.compile(r"(?:Permission d|D)enied by (?:an? )?\w+ hook")
_FILE_DIFF_PATTERN = re.compile(r"^(?=diff --git )", re.MULTILINE)
_DIFF_PATH_PATTERN = re.compile(r"diff --git a(/?.+?) b/")
_MAX_RECENT_CALLS = 64
_EMPTY_PAYLOAD = Payload()


class LogParser:
    """Incremental parser of the log of `session`.

    `state` is the cursor's state, which stores what the next read of the same file needs.
    """

    def __init__(self, session: str, database_path: str, state: dict[str, Any], include_detail: bool) -> None:
        self.session: str = state.get("session", session)
        self.state = state
        self.include_detail = include_detail
        self.totals = UsageAccumulator(database_path, state)

    def parse_record(self, record: Record, offset: int) -> Iterable[Event]:
        if (handler := _HANDLERS.get(record.type)) is None and not self.include_detail:
            return ()
        payload = record.data or _EMPTY_PAYLOAD
        thread = record.agent_id or payload.parent_tool_call_id or ""
        location = EventFields(session=self.session, at=record.timestamp, thread=thread, offset=offset)
        key = f"{record.id or offset}/{record.timestamp.timestamp()}"
        return (
            handler(self, payload, key, location) if handler else (events.Other(**location, key=key, type=record.type),)
        )

    def _parse_session_start(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        timestamp_seconds = location["at"].timestamp() if location["at"] else 0
        is_first_start = "opened" not in self.state
        if is_first_start:
            self.state["opened"] = timestamp_seconds
            self.session = self.state["session"] = location["session"] = payload.session_id or self.session
        self.totals.start_run(timestamp_seconds)
        self.state["model"] = payload.selected_model or self.state.get("model", "")
        context = payload.context if isinstance(payload.context, SessionContext) else SessionContext()
        # A resume record copied into a fork predates it, so its directory and branch do not apply to the fork.
        if timestamp_seconds >= self.state["opened"]:
            version = payload.copilot_version
            yield events.SessionInfo(
                **location, opened=is_first_start, cwd=context.cwd, branch=context.branch, version=version
            )

    def _parse_model_change(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if payload.new_model and not location["thread"]:
            self.state["model"] = payload.new_model
        if self.include_detail:
            yield events.Other(**location, key=key, type="session.model_change")

    def _parse_session_info(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if payload.info_type == "fork" and (fork_match := _FORKED_FROM_PATTERN.match(Body(payload.message).text())):
            yield events.SessionInfo(**location, parent=fork_match[1])
        elif self.include_detail:
            yield events.Other(**location, key=key, type="session.info")

    def _parse_title(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        yield events.SessionInfo(**location, title=payload.title)

    def _parse_user_message(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if location["thread"] or not str(payload.source).startswith(("skill", "system")):
            yield events.Prompt(**location, key=key, text=Body(payload.content))
        elif self.include_detail:
            yield events.Context(**location, key=key, label="client message", text=Body(payload.content))

    def _parse_system_message(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if self.include_detail:
            yield events.Context(**location, key=key, label="system prompt", text=Body(payload.content))

    def _parse_notification(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if self.include_detail:
            yield events.Context(**location, key=key, label="client message", text=Body(payload.content))

    def _parse_assistant_message(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if self.include_detail and _has_text(payload.reasoning_text):
            yield events.Reasoning(**location, key=key, text=Body(payload.reasoning_text))
        if self.include_detail and _has_text(payload.content):
            yield events.Reply(**location, key=key, text=Body(payload.content))
        yield from self.totals.add_reply(payload, key, location)

    def _parse_reasoning(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if self.include_detail:
            yield events.Reasoning(**location, key=key, text=Body(payload.content))

    def _parse_usage_record(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if payload.usage:
            self.totals.mark_itemized()
            yield payload.usage.to_request(location, self.state.get("model", ""))

    def _parse_shutdown(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        return self.totals.finish_run(payload, key, location)

    def _parse_compaction(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if payload.compaction_tokens_used:
            yield payload.compaction_tokens_used.to_request(location, self.state.get("model", ""))
        if payload.success is False:
            yield events.Failure(**location, key=key, text=Body(_get_error(payload).message or "Compaction failed"))
        else:
            yield events.Compaction(**location, key=key, text=Body(payload.summary_content))

    def _parse_error(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        yield events.Failure(**location, key=key, text=Body(payload.message))

    def _parse_abort(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        yield events.Interruption(**location, key=key, text=Body(payload.reason))

    def _parse_subagent_start(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if self.include_detail:
            location["thread"] = location["thread"] or payload.tool_call_id or ""
            tool_key = self._resolve_call_key(payload, "", key)
            yield events.Subagent(**location, key=tool_key, description=payload.agent_description or "")

    def _parse_tool_call(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        if get_call_key(payload.tool_call_id or "") is None:
            recent_calls = self.state.setdefault("calls", {})
            recent_calls.pop(scoped_id := f"{location['thread']}/{payload.tool_call_id}", None)
            recent_calls[scoped_id] = key
            if len(recent_calls) > _MAX_RECENT_CALLS:
                del recent_calls[next(iter(recent_calls))]
        tool_key = self._resolve_call_key(payload, location["thread"], key)
        yield events.ToolCall(
            **location, key=tool_key, name=payload.tool_name or "unknown", input=Body(payload.arguments)
        )

    def _parse_tool_result(self, payload: Payload, key: str, location: EventFields) -> Iterator[Event]:
        tool_key = self._resolve_call_key(payload, location["thread"], key)
        result = payload.result if isinstance(payload.result, Result) else Result()
        text = result.content if len(result.content) else result.text_result_for_llm
        output = _get_error(payload).message or (payload.result if isinstance(payload.result, str) else text)
        status = _get_status(payload, text)
        yield events.ToolResult(**location, key=tool_key, status=status, output=Body(output))
        if self.include_detail and status == "success":
            yield from _parse_file_edits(payload, result, tool_key, location)

    def _resolve_call_key(self, payload: Payload, thread: str, default_key: str) -> str:
        recent_calls: dict[str, str] = self.state.get("calls", {})
        return get_call_key(payload.tool_call_id or "") or recent_calls.get(
            f"{thread}/{payload.tool_call_id}", default_key
        )


def _has_text(raw: msgspec.Raw) -> bool:
    return len(raw) > len("null") or bool(decode_json(raw))


def _get_error(payload: Payload) -> ErrorInfo:
    return payload.error if isinstance(payload.error, ErrorInfo) else ErrorInfo(payload.error)


def _get_status(payload: Payload, text: msgspec.Raw) -> Status:
    error = _get_error(payload)
    if error.code in ("denied", "rejected"):
        # A hook that stops the agent loop produces the same error code as a denial by the user.
        is_user_denial = error.code == "rejected" and not _HOOK_DENIAL_PATTERN.match(error.message or "")
        return "declined" if is_user_denial else "blocked"
    if payload.shell_execution:
        has_failed = bool(payload.shell_execution.exit_code)
    else:
        has_failed = bool(_FAILED_EXIT_PATTERN.search(memoryview(text)[-32:]))
    return "error" if has_failed or payload.success is False or payload.error else "success"


def _parse_file_edits(payload: Payload, result: Result, tool_key: str, location: EventFields) -> Iterator[Event]:
    """Yield the file edits in a tool's `payload` and `result`.

    Older versions do not list the files, so they are taken from the diff. A `view` also has a diff, with no changed
    lines.
    """
    file_diffs = _FILE_DIFF_PATTERN.split(Body(result.detailed_content).text())
    diffs_by_path = {match[1]: file_diff for file_diff in file_diffs if (match := _DIFF_PATH_PATTERN.match(file_diff))}
    kinds_by_path = {edit.path: edit.kind for edit in payload.file_edits or ()}
    if not kinds_by_path and Body(result.content).text().startswith(("Created file", "File ", "Added ", "Modified ")):
        changed_diffs = {path: diff for path, diff in diffs_by_path.items() if any(count_changed_lines(diff))}
        kinds_by_path = {
            path: "create" if "\ncreate file mode" in diff else "edit" for path, diff in changed_diffs.items()
        }
    for path, edit_kind in kinds_by_path.items():
        diff = diffs_by_path.get(path) or diffs_by_path.get("/" + path.replace("\\", "/"), "")
        edit = events.FileEdit(**location, key=tool_key, path=path, diff=Body(diff))
        edit.action = "create" if edit_kind == "create" else "delete" if edit_kind == "delete" else "edit"
        yield edit


_HANDLERS: dict[str, Callable[[LogParser, Payload, str, EventFields], Iterator[Event]]] = {
    "session.start": LogParser._parse_session_start,
    "session.resume": LogParser._parse_session_start,
    "session.model_change": LogParser._parse_model_change,
    "session.info": LogParser._parse_session_info,
    "session.title_changed": LogParser._parse_title,
    "session.usage_record": LogParser._parse_usage_record,
    "session.shutdown": LogParser._parse_shutdown,
    "session.compaction_complete": LogParser._parse_compaction,
    "session.error": LogParser._parse_error,
    "user.message": LogParser._parse_user_message,
    "system.message": LogParser._parse_system_message,
    "system.notification": LogParser._parse_notification,
    "assistant.message": LogParser._parse_assistant_message,
    "assistant.reasoning": LogParser._parse_reasoning,
    "subagent.started": LogParser._parse_subagent_start,
    "tool.execution_start": LogParser._parse_tool_call,
    "tool.execution_complete": LogParser._parse_tool_result,
    "abort": LogParser._parse_abort,
}
REQUIRED_TYPES = frozenset(_HANDLERS)
