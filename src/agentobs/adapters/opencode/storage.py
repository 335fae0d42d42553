"""Reader of the two legacy layouts, which have one JSON file per session, message and part.

Each session file is a source, and so is each session's directory of messages together with their parts.
"""

import contextlib
import functools
import glob
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentobs.adapters.base import walk_files
from agentobs.adapters.json_document import Checkpoint, read_document
from agentobs.adapters.opencode.parser import RecordParser
from agentobs.adapters.opencode.records import MESSAGE_DECODER, PART_DECODER, SESSION_DECODER, Message, Part, Session
from agentobs.events import BadRecord, Event

_MUTABLE_MESSAGE_COUNT = 4  # the reply in progress, and the prompts queued after it
_MUTABLE_SECONDS = 86_400  # a message is complete this long after the session's last message was created


def _iter_layouts(root: str) -> Iterator[tuple[str, str]]:
    """Yield the sessions directory and the messages directory of each layout under `root`."""
    yield os.path.join(root, "storage", "session"), os.path.join(root, "storage", "message")
    for base_directory in glob.iglob(os.path.join(glob.escape(root), "project", "*", "storage", "session")):
        yield os.path.join(base_directory, "info"), os.path.join(base_directory, "message")


def _list_json_files(directory: str, max_depth: int = 0) -> list[str]:
    return sorted(path for path in walk_files(directory, max_depth) if path.endswith(".json"))


def iter_sources(root: str) -> Iterator[str]:
    for sessions_directory, messages_directory in _iter_layouts(root):
        yield from _list_json_files(sessions_directory, 1)
        with contextlib.suppress(OSError), os.scandir(messages_directory) as entries:
            yield from sorted(entry.path for entry in entries if entry.is_dir())


def is_source(path: str) -> bool:
    return path.endswith(".json") or _is_message_directory(path)


def iter_session_sources(root: str, session: str) -> Iterator[str]:
    for sessions_directory, messages_directory in _iter_layouts(root):
        # `session` is compared with the directory listing so that it is never interpreted as a path.
        if not os.path.isdir(messages_directory) or session not in os.listdir(messages_directory):
            continue
        sessions_by_path = {
            path: session_record
            for path in _list_json_files(sessions_directory, 1)
            if isinstance(session_record := _read_session(path), Session)
        }
        parser = RecordParser(
            {session_record.id: session_record for session_record in sessions_by_path.values()}.get,
            include_detail=False,
        )
        ids_by_path = {
            path: session_record.id
            for path, session_record in sessions_by_path.items()
            if parser.get_root_id(session_record.id) == session
        }
        yield from ids_by_path
        session_ids = dict.fromkeys([session, *ids_by_path.values()])
        yield from filter(os.path.isdir, (os.path.join(messages_directory, name) for name in session_ids))


def get_source_version(path: str) -> tuple[int, int]:
    """Return an `Adapter.stamp` value for `path`, which takes one system call unless the session is recent."""
    file_stat = os.stat(path)
    mtime_ns, size_bytes = file_stat.st_mtime_ns, file_stat.st_size or 1
    if _is_message_directory(path) and time.time() - file_stat.st_mtime < _MUTABLE_SECONDS:
        message_paths = _list_json_files(path)
        size_bytes += len(message_paths)
        for message_path in message_paths[-_MUTABLE_MESSAGE_COUNT:]:
            for file_path in (message_path, *_list_part_files(message_path, Path(message_path).stem)):
                with contextlib.suppress(FileNotFoundError):
                    file_stat = os.stat(file_path)
                    mtime_ns, size_bytes = max(mtime_ns, file_stat.st_mtime_ns), size_bytes + file_stat.st_size
    return mtime_ns, size_bytes


def read_events(path: str, state: dict[str, Any], include_detail: bool) -> Iterator[Event | BadRecord]:
    """Yield the events of the session file or message directory at `path` that may have changed since `state`."""
    base_directory = Path(path).parents[1]
    sessions_directory = base_directory if base_directory.name == "session" else base_directory / "session"
    parser = RecordParser(functools.cache(functools.partial(_find_session, str(sessions_directory))), include_detail)
    if not _is_message_directory(path):
        bad_records: list[BadRecord] = []
        session = read_document(path, SESSION_DECODER, bad_records)
        yield from bad_records
        yield from parser.parse_session(session) if isinstance(session, Session) else [session]
        return
    message_paths = _list_json_files(path)  # message ids sort chronologically
    checkpoint = Checkpoint(list(map(os.fsencode, message_paths)), state)
    for index in range(checkpoint.start_index, len(message_paths)):
        checkpoint.save_position(index, None)
        with contextlib.suppress(FileNotFoundError):
            yield from _read_message(message_paths[index], parser)


def _read_message(path: str, parser: RecordParser) -> Iterator[Event | BadRecord]:
    bad_records: list[BadRecord] = []
    message, filename = read_document(path, MESSAGE_DECODER, bad_records), os.path.basename(path)
    yield from (BadRecord(filename, bad_record.problem) for bad_record in bad_records)
    if not isinstance(message, Message):
        yield BadRecord(filename, message.problem)
        return
    session = message.session or os.path.basename(os.path.dirname(path))
    for part_path in _list_part_files(path, os.path.basename(message.id) or filename.removesuffix(".json")):
        if isinstance(part := read_document(part_path, PART_DECODER), Part):
            yield from parser.parse_part(session, message, part)
        else:
            yield BadRecord(f"part {os.path.basename(part_path)}", part.problem)
    try:
        yield from parser.parse_message(session, message)
    except ValueError:
        yield BadRecord(filename, "a token count that is out of range")


def _is_message_directory(path: str) -> bool:
    return os.path.basename(os.path.dirname(path)) == "message"


def _list_part_files(message_path: str, message_id: str) -> list[str]:
    messages_directory, session = os.path.split(os.path.dirname(message_path))
    base_directory = os.path.dirname(messages_directory)
    session_segment = session if os.path.basename(base_directory) == "session" else ""
    return _list_json_files(os.path.join(base_directory, "part", session_segment, message_id))


def _read_session(path: str) -> Session | BadRecord:
    return read_document(path, SESSION_DECODER, [])


def _find_session(sessions_directory: str, session: str) -> Session | None:
    try:
        session_record = _read_session(_find_session_path(sessions_directory, session))
    except FileNotFoundError:
        return None
    return session_record if isinstance(session_record, Session) else None


@functools.lru_cache(maxsize=1024)
def _find_session_path(sessions_directory: str, session: str) -> str:
    """Return the path of the file of `session`. A miss raises `FileNotFoundError`, so that it is not cached."""
    for path in glob.iglob(os.path.join(glob.escape(sessions_directory), "*", f"{glob.escape(session)}.json")):
        return path
    raise FileNotFoundError(session)
