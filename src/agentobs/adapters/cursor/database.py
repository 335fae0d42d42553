"""Incremental reader of `state.vscdb`, which reads only the chats that changed."""

import functools
import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from agentobs._util import clock
from agentobs.adapters import editors, sqlite
from agentobs.adapters.base import Cursor
from agentobs.adapters.coercion import parse_timestamp
from agentobs.adapters.cursor.parser import ChatParser
from agentobs.adapters.cursor.records import (
    BUBBLE_DECODER,
    CHAT_DECODER,
    LISTING_DECODER,
    USER_BUBBLE_TYPE,
    Bubble,
    Chat,
)
from agentobs.adapters.json_document import Checkpoint, decode_record
from agentobs.events import BadRecord, Event, SessionInfo

FILENAME = "state.vscdb"

_TABLES = ("cursorDiskKV",)  # excludes ItemTable, which contains the authentication tokens
_CHAT_PREFIX, _BUBBLE_PREFIX = "composerData:", "bubbleId:"
_ACTIVE_WINDOW_MS = clock.HOUR_MS  # rows of a chat active within this window may be updated in place
_MAX_CHECKPOINTS = 8  # retained for the most recently read chats


class _ResumeState(NamedTuple):
    """The state needed to resume reading a chat.

    `state` stores its checkpoint, `changed_ids` lists the messages changed since (`None` if any may have changed), and
    messages older than `stable_before_ms` are no longer updated in place.
    """

    state: dict[str, Any]
    changed_ids: set[str] | None
    stable_before_ms: int


def read_events(path: str, cursor: Cursor, include_detail: bool, max_bytes: int | None) -> Iterator[Event | BadRecord]:
    """Yield the events of the chats in the database at `path` that changed since `cursor`.

    Cursor changes a row by replacing it, which assigns a higher rowid, so only chats with such rows are read. The
    cursor's offset only indicates import progress. With `include_detail` it stays 0, because it is not a seekable
    position.
    """
    state, start_offset = cursor.state, cursor.offset
    stable_before_ms = sqlite.get_database_version(path)[0] // 10**6 - _ACTIVE_WINDOW_MS
    checkpoints = state.setdefault("bookmarks", {})
    with sqlite.open_read_only(path, _TABLES) as connection:
        store = _ChatStore(connection, path, include_detail)
        if "pass" not in state:
            state["pass"] = {"anchors": store.get_anchors(), "after": "", "live": []}
            cursor.offset = start_offset = 0
        current_pass = state["pass"]
        changes_by_chat = store.find_changed_chats(state.get("anchors", []))
        chat_ids = changes_by_chat.keys() | state.get("live", ())
        for chat_id in sorted(chat_id for chat_id in chat_ids if chat_id > current_pass["after"]):
            checkpoint_state = checkpoints.pop(chat_id, {})
            resume_state = _ResumeState(checkpoint_state, changes_by_chat.get(chat_id, set()), stable_before_ms)
            yield from store.iter_events(chat_id, None if include_detail else resume_state)
            if checkpoint_state:
                checkpoints = state["bookmarks"] = dict(
                    [*checkpoints.items(), (chat_id, checkpoint_state)][-_MAX_CHECKPOINTS:]
                )
            current_pass["after"], cursor.offset = chat_id, 0 if include_detail else start_offset + store.bytes_read
            if store.last_active_ms > stable_before_ms:
                current_pass["live"].append(chat_id)
            if max_bytes and store.bytes_read >= max_bytes:
                cursor.more = True
                return
        if store.draft_count == len(chat_ids) and not store.has_prefix(_BUBBLE_PREFIX):
            yield editors.build_skipped_event("", "no chats yet")
        # Rows may have been written during a pass that spans several reads; one additional pass imports them.
        cursor.more = store.get_anchors() != current_pass["anchors"] and not state.get("overtaken")
    cursor.state = {"anchors": current_pass["anchors"], "live": current_pass["live"], "overtaken": cursor.more}
    cursor.state["bookmarks"], cursor.offset = checkpoints, 0 if include_detail else os.path.getsize(path)


def read_chat(path: str, session: str) -> Iterator[Event | BadRecord]:
    """Yield all events of the chat `session` and its subagents from the database at `path`."""
    with sqlite.open_read_only(path, _TABLES) as connection:
        store = _ChatStore(connection, path, include_detail=True)
        for chat_id in (session, *store.list_subagents(session)):
            yield from store.iter_events(chat_id)


def has_chat(path: str, chat_id: str) -> bool:
    with sqlite.open_read_only(path, _TABLES) as connection:
        store = _ChatStore(connection, path, include_detail=False)
        if store.has_prefix(f"{_BUBBLE_PREFIX}{chat_id}:"):
            return store.has_prefix(_CHAT_PREFIX + chat_id)
        row = store.load_row(_CHAT_PREFIX + chat_id, CHAT_DECODER)
        return isinstance(row, Chat) and bool(row.conversation)


