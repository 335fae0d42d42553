"""Detection of a corrupt SQLite ledger, and recovery from it."""

import contextlib
import sqlite3
import time
from pathlib import Path


def find_corruption(path: Path) -> str | None:
    """Return SQLite's description of the corruption in the ledger at `path`, or `None` if there is none.

    Locks, permission errors and a newer schema are not corruption.
    """
    try:
        with _open_read_only(path) as connection:
            (result,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
    except UnicodeDecodeError:
        return "malformed database schema"
    except sqlite3.Error as error:
        error_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return str(error) if error_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) else None
    return None if result == "ok" else " ".join(result.split())


def salvage_budgets(path: Path) -> list[str] | None:
    """Return the budget definitions in the corrupt ledger at `path`, or `None` if they cannot be read."""
    try:
        with _open_read_only(path) as connection:
            # Keys have no prefix before schema revision 0002.
            query = "SELECT definition FROM budgets WHERE key LIKE 'budget:%' OR key NOT LIKE '%:%'"
            return [definition for (definition,) in connection.execute(query)]
    except sqlite3.Error, UnicodeDecodeError:
        return None


def quarantine_ledger(path: Path) -> Path:
    """Rename the ledger at `path` and its write-ahead log, and return the ledger's new path.

    The log is renamed first, so that it is never applied to the next ledger.
    """
    timestamp = time.strftime("%Y%m%d-%H%M%S")
    candidate_names = (f"{path.name}.damaged-{timestamp}{f'-{attempt}' if attempt else ''}" for attempt in range(10**6))
    quarantine_path = next(candidate for candidate in map(path.with_name, candidate_names) if not candidate.exists())
    for suffix in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{quarantine_path}{suffix}")
    return quarantine_path


def _open_read_only(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=2))
