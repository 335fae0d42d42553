"""Service tiers and regional surcharges: their names, and the rules that providers apply to all their models.

A request's tier is a service tier, followed by `-regional` if the request was restricted to a region.
"""

import functools
import re
from typing import Literal, get_args

Tier = Literal["standard", "fast", "priority", "flex", "batch", "ultrafast"]
TIERS: tuple[Tier, ...] = get_args(Tier)
DISCOUNT_TIERS = ("flex", "batch")
REGIONAL_PRICE_PERCENT = 110

_REGIONAL_TIER = "regional"
_MAX_TIER_CHARS = 40
# Capacity that was bought in advance has no rate per token, so it counts at the list price.
_STANDARD_TIER_NAMES = frozenset(
    {"", "auto", "default", "standard", "standard_only", "on_demand", "unspecified", "traffic_type_unspecified"}
    | {"scale", "reserved", "provisioned_throughput"}
)
# The price of a tier as a percentage of the standard rates, for a model whose entry does not list that tier.
_TIER_PERCENTS_BY_PROVIDER = {
    "anthropic": {"priority": 100, "batch": 50},
    "aws": {"priority": 175, "flex": 50, "batch": 50},
    "google": {"priority": 180, "flex": 50, "batch": 50},
}
# The models whose regional requests cost more. Bedrock's model ids name the region, so its entries include this.
_SURCHARGED_MODEL_REGEXES_BY_PROVIDER = {
    "anthropic": r"claude",
    "google": r"claude-[a-z]+-(4-[5-9]|[5-9])(?!\d)|gemini-[3-9](?!.*preview)",
    "openai": r"gpt-(5\.[4-9]|[6-9]|realtime-2\.)",
}
_REGIONAL_URL_REGEX = (
    r"(?i)[a-z]+://(?:[a-z]{2}\.api\.openai\.com|(?!global-)[a-z0-9-]+-aiplatform\.googleapis\.com"
    r"|aiplatform\.[a-z]+\.rep\.googleapis\.com)(?:[:/]|$)"
)


def normalize_tier(name: object) -> str:
    """Convert the provider's tier `name`, a string or an enum member, to the name that the price table uses.

    An unknown tier keeps its name, and therefore has no price.
    """
    return _normalize_tier_text(str(getattr(name, "value", name) or ""))


@functools.lru_cache(maxsize=64)
def _normalize_tier_text(text: str) -> str:
    text = text[:_MAX_TIER_CHARS].strip().lower()
    if repetition := re.fullmatch(r"(.+?)\1+", text):  # frameworks concatenate the values of a stream's chunks
        text = repetition[1]
    if text in _STANDARD_TIER_NAMES:
        return "standard"
    tier = text.removeprefix("on_demand_")
    return tier if re.fullmatch("[a-z_-]{1,20}", tier) else "unknown"  # the name is stored without redaction


@functools.lru_cache(maxsize=64)
def parse_claude_tier(speed: str | None, service_tier: str | None, inference_geo: str | None) -> str:
    """Return the tier of a request whose Anthropic usage object has `speed`, `service_tier` and `inference_geo`."""
    is_regional = inference_geo not in (None, "", "global", "not_available")
    return add_region("fast" if speed == "fast" else normalize_tier(service_tier), is_regional)


def add_region(tier: str, is_regional: bool) -> str:
    """Return `tier`, marked as regional if `is_regional` is true."""
    if not is_regional or split_region(tier)[1]:
        return tier
    return _REGIONAL_TIER if tier == "standard" else f"{tier}-{_REGIONAL_TIER}"


def split_region(tier: str) -> tuple[str, bool]:
    """Return the service tier in `tier`, and whether `tier` is regional."""
    service_tier = "standard" if tier == _REGIONAL_TIER else tier.removesuffix(f"-{_REGIONAL_TIER}")
    return service_tier, service_tier != tier


def is_regional_endpoint(url: str) -> bool:
    """Return whether `url` is one of OpenAI's data residency endpoints or a regional endpoint of Vertex AI."""
    return bool(url and re.match(_REGIONAL_URL_REGEX, url))


def has_regional_surcharge(provider: str, model: str) -> bool:
    """Return whether `provider` charges `REGIONAL_PRICE_PERCENT` of its rates for a regional request to `model`."""
    model_regex = _SURCHARGED_MODEL_REGEXES_BY_PROVIDER.get(provider)
    return bool(model_regex and re.match(model_regex, model))


def get_tier_percent(provider: str, model: str, tier: str) -> int | None:
    """Return the percentage of the standard rates that `provider` charges for `model` in `tier`, if it has a rule."""
    if provider == "google" and not model.startswith("gemini"):
        return None
    return _TIER_PERCENTS_BY_PROVIDER.get(provider, {}).get(tier)
