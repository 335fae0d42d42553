"""Query for sessions that have tool calls but no usage."""

from sqlalchemy import Boolean, exists, func, select, type_coerce

from agentobs.store.models import Call, Rollup, Session
from agentobs.store.sql import Transaction


def fetch_recent_activity(transaction: Transaction, since_ms: int) -> list[tuple[str, str, bool, int]]:
    """Return the agent, key, presence of usage and call count of each session active since `since_ms`, newest first."""
    has_usage = type_coerce(exists().where(Rollup.session == Session.key), Boolean)
    call_count = select(func.count()).where(Call.session == Session.key).scalar_subquery()
    statement = (
        select(Session.agent, Session.key, has_usage, call_count)
        .where(Session.last_at >= since_ms)
        .order_by(Session.last_at.desc())
    )
    return list(transaction.fetch_tuples(statement))
