"""Adapter for Qwen Code."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from agentobs.adapters import editors, jsonl, transcripts
from agentobs.adapters.base import Adapter, Cursor, get_env_path, glob_roots
from agentobs.adapters.fields import get_call_key
from agentobs.adapters.qwen import run_totals
from agentobs.adapters.qwen.parser import TELEMETRY_SUFFIX, RecordParser
from agentobs.adapters.qwen.records import RECORD_DECODER, REQUIRED_TYPES, SIDECAR_DECODER
from agentobs.events import BadRecord, Event, SessionInfo, Subagent

_SESSION_PATTERNS = (f"chats/{{}}{TELEMETRY_SUFFIX}", "chats/{}.jsonl", "subagents/{}/agent-*.jsonl")


class QwenCode(Adapter):
    id = "qwen"
    label = "Qwen Code"
    verified = True
    caveat = "Cache writes are counted as input. Memory requests are recorded only when the client exits."

    def roots(self) -> list[Path]:
        qwen_home = get_env_path("QWEN_HOME", Path.home() / ".qwen")
        return list(dict.fromkeys([qwen_home, get_env_path("QWEN_RUNTIME_DIR", qwen_home)]))

    def accepts(self, path: str) -> bool:
        return path.endswith((".jsonl", TELEMETRY_SUFFIX))

    def sources(self) -> Iterator[str]:
        yield from glob_roots(self, *(f"projects/*/{pattern.format('*')}" for pattern in _SESSION_PATTERNS))
        yield from glob_roots(self, run_totals.FILENAME)

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        name = glob.escape(os.path.basename(session))
        return glob_roots(self, *(f"projects/*/{pattern.format(name)}" for pattern in _SESSION_PATTERNS))

    def expects_usage(self, path: str, cursor: Cursor) -> bool:
        """Return false for a transcript whose usage is in a telemetry file, and for the totals, which may add none."""
        if path.endswith(TELEMETRY_SUFFIX):
            return True
        return Path(path).parent.name == "chats" and not os.path.exists(path.removesuffix(".jsonl") + TELEMETRY_SUFFIX)

    def stamp(self, path: str) -> tuple[int, int]:
        return editors.get_version_with_sidecar(path, _get_sidecar_path(path))

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        if os.path.basename(path) == run_totals.FILENAME:
            yield from run_totals.read_events(path, cursor, limit, self._read_requests)
            return
        jsonl.rewind_if_rewritten(path, cursor)
        parser = RecordParser(path, cursor.state, detail)
        runs = jsonl.read_runs(path, cursor, RECORD_DECODER, limit)
        yield from transcripts.parse_records(runs, cursor, parser.parse_record, lambda: parser.session, REQUIRED_TYPES)
        if "session" in cursor.state and (sidecar := editors.read_sidecar(_get_sidecar_path(path), SIDECAR_DECODER)):
            if sidecar.display_name:
                yield SessionInfo(session=parser.session, at=None, title=sidecar.display_name)
            elif detail:
                thread, key = Path(path).stem.removeprefix("agent-"), get_call_key(sidecar.tool_use_id or "") or ""
                description = sidecar.description or ""
                yield Subagent(session=parser.session, at=None, thread=thread, key=key, description=description)

    def _read_requests(self, session: str) -> Iterator[Event | BadRecord]:
        for path in self.session_sources(session):
            yield from self.read(path, Cursor(), detail=False)


def _get_sidecar_path(path: str) -> Path:
    return Path(path).with_suffix(".meta.json" if os.path.basename(path).startswith("agent-") else ".title.json")
