"""The `agentobs sync` command."""

import os
import sys

import click

from agentobs._util.formatting import format_quantity
from agentobs.cli.options import json_option
from agentobs.cli.output import print_json_document, print_line, print_warning
lazy from agentobs import team
lazy from agentobs.team import Link


@click.command("sync")
@click.option("--server", "server_url", metavar="URL", help="Sync to this server from now on. Asks for your token.")
@click.option(
    "--share",
    "share_options",
    metavar="WHAT",
    multiple=True,
    help="From now on also send: prompts, tools, titles, paths; or none. Other text is removed from the server.",
)
@click.option("--all", "include_all", is_flag=True, help="Send everything again.")
@click.option(
    "--status", "should_show_status", is_flag=True, help="Show the server and what is shared, and send nothing."
)
@click.option("--forget", "should_delete_config", is_flag=True, help="Delete the token and the server's address.")
@json_option
def sync_team_data(
    server_url: str | None,
    share_options: tuple[str, ...],
    include_all: bool,
    should_show_status: bool,
    should_delete_config: bool,
    as_json: bool,
) -> None:
    """Push new usage, scores and insights to the team server. If it is interrupted, run it again.

    The token is read from AGENTOBS_TEAM_TOKEN, a pipe or a hidden prompt.
    """
    if (should_show_status or should_delete_config) and (
        server_url or share_options or include_all or (should_show_status and should_delete_config)
    ):
        raise click.UsageError(
            f"--{'status' if should_show_status else 'forget'} cannot be combined with any option except --json."
        )
    if should_delete_config:
        team.forget_link()
        return (
            print_json_document({"server": None})
            if as_json
            else print_line("Deleted the token and the server's address. Data that was sent stays on the server.")
        )
    team_config = _resolve_team_config(server_url, share_options)
    shared_fields = ", ".join(sorted(team_config.share)) or "no prompts, tool inputs, titles or paths"
    if should_show_status and as_json:
        return print_json_document(
            {"server": team_config.server, "token": team_config.masked_token, "share": team_config.share}
        )
    if should_show_status:
        return print_line(f"Syncs to {team_config.server} with {team_config.masked_token}, sharing {shared_fields}.")
    if share_options and not team.remove_unshared_text(team_config):
        print_warning("Until it is upgraded, the team server keeps text that your other machines shared.")
    push_result = team.sync(team_config, everything=include_all)
    for problem in push_result.problems:
        print_warning(problem)
    if as_json:
        return print_json_document(push_result)
    counts_with_nouns = (
        (push_result.requests, "request"),
        (push_result.tool_calls, "tool call"),
        (push_result.scores, "score"),
    )
    counts_text = ", ".join(format_quantity(row_count, noun) for row_count, noun in counts_with_nouns)
    session_text = format_quantity(push_result.sessions, "session")
    summary = f"Sent {session_text} ({counts_text})" if push_result.sessions else "Nothing new to send"
    return print_line(f"{summary} to {team_config.server} as {push_result.member}, sharing {shared_fields}.")


def _resolve_team_config(server_url: str | None, share_options: tuple[str, ...]) -> Link:
    shared_fields = [
        name
        for option_value in share_options
        for name in option_value.replace(",", " ").split()
        if name.lower() != "none"
    ]
    if server_url:
        team_config = team.Link.of(server_url, _read_token(), shared_fields)
        team.whoami(team_config)
    elif (saved_config := team.saved_link()) is None:
        raise click.ClickException("No team server is set. Run `agentobs sync --server URL`.")
    elif not share_options:
        return saved_config
    else:
        team_config = team.Link.of(saved_config.server, saved_config.token, shared_fields)
    team_config.save()
    return team_config


def _read_token() -> str:
    if token := os.environ.get("AGENTOBS_TEAM_TOKEN"):
        return token
    return str(click.prompt("Token", hide_input=True, err=True)) if sys.stdin.isatty() else sys.stdin.readline()
