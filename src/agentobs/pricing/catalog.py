"""The file format of the bundled and downloaded price tables, and the lookup of a model's rates at a given time."""

import zlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import msgspec

from agentobs.pricing.model_ids import ModelName, is_claude
from agentobs.pricing.rates import ALL_QUOTE_QUANTITIES, PICODOLLARS_PER_USD, UnitPrices, scale_amount, to_unit_price

BUNDLED_PATH = Path(__file__).with_name("prices.json")
FORMAT_VERSION = 1
DAY_MS = 86_400_000

# Anthropic's rules for Claude: cache rates as a percentage of the input rate, and $10 per thousand searches.
CLAUDE_CACHE_PERCENTAGES = {"cache_read": 10, "cache_write": 125, "cache_write_1h": 200}
_CLAUDE_SEARCH_PICODOLLARS = PICODOLLARS_PER_USD // 100
_OPENAI_LONG_CACHE_MULTIPLIER = 2  # a 12-hour cache write as a multiple of the input rate


class Period(msgspec.Struct, omit_defaults=True, frozen=True):
    """Quoted rates that apply from `start`, in milliseconds since the epoch.

    If `hours` is set, they apply only in that daily window, given in milliseconds after midnight UTC.
    """

    rates: dict[str, Decimal]
    above: dict[int, dict[str, Decimal]] = {}  # the rates that apply above each prompt size, in tokens
    start: int | None = None
    hours: tuple[int, int] | None = None

    def is_active(self, timestamp_ms: int) -> bool:
        if self.start is not None and timestamp_ms < self.start:
            return False
        if self.hours is None:
            return True
        window_start_ms, window_end_ms = self.hours
        return (timestamp_ms - window_start_ms) % DAY_MS < (window_end_ms - window_start_ms) % DAY_MS

    def get_unit_prices(self, prompt_tokens: int) -> UnitPrices:
        quoted_rates = dict(self.rates)
        for threshold in sorted(self.above):
            if prompt_tokens > threshold:
                quoted_rates |= self.above[threshold]
        return {token_class: to_unit_price(token_class, rate) for token_class, rate in quoted_rates.items()}


class ModelEntry(msgspec.Struct, omit_defaults=True, frozen=True):
    """The prices of one model.

    The last active period applies. The periods of a tier list only the rates that differ from the standard tier.
    """

    periods: list[Period]
    tiers: dict[str, list[Period]] = {}
    retired: bool = False

    def iter_periods(self) -> Iterator[Period]:
        yield from self.periods
        for periods in self.tiers.values():
            yield from periods

    def get_standard_prices(self, timestamp_ms: int, prompt_tokens: int) -> UnitPrices:
        active_periods = (period for period in reversed(self.periods) if period.is_active(timestamp_ms))
        return next(active_periods, self.periods[0]).get_unit_prices(prompt_tokens)

    def get_tier_prices(self, timestamp_ms: int, tier: str, prompt_tokens: int) -> UnitPrices | None:
        """Return the listed unit prices of `tier` at `timestamp_ms`, or `None` if the tier is not listed."""
        unit_prices = self.get_standard_prices(timestamp_ms, prompt_tokens)
        if tier == "standard":
            return unit_prices
        if not (periods := self.tiers.get(tier)):
            return None
        if active_periods := [period for period in periods if period.is_active(timestamp_ms)]:
            return unit_prices | {
                token_class: unit_price
                for period in active_periods
                for token_class, unit_price in period.get_unit_prices(prompt_tokens).items()
            }
        first_period = min(periods, key=lambda period: period.start or 0)
        if first_period.start is None or first_period.hours:
            return None
        # A tier's first date is when its rates were first recorded, which may be after the tier was introduced.
        return scale_prices(
            unit_prices,
            first_period.get_unit_prices(prompt_tokens),
            self.get_standard_prices(first_period.start, prompt_tokens),
        )


def scale_prices(unit_prices: UnitPrices, adjusted_prices: UnitPrices, base_prices: UnitPrices) -> UnitPrices:
    """Return `unit_prices`, with each token class scaled by the ratio of `adjusted_prices` to `base_prices`."""
    return {
        token_class: scale_amount(unit_price, adjusted_prices[token_class], base_prices[token_class])
        if token_class in adjusted_prices and base_prices.get(token_class)
        else unit_price
        for token_class, unit_price in unit_prices.items()
    }


