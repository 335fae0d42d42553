"""Redaction of the text that a ledger already holds, which is repeated whenever the rules improve.

Each stage that finishes is recorded as a notice, so an interrupted run resumes in any process. Text is redacted
outside the write lock, and each write transaction changes at most `_ROWS_PER_BATCH` rows.
"""

import contextlib
import json
import logging
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sqlalchemy import Connection, Table, bindparam, delete, insert, select, text, update

from agentobs._util import clock
from agentobs._util.concurrency import try_lock_file, unlock_file
from agentobs.errors import LedgerBusy, LedgerError
from agentobs.redaction import RULES_VERSION
from agentobs.store import models
lazy from agentobs.redaction.redactor import DEFAULT_REDACTOR, Redactor
lazy from agentobs.redaction.results import mask_call
lazy from agentobs.store import budgets, search_index
lazy from agentobs.store.ledger import Ledger
lazy from agentobs.store.rows import CONTENT_KINDS

type Row = dict[str, Any]

TEXT_COLUMNS: Mapping[str, tuple[str, ...]] = {
    "tool_calls": ("input", "output"),
    "notes": ("text",),
    "decisions": ("reason", "matched"),
    "approvals": ("input", "reason", "call", "matched"),
    "sessions": ("title",),
    "excerpts": ("subject", "text"),
    "pull_requests": ("title",),
    "verdicts": ("reason",),
    "run_records": ("text",),
}
"""The columns of each table that hold a summary or other free text."""

DOCUMENT_COLUMNS: Mapping[str, tuple[str, ...]] = {"outcomes": ("quotes",), "api_pages": ("body",)}
"""The columns of each table that hold a JSON document of our own, in which only the strings are redacted."""

_NOTICE_PREFIX = f"redaction:{RULES_VERSION}:"
_ROWS_PER_BATCH = 500
_LOCK_TIMEOUT_SECONDS = 2.0
_CHECKPOINT_TIMEOUT_MS = 50  # a checkpoint holds the write lock while it waits for readers
_READER_TIMEOUT_SECONDS = 1.0
_RETRY_INTERVAL_SECONDS = 60.0
_HAS_OLDER_SNAPSHOT_SQL = """SELECT 1 FROM pg_stat_activity WHERE datname = current_database()
    AND pid <> pg_backend_pid() AND age(backend_xmin) >= age(CAST(:transaction_id AS xid8)::xid)"""

_next_check_times: weakref.WeakKeyDictionary[Ledger, float] = weakref.WeakKeyDictionary()


def apply_current_rules(ledger: Ledger) -> None:
    """Redact the text in `ledger` again and erase the old copies, unless that was done for this `RULES_VERSION`.

    This may take seconds, so a hook must not call it. If the ledger is busy or unwritable, a later call continues.
    """
    if time.monotonic() < _next_check_times.get(ledger, 0) or ledger.location.directory is None:
        return
    try:
        if "done" in _fetch_finished_stages(ledger):
            return
    except LedgerError:  # the caller's own read reports it
        return
    _next_check_times[ledger] = time.monotonic() + _RETRY_INTERVAL_SECONDS
    try:
        with contextlib.suppress(LedgerBusy), _try_lock(ledger) as has_lock:
            if has_lock:
                _run_stages(ledger, DEFAULT_REDACTOR, can_lock_tables=False)
    except (LedgerError, OSError, sqlite3.Error) as error:
        logging.getLogger("agentobs").warning("Stored text was not redacted with the current rules: %s", error)


def mark_as_current(connection: Connection) -> None:
    """Record on `connection`, which has just created a ledger, that no text in it predates the current rules."""
    connection.execute(insert(models.Notice).values(key=f"{_NOTICE_PREFIX}done", at=clock.now_ms()))


def redact_stored_text(ledger: Ledger, redactor: Redactor) -> int:
    """Redact all text in `ledger` with `redactor`, erase the old copies, and return the number of rows changed.

    Raises:
        LedgerError: If the ledger is busy, or another process is doing the same.
    """
    with _try_lock(ledger) as has_lock:
        if not has_lock:
            raise LedgerBusy(f"Another process is redacting {ledger.location}. Try again when it has finished.")
        with ledger.begin_write() as transaction:
            transaction.execute(delete(models.Notice).where(models.Notice.key.startswith(_NOTICE_PREFIX)))
        return _run_stages(ledger, redactor, can_lock_tables=True)


