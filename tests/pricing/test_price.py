import decimal
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs._util.dates import to_epoch_ms
from agentobs.pricing import TIERS, price, table, to_picodollars, to_usd
from agentobs.usage import PROMPT_BANDS, Usage

TIMESTAMP = datetime(2026, 12, 28, 12, tzinfo=UTC)
TIMESTAMP_MS = to_epoch_ms(TIMESTAMP)


def format_rates(model, timestamp=TIMESTAMP, **options):
    rates = table().rates(model, to_epoch_ms(timestamp), **options)
    return rates and " ".join(map(str, rates.quoted.values()))


def test_cached_request_is_priced_per_token_class():
    cost = price("claude-sonnet-4-5", Usage(input=1000, cache_read=90_000, cache_write_1h=9000, output=1000), TIMESTAMP)
    class_costs = cost.input, cost.cache_read, cost.cache_write, cost.output, cost.web_searches
    assert list(map(str, class_costs)) == ["0.003", "0.027", "0.054", "0.015", "0"]
    assert (str(cost.usd), cost.model, cost.provider) == ("0.099", "claude-sonnet-4-5", "anthropic")


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("claude-opus-5-6", "4 20 0.2 5 8 10"),
        ("claude-sonnet-5-6", "2 10 0.1 2.5 4 10"),
        ("claude-haiku-5-5", "0.1 0.5 0.01 0.125 0.2 10"),
        ("claude-opus-4-6", "5 25 0.5 6.25 10 10"),
        ("claude-opus-4-20250514", "15 75 1.5 18.75 30 10"),
        ("gpt-5.1-codex", "1.25 10 0.125 1.25 1.25 10"),
        ("gpt-5-pro", "15 120 15 15 15 10"),  # no cache discount
        ("gpt-4o-20240513", "5 15 5 5 5 10"),  # a snapshot with a price of its own
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "3.3 16.5 0.33 4.125 6.6 10"),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", "3 15 0.3 3.75 6 10"),
        ("copilot/claude-sonnet-4.6", "3 15 0.3 3.75 6 10"),  # one-hour writes are not listed: twice input
        ("copilot/gpt-4o", "0 0 0 0 0 0"),  # included in the subscription
        ("ollama/qwen3:32b", "0 0 0 0 0 0"),
        ("LM_Studio/gpt-4o", "0 0 0 0 0 0"),
    ],
)
def test_bundled_table_has_expected_rates(model, expected):
    assert format_rates(model) == expected


@pytest.mark.parametrize(
    ("model_id", "provider", "model"),
    [
        (" Claude-Opus-4.6[1M] ", "anthropic", "claude-opus-4-6"),
        ("anthropic/claude-haiku-4-5-20251001", "anthropic", "claude-haiku-4-5"),
        ("anthropic:claude-haiku-4-5-latest", "anthropic", "claude-haiku-4-5"),
        ("claude-3-5-haiku-20241022", "anthropic", "claude-3-5-haiku-latest"),
        ("claude-sonnet-4-20250514", "anthropic", "claude-sonnet-4-0"),
        ("claude-opus-4-5@20251101", "google", "claude-opus-4-5"),
        ("claude-3-5-sonnet-v2@20241022", "google", "claude-3-5-sonnet"),
        ("vertex_ai/claude-opus-4-6@default", "google", "claude-opus-4-6"),
        ("projects/p/locations/global/publishers/anthropic/models/claude-opus-4-6", "google", "claude-opus-4-6"),
        ("bedrock/eu.anthropic.claude-opus-4-6-v1", "aws", "regional.anthropic.claude-opus-4-6-v1:0"),
        ("us.anthropic.claude-opus-4-5-20251101-v1:0", "aws", "regional.anthropic.claude-opus-4-5-v1:0"),
        (
            "arn:aws:bedrock:us-east-1:123456789012:inference-profile/global.anthropic.claude-opus-4-6-v1[1m]",
            "aws",
            "global.anthropic.claude-opus-4-6-v1:0",
        ),
        ("openai/gpt-5.2-2025-12-11", "openai", "gpt-5.2"),
        ("azure/gpt-5.2", "azure", "gpt-5.2"),
        ("models/gemini-2.5-flash", "google", "gemini-2.5-flash"),
        ("gemini/gemini-2.0-flash-001", "google", "gemini-2.0-flash"),
        ("gemini-2.5-pro-preview-05-06", "google", "gemini-2.5-pro"),
        ("gemini-3.1-pro-preview-customtools", "google", "gemini-3.1-pro-preview"),
        ("openrouter/anthropic/claude-sonnet-4.5", "openrouter", "anthropic/claude-sonnet-4.5"),
        ("amazon.titan-embed-text-v2:0", "aws", "amazon.titan-embed-text-v2:0"),
        ("us.amazon.nova-pro-v1:0", "aws", "amazon.nova-pro-v1:0"),
        ("xai/grok-4", "x-ai", "grok-4-0709"),
        ("glm-4.6", "zai", "GLM-4.6"),
    ],
)
def test_model_id_variants_resolve(model_id, provider, model):
    cost = price(model_id, Usage(input=1), TIMESTAMP)
    assert (cost.provider, cost.model) == (provider, model)


