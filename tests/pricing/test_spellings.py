"""Prices of other spellings of listed models, and the upper bounds that budgets use for the rest."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import Usage, price
from agentobs._util.dates import to_epoch_ms
from agentobs.pricing import TIERS, table, to_usd
from agentobs.pricing.estimates import estimate_cost
from agentobs.usage import BASE_FIELDS, DETAIL_FIELDS

TIMESTAMP = datetime(2026, 12, 28, tzinfo=UTC)
USAGE = Usage(input=100_000, output=1000)


def estimate_usd(model, tier="standard", usage=USAGE):
    counts = usage.counts + usage.detail_counts
    return to_usd(estimate_cost(table(), model, to_epoch_ms(TIMESTAMP), tier, usage.prompt, counts))


@pytest.mark.parametrize(
    ("spelling", "model", "tier"),
    [
        ("gpt-reserve", "gpt-5.6-luna", "standard"),
        ("claude-4.6-sonnet-medium-thinking", "claude-sonnet-4-6", "standard"),
        ("claude-4.6-opus-max-thinking", "claude-opus-4-6", "standard"),
        ("claude-4.8-opus-high-fast", "claude-opus-4-8", "fast"),
        ("sonnet-4.5-thinking", "claude-sonnet-4-5", "standard"),
        ("Claude Haiku 4.5", "claude-haiku-4-5", "standard"),
        ("gpt-5.1-codex-mini-high", "gpt-5.1-codex-mini", "standard"),
        ("gpt-5.5-extra-high-fast", "gpt-5.5", "fast"),
        ("gpt-5.4-mini(xhigh)", "gpt-5.4-mini", "standard"),
        ("gpt-5-4-nano", "gpt-5.4-nano", "standard"),
        ("claude-opus-4-8[context=1m,effort=high,fast=false]", "claude-opus-4-8", "standard"),
        ("composer-2.5[fast=true]", "composer-2.5-fast", "standard"),
        ("cursor/gemini-3-flash", "gemini-3-flash-preview", "standard"),
        ("litellm_proxy/anthropic/claude-sonnet-4-6", "claude-sonnet-4-6", "standard"),
        ("openai/claude-sonnet-4-6", "claude-sonnet-4-6", "standard"),
        ("gateway/openai:gpt-5", "gpt-5", "standard"),
        ("@openai/gpt-5", "gpt-5", "standard"),
        ("anthropic--claude-4.5-haiku", "claude-haiku-4-5", "standard"),
        ("openrouter/anthropic/claude-4.6-sonnet-20260217", "openrouter/anthropic/claude-sonnet-4.6", "standard"),
        ("bedrock/converse/us.anthropic.claude-sonnet-4-6", "us.anthropic.claude-sonnet-4-6", "standard"),
        ("vertex_ai_beta/gemini-3.5-flash", "gemini-3.5-flash", "standard"),
        ("azure/gpt-35-turbo", "gpt-3.5-turbo", "standard"),
        ("qwen/qwen3-coder:free", "ollama/qwen3", "standard"),
    ],
)
def test_spelling_has_price_of_listed_model(spelling, model, tier):
    assert price(spelling, USAGE, TIMESTAMP).usd == price(model, USAGE, TIMESTAMP, tier=tier).usd


@pytest.mark.parametrize(
    ("model", "expected_usd"),
    [
        ("ft:gpt-4o-mini-2024-07-18:acme::9xYz1234", "0.0312"),
        ("ft:gpt-4o-2024-08-06:acme:support:9xYz1234:ckpt-step-80", "0.39"),
        ("openai/ft:gpt-4.1-mini-2025-04-14:acme::9xYz1234", "0.0832"),
        ("ft:gpt-3.5-turbo-0125:acme::9xYz1234", "0.306"),
        ("ft:o4-mini-2025-04-16:acme::9xYz1234", "0.416"),
        ("gpt-4o-mini-2024-07-18.ft-0e208cf33a6a", "0.0312"),
    ],
)
def test_fine_tuned_model_has_its_own_rates(model, expected_usd):
    assert price(model, USAGE, TIMESTAMP).usd == Decimal(expected_usd)


def test_user_price_takes_precedence_over_spelling(write_prices):
    write_prices({"gpt-reserve": {"input": 1, "output": 0}, "aliases": {"litellm/gpt-5": "gpt-5"}})
    assert price("gpt-reserve", USAGE).usd == Decimal("0.1")
    assert price("litellm/gpt-5", USAGE) == price("gpt-5", USAGE)


@pytest.mark.parametrize(
    ("alias", "model"),
    [
        ("corp-proxy/team-a/claude-haiku-4-5", "claude-haiku-4-5"),
        ("prod-gpt-5.4-mini-eastus2", "gpt-5.4-mini"),
        ("gpt-5.3-codex-spark", "gpt-5.3-codex"),
        ("codex-auto-review", "gpt-5.5"),
        ("haiku", "claude-haiku-4-5"),
        ("meta-llama/llama-3.3-70b-instruct", "openrouter/meta-llama/llama-3.3-70b-instruct"),
    ],
)
def test_unknown_alias_is_unpriced_but_bounded_by_listed_model(alias, model):
    assert price(alias, USAGE, TIMESTAMP) is None
    assert estimate_usd(alias) == price(model, USAGE, TIMESTAMP).usd


@pytest.mark.parametrize(
    "model", ["claude-haiku-4-10", "gpt-5.4-mini-pro", "ft:gpt-5-nano:acme::1", "gpt-9", "corp/local/gpt-9"]
)
def test_distinct_unknown_model_is_bounded_by_vendor_maximum(model):
    assert estimate_usd(model) == table().dearest(model, to_epoch_ms(TIMESTAMP)).cost(USAGE).usd


@pytest.mark.parametrize(
    ("model", "tier", "expected_usd"),
    [
        ("claude-haiku-4-5", "turbo", "0.105"),
        ("claude-haiku-4-5", "flex", "0.105"),
        ("claude-haiku-4-5", "fast", "0.21"),
        ("gpt-4.1", "turbo", "0.364"),  # its priority tier
    ],
)
def test_unlisted_tier_is_bounded_by_rates_of_same_model(model, tier, expected_usd):
    assert price(model, USAGE, TIMESTAMP, tier=tier) is None
    assert estimate_usd(model, tier) == Decimal(expected_usd)


def test_unlisted_search_fee_does_not_change_token_rates():
    usage = Usage(input=10**6, input_audio=10**6, file_searches=1)
    assert Decimal(2) < estimate_usd("claude-haiku-4-5", usage=usage) <= Decimal("2.01")


@given(st.text(max_size=30), st.sampled_from(["", "gpt-", "claude-", "ft:", "haiku"]), st.sampled_from([*TIERS, "x"]))
def test_estimate_is_positive_for_any_model_id(text, prefix, tier):
    for field_name in BASE_FIELDS + DETAIL_FIELDS:
        assert estimate_usd(f"{prefix}zz{text}!", tier, Usage(**{field_name: 1})) > 0
