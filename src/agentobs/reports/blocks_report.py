"""The blocks report, which gives usage in each agent's five-hour windows."""

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import datetime

import attrs

from agentobs._util import clock
from agentobs.budget import windows
from agentobs.budget.windows import FIVE_HOURS_MS, Window
from agentobs.ingest.refresh import refresh_ledger
from agentobs.reports.filters import Filter
from agentobs.reports.totals import Report, SpendAccumulator, Totals, build_report_header, iter_priced_spend
from agentobs.store import activity_queries, spend_queries
from agentobs.store.location import LedgerLike
from agentobs.store.rows import LimitRow
from agentobs.store.sql import Transaction

_RESET_TOLERANCE_MS = 15 * clock.MINUTE_MS  # the reset time varies slightly between reports of one window


@attrs.frozen(kw_only=True)
class Block(Totals):
    """The usage in one five-hour window of one agent.

    `estimated` means that the vendor reported no reset time, so the window is inferred from this machine's usage.
    `reported_percent` is the vendor's latest figure for its own limit.
    """

    agent: str
    starts_at: datetime
    ends_at: datetime
    active: bool
    estimated: bool
    reported_percent: float | None
    models: tuple[str, ...]


@attrs.frozen(kw_only=True)
class BlocksReport(Report):
    """Five-hour windows and their `total`."""

    blocks: tuple[Block, ...]
    total: Totals


def blocks(where: Filter | None = None, *, sync: bool = True, ledger: LedgerLike | None = None) -> BlocksReport:
    """Return every five-hour window with usage in the range of `where`, complete and oldest first.

    Window boundaries depend on all of an agent's usage, not only on the part selected. `sync` imports new history
    first.
    `ledger` is the ledger to use, by default the user's.
    """
    where, now_ms = where or Filter(), clock.now_ms()
    since_ms, until_ms = where.window()
    window_blocks, accumulators = [], []
    with refresh_ledger(sync, ledger).begin_read() as transaction:
        limit_reports = activity_queries.fetch_rate_limits(transaction, FIVE_HOURS_MS // clock.MINUTE_MS)
        horizon_ms = activity_queries.get_prune_horizon(transaction)
        for agent, slot_starts in activity_queries.fetch_active_slots(transaction).items():
            if not attrs.evolve(where, project=None).session_test()(agent, None):
                continue
            agent_reports = [report for report in limit_reports if report.agent == agent]
            timeline = _AgentTimeline(transaction, agent, slot_starts, horizon_ms, agent_reports)
            for window, used_percent in timeline.iter_windows(since_ms, until_ms):
                # Pruned usage is stored only by slot, so boundaries before the horizon are rounded down to a slot.
                start_ms, end_ms = (
                    edge_ms - edge_ms % clock.SLOT_MS if edge_ms < horizon_ms else edge_ms
                    for edge_ms in (window.start_ms, window.end_ms)
                )
                agent_spend = [
                    (spend, picodollars, is_complete)
                    for spend, picodollars, is_complete in iter_priced_spend(transaction, where, (start_ms, end_ms))
                    if spend.agent == agent
                ]
                if agent_spend:
                    accumulators.append(accumulator := SpendAccumulator.from_spend(agent_spend))
                    block = Block(
                        **accumulator.to_fields(),
                        agent=agent,
                        starts_at=clock.from_ms(window.start_ms),
                        ends_at=clock.from_ms(window.end_ms),
                        active=window.start_ms <= now_ms < window.end_ms,
                        estimated=window.is_estimated,
                        reported_percent=used_percent,
                        models=tuple(sorted({spend.model for spend, _, _ in agent_spend} - {""})),
                    )
                    window_blocks.append(block)
    total_spend = SpendAccumulator.from_accumulators(accumulators)
    window_blocks.sort(key=lambda block: (block.starts_at, block.agent))
    return BlocksReport(
        **build_report_header(where, total_spend), blocks=tuple(window_blocks), total=total_spend.to_totals()
    )


@attrs.frozen(slots=False)
class _AgentTimeline:
    """The times at which one agent was used. `slot_starts` is ascending, and `limit_reports` is in reset order."""

    transaction: Transaction
    agent: str
    slot_starts: list[int]
    prune_horizon_ms: int
    limit_reports: list[LimitRow]

    def find_first_request(self, since_ms: int, until_ms: int) -> int | None:
        first_index = bisect_left(self.slot_starts, since_ms - since_ms % clock.SLOT_MS)
        for index in range(first_index, bisect_left(self.slot_starts, until_ms)):
            start_ms = max(slot_start_ms := self.slot_starts[index], since_ms)
            if slot_start_ms < self.prune_horizon_ms:
                return start_ms if start_ms < until_ms else None
            if request_time_ms := spend_queries.get_first_request_time(
                self.transaction, self.agent, start_ms, min(slot_start_ms + clock.SLOT_MS, until_ms)
            ):
                return request_time_ms
        return None

    @functools.cached_property
    def distinct_reports(self) -> list[LimitRow]:
        merged_reports: list[LimitRow] = []
        for report in self.limit_reports:
            if merged_reports and report.resets_at - merged_reports[-1].resets_at < _RESET_TOLERANCE_MS:
                merged_reports[-1] = report._replace(used_percent=merged_reports[-1].merge_with(report).used_percent)
            else:
                merged_reports.append(report)
        return merged_reports

    def iter_windows(self, since_ms: int, until_ms: int) -> Iterator[tuple[Window, float | None]]:
        """Yield each window with usage in [`since_ms`, `until_ms`), and the vendor's percentage for it.

        Windows never overlap: an estimated one ends where a reported one starts.
        """
        reset_times, previous_end_ms = [report.resets_at for report in self.distinct_reports], 0
        while (request_time_ms := self.find_first_request(max(since_ms, previous_end_ms), until_ms)) is not None:
            index = bisect_right(reset_times, request_time_ms)
            earliest_start_ms = max(previous_end_ms, reset_times[index - 1] if index else 0)
            reported_start_ms = reset_times[index] - FIVE_HOURS_MS if index < len(reset_times) else clock.FAR_FUTURE_MS
            if reported_start_ms <= request_time_ms:
                window = Window(max(reported_start_ms, earliest_start_ms), reset_times[index])
                yield window, self.distinct_reports[index].used_percent
            else:
                window = windows.estimate_window(self.find_first_request, request_time_ms, earliest_start_ms)
                window = window._replace(end_ms=min(window.end_ms, reported_start_ms))
                yield window, None
            previous_end_ms = window.end_ms
