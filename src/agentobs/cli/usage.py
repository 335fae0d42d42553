"""The `agentobs usage` command, and output helpers shared by the report commands."""

from collections.abc import Mapping

import click

from agentobs._util.formatting import format_cost, format_count, format_quantity
from agentobs.cli.options import FilterArguments, add_raw_filter_options, json_option, print_report, sync_option
from agentobs.cli.output import BAR_HEADING, format_bar, print_line, print_paragraph, print_table
lazy from agentobs.reports import Report, Totals, UsageReport


class _GroupingChoice(click.Choice[str]):
    """A choice that also accepts `label:` followed by any name, whose letter case is preserved."""

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        keyword, _, label_name = value.partition(":")
        return (
            f"label:{label_name}" if keyword.lower() == "label" and label_name else super().convert(value, param, ctx)
        )


grouping_type = _GroupingChoice(
    ["day", "week", "month", "project", "model", "agent", "label:NAME"], case_sensitive=False
)


@click.command("usage")
@click.option(
    "-b",
    "--by",
    "grouping",
    type=grouping_type,
    default="day",
    show_default=True,
)
@add_raw_filter_options()
@json_option
@sync_option
def show_usage(grouping: str, filter_arguments: FilterArguments, as_json: bool, should_sync: bool) -> None:
    """Show tokens and cost by day, week, month, project, model, agent or label.

    Example: agentobs usage --by label:customer --label plan=pro --days 7
    """
    print_report("usage", print_usage_report, filter_arguments, should_sync, as_json, by=grouping)


def print_usage_report(report: UsageReport) -> None:
    if not report.rows:
        return print_empty_result("usage was", report.days)
    max_cost_usd = max(row.cost_usd or 0 for row in report.rows)
    print_table(
        [
            report.by.removeprefix("label:").capitalize(),
            "Sessions",
            "Input",
            "Output",
            "Cache rd",
            "Cache wr",
            "Cost",
            BAR_HEADING,
        ],
        ([row.key, *_format_usage_cells(row), format_bar(row.cost_usd or 0, max_cost_usd, 8)] for row in report.rows),
        right_aligned=range(1, 7),
        footer=["Total", *_format_usage_cells(report.total), ""],
    )
    return print_cost_summary(report, report.total)


def print_empty_result(subject: str, period_days: int | None) -> None:
    print_line(
        f"No {subject} found"
        + (f" in the last {format_quantity(period_days, 'day')}. Try --all." if period_days else ".")
    )


def format_period(period_days: int | None) -> str:
    """Return the suffix that states a range of `period_days`, because commands have different default ranges."""
    return "" if period_days is None else ", today" if period_days == 1 else f", in the last {period_days:,} days"


def print_cost_summary(report: Report, totals: Totals) -> None:
    """Print the cost in `totals`, with the pricing basis of `report` and the usage that the cost excludes."""
    print_line()
    pricing_basis = "" if totals.cost_usd is None else " at list prices"
    print_line(f"{report.cost_label}: {format_total_cost(totals)}{pricing_basis}{format_period(report.days)}.")
    print_subscriptions(report.subscriptions)
    if totals.unpriced_models:
        unpriced_names = ", ".join(totals.unpriced_models)
        print_paragraph(f"+ Excludes models with no price: {unpriced_names}. See `agentobs pricing set`.", "yellow")
    if totals.floor_requests:
        print_line(
            f"{format_quantity(totals.floor_requests, 'request')}: the agent logged only a lower bound.",
            "dim",
        )
    if totals.estimated_requests:
        print_line(f"{format_quantity(totals.estimated_requests, 'request')}: estimated.", "dim")
    if totals.unrecorded_requests:
        print_line(f"{format_quantity(totals.unrecorded_requests, 'request')}: the agent recorded no tokens.", "dim")


def print_subscriptions(plans: Mapping[str, str]) -> None:
    for agent, plan in plans.items():
        print_paragraph(f"{agent} is on {plan}, a flat fee: its dollars are API-equivalent usage, not a bill.", "dim")


def format_total_cost(row: Totals) -> str:
    """Format the cost of `row`, with a plus sign if it excludes unpriced usage."""
    return format_cost(row.cost_usd, row.unpriced_models)


def _format_usage_cells(row: Totals) -> list[str]:
    token_counts = row.input_tokens, row.output_tokens, row.cache_read_tokens, row.cache_write_tokens
    return [f"{row.sessions:,}", *map(format_count, token_counts), format_total_cost(row)]
