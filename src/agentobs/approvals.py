"""The queue of tool calls that wait for a person's approval or denial. See docs/approvals.md."""

import itertools
import json
import re
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Literal, cast
lazy import hashlib

import attrs

from agentobs._util import clock
from agentobs.errors import AlreadyAnswered, ConfigError
from agentobs.redaction import summarise
from agentobs.store.location import LedgerLike
from agentobs.store.mapping import redact_identifier, serialize_labels
from agentobs.store.rows import Batch, DecisionRow, SessionRow
lazy from agentobs.store import approvals, writer
lazy from agentobs.store.approvals import ApprovalRow
lazy from agentobs.store.ledger import Ledger, open_ledger
lazy from agentobs.store.sql import Transaction

__all__ = ["Approval", "approve", "deny", "get_approval", "history", "pending"]

REUSABLE_DECISION_TTL_MS = 60 * clock.MINUTE_MS
"""How long an answer to a coding agent's call is valid. It is short because it covers every retry of that call."""

State = Literal["pending", "approved", "denied", "used", "expired"]
type Answer = Literal["approved", "denied"]

_ID_PATTERN = re.compile("[0-9a-f]{1,64}")
_ID_CHARS = 8
_MAX_APPROVER_CHARS = 200


@attrs.frozen(kw_only=True)
class Approval:
    """One call that is or was held for approval.

    Attributes:
        input: All of the call's arguments, redacted.
        matched: The redacted command, path or arguments that `rule` matched, or `None` if it matched the whole call.
        run_id: The ID of the run or session that made the call, for `Guard.resume`.
        expires_at: When the request expires or, once it is answered, when the answer does.
        decided_by: The `by` argument of the answer.
    """

    id: str
    state: State
    agent: str
    session: str
    tool: str
    input: str
    cwd: str | None
    labels: dict[str, str]
    rule: str
    reason: str
    requested_at: datetime
    expires_at: datetime
    matched: str | None = None
    run_id: str = ""
    decided_at: datetime | None = None
    decided_by: str | None = None


def pending(*, labels: Mapping[str, object] | None = None, ledger: LedgerLike | None = None) -> list[Approval]:
    """Return the calls in `ledger` that are waiting for an answer and have all of `labels`, newest first."""
    with open_ledger(ledger).begin_read() as transaction:
        now_ms = transaction.fetch_time_ms()
        rows = approvals.fetch_pending(transaction, min(now_ms, clock.now_ms()))
    return [approval for approval in _select_approvals(rows, labels, now_ms) if approval.state == "pending"]


def history(*, labels: Mapping[str, object] | None = None, ledger: LedgerLike | None = None) -> list[Approval]:
    """Return the held calls in `ledger`, in any state, that have all of `labels`, newest first."""
    with open_ledger(ledger).begin_read() as transaction:
        return _select_approvals(approvals.fetch_all(transaction), labels, transaction.fetch_time_ms())


def get_approval(id: str, *, ledger: LedgerLike | None = None) -> Approval:
    """Return the held call in `ledger` whose ID is or starts with `id`, or raise `ConfigError`."""
    with open_ledger(ledger).begin_read() as transaction:
        now_ms = transaction.fetch_time_ms()
        return _to_approval(_find_row(transaction, id, now_ms), now_ms)


def approve(id: str, *, by: str | None = None, overrule: bool = False, ledger: LedgerLike | None = None) -> Approval:
    """Approve a held call, so that it is allowed when it is retried.

    Args:
        id: The approval's ID, or a unique prefix of it.
        by: The approver's name, for the audit trail.
        overrule: Whether to replace an earlier denial.
        ledger: The ledger that holds the call, such as `guard.ledger`. By default, the user's.

    Raises:
        AlreadyAnswered: If the call was denied, or has already run.
        ConfigError: If `id` matches no request, several requests or an expired one.
    """
    return _record_answer(id, "approved", by, overrule, ledger)


