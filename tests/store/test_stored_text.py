import contextlib
import sqlite3

import pytest
from sqlalchemy import delete, select, text, update

from agentobs import Guard, Redactor, maintenance, reports, search
from agentobs.redaction import REDACTED
from agentobs.store import models, stored_text
from agentobs.store.ledger import open_ledger
from agentobs.store.rows import Batch, CallRow, NoteRow, SessionRow
from agentobs.store.spool import Spool
from agentobs.store.writer import store_batch

SECRET = "marmalade" + "kettle7"
CALL_COUNT = 30


def build_old_batch(key_prefix):
    """Return rows as they were stored before the rules could detect `SECRET`."""
    command = '{"command":"printenv DB_PASSWORD"}'
    return Batch(
        sessions=[SessionRow("bot:s1", "bot", 1000, 1000)],
        calls=[
            CallRow(f"bot:{key_prefix}{index}", "bot:s1", "", 1000, "Bash", command, "success", SECRET)
            for index in range(CALL_COUNT)
        ],
        notes=[NoteRow(f"bot:{key_prefix}:prompt", "bot:s1", "", 1000, "prompt", f"+password: |\n+  {SECRET}")],
    )


@pytest.fixture
def old_ledger(database_backend, monkeypatch):
    monkeypatch.setattr(stored_text, "_ROWS_PER_BATCH", 7)
    monkeypatch.setattr(stored_text, "_RETRY_INTERVAL_SECONDS", 0)
    ledger = open_ledger()
    with ledger.begin_write() as transaction:
        store_batch(transaction, build_old_batch("a"))
        store_batch(transaction, build_old_batch("deleted"))
    search.update_index()
    with ledger.begin_write() as transaction:
        transaction.execute(delete(models.Call).where(models.Call.key.startswith("bot:deleted")))
        transaction.execute(delete(models.Notice))
    Spool(ledger.location.directory).write_batch(build_old_batch("spooled"))
    return ledger


def list_files_with_secret(ledger):
    paths = ledger.location.directory.rglob("*")
    return [path.name for path in paths if path.is_file() and SECRET.encode() in path.read_bytes()]


def test_first_report_redacts_rows_and_erases_old_copies(old_ledger):
    assert list_files_with_secret(old_ledger)
    reports.usage(sync=False)
    with old_ledger.begin_read() as transaction:
        assert transaction.fetch_tuples(select(models.Call.output)) == [(REDACTED,)] * 2 * CALL_COUNT
        assert set(transaction.fetch_tuples(select(models.Note.text))) == {(f"+password: |\n+  {REDACTED}",)}
    assert not list_files_with_secret(old_ledger)
    assert search.find("printenv").hits


def test_interrupted_run_resumes(old_ledger, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(stored_text, "_compact_ledger", raise_interrupt)
        with pytest.raises(KeyboardInterrupt):
            stored_text.apply_current_rules(old_ledger)
    monkeypatch.setattr(stored_text, "_redact_table", raise_interrupt)
    stored_text.apply_current_rules(old_ledger)
    assert not list_files_with_secret(old_ledger)


@pytest.mark.parametrize("database_backend", ["sqlite"], indirect=True)
def test_erasure_is_retried_after_reader_finishes(old_ledger, monkeypatch):
    monkeypatch.setattr(stored_text, "_READER_TIMEOUT_SECONDS", 0)
    with contextlib.closing(sqlite3.connect(old_ledger.location.database_path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM tool_calls")
        stored_text.apply_current_rules(old_ledger)
        assert "done" not in stored_text._fetch_finished_stages(old_ledger)
    stored_text.apply_current_rules(old_ledger)
    assert not list_files_with_secret(old_ledger)


def test_new_ledger_is_not_scanned(database_backend, monkeypatch):
    monkeypatch.delattr(stored_text, "_run_stages")
    with Guard("bot").attempt("lookup", {}):
        pass
    assert len(reports.calls().calls) == 1


def test_redact_ledger_applies_redactor_and_keeps_json_valid(old_ledger):
    with old_ledger.begin_write() as transaction:
        transaction.execute(update(models.Call).values(input='{"phone":2125550147,"to":"a\\nbo@example.org"}'))
    assert maintenance.redact_ledger(Redactor(pii=["email", "phone"])) >= CALL_COUNT
    with old_ledger.begin_read() as transaction:
        inputs = transaction.fetch_tuples(select(models.Call.input).where(models.Call.key == "bot:a0"))
    assert inputs == [('{"phone":"[REDACTED]","to":"a\\n[REDACTED]"}',)]


@pytest.mark.parametrize("database_backend", ["postgres"], indirect=True)
def test_redact_ledger_erases_old_rows_from_postgresql_files(old_ledger):
    def read_table_file():
        with old_ledger.begin_read() as transaction:
            transaction.execute(text("CHECKPOINT"))
            return transaction.execute(text("SELECT pg_read_binary_file(pg_relation_filepath('tool_calls'))")).scalar()

    assert SECRET.encode() in read_table_file()
    maintenance.redact_ledger()
    assert SECRET.encode() not in read_table_file()
