import os
import sqlite3
from contextlib import closing

import pytest

from agentobs.adapters import sqlite
from agentobs.adapters.base import Cursor


@pytest.fixture
def database_path(tmp_path):
    (tmp_path / "odd #?% name").mkdir()
    path = str(tmp_path / "odd #?% name" / "store.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE note (text); CREATE TABLE credential (secret);"
            "CREATE VIEW window AS SELECT secret FROM credential; INSERT INTO note VALUES ('first');"
        )
    return path


def read_notes(path):
    with sqlite.open_read_only(path, ["note"]) as connection:
        return [text for (text,) in connection.execute("SELECT text FROM note")]


def execute_script(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)


@pytest.mark.parametrize(
    "sql", ["SELECT * FROM credential", "SELECT count(*) FROM credential", "SELECT * FROM window", "DELETE FROM note"]
)
def test_unlisted_tables_and_writes_are_denied(database_path, sql):
    with pytest.raises(sqlite3.DatabaseError), sqlite.open_read_only(database_path, ["note", "window"]) as connection:
        connection.execute(sql)


def test_reading_idle_database_creates_no_files(database_path):
    initial_version = sqlite.get_database_version(database_path)
    assert read_notes(database_path) == ["first"]
    assert (os.listdir(os.path.dirname(database_path)), sqlite.get_database_version(database_path)) == (
        ["store.db"],
        initial_version,
    )


def test_wal_rows_are_read_through_symlink(database_path, tmp_path):
    os.symlink(database_path, link := str(tmp_path / "link.db"))
    initial_version = sqlite.get_database_version(link)
    with closing(sqlite3.connect(database_path, isolation_level=None)) as writer:
        writer.execute("INSERT INTO note VALUES ('second')")
        assert (read_notes(link), sqlite.get_database_version(link) != initial_version) == (["first", "second"], True)


def test_write_during_unlocked_read_raises(database_path):
    with (
        pytest.raises(sqlite3.OperationalError, match="modified during the read"),
        sqlite.open_read_only(database_path, ["note"]),
    ):
        execute_script(database_path, "INSERT INTO note VALUES (zeroblob(9000))")


def test_corrupt_database_raises(database_path):
    with open(database_path, "wb") as file:
        file.write(b"not a database" * 100)
    with pytest.raises(sqlite3.DatabaseError):
        read_notes(database_path)


def test_incremental_reader_rewinds_when_rowids_are_reused(database_path):
    cursor = Cursor()

    def read_new_notes():
        with sqlite.open_read_only(database_path, ["note"]) as connection:
            return [text for _, text in sqlite.RowReader(connection, cursor, None).read_rows("note", "text", "text")]

    execute_script(database_path, "".join(f"INSERT INTO note VALUES ('{index}');" for index in range(40)))
    assert (len(read_new_notes()), read_new_notes()) == (41, [])
    execute_script(database_path, "DELETE FROM note WHERE rowid = 41; INSERT INTO note VALUES ('instead')")
    assert read_new_notes() == [*map(str, range(24, 39)), "instead"]