def deny(id: str, *, by: str | None = None, overrule: bool | None = None, ledger: LedgerLike | None = None) -> Approval:
    """Deny a held call, or revoke an approval that has not been used.

    Args:
        id: The approval's ID, or a unique prefix of it.
        by: The approver's name, for the audit trail.
        overrule: Whether to revoke an earlier approval. By default, only one that was given with the same `by`.
        ledger: The ledger that holds the call, such as `guard.ledger`. By default, the user's.

    Raises:
        AlreadyAnswered: If someone else approved the call, or it has already run.
        ConfigError: If `id` matches no request, several requests or an expired one.
    """
    return _record_answer(id, "denied", by, overrule, ledger)


def find_decision(
    ledger: Ledger, fingerprints: Collection[str], *, consume_approval: bool, timeout_seconds: float
) -> Approval | None:
    """Return the unexpired answer for the call with one of `fingerprints`, if there is one.

    With `consume_approval`, an approval is marked as used, so that only one caller receives it.
    """
    with (
        ledger.begin_write(timeout_seconds, is_exclusive=False)
        if consume_approval
        else ledger.begin_read(timeout_seconds)
    ) as transaction:
        now_ms = transaction.fetch_time_ms()
        for row in approvals.fetch_by_fingerprints(transaction, fingerprints):
            state = _get_state(row, now_ms)
            if state == "approved" and consume_approval:
                if approvals.compare_and_set(transaction, row, row._replace(state="used")):
                    return _to_approval(row, now_ms)
            elif state in ("approved", "denied"):
                return _to_approval(row, now_ms)
    return None


def find_pending_ids(ledger: Ledger, fingerprint_prefix: str) -> list[str]:
    """Return the IDs of the unanswered requests in `ledger` whose fingerprint starts with `fingerprint_prefix`."""
    with ledger.begin_read() as transaction:
        rows = approvals.fetch_by_fingerprint_prefix(transaction, fingerprint_prefix)
    return [row.key for row in rows if row.state == "pending"]


def enqueue_request(
    ledger: Ledger, request: ApprovalRow, *, ttl_ms: int, timeout_seconds: float
) -> tuple[Approval, bool]:
    """Queue `request` for `ttl_ms` unless the same call is queued, and return the approval and whether it is new."""
    with ledger.begin_write(timeout_seconds, is_exclusive=False) as transaction:
        now_ms = transaction.fetch_time_ms()
        rows = approvals.fetch_by_fingerprints(transaction, [request.fingerprint])
        for row in rows:
            if (state := _get_state(row, now_ms)) == "pending":
                renewed_row = row._replace(requested_at=now_ms, expires_at=now_ms + ttl_ms)
                approvals.compare_and_set(transaction, row, renewed_row)
                return _to_approval(renewed_row, now_ms), False
            if state in ("approved", "denied"):  # answered since the call was evaluated
                return _to_approval(row, now_ms), False
        known_keys, previous_request_ms = {row.key for row in rows}, rows[0].requested_at if rows else 0
        for attempt_number in itertools.count():
            # Workers that queue the same call at the same time derive the same key, so only one inserts it.
            key_source = f"{request.fingerprint}:{previous_request_ms}:{attempt_number}"
            key = hashlib.sha256(key_source.encode()).hexdigest()[:_ID_CHARS]
            row = request._replace(key=key, requested_at=now_ms, expires_at=now_ms + ttl_ms)
            if approvals.APPROVALS.insert_if_absent(transaction, row):
                return _to_approval(row, now_ms), True
            stored_row = approvals.APPROVALS.get_row(transaction, key)
            if stored_row and stored_row.fingerprint == request.fingerprint and key not in known_keys:
                return _to_approval(stored_row, now_ms), False
    raise AssertionError("unreachable")


def _select_approvals(rows: list[ApprovalRow], labels: Mapping[str, object] | None, now_ms: int) -> list[Approval]:
    required_labels = json.loads(serialize_labels({name: str(value) for name, value in (labels or {}).items()}) or "{}")
    all_approvals = (_to_approval(row, now_ms) for row in rows)
    return [approval for approval in all_approvals if required_labels.items() <= approval.labels.items()]


