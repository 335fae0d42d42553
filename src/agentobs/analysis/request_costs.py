"""Per-request costs of a session, priced in the same way as the rollups in reports."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from operator import attrgetter
from typing import NamedTuple

from agentobs import costs
from agentobs._util.clock import SLOT_MS
from agentobs.analysis.model import ClassCost, Costs, ModelCost
from agentobs.pricing import PriceTable, Rates, to_usd
from agentobs.pricing.rates import ALL_QUOTE_QUANTITIES
from agentobs.reports.totals import SpendAccumulator, Totals
from agentobs.store.rows import COUNTER_FIELDS, UNTIERED, RequestRow, SessionRow, Spend
from agentobs.usage import itemize_counts

_get_pricing_key = attrgetter("model", "tier", "band", "basis", "quality")


class RequestCost(NamedTuple):
    """Cost of one request row.

    `rates` is `None` if the cost is not derived from tokens.
    """

    row: RequestRow
    spend: Spend
    picodollars: int | None
    is_complete: bool
    rates: Rates | None

    @property
    def unit_prices(self) -> tuple[int | None, ...] | None:
        """The picodollars per token of each class in `Usage.counts`."""
        return self.rates.units if self.rates else None


def to_optional_usd(picodollars: int | None) -> Decimal | None:
    return None if picodollars is None else to_usd(picodollars)


def price_requests(
    requests: Iterable[RequestRow], rollups: Iterable[Spend], prices: PriceTable
) -> Iterator[RequestCost]:
    """Yield the cost of each row in `requests`, plus one for the pruned remainder of each of the `rollups`."""
    rows_by_rollup: dict[tuple[int, object], list[RequestRow]] = {}
    for row in requests:
        rows_by_rollup.setdefault((row.at - row.at % SLOT_MS, _get_pricing_key(row)), []).append(row)
    for rollup in rollups:
        rows = rows_by_rollup.get((rollup.at, _get_pricing_key(rollup)), [])
        pruned_amounts = {name: getattr(rollup, name) - sum(map(attrgetter(name), rows)) for name in COUNTER_FIELDS}
        if rows and not pruned_amounts["requests"] and costs.needs_request_rows(rollup.model, prices):
            for row in rows:
                prompt_tokens = row.input + row.cache_read + row.cache_write + row.cache_write_1h
                spend = _build_spend(row, rollup, row.at, UNTIERED if row.band == UNTIERED else prompt_tokens - 1)
                yield RequestCost(row, spend, *costs.compute_cost(spend, prices), _get_rates(spend, prices))
            continue
        if any(pruned_amounts.values()):
            rows = [*rows, _build_pruned_row(rollup, pruned_amounts)]
        rollup_picodollars, is_complete = costs.compute_cost(rollup, prices)
        rates = _get_rates(rollup, prices)
        for row in rows:
            spend = _build_spend(row, rollup, rollup.at, rollup.band)
            if rollup_picodollars is None:
                yield RequestCost(row, spend, None, is_complete, rates)
            else:
                yield RequestCost(row, spend, *costs.compute_cost(spend, prices), rates)


def _build_spend(row: RequestRow, rollup: Spend, timestamp_ms: int, band: int) -> Spend:
    """Return the amounts of `row` as a part of `rollup`, to be priced at `timestamp_ms` in the prompt size `band`."""
    price_key = rollup.model, rollup.tier, band, rollup.basis, rollup.quality
    session_fields = rollup.agent, rollup.cwd, rollup.project, rollup.labels
    return Spend._make((timestamp_ms, rollup.session, *price_key, *row.counters, *session_fields))


def _build_pruned_row(rollup: Spend, token_counts: dict[str, int]) -> RequestRow:
    """Return one aggregate row for the `amounts` of `rollup` whose request rows were pruned."""
    return RequestRow(
        key=f"{rollup.agent}:pruned/{rollup.at}/{'/'.join(map(str, _get_pricing_key(rollup)))}",
        session=rollup.session,
        thread="",
        at=rollup.at,
        model=rollup.model,
        tier=rollup.tier,
        band=UNTIERED,
        basis=rollup.basis,
        quality=rollup.quality,
        **token_counts,
    )


def _get_rates(spend: Spend, prices: PriceTable) -> Rates | None:
    picodollars, _ = costs.compute_cost(spend, prices)
    if spend.basis == "reported" or picodollars is None:
        return None
    return prices.rates(spend.model, spend.at, tier=spend.tier, prompt=spend.band + 1)


def sum_costs(request_costs: Iterable[RequestCost], session: SessionRow | None = None) -> Totals:
    """Return the totals of `request_costs`; if there are none, the cost is unknown with `session` and zero without."""
    accumulator = SpendAccumulator.from_spend(
        (request_cost.spend, request_cost.picodollars, request_cost.is_complete) for request_cost in request_costs
    )
    if session:
        accumulator.add_session(session.key, session.agent)
    return accumulator.to_totals()


def build_breakdown(request_costs: Sequence[RequestCost], session: SessionRow) -> Costs:
    token_counts, picodollars_by_class = dict.fromkeys(ALL_QUOTE_QUANTITIES, 0), dict[str, int]()
    costs_by_model: dict[str, list[RequestCost]] = {}
    for request_cost in request_costs:
        costs_by_model.setdefault(request_cost.row.model, []).append(request_cost)
        counts = request_cost.spend.itemized_counts
        for token_class, token_count in itemize_counts(counts).items():
            token_counts[token_class] += token_count
        for token_class, class_cost in (
            request_cost.rates.compute_class_costs(counts).items() if request_cost.rates else ()
        ):
            if class_cost is not None:
                picodollars_by_class[token_class] = picodollars_by_class.get(token_class, 0) + class_cost
        if request_cost.rates is None and request_cost.picodollars is not None:
            picodollars_by_class["reported"] = picodollars_by_class.get("reported", 0) + request_cost.picodollars
    class_costs = [
        ClassCost(token_class, token_count, to_optional_usd(picodollars_by_class.get(token_class)))
        for token_class, token_count in token_counts.items()
        if token_count
    ]
    if "reported" in picodollars_by_class:
        class_costs.append(ClassCost("reported", 0, to_optional_usd(picodollars_by_class["reported"])))
    model_costs = (ModelCost(model, sum_costs(model_requests)) for model, model_requests in costs_by_model.items())
    sorted_model_costs = sorted(model_costs, key=lambda row: -(row.totals.cost_usd or 0))
    return Costs(sum_costs(request_costs, session), tuple(class_costs), tuple(sorted_model_costs))
