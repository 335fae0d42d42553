"""Parser that converts the records of a Factory Droid transcript to canonical events.

A fork copies messages with their ids, so the copies have the same keys.
"""

from collections.abc import Callable, Iterator
from typing import Any

from agentobs import events
from agentobs._util import clock
from agentobs.adapters.claude.parser import extract_result_text, extract_text
from agentobs.adapters.claude.records import Block
from agentobs.adapters.droid.records import Message, Record, SessionSettings
from agentobs.adapters.fields import get_call_key, parse_timestamp_ms
from agentobs.adapters.file_edits import PendingEdits
from agentobs.adapters.running_totals import iter_slices
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, Event, Status

_DECLINED_PREFIXES = ("Error: Tool execution cancelled", "Tool execution cancelled")


def make_call_key(call_id: str, reply_id: str | None) -> str:
    """Return the ledger key of `call_id`. An id that a provider may reuse is prefixed with `reply_id`."""
    return get_call_key(call_id) or f"{reply_id}/{call_id}"


class TranscriptParser:
    """Incremental parser of the transcript of `file_session`, which is a thread of `session` if the two differ.

    `state` is the cursor's state, which stores what the next read of the same file needs.
    """

    def __init__(self, file_session: str, session: str, state: dict[str, Any], include_detail: bool) -> None:
        self.file_session = file_session
        self.session = session
        self.thread = "" if session == file_session else file_session
        self.state = state
        self.include_detail = include_detail
        self.pending_edits = PendingEdits()
        self.replies: list[tuple[int, str | None]] = []  # the timestamp and model alias of each new reply

    def parse_record(self, record: Record, offset: int) -> Iterator[Event]:
        state = self.state
        state["at"] = clock.to_valid_ms(record.timestamp, state.get("at", 0))
        location, key = self._build_location(state["at"], offset), record.id or f"{self.file_session}/{offset}"
        # The header has no timestamp, and a fork began after every message that it copied.
        if record.timestamp and not self.thread and ("started" not in state or state.get("copied_until")):
            state.setdefault("started", state["at"])
            yield events.SessionInfo(**location, opened=True)
        if record.type == "session_start":
            state["copied_until"] = record.forked_at_message_id
            if self.include_detail and self.thread:
                call_key = get_call_key(record.calling_tool_use_id or "") or ""
                yield events.Subagent(**location, key=call_key, description=record.title or "")
        elif record.type == "message" and record.message:
            yield from self._parse_message(record.message, key, location)
            if key == state.get("copied_until"):
                del state["copied_until"]
        elif record.type == "compaction_state":
            if record.summary_kind == "llm_summary":
                self._count_reply(None)
            yield events.Compaction(**location, key=key, text=Body(record.summary_text))
        elif record.type == "agent_turn_outcome" and record.reason in ("cancelled", "error"):
            event_class = events.Interruption if record.reason == "cancelled" else events.Failure
            yield event_class(**location, key=record.turn_id or key)
        elif self.include_detail:
            yield events.Other(**location, key=key, type=record.type)

    def parse_totals(self, settings: SessionSettings, resolve_model: Callable[[str], str]) -> Iterator[Event]:
        """Yield the increase of the totals in `settings`, distributed over the replies that were just parsed."""
        state = self.state
        if not (settings.token_usage and any(token_counts := settings.token_usage.to_counts())):
            return
        counters = [*token_counts, state.get("reply_count", 0), 0]
        origins = [
            (self._build_location(timestamp_ms, 0), resolve_model(alias or settings.model or ""))
            for timestamp_ms, alias in self.replies or [(state.get("at", 0), None)]
        ]
        yield from iter_slices(self.file_session, state.get("counters") or [0] * len(counters), counters, origins)
        state["counters"] = counters

    def _count_reply(self, model_alias: str | None) -> None:
        if not self.state.get("copied_until"):
            self.state["reply_count"] = self.state.get("reply_count", 0) + 1
            self.replies.append((self.state["at"], model_alias))

    def _build_location(self, timestamp_ms: int, offset: int) -> EventFields:
        return EventFields(session=self.session, at=parse_timestamp_ms(timestamp_ms), thread=self.thread, offset=offset)

    def _parse_message(self, message: Message, key: str, location: EventFields) -> Iterator[Event]:
        state, text = self.state, Body(message.content, extract_text)
        blocks = message.content if isinstance(message.content, list) else []
        if message.role == "assistant":
            state["reply"] = key
            self._count_reply(message.model_id)
            if self.include_detail and isinstance(message.content, str):
                yield events.Reply(**location, key=key, text=text)
            for block in blocks:
                yield from self._parse_reply_block(block, key, location)
        elif results := [block for block in blocks if block.type == "tool_result"]:
            for block in results:
                call_key = make_call_key(block.tool_use_id, state.get("reply"))
                output = Body(block.content, extract_result_text)
                yield events.ToolResult(**location, key=call_key, status=_get_status(block, output), output=output)
                if not block.is_error:
                    yield from self.pending_edits.pop_edits(call_key, location)
        elif message.visibility in (None, "both"):
            yield events.Prompt(**location, key=key, text=text)
        elif self.include_detail:
            yield events.Context(**location, key=key, label="client message", text=text)

    def _parse_reply_block(self, block: Block, key: str, location: EventFields) -> Iterator[Event]:
        if block.type == "tool_use":
            call_key = make_call_key(block.id, key)
            yield (call := events.ToolCall(**location, key=call_key, name=block.name, input=Body(block.input)))
            if self.include_detail:
                self.pending_edits.add_call(call)
        elif self.include_detail and block.type == "thinking":
            yield events.Reasoning(**location, key=key, text=Body(block.thinking))
        elif self.include_detail and block.type == "text":
            yield events.Reply(**location, key=key, text=Body(block.text))


def _get_status(block: Block, output: Body) -> Status:
    if not block.is_error:
        return "success"
    return "declined" if str(output.value(100)).startswith(_DECLINED_PREFIXES) else "error"
