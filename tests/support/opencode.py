"""Builders of small OpenCode histories in each of its storage layouts."""

import json
import sqlite3
from contextlib import closing

START_MS = 1_790_000_000_000


def make_assistant_message(offset_ms, scale, **fields):
    """Return an assistant message with `scale` uncached input tokens, created `offset_ms` after `START_MS`.

    It has 2 times as many output tokens (half of them reasoning), 10 times cache reads and 5 times cache writes.
    """
    tokens = {
        "total": 18 * scale,
        "input": scale,
        "output": scale,
        "reasoning": scale,
        "cache": {"read": 10 * scale, "write": 5 * scale},
    }
    timestamps = (
        {"created": START_MS + offset_ms, "completed": START_MS + offset_ms + 5}
        if scale
        else {"created": START_MS + offset_ms}
    )
    return {
        "role": "assistant",
        "modelID": "gpt-5.2",
        "providerID": "openai",
        "time": timestamps,
        "tokens": tokens,
    } | fields


def make_user_message(offset_ms):
    return {"role": "user", "time": {"created": START_MS + offset_ms}}


def make_tool_part(offset_ms, call_id, status="completed", name="bash", **state):
    timestamps = {"start": START_MS + offset_ms} | (
        {"end": START_MS + offset_ms + 2} if status in ("completed", "error") else {}
    )
    tool_input = {} if status == "pending" else {"command": "ls"}
    return {
        "type": "tool",
        "tool": name,
        "callID": call_id,
        "state": {"status": status, "input": tool_input, "time": timestamps} | state,
    }


def make_reply_v2(scale, *content):
    """Return the data of a complete version 2 reply, with the token counts of `make_assistant_message`."""
    tokens = make_assistant_message(0, scale)["tokens"]
    del tokens["total"]
    model = {"id": "gpt-5.2", "providerID": "openai"}
    return {
        "model": model,
        "tokens": tokens,
        "cost": scale / 100,
        "content": content,
        "time": {"completed": START_MS + 50},
    }


def make_tool_content(offset_ms, call_id, name="shell", status="completed", output="ok", **state):
    state = {"status": status, "input": {"command": "ls"}, "content": [{"type": "text", "text": output}]} | state
    timestamps = {"created": START_MS + offset_ms, "completed": START_MS + offset_ms + 2}
    return {"type": "tool", "id": call_id, "name": name, "state": state, "time": timestamps}


class SqliteFile:
    def __init__(self, root, name):
        root.mkdir(parents=True, exist_ok=True)
        self.path = root / name

    def execute_sql(self, sql, *values):
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute(sql, values)


class DatabaseV2(SqliteFile):
    def __init__(self, root):
        super().__init__(root, "opencode.db")
        self.message_count = 0
        self.created_ms_by_session = {}
        token_classes = "input", "output", "reasoning", "cache_read", "cache_write"
        token_columns = ", ".join(f"tokens_{name} DEFAULT 0" for name in token_classes)
        self.execute_sql(
            "CREATE TABLE session_v2 (id TEXT PRIMARY KEY, parent_id, fork_session_id, time_created, title, version, "
            f"directory DEFAULT '/srv/app', cost DEFAULT 0, {token_columns})"
        )
        self.execute_sql(
            "CREATE TABLE session_message (id TEXT PRIMARY KEY, session_id, type, seq, time_created, data)"
        )
        self.execute_sql("CREATE TABLE session_part (message_id, ordinal, data)")

    def add_session(self, session, offset_ms, parent=None, forked_from=None):
        self.created_ms_by_session[session] = offset_ms
        sql = "INSERT INTO session_v2 (id, parent_id, fork_session_id, time_created) VALUES (?, ?, ?, ?)"
        self.execute_sql(sql, session, parent, forked_from, START_MS + offset_ms)

    def add_to_totals(self, session, scale):
        self.execute_sql(
            "UPDATE session_v2 SET cost = cost + ?1 / 100.0, tokens_input = tokens_input + ?1, "
            "tokens_output = tokens_output + ?1, tokens_reasoning = tokens_reasoning + ?1, "
            "tokens_cache_read = tokens_cache_read + 10 * ?1, tokens_cache_write = tokens_cache_write + 5 * ?1 "
            "WHERE id = ?2",
            scale,
            session,
        )

    def add_message(self, session, message_id, offset_ms, message_type, data):
        """Insert or update a message, and add its usage to the totals unless a fork copied it."""
        self.message_count += 1
        sql = "INSERT INTO session_message VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data"
        self.execute_sql(
            sql, message_id, session, message_type, self.message_count, START_MS + offset_ms, json.dumps(data)
        )
        if "tokens" in data and offset_ms >= self.created_ms_by_session[session]:
            self.add_to_totals(session, data["tokens"]["input"])

    def add_part(self, message_id, content):
        self.execute_sql("INSERT INTO session_part VALUES (?, 0, ?)", message_id, json.dumps(content))


class Database(SqliteFile):
    def __init__(self, root, name="opencode.db"):
        super().__init__(root, name)
        self.execute_sql(
            "CREATE TABLE session (id TEXT PRIMARY KEY, parent_id, directory, title, version, time_created)"
        )
        self.execute_sql("CREATE TABLE message (id TEXT PRIMARY KEY, session_id, time_created, data)")
        self.execute_sql("CREATE TABLE part (id TEXT PRIMARY KEY, message_id, session_id, data)")

    def add_session(self, session_id, offset_ms, parent=None, title="Work"):
        sql = (
            "INSERT INTO session VALUES (?, ?, '/srv/app', ?, '1', ?) ON CONFLICT DO UPDATE SET title = excluded.title"
        )
        self.execute_sql(sql, session_id, parent, title, START_MS + offset_ms)

    def add_message(self, session, message_id, data):
        sql = "INSERT INTO message VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data"
        self.execute_sql(sql, message_id, session, data["time"]["created"], json.dumps(data))

    def add_part(self, session, message, part_id, data):
        sql = "INSERT INTO part VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET data = excluded.data"
        self.execute_sql(sql, part_id, message, session, json.dumps(data))


class FileStorage:
    sessions_directory, messages_directory, parts_directory = "storage/session/p", "storage/message", "storage/part"

    def __init__(self, root):
        self.root = root

    def write_record(self, directory, name, data):
        (self.root / directory).mkdir(parents=True, exist_ok=True)
        (self.root / directory / f"{name}.json").write_text(json.dumps(data | {"id": name}))

    def add_session(self, session_id, offset_ms, parent=None, title="Work"):
        data = {"parentID": parent, "directory": "/srv/app", "title": title, "time": {"created": START_MS + offset_ms}}
        self.write_record(self.sessions_directory, session_id, data)

    def add_message(self, session, message_id, data):
        self.write_record(f"{self.messages_directory}/{session}", message_id, data | {"sessionID": session})

    def add_part(self, session, message, part_id, data):
        self.write_record(f"{self.parts_directory.format(session)}/{message}", part_id, data)


class LegacyFileStorage(FileStorage):
    sessions_directory, messages_directory, parts_directory = (
        f"project/p/storage/session/{end}" for end in ("info", "message", "part/{}")
    )
