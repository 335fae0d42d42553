"""The `agentobs dashboard` command."""

import signal
import sys
from collections.abc import Mapping

import click

from agentobs.cli.output import print_line
lazy from agentobs.web import Dashboard

no_open_option = click.option("--no-open", is_flag=True, help="Do not open a browser.")
port_option = click.option("-p", "--port", type=click.IntRange(0, 65535), help="[default: 4300, or the next free one]")


@click.command("dashboard")
@port_option
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs a token.")
@click.option("--token", envvar="AGENTOBS_DASHBOARD_TOKEN", show_envvar=True, help="Require this token to sign in.")
@no_open_option
def open_dashboard(port: int | None, host: str, token: str | None, no_open: bool) -> None:
    """Open the dashboard in your browser. It imports new history while a page is open."""
    # The approval code is printed only to a terminal: the agent whose calls are held could read a pipe or a file.
    serve_dashboard(Dashboard(host, port, token=token, approvals=sys.stdout.isatty()), no_open)


def serve_dashboard(server: Dashboard, no_open: bool, browser_environment: Mapping[str, str] | None = None) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # lets the demo delete its temporary directory
    print_line(f"Dashboard: {server.url}", "bold")
    if not server.is_local:
        print_line("Other machines can reach it with that token, over plain HTTP. Keep it off the internet.", "yellow")
    if server.approval_code:
        print_line(f"Approval code: {server.approval_code}  (the page asks for it to approve or deny)")
    else:
        print_line("Approve and deny are off, since this is not a terminal. Use `agentobs approve`.")
    print_line("Ctrl-C stops it.", "dim")
    if not no_open:
        server.open_browser(browser_environment)
    server.run()
