"""Tests that rewritten or replayed files are parsed from near the end and produce the same ledger as a full import."""

import json
import sqlite3
import tempfile
from contextlib import closing
from random import Random

import pytest

from agentobs import adapters, ingest, search
from agentobs.adapters import Cursor, json_document
from agentobs.adapters.base import get_app_directory
from agentobs.events import Request
from agentobs.search import passages
from agentobs.store import ledger
from agentobs.store.location import Location

from support.gemini import Chat
from support.ledger import dump_ledger
from support.transcripts import filter_events, write_jsonl

START_MS = 1_750_000_000_000


def write_gemini_chat(home_directory, token_counts):
    messages = []
    for index, message_count in enumerate(token_counts):
        timestamp = f"2026-09-01T10:{index:02}:00Z"
        prompt_text = "<state_snapshot>So far.</state_snapshot>" if index % 7 == 3 else "Go on"
        messages.append({"id": f"u{index}", "timestamp": timestamp, "type": "user", "content": prompt_text})
        messages.append(
            {"id": f"v{index}", "timestamp": timestamp, "type": "user", "content": "Replayed after a snapshot"}
        )
        messages.append(
            {
                "id": f"g{index}",
                "timestamp": timestamp,
                "type": "gemini",
                "model": "m",
                "tokens": {"input": message_count},
            }
        )
    header = Chat().lines[0] | {"sessionId": "s"}
    return write_jsonl(home_directory / ".gemini/tmp/app/chats/session-s.json", [header | {"messages": messages}])


def write_cline_task(home_directory, token_counts):
    messages = [("task", "Go")]
    for message_count in token_counts:
        messages += (
            ("text", "Next."),
            ("api_req_started", json.dumps({"tokensIn": message_count, "cost": 1})),
            ("command", "ls"),
        )
    rows = [
        {"ts": START_MS + index, "say": message_kind, "text": text}
        for index, (message_kind, text) in enumerate(messages)
    ]
    rows[0]["modelInfo"] = {"modelId": "gpt-5"}
    return write_jsonl(home_directory / ".cline/data/tasks/17/ui_messages.json", [rows])


def write_cline_session(home_directory, token_counts):
    messages = [{"id": "first", "role": "assistant", "modelInfo": {"id": "gpt-5"}, "ts": START_MS}]
    for index, message_count in enumerate(token_counts):
        messages.append({"id": f"u{index}", "role": "user", "content": "Go", "ts": START_MS + index})
        messages.append({"id": f"a{index}", "role": "assistant", "content": "Soon."})
        messages.append({"id": f"b{index}", "role": "assistant", "metrics": {"inputTokens": message_count}})
    return write_jsonl(
        home_directory / ".cline/data/sessions/s/s.messages.json", [{"sessionId": "s", "messages": messages}]
    )


def write_vscode_log(home_directory, token_counts):
    """Append to the change log only the entries of `token_counts` that changed, and return its path."""
    path = get_app_directory("Code") / "User/workspaceStorage/9a/chatSessions/v.jsonl"
    initial_change = {
        "kind": 0,
        "v": {"sessionId": "s", "creationDate": START_MS, "customTitle": "Tidying", "requests": []},
    }
    changes = list(map(json.loads, path.read_text().splitlines())) if path.exists() else [initial_change]
    logged_counts = {change["k"][1]: change["v"] for change in changes if change["kind"] == 1}
    for index, message_count in enumerate(token_counts):
        if index not in logged_counts:
            changes.append({"kind": 2, "k": ["requests"], "v": [{"message": "Go", "modelId": "gpt-5"}]})
        if logged_counts.get(index) != message_count:
            changes.append({"kind": 1, "k": ["requests", index, "promptTokens"], "v": message_count})
    return write_jsonl(path, changes)


def write_cursor_database(home_directory, token_counts):
    rows = {}
    for index, message_count in enumerate(token_counts):
        rows[f"bubbleId:s:u{index}"] = {
            "type": 1,
            "text": "Go",
            "requestId": f"g{index}",
            "createdAt": START_MS + index,
        }
        rows[f"bubbleId:s:a{index}"] = {"type": 2, "tokenCount": {"inputTokens": message_count}}
    rows["bubbleId:s:u0"]["modelInfo"] = {"modelName": "gpt-5"}
    headers = [{"bubbleId": key.split(":")[2]} for key in rows]
    rows["composerData:s"] = {"createdAt": START_MS, "fullConversationHeadersOnly": headers}
    (directory := get_app_directory("Cursor") / "User/globalStorage").mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path := directory / "state.vscdb")) as connection, connection:
        connection.execute("CREATE TABLE IF NOT EXISTS cursorDiskKV (key TEXT UNIQUE, value BLOB)")
        encoded_rows = [(key, json.dumps(row)) for key, row in rows.items()]
        stored_rows = set(connection.execute("SELECT * FROM cursorDiskKV"))
        connection.executemany(
            "REPLACE INTO cursorDiskKV VALUES (?, ?)", [row for row in encoded_rows if row not in stored_rows]
        )
    return path


parametrize_writers = pytest.mark.parametrize(
    "write_history", [write_gemini_chat, write_cline_task, write_cline_session, write_vscode_log, write_cursor_database]
)


@parametrize_writers
def test_appended_turn_yields_few_events(home_directory, write_history):
    adapter, read_cursor = adapters.get(write_history.__name__.split("_")[1]), Cursor()
    assert (
        len(
            filter_events(
                adapter.read(str(write_history(home_directory, [5] * 50)), read_cursor, detail=False), Request
            )
        )
        >= 50
    )
    read_cursor.state = json.loads(json.dumps(read_cursor.state))
    new_requests = filter_events(
        adapter.read(str(write_history(home_directory, [5] * 50 + [9])), read_cursor, detail=False), Request
    )
    assert len(new_requests) < 12
    assert new_requests[-1].usage.input == 9


@parametrize_writers
@pytest.mark.parametrize("mutable_count", [1, 2, 3])
def test_incremental_import_with_edits_matches_full_import(home_directory, write_history, mutable_count, monkeypatch):
    monkeypatch.setattr(json_document, "_MUTABLE_TAIL_LENGTH", mutable_count)
    random, token_counts = Random(mutable_count), [1]
    for step in range(14):
        if step % 4 == 3:
            token_counts[random.randrange(len(token_counts))] += 100
        else:
            token_counts.append(step + 1)
        write_history(home_directory, token_counts)
        assert not ingest.import_history().problems
    incremental_content = dump_ledger(Location.get_default())
    ledger.close_all_ledgers()
    monkeypatch.setenv("AGENTOBS_HOME", tempfile.mkdtemp(dir=home_directory))
    assert ingest.import_history().usage.input == sum(token_counts)
    assert dump_ledger(Location.get_default()) == incremental_content


def test_chunked_indexing_of_cursor_database_terminates(home_directory, monkeypatch):
    monkeypatch.setattr(passages, "CHUNK_BYTES", 1)
    monkeypatch.setattr(passages, "REREAD_BYTES", 1)
    write_cursor_database(home_directory, [5, 6])
    adapter, read_calls = type(adapters.get("cursor")), []
    original_read = adapter.read

    def record_read(*arguments, **options):
        read_calls.append(options)
        assert len(read_calls) < 9
        return original_read(*arguments, **options)

    monkeypatch.setattr(adapter, "read", record_read)
    search.update_index()
    assert len(read_calls) < 9
    assert search.find("go").hits
