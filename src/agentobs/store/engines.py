"""Creation of the SQLAlchemy engine for a ledger's location."""

import re
import sqlite3
from typing import Any

import sqlalchemy

from agentobs._util.extras import build_install_hint
from agentobs.errors import LedgerError
from agentobs.store.location import Location
lazy from agentobs.store import postgres

DEFAULT_SCHEMA = "agentobs"

# Commits are not fsynced, and checkpoints, which are, run rarely. A power failure may lose the latest commits.
_SQLITE_PRAGMAS = """PRAGMA synchronous = NORMAL; PRAGMA cache_size = -32000; PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 8000; PRAGMA journal_size_limit = 40000000"""
_SCHEMA_PATTERN = re.compile(r"[a-z_][a-z0-9_]{0,62}")


def create_postgres_engine(database_url: str) -> tuple[sqlalchemy.Engine, str]:
    """Return the engine for `database_url`, and the quoted name of the schema in its `schema` parameter."""
    scheme, _, address = database_url.partition("://")
    if scheme.partition("+")[0].lower() not in ("postgres", "postgresql"):
        raise LedgerError("AGENTOBS_DATABASE_URL must start with postgresql://.")
    try:
        url = sqlalchemy.make_url(f"postgresql+psycopg://{address}")
        engine = sqlalchemy.create_engine(
            url.difference_update_query(["schema"]),
            paramstyle="format",
            use_native_hstore=False,
            isolation_level="AUTOCOMMIT",
            poolclass=sqlalchemy.NullPool,
        )
    except ImportError:
        raise LedgerError(f"A PostgreSQL ledger needs the `postgres` extra. {build_install_hint('postgres')}") from None
    except ValueError, sqlalchemy.exc.ArgumentError:
        raise LedgerError("AGENTOBS_DATABASE_URL is not of the form postgresql://USER@HOST/DATABASE.") from None
    if not _SCHEMA_PATTERN.fullmatch(schema := str(url.query.get("schema", DEFAULT_SCHEMA))):
        raise LedgerError(f"The schema in a database URL must match {_SCHEMA_PATTERN.pattern}, got {schema!r}.")

    def connect_postgres(dialect: object, record: object, arguments: object, parameters: dict[str, Any]) -> Any:
        return postgres.connect(**parameters)

    sqlalchemy.event.listen(engine, "do_connect", connect_postgres)
    return engine, f'"{schema}"'


def create_sqlite_engine(location: Location) -> sqlalchemy.Engine:
    """Return the engine for the SQLite file or the in-memory database at `location`."""

    def connect_sqlite() -> sqlite3.Connection:
        connection = sqlite3.connect(
            location.database_path or ":memory:", check_same_thread=False, cached_statements=256
        )
        try:
            connection.executescript(_SQLITE_PRAGMAS)
        except sqlite3.Error:
            connection.close()
            raise
        except UnicodeDecodeError:  # SQLite's error message quotes the corrupt schema, which is not valid UTF-8
            connection.close()
            raise build_corruption_error(location, "malformed database schema") from None
        connection.create_function("add_integers", 2, _add_integers, deterministic=True)
        return connection

    pool_class = sqlalchemy.NullPool if location.database_path else sqlalchemy.StaticPool
    return sqlalchemy.create_engine(
        "sqlite://", creator=connect_sqlite, isolation_level="AUTOCOMMIT", poolclass=pool_class
    )


def build_corruption_error(location: Location, cause: object) -> LedgerError:
    """Return the error for a ledger at `location` that is damaged, as `cause` describes."""
    return LedgerError(f"{location} is damaged ({cause}). Run `agentobs doctor --repair`.")


def _add_integers(left: str, right: str) -> str:
    """Add two integers in decimal text, because SQLite's own overflow at about $9 million in picodollars."""
    return str(int(left) + int(right))
