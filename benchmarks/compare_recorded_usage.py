"""Compare the usage and cost of recorded provider responses with those that the installed genai-prices computes.

Usage: python benchmarks/compare_recorded_usage.py GENAI_PRICES_CHECKOUT/tests/dataset/usages.json
"""

import json
import sys
import warnings
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import genai_prices
from genai_prices.data import providers

from agentobs import ConfigError, Usage, meters, price

TIMESTAMP = datetime(2026, 10, 20, tzinfo=UTC)
PROVIDER_ENTRIES = {entry.id: entry for entry in providers}
TOLERANCE_USD = Decimal("1e-9")
# The recordings omit the URL, so the name of a recording's test file identifies the provider.
PROVIDERS_BY_KEYWORD = {
    "openrouter": "openrouter",
    "groq": "groq",
    "mistral": "mistral",
    "deepseek": "deepseek",
    "cerebras": "cerebras",
    "zai": "zai",
    "moonshot": "moonshotai",
}


def identify_format(body: dict[str, Any]) -> tuple[str, str]:
    """Return the genai-prices provider id and API flavor of the response `body`."""
    usage, model = body.get("usage") or {}, body.get("model", "")
    if "usageMetadata" in body:
        return "google", "default"
    if "inputTokens" in usage:
        return "aws", "default"
    if "billed_units" in usage or "meta" in body:
        return "cohere", "embeddings" if "meta" in body else "default"
    if "cache_read_input_tokens" in usage and "prompt_tokens" not in usage:
        return "anthropic", "default"
    provider = next((name for keyword, name in PROVIDERS_BY_KEYWORD.items() if keyword in body["file"]), "openai")
    provider = "openrouter" if "is_byok" in usage else "google" if model.startswith("gemini") else provider
    provider = "aws" if model.startswith("openai.") else "openai" if model.startswith("o3-") else provider
    flavor = "responses" if "input_tokens" in usage else "chat" if "completion_tokens" in usage else "embeddings"
    return provider, "default" if flavor == "chat" and list_flavors(provider) == {"default"} else flavor


def list_flavors(provider: str) -> set[str]:
    """Return the API flavors for which genai-prices can extract the usage of `provider`."""
    return {extractor.api_flavor for extractor in PROVIDER_ENTRIES[provider].extractors or ()}


def compute_expected_cost(usage: genai_prices.Usage, model: str, provider: str) -> Decimal | None:
    """Return the cost in USD that genai-prices computes for `usage` of `model` at `provider`, if it lists the model."""
    try:
        return genai_prices.calc_price(
            usage, model, provider_id=provider, genai_request_timestamp=TIMESTAMP
        ).total_price
    except LookupError:
        return None


def summarize_usage(usage: Usage) -> dict[str, int]:
    """Return the nonzero counts of `usage` under the names that genai-prices uses, whose totals include their parts."""
    return {
        "input_tokens": usage.prompt,
        "output_tokens": usage.completion,
        "cache_read_tokens": usage.counts[2],
        "cache_write_tokens": usage.cache_write + usage.cache_write_1h,
        "input_audio_tokens": usage.input_audio + usage.cache_read_audio,
        "input_image_tokens": usage.input_image + usage.cache_read_image,
        "output_audio_tokens": usage.output_audio,
        "output_image_tokens": usage.output_image,
        "cache_audio_read_tokens": usage.cache_read_audio,
        "web_searches": usage.web_searches,
    }


def compare_response(body: dict[str, Any], outcome_counts: Counter[str]) -> None:
    """Compare the usage and cost of `body`, print any disagreement, and update `outcome_counts`."""
    provider, flavor = identify_format(body)
    # A provider without an extractor for this flavor uses OpenAI's format.
    extractor_provider = PROVIDER_ENTRIES[provider if flavor in list_flavors(provider) else "openai"]
    _, expected_usage = extractor_provider.extract_usage(body, api_flavor=flavor)
    model = body.get("model") or body.get("modelVersion") or ""
    try:
        reply, *side_requests = meters.read(body, f"{provider}/{model}" if model else "")
    except ConfigError:
        outcome_counts["usage not read"] += 1
        print("NOT READ", provider, body)
        return
    differences = {
        name: (count, getattr(expected_usage, name, 0) or 0)
        for name, count in summarize_usage(reply.usage).items()
        if count != (getattr(expected_usage, name, 0) or 0)
    }
    outcome_counts["usage differs" if differences else "usage equal"] += 1
    outcome_counts["with side requests"] += bool(side_requests)
    if differences:
        print("USAGE", provider, model, differences)
    cost = price(reply.model, reply.usage, TIMESTAMP, tier=reply.tier)
    expected_usd = compute_expected_cost(expected_usage, model.removeprefix("models/"), provider) if model else None
    if not model:
        outcome_counts["no model recorded"] += 1
    elif cost is None and expected_usd is None:
        outcome_counts["unpriced in both"] += 1
    elif cost and expected_usd is not None and abs(cost.usd - expected_usd) <= TOLERANCE_USD:
        outcome_counts["cost equal"] += 1
    else:
        outcome_counts["cost differs"] += 1
        print(
            "COST", reply.model, reply.tier, cost and cost.usd, expected_usd, "(usage differs)" if differences else ""
        )
    if reply.trust_reported:
        outcome_counts["with a billed cost"] += 1
        outcome_counts["billed cost is not the list price"] += not cost or abs(cost.usd - reply.reported_usd) > 1e-6


def main() -> None:
    warnings.simplefilter("ignore")
    outcome_counts = Counter[str]()
    for recording in json.loads(Path(sys.argv[1]).read_bytes()):
        compare_response(recording["body"], outcome_counts)
    for outcome, response_count in sorted(outcome_counts.items()):
        print(f"{response_count:6} {outcome}")


if __name__ == "__main__":
    main()
