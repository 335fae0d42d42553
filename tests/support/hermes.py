"""Builder of a small Hermes database."""

import json
import sqlite3
from contextlib import closing

START_SECONDS = 1_790_000_000
COUNT_COLUMNS = "api_call_count, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, estimated_cost_usd"


class HermesDatabase:
    def __init__(self, root):
        root.mkdir(parents=True, exist_ok=True)
        self.path = root / "state.db"
        self.execute_sql(
            "CREATE TABLE sessions (id TEXT PRIMARY KEY, source, parent_session_id, model_config, started_at, cwd, "
            f"title, model, system_prompt, {COUNT_COLUMNS})"
        )
        self.execute_sql(
            "CREATE TABLE messages (id INTEGER PRIMARY KEY AUTOINCREMENT, session_id, role, content, tool_calls, "
            "tool_call_id, timestamp)"
        )
        self.execute_sql(
            f"CREATE TABLE session_model_usage (session_id, model, task, {COUNT_COLUMNS}, first_seen, last_seen, "
            "PRIMARY KEY (session_id, model, task))"
        )

    def execute_sql(self, sql, *values):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute(sql, values)

    def add_session(self, session_id, offset_seconds, parent=None, source="cli"):
        config = json.dumps({"_delegate_from" if source == "subagent" else "_branched_from": parent} if parent else {})
        self.execute_sql(
            "INSERT INTO sessions (id, source, parent_session_id, model_config, started_at, cwd) VALUES (?,?,?,?,?,?)",
            *(session_id, source, parent, config, START_SECONDS + offset_seconds, None if parent else "/srv/app"),
        )

    def add_message(self, session, offset_seconds, role, content, calls=None, call_id=None):
        self.execute_sql(
            "INSERT INTO messages VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            session,
            role,
            content,
            calls,
            call_id,
            START_SECONDS + offset_seconds,
        )

    def add_tool_call(self, session, offset_seconds, call_id, result, name="terminal", **arguments):
        calls = [{"id": call_id, "function": {"name": name, "arguments": json.dumps(arguments)}}]
        self.add_message(session, offset_seconds, "assistant", "", json.dumps(calls))
        self.add_message(session, offset_seconds, "tool", json.dumps(result), call_id=call_id)

    def add_usage(self, session, offset_seconds, scale, task=""):
        """Add one request of `scale` uncached input tokens that costs `scale` microdollars.

        It has 2 times as many output tokens, 10 times as many cache reads and 5 times as many cache writes.
        """
        increments = ", ".join(f"{name} = {name} + excluded.{name}" for name in COUNT_COLUMNS.split(", "))
        self.execute_sql(
            "INSERT INTO session_model_usage VALUES (?, 'claude-sonnet-4-6', ?, 1, ?, ?, ?, ?, ?, ?, ?) "
            f"ON CONFLICT DO UPDATE SET {increments}, last_seen = excluded.last_seen",
            *(
                session,
                task,
                scale,
                2 * scale,
                10 * scale,
                5 * scale,
                scale / 10**6,
                START_SECONDS + offset_seconds,
                START_SECONDS + offset_seconds,
            ),
        )
        if not task:
            self.add_message(session, offset_seconds, "assistant", f"Reply {offset_seconds}")
