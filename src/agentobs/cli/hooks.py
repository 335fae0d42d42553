"""The `agentobs hook`, `statusline` and `daemon` commands."""

import sys
import time

import click

from agentobs._util.formatting import format_quantity
from agentobs.cli.output import print_line
lazy from agentobs.hooks import fallback, handler
lazy from agentobs.hooks.daemon import control
lazy from agentobs.hooks.daemon.server import run_daemon
lazy from agentobs.hooks.statusline import parse_segment_names


@click.command("hook")
@click.argument("agent")
@click.argument("event", default="")
def handle_hook(agent: str, event: str) -> None:
    """Handle one hook call of AGENT, read from standard input. EVENT defaults to the one in the payload.

    `agentobs init` installs a faster command that gives the same replies.
    """
    payload = sys.stdin.buffer.read(handler.MAX_PAYLOAD_BYTES + 1)
    fallback.handle_hook(agent, event, payload, lambda reply: click.echo(reply, nl=False))


@click.command("statusline")
@click.option(
    "--show", "segment_list", default="limit,budget,cost,context", show_default=True, help="The segments to print."
)
def print_status_line(segment_list: str) -> None:
    """Print one line for Claude Code's status bar, from the payload on standard input."""
    event = f"{handler.STATUS_LINE_EVENT}={','.join(parse_segment_names(segment_list))}"
    payload = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(handler.MAX_PAYLOAD_BYTES + 1)
    fallback.handle_hook("claude", event, payload, lambda reply: click.echo(reply, nl=False))


@click.group("daemon", invoke_without_command=True)
@click.option(
    "--idle",
    "idle_minutes",
    type=click.FloatRange(0, 10**6, min_open=True),
    default=60,
    help="Exit after N idle minutes.",
)
@click.option("--quiet", "is_quiet", is_flag=True, help="Print nothing.")
@click.pass_context
def manage_daemon(context: click.Context, idle_minutes: float, is_quiet: bool) -> None:
    """Run the hook daemon in the foreground. Hooks start one automatically."""
    if context.invoked_subcommand is None:
        run_daemon(
            idle_minutes,
            on_ready=lambda path: None if is_quiet else print_line(f"Listening on {path}. Ctrl-C stops it."),
        )


@manage_daemon.command("status")
def show_daemon_status() -> None:
    """Show whether a daemon is running. Exits with 1 if none responds."""
    daemons = control.list_daemons()
    for daemon_status in daemons:
        start_time = time.strftime("%Y-%m-%d %H:%M", time.localtime(daemon_status.start_time))
        call_count_text = format_quantity(daemon_status.hook_call_count, "call")
        message = f"Running as process {daemon_status.pid} since {start_time}; {call_count_text} handled."
        print_line(message if daemon_status.pid else "A daemon does not respond. The next hook replaces it.")
    if not daemons:
        print_line("Not running. The next hook starts it.")
    if not any(daemon_status.pid for daemon_status in daemons):
        raise SystemExit(1)


@manage_daemon.command("stop")
def stop_daemon() -> None:
    """Stop the daemon. The next hook starts another."""
    print_line("Stopped." if control.stop_daemons() else "Not running.")
