"""The location of the ledger's database."""

import functools
import os
from pathlib import Path
lazy import hashlib

import attrs

from agentobs._util import paths

type LedgerLike = Location | str | os.PathLike[str]
"""The value of a `ledger=` parameter: `guard.ledger`, a directory or a PostgreSQL URL."""


@attrs.frozen(cache_hash=True)
class Location:
    """A `directory` that holds `ledger.db` and its spool, or only the spool if there is a database `url`.

    With neither, the ledger is in memory, and all users of one `memory_id` share it.
    """

    directory: Path | None
    url: str | None = attrs.field(default=None, repr=False)
    memory_id: str | None = attrs.field(default=None, kw_only=True)

    @classmethod
    def get_default(cls) -> Location:
        """Return the location that the environment selects."""
        return _get_default_location(paths.get_environment_version())

    @classmethod
    def resolve(cls, ledger: LedgerLike | None) -> Location:
        """Return the location for a `ledger=` argument, which is the default location if `ledger` is `None`."""
        return cls.get_default() if ledger is None else cls.from_value(ledger)

    @classmethod
    def from_value(cls, value: LedgerLike) -> Location:
        """Return the location for `value`, which is a `Location`, a directory or a database URL."""
        if isinstance(value, Location):
            return value
        if isinstance(value, str) and "://" in value:
            return _build_server_location(value)
        return cls(Path(value).expanduser().absolute())

    @property
    def database_path(self) -> Path | None:
        """The path of the SQLite file, or `None` for a PostgreSQL or in-memory ledger."""
        return self.directory / "ledger.db" if self.directory and not self.url else None

    def is_new(self) -> bool:
        """Return whether the ledger is known to be empty without opening it."""
        return self.database_path is not None and not self.database_path.exists()

    def __str__(self) -> str:
        return str(self.database_path or ("the PostgreSQL ledger" if self.url else "the in-memory ledger"))


@functools.lru_cache(maxsize=1)
def _get_default_location(environment_version: object) -> Location:
    url = os.environ.get("AGENTOBS_DATABASE_URL")
    return _build_server_location(url) if url else Location(paths.get_data_directory())


def _build_server_location(url: str) -> Location:
    """Return the location for `url`, with a spool directory for that database that does not depend on the password."""
    digest = hashlib.sha256(url.rpartition("@")[2].encode()).hexdigest()[:12]
    return Location(paths.get_data_directory() / f"server-{digest}", url)