@pytest.mark.parametrize(
    "model",
    [
        *("", "haiku", "<synthetic>", "claude", "gpt-" + "5" * 10**6),
        *("claude-opus-4-10", "claude-haiku-4-5-fast", "claude-opus-4-6-12345678", "gemini-3.8-flash-turbo"),
        *("my-gateway/claude-opus-4-6", "copilot/o1-pro", "us.anthropic.claude-opus-4-60-v1:0"),
        *("gpt-oss-120b", "deepseek-r1:8b", "ollama/gpt-oss:120b-cloud"),
        "cerebras/qwen-3-coder-480b",  # listed with no rates, and not as free
        "perplexity/sonar",  # has a fee per request
    ],
    ids=lambda model: model[:40],
)
def test_unknown_model_id_is_unpriced(model):
    assert price(model, Usage(input=1), TIMESTAMP) is None


def test_listed_ids_resolve_and_suffixed_ids_do_not():
    rows = table().listing()
    assert len(rows) > 2000
    for row in rows:
        assert row.rates is not None
        assert row.name.endswith(".ft-") or table().rates(f"{row.name}-zz9", TIMESTAMP_MS) is None


def test_price_change_applies_at_utc_midnight():
    change_time = datetime(2025, 6, 10, tzinfo=UTC)
    usage = Usage(input=10**6)
    assert price("o3", usage, change_time - timedelta(milliseconds=1)).usd == 10
    assert price("o3", usage, change_time).usd == 2
    assert price("o3", usage, change_time.replace(tzinfo=None)).usd == 2
    assert price("o3", usage, change_time.replace(tzinfo=timezone(timedelta(hours=2)))).usd == 10


@pytest.mark.parametrize(
    ("timestamp", "expected_usd"),
    [("09-01T00:59", "0.66"), ("09-01T01:00", "1.32"), ("09-01T04:00", "0.66"), ("08-01T02:00", "0.435")],
)
def test_peak_hour_rates_apply_from_start_date(timestamp, expected_usd):
    assert (
        str(price("deepseek-v4-pro", Usage(input=10**6), datetime.fromisoformat(f"2026-{timestamp}Z")).usd)
        == expected_usd
    )


def test_long_context_rate_applies_to_whole_request():
    assert price("claude-sonnet-4-5", Usage(input=200_000), TIMESTAMP).usd == Decimal("0.6")
    assert price("claude-sonnet-4-5", Usage(input=200_000, cache_read=1), TIMESTAMP).usd == Decimal("1.2000006")
    assert table().rates("claude-sonnet-4-5", TIMESTAMP_MS).picodollars((10**6, 0, 0, 0, 0, 0)) == 3 * 10**12


def test_thresholds_include_historical_values():
    assert table().thresholds("claude-opus-4-6") == {200_000}
    assert table().thresholds("claude-opus-4-7") == table().thresholds("unknown") == frozenset()


def test_prompt_bands_include_all_bundled_thresholds():
    assert {threshold for row in table().listing() for threshold in table().thresholds(row.name)} <= set(PROMPT_BANDS)


@pytest.mark.parametrize(
    ("model", "tier", "expected"),
    [
        ("claude-opus-4-8", "fast", "10 50 1 12.5 20 10"),
        ("claude-opus-4-8", "batch", "2.5 12.5 0.25 3.125 5 10"),
        ("gpt-5.5", "priority", "12.5 75 1.25 12.5 12.5 10"),
        ("gpt-5.5", "flex", "2.5 15 0.25 2.5 2.5 10"),
        ("claude-opus-4-8", "priority", "5 25 0.5 6.25 10 10"),
        ("claude-opus-4-8", "flex", None),
        ("claude-opus-4-8", "regional", "5.5 27.5 0.55 6.875 11 10"),
        ("claude-opus-4-8", "fast-regional", "11 55 1.1 13.75 22 10"),
        ("claude-opus-4-5@20251101", "regional", "5.5 27.5 0.55 6.875 11 10"),
        ("claude-opus-4@20250514", "regional", "15 75 1.5 18.75 30 10"),
        ("us.anthropic.claude-sonnet-4-6", "regional", "3.3 16.5 0.33 4.125 6.6 10"),  # already in the id
        ("gemini-3.5-flash", "regional", "1.65 9.9 0.165 1.65 1.65 14"),
        ("gpt-5.5", "regional", "5.5 33 0.55 5.5 5.5 10"),
        ("gpt-4.1", "regional", "2 8 0.5 2 2 10"),  # released before the surcharge
        ("gpt-6.2-astra", "ultrafast", "24 120 1.2 30 48 10"),
        ("gemini-2.5-pro", "priority", "1.35 6.75 0.135 1.35 1.35 35"),
        ("gemini-2.5-pro", "flex", "0.375 1.875 0.0375 0.375 0.375 35"),
        ("amazon.nova-pro-v1:0", "priority", "1.4 5.6 0.35 1.4 1.4 None"),
        ("ollama/llama3", "turbo", "0 0 0 0 0 0"),
        ("claude-opus-4-6", "fast", "30 150 3 37.5 60 10"),
        ("claude-opus-4-7", "fast", "30 150 3 37.5 60 10"),
        ("claude-haiku-4-5", "fast", None),
        ("azure/gpt-5.5", "flex", None),
        ("gpt-5.5", "scale", None),
        ("ollama/llama3", "batch", "0 0 0 0 0 0"),
    ],
)
def test_tier_returns_listed_rates_or_none(model, tier, expected):
    assert format_rates(model, tier=tier) == expected


