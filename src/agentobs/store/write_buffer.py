"""Buffered writes that never raise: a batch goes to the ledger if it is writable, and otherwise to the spool."""

import atexit
import contextlib
import logging
import threading
from itertools import islice

from agentobs.errors import LedgerBusy, LedgerError
from agentobs.store import writer
from agentobs.store.ledger import DEFAULT_TIMEOUT_SECONDS, Ledger
from agentobs.store.rows import Batch, Spend
from agentobs.store.spool import Spool
from agentobs.store.updates import Update
lazy from agentobs.store import update_function

logger = logging.getLogger("agentobs")

MAX_QUEUED_BATCHES = 10_000  # the limit applies separately to batches with and without spend

_RETRY_DELAY_SECONDS = 0.25
_MAX_RETRY_DELAY_SECONDS = 5
_COALESCE_DELAY_SECONDS = 0.05
_SPEND_DELAY_SECONDS = 0.01
_CLOSE_TIMEOUT_SECONDS = 3.0
_NO_VERSION = {"": -1}  # matches no ledger, so that an update's spend goes to the backlog


class _MemoryQueue:
    """Bounded queue of batches that were enqueued or that the spool rejected. When full, it drops the oldest."""

    def __init__(self) -> None:
        self.spend_batches: dict[object, Batch] = {}
        self.other_batches: dict[object, Batch] = {}
        self.dropped_count = 0
        self._lock = threading.Lock()

    def add_batch(self, batch: Batch) -> bool:
        """Add `batch`, and return whether this is the first addition that dropped an older batch."""
        queue, key = self._locate_batch(batch)
        with self._lock:
            queue[key] = batch
            if len(queue) <= MAX_QUEUED_BATCHES:
                return False
            del queue[next(iter(queue))]
            self.dropped_count += 1
            return self.dropped_count == 1

    def remove_batch(self, batch: Batch) -> None:
        queue, key = self._locate_batch(batch)
        with self._lock:
            if queue.get(key) is batch:
                del queue[key]

    def list_batches(self) -> list[Batch]:
        with self._lock:
            return [*self.spend_batches.values(), *self.other_batches.values()]

    def _locate_batch(self, batch: Batch) -> tuple[dict[object, Batch], object]:
        if batch.requests or batch.released:
            return self.spend_batches, id(batch)
        # The batch for the end of a call supersedes the one for its start.
        return self.other_batches, batch.calls[0].key if len(batch.calls) == 1 and not batch.decisions else id(batch)


def list_spend(batch: Batch) -> list[Spend]:
    """Return the spend of the requests in `batch`, which must contain their sessions."""
    sessions_by_key = {session.key: session for session in batch.sessions}
    return [Spend.from_request(request, sessions_by_key[request.session]) for request in batch.requests]


def build_unplanned_update(batch: Batch) -> Update:
    """Return the update that stores `batch` and adds its spend to the backlog."""
    spend = list_spend(batch)
    return Update(batch=batch, spend=spend, scope_versions=_NO_VERSION if spend else {})


def _build_server_update(batch: Batch, update: Update | None) -> Update | None:
    """Return the update that stores `batch` on PostgreSQL, or `None` if only a write transaction can store it."""
    if (merged_batch := update_function.prepare_batch(batch)) is None:
        return None
    if update and len(merged_batch.requests) == len(batch.requests):
        update.batch = merged_batch
        return update
    return build_unplanned_update(merged_batch)


