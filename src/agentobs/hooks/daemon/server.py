"""Background server for hooks and reports. It runs the same handler as the fallback, and replies before it writes.

A request is a request type followed by that type's fields, separated by NUL bytes; a reply ends with a NUL byte.
Closing the connection without a reply tells the client to do the work in its own process. No request type may approve a
call or change a setting.
"""

import contextlib
import gc
import json
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
lazy import ctypes
lazy import resource

from agentobs import adapters, policy
from agentobs._util import paths
from agentobs._util.files import get_file_version
from agentobs.errors import ConfigError
from agentobs.hooks import client, dialects, handler, ledger_updates, relay
from agentobs.hooks.daemon import control
from agentobs.hooks.dialects import HookRequest
from agentobs.store.location import Location
lazy from agentobs import approvals
lazy from agentobs.budget import service as budget_service
lazy from agentobs.hooks import statusline
lazy from agentobs.hooks.daemon import report_server
lazy from agentobs.ingest import workers as import_workers
lazy from agentobs.store.ledger import close_all_ledgers, open_ledger
lazy from agentobs.store.stored_text import apply_current_rules

DEFAULT_IDLE_MINUTES = 60.0

type ReplySender = Callable[[bytes], None]

_HOOK_TIMEOUT_SECONDS = relay.DAEMON_TIMEOUT_SECONDS - 1
_MAX_RESIDENT_BYTES = 100 * 2**20
_MAX_REQUEST_BYTES = handler.MAX_PAYLOAD_BYTES + 2**16


def run_daemon(
    idle_minutes: float = DEFAULT_IDLE_MINUTES,
    *,
    data_directory: Path | None = None,
    startup_lock_fd: int | None = None,
    on_ready: Callable[[Path], None] = lambda socket_path: None,
) -> None:
    """Serve requests until the daemon is stopped, outdated, or idle for `idle_minutes`.

    This changes the process's working directory and signal handlers. `startup_lock_fd` is the descriptor from
    `control.acquire_startup_lock`, if the caller holds it. `on_ready` receives the socket path once it is listening.
    """
    if not control.is_daemon_supported():
        raise ConfigError("the daemon is not supported on Windows", fix="Hooks work without it.")
    socket_path = control.get_socket_path(data_directory or paths.get_data_directory())
    if startup_lock_fd is None:
        if (startup_lock_fd := control.acquire_startup_lock(socket_path)) is None:
            raise ConfigError("the daemon is already starting")
        with contextlib.suppress(OSError):
            control.send_request(socket_path, b"status")
            os.close(startup_lock_fd)
            raise ConfigError("the daemon is already running", fix="Stop it with `agentobs daemon stop`.")
    try:
        daemon = Daemon(socket_path)
    finally:
        os.close(startup_lock_fd)
        threading.Thread(target=ledger_updates.flush_spool, args=[Location.get_default()]).start()
    on_ready(socket_path)
    if not (location := Location.get_default()).is_new():
        threading.Thread(target=lambda: apply_current_rules(open_ledger(location)), daemon=True).start()
    daemon.serve_until_idle(idle_minutes * 60)


