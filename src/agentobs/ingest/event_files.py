"""Import of a JSON Lines event file written by an agent that has no adapter. See docs/custom-agents.md."""

import json
import os
import stat
import threading
from collections.abc import Iterator

import attrs

from agentobs._util import clock
from agentobs.adapters import Cursor
from agentobs.errors import ConfigError
from agentobs.events import BadRecord, Other
from agentobs.ingest.history import Imported
from agentobs.ingest.reader import CHUNK_BYTES, Problem, ReadResult
from agentobs.ingest.watcher import POLL_INTERVAL_SECONDS, poll_imports
from agentobs.store.location import LedgerLike
from agentobs.store.mapping import RowMapper, redact_identifier
from agentobs.store.rows import Batch, SourceRow
from agentobs.usage import Usage
lazy from agentobs.adapters import event_log
lazy from agentobs.store import sources, writer
lazy from agentobs.store.ledger import open_ledger

GENERIC_AGENT = "generic"

_MAX_LISTED_PROBLEMS = 5


def import_events(
    path: str | os.PathLike[str], *, agent: str = GENERIC_AGENT, ledger: LedgerLike | None = None
) -> Imported:
    """Import the new events in a JSON Lines file.

    Args:
        path: The event file.
        agent: The agent name for sessions that do not specify one.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.

    Raises:
        ConfigError: If `path` is not a regular file.
    """
    path = os.path.realpath(path)
    file_stat = os.stat(path)
    if not stat.S_ISREG(file_stat.st_mode):
        raise ConfigError("is not a regular file", file=path, fix="Have the agent append its events to a file.")
    target_ledger, stats, result = open_ledger(ledger), writer.WriteStats(), ReadResult()
    source_key = f"watch:{path}".encode(errors="backslashreplace").decode()
    file_version = f"{file_stat.st_mtime_ns}:{file_stat.st_size}:{file_stat.st_ino}"
    with target_ledger.begin_read() as transaction:
        source = sources.fetch_sources(transaction, [source_key]).get(source_key)
    source = source or SourceRow(
        source_key, normalize_agent_name(agent), stamp="", cursor="{}", events=0, bad_records=0
    )
    is_changed = source.stamp != file_version
    while source.stamp != file_version:
        result.batch = Batch()
        source = _read_chunk(path, agent, source, file_version, file_stat.st_mtime_ns // 10**6, result)
        with target_ledger.begin_write() as transaction:
            writer.store_batch(transaction, result.batch, stats)
    if not source.events and Cursor(**json.loads(source.cursor)).offset:
        result.problems.append(Problem(path, "", 'lines found, none understood; each needs a known "type"'))
    usage = Usage.of(*(max(count, 0) for count in stats.usage_counts))
    counts = stats.session_count, stats.request_count, stats.tool_call_count
    return Imported(1, int(is_changed), *counts, usage, result.bad_record_count, tuple(result.problems))


def follow_events(
    path: str | os.PathLike[str],
    *,
    agent: str = GENERIC_AGENT,
    interval: float = POLL_INTERVAL_SECONDS,
    stop: threading.Event | None = None,
    ledger: LedgerLike | None = None,
) -> Iterator[Imported]:
    """Call `import_events` on `path` every `interval` seconds until `stop` is set, yielding as `follow` does.

    If the file does not exist yet, it is imported once it appears.
    """

    def import_once() -> Imported:
        try:
            return import_events(path, agent=agent, ledger=ledger)
        except FileNotFoundError:
            return Imported()

    return poll_imports(import_once, interval, stop)


def normalize_agent_name(name: str) -> str:
    """Return `name` redacted and without colons, which separate the agent from the session in ledger keys."""
    return redact_identifier(name.strip().replace(":", "-")) or GENERIC_AGENT


def _read_chunk(
    path: str, agent: str, previous_source: SourceRow, file_version: str, modified_ms: int, result: ReadResult
) -> SourceRow:
    cursor = Cursor(**json.loads(previous_source.cursor))
    mappers_by_agent: dict[str, RowMapper] = {}
    event_count = bad_record_count = 0
    for declared_agent, event in event_log.read_events(path, cursor, CHUNK_BYTES):
        if isinstance(event, BadRecord):
            bad_record_count += 1
            if len(result.problems) < _MAX_LISTED_PROBLEMS:
                result.problems.append(Problem(path, event.place, event.problem))
        elif type(event) is not Other:
            event_count += 1
            event.at = event.at or clock.from_ms(modified_ms)
            agent_name = normalize_agent_name(declared_agent or agent)
            if agent_name not in mappers_by_agent:
                mappers_by_agent[agent_name] = RowMapper(agent_name, modified_ms)
            mappers_by_agent[agent_name].add_events(event)
    for mapper in mappers_by_agent.values():
        result.batch.extend(mapper.build_batch())
    result.bad_record_count += bad_record_count
    cursor_json = json.dumps(attrs.asdict(cursor, recurse=False))
    totals = previous_source.events + event_count, previous_source.bad_records + bad_record_count
    source = SourceRow(
        previous_source.key, previous_source.agent, "" if cursor.more else file_version, cursor_json, *totals
    )
    result.batch.sources.append(source)
    return source
