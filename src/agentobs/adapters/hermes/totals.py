"""Reader of Hermes's running totals, its only usage data."""

import sqlite3
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from agentobs.adapters import sqlite
from agentobs.adapters.fields import build_model_id, compute_digest, parse_cost_usd
from agentobs.adapters.hermes.sessions import EpochSeconds, SessionRepository
from agentobs.adapters.running_totals import iter_slices
from agentobs.adapters.transcripts import TokenCount
from agentobs.events import BadRecord, Request

USAGE_TABLE = "session_model_usage"


class UsageTotal(msgspec.Struct, array_like=True, gc=False):
    model: str | None
    billing_provider: str | None
    billing_base_url: str | None
    billing_mode: str | None
    task: str | None
    input_tokens: TokenCount
    output_tokens: TokenCount
    cache_read_tokens: TokenCount
    cache_write_tokens: TokenCount
    api_call_count: TokenCount
    actual_cost_usd: float | None
    estimated_cost_usd: float | None
    first_seen: EpochSeconds | None
    last_seen: EpochSeconds | None

    def hash_route(self) -> str:
        """Return a hash of the model, billing route and task.

        It is unchanged when the client migrates its totals from `sessions` to a separate table.
        """
        route = self.model or "unknown", self.billing_provider, self.billing_base_url, self.billing_mode, self.task
        return compute_digest("\n".join(part or "" for part in route))

    def get_counters(self) -> list[int]:
        """Return the counter values in the order that `iter_slices` takes them."""
        cost_usd = parse_cost_usd(self.actual_cost_usd) or parse_cost_usd(self.estimated_cost_usd) or 0
        token_counts = self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens
        return [counter_value or 0 for counter_value in (*token_counts, self.api_call_count, round(cost_usd * 10**9))]


class TotalsReader:
    """Reader of the running totals in `connection`.

    `state` is the cursor's state. It avoids repeated work and dates increases; the sums are correct without it.
    """

    def __init__(self, connection: sqlite3.Connection, sessions: SessionRepository, state: dict[str, Any]) -> None:
        self.connection = connection
        self.sessions = sessions
        self.state = state
        self.counters_by_session: dict[str, dict[str, list[int]]] = state.get("totals", {})
        self.last_read_timestamp = self.latest_timestamp = state.get("until", 0)
        table, column = (
            (USAGE_TABLE, "session_id") if sqlite.get_columns(connection, USAGE_TABLE) else ("sessions", "id")
        )
        # Maps each table in which a new row may add totals to its session id column.
        self.session_columns = {"sessions": "id", table: column}
        select_list = sqlite.build_select_list(connection, table, UsageTotal.__struct_fields__)
        self.query = f"SELECT {select_list} FROM {table} WHERE {column} = ?"

    def iter_requests(self, session: str) -> Iterator[Request | BadRecord]:
        for row in self.connection.execute(self.query, (session,)):
            try:
                usage_total = msgspec.convert(row, UsageTotal)
            except msgspec.ValidationError:
                yield BadRecord(f"session {session}", "an unexpected value in its totals")
                continue
            route_hash, counters = usage_total.hash_route(), usage_total.get_counters()
            counters_by_route = self.counters_by_session.setdefault(session, {})
            if counters != counters_by_route.get(route_hash):
                yield from self._iter_slices(
                    session, usage_total, counters_by_route.get(route_hash) or [0] * len(counters)
                )
                counters_by_route[route_hash] = counters

    def save_state(self, sessions: Collection[str], is_complete: bool) -> None:
        self.state["totals"] = {
            session: self.counters_by_session[session] for session in sessions if session in self.counters_by_session
        }
        self.state["latest"] = max(self.state.get("latest", 0), self.latest_timestamp)
        if is_complete:
            self.state["until"] = self.state["latest"]

    def _iter_slices(self, session: str, usage_total: UsageTotal, previous_counters: list[int]) -> Iterator[Request]:
        timestamps = self._get_timestamps(session, usage_total, any(previous_counters))
        model = build_model_id(usage_total.billing_provider, usage_total.model or "")
        origins = [(self.sessions.build_location(session, timestamp), model) for timestamp in timestamps]
        return iter_slices(
            f"{session}/{usage_total.hash_route()}", previous_counters, usage_total.get_counters(), origins
        )

    def _get_timestamps(self, session: str, usage_total: UsageTotal, was_read: bool) -> list[float]:
        """Return the timestamps, in epoch seconds, over which to distribute `usage_total`.

        A new total uses the timestamps of the replies in `session`. A total that has increased uses its last update.
        """
        started_at = session_row.started_at if (session_row := self.sessions.find_session(session)) else 0
        first_seen, last_seen = usage_total.first_seen or started_at, usage_total.last_seen
        has_grown = was_read or first_seen <= self.last_read_timestamp
        query = (
            "SELECT timestamp FROM messages WHERE session_id = ? AND timestamp BETWEEN ? AND ? AND role = 'assistant' "
            f"ORDER BY timestamp {'DESC LIMIT 1' if has_grown else ''}"
        )
        if has_grown and last_seen:
            timestamps = [last_seen]
        else:
            # A reply's row is inserted shortly after its request is added to the total.
            reply_rows = self.connection.execute(query, (session, first_seen, last_seen + 1 if last_seen else 10**11))
            reply_timestamps = [min(timestamp, last_seen or timestamp) for (timestamp,) in reply_rows]
            timestamps = reply_timestamps or [last_seen or first_seen]
        self.latest_timestamp = max(self.latest_timestamp, timestamps[-1])
        return timestamps
