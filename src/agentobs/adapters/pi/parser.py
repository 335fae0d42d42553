"""Parser that converts the entries of a pi session to canonical events.

A fork copies entries unchanged, so the copies have the same keys.
"""

import contextlib
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from agentobs import events
from agentobs._util import clock
from agentobs.adapters.fields import build_new_file_diff
from agentobs.adapters.pi.records import (
    DETAILS_DECODER,
    SUBAGENT_RUNS_DECODER,
    Block,
    Cost,
    Entry,
    Message,
    SubagentRun,
    Tokens,
    ToolDetails,
)
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, Event, decode_json
from agentobs.usage import Usage

_SESSION_NAME_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT[\d-]+Z_(.+)")
_RANDOM_ID_PATTERN = re.compile(r"(?!functions\.).*?(?=[A-Za-z]{0,40}\d)[A-Za-z0-9]{12}")


def make_call_key(call_id: str, reply_ms: int = 0) -> str:
    """Return the ledger key of the tool call `call_id`.

    Some providers number calls from zero. Those ids are prefixed with `reply_ms`, the `timestamp` of the assistant
    message that made the call.
    """
    return call_id if _RANDOM_ID_PATTERN.match(call_id[:200]) else f"{reply_ms}/{call_id}"


def parse_session_id(name: str) -> str | None:
    """Return the session id in `name`, which names a session's file or the directory of its subagents."""
    return match[1] if (match := _SESSION_NAME_PATTERN.fullmatch(name.removesuffix(".jsonl"))) else None


class SessionParser:
    """Incremental parser of the session file at `path`.

    `state` is the cursor's state, which stores what the next read of the same file needs.
    """

    def __init__(self, path: str, state: dict[str, Any], include_detail: bool) -> None:
        self.state = state
        self.include_detail = include_detail
        self.pending_edits: dict[str, Block] = {}
        if "session" not in state:
            parent_session = next(filter(None, map(parse_session_id, Path(path).parent.parts)), None)
            file_session = parse_session_id(Path(path).name) or Path(path).stem
            state.update(session=parent_session or file_session, thread=file_session if parent_session else "")

    def parse_entry(self, entry: Entry, offset: int) -> Iterator[Event]:
        state, entry_type = self.state, entry.type
        if entry_type == "session" and entry.id:
            state["thread" if state["thread"] else "session"] = entry.id
        location = EventFields(session=state["session"], at=entry.timestamp, thread=state["thread"], offset=offset)
        key = f"{entry.id or ''}/{entry.timestamp and clock.to_ms(entry.timestamp)}"
        if entry_type == "message" and entry.message:
            yield from self._parse_message(entry.message, key, location, state)
        elif entry_type == "session":
            parent_path = None if state["thread"] else entry.parent_session or entry.branched_from
            parent = parent_path and parse_session_id(PureWindowsPath(parent_path).name)
            yield events.SessionInfo(**location, opened=not state["thread"], cwd=entry.cwd, parent=parent)
        elif entry_type in ("compaction", "branch_summary", "usage"):
            if entry.usage:  # a summary may span several requests and records no model
                model = entry.model or state.get("model", "")
                yield from _build_requests(location, key, model, entry.usage, is_sum=entry_type != "usage")
            if entry_type == "compaction":
                yield events.Compaction(**location, key=key, text=Body(entry.summary))
            elif entry_type == "branch_summary" and self.include_detail:
                yield events.Context(**location, key=key, label="branch summary", text=Body(entry.summary))
        elif entry_type == "session_info" and entry.name and not state["thread"]:
            yield events.SessionInfo(**location, title=entry.name)
        elif entry_type == "model_change" and entry.model_id:
            state["model"] = entry.model_id
        elif self.include_detail and entry_type == "custom_message":
            yield events.Context(
                **location, key=key, label=entry.custom_type or entry_type, text=Body(entry.content, _extract_text)
            )
        elif self.include_detail:
            yield events.Other(**location, key=key, type=entry_type or "unknown")

    def _parse_message(
        self, message: Message, key: str, location: EventFields, thread_state: dict[str, Any]
    ) -> Iterator[Event]:
        """Yield the events of `message`. `thread_state` stores the timestamp and model of the thread's last reply."""
        if message.role == "assistant":
            yield from self._parse_reply(message, key, location, thread_state)
        elif message.role == "toolResult":
            yield from self._parse_tool_result(message, thread_state.get("reply", 0), location)
        elif message.role == "user":
            yield events.Prompt(**location, key=key, text=Body(message.content, _extract_text))
        elif not self.include_detail:
            return
        elif message.role == "system":
            text = "\n".join(filter(None, [_extract_text(message.content), *(message.sections or {}).values()]))
            yield events.Context(**location, key=key, label="system prompt", text=Body(text))
        elif message.role == "bashExecution":
            text = f"$ {message.command}\n{Body(message.output).text()}"
            yield events.Context(**location, key=key, label="user's command", text=Body(text))
        elif message.content:
            label = message.custom_type or message.role
            yield events.Context(**location, key=key, label=label, text=Body(message.content, _extract_text))
        else:
            yield events.Other(**location, key=key, type=message.role)

    def _parse_reply(
        self, message: Message, key: str, location: EventFields, thread_state: dict[str, Any]
    ) -> Iterator[Event]:
        started_ms = thread_state["reply"] = _get_timestamp_ms(message) or (
            clock.to_ms(location["at"]) if location["at"] else 0
        )
        model = thread_state["model"] = message.response_model or message.model or ""
        is_truncated = message.stop_reason in ("error", "aborted")
        if tokens := message.usage:
            # The key omits the entry id: a subagent's reply may be in both a separate file and a tool result.
            request_key = f"{started_ms}/{message.response_id or model}/{tokens.input}-{tokens.output}"
            requests = list(_build_requests(location, request_key, model, tokens, "floor" if is_truncated else "exact"))
            yield from requests
            if not requests and message.content and message.stop_reason != "error":
                yield events.Request(**location, key=request_key, model=model, usage=Usage(), quality="unrecorded")
        if isinstance(message.content, str):
            yield events.Reply(**location, key=key, text=Body(message.content))
        for block in message.content if isinstance(message.content, list) else ():
            if block.type == "toolCall":
                tool_key = make_call_key(block.id, started_ms)
                yield events.ToolCall(**location, key=tool_key, name=block.name, input=Body(block.arguments))
                if self.include_detail and block.name in ("edit", "write"):
                    self.pending_edits[tool_key] = block
            elif not self.include_detail:
                continue
            elif block.type == "text":
                yield events.Reply(**location, key=key, text=Body(block.text))
            elif block.type == "thinking":
                yield events.Reasoning(**location, key=key, text=Body(block.thinking))
            else:
                yield events.Other(**location, key=key, type=block.type)
        if is_truncated:
            event_class = events.Failure if message.stop_reason == "error" else events.Interruption
            yield event_class(**location, key=key, text=Body(message.error_message or ""))

    def _parse_tool_result(self, message: Message, reply_ms: int, location: EventFields) -> Iterator[Event]:
        key, details = make_call_key(message.tool_call_id, reply_ms), ToolDetails()
        subagent_runs: list[SubagentRun] = []
        with contextlib.suppress(msgspec.ValidationError):  # each tool defines its own `details` schema
            details = decode_json(message.details, DETAILS_DECODER.decode) or details
            subagent_runs = decode_json(details.results, SUBAGENT_RUNS_DECODER.decode) or subagent_runs
        for index, subagent_run in enumerate(subagent_runs):
            yield from self._parse_subagent(subagent_run, key, location | {"thread": f"{key}/{index}"})
        if message.usage and not subagent_runs:
            yield from _build_requests(location, f"{key}/usage", "", message.usage, is_sum=True)
        for call in message.nested_calls.calls if message.nested_calls else ():
            nested_key = make_call_key(call.id, reply_ms)
            yield events.ToolCall(**location, key=nested_key, name=call.name, input=Body(call.arguments))
            if call.status != "unfinished":
                status: events.Status = "success" if call.status == "ok" else "error"
                yield events.ToolResult(**location, key=nested_key, status=status, output=Body(call.error))
        yield events.ToolResult(
            **location,
            key=key,
            status="error" if message.is_error or details.exit_code else "success",
            output=Body(message.content, _extract_text),
            duration_ms=None if message.duration_ms is None else round(message.duration_ms),
        )
        if (block := self.pending_edits.pop(key, None)) and not message.is_error:
            yield from _parse_file_edit(block, details, key, location)

    def _parse_subagent(self, subagent_run: SubagentRun, key: str, location: EventFields) -> Iterator[Event]:
        if self.include_detail:
            yield events.Subagent(**location, key=key, description=subagent_run.agent)
        thread_state: dict[str, Any] = {}
        for index, message in enumerate(subagent_run.messages or ()):
            timestamp = clock.from_ms(started_ms) if (started_ms := _get_timestamp_ms(message)) else location["at"]
            yield from self._parse_message(
                message, f"{location['thread']}/{index}", location | {"at": timestamp}, thread_state
            )
        if subagent_run.usage and not subagent_run.messages and not subagent_run.session_file:
            yield from _build_requests(
                location, location["thread"], subagent_run.model or "", subagent_run.usage, is_sum=True
            )


