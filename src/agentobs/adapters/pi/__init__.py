"""Adapter for the pi coding agent."""

import os
from collections.abc import Iterator
from pathlib import Path

from agentobs.adapters import jsonl, transcripts
from agentobs.adapters.base import Cursor, get_env_path
from agentobs.adapters.json_document import read_document
from agentobs.adapters.pi.parser import SessionParser, make_call_key
from agentobs.adapters.pi.records import ENTRY_DECODER, REQUIRED_TYPES, SETTINGS_DECODER, Settings
from agentobs.adapters.transcripts import SiblingDirectoryAdapter
from agentobs.events import BadRecord, Event

__all__ = ["Pi", "make_call_key"]


class Pi(SiblingDirectoryAdapter):
    id = "pi"
    label = "pi"
    verified = True
    caveat = "Older versions, such as 0.73, log no usage for compaction; no version logs the service tier."

    def roots(self) -> list[Path]:
        agent_directory = get_env_path("PI_CODING_AGENT_DIR", Path.home() / ".pi" / "agent")
        default_directory = agent_directory / "sessions"
        configured_directory = _read_session_directory(agent_directory) or default_directory
        session_directory = get_env_path("PI_CODING_AGENT_SESSION_DIR", configured_directory)
        return list(dict.fromkeys([session_directory, default_directory]))

    def accepts(self, path: str) -> bool:
        """Return whether `path` is a session file, excluding an extension's debug copies of subagent replies."""
        return path.endswith(".jsonl") and f"{os.sep}subagent-artifacts{os.sep}" not in path

    def sources(self) -> Iterator[str]:
        return iter(dict.fromkeys(super().sources()))  # one root may be inside the other

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        jsonl.rewind_if_rewritten(path, cursor)
        parser = SessionParser(path, cursor.state, detail)
        runs = jsonl.read_runs(path, cursor, ENTRY_DECODER, limit)
        return transcripts.parse_records(
            runs, cursor, parser.parse_entry, lambda: cursor.state["session"], REQUIRED_TYPES
        )


def _read_session_directory(agent_directory: Path) -> Path | None:
    """Return the `sessionDir` setting in `agent_directory`, or `None` if it is unset or relative.

    A relative path depends on the directory in which pi was started, so it cannot be resolved.
    """
    try:
        settings = read_document(str(agent_directory / "settings.json"), SETTINGS_DECODER)
    except OSError:
        return None
    session_directory = os.path.expanduser(settings.session_dir or "") if isinstance(settings, Settings) else ""
    return Path(session_directory) if os.path.isabs(session_directory) else None
