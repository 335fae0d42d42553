"""Anthropic's rules for which of the attempts in one Claude response are billed, for live calls and transcripts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agentobs.pricing.tiers import add_region, split_region

_UNBILLED_REFUSAL_CATEGORIES = (None, "cyber", "cryptanalysis", "general_harms")
_MAX_EMPTY_OUTPUT_TOKENS = 1  # a response with no content can report its stop token


class Iteration(NamedTuple):
    """The fields of one entry of `usage.iterations` that determine whether it is billed."""

    type: str | None
    model: str | None
    output_tokens: int


def is_unbilled_refusal(category: str | None, output_tokens: int) -> bool:
    """Return whether an attempt that was declined in `category` after `output_tokens` is free."""
    return output_tokens <= _MAX_EMPTY_OUTPUT_TOKENS and category in _UNBILLED_REFUSAL_CATEGORIES


def find_fallback_model(iterations: Sequence[Iteration]) -> str | None:
    """Return the model in `iterations` that answered after another had declined, or `None` if there is none."""
    return next((iteration.model for iteration in iterations if iteration.type == "fallback_message"), None)


def iter_side_request_indexes(iterations: Sequence[Iteration], categories: Sequence[str | None]) -> Iterator[int]:
    """Yield the index of each of `iterations` that is billed in addition to the response's top-level usage.

    `categories` are the refusal categories of the response's fallback blocks, one for each model that declined.
    """
    fallback_model = find_fallback_model(iterations)
    indexes_by_declined_model: dict[str | None, list[int]] = {}
    for index, iteration in enumerate(iterations):
        if iteration.type in ("compaction", "advisor_message"):
            yield index
        elif iteration.type == "message" and fallback_model and iteration.model not in (None, fallback_model):
            indexes_by_declined_model.setdefault(iteration.model, []).append(index)
    for attempt_index, indexes in enumerate(indexes_by_declined_model.values()):
        category = categories[attempt_index] if attempt_index < len(categories) else None
        if not is_unbilled_refusal(category, sum(iterations[index].output_tokens for index in indexes)):
            yield from indexes


def get_side_request_tier(reply_tier: str) -> str:
    """Return the tier of another model's attempt in a response whose tier is `reply_tier`: fast mode is per model."""
    service_tier, is_regional = split_region(reply_tier)
    return add_region("standard" if service_tier == "fast" else service_tier, is_regional)