@contextlib.contextmanager
def _try_lock(ledger: Ledger) -> Iterator[bool]:
    """Yield whether no other local process is redacting `ledger`. The lock only avoids duplicate work."""
    directory = ledger.location.directory
    if directory is None or not directory.is_dir():
        yield True
        return
    lock_descriptor = try_lock_file(directory / "redaction.lock")
    try:
        yield lock_descriptor is not None
    finally:
        if lock_descriptor is not None:
            unlock_file(lock_descriptor)


def _fetch_finished_stages(ledger: Ledger) -> set[str]:
    key = models.Notice.key
    with ledger.begin_read() as transaction:
        rows = transaction.fetch_tuples(select(key).where(key > _NOTICE_PREFIX, key < f"{_NOTICE_PREFIX}~"))
    return {notice_key.removeprefix(_NOTICE_PREFIX) for (notice_key,) in rows}


def _record_stage(ledger: Ledger, stage: str) -> None:
    with ledger.begin_write(_LOCK_TIMEOUT_SECONDS) as transaction:
        budgets.claim_notice(transaction, _NOTICE_PREFIX + stage)


def _run_stages(ledger: Ledger, redactor: Redactor, *, can_lock_tables: bool) -> int:
    """Run the stages that have not finished, and return the number of rows changed."""
    ledger.write_buffer.replay_pending(_LOCK_TIMEOUT_SECONDS)  # this also deletes the spool's files
    finished_stages, changed_row_count = _fetch_finished_stages(ledger), 0
    tables = {table.name: table for table in models.load_metadata().tables.values()}
    for table_name in (*TEXT_COLUMNS, *DOCUMENT_COLUMNS):
        if table_name not in finished_stages:
            changed_row_count += _redact_table(ledger, tables[table_name], redactor)
            _record_stage(ledger, table_name)
    if "compacted" not in finished_stages:
        changed_tables = [
            tables[name]
            for name in (*TEXT_COLUMNS, *DOCUMENT_COLUMNS)
            if can_lock_tables or f"changed {name}" in _fetch_finished_stages(ledger)
        ]
        _compact_ledger(ledger, changed_tables, can_lock_tables)
        _record_stage(ledger, "compacted")
    _truncate_wal(ledger)
    _delete_search_index(ledger)
    _record_stage(ledger, "done")
    return changed_row_count


def _redact_table(ledger: Ledger, table: Table, redactor: Redactor) -> int:
    """Redact the rows of `table` in batches, in key order, and return the number changed."""
    column_names = TEXT_COLUMNS.get(table.name) or DOCUMENT_COLUMNS[table.name]
    context_names = {"tool_calls": ["name"], "run_records": ["kind"]}.get(table.name, [])
    columns = [table.c[name] for name in ("key", *column_names, *context_names)]
    # A row that another process changes in the meantime keeps that change, and its other columns are still redacted.
    statements = {
        name: update(table)
        .where(table.c.key == bindparam("row_key"), table.c[name] == bindparam("old_text"))
        .values({name: bindparam("new_text")})
        for name in column_names
    }
    last_key, changed_row_count = "", 0
    while True:
        with ledger.begin_read() as transaction:
            query = select(*columns).where(table.c.key > last_key).order_by(table.c.key).limit(_ROWS_PER_BATCH)
            rows = [dict(row) for row in transaction.execute(query).mappings()]
        if not rows:
            return changed_row_count
        last_key = rows[-1]["key"]
        changes = [(row, new_row) for row in rows if (new_row := _redact_row(table.name, row, redactor)) != row]
        if changes:
            changed_row_count += len(changes)
            with ledger.begin_write(_LOCK_TIMEOUT_SECONDS) as transaction:
                budgets.claim_notice(transaction, f"{_NOTICE_PREFIX}changed {table.name}")
                for name, statement in statements.items():
                    parameter_sets = [
                        {"row_key": row["key"], "old_text": row[name], "new_text": new_row[name]}
                        for row, new_row in changes
                        if row[name] != new_row[name]
                    ]
                    transaction.execute_for_each(statement, parameter_sets)


def _redact_row(table_name: str, row: Row, redactor: Redactor) -> Row:
    if table_name in DOCUMENT_COLUMNS:
        return row | {
            name: _redact_json(row[name], lambda value: _redact_strings(value, redactor)) or row[name]
            for name in DOCUMENT_COLUMNS[table_name]
            if row[name]
        }
    if table_name == "run_records" and row["kind"] not in CONTENT_KINDS:
        return row  # a run's state is not free text, and must remain exact
    new_row = row | {name: _redact_summary(row[name], redactor) for name in TEXT_COLUMNS[table_name] if row[name]}
    if table_name == "tool_calls":
        new_row["input"], new_row["output"] = mask_call(row["name"], new_row["input"], new_row["output"])
    return new_row


