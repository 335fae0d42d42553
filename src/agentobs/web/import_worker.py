"""Background import and indexing of transcripts while a dashboard page is open.

A subprocess runs this module. A thread would compete with each request for the GIL at every row that the request
reads. Between import rounds, the subprocess blocks on its standard input.
"""

import contextlib
import logging.handlers
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal

import attrs
import msgspec

from agentobs.errors import AgentobsError
from agentobs.redaction import redact
lazy from agentobs import ingest, search

type ImportPhase = Literal["idle", "checking", "importing", "indexing"]

_IMPORT_INTERVAL_SECONDS = 2  # The minimum pause between rounds.
_RESTART_DELAY_SECONDS = 30  # The pause before a subprocess that exited is restarted.
_SHUTDOWN_TIMEOUT_SECONDS = 2  # The time between SIGTERM and SIGKILL.
_PROGRESS_DELAY_SECONDS = 0.3  # A shorter round reports no progress.


@attrs.frozen
class ImportProgress:
    """Progress of the current import round, as reported by `/api/status`.

    `done` and `total` are in bytes. `problems` lists the errors of the last round, and `failed` is true if it aborted.
    """

    phase: ImportPhase = "idle"
    done: int = 0
    total: int = 0
    problems: tuple[str, ...] = ()
    failed: bool = False


class ImportWorker:
    """Controller of the subprocess that imports and indexes transcripts."""

    def __init__(self) -> None:
        self.progress = ImportProgress()
        self.round_count = 0
        self.imported_at: datetime | None = None  # The start time of the last completed import.
        self._process: subprocess.Popen[bytes] | None = None
        self._reader_thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._round_started_at, self._next_round_time = datetime.now(UTC), 0.0
        self._is_closed = False

    def trigger_import(self) -> None:
        """Start an import round without blocking, unless one is running or has just ended."""
        with self._lock:
            if self._is_closed or self.progress.phase != "idle" or time.monotonic() < self._next_round_time:
                return
            self.progress = ImportProgress("checking", problems=self.progress.problems)
            self._round_started_at = datetime.now(UTC)
            if self._process is None:
                command = [sys.executable, "-P", "-m", __name__]
                self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
                self._reader_thread = threading.Thread(target=self._read_progress, args=(self._process,), daemon=True)
                self._reader_thread.start()
            assert self._process.stdin
            with contextlib.suppress(OSError, ValueError):  # `_read_progress` reports a subprocess that exited.
                self._process.stdin.write(b"\n")

    def close(self) -> None:
        """Terminate the subprocess, and kill it if it has not exited after `_SHUTDOWN_TIMEOUT_SECONDS`."""
        with self._lock:
            self._is_closed, process = True, self._process
        if process and self._reader_thread:
            process.terminate()
            self._reader_thread.join(_SHUTDOWN_TIMEOUT_SECONDS)
            process.kill()  # `SystemExit` from a signal handler can be swallowed; the ledger is crash-safe.
            self._reader_thread.join()

    def _read_progress(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        with process:
            for line in process.stdout:
                with self._lock:
                    self.progress = msgspec.json.decode(line, type=ImportProgress)
                    if self.progress.phase in ("indexing", "idle") and not self.progress.failed:
                        self.imported_at = self._round_started_at
                    if self.progress.phase == "idle":
                        self.round_count += 1
                        self._next_round_time = time.monotonic() + _IMPORT_INTERVAL_SECONDS
        with self._lock:
            self._process, self._next_round_time = None, time.monotonic() + _RESTART_DELAY_SECONDS
            self.progress = ImportProgress(
                problems=("The background import stopped. Run `agentobs import` to see the error.",), failed=True
            )


def _run_import_round(report_progress: Callable[[ImportProgress], None]) -> ImportProgress:
    start_time = time.monotonic()

    def create_progress_callback(phase: ImportPhase) -> Callable[[int, int], None]:
        return lambda processed_bytes, total_bytes: (
            report_progress(ImportProgress(phase, processed_bytes, total_bytes))
            if time.monotonic() - start_time > _PROGRESS_DELAY_SECONDS
            else None
        )

    logger, log_handler = logging.getLogger("agentobs"), logging.handlers.BufferingHandler(1000)
    logger.handlers = [log_handler]
    import_errors: list[object] = []
    has_failed = False
    try:
        import_errors += ingest.import_history(progress=create_progress_callback("importing")).problems
        search.update_index(progress=create_progress_callback("indexing"), wait=False)
    except (AgentobsError, OSError) as error:
        import_errors, has_failed = [error, *import_errors], True
    import_errors += (record.getMessage() for record in log_handler.buffer)
    return ImportProgress(
        problems=tuple(dict.fromkeys(redact(str(import_error)) for import_error in import_errors))[:3],
        failed=has_failed,
    )


def _run_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server handles Ctrl-C and then terminates this process.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # Exit normally, which also stops the import's worker pool.
    if hasattr(os, "nice"):
        os.nice(10)
    output_stream, sys.stdout = sys.stdout.buffer, sys.stderr

    def write_progress(progress: ImportProgress) -> None:
        output_stream.write(msgspec.json.encode(progress) + b"\n")
        output_stream.flush()

    with contextlib.suppress(BrokenPipeError):
        for _ in sys.stdin.buffer:
            write_progress(_run_import_round(write_progress))


if __name__ == "__main__":
    _run_worker()
