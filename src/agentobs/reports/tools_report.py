"""The tools and calls reports, which aggregate tool calls by tool or list them individually."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import get_args

import attrs

from agentobs._util import clock
from agentobs._util.tool_kinds import Kind, get_tool_kind
from agentobs.events import Status
from agentobs.reports import call_targets
from agentobs.reports.filters import Filter, build_page_slice, check_choice
from agentobs.reports.session_set import SessionSet, open_session_set
from agentobs.reports.totals import Report, SpendAccumulator, build_report_header
from agentobs.store import activity_queries
from agentobs.store.activity_queries import CallAggregate, QueryScope
from agentobs.store.location import LedgerLike

CHARS_PER_TOKEN = 4

type _CallGroup = tuple[CallAggregate, int | None]
"""An aggregate of calls, and the number of their output characters that later requests resent, if known."""

_COPIED_CALL_FIELDS = "key", "session", "thread", "name", "status", "input", "output", "input_chars", "output_chars"


@attrs.frozen(kw_only=True)
class ToolUse:
    """The aggregate of the calls to one tool.

    `chars` is the total size of the `results`, and `largest` is the size of the largest. `duration_ms` is the total
    for the `timed` calls. `carried_tokens` estimates the result text that later requests resent; it is `None`
    without `detail`, or if a call was pruned. `parts` breaks a shell down by program, a skill loader by skill, and
    an MCP server by tool.
    """

    name: str
    kind: Kind
    sessions: int
    calls: int
    results: int
    errors: int
    blocked: int
    declined: int
    input_chars: int
    chars: int
    largest: int
    timed: int
    duration_ms: int
    carried_tokens: int | None
    parts: tuple[ToolUse, ...] = ()

    @property
    def mean_ms(self) -> int | None:
        """The mean duration of the timed calls in milliseconds, or `None` if there are none."""
        return self.duration_ms // self.timed if self.timed else None


@attrs.frozen(kw_only=True)
class ToolsReport(Report):
    """The aggregate of each tool, and their `total`."""

    chars_per_token: int = CHARS_PER_TOKEN
    tools: tuple[ToolUse, ...]
    total: ToolUse


@attrs.frozen(kw_only=True)
class ToolCall:
    """One tool call, where `input` and `output` are redacted summaries and `rule` is the last rule applied to it."""

    key: str
    session: str
    agent: str
    project: str | None
    thread: str
    at: datetime
    name: str
    status: Status
    duration_ms: int | None
    input: str | None
    output: str | None
    input_chars: int | None
    output_chars: int | None
    rule: str | None


@attrs.frozen(kw_only=True)
class CallsReport:
    """One page of tool calls. `total` is the number of calls on all pages."""

    days: int | None
    total: int
    offset: int
    calls: tuple[ToolCall, ...]


@attrs.define
class _CallAccumulator:
    call_count: int = 0
    input_chars: int = 0
    output_chars: int = 0
    max_output_chars: int = 0
    timed_count: int = 0
    duration_ms: int = 0
    resent_chars: int = 0


def tools(
    where: Filter | None = None, *, detail: bool = False, sync: bool = True, ledger: LedgerLike | None = None
) -> ToolsReport:
    """Return the aggregate of each tool, most called first. An MCP server's tools are one row, `mcp:SERVER`.

    Args:
        where: The part of the ledger to cover. By default, all of it.
        detail: Read every call and request, in order to break down shells and skills and compute `carried_tokens`.
        sync: Import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    with open_session_set(where, sync, ledger) as session_set:
        rows, all_tools_use = aggregate_by_tool(session_set, detail)
        total_spend = SpendAccumulator.from_spend(session_set.iter_priced_spend(session_set.spend_by_session))
    return ToolsReport(**build_report_header(session_set.where, total_spend), tools=rows, total=all_tools_use)


def aggregate_by_tool(session_set: SessionSet, detail: bool) -> tuple[tuple[ToolUse, ...], ToolUse]:
    """Return the aggregate of each tool in `session_set`, and their total. `detail` is as in `tools`."""
    groups: list[_CallGroup]
    if detail:
        groups = list(_iter_detailed_groups(session_set))
    else:
        groups = [(row, None) for row in activity_queries.aggregate_calls(session_set.transaction, session_set.scope)]
    groups += ((row if detail else row._replace(subject=""), None) for row in session_set.pruned_summary.calls)
    groups_by_tool: defaultdict[str, defaultdict[str, list[_CallGroup]]] = defaultdict(lambda: defaultdict(list))
    mcp_names = {name: call_targets.split_mcp_name(name) for name in {row.name for row, _ in groups}}
    for row, resent_chars in groups:
        tool_name, part_name = row.name, row.subject
        if mcp_name := mcp_names[tool_name]:
            server_name, part_name = mcp_name
            tool_name = f"mcp:{server_name}"
        groups_by_tool[tool_name][part_name].append((row, resent_chars))
    rows = []
    for tool_name, groups_by_part in groups_by_tool.items():
        tool_kind = get_tool_kind(tool_name)
        parts = [
            _build_tool_use(part_name or "(other)", tool_kind, part_groups, detail)
            for part_name, part_groups in (groups_by_part.items() if any(groups_by_part) else ())
        ]
        tool_groups = [group for part_groups in groups_by_part.values() for group in part_groups]
        tool_use = _build_tool_use(tool_name, tool_kind, tool_groups, detail)
        rows.append(attrs.evolve(tool_use, parts=_sort_by_call_count(parts)))
    return _sort_by_call_count(rows), _build_tool_use("Total", "other", groups, detail)