def _redact_summary(summary: str, redactor: Redactor) -> str:
    """Return `summary` redacted again. Complete JSON is redacted as a structure, so that it remains valid."""
    return (summary.startswith(('{"', "[")) and _redact_json(summary, redactor.redact)) or redactor.redact(summary)


def _redact_json(document: str, redact_value: Callable[[Any], object]) -> str | None:
    """Return `document` after applying `redact_value` to its value, or `None` if it is not valid JSON."""
    try:
        value = json.loads(document)
    except ValueError, RecursionError:
        return None
    if (redacted_value := redact_value(value)) == value:
        return document
    return json.dumps(redacted_value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()


def _redact_strings(value: object, redactor: Redactor) -> object:
    if isinstance(value, dict):
        return {key: _redact_strings(item, redactor) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_strings(item, redactor) for item in value]
    return redactor.redact(value) if isinstance(value, str) else value


def _compact_ledger(ledger: Ledger, changed_tables: list[Table], can_lock_tables: bool) -> None:
    """Erase the old versions of rows. SQLite keeps them in free pages and in the unused parts of live pages."""
    if not ledger.location.database_path:
        _vacuum_postgresql_tables(ledger, changed_tables, can_lock_tables)
        return
    with ledger.connect_autocommit() as connection:
        connection.execute(text("PRAGMA temp_store = FILE"))  # otherwise the whole copy is built in memory
        connection.execute(text("PRAGMA cache_size = -2000"))
        connection.execute(text("VACUUM"))


def _truncate_wal(ledger: Ledger) -> None:
    """Copy SQLite's write-ahead log over the database and empty it, once no reader needs the old pages."""
    if not ledger.location.database_path:
        return
    with ledger.connect_autocommit() as connection:
        connection.execute(text(f"PRAGMA busy_timeout = {_CHECKPOINT_TIMEOUT_MS}"))
        connection.execute(text("PRAGMA wal_checkpoint(PASSIVE)")).all()  # does most of the work without the lock
        _wait_for_readers(ledger, lambda: connection.execute(text("PRAGMA wal_checkpoint(TRUNCATE)")).one()[0])


def _vacuum_postgresql_tables(ledger: Ledger, tables: list[Table], can_lock_tables: bool) -> None:
    """Remove the dead rows of `tables`, and replace the sample values in the planner's statistics.

    Only with `can_lock_tables` are the files rewritten, which erases the rows' bytes but blocks every guard meanwhile.
    """
    if not tables:
        return
    with ledger.begin_read() as transaction:  # only a transaction has the ledger's schema on its search path
        schema_name = transaction.execute(text("SELECT quote_ident(current_schema())")).scalar_one()
    with ledger.connect_autocommit() as connection:
        # VACUUM copies a dead row that an older snapshot can still see.
        parameters = {"transaction_id": connection.execute(text("SELECT pg_current_xact_id()::text")).scalar_one()}
        _wait_for_readers(ledger, lambda: connection.execute(text(_HAS_OLDER_SNAPSHOT_SQL), parameters).all())
        connection.execute(text(f"SET lock_timeout = {round(_READER_TIMEOUT_SECONDS * 1000)}"))
        options = "FULL, ANALYZE" if can_lock_tables else "ANALYZE"
        for table in tables:
            connection.execute(text(f"VACUUM ({options}) {schema_name}.{table.name}"))


def _wait_for_readers(ledger: Ledger, has_reader: Callable[[], object]) -> None:
    deadline = time.monotonic() + _READER_TIMEOUT_SECONDS
    while has_reader():
        if time.monotonic() > deadline:
            raise LedgerBusy(f"Old text cannot be erased from {ledger.location} while another process is reading it.")
        time.sleep(0.1)


def _delete_search_index(ledger: Ledger) -> None:
    """Delete the search index beside `ledger`, which the next search rebuilds."""
    directory = ledger.location.directory
    if directory and any(path.exists() for path in search_index.list_index_files(directory)):
        with search_index.acquire_build_lock(directory, blocking=False) as has_lock:
            if not has_lock:
                raise LedgerBusy(f"The search index in {directory} cannot be deleted while it is being updated.")
            search_index.delete_index(directory)
