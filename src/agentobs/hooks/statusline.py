"""Rendering of an agent's status line. It never waits for a transcript import."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from agentobs import events
from agentobs._util import clock
from agentobs._util.concurrency import run_with_timeout
from agentobs._util.config import suggest_choice
from agentobs._util.formatting import format_minutes
from agentobs.budget import BudgetStatus, snapshot
from agentobs.budget.scope import CallContext
from agentobs.errors import ConfigError
from agentobs.guard.enforcer import Enforcer
from agentobs.hooks import handler, state
from agentobs.hooks.dialects import get_object, get_string
from agentobs.store.location import Location
from agentobs.store.mapping import RowMapper
from agentobs.store.rows import Batch
lazy from agentobs import forecasting

SEGMENT_NAMES = ("limit", "budget", "cost", "context")

_WINDOW_MINUTES = {"five_hour": 300, "seven_day": 10_080}
_last_rate_limits: dict[tuple[Location, str], list[tuple[object, ...]]] = {}


def parse_segment_names(text: str) -> list[str]:
    """Parse the comma-separated segment names in `text`. An empty list selects every segment."""
    names = [name for item in text.split(",") if (name := item.strip().lower())]
    for name in names:
        if name not in SEGMENT_NAMES:
            raise ConfigError(f"the status line has no segment {name!r}", fix=suggest_choice(name, SEGMENT_NAMES))
    return names or list(SEGMENT_NAMES)


def render_status_line(
    agent: str, payload: Mapping[str, Any], segment_names: Collection[str] = SEGMENT_NAMES, timeout_seconds: float = 3.0
) -> tuple[str, Batch | None]:
    """Return the status line for `payload`, and a batch of any new vendor rate limit figures."""
    session_id, rate_limits = get_string(payload, "session_id"), _parse_rate_limits(payload)
    segments = {}
    if rate_limit := next(
        (rate_limit for rate_limit in rate_limits if rate_limit.minutes == _WINDOW_MINUTES["five_hour"]), None
    ):
        severity_marker = "!!" if rate_limit.used_percent >= 90 else "!" if rate_limit.used_percent >= 75 else ""
        remaining_minutes = (clock.to_ms(rate_limit.resets_at) - clock.now_ms()) // clock.MINUTE_MS
        segments["limit"] = (
            f"5h {rate_limit.used_percent:.0f}%{severity_marker} ({_format_reset_delay(remaining_minutes)})"
        )
    if "budget" in segment_names:
        context = handler.build_call_context(
            agent, session_id, get_string(payload, "cwd"), get_string(get_object(payload, "model"), "id") or None
        )
        segments["budget"] = _render_budget_segment(context, timeout_seconds)
    if (cost_usd := _get_number(get_object(payload, "cost"), "total_cost_usd")) is not None:
        segments["cost"] = f"session ${cost_usd:,.2f}"
    if (context_percent := _get_number(get_object(payload, "context_window"), "used_percentage")) is not None:
        segments["context"] = f"ctx {context_percent:.0f}%"
    line = "  ·  ".join(segment for name, segment in segments.items() if segment and name in segment_names)
    return line or "agentobs", _build_rate_limit_batch(agent, session_id, rate_limits)


def _get_number(fields: Mapping[str, Any], name: str) -> float | None:
    value = fields.get(name)
    return value if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 10**12 else None


def _parse_rate_limits(payload: Mapping[str, Any]) -> list[events.RateLimit]:
    rate_limits, now_ms = [], clock.now_ms()
    for name, window_minutes in _WINDOW_MINUTES.items():
        window = get_object(get_object(payload, "rate_limits"), name)
        used_percent = _get_number(window, "used_percentage")
        reset_time_ms = round((_get_number(window, "resets_at") or 0) * 1000)
        if used_percent is not None and now_ms < reset_time_ms < now_ms + 2 * window_minutes * clock.MINUTE_MS:
            timestamp, resets_at = clock.from_ms(now_ms), clock.from_ms(reset_time_ms)
            rate_limits.append(
                events.RateLimit(
                    session="", at=timestamp, minutes=window_minutes, used_percent=used_percent, resets_at=resets_at
                )
            )
    return rate_limits


def _build_rate_limit_batch(agent: str, session_id: str, rate_limits: list[events.RateLimit]) -> Batch | None:
    """Return a batch of `rate_limits`, or `None` if they are unchanged for `session_id`.

    An idle session repeats its last figures, which must not overwrite an active session's newer ones.
    """
    limit_values: list[tuple[object, ...]] = [
        (rate_limit.used_percent, rate_limit.resets_at) for rate_limit in rate_limits
    ]
    if not rate_limits or _last_rate_limits.get(key := (Location.get_default(), session_id)) == limit_values:
        return None
    _last_rate_limits[key] = limit_values
    row_mapper = RowMapper(agent)
    for rate_limit in rate_limits:
        row_mapper.add_events(rate_limit)
    return Batch(limits=row_mapper.build_batch().limits)


def _format_reset_delay(delay_minutes: int) -> str:
    return f"{delay_minutes // 60}h {delay_minutes % 60}m" if delay_minutes >= 60 else f"{delay_minutes}m"


def _render_budget_segment(context: CallContext, timeout_seconds: float) -> str:
    enforcer = Enforcer(Location.get_default())

    def format_most_used_budget() -> str:
        balances = enforcer.budget_service.get_balances(
            (), context, lambda: state.get_effective_prices(lambda _: None), timeout_seconds=0.2
        )
        if not balances:
            return ""
        status = max((balance.to_status() for balance in balances), key=lambda status: status.fraction)
        return _format_budget_status(status) + ("" if status.exceeded else _format_forecast(status))

    if not enforcer.has_budgets():
        return ""
    try:
        return run_with_timeout(format_most_used_budget, timeout_seconds)
    except Exception:
        return next(map(_format_budget_status, snapshot.read_exceeded(enforcer.location)), "budget unknown")


def _format_budget_status(status: BudgetStatus) -> str:
    spent_text, limit_text = (
        _format_amount(float(value), status.budget.unit) for value in (status.spent, status.limit)
    )
    spent_text = "~" * bool(status.estimated) + spent_text
    return (
        f"OVER {spent_text}/{limit_text}"
        if status.exceeded
        else f"{spent_text}/{limit_text} {math.floor(status.fraction * 100 + 1e-9)}%"
    )


def _format_amount(value: float, unit: str) -> str:
    if unit == "usd":
        return f"${value:,.2f}"
    divisor, suffix = next(pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "K"), (1, "")) if max(value, 1) >= pair[0])
    return f"{value / divisor:.1f}".removesuffix(".0") + suffix


def _format_forecast(status: BudgetStatus) -> str:
    (forecast,) = forecasting.for_statuses([status])
    minutes_to_limit = forecast.minutes_to_limit if forecast.will_exceed else None
    return "" if minutes_to_limit is None else f" -> {format_minutes(minutes_to_limit)}"