def _find_row(transaction: Transaction, approval_id: str, now_ms: int) -> ApprovalRow:
    """Return the row whose key starts with `approval_id`, preferring one that has not been used and has not expired."""
    key_prefix = approval_id.strip().lower() if isinstance(approval_id, str) else ""
    rows = approvals.fetch_by_prefix(transaction, key_prefix) if _ID_PATTERN.fullmatch(key_prefix) else []
    if not rows:
        error_message = f"no held call matches {summarise(approval_id, 80)!r}"
        raise ConfigError(error_message, fix="`agentobs approvals` lists what is waiting.")
    active_rows = [row for row in rows if _get_state(row, now_ms) not in ("used", "expired")]
    if len(active_rows) > 1:
        fix = f"Specify one ID: {', '.join(row.key for row in active_rows[:10])}."
        raise ConfigError(f"{approval_id!r} matches several calls", fix=fix)
    return (active_rows or rows)[0]


def _record_answer(
    approval_id: str, answer: Answer, approver: str | None, overrule: bool | None, ledger: LedgerLike | None
) -> Approval:
    if approver is not None and not (isinstance(approver, str) and 0 < len(approver.strip()) <= _MAX_APPROVER_CHARS):
        raise ConfigError(
            f"by must be a name of 1 to {_MAX_APPROVER_CHARS} characters, got {summarise(approver, 80)!r}"
        )
    approver = approver and redact_identifier(approver.strip())
    while True:  # repeated only if a concurrent answer or call changed the state
        with open_ledger(ledger).begin_write() as transaction:
            now_ms = transaction.fetch_time_ms()
            row = _find_row(transaction, approval_id, now_ms)
            if (state := _get_state(row, now_ms)) == answer:
                return _to_approval(row, now_ms)
            if state == "expired":
                raise ConfigError(f"approval {row.key} is expired", fix="Ask the agent to make the call again.")
            can_overrule = row.decided_by == approver if overrule is None else overrule
            if state == "used" or (state != "pending" and not can_overrule):
                raise AlreadyAnswered(_to_approval(row, now_ms))
            expires_at_ms = now_ms + (row.decision_ttl_ms or REUSABLE_DECISION_TTL_MS)
            answered_row = row._replace(state=answer, decided_at=now_ms, decided_by=approver, expires_at=expires_at_ms)
            if approvals.compare_and_set(transaction, row, answered_row):
                writer.store_batch(transaction, _build_audit_batch(answered_row, now_ms))
                return _to_approval(answered_row, now_ms)


def _build_audit_batch(row: ApprovalRow, now_ms: int) -> Batch:
    """Return the audit entry for the answer in `row`, and its session marked as active so that reports include it."""
    approver_clause = f" by {row.decided_by}" if row.decided_by else ""
    decision = DecisionRow(
        key=f"{row.agent}:approval-{row.key}-{now_ms}:{row.state}",
        session=row.session,
        at=now_ms,
        call=row.call,
        tool=row.tool,
        action=row.state,
        rule=row.rule,
        reason=f"Request {row.key} was {row.state}{approver_clause}.",
        decided_by=row.decided_by,
        matched=row.matched and summarise(row.matched),
    )
    session = SessionRow(row.session, row.agent, first_at=row.requested_at, last_at=now_ms, labels=row.labels)
    return Batch(sessions=[session], decisions=[decision])


def _get_expiry_ms(row: ApprovalRow) -> int:
    return row.expires_at or (row.decided_at or row.requested_at) + REUSABLE_DECISION_TTL_MS


def _get_state(row: ApprovalRow, now_ms: int) -> State:
    """Return the state of `row` at the database's time `now_ms`, or by this process's clock for a version 0.1.0 row."""
    now_ms = clock.now_ms() if row.decision_ttl_ms is None else now_ms
    return "expired" if row.state != "used" and _get_expiry_ms(row) <= now_ms else cast(State, row.state)


def _to_approval(row: ApprovalRow, now_ms: int) -> Approval:
    return Approval(
        id=row.key,
        state=_get_state(row, now_ms),
        agent=row.agent,
        session=row.session,
        tool=row.tool,
        input=row.input,
        cwd=row.cwd,
        labels=json.loads(row.labels or "{}"),
        rule=row.rule,
        reason=row.reason,
        requested_at=clock.from_ms(row.requested_at),
        expires_at=clock.from_ms(_get_expiry_ms(row)),
        matched=row.matched,
        run_id=row.session.removeprefix(f"{row.agent}:"),
        decided_at=None if row.decided_at is None else clock.from_ms(row.decided_at),
        decided_by=row.decided_by,
    )
