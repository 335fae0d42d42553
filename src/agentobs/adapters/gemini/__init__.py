"""Adapter for Gemini CLI."""

import os
from collections.abc import Container, Iterator
from pathlib import Path

from agentobs.adapters import jsonl, transcripts
from agentobs.adapters.base import Adapter, Cursor, get_env_path, walk_files
from agentobs.adapters.gemini import chats
from agentobs.adapters.gemini.parser import FINAL_STATUSES, ChatParser, make_call_key
from agentobs.adapters.gemini.records import RECORD_DECODER, REQUIRED_TYPES
from agentobs.adapters.json_document import read_document
from agentobs.events import BadRecord, Event, decode_json

__all__ = ["GeminiCli", "find_call_key", "make_call_key"]


class GeminiCli(Adapter):
    id = "gemini"
    label = "Gemini CLI"
    verified = True
    caveat = "Compaction, routing and failed requests are never logged, so totals exclude them."

    def roots(self) -> list[Path]:
        return [get_env_path("GEMINI_CLI_HOME", Path.home()) / ".gemini" / "tmp"]

    def accepts(self, path: str) -> bool:
        return path.endswith((".jsonl", ".json"))

    def sources(self) -> Iterator[str]:
        """Yield the files in each project's `chats` directory, but not the adjacent logs, checkpoints or output."""
        for root in self.roots():
            for directory in dict.fromkeys(map(os.path.realpath, root.glob("*/chats"))):
                yield from filter(self.accepts, walk_files(directory, self.max_depth))

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        if transcript is None:
            for path in self.sources():
                if Path(path).stem.endswith(f"-{session[:8]}") or chats.find_parent_session(path) == session:
                    yield path
            return
        transcript = os.path.realpath(transcript)
        if os.path.isfile(transcript):
            yield transcript
        if (directory := chats.find_chats_directory(transcript)) is None:
            return
        threads = [session]
        for thread in threads:
            for path in filter(self.accepts, walk_files(str(directory / os.path.basename(thread)), self.max_depth)):
                if (child := Path(path).stem) not in threads:
                    threads.append(child)
                    if path != transcript:
                        yield path

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        if not path.endswith(".json"):
            jsonl.rewind_if_rewritten(path, cursor)
            parser = ChatParser(path, cursor.state, detail)
            runs = jsonl.read_runs(path, cursor, RECORD_DECODER, limit)
            yield from transcripts.parse_records(
                runs, cursor, parser.parse_record, lambda: cursor.state["session"], REQUIRED_TYPES
            )
        else:
            parser, bad_records = ChatParser(path, {}, detail), list[BadRecord]()
            chat = read_document(path, RECORD_DECODER, bad_records)
            yield from bad_records
            yield from (
                [chat]
                if isinstance(chat, BadRecord)
                else parser.parse_record(chat, 0, None if detail else cursor.state)
            )
        yield from parser.bad_records


def find_call_key(
    session: str, transcript: str, tool_name: str, tool_input: object, assigned_keys: Container[str] = ()
) -> str | None:
    """Return the ledger key of the `tool_name` call that a hook reports, or `None` if it cannot be determined.

    A hook receives no call id, but `transcript` already lists the call as scheduled. Keys in `assigned_keys` are
    skipped, which distinguishes calls with the same `tool_input`.
    """
    pending_calls = []
    for path in GeminiCli().session_sources(session, transcript):
        reply = (
            next(transcripts.read_recent_records(path, RECORD_DECODER, b'"toolCalls"'), None)
            if path.endswith(".jsonl")
            else None
        )
        if reply and reply.id:
            thread = "" if os.path.basename(os.path.dirname(path)) == "chats" else Path(path).stem
            for index, call in enumerate(reply.tool_calls or ()):
                key = make_call_key(call.id or str(index), reply.id, thread)
                if call.name == tool_name and call.status not in FINAL_STATUSES and key not in assigned_keys:
                    pending_calls.append((key, decode_json(call.args) == tool_input))
    return transcripts.select_pending_call(pending_calls)
