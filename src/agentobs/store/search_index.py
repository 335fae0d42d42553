"""The search index, a separate SQLite file that holds words and their locations but no text and can be rebuilt."""

import contextlib
import functools
import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from agentobs._util.clock import FAR_FUTURE_MS, MINUTE_MS
from agentobs._util.files import ensure_private_directory
from agentobs.store.rows import SourceRow

INDEX_FILE_NAME = "search.db"
MARK_START, MARK_END = "\x01", "\x02"

# An entry's id is its minute and a counter, so FTS5's rowid order is chronological and results need no sorting.
_COUNTER_BITS = 10
_TOKENIZER_OPTION = "tokenize = 'unicode61 remove_diacritics 2'"
_SCHEMA_SQL = f"""
PRAGMA page_size = 16384;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE sources (key TEXT PRIMARY KEY, agent, stamp, cursor, events, bad_records) WITHOUT ROWID;
CREATE TABLE places (id INTEGER PRIMARY KEY, source TEXT, session TEXT, cursor TEXT);
CREATE INDEX places_source ON places (source);
CREATE INDEX places_session ON places (session);
CREATE TABLE entries (id INTEGER PRIMARY KEY, place INTEGER, at INTEGER, kind TEXT, step TEXT, identity INTEGER);
CREATE INDEX entries_identity ON entries (identity);
CREATE VIRTUAL TABLE words USING fts5(text, content = '', columnsize = 0, {_TOKENIZER_OPTION});
INSERT INTO words (words, rank) VALUES ('automerge', 16), ('crisismerge', 32), ('hashsize', 16000000), ('pgsz', 16000);
CREATE TABLE state (version TEXT, pruned_before INTEGER, dropped INTEGER);
COMMIT;
"""
_BEGIN_WRITE_SQL = (
    "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -32000; PRAGMA wal_autocheckpoint = 6000; BEGIN IMMEDIATE"
)
_SELECT_MATCH_SQL = "SELECT e.id, e.at, e.kind, e.step, e.identity, p.source, p.session, p.cursor"
_JOIN_SEGMENTS_SQL = "CROSS JOIN places p ON p.id = e.place"


class Passage(NamedTuple):
    """One redacted text. All copies of it have the same `identity`."""

    at: int
    kind: str
    step: str
    identity: int
    text: bytes


class Segment(NamedTuple):
    """One session's passages in a contiguous part of a source.

    `cursor` is where that part starts, if the adapter can resume there.
    """

    source: str
    session: str
    cursor: str
    passages: list[Passage]


class IndexMatch(NamedTuple):
    """An index entry that matches a query, with the segment that contains it."""

    id: int
    at: int
    kind: str
    step: str
    identity: int
    source: str
    session: str
    cursor: str


def is_corruption_error(error: sqlite3.Error) -> bool:
    """Return whether `error` means that the index has to be rebuilt."""
    error_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return error_code in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
        sqlite3.SQLITE_ERROR,
        sqlite3.SQLITE_CONSTRAINT,
    )


def list_index_files(directory: Path) -> list[Path]:
    """Return the paths of the index's database, write-ahead log and shared memory file in `directory`."""
    return [directory / f"{INDEX_FILE_NAME}{suffix}" for suffix in ("-wal", "-shm", "")]


def delete_index(directory: Path) -> None:
    """Delete the index files in `directory`."""
    for path in list_index_files(directory):
        path.unlink(missing_ok=True)


def _open_database(path: Path, timeout_seconds: float) -> sqlite3.Connection:
    ensure_private_directory(path.parent)
    with contextlib.suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    return sqlite3.connect(path, timeout=timeout_seconds, isolation_level=None)


@contextlib.contextmanager
def acquire_build_lock(directory: Path, *, blocking: bool) -> Iterator[bool]:
    """Try to lock the index in `directory` for writing, and yield whether that succeeded. `blocking` waits for it.

    A SQLite lock is used because it is portable and is released when its process dies.
    """
    with contextlib.closing(_open_database(directory / "search.lock", 0.2 if blocking else 0)) as lock_connection:
        while not lock_connection.in_transaction:
            try:
                lock_connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                    raise
                if not blocking:
                    break
        yield lock_connection.in_transaction


