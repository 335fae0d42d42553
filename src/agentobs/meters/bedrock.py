"""The meter for Amazon Bedrock's Converse API, and for the metrics that it adds to any InvokeModel response.

The input count excludes cached tokens.
"""

from collections.abc import Mapping

from agentobs.meters.fields import get_count, get_field, get_first_count, get_items, get_text
from agentobs.meters.metered import Metered
from agentobs.meters.token_counts import TokenCounts, build_usage, merge_counts
from agentobs.pricing.tiers import normalize_tier

INVOCATION_METRICS_KEY = "amazon-bedrock-invocationMetrics"


class BedrockMeter:
    def __init__(self) -> None:
        self._tier = "standard"
        self._model = ""
        self._counts: TokenCounts = {}

    @staticmethod
    def can_parse(event: object) -> bool:
        usage = get_field(get_field(event, "metadata") or event, "usage")
        return isinstance(usage, Mapping) and "inputTokens" in usage

    def add_event(self, event: object) -> None:
        payload = get_field(event, "metadata") or event
        self._model = get_text(payload, "trace", "promptRouter", "invokedModelId") or self._model
        if tier_name := get_text(payload, "serviceTier", "type"):
            self._tier = normalize_tier(tier_name)
        if (usage := get_field(event, INVOCATION_METRICS_KEY) or get_field(payload, "usage")) is None:
            return
        cache_read, cache_write = (
            get_first_count(usage, (f"{prefix}InputTokens", f"{prefix}InputTokenCount"))
            for prefix in ("cacheRead", "cacheWrite")
        )
        output_tokens = get_first_count(usage, ("outputTokens", "outputTokenCount"))
        prompt_tokens = get_first_count(usage, ("inputTokens", "inputTokenCount")) + cache_read + cache_write
        one_hour_details = (detail for detail in get_items(usage, "cacheDetails") if get_field(detail, "ttl") == "1h")
        counts = {
            "prompt": prompt_tokens,
            "output": output_tokens,
            "cache_read": cache_read,
            "cache_write": cache_write,
        }
        counts["cache_write_1h"] = sum(get_count(detail, "inputTokens") for detail in one_hour_details)
        merge_counts(self._counts, counts)

    def get_requests(self, is_whole_response: bool) -> list[Metered]:
        usage = build_usage(self._counts)
        return [Metered(self._model, usage, self._tier, bool(usage.prompt))] if usage.total else []
