"""Adapter for the Codex CLI, IDE extension and app."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from agentobs.adapters import jsonl, transcripts
from agentobs.adapters.base import Adapter, Cursor, Plan
from agentobs.adapters.codex import compression, rollouts
from agentobs.adapters.codex.calls import find_call_key, make_call_key
from agentobs.adapters.codex.parser import RolloutParser
from agentobs.adapters.codex.records import (
    DOCUMENT_DECODER,
    RECORD_DECODER,
    REQUIRED_TYPES,
    TITLE_DECODER,
    Record,
    SessionTitle,
)
from agentobs.adapters.codex.usage import parse_limits
from agentobs.adapters.json_document import read_document
from agentobs.events import BadRecord, Event, SessionInfo
lazy from agentobs.adapters.sqlite import open_read_only

__all__ = ["Codex", "find_call_key", "make_call_key"]

_SESSION_INDEX_FILENAME = "session_index.jsonl"
_MAX_PLAN_ROLLOUTS = 8
# Levels below INFO are excluded: they make up most rows and contain raw API traffic.
_LOG_LINES_QUERY = """SELECT printf('%sZ %s %s: %s', datetime(ts, 'unixepoch'), level, target, feedback_log_body)
    FROM logs WHERE level IN ('INFO', 'WARN', 'ERROR') ORDER BY id DESC"""


class Codex(Adapter):
    id = "codex"
    label = "Codex"
    verified = True
    needs_detail_for_scoring = True  # most tool calls are nested in scripts
    caveat = "Title requests and web search fees are excluded; sessions before September 2025 have no token counts."

    def roots(self) -> list[Path]:
        return rollouts.get_rollout_directories()

    def accepts(self, path: str) -> bool:
        return rollouts.is_rollout(path) or (path.endswith(".json") and f"{os.sep}rollout-" in path)

    def sources(self) -> Iterator[str]:
        yield from super().sources()
        if os.path.isfile(index_path := rollouts.get_codex_home() / _SESSION_INDEX_FILENAME):
            yield os.path.realpath(index_path)

    def session_sources(self, session: str, transcript: str | None = None) -> Iterator[str]:
        """Yield the rollouts of `session` and its subagents, starting from `transcript` if it exists.

        A subagent's rollout is named after its own thread, so every rollout created after the session's is checked.
        """
        if transcript is None or not os.path.isfile(transcript := os.path.realpath(transcript)):
            session_paths = [path for path in super().sources() if session in os.path.basename(path)]
            yield from session_paths
            earliest_name = min(map(os.path.basename, session_paths), default="")
            later_paths = (
                path
                for path in rollouts.iter_rollouts()
                if os.path.basename(path) > earliest_name and path not in session_paths
            )
            yield from (path for path in later_paths if rollouts.get_session_id(path) == session)
            return
        yield transcript
        directory = os.path.dirname(transcript)
        while os.path.basename(directory).isdigit():
            directory = os.path.dirname(directory)
        for path in rollouts.iter_newest_first(directory):
            if path != transcript and rollouts.get_session_id(path) == session:
                yield path
            if rollouts.get_thread_id(path) == session:
                break

    def read(
        self, path: str, cursor: Cursor, *, detail: bool = True, limit: int | None = None
    ) -> Iterator[Event | BadRecord]:
        if path.endswith(".json"):
            return _read_document(path, detail)
        is_compressed = path.endswith(compression.SUFFIX)
        (compression if is_compressed else jsonl).rewind_if_rewritten(path, cursor)
        if os.path.basename(path) == _SESSION_INDEX_FILENAME:
            return _read_titles(path, cursor, limit)
        parser = RolloutParser(path, cursor.state, detail)
        runs = (
            compression.read_runs(path, cursor, limit)
            if is_compressed
            else jsonl.read_runs(path, cursor, RECORD_DECODER, limit)
        )
        return transcripts.parse_records(runs, cursor, parser.parse_record, lambda: parser.session, REQUIRED_TYPES)

    def expects_usage(self, path: str, cursor: Cursor) -> bool:
        """Return false for the title index, and while the records at `cursor` are inherited or predate token counts."""
        has_uncounted_records = any(map(cursor.state.get, ("skipping", "before_turns", "borrowed", "began")))
        return rollouts.is_rollout(path) and not (has_uncounted_records or path.endswith(_SESSION_INDEX_FILENAME))

    def find_log_files(self) -> Iterator[Path]:
        directories = dict.fromkeys(root.parent for root in self.roots())
        for pattern in ("log/*.log", "logs_*.sqlite"):
            for directory in directories:
                yield from directory.glob(pattern)

    def read_log_tail(self, path: Path, max_bytes: int) -> tuple[str, bool]:
        """Return about the last `max_bytes` of the text or SQLite log at `path`, and whether it was truncated."""
        if path.suffix != ".sqlite":
            return super().read_log_tail(path, max_bytes)
        log_lines, remaining_chars = [], max_bytes
        with open_read_only(str(path), ["logs"]) as connection:
            for (log_line,) in connection.execute(_LOG_LINES_QUERY):
                if (remaining_chars := remaining_chars - len(log_line)) < 0:
                    break
                log_lines.append(log_line)
        return "\n".join(reversed(log_lines)), remaining_chars < 0

    def plan(self) -> Plan | None:
        """Return the plan recorded in the newest rollout.

        Only a ChatGPT login reports a plan type or rate-limit windows.
        """
        for path in islice(rollouts.iter_newest_first(str(self.roots()[0])), _MAX_PLAN_ROLLOUTS):
            has_usage = False
            for record in islice(transcripts.read_recent_records(path, RECORD_DECODER, b'"token_count"'), 20):
                if not record.payload:
                    continue
                has_usage |= record.payload.info is not None
                if (limits := parse_limits(record.payload.rate_limits)) and (limits.plan_type or limits.primary):
                    name = f"ChatGPT {(limits.plan_type or 'plan').replace('_', ' ').title()}"
                    return Plan(subscription="Usage Based" not in name, name=name)
            if has_usage:
                return Plan(subscription=False)
        return None


def _read_document(path: str, include_detail: bool) -> Iterator[Event | BadRecord]:
    bad_records: list[BadRecord] = []
    rollout = read_document(path, DOCUMENT_DECODER, bad_records)
    yield from bad_records
    if isinstance(rollout, BadRecord):
        yield rollout
        return
    parser = RolloutParser(path, {}, include_detail)
    yield from parser.parse_record(rollout.session, 0)
    for item_number, raw in enumerate(rollout.items, 1):
        for item in jsonl.repair_line(bytes(raw), RECORD_DECODER, f"item {item_number}"):
            if isinstance(item, Record):
                yield from parser.parse_record(item, 0)
            else:
                yield jsonl.to_bad_record(item)


def _read_titles(path: str, cursor: Cursor, max_bytes: int | None) -> Iterator[Event | BadRecord]:
    """Yield the session titles after `cursor` in the index at `path`, skipping subagents and deleted threads."""
    paths_by_thread = {rollouts.get_thread_id(rollout): rollout for rollout in rollouts.iter_rollouts()}
    for offset, title in jsonl.records(path, cursor, TITLE_DECODER, max_bytes):
        if not isinstance(title, SessionTitle):
            yield jsonl.to_bad_record(title)
        elif title.id in paths_by_thread and rollouts.get_session_id(paths_by_thread[title.id]) == title.id:
            yield SessionInfo(session=title.id, at=None, offset=offset, title=title.thread_name)
