"""Tables for the guard's persistent state."""

from sqlalchemy import Index, Numeric, Text
from sqlalchemy.orm import Mapped, mapped_column

from agentobs.store.models.base import Base, Key

_UNBOUNDED_INTEGER = Numeric().with_variant(Text(), "sqlite")


class Approval(Base):
    """A request to approve a tool call."""

    __tablename__ = "approvals"
    __table_args__ = (Index("ix_approvals_state", "state", "expires_at"),)

    key: Mapped[Key]
    fingerprint: Mapped[str] = mapped_column(index=True)
    state: Mapped[str]
    agent: Mapped[str]
    session: Mapped[str]
    tool: Mapped[str]
    input: Mapped[str]
    cwd: Mapped[str | None]
    labels: Mapped[str | None]
    rule: Mapped[str]
    reason: Mapped[str]
    requested_at: Mapped[int]
    decided_at: Mapped[int | None]
    call: Mapped[str | None]
    matched: Mapped[str | None]
    decided_by: Mapped[str | None]
    expires_at: Mapped[int | None]
    decision_ttl_ms: Mapped[int | None]


class RunRecord(Base):
    """An immutable record of a library run: a captured prompt or reply, or an item of its resumable state."""

    __tablename__ = "run_records"
    __table_args__ = (Index("ix_run_records_session", "session", "kind"),)

    key: Mapped[Key]
    session: Mapped[str]
    at: Mapped[int]
    kind: Mapped[str]
    text: Mapped[str]


class Budget(Base):
    """A saved budget, a tenant's override or suspension, or a counter series, as the prefix of `key` says."""

    __tablename__ = "budgets"

    key: Mapped[Key]
    definition: Mapped[str]
    scope: Mapped[str] = mapped_column(index=True, server_default="")


class Scope(Base):
    """A set of rows of `budgets`, whose `version` changes whenever one of them does."""

    __tablename__ = "scopes"
    __table_args__ = ({"sqlite_with_rowid": False},)

    key: Mapped[Key]
    version: Mapped[int]


class Counter(Base):
    """The amounts spent and held by one subject of a series in one window; see `store.updates`."""

    __tablename__ = "counters"
    __table_args__ = ({"sqlite_with_rowid": False},)

    series: Mapped[Key]
    subject: Mapped[Key]
    at: Mapped[int] = mapped_column(primary_key=True)
    agent: Mapped[Key]
    unpriced_model: Mapped[Key]
    expires_at: Mapped[int]
    spent: Mapped[int] = mapped_column(_UNBOUNDED_INTEGER)
    held: Mapped[int] = mapped_column(_UNBOUNDED_INTEGER)


class BacklogEntry(Base):
    """Spend that the counters do not include yet, where `entry` is an `updates.BacklogEntry` as JSON."""

    __tablename__ = "backlog"

    key: Mapped[Key]
    entry: Mapped[str]


class Notice(Base):
    """A one-time notification, which is sent by the process that inserts its row."""

    __tablename__ = "notices"

    key: Mapped[Key]
    at: Mapped[int]
