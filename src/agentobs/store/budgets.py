"""Queries for budget definitions, holds, vendor rate limits and one-time notices."""

from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, delete, func, insert, select

from agentobs._util import clock
from agentobs.store import models
from agentobs.store.rows import LimitRow, RequestRow, SessionRow
from agentobs.store.sql import KeyedTable, PreparedStatement, Transaction, build_membership_test, get_columns
from agentobs.store.updates import CounterChange, DefinitionRow, HoldRecord, ScopeContents
from agentobs.store.writer import LIMITS, SESSIONS


class _ScopeRow(NamedTuple):
    key: str
    version: int


class _NoticeRow(NamedTuple):
    key: str
    at: int


_DEFINITIONS = KeyedTable(models.Budget, DefinitionRow)
_SCOPES = KeyedTable(models.Scope, _ScopeRow)
_NOTICES = KeyedTable(models.Notice, _NoticeRow)
_HOLD_FIELDS = (*RequestRow._fields, "host", "pid", "charges")

_SELECT_SCOPE = PreparedStatement(
    lambda _: select(models.Budget.key, models.Budget.definition).where(models.Budget.scope == bindparam("scope")),
    "scope",
)
_SELECT_DEFINITIONS = PreparedStatement(
    lambda _: (
        select(*_DEFINITIONS.columns)
        .where(models.Budget.key >= bindparam("prefix"), models.Budget.key < bindparam("end"))
        .order_by(models.Budget.key)
    ),
    *("prefix", "end"),
)
_INSERT_HOLD = PreparedStatement(
    lambda _: insert(models.Hold).values({name: bindparam(name) for name in _HOLD_FIELDS}), *_HOLD_FIELDS
)
_SELECT_HOLD_OWNERS = PreparedStatement(
    lambda _: select(models.Hold.host, models.Hold.pid, func.min(models.Hold.at)).group_by(
        models.Hold.host, models.Hold.pid
    )
)
_SELECT_LATEST_LIMIT = PreparedStatement(
    lambda _: (
        select(*LIMITS.columns)
        .where(models.Limit.agent == bindparam("agent"), models.Limit.minutes == bindparam("minutes"))
        .order_by(models.Limit.resets_at.desc())
        .limit(1)
    ),
    *("agent", "minutes"),
)
_SELECT_STATE = PreparedStatement(lambda _: select(models.State.revision))

_encode_json = msgspec.json.Encoder().encode
_decode_charges = msgspec.json.Decoder(list[CounterChange]).decode


def get_revision(transaction: Transaction) -> int:
    """Return the ledger's revision. Counters that were built at another revision are invalid."""
    [(revision,)] = transaction.fetch_prepared(_SELECT_STATE)
    return int(revision)


def fetch_scopes(transaction: Transaction, scopes: Collection[str]) -> dict[str, ScopeContents]:
    """Return the version and the definitions of each of `scopes`."""
    contents_by_scope = dict.fromkeys(scopes, ScopeContents(0, {}))
    for scope, version in _SCOPES.fetch_by_keys(transaction, list(scopes)).values():
        contents_by_scope[scope] = ScopeContents(version, dict(transaction.fetch_prepared(_SELECT_SCOPE, (scope,))))
    return contents_by_scope


def fetch_definitions(transaction: Transaction, key_prefix: str) -> list[DefinitionRow]:
    """Return the definitions whose keys start with `key_prefix`, in key order."""
    end_key = key_prefix[:-1] + chr(ord(key_prefix[-1]) + 1)
    return list(map(DefinitionRow._make, transaction.fetch_prepared(_SELECT_DEFINITIONS, (key_prefix, end_key))))


def write_definitions(transaction: Transaction, rows: Sequence[DefinitionRow], version: int) -> None:
    """Insert, replace or delete `rows`, and set the version of their scopes to `version`."""
    _DEFINITIONS.upsert(transaction, [row for row in rows if row.definition is not None])
    if deleted_keys := [row.key for row in rows if row.definition is None]:
        transaction.execute(delete(models.Budget).where(build_membership_test(models.Budget.key, deleted_keys)))
    _SCOPES.upsert(transaction, [_ScopeRow(row.scope, version) for row in rows])


def fetch_holds(transaction: Transaction, owner: tuple[str, int] | None = None) -> list[HoldRecord]:
    """Return the holds of all processes, or of the one whose host and PID are `owner`."""
    hold_columns = get_columns(models.Hold, ("host", "pid", "charges", *RequestRow._fields))
    query = select(*hold_columns, *SESSIONS.columns).join(models.Session, models.Session.key == models.Hold.session)
    if owner:
        query = query.where(models.Hold.host == owner[0], models.Hold.pid == owner[1])
    holds = []
    for host, pid, charges, *fields in transaction.fetch_tuples(query):
        values = iter(fields)
        request = RequestRow._make(islice(values, len(RequestRow._fields)))
        holds.append(HoldRecord(request, SessionRow._make(values), host, pid, _decode_charges(charges)))
    return holds


def fetch_hold_owners(transaction: Transaction) -> Sequence[tuple[str, int, int]]:
    """Return the host, the PID and the time of the oldest hold of each process that has holds."""
    return transaction.fetch_prepared(_SELECT_HOLD_OWNERS)


def has_holds(transaction: Transaction, keys: Collection[str]) -> bool:
    """Return whether there is a hold for each of `keys`."""
    query = select(func.count()).where(build_membership_test(models.Hold.key, keys))
    return int(transaction.execute(query).scalar_one()) == len(keys)


def add_hold(transaction: Transaction, hold: HoldRecord, has_session: bool) -> None:
    """Insert `hold` and, unless the ledger is known to have it (`has_session`), its session."""
    if not has_session:
        SESSIONS.insert_if_absent(transaction, hold.session)
    charges = _encode_json(hold.charges).decode()
    transaction.execute_prepared(_INSERT_HOLD, (*hold.request, hold.host, hold.pid, charges))


def get_latest_limit(transaction: Transaction, agent: str | None, window_minutes: int = 300) -> LimitRow | None:
    """Return the vendor's report for `agent` with the latest reset time, among windows of `window_minutes`."""
    rows = transaction.fetch_prepared(_SELECT_LATEST_LIMIT, (agent, window_minutes))
    return next(map(LimitRow._make, rows), None)


def claim_notice(transaction: Transaction, key: str) -> bool:
    """Record the notice `key`, and return whether this is the first call with that key in any process."""
    return _NOTICES.insert_if_absent(transaction, _NoticeRow(key, clock.now_ms()))
