"""Parser that converts the records of a Claude Code transcript to canonical events."""

import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from typing import Any

import msgspec

from agentobs import events
from agentobs.adapters.claude.records import (
    ATTACHMENT_DECODER,
    PROGRESS_DECODER,
    RECORD_DECODER,
    RESULT_DECODER,
    Block,
    Record,
    TokenUsage,
    ToolDetail,
)
from agentobs.adapters.fields import build_new_file_diff
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, Event, Status, decode_json
from agentobs.usage import Usage

_ANTHROPIC_ID_PATTERN = re.compile(r"msg_(?:bdrk_|vrtx_)?01[A-Za-z0-9]{22}")
_CLIENT_TEXT_PREFIXES = (
    "<command-",
    "<local-command-",
    "<system-reminder>",
    "<task-notification>",
    "<bash-std",
    "<ide_",
)
_DECLINED_PREFIXES = ("The user doesn't want to", "[Request interrupted by user")
_BLOCKED_PREFIXES = (
    *("PreToolUse:", "Hook PreToolUse", "Execution stopped by PreToolUse", "Blocked by hook"),
    *("Permission to use ", "Permission for this tool use was denied", "Permission for this action"),
)
_MAX_RECENT_RESPONSES = 8


class _Response(msgspec.Struct, gc=False):
    """The usage of a model request as reported by one transcript line."""

    session: str
    at: datetime | None
    thread: str
    offset: int
    key: str
    model: str
    tokens: TokenUsage
    quality: events.Quality = "exact"

    def to_request(self) -> events.Request:
        tokens, cache_write_1h, cache_write = self.tokens, 0, self.tokens.cache_creation_input_tokens or 0
        if cache_creation := tokens.cache_creation:
            cache_write_1h = cache_creation.ephemeral_1h_input_tokens or 0
            cache_write = cache_write or (cache_creation.ephemeral_5m_input_tokens or 0) + cache_write_1h
            cache_write_1h = cache_write_1h if cache_write_1h < cache_write else cache_write
        usage = Usage(
            input=tokens.input_tokens or 0,
            output=tokens.output_tokens or 0,
            cache_read=tokens.cache_read_input_tokens or 0,
            cache_write=cache_write - cache_write_1h,
            cache_write_1h=cache_write_1h,
            web_searches=(tokens.server_tool_use and tokens.server_tool_use.web_search_requests) or 0,
        )
        return events.Request(
            session=self.session,
            at=self.at,
            key=self.key,
            thread=self.thread,
            offset=self.offset,
            model=self.model,
            usage=usage,
            tier=_get_tier(tokens.speed, tokens.service_tier),
            quality=self.quality,
        )

    def merge_usage(self, model: str, tokens: TokenUsage, quality: events.Quality) -> bool:
        """Merge the `tokens` and `quality` of a later line of the same response, and return whether they were merged.

        They are merged only if `model` is the same and no count changed other than by growth of the output.
        """
        current_tokens, previous_output = self.tokens, self.tokens.output_tokens
        current_tokens.output_tokens = tokens.output_tokens
        has_grown = (previous_output or 0) <= (tokens.output_tokens or 0) and (
            quality == "exact" or self.quality == "floor"
        )
        if has_grown and current_tokens == tokens and model == self.model:
            self.quality = quality
            return True
        current_tokens.output_tokens = previous_output
        return False


def make_call_key(session: str, call_id: str) -> str:
    """Return the ledger key of the tool call `call_id` in `session`.

    Short ids are prefixed with `session`, because some gateways number calls from zero in every session.
    """
    return call_id if call_id.startswith("toolu_") or len(call_id) >= 24 else f"{session}/{call_id}"


def _get_tier(speed: str | None, service_tier: str | None) -> str:
    if speed == "fast":
        return "fast"
    return service_tier if service_tier in ("priority", "batch") else "standard"