class SearchIndex:
    """A connection to the search index in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._connection = _open_database(directory / INDEX_FILE_NAME, 10)

    def close(self) -> None:
        self._connection.close()

    def get_version(self) -> str | None:
        """Return the version that the index was created with, or `None` if it has not been created."""
        if not self._connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'state'").fetchall():
            return None
        return next(
            (str(version) for (version,) in self._connection.execute("SELECT version FROM state").fetchall()), None
        )

    def create_schema(self, version: str) -> None:
        """Create the tables of an empty index with `version`."""
        self._connection.executescript(_SCHEMA_SQL)
        self._connection.execute("INSERT INTO state VALUES (?, 0, 0)", (version,))

    def fetch_sources(self) -> dict[str, SourceRow]:
        """Return the indexing progress of each source, by key."""
        rows = self._connection.execute(f"SELECT {', '.join(SourceRow._fields)} FROM sources")
        return {source.key: source for source in map(SourceRow._make, rows)}

    def fetch_session_keys(self, excluded_prefix: str) -> set[str]:
        """Return the sessions that have text in a source whose key does not start with `excluded_prefix`."""
        query = "SELECT DISTINCT session FROM places WHERE substr(source, 1, ?) != ?"
        return {session for (session,) in self._connection.execute(query, (len(excluded_prefix), excluded_prefix))}

    def count_entries(self) -> int:
        """Return the number of entries that have not been dropped."""
        (entry_count,) = self._connection.execute("SELECT count(*) FROM entries WHERE place NOT NULL").fetchone()
        return int(entry_count)

    def should_rebuild(self) -> bool:
        """Return whether enough entries were dropped to justify a rebuild, the only way to remove their words."""
        (dropped_count,) = self._connection.execute("SELECT dropped FROM state").fetchone()
        return bool(dropped_count) and dropped_count * 3 > self.count_entries()

    def drop_entries(self, source_keys: Collection[str], horizon_ms: int) -> None:
        """Drop the entries that come from `source_keys` or are older than `horizon_ms`."""
        if (
            source_keys
            or self._connection.execute("SELECT 1 FROM state WHERE pruned_before < ?", (horizon_ms,)).fetchall()
        ):
            with self._begin_write():
                self._unlink_entries(source_keys, horizon_ms)
                self._connection.execute("UPDATE state SET pruned_before = max(pruned_before, ?)", (horizon_ms,))

    def add_segments(
        self, segments: Iterable[Segment], sources: Iterable[SourceRow], rewritten_sources: Collection[str] = ()
    ) -> None:
        """Add `segments` and save the progress in `sources`, in one transaction.

        The existing entries of `rewritten_sources` are dropped first.
        """
        with self._begin_write():
            if rewritten_sources:
                self._unlink_entries(rewritten_sources, 0)
            (horizon_ms,) = self._connection.execute("SELECT pruned_before FROM state").fetchone()
            new_passages = sorted(self._iter_new_passages(segments, horizon_ms), key=lambda pair: pair[1].at)
            rows = sorted(zip(self._allocate_ids(passage.at for _, passage in new_passages), new_passages, strict=True))
            entries = (
                (entry_id, segment_id, passage.at, passage.kind, passage.step, passage.identity)
                for entry_id, (segment_id, passage) in rows
            )
            self._connection.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)", entries)
            words = ((entry_id, passage.text) for entry_id, (_, passage) in rows)
            self._connection.executemany("INSERT INTO words (rowid, text) VALUES (?, CAST(? AS TEXT))", words)
            self._connection.executemany("INSERT OR REPLACE INTO sources VALUES (?, ?, ?, ?, ?, ?)", sources)

    def iter_matches(
        self, expression: str, window: tuple[int, int], session_keys: Collection[str] | None, before_id: int | None
    ) -> Iterator[IndexMatch]:
        """Yield the entries in `window` and `session_keys` that match `expression`, newest first, below `before_id`."""
        session_condition = (
            ""
            if session_keys is None
            else ("AND +e.place IN (SELECT id FROM places WHERE session IN (SELECT value FROM json_each(:sessions)))")
        )
        query = f"""{_SELECT_MATCH_SQL} FROM words CROSS JOIN entries e ON e.id = words.rowid {_JOIN_SEGMENTS_SQL}
            WHERE words MATCH :expression AND words.rowid >= :low AND words.rowid < :before
            AND e.at >= :since AND e.at < :until {session_condition} ORDER BY words.rowid DESC"""
        since_ms, until_ms = window
        parameters = {
            "expression": expression,
            "since": since_ms,
            "until": until_ms,
            "low": _get_first_id(since_ms),
            "before": FAR_FUTURE_MS if before_id is None else before_id,
            "sessions": json.dumps(list(session_keys or ())),
        }
        return map(IndexMatch._make, self._connection.execute(query, parameters))

    def has_min_matches(self, min_count: int, expression: str) -> bool:
        """Return whether at least `min_count` entries match `expression`."""
        query = "SELECT 1 FROM words WHERE words MATCH ? LIMIT 1 OFFSET ?"
        return bool(self._connection.execute(query, (expression, min_count - 1)).fetchall())

    def find_copies(self, identity: int) -> list[IndexMatch]:
        """Return every entry for the passage with `identity`."""
        query = f"{_SELECT_MATCH_SQL} FROM entries e {_JOIN_SEGMENTS_SQL} WHERE e.identity = ?"
        return list(map(IndexMatch._make, self._connection.execute(query, (identity,))))

    @contextlib.contextmanager
    def _begin_write(self) -> Iterator[None]:
        self._connection.executescript(_BEGIN_WRITE_SQL)
        with self._connection:
            yield

    def _unlink_entries(self, source_keys: Collection[str], horizon_ms: int) -> None:
        """Unlink the entries from `source_keys` or before `horizon_ms`.

        Their ids stay in use, because the `words` table still refers to them.
        """
        segments_sql = "places WHERE source IN (SELECT value FROM json_each(:sources))"
        parameters = {"sources": json.dumps(list(source_keys)), "before": horizon_ms}
        dropped_count = self._connection.execute(
            f"""UPDATE entries SET place = NULL, identity = NULL, step = NULL
            WHERE place NOT NULL AND (at < :before OR place IN (SELECT id FROM {segments_sql}))""",
            parameters,
        ).rowcount
        self._connection.execute("UPDATE state SET dropped = dropped + ?", (dropped_count,))
        self._connection.execute(f"DELETE FROM {segments_sql}", parameters)
        self._connection.execute("DELETE FROM sources WHERE key IN (SELECT value FROM json_each(:sources))", parameters)

    def _iter_new_passages(self, segments: Iterable[Segment], horizon_ms: int) -> Iterator[tuple[int, Passage]]:
        """Yield the segment id and passage of each passage not yet indexed. An adapter may return an event twice."""
        entry_query = (
            f"SELECT 1 FROM entries e {_JOIN_SEGMENTS_SQL} WHERE e.identity = ? AND p.source = ? AND p.session = ?"
        )
        source_query = "SELECT 1 FROM sources WHERE key = ?"
        is_known_source = functools.cache(lambda key: self._connection.execute(source_query, (key,)).fetchall())
        seen_keys = set()
        for segment in segments:
            segment_id = None
            for passage in segment.passages:
                key = passage.identity, segment.source, segment.session
                if passage.at < horizon_ms or key in seen_keys:
                    continue
                seen_keys.add(key)
                if not (is_known_source(segment.source) and self._connection.execute(entry_query, key).fetchall()):
                    segment_id = segment_id or self._insert_segment(segment)
                    yield segment_id, passage

    def _insert_segment(self, segment: Segment) -> int:
        query = "INSERT INTO places (source, session, cursor) VALUES (?, ?, ?)"
        return self._connection.execute(query, (segment.source, segment.session, segment.cursor)).lastrowid or 0

    def _allocate_ids(self, timestamps_ms: Iterable[int]) -> Iterator[int]:
        """Yield an unused entry id for each of the ascending `timestamps_ms`. A full minute overflows into the next."""
        next_id = end_id = 0
        for timestamp_ms in timestamps_ms:
            while (start_id := max(_get_first_id(timestamp_ms), next_id)) >= end_id:
                end_id = ((start_id >> _COUNTER_BITS) + 1) << _COUNTER_BITS
                (last_id,) = self._connection.execute(
                    "SELECT max(id) FROM entries WHERE id >= ? AND id < ?", (start_id, end_id)
                ).fetchone()
                next_id = start_id if last_id is None else last_id + 1
            yield next_id
            next_id += 1


def _get_first_id(timestamp_ms: int) -> int:
    return max(timestamp_ms, 0) // MINUTE_MS << _COUNTER_BITS


class Highlighter:
    """Highlighter of the words that match `expression`, using the same tokenizer as the index."""

    def __init__(self, expression: str) -> None:
        self._expression = expression
        self._connection = sqlite3.connect(":memory:", isolation_level=None)
        self._connection.execute(f"CREATE VIRTUAL TABLE one USING fts5(text, columnsize = 0, {_TOKENIZER_OPTION})")

    def close(self) -> None:
        self._connection.close()

    def highlight_first_match(self, texts: Sequence[str]) -> tuple[int, str] | None:
        """Return the index of the first of `texts` that matches, and that text with its matches marked."""
        self._connection.execute("BEGIN")
        try:
            self._connection.executemany("INSERT INTO one (rowid, text) VALUES (?, ?)", enumerate(texts))
            query = "SELECT rowid, highlight(one, 0, ?, ?) FROM one WHERE one MATCH ? LIMIT 1"
            return next(
                iter(self._connection.execute(query, (MARK_START, MARK_END, self._expression)).fetchall()), None
            )
        finally:
            self._connection.execute("ROLLBACK")
