"""Merging of ledger rows with a transcript's steps into one ordered timeline."""

import heapq
from collections.abc import Iterator
from operator import attrgetter
from typing import cast, get_args

from agentobs import events
from agentobs._util import clock
from agentobs._util.tool_kinds import get_tool_kind
from agentobs.adapters.transcripts import is_subagent_thread
from agentobs.analysis.entries import MODEL_OUTPUT_KINDS, StepCollector, StepEntry
from agentobs.analysis.model import StepKind
from agentobs.analysis.request_costs import RequestCost, price_requests, sum_costs
from agentobs.events import Body, Status
from agentobs.pricing import PriceTable
from agentobs.store import run_queries, session_queries
from agentobs.store.rows import UNTIERED, CallRow
from agentobs.store.session_queries import SessionOutline
from agentobs.store.sql import Transaction

_TIMESTAMP_KEY = attrgetter("timestamp_ms")
_STATUSES: tuple[Status, ...] = get_args(Status)
_LEDGER_KINDS = frozenset({"prompt", "request", "tool", "failure", "interruption", "compaction"})
_TIE_BREAK_RANKS = {"prompt": 0, "request": 1, "reply": 2}


def is_aggregate(entry: StepEntry) -> bool:
    return entry.request_cost.row.band == UNTIERED if entry.request_cost else bool(entry.event.is_sum)