class TranscriptParser:
    """Incremental parser of the transcript at `path`.

    `state` is the cursor's state, which stores what the next read of the same file needs.
    """

    def __init__(self, path: str, state: dict[str, Any], include_detail: bool) -> None:
        session_directory, _, subagent_path = path.rpartition(f"{os.sep}subagents{os.sep}")
        file_stem = os.path.basename(path).partition(".")[0]
        self.file_session = None if session_directory or file_stem.startswith("agent-") else file_stem
        self.default_session = os.path.basename(session_directory) if session_directory and subagent_path else file_stem
        self.default_thread = "" if self.file_session else file_stem.removeprefix("agent-")
        self.state = state
        self.include_detail = include_detail
        self._pending_response: _Response | None = None  # buffered to merge a response's lines into one event
        self._pending_ids: object = None

    def parse_record(self, record: Record, offset: int) -> Iterable[Event]:
        session = record.session_id or self.default_session
        thread = (record.agent_id or self.default_thread or "side") if record.is_sidechain else self.default_thread
        parsed_events: Iterable[Event]
        if record.type == "assistant":
            parsed_events = self._parse_assistant(record, session, thread, offset)
        elif record.type == "user":
            parsed_events = self._parse_user(record, session, thread, offset)
        else:
            handler = _HANDLERS.get(record.type, TranscriptParser._parse_other)
            parsed_events = handler(self, record, _build_location(record, session, thread, offset))
        has_session_info = self.state.get("placed") != session or record.request_session_id or record.forked_from
        if has_session_info and record.timestamp:
            return chain(
                self._parse_session_info(record, _build_location(record, session, thread, offset)), parsed_events
            )
        return parsed_events

    def _parse_other(self, record: Record, location: EventFields) -> Iterator[Event]:
        record_type = record.type
        if record_type == "system" and record.subtype == "api_error":
            yield events.Failure(
                **location, key=_make_event_key(record, location), text=Body(record.error, _extract_error_text)
            )
        elif record_type == "system" and record.subtype == "compact_boundary":
            yield events.Compaction(**location, key=_make_event_key(record, location), text=Body(record.content))
        elif self.include_detail and record_type == "api-request-shape":
            yield events.Context(**location, label="system prompt", text=Body(record.shape, _extract_system_prompt))
        elif self.include_detail:
            yield events.Other(**location, key=record.uuid or "", type=record.subtype or record_type)

    def flush_pending(self) -> Iterator[Event]:
        if self._pending_response:
            yield self._pending_response.to_request()

    def _parse_session_info(self, record: Record, location: EventFields) -> Iterator[Event]:
        session = location["session"]
        # A fork's first line may lack the fork's timestamp; a line marked as a copy also predates the fork.
        is_copy = record.forked_from or record.request_session_id not in (None, session)
        if session == self.file_session and (is_copy or not self.state.get("opened")):
            self.state["opened"] = True
            yield events.SessionInfo(**location, opened=True, parent=_get_parent_session(record) if is_copy else None)
        if record.cwd and self.state.get("placed") != session:
            self.state["placed"] = session
            yield events.SessionInfo(
                **location, cwd=record.cwd, branch=record.git_branch or None, version=record.version
            )

    def _parse_title(self, record: Record, location: EventFields) -> Iterator[Event]:
        title = record.custom_title or record.ai_title or record.summary
        if isinstance(title, str) and (record.custom_title or not self.state.get("named")):
            self.state["named"] = bool(record.custom_title)
            yield events.SessionInfo(**location, title=title)

    def _parse_assistant(self, record: Record, session: str, thread: str, offset: int) -> list[Event]:
        """Return the events of the assistant `record` at byte `offset`.

        This method and `_parse_user` handle most lines, so they pass each argument by name: unpacking `**location`
        takes three times as long.
        """
        if (message := record.message) is None:
            return []
        parsed_events: list[Event] = []
        timestamp, tokens, content = record.timestamp, message.usage, message.content
        if tokens is not None and timestamp is None:
            raise ValueError("record.timestamp is missing from a record with usage")
        if record.is_api_error_message:
            location = _build_location(record, session, thread, offset)
            return [
                events.Failure(**location, key=_make_event_key(record, location), text=Body(content, _extract_text))
            ]
        if tokens is not None and (model := message.model or "") != "<synthetic>":
            # Without a stop reason the line was written mid-stream, and its output count may be the initial value.
            quality: events.Quality = "exact" if message.stop_reason else "floor"
            pending_response, response_ids = self._pending_response, (message.id, record.request_id, session, thread)
            if pending_response and response_ids == self._pending_ids and message.id and record.request_id:
                key = pending_response.key
            else:
                key = self._make_request_key(record, message.id or "", tokens, session, thread)
            if not (
                pending_response
                and key == pending_response.key
                and response_ids == self._pending_ids
                and pending_response.merge_usage(model, tokens, quality)
            ):
                self.state["model"] = model
                response = _Response(session, timestamp, thread, offset, key, model, tokens, quality)
                if not self.include_detail:
                    self._pending_response, self._pending_ids = response, response_ids
                if completed_response := response if self.include_detail else pending_response:
                    parsed_events.append(completed_response.to_request())
            for index, iteration in enumerate(tokens.iterations) if tokens.iterations else ():
                if iteration.type == "advisor_message":
                    advisor_response = _Response(
                        session, timestamp, thread, offset, f"{key}/advisor{index}", iteration.model or "", iteration
                    )
                    parsed_events.append(advisor_response.to_request())
        if isinstance(content, str):
            location = _build_location(record, session, thread, offset)
            return [*parsed_events, events.Reply(**location, key=_make_event_key(record, location), text=Body(content))]
        for block in content or ():
            if block.type == "tool_use":
                key, body = make_call_key(session, block.id), Body(block.input)
                parsed_events.append(
                    events.ToolCall(
                        session=session,
                        at=timestamp,
                        key=key,
                        thread=thread,
                        offset=offset,
                        name=block.name,
                        input=body,
                    )
                )
            elif self.include_detail:
                parsed_events.append(
                    _parse_content_block(record, block, _build_location(record, session, thread, offset))
                )
        return parsed_events

    def _make_request_key(self, record: Record, message_id: str, tokens: TokenUsage, session: str, thread: str) -> str:
        """Return a key that is equal for all lines of the response `message_id`.

        One response spans several lines, and a fork, a side question or a progress line repeats them.
        """
        recent_responses: dict[str, str] = self.state.setdefault("responses", {})
        if record.request_id and message_id:
            first_request_id = recent_responses.setdefault(f"{thread}/{message_id}", record.request_id)
            key = message_id if first_request_id == record.request_id else f"{message_id}/{record.request_id}"
        elif record.request_id:
            return record.request_id
        else:
            # A gateway may reuse one id for all responses. The first line then distinguishes them across sessions.
            prompt_counts = tokens.input_tokens, tokens.cache_read_input_tokens, tokens.cache_creation_input_tokens
            key = f"{message_id}/{'-'.join(map(str, prompt_counts))}"
            if not _ANTHROPIC_ID_PATTERN.fullmatch(message_id):
                first_line = f"{record.uuid or session}/{record.timestamp}"
                key += "/" + recent_responses.setdefault(f"{session}/{key}", first_line)
        if len(recent_responses) > _MAX_RECENT_RESPONSES:
            del recent_responses[next(iter(recent_responses))]
        return key

    def _parse_user(self, record: Record, session: str, thread: str, offset: int) -> list[Event]:
        if (message := record.message) is None or (content := message.content) is None:
            return []
        parsed_events: list[Event] = []
        timestamp, tool_detail = record.timestamp, record.tool_use_result
        for block in () if isinstance(content, str) else content:
            if block.type == "tool_result":
                key, output = make_call_key(session, block.tool_use_id), Body(block.content, _extract_result_text)
                status = _classify_failure(record, output) if block.is_error else "success"
                parsed_events.append(
                    events.ToolResult(
                        session=session,
                        at=timestamp,
                        key=key,
                        thread=thread,
                        offset=offset,
                        status=status,
                        output=output,
                    )
                )
                if (
                    type(tool_detail) is ToolDetail
                    and (self.include_detail or tool_detail.search_count)
                    and len(parsed_events) == 1
                ):
                    parsed_events += self._parse_tool_detail(
                        tool_detail, key, _build_location(record, session, thread, offset)
                    )
        return parsed_events or self._parse_user_text(record, content, _build_location(record, session, thread, offset))

    def _parse_user_text(self, record: Record, content: str | list[Block], location: EventFields) -> list[Event]:
        key, text = _make_event_key(record, location), _extract_text(content)
        if text.startswith("[Request interrupted by user"):
            return [events.Interruption(**location, key=key, text=Body(text))]
        if not (record.is_meta or record.is_compact_summary or _is_client_text(content)):
            return [events.Prompt(**location, key=key, text=Body(text))]
        label = "compaction summary" if record.is_compact_summary else "client message"
        return [events.Context(**location, key=key, label=label, text=Body(text))] if self.include_detail else []

    def _parse_tool_detail(self, tool_detail: ToolDetail, key: str, location: EventFields) -> Iterator[Event]:
        if type(tool_detail.search_count) is int and 0 < tool_detail.search_count < 10_000:
            # The search runs in an auxiliary request that is not logged; only the search count is.
            usage = Usage(web_searches=tool_detail.search_count)
            yield events.Request(
                **location, key=f"{key}/search", model=self.state.get("model", ""), usage=usage, count=0
            )
        if not self.include_detail:
            return
        if isinstance(tool_detail.agent_id, str):
            yield events.Subagent(**location | {"thread": tool_detail.agent_id}, key=key)
        if isinstance(tool_detail.file_path, str) and len(tool_detail.structured_patch):
            if tool_detail.type == "create":
                diff = Body(tool_detail.content, build_new_file_diff)
                yield events.FileEdit(**location, key=key, path=tool_detail.file_path, action="create", diff=diff)
            else:
                yield events.FileEdit(
                    **location,
                    key=key,
                    path=tool_detail.file_path,
                    diff=Body(tool_detail.structured_patch, _format_diff),
                )

    def _parse_progress(self, record: Record, location: EventFields) -> Iterator[Event]:
        """Yield the events of the subagent record nested in the progress `record`.

        Some versions copy a subagent's lines into the parent's transcript. The copies have the same keys, so they are
        counted once.
        """
        try:
            progress = decode_json(record.data, PROGRESS_DECODER.decode)
            nested_record = (
                progress and progress.type == "agent_progress" and decode_json(progress.message, RECORD_DECODER.decode)
            )
        except msgspec.ValidationError:
            nested_record = None
        if nested_record and nested_record.type in ("assistant", "user"):
            nested_record.timestamp = nested_record.timestamp or location["at"]
            handler = self._parse_assistant if nested_record.type == "assistant" else self._parse_user
            yield from handler(nested_record, location["session"], progress.agent_id or "side", location["offset"])

    def _parse_attachment(self, record: Record, location: EventFields) -> Iterator[Event]:
        if not (self.include_detail or location["thread"]) or not (
            attachment := decode_json(record.attachment, ATTACHMENT_DECODER.decode)
        ):
            return
        if attachment.type != "model_call":
            if self.include_detail:
                yield events.Context(
                    **location,
                    key=_make_event_key(record, location),
                    label=attachment.type,
                    text=Body(record.attachment),
                )
        elif attachment.sent:
            self.state["model"] = attachment.sent.model
        elif attachment.came and attachment.came.usage:
            model, tokens = self.state.get("model", ""), attachment.came.usage
            yield _Response(**location, key=_make_event_key(record, location), model=model, tokens=tokens).to_request()


