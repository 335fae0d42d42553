"""The `agentobs insights` command."""

import click

from agentobs._util.formatting import format_quantity
from agentobs.cli.options import add_filter_options, json_option, sync_option
from agentobs.cli.outcomes import print_yield_table
from agentobs.cli.output import print_json_document, print_line, print_table
lazy from agentobs import evaluation
lazy from agentobs.reports import Filter


@click.command("insights")
@click.option(
    "-n", "--limit", "max_patterns", type=click.IntRange(1), default=20, show_default=True, help="Patterns to list."
)
@add_filter_options()
@json_option
@sync_option
def show_insights(max_patterns: int, report_filter: Filter, as_json: bool, should_sync: bool) -> None:
    """Show recurring failure patterns, and the outcomes of each skill's sessions. No model is called."""
    report = evaluation.insights(report_filter, limit=max_patterns, sync=should_sync)
    if as_json:
        print_json_document(report)
        return
    rows = [
        [
            pattern.kind.replace("_", " "),
            pattern.subject,
            pattern.text + " (model-labelled)" * pattern.model_labelled,
            f"{pattern.sessions:,}",
            f"{pattern.count:,}",
        ]
        for pattern in report.patterns
    ]
    if rows:
        print_table(["Kind", "Subject", "Description", "Sessions", "Count"], rows, right_aligned=(3, 4))
    else:
        print_line(f"No failure recurred in {format_quantity(report.overall.sessions, 'session')}.")
    if report.total > len(rows):
        print_line(f"{len(rows):,} of {report.total:,} patterns. --limit shows more.", "dim")
    if report.skills:
        print_line()
        print_yield_table("Skill", report.skills, report.overall)
