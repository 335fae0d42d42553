"""The `agentobs watch` and `agentobs run` commands, for agents that have no adapter."""

import os
import signal
import sys

import click

from agentobs.cli.import_ import print_import_result, print_import_updates
from agentobs.cli.output import print_line
lazy from agentobs.ingest import follow_events, import_events, run_command
lazy from agentobs.redaction import redact


@click.command("watch")
@click.argument("file", type=click.Path(dir_okay=False))
@click.option("-a", "--agent", default="generic", show_default=True, help="The name for sessions that give none.")
@click.option("--no-follow", is_flag=True, help="Import the current content and exit.")
def watch_event_file(file: str, agent: str, no_follow: bool) -> None:
    """Import a JSON Lines file of events, and follow it as it grows. Running it again adds no duplicates."""
    if no_follow:
        print_import_result(import_events(file, agent=agent))
    else:
        print_import_updates(follow_events(file, agent=agent), f"{file} does not exist yet.")


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("-a", "--agent", default="generic", show_default=True, help="The name to record the session under.")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def record_command(agent: str, command: tuple[str, ...]) -> None:
    """Run COMMAND, and record its duration and exit code. The terminal, signals and exit code pass through.

    \b
    Example:
      agentobs run --agent nightly -- python agent.py --fast
    """
    try:
        exit_code = run_command(command, agent=agent)
    except OSError as error:
        print_line(f"Error: cannot run {redact(command[0])}: {error.strerror}.", stderr=True)
        exit_code = 127 if isinstance(error, FileNotFoundError) else 126
    if exit_code < 0:  # re-raise the signal: a shell breaks out of a loop only if its command was killed
        if -exit_code != signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
        exit_code = 128 - exit_code
    sys.exit(exit_code)
