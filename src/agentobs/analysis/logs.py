"""Access to the agents' own diagnostic logs."""

import contextlib
import sqlite3
import stat
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import attrs

from agentobs import adapters
from agentobs._util import clock
from agentobs.adapters import Adapter
from agentobs.analysis import redacted_text
from agentobs.analysis.inspection import NotFound
from agentobs.analysis.model import Page
from agentobs.errors import ConfigError
from agentobs.redaction import summarise

MAX_LINES = 5000
TAIL_BYTES = 2**20

_MAX_LINE_CHARS = 4000


@attrs.frozen
class LogFile:
    """Diagnostic log of `agent`; `size` is in bytes."""

    agent: str
    name: str
    size: int
    modified_at: datetime


@attrs.frozen
class LogTail:
    """Last `lines` of a log; `cut` is true if the file has earlier lines."""

    file: LogFile
    lines: tuple[str, ...]
    cut: bool


def log_files(agent: str | None = None, *, offset: int = 0, limit: int | None = 100) -> Page[LogFile]:
    """Return a page of the log files of `agent`, or of all agents, most recently modified first."""
    files = sorted((file for file, _, _ in _find_logs(agent)), key=lambda file: file.modified_at, reverse=True)
    return redacted_text.paginate_items(files, offset, limit)


def tail_log(agent: str, name: str, *, lines: int = 200) -> LogTail:
    """Return the last `lines` lines, redacted, of the log `name` that `log_files` lists for `agent`.

    At most `TAIL_BYTES` are read, and long lines are truncated.
    """
    if not 1 <= lines <= MAX_LINES:
        raise ConfigError(f"lines must be from 1 to {MAX_LINES:,}, got {lines!r}")
    for file, adapter, path in _find_logs(agent):
        if file.name == name:
            with contextlib.suppress(OSError, sqlite3.Error):
                text, is_truncated = adapter.read_log_tail(path, TAIL_BYTES)
                log_lines = redacted_text.sanitize_text(text).splitlines()
                return LogTail(
                    file,
                    tuple(line[:_MAX_LINE_CHARS] for line in log_lines[-lines:]),
                    bool(is_truncated or log_lines[lines:]),
                )
    raise NotFound(f"{summarise(agent, 80)} has no readable log named {summarise(name, 80)!r}.")


def _find_logs(agent: str | None) -> Iterator[tuple[LogFile, Adapter, Path]]:
    agent_ids = adapters.BUILTIN if agent is None else [adapters.ALIASES.get(agent.casefold(), agent.casefold())]
    for adapter in filter(None, map(adapters.builtin, agent_ids)):
        for path in adapter.find_log_files():
            with contextlib.suppress(OSError):
                if stat.S_ISREG((file_stat := path.lstat()).st_mode):  # a symlink could point to any file
                    modified_at = clock.from_ms(file_stat.st_mtime_ns // 10**6)
                    yield LogFile(adapter.id, summarise(path.name), file_stat.st_size, modified_at), adapter, path
