"""Connections to the ledger and transactions on it.

Write transactions run one at a time. On PostgreSQL, a guard's calls use none: they go through `Ledger.dispatcher`.
"""

import atexit
import contextlib
import functools
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy.pool import PoolProxiedConnection

from agentobs._util import clock
from agentobs._util.concurrency import run_with_timeout
from agentobs._util.files import diagnose_unwritable, ensure_private_directory
from agentobs.errors import LedgerBusy, LedgerError
from agentobs.redaction import redact
from agentobs.store import engines
from agentobs.store.fork_gate import ForkGate
from agentobs.store.location import LedgerLike, Location
from agentobs.store.models import REVISION
from agentobs.store.sql import Transaction
lazy from agentobs.store import counters, migrate, postgres, postgres_schema
lazy from agentobs.store.dispatcher import Dispatcher
lazy from agentobs.store.updates import Outcome, Update
lazy from agentobs.store.write_buffer import WriteBuffer

DEFAULT_TIMEOUT_SECONDS = 30.0  # how long a command waits for the write lock

MAX_POOL_SIZE = 4
"""The number of idle connections that are kept, and of PostgreSQL transactions with a short timeout at one time."""

_REPLY_MARGIN_SECONDS = 1.0  # added to a transaction's timeout, so that the server reports a lock timeout first
_EVENT_LOOP_CONNECT_TIMEOUT_SECONDS = 1.0
_MIN_CLOCK_OFFSET_MS = 1000  # a smaller offset may only be the latency of the reply
_LONG_STATEMENT_TIMEOUT_SECONDS = 3600.0
_IDLE_WRITER_TIMEOUT_MS = 20_000  # the server then ends a frozen process's transaction and releases its locks
_WRITER_LOCK_ID = 0x6167656E746F6273  # PostgreSQL advisory lock: "agentobs"
_fork_gate = ForkGate()
_ledgers_by_location: dict[Location, Ledger] = {}
_memory_ledgers: weakref.WeakValueDictionary[str, Ledger] = weakref.WeakValueDictionary()


def open_ledger(location: LedgerLike | None = None) -> Ledger:
    """Return this process's shared `Ledger` for `location`. No I/O happens before the first transaction."""
    location = Location.resolve(location)
    if location.memory_id:
        return _memory_ledgers.get(location.memory_id) or _memory_ledgers.setdefault(
            location.memory_id, Ledger(location)
        )
    if location.directory is None:
        return Ledger(location)
    return _ledgers_by_location.get(location) or _ledgers_by_location.setdefault(location, Ledger(location))


@atexit.register
def close_all_ledgers() -> None:
    """Close the idle connections of every ledger that `open_ledger` has returned."""
    for ledger in list(_ledgers_by_location.values()):
        ledger.close()


