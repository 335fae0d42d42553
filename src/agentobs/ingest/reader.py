"""Parsing of files into a batch. This module also runs in worker processes, so it never opens the ledger."""

import json
from collections.abc import Sequence
from itertools import batched
from operator import countOf
from typing import NamedTuple

import attrs
import msgspec

from agentobs.adapters.base import Adapter, Cursor
from agentobs.errors import AgentobsError
from agentobs.events import BadRecord, Event, Other, UnknownSchema
from agentobs.ingest.format_drift import Drift, DriftDetector
from agentobs.redaction import summarise
from agentobs.redaction.redactor import Redactor
from agentobs.store.mapping import RowMapper
from agentobs.store.rows import Batch, SourceRow
lazy from agentobs._util.formatting import format_error

CHUNK_BYTES = 16 * 2**20  # the maximum read from one file at a time, which bounds memory use

_EVENT_CHUNK_SIZE = 256  # few enough events that their text is still in the CPU cache when it is summarized
_MAX_LISTED_PROBLEMS = 5


@attrs.frozen
class Problem:
    """A part of a file that was skipped. `place` is empty if the whole file was skipped."""

    path: str
    place: str
    what: str

    def __str__(self) -> str:
        return f"{self.path}{', ' if self.place else ''}{self.place}: {self.what}"


class ReadJob(NamedTuple):
    """A file to read with `adapter`. `stored_source` is the progress saved by the previous read, if any."""

    adapter: Adapter
    path: str
    modified_ns: int
    size: int
    stored_source: SourceRow | None = None

    @property
    def key(self) -> str:
        """The file's key in the `sources` table."""
        key = f"{self.adapter.id}:{self.path}"
        return key if key.isascii() else key.encode(errors="backslashreplace").decode()

    @property
    def file_version(self) -> str:
        """The adapter's revision and the file's modification time and size, as stored in `SourceRow.stamp`."""
        revision_prefix = f"r{revision}:" if (revision := self.adapter.revision) else ""
        return f"{revision_prefix}{self.modified_ns}:{self.size}"

    def load_progress(self) -> tuple[Cursor, Drift]:
        """Return the cursor at which the previous read stopped and the drift that it found, or new ones."""
        fields = json.loads(self.stored_source.cursor) if self.stored_source else {}
        drift = msgspec.convert(fields.pop("drift", {}), Drift)
        return Cursor(**fields), drift

    def load_cursor(self) -> Cursor:
        """Return the cursor at which the previous read stopped, or a new one."""
        return self.load_progress()[0]

    def count_unread_bytes(self) -> int:
        """Return the number of bytes left to read or, for a source without offsets such as a database, its growth."""
        offset = self.load_cursor().offset if self.stored_source else 0
        if self.stored_source and self.stored_source.stamp and not offset:
            return max(self.size - int(self.stored_source.stamp.rpartition(":")[2]), 0)
        return self.size - offset if offset <= self.size else self.size


class ReadResult(msgspec.Struct):
    """The rows and problems from reading some jobs.

    `unfinished_jobs` pairs the index of each job that has more to read with its progress.
    """

    batch: Batch = msgspec.field(default_factory=Batch)
    problems: list[Problem] = []
    bad_record_count: int = 0
    unfinished_jobs: list[tuple[int, SourceRow]] = []


def read_jobs(jobs: Sequence[ReadJob], redactor: Redactor | None = None) -> ReadResult:
    """Read up to `CHUNK_BYTES` from each of `jobs`, and redact the text with `redactor`, by default the user's.

    A file that cannot be read is reported as a problem.
    """
    result = ReadResult()
    for index, job in enumerate(jobs):
        try:
            source = _read_job(job, result, redactor)
        except FileNotFoundError:  # deleted since it was listed
            continue
        except Exception as error:  # an error in one file or adapter must not stop the others
            message = error.strerror if isinstance(error, OSError) else isinstance(error, AgentobsError) and str(error)
            reason = summarise(message or format_error(error), 200)
            result.problems.append(Problem(job.path, "", f"cannot be read ({reason})"))
            continue
        result.batch.sources.append(source)
        if not source.stamp:
            result.unfinished_jobs.append((index, source))
    return result


def _read_job(job: ReadJob, result: ReadResult, redactor: Redactor | None) -> SourceRow:
    cursor, drift = job.load_progress()
    if drift.problem and drift.revision != job.adapter.revision:  # the adapter may now parse what it skipped
        cursor, drift = Cursor(), Drift()
    detector = DriftDetector(job.path, cursor, drift)
    mapper = RowMapper(job.adapter.id, job.modified_ns // 10**6, redactor=redactor)
    event_count = bad_record_count = 0
    records, batch = job.adapter.read(job.path, cursor, detail=False, limit=CHUNK_BYTES), Batch()
    for chunk in batched(records, _EVENT_CHUNK_SIZE, strict=False):
        valid_events = [event for event in chunk if isinstance(event, Event)]
        if len(valid_events) < len(chunk):
            bad_records = [
                event for event in chunk if type(event) is not UnknownSchema and isinstance(event, BadRecord)
            ]
            detector.schema_problems += (event.problem for event in chunk if type(event) is UnknownSchema)
            listed_records = bad_records[: max(_MAX_LISTED_PROBLEMS - bad_record_count, 0)]
            result.problems += (Problem(job.path, record.place, record.problem) for record in listed_records)
            bad_record_count += len(bad_records)
        event_count += len(valid_events) - countOf(map(type, valid_events), Other)
        detector.observe_events(valid_events)
        mapper.add_events(*valid_events)
        batch.extend(mapper.build_batch())
    result.batch.extend(batch)
    result.bad_record_count += bad_record_count
    if job.stored_source:
        event_count += job.stored_source.events
        bad_record_count += job.stored_source.bad_records
    drift = detector.finish_read(cursor, job.size, job.adapter.expects_usage(job.path, cursor))
    if drift.problem:  # every scan loads the sources without events, so the problem is reported until it is resolved
        event_count, drift.revision = 0, job.adapter.revision
    cursor_json = json.dumps(attrs.asdict(cursor, recurse=False) | {"drift": msgspec.to_builtins(drift)})
    return SourceRow(
        job.key, job.adapter.id, "" if cursor.more else job.file_version, cursor_json, event_count, bad_record_count
    )
