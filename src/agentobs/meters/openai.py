"""The meter for OpenAI's APIs, and for the servers and gateways that imitate them.

The input count includes cached tokens, and the output count includes reasoning tokens.
"""

import re
from collections.abc import Sequence
from decimal import Decimal

from agentobs.meters.fields import get_count, get_field, get_first_count, get_items, get_text
from agentobs.meters.metered import Metered
from agentobs.meters.reported_cost import read_billed_cost
from agentobs.meters.token_counts import MODALITIES, TokenCounts, build_usage, merge_counts
from agentobs.pricing.tiers import parse_claude_tier

_PROMPT_NAMES = ("prompt_tokens", "input_tokens", "prompt_eval_count")
_OUTPUT_NAMES = ("completion_tokens", "output_tokens", "eval_count")
_PROMPT_DETAILS_NAMES = ("prompt_tokens_details", "input_tokens_details", "input_token_details", "prompt_token_details")
_OUTPUT_DETAILS_NAMES = ("completion_tokens_details", "output_tokens_details", "output_token_details")
# Servers put these either in the usage object or in its prompt details.
_CACHE_READ_NAMES = (
    *("cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens", "num_cached_tokens"),
    *("cache_read_tokens", "cached_input_tokens", "cached_prompt_tokens"),
)
_CACHE_WRITE_NAMES = (
    "cache_write_tokens",
    "cache_creation_input_tokens",
    "cache_creation_tokens",
    "cache_write_input_tokens",
)
_LONG_CACHE_WRITE_PATHS = (
    ("cache_write_tokens_details", "ttl_12h_tokens"),
    ("cache_creation_token_details", "ephemeral_1h_input_tokens"),
    ("cache_creation", "ephemeral_1h_input_tokens"),
)
# Cohere's billed units, then OpenAI's location, then those of Groq's streams and of Cohere's streams and embeddings.
_USAGE_PATHS = (
    ("usage", "billed_units"),
    ("usage",),
    ("x_groq", "usage"),
    ("delta", "usage", "billed_units"),
    ("meta", "billed_units"),
)
_SEARCH_MODEL_REGEX = r"(openai/)?gpt-.*-search-(preview|api)"  # these search on every call and report no count
_DEFAULT_IMAGE_TOOL_MODEL = "gpt-image-1"


class OpenAIMeter:
    def __init__(self) -> None:
        self._model = ""
        self._tier_fields = {"speed": "", "service_tier": "", "inference_geo": ""}
        self._counts: TokenCounts = {}
        self._billed_usd: Decimal | None = None
        self._tool_requests: list[Metered] = []
        self._has_output_count = False
        self._generates_output = False
        self._is_finished = False

    @staticmethod
    def can_parse(event: object) -> bool:
        return (
            get_field(event, "choices") is not None
            or get_text(event, "type").startswith("response.")
            or get_field(event, "chunk", "choices") is not None
            or _find_usage(event) is not None
        )

    def add_event(self, event: object) -> None:
        response = _unwrap_response(event)
        self._model = get_text(response, "model") or self._model
        self._tier_fields["service_tier"] = get_text(response, "service_tier") or self._tier_fields["service_tier"]
        choices = get_items(response, "choices")
        self._generates_output |= get_field(response, "choices") is not None or bool(get_items(response, "output"))
        has_finished_choices = all(get_field(choice, "finish_reason") for choice in choices)
        if (usage := _find_usage(response)) is None:
            # Usage may precede the last chunk, but in the first chunks it does not yet count the output.
            self._is_finished |= bool(choices) and has_finished_choices and self._counts.get("output", 0) > 1
            return
        merge_counts(self._counts, read_counts(usage) | _count_tool_calls(response))
        self._tier_fields |= {name: text for name in self._tier_fields if (text := get_text(usage, name))}
        if (billed_usd := read_billed_cost(usage)) is not None and (billed_usd or not self._billed_usd):
            self._billed_usd = billed_usd
        self._has_output_count |= any(get_field(usage, name) is not None for name in _OUTPUT_NAMES)
        self._tool_requests = _read_image_tool_requests(response) or self._tool_requests
        if _is_image_response(response) and not self._counts.get("output_image"):
            self._counts["output_image"] = self._counts["output"]
        is_chunk = any(get_field(choice, "delta") is not None for choice in choices) or (
            get_text(response, "object") == "chat.completion.chunk"
        )
        is_running = get_text(response, "status") in ("queued", "in_progress")
        is_last_chunk = has_finished_choices and bool(choices or self._counts["output"])
        self._is_finished |= is_last_chunk if is_chunk else not is_running

    def get_requests(self, is_whole_response: bool) -> list[Metered]:
        counts, billed_usd = self._counts, self._billed_usd
        if not (counts.get("prompt") or counts.get("output") or billed_usd is not None):
            return []
        if self._generates_output and not (self._has_output_count or billed_usd is not None):
            return []  # the output is counted under an unknown name, or only in a total
        if not counts.get("web_searches") and re.match(_SEARCH_MODEL_REGEX, self._model):
            counts = counts | {"web_searches": 1}
        has_all_counts = bool(counts.get("prompt")) or billed_usd is not None
        is_complete = has_all_counts and (self._is_finished or is_whole_response)
        tier = parse_claude_tier(**self._tier_fields)  # LiteLLM copies Anthropic's fields into the usage
        reply = Metered(self._model, build_usage(counts), tier, is_complete, billed_usd, billed_usd is not None)
        return [reply] if reply.trust_reported else [reply, *self._tool_requests]  # a billed cost includes the tools


