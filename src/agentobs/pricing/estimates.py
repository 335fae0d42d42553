"""Upper bounds on the cost of usage that has no exact price, which a budget must still count."""

import functools
from collections.abc import Sequence

from agentobs.pricing import spellings
from agentobs.pricing.model_ids import MAX_MODEL_ID_LENGTH
from agentobs.pricing.price_table import PriceTable
from agentobs.pricing.rates import Rates, UnitPrices, get_class_price
from agentobs.pricing.tiers import DISCOUNT_TIERS, TIERS, add_region, split_region

_UNLISTED_PREMIUM_MULTIPLIER = 2  # what most providers charge for a faster tier


def estimate_cost(
    prices: PriceTable, model: str, timestamp_ms: int, tier: str, prompt_tokens: int, counts: Sequence[int]
) -> int:
    """Return an upper bound in picodollars on the cost of `counts`, which are ordered as `Rates.picodollars` expects.

    An unlisted `tier` counts at the highest rates of `model`, and an unknown alias at the rates of the listed model
    that it contains. Only what remains without a rate counts at the highest rate of the vendor.
    """
    listed_model = find_listed_model(prices, model)
    unit_prices = _bound_tier_prices(prices, listed_model, timestamp_ms, tier, prompt_tokens) if listed_model else {}
    if (cost_picousd := Rates.of(model, "", unit_prices).picodollars(counts)) is not None:
        return cost_picousd
    if listed_model:
        vendor_prices = prices.dearest(listed_model, timestamp_ms).unit_prices
        vendor_prices = {
            name: price for name, price in vendor_prices.items() if get_class_price(unit_prices, name) is None
        }
    else:
        vendor_prices = prices.get_family_rates(model, timestamp_ms).unit_prices
    return Rates.of(model, "", vendor_prices | unit_prices).picodollars(counts) or 0


@functools.lru_cache(maxsize=256)
def find_listed_model(prices: PriceTable, model: str) -> str | None:
    """Return `model` if it has a price in `prices`, or else the id of a paid model that it probably denotes."""
    if prices.rates(model, 0):
        return model
    if len(model) > MAX_MODEL_ID_LENGTH:
        return None
    candidates = spellings.iter_contained_ids(model)
    return next((name for name in candidates if (rates := prices.rates(name, 0)) and any(rates.units)), None)


def _bound_tier_prices(prices: PriceTable, model: str, timestamp_ms: int, tier: str, prompt_tokens: int) -> UnitPrices:
    service_tier, is_regional = split_region(tier)

    def get_prices(listed_tier: str) -> UnitPrices:
        rates = prices.rates(model, timestamp_ms, tier=add_region(listed_tier, is_regional), prompt=prompt_tokens)
        return rates.unit_prices if rates else {}

    if unit_prices := get_prices(service_tier):
        return unit_prices
    if service_tier in DISCOUNT_TIERS:
        return get_prices("standard")
    multiplier = _UNLISTED_PREMIUM_MULTIPLIER if service_tier in TIERS else 1
    prices_by_tier = list(map(get_prices, TIERS))
    return {
        token_class: max(multiplier * unit_price, *(tier_prices.get(token_class, 0) for tier_prices in prices_by_tier))
        for token_class, unit_price in get_prices("standard").items()
    }
