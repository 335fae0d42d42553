"""Hermes sessions and their parent-child relationships."""

import functools
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated

import msgspec

from agentobs import events
from agentobs.adapters import sqlite
from agentobs.adapters.fields import get_call_key
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, Event

EpochSeconds = Annotated[float, msgspec.Meta(ge=0, le=10**11)]

_MAX_ANCESTORS = 256
_LAST_DELEGATION_QUERY = """
    SELECT json_extract(call.value, '$.id') FROM messages, json_each(tool_calls) AS call
    WHERE session_id = ? AND timestamp <= ? AND json_valid(tool_calls) AND call.value LIKE '%"delegate_task"%'
    ORDER BY messages.id DESC LIMIT 1"""


class Session(msgspec.Struct, array_like=True):
    started_at: EpochSeconds
    source: str | None
    parent_session_id: str | None
    model_config: str | None
    cwd: str | None
    git_branch: str | None
    title: str | None

    @property
    def is_subagent(self) -> bool:
        return self.source == "subagent" or '"_delegate_from"' in (self.model_config or "")


class _ParentIds(msgspec.Struct, rename={"delegate": "_delegate_from", "branch": "_branched_from"}):
    delegate: str | None = None
    branch: str | None = None


class SessionRepository:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection
        self.columns = sqlite.build_select_list(connection, "sessions", Session.__struct_fields__)
        self.find_session = functools.lru_cache(maxsize=1024)(self._load_session)
        self.get_root_id = functools.lru_cache(maxsize=1024)(self._resolve_root_id)

    def build_location(self, session: str, timestamp_seconds: float) -> EventFields:
        root_id = self.get_root_id(session)
        timestamp = datetime.fromtimestamp(timestamp_seconds, UTC)
        return EventFields(session=root_id, at=timestamp, thread="" if root_id == session else session, offset=0)

    def get_lineage(self, session: str) -> list[str]:
        """Return the id `session` followed by the ids of its ancestors, nearest first."""
        session_ids = [session]
        while (
            (row := self.find_session(session_ids[-1])) and row.parent_session_id and len(session_ids) < _MAX_ANCESTORS
        ):
            session_ids.append(row.parent_session_id)
        return session_ids

    def get_origin_id(self, session: str) -> str:
        """Return the id of the earliest session that may share messages with `session`.

        A subagent inherits no messages.
        """
        return session if self.get_root_id(session) != session else self.get_lineage(session)[-1]

    def make_call_key(self, session: str, call_id: str) -> str:
        return get_call_key(call_id) or f"{self.get_origin_id(session)}/{call_id}"

    def list_thread_ids(self, session: str) -> list[str]:
        """Return the id of the top-level `session` followed by the ids of its subagents."""
        session_ids = [session]
        for session_id in session_ids:
            children = self.connection.execute("SELECT id FROM sessions WHERE parent_session_id = ?", (session_id,))
            session_ids += [child for (child,) in children if child != session and self.get_root_id(child) == session]
        return session_ids

    def iter_events(self, session: str, include_detail: bool) -> Iterator[Event]:
        if not (session_row := self.find_session(session)):
            return
        location = self.build_location(session, session_row.started_at)
        row_with_cwd = next(
            (row for session_id in self.get_lineage(session) if (row := self.find_session(session_id)) and row.cwd),
            session_row,
        )
        if not location["thread"]:
            yield events.SessionInfo(
                **location, opened=True, title=session_row.title, parent=session_row.parent_session_id
            )
        yield events.SessionInfo(**location, cwd=row_with_cwd.cwd, branch=row_with_cwd.git_branch)
        if not include_detail:
            return
        for (prompt,) in self.connection.execute("SELECT system_prompt FROM sessions WHERE id = ?", (session,)):
            if prompt:
                yield events.Context(**location, key=session, label="system prompt", text=Body(prompt))
        if location["thread"] and (parent := session_row.parent_session_id):
            for (call_id,) in self.connection.execute(_LAST_DELEGATION_QUERY, (parent, session_row.started_at)):
                yield events.Subagent(**location, key=self.make_call_key(parent, str(call_id)))

    def _resolve_root_id(self, session: str) -> str:
        session_ids = self.get_lineage(session)
        return next(
            (
                session_id
                for session_id in session_ids
                if not ((row := self.find_session(session_id)) and row.is_subagent)
            ),
            session_ids[-1],
        )

    def _load_session(self, session: str) -> Session | None:
        row = self.connection.execute(f"SELECT {self.columns} FROM sessions WHERE id = ?", (session,)).fetchone()
        session_row = None
        try:
            session_row = msgspec.convert(row, Session)
            if not session_row.parent_session_id and session_row.model_config:  # deleting a parent clears the column
                parent_ids = msgspec.json.decode(session_row.model_config, type=_ParentIds)
                session_row.parent_session_id = parent_ids.delegate or parent_ids.branch
        except ValueError:
            pass
        return session_row