class Daemon:
    """Unix socket server that handles each request in a separate thread."""

    def __init__(self, socket_path: Path) -> None:
        self.handlers_by_type: dict[bytes, Callable[[bytes, ReplySender], None]] = {
            b"greet": self._handle_prefetch,
            b"hook": self._handle_hook,
            b"report": self._handle_report,
            b"settle": self._handle_flush,
            b"status": self._handle_status,
        }
        self._socket_path, self._start_time, self._hook_call_count = socket_path, time.time(), 0
        self._client_version = get_file_version(client.__file__)
        self._location = Location.get_default()
        self._ledger_inode = _get_inode(self._location.database_path)
        _preload_modules()
        module_files = (
            getattr(module, "__file__", None) for name, module in sys.modules.items() if name[:8] == "agentobs"
        )
        self._module_versions = {file: get_file_version(file) for file in module_files if file}
        os.chdir(socket_path.parent)
        socket_path.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(socket_path.name)
        socket_path.chmod(0o600)
        self._listener.listen(128)
        self._socket_inode = _get_inode(socket_path)
        self._workers: list[threading.Thread] = []
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(signal_number, self._close_listener)

    def serve_until_idle(self, idle_timeout_seconds: float) -> None:
        self._listener.settimeout(idle_timeout_seconds)
        with contextlib.suppress(OSError), self._listener:
            while True:
                connection, _ = self._listener.accept()
                worker = threading.Thread(target=self._handle_connection, args=[connection], daemon=True)
                worker.start()
                self._workers = [*filter(threading.Thread.is_alive, self._workers), worker]
        deadline = time.monotonic() + 5
        for worker in self._workers:
            worker.join(max(deadline - time.monotonic(), 0))

        close_all_ledgers()
        if _get_inode(self._socket_path) == self._socket_inode:
            self._socket_path.unlink(missing_ok=True)

    def _close_listener(self, *signal_and_frame: object) -> None:
        self._listener.close()

    def _handle_connection(self, connection: socket.socket) -> None:
        def send_reply(reply: bytes) -> None:
            # This raises if the client has timed out, so the call is recorded by exactly one process.
            connection.sendall(reply + b"\0")
            connection.close()

        with contextlib.suppress(OSError), connection:
            connection.settimeout(relay.DAEMON_TIMEOUT_SECONDS)
            with connection.makefile("rb") as stream:
                request_type, _, body = stream.read(_MAX_REQUEST_BYTES).partition(b"\0")
            if request_type in self.handlers_by_type and (request_type == b"status" or self._is_current()):
                self.handlers_by_type[request_type](body, send_reply)
        if not self._is_current() or self._has_modified_modules():
            _request_shutdown()

    def _has_modified_modules(self) -> bool:
        return any(get_file_version(file) != version for file, version in self._module_versions.items())

    def _is_current(self) -> bool:
        """Return false after an upgrade, or after the socket or the ledger file has been replaced."""
        ledger_inode = _get_inode(self._location.database_path)
        self._ledger_inode = self._ledger_inode or ledger_inode
        current_identity = get_file_version(client.__file__), _get_inode(self._socket_path), ledger_inode
        return current_identity == (self._client_version, self._socket_inode, self._ledger_inode)

    def _handle_hook(self, body: bytes, send_reply: ReplySender) -> None:
        *header_fields, payload = body.split(b"\0", 5 + len(relay.FORWARDED_VARIABLES))
        agent, event_name, request_key, pid, cwd, *values = map(os.fsdecode, header_fields)
        variables = dict(zip(map(bytes.decode, relay.FORWARDED_VARIABLES), values, strict=True))
        request_age_ns = time.time_ns() - int(request_key.partition("-")[0], 16)
        if request_age_ns > relay.DAEMON_TIMEOUT_SECONDS * 1e9:  # the client has timed out and handled the call
            return
        self._hook_call_count += 1
        result = handler.handle_request(
            HookRequest(agent, event_name, payload, request_key, int(pid), cwd, variables), _HOOK_TIMEOUT_SECONDS
        )
        if result.is_denial:  # spool the audit row before replying, so that it survives if the daemon is killed
            result.spool_rows()
        send_reply(result.reply)
        result.spool_rows()
        result.finish_writes(None)

    def _handle_prefetch(self, body: bytes, send_reply: ReplySender) -> None:
        report_server.prefetch_pending_files(body, lambda: send_reply(b""))

    def _handle_report(self, body: bytes, send_reply: ReplySender) -> None:
        send_reply(report_server.handle_report_request(body))
        if _get_resident_bytes() > _MAX_RESIDENT_BYTES:
            _release_memory()
        # Python retains much of its freed memory, so exit instead. The next hook call starts a new daemon.
        if _get_resident_bytes() > _MAX_RESIDENT_BYTES:
            _request_shutdown()

    def _handle_flush(self, body: bytes, send_reply: ReplySender) -> None:
        send_reply(b"")
        ledger_updates.flush_spool(self._location)

    def _handle_status(self, body: bytes, send_reply: ReplySender) -> None:
        send_reply(
            json.dumps({"pid": os.getpid(), "started": self._start_time, "served": self._hook_call_count}).encode()
        )


def _request_shutdown() -> None:
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _release_memory() -> None:
    gc.collect()
    with contextlib.suppress(ImportError, AttributeError):  # only glibc provides and needs `malloc_trim`
        ctypes.CDLL(None).malloc_trim(0)


def _get_resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # the peak, in bytes on macOS


def _get_inode(path: Path | None) -> int | None:
    try:
        return path.stat().st_ino if path else None
    except OSError:
        return None


def _preload_modules() -> None:
    """Load the modules that requests need, so that the first request is as fast as later ones."""
    # Evaluating a lazily imported name loads its module.
    _ = approvals, budget_service, import_workers, report_server, statusline
    for agent in dialects.AGENTS:
        dialects.get_dialect(agent)
        adapters.builtin(agent)
    policy.evaluate("Bash", {"command": "cd /; for a in b; do git status | cat; done"}, policy.parse({}), "/")
    gc.freeze()
    sys.setswitchinterval(0.0002)  # a hook call must reacquire the GIL dozens of times during a transcript import