class _ChatStore:
    def __init__(self, connection: sqlite3.Connection, path: str, include_detail: bool) -> None:
        self.execute_query = connection.execute
        self.path = Path(path)
        self.include_detail = include_detail
        self.bytes_read = self.draft_count = 0
        self.last_active_ms = 0.0  # time of the last activity in the most recently read chat

    def get_anchors(self) -> list[list[int]]:
        """Return the rowid and key hash of rows at exponentially increasing distances from the end of the table.

        As long as an anchor row is unchanged, no new row can precede it.
        """
        max_rowid = self.execute_query("SELECT max(rowid) FROM cursorDiskKV").fetchone()[0] or 0
        query = "SELECT rowid, key FROM cursorDiskKV WHERE rowid <= ? ORDER BY rowid DESC LIMIT 1"
        rows = (
            self.execute_query(query, (max_rowid + 1 - 2**exponent,)).fetchone()
            for exponent in range(max_rowid.bit_length())
        )
        return [[rowid, _hash_key(key)] for rowid, key in dict.fromkeys(filter(None, rows))]

    def find_changed_chats(self, anchors: list[list[int]]) -> dict[str, set[str] | None]:
        """Map each chat that changed after `anchors` to its changed message ids, or to `None` if those are unknown."""
        for rowid, digest in anchors:
            row = self.execute_query("SELECT key FROM cursorDiskKV WHERE rowid = ?", (rowid,)).fetchone()
            if row and _hash_key(row[0]) == digest:  # otherwise it was replaced, deleted or renumbered by VACUUM
                keys = (
                    str(key) for (key,) in self.execute_query("SELECT key FROM cursorDiskKV WHERE rowid > ?", (rowid,))
                )
                changes_by_chat: dict[str, set[str]] = {}
                for _, chat_id, *bubble_ids in (
                    key.split(":", 2) for key in keys if key.startswith((_CHAT_PREFIX, _BUBBLE_PREFIX))
                ):
                    changes_by_chat.setdefault(chat_id, set()).update(bubble_ids)
                return dict(changes_by_chat)
        return dict.fromkeys(self.list_keys(_CHAT_PREFIX))

    def list_keys(self, prefix: str) -> list[str]:
        rows = self.execute_query("SELECT key FROM cursorDiskKV WHERE key >= ? AND key < ?", _get_key_range(prefix))
        return [key.removeprefix(prefix) for (key,) in rows]

    def has_prefix(self, prefix: str) -> bool:
        query = "SELECT 1 FROM cursorDiskKV WHERE key >= ? AND key < ?"
        return bool(self.execute_query(query, _get_key_range(prefix)).fetchone())

    def list_subagents(self, session: str) -> list[str]:
        query = "SELECT key FROM cursorDiskKV WHERE key >= ? AND key < ? AND instr(CAST(value AS BLOB), ?)"
        candidate_ids = [
            key.removeprefix(_CHAT_PREFIX)
            for (key,) in self.execute_query(query, (*_get_key_range(_CHAT_PREFIX), b'"subagentInfo"'))
        ]
        return [chat_id for chat_id in candidate_ids if chat_id != session and self.resolve_session(chat_id) == session]

    def resolve_session(self, chat_id: str, remaining_depth: int = 8) -> str:
        row = self.load_row(_CHAT_PREFIX + chat_id, CHAT_DECODER)
        if not (remaining_depth and isinstance(row, Chat) and (parent := row.subagent_info)):
            return chat_id
        parent_id = parent.root_parent_conversation_id or parent.parent_composer_id
        return self.resolve_session(parent_id, remaining_depth - 1) if parent_id else chat_id

    def load_row[T](self, key: str, decoder: msgspec.json.Decoder[T]) -> T | BadRecord | None:
        row = self.execute_query("SELECT CAST(value AS BLOB) FROM cursorDiskKV WHERE key = ?", (key,)).fetchone()
        if not (row and row[0]):
            return None
        self.bytes_read += len(row[0])
        return decode_record(row[0], decoder, f"row {key}")

    def iter_events(self, chat_id: str, resume_state: _ResumeState | None = None) -> Iterator[Event | BadRecord]:
        self.last_active_ms = 0
        row = self.load_row(_CHAT_PREFIX + chat_id, CHAT_DECODER)
        if not isinstance(row, Chat):
            yield from [row] if row else []
            return
        session = self.resolve_session(chat_id) if row.subagent_info else chat_id
        parser = ChatParser(row, session, "" if session == chat_id else chat_id, self.include_detail)
        listed_ids = dict.fromkeys(header.bubble_id for header in row.full_conversation_headers_only or ())
        if not (listed_ids or row.conversation):
            self.draft_count += 1
            return
        for event in parser.start_chat():
            if isinstance(event, SessionInfo) and not event.cwd:
                event.cwd = self.directories_by_chat.get(chat_id)
            yield event
        bubble_ids, resume_state = list(listed_ids), resume_state or _ResumeState({}, None, 0)
        checkpoint = _load_checkpoint(bubble_ids, resume_state, (session, parser.model))
        parser.model = checkpoint.parser_state or parser.model
        for index, bubble in self.iter_bubbles(chat_id, row, bubble_ids, checkpoint.start_index):
            prompt_time = (
                isinstance(bubble, Bubble) and bubble.type == USER_BUBBLE_TYPE and parse_timestamp(bubble.created_at)
            )
            if prompt_time and clock.to_ms(prompt_time) < resume_state.stable_before_ms:
                checkpoint.save_position(index, parser.model)
            yield from [bubble] if isinstance(bubble, BadRecord) else parser.parse_bubble(bubble)
        # Editing an earlier prompt removes the later messages from the list, but their tokens were still billed.
        for bubble_id in self.list_keys(f"{_BUBBLE_PREFIX}{chat_id}:") if listed_ids else ():
            dropped_bubble = (
                None
                if bubble_id in listed_ids
                else self.load_row(f"{_BUBBLE_PREFIX}{chat_id}:{bubble_id}", BUBBLE_DECODER)
            )
            if isinstance(dropped_bubble, Bubble) and parser.add_dropped_usage(dropped_bubble):
                resume_state.state.clear()  # the usage may belong to a turn before the checkpoint
        yield from parser.finish_chat()
        self.last_active_ms = max(row.last_updated_at or 0, clock.to_ms(parser.timestamp) if parser.timestamp else 0)

    def iter_bubbles(
        self, chat_id: str, row: Chat, listed_ids: list[str], start_index: int
    ) -> Iterator[tuple[int, Bubble | BadRecord]]:
        bubble_ids = listed_ids or [f"{chat_id}/{index}" for index in range(len(row.conversation or ()))]
        for index, bubble_id in enumerate(bubble_ids[start_index:], start_index):
            if row.conversation and not listed_ids:
                bubble: Any = decode_record(
                    bytes(row.conversation[index]), BUBBLE_DECODER, f"row {_CHAT_PREFIX}{chat_id}"
                )
            else:
                bubble = self.load_row(f"{_BUBBLE_PREFIX}{chat_id}:{bubble_id}", BUBBLE_DECODER)
            if isinstance(bubble, Bubble):
                bubble.bubble_id = bubble.bubble_id or bubble_id
            if bubble:
                yield index, bubble

    @functools.cached_property
    def directories_by_chat(self) -> dict[str, str]:
        """The project directory of each chat that a workspace lists. Older chats do not record their own project."""
        directories: dict[str, str] = {}
        for path in sorted(self.path.parent.parent.glob(f"workspaceStorage/*/{FILENAME}")):
            try:
                directories |= _read_workspace_chats(path, sqlite.get_database_version(str(path)))
            except OSError, sqlite3.Error, ValueError:
                continue
        return directories


