"""Adapter for Claude Code."""

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from agentobs.adapters import jsonl
from agentobs.adapters.base import Cursor, Plan, get_env_path
from agentobs.adapters.claude.parser import TranscriptParser
from agentobs.adapters.claude.plan import detect_plan
from agentobs.adapters.claude.records import RECORD_DECODER
from agentobs.adapters.transcripts import SiblingDirectoryAdapter, parse_records
from agentobs.events import BadRecord, Event, truncate_long_strings

_REQUIRED_TYPES = ("assistant", "user")


class ClaudeCode(SiblingDirectoryAdapter):
    id = "claude"
    label = "Claude Code"
    verified = True
    caveat = "Title generation and other auxiliary requests are never logged, so totals exclude them."

    def roots(self) -> list[Path]:
        configured_directories = [
            name.strip() for name in os.environ.get("CLAUDE_CONFIG_DIR", "").split(",") if name.strip()
        ]
        default_directories = [
            Path.home() / ".claude",
            get_env_path("XDG_CONFIG_HOME", Path.home() / ".config") / "claude",
        ]
        return [
            Path(directory).expanduser() / "projects" for directory in configured_directories or default_directories
        ]

    def accepts(self, path: str) -> bool:
        return path.endswith((".jsonl", ".jsonl.record"))

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        jsonl.rewind_if_rewritten(path, cursor)
        parser = TranscriptParser(path, cursor.state, detail)
        runs = jsonl.read_runs(path, cursor, RECORD_DECODER, limit, None if detail else _truncate_line)
        return chain(
            parse_records(runs, cursor, parser.parse_record, lambda: parser.default_session, _REQUIRED_TYPES),
            parser.flush_pending(),
        )

    def find_log_files(self) -> Iterator[Path]:
        for directory in dict.fromkeys(root.parent for root in self.roots()):
            yield from directory.glob("debug/*.txt")

    def plan(self) -> Plan | None:
        return detect_plan()


def _truncate_line(line: bytes) -> bytes:
    """Return `line` with the long strings that the ledger does not need truncated.

    The ledger stores only the start of a message. For a tool's input and output it also stores the full size.
    """
    # `toolUseResult` is a second copy of the tool's output.
    start_offset = line.rfind(b',"toolUseResult":"') if b'"tool_use' in line else 0
    return line if start_offset < 0 else truncate_long_strings(line, start_offset)
