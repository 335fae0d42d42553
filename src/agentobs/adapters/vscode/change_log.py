"""Reconstruction of a chat from its change log. Only the containers on the path of a change are decoded."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw

from agentobs.adapters import jsonl
from agentobs.adapters.base import Cursor
from agentobs.adapters.json_document import SHALLOW_DECODER, decode_leniently
from agentobs.adapters.vscode.records import CHANGE_DECODER, CHAT_DECODER, Change, Chat
from agentobs.events import BadRecord

_REPLACE, _SET, _APPEND, _DELETE = range(4)


type ReplayResult = tuple[Chat | BadRecord, Iterable[tuple[int, bytes]]]
"""The chat's top-level fields, and the index and JSON of each reconstructed turn."""


def replay_log(path: str, state: dict[str, Any], bad_records: list[BadRecord]) -> ReplayResult:
    """Replay the change log at `path`, appending invalid records to `bad_records`.

    `state` stores the line that started the last turn. Replay resumes there, since later lines seldom change earlier
    turns.
    """
    if checkpoint := state.pop("resume", None):
        offset, line_number, skipped_turns, chat_fields, end_offset, checksum = checkpoint
        with open(path, "rb") as file:
            is_intact = jsonl.compute_checksum(file, end_offset) == checksum
        root = {"chat": chat_fields | {"requests": [None] * skipped_turns}}
        if is_intact and (
            result := _replay_from_cursor(path, Cursor(offset, line_number), root, skipped_turns, state, bad_records)
        ):
            return result
    result = _replay_from_cursor(path, Cursor(), {"chat": {}}, 0, state, bad_records)
    assert result
    return result


def _replay_from_cursor(
    path: str,
    cursor: Cursor,
    root: dict[str, Any],
    skipped_turns: int,
    state: dict[str, Any],
    bad_records: list[BadRecord],
) -> ReplayResult | None:
    """Apply the changes after `cursor` to `root`. Return `None` if one affects the first `skipped_turns` turns."""
    last_turn_start, invalid_changes = None, []
    for offset, change in jsonl.records(path, cursor, CHANGE_DECODER):
        if not isinstance(change, Change):
            invalid_changes.append(jsonl.to_bad_record(change))
            continue
        if (turn_index := _get_first_changed_turn(change)) is not None:
            if skipped_turns and turn_index < skipped_turns:
                return None
            last_turn_start = last_turn_start if last_turn_start and turn_index >= last_turn_start[2] else None
        try:
            if change.kind == _APPEND and change.k == ["requests"]:
                turn_count = len(_decode_child(_decode_child(root, "chat", {}), "requests", []))
                last_turn_start = offset, cursor.line, turn_count if change.i is None else min(change.i, turn_count)
            _apply_change(root, change)
        except LookupError, TypeError, ValueError, AttributeError:
            invalid_changes.append(BadRecord(f"line {cursor.line + 1}", "a change that cannot be applied to the chat"))
    bad_records += invalid_changes
    chat_document, turns = root["chat"], None
    if isinstance(chat_document, dict) and isinstance(turns := chat_document.get("requests"), list):
        chat_document["requests"] = [None] * len(turns)  # turns are encoded one at a time to avoid a second copy
    chat = decode_leniently(msgspec.json.encode(chat_document), CHAT_DECODER, bad_records)
    if isinstance(chat, BadRecord):
        return chat, ()
    if last_turn_start and last_turn_start[2]:
        chat_fields = {"sessionId": chat.session_id, "creationDate": chat.creation_date}
        state["resume"] = [*last_turn_start, chat_fields, cursor.offset, cursor.mark]
    turns = turns if isinstance(turns, list) else chat.requests or []
    return chat, ((index, msgspec.json.encode(turns[index])) for index in range(skipped_turns, len(turns)))


def _get_first_changed_turn(change: Change) -> int | None:
    match [] if change.kind == _REPLACE else change.k:
        case ["requests", int(turn), *_]:
            return turn
        case ["requests"] if change.kind == _APPEND:
            return change.i
        case [] | ["requests" | "sessionId" | "creationDate", *_]:
            return -1
    return None


def _apply_change(root: dict[str, Any], change: Change) -> None:
    *parent_keys, last_key = ["chat", *([] if change.kind == _REPLACE else change.k)]
    parent: Any = root
    for key in parent_keys:
        parent = _decode_child(parent, key, {})
    if change.kind == _APPEND:
        items = _decode_child(parent, last_key, [])
        new_items = SHALLOW_DECODER.decode(change.v) if len(change.v) else None
        items[len(items) if change.i is None else change.i :] = new_items or []
    elif change.kind in (_REPLACE, _SET, _DELETE):
        if isinstance(parent, list) and last_key == len(parent):
            parent.append(None)
        parent[last_key] = change.v if len(change.v) and change.kind != _DELETE else None


def _decode_child(parent: Any, key: str | int, default: object) -> Any:
    child = parent.get(key) if isinstance(parent, dict) else parent[key]
    if isinstance(child, Raw):
        child = SHALLOW_DECODER.decode(child)
    parent[key] = default if child is None else child
    return parent[key]
