"""Tables for the client and the server side of team sync."""

from sqlalchemy.orm import Mapped, mapped_column

from agentobs.store.models.base import Base, Key


class Member(Base):
    """A user of a team server, where `key` is their name and `digest` is the SHA-256 of their token.

    An approver has `approval_digest`, the SHA-256 of their code. `erased_at` is when their text was last removed.
    """

    __tablename__ = "members"

    key: Mapped[Key]
    digest: Mapped[str] = mapped_column(unique=True)
    added_at: Mapped[int]
    revoked_at: Mapped[int | None]
    approval_digest: Mapped[str | None]
    erased_at: Mapped[int | None]


class Origin(Base):
    """The owner of a session.

    `member` is empty in a local ledger. `change` increases whenever more of the session is received. `is_synced` is 1
    if a sync sent the session, and 0 if only the events API did.
    """

    __tablename__ = "origins"

    key: Mapped[Key]
    member: Mapped[str]
    user: Mapped[str | None]
    repository: Mapped[str | None]
    change: Mapped[int] = mapped_column(index=True)
    is_synced: Mapped[int] = mapped_column(server_default="0")


class Excerpt(Base):
    """A diff or a test run's output from a session whose transcript is on another machine."""

    __tablename__ = "excerpts"

    key: Mapped[Key]
    session: Mapped[str] = mapped_column(index=True)
    at: Mapped[int]
    kind: Mapped[str]
    subject: Mapped[str]
    text: Mapped[str]


class Finding(Base):
    """The number of occurrences of a failure pattern in a session whose transcript is on another machine."""

    __tablename__ = "findings"

    session: Mapped[Key]
    kind: Mapped[Key]
    title: Mapped[Key]
    count: Mapped[int]


class Receipt(Base):
    """The last sync batch that a server accepted from one ledger or, on the client, the last one acknowledged."""

    __tablename__ = "receipts"

    key: Mapped[Key]
    at: Mapped[int]
    sequence: Mapped[int]
    source: Mapped[str]


class UnsentChange(Base):
    """A slot of a session that has changed since it was synced. An `at` of -1 stands for the session-level data."""

    __tablename__ = "unsent"
    __table_args__ = ({"sqlite_with_rowid": False},)

    session: Mapped[Key]
    at: Mapped[int] = mapped_column(primary_key=True)
    version: Mapped[int]
