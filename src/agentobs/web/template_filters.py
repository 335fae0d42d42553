"""Jinja filters that format numbers, times and untrusted text."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import pairwise

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from agentobs._util import clock
from agentobs._util.formatting import (
    UNKNOWN,
    format_count,
    format_duration,
    format_minutes,
    format_quantity,
    format_usd,
)
from agentobs.analysis.matches import find_matches

_ANSI_COLOR_PATTERN = re.compile(r"\x1b\[[0-9;]*m")
_FIRST_ARGUMENT_PATTERN = re.compile(r'\{"\w+": ?"((?:[^"\\]|\\[^u]|\\u\w{4})*)')
_CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def format_precise_usd(usd: Decimal | None) -> str:
    """Format `usd` with four decimal places, for the cost of a single request."""
    return format_usd(usd) if usd is None or 0 < usd < 0.0001 else f"${usd:,.4f}"


def format_integer(count: float | None) -> str:
    return UNKNOWN if count is None else f"{count:,.0f}"


def format_percent(numerator: float | Decimal | None, denominator: float | Decimal | None = 1) -> str:
    if numerator is None or not denominator:
        return UNKNOWN
    ratio = float(numerator) / float(denominator)
    return f"{ratio:.1%}" if 0 < ratio < 0.1 else f"{ratio:.0%}"


def sanitize_text(text: str | None) -> str:
    """Strip ANSI color codes from `text` and escape the control characters that could disguise it."""
    return escape_control_characters(_ANSI_COLOR_PATTERN.sub("", (text or "").replace("\r\n", "\n")))


def extract_first_argument(input_summary: str | None) -> str:
    """Return the text of the first argument in `input_summary`, a tool call's possibly truncated JSON input."""
    with contextlib.suppress(ValueError):
        if (match := _FIRST_ARGUMENT_PATTERN.match(input_summary or "")) and match[1]:
            return sanitize_text(json.loads(f'"{match[1]}"'))
    return sanitize_text(input_summary) or UNKNOWN


def parse_arguments(input_summary: str) -> dict[str, str]:
    """Return the arguments in `input_summary` by name, or all of it under `input` if it is not a whole JSON object."""
    with contextlib.suppress(ValueError, RecursionError):
        decoded_input = json.loads(input_summary)
        if isinstance(decoded_input, dict):
            return {
                name: value if isinstance(value, str) else json.dumps(value) for name, value in decoded_input.items()
            }
    return {"input": input_summary}


def escape_control_characters(text: str | None) -> str:
    """Escape the control characters in `text` without removing any, for input that a person must approve."""
    return _CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text or "")


def render_inline_code(text: str) -> Markup:
    """Convert the backtick-quoted spans of `text`, an agentobs message, to `<code>` elements."""
    return _wrap_odd_parts(sanitize_text(text).split("`"), Markup("<code>{}</code>"))


def highlight_matches(line: str, spans: Iterable[tuple[int, int]]) -> Markup:
    offsets = [0, *(offset for span in spans for offset in span), len(line)]
    return _wrap_odd_parts(
        [sanitize_text(line[start_offset:end_offset]) for start_offset, end_offset in pairwise(offsets)],
        Markup("<mark>{}</mark>"),
    )


def mark_terms(text: str | None, terms: Sequence[str]) -> Markup:
    """Return `text` as HTML with `terms` marked. `data-score` on the best match is its line's number of terms."""
    matches = find_matches(text := sanitize_text(text), terms)
    parts, previous_offset = list[str](), 0
    for start_offset, end_offset in matches.spans:
        attribute = Markup(' data-score="{}"').format(matches.term_count) if start_offset == matches.best_offset else ""
        parts += (
            text[previous_offset:start_offset],
            Markup("<mark{}>{}</mark>").format(attribute, text[start_offset:end_offset]),
        )
        previous_offset = end_offset
    return Markup().join([*parts, text[previous_offset:]])


def _wrap_odd_parts(parts: list[str], wrapper: Markup) -> Markup:
    return Markup().join(wrapper.format(part) if index % 2 else part for index, part in enumerate(parts))


def get_basename(path: str | None) -> str:
    return re.split(r"[/\\]", path)[-1] or path if path else UNKNOWN


def format_date(value: date | str) -> str:
    value = date.fromisoformat(value) if isinstance(value, str) else value
    return f"{value:%a} {value.day} {value:%b %Y}"


@pass_context
def format_local_time(context: Context, timestamp: datetime | None, time_format: str = "%H:%M:%S") -> str:
    return UNKNOWN if timestamp is None else f"{timestamp.astimezone(context['zone']):{time_format}}"


@pass_context
def format_local_datetime(context: Context, timestamp: datetime | None, time_format: str = "%H:%M") -> str:
    """Format `timestamp` with `time_format`, preceded by "Today" or its date. A distant date includes the year."""
    if timestamp is None:
        return UNKNOWN
    local_time, today = timestamp.astimezone(context["zone"]), clock.to_date(clock.now_ms(), context["zone"])
    year_suffix = "" if abs((today - local_time.date()).days) < 300 else f" {local_time.year}"
    date_text = "Today" if local_time.date() == today else f"{local_time.day} {local_time:%b}{year_suffix}"
    return f"{date_text} {local_time:{time_format}}"


def format_code_spans(text: str) -> Markup:
    """Return `text` as HTML, with each span between backticks in a `code` element."""
    spans = enumerate(text.split("`"))
    return Markup().join(Markup("<code>{}</code>").format(span) if index % 2 else span for index, span in spans)


FILTERS: dict[str, Callable[..., object]] = {
    "escape_control_characters": escape_control_characters,
    "extract_first_argument": extract_first_argument,
    "format_code_spans": format_code_spans,
    "format_count": format_count,
    "format_date": format_date,
    "format_datetime": format_local_datetime,
    "format_duration": format_duration,
    "format_integer": format_integer,
    "format_minutes": format_minutes,
    "format_percent": format_percent,
    "format_precise_usd": format_precise_usd,
    "format_quantity": format_quantity,
    "format_time": format_local_time,
    "format_usd": format_usd,
    "get_basename": get_basename,
    "highlight_matches": highlight_matches,
    "mark_terms": mark_terms,
    "parse_arguments": parse_arguments,
    "render_inline_code": render_inline_code,
    "sanitize_text": sanitize_text,
}
