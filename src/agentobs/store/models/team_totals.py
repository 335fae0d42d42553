"""Tables for a team server's aggregates. They hold only data that is derived from the other tables."""

from sqlalchemy import Index
from sqlalchemy.orm import Mapped, mapped_column

from agentobs.store.models.base import Base, Key


class TeamView(Base):
    """A set of aggregates for one time zone and one price table, which covers the origins up to `last_change`.

    While it is first built, it includes only the sessions that were active at or after `built_since`.
    """

    __tablename__ = "team_views"

    key: Mapped[Key]
    last_change: Mapped[int]
    built_since: Mapped[int]
    updated_at: Mapped[int]


class TeamSession(Base):
    """The JSON `contributions` of a session to the totals of `view`, or `None` until they are first computed.

    They must be computed again at `due_at`. `change` and `last_at` are the session's when it last became due.
    """

    __tablename__ = "team_sessions"
    __table_args__ = (Index("ix_team_sessions_due_at", "view", "due_at", "last_at"),)

    view: Mapped[Key]
    session: Mapped[Key]
    change: Mapped[int]
    last_at: Mapped[int]
    due_at: Mapped[int | None]
    contributions: Mapped[str | None]


class TeamTotal(Base):
    """The sum of the contributions to one metric on the date with the ordinal `day`.

    `digest` covers the five text columns after it, which together can exceed the size limit of an index entry. A cost
    is split into thousandths of a dollar and the remaining picodollars, so that its sums fit in 64 bits.
    """

    __tablename__ = "team_totals"
    __table_args__ = ({"sqlite_with_rowid": False},)

    view: Mapped[Key]
    category: Mapped[Key]
    day: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[Key]
    kind: Mapped[str]
    name: Mapped[str]
    member: Mapped[str]
    agent: Mapped[str]
    project: Mapped[str]
    session_count: Mapped[int]
    occurrence_count: Mapped[int]
    scored_count: Mapped[int]
    success_count: Mapped[int]
    score_sum: Mapped[int]
    scored_priced_count: Mapped[int]
    scored_milliusd: Mapped[int]
    scored_picousd: Mapped[int]
    failed_call_count: Mapped[int]
    session_day_count: Mapped[int]
    recorded_count: Mapped[int]
    priced_count: Mapped[int]
    request_count: Mapped[int]
    input_tokens: Mapped[int]
    output_tokens: Mapped[int]
    cache_read_tokens: Mapped[int]
    cache_write_tokens: Mapped[int]
    cost_milliusd: Mapped[int]
    cost_picousd: Mapped[int]


class StoredReport(Base):
    """The last JSON `result` of a slow report, with the prices and days of `view`, as of the time `at`."""

    __tablename__ = "stored_reports"

    key: Mapped[Key]
    view: Mapped[str]
    at: Mapped[int]
    result: Mapped[str]
