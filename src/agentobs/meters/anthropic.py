"""The meter for Anthropic's Messages API, and for the servers and gateways that imitate it.

Its input count excludes cached tokens, and the counts in a stream are cumulative.
"""

from collections.abc import Sequence
from decimal import Decimal

from agentobs.meters.fields import get_count, get_field, get_items, get_text
from agentobs.meters.metered import Metered
from agentobs.meters.openai import read_counts
from agentobs.meters.reported_cost import read_billed_cost
from agentobs.meters.token_counts import TokenCounts, build_usage, merge_counts
from agentobs.pricing import claude_attempts
from agentobs.pricing.tiers import parse_claude_tier

_EVENT_TYPES = ("message", "message_start", "message_delta", "message_stop")
_PROMPT_FIELDS_BY_NAME = {
    "input": "input_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}


class AnthropicMeter:
    def __init__(self) -> None:
        self._model = ""
        self._tier_fields = {"speed": "", "service_tier": "", "inference_geo": ""}
        self._counts: TokenCounts = {}
        self._iterations: Sequence[object] = ()
        self._fallback_categories: list[str | None] = []
        self._refusal_details: object = None
        self._billed_usd: Decimal | None = None
        self._is_finished = False

    @staticmethod
    def can_parse(event: object) -> bool:
        if (event_type := get_field(event, "type")) is not None:
            return event_type in _EVENT_TYPES
        usage = get_field(event, "usage")
        return (
            get_field(usage, "cache_read_input_tokens") is not None
            and get_field(usage, "input_tokens") is not None
            and get_field(usage, "input_tokens_details") is None
            and get_field(event, "choices") is None
        )

    def add_event(self, event: object) -> None:
        event_type = get_field(event, "type")
        message = get_field(event, "message") or event
        self._model = get_text(message, "model") or self._model
        is_block_start = event_type == "content_block_start"
        for block in [get_field(event, "content_block")] if is_block_start else get_items(event, "content"):
            if get_field(block, "type") == "fallback":
                self._model = get_text(block, "to", "model") or self._model
                self._fallback_categories.append(get_text(block, "trigger", "category") or None)
        if get_field(ending := get_field(event, "delta") or message, "stop_reason") == "refusal":
            self._refusal_details = get_field(ending, "stop_details")
        if (usage := get_field(message, "usage")) is None:
            return
        later_counts = _read_anthropic_counts(usage)
        iterations = get_items(usage, "iterations")
        if any(get_field(iteration, "type") == "fallback_message" for iteration in iterations):
            self._counts = {}  # the earlier counts were those of the model that declined
        elif later_counts["prompt"] >= self._counts.get(
            "prompt", 0
        ):  # a whole breakdown, whose explicit zeros are real
            self._counts |= {name: 0 for name, field in _PROMPT_FIELDS_BY_NAME.items() if get_field(usage, field) == 0}
        merge_counts(self._counts, later_counts)
        self._counts["prompt"] = sum(self._counts.get(name, 0) for name in _PROMPT_FIELDS_BY_NAME)
        self._counts["cache_write_1h"] = min(self._counts.get("cache_write_1h", 0), self._counts.get("cache_write", 0))
        self._tier_fields |= {name: text for name in self._tier_fields if (text := get_text(usage, name))}
        self._iterations = iterations or self._iterations
        if (billed_usd := read_billed_cost(usage)) is not None and (billed_usd or not self._billed_usd):
            self._billed_usd = billed_usd
        self._is_finished |= event_type != "message_start"

    def get_requests(self, is_whole_response: bool) -> list[Metered]:
        usage, billed_usd = build_usage(self._counts), self._billed_usd
        iterations = [
            claude_attempts.Iteration(
                get_text(item, "type"), get_text(item, "model") or None, get_count(item, "output_tokens")
            )
            for item in self._iterations
        ]
        side_indexes = list(claude_attempts.iter_side_request_indexes(iterations, self._fallback_categories))
        if not (usage.total or side_indexes or billed_usd is not None):
            return []
        tier = parse_claude_tier(**self._tier_fields)
        model = claude_attempts.find_fallback_model(iterations) or self._model
        is_complete = (self._is_finished or is_whole_response) and bool(
            usage.prompt or side_indexes or billed_usd is not None
        )
        side_usd = None if billed_usd is None else Decimal(0)  # a gateway's amount covers the whole response
        if billed_usd is None and self._is_unbilled_refusal(usage.output):
            billed_usd = Decimal(0)
        requests = [Metered(model, usage, tier, is_complete, billed_usd, billed_usd is not None)]
        for index in side_indexes:
            is_compaction = iterations[index].type == "compaction"
            side_model = iterations[index].model or (self._model if is_compaction else "")
            side_tier = tier if is_compaction else claude_attempts.get_side_request_tier(tier)
            side_usage = build_usage(_read_anthropic_counts(self._iterations[index]))
            requests.append(Metered(side_model, side_usage, side_tier, True, side_usd, side_usd is not None))
        return requests

    def _is_unbilled_refusal(self, output_tokens: int) -> bool:
        category = get_text(self._refusal_details, "category") or None
        return self._refusal_details is not None and claude_attempts.is_unbilled_refusal(category, output_tokens)


def _read_anthropic_counts(usage: object) -> TokenCounts:
    if get_field(usage, "input_tokens") is None and get_field(usage, "prompt_tokens") is not None:
        counts = read_counts(usage)  # a proxy left OpenAI's usage untranslated
        return counts | {"input": max(counts["prompt"] - counts["cache_read"] - counts["cache_write"], 0)}
    one_hour_tokens = get_count(usage, "cache_creation", "ephemeral_1h_input_tokens")
    itemized_tokens = one_hour_tokens + get_count(usage, "cache_creation", "ephemeral_5m_input_tokens")
    prompt_counts = {name: get_count(usage, field) for name, field in _PROMPT_FIELDS_BY_NAME.items()}
    prompt_counts["cache_write"] = max(prompt_counts["cache_write"], itemized_tokens)
    return prompt_counts | {
        "prompt": sum(prompt_counts.values()),
        "output": get_count(usage, "output_tokens"),
        "cache_write_1h": one_hour_tokens,
        "web_searches": get_count(usage, "server_tool_use", "web_search_requests"),
    }
