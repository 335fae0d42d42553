"""Adapter for Factory Droid."""

import functools
import glob
import os
from collections.abc import Container, Iterator
from itertools import islice
from pathlib import Path

from agentobs.adapters import editors, jsonl, transcripts
from agentobs.adapters.base import Adapter, Cursor, get_env_path, glob_roots
from agentobs.adapters.droid.parser import TranscriptParser, make_call_key
from agentobs.adapters.droid.records import (
    RECORD_DECODER,
    REQUIRED_TYPES,
    SESSION_SETTINGS_DECODER,
    USER_SETTINGS_DECODER,
    Record,
    UserSettings,
)
from agentobs.adapters.fields import parse_timestamp_ms
from agentobs.events import BadRecord, Event, SessionInfo, UnknownSchema, decode_json

__all__ = ["Droid", "find_call_key"]

_MAX_SUBAGENT_DEPTH = 16
_MAX_SEARCHED_RECORDS = 64


class Droid(Adapter):
    id = "droid"
    label = "Factory Droid"
    verified = True
    caveat = "Only a running total per session is recorded, so its split by day and by model is approximate."
    max_depth = 1

    def roots(self) -> list[Path]:
        return [get_env_path("FACTORY_HOME_OVERRIDE", Path.home()) / ".factory" / "sessions"]

    def accepts(self, path: str) -> bool:
        return path.endswith(".jsonl")

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        """Yield the transcript of `session`, and those of its subagents, which are in the same directory."""
        for path in self._find_transcripts(session):
            yield path
            for sibling_path in sorted(map(str, Path(path).parent.glob("*.jsonl"))):
                if _get_calling_session(sibling_path) and self._resolve_root_session(sibling_path) == session:
                    yield sibling_path

    def get_root_session(self, session: str) -> str:
        return next(map(self._resolve_root_session, self._find_transcripts(session)), session)

    def stamp(self, path: str) -> tuple[int, int]:
        return editors.get_version_with_sidecar(path, _get_settings_path(path))

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        jsonl.rewind_if_rewritten(path, cursor)
        parser = TranscriptParser(Path(path).stem, self._resolve_root_session(path), cursor.state, detail)
        runs = jsonl.read_runs(path, cursor, RECORD_DECODER, limit)
        yield from transcripts.parse_records(runs, cursor, parser.parse_record, lambda: parser.session, REQUIRED_TYPES)
        if "started" in cursor.state and (header := _read_header(path)):
            started_at = parse_timestamp_ms(cursor.state["started"])
            yield SessionInfo(
                session=parser.session, at=started_at, cwd=header.cwd, title=header.title, parent=header.parent
            )
        if cursor.more or not cursor.state.get("at"):
            return
        if settings := editors.read_sidecar(_get_settings_path(path), SESSION_SETTINGS_DECODER):
            if not settings.token_usage and cursor.state.get("reply_count", 0) > 1:  # it is written after each reply
                yield UnknownSchema("", "its settings file has no token counts")
            yield from parser.parse_totals(settings, functools.cache(self._resolve_model))

    def _find_transcripts(self, session: str) -> Iterator[str]:
        filename = f"{glob.escape(os.path.basename(session))}.jsonl"
        return glob_roots(self, f"*/{filename}", filename)

    def _resolve_root_session(self, path: str) -> str:
        session = Path(path).stem
        for _ in range(_MAX_SUBAGENT_DEPTH):
            if not (calling_session := _get_calling_session(path)):
                break
            session, path = calling_session, next(self._find_transcripts(calling_session), "")
        return session

    def _resolve_model(self, alias: str) -> str:
        """Return the model that `alias` names in the user's `customModels`, or `alias` if there is none."""
        for root in self.roots() if alias.startswith("custom:") else ():
            settings = editors.read_sidecar(root.parent / "settings.json", USER_SETTINGS_DECODER) or UserSettings()
            for index, entry in enumerate(settings.custom_models):
                default_id = f"custom:{'-'.join((entry.display_name or entry.model).split())}-{index}"
                if alias in (entry.id or default_id, f"custom:{entry.model}"):
                    return entry.model
        return alias


def find_call_key(
    transcript: str, tool_name: str, tool_input: object, assigned_keys: Container[str] = ()
) -> str | None:
    """Return the ledger key of the `tool_name` call that a hook reports, or `None` if it cannot be determined.

    A hook receives no call id, so the call is looked up in the last reply of `transcript`. Keys in `assigned_keys` are
    skipped, which distinguishes calls with the same `tool_input`.
    """
    finished_call_ids: set[str] = set()
    for record in islice(transcripts.read_recent_records(transcript, RECORD_DECODER, b'"tool_'), _MAX_SEARCHED_RECORDS):
        if not (record.message and isinstance(blocks := record.message.content, list)):
            continue
        finished_call_ids.update(block.tool_use_id for block in blocks)
        if record.message.role == "assistant":
            pending_calls = [
                (key, decode_json(block.input) == tool_input)
                for block in blocks
                if block.name == tool_name
                and block.id not in finished_call_ids
                and (key := make_call_key(block.id, record.id)) not in assigned_keys
            ]
            return transcripts.select_pending_call(pending_calls)
    return None


def _get_settings_path(path: str) -> Path:
    return Path(path).with_suffix(".settings.json")


def _read_header(path: str) -> Record | None:
    try:
        _, record = next(jsonl.records(path, Cursor(), RECORD_DECODER, limit=2**10), (0, None))
    except OSError:
        return None
    return record if isinstance(record, Record) and record.type == "session_start" else None


def _get_calling_session(path: str) -> str | None:
    """Return the session that started the subagent whose transcript is at `path`, or `None` if it is not a subagent."""
    try:
        return _get_cached_calling_session(path)
    except LookupError:
        return None


@functools.lru_cache(maxsize=4096)
def _get_cached_calling_session(path: str) -> str | None:
    if not (header := _read_header(path)):
        raise LookupError(path)  # not cached: the first line may not be written yet
    return header.calling_session_id
