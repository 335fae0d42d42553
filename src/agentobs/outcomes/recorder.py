"""Storage of data that transcripts lack: git state, heartbeats and externally computed scores.

`session` is always a ledger key, `<agent>:<id>`. Every call is idempotent, and the most recent value wins.
"""

from datetime import datetime
from typing import Any, Literal, get_args

import attrs
import msgspec

from agentobs._util import clock
from agentobs.outcomes.formula import Evidence, Outcome, Result
from agentobs.outcomes.git import GitState, read_git
from agentobs.redaction import summarise
from agentobs.reports.filters import check_choice
from agentobs.store import outcomes as outcome_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.store.mapping import redact_identifier
from agentobs.store.sql import KeyedTable

HeartbeatState = Literal["alive", "ended", "crashed"]

_MAX_EVIDENCE_ITEMS = 20


@attrs.frozen
class ExternalFacts:
    """Stored inputs of an externally computed score."""

    result: Result
    prompts: int
    live: bool
    with_git: bool


def capture_git(session: str, folder: str, *, ledger: LedgerLike | None = None) -> GitState | None:
    """Read the working tree in `folder` and store it for `session`. Call this only when the session or a turn ends."""
    if state := read_git(folder):
        record_git(session, state, ledger=ledger)
    return state


def record_git(session: str, state: GitState, *, ledger: LedgerLike | None = None) -> None:
    """Store `state` as the git state of `session`, unless a newer one is already stored."""
    repository, branch, head = (
        text and redact_identifier(text) for text in (state.repository, state.branch, state.head)
    )
    state_json = encode_json(attrs.evolve(state, repository=None, branch=None, head=head))
    _store_row(
        outcome_queries.GIT_STATES,
        outcome_queries.GitStateRow(session, clock.to_ms(state.at), repository, branch, state_json),
        ledger,
    )


def mark(session: str, state: HeartbeatState, at: datetime | None = None, *, ledger: LedgerLike | None = None) -> None:
    """Record a heartbeat, a normal end or a crash for `session`; two minutes of silence after `"alive"` is a crash."""
    check_choice("mark a session as", state, get_args(HeartbeatState))
    _store_row(
        outcome_queries.HEARTBEATS,
        outcome_queries.HeartbeatRow(session, clock.to_ms(at) if at else clock.now_ms(), state),
        ledger,
    )


def record(session: str, outcome: Outcome, at: datetime, *, ledger: LedgerLike | None = None) -> None:
    """Store an externally computed `outcome` for `session`, whose last activity was `at`. It is never recomputed."""
    check_choice("record the result", outcome.result, get_args(Result))
    evidence = [
        Evidence(item.kind, summarise(item.text), item.at, item.call and redact_identifier(item.call))
        for item in outcome.evidence[:_MAX_EVIDENCE_ITEMS]
    ]
    facts_json = encode_json(ExternalFacts(outcome.result, outcome.prompts, outcome.live, outcome.with_git))
    row = outcome_queries.OutcomeRow(session, clock.to_ms(at), "", "elsewhere", facts_json, encode_json(evidence))
    with open_ledger(ledger).begin_write() as transaction:
        stored_row = outcome_queries.OUTCOMES.fetch_by_keys(transaction, [session]).get(session)
        if stored_row and stored_row.source != "elsewhere":
            outcome_queries.OUTCOMES.update_row(transaction, row)
        else:
            outcome_queries.OUTCOMES.upsert(transaction, [row], if_newer=True)


def encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def decode_git_state(row: outcome_queries.GitStateRow) -> GitState:
    return attrs.evolve(msgspec.json.decode(row.state, type=GitState), repository=row.repository, branch=row.branch)


def _store_row(table: KeyedTable[Any], row: tuple[Any, ...], ledger: LedgerLike | None) -> None:
    with open_ledger(ledger).begin_write() as transaction:
        table.upsert(transaction, [row], if_newer=True)
