"""The `agentobs sessions` command."""

import functools

import click

from agentobs._util import clock
from agentobs._util.formatting import UNKNOWN, format_quantity
from agentobs.cli.options import (
    FilterArguments,
    add_page_options,
    add_raw_filter_options,
    json_option,
    print_report,
    sync_option,
)
from agentobs.cli.output import format_time, print_line, print_table
from agentobs.cli.usage import format_total_cost, print_cost_summary, print_empty_result
lazy from agentobs.reports import SessionsReport
lazy from agentobs.reports.sessions_report import Sort

_SORT_KEYS = "recent", "cost", "tokens", "calls", "errors", "health"


@click.command("sessions")
@click.option(
    "-s", "--sort", "sort_key", type=click.Choice(_SORT_KEYS, case_sensitive=False), default="recent", show_default=True
)
@click.option("--reverse", "is_reversed", is_flag=True, help="Reverse the sort order.")
@click.option(
    "--search",
    "search_text",
    metavar="TEXT",
    help="Only sessions with TEXT in their id, title, directory, branch or labels.",
)
@add_page_options(20)
@add_raw_filter_options()
@json_option
@sync_option
def list_sessions(
    sort_key: Sort,
    is_reversed: bool,
    search_text: str | None,
    max_rows: int,
    offset: int,
    filter_arguments: FilterArguments,
    as_json: bool,
    should_sync: bool,
) -> None:
    """List sessions, with their cost and health.

    Example: agentobs sessions --sort cost --limit 5
    """
    options = {
        "sort": sort_key,
        "reverse": is_reversed,
        "limit": max_rows or None,
        "offset": offset,
        "search": search_text,
    }
    print_text = functools.partial(_print_sessions_report, timezone_name=filter_arguments["timezone"])
    print_report("sessions", print_text, filter_arguments, should_sync, as_json, **options)


def _print_sessions_report(report: SessionsReport, timezone_name: str | None) -> None:
    zone = clock.get_timezone(timezone_name)
    if not report.total:
        return print_empty_result("sessions were", report.days)
    rows = (
        [
            *(row.short_id, format_time(row.updated_at, zone), row.agent),
            f"{row.project or UNKNOWN}: {row.title}" if row.title else row.project or UNKNOWN,
            *(f"{row.tool_calls:,}", "*" * row.partial + format_total_cost(row)),
            f"{row.health.score} {row.health.grade}" if row.health else UNKNOWN,
        ]
        for row in report.sessions
    )
    print_table(
        ["Id", "Last used", "Agent", "Project and title", "Calls", "Cost", "Health"], rows, right_aligned={1, 4, 5, 6}
    )
    print_cost_summary(report, report.totals)
    if (shown_count := len(report.sessions)) < report.total:
        print_line(
            f"That is for all {format_quantity(report.total, 'session')}; {shown_count:,} shown. See --limit.", "dim"
        )
    if any(row.partial for row in report.sessions):
        print_line("* Only the part of the session within the range.", "dim")
    return None