def read_counts(usage: object) -> TokenCounts:
    """Return the counts in `usage`, which may use the field names of any compatible server."""
    prompt_details, output_details = (
        _find_field(usage, names) for names in (_PROMPT_DETAILS_NAMES, _OUTPUT_DETAILS_NAMES)
    )
    prompt_tokens, output_tokens = get_first_count(usage, _PROMPT_NAMES), get_first_count(usage, _OUTPUT_NAMES)
    cache_read, cache_write = (
        get_first_count(prompt_details, names) or get_first_count(usage, names)
        for names in (_CACHE_READ_NAMES, _CACHE_WRITE_NAMES)
    )
    unlisted_tokens = max(get_count(usage, "total_tokens") - prompt_tokens - output_tokens, 0)
    reasoning_tokens = get_count(output_details, "reasoning_tokens") or get_count(usage, "reasoning_tokens")
    if not prompt_tokens:
        prompt_tokens, unlisted_tokens = unlisted_tokens or cache_read + cache_write, 0
    elif unlisted_tokens in (cache_read + cache_write, cache_write) and unlisted_tokens not in (0, reasoning_tokens):
        prompt_tokens, unlisted_tokens = prompt_tokens + unlisted_tokens, 0  # cached tokens are only in the total
    elif prompt_tokens < cache_read + cache_write:  # a gateway copied Anthropic's count, which excludes cached tokens
        prompt_tokens += cache_read + cache_write
    # Gemini and Grok include reasoning tokens only in the total.
    output_tokens += unlisted_tokens or (reasoning_tokens if reasoning_tokens > output_tokens else 0)
    counts = {
        "prompt": prompt_tokens,
        "output": output_tokens,
        "cache_read": cache_read,
        "cache_write": cache_write,
        "web_searches": get_count(usage, "server_tool_use", "web_search_requests")
        or get_count(prompt_details, "web_search_requests"),
    }
    if cache_write:
        counts["cache_write_1h"] = max(
            get_count(container, *path) for container in (prompt_details, usage) for path in _LONG_CACHE_WRITE_PATHS
        )
    cached_details = get_field(prompt_details, "cached_tokens_details") or get_field(usage, "cached_tokens_details")
    for prefix, details in (("prompt", prompt_details), ("output", output_details), ("cache_read", cached_details)):
        for modality in MODALITIES if details is not None else ():
            counts[f"{prefix}_{modality}"] = get_first_count(
                details, (f"{modality}_tokens", f"cached_{modality}_tokens")
            )
    return counts


def _find_field(container: object, names: Sequence[str]) -> object:
    return next((value for name in names if (value := get_field(container, name)) is not None), None)


def _unwrap_response(event: object) -> object:
    response = get_field(event, "response") or get_field(event, "chunk")
    return event if response is None or isinstance(response, str) else response  # Ollama's `response` is the text


def _find_usage(response: object) -> object:
    for path in _USAGE_PATHS:
        if (usage := get_field(response, *path)) is not None:
            return usage
    for choice in get_items(response, "choices")[:1]:  # Moonshot's streams
        return get_field(choice, "usage")
    return response if get_field(response, "eval_count") or get_field(response, "prompt_eval_count") else None


def _count_tool_calls(response: object) -> TokenCounts:
    calls = [item for item in get_items(response, "output") if get_field(item, "status") != "failed"]
    web_search_count = sum(  # opening a page or finding text in one is not billed
        get_field(call, "type") == "web_search_call" and get_field(call, "action", "type") in (None, "search")
        for call in calls
    )
    if (billable_searches := get_field(response, "tool_usage", "web_search")) is not None:
        web_search_count = get_count(billable_searches, "num_requests")
    file_search_count = sum(get_field(call, "type") == "file_search_call" for call in calls)
    counts = {"web_searches": web_search_count, "file_searches": file_search_count}
    return {name: count for name, count in counts.items() if count}


def _is_image_response(response: object) -> bool:
    return get_text(response, "type").startswith("image_") or any(
        get_field(item, "b64_json") or get_field(item, "url") for item in get_items(response, "data")[:1]
    )


def _read_image_tool_requests(response: object) -> list[Metered]:
    """Return the request of the image generation tool in `response`, which is billed at an image model's rates."""
    if (usage := get_field(response, "tool_usage", "image_gen")) is None or not any(
        (counts := read_counts(usage)).values()
    ):
        return []
    counts["output_image"] = counts.get("output_image") or counts["output"]
    tools = (tool for tool in get_items(response, "tools") if get_field(tool, "type") == "image_generation")
    return [Metered(get_text(next(tools, None), "model") or _DEFAULT_IMAGE_TOOL_MODEL, build_usage(counts))]
