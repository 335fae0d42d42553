"""Execution of any command as a coarse session, with its start time, directory, duration and exit code."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
lazy import shlex
lazy import shutil
lazy import subprocess

from agentobs._util import clock
from agentobs.errors import ConfigError
from agentobs.events import SessionInfo
from agentobs.ingest.event_files import GENERIC_AGENT, normalize_agent_name
from agentobs.redaction import redact
from agentobs.store.location import LedgerLike
from agentobs.store.mapping import RowMapper
lazy from agentobs.store.ledger import open_ledger
lazy from agentobs.store.write_buffer import WriteBuffer

_LEDGER_TIMEOUT_SECONDS = 1.0
_KEYBOARD_SIGNALS = ("SIGINT", "SIGQUIT", "SIGBREAK")
_FORWARDED_SIGNALS = (*_KEYBOARD_SIGNALS, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def run_command(command: Sequence[str], *, agent: str = GENERIC_AGENT, ledger: LedgerLike | None = None) -> int:
    """Run a program with this process's terminal, files and signals, and record it as a session.

    A ledger error is logged and does not affect the program.

    Args:
        command: The program and its arguments.
        agent: The agent name to record the session under.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.

    Returns:
        The exit code or, as in `subprocess`, the negated number of the signal that killed the program.

    Raises:
        OSError: If the program cannot be started.
    """
    if isinstance(command, str) or not command:
        raise ConfigError("command must be a non-empty sequence of a program and its arguments, not a string")
    session_id, started_ms = os.urandom(16).hex(), clock.now_ms()
    program = shutil.which(command[0]) if os.name == "nt" else None  # finds `npm.cmd` for `npm`
    with _forward_signals() as set_receiver:
        child = subprocess.Popen([program or command[0], *command[1:]], close_fds=False)
        set_receiver(child.send_signal)
        # Record the start in a thread, so that a slow ledger does not delay the measured end time.
        start_recorder = threading.Thread(
            target=_record_session, args=(agent, session_id, command, started_ms, None, ledger)
        )
        start_recorder.start()
        exit_code, ended_ms = child.wait(), clock.now_ms()
        start_recorder.join()
        _record_session(agent, session_id, command, ended_ms, exit_code if exit_code >= 0 else 128 - exit_code, ledger)
    return exit_code


def _record_session(
    agent: str,
    session_id: str,
    command: Sequence[str],
    timestamp_ms: int,
    exit_code: int | None,
    ledger: LedgerLike | None,
) -> None:
    try:
        session_info = SessionInfo(
            session=session_id, at=clock.from_ms(timestamp_ms), fidelity="coarse", exit_code=exit_code
        )
        session_info.title = shlex.join(redact(list(command)))
        with contextlib.suppress(OSError):  # the working directory was deleted
            session_info.cwd = os.getcwd()
        mapper = RowMapper(normalize_agent_name(agent))
        mapper.add_events(session_info)
        with contextlib.closing(WriteBuffer(open_ledger(ledger))) as write_buffer:
            write_buffer.write_batch(mapper.build_batch(), _LEDGER_TIMEOUT_SECONDS)
    except Exception as error:
        logging.getLogger("agentobs").warning("This run was not recorded: %s", redact(str(error)))


@contextlib.contextmanager
def _forward_signals() -> Iterator[Callable[[Callable[[int], None]], None]]:
    """Yield a function that sets the receiver of forwarded signals. Earlier signals are queued until it is called."""
    receivers: list[Callable[[int], None]] = []
    pending_signals: list[int] = []

    def handle_signal(signal_number: int, _: object) -> None:
        if not receivers:
            pending_signals.append(signal_number)
        elif not (signal.Signals(signal_number).name in _KEYBOARD_SIGNALS and _is_terminal_foreground()):
            # The terminal sends keyboard signals to the whole foreground process group, so those are not forwarded.
            receivers[0](signal_number)

    def set_receiver(receiver: Callable[[int], None]) -> None:
        receivers.append(receiver)
        for signal_number in pending_signals:
            receiver(signal_number)

    with contextlib.ExitStack() as exit_stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (getattr(signal, name) for name in _FORWARDED_SIGNALS if hasattr(signal, name)):
                # An ignored signal, as under nohup, stays ignored so that the child inherits that.
                if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                    exit_stack.callback(signal.signal, signal_number, signal.signal(signal_number, handle_signal))
        yield set_receiver


def _is_terminal_foreground() -> bool:
    if os.name == "nt":
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
