"""Builders of small Copilot CLI histories."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

MODEL = "claude-sonnet-4.6"


def format_timestamp(offset_seconds):
    return datetime.fromtimestamp(1_790_000_000 + offset_seconds, UTC).isoformat(timespec="milliseconds")


def make_line(offset_seconds, record_type, agent=None, **data):
    record = {
        "type": record_type,
        "id": f"{record_type}-{offset_seconds}",
        "timestamp": format_timestamp(offset_seconds),
        "data": data,
    }
    return json.dumps(record | ({"agentId": agent} if agent else {})) + "\n"


def make_start(offset_seconds, session):
    return make_line(
        offset_seconds, "session.start", sessionId=session, selectedModel=MODEL, context={"cwd": "/srv/app"}
    )


def make_token_counts(scale):
    """Return counts with uncached input, output, cache reads and cache writes of 1, 2, 10 and 5 times `scale`."""
    return {
        "inputTokens": 16 * scale,
        "outputTokens": 2 * scale,
        "cacheReadTokens": 10 * scale,
        "cacheWriteTokens": 5 * scale,
    }


def get_expected_tokens(scale):
    return scale, 2 * scale, 10 * scale, 5 * scale


def make_usage_record(offset_seconds, scale, agent=None):
    return make_line(
        offset_seconds,
        "session.usage_record",
        agent,
        usage={"model": MODEL, "duration": 900, **make_token_counts(scale)},
    )


def make_reply(offset_seconds, scale, **data):
    return make_line(offset_seconds, "assistant.message", content="Done.", outputTokens=2 * scale, **data)


def make_shutdown(offset_seconds, scale, requests=1, model=MODEL):
    return make_line(
        offset_seconds,
        "session.shutdown",
        modelMetrics={model: {"requests": {"count": requests}, "usage": make_token_counts(scale)}},
    )


def make_tool_call(offset_seconds, call_id, agent=None, **result_fields):
    start_line = make_line(
        offset_seconds, "tool.execution_start", agent, toolCallId=call_id, toolName="bash", arguments={"command": "ls"}
    )
    return start_line + make_line(
        offset_seconds + 1, "tool.execution_complete", agent, toolCallId=call_id, **{"success": True} | result_fields
    )


def append_log(root, session, *lines):
    path = root / "session-state" / session / "events.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(lines)
    return path


def insert_usage_row(root, session, offset_seconds, scale, agent=None):
    root.mkdir(exist_ok=True)
    with closing(sqlite3.connect(root / "session-store.db")) as connection, connection:
        connection.execute(
            "CREATE TABLE IF NOT EXISTS assistant_usage_events (id INTEGER PRIMARY KEY, session_id, agent_id, model, "
            "input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, created_at, duration_ms)"
        )
        values = session, agent, MODEL, *make_token_counts(scale).values(), format_timestamp(offset_seconds)
        connection.execute("INSERT INTO assistant_usage_events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, 900)", values)
