"""The `agentobs` command line, which parses options, calls the library and prints the result."""

import atexit
import gc
import io
import os
import sys
lazy from importlib.util import find_spec

from agentobs.hooks import DAEMON_REPORTS
lazy from agentobs._util.extras import build_install_hint
lazy from agentobs.cli.app import app as root_command  # the name `app` is bound to the submodule
lazy from agentobs.hooks.daemon import report_client

_LONG_RUNNING_COMMANDS = ("daemon", "dashboard", "mcp", "run", "serve", "sync", "watch")


def main() -> None:
    """Run the `agentobs` command with the arguments in `sys.argv`."""
    if not (find_spec("click") and find_spec("rich")):
        sys.exit(f"The agentobs command needs the `cli` extra. {build_install_hint('cli')}")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe uses a code page that lacks most characters
        sys.stdout.reconfigure(errors="backslashreplace")
    command_name, exit_codes = "".join(sys.argv[1:2]), list[int]()
    # Transcript imports and reports create few reference cycles, so collect rarely.
    gc.set_threshold(100_000 if command_name in _LONG_RUNNING_COMMANDS else 700_000)
    atexit.register(_exit_without_teardown, exit_codes)  # registered first, so that it runs last
    if command_name in DAEMON_REPORTS:
        report_client.request_prefetch()  # the daemon scans files while this process imports click

    try:
        root_command(prog_name="agentobs")
    except SystemExit as exit_request:
        exit_codes += [exit_request.code] if isinstance(exit_request.code, int) else []
        raise


def _exit_without_teardown(exit_codes: list[int]) -> None:
    """Flush output and exit with the code in `exit_codes`, skipping module teardown.

    All resources are closed by now, and teardown would add about 10% to the run time of a short command.
    """
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except OSError, ValueError, AttributeError:  # normal interpreter shutdown reports the error
        return
    if exit_codes:
        os._exit(exit_codes[0])
