"""Synchronization of the search index with the transcripts and the ledger."""

import contextlib
import functools
import logging
import sqlite3
import tempfile
import weakref
from collections.abc import Iterator
from hashlib import blake2b
from importlib.resources import files
from pathlib import Path
from typing import cast

import attrs

from agentobs import adapters
from agentobs.errors import AgentobsError, LedgerError
from agentobs.ingest.history import Progress
from agentobs.ingest.reader import ReadJob
from agentobs.ingest.refresh import refresh_ledger
from agentobs.ingest.workers import ReaderPool
from agentobs.redaction import get_user_redactor
from agentobs.search import passages
from agentobs.search.passages import HitKind, build_passage
from agentobs.store import activity_queries, run_queries, search_index, session_queries
from agentobs.store.ledger import Ledger, open_ledger
from agentobs.store.location import LedgerLike, Location
from agentobs.store.rows import CONTENT_KINDS, SessionRow, SourceRow
from agentobs.store.search_index import Passage, SearchIndex, Segment
from agentobs.store.sql import Transaction

FORMAT_VERSION = 3
# Key prefix of a source that is a ledger session. No agent id can start with it.
LEDGER_SOURCE_PREFIX = "\tledger:"

_PASSAGE_BATCH_SIZE = 5000

_temporary_directories: weakref.WeakKeyDictionary[Ledger, tempfile.TemporaryDirectory[str]] = (
    weakref.WeakKeyDictionary()
)


@attrs.frozen
class IndexStatus:
    """Size of the search index; `building` is true while a thread or process is updating it."""

    passages: int
    sources: int
    size_bytes: int
    building: bool


def get_index_directory(ledger: LedgerLike | None = None) -> Path:
    """Return the directory of the index of `ledger`, which is a temporary one if `ledger` has no directory."""
    if directory := Location.resolve(ledger).directory:
        return directory
    if (opened_ledger := open_ledger(ledger)) not in _temporary_directories:
        temporary_directory = tempfile.TemporaryDirectory(prefix="agentobs-search-")
        weakref.finalize(opened_ledger, temporary_directory.cleanup)
        _temporary_directories[opened_ledger] = temporary_directory
    return Path(_temporary_directories[opened_ledger].name)


def get_index_version() -> str:
    """Return the expected index version, which includes a hash of the redaction rules and settings.

    An index built with other rules may contain text that the current rules remove, so it is rebuilt.
    """
    redactor = get_user_redactor()
    return _compute_index_version(ascii((redactor.pii, redactor.patterns)))


@functools.cache
def _compute_index_version(settings_text: str) -> str:
    rule_files = sorted(
        (file.name, file.read_bytes()) for file in files("agentobs.redaction").iterdir() if file.is_file()
    )
    rule_sources = b"".join(source for _, source in rule_files)
    return f"{FORMAT_VERSION}/{blake2b(rule_sources + settings_text.encode(), digest_size=8).hexdigest()}"


def update_index(
    *, progress: Progress | None = None, rebuild: bool = False, wait: bool = True, ledger: LedgerLike | None = None
) -> bool:
    """Import and index new history, and remove deleted history from the index.

    Args:
        progress: A callback that receives the bytes indexed and the total bytes.
        rebuild: If true, delete the index first.
        wait: Whether to block while another thread or process updates the index.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.

    Returns:
        `False` if `wait` is false and another update is in progress, otherwise `True`.
    """
    opened_ledger = refresh_ledger(True, ledger)
    with (
        translate_errors(ledger),
        search_index.acquire_build_lock(get_index_directory(ledger), blocking=wait) as has_lock,
    ):
        if not has_lock:
            return False
        try:
            if not rebuild and _sync_index(opened_ledger, progress, is_new=False):
                return True
        except (sqlite3.DatabaseError, LedgerError) as error:
            if not is_corruption_error(error):
                raise
        search_index.delete_index(get_index_directory(ledger))
        return _sync_index(opened_ledger, progress, is_new=True)


