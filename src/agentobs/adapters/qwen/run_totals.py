"""Reader of `usage_record.jsonl`, whose totals per run include requests that have no telemetry record."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from agentobs import events
from agentobs._util import clock
from agentobs.adapters import jsonl
from agentobs.adapters.base import Cursor
from agentobs.adapters.fields import build_usage, parse_timestamp_ms
from agentobs.adapters.qwen.records import RUN_TOTALS_DECODER, RunTotals
from agentobs.adapters.transcripts import EventFields
from agentobs.events import BadRecord, Event
from agentobs.usage import Usage

FILENAME = "usage_record.jsonl"


class _ItemizedRequest(NamedTuple):
    timestamp_ms: int
    model: str
    usage: Usage


def read_events(
    path: str, cursor: Cursor, max_bytes: int | None, read_session: Callable[[str], Iterable[Event | BadRecord]]
) -> Iterator[Event | BadRecord]:
    """Yield the usage of each run after `cursor` in `path`, less the requests that `read_session` yields for it."""

    @functools.lru_cache(maxsize=8)
    def load_requests(session: str) -> list[_ItemizedRequest]:
        requests_by_key = {
            event.key: _ItemizedRequest(clock.to_valid_ms(event.at, 0), event.model, event.usage)
            for event in read_session(session)
            if type(event) is events.Request
        }
        return list(requests_by_key.values())

    # After a rewrite, a run that was already read must be skipped: its telemetry may have been deleted since.
    previous_offset, latest_ms = cursor.offset, cursor.state.get("latest", 0)
    jsonl.rewind_if_rewritten(path, cursor)
    if cursor.offset < previous_offset:
        cursor.state.update(latest=latest_ms, skip_until=latest_ms)
    for offset, run in jsonl.records(path, cursor, RUN_TOTALS_DECODER, max_bytes):
        if not isinstance(run, RunTotals):
            yield jsonl.to_bad_record(run)
        elif run.timestamp > cursor.state.get("skip_until", 0) and not run.transcript_rebuild:
            # A rebuilt record is derived from the telemetry when a transcript is deleted, so it adds no usage.
            cursor.state["latest"] = max(cursor.state.get("latest", 0), run.timestamp)
            yield from _compute_remainders(run, load_requests(run.session_id), offset)


def _compute_remainders(run: RunTotals, requests: list[_ItemizedRequest], offset: int) -> Iterator[Event]:
    # Totals that are not scoped to a run also cover the earlier runs of a resumed session.
    start_ms = run.start_time if run.run_scoped else 0
    location = EventFields(session=run.session_id, at=parse_timestamp_ms(run.timestamp), thread="", offset=offset)
    yield events.SessionInfo(**location, cwd=run.project)
    for model, totals in run.models.items():
        itemized_usages = [
            request.usage
            for request in requests
            if request.model == model and start_ms <= request.timestamp_ms <= run.timestamp
        ]
        run_usage = build_usage(totals.input_tokens or 0, totals.output_tokens or 0, totals.cached_tokens or 0, 0)
        differences = map(operator.sub, run_usage.counts, sum(itemized_usages, Usage()).counts, strict=True)
        if (usage := Usage.of(*(max(difference, 0) for difference in differences))).total:
            request_count = max((totals.requests or 0) - (totals.errors or 0) - len(itemized_usages), 1)
            key = f"{run.session_id}/{start_ms:.0f}/{model}"
            yield events.Request(
                **location, key=key, model=model, usage=usage, is_sum=request_count > 1, count=request_count
            )
