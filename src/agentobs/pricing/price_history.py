"""The prices of one model over time: its catalog entry combined with the user's overrides."""

from bisect import bisect_left, bisect_right

from agentobs.pricing import tiers
from agentobs.pricing.catalog import DAY_MS, ModelEntry, fill_missing_prices, scale_prices
from agentobs.pricing.model_ids import is_claude
from agentobs.pricing.overrides import Override
from agentobs.pricing.rates import Rates, UnitPrices, scale_token_prices

# OpenAI renamed its priority tier to fast. For Claude the two are different products.
_EQUIVALENT_TIERS = {"fast": "priority", "priority": "fast"}


class PriceHistory:
    """The rates of one model as a function of time, tier and prompt size."""

    def __init__(
        self, model: str, provider: str, source: str, entry: ModelEntry | None, overrides: list[Override]
    ) -> None:
        self.model, self.provider, self.source = model, provider, source
        self._entry, self._overrides = entry, overrides
        self._default_tier = "standard"
        periods = list(entry.iter_periods()) if entry else []
        start_times_ms = [period.start for period in periods] + [override.start_ms for override in overrides]
        self._start_times_ms = sorted({start_ms for start_ms in start_times_ms if start_ms is not None})
        self._daily_boundaries_ms = sorted({boundary_ms for period in periods for boundary_ms in period.hours or ()})
        self.thresholds = frozenset(threshold for period in periods for threshold in period.above)
        self._sorted_thresholds = sorted(self.thresholds)
        self._rates_cache: dict[tuple[int, int, int, str], Rates | None] = {}

    def get_rates(self, timestamp_ms: int, tier: str, prompt_tokens: int) -> Rates | None:
        # Rates change only at these boundaries, so the index of each interval is a sufficient cache key.
        window_index = (
            bisect_right(self._daily_boundaries_ms, timestamp_ms % DAY_MS) if self._daily_boundaries_ms else 0
        )
        key = (
            bisect_right(self._start_times_ms, timestamp_ms),
            window_index,
            bisect_left(self._sorted_thresholds, prompt_tokens),
            tier,
        )
        try:
            return self._rates_cache[key]
        except KeyError:
            tier, is_regional = tiers.split_region(tier)
            if tier not in tiers.TIERS:
                standard_rates = self.get_rates(timestamp_ms, "standard", prompt_tokens)
                return standard_rates if standard_rates and standard_rates.is_free else None
        tier = self._default_tier if tier == "standard" else tier
        unit_prices = self._compute_unit_prices(timestamp_ms, tier, prompt_tokens)
        if unit_prices is None and tier in _EQUIVALENT_TIERS and not is_claude(self.model):
            unit_prices = self._compute_unit_prices(timestamp_ms, _EQUIVALENT_TIERS[tier], prompt_tokens)
        if unit_prices and is_regional and tiers.has_regional_surcharge(self.provider, self.model):
            unit_prices = scale_token_prices(unit_prices, tiers.REGIONAL_PRICE_PERCENT, 100)
        rates = self._rates_cache[key] = (
            None if unit_prices is None else Rates.of(self.model, self.provider, unit_prices)
        )
        return rates

    def with_default_tier(self, tier: str) -> PriceHistory:
        """Return a copy that prices a request in the standard tier at the rates of `tier`."""
        history = PriceHistory(self.model, self.provider, self.source, self._entry, self._overrides)
        history._default_tier = tier
        return history

    def is_steady(self, first_ms: int, last_ms: int) -> bool:
        if self._daily_boundaries_ms:
            return False
        return bisect_right(self._start_times_ms, first_ms) == bisect_right(self._start_times_ms, last_ms)

    def _compute_unit_prices(self, timestamp_ms: int, tier: str, prompt_tokens: int) -> UnitPrices | None:
        started_overrides = [
            override for override in self._overrides if override.start_ms is None or override.start_ms <= timestamp_ms
        ]
        if not started_overrides and self._entry:
            return self._get_listed_prices(timestamp_ms, tier, prompt_tokens)
        override = started_overrides[-1] if started_overrides else self._overrides[0]
        base_prices = self._get_listed_prices(timestamp_ms, "standard", 0)
        unit_prices = fill_missing_prices(override.get_unit_prices(base_prices), self.model)
        if not any(unit_prices.values()):
            return unit_prices
        multiplier = getattr(override.user_price, tier, None)
        if multiplier is None and tier in _EQUIVALENT_TIERS and not is_claude(self.model):
            multiplier = getattr(override.user_price, _EQUIVALENT_TIERS[tier])
        if multiplier is not None:
            unit_prices, tier = scale_token_prices(unit_prices, *multiplier.as_integer_ratio()), "standard"
        if not base_prices or not base_prices["input"]:
            return unit_prices if tier == "standard" else None
        adjusted_prices = self._get_listed_prices(
            timestamp_ms, tier, prompt_tokens if override.user_price.long_context else 0
        )
        return adjusted_prices and scale_prices(unit_prices, adjusted_prices, base_prices)

    def _get_listed_prices(self, timestamp_ms: int, tier: str, prompt_tokens: int) -> UnitPrices | None:
        if self._entry is None:
            return None
        unit_prices = self._entry.get_tier_prices(timestamp_ms, tier, prompt_tokens)
        if unit_prices is None:
            standard_prices = self._entry.get_standard_prices(timestamp_ms, prompt_tokens)
            if not any(standard_prices.values()):
                unit_prices = standard_prices  # a free model is free in every tier
            elif tier_percent := tiers.get_tier_percent(self.provider, self.model, tier):
                unit_prices = scale_token_prices(standard_prices, tier_percent, 100)
        return unit_prices and fill_missing_prices(unit_prices, self.model)
