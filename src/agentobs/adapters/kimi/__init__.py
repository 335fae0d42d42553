"""Adapter for Kimi Code CLI."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from agentobs.adapters import editors, jsonl, transcripts
from agentobs.adapters.base import Adapter, Cursor, get_env_path, glob_roots
from agentobs.adapters.fields import parse_timestamp_ms
from agentobs.adapters.kimi.parser import WireParser
from agentobs.adapters.kimi.records import RECORD_DECODER, REQUIRED_TYPES, STATE_DECODER
from agentobs.events import BadRecord, Event, SessionInfo

_LOG_FILENAME = "wire.jsonl"


class KimiCode(Adapter):
    id = "kimi"
    label = "Kimi Code"
    verified = True
    caveat = "Failed requests that were retried are not recorded."

    def roots(self) -> list[Path]:
        return [get_env_path("KIMI_CODE_HOME", Path.home() / ".kimi-code") / "sessions"]

    def accepts(self, path: str) -> bool:
        return os.path.basename(path) == _LOG_FILENAME

    def sources(self) -> Iterator[str]:
        return glob_roots(self, f"*/*/agents/*/{_LOG_FILENAME}")

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        return glob_roots(self, f"*/{glob.escape(os.path.basename(session))}/agents/*/{_LOG_FILENAME}")

    def stamp(self, path: str) -> tuple[int, int]:
        return editors.get_version_with_sidecar(path, _get_state_path(path))

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        jsonl.rewind_if_rewritten(path, cursor)
        state_path, agent_name = _get_state_path(path), Path(path).parent.name
        session = state_path.parent.name
        parser = WireParser(session, "" if agent_name == "main" else agent_name, cursor.state, detail)
        runs = jsonl.read_runs(path, cursor, RECORD_DECODER, limit)
        yield from transcripts.parse_records(runs, cursor, parser.parse_record, lambda: session, REQUIRED_TYPES)
        if "started" in cursor.state and (session_state := editors.read_sidecar(state_path, STATE_DECODER)):
            yield SessionInfo(
                session=session,
                at=parse_timestamp_ms(cursor.state["started"]),
                cwd=session_state.cwd or session_state.work_dir,
                title=session_state.title,
                parent=session_state.forked_from,
            )


def _get_state_path(path: str) -> Path:
    return Path(path).parent.parent.parent / "state.json"
