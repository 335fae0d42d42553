"""The `agentobs calls` command."""

import sys

import click

from agentobs._util.formatting import UNKNOWN, format_quantity
from agentobs.cli.options import add_filter_options, add_page_options, json_option, sync_option
from agentobs.cli.output import format_time, print_json_document, print_line, print_table
from agentobs.cli.usage import print_empty_result
lazy from agentobs import reports
lazy from agentobs.events import Status
lazy from agentobs.reports import Filter
lazy from agentobs.reports.replay_report import extract_main_argument

_CALL_STATUSES = "success", "error", "blocked", "declined", "pending"


@click.command("calls")
@click.option("--status", type=click.Choice(_CALL_STATUSES, case_sensitive=False), help="Only calls with this status.")
@click.option("--tool", help="Only this tool, by its exact name.")
@add_page_options(50)
@add_filter_options(7)
@json_option
@sync_option
def list_calls(
    status: Status | None,
    tool: str | None,
    max_rows: int,
    offset: int,
    report_filter: Filter,
    as_json: bool,
    should_sync: bool,
) -> None:
    """List individual tool calls, newest first.

    Example: agentobs calls --status error --since 2h
    """
    report = reports.calls(
        report_filter, status=status, tool=tool, limit=max_rows or sys.maxsize, offset=offset, sync=should_sync
    )
    if as_json:
        return print_json_document(report)
    if not report.total:
        return print_empty_result("tool calls were", report.days)
    rows = (
        [
            *(format_time(row.at, report_filter.zone), row.agent, row.status),
            UNKNOWN if row.duration_ms is None else f"{row.duration_ms / 1000:,.1f}s",
            f"{row.name} {extract_main_argument(row.input or '')}",
        ]
        for row in report.calls
    )
    print_table(["Time", "Agent", "Status", "Duration", "Call"], rows, right_aligned={0, 3})
    print_line()
    return print_line(f"{len(report.calls):,} of {format_quantity(report.total, 'call')}.")
