"""Conversion of events to the redacted passages that are indexed. This module also runs in worker processes."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Any, Literal

import attrs
import msgspec

from agentobs import events
from agentobs._util import clock
from agentobs.adapters import jsonl
from agentobs.analysis import redacted_text
from agentobs.analysis.entries import STEP_KINDS_BY_EVENT, get_event_key, step_id
from agentobs.events import BadRecord, Event
from agentobs.ingest.reader import CHUNK_BYTES, ReadJob
from agentobs.redaction import summarise
from agentobs.search.exposures import ExposureTracker
from agentobs.store.mapping import build_session_key
from agentobs.store.rows import SourceRow
from agentobs.store.search_index import Passage, Segment

HitKind = Literal["prompt", "reply", "reasoning", "arguments", "result", "title", "repository", "branch"]

REREAD_BYTES = 2**16  # size of the transcript segment that is read again to display one hit
TOKEN_SEPARATOR = "\x03"

HIT_KINDS: dict[type, HitKind] = {
    events.Prompt: "prompt",
    events.Reply: "reply",
    events.Reasoning: "reasoning",
    events.ToolCall: "arguments",
    events.ToolResult: "result",
}
_CJK_PATTERN = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_CJK_LEAD_BYTES = range(0xE3, 0xEE)


class ReadResult(msgspec.Struct):
    segments: list[Segment] = []
    sources: list[SourceRow] = []
    restarted_keys: list[str] = []
    unfinished_jobs: list[tuple[int, SourceRow]] = []
    problems: list[str] = []


def separate_cjk(text: str) -> bytes:
    """Encode `text` with each Chinese, Japanese or Korean character delimited, since FTS5 cannot segment them."""
    data = text.encode(errors="replace")
    if len(data) > len(text) and any(lead_byte in data for lead_byte in _CJK_LEAD_BYTES):
        return _CJK_PATTERN.sub(rf"{TOKEN_SEPARATOR}\g<0>{TOKEN_SEPARATOR}", text).encode(errors="replace")
    return data


def render_event_text(event: Any, exposures: ExposureTracker) -> str:
    if type(event) is events.ToolCall:
        return f"{summarise(event.name)}\n{redacted_text.render_input(event.name, event.input)}"
    if type(event) is events.ToolResult:
        return redacted_text.render_body(event.output, exposures.get_exposure(event))
    return redacted_text.render_body(event.text)


def get_step_id(event: Event) -> str:
    return step_id(STEP_KINDS_BY_EVENT[type(event)], get_event_key(event))


def build_passage(timestamp_ms: int, kind: HitKind, step: str, key: str, text: str) -> Passage:
    """Build the passage for `text`; without a `key` its identity is negative, marking a match on text alone."""
    data = separate_cjk(text)
    digest = sha256(f"{kind}:{key}:".encode(errors="replace") + data).digest()[:7]
    return Passage(timestamp_ms, kind, step, int.from_bytes(digest) * (1 if key else -1), data)


def read_passages(jobs: Sequence[ReadJob]) -> ReadResult:
    result = ReadResult()
    for index, job in enumerate(jobs):
        try:
            source = _read_source(job, result)
        except FileNotFoundError:
            continue
        except Exception as error:  # continue with the other files; this one is retried on the next update
            result.problems.append(f"{job.path} cannot be indexed ({summarise(str(error), 200)}).")
            continue
        result.sources.append(source)
        if not source.stamp:
            result.unfinished_jobs.append((index, source))
    return result


def _read_source(job: ReadJob, result: ReadResult) -> SourceRow:
    def serialize_cursor() -> str:
        return json.dumps(attrs.asdict(cursor, recurse=False) | {"state": cursor.state | exposures.export_state()})

    cursor, segments = job.load_cursor(), list[Segment]()
    previous_offset, exposures = cursor.offset, ExposureTracker(cursor)
    jsonl.rewind_if_rewritten(job.path, cursor)
    was_restarted = cursor.offset < previous_offset
    stop_offset, timestamp_ms = cursor.offset + CHUNK_BYTES, job.modified_ns // 10**6
    limit_bytes = CHUNK_BYTES if job.stored_source and not previous_offset and cursor.more else REREAD_BYTES
    while True:
        start_cursor, passages_by_session = serialize_cursor(), dict[str, list[Passage]]()
        segment_events = list(_filter_searchable_events(job.adapter.read(job.path, cursor, limit=limit_bytes)))
        exposures.add_calls(segment_events)
        for event in segment_events:
            timestamp_ms = clock.to_valid_ms(event.at, timestamp_ms)
            if text := render_event_text(event, exposures):
                key = event.key and f"{job.adapter.id}:{event.key}"
                passage = build_passage(timestamp_ms, HIT_KINDS[type(event)], get_step_id(event), key, text)
                passages_by_session.setdefault(build_session_key(job.adapter.id, event.session), []).append(passage)
        # A database or a single JSON document has no offset from which to read a segment again.
        segments += (
            Segment(job.key, session, start_cursor if cursor.offset else "", session_passages)
            for session, session_passages in passages_by_session.items()
        )
        if not cursor.more or not 0 < cursor.offset < stop_offset:
            break
    result.segments += segments
    if was_restarted:
        result.restarted_keys.append(job.key)
    return SourceRow(job.key, job.adapter.id, "" if cursor.more else job.file_version, serialize_cursor(), 0, 0)


def _filter_searchable_events(stream: Iterable[Event | BadRecord]) -> Iterator[Event]:
    return (event for event in stream if type(event) in HIT_KINDS and isinstance(event, Event))
