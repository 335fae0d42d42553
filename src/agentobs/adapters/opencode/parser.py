"""Parser that converts OpenCode's sessions, messages and parts to canonical events.

A fork copies messages and parts under new ids, so keys use the preserved fields: timestamps, counts, text and call ids.
"""

import zlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Literal

from agentobs import events
from agentobs.adapters.fields import (
    build_model_id,
    build_new_file_diff,
    get_call_key,
    parse_cost_usd,
    parse_timestamp_ms,
)
from agentobs.adapters.opencode.records import (
    Error,
    Message,
    MessagePaths,
    Metadata,
    Part,
    Session,
    State,
    TimeSpan,
    Tokens,
)
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, Event, Status, decode_json
from agentobs.usage import Usage

_MAX_SUBAGENT_DEPTH = 64
_PLACEHOLDER_TITLE_PREFIX = "New session - "
_DECLINED_PREFIXES = ("The user rejected permission", "The user dismissed", "Tool execution aborted")
_BLOCKED_PREFIX = "The user has specified a rule"
_EDIT_ACTIONS: dict[str, Literal["create", "delete"]] = {
    "add": "create",
    "added": "create",
    "delete": "delete",
    "deleted": "delete",
}


class RecordParser:
    """Parser of OpenCode records.

    `find_session` returns the session with an id, or `None` if it was deleted. `has_subagent_copies` is true for a
    client whose forks also copy subagents under new ids, so that a key must not contain the thread.
    """

    def __init__(
        self, find_session: Callable[[str], Session | None], include_detail: bool, has_subagent_copies: bool = False
    ) -> None:
        self.has_subagent_copies = has_subagent_copies
        self.find_session = find_session
        self.include_detail = include_detail

    def get_root_id(self, session: str) -> str:
        for _ in range(_MAX_SUBAGENT_DEPTH):
            if not ((session_record := self.find_session(session)) and session_record.parent):
                break
            session = session_record.parent
        return session

    def build_location(self, session: str, timestamp_ms: float) -> EventFields:
        root_id = self.get_root_id(session)
        return EventFields(
            session=root_id, at=parse_timestamp_ms(timestamp_ms), thread="" if root_id == session else session, offset=0
        )

    def _make_key_prefix(self, message: Message, location: EventFields) -> str:
        return f"{message.time.created}/{'' if self.has_subagent_copies else location['thread']}"

    def _get_cost_usd(self, session: str, message: Message) -> Decimal | None:
        """Return the cost of `message`. It is 0 for a copy without one, so that the ledger keeps the original's."""
        session_record = self.find_session(session) if self.has_subagent_copies else None
        is_copy = session_record and message.time.created < session_record.time.created
        return parse_cost_usd(message.cost) or (Decimal(0) if is_copy else None)

    def parse_session(self, session: Session) -> Iterator[Event]:
        location = self.build_location(session.parent or session.id, session.time.created) | {"thread": ""}
        is_root = not session.parent
        title = session.title if is_root and not (session.title or "").startswith(_PLACEHOLDER_TITLE_PREFIX) else None
        yield events.SessionInfo(
            **location, opened=is_root, cwd=session.directory, version=session.version, title=title
        )

    def parse_message(self, session: str, message: Message) -> Iterator[Event]:
        if message.role != "assistant":
            return
        created_ms = message.time.created
        location = self.build_location(session, created_ms)
        if isinstance(message.path, MessagePaths) and not (
            (session_record := self.find_session(session)) and session_record.directory
        ):
            yield events.SessionInfo(**location, cwd=message.path.cwd)
        if message.tokens and (usage := _build_usage(message.tokens, message.provider or "")).total:
            key = "/".join(map(str, (created_ms, message.model, *usage.counts[:4])))
            model = build_model_id(message.provider, message.model or "")
            yield events.Request(
                **location, key=key, model=model, usage=usage, reported_usd=self._get_cost_usd(session, message)
            )
        if message.error:
            event_class = events.Interruption if message.error.name == "MessageAbortedError" else events.Failure
            location = self.build_location(session, message.time.completed or created_ms)
            yield event_class(
                **location, key=self._make_key_prefix(message, location), text=Body(message.error.get_message())
            )

    def parse_part(self, session: str, message: Message, part: Part) -> Iterator[Event]:
        if part.type == "tool" and part.state:
            yield from self._parse_tool_part(session, message, part, part.state)
            return
        is_prompt = part.type == "text" and message.role == "user" and not part.synthetic
        if not (self.include_detail or is_prompt or part.type in ("compaction", "retry")):
            return
        location = self.build_location(session, (part.time and part.time.start) or message.time.created)
        key, text = f"{self._make_key_prefix(message, location)}/{zlib.crc32(part.text)}", Body(part.text)
        if is_prompt:
            yield events.Prompt(**location, key=key, text=text)
        elif part.type == "compaction":
            yield events.Compaction(**location, key=key, text=text)
        elif part.type == "retry":
            reason = part.error.get_message() if isinstance(part.error, Error) else part.error
            yield events.Failure(**location, key=f"{key}/{part.attempt}", text=Body(reason))
        elif part.type == "reasoning":
            yield events.Reasoning(**location, key=key, text=text)
        elif part.type == "file":
            yield events.Context(**location, key=key, label="attachment", text=Body(part.filename))
        elif part.type != "text":
            if not part.type.startswith("step-"):
                yield events.Other(**location, key=key, type=part.type)
        elif part.synthetic or bytes(message.summary) == b"true":
            label = "client message" if part.synthetic else "compaction summary"
            yield events.Context(**location, key=key, label=label, text=text)
        else:
            yield events.Reply(**location, key=key, text=text)

    def _parse_tool_part(self, session: str, message: Message, part: Part, state: State) -> Iterator[Event]:
        if state.status == "pending":  # the arguments are still being streamed
            return
        time_span, metadata = state.time or TimeSpan(), state.metadata or Metadata()
        start_ms = time_span.start or message.time.created
        location = self.build_location(session, start_ms)
        key = get_call_key(part.call) or f"{self._make_key_prefix(message, location)}/{part.call}"
        yield events.ToolCall(**location, key=key, name=part.tool or "unknown", input=Body(state.input))
        thread = metadata.session_id or metadata.session_id_v2
        if self.include_detail and part.tool in ("task", "subagent") and isinstance(thread, str):
            yield events.Subagent(**location | {"thread": thread}, key=key, description=state.title or "")
        if state.status == "running":
            return
        end_ms = max(time_span.end or start_ms, start_ms)
        duration_ms = None if time_span.end is None else round(end_ms - start_ms)
        location["at"] = parse_timestamp_ms(end_ms)
        output = Body(state.error if state.status == "error" else state.output)
        status = _classify_failure(output) if state.status == "error" else "error" if metadata.exit else "success"
        yield events.ToolResult(**location, key=key, status=status, output=output, duration_ms=duration_ms)
        if self.include_detail and status == "success":
            yield from _parse_file_edits(part.tool, state, metadata, key, location)


