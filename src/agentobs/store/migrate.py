"""Schema migrations of the ledger. Alembic is slow to import, so this module is loaded only when needed."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect

from agentobs.errors import LedgerError
from agentobs.store import stored_text
from agentobs.store.location import Location

_alembic_lock = threading.Lock()  # Alembic keeps the running migration in module globals


def build_config() -> Config:
    """Return the Alembic configuration for the migrations in the wheel or, failing that, in the checkout."""
    package_directory = Path(__file__).resolve().parents[1]
    wheel_directory, checkout_directory = package_directory / "migrations", package_directory.parents[1] / "migrations"
    config = Config()
    script_directory = wheel_directory if wheel_directory.is_dir() else checkout_directory
    config.set_main_option("script_location", str(script_directory).replace("%", "%%"))
    return config


def check_revision(revision: str | None, location: Location) -> None:
    """Raise `LedgerError` if the schema `revision` of the ledger at `location` is unknown to this version."""
    if revision and all(
        script.revision != revision for script in ScriptDirectory.from_config(build_config()).walk_revisions()
    ):
        raise LedgerError(f"{location} was written by a newer agentobs (schema revision {revision}). Upgrade agentobs.")


def upgrade_schema(connection: Connection) -> None:
    """Apply all pending migrations on `connection`.

    The caller holds the write lock, so only the first of several processes has anything to apply.
    """
    config = build_config()
    config.attributes["connection"] = connection
    is_new = not inspect(connection).has_table("alembic_version")
    with _alembic_lock:
        command.upgrade(config, "head")
    if is_new:
        stored_text.mark_as_current(connection)
