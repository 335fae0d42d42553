"""Queries for the approval queue. Each change of state is one conditional statement, so concurrent ones cannot mix."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import select, update

from agentobs.store.models import Approval
from agentobs.store.sql import KeyedTable, Transaction

_MAX_PREFIX_MATCHES = 200


class ApprovalRow(NamedTuple):
    """A row of the `approvals` table.

    `call` is the key of the held call. `decision_ttl_ms` is how long an answer stays valid after it is given.
    """

    key: str
    fingerprint: str
    state: str
    agent: str
    session: str
    tool: str
    input: str
    cwd: str | None
    labels: str | None
    rule: str
    reason: str
    requested_at: int
    decided_at: int | None = None
    call: str | None = None
    matched: str | None = None
    decided_by: str | None = None
    expires_at: int | None = None
    decision_ttl_ms: int | None = None


APPROVALS = KeyedTable(Approval, ApprovalRow)

_SELECT_NEWEST_FIRST = select(*APPROVALS.columns).order_by(Approval.requested_at.desc(), Approval.key)


def fetch_by_fingerprints(transaction: Transaction, fingerprints: Collection[str]) -> list[ApprovalRow]:
    """Return the approval requests with any of `fingerprints`, newest first."""
    return transaction.fetch_rows(ApprovalRow, _SELECT_NEWEST_FIRST.where(Approval.fingerprint.in_(fingerprints)))


def fetch_by_prefix(transaction: Transaction, key_prefix: str) -> list[ApprovalRow]:
    """Return the newest approval requests whose hexadecimal key starts with `key_prefix`."""
    query = _SELECT_NEWEST_FIRST.where(Approval.key >= key_prefix, Approval.key < f"{key_prefix}~")
    return transaction.fetch_rows(ApprovalRow, query.limit(_MAX_PREFIX_MATCHES))


def fetch_by_fingerprint_prefix(transaction: Transaction, prefix: str) -> list[ApprovalRow]:
    """Return the approval requests whose fingerprint starts with `prefix`, newest first."""
    query = _SELECT_NEWEST_FIRST.where(Approval.fingerprint >= prefix, Approval.fingerprint < f"{prefix}~")
    return transaction.fetch_rows(ApprovalRow, query)


def fetch_pending(transaction: Transaction, now_ms: int) -> list[ApprovalRow]:
    """Return the unanswered approval requests that have not expired at `now_ms`, newest first."""
    query = _SELECT_NEWEST_FIRST.where(Approval.state == "pending", Approval.expires_at > now_ms)
    return transaction.fetch_rows(ApprovalRow, query)


def fetch_all(transaction: Transaction) -> list[ApprovalRow]:
    """Return every approval request, newest first."""
    return transaction.fetch_rows(ApprovalRow, _SELECT_NEWEST_FIRST)


def compare_and_set(transaction: Transaction, old_row: ApprovalRow, new_row: ApprovalRow) -> bool:
    """Replace `old_row` with `new_row` unless its stored state has changed, and return whether it was replaced."""
    changes = {name: value for name, value in new_row._asdict().items() if value != getattr(old_row, name)}
    statement = update(Approval).where(Approval.key == old_row.key, Approval.state == old_row.state)
    return bool(transaction.execute(statement.values({"state": new_row.state, **changes})).rowcount)