def is_corruption_error(error: Exception) -> bool:
    """Return whether `error` may indicate a corrupt index.

    An open ledger transaction wraps index errors in `LedgerError`. If the ledger itself is corrupt, the rebuild raises
    the error again.
    """
    cause = error.__cause__ if isinstance(error, LedgerError) else error
    return isinstance(cause, sqlite3.DatabaseError) and search_index.is_corruption_error(cause)


def drop_index(*, ledger: LedgerLike | None = None) -> int:
    """Delete the index and return the number of bytes freed. The next search rebuilds it.

    `ledger` is the ledger to use, by default the user's.
    """
    if not (size_bytes := index_status(ledger=ledger).size_bytes):
        return 0
    with translate_errors(ledger), search_index.acquire_build_lock(get_index_directory(ledger), blocking=True):
        search_index.delete_index(get_index_directory(ledger))
    return size_bytes


def index_status(*, ledger: LedgerLike | None = None) -> IndexStatus:
    """Return the status of the index; one that is missing, corrupt or of another version counts as empty.

    `ledger` is the ledger to use, by default the user's.
    """
    passage_and_source_counts = 0, 0
    with (
        translate_errors(ledger),
        search_index.acquire_build_lock(get_index_directory(ledger), blocking=False) as has_lock,
    ):
        is_building = not has_lock
    with (
        contextlib.suppress(sqlite3.DatabaseError),
        contextlib.closing(SearchIndex(get_index_directory(ledger))) as index,
    ):
        if index.get_version() == get_index_version():
            passage_and_source_counts = (
                index.count_entries(),
                sum(not key.startswith(LEDGER_SOURCE_PREFIX) for key in index.fetch_sources()),
            )
    size_bytes = 0
    for file in search_index.list_index_files(get_index_directory(ledger)):
        with contextlib.suppress(FileNotFoundError):
            size_bytes += file.stat().st_size
    return IndexStatus(*passage_and_source_counts, size_bytes, is_building)


@contextlib.contextmanager
def translate_errors(ledger: LedgerLike | None) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise AgentobsError(f"The search index in {get_index_directory(ledger)} cannot be used: {error}.") from error


def _sync_index(ledger: Ledger, progress: Progress | None, *, is_new: bool) -> bool:
    """Update the index, creating it first if `is_new`; return `False` if it must be rebuilt."""
    with contextlib.closing(SearchIndex(get_index_directory(ledger.location))) as index:
        if is_new:
            index.create_schema(get_index_version())
        elif index.get_version() != get_index_version():
            return False
        with ledger.begin_read() as transaction:
            prune_cutoff_ms = activity_queries.get_prune_horizon(transaction)
            is_default_ledger = ledger.location == Location.get_default()
            agents = (
                () if is_default_ledger else {agent for agent, _ in session_queries.fetch_agent_projects(transaction)}
            )
        indexed_sources, adapters_by_id = index.fetch_sources(), adapters.registry().adapters
        jobs = []
        for adapter in adapters_by_id.values():
            for path in adapter.sources() if is_default_ledger or adapter.id in agents else ():
                with contextlib.suppress(OSError):
                    job = ReadJob(adapter, path, *adapter.stamp(path))
                    jobs.append(job._replace(stored_source=indexed_sources.get(job.key)))
        index.drop_entries(
            {key for key in indexed_sources if not key.startswith(LEDGER_SOURCE_PREFIX)} - {job.key for job in jobs},
            prune_cutoff_ms,
        )
        if index.should_rebuild():
            return False
        _index_sources(
            index,
            [job for job in jobs if not job.stored_source or job.stored_source.stamp != job.file_version],
            progress,
        )
        with ledger.begin_read() as transaction:
            _index_ledger(index, transaction, indexed_sources, set(adapters_by_id))
        return True


