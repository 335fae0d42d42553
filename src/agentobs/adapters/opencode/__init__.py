"""Adapter for OpenCode."""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from agentobs.adapters import sqlite
from agentobs.adapters.base import Adapter, Cursor, get_env_path
from agentobs.adapters.fields import get_call_key
from agentobs.adapters.opencode import storage
from agentobs.adapters.opencode.database import TREE_TABLE, TableReader
from agentobs.adapters.opencode.database_v2 import TableReaderV2
from agentobs.events import BadRecord, Event

__all__ = ["OpenCode", "get_call_key"]

_TABLES = ("session", "message", "part", "session_v2", "session_message", "session_part", TREE_TABLE)


class OpenCode(Adapter):
    """The OpenCode adapter. `id` also names the data directory, the database and its environment variable."""

    id = "opencode"
    label = "OpenCode"
    verified = True
    caveat = "Retried requests are not recorded. Title requests have no model, and version 1 does not record them."
    revision = 1
    table_readers: ClassVar[tuple[type[TableReader], ...]] = (TableReader, TableReaderV2)

    def roots(self) -> list[Path]:
        """Return the data directories. OpenCode uses the XDG data directory on every platform."""
        data_directory = get_env_path("XDG_DATA_HOME", Path.home() / ".local" / "share") / self.id
        return list(dict.fromkeys([data_directory, self._get_database_path(data_directory).parent]))

    def accepts(self, path: str) -> bool:
        return path in self._find_databases() or (storage.is_source(path) and "storage" in Path(path).parts)

    def sources(self) -> Iterator[str]:
        yield from self._find_databases()
        for root in self._resolve_roots():
            yield from storage.iter_sources(root)

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        yield from self._find_databases()
        yield from self._iter_legacy_sources(session)

    def session_events(self, session: str) -> Iterator[Event | BadRecord]:
        """Yield the events of `session`, preferring the database: migrated legacy files are no longer updated."""
        has_events = False
        for path in self._find_databases():
            with self._open_database(path, include_detail=True) as (_, readers):
                for reader in readers:
                    for event in reader.read_session_tree(session):
                        has_events = True
                        yield event
            if has_events:
                return
        for path in self._iter_legacy_sources(session):
            yield from self.events(path)

    def get_root_session(self, session: str) -> str:
        """Return the top-level session of `session`, which is a thread id if a hook runs in a subagent."""
        for path in self._find_databases():
            with self._open_database(path, include_detail=False) as (_, readers):
                if reader := next((reader for reader in readers if reader.find_session(session)), None):
                    return reader.parser.get_root_id(session)
        return session

    def find_log_files(self) -> Iterator[Path]:
        for root in dict.fromkeys(self.roots()):
            yield from root.glob("log/*.log")

    def stamp(self, path: str) -> tuple[int, int]:
        return storage.get_source_version(path) if storage.is_source(path) else sqlite.get_database_version(path)

    def expects_usage(self, path: str, cursor: Cursor) -> bool:
        return not path.endswith(".json")

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        if storage.is_source(path):
            yield from storage.read_events(path, cursor.state, detail)
            return
        with self._open_database(path, detail) as (connection, readers):
            yield from sqlite.find_unknown_tables(connection, _TABLES, has_required_tables=bool(readers))
            row_reader = sqlite.RowReader(connection, cursor, limit)
            for reader in readers:
                yield from reader.read_new_rows(row_reader)

    @contextlib.contextmanager
    def _open_database(self, path: str, include_detail: bool) -> Iterator[tuple[sqlite3.Connection, list[TableReader]]]:
        """Open the database at `path`, with a reader for each version of the schema that it contains."""
        with sqlite.open_read_only(path, _TABLES) as connection:
            readers = [
                reader_class(connection, include_detail)
                for reader_class in self.table_readers
                if sqlite.get_columns(connection, reader_class.session_table)
            ]
            yield connection, readers

    def _resolve_roots(self) -> list[str]:
        return list(dict.fromkeys(map(os.path.realpath, self.roots())))

    def _iter_legacy_sources(self, session: str) -> Iterator[str]:
        return (path for root in self._resolve_roots() for path in storage.iter_session_sources(root, session))

    def _get_database_path(self, data_directory: Path) -> Path:
        return data_directory / get_env_path(f"{self.id.upper()}_DB", Path(f"{self.id}.db"))

    def _find_databases(self) -> list[str]:
        """Return the paths of the existing databases. Each release channel has its own."""
        roots = self.roots()
        channel_paths = (path for root in roots for path in sorted(root.glob(f"{self.id}*.db")))
        paths = self._get_database_path(roots[0]), *channel_paths
        return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path)))
