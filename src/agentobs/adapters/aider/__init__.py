"""Adapter for aider, which stores a chat history in each repository and has no index of them."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentobs.adapters.aider import analytics, history
from agentobs.adapters.base import Adapter, Cursor
from agentobs.events import BadRecord, Event

_HISTORY_FILENAME = ".aider.chat.history.md"
_HOME_MAX_DEPTH, _HOME_MAX_DIRECTORIES = 2, 1_000
_EXTRA_MAX_DEPTH, _EXTRA_MAX_DIRECTORIES = 3, 10_000
_EXCLUDED_DIRECTORIES = {
    "AppData",
    "Applications",
    "Downloads",
    "Library",
    "Movies",
    "Music",
    "Pictures",
    "node_modules",
}


class Aider(Adapter):
    """The aider adapter.

    `folders` lists additional paths to search: repositories, directories of repositories, or history files.
    """

    id = "aider"
    label = "aider"
    verified = True
    needs_detail_for_scoring = True  # the history has no tool calls
    caveat = (
        "Counts are rounded, and are aider's own estimates when it streams. "
        "Commit messages are not counted, and there are no tool calls."
    )

    def __init__(self, folders: Iterable[str | os.PathLike[str]] = ()) -> None:
        self.search_paths = [Path(path).expanduser() for path in folders]
        self.working_directory: Path | None = None  # the user's directory, if it differs from this process's

    def roots(self) -> list[Path]:
        return list(dict.fromkeys([Path.home() / ".aider", *(Path(path).parent for path in self.sources())]))

    def add_roots(self, directories: Iterable[Path]) -> None:
        """Add `directories` to the search paths. `roots` lists only the directories where a history was found."""
        self.search_paths += directories

    def set_working_directory(self, directory: Path) -> None:
        self.working_directory = directory

    def accepts(self, path: str) -> bool:
        return path.endswith(_HISTORY_FILENAME[1:])

    def sources(self) -> Iterator[str]:
        try:
            working_directory = self.working_directory or Path.cwd()
        except FileNotFoundError:
            working_directory = Path.home()
        paths = [
            os.path.expanduser(os.environ.get("AIDER_CHAT_HISTORY_FILE", "")),
            *(str(directory / _HISTORY_FILENAME) for directory in (working_directory, *working_directory.parents)),
            *_iter_candidate_paths(str(Path.home()), _HOME_MAX_DEPTH, _HOME_MAX_DIRECTORIES),
        ]
        for directory in map(str, self.search_paths):
            paths += _iter_candidate_paths(directory, _EXTRA_MAX_DEPTH, _EXTRA_MAX_DIRECTORIES)
            if not directory.endswith(".jsonl"):
                paths.append(directory)
        return iter(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path)))

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        paths = [os.path.realpath(transcript)] if transcript else self.sources()
        return (path for path in paths if session.endswith(history.hash_path(path)))

    def session_events(self, session: str) -> Iterator[Event | BadRecord]:
        for path in self.session_sources(session):
            yield from history.read_session_events(path, session)

    def expects_usage(self, path: str, cursor: Cursor) -> bool:
        return False

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        """Return the events after `cursor` in the chat history or analytics log at `path`.

        An analytics log is never discovered as a source, because it duplicates the chat histories.
        """
        if path.endswith(".jsonl"):
            return analytics.read_events(path, cursor, limit)
        return history.read_events(path, cursor, detail, limit)


def _iter_candidate_paths(root: str, remaining_depth: int, max_directories: int) -> Iterator[str]:
    """Yield history paths under `root`, breadth first, limited by `remaining_depth` and `max_directories`."""
    queue = deque([(root, remaining_depth)])
    while queue:
        directory, remaining_depth = queue.popleft()
        yield os.path.join(directory, _HISTORY_FILENAME)
        if (
            not remaining_depth
            or max_directories <= 0
            or (directory != root and os.path.exists(os.path.join(directory, ".git")))
        ):
            continue
        try:
            with os.scandir(directory) as entries:
                subdirectories = [
                    entry.path
                    for entry in entries
                    if entry.name[0] != "." and entry.name not in _EXCLUDED_DIRECTORIES and entry.is_dir()
                ]
        except OSError:
            continue
        queue += ((path, remaining_depth - 1) for path in sorted(subdirectories)[:max_directories])
        max_directories -= len(subdirectories)