def _index_sources(index: SearchIndex, jobs: list[ReadJob], progress: Progress | None) -> None:
    indexed_bytes, total_bytes = 0, sum(job.count_unread_bytes() for job in jobs)
    with contextlib.closing(ReaderPool(jobs, passages.read_passages, passages.ReadResult)) as readers:
        for job_batch, result in readers:
            index.add_segments(result.segments, result.sources, result.restarted_keys)
            for error_message in result.problems:
                logging.getLogger("agentobs").warning("%s", error_message)
            indexed_bytes += sum(job.count_unread_bytes() for job in job_batch)
            indexed_bytes -= sum(
                job_batch[job_index]._replace(stored_source=source).count_unread_bytes()
                for job_index, source in result.unfinished_jobs
            )
            if progress:
                progress(min(indexed_bytes, total_bytes), total_bytes)


def get_session_metadata(session: SessionRow) -> dict[HitKind, str]:
    return {"title": session.title or "", "repository": session.project or "", "branch": session.branch or ""}


def _index_ledger(
    index: SearchIndex, transaction: Transaction, indexed_sources: dict[str, SourceRow], adapter_ids: set[str]
) -> None:
    """Index each session's title, repository and branch, and the summaries of sessions that never had a transcript."""
    sessions_with_text = index.fetch_session_keys(excluded_prefix=LEDGER_SOURCE_PREFIX)
    stale_keys = {key for key in indexed_sources if key.startswith(LEDGER_SOURCE_PREFIX)}
    segments, sources, passage_count = list[Segment](), list[SourceRow](), 0
    for session, is_listed in list(activity_queries.iter_sessions_since(transaction, 0)):
        key = LEDGER_SOURCE_PREFIX + session.key
        has_adapter = session.agent in adapter_ids and (
            session.agent not in adapters.BUILTIN or adapters.is_builtin_session(session.key)
        )
        if not is_listed or (has_adapter and session.key not in sessions_with_text):
            continue
        stale_keys.discard(key)
        session_state = (
            get_session_metadata(session),
            has_adapter
            or (
                session.last_at,
                session_queries.count_calls_by_status(transaction, session.key),
                run_queries.count_content(transaction, session.key),
            ),
        )
        state_digest = blake2b(ascii(session_state).encode(), digest_size=8).hexdigest()
        if key in indexed_sources and indexed_sources[key].stamp == state_digest:
            continue
        timestamp_ms = session.last_at or 0
        session_passages = [
            build_passage(timestamp_ms, kind, "", session.key, text)
            for kind, text in get_session_metadata(session).items()
            if text
        ]
        if not has_adapter:
            session_passages += _generate_summary_passages(transaction, session.key)
        segments.append(Segment(key, session.key, "", session_passages))
        sources.append(SourceRow(key, session.agent, state_digest, "{}", 0, 0))
        if (passage_count := passage_count + len(session_passages)) > _PASSAGE_BATCH_SIZE:
            index.add_segments(segments, sources)
            segments, sources, passage_count = [], [], 0
    if sources:
        index.add_segments(segments, sources)
    index.drop_entries(stale_keys, 0)


def _generate_summary_passages(transaction: Transaction, session: str) -> Iterator[Passage]:
    """Yield passages for the ledger's summaries of `session`; the `step` of each is the key of its row."""
    notes = *session_queries.fetch_notes(transaction, session), *run_queries.fetch_content(transaction, session)
    for note in {note.key: note for note in notes}.values():  # a captured prompt replaces its summary
        if note.kind in CONTENT_KINDS:
            yield build_passage(note.at, cast(HitKind, note.kind), note.key, note.key, note.text)
    for call in session_queries.fetch_calls(
        transaction, list(session_queries.fetch_call_statuses(transaction, session))
    ):
        if call.name:
            yield build_passage(call.at, "arguments", call.key, call.key, f"{call.name}\n{call.input or ''}")
        if call.output:
            yield build_passage(call.ended_at or call.at, "result", call.key, call.key, call.output)
