"""Query execution: the index locates candidates, and each is then read from its source and matched again."""

import contextlib
import functools
import json
import sqlite3
from collections.abc import Iterable
from datetime import datetime
from typing import Any, cast

import attrs

from agentobs._util import clock
from agentobs.adapters import Cursor
from agentobs.analysis import redacted_text
from agentobs.analysis.entries import StepCollector, step_id
from agentobs.analysis.loader import READ_ERRORS, find_adapter
from agentobs.analysis.model import StepKind
from agentobs.errors import ConfigError, LedgerError
from agentobs.ingest.history import Progress
from agentobs.reports.filters import Filter
from agentobs.search import indexer, passages
from agentobs.search.exposures import ExposureTracker
from agentobs.search.passages import HIT_KINDS, HitKind
from agentobs.search.query import build_expressions, extract_best_line, prepare_for_marking
from agentobs.store import activity_queries, session_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.store.mapping import build_session_key
from agentobs.store.rows import CONTENT_KINDS, SessionRow
from agentobs.store.search_index import Highlighter, IndexMatch, SearchIndex
from agentobs.store.sql import Transaction
from agentobs.store.writer import RUN_RECORDS

MAX_HITS = 1000

_COMMON_WORD_MATCHES = 100  # a last word with this many exact matches is not expanded as a prefix
_MAX_TITLE_CHARS = 120


@attrs.frozen(kw_only=True)
class Hit:
    """One search result.

    `marks` are the `(start, end)` offsets of each match in `line`. `session` is a session key, and `step` is a step id
    in its timeline, or `None` for a title, repository or branch. `title` defaults to the start of the first prompt.
    """

    session: str
    agent: str
    title: str | None
    project: str | None
    at: datetime
    kind: HitKind
    step: str | None
    line: str
    marks: tuple[tuple[int, int], ...]


@attrs.frozen
class Results:
    """Page of `hits`, newest first; pass `next` as `after` for the next page. `next` is `None` on the last page."""

    query: str
    hits: tuple[Hit, ...]
    next: int | None


