"""The `agentobs export` command."""

import io
import sys
from pathlib import Path
from typing import cast

import click

from agentobs._util.formatting import format_quantity
from agentobs.cli.options import add_filter_options, sync_option
from agentobs.cli.output import escape_control_characters, print_line
from agentobs.cli.usage import grouping_type
lazy from agentobs import reports
lazy from agentobs.reports import Filter
lazy from agentobs.reports.exporter import Format, Table

_TABLE_NAMES = "tool-calls", "sessions", "requests", "policy-decisions", "decisions", "invoice"


class _EscapingWriter(io.StringIO):
    """Text stream that writes to stdout with control characters escaped."""

    def write(self, text: str) -> int:
        return sys.stdout.write("\n".join(map(escape_control_characters, text.replace("\r\n", "\n").split("\n"))))


@click.command("export")
@click.option(
    "-f",
    "--format",
    "output_format",
    type=click.Choice(["csv", "json"], case_sensitive=False),
    help="[default: by --out, or csv]",
)
@click.option(
    "-o", "--out", "output_path", type=click.Path(dir_okay=False, path_type=Path), help="[default: standard output]"
)
@click.option(
    "--table",
    "table_option",
    type=click.Choice(_TABLE_NAMES, case_sensitive=False),
    default="tool-calls",
    show_default=True,
)
@click.option(
    "-b",
    "--by",
    "grouping",
    type=grouping_type,
    default="label:customer",
    show_default=True,
    help="An invoice's accounts.",
)
@add_filter_options(None)
@sync_option
def export_table(
    output_format: Format | None,
    output_path: Path | None,
    table_option: str,
    grouping: str,
    report_filter: Filter,
    should_sync: bool,
) -> None:
    """Write sessions, requests, tool calls, decisions or invoice lines as CSV or JSON.

    Example: agentobs export --table requests --since 30d --out requests.csv
    """
    table_name = cast("Table", "policy-decisions" if table_option == "decisions" else table_option)
    if output_path is None or str(output_path) == "-":
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        reports.export(
            _EscapingWriter() if sys.stdout.isatty() else sys.stdout,
            table_name,
            output_format or "csv",
            report_filter,
            by=grouping,
            sync=should_sync,
        )
    else:
        output_format = output_format or ("json" if output_path.suffix.lower() == ".json" else "csv")
        row_count = reports.export(output_path, table_name, output_format, report_filter, by=grouping, sync=should_sync)
        print_line(f"Wrote {format_quantity(row_count, 'row')} to {output_path}.", stderr=True)
