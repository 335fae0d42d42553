"""Aggregation of spend into totals that record which usage has no price or no token counts."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from operator import itemgetter
from typing import Any

import attrs

from agentobs import adapters, costs, pricing
from agentobs._util import clock
from agentobs.reports.filters import Filter
from agentobs.store import spend_queries
from agentobs.store.rows import COUNTER_FIELDS, USAGE_FIELDS, Spend
from agentobs.store.sql import Transaction

type PricedSpend = tuple[Spend, int | None, bool]
"""A `Spend`, its cost in picodollars, and whether that cost is complete."""

_get_usage_counts = itemgetter(*map(Spend._fields.index, USAGE_FIELDS))  # faster than the `Spend.counts` property


@attrs.frozen(kw_only=True)
class Totals:
    """Token counts and cost of a group of sessions.

    The four token classes are disjoint and add up to `total_tokens`; all are `None` if no counts were recorded.
    `cost_usd` excludes `unpriced_models`, and is `None` if no usage has a price. Of the `requests`, `floor_requests`
    have counts that are lower bounds, and `unrecorded_requests` have no counts.
    """

    sessions: int
    requests: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    total_tokens: int | None
    web_searches: int
    cost_usd: Decimal | None
    unpriced_models: tuple[str, ...]
    floor_requests: int
    estimated_requests: int
    unrecorded_requests: int

    @property
    def tokens_in(self) -> int | None:
        """The sum of uncached input tokens and cache write tokens."""
        return None if self.input_tokens is None else self.input_tokens + (self.cache_write_tokens or 0)


@attrs.frozen(kw_only=True)
class Report:
    """The header fields that reports share. `since` and `until` are `None` where the range is unbounded.

    `subscriptions` maps each agent in the report whose cost is API-equivalent, and not billed, to its plan.
    """

    days: int | None
    since: datetime | None
    until: datetime | None
    unpriced_models: tuple[str, ...]
    subscriptions: dict[str, str]
    cost_label: str


def build_report_header(report_filter: Filter, total_spend: SpendAccumulator) -> dict[str, Any]:
    """Return the keyword arguments of `Report` for `report_filter` and the report's `total_spend`."""
    since_ms, until_ms = report_filter.window()
    plans_by_agent = adapters.subscriptions(total_spend.agents)
    label = (
        "API-equivalent usage" if len(plans_by_agent) == len(total_spend.agents) else "Spend and API-equivalent usage"
    )
    return {
        "days": report_filter.days,
        "since": clock.from_ms(since_ms) if since_ms else None,
        "until": clock.from_ms(until_ms) if report_filter.until and until_ms != clock.FAR_FUTURE_MS else None,
        "unpriced_models": tuple(sorted(total_spend.unpriced_models)),
        "subscriptions": plans_by_agent,
        "cost_label": label if plans_by_agent else "Spend",
    }


def sort_by_cost[RowT: Totals](rows: Iterable[RowT]) -> tuple[RowT, ...]:
    """Return `rows` in descending order of cost, and then of tokens."""
    return tuple(sorted(rows, key=lambda row: (row.cost_usd or 0, row.total_tokens or 0), reverse=True))


