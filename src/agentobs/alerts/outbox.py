"""Queue of undelivered alerts: one owner-only file each, which refers to its target by id and never by URL."""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import attrs
import msgspec

from agentobs._util import clock, paths
from agentobs._util.concurrency import try_lock_file, unlock_file
from agentobs._util.files import ensure_private_directory
from agentobs.alerts.messages import Alert

MAX_QUEUED_ALERTS = 500
ALERT_TTL_MS = 24 * clock.HOUR_MS


@attrs.frozen
class Letter:
    """Queued alert for the target whose id is `target`, which is empty until the worker assigns targets.

    `due` is the Unix time in milliseconds of the next attempt, or `None` after a permanent failure. `problem` is the
    last error.
    """

    alert: Alert
    target: str = ""
    due: int | None = 0
    attempts: int = 0
    unanswered: int = 0
    problem: str | None = None

    @property
    def name(self) -> str:
        """File name that sorts by age and encodes the kind, target and state, so a listing opens no file."""
        state = "failed" if self.due is None else "waiting"
        return f"{self.alert.at:015}.{self.alert.id}.{self.alert.kind}.{self.target or 'all'}.{state}"


def undelivered() -> list[Letter]:
    """Return the alerts that are pending or recently failed, oldest first."""
    outbox = Outbox.get_default()
    return [
        queued_alert
        for filename in outbox.list_files(".waiting", ".failed")
        if (queued_alert := outbox.read_letter(filename))
    ]


@attrs.frozen
class Outbox:
    """Directory of queued alerts, deduplication markers and the worker's lock."""

    directory: Path

    @classmethod
    def get_default(cls) -> Outbox:
        return cls(paths.get_data_directory() / "outbox")

    def list_files(self, *suffixes: str) -> list[str]:
        try:
            return sorted(filename for filename in os.listdir(self.directory) if filename.endswith(suffixes))
        except FileNotFoundError:
            return []

    def read_letter(self, filename: str) -> Letter | None:
        try:
            return msgspec.json.decode((self.directory / filename).read_bytes(), type=Letter)
        except FileNotFoundError, msgspec.DecodeError:  # delivered concurrently, or truncated by a power failure
            self.delete_file(filename)
            return None

    def write_letter(self, queued_alert: Letter) -> None:
        # `write_atomic` is not used, because its fsync would block the agent.
        temporary_file = self._ensure_directory() / f"{queued_alert.name}.tmp"
        temporary_file.touch(0o600)
        temporary_file.write_bytes(msgspec.json.encode(queued_alert))
        temporary_file.replace(self.directory / queued_alert.name)

    def delete_file(self, filename: str) -> None:
        (self.directory / filename).unlink(missing_ok=True)

    def evict_excess(self) -> None:
        """Delete alerts beyond `MAX_QUEUED_ALERTS`: failed before pending, calls before budgets, and oldest first."""
        filenames = self.list_files(".waiting", ".failed")
        filenames.sort(key=lambda filename: (filename.endswith(".waiting"), ".budget_" in filename))
        for filename in filenames[:-MAX_QUEUED_ALERTS]:
            self.delete_file(filename)

    def claim_key(self, *key: object, retention_days: int) -> bool:
        """Return `True` only to the first caller with `key`, in any process, for at least `retention_days`."""
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        marker_file = ensure_private_directory(self._ensure_directory() / "seen") / f"{digest}.{retention_days}"
        try:
            marker_file.touch(0o600, exist_ok=False)
        except FileExistsError:
            return False
        return True

    def delete_expired(self) -> None:
        for pattern in ("seen/*", "*.failed", "*.tmp"):
            for file in self.directory.glob(pattern):
                retention_days = int(file.suffix[1:]) if file.suffix[1:].isdecimal() else 7
                with contextlib.suppress(FileNotFoundError):
                    if time.time() - file.stat().st_mtime > retention_days * 86_400:
                        file.unlink()

    @contextlib.contextmanager
    def try_lock(self) -> Iterator[bool]:
        """Yield whether the worker lock was acquired; the operating system releases it if its holder dies."""
        lock_descriptor = try_lock_file(self.directory / "lock")
        try:
            yield lock_descriptor is not None
        finally:
            if lock_descriptor is not None:
                unlock_file(lock_descriptor)

    def _ensure_directory(self) -> Path:
        ensure_private_directory(self.directory.parent)
        return ensure_private_directory(self.directory)
