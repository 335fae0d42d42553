"""Queries that find sessions and read all stored rows of one session."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Text, bindparam, func, select

from agentobs._util.clock import HOUR_MS, SLOT_MS
from agentobs.store import activity_queries, run_queries, spend_queries
from agentobs.store.models import Call, Claim, Decision, Note, Request, Rollup, Session
from agentobs.store.rows import SHADOW_PREFIX, CallRow, DecisionRow, NoteRow, RequestRow, SessionRow, Spend
from agentobs.store.sql import PreparedStatement, Transaction
from agentobs.store.writer import CALLS, DECISIONS, NOTES, REQUESTS, SESSIONS

_MAX_PREFIX_MATCHES = 20
_MIN_SHORT_ID_CHARS = 8

# These run once for each session of a report or of the search index, so they are built only once.
_SESSION_PARAMETER = bindparam("session", type_=Text)
_SELECT_ADJACENT_KEYS = PreparedStatement.from_statement(
    select(  # the previous and the next key, skipping the session's own nested runs
        select(func.max(Session.key)).where(Session.key < _SESSION_PARAMETER).scalar_subquery(),
        select(func.min(Session.key))
        .where(Session.key > _SESSION_PARAMETER, ~spend_queries.build_session_tree_condition(Session.key))
        .scalar_subquery(),
    ),
    "session",
)
_SELECT_NOTES = select(*NOTES.columns).where(Note.session == _SESSION_PARAMETER).order_by(Note.at, Note.key)
_SELECT_CALL_STATUSES = select(Call.key, Call.status).where(Call.session == _SESSION_PARAMETER)
_SELECT_STATUS_COUNTS = PreparedStatement.from_statement(
    select(Call.status, func.count())
    .where(Call.session == _SESSION_PARAMETER)
    .group_by(Call.status)
    .order_by(Call.status),
    "session",
)


class SessionOutline(NamedTuple):
    """The parts of a session that are cheap to read. If they are unchanged, so is the rest of the session."""

    session: SessionRow
    rollups: list[Spend]
    notes: list[NoteRow]
    decisions: list[DecisionRow]
    children: list[str]
    call_counts: list[tuple[str, int]]
    prune_horizon_ms: int
    content_count: int


def find_sessions(transaction: Transaction, prefix: str) -> list[SessionRow]:
    """Return the session whose key is `prefix`, or else up to 20 whose id or key starts with it, shortest id first.

    The prefix comparison ignores letter case.
    """
    if exact_match := SESSIONS.get_row(transaction, prefix):
        return [exact_match]
    session_id = func.substr(Session.key, func.length(Session.agent) + 2)
    id_matches, key_matches = (
        func.lower(func.substr(column, 1, len(prefix))) == func.lower(prefix) for column in (session_id, Session.key)
    )
    query = select(*SESSIONS.columns).where(id_matches | key_matches).order_by(func.length(session_id), Session.key)
    return transaction.fetch_rows(SessionRow, query.limit(_MAX_PREFIX_MATCHES))


def get_short_id(transaction: Transaction, session: SessionRow) -> str:
    """Return the shortest prefix of the id of `session`, of at least 8 characters, that is unique for its agent.

    A fixed length would not be enough, because some ids start with a timestamp.
    """
    [adjacent_keys] = transaction.fetch_prepared(_SELECT_ADJACENT_KEYS, (session.key,))
    key, id_offset = session.key, len(session.agent) + 1
    unique_lengths = (
        length
        for length in range(id_offset + _MIN_SHORT_ID_CHARS, len(key))
        if not any((adjacent_key or "").startswith(key[:length]) for adjacent_key in adjacent_keys)
    )
    return key[id_offset : next(unique_lengths, None)]


def fetch_outline(transaction: Transaction, session: SessionRow) -> SessionOutline:
    """Return the outline of `session`."""
    rollup_query = spend_queries.select_spend(Rollup).where(Rollup.session == session.key)
    decision_query = (
        select(*DECISIONS.columns)
        .where(Decision.at >= (session.first_at or 0) - HOUR_MS, Decision.session == session.key)
        .where(~Decision.action.startswith(SHADOW_PREFIX))
        .order_by(Decision.at, Decision.key)
    )
    child_query = select(Session.key).where(Session.parent == session.key).order_by(Session.first_at)
    return SessionOutline(
        session=session,
        rollups=transaction.fetch_rows(Spend, rollup_query),
        notes=fetch_notes(transaction, session.key),
        decisions=transaction.fetch_rows(DecisionRow, decision_query),
        children=list(transaction.execute(child_query).scalars()),
        call_counts=count_calls_by_status(transaction, session.key),
        prune_horizon_ms=activity_queries.get_prune_horizon(transaction),
        content_count=run_queries.count_content(transaction, session.key),
    )


def fetch_notes(transaction: Transaction, session_key: str) -> list[NoteRow]:
    """Return the notes of `session_key`, oldest first."""
    return transaction.fetch_rows(NoteRow, _SELECT_NOTES, {"session": session_key})


def fetch_requests(transaction: Transaction, session_key: str) -> list[RequestRow]:
    """Return the requests of `session_key`, oldest first."""
    # Requests have no index by session, so the session's rollups supply the time ranges to search.
    slots = select(Rollup.at).where(Rollup.session == session_key).distinct().subquery()
    query = (
        select(*REQUESTS.columns)
        .join(slots, (Request.at >= slots.c.at) & (Request.at < slots.c.at + SLOT_MS))
        .where(Request.session == session_key)
        .order_by(Request.at, Request.id)
    )
    return transaction.fetch_rows(RequestRow, query)


def fetch_call_statuses(transaction: Transaction, session_key: str) -> dict[str, str]:
    """Return the status of each call of `session_key`, by call key."""
    return dict(transaction.fetch_tuples(_SELECT_CALL_STATUSES, {"session": session_key}))


def fetch_calls(transaction: Transaction, keys: Sequence[str]) -> list[CallRow]:
    """Return the calls with `keys`, oldest first."""
    return sorted(CALLS.fetch_by_keys(transaction, keys).values(), key=lambda call: (call.at, call.key))


def fetch_shared_row_keys(transaction: Transaction, session_key: str) -> set[tuple[str, str]]:
    """Return the table name and key of each row that `session_key` shares with another session, whichever owns it."""
    return set(transaction.fetch_tuples(select(Claim.kind, Claim.key).where(Claim.session == session_key)))


def fetch_sessions(transaction: Transaction, keys: Sequence[str] | None = None) -> dict[str, SessionRow]:
    """Return the sessions with `keys`, or all sessions if it is `None`, by key."""
    if keys is not None:
        return SESSIONS.fetch_by_keys(transaction, keys)
    return {row.key: row for row in transaction.fetch_rows(SessionRow, select(*SESSIONS.columns))}


def find_sessions_by_model(transaction: Transaction, model: str) -> set[str]:
    """Return the keys of the sessions that used `model`."""
    return set(transaction.execute(select(Rollup.session).where(Rollup.model == model).distinct()).scalars())


def count_calls_by_status(transaction: Transaction, session_key: str) -> list[tuple[str, int]]:
    """Return each status among the calls of `session_key`, in alphabetical order, with its number of calls."""
    return list(transaction.fetch_prepared(_SELECT_STATUS_COUNTS, (session_key,)))


def get_note(transaction: Transaction, key: str) -> NoteRow | None:
    """Return the note with `key`, or `None`."""
    return NOTES.get_row(transaction, key)


def fetch_agent_projects(transaction: Transaction) -> Sequence[tuple[str, str | None]]:
    """Return each distinct pair of an agent and a project in the ledger."""
    return transaction.fetch_tuples(select(Session.agent, Session.project).distinct())


def fetch_projects(transaction: Transaction) -> list[str]:
    """Return each project in the ledger."""
    return list(transaction.execute(select(Session.project).where(Session.project != "").distinct()).scalars())


def fetch_recent_labels(transaction: Transaction, max_rows: int) -> list[str]:
    """Return up to `max_rows` distinct sets of session labels, each as JSON, most recently active first."""
    query = select(Session.labels).where(Session.labels.is_not(None)).group_by(Session.labels)
    return list(transaction.execute(query.order_by(func.max(Session.last_at).desc()).limit(max_rows)).scalars())


def fetch_model_ids(transaction: Transaction) -> list[str]:
    """Return the id of each model in the ledger."""
    return list(transaction.execute(select(Rollup.model).where(Rollup.model != "").distinct()).scalars())
