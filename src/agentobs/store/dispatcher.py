"""Delivery of updates to PostgreSQL: one thread sends all that a process has queued in one round trip, in order.

It is also the circuit breaker. After the server has stalled, callers fail immediately until a probe succeeds.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import msgspec
import psycopg

from agentobs.errors import LedgerBusy, LedgerError
from agentobs.store import postgres, update_function
from agentobs.store.ledger import Ledger
from agentobs.store.rows import Batch
from agentobs.store.updates import Outcome, Update

MAX_UPDATES_PER_STATEMENT = 200

_REPLY_TIMEOUT_SECONDS = 5.0
_PROBE_INTERVAL_SECONDS = 0.25

_encode_json = msgspec.json.Encoder().encode
_decode_reply = msgspec.json.Decoder(tuple[int, list[Outcome]]).decode


class _Job(NamedTuple):
    update: Update
    future: Future[Outcome]
    on_failure: Callable[[Update], None] | None = None  # set for a deferred update, for which nobody waits


class Dispatcher:
    """The queue of updates for `ledger`, which is on PostgreSQL, and the thread that sends them."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._condition = threading.Condition()
        self._queued_jobs: list[_Job] = []
        self._sent_jobs: list[_Job] = []
        self._sent_time = 0.0
        self._send_deadline = float("inf")
        self._thread: threading.Thread | None = None
        self._connection: Any = None
        self._stall_message = ""

    def defer_update(self, update: Update, delay_seconds: float, on_failure: Callable[[Update], None]) -> None:
        """Send `update` with the next statement or after `delay_seconds`, and call `on_failure` unless it is applied.

        Raises:
            LedgerError: If the circuit breaker is open.
        """
        self.check_available()
        with self._condition:
            self._queued_jobs.append(_Job(update, Future(), on_failure))
            self._schedule_send(delay_seconds)

    def try_append(self, batch: Batch) -> bool:
        """Add `batch`, which has no spend, to the last queued update that stores rows of its one session.

        Return whether there was one. The server then writes the session, and each tool call, only once.
        """
        with self._condition:
            for update, _, on_failure in reversed(self._queued_jobs):
                if on_failure and update.batch and _get_session_keys(update.batch) == _get_session_keys(batch):
                    combined_batch = Batch()
                    combined_batch.extend(update.batch)
                    combined_batch.extend(batch)
                    if merged_batch := update_function.prepare_batch(combined_batch):
                        update.batch = merged_batch
                    return merged_batch is not None
        return False

    def apply_updates(self, updates: Sequence[Update], timeout_seconds: float) -> list[Outcome]:
        """Send `updates` and return their outcomes. After a `LedgerError`, each may or may not have been applied."""
        self.check_available(timeout_seconds)
        futures: list[Future[Outcome]] = [Future() for _ in updates]
        with self._condition:
            self._queued_jobs += map(_Job, updates, futures, strict=True)
            self._schedule_send(0)
        try:
            return [self._wait_for_outcome(future, timeout_seconds) for future in futures]
        except BaseException:
            with self._condition:  # an update that is still queued is never sent
                self._queued_jobs = [job for job in self._queued_jobs if job.future not in futures]
            raise

    def _wait_for_outcome(self, future: Future[Outcome], timeout_seconds: float) -> Outcome:
        """Return the outcome of `future`, or raise `LedgerError` if it takes longer than `timeout_seconds`."""
        try:
            if not future.done():
                self.check_available(timeout_seconds)
            return future.result(timeout_seconds)
        except TimeoutError:
            raise self._build_timeout_error(timeout_seconds) from None

    def flush(self, timeout_seconds: float) -> None:
        """Send the deferred updates now, and wait up to `timeout_seconds` until all have an outcome."""
        with self._condition:
            if not (jobs := [job for job in self._sent_jobs + self._queued_jobs if job.on_failure]):
                return
            self._schedule_send(0)
        self._wait_for_outcome(jobs[-1].future, timeout_seconds)

    def list_unfinished_updates(self) -> list[Update]:
        """Return the deferred updates that are queued or have no reply yet."""
        with self._condition:
            jobs = self._sent_jobs + self._queued_jobs
        return [job.update for job in jobs if job.on_failure and not job.future.done()]

    def check_available(self, timeout_seconds: float = float("inf")) -> None:
        """Raise `LedgerError` if the breaker is open or a statement has had no reply for `timeout_seconds`."""
        if self._stall_message:
            raise LedgerError(self._stall_message)
        if self._sent_jobs and time.monotonic() - self._sent_time > timeout_seconds:
            raise self._build_timeout_error(timeout_seconds)

    def open_breaker(self, error: LedgerError) -> None:
        """Fail all callers with the message of `error` until the server replies to a probe."""
        with self._condition:
            self._stall_message = str(error)
            self._schedule_send(_PROBE_INTERVAL_SECONDS)

    def close(self) -> None:
        """Stop the thread and close its connection once the queue is empty. The dispatcher remains usable."""
        with self._condition:
            thread, self._thread, is_idle = self._thread, None, not (self._sent_jobs or self._queued_jobs)
            if not is_idle:
                self._thread = thread
                return
            self._stall_message, connection, self._connection = "", self._connection, None
            self._condition.notify_all()
        if connection:
            connection.close()

    def _build_timeout_error(self, timeout_seconds: float) -> LedgerError:
        return LedgerBusy(f"{self._ledger.location} did not reply within {timeout_seconds:g} seconds.")

    def _schedule_send(self, delay_seconds: float) -> None:
        if (deadline := time.monotonic() + delay_seconds) < self._send_deadline:
            self._send_deadline = deadline
            self._condition.notify_all()
        if self._thread is None:
            self._thread = threading.Thread(target=self._run_sender, name="agentobs-dispatcher", daemon=True)
            try:
                self._thread.start()
            except RuntimeError:  # threads cannot start during interpreter shutdown
                self._thread = None
                self._send_jobs(self._take_jobs())

    def _run_sender(self) -> None:
        while True:
            with self._condition:
                while self._thread is threading.current_thread() and (
                    (delay_seconds := self._send_deadline - time.monotonic()) > 0
                ):
                    self._condition.wait(min(delay_seconds, 3600))
                if self._thread is not threading.current_thread():
                    return
                jobs = self._take_jobs()
            self._send_jobs(jobs)

    def _take_jobs(self) -> list[_Job]:
        jobs, self._queued_jobs = (
            self._queued_jobs[:MAX_UPDATES_PER_STATEMENT],
            self._queued_jobs[MAX_UPDATES_PER_STATEMENT:],
        )
        if not self._queued_jobs:
            self._send_deadline = float("inf")
        if self._stall_message and not jobs:
            jobs = [_Job(Update(), Future())]  # the probe
        for job in jobs:
            job.update.is_sent = True
        self._sent_jobs, self._sent_time = jobs, time.monotonic()
        return jobs

    def _send_jobs(self, jobs: list[_Job]) -> None:
        try:
            results = self._execute_with_fallback([job.update for job in jobs]) if jobs else []
            self._stall_message = ""
        except Exception as error:
            ledger_error = error if isinstance(error, LedgerError) else self._ledger.translate_error(error)
            if self._stall_message:  # set by `translate_error` if the server stalled
                with self._condition:
                    jobs = jobs + self._queued_jobs
                    self._queued_jobs = []
                    self._send_deadline = time.monotonic() + _PROBE_INTERVAL_SECONDS
            results = [ledger_error] * len(jobs)
        for job, result in zip(jobs, results, strict=True):
            if job.on_failure and not (isinstance(result, Outcome) and result.status == "applied"):
                job.on_failure(job.update)  # before `flush` returns
            if isinstance(result, Outcome):
                job.future.set_result(result)
            else:
                job.future.set_exception(type(result)(str(result)))
        self._sent_jobs = []

    def _execute_with_fallback(self, updates: Sequence[Update]) -> Sequence[Outcome | LedgerError]:
        """Return the outcomes of `updates`, isolating any whose rows are locked or invalid so that it fails alone."""
        try:
            return self._execute_statement(updates)
        except psycopg.Error as error:
            if self._connection is None:
                raise
            if len(updates) > 1:
                middle_index = len(updates) // 2
                halves = updates[:middle_index], updates[middle_index:]
                return [result for half in halves for result in self._execute_with_fallback(half)]
            return [Outcome(status="conflict") if updates[0].batch else self._ledger.translate_error(error)]

    def _execute_statement(self, updates: Sequence[Update], is_retry: bool = False) -> list[Outcome]:
        is_reused = True
        if self._connection is None:
            try:
                self._connection, is_reused = self._ledger.take_connection(_REPLY_TIMEOUT_SECONDS)
            except LedgerError:
                for update in updates:
                    update.is_sent = is_retry
                raise
        connection = self._connection.driver_connection
        connection.reply_timeout_seconds = _REPLY_TIMEOUT_SECONDS
        try:
            cursor = psycopg.ClientCursor(connection)
            statement = _build_statement(self._ledger.schema, any(update.is_write() for update in updates))
            cursor.execute(statement, [_encode_json(updates).decode()])
            while cursor.description is None:
                cursor.nextset()
            [(reply,)] = cursor.fetchall()
        except psycopg.Error as error:
            with contextlib.suppress(psycopg.Error):
                connection.rollback()
            if connection.closed:
                self._connection.invalidate()
                self._connection = None
                # The server or a proxy may have closed the connection while it was idle.
                if is_reused and not postgres.is_stall(error) and all(map(Update.is_idempotent, updates)):
                    return self._execute_statement(updates, is_retry=True)
            raise
        server_time_ms, outcomes = _decode_reply(reply)
        self._ledger.set_time_ms(server_time_ms)
        return outcomes


def _get_session_keys(batch: Batch) -> list[str]:
    return [session.key for session in batch.sessions]


@functools.cache
def _build_statement(schema: str, is_write: bool) -> str:
    """Return the request that calls the update function in `schema`, whose parameter is the updates as JSON."""
    function_name = update_function.build_function()[0]
    call_sql = f"BEGIN ISOLATION LEVEL READ COMMITTED; SELECT {schema}.{function_name}(%s, {is_write}); COMMIT"
    # The first commit releases the lock without waiting for the disk. The second makes it durable before the reply.
    return f"{call_sql}; SELECT setval('{schema}.{update_function.FLUSH_SEQUENCE}', 1)" if is_write else call_sql
