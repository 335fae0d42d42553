"""Coercion of values in logs with no known schema: timestamps, counts, statuses and keys for records without an id."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
lazy from email.utils import parsedate_to_datetime

from agentobs.adapters.fields import compute_digest
from agentobs.events import Quality, Status
from agentobs.redaction import summarise
from agentobs.usage import MAX_COUNT

_EPOCH_PATTERN = re.compile(r"\d{9,}(?:\.\d+)?")
_SLASHED_DATE_PATTERN = re.compile(r"\A(\d{4})/(\d\d)/(\d\d)")
_TIMEZONE_SUFFIX_PATTERN = re.compile(r"\s*(?:(?:UTC|GMT)|(?:UTC|GMT)?([+-]\d\d:?\d\d)(?: [A-Z]{2,5})?)\Z")
_GROUPED_DIGITS_PATTERN = re.compile(r"\d{1,3}(?:,\d{3})+")
_RECENT_RECORD_COUNT, _MAX_RECENT_RECORDS = 64, 20_000
_STATUS_ALIASES: dict[Status, str] = {
    "success": "success succeeded ok completed complete done true",
    "error": "error failed failure timeout false",
    "declined": "declined denied rejected cancelled canceled",
    "blocked": "blocked",
    "pending": "pending running started in_progress",
}
_STATUSES_BY_ALIAS = {alias: status for status, aliases in _STATUS_ALIASES.items() for alias in aliases.split()}


def get_first_value(record: object, field_paths: Iterable[str]) -> Any:
    """Return the first non-null value in `record` at one of the dotted `field_paths`; a number indexes a list."""
    for field_path in field_paths:
        value = record.get(field_path) if isinstance(record, dict) else None
        if value is None and "." in field_path:
            value = record
            for segment in field_path.split("."):
                if isinstance(value, list) and segment.isdecimal():
                    value = value[int(segment)] if int(segment) < len(value) else None
                else:
                    value = value.get(segment) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def parse_text(value: object) -> str:
    """Return `value`, a name or an id that may have been written as a number, as a stripped string."""
    return str(value).strip() if type(value) in (str, int, float) else ""


def parse_session_id(value: object) -> str:
    """Return `value` as a session id, hashed if it contains a secret, because cursors and keys store the id."""
    text = parse_text(value)
    return text if summarise(text) == text else compute_digest(text)


def parse_timestamp(value: object) -> datetime | None:
    """Parse `value` as ISO 8601, an email date, or Unix time in seconds to nanoseconds; no time zone means local."""
    try:
        if isinstance(value, str) and not _EPOCH_PATTERN.fullmatch(value := value.strip()):
            timestamp = _parse_date_string(value)
            return timestamp if timestamp.tzinfo else timestamp.astimezone()
        if isinstance(value, str | int | float) and 1e8 <= (epoch_seconds := float(value)) < 1e20:
            while epoch_seconds >= 1e11:
                epoch_seconds /= 1000
            return datetime.fromtimestamp(epoch_seconds, UTC)
    except ValueError, OverflowError, OSError:
        pass
    return None


def _parse_date_string(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        if len(text) > 64:
            raise
    if not text[:4].isdecimal():
        return parsedate_to_datetime(text)
    normalized_text = _SLASHED_DATE_PATTERN.sub(r"\1-\2-\3", text.upper())
    return datetime.fromisoformat(_TIMEZONE_SUFFIX_PATTERN.sub(lambda match: match[1] or "Z", normalized_text))


def parse_number(value: object, max_value: int) -> Decimal | None:
    """Return `value` as a `Decimal`, or `None` if absent; raise `ValueError` unless it is from 0 to `max_value`."""
    if value is None or value == "":
        return None
    text = parse_text(value)
    try:
        number = Decimal(text.replace(",", "") if _GROUPED_DIGITS_PATTERN.fullmatch(text) else text)
        if 0 <= number <= max_value:
            return number
    except ArithmeticError:
        pass
    raise ValueError(f"a count or cost that is not a number from 0 to {max_value:,}")


def parse_count(value: object) -> int | None:
    if type(value) is int and 0 <= value <= MAX_COUNT:
        return value
    number = parse_number(value, MAX_COUNT)
    if number is not None and number % 1:
        raise ValueError("a token count that is not an integer")
    return None if number is None else int(number)


def parse_counts(values: Iterable[object]) -> tuple[list[int | None], str]:
    """Return each of `values` as a token count, or `None` if it is absent or invalid, and any error message."""
    token_counts: list[int | None] = []
    error_message = ""
    for value in values:
        try:
            token_counts.append(parse_count(value))
        except ValueError as error:
            token_counts.append(None)
            error_message = f"{error}, so the request is counted without it"
    return token_counts, error_message


def get_quality(token_counts: Iterable[int | None], is_complete: bool) -> Quality:
    """Return the quality of `token_counts`, which are a lower bound unless `is_complete`."""
    if is_complete:
        return "exact"
    return "floor" if any(token_counts) else "unrecorded"


def parse_status(status: object, error: object) -> Status | None:
    parsed_status = _STATUSES_BY_ALIAS.get(str(status).strip().lower()) if isinstance(status, str | bool) else None
    return "error" if error and parsed_status not in ("declined", "blocked") else parsed_status


def build_record_key(record: object, raw_timestamp: object, field_path: str, state: dict[str, Any]) -> str:
    """Return a key that is stable across reads of `record` and distinct for separate records with equal content.

    A record with a `raw_timestamp` is identified by its content, even in a copied or rotated file. A record without
    one is identified by its position in `path`.
    """
    state["records"] = state.get("records", 0) + 1
    if raw_timestamp is None:
        return compute_digest(field_path, state.get("generation", 0), state["records"], record)
    recent_records: dict[str, list[Any]] = state.setdefault("recent", {})
    content_digest, timestamp_digest = compute_digest(record), compute_digest(raw_timestamp)[:8]
    occurrence_state = recent_records.setdefault(content_digest, [0, timestamp_digest])
    occurrence_state[0] += 1
    while len(recent_records) > _RECENT_RECORD_COUNT:
        oldest_digest = next(iter(recent_records))
        if recent_records[oldest_digest][1] == timestamp_digest and len(recent_records) <= _MAX_RECENT_RECORDS:
            break
        del recent_records[oldest_digest]
    return f"{content_digest}/{occurrence_state[0]}"
