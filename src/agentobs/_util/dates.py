"""Parsing of dates in any common format, provided that the text is unambiguous."""

import re
from datetime import UTC, datetime, timedelta

from agentobs.errors import ConfigError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTH_NAMES = "january february march april may june july august september october november december"
_DATE_FORMAT_HINT = "Write it year first, like 2026-03-13."


def to_epoch_ms(timestamp: datetime) -> int:
    """Convert `timestamp` to milliseconds since the epoch, treating a naive datetime as UTC."""
    return ((timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)) - _EPOCH) // timedelta(milliseconds=1)


def parse_datetime(text: str) -> datetime:
    """Parse `text` as an ISO 8601 date or time, or as a date in another common format.

    The time zone is UTC unless `text` specifies one.

    Raises:
        ConfigError: `text` is not a date, or is ambiguous.
    """
    try:
        timestamp = datetime.fromisoformat(text.strip().upper())
        return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    except ValueError:
        candidate_dates = sorted(_find_candidate_dates(text))
    if not candidate_dates:
        raise ConfigError(
            f'"{text[:60]}" is not a date with a day, a month and a four-digit year', fix=_DATE_FORMAT_HINT
        )
    if len(candidate_dates) > 1:
        iso_dates = " or ".join(f"{day:%Y-%m-%d}" for day in candidate_dates)
        raise ConfigError(f'the date "{text}" is ambiguous', fix=f"Write {iso_dates}, whichever you mean.")
    return candidate_dates[0]


def _find_candidate_dates(text: str) -> set[datetime]:
    tokens = re.findall(r"[a-z]+|[0-9]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b|\bof\b", "", text.lower()))
    if len(tokens) != 3:
        return set()
    first_token, second_token, third_token = tokens
    field_orders = [
        (third_token, second_token, first_token),
        (third_token, first_token, second_token),
        (first_token, second_token, third_token),
    ]
    dates = set()
    for year, month, day in field_orders:
        month_numbers = [
            month_number
            for month_number, name in enumerate(_MONTH_NAMES.split(), 1)
            if len(month) >= 3 and name.startswith(month)
        ]
        try:
            if len(year) == 4:
                dates.add(datetime(int(year), month_numbers[0] if month_numbers else int(month), int(day), tzinfo=UTC))
        except ValueError, OverflowError:
            continue
    return dates