def find(
    query: str,
    where: Filter | None = None,
    *,
    limit: int = 20,
    after: int | None = None,
    sync: bool = True,
    progress: Progress | None = None,
    ledger: LedgerLike | None = None,
) -> Results:
    """Search for the texts that contain every word of `query`, ignoring case.

    Args:
        query: The words to find; words in double quotes are a phrase.
        where: The filter on sessions and time.
        limit: The maximum number of hits, from 1 to `MAX_HITS`.
        after: The `next` value of the previous page.
        sync: If false, search only what is already indexed and do not block, unless the index is corrupt.
        progress: A callback that receives the bytes indexed and the total bytes.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    if not 1 <= limit <= MAX_HITS:
        raise ConfigError(f"limit must be from 1 to {MAX_HITS:,}, got {limit!r}")
    if not 0 <= (after or 0) <= clock.FAR_FUTURE_MS:
        raise ConfigError(f"after must be the `next` value of an earlier page, got {after!r}")
    exact_expression, prefix_expression = build_expressions(query)
    redacted_query = redacted_text.sanitize_text(query)
    if not exact_expression:
        return Results(redacted_query, (), None)
    if sync:
        indexer.update_index(progress=progress, ledger=ledger)
    fetch_page = functools.partial(
        _fetch_page, exact_expression, prefix_expression, where or Filter(), limit, after, ledger
    )
    with indexer.translate_errors(ledger):
        try:
            return Results(redacted_query, *fetch_page())
        except (sqlite3.DatabaseError, LedgerError) as error:
            if not indexer.is_corruption_error(error):
                raise
        indexer.update_index(progress=progress, rebuild=True, ledger=ledger)
        return Results(redacted_query, *fetch_page())


def _fetch_page(
    exact_expression: str,
    prefix_expression: str,
    report_filter: Filter,
    max_hits: int,
    page_cursor: int | None,
    ledger: LedgerLike | None,
) -> tuple[tuple[Hit, ...], int | None]:
    with (
        contextlib.closing(SearchIndex(indexer.get_index_directory(ledger))) as index,
        open_ledger(ledger).begin_read() as transaction,
    ):
        if index.get_version() != indexer.get_index_version():
            return (), None
        expression = (
            exact_expression
            if exact_expression == prefix_expression or index.has_min_matches(_COMMON_WORD_MATCHES, exact_expression)
            else prefix_expression
        )
        (since_ms, until_ms), session_keys = report_filter.window(), _select_session_keys(transaction, report_filter)
        since_ms = max(since_ms, activity_queries.get_prune_horizon(transaction))
        hits: dict[tuple[object, ...], Hit] = {}
        with contextlib.closing(Highlighter(expression)) as highlighter:
            reader = _HitReader(index, transaction, highlighter)
            for candidate in (
                index.iter_matches(expression, (since_ms, until_ms), session_keys, page_cursor)
                if session_keys != set()
                else ()
            ):
                if len(hits) == max_hits:
                    return tuple(hits.values()), candidate.id + 1
                if (hit := reader.build_hit(candidate)) and not any(
                    since_ms <= duplicate.at < until_ms
                    and (session_keys is None or duplicate.session in session_keys)
                    and reader.build_hit(duplicate)
                    for duplicate in reader.find_originals(candidate)
                ):
                    hits.setdefault((hit.session, hit.step, hit.kind), hit)
        return tuple(hits.values()), None


def _select_session_keys(transaction: Transaction, report_filter: Filter) -> set[str] | None:
    if not report_filter.restricts_sessions:
        return None
    matches_session = report_filter.build_session_predicate(transaction)
    rows = session_queries.fetch_sessions(transaction).values()
    keys = {row.key for row in rows if matches_session(row.key, row)}
    return (
        keys & session_queries.find_sessions_by_model(transaction, report_filter.model) if report_filter.model else keys
    )


class _HitReader:
    def __init__(self, index: SearchIndex, transaction: Transaction, highlighter: Highlighter) -> None:
        self._index = index
        self._transaction = transaction
        self._highlighter = highlighter
        self._get_session = functools.cache(lambda key: session_queries.fetch_sessions(transaction, [key]).get(key))
        self._get_adapter = functools.cache(find_adapter)
        self._read_chunk_cached = functools.lru_cache(maxsize=8)(self._read_chunk)

    def build_hit(self, candidate: IndexMatch) -> Hit | None:
        """Return the hit for `candidate`, or `None` if its text no longer exists."""
        if (session := self._get_session(candidate.session)) is None:
            return None
        read_texts = (
            self._read_ledger_texts
            if candidate.source.startswith(indexer.LEDGER_SOURCE_PREFIX)
            else self._read_source_texts
        )
        step_texts = read_texts(candidate, session)
        if (
            match := self._highlighter.highlight_first_match([prepare_for_marking(text) for _, text in step_texts])
        ) is None:
            return None
        text_index, highlighted_text = match
        matching_step, _ = step_texts[text_index]
        line, marks = extract_best_line(highlighted_text)
        title = session.title or activity_queries.get_first_prompt(self._transaction, session.key) or ""
        return Hit(
            session=session.key,
            agent=session.agent,
            title=" ".join(title.split())[:_MAX_TITLE_CHARS] or None,
            project=session.project,
            at=clock.from_ms(candidate.at),
            kind=cast(HitKind, candidate.kind),
            step=matching_step,
            line=line,
            marks=marks,
        )

    def find_originals(self, candidate: IndexMatch) -> Iterable[IndexMatch]:
        """Yield the duplicates of `candidate` that take precedence over it in the results."""
        for duplicate in self._index.find_copies(candidate.identity):
            is_related = candidate.identity > 0 or (
                self._find_root_session(duplicate.session) == self._find_root_session(candidate.session)
            )
            if (
                is_related
                and duplicate.id != candidate.id
                and self._get_ownership_rank(duplicate) < self._get_ownership_rank(candidate)
            ):
                yield duplicate

    def _get_ownership_rank(self, candidate: IndexMatch) -> tuple[object, ...]:
        """Return the sort key of `candidate` by which the ledger assigns a shared row to one of its sessions."""
        row = self._get_session(candidate.session) or SessionRow(candidate.session, "")
        return (
            row.opened_at or clock.FAR_FUTURE_MS,
            (row.opened_at and row.last_at) or clock.FAR_FUTURE_MS,
            row.key,
            candidate.id,
        )

    def _find_root_session(self, key: str) -> str:
        visited_keys = {key}
        while (row := self._get_session(key)) and row.parent and row.parent not in visited_keys:
            visited_keys.add(key := row.parent)
        return key

    def _read_ledger_texts(self, candidate: IndexMatch, session: SessionRow) -> list[tuple[str | None, str]]:
        key = candidate.step[len(session.agent) + 1 :]
        if not candidate.step:
            return [(None, indexer.get_session_metadata(session)[cast(HitKind, candidate.kind)])]
        if candidate.kind in CONTENT_KINDS:
            step = step_id(cast(StepKind, candidate.kind), key.removesuffix(f":{candidate.kind}"))
            row = RUN_RECORDS.get_row(self._transaction, candidate.step) or session_queries.get_note(
                self._transaction, candidate.step
            )
            return [(step, row.text)] if row else []
        return [
            (
                step_id("tool", key),
                call.output or "" if candidate.kind == "result" else f"{call.name}\n{call.input or ''}",
            )
            for call in session_queries.fetch_calls(self._transaction, [candidate.step])
        ]

    def _read_source_texts(self, candidate: IndexMatch, session: SessionRow) -> list[tuple[str | None, str]]:
        chunk_events, exposures = self._read_chunk_cached(
            candidate.source, candidate.cursor, session.key, session.agent
        )
        step_events = [
            event
            for event in chunk_events
            if HIT_KINDS[type(event)] == candidate.kind and passages.get_step_id(event) == candidate.step
        ]
        # Distinct texts with the same key are separate steps.
        if len(step_events) > 1 and candidate.kind in ("reply", "reasoning"):
            steps = next(iter(StepCollector(step_events).entries_by_repeated_key.values()), [])
            return [(entry.id, redacted_text.render_body(entry.body)) for entry in steps]
        return [(candidate.step, passages.render_event_text(event, exposures)) for event in step_events]

    def _read_chunk(self, source: str, cursor: str, session: str, agent: str) -> tuple[list[Any], ExposureTracker]:
        start_cursor = Cursor(**json.loads(cursor or "{}"))
        exposures = ExposureTracker(start_cursor)
        if adapter := self._get_adapter(agent):
            with contextlib.suppress(*READ_ERRORS):
                if cursor:
                    stream = adapter.read(source[len(agent) + 1 :], start_cursor, limit=passages.REREAD_BYTES)
                else:
                    stream = adapter.session_events(session[len(agent) + 1 :])
                events: list[Any] = [event for event in stream if type(event) in HIT_KINDS]
                exposures.add_calls(events)
                return [event for event in events if build_session_key(agent, event.session) == session], exposures
        return [], exposures