def _build_usage(tokens: Tokens, provider: str) -> Usage:
    """Return `tokens` as usage, with reasoning tokens included in the output.

    Whether `tokens.output` already includes them depends on the version and `provider`, and is inferred from the total.
    """
    uncached_input, output_tokens, reasoning_tokens = tokens.input or 0, tokens.output or 0, tokens.reasoning or 0
    cache_read, cache_write = tokens.cache.read or 0, tokens.cache.write or 0
    unexplained_tokens = (
        tokens.total - uncached_input - output_tokens - cache_read - cache_write if tokens.total else None
    )
    is_reasoning_separate = (
        unexplained_tokens == reasoning_tokens
        if unexplained_tokens in (0, reasoning_tokens)
        else reasoning_tokens > output_tokens or provider.startswith("google")
    )
    return Usage(
        input=max(uncached_input, 0),
        output=max(output_tokens + reasoning_tokens * is_reasoning_separate, 0),
        cache_read=cache_read,
        cache_write=cache_write,
    )


def _classify_failure(output: Body) -> Status:
    text = str(output.value(100)).removeprefix("Error: ")
    if text.startswith(_DECLINED_PREFIXES):
        return "declined"
    return "blocked" if text.startswith(_BLOCKED_PREFIX) else "error"


def _parse_file_edits(
    tool_name: str | None, state: State, metadata: Metadata, key: str, location: EventFields
) -> Iterator[Event]:
    if tool_name in ("apply_patch", "patch", "edit") and isinstance(files := decode_json(metadata.files), list):
        for file in files:
            if isinstance(file, dict):
                path, diff = str(file.get("filePath") or file.get("file")), Body(file.get("patch") or file.get("diff"))
                action = _EDIT_ACTIONS.get(str(file.get("type") or file.get("status")))
                yield events.FileEdit(**location, key=key, path=path, action=action or "edit", diff=diff)
    elif tool_name in ("edit", "write") and isinstance(tool_input := decode_json(state.input), dict):
        diff = Body(metadata.diff) if len(metadata.diff) else Body(tool_input.get("content"), build_new_file_diff)
        path = str(tool_input.get("filePath") or tool_input.get("path"))
        is_new_file = metadata.exists is False or b'"Created file' in bytes(memoryview(state.output)[:64])
        yield events.FileEdit(**location, key=key, path=path, action="create" if is_new_file else "edit", diff=diff)
