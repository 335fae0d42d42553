"""Adapter for GitHub Copilot CLI."""

import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from agentobs.adapters import jsonl, sqlite, transcripts
from agentobs.adapters.base import Adapter, Cursor, get_env_path
from agentobs.adapters.copilot import database
from agentobs.adapters.copilot.parser import REQUIRED_TYPES, LogParser
from agentobs.adapters.copilot.records import RECORD_DECODER
from agentobs.adapters.fields import get_call_key
from agentobs.events import BadRecord, Event, SessionInfo

__all__ = ["CopilotCli", "get_call_key"]

_LOG_FILENAME = "events.jsonl"
_TITLE_PATTERN = re.compile(r"^(?:name|summary): +(?:[|>][-+\d]*\s+)?(\S.*)", re.MULTILINE)


class CopilotCli(Adapter):
    id = "copilot"
    label = "Copilot CLI"
    verified = True
    caveat = (
        "One-hour cache writes are not distinguished from five-minute ones. "
        "Older versions record input only at a clean exit, so the usage of a crashed run is a lower bound."
    )

    def roots(self) -> list[Path]:
        return [get_env_path("COPILOT_HOME", Path.home() / ".copilot")]

    def accepts(self, path: str) -> bool:
        directory, name = os.path.split(path)
        return name in (_LOG_FILENAME, database.FILENAME) or (
            name.endswith(".jsonl") and os.path.basename(directory) == "session-state"
        )

    def sources(self) -> Iterator[str]:
        for root in self.roots():
            sessions = []
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                sessions = os.listdir(root / "session-state")
            yield from _iter_source_files(root, {name.removesuffix(".jsonl") for name in sessions})

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        """Yield the log of `session` and the database, which the client writes immediately while the log is delayed."""
        for root in self.roots():
            yield from _iter_source_files(root, {os.path.basename(session)})

    def session_events(self, session: str) -> Iterator[Event | BadRecord]:
        emitted_keys = set()
        paths = list(self.session_sources(session))
        if all(path.endswith(database.FILENAME) for path in paths):  # the log was deleted or renamed
            paths[:0] = (path for path in self.sources() if path not in paths and self._is_session_log(path, session))
        for path in paths:
            if path.endswith(database.FILENAME):
                database_events = database.read_session_events(path, session)
                yield from (
                    event for event in database_events if isinstance(event, BadRecord) or event.key not in emitted_keys
                )
                continue
            for event in self.events(path):
                if not isinstance(event, BadRecord):
                    emitted_keys.add(event.key)
                yield event

    def _is_session_log(self, path: str, session: str) -> bool:
        return any(
            isinstance(event, Event) and event.session == session for event in self.read(path, Cursor(), limit=1)
        )

    def find_log_files(self) -> Iterator[Path]:
        for root in dict.fromkeys(self.roots()):
            yield from root.glob("logs/*.log")

    def expects_usage(self, path: str, cursor: Cursor) -> bool:
        """Return false for a log whose usage is in the database, and for the database, which older versions lack."""
        return cursor.state.get("coverage") != "all" and not path.endswith(database.FILENAME)

    def stamp(self, path: str) -> tuple[int, int]:
        return sqlite.get_database_version(path) if path.endswith(database.FILENAME) else super().stamp(path)

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        if path.endswith(database.FILENAME):
            yield from database.read_events(path, cursor, limit)
            return
        jsonl.rewind_if_rewritten(path, cursor)
        session_directory = Path(path).parent if os.path.basename(path) == _LOG_FILENAME else Path(path).with_suffix("")
        parser = LogParser(
            session_directory.name, str(session_directory.parent.parent / database.FILENAME), cursor.state, detail
        )
        runs = jsonl.read_runs(path, cursor, RECORD_DECODER, limit)
        yield from transcripts.parse_records(runs, cursor, parser.parse_record, lambda: parser.session, REQUIRED_TYPES)
        if "opened" in cursor.state and (title := _read_title(session_directory / "workspace.yaml")):
            yield SessionInfo(session=parser.session, at=None, title=title)


def _iter_source_files(root: Path, sessions: set[str]) -> Iterator[str]:
    """Yield the logs of `sessions` and the database under `root`.

    Session directories are not traversed, because they also contain the agent's temporary files.
    """
    directory = os.path.realpath(root)
    for session in sessions:
        session_directory = os.path.join(directory, "session-state", session)
        yield from filter(
            os.path.isfile, (os.path.join(session_directory, _LOG_FILENAME), f"{session_directory}.jsonl")
        )
    if os.path.isfile(path := os.path.join(directory, database.FILENAME)):
        yield path


def _read_title(workspace_path: Path) -> str | None:
    try:
        if not (match := _TITLE_PATTERN.search(workspace_path.read_text("utf-8-sig", errors="replace"))):
            return None
        title = match[1].strip()
        if title.startswith("'"):
            return title[1:].removesuffix("'").replace("''", "'")
        return str(json.loads(title)) if title.startswith('"') else title
    except OSError, ValueError:
        return None
