"""Member management for a team server. A token is shown once; the ledger stores only its SHA-256 hash."""

import hashlib
import os
import re
import secrets
from datetime import datetime

import attrs

from agentobs._util import clock, paths
from agentobs._util.config import suggest_choice
from agentobs.errors import ConfigError
from agentobs.redaction import summarise
from agentobs.store import team_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike, Location
from agentobs.store.sql import Transaction
from agentobs.store.team_queries import MemberRow

TOKEN_PATTERN = re.compile(r"sk-agentobs-[0-9a-f]{64}")

_MEMBER_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9._-]{0,39}")


@attrs.frozen
class Member:
    """A team member, with the times at which they were added, revoked and last synced.

    `is_approver` is whether they may answer held calls.
    """

    name: str
    added_at: datetime
    revoked_at: datetime | None
    synced_at: datetime | None
    is_approver: bool = False


def server_ledger(database: str | None = None) -> Location:
    """Return the location of the team server's ledger.

    This is the PostgreSQL URL in `database` or `AGENTOBS_DATABASE_URL`, or else a separate local SQLite ledger.
    """
    url = database or os.environ.get("AGENTOBS_DATABASE_URL")
    if url and not re.match(r"(?i)postgres(ql)?(\+\w+)?://", url):
        raise ConfigError("database must be a URL of the form postgresql://USER@HOST/DATABASE")
    return Location(paths.get_data_directory() / "team", url or None)


def add_member(name: str, *, ledger: LedgerLike | None = None) -> str:
    """Add the member `name` to `ledger` and return their token.

    A revoked member gets a new token and keeps their history, but is not an approver.
    """
    if not _MEMBER_NAME_PATTERN.fullmatch(name := name.strip().lower()):
        raise ConfigError(
            f"name must be up to 40 letters, digits, dots, dashes and underscores, got {summarise(name, 60)!r}"
        )
    token = f"sk-agentobs-{secrets.token_hex(32)}"  # Redaction recognizes this format.
    with open_ledger(ledger or server_ledger()).begin_write() as transaction:
        existing_row = team_queries.MEMBERS.get_row(transaction, name)
        if existing_row and existing_row.revoked_at is None:
            raise ConfigError(f"{name} is already a member", fix="To replace their token, revoke it first.")
        erased_at_ms = existing_row.erased_at if existing_row else None
        new_row = MemberRow(name, _hash_token(token), clock.now_ms(), erased_at=erased_at_ms)
        team_queries.MEMBERS.upsert(transaction, [new_row])
    return token


def revoke_member(name: str, *, ledger: LedgerLike | None = None) -> None:
    """Revoke the token of the member `name` immediately, including in browsers. Their data remains in `ledger`."""
    with open_ledger(ledger or server_ledger()).begin_write() as transaction:
        row = require_member(transaction, name)
        revoked_row = row._replace(revoked_at=row.revoked_at or clock.now_ms(), approval_digest=None)
        team_queries.MEMBERS.update_row(transaction, revoked_row)


def add_approver(name: str, *, ledger: LedgerLike | None = None) -> str:
    """Let the member `name` answer the held calls in `ledger`, and return their new approval code.

    The code is separate from the token, which is saved in a file and in a cookie. It replaces their earlier code.
    """
    approval_code = f"sk-agentobs-approver-{secrets.token_hex(16)}"  # Redaction recognizes this format.
    with open_ledger(ledger or server_ledger()).begin_write() as transaction:
        if (row := require_member(transaction, name)).revoked_at is not None:
            raise ConfigError(f"member {row.key!r} is revoked", fix=f"Run `agentobs members add {row.key}` first.")
        team_queries.MEMBERS.update_row(transaction, row._replace(approval_digest=_hash_token(approval_code)))
    return approval_code


def remove_approver(name: str, *, ledger: LedgerLike | None = None) -> None:
    """Invalidate the approval code of the member `name` in `ledger`. They remain a member."""
    with open_ledger(ledger or server_ledger()).begin_write() as transaction:
        team_queries.MEMBERS.update_row(transaction, require_member(transaction, name)._replace(approval_digest=None))


def require_member(transaction: Transaction, name: str) -> MemberRow:
    """Return the row of the member `name`, who may be revoked, or raise `ConfigError`."""
    rows_by_name = {row.key: row for row in team_queries.fetch_members(transaction)}
    if (row := rows_by_name.get(name.strip().lower())) is None:
        suggestion = suggest_choice(name, rows_by_name) if rows_by_name else ""
        raise ConfigError(f"unknown member {summarise(name, 40)!r}", fix=suggestion)
    return row


def list_members(*, ledger: LedgerLike | None = None) -> list[Member]:
    """Return all members in `ledger`, including revoked ones."""
    with open_ledger(ledger or server_ledger()).begin_read() as transaction:
        rows, sync_times_by_name = (
            team_queries.fetch_members(transaction),
            team_queries.fetch_last_sync_times(transaction),
        )
    return [
        Member(
            row.key,
            clock.from_ms(row.added_at),
            _convert_optional_timestamp(row.revoked_at),
            _convert_optional_timestamp(sync_times_by_name.get(row.key)),
            row.approval_digest is not None,
        )
        for row in rows
    ]


def member_with(token: str, *, ledger: LedgerLike | None = None) -> str | None:
    """Return the name of the member who owns `token`, or `None` if it is unknown or revoked."""
    row = find_token_owner(token, ledger=ledger)
    return row.key if row and row.revoked_at is None else None


def find_token_owner(token: str, *, ledger: LedgerLike | None = None) -> MemberRow | None:
    """Return the row of the member in `ledger`, who may be revoked, whose latest token is `token`, or `None`."""
    if not TOKEN_PATTERN.fullmatch(token := token.strip()):
        return None
    with open_ledger(ledger or server_ledger()).begin_read() as transaction:
        return team_queries.find_member_by_digest(transaction, _hash_token(token))


def matches_approval_code(member: MemberRow, approval_code: str) -> bool:
    """Return whether `member` is an approver whose code is `approval_code`."""
    return secrets.compare_digest(member.approval_digest or "", _hash_token(approval_code.strip().lower()))


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()  # 128 or more random bits need no salt or key stretching.


def _convert_optional_timestamp(timestamp_ms: int | None) -> datetime | None:
    return None if timestamp_ms is None else clock.from_ms(timestamp_ms)
