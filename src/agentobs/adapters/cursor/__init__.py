"""Adapter for Cursor: the editor's database, and the transcripts of chats that are not in it."""

import os
from collections.abc import Iterator
from pathlib import Path

from agentobs.adapters import editors, sqlite
from agentobs.adapters.base import Adapter, Cursor, get_app_directory, get_env_path, walk_files
from agentobs.adapters.cursor import database, transcripts
from agentobs.events import BadRecord, Event, Prompt


class CursorAgent(Adapter):
    id = "cursor"
    label = "Cursor"
    verified = True
    caveat = (
        "Current builds record no token counts, and older ones only a lower bound without cache usage. "
        "Chats outside the editor's database have no model or tool results either."
    )

    def roots(self) -> list[Path]:
        data_directory = get_env_path("CURSOR_DATA_DIR", Path.home() / ".cursor")
        return [get_app_directory("Cursor") / "User" / "globalStorage", data_directory / "projects"]

    def accepts(self, path: str) -> bool:
        if path.endswith(".txt") and os.path.exists(path.removesuffix(".txt") + ".jsonl"):
            return False
        return _is_database(path) or (transcripts.DIRECTORY_NAME in path and path.endswith((".jsonl", ".txt")))

    def sources(self) -> Iterator[str]:
        yield from self._find_databases()
        for root in dict.fromkeys(root.resolve() for root in self.roots()):
            for directory in root.glob(f"*/{transcripts.DIRECTORY_NAME}"):
                yield from filter(self.accepts, walk_files(str(directory), 3))

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        if database_path := self._find_chat_database(session):
            return iter([database_path])
        return (
            path
            for path in self.sources()
            if not _is_database(path) and transcripts.get_session_and_thread(path)[0] == session
        )

    def session_events(self, session: str) -> Iterator[Event | BadRecord]:
        for path in self.session_sources(session):
            yield from database.read_chat(path, session) if _is_database(path) else self.events(path)

    def expects_usage(self, path: str, cursor: Cursor) -> bool:
        return False

    def stamp(self, path: str) -> tuple[int, int]:
        return sqlite.get_database_version(path) if _is_database(path) else super().stamp(path)

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        if _is_database(path):
            yield from database.read_events(path, cursor, detail, limit)
            return
        session, thread = transcripts.get_session_and_thread(path)
        # The result is stored in the cursor, because deleting a chat from the database does not delete its transcript.
        if cursor.state.get("copy") or self._find_chat_database(thread or session):
            cursor.state["copy"], cursor.more = True, False
            yield editors.build_skipped_event(session, "copy of a chat in the database")
        else:
            yield from transcripts.read_events(path, cursor, detail, limit)

    def find_turn_key(self, session: str, generation_id: str) -> str:
        """Return the key of the turn that just ended in `session`.

        A `Request` with this key replaces the unrecorded one from the history. The database identifies a turn by
        `generation_id`. A transcript has no ids, so its latest turn is used.
        """
        key = generation_id
        for path in self.session_sources(session):
            if not _is_database(path) and not transcripts.get_session_and_thread(path)[1]:
                for event in transcripts.read_events(path, Cursor(), False, None):
                    key = event.key if isinstance(event, Prompt) else key
        return key

    def _find_databases(self) -> list[str]:
        paths = (os.path.realpath(root / database.FILENAME) for root in self.roots())
        return list(filter(os.path.isfile, dict.fromkeys(paths)))

    def _find_chat_database(self, chat_id: str) -> str | None:
        return next((path for path in self._find_databases() if database.has_chat(path, chat_id)), None)


def _is_database(path: str) -> bool:
    return path.endswith(".vscdb")
