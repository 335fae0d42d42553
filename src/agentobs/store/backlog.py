"""The backlog, which holds the stored spend that the counters do not include yet.

An import knows neither budgets nor prices and locks no counter. It adds an entry here in the transaction that stores
its requests, and the next process that reads a counter applies the entry.
"""

import os

import msgspec
from sqlalchemy import bindparam, func, insert, select, update

from agentobs._util import clock
from agentobs.store import models
from agentobs.store.sql import PreparedStatement, Transaction
from agentobs.store.updates import BacklogEntry

# Beyond these sizes, rebuilding the counters from the rollups is faster than applying the entries.
MAX_ENTRY_COUNT = 1000
MAX_SPEND_PER_ENTRY = 2000
_MAX_COUNTED_AGE_MS = 34 * 24 * clock.HOUR_MS  # no counter covers older spend

INCREMENT_REVISION = PreparedStatement(lambda _: update(models.State).values(revision=models.State.revision + 1))
"""Invalidates all spend counters, which are rebuilt when they are next read."""

_SELECT_USAGE = PreparedStatement(
    lambda _: select(
        select(func.count()).select_from(models.BacklogEntry).scalar_subquery(), select(models.Scope.key).exists()
    )
)
_INSERT_ENTRY = PreparedStatement(
    lambda _: insert(models.BacklogEntry).values(key=bindparam("key"), entry=bindparam("entry")), "key", "entry"
)
_SELECT_ENTRIES = PreparedStatement(lambda _: select(models.BacklogEntry.key, models.BacklogEntry.entry))


def is_needed(transaction: Transaction) -> bool:
    """Return whether spend that `transaction` stores can affect a counter."""
    # On PostgreSQL, the first series can be added while this transaction is open.
    return transaction.dialect.name != "sqlite" or bool(transaction.fetch_prepared(_SELECT_USAGE)[0][1])


def get_horizon_ms() -> int:
    """Return the time before which spend affects no counter."""
    return clock.now_ms() - _MAX_COUNTED_AGE_MS


def add_entry(transaction: Transaction, entry: BacklogEntry) -> None:
    """Add `entry`, or invalidate the counters in place of its spend if the backlog would become too large."""
    if entry.spend and (
        len(entry.spend) > MAX_SPEND_PER_ENTRY or transaction.fetch_prepared(_SELECT_USAGE)[0][0] >= MAX_ENTRY_COUNT
    ):
        transaction.execute_prepared(INCREMENT_REVISION)
        entry = BacklogEntry(charges=entry.charges)
    if entry.spend or entry.charges:
        transaction.execute_prepared(_INSERT_ENTRY, (os.urandom(12).hex(), msgspec.json.encode(entry).decode()))


def fetch_entries(transaction: Transaction) -> dict[str, BacklogEntry]:
    """Return all entries, by key."""
    rows = transaction.fetch_prepared(_SELECT_ENTRIES)
    return {key: msgspec.json.decode(entry, type=BacklogEntry) for key, entry in rows}
