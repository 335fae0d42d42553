"""Parser of the `<id>.messages.json` files written by Cline's CLI and SDK."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Raw

from agentobs import events
from agentobs.adapters import editors
from agentobs.adapters.claude.parser import make_call_key
from agentobs.adapters.claude.records import Block
from agentobs.adapters.cline.records import (
    MANIFEST_DECODER,
    MESSAGE_DECODER,
    RESULTS_DECODER,
    SESSION_DECODER,
    Manifest,
    Message,
    Metrics,
    OperationResult,
)
from agentobs.adapters.coercion import parse_timestamp
from agentobs.adapters.fields import build_usage, parse_cost_usd, parse_timestamp_ms
from agentobs.adapters.file_edits import PendingEdits
from agentobs.adapters.json_document import Checkpoint, decode_record, read_document
from agentobs.adapters.transcripts import EventFields
from agentobs.events import BadRecord, Body, Event, Status, decode_json

SUFFIX = ".messages.json"
REVISION = 1  # part of each checkpoint, so that a new revision parses every message again

_USER_INPUT_TAG_PATTERN = re.compile(r"\A<user_input\b[^>]*>|</user_input>\Z")
_FAILURE_PATTERN = re.compile(rb'"success\\?":\s*false')
_DECLINED_PATTERN = re.compile(
    rb"(?i)(?:user (?:denied|rejected)|(?:denied|rejected) by (?:the )?user|was not approved)"
)


def get_manifest_path(path: str) -> Path:
    return Path(path.removesuffix(SUFFIX) + ".json")


def read_events(path: str, state: dict[str, Any], include_detail: bool) -> Iterator[Event | BadRecord]:
    bad_records: list[BadRecord] = []
    session_file = read_document(path, SESSION_DECODER, bad_records)
    yield from bad_records
    if isinstance(session_file, BadRecord):
        yield session_file
        return
    manifest = editors.read_sidecar(get_manifest_path(path), MANIFEST_DECODER) or Manifest()
    file_session = session = session_file.session_id or get_manifest_path(path).stem
    if is_subagent := session_file.agent not in (None, "lead"):  # its id is `<lead id>__<subagent id>`
        session = manifest.parent_session_id or (
            file_session.partition("__")[0] if "__" in file_session else Path(path).parent.name
        )
    if not session_file.messages:
        yield editors.build_skipped_event(session, "empty session")
        return

    def iter_messages(start_index: int) -> Iterator[tuple[int, Message | BadRecord]]:
        for index in range(start_index, len(session_file.messages)):
            yield index, decode_record(bytes(session_file.messages[index]), MESSAGE_DECODER, f"message {index + 1}")

    first_timestamp_ms = next(
        (message.ts for _, message in iter_messages(0) if isinstance(message, Message) and message.ts), None
    )
    thread = get_manifest_path(path).stem if is_subagent else ""
    location = EventFields(
        session=session,
        at=parse_timestamp(manifest.started_at) or parse_timestamp_ms(first_timestamp_ms),
        thread=thread,
        offset=0,
    )
    if not is_subagent:
        title = manifest.metadata and manifest.metadata.title
        yield events.SessionInfo(**location, opened=bool(location["at"]), cwd=manifest.cwd, title=title or None)
    elif include_detail:
        yield events.Subagent(**location)
    if include_detail and len(session_file.system_prompt):
        yield events.Context(**location, label="system prompt", text=Body(session_file.system_prompt))
    parser = _MessageParser(location, manifest.model or "", include_detail)
    checkpoint = Checkpoint(
        session_file.messages, {} if include_detail else state, (file_session, location, manifest.model, REVISION)
    )
    if checkpoint.start_index:
        parser.timestamp_ms, parser.model = checkpoint.parser_state
    for index, message in iter_messages(checkpoint.start_index):
        if not parser.reply_keys:
            checkpoint.save_position(index, (parser.timestamp_ms, parser.model))
        yield from (
            [message] if isinstance(message, BadRecord) else parser.parse_message(message, f"{file_session}/{index}")
        )
    if manifest.ended_at:
        yield from parser.flush_turn()
    if manifest.status in ("cancelled", "failed"):
        event_class = events.Interruption if manifest.status == "cancelled" else events.Failure
        yield event_class(
            **parser.location,
            key=f"{file_session}/{len(session_file.messages)}",
            text=Body(f"The session ended as {manifest.status}."),
        )


def _has_failed_operation(content: Raw | bytes) -> bool:
    """Return whether an operation in a tool's result `content` failed. `content` may be JSON inside a string."""
    if not _FAILURE_PATTERN.search(content):
        return False
    results = decode_record(bytes(content), RESULTS_DECODER, "")
    if isinstance(results, str):
        return _has_failed_operation(results.encode(errors="replace"))
    return any(
        isinstance(result, OperationResult) and result.success is False
        for result in (results if isinstance(results, list) else [results])
    )


