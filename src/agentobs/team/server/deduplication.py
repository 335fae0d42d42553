"""Deduplication of slots that reach the server both as rows and, from a machine that pruned them, as aggregates.

Aggregates have no keys to match. Two machines' copies of a session agree up to the end of the shorter one, so the more
complete version of a slot is kept, and the two are never added.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import add, neg
from typing import NamedTuple

from agentobs._util.clock import SLOT_MS
from agentobs.reports.call_targets import extract_target
from agentobs.store import change_log, team_queries
from agentobs.store.change_log import SlotContents
from agentobs.store.rows import ActivityTotal, Batch, CallRow, NoteRow, PriceKey, RequestRow, RollupTotal
from agentobs.store.sql import Transaction
from agentobs.store.writer import SESSIONS

type SlotKey = tuple[str, int]
"""A session key and the start of a slot, in UTC milliseconds."""


class SlotAggregates(NamedTuple):
    """Aggregates of a pruned slot.

    `request_totals` cover all its requests. `activity_totals` cover its calls and notes not in `retained_keys`.
    """

    request_totals: list[RollupTotal]
    activity_totals: list[ActivityTotal]
    retained_keys: frozenset[str]


class SlotDeduplicator:
    """Deduplicator of the slots in one batch.

    Create it before storing the batch, and call `reconcile_slots` afterwards.
    """

    def __init__(
        self, transaction: Transaction, batch: Batch, aggregates_by_slot: Mapping[SlotKey, SlotAggregates]
    ) -> None:
        self.transaction = transaction
        self.aggregates_by_slot = aggregates_by_slot
        stored_sessions = SESSIONS.fetch_by_keys(transaction, [row.key for row in batch.sessions])
        slot_keys = {
            (row.session, row.at - row.at % SLOT_MS)
            for rows in (batch.requests, batch.calls, batch.notes)
            for row in rows
            if row.session in stored_sessions
        }
        self.previous_slots = {
            slot_key: slot
            for slot_key, slot in self._fetch_slots(slot_keys | aggregates_by_slot.keys())
            if slot_key in aggregates_by_slot or _has_pruned_data(slot)
        }

    def reconcile_slots(self) -> None:
        """Replace the aggregates of each affected slot with the most complete version of it."""
        totals_by_slot, activity_by_slot, superseded_rows = {}, {}, Batch()
        for slot_key, current_slot in self._fetch_slots(self.previous_slots):
            previous_slot, received_aggregates = self.previous_slots[slot_key], self.aggregates_by_slot.get(slot_key)
            current_keys = {row.key for row in current_slot.requests}
            moved_requests = (row for row in previous_slot.requests if row.key not in current_keys)
            totals_by_slot[slot_key] = max(
                _subtract_requests(previous_slot.rollups, moved_requests),
                list(map(RollupTotal.from_request, current_slot.requests)),
                received_aggregates.request_totals if received_aggregates else [],
                key=_measure_completeness,
            )
            activity_by_slot[slot_key] = _subtract_new_rows(previous_slot, current_slot)
            if received_aggregates is None:
                continue
            retained_keys = received_aggregates.retained_keys
            stored_count = _count_activity(activity_by_slot[slot_key]) + len(_get_activity_keys(current_slot))
            if _count_activity(received_aggregates.activity_totals) + len(retained_keys) >= stored_count:
                activity_by_slot[slot_key] = received_aggregates.activity_totals
                superseded_rows.calls += (row for row in current_slot.calls if row.key not in retained_keys)
                superseded_rows.notes += (row for row in current_slot.notes if row.key not in retained_keys)
        team_queries.delete_stored_copies(self.transaction, superseded_rows)
        team_queries.replace_aggregates(self.transaction, totals_by_slot, activity_by_slot)

    def _fetch_slots(self, slot_keys: Iterable[SlotKey]) -> Iterator[tuple[SlotKey, SlotContents]]:
        starts_by_session = defaultdict(list)
        for session_key, start_ms in sorted(slot_keys):
            starts_by_session[session_key].append(start_ms)
        for session_key, slot_starts in starts_by_session.items():
            for start_ms, slot in change_log.fetch_slot_contents(self.transaction, session_key, slot_starts).items():
                yield (session_key, start_ms), slot


def _has_pruned_data(slot: SlotContents) -> bool:
    return bool(slot.pruned_activity) or _measure_completeness(slot.rollups) != _measure_completeness(slot.requests)


def _subtract_requests(request_totals: Iterable[RollupTotal], requests: Iterable[RequestRow]) -> list[RollupTotal]:
    """Return `request_totals` minus `requests`, omitting any total that becomes empty or negative."""
    signed_counters: list[tuple[PriceKey, Sequence[int]]] = [
        (request_total.price_key, request_total.counters) for request_total in request_totals
    ]
    signed_counters += ((request.price_key, list(map(neg, request.counters))) for request in requests)
    counters_by_price: dict[PriceKey, Sequence[int]] = {}
    for price_key, counters in signed_counters:
        if price_key in counters_by_price:
            counters = list(map(add, counters_by_price[price_key], counters, strict=True))
        counters_by_price[price_key] = counters
    return [
        RollupTotal(*price_key, *counters)
        for price_key, counters in counters_by_price.items()
        if min(counters) >= 0 and any(counters)
    ]


def _measure_completeness(rows: Sequence[RollupTotal | RequestRow]) -> tuple[int, int, int]:
    """Return a sort key for `rows` that compares tokens first: a cumulative total can represent many requests."""
    token_count = sum(sum(row.counts) for row in rows)
    return token_count, sum(row.requests for row in rows), sum(row.reported_nanousd for row in rows)


def _count_activity(activity_totals: Iterable[ActivityTotal]) -> int:
    return sum(activity_total.count for activity_total in activity_totals)


def _get_activity_keys(slot: SlotContents) -> set[str]:
    return {row.key for row in slot.calls} | {row.key for row in slot.notes}


def _subtract_new_rows(previous_slot: SlotContents, current_slot: SlotContents) -> list[ActivityTotal]:
    """Return the pruned activity of `previous_slot`, minus the calls and notes that are new in `current_slot`."""
    remaining_totals, previous_keys = list(previous_slot.pruned_activity), _get_activity_keys(previous_slot)
    for call in current_slot.calls:
        if call.key not in previous_keys:
            _subtract_activity(remaining_totals, _convert_call_to_total(call))
    for note in current_slot.notes:
        if note.key not in previous_keys:
            _subtract_activity(remaining_totals, _convert_note_to_total(note))
    return [activity_total for activity_total in remaining_totals if activity_total.count]


def _convert_call_to_total(call: CallRow) -> ActivityTotal:
    activity_total = ActivityTotal(
        "", "", "result", 1, input_chars=call.input_chars or 0, output_chars=call.output_chars or 0
    )
    if not call.name:
        return activity_total
    activity_total = activity_total._replace(
        name=call.name, subject=extract_target(call.name, call.input or ""), status=call.status
    )
    duration_ms = call.duration_ms
    if duration_ms is None and call.ended_at is not None:
        duration_ms = call.ended_at - call.at
    if call.status in ("success", "error") and duration_ms is not None and duration_ms >= 0:
        return activity_total._replace(timed=1, duration_ms=duration_ms)
    return activity_total


def _convert_note_to_total(note: NoteRow) -> ActivityTotal:
    return ActivityTotal("", "", f"subagent {note.kind}" if note.thread else note.kind, 1)


def _subtract_activity(activity_totals: list[ActivityTotal], removed_total: ActivityTotal) -> None:
    """Subtract `removed_total` in place from the element of `activity_totals` that matches it best, if there is one."""
    match_scores = {
        index: (activity_total.status == removed_total.status, activity_total.subject == removed_total.subject)
        for index, activity_total in enumerate(activity_totals)
        if activity_total.name == removed_total.name
        and activity_total.count
        and (removed_total.name or activity_total.status == removed_total.status)
    }
    if match_scores:
        activity_total = activity_totals[best_index := max(match_scores, key=match_scores.__getitem__)]
        activity_totals[best_index] = activity_total._replace(
            count=max(activity_total.count - removed_total.count, 0),
            input_chars=max(activity_total.input_chars - removed_total.input_chars, 0),
            output_chars=max(activity_total.output_chars - removed_total.output_chars, 0),
            timed=max(activity_total.timed - removed_total.timed, 0),
            duration_ms=max(activity_total.duration_ms - removed_total.duration_ms, 0),
        )
