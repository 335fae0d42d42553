"""The start and end of a budget's current period."""

import functools
import os
import time
from collections.abc import Callable
from datetime import timedelta, timezone, tzinfo
from typing import NamedTuple

from agentobs._util import clock
from agentobs.errors import ConfigError
from agentobs.store import budgets, spend_queries
from agentobs.store.sql import Transaction

FIVE_HOURS_MS = 5 * clock.HOUR_MS

_CLOCK_UNITS_BY_PERIOD: dict[str, clock.CalendarUnit] = {"daily": "day", "weekly": "week", "monthly": "month"}


class Window(NamedTuple):
    """A time range of a budget.

    `is_open` is false for a five-hour window that no request has started yet; it would start now. `reported_percent`
    is the vendor's figure for its own limit in this window.
    """

    start_ms: int
    end_ms: int
    is_estimated: bool = False
    is_open: bool = True
    reported_percent: float | None = None


ALL_TIME = Window(0, clock.FAR_FUTURE_MS)


def get_calendar_window(period: str, zone: str | int | None, timestamp_ms: int) -> Window:
    """Return the daily, weekly or monthly `period` that contains `timestamp_ms` in `zone`, as in `Series.timezone`."""
    return _get_calendar_window_cached(period, zone, timestamp_ms - timestamp_ms % clock.SLOT_MS)


@functools.lru_cache(maxsize=8192)
def _get_calendar_window_cached(period: str, zone: str | int | None, slot_ms: int) -> Window:
    zone_info: tzinfo | None = timezone(timedelta(minutes=zone)) if isinstance(zone, int) else clock.get_timezone(zone)
    return Window(*clock.get_period_bounds(_CLOCK_UNITS_BY_PERIOD[period], slot_ms, zone_info))


def get_local_zone() -> str | int | None:
    """Return the name of the local time zone, else its offset in minutes if that is constant, else `None`."""
    zone_path = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    zone_name = os.path.realpath(zone_path).rpartition("/zoneinfo/")[2] if os.path.isabs(zone_path) else zone_path
    try:
        clock.get_timezone(zone_name)
    except ConfigError:
        return None if time.daylight else -time.timezone // 60
    return zone_name


class BlockWindows:
    """The five-hour windows of one ledger. An estimate is kept until it ends or an earlier request arrives."""

    def __init__(self) -> None:
        self._estimates: dict[str | None, tuple[Window, int, int]] = {}

    def get_window(self, transaction: Transaction, agent: str | None, now_ms: int) -> Window:
        """Return the five-hour window of `agent` that contains `now_ms`."""
        rate_limit = budgets.get_latest_limit(transaction, agent)
        if rate_limit and rate_limit.resets_at > now_ms:
            start_ms = rate_limit.resets_at - FIVE_HOURS_MS
            return Window(start_ms, rate_limit.resets_at, reported_percent=rate_limit.used_percent)
        earliest_ms = rate_limit.resets_at if rate_limit else 0
        if estimate := self._estimates.get(agent):
            window, last_request_id, estimate_earliest_ms = estimate
            last_request_id, new_request_ms = spend_queries.summarize_requests_after(transaction, last_request_id)
            if (
                estimate_earliest_ms == earliest_ms
                and window.start_ms <= min(now_ms, new_request_ms)
                and now_ms < window.end_ms
            ):
                self._estimates[agent] = window, last_request_id, earliest_ms
                return window
        find_first_request = functools.partial(spend_queries.get_first_request_time, transaction, agent)
        window = estimate_window(find_first_request, now_ms, earliest_ms)
        if window.is_open:
            self._estimates[agent] = window, spend_queries.get_last_request_id(transaction), earliest_ms
            return window
        # Start after the previous window, and early enough for the holds in flight. Rounding keeps the bounds stable.
        self._estimates.pop(agent, None)
        start_ms = now_ms - now_ms % clock.HOUR_MS - clock.HOUR_MS
        start_ms = max(start_ms, spend_queries.get_last_request_time(transaction, agent, start_ms, now_ms + 1) + 1)
        return window._replace(start_ms=start_ms, end_ms=now_ms - now_ms % clock.HOUR_MS + FIVE_HOURS_MS)


def estimate_window(find_first_request: Callable[[int, int], int | None], now_ms: int, earliest_ms: int) -> Window:
    """Estimate the five-hour window that contains `now_ms`, starting no earlier than `earliest_ms`.

    A window opens with the first request after the previous one closed, so this searches back to a five-hour gap and
    steps forward from there. `find_first_request` returns the time of the first request in [since, until).
    """
    start_ms = now_ms + 1
    while previous_ms := find_first_request(max(start_ms - FIVE_HOURS_MS + 1, earliest_ms), start_ms):
        start_ms = previous_ms
    while start_ms + FIVE_HOURS_MS <= now_ms:
        start_ms = find_first_request(start_ms + FIVE_HOURS_MS, now_ms + 1) or now_ms + 1
    return Window(
        min(start_ms, now_ms), min(start_ms, now_ms) + FIVE_HOURS_MS, is_estimated=True, is_open=start_ms <= now_ms
    )
