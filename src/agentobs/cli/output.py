"""Terminal output: tables that fit the terminal width, plain text when piped, and escaping of control characters."""

import json
import os
import re
import sys
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, tzinfo
from decimal import Decimal
lazy import shutil
lazy import textwrap

import click
lazy from rich.cells import cell_len, set_cell_size
lazy from rich.console import Console

from agentobs._util.formatting import UNKNOWN
lazy from agentobs._util.serialization import build_json_document

BAR_HEADING = ""  # heading of a bar column, which is dropped first when a table does not fit

_CONTROL_CHARACTER_PATTERN = "[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def escape_control_characters(text: str) -> str:
    """Return `text` as one line, with control and bidirectional formatting characters escaped."""
    return text if text.isprintable() else re.sub(_CONTROL_CHARACTER_PATTERN, lambda match: ascii(match[0])[1:-1], text)


def create_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def print_line(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    """Print `text` as one line. `style` lists `bold`, `dim` or a color, and applies only on a terminal."""
    line = escape_control_characters(text)
    is_styled = (sys.stderr if stderr else sys.stdout).isatty() and os.environ.get("TERM") != "dumb"
    for style_name in style.split() if is_styled else ():
        if style_name in ("bold", "dim"):
            line = click.style(line, bold=style_name == "bold" or None, dim=style_name == "dim" or None)
        elif not os.environ.get("NO_COLOR"):
            line = click.style(line, fg=style_name)
    click.echo(line, err=stderr)


def _get_terminal_width() -> int | None:
    if not sys.stdout.isatty():
        return None

    return shutil.get_terminal_size().columns


def print_paragraph(text: str, style: str = "", indent: str = "") -> None:
    """Print `text` like `print_line`, but wrapped at word boundaries on a terminal."""
    line_width = _get_terminal_width() or sys.maxsize
    for line in textwrap.wrap(
        escape_control_characters(text),
        line_width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
    ):
        print_line(line, style)


def print_warning(text: str) -> None:
    print_line(f"Warning: {text}", "yellow", stderr=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2, default=float))


def print_json_document(value: object) -> None:
    """Print `value`, a report or a mapping of sections, as a JSON document with a schema version."""
    print_json(build_json_document(value))


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    right_aligned: Collection[int] = (),
    footer: Sequence[str] | None = None,
    optional_headings: Sequence[str] = (),
) -> None:
    """Print `rows` under `headings`, right-aligning the columns whose indices are in `right_aligned`.

    On a terminal, bar columns and then the columns in `optional_headings` are dropped, and the widest text column is
    truncated, until the table fits. Piped output is never truncated and has no bars.
    """
    escaped_rows = [
        [escape_control_characters(cell) for cell in row] for row in (headings, *rows, *([footer] if footer else []))
    ]
    terminal_width = _get_terminal_width()
    visible_columns = [index for index, heading in enumerate(headings) if terminal_width or heading != BAR_HEADING]
    widths_by_column = {index: max(_get_cell_width(line[index]) for line in escaped_rows) for index in visible_columns}

    def get_excess_width() -> int:
        return (
            sum(widths_by_column.values()) + 2 * (len(widths_by_column) - 1) - terminal_width if terminal_width else 0
        )

    for heading in (BAR_HEADING, *optional_headings):
        if get_excess_width() > 0:
            widths_by_column = {index: width for index, width in widths_by_column.items() if headings[index] != heading}
    text_columns = [index for index in widths_by_column if index not in right_aligned]
    while (
        get_excess_width() > 0
        and text_columns
        and widths_by_column[widest_column := max(text_columns, key=widths_by_column.__getitem__)] > 8
    ):
        widths_by_column[widest_column] -= 1

    def fit_cell(cell: str, index: int) -> str:
        padding = widths_by_column[index] - _get_cell_width(cell)
        if padding < 0:
            return set_cell_size(cell, widths_by_column[index] - 1) + "…"
        return " " * padding + cell if index in right_aligned else cell + " " * padding

    formatted_lines = [
        "  ".join(fit_cell(line[index], index) for index in widths_by_column).rstrip() for line in escaped_rows
    ]
    print_line(formatted_lines[0], "bold")
    if body_lines := formatted_lines[1 : -1 if footer else None]:
        click.echo("\n".join(body_lines))
    if footer:
        print_line(formatted_lines[-1], "bold")


def _get_cell_width(cell: str) -> int:
    if cell.replace(UNKNOWN, "").isascii():
        return len(cell)

    return cell_len(cell)


def format_bar(
    value: float | Decimal, max_value: float | Decimal, bar_width: int = 10, *, fill_character: str = " "
) -> str:
    filled_eighths = round(min(float(value) / float(max_value), 1) * bar_width * 8) if max_value else 0
    return ("█" * (filled_eighths // 8) + " ▏▎▍▌▋▊▉"[filled_eighths % 8].strip()).ljust(bar_width, fill_character)


def format_time(timestamp: datetime, zone: tzinfo | None) -> str:
    """Format `timestamp` in `zone` as day and time or, if it is in another year, as a full date."""
    local_time = timestamp.astimezone(zone)
    return f"{local_time:%m-%d %H:%M}" if local_time.year == datetime.now(zone).year else f"{local_time:%Y-%m-%d}"
