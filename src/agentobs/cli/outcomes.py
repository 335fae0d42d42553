"""The `agentobs outcomes` command."""

from collections.abc import Sequence

import click

from agentobs._util.formatting import UNKNOWN, format_cost, format_quantity, format_usd
from agentobs.cli.options import add_filter_options, json_option, sync_option
from agentobs.cli.output import print_json_document, print_line, print_table
lazy from agentobs.outcomes import OutcomesReport, Scored, Yield, report, score
lazy from agentobs.outcomes.score_reports import Grouping
lazy from agentobs.reports import Filter

_RESULT_LABELS = {"tested": "tested, committed", "tests_failed": "tests failed"}


@click.command("outcomes")
@click.argument("session", required=False)
@click.option(
    "-b",
    "--by",
    "grouping",
    type=click.Choice(["model", "agent", "project"], case_sensitive=False),
    default="model",
    show_default=True,
)
@click.option(
    "-n", "--limit", "max_sessions", type=click.IntRange(0), default=10, show_default=True, help="Sessions to list."
)
@add_filter_options()
@json_option
@sync_option
def show_outcomes(
    session: str | None, grouping: Grouping, max_sessions: int, report_filter: Filter, as_json: bool, should_sync: bool
) -> None:
    """Score sessions, and show the cost per success. With SESSION, show the evidence for its score."""
    result = (
        score(session, sync=should_sync)
        if session
        else report(report_filter, by=grouping, limit=max_sessions, sync=should_sync)
    )
    if as_json:
        print_json_document(result)
    elif isinstance(result, Scored):
        _print_session_score(result)
    else:
        _print_outcomes_report(result)


def print_yield_table(heading: str, rows: Sequence[Yield], total_row: Yield) -> None:
    """Print the successes and their cost for each of `rows` under `heading`, with `total_row` as the footer."""

    def format_cells(row: Yield) -> list[str]:
        cost_per_success, cost_per_pull_request = (
            format_cost(usd, row.unpriced_models) for usd in (row.cost_per_success_usd, row.cost_per_merged_pr_usd)
        )
        return [
            row.key,
            f"{row.scored:,}",
            _format_score(row.mean_score),
            f"{row.successes:,}",
            cost_per_success,
            f"{row.merged_prs:,}",
            cost_per_pull_request,
        ]

    headings = [heading, "Scored", "Mean", "Successes", "Each", "Merged PRs", "Each"]
    print_table(headings, map(format_cells, rows), right_aligned=range(1, 7), footer=format_cells(total_row))
    if total_row.unpriced_models:
        print_line(f"+ Excludes models with no price: {', '.join(total_row.unpriced_models)}.", "yellow")


def _print_outcomes_report(report: OutcomesReport) -> None:
    if not report.total.sessions:
        print_line(
            f"No session was found in the last {format_quantity(report.days, 'day')}. Try --all."
            if report.days
            else "No session was found."
        )
        return
    if report.sessions:
        rows = (
            [
                scored_session.key.partition(":")[2][:18],
                scored_session.agent,
                scored_session.project or UNKNOWN,
                _format_result(scored_session),
                _format_score(scored_session.outcome.score),
                format_cost(scored_session.cost_usd, scored_session.unpriced_models),
            ]
            for scored_session in report.sessions
        )
        print_table(["Session", "Agent", "Project", "Result", "Score", "Cost"], rows, right_aligned=(4, 5))
        print_line()
    print_yield_table(report.by.capitalize(), report.rows, report.total)
    print_line()
    scored_summary = f"{report.total.scored:,} of {format_quantity(report.total.sessions, 'session')} scored"
    print_line(f"{scored_summary}. {report.cost_label} on them: {format_usd(report.total.cost_usd)} at list prices.")
    print_line("The cost per success includes failed sessions. `agentobs outcomes SESSION` shows the evidence.", "dim")


def _print_session_score(scored_session: Scored) -> None:
    outcome = scored_session.outcome
    print_line(f"{scored_session.key}: {_format_result(scored_session)}", "bold")
    if outcome.score is not None:
        prompt_text = format_quantity(outcome.prompts, "prompt")
        factors_text = f"outcome {outcome.outcome} × efficiency {outcome.efficiency} ({prompt_text})"
        cost_text = format_cost(scored_session.cost_usd, scored_session.unpriced_models)
        print_line(f"Score {_format_score(outcome.score)} = {factors_text}. Cost {cost_text}.")
    for evidence in outcome.evidence:
        print_line(f"  {f'{evidence.at.astimezone():%Y-%m-%d %H:%M}  ' if evidence.at else ''}{evidence.text}")
    if outcome.source == "ledger":
        print_line("  It has no transcript here, so only the ledger's summaries were read.")
    for url in scored_session.pull_requests:
        print_line(f"  Pull request: {url}")


def _format_result(scored_session: Scored) -> str:
    outcome = scored_session.outcome
    return _RESULT_LABELS.get(outcome.result, outcome.result) + (" (live)" if outcome.live else "")


def _format_score(score: float | None) -> str:
    return UNKNOWN if score is None else f"{score:.2f}"