_HANDLERS = {
    "progress": TranscriptParser._parse_progress,
    "attachment": TranscriptParser._parse_attachment,
    **dict.fromkeys(("summary", "ai-title", "custom-title"), TranscriptParser._parse_title),
}


def _build_location(record: Record, session: str, thread: str, offset: int) -> EventFields:
    return {"session": session, "at": record.timestamp, "thread": thread, "offset": offset}


def _make_event_key(record: Record, location: EventFields) -> str:
    return record.uuid or f"{location['session']}/{location['thread']}/{location['offset']}"


def _get_parent_session(record: Record) -> str | None:
    parent_session = record.forked_from.get("sessionId") if isinstance(record.forked_from, dict) else None
    return parent_session if isinstance(parent_session, str) else record.request_session_id


def _parse_content_block(record: Record, block: Block, location: EventFields) -> Event:
    key = _make_event_key(record, location)
    if block.type == "text":
        return events.Reply(**location, key=key, text=Body(block.text))
    if block.type == "thinking":
        return events.Reasoning(**location, key=key, text=Body(block.thinking))
    return events.Other(**location, key=key, type=block.type)


def _classify_failure(record: Record, output: Body) -> Status:
    permission = record.permission_decision
    if permission and not isinstance(permission, str) and permission.decision == "reject":
        return "declined" if (permission.source or "").startswith("user") else "blocked"
    if (denial_kind := record.tool_denial_kind) and isinstance(denial_kind, str):
        return "declined" if denial_kind in ("user-rejected", "cancelled", "interrupted") else "blocked"
    text = output.value(100)
    if text.startswith(_DECLINED_PREFIXES):
        return "declined"
    return "blocked" if text.startswith(_BLOCKED_PREFIXES) else "error"


