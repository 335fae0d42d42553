"""Tables for sessions and their spend."""

from typing import Annotated

from sqlalchemy import BigInteger, Index, Integer
from sqlalchemy.orm import Mapped, mapped_column

from agentobs.store.models.base import Base, Key

_DetailCount = Annotated[int, mapped_column(BigInteger, server_default="0")]


class Session(Base):
    """A session of an agent.

    One with no activity since `unlisted_at` was pruned: it counts in totals, but is not listed.
    """

    __tablename__ = "sessions"

    key: Mapped[Key]
    agent: Mapped[str]
    first_at: Mapped[int | None]
    last_at: Mapped[int | None]
    opened_at: Mapped[int | None] = mapped_column(index=True)
    placed_at: Mapped[int | None]
    cwd: Mapped[str | None]
    project: Mapped[str | None]
    branch: Mapped[str | None]
    version: Mapped[str | None]
    title: Mapped[str | None]
    parent: Mapped[str | None]
    labels: Mapped[str | None]
    exit_code: Mapped[int | None]
    fidelity: Mapped[str | None]
    unlisted_at: Mapped[int | None]


class _CounterColumns:
    requests: Mapped[int]
    input: Mapped[int]
    output: Mapped[int]
    cache_read: Mapped[int]
    cache_write: Mapped[int]
    cache_write_1h: Mapped[int]
    web_searches: Mapped[int]
    reported_nanousd: Mapped[int]
    input_audio: Mapped[_DetailCount]
    input_image: Mapped[_DetailCount]
    input_video: Mapped[_DetailCount]
    output_audio: Mapped[_DetailCount]
    output_image: Mapped[_DetailCount]
    output_video: Mapped[_DetailCount]
    cache_read_audio: Mapped[_DetailCount]
    cache_read_image: Mapped[_DetailCount]
    file_searches: Mapped[_DetailCount]


class _RequestColumns(_CounterColumns):
    session: Mapped[str]
    thread: Mapped[str]
    at: Mapped[int]
    model: Mapped[str]
    tier: Mapped[str]
    band: Mapped[int]
    basis: Mapped[str]
    quality: Mapped[str]


class Request(_RequestColumns, Base):
    """A model request."""

    __tablename__ = "requests"
    __table_args__ = (Index("ix_requests_at", "at"),)

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)


class Hold(_RequestColumns, Base):
    """A request in flight, with the largest token counts that it is likely to have.

    `charges` is the JSON list of its additions to the counters.
    """

    __tablename__ = "holds"
    __table_args__ = ({"sqlite_with_rowid": False},)

    key: Mapped[Key]
    host: Mapped[str]
    pid: Mapped[int]
    charges: Mapped[str] = mapped_column(server_default="[]")


class Rollup(_CounterColumns, Base):
    """The sum of a session's requests that share a price and the 15-minute slot that starts at `at`."""

    __tablename__ = "rollups"
    __table_args__ = (Index("ix_rollups_at", "at"), {"sqlite_with_rowid": False})

    session: Mapped[Key]
    at: Mapped[int] = mapped_column(primary_key=True)
    model: Mapped[Key]
    tier: Mapped[Key]
    band: Mapped[int] = mapped_column(primary_key=True)
    basis: Mapped[Key]
    quality: Mapped[Key]


class Limit(Base):
    """A vendor's report of one rate limit window."""

    __tablename__ = "rate_limits"
    __table_args__ = (Index("ix_rate_limits_agent", "agent", "resets_at"),)

    key: Mapped[Key]
    agent: Mapped[str]
    minutes: Mapped[int]
    resets_at: Mapped[int]
    used_percent: Mapped[float]
    at: Mapped[int]
