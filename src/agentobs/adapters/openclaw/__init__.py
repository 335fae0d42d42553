"""Adapter for OpenClaw."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from agentobs.adapters import jsonl, sqlite, transcripts
from agentobs.adapters.base import Adapter, Cursor, get_env_path, glob_roots
from agentobs.adapters.openclaw.database import TABLES, DatabaseReader
from agentobs.adapters.openclaw.parser import EntryParser
from agentobs.adapters.pi.records import ENTRY_DECODER, REQUIRED_TYPES
from agentobs.events import BadRecord, Event

_DATABASE_FILENAME = "openclaw-agent.sqlite"
_DATABASE_PATTERN = f"*/agent/{_DATABASE_FILENAME}"


class OpenClaw(Adapter):
    id = "openclaw"
    label = "OpenClaw"
    verified = True
    caveat = "Transcripts that were moved to cold storage before their first import are not read."

    def roots(self) -> list[Path]:
        default_directory = get_env_path("OPENCLAW_HOME", Path.home()) / ".openclaw"
        return [get_env_path("OPENCLAW_STATE_DIR", default_directory) / "agents"]

    def accepts(self, path: str) -> bool:
        """Return whether `path` is a database, or an older version's transcript, which a reset or deletion renames."""
        _, separator, suffix = os.path.basename(path).partition(".jsonl")
        is_transcript = separator and (not suffix or suffix.startswith((".reset.", ".deleted.")))
        return _is_database(path) or (bool(is_transcript) and not path.endswith((".zst", ".trajectory.jsonl")))

    def sources(self) -> Iterator[str]:
        return filter(self.accepts, glob_roots(self, _DATABASE_PATTERN, "*/sessions/*.jsonl*"))

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        file_pattern = f"*/sessions/{glob.escape(os.path.basename(session))}.jsonl*"
        return filter(self.accepts, glob_roots(self, _DATABASE_PATTERN, file_pattern))

    def session_events(self, session: str) -> Iterator[Event | BadRecord]:
        for path in self.session_sources(session):
            if _is_database(path):
                with sqlite.open_read_only(path, TABLES) as connection:
                    yield from DatabaseReader(connection, include_detail=True).read_session(session)
            else:
                yield from self.events(path)

    def get_root_session(self, session: str) -> str:
        for path in glob_roots(self, _DATABASE_PATTERN):
            with sqlite.open_read_only(path, TABLES) as connection:
                session = DatabaseReader(connection, include_detail=False).get_root_session(session)
        return session

    def stamp(self, path: str) -> tuple[int, int]:
        return sqlite.get_database_version(path) if _is_database(path) else super().stamp(path)

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        if _is_database(path):
            with sqlite.open_read_only(path, TABLES) as connection:
                yield from DatabaseReader(connection, detail).read_new_rows(cursor, limit)
            return
        jsonl.rewind_if_rewritten(path, cursor)
        session = os.path.basename(path).partition(".jsonl")[0]
        parser = EntryParser(session, session, cursor.state, detail)
        runs = jsonl.read_runs(path, cursor, ENTRY_DECODER, limit)
        yield from transcripts.parse_records(runs, cursor, parser.parse_entry, lambda: session, REQUIRED_TYPES)


def _is_database(path: str) -> bool:
    return os.path.basename(path) == _DATABASE_FILENAME
