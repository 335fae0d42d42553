"""Token counts and rate-limit windows of Codex rollouts."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from agentobs.adapters.codex.records import RATE_LIMITS_DECODER, RateLimits, RateLimitWindow, Tokens, TokenUsageInfo
from agentobs.adapters.fields import build_usage
from agentobs.adapters.transcripts import EventFields
from agentobs.events import RateLimit, decode_json
from agentobs.usage import Usage

type TokenCounts = list[int]  # total input, cache read, cache write, output


def extract_counts(tokens: Tokens) -> TokenCounts:
    return [
        tokens.input_tokens or 0,
        tokens.cached_input_tokens or 0,
        tokens.cache_write_input_tokens or 0,
        tokens.output_tokens or 0,
    ]


def convert_counts(token_counts: TokenCounts) -> Usage:
    prompt_tokens, cache_read, cache_write, output_tokens = token_counts
    return build_usage(prompt_tokens, output_tokens, cache_read, cache_write)


def update_running_total(state: dict[str, Any], usage_info: TokenUsageInfo) -> TokenCounts | None:
    """Update the running total in `state` from `usage_info`, and return the counts of the request that changed it.

    Return `None` if the total is unchanged or a usage record has already reported that request.
    """
    previous_total = state.get("total")
    request_counts = extract_counts(usage_info.last_token_usage) if usage_info.last_token_usage else None
    if usage_info.total_token_usage:
        total_counts = extract_counts(usage_info.total_token_usage)
    elif request_counts:
        total_counts = [sum(pair) for pair in zip(previous_total or [0] * 4, request_counts, strict=True)]
    else:
        return None
    if total_counts == previous_total:
        return None
    state["total"] = total_counts
    if state.pop("recorded", False) or state.get("borrowed"):
        return None
    if request_counts is None:
        deltas = [
            current_count - previous_count
            for current_count, previous_count in zip(total_counts, previous_total or [0] * 4, strict=True)
        ]
        request_counts = total_counts if min(deltas) < 0 else deltas
    return request_counts if any(request_counts) else None


def parse_limits(raw: msgspec.Raw) -> RateLimits | None:
    """Decode the account's main rate limits from `raw`, ignoring the independent limits that some models have."""
    try:
        rate_limits: RateLimits | None = decode_json(raw, RATE_LIMITS_DECODER.decode)
    except msgspec.ValidationError:
        return None
    return rate_limits if rate_limits and rate_limits.limit_id in (None, "codex") else None


def iter_changed_limits(state: dict[str, Any], raw: msgspec.Raw, location: EventFields) -> Iterator[RateLimit]:
    """Yield the rate-limit windows in `raw` that differ from the last ones recorded in `state`."""
    if not (rate_limits := parse_limits(raw)):
        return
    for name, window in (("primary", rate_limits.primary), ("secondary", rate_limits.secondary)):
        if not window or not window.window_minutes or window.used_percent is None:
            continue
        resets_at = _get_reset_time(window, location["at"])
        if resets_at and state.get(name) != (snapshot := [window.used_percent, round(resets_at.timestamp() / 60)]):
            state[name] = snapshot
            yield RateLimit(
                **location, minutes=window.window_minutes, used_percent=window.used_percent, resets_at=resets_at
            )


def _get_reset_time(window: RateLimitWindow, timestamp: datetime | None) -> datetime | None:
    if isinstance(window.resets_at, datetime):
        return window.resets_at
    if epoch_seconds := window.resets_at or window.reset_at:
        return datetime.fromtimestamp(epoch_seconds, UTC)
    return (
        timestamp + timedelta(seconds=window.resets_in_seconds)
        if timestamp and window.resets_in_seconds is not None
        else None
    )
