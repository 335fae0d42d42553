"""Formatting of amounts for the terminal and web pages. An unknown amount is shown as a dash, never as zero."""

from collections.abc import Collection
from decimal import Decimal

UNKNOWN = "—"


def format_usd(usd: Decimal | float | None) -> str:
    """Format `usd` as dollars and cents, with four decimals when it is less than one cent."""
    if usd is None:
        return UNKNOWN
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"


def format_count(count: float | None) -> str:
    """Format `count` in at most six characters, with a K, M, B or T suffix from 10,000."""
    if count is None:
        return UNKNOWN
    for magnitude, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "K")):
        if count >= max(magnitude * 0.99995, 10_000):
            return f"{count / magnitude:.1f}{suffix}"
    return f"{count:,.0f}"


def format_cost(usd: Decimal | None, unpriced_models: Collection[str]) -> str:
    """Format the sum `usd`, with a trailing "+" if it omits the cost of `unpriced_models`."""
    return format_usd(usd) + ("+" if unpriced_models and usd is not None else "")


def format_quantity(count: int, noun: str, plural_noun: str = "") -> str:
    """Format `count` with `noun`, or with `plural_noun` (by default `noun` plus "s") unless `count` is 1."""
    return f"{count:,} {noun if count == 1 else plural_noun or noun + 's'}"


def format_minutes(minutes: float) -> str:
    """Format a duration of `minutes` as `44 min`, `14h 16m` or `3d 2h`."""
    hours, remaining_minutes = divmod(round(minutes), 60)
    if hours >= 48:
        return f"{hours // 24}d {hours % 24}h"
    return f"{hours}h {remaining_minutes}m" if hours else f"{remaining_minutes or '<1'} min"


def format_duration(duration_ms: float | None) -> str:
    """Format `duration_ms` in the most readable unit, from milliseconds to hours."""
    if duration_ms is None:
        return UNKNOWN
    if duration_ms < 1000:
        return f"{duration_ms:.0f} ms" if duration_ms else "0 s"
    if duration_ms < 60_000:
        return f"{duration_ms / 1000:.1f} s"
    minutes = duration_ms / 60_000
    return f"{minutes / 60:,.0f} h" if minutes >= 48 * 60 else format_minutes(minutes)


def format_error(error: BaseException) -> str:
    """Format `error` as `Type: message`. The result is not redacted."""
    try:
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:  # A failing `__str__` must not replace the original error.
        return type(error).__name__
