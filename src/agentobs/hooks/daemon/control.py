"""Startup, discovery and shutdown of daemon processes."""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple
lazy import subprocess

from agentobs._util import paths
from agentobs._util.files import ensure_private_directory
from agentobs.hooks import client, relay
lazy from agentobs._util.concurrency import try_lock_file

_MAX_SOCKET_PATH_BYTES = 100  # operating systems allow 104 to 108


class DaemonStatus(NamedTuple):
    """Status of one daemon. `pid` is `None` if it does not respond, and `start_time` is in seconds since the epoch."""

    socket_path: Path
    pid: int | None = None
    start_time: float = 0
    hook_call_count: int = 0


def is_daemon_supported() -> bool:
    return sys.platform != "win32"


def get_socket_path(data_directory: Path) -> Path:
    return data_directory / "run" / relay.get_socket_name(dict(os.environb))


def send_request(socket_path: Path, request: bytes, timeout_seconds: float = 1.0) -> bytes:
    """Send `request` to the daemon at `socket_path` and return its reply.

    Raises `OSError` if there is no reply within `timeout_seconds`.
    """
    if len(bytes(socket_path)) <= _MAX_SOCKET_PATH_BYTES:
        return relay.send_socket_request(bytes(socket_path), request, timeout_seconds)
    with contextlib.chdir(socket_path.parent):
        return relay.send_socket_request(socket_path.name.encode(), request, timeout_seconds)


def acquire_startup_lock(socket_path: Path) -> int | None:
    """Return a locked file descriptor that permits starting the daemon, or `None` if another process holds the lock."""
    ensure_private_directory(socket_path.parent.parent)
    ensure_private_directory(socket_path.parent).chmod(0o700)
    return try_lock_file(socket_path.with_suffix(".lock"))


def ensure_daemon(data_directory: Path, *, force_restart: bool = False) -> bool:
    """Ensure that a daemon for `data_directory` will flush the spool, and return whether one is available.

    `force_restart` abandons the current daemon and starts another.
    """
    if not is_daemon_supported() or os.environ.get("AGENTOBS_NO_DAEMON"):
        return False
    socket_path = get_socket_path(data_directory)
    try:
        if (lock_fd := acquire_startup_lock(socket_path)) is None:
            return True
        try:
            with contextlib.suppress(OSError):
                if not force_restart:
                    return send_request(socket_path, b"settle") == b""
            socket_path.unlink(missing_ok=True)

            command = [sys.executable, "-I", "-S", client.__file__, "daemon", str(lock_fd), str(data_directory)]
            devnull = subprocess.DEVNULL
            subprocess.Popen(
                command, stdin=devnull, stdout=devnull, stderr=devnull, pass_fds=[lock_fd], start_new_session=True
            )
        finally:
            os.close(lock_fd)
    except OSError:
        return False
    return True


def list_daemons() -> list[DaemonStatus]:
    """Return the status of every daemon in this user's data directory."""
    daemons = []
    for socket_path in sorted((paths.get_data_directory() / "run").glob("*.sock")):
        try:
            status = json.loads(send_request(socket_path, b"status"))
            daemons.append(DaemonStatus(socket_path, status["pid"], status["started"], status["served"]))
        except TimeoutError:
            daemons.append(DaemonStatus(socket_path))
        except OSError:  # stale socket of a killed daemon
            continue
    return daemons


def stop_daemons() -> list[DaemonStatus]:
    """Stop every daemon after it has flushed its writes, and return their statuses.

    An unresponsive daemon has its socket removed instead.
    """
    deadline = time.monotonic() + 10
    for lock_path in (paths.get_data_directory() / "run").glob("*.lock"):  # a starting daemon has no socket yet
        while (lock_fd := acquire_startup_lock(lock_path)) is None and time.monotonic() < deadline:
            time.sleep(0.02)
        if lock_fd is not None:
            os.close(lock_fd)
    daemons = list_daemons()
    for daemon in daemons:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            os.kill(daemon.pid, signal.SIGTERM) if daemon.pid else daemon.socket_path.unlink()
    while any(daemon.socket_path.exists() for daemon in daemons) and time.monotonic() < deadline:
        time.sleep(0.01)
    return daemons
