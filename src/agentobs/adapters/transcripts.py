"""Helpers shared by the parsers of append-only transcripts."""

import os
from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, starmap
from typing import Annotated, Any, TypedDict

import msgspec

from agentobs.adapters import jsonl
from agentobs.adapters.base import Adapter, Cursor, walk_files
from agentobs.events import BadRecord, Event, Other
from agentobs.usage import MAX_COUNT

TokenCount = Annotated[int, msgspec.Meta(ge=0, le=MAX_COUNT // 4)] | None  # leaves headroom for sums of counts
Timestamp = Annotated[datetime, msgspec.Meta(tz=True)] | None

TAIL_BYTES = 2**20


_AUXILIARY_THREAD_PREFIXES = ("model-calls", "acompact-", "aprompt_suggestion-")


def is_subagent_thread(thread: str) -> bool:
    """Return whether `thread` is a subagent's. Claude Code also logs requests such as compaction as threads."""
    return bool(thread) and not thread.startswith(_AUXILIARY_THREAD_PREFIXES)


class EventFields(TypedDict):
    """Keyword arguments that every event constructor takes."""

    session: str
    at: datetime | None
    thread: str
    offset: int


class SiblingDirectoryAdapter(Adapter):
    """Base adapter for agents that store subagent transcripts in a directory named after the main transcript."""

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        if transcript is None:
            yield from super().session_sources(session)
            return
        transcript = os.path.realpath(transcript)
        if os.path.isfile(transcript):
            yield transcript
        yield from filter(self.accepts, walk_files(transcript.removesuffix(".jsonl"), self.max_depth))


def parse_records[T](
    runs: Iterable[jsonl.Run[T]],
    cursor: Cursor,
    parse_record: Callable[[T, int], Iterable[Event]],
    get_session: Callable[[], str],
    required_types: Container[str],
) -> Iterator[Event | BadRecord]:
    """Yield the events that `parse_record` returns for each record in `runs`.

    A record that does not match its schema is a `BadRecord` if its type is in `required_types`, and `Other` if not.
    """

    def parse_run(offsets: Sequence[int], records: Sequence[Any], is_valid: bool) -> Sequence[Event | BadRecord]:
        if not is_valid and type(record := records[0]) is BadRecord:
            return records
        if not is_valid and type(record) is jsonl.Mismatch:
            if (record_type := _get_record_type(record.value)) is None or record_type in required_types:
                return [record.bad]
            return [Other(session=get_session(), at=None, offset=offsets[0], type=record_type)]
        parsed_events: list[Event | BadRecord] = []
        for record, offset in zip(records, offsets, strict=False):
            try:
                parsed_events += parse_record(record, offset)
            except ValueError, OverflowError, RecursionError:
                parsed_events.append(
                    BadRecord(f"line {cursor.line + 1 + bisect_left(offsets, offset)}", "an unexpected value")
                )
        return parsed_events

    return chain.from_iterable(starmap(parse_run, runs))


def _get_record_type(value: object) -> str | None:
    if not isinstance(value, dict):
        return None
    return _get_record_type(value.get("payload")) or (
        record_type if isinstance(record_type := value.get("type"), str) else None
    )


def select_pending_call(pending_calls: Sequence[tuple[str, bool]]) -> str | None:
    """Return the key of the call that a hook reports, given each candidate's key and whether its input is the same.

    A single candidate in `pending_calls` is selected regardless of its input, which another hook may have rewritten.
    """
    return next((key for key, has_same_input in pending_calls if has_same_input or len(pending_calls) == 1), None)


def read_recent_records[T](path: str, decoder: msgspec.json.Decoder[T], substring: bytes) -> Iterator[T]:
    """Yield the records in the last `TAIL_BYTES` of `path` whose lines contain `substring`, newest first.

    An unreadable file yields nothing.
    """
    try:
        with open(path, "rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            tail = file.read()
    except OSError:
        return
    search_end = len(tail)
    while (match_offset := tail.rfind(substring, 0, search_end)) >= 0:
        line_end = tail.find(b"\n", match_offset)
        search_end = tail.rfind(b"\n", 0, match_offset) + 1
        try:
            yield decoder.decode(tail[search_end : line_end if line_end >= 0 else None])
        except ValueError, RecursionError:
            continue