class Ledger:
    """The database at `location`, which is created and migrated on first use."""

    def __init__(self, location: Location) -> None:
        self.location = location
        self._clock_offset_ms = 0  # the database server's clock minus this machine's
        self._engine, self.schema = (
            engines.create_postgres_engine(location.url)
            if location.url
            else (engines.create_sqlite_engine(location), "main")
        )
        self._database_errors: tuple[type[Exception], ...] = (
            self._engine.dialect.loaded_dbapi.Error,
            sqlalchemy.exc.DBAPIError,
            OSError,
        )
        # Connections stay checked out, because a checkout from the pool takes as long as a query.
        self._idle_connections: list[PoolProxiedConnection] = []
        self._write_lock = threading.Lock()
        self._pool_slots = threading.Semaphore(MAX_POOL_SIZE)
        self._server_connections: weakref.WeakSet[PoolProxiedConnection] = weakref.WeakSet()
        self._version_connection: PoolProxiedConnection | None = None
        self._version_generation = 0
        self._version_lock = threading.Lock()
        self._is_migrated = False
        if location.directory is None:  # an in-memory ledger is never closed, because that would discard its data
            weakref.finalize(self, _dispose_engine, self._idle_connections, self._engine)

    @functools.cached_property
    def write_buffer(self) -> WriteBuffer:
        """The buffer for writes that must not fail, which all threads of this process share."""
        # `cached_property` takes no lock, so `setdefault` decides between threads that get here together.
        write_buffer: WriteBuffer = vars(self).setdefault("write_buffer", WriteBuffer(self))
        return write_buffer

    @functools.cached_property
    def dispatcher(self) -> Dispatcher:
        """The queue of updates for a PostgreSQL ledger, which all threads of this process share."""
        dispatcher: Dispatcher = vars(self).setdefault("dispatcher", Dispatcher(self))
        return dispatcher

    def get_time_ms(self) -> int:
        """Return the time on the database's clock, as of the latest reply from its server."""
        return clock.now_ms() + self._clock_offset_ms

    def set_time_ms(self, server_time_ms: int) -> None:
        """Synchronize `get_time_ms` with `server_time_ms`, which a reply has just reported."""
        offset_ms = server_time_ms - clock.now_ms()
        self._clock_offset_ms = offset_ms if abs(offset_ms) >= _MIN_CLOCK_OFFSET_MS else 0

    def apply_updates(self, updates: Sequence[Update], timeout_seconds: float) -> list[Outcome]:
        """Apply each of `updates` atomically, in order, and return their outcomes.

        Raises:
            LedgerError: If the ledger is unavailable for `timeout_seconds`. The updates may still have been applied.
        """
        if self.location.url:
            self.ensure_schema(timeout_seconds)
            return self.dispatcher.apply_updates(updates, timeout_seconds)
        is_write = len(updates) != 1 or updates[0].is_write()
        with _TransactionContext(self, is_write, timeout_seconds) as transaction:
            return [counters.apply_update(transaction, update) for update in updates]

    def ensure_schema(self, timeout_seconds: float) -> None:
        """Connect and migrate if this process has not done so, which can take longer than an update may."""
        if not self._is_migrated:
            with self.begin_read(timeout_seconds):
                pass

    def close_write_buffer(self) -> None:
        """Flush and close `write_buffer`, if it was used. The next access creates a new one."""
        if write_buffer := vars(self).pop("write_buffer", None):
            write_buffer.close()

    def get_version(self) -> Hashable:
        """Return a value that changes with every commit by any process, for use in cache keys.

        Return `None` for a PostgreSQL or in-memory ledger, whose version cannot be determined this way.
        """
        if self.location.database_path is None:
            return None
        with _fork_gate.enter(), self._version_lock:
            # `data_version` counts only other connections' commits, and is comparable only within one connection.
            if self._version_connection is None:
                self._version_connection = self._open_connection(DEFAULT_TIMEOUT_SECONDS)
                self._version_generation += 1
            cursor = self._version_connection.cursor()
            try:
                cursor.execute("PRAGMA data_version")
                [(data_version,)] = cursor.fetchall()
            except self._database_errors as error:
                raise self.translate_error(error) from error
            return self.location, self._version_generation, data_version

    def release_page_cache(self) -> None:
        """Free the memory that SQLite's page cache holds after a large read."""
        if self.location.database_path:
            with self.begin_read() as transaction:
                transaction.cursor.execute("PRAGMA shrink_memory")

    def begin_read(self, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS) -> _TransactionContext:
        """Return a context manager for a read transaction, which sees one snapshot and is not blocked by writers."""
        return _TransactionContext(self, False, timeout_seconds)

    def begin_write(
        self, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS, *, is_exclusive: bool = True
    ) -> _TransactionContext:
        """Return a context manager for a write transaction.

        Entering it raises `LedgerBusy` if other writers hold the lock for longer than `timeout_seconds`. Without
        `is_exclusive`, PostgreSQL locks only the rows that are written, so each statement must be conditional.
        """
        return _TransactionContext(self, True, timeout_seconds, is_exclusive)

    @contextlib.contextmanager
    def connect_autocommit(self) -> Iterator[Transaction]:
        """Yield a connection with no open transaction, for statements such as `VACUUM`.

        Table names must be qualified with `schema`.
        """
        with contextlib.nullcontext() if self.location.url else _fork_gate.enter():
            connection = self._open_connection(DEFAULT_TIMEOUT_SECONDS)
            try:
                self._set_timeout(
                    connection, _LONG_STATEMENT_TIMEOUT_SECONDS if self.location.url else DEFAULT_TIMEOUT_SECONDS
                )
                yield Transaction(self._engine, connection, connection.cursor())
            except self._database_errors as error:
                raise self.translate_error(error) from error
            finally:
                connection.close()

    def checkpoint_wal(self) -> None:
        """Move SQLite's write-ahead log into the database now, so that no later commit has to wait for the disk."""
        if self.location.database_path:
            with contextlib.suppress(LedgerError), self.connect_autocommit() as transaction:
                transaction.cursor.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        """Close the idle connections. The ledger remains usable."""
        if dispatcher := vars(self).get("dispatcher"):
            dispatcher.close()
        with _fork_gate.enter():
            while self._idle_connections:
                with contextlib.suppress(IndexError):
                    self._idle_connections.pop().close()
            with self._version_lock:
                if self._version_connection is not None:
                    self._version_connection.close()
                    self._version_connection = None
        if self.location.directory:
            self._engine.dispose()
            self._is_migrated = False

    def take_connection(self, timeout_seconds: float) -> tuple[PoolProxiedConnection, bool]:
        """Remove a connection from the pool or open one within `timeout_seconds`, and return whether it is reused."""
        try:
            return self._idle_connections.pop(), True
        except IndexError:
            pass
        return self._open_connection(timeout_seconds), False

    def _open_connection(self, timeout_seconds: float) -> PoolProxiedConnection:
        """Return a new connection, after any migration, which waits at least `timeout_seconds` for the lock."""
        try:
            if not self._is_migrated and self.location.database_path:
                _create_database_file(self.location.database_path)
            connection = self._connect_database(timeout_seconds)
            try:
                if self.location.url:
                    self._server_connections.add(connection)
                    self.set_time_ms(postgres.initialize_connection(connection.driver_connection))  # type: ignore[arg-type]
                if not self._is_migrated:
                    self._migrate_schema(sqlalchemy.Connection(self._engine, connection), timeout_seconds)
            except BaseException:
                if connection.is_valid:
                    connection.invalidate()
                raise
            return connection
        except self._database_errors as error:
            raise self.translate_error(error) from error

    def _connect_database(self, timeout_seconds: float) -> PoolProxiedConnection:
        if not self.location.url or timeout_seconds > _EVENT_LOOP_CONNECT_TIMEOUT_SECONDS:
            return self._engine.raw_connection()
        try:  # the driver's own timeout is at least two seconds
            return run_with_timeout(self._engine.raw_connection, _EVENT_LOOP_CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise postgres.ServerStall("connection timeout expired") from None

    def _migrate_schema(self, connection: sqlalchemy.Connection, timeout_seconds: float) -> None:
        is_postgres = bool(self.location.url)
        revision, is_complete = (
            postgres_schema.get_revision(connection, self.schema)
            if is_postgres
            else (_get_sqlite_revision(connection), True)
        )
        if revision != REVISION or not is_complete:
            migrate.check_revision(revision, self.location)
            timeout_seconds = max(timeout_seconds, DEFAULT_TIMEOUT_SECONDS if is_postgres else 10.0)
            if self.location.database_path:
                _enable_write_ahead_log(connection, timeout_seconds)
            self._begin_transaction(connection.connection, connection.connection.cursor(), True, timeout_seconds)
            if is_postgres:
                postgres_schema.create_schema(connection, self.schema)
            migrate.upgrade_schema(connection)
            if is_postgres:
                postgres_schema.create_update_function(connection)
            connection.exec_driver_sql("COMMIT")
        self._is_migrated = True

    def _set_timeout(self, connection: PoolProxiedConnection, timeout_seconds: float) -> None:
        """Limit SQLite's wait for a lock, or the wait for each reply from PostgreSQL, to `timeout_seconds`."""
        if self.location.url:
            connection.driver_connection.reply_timeout_seconds = timeout_seconds + _REPLY_MARGIN_SECONDS  # type: ignore[union-attr]
        elif connection.info.get("lock_timeout_seconds") != timeout_seconds:
            connection.cursor().execute(f"PRAGMA busy_timeout = {max(round(timeout_seconds * 1000), 1)}")
            connection.info["lock_timeout_seconds"] = timeout_seconds

    def _begin_transaction(
        self,
        connection: PoolProxiedConnection,
        cursor: Any,
        is_write: bool,
        timeout_seconds: float,
        is_exclusive: bool = True,
    ) -> None:
        if not self.location.url:
            if is_write:
                self._set_timeout(connection, timeout_seconds)
            cursor.execute("BEGIN IMMEDIATE" if is_write else "BEGIN")
            return
        statements = [
            f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if is_write else 'REPEATABLE READ READ ONLY'}",
            f"SET LOCAL search_path = {self.schema}",
        ]
        if is_write:
            statements.append(f"SET LOCAL lock_timeout = {max(round(timeout_seconds * 1000), 1)}")
            statements.append(f"SET LOCAL idle_in_transaction_session_timeout = {_IDLE_WRITER_TIMEOUT_MS}")
            statements += [f"SELECT pg_advisory_xact_lock({_WRITER_LOCK_ID})"] * is_exclusive
        self._set_timeout(connection, timeout_seconds)
        cursor.execute("; ".join(statements), prepare=False)
        if timeout_seconds >= DEFAULT_TIMEOUT_SECONDS:  # a report or a migration may have long statements
            self._set_timeout(connection, _LONG_STATEMENT_TIMEOUT_SECONDS)

    def _return_connection(self, connection: PoolProxiedConnection) -> None:
        if not self.location.url or len(self._idle_connections) < MAX_POOL_SIZE:
            self._idle_connections.append(connection)
        else:
            connection.close()

    def translate_error(self, error: BaseException) -> LedgerError:
        """Return the `LedgerError` for the driver's `error`, and open the circuit breaker if the server stalled."""
        cause = getattr(error, "orig", error)
        error_code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
        if error_code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED) or getattr(cause, "sqlstate", "") == "55P03":
            return LedgerBusy(f"{self.location} is locked by another process.")
        if error_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return engines.build_corruption_error(self.location, cause)
        database_path = self.location.database_path
        if database_path and (reason := diagnose_unwritable(database_path.parent)):  # SQLite reports only "I/O error"
            return LedgerError(f"{self.location} cannot be used: its directory {reason}.")
        detail = getattr(cause, "strerror", None) or str(cause).partition("\n")[0]
        ledger_error = LedgerError(f"{self.location} cannot be used: {redact(detail)}.")
        if self.location.url and postgres.is_stall(cause):
            self.dispatcher.open_breaker(ledger_error)
        return ledger_error


