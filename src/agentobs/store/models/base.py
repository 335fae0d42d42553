"""The declarative base class, and the table for ledger-wide state."""

from typing import Annotated, Any, ClassVar

from sqlalchemy import BigInteger, Double, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

# Keys are compared as bytes on PostgreSQL too: range scans over them depend on that order.
Key = Annotated[str, mapped_column(primary_key=True)]


class Base(DeclarativeBase):
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        int: BigInteger,
        float: Double,
        str: Text().with_variant(Text(collation="C"), "postgresql"),
    }


class State(Base):
    """The single row of ledger-wide state.

    Incrementing `revision` invalidates all spend counters, which are then rebuilt. Before `pruned_before`, which
    is the start of a slot, only aggregates may remain.
    """

    __tablename__ = "state"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    revision: Mapped[int]
    pruned_before: Mapped[int | None]