class Timeline:
    """Ordered `steps` of one session.

    The ledger supplies all costs, and any step that is no longer in the transcript.
    """

    def __init__(
        self, collector: StepCollector, outline: SessionOutline, transaction: Transaction, prices: PriceTable
    ) -> None:
        self._collector = collector
        self._prefix_length = len(outline.session.agent) + 1
        self._ledger_only_entries: dict[str, list[StepEntry]] = {}
        self._owned_entries: set[StepEntry] = set()
        session_key = outline.session.key
        self.request_costs: list[RequestCost] = list(
            price_requests(session_queries.fetch_requests(transaction, session_key), outline.rollups, prices)
        )
        self._merge_requests()
        self._merge_calls(transaction, session_key)
        self._merge_notes(outline)
        if outline.content_count:
            self._merge_content(transaction, session_key)
        self.ledger_only_count = sum(
            entry.kind != "request" for entries in self._ledger_only_entries.values() for entry in entries
        )
        self._merge_decisions(outline)
        self.threads = {
            thread: self._order_thread(thread)
            for thread in {**collector.segments_by_thread, **self._ledger_only_entries}
        }
        self._mark_inherited_entries(session_queries.fetch_shared_row_keys(transaction, session_key))
        self._subagent_starts: list[StepEntry] = []
        self.steps = self._nest_threads()
        self._sum_subagent_costs(outline)

    def _sum_subagent_costs(self, outline: SessionOutline) -> None:
        costs_by_start: dict[StepEntry, list[RequestCost]] = {entry: [] for entry in self._subagent_starts}
        for entry in self.steps if costs_by_start else ():
            ancestor = entry.parent
            while entry.request_cost and ancestor:
                costs_by_start.get(ancestor, []).append(entry.request_cost)
                ancestor = ancestor.parent
        for entry, request_costs in costs_by_start.items():
            entry.subagent_totals = sum_costs(request_costs, outline.session)

    def _claim_entry(self, kind: StepKind, key: str, thread: str, timestamp_ms: int) -> StepEntry:
        """Return the entry for the ledger row `key`, creating it if the transcript has none."""
        key = key[self._prefix_length :]
        if (entry := self._collector.entries.get((kind, key))) is None:
            entry = self._collector.entries[kind, key] = StepEntry(kind, key, thread, timestamp_ms)
            entry.is_summary_only = True
            self._ledger_only_entries.setdefault(thread, []).append(entry)
        self._owned_entries.add(entry)
        return entry

    def _merge_requests(self) -> None:
        for request_cost in self.request_costs:
            row = request_cost.row
            entry = self._claim_entry("request", row.key, row.thread, row.at)
            entry.request_cost, entry.label = request_cost, row.model

    def _merge_calls(self, transaction: Transaction, session_key: str) -> None:
        missing_keys = []
        for key, status in session_queries.fetch_call_statuses(transaction, session_key).items():
            entry = self._collector.entries.get(("tool", key[self._prefix_length :]))
            if entry is None or entry.event is None or (entry.result is None and status != "pending"):
                missing_keys.append(key)
                continue
            self._owned_entries.add(entry)
            if status != entry.status:  # the transcript records a call that a hook blocked as an error
                entry.status = max(cast(Status, status), entry.status or "pending", key=_STATUSES.index)
        for row in session_queries.fetch_calls(transaction, missing_keys):
            _fill_call_from_row(self._claim_entry("tool", row.key, row.thread, row.at), row)
        for entry, script_call in self._collector.nested_calls:
            if entry not in self._owned_entries:
                entry.parent, entry.is_script_call = script_call, True

    def _merge_notes(self, outline: SessionOutline) -> None:
        for note in outline.notes:
            key = note.key.removesuffix(f":{note.kind}")
            if (entry := self._claim_entry(cast(StepKind, note.kind), key, note.thread, note.at)).is_summary_only:
                entry.body = Body(note.text)

    def _merge_content(self, transaction: Transaction, session_key: str) -> None:
        """Add the prompts and replies that a guard captured, which replace the summaries of those prompts."""
        for note in run_queries.fetch_content(transaction, session_key):
            entry = self._claim_entry(cast(StepKind, note.kind), note.key.removesuffix(f":{note.kind}"), "", note.at)
            entry.body, entry.is_summary_only = Body(note.text), False

    def _merge_decisions(self, outline: SessionOutline) -> None:
        for row in outline.decisions:
            entry = self._collector.entries.get(("tool", row.call[self._prefix_length :])) if row.call else None
            if entry is None:
                entry = self._claim_entry("decision", row.key, "", row.at)
                entry.label, entry.body = row.tool or "", Body(row.reason)
            entry.decisions += (row,)

    def _order_thread(self, thread: str) -> list[StepEntry]:
        """Return the entries of `thread`, in source order regardless of timestamps, with sources merged by time."""
        segments = [
            _move_requests_first(_group_script_calls(segment))
            for segment in self._collector.segments_by_thread.get(thread, ())
        ]
        if ledger_entries := self._ledger_only_entries.get(thread):
            segments.append(
                sorted(ledger_entries, key=lambda entry: (entry.timestamp_ms, _TIE_BREAK_RANKS.get(entry.kind, 3)))
            )
        return segments[0] if len(segments) == 1 else list(heapq.merge(*segments, key=_TIMESTAMP_KEY))

    def _mark_inherited_entries(self, shared_rows: set[tuple[str, str]]) -> None:
        """Flag the entries that `shared_rows` attributes to another session.

        Entries that the ledger does not store, such as replies, take the flag of the preceding step or, at the start
        of a thread, of the first step that it does store.
        """
        shared_keys = {(table, key[self._prefix_length :]) for table, key in shared_rows}
        tables_by_kind = {"request": "requests", "tool": "tool_calls"}
        for entries in self.threads.values() if shared_keys else ():
            is_inherited = None
            for index, entry in enumerate(entries):
                is_first_stored = is_inherited is None
                if entry in self._owned_entries:
                    is_inherited = False
                elif entry.kind in _LEDGER_KINDS and not entry.is_script_call:
                    table = tables_by_kind.get(entry.kind)
                    is_inherited = (
                        (table, entry.key) if table else ("notes", f"{entry.key}:{entry.kind}")
                    ) in shared_keys
                entry.is_inherited = bool(is_inherited)
                for leading_entry in entries[:index] if is_first_stored and is_inherited else ():
                    leading_entry.is_inherited = True

    def _nest_threads(self) -> list[StepEntry]:
        pending_threads = {thread: entries for thread, entries in self.threads.items() if thread}
        threads_by_call, placeholders = self._link_threads(pending_threads)
        main_entries = self.threads.get("", [])
        stack: list[tuple[Iterator[StepEntry], StepEntry | None]] = [
            (heapq.merge(main_entries, placeholders, key=_TIMESTAMP_KEY), None)
        ]
        steps: list[StepEntry] = []
        prompt_count = 0
        while stack or pending_threads:
            if not stack:  # the remaining threads form a cycle of parent links
                stack.append((iter([self._create_placeholder(next(iter(pending_threads)), threads_by_call)]), None))
            entries, parent = stack[-1]
            for entry in entries:
                if enclosing_entry := entry.parent or parent:
                    entry.parent, entry.depth = enclosing_entry, enclosing_entry.depth + 1
                elif entry.kind == "prompt":
                    prompt_count += 1
                steps.append(entry)
                entry.number, entry.turn = len(steps), prompt_count or 1
                if entry in threads_by_call:
                    if any(map(is_subagent_thread, threads_by_call[entry])):
                        self._subagent_starts.append(entry)
                    stack += [
                        (iter(pending_threads.pop(thread)), entry)
                        for thread in threads_by_call[entry][::-1]
                        if thread in pending_threads
                    ]
                    break
            else:
                stack.pop()
        return steps

    def _link_threads(self, threads: dict[str, list[StepEntry]]) -> tuple[dict[StepEntry, list[str]], list[StepEntry]]:
        """Return the `threads` that each call started, and a placeholder step for each thread whose call is unknown."""
        threads_by_call: dict[StepEntry, list[str]] = {}
        unlinked_threads, placeholders = [], []
        for thread in sorted(threads, key=lambda thread: threads[thread][0].timestamp_ms):
            subagent = self._collector.subagents.get(thread)
            if subagent and (call := self._collector.entries.get(("tool", subagent.key))):
                threads_by_call.setdefault(call, []).append(thread)
            else:
                unlinked_threads.append(thread)
        calls = (entry for entry in self.threads.get("", ()) if entry.kind == "tool" and entry not in threads_by_call)
        agent_calls = [call for call in calls if get_tool_kind(call.label) == "agent"] if unlinked_threads else []
        for thread in unlinked_threads:
            # The ledger stores no parent link, so match by time if exactly one agent call was running.
            running_calls = [
                call
                for call in agent_calls
                if call.timestamp_ms <= threads[thread][0].timestamp_ms <= _get_end_time_ms(call)
            ]
            if len(running_calls) == 1 and is_subagent_thread(thread):
                threads_by_call.setdefault(running_calls[0], []).append(thread)
            else:
                placeholders.append(self._create_placeholder(thread, threads_by_call))
        return threads_by_call, placeholders

    def _create_placeholder(self, thread: str, threads_by_call: dict[StepEntry, list[str]]) -> StepEntry:
        first_entry, subagent = self.threads[thread][0], self._collector.subagents.get(thread)
        is_subagent = is_subagent_thread(thread)
        entry = StepEntry("subagent" if is_subagent else "context", thread, "", first_entry.timestamp_ms)
        entry.label, entry.is_inherited = thread if is_subagent else "client requests", first_entry.is_inherited
        entry.body = Body(subagent.description if subagent else "")
        threads_by_call[entry] = [thread]
        return entry