def _get_timestamp_ms(message: Message) -> int:
    return int(message.timestamp) if isinstance(message.timestamp, float) else 0


def _build_requests(
    location: EventFields, key: str, model: str, tokens: Tokens, quality: events.Quality = "exact", is_sum: bool = False
) -> Iterator[Event]:
    cache_write = tokens.cache_write or 0
    cache_write_1h = min(tokens.cache_write_1h or 0, cache_write)
    usage = Usage.of(
        tokens.input or 0, tokens.output or 0, tokens.cache_read or 0, cache_write - cache_write_1h, cache_write_1h, 0
    )
    cost = tokens.cost if isinstance(tokens.cost, Cost) else Cost(tokens.cost)
    cost_usd = Decimal(str(cost.total)) if cost.total and cost.total > 0 else None
    if not (usage.total or cost_usd):
        return
    if location["at"] is None:
        raise ValueError("entry.timestamp is missing from an entry with usage")
    yield events.Request(
        **location,
        key=key,
        model=model,
        usage=usage,
        quality=quality,
        is_sum=is_sum,
        reported_usd=cost_usd,
        trust_reported=bool(cost.total_from_provider or not model),
    )


def _parse_file_edit(call: Block, details: ToolDetails, key: str, location: EventFields) -> Iterator[Event]:
    arguments = decode_json(call.arguments)
    if not isinstance(arguments, dict) or not isinstance(path := arguments.get("path"), str):
        return
    if call.name == "write":
        diff = Body(build_new_file_diff(arguments.get("content")))
        yield events.FileEdit(**location, key=key, path=path, action="create", diff=diff)
    else:
        diff = Body(details.patch) if len(details.patch) else Body(details.diff, _strip_line_numbers)
        yield events.FileEdit(**location, key=key, path=path, diff=diff)


def _strip_line_numbers(raw: msgspec.Raw) -> str:
    return re.sub(r"(?m)^([-+ ]) *\d+ ", r"\1", Body(raw).text())


def _extract_text(content: str | list[Block] | None) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(Body(block.text).text() if block.type == "text" else f"[{block.type}]" for block in content)
