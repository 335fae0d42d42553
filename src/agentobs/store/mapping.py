"""The mapping from events to ledger rows, which redacts all text."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
lazy import hashlib

import msgspec

from agentobs import events
from agentobs._util import clock
from agentobs._util.projects import find_project_root
from agentobs.events import Body, Event
from agentobs.redaction import PREFIX, redact, summarise
from agentobs.redaction.redactor import Redactor
from agentobs.redaction.results import mask_call
from agentobs.redaction.settings import get_user_redactor
from agentobs.store.rows import UNTIERED, Batch, CallRow, LimitRow, NoteRow, RequestRow, SessionRow, get_prompt_band
lazy from agentobs.pricing.model_ids import to_vendor_model_id  # hooks that store no request skip this import

MAX_SUMMARY_CHARS = 500
MAX_IMPORTED_SUCCESS_CHARS = 160  # successful outputs are most of a history's size, and a short prefix identifies them

type TimedEvent[EventT: Event] = tuple[EventT, str, int]
"""An event, its session key and its time in milliseconds."""

_NOTE_KINDS: dict[type[Event], str] = {
    events.Prompt: "prompt",
    events.Failure: "failure",
    events.Interruption: "interruption",
    events.Compaction: "compaction",
}
_STORED_EVENT_TYPES = {
    events.SessionInfo,
    events.Request,
    events.ToolCall,
    events.ToolResult,
    events.RateLimit,
    *_NOTE_KINDS,
}
_PLACEHOLDER_PATTERN = re.compile(r"\[REDACTED\]#[0-9a-f]{12}")
_make_row: Any = tuple.__new__  # three times as fast as a named tuple's constructor; takes every field, in order


@functools.lru_cache(maxsize=4096)
def redact_identifier(name: str) -> str:
    """Return `name` redacted for storage. A hash suffix keeps different names distinct after redaction."""
    redacted_name = summarise(name)
    return name if redacted_name == name else _append_hash(name, redacted_name)


@functools.lru_cache(maxsize=4096)
def redact_label(name: str, value: str) -> str:
    """Return the `value` of the label `name` redacted for storage. The function is idempotent.

    Under a `name` such as `api_key`, every value is treated as a secret.
    """
    is_plain = summarise(value) == value and value in redact({name: value}).values()
    return value if is_plain or _PLACEHOLDER_PATTERN.fullmatch(value) else _append_hash(value, "[REDACTED]")


@functools.lru_cache(maxsize=1024)
def _normalize_model_name(model: str) -> str:
    return redact_identifier(to_vendor_model_id(model))


def _append_hash(text: str, redacted_text: str) -> str:
    return f"{redacted_text}#{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}"


def build_session_key(agent: str, session_id: str) -> str:
    """Return the ledger key of the session `session_id` of `agent`."""
    return f"{agent}:{redact_identifier(session_id)}"


def serialize_labels(labels: Mapping[str, str] | None) -> str | None:
    """Return `labels` as a redacted JSON object, or `None` if there are none."""
    if not labels:
        return None
    return json.dumps(
        {redact_identifier(name): redact_label(name, value) for name, value in labels.items()}, sort_keys=True
    )


class RowMapper:
    """Mapper of the events of one `agent` to batches of rows.

    An event with no timestamp takes the previous event's, or else `default_timestamp_ms`. With `session`, every event
    is assigned to that session, whichever one it names. Events are grouped by type and each type is mapped in its own
    loop, which takes a third less time than mapping them in order. `redactor` defaults to the user's.
    """

    def __init__(
        self,
        agent: str,
        default_timestamp_ms: int = 0,
        session: SessionRow | None = None,
        redactor: Redactor | None = None,
    ) -> None:
        self.agent = agent
        self._fixed_redactor = redactor
        self._fixed_session = session
        self._last_timestamp_ms = default_timestamp_ms
        self._events: list[Event] = []

    @property
    def _redactor(self) -> Redactor:
        """The redactor, which is resolved on use so that invalid settings do not affect events without text."""
        return self._fixed_redactor or get_user_redactor()

    def add_events(self, *new_events: Event) -> None:
        """Add `new_events` to the next batch."""
        self._events += new_events

    def _group_events(self) -> tuple[dict[type[Event], list[TimedEvent[Any]]], dict[str, list[int]]]:
        """Return the pending events that are stored, grouped by type, and the timestamps of each session."""
        events_by_type: dict[type[Event], list[TimedEvent[Any]]] = defaultdict(list)
        timestamps_by_session: dict[str, list[int]] = {}
        timestamp_ms, previous_time = self._last_timestamp_ms, None
        session_id, session_key, session_timestamps = None, "", list[int]()
        for event in self._events:
            if (event_type := type(event)) not in _STORED_EVENT_TYPES:
                continue
            if event.session != session_id:
                session_id = event.session
                session_key = (
                    self._fixed_session.key if self._fixed_session else build_session_key(self.agent, session_id)
                )
                previous_time, session_timestamps = None, timestamps_by_session.setdefault(session_key, [])
            identifiers = event.key + event.thread
            if not identifiers.isprintable() or len(identifiers) > MAX_SUMMARY_CHARS:  # PostgreSQL would reject it
                event = msgspec.structs.replace(
                    event, key=redact_identifier(event.key), thread=redact_identifier(event.thread)
                )
            if (event_time := event.at) is None:
                if event_type is not events.SessionInfo:
                    session_timestamps.append(timestamp_ms)
            elif event_time is not previous_time:
                session_timestamps.append(timestamp_ms := clock.to_valid_ms(previous_time := event_time, timestamp_ms))
            events_by_type[event_type].append((event, session_key, timestamp_ms))
        self._last_timestamp_ms, self._events = timestamp_ms, []
        return events_by_type, timestamps_by_session

    def build_batch(self) -> Batch:
        """Return the rows for the events added since the previous batch."""
        batch, key_prefix, fixed_session = Batch(), f"{self.agent}:", self._fixed_session
        events_by_type, timestamps_by_session = self._group_events()
        for event_type, timed_events in events_by_type.items():
            if event_type is events.Request:
                batch.requests = build_request_rows(key_prefix, timed_events)
            elif event_type is events.SessionInfo:
                batch.sessions = [
                    _build_session_row(self.agent, self._redactor, *timed_event) for timed_event in timed_events
                ]
            elif event_type is events.RateLimit:
                batch.limits = [_build_limit_row(self.agent, event, time_ms) for event, _, time_ms in timed_events]
            elif note_kind := _NOTE_KINDS.get(event_type):
                batch.notes += _build_note_rows(key_prefix, note_kind, timed_events, self._redactor)
        if events.ToolCall in events_by_type or events.ToolResult in events_by_type:
            calls, results = events_by_type.get(events.ToolCall, []), events_by_type.get(events.ToolResult, [])
            max_success_chars = MAX_SUMMARY_CHARS if fixed_session else MAX_IMPORTED_SUCCESS_CHARS
            batch.calls = _build_call_rows(key_prefix, calls, results, max_success_chars, self._redactor)
        if fixed_session:
            timestamps_ms = timestamps_by_session.get(fixed_session.key) or [self._last_timestamp_ms]
            # Rounded down to the second, so that a burst of calls does not rewrite the row each time.
            first_ms, last_ms = min(timestamps_ms) // 1000 * 1000, max(timestamps_ms) // 1000 * 1000
            batch.sessions.append(fixed_session._replace(first_at=first_ms, last_at=last_ms))
        else:
            batch.sessions += (
                SessionRow(key, self.agent, first_at=min(timestamps_ms), last_at=max(timestamps_ms))
                for key, timestamps_ms in timestamps_by_session.items()
                if timestamps_ms
            )
        return batch


def _build_note_rows(
    key_prefix: str, kind: str, timed_events: list[TimedEvent[Any]], redactor: Redactor
) -> list[NoteRow]:
    bodies = [event.text for event, _, _ in timed_events]
    texts, _ = _summarize_bodies(bodies, [MAX_SUMMARY_CHARS] * len(bodies), redactor)
    return [
        NoteRow(f"{key_prefix}{event.key}:{kind}", session_key, event.thread, timestamp_ms, kind, text)
        for (event, session_key, timestamp_ms), text in zip(timed_events, texts, strict=True)
    ]


def _build_session_row(
    agent: str, redactor: Redactor, event: events.SessionInfo, session_key: str, timestamp_ms: int
) -> SessionRow:
    cwd = event.cwd and redact_identifier(event.cwd)
    return SessionRow(
        session_key,
        agent,
        opened_at=timestamp_ms if event.opened else None,
        placed_at=timestamp_ms if cwd else None,
        cwd=cwd,
        project=cwd and find_project_root(cwd),
        branch=event.branch and redact_identifier(event.branch),
        version=event.version and redact_identifier(event.version),
        title=event.title and redactor.summarise(event.title),
        parent=event.parent and build_session_key(agent, event.parent),
        labels=serialize_labels(event.labels),
        exit_code=event.exit_code if abs(event.exit_code or 0) < 2**32 else None,
        fidelity=event.fidelity,
    )


def build_request_rows(key_prefix: str, timed_events: list[TimedEvent[events.Request]]) -> list[RequestRow]:
    """Return the rows for `timed_events`, with keys under `key_prefix`. Consecutive records of a request are merged."""
    rows: list[RequestRow] = []
    previous_key = None
    for event, session_key, timestamp_ms in timed_events:
        usage, reported_usd = event.usage, event.reported_usd
        uncached_input, output, cache_read, cache_write, cache_write_1h, web_searches = usage.counts
        values = (
            key_prefix + event.key,
            session_key,
            event.thread,
            timestamp_ms,
            _normalize_model_name(event.model),
            event.tier,
            UNTIERED if event.is_sum else get_prompt_band(uncached_input + cache_read + cache_write + cache_write_1h),
            "tokens" if reported_usd is None else "reported" if event.trust_reported else "both",
            event.quality,
            event.count,
            uncached_input,
            output,
            cache_read,
            cache_write,
            cache_write_1h,
            web_searches,
            round(reported_usd * 10**9) if reported_usd else 0,
        )
        if event.key == previous_key and rows[-1].session == session_key:
            rows[-1] = rows[-1].merge_with(_make_row(RequestRow, values + usage.detail_counts))
        else:
            rows.append(_make_row(RequestRow, values + usage.detail_counts))
        previous_key = event.key
    return rows


def _build_call_rows(
    key_prefix: str,
    calls: list[TimedEvent[events.ToolCall]],
    results: list[TimedEvent[events.ToolResult]],
    max_success_chars: int,
    redactor: Redactor,
) -> list[CallRow]:
    """Return a row for each of `results`, merged with its call if that is in `calls`, and one for each other call."""
    bodies = [call.input for call, _, _ in calls] + [result.output for result, _, _ in results]
    char_limits = [MAX_SUMMARY_CHARS] * len(calls)
    char_limits += [max_success_chars if result.status == "success" else MAX_SUMMARY_CHARS for result, _, _ in results]
    texts, sizes = _summarize_bodies(bodies, char_limits, redactor)
    rows, unmatched_indexes = list[CallRow](), dict[tuple[str, str], int]()
    for index, (call, session_key, _) in enumerate(calls):
        unmatched_indexes.setdefault((session_key, call.key), index)
    for index, (result, session_key, ended_ms) in enumerate(results, len(calls)):
        if (duration_ms := result.duration_ms) is not None and not 0 <= duration_ms <= ended_ms:
            duration_ms = None
        thread, started_ms = result.thread, ended_ms - (duration_ms or 0)
        name = input_text = input_chars = None
        if (call_index := unmatched_indexes.pop((session_key, result.key), None)) is not None:
            call, _, call_time_ms = calls[call_index]
            thread, name = call.thread, redact_identifier(call.name)
            input_text, texts[index] = mask_call(name, texts[call_index], texts[index])
            input_chars = sizes[call_index]
            started_ms = call_time_ms if call_time_ms < started_ms else started_ms
        values = (
            key_prefix + result.key,
            session_key,
            thread,
            started_ms,
            name,
            input_text,
            result.status,
            texts[index],
            ended_ms,
            duration_ms,
            input_chars,
            sizes[index],
        )
        rows.append(_make_row(CallRow, values))
    for index in unmatched_indexes.values():
        call, session_key, started_ms = calls[index]
        key, name = key_prefix + call.key, redact_identifier(call.name)
        input_text, _ = mask_call(name, texts[index], None)
        rows.append(CallRow(key, session_key, call.thread, started_ms, name, input_text, input_chars=sizes[index]))
    return rows


def _build_limit_row(agent: str, event: events.RateLimit, timestamp_ms: int) -> LimitRow:
    resets_at_ms = clock.to_valid_ms(event.resets_at, 0)
    key = f"{agent}:{event.minutes}:{round(resets_at_ms / clock.MINUTE_MS)}"  # reports of one window differ by seconds
    return LimitRow(key, agent, event.minutes, resets_at_ms, event.used_percent, timestamp_ms)


def _summarize_bodies(bodies: list[Body], char_limits: list[int], redactor: Redactor) -> tuple[list[str], list[int]]:
    """Return the summaries of `bodies`, truncated to `char_limits`, and the size of each body in characters."""
    values, sizes = events.sample_bodies(bodies, PREFIX)
    texts = redactor.summarise_all(values, char_limits)
    return texts, [size or len(text) for size, text in zip(sizes, texts, strict=True)] if 0 in sizes else sizes
