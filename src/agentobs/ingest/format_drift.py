"""Detection of sources whose format has changed, so that missing usage never looks like inactivity.

A source has drifted if its adapter reports an unknown schema, or if it shows model activity after the last usage
that could be read from it.
"""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from agentobs import events
from agentobs.adapters.base import Cursor
from agentobs.events import Event

# The thresholds exceed what one request can produce, since its usage may be written or read later than its records.
_MIN_USAGE_RECORDS = 3
_MIN_PROMPTS = 3
_MIN_TOOL_CALLS = 50
_MIN_UNRECOGNIZED_BYTES = 2**18
_MIN_UNRECOGNIZED_LINES = 50
_MAX_SCANNED_BYTES = 2**18

# The records of these events may have token counts that are not new usage, such as a subagent's total.
_NON_REQUEST_TYPES = frozenset({events.Prompt, events.ToolResult, events.Compaction})
_ACTIVITY_TYPES = _NON_REQUEST_TYPES | {events.Request, events.ToolCall}

# The quotes are unescaped, so JSON inside a string, such as a tool's output, does not match.
# A count is either named after tokens, or is in an object that is.
_INPUT_COUNT_PATTERN = re.compile(
    rb'(?:(?:input|prompt|cache)\w{0,20}token\w{0,10}|tokens_?in\w{0,3}|(?:usage|tokens)\w{0,20}": ?\{[^{}]{0,200}?'
    rb'"(?:in|input\w{0,20}|prompt))": ?([1-9]\d{0,11})',
    re.IGNORECASE,
)
_USAGE_KEY_PATTERN = re.compile(rb'(?:sage|oken)\w{0,20}": ?[{\d]')  # a faster filter for the pattern above


class Drift(msgspec.Struct, omit_defaults=True):
    """What a source has shown since its last usage. It is stored with the source's cursor.

    `is_pass_metered` is true while a read that spans several chunks has yielded usage. `baseline_bytes` is the size of
    the source when its last event was recognized. The lists identify the distinct prompts, tool calls and records with
    token counts, up to their thresholds.
    """

    has_usage: bool = False
    is_pass_metered: bool = False
    baseline_bytes: int | None = None
    unrecognized_line_count: int = 0
    open_call_count: int = 0
    prompt_hashes: list[int] = []
    call_hashes: list[int] = []
    usage_hashes: list[int] = []
    problem: str = ""
    revision: int = 0  # of the adapter that found `problem`


