"""A gate that keeps threads out of SQLite while the process forks.

A child inherits SQLite's mutexes and file lock state, so a connection that is in use during a fork can deadlock the
child or corrupt the database.
"""

import contextlib
import threading
import time
from collections.abc import Iterator

_DRAIN_TIMEOUT_SECONDS = 5.0


class ForkGate:
    """The current users of SQLite connections, and a lock that blocks new ones."""

    def __init__(self) -> None:
        self._threads_by_user: dict[object, int] = {}
        self._lock = threading.RLock()
        self._is_closed = False

    def add_user(self, user: object) -> None:
        """Register `user`, first waiting for any fork unless this thread is already past the gate."""
        self._threads_by_user[user] = thread_id = threading.get_ident()
        if self._is_closed and list(self._threads_by_user.values()).count(thread_id) == 1:
            del self._threads_by_user[user]
            with self._lock:
                self._threads_by_user[user] = thread_id

    def remove_user(self, user: object) -> None:
        """Unregister `user`."""
        self._threads_by_user.pop(user, None)

    @contextlib.contextmanager
    def enter(self) -> Iterator[None]:
        """Delay any fork until the `with` block ends."""
        self.add_user(user := object())
        try:
            yield
        finally:
            self.remove_user(user)

    def close(self) -> None:
        """Block new users, and wait a limited time for those of other threads to finish."""
        self._lock.acquire()
        self._is_closed, deadline = True, time.monotonic() + _DRAIN_TIMEOUT_SECONDS
        while set(self._threads_by_user.copy().values()) - {threading.get_ident()} and time.monotonic() < deadline:
            time.sleep(0.0005)

    def reopen(self) -> None:
        """Admit users again, in the parent."""
        self._is_closed = False
        self._lock.release()

    def reset(self) -> None:
        """Admit users again, in the child, where no other thread exists."""
        self._threads_by_user, self._lock, self._is_closed = {}, threading.RLock(), False