class _MessageParser:
    def __init__(self, location: EventFields, model: str, include_detail: bool) -> None:
        self.location = location
        self.timestamp_ms: float | None = None  # the latest message timestamp
        self.model = model
        self.include_detail = include_detail
        self.reply_keys: list[str] = []  # keys of the assistant messages in the current turn
        self.pending_edits = PendingEdits()

    def parse_message(self, message: Message, fallback_id: str) -> Iterator[Event]:
        key = (
            f"{message.id}/{message.ts:.0f}"
            if message.ts
            else f"{self.location['session']}/{message.id or fallback_id}"
        )
        blocks = message.content if isinstance(message.content, list) else []
        texts = (str(decode_json(block.text) or "") for block in blocks if block.type == "text")
        is_prompt = message.role == "user" and not any(block.type == "tool_result" for block in blocks)
        if is_prompt:
            yield from self.flush_turn()
        self.timestamp_ms = message.ts or self.timestamp_ms
        location = self.location = self.location | {"at": parse_timestamp_ms(self.timestamp_ms) or self.location["at"]}
        if is_prompt:
            text = message.content if isinstance(message.content, str) else "\n".join(texts)
            is_summary = "compaction" in str((message.metadata or {}).get("kind"))
            event_class = events.Compaction if is_summary else events.Prompt
            yield event_class(**location, key=key, text=Body(_USER_INPUT_TAG_PATTERN.sub("", text.strip()).strip()))
            return
        for block in blocks:
            yield from self._parse_block(block, key, message.role)
        if message.role == "assistant":
            if self.include_detail and isinstance(message.content, str):
                yield events.Reply(**location, key=key, text=Body(message.content))
            self.model = (message.model_info and message.model_info.id) or self.model
            self.reply_keys.append(key)
            if message.metrics:
                yield self._build_request(message.metrics)

    def flush_turn(self) -> Iterator[Event]:
        if self.reply_keys:
            yield self._build_request(Metrics())

    def _build_request(self, metrics: Metrics) -> events.Request:
        """Return the request for the current turn from `metrics`.

        The last message of a turn has the counts of the whole turn, and its input count includes cached tokens.
        """
        cache_read, cache_write = metrics.cache_read_tokens or 0, metrics.cache_write_tokens or 0
        prompt_tokens = metrics.input_tokens or 0
        usage = build_usage(prompt_tokens, metrics.output_tokens or 0, cache_read, cache_write)
        is_input_incomplete = prompt_tokens < cache_read + cache_write
        reply_keys, self.reply_keys = self.reply_keys, []
        return events.Request(
            **self.location,
            key=reply_keys[-1],
            model=self.model,
            usage=usage,
            quality="unrecorded" if not usage.total else "floor" if is_input_incomplete else "exact",
            is_sum=len(reply_keys) > 1,
            count=len(reply_keys),
            reported_usd=parse_cost_usd(metrics.cost),
            trust_reported=True,
        )

    def _parse_block(self, block: Block, key: str, role: str) -> Iterator[Event]:
        location = self.location
        if block.type == "tool_use":
            key = make_call_key(location["thread"] or location["session"], block.id)
            yield (call := events.ToolCall(**location, key=key, name=block.name, input=Body(block.input)))
            if self.include_detail:
                self.pending_edits.add_call(call)
        elif block.type == "tool_result":
            key = make_call_key(location["thread"] or location["session"], block.tool_use_id)
            status: Status = "success"
            if block.is_error or _has_failed_operation(block.content):
                status = "declined" if _DECLINED_PATTERN.search(bytes(block.content)[:200]) else "error"
            yield events.ToolResult(**location, key=key, status=status, output=Body(block.content))
            if status == "success":
                yield from self.pending_edits.pop_edits(key, location)
        elif not self.include_detail:
            return
        elif block.type == "thinking":
            yield events.Reasoning(**location, key=key, text=Body(block.thinking))
        elif block.type == "text" and role == "assistant":
            yield events.Reply(**location, key=key, text=Body(block.text))
        elif block.type == "text":
            yield events.Context(**location, key=key, label="client message", text=Body(block.text))
        else:
            yield events.Other(**location, key=key, type=block.type)
