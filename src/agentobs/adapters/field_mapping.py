"""Adapter that reads an agent's logs through the dotted paths of its sources.json entry."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import msgspec

from agentobs import events
from agentobs._util.clock import to_ms
from agentobs.adapters import coercion, jsonl
from agentobs.adapters.base import Adapter, Cursor
from agentobs.adapters.coercion import get_first_value
from agentobs.adapters.fields import compute_digest, parse_timestamp_ms
from agentobs.adapters.json_document import MAX_DOCUMENT_BYTES
from agentobs.adapters.transcripts import EventFields
from agentobs.events import BadRecord, Body, Event
from agentobs.redaction import summarise
from agentobs.usage import Usage
lazy from agentobs.adapters.sources_file import SourceEntry

_JSON_DECODER = msgspec.json.Decoder(dict[str, Any] | list[Any])


@attrs.frozen(kw_only=True)
class FieldMapping:
    """Dotted paths for each event field; the first path that has a value is used."""

    input_tokens: tuple[str, ...] = ()
    output_tokens: tuple[str, ...] = ()
    cache_read_tokens: tuple[str, ...] = ()
    cache_write_tokens: tuple[str, ...] = ()
    cost: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    timestamp: tuple[str, ...] = ()
    session_id: tuple[str, ...] = ()
    request_id: tuple[str, ...] = ()
    cwd: tuple[str, ...] = ()
    tool_name: tuple[str, ...] = ()
    tool_input: tuple[str, ...] = ()
    tool_call_id: tuple[str, ...] = ()
    tool_status: tuple[str, ...] = ()
    tool_error: tuple[str, ...] = ()
    tool_output: tuple[str, ...] = ()


class MappedAdapter(Adapter):
    max_depth = 3

    def __init__(self, agent: str, source: SourceEntry) -> None:
        self.id, self.label = agent, source.label or agent
        self.verified, self.caveat = source.status == "verified", source.note
        self.source = source
        self.mapping_digest = compute_digest(attrs.astuple(source.fields), source.input_includes_cache)

    def roots(self) -> list[Path]:
        return self.source.resolve_roots()

    def accepts(self, path: str) -> bool:
        return path.lower().endswith(self.source.file_suffix.lower().lstrip("*"))

    def sources(self) -> Iterator[str]:
        files = (os.path.realpath(root) for root in self.roots() if os.path.isfile(root))
        return iter(dict.fromkeys([*files, *super().sources()]))

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        for path in self.sources():
            if self.source.fields.session_id:
                if any(isinstance(event, Event) and event.session == session for event in self.events(path)):
                    yield path
            elif _derive_session_id(path) == session:
                yield path

    def expects_usage(self, path: str, cursor: Cursor) -> bool:
        fields = self.source.fields
        return bool(fields.input_tokens or fields.output_tokens or fields.cost)

    def stamp(self, path: str) -> tuple[int, int]:
        """Return the file version of `path`, offset by under 1 ms so that a changed mapping causes a new read."""
        modified_ns, size_bytes = super().stamp(path)
        return modified_ns + int(self.mapping_digest, 16) % 10**6, size_bytes

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        generation = cursor.state.get("generation", 0)
        document = _read_whole_document(path) if path.lower().endswith(".json") else None
        if document is not None or cursor.state.get("mapping", self.mapping_digest) != self.mapping_digest:
            cursor.offset, cursor.line, cursor.state = 0, 0, {}
        elif cursor.offset:
            jsonl.rewind_if_rewritten(path, cursor)
            generation += not cursor.offset
        cursor.state.update(mapping=self.mapping_digest, generation=generation)
        parser = _Parser(self.source, path, cursor.state)
        for offset, value in jsonl.records(path, cursor, _JSON_DECODER, limit) if document is None else [(0, document)]:
            if isinstance(value, BadRecord | jsonl.Mismatch):
                yield jsonl.to_bad_record(value)
                continue
            for index, record in enumerate(value if isinstance(value, list) else [value]):
                location = f"line {cursor.line + 1}" if document is None else f"record {index + 1}"
                yield from parser.parse_record(record, offset, location)


class _Parser:
    """Record parser in which a missing session, model or timestamp defaults to the last one seen in the file."""

    def __init__(self, source: SourceEntry, path: str, state: dict[str, Any]) -> None:
        self.fields = source.fields
        self.input_includes_cache = source.input_includes_cache
        self.path = path
        self.state = state
        state.setdefault("session", _derive_session_id(path))

    def parse_record(self, record: object, offset: int, location: str) -> Iterator[Event | BadRecord]:
        fields, state = self.fields, self.state
        state["session"] = coercion.parse_session_id(get_first_value(record, fields.session_id)) or state["session"]
        model = summarise(coercion.parse_text(get_first_value(record, fields.model)))
        state["model"] = model or state.get("model", "")
        raw_timestamp = get_first_value(record, fields.timestamp)
        if timestamp := coercion.parse_timestamp(raw_timestamp):
            state["at"] = to_ms(timestamp)
        elif raw_timestamp is not None:
            yield BadRecord(location, "an invalid timestamp, so the previous one was used")
        event_fields = EventFields(
            session=state["session"], at=parse_timestamp_ms(state.get("at")), thread="", offset=offset
        )
        key = coercion.build_record_key(record, raw_timestamp, self.path, state)
        parsed_events: list[Event | BadRecord] = [*self._parse_call(record, key, event_fields)]
        parsed_events += self._parse_request(record, key, event_fields, location)
        cwd = coercion.parse_text(get_first_value(record, fields.cwd))
        if cwd and state.get("placed") != event_fields["session"]:
            state["placed"] = event_fields["session"]
            parsed_events.append(events.SessionInfo(**event_fields, cwd=cwd))
        yield from parsed_events or [events.Other(**event_fields, type="record")]

    def _parse_request(
        self, record: object, key: str, event_fields: EventFields, location: str
    ) -> Iterator[Event | BadRecord]:
        fields = self.fields
        token_paths = fields.input_tokens, fields.output_tokens, fields.cache_read_tokens, fields.cache_write_tokens
        token_counts, error_message = coercion.parse_counts(get_first_value(record, paths) for paths in token_paths)
        if error_message:
            yield BadRecord(location, error_message)
        try:
            cost_usd = coercion.parse_number(get_first_value(record, fields.cost), 10**6)
        except ValueError as error:
            cost_usd = None
            yield BadRecord(location, f"{error}, so the request is counted without it")
        has_token_counts = token_counts != [None] * len(token_counts)
        if not (has_token_counts or error_message) and cost_usd is None:
            return
        input_tokens, output_tokens, cache_read_tokens, cache_write_tokens = (
            token_count or 0 for token_count in token_counts
        )
        if self.input_includes_cache:
            input_tokens = max(input_tokens - cache_read_tokens - cache_write_tokens, 0)
        if request_id := coercion.parse_text(get_first_value(record, fields.request_id)):
            key = f"{event_fields['session']}/{request_id}"
        yield events.Request(
            **event_fields,
            key=key,
            model=self.state["model"],
            usage=Usage.of(input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, 0, 0),
            quality=coercion.get_quality(token_counts, is_complete=has_token_counts and not error_message),
            reported_usd=cost_usd or None,
            trust_reported=True,
        )

    def _parse_call(self, record: object, key: str, event_fields: EventFields) -> Iterator[Event]:
        fields = self.fields
        tool_name = coercion.parse_text(get_first_value(record, fields.tool_name))
        if call_id := coercion.parse_text(get_first_value(record, fields.tool_call_id)):
            key = f"{event_fields['session']}/{call_id}"
        if tool_name:
            yield events.ToolCall(
                **event_fields, key=key, name=tool_name, input=Body(get_first_value(record, fields.tool_input))
            )
        error, output = get_first_value(record, fields.tool_error), get_first_value(record, fields.tool_output)
        status = coercion.parse_status(get_first_value(record, fields.tool_status), error)
        if (tool_name or call_id) and (status or output is not None or error is not None):
            result_body = Body(output if output is not None else error or None)
            yield events.ToolResult(**event_fields, key=key, status=status or "success", output=result_body)


def _derive_session_id(path: str) -> str:
    return f"{Path(path).stem}-{compute_digest(path)[:8]}"


def _read_whole_document(path: str) -> dict[str, Any] | list[Any] | None:
    """Decode `path` as one JSON value, or return `None` if the `.json` file actually contains JSON Lines."""
    if os.path.getsize(path) > MAX_DOCUMENT_BYTES:
        return None
    try:
        value: dict[str, Any] | list[Any] = _JSON_DECODER.decode(Path(path).read_text("utf-8-sig", errors="replace"))
    except ValueError, RecursionError:
        return None
    return value
