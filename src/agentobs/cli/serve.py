"""The `agentobs serve` command."""

from pathlib import Path

import click

from agentobs.cli.members import database_option
from agentobs.cli.output import print_line
lazy from agentobs import team
lazy from agentobs.web.team_server import TeamServer

_EXISTING_FILE_TYPE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs https.")
@click.option("-p", "--port", type=click.IntRange(0, 65535), default=4400, show_default=True)
@database_option
@click.option("--cert", "certificate_path", type=_EXISTING_FILE_TYPE, help="Serve https with this PEM certificate.")
@click.option(
    "--key", "key_path", type=_EXISTING_FILE_TYPE, help="The certificate's private key, if it is in a separate file."
)
@click.option("--behind-proxy", is_flag=True, help="A proxy in front of this server provides https.")
def run_team_server(
    host: str, port: int, database: str | None, certificate_path: Path | None, key_path: Path | None, behind_proxy: bool
) -> None:
    """Run the team server, a dashboard of the data that members send. It reads none of this machine's history."""
    server = TeamServer(
        host, port, database=database, certificate=certificate_path, key=key_path, behind_proxy=behind_proxy
    )
    print_line(f"Team server: {server.url}", "bold")
    if server.ledger.database_path:
        print_line(f"This is a trial, on {server.ledger}. Give --database to use PostgreSQL.")
    if all(member.revoked_at for member in team.list_members(ledger=server.ledger)):
        print_line(
            "Nobody can sign in yet. Run `agentobs members add NAME` on this machine, for the same database.", "yellow"
        )
    print_line("Ctrl-C stops it.", "dim")
    server.run()