class _TransactionContext:
    """Context manager for one transaction, which commits when the block ends and rolls back if it raises."""

    __slots__ = ("_connection", "_is_exclusive", "_is_write", "_ledger", "_lock", "_timeout_seconds", "_transaction")

    def __init__(self, ledger: Ledger, is_write: bool, timeout_seconds: float, is_exclusive: bool = True) -> None:
        self._ledger = ledger
        self._is_write = is_write
        self._is_exclusive = is_exclusive
        self._timeout_seconds = timeout_seconds
        self._lock: threading.Lock | threading.Semaphore | None
        if ledger.location.url and not (is_write and is_exclusive):
            self._lock = ledger._pool_slots if timeout_seconds < DEFAULT_TIMEOUT_SECONDS else None
        else:  # Threads wait on this lock instead of the database's. An in-memory ledger has only one connection.
            self._lock = ledger._write_lock if is_write or ledger.location.directory is None else None

    def __enter__(self) -> Transaction:
        ledger = self._ledger
        if ledger.location.url and self._timeout_seconds < DEFAULT_TIMEOUT_SECONDS:
            ledger.dispatcher.check_available(max(self._timeout_seconds, _REPLY_MARGIN_SECONDS))
        if not ledger.location.url:
            _fork_gate.add_user(self)
        has_lock = False
        try:
            if self._lock:
                timeout_seconds = self._timeout_seconds if ledger.location.directory else -1
                if not (has_lock := self._lock.acquire(timeout=timeout_seconds)):
                    raise LedgerBusy(f"{ledger.location} is locked by another thread.")
            while True:
                self._connection, is_reused = ledger.take_connection(self._timeout_seconds)
                try:
                    cursor = self._connection.dbapi_connection.cursor()  # type: ignore[union-attr]
                    ledger._begin_transaction(
                        self._connection, cursor, self._is_write, self._timeout_seconds, self._is_exclusive
                    )
                    self._transaction = Transaction(ledger._engine, self._connection, cursor)
                    return self._transaction
                except BaseException as error:
                    is_broken = getattr(self._connection.dbapi_connection, "broken", False)
                    self._roll_back()
                    if not isinstance(error, ledger._database_errors):
                        raise
                    # Retry if a server restart broke an idle connection.
                    if not (is_reused and is_broken) or postgres.is_stall(error):
                        raise ledger.translate_error(error) from error
        except BaseException:
            if self._lock and has_lock:
                self._lock.release()
            _fork_gate.remove_user(self)
            raise

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        ledger = self._ledger
        try:
            try:
                self._transaction.close_streams()
                if error is None:
                    self._transaction.cursor.execute("COMMIT")
                    ledger._return_connection(self._connection)
                    return
            except ledger._database_errors as commit_error:
                error = error or commit_error
            self._roll_back()
            if isinstance(error, ledger._database_errors) and not isinstance(error, OSError):
                raise ledger.translate_error(error) from error
        finally:
            if self._lock:
                self._lock.release()
            _fork_gate.remove_user(self)

    def _roll_back(self) -> None:
        if not self._connection.is_valid:  # SQLAlchemy has closed it, after a disconnect or an interrupt
            return
        try:
            self._connection.rollback()
        except self._ledger._database_errors:
            self._connection.invalidate()
        else:
            self._connection.info.pop("lock_timeout_seconds", None)
            self._ledger._return_connection(self._connection)


