"""In-process handling of a hook call, used when no daemon replies."""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from agentobs.hooks import database_url, handler, state
from agentobs.hooks.dialects import HookRequest
from agentobs.hooks.relay import FORWARDED_VARIABLES
lazy from agentobs.hooks.daemon import control, server

FALLBACK_TIMEOUT_SECONDS = 8.0  # includes importing the ledger's modules; agents wait for 30 seconds


def handle_hook(agent: str, event_name: str, payload: bytes, write_reply: Callable[[bytes], object]) -> None:
    """Handle one hook call, pass the reply to `write_reply`, then record the call.

    If `event_name` is empty, it is read from `payload`.
    """
    result = _handle_request(agent, event_name, payload, f"{time.time_ns():x}-{os.getpid()}")
    write_reply(result.reply)
    result.spool_rows()
    result.finish_writes(FALLBACK_TIMEOUT_SECONDS)


@contextlib.contextmanager
def _suppress_stderr() -> Iterator[None]:
    """Discard warnings written to stderr, which some agents interpret as a verdict."""
    with open(os.devnull, "w", errors="replace") as devnull, contextlib.redirect_stderr(devnull):
        yield


@_suppress_stderr()
def run_in_process(
    agent: str,
    event_name: str,
    payload: bytes,
    request_key: str,
    cwd: str,
    default_directory: str,
    is_daemon_hung: bool,
    uses_saved_database: bool,
) -> None:
    """Handle the hook call in the thin client's process and exit, leaving ledger writes to a daemon if possible."""
    if cwd:
        with contextlib.suppress(OSError):
            os.chdir(cwd)
    data_directory = Path(os.environ.get("AGENTOBS_HOME") or default_directory).expanduser().absolute()
    if agent == "daemon":
        gc.enable()
        server.run_daemon(data_directory=data_directory, startup_lock_fd=int(event_name))
        return
    if uses_saved_database:
        database_url.apply_saved_url(data_directory, lambda warning: state.defer_notes(agent, [warning]))
    result = _handle_request(agent, event_name, payload, request_key)
    try:
        sys.stdout.buffer.write(result.reply)
        sys.stdout.flush()
        gc.enable()
        result.spool_rows()

        # Without a daemon, allowed calls stay in the spool until the end of the turn or the next report.
        has_no_daemon = not control.ensure_daemon(data_directory, force_restart=is_daemon_hung)
        if result.has_process_local_work or (has_no_daemon and (result.is_denial or state.get_pending_error())):
            result.finish_writes(FALLBACK_TIMEOUT_SECONDS)
    finally:
        # A nonzero code would make the shell command print a second reply. This also abandons an unfinished import.
        os._exit(0)


def _handle_request(agent: str, event_name: str, payload: bytes, request_key: str) -> handler.HookResult:
    variables = {name: os.environ.get(name, "") for name in map(bytes.decode, FORWARDED_VARIABLES)}
    try:
        cwd = os.getcwd()
    except OSError:
        cwd = ""
    return handler.handle_request(
        HookRequest(agent, event_name, payload, request_key, os.getpid(), cwd, variables), FALLBACK_TIMEOUT_SECONDS
    )
