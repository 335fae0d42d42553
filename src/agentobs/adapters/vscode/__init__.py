"""Adapter for Copilot Chat in VS Code."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from agentobs.adapters import editors
from agentobs.adapters.base import Adapter, Cursor, Plan, walk_files
from agentobs.adapters.fields import parse_timestamp_ms
from agentobs.adapters.json_document import decode_record, read_document
from agentobs.adapters.vscode.change_log import ReplayResult, replay_log
from agentobs.adapters.vscode.parser import TurnParser
from agentobs.adapters.vscode.records import CHAT_DECODER, TURN_DECODER
from agentobs.events import BadRecord, Event, Other, SessionInfo

_WORKSPACE_CHATS_DIRECTORY, _EMPTY_WINDOW_CHATS_DIRECTORY = "chatSessions", "emptyWindowChatSessions"


class CopilotChat(Adapter):
    id = "vscode"
    label = "Copilot Chat"
    verified = True
    caveat = "Only the last round of each turn is counted, without cache usage; older chats have no token counts."

    def roots(self) -> list[Path]:
        subpaths = "workspaceStorage", f"globalStorage/{_EMPTY_WINDOW_CHATS_DIRECTORY}"
        return [
            user_directory / subpath
            for user_directory in editors.get_user_directories(*editors.VS_CODE_APP_NAMES)
            for subpath in subpaths
        ]

    def accepts(self, path: str) -> bool:
        return path.endswith(".jsonl") or (path.endswith(".json") and not os.path.exists(f"{path}l"))

    def sources(self) -> Iterator[str]:
        for root in dict.fromkeys(root.resolve() for root in self.roots()):
            chat_directories = (
                [root]
                if root.name in (_WORKSPACE_CHATS_DIRECTORY, _EMPTY_WINDOW_CHATS_DIRECTORY)
                else root.glob(f"*/{_WORKSPACE_CHATS_DIRECTORY}")
            )
            for directory in chat_directories:
                yield from filter(self.accepts, walk_files(str(directory), 0))

    def expects_usage(self, path: str, cursor: Cursor) -> bool:
        return False

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        """Yield the events of the turns at `path` that changed since `cursor`. Any turn may have changed."""
        bad_records: list[BadRecord] = []
        chat, turns = (
            replay_log(path, cursor.state, bad_records)
            if path.endswith(".jsonl")
            else _read_document(path, bad_records)
        )
        yield from bad_records
        if isinstance(chat, BadRecord):
            yield chat
            return
        session = chat.session_id or Path(path).stem
        if not chat.requests:
            is_unknown_format = chat.requests is None
            yield (
                Other(session=session, at=None, type="")
                if is_unknown_format
                else editors.build_skipped_event(session, "empty chat")
            )
            return
        created_at = parse_timestamp_ms(chat.creation_date)
        directory = editors.read_workspace_directory(Path(path).parent.parent)
        yield SessionInfo(
            session=session, at=created_at, opened=bool(created_at), cwd=directory, title=chat.custom_title
        )
        previous_digests = set(digests := cursor.state.setdefault("turns", []))
        for index, raw in turns:
            digests[index:] = [digest := zlib.crc32(raw)]
            if digest in previous_digests:
                continue
            turn = decode_record(raw, TURN_DECODER, f"request {index + 1}")
            if isinstance(turn, BadRecord):
                yield turn
            else:
                turn.request_id = turn.request_id or f"{session}/{index}"
                turn.timestamp = turn.timestamp or chat.creation_date
                yield from TurnParser(turn, session, detail).iter_events()

    def plan(self) -> Plan:
        return Plan(subscription=True, name="GitHub Copilot")


def _read_document(path: str, bad_records: list[BadRecord]) -> ReplayResult:
    chat = read_document(path, CHAT_DECODER, bad_records)
    return chat, () if isinstance(chat, BadRecord) else enumerate(map(bytes, chat.requests or ()))
