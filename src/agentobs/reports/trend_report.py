"""The trend report, which gives spend over time in steps from minutes to months, depending on the range."""

import functools
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime, tzinfo
from decimal import Decimal
from itertools import pairwise
from typing import Literal

import attrs

from agentobs import pricing
from agentobs._util import clock
from agentobs.reports.filters import Filter
from agentobs.reports.session_set import SessionSet, open_session_set
from agentobs.reports.stats_report import StatsReport, build_stats_report
from agentobs.reports.totals import PricedSpend, iter_priced_spend
from agentobs.reports.usage_report import UNKNOWN_LABEL
from agentobs.store.location import LedgerLike

Step = Literal["minute", "5 minutes", "hour", "day", "week", "month"]

_DAY_MS = 24 * clock.HOUR_MS
_MAX_RANGE_MS: dict[Step, int] = {
    "minute": 61 * clock.MINUTE_MS,
    "5 minutes": 301 * clock.MINUTE_MS,
    "hour": 2 * _DAY_MS,
    "day": 125 * _DAY_MS,
    "week": 730 * _DAY_MS,
    "month": clock.FAR_FUTURE_MS,
}
_STEP_LENGTHS_MS = {"minute": clock.MINUTE_MS, "5 minutes": 5 * clock.MINUTE_MS, "hour": clock.HOUR_MS}


@attrs.frozen
class Point:
    """The spend in one step.

    `cost_usd` is the sum of `by_model`, or `None` if the step has requests and none has a price. It excludes
    `unpriced_models`.
    """

    at: datetime
    requests: int
    cost_usd: Decimal | None
    by_model: dict[str, Decimal]
    unpriced_models: tuple[str, ...] = ()


@attrs.frozen
class Trend:
    """Spend over time, where `points` has every step of the range, including those without requests.

    `stats` is read from the same snapshot of the ledger.
    """

    step: Step
    points: tuple[Point, ...]
    stats: StatsReport


def trend(where: Filter | None = None, *, sync: bool = True, ledger: LedgerLike | None = None) -> Trend:
    """Return the spend over time in the range of `where`. `sync` imports new history first.

    `ledger` is the ledger to use, by default the user's.
    """
    with open_session_set(where, sync, ledger) as session_set:
        priced_spend = list(session_set.iter_priced_spend(session_set.spend_by_session))
        zone, now_ms = session_set.where.zone, clock.now_ms()
        timestamps_ms = [spend.at for spend, _, _ in priced_spend] or [now_ms]
        first_day_start_ms, _ = clock.get_period_bounds("day", min(timestamps_ms), zone)
        today_start_ms, today_end_ms = clock.get_period_bounds("day", now_ms, zone)
        since_ms = session_set.since_ms or first_day_start_ms
        until_ms = min(session_set.until_ms, max(now_ms, *timestamps_ms) + 1)
        if since_ms == today_start_ms:  # include the rest of today
            until_ms = max(until_ms, min(session_set.until_ms, today_end_ms))
        step = next(step for step, max_range_ms in _MAX_RANGE_MS.items() if until_ms - since_ms <= max_range_ms)
        boundaries_ms = _compute_boundaries(step, since_ms, until_ms, zone)
        step_spend = _iter_spend_by_step(session_set, boundaries_ms) if "minute" in step else priced_spend
        return Trend(step, _build_points(boundaries_ms, step_spend), build_stats_report(session_set))


def _compute_boundaries(step: Step, since_ms: int, until_ms: int, zone: tzinfo | None) -> list[int]:
    """Return the start of each `step` from `since_ms` to `until_ms`, followed by the end of the last one."""
    if step == "day" or step == "week" or step == "month":
        boundaries_ms = [clock.get_period_bounds(step, since_ms, zone)[0]]
        while boundaries_ms[-1] < until_ms:
            boundaries_ms.append(clock.get_period_bounds(step, boundaries_ms[-1], zone)[1])
        return boundaries_ms
    step_ms = _STEP_LENGTHS_MS[step]
    day_start_ms, _ = clock.get_period_bounds("day", since_ms, zone)
    return list(range(since_ms - (since_ms - day_start_ms) % step_ms, until_ms + step_ms, step_ms))


def _iter_spend_by_step(session_set: SessionSet, boundaries_ms: list[int]) -> Iterable[PricedSpend]:
    """Yield the spend between each pair of `boundaries_ms`. A step shorter than a slot uses request rows."""
    for start_ms, end_ms in pairwise(boundaries_ms):
        window = max(start_ms, session_set.since_ms), min(end_ms, session_set.until_ms)
        yield from iter_priced_spend(session_set.transaction, session_set.where, window)


def _build_points(boundaries_ms: list[int], priced_spend: Iterable[PricedSpend]) -> tuple[Point, ...]:
    request_counts, costs_by_step = Counter[int](), [Counter[str]() for _ in boundaries_ms[1:]]
    find_boundary = functools.partial(bisect_right, boundaries_ms)
    unpriced_models_by_step = defaultdict[int, set[str]](set)
    for row, picodollars, is_complete in priced_spend:
        request_counts[index := find_boundary(row.at) - 1] += row.requests
        if not is_complete:
            unpriced_models_by_step[index].add(row.model or UNKNOWN_LABEL)
        if picodollars is not None:
            costs_by_step[index][row.model or UNKNOWN_LABEL] += picodollars
    return tuple(
        Point(
            clock.from_ms(boundaries_ms[index]),
            request_counts[index],
            pricing.to_usd(model_costs.total()) if model_costs or not request_counts[index] else None,
            {model: pricing.to_usd(cost_picodollars) for model, cost_picodollars in model_costs.items()},
            tuple(sorted(unpriced_models_by_step[index])),
        )
        for index, model_costs in enumerate(costs_by_step)
    )