class DriftDetector:
    """Observer of one read of the source at `path`, which starts at `cursor` and updates `drift`."""

    def __init__(self, path: str, cursor: Cursor, drift: Drift) -> None:
        self.path = path
        self.drift = drift
        self.start_offset, self.start_line = cursor.offset, cursor.line
        self.usage_offset = 0 if drift.is_pass_metered else -1
        self.unmetered_events: list[Event] = []
        self.skipped_offsets: set[int] = set()
        self.has_events = False
        self.open_call_count = drift.open_call_count
        self.schema_problems: list[str] = []

    def observe_events(self, new_events: Sequence[Event]) -> None:
        """Retain the prompts and tool calls in `new_events` that follow the last request."""
        event_types = list(map(type, new_events))
        self.open_call_count += event_types.count(events.ToolCall) - event_types.count(events.ToolResult)
        self.has_events |= not _ACTIVITY_TYPES.isdisjoint(event_types)
        activity: list[Event] = []
        for event in reversed(new_events):
            if type(event) is not events.Request:
                activity.append(event)
            elif event.usage.total or event.reported_usd:
                self.drift, self.unmetered_events = Drift(has_usage=True), []
                self.usage_offset = max(self.usage_offset, event.offset)
                break
            elif event.quality != "exact":  # reports already show that the agent recorded no usage for it
                self.drift.prompt_hashes, self.drift.call_hashes, self.unmetered_events = [], [], []
                break
        self.unmetered_events += activity
        usage_offset = self.usage_offset
        self.skipped_offsets.update(
            event.offset for event in new_events if event.offset > usage_offset and type(event) in _NON_REQUEST_TYPES
        )

    def finish_read(self, cursor: Cursor, size_bytes: int, expects_usage: bool) -> Drift:
        """Return the drift of the source after a read that ended at `cursor`, when its size was `size_bytes`."""
        schema_problem = next(iter(self.schema_problems), "")
        if not expects_usage:
            return Drift(problem=schema_problem)
        drift = self.drift
        # A database has no offsets, and its tables are read one after another, so any usage covers the whole pass.
        drift.is_pass_metered = cursor.more and self.usage_offset >= 0
        drift.open_call_count = max(self.open_call_count, 0)
        activity = [event for event in self.unmetered_events if event.offset > self.usage_offset]
        drift.call_hashes = _add_distinct(drift.call_hashes, _hash_keys(activity, events.ToolCall), _MIN_TOOL_CALLS)
        drift.prompt_hashes = _add_distinct(drift.prompt_hashes, _hash_keys(activity, events.Prompt), _MIN_PROMPTS)
        if self.has_events or drift.baseline_bytes is None:
            drift.baseline_bytes = size_bytes
        # A running call may log its progress.
        new_line_count = 0 if drift.open_call_count else max(cursor.line - self.start_line, 0)
        drift.unrecognized_line_count = 0 if self.has_events else drift.unrecognized_line_count + new_line_count
        usage_hashes = self._scan_for_usage(cursor, size_bytes)
        drift.usage_hashes = _add_distinct(drift.usage_hashes, usage_hashes, _MIN_USAGE_RECORDS)
        drift.problem = schema_problem or self._describe_drift(drift, cursor)
        return drift

    def _scan_for_usage(self, cursor: Cursor, size_bytes: int) -> Iterator[int]:
        """Yield the sum of the input counts of each record after the last usage that has token counts.

        A database is never scanned, because it may contain credentials.
        """
        if cursor.line:
            start_offset, end_offset = max(self.start_offset, self.usage_offset), cursor.offset
        elif self.path.endswith(".json") and not self.drift.has_usage:
            start_offset, end_offset = 0, size_bytes
        else:
            return
        offset = max(start_offset, end_offset - _MAX_SCANNED_BYTES)
        try:
            with open(self.path, "rb") as file:
                file.seek(offset)
                data = file.read(max(end_offset - offset, 0))
        except OSError:  # a custom adapter's source need not be a file
            return
        for line in data.splitlines(keepends=True) if cursor.line else [data]:
            is_candidate = offset > self.usage_offset and (not cursor.line or offset not in self.skipped_offsets)
            if is_candidate and _USAGE_KEY_PATTERN.search(line) and (counts := _INPUT_COUNT_PATTERN.findall(line)):
                yield sum(map(int, counts))
            offset += len(line)

    def _describe_drift(self, drift: Drift, cursor: Cursor) -> str:
        if len(drift.usage_hashes) >= (_MIN_USAGE_RECORDS if drift.has_usage else 1):
            return "it has token counts in unknown records"
        if len(drift.call_hashes) >= (_MIN_PROMPTS if len(drift.prompt_hashes) >= _MIN_PROMPTS else _MIN_TOOL_CALLS):
            return "it has tool calls without usage"
        if cursor.line:
            has_grown = drift.unrecognized_line_count >= _MIN_UNRECOGNIZED_LINES
        else:  # Without its write-ahead log, which also grows when pages are only rewritten.
            size_bytes = os.path.getsize(self.path) if os.path.isfile(self.path) else 0
            has_grown = size_bytes - (drift.baseline_bytes or 0) >= _MIN_UNRECOGNIZED_BYTES
        return "it grew without yielding usage" if has_grown else ""


def _hash_keys(activity: Iterable[Event], event_class: type[Event]) -> Iterator[int]:
    return (zlib.crc32(ascii(event.key).encode()) for event in activity if type(event) is event_class)


def _add_distinct(values: list[int], new_values: Iterable[int], max_length: int) -> list[int]:
    return [*dict.fromkeys([*values, *new_values])][:max_length]
