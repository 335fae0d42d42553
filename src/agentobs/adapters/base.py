"""The adapter interface, and path helpers for implementing it."""

import functools
import glob
import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import attrs

from agentobs.events import BadRecord, Event


@attrs.define
class Cursor:
    """Read position in one source.

    It is stored in the ledger, so `state` must be JSON-serializable and must not contain transcript text. `more` is
    set by a read that stopped at its limit. `mark` is a checksum with which a reader detects a rewritten file.
    """

    offset: int = 0
    line: int = 0
    mark: int = 0
    state: dict[str, Any] = attrs.Factory(dict)
    more: bool = False


@attrs.frozen
class Plan:
    """Billing plan of an agent.

    On a subscription, costs in USD are what the API would have charged.
    """

    subscription: bool
    name: str = ""


class Adapter(ABC):
    """Read-only parser that finds one agent's files and converts them to canonical events."""

    id: str
    label: str
    verified: bool = False
    """Whether the adapter was tested on files written by the real client."""
    caveat: str = ""
    """Description of the data that this agent does not record."""
    needs_detail_for_scoring: bool = False
    """Whether edits, test runs or commits appear only in events that `read` omits when `detail` is false."""
    revision: int = 0
    """A number to increase when the adapter recognizes more records, so that unchanged sources are read again."""
    max_depth: ClassVar[int] = 8
    """Number of directory levels below each root that `sources` searches."""

    @abstractmethod
    def roots(self) -> list[Path]:
        """Return the directories in which this agent may store history, whether or not they exist."""

    @abstractmethod
    def accepts(self, path: str) -> bool:
        """Return whether the file at `path`, which is under one of the roots, is a source."""

    @abstractmethod
    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        """Yield the events after `cursor` and advance it. Yielding an event more than once is harmless.

        Args:
            path: The source to read.
            cursor: The read position, which is updated in place.
            detail: If false, events that the ledger does not store (replies, reasoning, context, edits and others)
                may be omitted.
            limit: The approximate number of bytes after which a reader may stop and set `cursor.more`.
        """

    def sources(self) -> Iterator[str]:
        """Yield the path of each file under the roots that `accepts` selects."""
        for root in dict.fromkeys(map(os.path.realpath, self.roots())):
            yield from filter(self.accepts, walk_files(root, self.max_depth))

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        """Yield the sources that contain `session`, including those of its subagents.

        `transcript` is the path of the main transcript, which a hook may know.
        """
        return (path for path in self.sources() if session in path)

    def session_events(self, session: str) -> Iterator[Event | BadRecord]:
        """Yield every event of `session`, unredacted, one source at a time."""
        for path in self.session_sources(session):
            yield from (
                event for event in self.events(path) if isinstance(event, BadRecord) or event.session == session
            )

    def stamp(self, path: str) -> tuple[int, int]:
        """Return the modification time of `path` in nanoseconds and its size in bytes.

        A source is not read again while both values are unchanged.
        """
        file_stat = os.stat(path)
        return file_stat.st_mtime_ns, file_stat.st_size

    def expects_usage(self, path: str, cursor: Cursor) -> bool:
        """Return whether model activity in `path`, as read up to `cursor`, must yield usage from the same source.

        If so, an import reports activity without usage as a change of format.
        """
        return True

    def plan(self) -> Plan | None:
        """Return the agent's billing plan, or `None` if it is unknown."""
        return None

    def events(self, path: str | os.PathLike[str]) -> Iterator[Event | BadRecord]:
        """Yield every event in the source at `path`, unredacted."""
        return self.read(os.fspath(path), Cursor())

    def get_root_session(self, session: str) -> str:
        """Return the top-level session of `session`, for agents whose hooks receive a subagent's own id."""
        return session

    def add_roots(self, directories: Iterable[Path]) -> None:
        """Make this instance also search `directories`, which come from sources.json."""
        override_roots(self, [*self.roots(), *directories])

    def set_working_directory(self, directory: Path) -> None:  # noqa: B027
        """Use `directory` in place of this process's working directory, if the agent's sources depend on it."""

    def find_log_files(self) -> Iterable[Path]:
        """Return the paths of the agent's diagnostic logs. The inspector lists those of built-in adapters."""
        return ()

    def read_log_tail(self, path: Path, max_bytes: int) -> tuple[str, bool]:
        """Return the unredacted lines in the last `max_bytes` of the log at `path`, and whether any precede them."""
        with path.open("rb") as file:
            start_offset = file.seek(max(file.seek(0, os.SEEK_END) - max_bytes, 0))
            data = file.read(max_bytes)
        if start_offset:  # A partial line may contain a secret without the name by which redaction detects it.
            data = data.partition(b"\n")[2]
        return data.decode("utf-8-sig", errors="replace"), bool(start_offset)

    def __repr__(self) -> str:
        return f"<{self.label} adapter>"


def override_roots(adapter: Adapter, directories: Iterable[Path]) -> None:
    """Make `adapter.roots()` return `directories`, also when the adapter's own methods call it."""
    vars(adapter)["roots"] = functools.partial(list, dict.fromkeys(directories))


def glob_roots(adapter: Adapter, *patterns: str) -> Iterator[str]:
    """Yield the paths under the roots of `adapter` that match each of the glob `patterns`, which use `/`."""
    for root in dict.fromkeys(map(os.path.realpath, adapter.roots())):
        for pattern in patterns:
            yield from sorted(glob.iglob(os.path.join(glob.escape(root), *pattern.split("/"))))


def walk_files(directory: str, max_depth: int) -> Iterator[str]:
    """Yield the paths of the files under `directory`, down to `max_depth` subdirectories, following symlinks."""
    try:
        with os.scandir(directory) as scanner:
            entries = list(scanner)
    except FileNotFoundError, NotADirectoryError:
        return
    except OSError as error:
        logging.getLogger("agentobs").warning("%s cannot be listed (%s), so it is skipped.", directory, error.strerror)
        return
    for entry in entries:
        try:
            is_file = entry.is_file()
        except OSError:  # a symlink loop, or an inaccessible target
            continue
        if is_file:
            yield entry.path
        elif max_depth and entry.is_dir():
            yield from walk_files(entry.path, max_depth - 1)


def get_env_path(variable_name: str, default: Path) -> Path:
    """Return the path in the environment variable `variable_name`, or `default` if it is unset or empty."""
    return Path(value).expanduser() if (value := os.environ.get(variable_name)) else default


def get_app_directory(app_name: str) -> Path:
    """Return the platform's data directory for the desktop application `app_name`, such as Code, Cursor or Claude."""
    if sys.platform == "darwin":
        return Path.home() / "Library" / "Application Support" / app_name
    if sys.platform == "win32":
        return get_env_path("APPDATA", Path.home() / "AppData" / "Roaming") / app_name
    return get_env_path("XDG_CONFIG_HOME", Path.home() / ".config") / app_name
