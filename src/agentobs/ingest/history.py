"""Incremental import of agents' files, which is idempotent and safe to run in several processes at once."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
lazy import tempfile

import attrs

from agentobs import adapters
from agentobs.adapters import Adapter
from agentobs.ingest.pending_files import PendingFiles
from agentobs.ingest.reader import Problem, ReadResult, read_jobs
from agentobs.store.location import LedgerLike, Location
from agentobs.store.rows import Batch, SourceRow
from agentobs.usage import Usage
lazy from agentobs.ingest.workers import ReaderPool
lazy from agentobs.store import writer
lazy from agentobs.store.ledger import DEFAULT_TIMEOUT_SECONDS, Ledger, open_ledger
lazy from agentobs.store.writer import WriteStats

Progress = Callable[[int, int], None]
"""A callback that receives the number of bytes read so far and the total number to read."""

_ROWS_PER_COMMIT = 12_000  # each commit rewrites much of every index; this many rows lock the ledger for under 200 ms
_LATE_COMMIT_FRACTION = 0.9
_LARGE_IMPORT_BYTES = 2**29  # above this the indexes exceed the page cache, so commits are twice as large


@attrs.frozen
class Imported:
    """The counts of what an import added.

    `problems` lists each unreadable file and the first few `bad_records` of each file.
    """

    files_found: int = 0
    files_read: int = 0
    sessions: int = 0
    requests: int = 0
    tool_calls: int = 0
    usage: Usage = Usage()
    bad_records: int = 0
    problems: tuple[Problem, ...] = ()


def import_history(
    agents: Iterable[str | Adapter] | None = None,
    *,
    days: float | None = None,
    session: str | None = None,
    dry_run: bool = False,
    progress: Progress | None = None,
    ledger: LedgerLike | None = None,
) -> Imported:
    """Import the new records in agents' transcripts into the ledger.

    Args:
        agents: Agent ids or adapters. By default, all of them.
        days: Import only files modified within this many days.
        session: Import only the files of this session.
        dry_run: Count what would be added, and change nothing.
        progress: A callback for the bytes read so far and the total bytes to read.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    selected_adapters = (
        adapters.known()
        if agents is None
        else [agent if isinstance(agent, Adapter) else adapters.get(agent) for agent in agents]
    )
    adapter_paths = (
        (adapter, adapter.session_sources(session) if session else adapter.sources()) for adapter in selected_adapters
    )
    since_ns = 0 if days is None else (time.time() - days * 86_400) * 1e9
    return import_pending_files(
        PendingFiles.from_paths(adapter_paths, ledger, since_ns), dry_run=dry_run, progress=progress
    )


def import_files(
    adapter: Adapter, paths: Iterable[str], *, wait: float | None = None, ledger: LedgerLike | None = None
) -> Imported:
    """Import the new records in `paths` with `adapter`, waiting up to `wait` seconds if `ledger` is locked."""
    return import_pending_files(PendingFiles.from_paths([(adapter, paths)], ledger), timeout_seconds=wait)


def import_pending_files(
    pending_files: PendingFiles,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
    timeout_seconds: float | None = None,
) -> Imported:
    """Import the changed files in `pending_files`, waiting up to `timeout_seconds` for a locked ledger."""
    jobs, problems, location = pending_files.changed_jobs, list(pending_files.problems), pending_files.location
    read_bytes, total_bytes = 0, pending_files.count_unread_bytes()
    unsaved_batch, saved_bytes, bad_record_count = Batch(), 0, 0
    updated_sources: dict[str, SourceRow] = {}
    with (
        contextlib.closing(ReaderPool(jobs, read_jobs, ReadResult)) as reader_pool,
        _open_batch_writer(location, dry_run, timeout_seconds) as (save_batch, stats),
    ):
        for task, result in reader_pool:
            unsaved_batch.extend(result.batch)
            problems += result.problems
            bad_record_count += result.bad_record_count
            updated_sources |= {source.key: source for source in result.batch.sources}
            read_bytes += sum(job.count_unread_bytes() for job in task)
            read_bytes -= sum(
                task[index]._replace(stored_source=source).count_unread_bytes()
                for index, source in result.unfinished_jobs
            )
            # Commit once near the end, so that little remains to be stored after the last read.
            is_near_end = saved_bytes < total_bytes * _LATE_COMMIT_FRACTION <= read_bytes
            if unsaved_batch.count_rows() >= _ROWS_PER_COMMIT * (1 + (read_bytes > _LARGE_IMPORT_BYTES)) or is_near_end:
                save_batch(unsaved_batch)
                unsaved_batch, saved_bytes = Batch(), read_bytes
            if progress:
                progress(min(read_bytes, total_bytes), total_bytes)
        if unsaved_batch.count_rows():
            save_batch(unsaved_batch)
    problems += pending_files.iter_format_problems(updated_sources)
    counts = (
        stats.session_count,
        stats.request_count,
        stats.tool_call_count,
        Usage.of(*(max(count, 0) for count in stats.usage_counts)),
    )
    return Imported(len(pending_files.all_jobs), len(jobs), *counts, bad_record_count, tuple(problems))


@contextlib.contextmanager
def _open_batch_writer(
    location: Location, dry_run: bool, timeout_seconds: float | None
) -> Iterator[tuple[Callable[[Batch], None], WriteStats]]:
    stats, ledger = writer.WriteStats(), open_ledger(location)
    lock_timeout_seconds = DEFAULT_TIMEOUT_SECONDS if timeout_seconds is None else timeout_seconds
    checkpoint_threads: list[threading.Thread] = []

    def save_batch(batch: Batch) -> None:
        with ledger.begin_write(lock_timeout_seconds) as transaction:
            writer.store_batch(transaction, batch, stats)
        if batch.count_rows() >= _ROWS_PER_COMMIT // 4 and not any(thread.is_alive() for thread in checkpoint_threads):
            checkpoint_threads[:] = [threading.Thread(target=ledger.checkpoint_wal)]  # runs while reading continues
            checkpoint_threads[0].start()

    def simulate_save(batch: Batch) -> None:
        with temporary_ledger.begin_write() as temporary_transaction:
            if not location.is_new():
                with ledger.begin_read() as transaction:
                    writer.store_batch(temporary_transaction, writer.fetch_stored_rows(transaction, batch))
            writer.store_batch(temporary_transaction, batch, stats)

    if dry_run:
        with (
            tempfile.TemporaryDirectory() as directory,
            contextlib.closing(Ledger(Location(Path(directory)))) as temporary_ledger,
        ):
            yield simulate_save, stats
    else:
        ledger.write_buffer.replay_pending(lock_timeout_seconds)
        try:
            yield save_batch, stats
        finally:
            for thread in checkpoint_threads:
                thread.join()
