"""Adapter for Claude Cowork, which stores Claude Code transcripts in the desktop app's session directories."""

import os
from collections.abc import Iterator
from pathlib import Path

import msgspec

from agentobs.adapters import editors
from agentobs.adapters.base import Adapter, Cursor, Plan, get_app_directory, walk_files
from agentobs.adapters.claude import ClaudeCode
from agentobs.adapters.fields import TimestampMs, parse_timestamp_ms
from agentobs.events import BadRecord, Event, SessionInfo

_SESSIONS_DIRECTORY = "local-agent-mode-sessions"
_TRANSCRIPTS_SUBPATH = f"{os.sep}.claude{os.sep}projects{os.sep}"


class _Task(msgspec.Struct, rename="camel"):
    title: str | None = None
    created_at: TimestampMs | None = None
    user_selected_folders: list[str] | None = None


_TASK_DECODER = msgspec.json.Decoder(_Task)


class Cowork(Adapter):
    id = "cowork"
    label = "Claude Cowork"
    caveat = "Title and other auxiliary requests are never logged, and output counts are often a lower bound."

    def roots(self) -> list[Path]:
        app_directories = [get_app_directory("Claude")]
        if local_app_data := os.environ.get("LOCALAPPDATA"):
            app_directories += Path(local_app_data).glob("Packages/Claude_*/LocalCache/Roaming/Claude")
        return [app_directory / _SESSIONS_DIRECTORY for app_directory in app_directories]

    def accepts(self, path: str) -> bool:
        return path.endswith(".jsonl") and _get_task_directory(path).name.startswith("local_")

    def sources(self) -> Iterator[str]:
        # A task's directory also contains the agent's output files, so only the transcript directory is traversed.
        for root in dict.fromkeys(root.resolve() for root in self.roots()):
            for pattern in ("*/*/local_*/.claude/projects", "*/*/agent/local_*/.claude/projects"):
                for directory in root.glob(pattern):
                    yield from filter(self.accepts, walk_files(str(directory), self.max_depth))

    def stamp(self, path: str) -> tuple[int, int]:
        return editors.get_version_with_sidecar(path, Path(f"{_get_task_directory(path)}.json"))

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        task_directory = _get_task_directory(path)
        session = task_directory.name or Path(path).stem
        task = editors.read_sidecar(Path(f"{task_directory}.json"), _TASK_DECODER) or _Task()
        project = next(iter(task.user_selected_folders or ()), None)
        for event in ClaudeCode().read(path, cursor, detail=detail, limit=limit):
            if isinstance(event, Event):
                event.session = session  # a resumed task has several transcripts
            if isinstance(event, SessionInfo):
                event.opened, event.parent = False, None
                event.cwd = event.cwd and project  # the transcript's `cwd` is a path inside the sandbox
                event.title = None if task.title else event.title
                cursor.state["understood"] = True
            yield event
        if cursor.state.get("understood"):
            created_at = parse_timestamp_ms(task.created_at)
            yield SessionInfo(session=session, at=created_at, opened=bool(created_at), cwd=project, title=task.title)

    def plan(self) -> Plan:
        return Plan(subscription=True, name="Claude plan")


def _get_task_directory(path: str) -> Path:
    return Path(path.rpartition(_TRANSCRIPTS_SUBPATH)[0])