def test_tier_multiplier_applies_before_first_listed_date():
    assert format_rates("o3", datetime(2025, 5, 1, tzinfo=UTC), tier="batch").startswith("5 20 ")
    assert format_rates("gpt-5.5", datetime(2026, 5, 1, tzinfo=UTC), tier="fast").startswith("12.5 75 1.25 ")


def test_missing_rate_affects_cost_only_when_class_is_used():
    assert price("claude-opus-4-6", Usage(web_searches=3), TIMESTAMP).usd == Decimal("0.03")
    assert price("deepseek-chat", Usage(input=10**6), TIMESTAMP).usd == Decimal("0.14")
    assert price("deepseek-chat", Usage(input=10**6, web_searches=1), TIMESTAMP) is None
    assert table().rates("deepseek-chat", TIMESTAMP_MS).picodollars((1, 0, 0, 0, 0, 1)) is None


def test_max_rates_use_vendor_inferred_from_model_id():
    for model in ("claude-opus-9", "gateway/us.anthropic.claude-next", "sonnet"):
        assert (table().dearest(model, TIMESTAMP_MS).input, table().dearest(model, TIMESTAMP_MS).output) == (15, 75)
    global_max_rates = table().dearest("mystery", TIMESTAMP_MS)
    for model in ("claude-9", "gpt-9", "gemini-9", "grok-9", "deepseek-9", "kimi-9", "voyage-9", "composer-9"):
        assert all(
            0 < vendor_price <= max_price
            for vendor_price, max_price in zip(
                table().dearest(model, TIMESTAMP_MS).units, global_max_rates.units, strict=True
            )
        )


@given(
    st.sampled_from(["claude-haiku-5-5", "gpt-5.4", "gemini-2.5-pro"]),
    st.sampled_from(TIERS),
    st.tuples(*[st.integers(0, 10**15)] * 6),
)
def test_cost_is_exact_in_any_decimal_context(model, tier, counts):
    usage = Usage.of(*counts)
    rates = table().rates(model, TIMESTAMP_MS, tier=tier, prompt=usage.prompt)
    with decimal.localcontext(prec=3):
        cost = price(model, usage, TIMESTAMP, tier=tier)
    assert (cost is None) == (rates is None)
    if cost:
        class_costs = cost.input, cost.output, cost.cache_read, cost.cache_write, cost.web_searches
        assert to_picodollars(cost.usd) == sum(map(to_picodollars, class_costs)) == rates.picodollars(counts)


@given(st.integers(-(10**40), 10**40))
def test_picodollars_round_trip(amount):
    assert to_picodollars(to_usd(amount)) == amount


def test_to_usd_omits_trailing_zeros():
    amounts = 0, 100 * 10**12, 99 * 10**9, -(10**6)
    assert [str(to_usd(amount)) for amount in amounts] == ["0", "100", "0.099", "-0.000001"]
    assert f"{to_usd(1):f}" == "0.000000000001"
    assert to_picodollars(0.1) == 10**11


@given(st.text(max_size=40), st.sampled_from(["", "claude-", "bedrock/", "openrouter/", "gemini-"]))
def test_price_accepts_arbitrary_model_id(text, prefix):
    price(prefix + text, Usage(input=1), TIMESTAMP)
    assert table().dearest(prefix + text, TIMESTAMP_MS).picodollars([1] * 6) > 0


def test_price_imports_no_heavy_modules_and_writes_no_files(home_directory):
    script = "import sys, agentobs; agentobs.price('gpt-5', agentobs.Usage(input=1)); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"cattrs", "sqlalchemy", "genai_prices", "urllib.request", "click"} & set(modules)
    assert [path.name for path in home_directory.rglob("*")] == ["project"]