class SpendAccumulator:
    """A running sum of spend. `usage_counts` is in the order of `Usage.counts`."""

    __slots__ = (
        "agents",
        "picodollars",
        "requests_by_quality",
        "session_keys",
        "uncosted_requests",
        "unpriced_models",
        "usage_counts",
    )

    def __init__(self) -> None:
        self.session_keys: set[str] = set()
        self.agents: set[str] = set()
        self.usage_counts: tuple[int, ...] = (0,) * len(USAGE_FIELDS)
        self.picodollars: int | None = None
        self.unpriced_models: set[str] = set()
        self.requests_by_quality: dict[str, int] = {}
        self.uncosted_requests = 0

    @classmethod
    def from_accumulators(cls, accumulators: Iterable[SpendAccumulator]) -> SpendAccumulator:
        """Return the sum of `accumulators`."""
        total_spend = cls()
        count_rows = [total_spend.usage_counts]
        for accumulator in accumulators:
            total_spend.session_keys |= accumulator.session_keys
            total_spend.agents |= accumulator.agents
            total_spend.unpriced_models |= accumulator.unpriced_models
            total_spend.uncosted_requests += accumulator.uncosted_requests
            count_rows.append(accumulator.usage_counts)
            if accumulator.picodollars is not None:
                total_spend.picodollars = (total_spend.picodollars or 0) + accumulator.picodollars
            for quality, request_count in accumulator.requests_by_quality.items():
                total_spend.requests_by_quality[quality] = (
                    total_spend.requests_by_quality.get(quality, 0) + request_count
                )
        total_spend.usage_counts = tuple(map(sum, zip(*count_rows, strict=True)))
        return total_spend

    @classmethod
    def from_spend(cls, priced_spend: Iterable[PricedSpend]) -> SpendAccumulator:
        """Return the sum of `priced_spend`."""
        accumulator = cls()
        accumulator.add_spend(priced_spend)
        return accumulator

    @property
    def total_tokens(self) -> int:
        """The number of tokens of all classes."""
        *token_counts, _web_search_count = self.usage_counts
        return sum(token_counts)

    def add_session(self, session_key: str, agent: str) -> None:
        """Count the session `session_key` of `agent`, even if it has no requests."""
        self.session_keys.add(session_key)
        self.agents.add(agent)

    def add_spend(self, priced_spend: Iterable[PricedSpend]) -> None:
        """Add each item of `priced_spend`."""
        spends, requests_by_quality = [], self.requests_by_quality
        for spend, picodollars, is_complete in priced_spend:
            spends.append(spend)
            self.session_keys.add(spend.session)
            self.agents.add(spend.agent)
            requests_by_quality[spend.quality] = requests_by_quality.get(spend.quality, 0) + spend.requests
            if picodollars is not None:
                self.picodollars = (self.picodollars or 0) + picodollars
            else:
                self.uncosted_requests += spend.requests
            if not is_complete:
                self.unpriced_models.add(spend.model or "(model not recorded)")
        self.usage_counts = tuple(map(sum, zip(self.usage_counts, *map(_get_usage_counts, spends), strict=True)))

    def add_same_price_spend(self, spends: Sequence[Spend], prices: pricing.PriceTable) -> None:
        """Add `spends`, which share a `price_key`, pricing their sum once if that is exact under `prices`."""
        columns: dict[str, Any] = dict(zip(Spend._fields, zip(*spends, strict=True), strict=True))
        counter_sums: dict[str, Any] = {name: sum(columns[name]) for name in COUNTER_FIELDS}
        combined_spend = spends[0]._replace(**counter_sums)
        picodollars, is_complete = costs.compute_cost(combined_spend, prices)
        if is_complete and prices.is_steady(combined_spend.model, min(columns["at"]), max(columns["at"])):
            self.add_spend([(combined_spend, picodollars, is_complete)])
            self.session_keys.update(columns["session"])
            self.agents.update(columns["agent"])
        else:
            self.add_spend((spend, *costs.compute_cost(spend, prices)) for spend in spends)

    def to_fields(self) -> dict[str, Any]:
        """Return the sum as keyword arguments of `Totals`."""
        usage_counts = dict(zip(USAGE_FIELDS, self.usage_counts, strict=True))
        token_fields = {
            "input_tokens": usage_counts["input"],
            "output_tokens": usage_counts["output"],
            "cache_read_tokens": usage_counts["cache_read"],
            "cache_write_tokens": usage_counts["cache_write"] + usage_counts["cache_write_1h"],
            "total_tokens": self.total_tokens,
        }
        requests_by_quality = self.requests_by_quality
        has_counts = not self.session_keys or bool(requests_by_quality.keys() - {"unrecorded"})
        picodollars = self.picodollars if self.session_keys else 0
        return {
            "sessions": len(self.session_keys),
            "requests": sum(requests_by_quality.values()),
            **(token_fields if has_counts else dict.fromkeys(token_fields)),
            "web_searches": usage_counts["web_searches"],
            "cost_usd": None if picodollars is None else pricing.to_usd(picodollars),
            "unpriced_models": tuple(sorted(self.unpriced_models)),
            "floor_requests": requests_by_quality.get("floor", 0),
            "estimated_requests": requests_by_quality.get("estimated", 0),
            "unrecorded_requests": requests_by_quality.get("unrecorded", 0),
        }

    def to_totals(self) -> Totals:
        """Return the sum as `Totals`."""
        return Totals(**self.to_fields())


def iter_spend(
    transaction: Transaction, report_filter: Filter, window: tuple[int, int] | None = None
) -> Iterator[Spend]:
    """Yield the spend that `report_filter` selects, in its own range or in the millisecond range `window`."""
    needs_request_rows = functools.partial(costs.needs_request_rows, prices=pricing.table())
    spends = spend_queries.iter_spend_between(transaction, *(window or report_filter.window()), needs_request_rows)
    if not report_filter.restricts_sessions:
        return spends
    matches_session = report_filter.build_session_predicate(transaction)
    return (
        spend
        for spend in spends
        if report_filter.model in (None, spend.model) and matches_session(spend.session, spend)
    )


def iter_priced_spend(
    transaction: Transaction, report_filter: Filter, window: tuple[int, int] | None = None
) -> Iterator[PricedSpend]:
    """Yield the items of `iter_spend` for `report_filter` and `window`, each with its cost."""
    prices = pricing.table()
    return ((spend, *costs.compute_cost(spend, prices)) for spend in iter_spend(transaction, report_filter, window))
