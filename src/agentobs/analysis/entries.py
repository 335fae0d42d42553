"""Collection of events into step entries, deduplicating events that a source repeats."""

from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

from agentobs import events
from agentobs._util import clock
from agentobs.adapters.fields import score_script_match
from agentobs.analysis import redacted_text
from agentobs.analysis.model import StepKind
from agentobs.events import BadRecord, Body, Event
from agentobs.store.rows import DecisionRow
lazy from agentobs.analysis.request_costs import RequestCost
lazy from agentobs.redaction.exposure import Exposure
lazy from agentobs.reports.totals import Totals

STEP_KINDS_BY_EVENT: dict[type[Event], StepKind] = {
    events.Prompt: "prompt",
    events.Request: "request",
    events.Reasoning: "reasoning",
    events.Reply: "reply",
    events.ToolCall: "tool",
    events.ToolResult: "tool",
    events.Context: "context",
    events.Failure: "failure",
    events.Interruption: "interruption",
    events.Compaction: "compaction",
}
MODEL_OUTPUT_KINDS = frozenset({"reasoning", "reply", "tool"})

_NON_UNIQUE_KEY_KINDS = frozenset({"reasoning", "reply", "context"})
_EMPTY_BODY = Body()
_MAX_COMPARED_SCRIPTS = 32


def step_id(kind: StepKind, key: str) -> str:
    """Return the id of the step of type `kind` for the event `key`, a ledger key without its `<agent>:` prefix."""
    return blake2b(f"{kind}:{key}".encode(errors="replace"), digest_size=6).hexdigest()


def get_event_key(event: Event) -> str:
    return event.key or f"{event.thread}@{event.offset}@{event.at and clock.to_valid_ms(event.at, 0)}"


class StepEntry:
    """Unredacted step; most attributes keep their class-level defaults, which makes construction cheap."""

    event: Any = None
    result: events.ToolResult | None = None
    edits: tuple[events.FileEdit, ...] = ()
    decisions: tuple[DecisionRow, ...] = ()
    request_cost: RequestCost | None = None
    parent: StepEntry | None = None
    status: events.Status | None = None
    subagent_totals: Totals | None = None
    label = ""
    body = _EMPTY_BODY
    char_counts: tuple[int, int] | None = None
    occurrence = 1  # 1-based index among the distinct texts with the same key
    number = turn = depth = 0
    is_inherited = is_summary_only = False
    is_script_call = False  # made by a script, and therefore not in the model's context

    def __init__(self, kind: StepKind, key: str, thread: str, timestamp_ms: int) -> None:
        self.kind = kind
        self.key = key
        self.thread = thread
        self.timestamp_ms = timestamp_ms

    @property
    def id(self) -> str:
        return step_id(self.kind, self.key) + (f"-{self.occurrence}" if self.occurrence > 1 else "")

    @property
    def is_failed(self) -> bool:
        return self.kind == "failure" or self.status in ("error", "blocked")

    @property
    def exposure(self) -> Exposure:
        """What the result of a tool call can expose."""
        return redacted_text.classify_body(self.label, self.body) if self.kind == "tool" else Exposure.NONE

    def render_text(self) -> str:
        """Return the full redacted text of the entry, which for a tool call is its input."""
        return redacted_text.render_input(self.label if self.kind == "tool" else "", self.body)

    def render_result(self) -> str:
        """Return the full redacted text of the entry's result, or `""` if it has none."""
        return redacted_text.render_body(self.result.output, self.exposure) if self.result else ""

    def count_chars(self) -> tuple[int, int]:
        """Return the character counts of the entry's text and of its result."""
        if self.char_counts is None:
            self.char_counts = (
                redacted_text.count_body_chars(self.body),
                redacted_text.count_body_chars(self.result.output) if self.result else 0,
            )
        return self.char_counts


