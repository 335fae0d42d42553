"""In-memory cache of report results for long-running processes: the dashboard, the team server and the daemon."""

import functools
import threading
import time
from collections.abc import Callable, Hashable
from datetime import datetime
from typing import Any, NamedTuple

import cachetools

from agentobs import pricing
from agentobs._util import clock, paths
from agentobs._util.files import get_file_version
from agentobs.store import team_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike

MAX_CACHE_ENTRIES = 64
SLOW_REPORT_SECONDS = 0.25  # A faster report is recomputed while the caller waits, and is never served stale.

_TTL_SECONDS = 60  # Reports also depend on the current time.
_UNVERSIONED_TTL_SECONDS = 2  # For PostgreSQL, where `Ledger.get_version` returns `None`.


def get_local_version(location: LedgerLike | None = None) -> Hashable:
    """Return a value that changes with the ledger at `location` and pricing.json, and at least once a minute."""
    ledger = open_ledger(location)
    if (ledger_version := ledger.get_version()) is None:
        return ledger.location, time.time() // _UNVERSIONED_TTL_SECONDS
    prices_version = get_file_version(paths.get_config_directory() / "pricing.json")
    return ledger_version, prices_version, time.time() // _TTL_SECONDS


def get_team_version(location: LedgerLike | None = None) -> Hashable:
    """Return a value that changes with the uploads to `location` and the prices, and at least once a minute."""
    with open_ledger(location).begin_read() as transaction:
        return team_queries.get_last_change(transaction), pricing.table(), time.time() // _TTL_SECONDS


def bind_report[T](report: Callable[..., T], *args: Any, **options: Any) -> tuple[Hashable, Callable[[], T]]:
    """Return the cache key of `report(*args, **options)`, and a function that makes that call."""
    return (report, args, *options.items()), functools.partial(report, *args, **options)


class _Result[T](NamedTuple):
    value: T
    version: Hashable  # `None` if the inputs changed during the computation.
    started_at: datetime
    duration_seconds: float
    end_time: float  # On the monotonic clock.

    def has_version(self, version: Hashable) -> bool:
        return version is not None and self.version == version


class _Entry[T]:
    def __init__(self) -> None:
        self.lock = threading.Lock()  # Held while the result is computed.
        self.result: _Result[T] | None = None


class ReportCache:
    """Thread-safe LRU cache of results, each valid while `get_version` returns the same value.

    Concurrent callers with the same key share one computation. Exceptions are not cached.

    Args:
        get_version: A function that returns the version of the reports' inputs, or `None` to disable reuse.
        max_entries: The maximum number of results to retain.
    """

    def __init__(self, get_version: Callable[[], Hashable], max_entries: int = MAX_CACHE_ENTRIES) -> None:
        self._get_version = get_version
        self._entries: cachetools.LRUCache[Hashable, _Entry[Any]] = cachetools.LRUCache(max_entries)
        self._entries_lock = threading.Lock()

    def get_result[T](self, key: Hashable, compute_value: Callable[[], T]) -> T:
        """Return the current result for `key`, calling `compute_value` if none is cached."""
        entry: _Entry[T] = self._get_entry(key)
        with entry.lock:
            return self._refresh_entry(entry, compute_value)

    def get_result_or_stale[T](self, key: Hashable, compute_value: Callable[[], T]) -> tuple[T, datetime | None]:
        """Return the result for `key` and, if it is stale, the time at which its computation started.

        If the last call to `compute_value` took at least `SLOW_REPORT_SECONDS`, its result is returned, then refreshed
        in a background thread. Otherwise this behaves like `get_result`.
        """
        entry: _Entry[T] = self._get_entry(key)
        if (result := entry.result) is None or result.duration_seconds < SLOW_REPORT_SECONDS:
            return self.get_result(key, compute_value), None
        if result.has_version(self._get_version()):
            return result.value, None
        # Spend at most half of the time on refreshing, so that open pages do not starve the members' uploads.
        is_refresh_due = time.monotonic() - result.end_time >= result.duration_seconds
        if is_refresh_due and entry.lock.acquire(blocking=False):
            threading.Thread(target=self._refresh_in_background, args=(entry, compute_value), daemon=True).start()
        return result.value, result.started_at

    def has_result(self, key: Hashable, *, allow_stale: bool = False) -> bool:
        """Return whether a current result, or with `allow_stale` any result, is cached for `key`."""
        with self._entries_lock:
            entry = self._entries.get(key)
        if entry is None or (result := entry.result) is None:
            return False
        return allow_stale or result.has_version(self._get_version())

    def _get_entry(self, key: Hashable) -> _Entry[Any]:
        with self._entries_lock:
            return self._entries.setdefault(key, _Entry())

    def _refresh_entry[T](self, entry: _Entry[T], compute_value: Callable[[], T]) -> T:
        """Return the value of `entry`, calling `compute_value` if it is stale. The caller must hold `entry.lock`."""
        version = self._get_version()
        if entry.result is None or not entry.result.has_version(version):
            started_at, start_time = clock.from_ms(clock.now_ms()), time.monotonic()
            value = compute_value()
            end_time = time.monotonic()
            result_version = version if version == self._get_version() else None
            entry.result = _Result(value, result_version, started_at, end_time - start_time, end_time)
        return entry.result.value

    def _refresh_in_background[T](self, entry: _Entry[T], compute_value: Callable[[], T]) -> None:
        try:
            self._refresh_entry(entry, compute_value)
        except Exception:  # Discard the stale result, so that the next caller recomputes it and sees the error.
            entry.result = None
        finally:
            entry.lock.release()
