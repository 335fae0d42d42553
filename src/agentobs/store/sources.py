"""Queries for the import progress of agents' files."""

from collections.abc import Sequence

from sqlalchemy import select

from agentobs.store.models import Source
from agentobs.store.rows import SourceRow
from agentobs.store.sql import Transaction
from agentobs.store.writer import SOURCES


def fetch_parsed_file_versions(transaction: Transaction) -> dict[str, str]:
    """Return the imported version of each file in which some event was recognized, by source key."""
    return dict(transaction.fetch_tuples(select(Source.key, Source.stamp).where(Source.events > 0)))


def fetch_sources(transaction: Transaction, keys: Sequence[str]) -> dict[str, SourceRow]:
    """Return the import progress of the files with `keys`, by key."""
    return SOURCES.fetch_by_keys(transaction, keys)