class WriteBuffer:
    """Writer of batches to `ledger` that falls back to the spool, then to memory, and retries in the background."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.spool = Spool(ledger.location.directory) if ledger.location.directory else None
        self._memory_queue = _MemoryQueue()
        self._retry_timer: threading.Timer | None = None
        self._retry_lock = threading.Lock()
        self._is_failing = False
        self._has_spool_failed = False
        self._reported_fallback = ""  # the buffer location in the latest warning
        self._has_replayed = False
        self._buffered_batches: dict[int, Batch] = {}  # the dispatched batches that were buffered, by ID
        self._has_fallback_batches = False  # whether this process buffered a batch that PostgreSQL did not store
        self._closes_at_exit = False

    def write_batch(self, batch: Batch, timeout_seconds: float, update: Update | None = None) -> LedgerError | None:
        """Write `batch`, waiting up to `timeout_seconds` for the lock, and return the error if it had to be buffered.

        `update` contains `batch` and its changes to the counters, if the caller has computed them. After a failure,
        later calls do not wait for SQLite's lock until a write succeeds.
        """
        try:
            is_failing = self._is_failing and not self.ledger.location.url
            self._store_batch(batch, 0 if is_failing else timeout_seconds, update)
        except LedgerError as error:
            self._buffer_batch(batch)
            if timeout_seconds >= _RETRY_DELAY_SECONDS or not isinstance(error, LedgerBusy):
                self._report_failure(error)
            self._schedule_retry()
            return error
        if self._memory_queue.spend_batches:
            self._memory_queue.remove_batch(batch)
        self._is_failing = False
        if not self._has_replayed:  # an earlier process may have left batches in the spool
            self._has_replayed = True
            with contextlib.suppress(LedgerError, OSError):
                self.replay_pending(timeout_seconds)
        return None

    def defer_batch(self, batch: Batch, update: Update | None = None) -> None:
        """Commit `batch` shortly, together with other deferred batches; `update` is as in `write_batch`.

        With SQLite it is appended to the spool now. With PostgreSQL it is spooled only if it cannot be stored.
        """
        if self.spool is None:
            self.write_batch(batch, DEFAULT_TIMEOUT_SECONDS, update)
        elif not (self.ledger.location.url and self._try_dispatch(batch, update)):
            self._buffer_batch(batch)
            if self._retry_timer is None:
                self._schedule_retry(0.001 if batch.requests else _COALESCE_DELAY_SECONDS)

    def flush_dispatched(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` until PostgreSQL has all deferred batches, and buffer them if it does not."""
        if not self.ledger.location.url:
            return
        try:
            self.ledger.dispatcher.flush(timeout_seconds)
            if self._has_fallback_batches and not self._is_failing:
                self.replay_pending(timeout_seconds)
        except (LedgerError, OSError) as error:
            self._buffer_unfinished_batches()
            self._report_failure(error)
            self._schedule_retry()

    def _buffer_unfinished_batches(self) -> None:
        for update in self.ledger.dispatcher.list_unfinished_updates():
            self._buffer_update(update)

    def _buffer_update(self, update: Update) -> None:
        """Buffer the batch of the dispatched `update`, unless that was done when it timed out, and retry it soon."""
        if update.batch and update.batch is not self._buffered_batches.get(id(update.batch)):
            if len(self._buffered_batches) >= MAX_QUEUED_BATCHES:
                self._buffered_batches.clear()
            self._buffered_batches[id(update.batch)] = update.batch
            self._buffer_batch(update.batch)
            self._schedule_retry(_COALESCE_DELAY_SECONDS)

    def _store_batch(self, batch: Batch, timeout_seconds: float, update: Update | None = None) -> None:
        if self.ledger.location.url:
            update = _build_server_update(batch, update)
        if update is None or self.ledger.apply_updates([update], timeout_seconds)[0].status == "conflict":
            with self.ledger.begin_write(timeout_seconds) as transaction:
                writer.store_batch(transaction, batch)

    def _try_dispatch(self, batch: Batch, update: Update | None) -> bool:
        """Queue `batch` for PostgreSQL, and return whether that was possible."""
        if update is None and not (batch.requests or batch.released) and self.ledger.dispatcher.try_append(batch):
            return True
        if update := _build_server_update(batch, update):
            if not self._closes_at_exit:
                self._register_exit_handler()
            with contextlib.suppress(LedgerError):
                delay_seconds = _SPEND_DELAY_SECONDS if batch.requests or batch.released else _COALESCE_DELAY_SECONDS
                self.ledger.dispatcher.defer_update(update, delay_seconds, self._buffer_update)
                return True
        return False

    def enqueue_batch(self, batch: Batch) -> None:
        """Queue `batch` in memory, without any I/O, so that this process counts it from now on.

        It is written shortly afterwards, unless `write_batch` writes it first.
        """
        self._queue_in_memory(batch)
        self._schedule_retry(_COALESCE_DELAY_SECONDS)

    def get_pending_spend(self) -> list[Batch]:
        """Return the batches with requests that are not in the ledger yet.

        Raises:
            LedgerError: If the memory queue is full, so that some batches may have been dropped.
        """
        # Read memory first, because batches move from there to the spool.
        pending_batches = [*self._memory_queue.spend_batches.values()]
        if len(pending_batches) >= MAX_QUEUED_BATCHES:
            raise LedgerError(f"{self.ledger.location} cannot be written, and the memory queue for spend is full.")
        if self.spool and self.spool.has_spend_directory():
            pending_batches += [spool_file.batch for spool_file in self.spool.iter_files(spend_only=True)]
        return pending_batches

    def store_pending_spend(self, timeout_seconds: float) -> None:
        """Write the buffered spend, if there is any, so that the counters can be relied on."""
        if self.get_pending_spend():
            try:
                self.replay_pending(timeout_seconds)
            except OSError as error:
                raise LedgerError(f"The spool of {self.ledger.location} cannot be read: {error.strerror}.") from error

    def replay_pending(self, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        """Write all queued and spooled batches, waiting up to `timeout_seconds` for the lock at each commit."""
        if self.ledger.location.url:
            self.ledger.dispatcher.flush(timeout_seconds)
        self._has_fallback_batches = False
        if pending_batches := self._memory_queue.list_batches():
            self._commit_batches(pending_batches, timeout_seconds)
            for batch in pending_batches:
                self._memory_queue.remove_batch(batch)
        if self.spool is None:
            return
        self.spool.seal_file()
        pending_files = self.spool.iter_files()
        while spool_files := list(islice(pending_files, 100)):
            self._commit_batches([spool_file.batch for spool_file in spool_files], timeout_seconds)
            for spool_file in spool_files:
                self.spool.remove_file(spool_file)

    def _report_failure(self, error: Exception) -> None:
        self._is_failing = True
        fallback = "in memory" if self._has_spool_failed or self._reported_fallback == "in memory" else "on disk"
        if fallback != self._reported_fallback:
            self._reported_fallback = fallback
            retention_note = (
                f" The last {MAX_QUEUED_BATCHES:,} tool calls and model calls are kept until this process ends."
            )
            logger.warning(
                "%s Events are buffered %s and will be added when it recovers.%s",
                *(error, fallback, retention_note if self._has_spool_failed else ""),
            )

    def _commit_batches(self, batches: list[Batch], timeout_seconds: float) -> None:
        combined_batch = Batch()
        for batch in batches:
            combined_batch.extend(batch)
        self._store_batch(combined_batch, timeout_seconds)

    def _buffer_batch(self, batch: Batch) -> None:
        self._has_fallback_batches = True
        if not self._try_spool(batch):
            self._queue_in_memory(batch)

    def _try_spool(self, batch: Batch) -> bool:
        if self.spool is None:
            return False
        try:
            (self.spool.write_batch if batch.requests or batch.released else self.spool.append_batch)(batch)
        except OSError:
            self._has_spool_failed = True
            return False
        self._has_spool_failed = False
        if self._memory_queue.spend_batches or self._memory_queue.other_batches:
            self._memory_queue.remove_batch(batch)
        return True

    def _queue_in_memory(self, batch: Batch) -> None:
        if self._memory_queue.add_batch(batch):
            logger.warning("%s still cannot be written. The oldest events are being dropped.", self.ledger.location)

    def _spool_queued_batches(self) -> bool:
        """Move the memory queue to the spool, which may recover before the ledger, and return whether all moved."""
        return all(map(self._try_spool, self._memory_queue.list_batches()))

    def _schedule_retry(self, delay_seconds: float = _RETRY_DELAY_SECONDS) -> None:
        if self._retry_timer is None:
            self._retry_timer = timer = threading.Timer(delay_seconds, self._try_replay, [delay_seconds])
            timer.daemon = True
            with contextlib.suppress(RuntimeError):  # threads cannot start during interpreter shutdown
                timer.start()
            self._register_exit_handler()

    def _register_exit_handler(self) -> None:
        self._closes_at_exit = True
        atexit.unregister(self.close)
        atexit.register(self.close)

    def _try_replay(self, delay_seconds: float) -> None:
        with self._retry_lock:
            if self._retry_timer is not threading.current_thread():  # `close` has canceled this timer
                return
            self._retry_timer = None  # batches buffered from now on schedule a new retry
            try:
                self.replay_pending(1.0)
            except (LedgerError, OSError) as error:
                self._spool_queued_batches()
                self._report_failure(error)
                self._schedule_retry(min(delay_seconds * 2 + _RETRY_DELAY_SECONDS, _MAX_RETRY_DELAY_SECONDS))
                return
            dropped_count, self._memory_queue.dropped_count = self._memory_queue.dropped_count, 0
            self._buffered_batches.clear()
            self._is_failing, self._has_spool_failed, self._reported_fallback = False, False, ""
            if dropped_count:
                logger.warning(
                    "%s has recovered. Events dropped in the meantime: %d.", self.ledger.location, dropped_count
                )

    def close(self) -> None:
        """Make one last attempt to write, and stop retrying. The next process replays what stays in the spool."""
        with self._retry_lock:  # wait for a running retry, so that no file is written after this returns
            atexit.unregister(self.close)
            self._closes_at_exit = False
            if timer := self._retry_timer:
                timer.cancel()
                self._retry_timer = None
        try:
            self.replay_pending(_CLOSE_TIMEOUT_SECONDS if self.ledger.location.url else 0.1)
        except (LedgerError, OSError) as error:
            if self.ledger.location.url:
                self._buffer_unfinished_batches()
            if not self._spool_queued_batches():
                logger.warning(
                    "%s Events buffered in memory and not saved: %d.", error, len(self._memory_queue.list_batches())
                )
