"""The `agentobs stats` and `agentobs digest` commands."""

import functools
from collections.abc import Sequence

import click

from agentobs._util.formatting import format_count, format_quantity
from agentobs.cli.app import enable_warning_output
from agentobs.cli.options import FilterArguments, add_raw_filter_options, json_option, print_report, sync_option
from agentobs.cli.output import BAR_HEADING, format_bar, print_json, print_line, print_paragraph, print_table
from agentobs.cli.usage import format_total_cost, print_cost_summary, print_empty_result
from agentobs.cli.usage_breakdowns import print_activity_table
lazy from agentobs import reports
lazy from agentobs.reports import Digest, StatsReport
lazy from agentobs.reports.documents import build_stats_document
lazy from agentobs.reports.stats_report import ActivityTotals, StatsTotals

_TOP_ROW_COUNT = 5


@click.command("stats")
@click.option("--breakdown", "include_breakdown", is_flag=True, help="Also each model and each day.")
@add_raw_filter_options()
@json_option
@sync_option
def show_stats(include_breakdown: bool, filter_arguments: FilterArguments, as_json: bool, should_sync: bool) -> None:
    """Show totals, with the most active agents, projects and tools.

    Example: agentobs stats --since 7d --breakdown
    """
    if as_json:
        enable_warning_output()
        report = reports.stats(reports.Filter(**filter_arguments), sync=should_sync)
        print_json(build_stats_document(report, filter_arguments["since"]))
    else:
        print_text = functools.partial(_print_stats_report, include_breakdown=include_breakdown)
        print_report("stats", print_text, filter_arguments, should_sync, as_json)


def _print_stats_report(report: StatsReport, include_breakdown: bool) -> None:
    if not report.totals.sessions:
        return print_empty_result("sessions were", report.days)
    _print_totals(report.totals)
    _print_tables(report, include_breakdown)
    return print_cost_summary(report, report.totals)


@click.command("digest")
@add_raw_filter_options(7)
@json_option
@sync_option
def show_digest(filter_arguments: FilterArguments, as_json: bool, should_sync: bool) -> None:
    """Show a short summary of a period, with optimization hints.

    Example: agentobs digest --since 30d
    """
    print_report("digest", _print_digest, filter_arguments, should_sync, as_json)


def _print_digest(report: Digest) -> None:
    if not report.totals.sessions:
        return print_empty_result("sessions were", report.days)
    _print_totals(report.totals)
    top_items = {
        "Projects": [f"{row.name} {format_total_cost(row)}" for row in report.top_projects],
        "Models": [f"{row.key} {format_total_cost(row)}" for row in report.top_models],
        "Tools": [f"{row.name} {row.value:,}" for row in report.top_tools],
        "Most expensive day": [f"{day.key} {format_total_cost(day)}"] if (day := report.busiest_day) else [],
        "Previous period": [format_total_cost(report.previous)] if report.previous else [],
    }
    print_line()
    for label, parts in top_items.items():
        if parts:
            print_paragraph(f"{label}: {', '.join(parts)}")
    if report.hints:
        print_line()
        print_line("Hints", "bold")
    for hint in report.hints:
        print_paragraph(hint.title, "yellow", "  ")
        print_paragraph(hint.advice, "dim", "    ")
    return print_cost_summary(report, report.totals)


def _print_totals(totals: StatsTotals) -> None:
    active_hours, active_minutes = divmod(round(totals.active_ms / 60_000), 60)
    scope_text = f"{format_quantity(totals.projects, 'project')} on {format_quantity(totals.active_days, 'day')}"
    active_time = f"{active_hours:,}h {active_minutes}m" if active_hours else f"{active_minutes} min"
    print_line(f"{format_quantity(totals.sessions, 'session')} in {scope_text}, active for about {active_time}", "bold")
    call_summary = f"{totals.errors:,} failed ({totals.error_rate:.1%}), {totals.blocked:,} blocked"
    message_text = format_quantity(totals.messages, "message")
    print_paragraph(f"{message_text} and {format_quantity(totals.tool_calls, 'tool call')}: {call_summary}")
    token_counts = map(format_count, (totals.tokens_in, totals.output_tokens, totals.cache_read_tokens))
    print_line("Tokens: {} in, {} out, {} read from cache".format(*token_counts))


def _print_tables(report: StatsReport, include_breakdown: bool) -> None:
    rows_by_title: dict[str, Sequence[tuple[str, ActivityTotals]]] = {
        "Agent": [(row.provider, row) for row in report.agents],
        "Project": [(row.name, row) for row in report.projects[:_TOP_ROW_COUNT]],
    }
    for title, named_rows in rows_by_title.items():
        print_line()
        print_activity_table(title, named_rows)
    counts_by_title = {"Tool": report.tools, "Skill": report.skills, "MCP server": report.mcp_servers}
    for title, call_counts in counts_by_title.items():
        if call_counts:
            print_line()
            rows = (
                [row.name, f"{row.value:,}", format_bar(row.value, call_counts[0].value, 20)]
                for row in call_counts[:_TOP_ROW_COUNT]
            )
            print_table([title, "Calls", BAR_HEADING], rows, right_aligned={1})
    for title, spend_rows in (("Model", report.models), ("Day", report.daily)) if include_breakdown else ():
        print_line()
        max_cost_usd = max((row.cost_usd or 0 for row in spend_rows), default=0)
        rows = (
            [
                row.key,
                format_count(row.total_tokens),
                format_total_cost(row),
                format_bar(row.cost_usd or 0, max_cost_usd, 20),
            ]
            for row in spend_rows
        )
        print_table([title, "Tokens", "Cost", BAR_HEADING], rows, right_aligned={1, 2})
    if incomplete_agents := [
        row for row in report.agents if row.caveat and (row.total_tokens is None or row.floor_requests)
    ]:
        print_line()
    for row in incomplete_agents:
        print_paragraph(f"{row.provider}: {row.caveat}", "dim")
