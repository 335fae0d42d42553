"""Conversion of the JSON that genai-prices publishes into a price table.

Its fuzzy match rules are converted to lists of exact model ids.
"""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import msgspec

from agentobs._util.dates import to_epoch_ms
from agentobs.pricing import supplements
from agentobs.pricing.catalog import DAY_MS, ModelEntry, Period, ProviderEntry
from agentobs.pricing.model_ids import normalize_model_id
from agentobs.pricing.rates import MAX_RATE

TOKEN_CLASSES_BY_KEY = {
    "input_mtok": "input",
    "output_mtok": "output",
    "cache_read_mtok": "cache_read",
    "cache_write_mtok": "cache_write",
    "cache_write_1h_mtok": "cache_write_1h",
    "web_searches_kcount": "web_searches",
    "input_audio_mtok": "input_audio",
    "input_image_mtok": "input_image",
    "input_video_mtok": "input_video",
    "output_audio_mtok": "output_audio",
    "output_image_mtok": "output_image",
    "output_video_mtok": "output_video",
    "cache_audio_read_mtok": "cache_read_audio",
    "cache_image_read_mtok": "cache_read_image",
    "storage_searches_kcount": "file_searches",
}
# Charged on plain text requests but absent from `Usage`, so any cost computed for such a model would be too low.
_UNSUPPORTED_PRICE_KEYS = {"requests_kcount", "output_reasoning_mtok", "output_citation_mtok"}
_TIERS_BY_CONDITION = {
    ("speed", "fast"): "fast",
    ("service_tier", "fast"): "fast",
    ("service_tier", "priority"): "priority",
    ("service_tier", "flex"): "flex",
    ("service_tier", "ultrafast"): "ultrafast",
    ("processing", "batch"): "batch",
}
_FREE_MODEL_REGEX = r"(?i)\bfree\b|included in the subscription"
_ENCODER = msgspec.json.Encoder(decimal_format="number")


class _PriceStep(msgspec.Struct):
    start: int
    price: Decimal


class _SteppedPrice(msgspec.Struct):
    base: Decimal
    tiers: list[_PriceStep]


class _ConditionalPrices(msgspec.Struct):
    prices: dict[str, Decimal | _SteppedPrice | None]
    constraint: dict[str, Any] | None = None
    when: dict[str, str] = {}


class _MatchClause(msgspec.Struct):
    equals: str | None = None
    starts_with: str | None = None
    ends_with: str | None = None
    contains: str | None = None
    any_of: list[_MatchClause] = msgspec.field(name="or", default_factory=list)
    all_of: list[_MatchClause] = msgspec.field(name="and", default_factory=list)

    def iter_clauses(self) -> Iterator[_MatchClause]:
        yield self
        for clause in self.any_of + (self.all_of[:1] if not any(part.contains for part in self.all_of) else []):
            yield from clause.iter_clauses()


class _Model(msgspec.Struct):
    id: str
    match: _MatchClause
    prices: dict[str, Decimal | _SteppedPrice | None] | list[_ConditionalPrices]
    price_variants: list[_ConditionalPrices] | None = None
    price_comments: str | None = None
    deprecated: bool | None = None


class _Provider(msgspec.Struct):
    id: str
    models: list[_Model]
    fallback_model_providers: list[str] | None = None


class _ProviderEnvelope(msgspec.Struct):
    providers: list[_Provider]


class _UnsupportedPriceError(Exception):
    """A model's price cannot be computed exactly, so the model is omitted."""


def convert_prices(json_bytes: bytes) -> dict[str, ProviderEntry]:
    """Convert the genai-prices data in `json_bytes` to price table entries by provider id.

    Raises:
        ValueError: The data is malformed, or contains no priced model.
    """
    try:
        data = msgspec.json.decode(json_bytes.removeprefix(b"\xef\xbb\xbf"), type=list[_Provider] | _ProviderEnvelope)
        provider_entries = {
            source_provider.id: _convert_provider(source_provider)
            for source_provider in (data if isinstance(data, list) else data.providers)
        }
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    provider_entries = {provider: entry for provider, entry in provider_entries.items() if entry.models}
    if not provider_entries:
        raise ValueError("no model has a price")
    return provider_entries


def _convert_provider(provider: _Provider) -> ProviderEntry:
    entries: dict[str, ModelEntry] = {}
    for model in provider.models:
        if provider.id == "openai" and model.id.startswith("gpt-oss"):
            continue  # OpenAI does not sell its open-weight models; the listed price is a third party's
        try:
            entries[model.id] = _convert_model(model, provider.id)
        except _UnsupportedPriceError:
            continue
        except ValueError as error:
            raise ValueError(f"{provider.id}/{model.id}: {error}") from None
    for model_id, rate_texts in supplements.RATES_BY_PROVIDER.get(provider.id, {}).items():
        rates = {token_class: Decimal(text) for token_class, text in rate_texts.items()}
        if model_id.removeprefix("ft:") in entries:
            for period in entries.setdefault(model_id, ModelEntry([Period({})])).periods:
                period.rates.update(rates | period.rates)
    models = {model_id: msgspec.Raw(_ENCODER.encode(entry)) for model_id, entry in entries.items()}
    names: dict[str, str] = {}
    for alias, model_id in _iter_aliases(provider.models):
        names.setdefault(normalize_model_id(provider.id, alias), model_id)
    names = {name: model_id for name, model_id in names.items() if name != model_id}
    return ProviderEntry(models, names, provider.fallback_model_providers or [])


