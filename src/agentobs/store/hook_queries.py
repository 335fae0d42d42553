"""Queries for the tool calls that an agent's hooks should have seen."""

from typing import NamedTuple

from sqlalchemy import func, select

from agentobs.store.models import Call, Session
from agentobs.store.sql import Transaction

# A call with any other status may have failed the client's validation, which precedes hooks.
_IS_SUCCESSFUL = (Call.status == "success") & Call.name.is_not(None)


class CallGroup(NamedTuple):
    """The successful calls of one tool in one thread of a session."""

    session: str
    cwd: str | None
    thread: str
    tool_name: str
    call_count: int
    last_call_ms: int


def fetch_call_groups(transaction: Transaction, agent: str, since_ms: int) -> list[CallGroup]:
    """Return the groups of the successful calls that `agent` made after `since_ms`."""
    group_columns = Call.session, Session.cwd, Call.thread, Call.name.label("tool_name")
    recent_sessions = select(Session.key).where(Session.agent == agent, Session.last_at > since_ms)
    statement = (
        select(*group_columns, func.count().label("call_count"), func.max(Call.at).label("last_call_ms"))
        .join_from(Call, Session, Call.session == Session.key)
        .where(Call.session.in_(recent_sessions), Call.at > since_ms, _IS_SUCCESSFUL)
        .group_by(*group_columns)
    )
    return transaction.fetch_rows(CallGroup, statement)


def count_calls_after(transaction: Transaction, group: CallGroup, since_ms: int) -> int:
    """Return the number of calls in `group` that were made after `since_ms`."""
    statement = select(func.count()).where(
        Call.session == group.session,
        Call.thread == group.thread,
        Call.name == group.tool_name,
        Call.at > since_ms,
        _IS_SUCCESSFUL,
    )
    return int(transaction.fetch_tuples(statement)[0][0])
