"""Tables for session activity, import progress and the aggregates that remain after pruning."""

from sqlalchemy import BigInteger, Index, Integer
from sqlalchemy.orm import Mapped, mapped_column

from agentobs.store.models.base import Base, Key


class Call(Base):
    """A tool call.

    The index covers every column that reports aggregate, in their grouping order, so they never read a call's text.
    """

    __tablename__ = "tool_calls"
    __table_args__ = (
        Index(
            "ix_tool_calls_session",
            *("session", "name", "status", "at", "thread", "ended_at", "duration_ms", "input_chars", "output_chars"),
        ),
    )

    key: Mapped[Key]
    session: Mapped[str]
    thread: Mapped[str]
    at: Mapped[int]
    name: Mapped[str | None]
    status: Mapped[str]
    ended_at: Mapped[int | None]
    duration_ms: Mapped[int | None]
    input: Mapped[str | None]
    output: Mapped[str | None]
    input_chars: Mapped[int | None]
    output_chars: Mapped[int | None]


class Note(Base):
    """A prompt, failure, interruption or compaction."""

    __tablename__ = "notes"
    __table_args__ = (Index("ix_notes_session", "session", "at"),)

    key: Mapped[Key]
    session: Mapped[str]
    thread: Mapped[str]
    at: Mapped[int]
    kind: Mapped[str]
    text: Mapped[str]


class Decision(Base):
    """An entry of the audit trail."""

    __tablename__ = "decisions"

    key: Mapped[Key]
    session: Mapped[str]
    at: Mapped[int] = mapped_column(index=True)
    call: Mapped[str | None] = mapped_column(index=True)
    tool: Mapped[str | None]
    action: Mapped[str]
    rule: Mapped[str | None]
    reason: Mapped[str]
    decided_by: Mapped[str | None]
    matched: Mapped[str | None]


class Claim(Base):
    """A session's claim to a row, stored only for rows that appear in several sessions."""

    __tablename__ = "claims"
    __table_args__ = (Index("ix_claims_session", "session"), {"sqlite_with_rowid": False})

    kind: Mapped[Key]
    key: Mapped[Key]
    session: Mapped[Key]


class Source(Base):
    """The import progress of one file."""

    __tablename__ = "sources"
    __table_args__ = (Index("ix_sources_stamp", "key", "stamp", "events"),)  # covers what every report reads

    key: Mapped[Key]
    agent: Mapped[str]
    stamp: Mapped[str]
    cursor: Mapped[str]
    events: Mapped[int]
    bad_records: Mapped[int]


class PrunedActivity(Base):
    """An aggregate of the pruned calls in one 15-minute slot or, with an empty `name`, of the notes of kind `status`.

    `subject` is a shell call's program or a skill's name. `minutes` has a bit for each active minute of the slot.
    """

    __tablename__ = "pruned_activity"
    __table_args__ = ({"sqlite_with_rowid": False},)

    session: Mapped[Key]
    at: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[Key]
    subject: Mapped[Key]
    status: Mapped[Key]
    count: Mapped[int]
    input_chars: Mapped[int]
    output_chars: Mapped[int]
    largest: Mapped[int]
    timed: Mapped[int]
    duration_ms: Mapped[int]
    minutes: Mapped[int]


class Tombstone(Base):
    """The digest of a pruned row's table and key."""

    __tablename__ = "tombstones"

    digest: Mapped[int] = mapped_column(
        BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False
    )
