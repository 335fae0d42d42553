"""The `agentobs prs` command."""

import click

from agentobs._util.formatting import format_cost, format_quantity
from agentobs.cli.options import add_filter_options, json_option, sync_option
from agentobs.cli.output import print_json, print_line, print_table, print_warning
lazy from agentobs import outcomes
lazy from agentobs._util import serialization
lazy from agentobs.reports import Filter


@click.command("prs")
@click.argument("action", type=click.Choice(["sync"], case_sensitive=False), required=False, metavar="[sync]")
@add_filter_options()
@json_option
@sync_option
def list_pull_requests(action: str | None, report_filter: Filter, as_json: bool, should_sync: bool) -> None:
    """List sessions' pull requests as last synced. `prs sync` first queries GitHub, with GITHUB_TOKEN or gh's token."""
    sync_result = outcomes.sync_pulls(report_filter, sync=should_sync) if action else None
    report = outcomes.pull_requests(report_filter, sync=should_sync and not sync_result)
    if as_json:
        print_json(serialization.build_json_document(report) | {"synced": serialization.as_json(sync_result)})
    elif report.pull_requests:
        rows = (
            [
                f"{pull_request.repository.partition('/')[2]}#{pull_request.number}",
                pull_request.state,
                pull_request.title or "",
                f"{len(pull_request.sessions):,}",
                format_cost(pull_request.cost_usd, pull_request.unpriced_models),
            ]
            for pull_request in report.pull_requests
        )
        print_table(["Pull request", "State", "Title", "Sessions", "Cost"], rows, right_aligned=(3, 4))
    else:
        print_line("No pull request is linked to these sessions.")
    if not (sync_result or as_json):
        print_line("`agentobs prs sync` fetches updates from GitHub.", "dim")
    elif sync_result:
        print_line(
            f"{format_quantity(sync_result.requests, 'request')} to GitHub, {sync_result.unchanged:,} unchanged.",
            "dim",
            stderr=True,
        )
        for problem in sync_result.problems:
            print_warning(problem)
        if sync_result.stopped:
            raise click.ClickException(sync_result.stopped)
