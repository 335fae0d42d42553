"""Read-only access to another program's SQLite database that never modifies a file or reads its credentials."""

import contextlib
import os
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from agentobs.adapters.base import Cursor
from agentobs.events import UnknownSchema

_BUSY_TIMEOUT_SECONDS = 1.0
_CATALOG_PREFIXES = ("sqlite_master", "sqlite_schema", "pragma_", "json_")
_ANCHOR_DISTANCES = (0, 16, 256, 4096)
_TABLE_VERSION_PATTERN = re.compile(r"_?v?\d+$")
_TOKEN_COLUMN_PATTERN = re.compile(r"\b(?:tokens_?(?:in|input|prompt)|(?:input|prompt)_?tokens)\b", re.IGNORECASE)
_ROW_OVERHEAD_BYTES = 1024  # counted against a read's limit for each row, in addition to its text


def get_database_version(path: str) -> tuple[int, int]:
    """Return an `Adapter.stamp` value for the database at `path`, including its write-ahead log of recent changes."""
    file_stat = os.stat(path)
    with contextlib.suppress(FileNotFoundError):
        if (wal_stat := os.stat(f"{os.path.realpath(path)}-wal")).st_size:
            return max(file_stat.st_mtime_ns, wal_stat.st_mtime_ns), file_stat.st_size + wal_stat.st_size
    return file_stat.st_mtime_ns, file_stat.st_size


@contextlib.contextmanager
def open_read_only(path: str, allowed_tables: Collection[str]) -> Iterator[sqlite3.Connection]:
    """Open a consistent snapshot of `allowed_tables` in the database at `path`.

    Reading any other table raises `sqlite3.Error`, as does a locked or corrupt database.
    """

    def authorize_action(action: int, table: str | None, *_: str | None) -> int:
        is_denied = (
            action == sqlite3.SQLITE_READ
            and table not in allowed_tables
            and not (table or "").startswith(_CATALOG_PREFIXES)
        )
        return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK

    path = os.path.realpath(path)  # SQLite stores its log next to a symlink's target
    # Without a log file there is no writer. Open it as immutable then, since `mode=ro` creates -wal and -shm files.
    is_idle = not any(os.path.exists(path + suffix) for suffix in ("-wal", "-journal"))
    initial_version = get_database_version(path)
    uri = f"{Path(path).as_uri()}?mode=ro{'&immutable=1' if is_idle else ''}"
    with contextlib.closing(
        sqlite3.connect(uri, uri=True, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None)
    ) as connection:
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("BEGIN")
        connection.set_authorizer(authorize_action)
        yield connection
    if is_idle and get_database_version(path) != initial_version:
        raise sqlite3.OperationalError("the database was modified during the read; the next import will retry")


def get_columns(connection: sqlite3.Connection, table: str) -> set[str]:
    """Return the column names of `table`, or an empty set if this version of the database has no such table."""
    return {name for _, name, *_ in connection.execute(f"PRAGMA table_info({table})")}


def find_unknown_tables(
    connection: sqlite3.Connection, known_tables: Collection[str], *, has_required_tables: bool = True
) -> Iterator[UnknownSchema]:
    """Yield each table that is a new version of one of `known_tables` or has a token count column.

    A client that moves to new tables may leave the old ones in place, so reading those does not fail. Unless
    `has_required_tables`, a database that has any table is reported too. Only the catalog of `connection` is read.
    """
    definitions_by_table = dict(connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))
    if definitions_by_table and not has_required_tables:
        yield UnknownSchema("", "the expected tables are missing")
    base_names = {_TABLE_VERSION_PATTERN.sub("", table) for table in known_tables}
    for table, definition in definitions_by_table.items():
        if table not in known_tables and (
            _TABLE_VERSION_PATTERN.sub("", table) in base_names or _TOKEN_COLUMN_PATTERN.search(definition or "")
        ):
            yield UnknownSchema("", f"the table {table!r} is unknown")


def build_select_list(connection: sqlite3.Connection, table: str, requested_columns: Collection[str]) -> str:
    """Return a SELECT list of `requested_columns`, with NULL for those that `table` lacks in this schema version."""
    existing_columns = get_columns(connection, table)
    return ", ".join(name if name in existing_columns else "NULL" for name in requested_columns)


class RowReader:
    """Incremental reader of the rows added to a database since `cursor`, up to about `max_bytes` in total."""

    def __init__(self, connection: sqlite3.Connection, cursor: Cursor, max_bytes: int | None) -> None:
        self.connection = connection
        self.cursor = cursor
        self.remaining_bytes = max_bytes or float("inf")
        cursor.more = False

    def read_rows(self, table: str, select_list: str, identity_column: str) -> Iterator[tuple[Any, ...]]:
        """Yield each new row of `table` as its rowid followed by the columns in `select_list`.

        Rowids are reused after a deletion, so the cursor stores the `identity_column` of a few rows and resumes after
        the last one that still exists.
        """
        if self.cursor.more:
            return
        anchors = self.cursor.state.get(table, ())
        last_rowid = next(
            (anchor[0] for anchor in anchors if self._fetch_anchor(table, identity_column, anchor[0]) == anchor), 0
        )
        query = f"SELECT rowid, {select_list} FROM {table} WHERE rowid > ? ORDER BY rowid"
        for row in self.connection.execute(query, (last_rowid,)):
            yield row
            last_rowid = row[0]  # the rowid that this query selects first
            self.consume_bytes(sum(len(value) for value in row if type(value) in (str, bytes)))
            if self.remaining_bytes <= 0:
                self.cursor.more = True
                break
        new_anchors = (
            self._fetch_anchor(table, identity_column, last_rowid - row_distance) for row_distance in _ANCHOR_DISTANCES
        )
        self.cursor.state[table] = [anchor for anchor in new_anchors if anchor]

    def reread_rows(self, table: str, select_list: str, row_ids: Iterable[str]) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of `table` whose `id` is in `row_ids`, in the same shape as `read_rows` with `select_list`."""
        for row_id in row_ids:
            yield from self.connection.execute(f"SELECT rowid, {select_list} FROM {table} WHERE id = ?", (row_id,))

    def consume_bytes(self, size_bytes: int = 0) -> None:
        """Count one row, or one event derived from it, with `size_bytes` of text against the limit."""
        self.remaining_bytes -= _ROW_OVERHEAD_BYTES + size_bytes

    def _fetch_anchor(self, table: str, identity_column: str, rowid: int) -> list[Any]:
        query = f"SELECT rowid, quote({identity_column}) FROM {table} WHERE rowid <= ? ORDER BY rowid DESC LIMIT 1"
        return list(self.connection.execute(query, (rowid,)).fetchone() or ())
