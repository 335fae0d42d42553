"""Discovery of Codex rollout files (one per thread) and of the session that each belongs to."""

import functools
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from agentobs.adapters import jsonl
from agentobs.adapters.base import Cursor, get_env_path, walk_files
from agentobs.adapters.codex import compression
from agentobs.adapters.codex.records import RECORD_DECODER, Payload, Record

_MAX_SUBAGENT_DEPTH = 16
_DATE_DIRECTORY_DEPTH = 3
_UUID_LENGTH = 36


def get_codex_home() -> Path:
    return get_env_path("CODEX_HOME", Path.home() / ".codex")


def get_rollout_directories() -> list[Path]:
    return [get_codex_home() / "sessions", get_codex_home() / "archived_sessions"]


def is_rollout(path: str) -> bool:
    """Return whether `path` is a rollout to read.

    While Codex compresses or decompresses a rollout both files exist, and the uncompressed one takes precedence.
    """
    uncompressed_path = path.removesuffix(compression.SUFFIX)
    return uncompressed_path.endswith(".jsonl") and (uncompressed_path == path or not os.path.exists(uncompressed_path))


def iter_rollouts() -> Iterator[str]:
    paths = (
        path
        for directory in get_rollout_directories()
        for path in walk_files(os.path.realpath(directory), _DATE_DIRECTORY_DEPTH)
    )
    return filter(is_rollout, paths)


def iter_newest_first(directory: str, max_depth: int = _DATE_DIRECTORY_DEPTH) -> Iterator[str]:
    """Yield the rollouts under `directory`, newest first, listing date subdirectories lazily down to `max_depth`."""
    try:
        entry_names = sorted(os.listdir(directory), reverse=True)
    except OSError:
        return
    for name in entry_names:
        if name.isdigit() and max_depth:
            yield from iter_newest_first(os.path.join(directory, name), max_depth - 1)
        elif is_rollout(path := os.path.join(directory, name)):
            yield path


def get_thread_id(path: str) -> str:
    return os.path.basename(path).partition(".json")[0][-_UUID_LENGTH:]


def read_metadata(path: str) -> Payload | None:
    """Return the `session_meta` payload on the first line of the rollout at `path`, or `None`."""
    try:
        is_compressed = path.endswith(compression.SUFFIX)
        runs = (
            compression.read_runs(path, Cursor())
            if is_compressed
            else jsonl.read_runs(path, Cursor(), RECORD_DECODER, limit=2**12)
        )
        first_record = next((records[0] for _, records, _ in runs), None)
    except OSError:
        return None
    return first_record.payload if isinstance(first_record, Record) and first_record.type == "session_meta" else None


def resolve_session(metadata: Payload, path: str) -> str:
    """Return the top-level session id of the rollout at `path`, whose header is `metadata`.

    Older subagents record only their parent, so a nested subagent is resolved through its parent's rollout.
    """
    for _ in range(_MAX_SUBAGENT_DEPTH):
        spawn_info = _get_spawn_info(metadata)
        parent_id = metadata.parent_thread_id or spawn_info.get("parent_thread_id")
        if metadata.session_id not in (None, metadata.id) and (parent_id or isinstance(metadata.source, dict)):
            return str(metadata.session_id)
        if not isinstance(parent_id, str):
            break
        if spawn_info.get("depth") == 1:
            return parent_id
        candidate_paths = chain(walk_files(os.path.dirname(path), 0), iter_rollouts())
        parent_path = next(
            (candidate_path for candidate_path in candidate_paths if get_thread_id(candidate_path) == parent_id), None
        )
        if not parent_path or not (parent_metadata := read_metadata(parent_path)):
            return parent_id
        metadata = parent_metadata
    return metadata.id or get_thread_id(path)


def get_session_id(path: str) -> str:
    """Return the session id of the rollout at `path`. The result is cached, because the first line never changes."""
    try:
        return _get_cached_session_id(path)
    except LookupError:
        return get_thread_id(path)


@functools.lru_cache(maxsize=4096)
def _get_cached_session_id(path: str) -> str:
    if not (metadata := read_metadata(path)):
        raise LookupError(path)  # not cached: the first line may not be written yet
    return resolve_session(metadata, path)


def _get_spawn_info(metadata: Payload) -> dict[str, object]:
    value = metadata.source
    for name in ("subagent", "thread_spawn"):
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}