class StepCollector:
    """Collector that builds step entries from a `stream` of events.

    `segments_by_thread` has one list of entries per source. An event without a timestamp takes the previous event's,
    or `default_timestamp_ms`.
    """

    def __init__(self, stream: Iterable[Event | BadRecord], default_timestamp_ms: int = 0) -> None:
        self.entries: dict[tuple[str, str], StepEntry] = {}
        self.entries_by_repeated_key: dict[tuple[str, str], list[StepEntry]] = {}
        self.segments_by_thread: dict[str, list[list[StepEntry]]] = {}
        self.subagents: dict[str, events.Subagent] = {}
        # Pairs of a call that was logged in a single record and the running script that made it.
        self.nested_calls: list[tuple[StepEntry, StepEntry]] = []
        self.bad_record_count = 0
        self.has_offsets = False
        self._timestamp_ms = default_timestamp_ms
        self._nested_call_counts: Counter[tuple[StepEntry, str]] = Counter()
        self._last_offsets: dict[str, int] = {}
        self._running_calls: dict[str, dict[str, StepEntry]] = {}
        edits_by_key: dict[str, list[events.FileEdit]] = {}
        event: Any
        for event in stream:
            if kind := STEP_KINDS_BY_EVENT.get(type(event)):
                self._add_event(event, kind)
            elif type(event) is events.FileEdit:
                edits_by_key.setdefault(get_event_key(event), []).append(event)
            elif type(event) is events.Subagent:
                if event.key or event.thread not in self.subagents:
                    self.subagents[event.thread] = event
            elif type(event) is BadRecord:
                self.bad_record_count += 1
        for key, edits in edits_by_key.items():
            self._add_edits(key, edits)

    def _add_event(self, event: Any, kind: StepKind) -> None:
        key = event.key or get_event_key(event)
        entry = self.entries.get((kind, key))
        if entry is None:
            entry = self.entries[kind, key] = self._append_entry(event, kind, key)
        elif kind in _NON_UNIQUE_KEY_KINDS:
            entry = self._resolve_repeated_text(entry, event)
        if kind == "request":
            if entry.event is None or event.usage.output > entry.event.usage.output:
                entry.event, entry.label = event, event.model
        elif type(event) is events.ToolCall:
            entry.event, entry.label, entry.body = event, event.name, event.input
            if entry.status is None:
                entry.status = "pending"
                self._running_calls.setdefault(entry.thread, {})[key] = entry
        elif kind == "tool":
            self._finish_call(entry, event)
        else:
            entry.event, entry.body = event, event.text
            if kind == "context":
                entry.label = event.label

    def _append_entry(self, event: Event, kind: StepKind, key: str) -> StepEntry:
        self._timestamp_ms = clock.to_valid_ms(event.at, self._timestamp_ms)
        entry, thread = StepEntry(kind, key, event.thread, self._timestamp_ms), event.thread
        if event.offset < self._last_offsets.get(thread, clock.FAR_FUTURE_MS):
            self.segments_by_thread.setdefault(thread, []).append([])
        if event.offset:
            self.has_offsets = True
        self._last_offsets[thread] = event.offset
        self.segments_by_thread[thread][-1].append(entry)
        return entry

    def _resolve_repeated_text(self, first_entry: StepEntry, event: events.Message) -> StepEntry:
        """Return the entry whose text `event` repeats or extends, or a new entry if the text under that key differs."""
        entries = self.entries_by_repeated_key.setdefault((first_entry.kind, first_entry.key), [first_entry])
        text = str(redacted_text.decode_body(event.text))
        for entry in entries[-8:]:
            if text.startswith(str(redacted_text.decode_body(entry.body))):
                return entry
        entries.append(entry := self._append_entry(event, first_entry.kind, first_entry.key))
        entry.occurrence = len(entries)
        return entry

    def _finish_call(self, entry: StepEntry, result: events.ToolResult) -> None:
        if entry.result is None or result.status != "success" or entry.status in ("pending", "success"):
            entry.result, entry.status = result, result.status
        running_calls = self._running_calls.get(entry.thread)
        if (
            running_calls
            and running_calls.pop(entry.key, None)
            and running_calls
            and 0 < result.offset == entry.event.offset
        ):
            self.nested_calls.append((entry, self._find_script(entry, list(running_calls.values()))))

    def _find_script(self, entry: StepEntry, scripts: list[StepEntry]) -> StepEntry:
        """Return the one of the running `scripts` that made the call `entry`, which no record names.

        Among scripts that match equally, the call goes to the one that has made it least often, then to the newest.
        """
        if len(scripts) == 1:
            return scripts[0]
        arguments = redacted_text.decode_body(entry.body)
        text = arguments.get("cmd") if isinstance(arguments, dict) else None
        text = text if isinstance(text, str) else str(arguments)
        script = max(
            reversed(scripts[-_MAX_COMPARED_SCRIPTS:]),
            key=lambda script: (
                score_script_match(str(redacted_text.decode_body(script.body)), text),
                -self._nested_call_counts[script, text],
            ),
        )
        self._nested_call_counts[script, text] += 1
        return script

    def _add_edits(self, key: str, edits: list[events.FileEdit]) -> None:
        if ("tool", key) not in self.entries:
            entry = self.entries["tool", key] = self._append_entry(edits[0], "tool", key)
            entry.event, entry.label, entry.body, entry.status = edits[0], "edit", Body(edits[0].path), "success"
        if len(edits) > 1:
            edits = list({(edit.path, str(redacted_text.decode_body(edit.diff))): edit for edit in edits}.values())
        self.entries["tool", key].edits = tuple(edits)
