"""Extraction of sessions' actions from transcripts. This module also runs in workers, so it does not use the ledger."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence

import msgspec

from agentobs.adapters import Adapter, Cursor
from agentobs.events import BadRecord, Event
from agentobs.ingest.reader import ReadJob
from agentobs.ingest.workers import ReaderPool
from agentobs.outcomes.actions import ActionExtractor, ExtractedActions
from agentobs.store.mapping import build_session_key
from agentobs.store.rows import SourceRow

type SessionDirectories = Mapping[str, str | None]
"""Working directory of each requested session, by session key."""

_MAX_INDIVIDUAL_LOOKUPS = 5  # for more sessions, one pass over all of an agent's files is faster


class ReadResult(msgspec.Struct):
    """Actions by session from one file or session, and the type name of the error that ended the read early."""

    sessions: dict[str, ExtractedActions]
    error: str = ""


class _BatchResult(msgspec.Struct):
    file_results: list[ReadResult]
    unfinished_jobs: list[tuple[int, SourceRow]] = []


def extract_actions(adapter: Adapter, directories: SessionDirectories, since_ms: int) -> dict[str, ActionExtractor]:
    """Return an extractor for each session in `directories` that has a transcript; none began before `since_ms`."""
    if len(directories) > _MAX_INDIVIDUAL_LOOKUPS:
        results = _read_all_files(adapter, directories, since_ms)
    else:
        event_sources = {
            key: functools.partial(adapter.session_events, key.removeprefix(f"{adapter.id}:")) for key in directories
        }
        results = {key: _read_events(adapter, directories, get_events) for key, get_events in event_sources.items()}
    extractors: dict[str, ActionExtractor] = {}
    for source_name, result in results.items():
        if result.error:
            logging.getLogger("agentobs").warning(
                "%s cannot be read (%s), so the ledger's summaries are used instead.", source_name, result.error
            )
        for key, file_result in result.sessions.items():
            extractors.setdefault(key, ActionExtractor(directories[key])).merge_actions(file_result)
    return extractors


def _read_all_files(adapter: Adapter, directories: SessionDirectories, since_ms: int) -> dict[str, ReadResult]:
    results, jobs = {}, []
    for path in adapter.sources():
        results[path] = ReadResult({})  # makes the order independent of worker completion order
        try:
            if (job := ReadJob(adapter, path, *adapter.stamp(path))).modified_ns // 10**6 >= since_ms:
                jobs.append(job)
        except Exception as error:
            results[path].error = type(error).__name__
    with contextlib.closing(ReaderPool(jobs, functools.partial(_read_files, directories), _BatchResult)) as readers:
        for job_batch, batch_result in readers:
            results |= zip((job.path for job in job_batch), batch_result.file_results, strict=True)
    return results


def _read_files(directories: SessionDirectories, jobs: Sequence[ReadJob]) -> _BatchResult:
    def read_file(job: ReadJob) -> ReadResult:
        needs_detail = job.adapter.needs_detail_for_scoring
        return _read_events(job.adapter, directories, lambda: job.adapter.read(job.path, Cursor(), detail=needs_detail))

    return _BatchResult(list(map(read_file, jobs)))


def _read_events(
    adapter: Adapter, directories: SessionDirectories, get_events: Callable[[], Iterator[Event | BadRecord]]
) -> ReadResult:
    extractors: dict[str, ActionExtractor] = {}
    previous_session, extractor, result = None, None, ReadResult({})
    try:
        for event in get_events():
            if isinstance(event, BadRecord):
                continue
            if event.session != previous_session:
                previous_session, key = event.session, build_session_key(adapter.id, event.session)
                extractor = (
                    extractors.setdefault(key, ActionExtractor(directories[key])) if key in directories else None
                )
            if extractor:
                extractor.add_event(event)
    except Exception as error:  # as in an import, an error in one file must not abort the others
        result.error = type(error).__name__
    result.sessions = {key: extractor.export_actions() for key, extractor in extractors.items()}
    return result
