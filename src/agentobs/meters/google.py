"""The meter for Google's generateContent, Live and Interactions APIs.

Thought and tool-use prompt tokens are excluded from the other counts, and the counts in a stream are cumulative.
"""

import re

from agentobs.meters.fields import get_count, get_field, get_first_count, get_items, get_text
from agentobs.meters.metered import Metered
from agentobs.meters.token_counts import MODALITIES, TokenCounts, build_usage, merge_counts
from agentobs.pricing.tiers import normalize_tier

# The fields that list tokens by modality, by the count that they itemize.
_MODALITY_LIST_NAMES = {
    "prompt": (
        *("prompt_tokens_details", "prompt_token_details", "tool_use_prompt_tokens_details"),
        *("input_tokens_by_modality", "tool_use_tokens_by_modality"),
    ),
    "output": ("candidates_tokens_details", "response_tokens_details", "output_tokens_by_modality"),
    "cache_read": ("cache_tokens_details", "cached_tokens_by_modality"),
}


class GoogleMeter:
    def __init__(self) -> None:
        self._model = ""
        self._tier = "standard"
        self._counts: TokenCounts = {}
        self._queries: set[str] = set()
        self._is_finished = False

    @staticmethod
    def can_parse(event: object) -> bool:
        return (
            get_field(event, "usage_metadata") is not None
            or get_field(event, "candidates") is not None
            or get_field(get_field(event, "interaction") or event, "usage", "total_input_tokens") is not None
        )

    def add_event(self, event: object) -> None:
        response = get_field(event, "interaction") or event
        self._model = get_text(response, "model_version") or get_text(response, "model") or self._model
        if (usage := get_field(response, "usage_metadata") or get_field(response, "usage")) is not None:
            merge_counts(self._counts, _read_google_counts(usage))
            if (
                tier_name := get_text(usage, "service_tier")
                or get_text(usage, "traffic_type")
                or get_text(response, "service_tier")
            ):
                self._tier = normalize_tier(tier_name)
        candidates = get_items(response, "candidates")
        for candidate in candidates:
            queries = get_items(candidate, "grounding_metadata", "web_search_queries")
            self._queries.update(str(query) for query in queries if query)
        if candidates:
            self._is_finished |= all(get_field(candidate, "finish_reason") for candidate in candidates)
        elif (
            get_field(response, "prompt_feedback", "block_reason")
            or get_text(response, "status")
            not in (
                "",
                "queued",
                "in_progress",
            )
            or get_field(response, "embedding") is not None
            or get_field(response, "embeddings") is not None
        ):
            self._is_finished = True

    def get_requests(self, is_whole_response: bool) -> list[Metered]:
        if not self._counts.get("prompt"):
            return []
        search_count = len(self._queries) or self._counts.get("web_searches", 0)
        if re.search(r"gemini-[12]\.", self._model):  # billed for each prompt; later models bill each query
            search_count = min(search_count, 1)
        usage = build_usage(self._counts | {"web_searches": search_count})
        return [Metered(self._model, usage, self._tier, self._is_finished or is_whole_response)]


def _read_google_counts(usage: object) -> TokenCounts:
    prompt_tokens = get_first_count(usage, ("prompt_token_count", "total_input_tokens"))
    if prompt_tokens:
        prompt_tokens += get_first_count(usage, ("tool_use_prompt_token_count", "total_tool_use_tokens"))
    output_tokens = get_first_count(usage, ("candidates_token_count", "response_token_count", "total_output_tokens"))
    counts = {
        "prompt": prompt_tokens,
        "output": output_tokens + get_first_count(usage, ("thoughts_token_count", "total_thought_tokens")),
        "cache_read": get_first_count(usage, ("cached_content_token_count", "total_cached_tokens")),
        "web_searches": sum(
            get_count(tool, "count")
            for tool in get_items(usage, "grounding_tool_count")
            if get_text(tool, "type") == "google_search"
        ),
    }
    for prefix, list_names in _MODALITY_LIST_NAMES.items():
        for item in (item for list_name in list_names for item in get_items(usage, list_name)):
            modality = get_text(item, "modality").lower().replace("document", "image")  # pages have the image rate
            if modality in MODALITIES:
                name = f"{prefix}_{modality}"
                counts[name] = counts.get(name, 0) + get_first_count(item, ("token_count", "tokens"))
    return counts
