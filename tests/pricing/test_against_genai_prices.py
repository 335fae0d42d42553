"""Differential tests of cost calculation against the installed version of genai-prices."""

import json
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data import providers
from genai_prices.types import _providers_from_raw

from agentobs._util.dates import to_epoch_ms
from agentobs.pricing import PriceTable
from agentobs.pricing.catalog import Catalog, encode_catalog
from agentobs.pricing.convert import convert_prices
from agentobs.pricing.rebuild import serialize_installed_prices
from agentobs.usage import Usage

PRICE_CONTEXTS_BY_TIER = {
    "standard": [{}],
    "fast": [{"speed": "fast"}, {"service_tier": "fast"}],
    "priority": [{"service_tier": "priority"}],
    "flex": [{"service_tier": "flex"}],
    "batch": [{"processing": "batch"}],
}


@pytest.fixture(scope="module")
def converted_table():
    return PriceTable(
        [Catalog(encode_catalog(convert_prices(serialize_installed_prices()), "2000-01-01T00:00:00+00:00"), "bundled")]
    )


def get_constraints(model):
    dated_prices = model.prices if isinstance(model.prices, list) else []
    return [variant.constraint for variant in [*dated_prices, *(model.price_variants or [])] if variant.constraint]


def generate_timestamps(model, rng):
    """Yield random timestamps before and after each price change of `model`."""
    start_dates = [constraint.start_date for constraint in get_constraints(model) if hasattr(constraint, "start_date")]
    days = [date(2040, 1, 1), *start_dates]
    if len(start_dates) == len(get_constraints(model)):  # genai-prices cannot give a daily window a start date
        days += [day - timedelta(1) for day in start_dates]
    elif start_dates:
        days = [max(start_dates)]
    for day in days * (1 if len(start_dates) == len(get_constraints(model)) else 12):
        yield datetime.combine(day, time(), UTC) + timedelta(minutes=rng.randrange(1440))


def generate_usage(prompt_tokens, listed_prices, rng):
    """Return a random usage with `prompt_tokens`, using only the token classes that have a rate in `listed_prices`.

    For the other classes, agentobs intentionally differs from genai-prices.
    """
    read_tokens, write_tokens, write_1h_tokens = (
        rng.randrange(prompt_tokens // 4) if getattr(listed_prices, f"cache_{token_class}_mtok") else 0
        for token_class in ("read", "write", "write_1h")
    )
    return Usage(
        input=prompt_tokens - read_tokens - write_tokens - write_1h_tokens,
        output=rng.randrange(9000) if listed_prices.output_mtok else 0,
        cache_read=read_tokens,
        cache_write=write_tokens,
        cache_write_1h=write_1h_tokens,
        web_searches=rng.randrange(4) if listed_prices.web_searches_kcount else 0,
    )


def generate_cases(converted, rng):
    for provider in providers:
        for model in provider.models:
            name = f"{provider.id}/{model.id}"
            rates = converted.rates(name, 0)
            if not rates or rates.model != model.id or provider.find_model(model.id) is not model:
                continue
            for timestamp in generate_timestamps(model, rng):
                variants = [
                    variant.when
                    for variant in model.price_variants or []
                    if not variant.constraint or variant.constraint.active(timestamp)
                ]
                for tier, contexts in PRICE_CONTEXTS_BY_TIER.items():
                    for context in (candidate for candidate in contexts if not candidate or candidate in variants):
                        boundary_sizes = [
                            threshold + offset for threshold in converted.thresholds(name) for offset in (0, 1)
                        ]
                        for prompt_tokens in (rng.randrange(100, 30_000), *sorted(boundary_sizes)):
                            usage = generate_usage(prompt_tokens, model.get_prices(timestamp, context), rng)
                            yield provider.id, model.id, timestamp, tier, context, usage


def test_costs_match_genai_prices(converted_table):
    checked_tiers = []
    for provider, model, timestamp, tier, context, usage in generate_cases(converted_table, random.Random(7)):
        reference_usage = genai_prices.Usage(
            input_tokens=usage.prompt,
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write + usage.cache_write_1h,
            cache_write_1h_tokens=usage.cache_write_1h,
            web_searches=usage.web_searches,
        )
        expected_price = genai_prices.calc_price(
            reference_usage, model, provider_id=provider, genai_request_timestamp=timestamp, price_context=context
        )
        rates = converted_table.rates(f"{provider}/{model}", to_epoch_ms(timestamp), tier=tier, prompt=usage.prompt)
        # A few resellers quote rates more precisely than the table's resolution of one picodollar per token.
        tolerance_usd = usage.total * Decimal("0.51e-12") if provider.startswith(("openrouter", "huggingface")) else 0
        assert abs(rates.cost(usage).usd - expected_price.total_price) <= tolerance_usd, (
            provider,
            model,
            timestamp,
            tier,
            usage,
        )
        checked_tiers.append(tier)
    assert len(checked_tiers) > 3000
    assert set(checked_tiers) == set(PRICE_CONTEXTS_BY_TIER)


def test_normalization_does_not_merge_differently_priced_ids(converted_table):
    for provider in providers:
        models_by_id = {model.id: model for model in provider.models}
        for model in provider.models:
            clauses = getattr(model.match, "or_", [model.match])
            for name in (clause.equals for clause in clauses if hasattr(clause, "equals")):
                rates = converted_table.rates(f"{provider.id}/{name}", 0)
                if rates and rates.model in models_by_id and provider.find_model(name) is model:
                    assert models_by_id[rates.model].prices == model.prices, (provider.id, name, rates.model)


def test_serialized_prices_match_published_format():
    """Check that the genai-prices parser recovers the original prices from the converter's input."""
    for actual, expected in zip(_providers_from_raw(json.loads(serialize_installed_prices())), providers, strict=True):
        assert [(model.id, model.match, model.prices, model.price_variants) for model in actual.models] == [
            (model.id, model.match, model.prices, model.price_variants) for model in expected.models
        ]