def calls(
    where: Filter | None = None,
    *,
    status: Status | None = None,
    tool: str | None = None,
    limit: int = 50,
    offset: int = 0,
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> CallsReport:
    """Return one page of tool calls, newest first.

    Args:
        where: The part of the ledger to cover. By default, all of it.
        status: Include only calls with this status.
        tool: Include only calls to the tool with exactly this name.
        limit: The page size.
        offset: The number of calls to skip.
        sync: Import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    if status is not None:
        check_choice("select calls by", status, get_args(Status))
    build_page_slice(offset, limit)
    with open_session_set(where, sync, ledger) as session_set:
        transaction = session_set.transaction
        counts = activity_queries.count_calls(transaction, session_set.scope)
        counts = [row for row in counts if tool in (None, row.name) and status in (None, row.status)]
        call_count = sum(row.call_count for row in counts)
        scope = QueryScope.from_sessions({row.session for row in counts}, session_set.since_ms, session_set.until_ms)
        rows = activity_queries.fetch_call_page(
            transaction, scope, tool, status, min(offset, call_count), min(limit, call_count)
        )
    page_slice = tuple(
        ToolCall(
            **{name: getattr(call, name) for name in _COPIED_CALL_FIELDS},
            agent=session_set.candidates[call.session].agent,
            project=session_set.candidates[call.session].project,
            at=clock.from_ms(call.at),
            duration_ms=duration_ms,
            rule=rule,
        )
        for call, duration_ms, rule in rows
    )
    return CallsReport(days=session_set.where.days, total=call_count, offset=offset, calls=page_slice)


def _sort_by_call_count(rows: Iterable[ToolUse]) -> tuple[ToolUse, ...]:
    return tuple(sorted(rows, key=lambda row: (-row.calls, row.name)))


def _build_tool_use(name: str, tool_kind: Kind, groups: list[_CallGroup], detail: bool) -> ToolUse:
    rows, resent_sizes = [row for row, _ in groups], [resent_chars for _, resent_chars in groups]
    counts_by_status: defaultdict[str, int] = defaultdict(int)
    for row in rows:
        counts_by_status[row.status] += row.call_count
    call_count = sum(counts_by_status.values())
    columns = defaultdict(tuple, zip(CallAggregate._fields, zip(*rows, strict=True), strict=False))
    has_resent_sizes = detail and None not in resent_sizes
    return ToolUse(
        name=name,
        kind=tool_kind,
        sessions=len(set(columns["session"])),
        calls=call_count,
        results=call_count - counts_by_status["pending"],
        errors=counts_by_status["error"],
        blocked=counts_by_status["blocked"],
        declined=counts_by_status["declined"],
        input_chars=sum(columns["input_chars"]),
        chars=sum(columns["output_chars"]),
        largest=max(columns["max_output_chars"], default=0),
        timed=sum(columns["timed_count"]),
        duration_ms=sum(columns["duration_ms"]),
        carried_tokens=sum(filter(None, resent_sizes)) // CHARS_PER_TOKEN if has_resent_sizes else None,
    )


def _iter_detailed_groups(session_set: SessionSet) -> Iterator[_CallGroup]:
    """Yield the calls of `session_set` grouped by session, tool, target and status, with their resent characters.

    A result is resent by each request of its thread from the second one after it until the next compaction.
    """
    transaction, scope = session_set.transaction, session_set.scope
    requests_by_thread = _group_times_by_thread(activity_queries.iter_request_times(transaction, scope))
    compactions_by_thread = _group_times_by_thread(activity_queries.iter_compaction_times(transaction, scope))
    tools_with_targets = set(filter(call_targets.has_target, {row.name for row in session_set.call_counts}))
    accumulators: defaultdict[tuple[str, str, str, str], _CallAccumulator] = defaultdict(_CallAccumulator)
    details = activity_queries.iter_call_details(transaction, scope, tools_with_targets)
    for session_key, tool, status, thread, end_ms, input_chars, output_chars, duration_ms, input_prefix in details:
        call_target = call_targets.extract_target(tool, input_prefix) if input_prefix else ""
        accumulator = accumulators[session_key, tool, call_target, status]
        accumulator.call_count += 1
        accumulator.input_chars += input_chars or 0
        if duration_ms is not None:
            accumulator.timed_count += 1
            accumulator.duration_ms += duration_ms
            end_ms += duration_ms
        if output_chars:
            request_times = requests_by_thread.get((session_key, thread), ())
            compaction_times = compactions_by_thread.get((session_key, thread), ())
            end_index = len(request_times)
            if (compaction_index := bisect_right(compaction_times, end_ms)) < len(compaction_times):
                end_index = bisect_right(request_times, compaction_times[compaction_index])
            accumulator.output_chars += output_chars
            accumulator.max_output_chars = max(accumulator.max_output_chars, output_chars)
            accumulator.resent_chars += max(end_index - bisect_right(request_times, end_ms) - 1, 0) * output_chars
    for group_key, accumulator in accumulators.items():
        aggregate = CallAggregate(
            *group_key,
            accumulator.call_count,
            accumulator.input_chars,
            accumulator.output_chars,
            accumulator.max_output_chars,
            accumulator.timed_count,
            accumulator.duration_ms,
        )
        yield aggregate, accumulator.resent_chars


def _group_times_by_thread(rows: Iterable[tuple[str, str, int]]) -> dict[tuple[str, str], list[int]]:
    times_by_thread = defaultdict(list)
    for session_key, thread, timestamp_ms in rows:
        times_by_thread[session_key, thread].append(timestamp_ms)
    return {thread_key: sorted(timestamps_ms) for thread_key, timestamps_ms in times_by_thread.items()}
