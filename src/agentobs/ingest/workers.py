"""A pool of worker processes that reads a large import on every core.

The workers are plain subprocesses that run this module. `multiprocessing` would either fork a program that may
have threads, or import the caller's `__main__` again.
"""

import contextlib
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Protocol

import msgspec

from agentobs.ingest.reader import CHUNK_BYTES, ReadJob
from agentobs.store.rows import SourceRow

MIN_PARALLEL_BYTES = 48 * 2**20  # below this, starting workers takes longer than it saves

_FILE_OVERHEAD_BYTES = 20_000  # opening a file takes about as long as reading this many bytes
_MAX_QUEUED_RESULTS = 6  # how far the workers may get ahead of the writer


class _ResumableResult(Protocol):
    unfinished_jobs: list[tuple[int, SourceRow]]


class ReaderPool[ResultT: _ResumableResult]:
    """An iterable of the results of reading `jobs`, which starts at once so that the ledger can be opened meanwhile.

    The caller's process acts as one of the workers: it reads whenever it has nothing to store. `read_jobs` must be a
    module-level function, and `result_type` is the msgspec struct that it returns.
    """

    def __init__(
        self, jobs: list[ReadJob], read_jobs: Callable[[Sequence[ReadJob]], ResultT], result_type: type[ResultT]
    ) -> None:
        self._read_jobs = read_jobs
        self._decode_result = msgspec.msgpack.Decoder(result_type).decode
        self._tasks = deque(_split_into_tasks(jobs))
        self._result_queue: queue.Queue[tuple[list[ReadJob], ResultT] | BaseException | None] = queue.Queue(
            _MAX_QUEUED_RESULTS
        )
        self._processes: list[subprocess.Popen[bytes]] = []
        core_count = os.process_cpu_count() or 1
        if sum(map(_estimate_cost_bytes, jobs)) >= MIN_PARALLEL_BYTES:
            command = [sys.executable, "-P", "-m", __name__]
            self._processes = [
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
                for _ in range(min(core_count - 1, len(self._tasks)))
            ]
        self._threads = [
            threading.Thread(target=self._supervise_worker, args=(process,), daemon=True) for process in self._processes
        ]
        self._running_thread_count = len(self._threads)
        for thread in self._threads:
            thread.start()

    def __iter__(self) -> Iterator[tuple[list[ReadJob], ResultT]]:
        for local_result in self._read_in_process():
            # Worker results go first, because the local result may continue a file whose worker died.
            yield from self._iter_worker_results(blocking=False)
            yield local_result
        yield from self._iter_worker_results(blocking=True)
        yield from self._read_in_process()

    def _iter_worker_results(self, blocking: bool) -> Iterator[tuple[list[ReadJob], ResultT]]:
        while self._running_thread_count and (blocking or not self._result_queue.empty()):
            if (item := self._result_queue.get()) is None:
                self._running_thread_count -= 1
            elif isinstance(item, BaseException):
                raise item
            else:
                yield item

    def close(self) -> None:
        """Discard the remaining tasks and terminate the workers."""
        self._tasks.clear()
        for process in self._processes:
            process.kill()
        for thread in self._threads:
            while thread.is_alive():
                with contextlib.suppress(queue.Empty):
                    self._result_queue.get(timeout=0.001)
        for process in self._processes:
            with contextlib.suppress(OSError), process:
                pass

    def _supervise_worker(self, process: subprocess.Popen[bytes]) -> None:
        try:
            self._dispatch_tasks(process)
        except OSError, EOFError, pickle.PickleError, AttributeError:
            pass  # the worker died or cannot load the adapter; its tasks were requeued for this process
        except BaseException as error:
            self._result_queue.put(error)
        self._result_queue.put(None)

    def _dispatch_tasks(self, process: subprocess.Popen[bytes]) -> None:
        """Send tasks to `process` and queue its results.

        One task is sent ahead, so that the worker never waits for this thread to acquire the GIL.
        """
        assert process.stdin
        assert process.stdout
        sent_tasks: deque[list[ReadJob]] = deque()
        remaining_jobs: list[ReadJob] = []
        try:
            while True:
                while jobs := remaining_jobs or (
                    self._pop_task() if not sent_tasks or self._can_send_ahead(sent_tasks) else []
                ):
                    sent_tasks.append(jobs)
                    remaining_jobs = []
                    _send_message((self._read_jobs, jobs), process.stdin)
                if not sent_tasks:
                    return
                result = self._decode_result(pickle.load(process.stdout))
                self._result_queue.put((jobs := sent_tasks.popleft(), result))
                remaining_jobs = _get_remaining_jobs(jobs, result)
        finally:
            self._tasks.extendleft(sent_tasks)

    def _can_send_ahead(self, sent_tasks: deque[list[ReadJob]]) -> bool:
        is_small_task = len(sent_tasks) == 1 and sent_tasks[0][0].size <= CHUNK_BYTES
        return is_small_task and len(self._tasks) > len(self._processes)

    def _read_in_process(self) -> Iterator[tuple[list[ReadJob], ResultT]]:
        jobs: list[ReadJob] = []
        while jobs := jobs or self._pop_task():
            yield jobs, (result := self._read_jobs(jobs))
            jobs = _get_remaining_jobs(jobs, result)

    def _pop_task(self) -> list[ReadJob]:
        try:
            return self._tasks.popleft()
        except IndexError:
            return []


def _get_remaining_jobs(jobs: list[ReadJob], result: _ResumableResult) -> list[ReadJob]:
    """Return the `jobs` that `result` left unfinished. One reader completes a file, to keep its chunks in order."""
    return [jobs[index]._replace(stored_source=source) for index, source in result.unfinished_jobs]


def _estimate_cost_bytes(job: ReadJob) -> int:
    return job.count_unread_bytes() + _FILE_OVERHEAD_BYTES


def _split_into_tasks(jobs: Iterable[ReadJob]) -> Iterator[list[ReadJob]]:
    """Group `jobs` into tasks of decreasing size, so that the readers finish at about the same time."""
    jobs_by_cost = sorted(((_estimate_cost_bytes(job), job) for job in jobs), key=lambda pair: -pair[0])
    task, task_bytes, remaining_bytes = [], 0, sum(cost_bytes for cost_bytes, _ in jobs_by_cost)
    for cost_bytes, job in jobs_by_cost:
        task.append(job)
        if (task_bytes := task_bytes + cost_bytes) >= min(CHUNK_BYTES, max(remaining_bytes // 8, CHUNK_BYTES // 8)):
            yield task
            task, task_bytes, remaining_bytes = [], 0, remaining_bytes - task_bytes
    if task:
        yield task


def _send_message(value: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()


def _run_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C and terminates the workers
    reply_pipe, sys.stdout = sys.stdout.buffer, sys.stderr
    gc.disable()
    reply_queue: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def send_replies() -> None:
        with contextlib.suppress(OSError):
            while True:
                _send_message(reply_queue.get(), reply_pipe)

    threading.Thread(target=send_replies, daemon=True).start()
    try:
        while True:
            read_jobs, jobs = pickle.load(sys.stdin.buffer)
            reply_queue.put(msgspec.msgpack.encode(read_jobs(jobs)))
            gc.collect(0)
    finally:
        os._exit(0)  # the parent requeues every task that has no reply


if __name__ == "__main__":
    _run_worker()