def _is_client_text(content: str | list[Block]) -> bool:
    if isinstance(content, str):
        return content.startswith(_CLIENT_TEXT_PREFIXES)
    return all(block.type == "text" and _extract_text([block]).startswith(_CLIENT_TEXT_PREFIXES) for block in content)


def _extract_text(content: str | list[Block] | None) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(str(decode_json(block.text)) if block.type == "text" else f"[{block.type}]" for block in content)


def _extract_result_text(raw: msgspec.Raw) -> str:
    try:
        content = decode_json(raw, RESULT_DECODER.decode)
    except msgspec.ValidationError:
        return str(raw, errors="replace")
    if type(content) is str or content is None:
        return content or ""
    return "\n".join(f"[{part.type}]" if part.text is None else part.text for part in content)


def _extract_error_text(raw: msgspec.Raw) -> object:
    error = decode_json(raw)
    if not isinstance(error, dict):
        return error
    # Older versions store the response headers here, including cookies, so the whole object is never returned.
    return error.get("formatted") or error.get("message") or error.get("error") or f"status {error.get('status')}"


def _extract_system_prompt(raw: msgspec.Raw) -> str:
    return "\n".join(part.get("text", "") for part in (decode_json(raw) or {}).get("system") or ())


def _format_diff(raw: msgspec.Raw) -> str:
    header = "@@ -{oldStart},{oldLines} +{newStart},{newLines} @@"
    return "\n".join(line for hunk in decode_json(raw) or () for line in (header.format_map(hunk), *hunk["lines"]))
