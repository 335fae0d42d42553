"""Session lookup and loading, with a cache of recent sessions for pagination."""

import contextlib
import gc
import logging
import sqlite3
import threading
from collections.abc import Iterator
from typing import NamedTuple

from agentobs import adapters, pricing
from agentobs.adapters import Adapter
from agentobs.analysis.entries import StepCollector
from agentobs.analysis.inspection import Inspection, NotFound
from agentobs.analysis.timeline import Timeline
from agentobs.errors import AgentobsError
from agentobs.events import BadRecord, Event
from agentobs.ingest.refresh import refresh_ledger
from agentobs.redaction import summarise
from agentobs.store import session_queries
from agentobs.store.location import LedgerLike
from agentobs.store.rows import SessionRow
from agentobs.store.sql import Transaction
from agentobs.store.writer import SESSIONS

MAX_CACHED_SESSIONS = 8
MAX_CACHED_BYTES = 96 * 2**20  # total transcript size; the most recent session is cached regardless of size

READ_ERRORS = (OSError, sqlite3.Error, AgentobsError, ValueError)

_MAX_NAME_CHARS = 1000


class _CacheEntry(NamedTuple):
    version: object
    size_bytes: int
    inspection: Inspection


_cache: dict[str, _CacheEntry] = {}
_cache_lock = threading.Lock()


def find_session(name: str, *, sync: bool = True, ledger: LedgerLike | None = None) -> str:
    """Return the key, `<agent>:<id>`, of the session whose key or id is `name` or uniquely starts with it.

    `ledger` is the ledger to use, by default the user's.

    Raises:
        NotFound: If no session matches, or if several do; the message lists the candidates.
    """
    with refresh_ledger(sync, ledger).begin_read() as transaction:
        return _find_session_row(transaction, name).key


def inspect(name: str, *, sync: bool = True, ledger: LedgerLike | None = None) -> Inspection:
    """Load the session that `name` identifies, as in `find_session`; an unchanged session returns the same object.

    `ledger` is the ledger to use, by default the user's.
    """
    opened_ledger, prices = refresh_ledger(sync, ledger), pricing.table()
    with opened_ledger.begin_read() as transaction:
        row = _find_session_row(transaction, name)
        outline, session_id = session_queries.fetch_outline(transaction, row), row.key[len(row.agent) + 1 :]
        adapter = find_adapter(row.agent)
        file_versions = _get_file_versions(adapter, session_id) if adapter else {}
        version = opened_ledger.location, outline, file_versions, prices
        if (cache_entry := _cache.get(row.key)) is None or cache_entry.version != version:
            with _pause_garbage_collection():
                collector = StepCollector(
                    _read_events(adapter, session_id) if adapter and file_versions else (), row.first_at or 0
                )
                timeline = Timeline(collector, outline, transaction, prices)
            size_bytes = sum(size_bytes for _, size_bytes in file_versions.values()) + 1000 * len(timeline.steps)
            cache_entry = _CacheEntry(
                version,
                size_bytes,
                Inspection(outline, collector, timeline, adapter, list(file_versions), opened_ledger.location),
            )
    with _cache_lock:
        _cache.pop(row.key, None)
        _cache[row.key] = cache_entry
        while len(_cache) > MAX_CACHED_SESSIONS or (
            len(_cache) > 1 and sum(cached_session.size_bytes for cached_session in _cache.values()) > MAX_CACHED_BYTES
        ):
            del _cache[next(iter(_cache))]
    return cache_entry.inspection


def find_adapter(agent: str) -> Adapter | None:
    """Return the adapter of `agent`, or `None` for a library guard, whose sessions have no transcript."""
    return adapters.builtin(agent) if agent in adapters.RESERVED_IDS else adapters.registry().adapters.get(agent)


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector, since nearly every object allocated while loading a session stays alive."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _find_session_row(transaction: Transaction, name: str) -> SessionRow:
    key = name.replace("\0", "?").encode(errors="replace").decode()
    # Try the exact key before stripping it, because an id may contain spaces or control characters.
    if exact_row := SESSIONS.fetch_by_keys(transaction, [key]).get(name):
        return exact_row
    name, redacted_name = name.strip(), summarise(name.strip(), 80)
    is_valid_name = name and len(name) <= _MAX_NAME_CHARS and name.isprintable()
    rows = session_queries.find_sessions(transaction, name) if is_valid_name else []
    rows = [row for row in rows if name.lower() in (row.key.lower(), row.key[len(row.agent) + 1 :].lower())] or rows
    if not rows:
        raise NotFound(f"No session starts with {redacted_name!r}. `agentobs sessions` lists them.")
    # Nested runs of the first match do not make the name ambiguous.
    if other_rows := [row for row in rows[1:] if not row.key.startswith(f"{rows[0].key}/")]:
        keys = ", ".join(row.key for row in (rows[0], *other_rows[:4]))
        raise NotFound(f"Several sessions start with {redacted_name!r}: {keys}{', …' if other_rows[4:] else '.'}")
    return rows[0]


def _get_file_versions(adapter: Adapter, session: str) -> dict[str, tuple[int, int]]:
    file_versions = {}
    with contextlib.suppress(*READ_ERRORS):
        for path in adapter.session_sources(session):
            with contextlib.suppress(OSError):
                file_versions[path] = adapter.stamp(path)
    return file_versions


def _read_events(adapter: Adapter, session: str) -> Iterator[Event | BadRecord]:
    try:
        yield from adapter.session_events(session)
    except READ_ERRORS as error:
        error_message = summarise(str(error), 200)
        logging.getLogger("agentobs").warning("Part of the transcript cannot be read (%s).", error_message)
        yield BadRecord("", error_message)