def _get_end_time_ms(call: StepEntry) -> int:
    return clock.to_valid_ms(call.result.at, clock.FAR_FUTURE_MS) if call.result else clock.FAR_FUTURE_MS


def _fill_call_from_row(entry: StepEntry, row: CallRow) -> None:
    input_chars, output_chars = entry.count_chars()
    if entry.event is None:
        entry.label, entry.body, input_chars = row.name or "", Body(row.input or ""), row.input_chars or 0
    if entry.result is None and row.status != "pending":
        ended_at, output = None if row.ended_at is None else clock.from_ms(row.ended_at), Body(row.output or "")
        entry.result = events.ToolResult(
            session="", at=ended_at, status=row.status, output=output, duration_ms=row.duration_ms
        )
        output_chars = row.output_chars or 0
    entry.status, entry.char_counts = row.status, (input_chars, output_chars)


def _group_script_calls(segment: list[StepEntry]) -> list[StepEntry]:
    """Return `segment` with each call of a script directly after that script, since parallel scripts interleave."""
    calls_by_script: dict[StepEntry | None, list[StepEntry]] = {}
    for entry in segment:
        if entry.is_script_call:
            calls_by_script.setdefault(entry.parent, []).append(entry)
    if not calls_by_script:
        return segment
    ordered_entries = []
    for entry in segment:
        if not entry.is_script_call:
            ordered_entries += [entry, *calls_by_script.pop(entry, ())]
    return ordered_entries + [call for calls in calls_by_script.values() for call in calls]


def _move_requests_first(segment: list[StepEntry]) -> list[StepEntry]:
    """Return `segment` with each request before its model output, which some agents log first."""
    first_model_entry = next(
        (entry for entry in segment if entry.kind == "request" or entry.kind in MODEL_OUTPUT_KINDS), None
    )
    if first_model_entry is None or first_model_entry.kind == "request":
        return segment
    ordered_entries: list[StepEntry] = []
    output_index = None
    for entry in segment:
        if entry.kind == "request" and output_index is not None and not is_aggregate(entry):
            ordered_entries.insert(output_index, entry)
            output_index = None
            continue
        if entry.kind in ("prompt", "compaction"):
            output_index = None
        elif output_index is None and entry.kind in MODEL_OUTPUT_KINDS and not entry.is_script_call:
            output_index = len(ordered_entries)
        ordered_entries.append(entry)
    return ordered_entries
