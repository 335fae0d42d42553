"""Paginated views of one session."""

import functools
import json
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from itertools import groupby
from typing import cast, get_args

from agentobs import reports
from agentobs._util import clock
from agentobs._util.config import suggest_choice
from agentobs.adapters import Adapter
from agentobs.adapters.transcripts import is_subagent_thread
from agentobs.analysis import context, hints, raw_records, redacted_text, request_costs
from agentobs.analysis.edits import build_edits, count_edits
from agentobs.analysis.entries import MODEL_OUTPUT_KINDS, StepCollector, StepEntry, step_id
from agentobs.analysis.matches import find_matches
from agentobs.analysis.model import (
    Costs,
    Header,
    LinkedHealth,
    LinkedPenalty,
    ModelRequest,
    Optimizer,
    Page,
    RawRecord,
    Step,
    StepDetail,
    StepKind,
    Text,
    Turn,
    TurnEdits,
    Verdict,
)
from agentobs.analysis.timeline import Timeline, is_aggregate
from agentobs.errors import AgentobsError, ConfigError
from agentobs.redaction import summarise
from agentobs.store.location import Location
from agentobs.store.rows import SessionRow
from agentobs.store.session_queries import SessionOutline

STEP_KINDS: tuple[StepKind, ...] = get_args(StepKind)
MAX_DIFF_CHARS = 20_000


class NotFound(AgentobsError, LookupError):
    """Error raised when a name matches no session, step or log, or matches several."""