def _dispose_engine(idle_connections: list[PoolProxiedConnection], engine: sqlalchemy.Engine) -> None:
    for connection in idle_connections:
        connection.close()
    engine.dispose()


def _create_database_file(path: Path) -> None:
    ensure_private_directory(path.parent)
    # Closing any descriptor of the file releases this process's locks on it, so never open an existing one.
    with contextlib.suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)


def _get_sqlite_revision(connection: sqlalchemy.Connection) -> str | None:
    if not connection.dialect.has_table(connection, "alembic_version"):
        return None
    revision: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    return revision


def _enable_write_ahead_log(connection: sqlalchemy.Connection, timeout_seconds: float) -> None:
    """Switch to WAL mode, retrying for up to `timeout_seconds`: SQLite ignores its busy timeout for this statement."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL").scalar()
            return
        except sqlalchemy.exc.OperationalError as error:
            if getattr(error.orig, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


# A child keeps its parent's PostgreSQL connections forever, because finalizing one would send a rollback on it.
_connections_at_fork: list[object] = []
_inherited_connections: list[object] = []


def _prepare_for_fork() -> None:
    _fork_gate.close()
    for ledger in list(_ledgers_by_location.values()):
        if ledger.location.url:
            _connections_at_fork.extend(ledger._server_connections)
        else:
            ledger.close()


def _resume_after_fork() -> None:
    _connections_at_fork.clear()
    _fork_gate.reopen()


def _reset_after_fork() -> None:
    _fork_gate.reset()
    _inherited_connections.extend(_connections_at_fork)
    _connections_at_fork.clear()
    for ledger in _ledgers_by_location.values():
        ledger._write_lock, ledger._version_lock = threading.Lock(), threading.Lock()
        ledger._pool_slots = threading.Semaphore(MAX_POOL_SIZE)
        _inherited_connections.extend(ledger._idle_connections)
        ledger._idle_connections.clear()
        vars(ledger).pop("dispatcher", None)
        # The parent's buffer has a timer thread that does not exist here, and a spool file that must not be sealed.
        if write_buffer := vars(ledger).pop("write_buffer", None):
            atexit.unregister(write_buffer.close)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_for_fork, after_in_parent=_resume_after_fork, after_in_child=_reset_after_fork)
