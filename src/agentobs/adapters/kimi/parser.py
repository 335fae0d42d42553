"""Parser that converts the records of a Kimi Code wire log to canonical events.

A fork copies records unchanged, so the copies have the same keys.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from agentobs import events
from agentobs.adapters.fields import get_call_key, parse_timestamp_ms
from agentobs.adapters.file_edits import PendingEdits
from agentobs.adapters.kimi.records import CallResult, LoopEvent, Message, Origin, Record
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, Event, decode_json
from agentobs.usage import Usage

_MAX_UNRESOLVED_REQUESTS = 16


class WireParser:
    """Incremental parser of the log of `thread` in `session`.

    `state` is the cursor's state, which stores what the next read of the same file needs.
    """

    def __init__(self, session: str, thread: str, state: dict[str, Any], include_detail: bool) -> None:
        self.session = session
        self.thread = thread
        self.state = state
        self.include_detail = include_detail
        self.pending_edits = PendingEdits()
        self.models_by_alias: dict[str, str] = state.setdefault("models", {})
        # Each item is the alias, timestamp, offset and token counts of a request whose model is not known yet.
        self.unresolved_requests: list[list[Any]] = state.setdefault("unresolved", [])

    def parse_record(self, record: Record, offset: int) -> Iterator[Event]:
        timestamp_ms = record.time or record.created_at
        location, key = self._build_location(timestamp_ms, offset), f"{timestamp_ms}/{self.thread}"
        match record.type:
            case "context.append_loop_event" if record.event:
                yield from self._parse_loop_event(record.event, location)
            case "usage.record" if record.usage:
                yield from self._parse_usage(str(record.model or ""), timestamp_ms, offset, record.usage.to_counts())
            case "llm.request" if record.model_alias and isinstance(record.model, str):
                self.models_by_alias[record.model_alias] = record.model
            case "metadata" | "forked" if timestamp_ms and not self.thread:
                self.state.setdefault("started", timestamp_ms)
                yield events.SessionInfo(**location, opened=True)
            case "turn.prompt" | "turn.steer" if self.thread or _is_from_user(record.origin):
                yield events.Prompt(**location, key=key, text=Body(record.input, _extract_text))
            case "context.apply_compaction":
                yield events.Compaction(**location, key=key, text=Body(record.summary))
            case "turn.ended":
                yield from self._resolve_requests()
                if record.reason == "cancelled":
                    yield events.Interruption(**location, key=key)
                elif record.reason == "failed":
                    yield events.Failure(**location, key=key, text=Body(record.error, _extract_text))
            case _ if self.include_detail:
                yield self._parse_detail(record, key, location)

    def _build_location(self, timestamp_ms: float | None, offset: int) -> EventFields:
        return EventFields(session=self.session, at=parse_timestamp_ms(timestamp_ms), thread=self.thread, offset=offset)

    def _parse_detail(self, record: Record, key: str, location: EventFields) -> Event:
        if record.type == "subagent.spawned" and record.subagent_id:
            call_key = get_call_key(record.parent_tool_call_id or "") or ""
            location = location | {"thread": record.subagent_id}
            return events.Subagent(**location, key=call_key, description=record.description or "")
        if record.type == "profile.bind" and len(record.system_prompt):
            return events.Context(**location, key=key, label="system prompt", text=Body(record.system_prompt))
        message = record.message
        if isinstance(message, Message) and message.origin and message.origin.kind == "injection":
            label = (message.origin.variant or "client message").replace("_", " ")
            return events.Context(**location, key=key, label=label, text=Body(message.content, _extract_text))
        return events.Other(**location, key=key, type=record.type)

    def _parse_loop_event(self, event: LoopEvent, location: EventFields) -> Iterator[Event]:
        if event.type == "tool.call":
            key = get_call_key(event.tool_call_id) or event.uuid
            yield (call := events.ToolCall(**location, key=key, name=event.name, input=Body(event.args)))
            if self.include_detail:
                self.pending_edits.add_call(call)
        elif event.type == "tool.result":
            key, result = get_call_key(event.tool_call_id) or event.parent_uuid, event.result or CallResult()
            yield events.ToolResult(
                **location,
                key=key,
                status="error" if result.is_error else "success",
                output=Body(result.output, _extract_text),
                duration_ms=None if result.duration_ms is None else round(result.duration_ms),
            )
            if not result.is_error:
                yield from self.pending_edits.pop_edits(key, location)
        elif event.type == "step.end":
            if (alias := self.state.pop("alias", None)) is not None and event.model:
                self.models_by_alias[alias] = event.model
            yield from self._resolve_requests()
        elif self.include_detail and (part := event.part):
            event_class, text = (events.Reasoning, part.think) if part.type == "think" else (events.Reply, part.text)
            yield event_class(**location, key=event.uuid, text=Body(text))

    def _parse_usage(
        self, alias: str, timestamp_ms: float | None, offset: int, token_counts: list[int]
    ) -> Iterator[Event]:
        """Yield the request for a usage record, which names its model only by the user's `alias`.

        The end of the step names the model. Until then the request has the quality `floor`, so that budgets count it
        at once and the ledger still prefers the later record with the same key.
        """
        if not timestamp_ms:
            raise ValueError("record.time is missing from a record with usage")
        if not any(token_counts):
            return
        self.state["alias"] = alias
        if not (is_resolved := alias in self.models_by_alias):
            self.unresolved_requests.append([alias, timestamp_ms, offset, token_counts])
            del self.unresolved_requests[:-_MAX_UNRESOLVED_REQUESTS]
        yield self._build_request(alias, timestamp_ms, offset, token_counts, "exact" if is_resolved else "floor")

    def _resolve_requests(self) -> Iterator[Event]:
        while self.unresolved_requests:
            yield self._build_request(*self.unresolved_requests.pop())

    def _build_request(
        self, alias: str, timestamp_ms: float, offset: int, token_counts: list[int], quality: events.Quality = "exact"
    ) -> Event:
        return events.Request(
            **self._build_location(timestamp_ms, offset),
            key="/".join(map(str, (timestamp_ms, *token_counts))),
            model=self.models_by_alias.get(alias) or alias.rpartition("/")[2],
            usage=Usage.of(*token_counts, 0, 0),
            quality=quality,
        )


def _is_from_user(origin: Origin | str | None) -> bool:
    return not isinstance(origin, Origin) or origin.kind == "user" or origin.trigger == "user-slash"


def _extract_text(raw: msgspec.Raw) -> object:
    """Return the text of `raw`, which is a string, a list of content parts or an error object."""
    value = decode_json(raw)
    if isinstance(value, list):
        return "\n".join(part.get("text", f"[{part.get('type')}]") for part in value)
    return value.get("message") if isinstance(value, dict) else value