def _iter_aliases(models: list[_Model]) -> Iterator[tuple[str, str]]:
    """Yield each alias of `models` with its model id, most reliable first.

    The text of a prefix, suffix or substring rule is treated as an exact alias.
    """
    clauses = [(clause, model.id) for model in models for clause in model.match.iter_clauses()]
    yield from ((clause.equals, model_id) for clause, model_id in clauses if clause.equals)
    yield from ((model.id, model.id) for model in models)
    for clause, model_id in clauses:
        if text := clause.starts_with or clause.ends_with or clause.contains:
            yield text.strip("-@:./"), model_id
    for clause, model_id in clauses:
        if clause.starts_with == model_id and model_id.startswith("gemini") and "preview" not in model_id:
            yield f"{model_id}-preview", model_id


def _convert_model(model: _Model, provider: str) -> ModelEntry:
    periods: list[Period] = []
    for conditional_prices in model.prices if isinstance(model.prices, list) else [_ConditionalPrices(model.prices)]:
        period = _convert_period(conditional_prices)
        # genai-prices lists no rates both for a free model and for one whose price is unknown.
        if not conditional_prices.prices and re.search(_FREE_MODEL_REGEX, f"{model.id} {model.price_comments}"):
            period = msgspec.structs.replace(period, rates={"input": Decimal(0), "output": Decimal(0)})
        if "input" not in period.rates:
            raise _UnsupportedPriceError
        if period.hours and period.start is None and periods:
            # A daily window has no start date in genai-prices, so it inherits that of the preceding rates.
            period = msgspec.structs.replace(period, start=periods[-1].start)
        periods.append(period)
    if not periods:
        raise _UnsupportedPriceError
    tiers: dict[str, list[Period]] = {}
    for variant in reversed(model.price_variants or []):  # genai-prices uses the first match, `ModelEntry` the last
        if len(variant.when) == 1 and (tier := _TIERS_BY_CONDITION.get(next(iter(variant.when.items())))):
            tiers.setdefault(tier, []).append(_convert_period(variant))
    if provider == "anthropic" and (multiplier := supplements.WITHDRAWN_FAST_MULTIPLIERS.get(model.id)):
        fast_rates = {
            token_class: rate * multiplier
            for token_class, rate in periods[-1].rates.items()
            if token_class != "web_searches"
        }
        tiers.setdefault("fast", [Period(fast_rates, start=periods[-1].start)])
    return ModelEntry(periods, tiers, retired=bool(model.deprecated))


def _convert_period(conditional_prices: _ConditionalPrices) -> Period:
    rates: dict[str, Decimal] = {}
    rates_by_threshold: dict[int, dict[str, Decimal]] = {}
    for key, rate in conditional_prices.prices.items():
        if rate and key in _UNSUPPORTED_PRICE_KEYS:
            raise _UnsupportedPriceError
        if rate is None or key not in TOKEN_CLASSES_BY_KEY:
            continue
        stepped_price = rate if isinstance(rate, _SteppedPrice) else _SteppedPrice(rate, [])
        rates[TOKEN_CLASSES_BY_KEY[key]] = _validate_rate(stepped_price.base)
        for price_step in stepped_price.tiers:
            rates_by_threshold.setdefault(price_step.start, {})[TOKEN_CLASSES_BY_KEY[key]] = _validate_rate(
                price_step.price
            )
    constraint = conditional_prices.constraint or {}
    if constraint.keys() - {"type", "start_date", "start_time", "end_time"}:
        raise _UnsupportedPriceError
    start_ms = daily_window = None
    if "start_date" in constraint:
        start_ms = to_epoch_ms(datetime.combine(date.fromisoformat(str(constraint["start_date"])), time(), UTC))
    if constraint.keys() & {"start_time", "end_time"}:
        daily_window = (
            _parse_time_of_day_ms(constraint.get("start_time")),
            _parse_time_of_day_ms(constraint.get("end_time")),
        )
    return Period(rates, rates_by_threshold, start_ms, daily_window)


def _parse_time_of_day_ms(text: object) -> int:
    return to_epoch_ms(datetime.combine(date(1970, 1, 2), time.fromisoformat(str(text)))) % DAY_MS


def _validate_rate(rate: Decimal) -> Decimal:
    if not (rate.is_finite() and 0 <= rate <= MAX_RATE):
        raise ValueError(f"rate must be between 0 and {MAX_RATE}, got {rate}")
    return Decimal(f"{rate:.9f}".rstrip("0"))
