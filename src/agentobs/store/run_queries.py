"""Queries for the stored state and the captured content of library runs."""

from sqlalchemy import bindparam, func, literal, select

from agentobs.store.models import Call, RunRecord, Session
from agentobs.store.rows import CONTENT_KINDS, TRUST_KIND, NoteRow, SessionRow
from agentobs.store.spend_queries import build_session_tree_condition
from agentobs.store.sql import Transaction
from agentobs.store.writer import SESSIONS

_IS_IN_SESSION = RunRecord.session == bindparam("session")
_IS_CONTENT = RunRecord.kind.in_(CONTENT_KINDS)
_SELECT_CONTENT = (
    select(RunRecord.key, RunRecord.session, literal("").label("thread"), RunRecord.at, RunRecord.kind, RunRecord.text)
    .where(_IS_IN_SESSION, _IS_CONTENT)
    .order_by(RunRecord.at, RunRecord.key)
)
_COUNT_CONTENT = select(func.count()).select_from(RunRecord).where(_IS_IN_SESSION, _IS_CONTENT)


def fetch_resumable_session(transaction: Transaction, session_key: str) -> SessionRow | None:
    """Return the session `session_key`, or `None` if there is none or pruning has deleted its state."""
    query = select(*SESSIONS.columns).where(Session.key == session_key, Session.unlisted_at.is_(None))
    return next(iter(transaction.fetch_rows(SessionRow, query)), None)


def fetch_trust_chunks(transaction: Transaction, run_key: str) -> list[str]:
    """Return the encoded digests of the text that the outermost run `run_key` trusts."""
    query = select(RunRecord.text).where(_IS_IN_SESSION, RunRecord.kind == TRUST_KIND)
    return list(transaction.execute(query, {"session": run_key}).scalars())


def fetch_tool_statuses(transaction: Transaction, run_key: str) -> dict[str, set[str]]:
    """Return the statuses, by tool, of the calls that ran in the outermost run `run_key` or a run nested in it."""
    query = select(Call.name, Call.status).where(build_session_tree_condition(Call.session), Call.status != "blocked")
    statuses_by_tool: dict[str, set[str]] = {}
    for name, status in transaction.execute(query.distinct(), {"session": run_key}):
        statuses_by_tool.setdefault(name or "", set()).add(status)
    return statuses_by_tool


def fetch_content(transaction: Transaction, session_key: str) -> list[NoteRow]:
    """Return the captured prompts and replies of `session_key` as notes, oldest first."""
    return transaction.fetch_rows(NoteRow, _SELECT_CONTENT, {"session": session_key})


def count_content(transaction: Transaction, session_key: str) -> int:
    """Return the number of captured prompts and replies of `session_key`."""
    return int(transaction.execute(_COUNT_CONTENT, {"session": session_key}).scalar_one())
