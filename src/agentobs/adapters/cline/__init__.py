"""Adapter for Cline: the editor extension's tasks and the sessions of the CLI and SDK."""

import os
from collections.abc import Iterator
from pathlib import Path

from agentobs.adapters import editors
from agentobs.adapters.base import Adapter, Cursor, get_env_path, walk_files
from agentobs.adapters.cline import sessions, tasks
from agentobs.events import BadRecord, Event

_EXTENSION_SUBPATH = "globalStorage/saoudrizwan.claude-dev"
_REMOTE_SERVER_DIRECTORIES = (".vscode-server", ".vscode-server-insiders", ".cursor-server")


class Cline(Adapter):
    id = "cline"
    label = "Cline"
    verified = True
    caveat = "Costs are those that Cline reports. An interrupted request may have no token counts."
    needs_detail_for_scoring = True  # the `editor` tool is recognizable only by its diffs
    revision = sessions.REVISION
    max_depth = 1

    def roots(self) -> list[Path]:
        data_directory = get_env_path("CLINE_DATA_DIR", get_env_path("CLINE_DIR", Path.home() / ".cline") / "data")
        user_directories = editors.get_user_directories(*editors.VS_CODE_APP_NAMES, "Cursor", "Windsurf")
        user_directories += (Path.home() / server / "data" / "User" for server in _REMOTE_SERVER_DIRECTORIES)
        cli_directories = [
            get_env_path("CLINE_SESSION_DATA_DIR", data_directory / "sessions"),
            data_directory / "tasks",
        ]
        return cli_directories + [user_directory / _EXTENSION_SUBPATH / "tasks" for user_directory in user_directories]

    def accepts(self, path: str) -> bool:
        return path.endswith((os.sep + tasks.FILENAME, sessions.SUFFIX))

    def sources(self) -> Iterator[str]:
        paths_by_relative_path: dict[str, list[str]] = {}
        for root in dict.fromkeys(map(os.path.realpath, self.roots())):
            for path in filter(self.accepts, walk_files(root, self.max_depth)):
                paths_by_relative_path.setdefault(os.path.relpath(path, root), []).append(path)
        return (max(paths, key=_get_mtime) if paths[1:] else paths[0] for paths in paths_by_relative_path.values())

    def stamp(self, path: str) -> tuple[int, int]:
        if path.endswith(sessions.SUFFIX):
            return editors.get_version_with_sidecar(path, sessions.get_manifest_path(path))
        return super().stamp(path)

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        read_events = tasks.read_events if path.endswith(tasks.FILENAME) else sessions.read_events
        return read_events(path, cursor.state, detail)


def _get_mtime(path: str) -> float:
    try:
        return os.path.getmtime(path)
    except OSError:
        return 0
