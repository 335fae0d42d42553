"""Tombstones, which are eight-byte digests of pruned rows that stop a later import from adding them again."""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import batched

from sqlalchemy import bindparam, select

from agentobs._util import clock
from agentobs.store.models import Tombstone
from agentobs.store.rows import Batch, CallRow, NoteRow, RequestRow, SessionRow
from agentobs.store.sql import PreparedStatement, Transaction, build_upsert

MIN_PRUNE_AGE_MS = 24 * clock.HOUR_MS


_DIGEST_PARAMETERS = [f"digest{index}" for index in range(250)]
_SELECT_ANY_TOMBSTONE = PreparedStatement(lambda _: select(Tombstone.digest).limit(1))
_SELECT_TOMBSTONES = PreparedStatement(
    lambda _: select(Tombstone.digest).where(Tombstone.digest.in_(map(bindparam, _DIGEST_PARAMETERS))),
    *_DIGEST_PARAMETERS,
)
_INSERT_TOMBSTONE = PreparedStatement(
    lambda dialect: build_upsert(dialect, Tombstone, ["digest"]).on_conflict_do_nothing(), "digest"
)


def add_tombstones(transaction: Transaction, table_name: str, keys: Iterable[str]) -> None:
    """Add a tombstone for each of `keys` in the table `table_name`."""
    transaction.execute_many(_INSERT_TOMBSTONE, sorted((_compute_digest(table_name, key),) for key in keys))


def is_live_batch(batch: Batch) -> bool:
    """Return whether `batch` was recorded in real time, and so cannot contain a pruned row."""
    if batch.sources:  # the events of a file without timestamps get the file's latest modification time
        return False
    horizon_ms = clock.now_ms() - MIN_PRUNE_AGE_MS
    return all(row.at >= horizon_ms for rows in (batch.requests, batch.calls, batch.notes) for row in rows)


def drop_pruned_rows(transaction: Transaction, batch: Batch) -> None:
    """Remove the pruned rows from `batch`. A pruned session regains its title only when it has new activity."""
    if is_live_batch(batch) or not transaction.fetch_prepared(_SELECT_ANY_TOMBSTONE):
        return
    batch.requests = _filter_unpruned(transaction, "requests", batch.requests)
    batch.calls = _filter_unpruned(transaction, "tool_calls", batch.calls)
    batch.notes = _filter_unpruned(transaction, "notes", batch.notes)
    active_session_keys = {row.session for rows in (batch.calls, batch.notes) for row in rows}
    active_session_keys |= {row.key for row in _filter_unpruned(transaction, "sessions", batch.sessions)}
    batch.sessions = [
        row if row.key in active_session_keys else row._replace(title=None, branch=None) for row in batch.sessions
    ]


def _filter_unpruned[RowT: (RequestRow, CallRow, NoteRow, SessionRow)](
    transaction: Transaction, table_name: str, rows: Sequence[RowT]
) -> list[RowT]:
    digests = [_compute_digest(table_name, row.key) for row in rows]
    pruned_digests = set()
    for chunk in batched(digests, len(_DIGEST_PARAMETERS), strict=False):
        padded_chunk = chunk + (chunk[0],) * (len(_DIGEST_PARAMETERS) - len(chunk))
        pruned_digests |= {digest for (digest,) in transaction.fetch_prepared(_SELECT_TOMBSTONES, padded_chunk)}
    return [row for row, digest in zip(rows, digests, strict=True) if digest not in pruned_digests]


def _compute_digest(table_name: str, key: str) -> int:
    return int.from_bytes(blake2b(f"{table_name}:{key}".encode(errors="replace"), digest_size=8).digest(), signed=True)
