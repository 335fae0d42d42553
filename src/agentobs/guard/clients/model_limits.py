"""Each model's maximum output and context size, which bound a request that states neither."""

import functools
import re

# In both tables, the first pattern that matches the lowercase model ID applies.
_OUTPUT_TOKENS_BY_PATTERN = {
    r"gpt-4o-2024-05|gpt-4-(turbo|\d{4}-)|gpt-3\.5|claude-3-(haiku|sonnet|opus)": 4_096,
    r"gpt-4o|gpt-4\.5|gpt-5[\d.]*-chat": 16_384,
    r"gpt-4\.1|gemini.*-image": 32_768,
    r"gpt-4\b|gemini-(1\.|2\.0)|claude-3-5": 8_192,
    r"gemini": 65_536,
    r"\bo[134]\b": 100_000,
    r"gpt-5-pro": 272_000,
    r"gpt-[5-9]": 128_000,
    r"nova-(micro|lite|pro)": 10_000,
    r"claude-opus-4-(0|1|2025)": 32_000,
    r"claude-(3-7|(haiku|sonnet|opus)-4-(0|5|2025))": 64_000,
}
_CONTEXT_TOKENS_BY_PATTERN = {
    r"gpt-4o|gpt-4(-|$)|gpt-3\.5|gpt-oss": 131_072,
    r"\bo[134]\b|claude-(3|haiku-4|opus-4-(0|1|5|2025))": 200_000,
    r"gpt-5(\.[1-3])?(-|$)|gpt-5\.4-(mini|nano)": 400_000,
    r"gemini-1\.5-pro|grok-4.*fast": 2_097_152,
}
_DEFAULT_CONTEXT_TOKENS = 1_050_000


@functools.lru_cache(maxsize=256)
def get_output_limit(model: str) -> int | None:
    """Return the maximum number of output tokens that `model` accepts as a limit, or `None` if it is unknown."""
    return _find_limit(_OUTPUT_TOKENS_BY_PATTERN, model)


@functools.lru_cache(maxsize=256)
def get_context_limit(model: str) -> int:
    """Return an upper bound on the number of input tokens that `model` accepts."""
    return _find_limit(_CONTEXT_TOKENS_BY_PATTERN, model) or _DEFAULT_CONTEXT_TOKENS


def _find_limit(tokens_by_pattern: dict[str, int], model: str) -> int | None:
    return next((tokens for pattern, tokens in tokens_by_pattern.items() if re.search(pattern, model.lower())), None)