class Inspection:
    """Thread-safe snapshot of one session, created by `inspect`.

    Text is decoded and redacted on demand. In every method, `limit=None` returns everything from `offset` onward.
    """

    def __init__(
        self,
        outline: SessionOutline,
        collector: StepCollector,
        timeline: Timeline,
        adapter: Adapter | None,
        sources: Sequence[str],
        location: Location,
    ) -> None:
        self._location = location
        self._outline = outline
        self._collector = collector
        self._timeline = timeline
        self._steps = timeline.steps
        self._adapter = adapter
        self._sources = sources if collector.has_offsets else ()
        self._search_cached = functools.lru_cache(maxsize=8)(self._search_steps)

    def __repr__(self) -> str:
        return f"<Inspection of {self._outline.session.key}: {len(self._steps):,} steps>"

    @functools.cached_property
    def header(self) -> Header:
        """Summary of the session: its metadata, step counts and total cost."""
        row, timeline = self._outline.session, self._timeline
        owned_entries = [entry for entry in self._steps if not entry.is_inherited]
        calls = [entry for entry in owned_entries if entry.kind == "tool" and not entry.is_script_call]
        first_prompt = next((entry for entry in owned_entries if entry.kind == "prompt" and not entry.depth), None)
        model_counts = Counter(
            request_cost.row.model for request_cost in timeline.request_costs if request_cost.row.model
        )
        prompt_title = " ".join(redacted_text.render_preview(first_prompt.body).split()) if first_prompt else None
        has_transcript = bool(self._collector.segments_by_thread)
        return Header(
            key=row.key,
            agent=row.agent,
            id=row.key[len(row.agent) + 1 :],
            title=row.title or prompt_title,
            project=row.project,
            cwd=row.cwd,
            branch=row.branch,
            version=row.version,
            parent=row.parent,
            children=tuple(self._outline.children),
            started_at=None if row.first_at is None else clock.from_ms(row.first_at),
            ended_at=None if row.last_at is None else clock.from_ms(row.last_at),
            models=tuple(model for model, _ in model_counts.most_common()),
            detail="ledger" if not has_transcript else "partial" if timeline.ledger_only_count else "transcript",
            bad_records=self._collector.bad_record_count,
            steps=len(self._steps),
            inherited_steps=len(self._steps) - len(owned_entries),
            turns=len({entry.turn for entry in owned_entries}),
            tool_calls=len(calls),
            failed_calls=sum(call.status == "error" for call in calls),
            subagents=sum(map(is_subagent_thread, {entry.thread for entry in owned_entries})),
            compactions=sum(entry.kind == "compaction" for entry in owned_entries),
            totals=request_costs.sum_costs(timeline.request_costs, row),
            labels=json.loads(row.labels or "{}"),
        )

    def health(self) -> LinkedHealth | None:
        """Return the session's current health, or `None` if the agent never acted or part of the session was pruned."""
        row = self._outline.session
        since = clock.from_ms(row.last_at or 0)  # health covers the whole session, so the shortest range suffices
        sessions = reports.sessions(
            reports.Filter(session=row.key, since=since), limit=None, sync=False, ledger=self._location
        ).sessions
        if (health := next((session.health for session in sessions if session.key == row.key), None)) is None:
            return None
        note_kinds = {note.key: cast(StepKind, note.kind) for note in self._outline.notes}

        def resolve_step_id(key: str) -> str:
            event_key = key[len(row.agent) + 1 :]
            return (
                step_id(note_kinds[key], event_key.rpartition(":")[0])
                if key in note_kinds
                else step_id("tool", event_key)
            )

        penalties = (
            LinkedPenalty(penalty.signal, penalty.points, penalty.count, tuple(map(resolve_step_id, penalty.events)))
            for penalty in health.penalties
        )
        return LinkedHealth(health.score, health.grade, health.outcome, tuple(penalties))

    def timeline(
        self,
        *,
        kinds: Collection[str] = (),
        text: str = "",
        failed: bool = False,
        turn: int | None = None,
        around: str | None = None,
        offset: int = 0,
        limit: int | None = 100,
    ) -> Page[Step]:
        """Return a page of steps in order, with each subagent's steps directly after the call that started it.

        Args:
            kinds: Values from `STEP_KINDS` to include; `decision` also includes the calls that have a decision, and
                `subagent` the calls that started one.
            text: A substring to search for, ignoring case, in the full redacted text.
            failed: If true, include only failed steps.
            turn: The number of the only turn to include.
            around: A step id; the page that contains this step is returned, and `offset` is ignored.
            offset: The index of the first step to return.
            limit: The maximum number of steps to return.
        """
        for kind in set(kinds).difference(STEP_KINDS):
            raise ConfigError(f"unknown step kind {kind!r}", fix=suggest_choice(kind, STEP_KINDS))
        steps = self._search_cached(text.casefold()) if text else self._steps
        if kinds:
            steps = [
                entry
                for entry in steps
                if entry.kind in kinds
                or (entry.decisions and "decision" in kinds)
                or (entry.subagent_totals and "subagent" in kinds)
            ]
        if failed:
            steps = [entry for entry in steps if entry.is_failed]
        if turn is not None:
            steps = [entry for entry in steps if entry.turn == turn]
        if around is not None:
            step_number = self._get_entry(around).number
            index = min(sum(entry.number < step_number for entry in steps), max(len(steps) - 1, 0))
            offset = index - index % limit if limit else 0
        return _build_page(steps, offset, limit, _build_step)

    def step(self, id: str, *, offset: int = 0, limit: int | None = redacted_text.DEFAULT_TEXT_CHARS) -> StepDetail:
        """Return the full text of the step whose id or number is `id`; `offset` and `limit` count characters."""
        entry = self._get_entry(id)
        result = redacted_text.slice_text(entry.render_result(), offset, limit) if entry.result else None
        text = redacted_text.slice_text(entry.render_text(), offset, limit)
        return StepDetail(_build_step(entry), text, result, tuple(build_edits(entry, offset, limit)))

    def find_in_step(
        self, id: str, terms: Sequence[str], *, limit: int = redacted_text.DEFAULT_TEXT_CHARS
    ) -> StepDetail:
        """Return the step `id`, with the `limit` characters of its text and result that best match `terms`."""
        entry = self._get_entry(id)

        def slice_around_match(text: str) -> Text:
            best_offset = find_matches(text, terms).best_offset
            return redacted_text.slice_text(text, 0 if best_offset < limit * 0.9 else best_offset - limit // 4, limit)

        result = slice_around_match(entry.render_result()) if entry.result else None
        edits = tuple(build_edits(entry, 0, limit))
        return StepDetail(_build_step(entry), slice_around_match(entry.render_text()), result, edits)

    def raw(self, id: str, *, offset: int = 0, limit: int | None = redacted_text.DEFAULT_TEXT_CHARS) -> RawRecord:
        """Return the redacted source record of step `id`, including the result's record for a tool call."""
        entry = self._get_entry(id)
        text, is_verbatim = raw_records.render_record(entry, self._adapter, self._sources)
        return RawRecord(entry.id, is_verbatim, redacted_text.slice_text(text, offset, limit))

    def turns(self, *, dearest_first: bool = False, offset: int = 0, limit: int | None = None) -> Page[Turn]:
        """Return a page of turns in order, or by descending cost if `dearest_first` is true."""
        turns = self._entries_by_turn
        if dearest_first:
            turns = sorted(turns, key=lambda steps: -sum(map(_get_picodollars, steps)))
        return _build_page(turns, offset, limit, lambda steps: _build_turn(steps, self._outline.session))

    def costs(self) -> Costs:
        """Return the cost by token class and by model; `turns` has the cost by turn."""
        return self._cost_breakdown

    def requests(
        self, *, turn: int | None = None, dearest_first: bool = False, offset: int = 0, limit: int | None = 100
    ) -> Page[ModelRequest]:
        """Return a page of the session's model requests, or only those of `turn`.

        They are in order, or by descending cost if `dearest_first` is true.
        """
        selected_requests = [
            request for request in self._requests_by_entry.values() if turn in (None, request.entry.turn)
        ]
        if dearest_first:
            selected_requests.sort(key=lambda request: -_get_picodollars(request.entry))
        return _build_page(selected_requests, offset, limit, _build_model_request)

    def growth(self, *, thread: str = "", points: int = 400) -> tuple[ModelRequest, ...]:
        """Return the context size across the requests of `thread`, for a chart.

        A long thread is downsampled to about `points` peaks. Every compaction and cache miss is retained, with the
        request before it.
        """
        thread_requests = [
            request
            for request in self._requests_by_entry.values()
            if request.entry.thread == thread and context.has_context_size(request)
        ]
        stride = -(-len(thread_requests) // max(points, 1)) or 1
        buckets = (
            range(start_index, min(start_index + stride, len(thread_requests)))
            for start_index in range(0, len(thread_requests), stride)
        )
        selected_indexes = {
            0,
            len(thread_requests) - 1,
            *(max(bucket, key=lambda index: thread_requests[index].usage.prompt) for bucket in buckets),
        }
        selected_indexes |= {
            adjacent_index
            for index, request in enumerate(thread_requests)
            if request.follows_compaction or request.missed_tokens
            for adjacent_index in (index - 1, index)
        }
        return tuple(
            _build_model_request(request) for index, request in enumerate(thread_requests) if index in selected_indexes
        )

    def optimizer(self) -> Optimizer:
        """Return the context breakdown and the hints, most expensive first."""
        return self._optimizer_report

    def edits(self, *, offset: int = 0, limit: int | None = 20) -> Page[TurnEdits]:
        """Return a page of the turns that changed files.

        Each diff is truncated at `MAX_DIFF_CHARS`; `step` returns the remainder.
        """

        def build_turn_edits(steps: list[StepEntry]) -> TurnEdits:
            edits = (edit for entry in steps for edit in build_edits(entry, 0, MAX_DIFF_CHARS))
            return TurnEdits(_build_turn(steps, self._outline.session), tuple(edits))

        return _build_page(
            [steps for steps in self._entries_by_turn if any(map(count_edits, steps))], offset, limit, build_turn_edits
        )

    @functools.cached_property
    def _entries_by_id(self) -> dict[str, StepEntry]:
        return {entry.id: entry for entry in self._steps}

    @functools.cached_property
    def _entries_by_turn(self) -> list[list[StepEntry]]:
        return [list(steps) for _, steps in groupby(self._steps, lambda entry: entry.turn)]

    @functools.cached_property
    def _cost_breakdown(self) -> Costs:
        return request_costs.build_breakdown(self._timeline.request_costs, self._outline.session)

    @functools.cached_property
    def _requests_by_entry(self) -> dict[StepEntry, context.RequestUsage]:
        request_pairs = (
            pair for thread in self._timeline.threads.values() for pair in context.analyze_requests(thread).items()
        )
        return dict(sorted(request_pairs, key=lambda pair: pair[0].number))

    @functools.cached_property
    def _optimizer_report(self) -> Optimizer:
        items = [
            item
            for thread in self._timeline.threads.values()
            for item in context.collect_items(thread, self._requests_by_entry)
        ]
        return hints.build_optimizer_report(self._steps, items, self._requests_by_entry.values())

    def _get_entry(self, step_name: str) -> StepEntry:
        normalized_name = step_name.strip().lower()
        if len(normalized_name) < 12 and normalized_name.isdecimal() and 1 <= int(normalized_name) <= len(self._steps):
            return self._steps[int(normalized_name) - 1]
        if entry := self._entries_by_id.get(normalized_name) or self._entries_by_id.get(
            normalized_name.partition("-")[0]
        ):
            return entry
        raise NotFound(f"This session has no step {summarise(step_name, 80)!r}.")

    def _search_steps(self, substring: str) -> list[StepEntry]:
        """Return the steps that contain `substring`, searching redacted text so a filter cannot reveal a secret."""

        def has_substring(entry: StepEntry) -> bool:
            renderers = () if entry.kind == "request" else (entry.render_text, entry.render_result)
            return substring in _redact_name(entry.label).casefold() or any(
                substring in render_text().casefold() for render_text in renderers
            )

        return list(filter(has_substring, self._steps))


_redact_name = functools.lru_cache(maxsize=1024)(summarise)


def _build_page[T, U](
    items: Sequence[T], offset: int, page_size: int | None, convert_item: Callable[[T], U]
) -> Page[U]:
    page = redacted_text.paginate_items(items, offset, page_size)
    return Page(tuple(map(convert_item, page.items)), page.offset, page.total, page.next_offset)


def _build_step(entry: StepEntry) -> Step:
    result, is_request = entry.result, entry.kind == "request"
    duration_ms = result.duration_ms if result else None
    if result and duration_ms is None and result.at:
        duration_ms = max(clock.to_valid_ms(result.at, entry.timestamp_ms) - entry.timestamp_ms, 0)
    has_no_size = is_request or entry.kind == "subagent" or (entry.is_summary_only and entry.kind != "tool")
    return Step(
        id=entry.id,
        number=entry.number,
        kind=entry.kind,
        at=clock.from_ms(entry.timestamp_ms),
        turn=entry.turn,
        thread=_redact_name(entry.thread),
        depth=entry.depth,
        parent=entry.parent.id if entry.parent else None,
        label=_redact_name(entry.label),
        preview=redacted_text.render_preview(entry.body),
        result_preview=redacted_text.render_preview(result.output, entry.exposure) if result else None,
        status=entry.status,
        failed=entry.is_failed,
        duration_ms=duration_ms,
        estimated_tokens=None if has_no_size else -(-sum(entry.count_chars()) // redacted_text.CHARS_PER_TOKEN),
        usage=context.get_usage(entry) if is_request and _get_quality(entry) != "unrecorded" else None,
        cost_usd=request_costs.to_optional_usd(entry.request_cost.picodollars) if entry.request_cost else None,
        decisions=tuple(Verdict(clock.from_ms(row.at), row.action, row.rule, row.reason) for row in entry.decisions),
        inherited=entry.is_inherited,
        summary_only=entry.is_summary_only,
        subagent_totals=entry.subagent_totals,
    )


def _get_quality(entry: StepEntry) -> str:
    return str((entry.request_cost.row if entry.request_cost else entry.event).quality)


def _get_picodollars(entry: StepEntry) -> int:
    return (entry.request_cost.picodollars or 0) if entry.request_cost else 0


def _build_model_request(request: context.RequestUsage) -> ModelRequest:
    entry = request.entry
    request_record = entry.request_cost.row if entry.request_cost else entry.event
    return ModelRequest(
        step=entry.id,
        at=clock.from_ms(entry.timestamp_ms),
        turn=entry.turn,
        thread=_redact_name(entry.thread),
        model=_redact_name(entry.label),
        tier=request_record.tier,
        quality=request_record.quality,
        is_sum=is_aggregate(entry),
        count=entry.request_cost.row.requests if entry.request_cost else entry.event.count,
        usage=request.usage,
        context_tokens=request.usage.prompt if context.has_context_size(request) else None,
        cost_usd=request_costs.to_optional_usd(entry.request_cost.picodollars) if entry.request_cost else None,
        compacted=request.follows_compaction,
        cache_miss=request.miss_cause,
        in_subagent=is_subagent_thread(entry.thread),
        inherited=entry.is_inherited,
    )


def _build_turn(steps: list[StepEntry], session: SessionRow) -> Turn:
    prompt = next((entry for entry in steps if entry.kind == "prompt" and not entry.depth), None)
    first_step = prompt or steps[0]
    calls = [entry for entry in steps if entry.kind == "tool" and not entry.is_script_call]
    # A turn with model output but no recorded request has an unknown cost, not a zero cost.
    has_model_output = any(entry.kind in MODEL_OUTPUT_KINDS and not entry.is_inherited for entry in steps)
    ended_at_ms = max(entry.timestamp_ms for entry in steps if entry.kind != "context" or entry is first_step)
    return Turn(
        number=first_step.turn,
        step=first_step.id,
        at=clock.from_ms(first_step.timestamp_ms),
        duration_ms=ended_at_ms - first_step.timestamp_ms,
        prompt=redacted_text.render_preview(prompt.body) if prompt else "",
        steps=len(steps),
        tool_calls=len(calls),
        failed_calls=sum(call.status == "error" for call in calls),
        edits=sum(map(count_edits, steps)),
        inherited=first_step.is_inherited and not any(entry.request_cost for entry in steps),
        totals=request_costs.sum_costs(
            (entry.request_cost for entry in steps if entry.request_cost), session if has_model_output else None
        ),
    )
