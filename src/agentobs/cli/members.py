"""The `agentobs members` command group."""

from datetime import datetime

import click

from agentobs._util.formatting import UNKNOWN, format_quantity
from agentobs.cli.options import json_option
from agentobs.cli.output import print_json_document, print_line, print_table
lazy from agentobs import team

database_option = click.option(
    "--database",
    metavar="URL",
    envvar="AGENTOBS_DATABASE_URL",
    show_envvar=True,
    help="The server's PostgreSQL database. Without one, a SQLite ledger for a trial.",
)


@click.group("members")
def manage_members() -> None:
    """Manage the team server's members. Run this on the server."""


@manage_members.command("add")
@click.argument("name")
@database_option
def add_member(name: str, database: str | None) -> None:
    """Print a token for the new or revoked member NAME."""
    print_line(team.add_member(name, ledger=team.server_ledger(database)), "bold")
    print_line(
        "It is shown only once. Use it to sign in to the dashboard and for `agentobs sync --server URL`.", stderr=True
    )


@manage_members.command("list")
@database_option
@json_option
def list_members(database: str | None, as_json: bool) -> None:
    """Show each member, and when they last synced."""
    team_members = team.list_members(ledger=team.server_ledger(database))
    if as_json:
        print_json_document({"members": team_members})
    elif team_members:
        rows = (
            (
                member.name,
                *map(_format_optional_time, (member.added_at, member.synced_at, member.revoked_at)),
                "yes" if member.is_approver else "no",
            )
            for member in team_members
        )
        print_table(["Member", "Added", "Last sync", "Revoked", "Approver"], rows)
    else:
        print_line("There are no members yet. Add one with `agentobs members add NAME`.")


@manage_members.command("revoke")
@click.argument("name")
@database_option
def revoke_member(name: str, database: str | None) -> None:
    """Invalidate the token of member NAME. The data that they sent is kept."""
    team.revoke_member(name, ledger=team.server_ledger(database))
    print_line(f"The token of {name} no longer works.")


@manage_members.command("approver")
@click.argument("name")
@click.option("--remove", "should_remove", is_flag=True, help="Take the role away.")
@database_option
def set_approver(name: str, should_remove: bool, database: str | None) -> None:
    """Let member NAME answer held calls on the server, and print their new approval code."""
    if should_remove:
        team.remove_approver(name, ledger=team.server_ledger(database))
        return print_line(f"{name} can no longer answer held calls.")
    print_line(team.add_approver(name, ledger=team.server_ledger(database)), "bold")
    return print_line("It is shown only once. The Approvals page asks for it, after signing in.", stderr=True)


@manage_members.command("erase")
@click.argument("name")
@click.confirmation_option(prompt="Permanently erase this member's prompts, tool text, diffs, titles and paths?")
@database_option
def erase_member_text(name: str, database: str | None) -> None:
    """Erase all text that member NAME sent. Their usage and scores are kept."""
    row_count = team.erase_member_text(name, ledger=team.server_ledger(database))
    print_line(
        f"Erased the text of {name} from {format_quantity(row_count, 'row')}."
        if row_count
        else f"The server has no text from {name}."
    )


def _format_optional_time(timestamp: datetime | None) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M}" if timestamp else UNKNOWN
