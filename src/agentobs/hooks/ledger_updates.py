"""Ledger updates made by hooks, bounded so that neither a large import nor an error delays the reply."""

import contextlib
import threading
import time
from collections.abc import Sequence

from agentobs.errors import AgentobsError, ConfigError, LedgerBusy, LedgerError
from agentobs.hooks import state
from agentobs.redaction.redactor import DEFAULT_REDACTOR
from agentobs.redaction.settings import get_user_redactor
from agentobs.store.location import Location
from agentobs.store.rows import Batch, SessionRow
lazy from agentobs import adapters
lazy from agentobs._util.concurrency import run_with_timeout
lazy from agentobs.ingest.history import import_files, import_history
lazy from agentobs.ingest.pending_files import PendingFiles
lazy from agentobs.ingest.reader import ReadJob, read_jobs
lazy from agentobs.store import writer
lazy from agentobs.store.ledger import open_ledger
lazy from agentobs.store.spool import Spool

PRE_REPLY_TIMEOUT_SECONDS = 0.4  # lock timeout of each write that must precede the reply

_POST_REPLY_TIMEOUT_SECONDS = 2.0  # lock timeout of a write after the reply
_SPOOL_FALLBACK_TIMEOUT_SECONDS = 0.002  # lock timeout of a write that can be spooled instead
_MAX_INLINE_IMPORT_BYTES = 4 * 2**20
_HISTORY_IMPORT_INTERVAL_SECONDS = 120
_HISTORY_IMPORT_DAYS = 32  # covers the longest budget period

_session_locks = [threading.Lock() for _ in range(64)]
_replay_lock = threading.Lock()
_last_history_import_time = 0.0


def import_session(
    location: Location,
    agent: str,
    session_id: str,
    transcript_path: str | None,
    timeout_seconds: float = _POST_REPLY_TIMEOUT_SECONDS,
) -> None:
    """Import the new records of `session_id` and its subagents, serialized with other hooks of that session."""
    if adapter := adapters.builtin(agent):
        with _get_session_lock(session_id), contextlib.suppress(AgentobsError, OSError, ValueError):
            import_files(
                adapter, adapter.session_sources(session_id, transcript_path), wait=timeout_seconds, ledger=location
            )


def import_new_spend(
    location: Location, session: SessionRow, session_id: str, transcript_path: str | None, timeout_seconds: float
) -> None:
    """Import the new spend of `session` before a verdict.

    A small import does not wait for a locked ledger, because budgets also count the spool. A large import raises
    `TimeoutError` after `timeout_seconds`.
    """
    adapter, session_lock = adapters.builtin(session.agent), _get_session_lock(session_id)
    if not adapter or not session_lock.acquire(timeout=timeout_seconds):
        return
    try:
        pending_files = PendingFiles.from_paths(
            [(adapter, adapter.session_sources(session_id, transcript_path))], location
        )
        try:
            get_user_redactor()
        except ConfigError:
            _import_spend_only(location, pending_files.changed_jobs, session)
            return
        if pending_files.count_unread_bytes() <= _MAX_INLINE_IMPORT_BYTES:
            read_result = read_jobs(pending_files.changed_jobs)
            if _store_or_spool_batch(location, read_result.batch, session) and not read_result.unfinished_jobs:
                return
    finally:
        session_lock.release()
    run_with_timeout(
        lambda: import_session(location, session.agent, session_id, transcript_path, PRE_REPLY_TIMEOUT_SECONDS),
        timeout_seconds,
    )


def _import_spend_only(location: Location, jobs: Sequence[ReadJob], session: SessionRow) -> None:
    """Store the requests in `jobs` without any text, so that budgets apply while redaction.json is invalid.

    The files stay marked as unread, so a later import stores the other rows.
    """
    while jobs:
        read_result = read_jobs(jobs, DEFAULT_REDACTOR)
        sessions = [row._replace(title=None) for row in read_result.batch.sessions]
        _store_or_spool_batch(location, Batch(read_result.batch.requests, sessions=[*sessions, session]), session)
        jobs = [jobs[index]._replace(stored_source=source) for index, source in read_result.unfinished_jobs]


def _store_or_spool_batch(location: Location, batch: Batch, session: SessionRow) -> bool:
    """Store `batch` or, if the ledger is locked, spool only its spend.

    In that case the files stay marked as unread, so a later call stores the other rows.
    """
    try:
        if batch.count_rows():
            with open_ledger(location).begin_write(_SPOOL_FALLBACK_TIMEOUT_SECONDS) as transaction:
                writer.store_batch(transaction, batch)
    except LedgerBusy:
        return not batch.requests or spool_batch(location, Batch(batch.requests, sessions=[*batch.sessions, session]))
    return True


def _get_session_lock(session_id: str) -> threading.Lock:
    return _session_locks[hash(session_id) % len(_session_locks)]


def import_recent_history(location: Location) -> None:
    """Import every agent's recent history, at most once per interval, because budgets also count unhooked sessions."""
    global _last_history_import_time
    if time.time() - _last_history_import_time > _HISTORY_IMPORT_INTERVAL_SECONDS:
        _last_history_import_time = time.time()
        with contextlib.suppress(AgentobsError, OSError):
            import_history(days=_HISTORY_IMPORT_DAYS, ledger=location)


def spool_batch(location: Location, batch: Batch) -> bool:
    try:
        if location.directory:
            Spool(location.directory).write_batch(batch)
    except OSError:
        return False
    return location.directory is not None


def flush_spool(location: Location, unspooled_batch: Batch | None = None) -> None:
    """Write `unspooled_batch` and the spool to the ledger, saving any error for the next hook call to report."""
    timeout_seconds = 0.1 if state.get_pending_error() else _POST_REPLY_TIMEOUT_SECONDS
    try:
        write_buffer = open_ledger(location).write_buffer
        if unspooled_batch and (error := write_buffer.write_batch(unspooled_batch, timeout_seconds)):
            raise error
        # On a timeout the ledger is blocked, and the thread that holds the lock reports the error.
        if _replay_lock.acquire(timeout=_POST_REPLY_TIMEOUT_SECONDS):
            try:
                write_buffer.replay_pending(timeout_seconds)
            finally:
                _replay_lock.release()
            state.set_pending_error(None)
    except (LedgerError, OSError) as error:
        state.set_pending_error(f"{error} Your rules still apply, and events are spooled. Run `agentobs doctor`.")
