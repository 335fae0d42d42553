"""Adapter for Hermes Agent."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from agentobs.adapters import sqlite
from agentobs.adapters.base import Adapter, Cursor, get_env_path
from agentobs.adapters.fields import get_call_key
from agentobs.adapters.hermes.messages import MessageParser
from agentobs.adapters.hermes.sessions import SessionRepository
from agentobs.adapters.hermes.totals import USAGE_TABLE, TotalsReader
from agentobs.events import BadRecord, Event

__all__ = ["Hermes", "get_call_key"]

_DATABASE_FILENAME = "state.db"
_TABLES = ("sessions", "messages", USAGE_TABLE)
_MAX_WATCHED_SESSIONS = 32


class Hermes(Adapter):
    id = "hermes"
    label = "Hermes"
    verified = True
    caveat = (
        "Only running totals are recorded, so their split by day is approximate. "
        "A manual /compress and failed requests are not recorded."
    )

    def roots(self) -> list[Path]:
        default_home = Path.home() / ".hermes"
        if sys.platform == "win32":
            default_home = get_env_path("LOCALAPPDATA", Path.home() / "AppData" / "Local") / "hermes"
        hermes_home = get_env_path("HERMES_HOME", default_home)
        return [hermes_home.parent.parent if hermes_home.parent.name == "profiles" else hermes_home]

    def accepts(self, path: str) -> bool:
        return os.path.basename(path) == _DATABASE_FILENAME

    def sources(self) -> Iterator[str]:
        """Yield the database of each profile.

        The root is not traversed: it also contains backups and the client's code.
        """
        for root in self.roots():
            paths = root / _DATABASE_FILENAME, *sorted(root.glob(f"profiles/*/{_DATABASE_FILENAME}"))
            yield from dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path))

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        return self.sources()

    def session_events(self, session: str) -> Iterator[Event | BadRecord]:
        for path in self.sources():
            with sqlite.open_read_only(path, _TABLES) as connection:
                session_repository = SessionRepository(connection)
                message_parser = MessageParser(connection, session_repository, include_detail=True)
                totals_reader = TotalsReader(connection, session_repository, {})
                session_ids = session_repository.list_thread_ids(session)
                for session_id in session_ids:
                    yield from session_repository.iter_events(session_id, include_detail=True)
                query = f"SELECT rowid, {message_parser.columns} FROM messages WHERE session_id = ? ORDER BY rowid"
                for row in sorted(
                    row for session_id in session_ids for row in connection.execute(query, (session_id,))
                ):
                    yield from message_parser.parse_row(row)
                for session_id in session_ids:
                    yield from totals_reader.iter_requests(session_id)

    def get_root_session(self, session: str) -> str:
        """Return the top-level session of `session`, which is a thread id if a hook runs in a subagent."""
        for path in self.sources():
            with sqlite.open_read_only(path, _TABLES) as connection:
                if (session_repository := SessionRepository(connection)).find_session(session):
                    return session_repository.get_root_id(session)
        return session

    def find_log_files(self) -> Iterator[Path]:
        for root in dict.fromkeys(self.roots()):
            yield from root.glob("logs/*.log")

    def stamp(self, path: str) -> tuple[int, int]:
        return sqlite.get_database_version(path)

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        with sqlite.open_read_only(path, _TABLES) as connection:
            session_repository, row_reader = SessionRepository(connection), sqlite.RowReader(connection, cursor, limit)
            yield from sqlite.find_unknown_tables(connection, _TABLES)
            message_parser = MessageParser(connection, session_repository, detail)
            totals_reader = TotalsReader(connection, session_repository, cursor.state)
            # Titles and totals are updated in place, so the most recently used sessions are read again.
            recent_sessions: dict[str, None] = dict.fromkeys(cursor.state.get("watched", ()))

            def mark_recent(session: str) -> None:
                recent_sessions[session] = recent_sessions.pop(session, None)

            for table, column in totals_reader.session_columns.items():
                for _, session in row_reader.read_rows(table, column, column):
                    mark_recent(session)
                    for event in totals_reader.iter_requests(session):
                        row_reader.consume_bytes()
                        yield event
            for row in row_reader.read_rows("messages", message_parser.columns, "timestamp"):
                mark_recent(row[1])
                yield from message_parser.parse_row(row)
            for session in recent_sessions:
                yield from session_repository.iter_events(session, detail)
                yield from totals_reader.iter_requests(session)
            cursor.state["watched"] = list(recent_sessions)[-_MAX_WATCHED_SESSIONS:]
            totals_reader.save_state(cursor.state["watched"], is_complete=not cursor.more)