def _load_checkpoint(bubble_ids: list[str], resume_state: _ResumeState, context: object) -> Checkpoint:
    messages = [bubble_id.encode() for bubble_id in bubble_ids]
    checkpoint = Checkpoint(messages, resume_state.state, context)
    if resume_state.changed_ids is not None and resume_state.changed_ids.isdisjoint(
        bubble_ids[: checkpoint.start_index]
    ):
        return checkpoint
    resume_state.state.clear()
    return Checkpoint(messages, resume_state.state, context)


@functools.lru_cache(maxsize=1024)
def _read_workspace_chats(path: Path, file_version: object) -> dict[str, str]:
    if not (directory := editors.read_workspace_directory(path.parent)):
        return {}
    query = "SELECT value FROM ItemTable WHERE key IN ('composer.composerData', 'composer.composerHeaders')"
    with sqlite.open_read_only(str(path), ("ItemTable",)) as connection:
        listings = [LISTING_DECODER.decode(value or "{}") for (value,) in connection.execute(query)]
    chat_ids = [chat_entry.composer_id for listing in listings for chat_entry in listing.all_composers]
    chat_ids += (chat_id for listing in listings for chat_id in listing.selected_composer_ids)
    return dict.fromkeys(chat_ids, directory)


def _get_key_range(prefix: str) -> tuple[str, str]:
    return prefix, prefix + "\x7f"


def _hash_key(key: object) -> int:
    return zlib.crc32(ascii(key).encode())
