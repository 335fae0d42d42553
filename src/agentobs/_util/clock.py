"""Timestamps and calendar periods.

The ledger stores UTC milliseconds since the epoch. Calendar boundaries depend on a time zone; `tz=None` is the local
one.
"""

import time
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal
lazy import zoneinfo

from agentobs.errors import ConfigError

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
SLOT_MS = 15 * MINUTE_MS  # Every UTC offset is a multiple of this, so no slot spans midnight.
FAR_FUTURE_MS = 2**62
MAX_TIMESTAMP_MS = 7_258_118_400_000  # 2200-01-01. Timestamps after this or before 1970 are invalid.

CalendarUnit = Literal["day", "week", "month"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def to_ms(timestamp: datetime) -> int:
    """Convert `timestamp` to milliseconds since the epoch. A naive `timestamp` is interpreted as local time."""
    return round(timestamp.timestamp() * 1000)


def to_valid_ms(timestamp: datetime | None, default_ms: int) -> int:
    """Convert `timestamp` to milliseconds, or return `default_ms` if it is `None` or outside the years 1970 to 2199."""
    try:
        timestamp_ms = -1 if timestamp is None else round(timestamp.timestamp() * 1000)
    except ValueError, OverflowError, OSError:  # A naive timestamp outside the platform's range.
        return default_ms
    return timestamp_ms if 0 <= timestamp_ms < MAX_TIMESTAMP_MS else default_ms


def from_ms(timestamp_ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=timestamp_ms)


def get_timezone(name: str | tzinfo | None) -> tzinfo | None:
    """Return the time zone for the case-insensitive IANA `name`. A `tzinfo` or `None` is returned unchanged."""
    if not isinstance(name, str):
        return name

    try:
        return zoneinfo.ZoneInfo(name)
    except KeyError, ValueError, OSError:
        for zone_name in zoneinfo.available_timezones():
            if zone_name.casefold() == name.strip().replace(" ", "_").casefold():
                return zoneinfo.ZoneInfo(zone_name)
    raise ConfigError(f"unknown time zone {name!r}", fix="Use a name such as Europe/Paris or UTC.")


def to_date(timestamp_ms: int, tz: tzinfo | None = None) -> date:
    return from_ms(timestamp_ms).astimezone(tz).date()


def get_midnight_ms(day: date, tz: tzinfo | None = None) -> int:
    return to_ms(datetime(day.year, day.month, day.day, tzinfo=tz))


def get_period_start(unit: CalendarUnit, day: date) -> date:
    """Return the first date of the calendar `unit` that contains `day`. Weeks start on Monday."""
    if unit == "month":
        return day.replace(day=1)
    return day - timedelta(days=day.weekday()) if unit == "week" else day


def get_period_bounds(unit: CalendarUnit, timestamp_ms: int, tz: tzinfo | None = None) -> tuple[int, int]:
    """Return the start and exclusive end, in ms, of the calendar `unit` that contains `timestamp_ms` in `tz`."""
    start_date = get_period_start(unit, to_date(timestamp_ms, tz))
    end_date = get_period_start(unit, start_date + timedelta(days={"day": 1, "week": 7, "month": 31}[unit]))
    return get_midnight_ms(start_date, tz), get_midnight_ms(end_date, tz)
