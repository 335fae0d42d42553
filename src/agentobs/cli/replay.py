"""The `agentobs policy replay` command."""

from pathlib import Path

import click

from agentobs._util.formatting import format_quantity
from agentobs.cli.options import add_filter_options, json_option, sync_option
from agentobs.cli.output import print_json_document, print_line, print_paragraph, print_table
from agentobs.cli.usage import print_empty_result
lazy from agentobs import policy, reports
lazy from agentobs.reports import Filter


@click.command("replay")
@click.option(
    "--policy", "file", type=click.Path(path_type=Path), metavar="FILE", help="Use this, not your policy.json."
)
@click.option(
    "--examples",
    "max_examples",
    type=click.IntRange(0),
    default=3,
    show_default=True,
    help="Calls shown for each rule.",
)
@add_filter_options()
@json_option
@sync_option
def replay_policy(
    file: Path | None, max_examples: int, report_filter: Filter, as_json: bool, should_sync: bool
) -> None:
    """Show what a policy would have stopped in your own history. Nothing is run.

    Example: agentobs policy replay --policy stricter.json --days 90
    """
    report = reports.replay(report_filter, policy.load(file), examples=max_examples, sync=should_sync)
    if as_json:
        return print_json_document(report)
    if not (report.calls or report.pruned):
        return print_empty_result("tool calls were", report.days)
    decision_summary = f"block {report.blocked:,} and hold {report.held:,} for approval"
    print_paragraph(f"Of {format_quantity(report.calls, 'tool call')}, this policy would {decision_summary}.", "bold")
    for rule in report.rules:
        print_line()
        verb = "blocks" if rule.action == "block" else "holds"
        title = (
            f"{rule.rule} {verb} {format_quantity(rule.calls, 'call')} in {format_quantity(rule.sessions, 'session')}"
        )
        rows = (
            [f"  {example.at.astimezone(report_filter.zone):%Y-%m-%d}  {example.tool}  {example.text}"]
            for example in rule.examples
        )
        print_table([title], rows)
    if report.from_summaries:
        print_line()
        missing_summary = f"{format_quantity(report.from_summaries, 'call')} had no transcript"
        print_paragraph(f"{missing_summary}, so the ledger's redacted first 500 characters were evaluated.", "dim")
    if report.unjudged:
        print_line(f"{report.unjudged:,} of those were too truncated to evaluate.", "dim")
    if report.pruned:
        print_line(f"Excluded: {format_quantity(report.pruned, 'pruned call')}.", "dim")
    return None
