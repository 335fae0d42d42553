"""Helpers for querying the ledger in tests."""

import sqlite3
from contextlib import closing

from agentobs import ingest, reports
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location
from agentobs.store.write_buffer import WriteBuffer

COLUMNS_BY_TABLE = {
    "sessions": "*",
    "requests": "key, session, thread, at, model, tier, band, basis, quality, requests, input, output, cache_read, "
    "cache_write, cache_write_1h, web_searches, reported_nanousd",
    "rollups": "*",
    "tool_calls": "*",
    "notes": "*",
}


def query_rows(sql, *parameters, location=None):
    WriteBuffer(open_ledger(location)).replay_pending()
    with closing(sqlite3.connect((location or Location.get_default()).database_path)) as connection, connection:
        return connection.execute(sql, parameters).fetchall()


def query_column(sql, *parameters):
    return [row[0] for row in query_rows(sql, *parameters)]


def dump_ledger(location=None):
    """Return all imported rows of the ledger at `location`, by table, for comparing two ledgers."""
    return {
        table: sorted(query_rows(f"SELECT {columns} FROM {table}", location=location), key=repr)
        for table, columns in COLUMNS_BY_TABLE.items()
    }


def import_token_totals(*adapters):
    """Import with `adapters`, and return the total input, output, cache read and cache write tokens."""
    ingest.import_history(adapters or None)
    total = reports.usage(sync=False).total
    return total.input_tokens, total.output_tokens, total.cache_read_tokens, total.cache_write_tokens
