"""A thread pool that keeps blocking ledger operations off the event loop."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable
lazy import asyncio
lazy from concurrent.futures import Future, ThreadPoolExecutor

# Threads start on demand. Those that wait for PostgreSQL share one round trip, so this bounds the size of a batch.
_MAX_THREAD_COUNT = 32


async def run_in_thread[*Arguments, T](
    function: Callable[[*Arguments], T], *arguments: *Arguments, on_cancel: Callable[[], None] | None = None
) -> T:
    """Call `function` with `arguments` in one of agentobs's worker threads, in a copy of the current context.

    `function` finishes even if the caller is canceled, so that nothing goes unrecorded. `on_cancel` is then called
    after it, whether or not the event loop is still running.
    """
    context, loop = contextvars.copy_context(), asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def copy_result(finished_future: Future[T]) -> None:
        if future.cancelled():
            return
        if (error := finished_future.exception()) is None:
            future.set_result(finished_future.result())
        else:
            future.set_exception(error)

    def notify_loop(finished_future: Future[T]) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(copy_result, finished_future)

    # `asyncio.shield(asyncio.wrap_future(...))` would take two more iterations of the loop.
    thread_future = _get_executor(os.getpid()).submit(lambda: context.run(function, *arguments))
    thread_future.add_done_callback(notify_loop)
    try:
        return await future
    except asyncio.CancelledError:
        if on_cancel:
            thread_future.add_done_callback(lambda _: on_cancel())
        raise


@functools.lru_cache(maxsize=1)
def _get_executor(pid: int) -> ThreadPoolExecutor:
    """Return the private pool of process `pid`, so that a locked ledger cannot exhaust the application's threads."""
    return ThreadPoolExecutor(_MAX_THREAD_COUNT, thread_name_prefix="agentobs")
