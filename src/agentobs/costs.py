"""The cost of ledger rows, in picodollars. Prices are applied at read time, so a new price reprices history."""

from typing import Any

from agentobs.pricing import PriceTable
from agentobs.store.rows import RequestRow, Spend
from agentobs.usage import BASE_FIELDS_BY_MEDIA_FIELD, PROMPT_BANDS
lazy from agentobs.pricing.estimates import estimate_cost

_PICO_PER_NANO = 1000


def compute_cost(spend: Spend, prices: PriceTable) -> tuple[int | None, bool]:
    """Return the cost of `spend` at `prices` in picodollars, and whether that cost is complete.

    The cost is `None` if the tokens have no price or were not recorded.
    """
    if spend.basis == "reported":
        return spend.reported_nanousd * _PICO_PER_NANO, True
    if spend.quality == "unrecorded":
        return None, True
    if rates := prices.rates(spend.model, spend.at, tier=spend.tier, prompt=spend.band + 1):
        if (total_cost := rates.picodollars(spend.itemized_counts)) is not None:
            return total_cost, True
        # The tokens may have a price even though the searches have none.
        return rates.picodollars(spend._replace(web_searches=0, file_searches=0).itemized_counts), False
    return None, False


def compute_budget_cost(spend: Spend, prices: PriceTable) -> tuple[int, bool]:
    """Return the cost of `spend` that a budget counts, in picodollars, and whether it is exact.

    Unpriced usage counts at the cost that the agent reported or, failing that, at an upper bound.
    """
    priced_cost, is_complete = compute_cost(spend, prices)
    if is_complete:
        return priced_cost or 0, True
    if spend.reported_nanousd:
        return spend.reported_nanousd * _PICO_PER_NANO, False
    return estimate_cost(prices, spend.model, spend.at, spend.tier, spend.band + 1, spend.itemized_counts), False


def replace_output(request: RequestRow, output_tokens: int) -> RequestRow:
    """Return `request` with `output_tokens`, of which the same proportion is audio, images or video as before."""
    media_counts: dict[str, Any] = {
        media_field: getattr(request, media_field) * output_tokens // request.output
        for media_field, base_field in BASE_FIELDS_BY_MEDIA_FIELD.items()
        if base_field == "output" and request.output
    }
    return request._replace(output=output_tokens, **media_counts)


def needs_request_rows(model: str, prices: PriceTable) -> bool:
    """Return whether the rate of `model` in `prices` changes at a prompt size that rollups do not distinguish."""
    return not prices.thresholds(model).issubset(PROMPT_BANDS)
