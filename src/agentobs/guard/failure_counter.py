"""Counters of consecutive failures of the same tool call in each session, for the loop breaker."""

import contextlib
import time
import zlib
from pathlib import Path

from agentobs._util.files import ensure_private_directory
from agentobs.guard.calls import Call

_MAX_THREADS = 10_000
_EXPIRY_SECONDS = 3600


class FailureCounter:
    """An in-memory failure counter, for a guard that lives as long as its sessions."""

    def __init__(self) -> None:
        self._entries_by_thread: dict[str, tuple[str, int, float]] = {}

    def count_failures(self, call: Call) -> int:
        """Return the number of consecutive recent failures of calls identical to `call`."""
        if not (entry := self._load_entry(_get_thread_key(call))):
            return 0
        fingerprint, failure_count, timestamp_seconds = entry
        return (
            failure_count
            if fingerprint == call.fingerprint and time.time() - timestamp_seconds < _EXPIRY_SECONDS
            else 0
        )

    def record_result(self, call: Call, has_failed: bool) -> None:
        """Increment the failure count of `call` if `has_failed`, and otherwise reset its thread's count."""
        entry = (call.fingerprint, self.count_failures(call) + 1, time.time()) if has_failed else None
        self._store_entry(_get_thread_key(call), entry)

    def _load_entry(self, thread_key: str) -> tuple[str, int, float] | None:
        return self._entries_by_thread.get(thread_key)

    def _store_entry(self, thread_key: str, entry: tuple[str, int, float] | None) -> None:
        self._entries_by_thread.pop(thread_key, None)
        if entry:
            if len(self._entries_by_thread) >= _MAX_THREADS:
                self._entries_by_thread.clear()
            self._entries_by_thread[thread_key] = entry


class FileFailureCounter(FailureCounter):
    """A failure counter with one small file per failing session, because each hook may be a new process."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory / "streaks"

    def _get_path(self, thread_key: str) -> Path:
        return self._directory / f"{zlib.crc32(thread_key.encode(errors='replace')):08x}"

    def _load_entry(self, thread_key: str) -> tuple[str, int, float] | None:
        try:
            fingerprint, failure_count, timestamp_seconds = self._get_path(thread_key).read_text().split()
            return fingerprint, int(failure_count), float(timestamp_seconds)
        except OSError, ValueError:
            return None

    def _store_entry(self, thread_key: str, entry: tuple[str, int, float] | None) -> None:
        with contextlib.suppress(OSError):
            if entry is None:
                return self._get_path(thread_key).unlink()
            for path in ensure_private_directory(self._directory).iterdir():
                if time.time() - path.stat().st_mtime > _EXPIRY_SECONDS:
                    path.unlink()
            self._get_path(thread_key).write_text(" ".join(map(str, entry)))
        return None


def _get_thread_key(call: Call) -> str:
    return f"{call.context.session.key}/{call.thread}"
