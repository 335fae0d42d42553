"""The `agentobs projects`, `tools` and `blocks` commands."""

import functools
from collections.abc import Sequence

import click

from agentobs._util import clock
from agentobs._util.formatting import UNKNOWN, format_count, format_quantity
from agentobs.cli.options import FilterArguments, add_raw_filter_options, json_option, print_report, sync_option
from agentobs.cli.output import BAR_HEADING, format_bar, print_line, print_paragraph, print_table
from agentobs.cli.usage import format_period, format_total_cost, print_cost_summary, print_empty_result
lazy from agentobs.reports import BlocksReport, ProjectsReport, ToolsReport, ToolUse
lazy from agentobs.reports.stats_report import ActivityTotals


@click.command("projects")
@add_raw_filter_options(7)
@json_option
@sync_option
def show_projects(filter_arguments: FilterArguments, as_json: bool, should_sync: bool) -> None:
    """Show spend by repository, including its subdirectories and worktrees.

    Example: agentobs projects --since 30d
    """
    print_report("projects", _print_projects_report, filter_arguments, should_sync, as_json)


def _print_projects_report(report: ProjectsReport) -> None:
    if not report.projects:
        return print_empty_result("sessions were", report.days)
    print_activity_table("Project", [(row.name, row) for row in report.projects], report.total)
    return print_cost_summary(report, report.total)


def print_activity_table(
    title: str, named_rows: Sequence[tuple[str, ActivityTotals]], total_row: ActivityTotals | None = None
) -> None:
    def format_cells(row: ActivityTotals) -> list[str]:
        return [
            f"{row.sessions:,}",
            f"{row.tool_calls:,}",
            f"{row.errors:,}",
            format_count(row.total_tokens),
            format_total_cost(row),
        ]

    max_cost_usd = max(row.cost_usd or 0 for _, row in named_rows)
    print_table(
        [title, "Sessions", "Calls", "Failed", "Tokens", "Cost", BAR_HEADING],
        ([name, *format_cells(row), format_bar(row.cost_usd or 0, max_cost_usd)] for name, row in named_rows),
        right_aligned=range(1, 6),
        footer=["Total", *format_cells(total_row), ""] if total_row else None,
    )


@click.command("tools")
@click.option(
    "-n", "--limit", "max_tools", type=click.IntRange(0), default=20, help="Tools in the table; 0 is all. [default: 20]"
)
@click.option(
    "-c",
    "--commands",
    "max_commands",
    type=click.IntRange(0),
    default=5,
    help="Rows under a shell or server. [default: 5]",
)
@add_raw_filter_options()
@json_option
@sync_option
def show_tools(
    max_tools: int, max_commands: int, filter_arguments: FilterArguments, as_json: bool, should_sync: bool
) -> None:
    """Show tool calls, failures and the size of their results.

    Example: agentobs tools --days 7 --commands 10
    """
    print_text = functools.partial(_print_tools_report, max_tools=max_tools, max_commands=max_commands)
    print_report("tools", print_text, filter_arguments, should_sync, as_json, detail=True)


def _print_tools_report(report: ToolsReport, max_tools: int, max_commands: int) -> None:
    if not report.tools:
        return print_empty_result("tool calls were", report.days)

    def format_cells(name: str, row: ToolUse) -> list[str]:
        mean_duration = UNKNOWN if row.mean_ms is None else f"{row.mean_ms / 1000:,.1f}s"
        size_cells = map(format_count, (row.chars, row.largest, row.carried_tokens))
        return [
            name,
            f"{row.calls:,}",
            f"{row.errors:,}",
            mean_duration,
            *size_cells,
            format_bar(row.calls, report.tools[0].calls, 8),
        ]

    rows = []
    for tool in report.tools[: max_tools or None]:
        rows += [
            format_cells(tool.name, tool),
            *(format_cells(f"  {subcommand.name}", subcommand) for subcommand in tool.parts[:max_commands]),
        ]
    headings = ["Tool", "Calls", "Failed", "Mean", "Chars", "Largest", "Carried", BAR_HEADING]
    print_table(headings, rows, right_aligned=range(1, 7), footer=[*format_cells("Total", report.total)[:-1], ""])
    print_line()
    print_line(f"{format_quantity(report.total.calls, 'call')}{format_period(report.days)}.")
    if 0 < max_tools < len(report.tools):
        print_line(f"Showing {max_tools} of {len(report.tools):,} tools. Use --limit 0 for all.", "dim")
    note = (
        f"Carried is the result text that later requests sent again, in tokens of {report.chars_per_token} characters"
    )
    return print_paragraph(f"{note}: an estimate.", "dim")


@click.command("blocks")
@add_raw_filter_options(7)
@json_option
@sync_option
def show_blocks(filter_arguments: FilterArguments, as_json: bool, should_sync: bool) -> None:
    """Show usage in each agent's 5-hour windows.

    Example: agentobs blocks --today --agent claude
    """
    print_text = functools.partial(_print_blocks_report, timezone_name=filter_arguments["timezone"])
    print_report("blocks", print_text, filter_arguments, should_sync, as_json)


def _print_blocks_report(report: BlocksReport, timezone_name: str | None) -> None:
    zone = clock.get_timezone(timezone_name)
    if not report.blocks:
        return print_empty_result("usage was", report.days)
    max_cost_usd = max(block.cost_usd or 0 for block in report.blocks)
    rows = (
        [
            f"{block.starts_at.astimezone(zone):%Y-%m-%d %H:%M}",
            f"{'~' if block.estimated else ' '}{block.ends_at.astimezone(zone):%H:%M}{' open' * block.active}",
            block.agent,
            UNKNOWN if block.reported_percent is None else f"{block.reported_percent:.0f}%",
            *(
                format_count(block.total_tokens),
                format_total_cost(block),
                format_bar(block.cost_usd or 0, max_cost_usd),
            ),
        ]
        for block in report.blocks
    )
    print_table(["Start", "Resets", "Agent", "Vendor", "Tokens", "Cost", BAR_HEADING], rows, right_aligned={3, 4, 5})
    print_cost_summary(report, report.total)
    if any(block.estimated for block in report.blocks):
        print_line("~ Estimated from this machine's usage: the vendor reported no reset time.", "dim")
    return None
