"""Settlement of streams, including those that are dropped before they finish.

The garbage collector finalizes a dropped stream in any thread and at any time, even while that thread holds the
ledger's locks, so a dedicated thread does the settlement.
"""

import functools
import gc
import logging
import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator

from agentobs.guard.enforcer import is_on_event_loop
lazy from agentobs.guard.clients.exchange import Exchange

logger = logging.getLogger("agentobs")

_SETTLE_TIMEOUT_SECONDS = 1.0  # a settlement takes under a millisecond unless the ledger is locked
_EVENT_LOOP_TIMEOUT_SECONDS = 0.05
_GC_INTERVAL_SECONDS = 5.0
_open_streams: weakref.WeakSet[object] = weakref.WeakSet()
_last_gc_time = 0.0

type _Job = tuple[Callable[[], None], threading.Lock]


class StreamSettlement:
    """The settlement of `exchange` at the end of `stream`.

    `finalizer` settles it earlier: when it is called, `stream` is collected or the process exits.
    """

    def __init__(self, stream: object, exchange: Exchange) -> None:
        _get_job_queue(os.getpid())
        _open_streams.add(stream)
        self.exchange = exchange
        self.finalizer = weakref.finalize(stream, _submit_settlement, exchange.settle_hold, os.getpid())

    def relay_chunks(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield `chunks` as the exchange forwards them, and settle at their end."""
        exchange = self.exchange
        assert exchange.stream_reader
        read_chunk = exchange.stream_reader.read_chunk
        try:
            for chunk in filter(None, chunks):
                forwarded_bytes = read_chunk(chunk)
                if exchange.has_ended:  # settle before yielding the last event, after which the caller may stop reading
                    self._settle_hold()
                yield forwarded_bytes
        except Exception as error:
            exchange.handle_error(error)
            self._settle_hold()
            raise
        forwarded_bytes = read_chunk(b"")
        exchange.handle_stream_end()
        self._settle_hold()
        yield forwarded_bytes

    def _settle_hold(self) -> None:
        if self.finalizer.detach():
            self.exchange.settle_hold()


def collect_dropped_streams(*, waited_seconds: float) -> None:
    """Run the garbage collector if `waited_seconds` is long, since a dropped stream's hold may block the caller."""
    global _last_gc_time
    if (
        _open_streams
        and waited_seconds > _SETTLE_TIMEOUT_SECONDS
        and time.monotonic() - _last_gc_time > _GC_INTERVAL_SECONDS
    ):
        _last_gc_time = time.monotonic()
        gc.collect()


def _submit_settlement(settle_hold: Callable[[], None], pid: int) -> None:
    if pid == os.getpid():  # a forked child has copies of its parent's streams
        completion_lock = threading.Lock()
        completion_lock.acquire()
        _get_job_queue(pid).put((settle_hold, completion_lock))
        completion_lock.acquire(timeout=_EVENT_LOOP_TIMEOUT_SECONDS if is_on_event_loop() else _SETTLE_TIMEOUT_SECONDS)


@functools.cache
def _get_job_queue(pid: int) -> queue.SimpleQueue[_Job]:
    job_queue: queue.SimpleQueue[_Job] = queue.SimpleQueue()
    threading.Thread(target=_process_jobs, args=[job_queue], name="agentobs-stream-finalizer", daemon=True).start()
    return job_queue


def _process_jobs(job_queue: queue.SimpleQueue[_Job]) -> None:
    while True:
        settle_hold, completion_lock = job_queue.get()
        try:
            settle_hold()
        except Exception as error:
            logger.warning("An unfinished stream could not be settled, and will be charged as held: %s", error)
        completion_lock.release()
