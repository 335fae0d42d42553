"""Timeouts for blocking calls, and file locks between processes."""

import os
import sys
import threading
from collections.abc import Callable

if sys.platform == "win32":
    lazy import msvcrt
else:
    lazy import fcntl


def run_with_timeout[T](function: Callable[[], T], timeout_seconds: float | None) -> T:
    """Call `function` in a daemon thread and return its result.

    If `timeout_seconds` is `None`, `function` is called in the current thread.

    Raises:
        TimeoutError: `timeout_seconds` elapsed. The thread keeps running.
    """
    if timeout_seconds is None:
        return function()
    results: list[T] = []
    errors: list[Exception] = []

    def call_function() -> None:
        try:
            results.append(function())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=call_function, daemon=True)
    thread.start()
    thread.join(timeout_seconds)
    if results:
        return results[0]
    raise errors[0] if errors else TimeoutError


def try_lock_file(path: str | os.PathLike[str]) -> int | None:
    """Lock the file at `path` exclusively without blocking, creating it if necessary.

    Return the locked descriptor, or `None` if the file is already locked. The lock is released by `unlock_file`, or
    when every process that has the descriptor has closed it or exited.
    """
    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError | PermissionError):
            return None
        raise
    return descriptor


def unlock_file(descriptor: int) -> None:
    """Release the lock on `descriptor`, also for forked processes that inherited it, and close it."""
    try:
        if sys.platform == "win32":
            msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        else:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)