def fill_missing_prices(unit_prices: UnitPrices, model: str) -> UnitPrices:
    """Return `unit_prices` with defaults for the rates of `model` that the price list omits."""
    if not any(unit_prices.values()):
        return dict.fromkeys(ALL_QUOTE_QUANTITIES, 0)
    input_price = unit_prices["input"]
    if is_claude(model):
        cache_prices = {
            token_class: scale_amount(input_price, input_rate_percent, 100)
            for token_class, input_rate_percent in CLAUDE_CACHE_PERCENTAGES.items()
        }
        return cache_prices | {"web_searches": _CLAUDE_SEARCH_PICODOLLARS} | unit_prices
    # A cached token without its own rate is charged as an input token.
    default_prices = {"cache_read": input_price, "cache_write": input_price}
    default_prices["cache_write_1h"] = unit_prices.get("cache_write", input_price)
    if "gpt-" in model and default_prices["cache_write_1h"] > input_price:
        default_prices["cache_write_1h"] = _OPENAI_LONG_CACHE_MULTIPLIER * input_price
    for modality in () if "cache_read" in unit_prices else ("audio", "image"):
        if f"input_{modality}" in unit_prices:
            default_prices[f"cache_read_{modality}"] = unit_prices[f"input_{modality}"]
    return default_prices | unit_prices


class ProviderEntry(msgspec.Struct, omit_defaults=True):
    """One provider's undecoded `models` by id, and `names`, which maps each alias to its id."""

    models: dict[str, msgspec.Raw]
    names: dict[str, str] = {}
    resells: list[str] = []  # the vendors whose list prices apply to the models that are not in `models`


class _CatalogFile(msgspec.Struct):
    format: int
    as_of: str
    providers: dict[str, msgspec.Raw]


class Catalog:
    """One price table file, whose providers and models are decoded on demand."""

    def __init__(self, data: bytes, source: str) -> None:
        file = msgspec.json.decode(data, type=_CatalogFile)
        if file.format != FORMAT_VERSION:
            raise msgspec.DecodeError(f"format must be {FORMAT_VERSION}, got {file.format}")
        self.source = source
        self._data = data
        self.as_of = file.as_of  # ISO 8601 in UTC, so that it sorts chronologically
        self.providers = file.providers
        self._provider_entries: dict[str, ProviderEntry] = {}

    @property
    def checksum(self) -> int:
        """The CRC-32 of the file."""
        return zlib.crc32(self._data)

    def get_provider(self, provider: str) -> ProviderEntry:
        if provider not in self.providers:
            return ProviderEntry({})
        if provider not in self._provider_entries:
            self._provider_entries[provider] = msgspec.json.decode(self.providers[provider], type=ProviderEntry)
        return self._provider_entries[provider]

    def find_model_id(self, name: ModelName) -> str | None:
        """Return the id under which the provider lists exactly the model in `name`, or `None` if it does not."""
        provider_entry = self.get_provider(name.provider)
        model = provider_entry.names.get(name.model, name.model)
        return model if model in provider_entry.models else None

    def get_entry(self, provider: str, model: str) -> ModelEntry:
        return msgspec.json.decode(self.get_provider(provider).models[model], type=ModelEntry)


def encode_catalog(provider_entries: dict[str, ProviderEntry], as_of: str) -> bytes:
    """Serialize `provider_entries` as a price table dated `as_of`, with one model per line to keep diffs small."""

    def encode_lines(value: object) -> bytes:
        if not isinstance(value, dict):
            return msgspec.json.encode(value)
        return b"{\n%s\n}" % b",\n".join(encode_lines(key) + b":" + encode_lines(item) for key, item in value.items())

    providers = {
        provider: msgspec.structs.asdict(provider_entry) for provider, provider_entry in provider_entries.items()
    }
    return encode_lines({"format": FORMAT_VERSION, "as_of": as_of, "providers": providers}) + b"\n"
