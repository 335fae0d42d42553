import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentobs import adapters, events, ingest, reports
from agentobs.adapters import Cursor
from agentobs.adapters.base import get_app_directory
from agentobs.store.ledger import open_ledger

from support.hooks import build_shell_payload, run_hook
from support.ledger import import_token_totals, query_column, query_rows

START_MS = 1_750_000_000_000
STOP_PAYLOAD = {"conversation_id": "a", "generation_id": "g1", "model": "gpt-5"}
STOP_PAYLOAD |= {"input_tokens": 100, "output_tokens": 5, "cache_read_tokens": 90}


@pytest.fixture
def database_path():
    path = get_app_directory("Cursor") / "User/globalStorage/state.vscdb"
    create_database(path)
    execute_sql(path, "INSERT INTO ItemTable VALUES ('cursorAuth/accessToken', 'sign-in-token')")
    return path


@pytest.fixture
def cursor_adapter():
    return adapters.get("cursor")


def execute_sql(path, sql, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(sql, values)


def create_database(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    for table in ("ItemTable", "cursorDiskKV"):
        execute_sql(path, f"CREATE TABLE {table} (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)")


def put_row(path, key, value):
    execute_sql(path, "INSERT INTO cursorDiskKV VALUES (?, ?)", key, json.dumps(value))


def write_chat(path, name, /, *bubbles, **fields):
    for index, bubble in enumerate(bubbles):
        put_row(path, f"bubbleId:{name}:{name}{index}", bubble)
    headers = [{"bubbleId": f"{name}{index}"} for index in range(len(bubbles))]
    row = {"createdAt": START_MS, "modelConfig": {"modelName": "gpt-5"}, "blobEncryptionKey": "row-key"}
    put_row(path, f"composerData:{name}", row | {"fullConversationHeadersOnly": headers} | fields)


def make_prompt(generation_id, text="Sort the list"):
    return {"type": 1, "text": text, "requestId": generation_id}


def make_reply(input_tokens=0, output_tokens=0, **fields):
    return {
        "type": 2,
        "text": "Sorted.",
        "tokenCount": {"inputTokens": input_tokens, "outputTokens": output_tokens},
    } | fields


def make_tool_call(name, status="completed", **fields):
    return {"type": 2, "toolFormerData": {"name": name, "status": status, "rawArgs": '{"path": "a.py"}'} | fields}


def append_transcript(home_directory, name, *lines, project="gone"):
    path = home_directory / ".cursor/projects" / project / "agent-transcripts" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(json.dumps(line) + "\n" for line in lines)
    return path


TURN_LINES = (
    {"role": "user", "message": {"content": [{"type": "text", "text": "<user_query>\nSort it\n</user_query>"}]}},
    {"role": "assistant", "message": {"content": [{"type": "tool_use", "name": "Read", "input": {"path": "a"}}]}},
)


def read_session_ids(adapter, path, read_cursor, **options):
    return {event.session for event in adapter.read(str(path), read_cursor, **options)}


def test_zero_token_count_is_treated_as_unrecorded(database_path):
    write_chat(database_path, "a", make_prompt("g1"), make_reply())
    usage_total = reports.usage().total
    assert (usage_total.total_tokens, usage_total.cost_usd, usage_total.unrecorded_requests) == (None, None, 1)


def test_detailed_read_yields_all_event_types_without_secrets(database_path, cursor_adapter):
    diff = json.dumps({"diff": {"chunks": [{"diffString": "+x"}]}})
    reply = make_reply(9, 2, thinking={"text": "Hm"}, errorDetails={"message": "Rate limit"})
    summary = make_prompt("g1") | {
        "conversationSummary": '{"summary": "So far"}',
        "cursorRules": [{"text": "Be brief"}],
    }
    write_chat(
        database_path,
        "a",
        summary,
        reply,
        make_tool_call("edit_file", result=diff),
        {"type": 7},
        name="Sorting",
        status="aborted",
    )
    events_by_type = {type(event).__name__: event for event in cursor_adapter.events(database_path)}
    texts = {
        event_class: events_by_type[event_class].text.text()
        for event_class in ("Prompt", "Reply", "Reasoning", "Failure", "Compaction")
    }
    assert list(texts.values()) == ["Sort the list", "Sorted.", "Hm", "Rate limit", "So far"]
    assert {"Context", "Other", "Interruption", "ToolResult"} <= events_by_type.keys()
    assert (events_by_type["SessionInfo"].title, events_by_type["FileEdit"].diff.text()) == ("Sorting", "+x")
    assert (events_by_type["Request"].quality, events_by_type["ToolCall"].input.value()) == ("floor", {"path": "a.py"})
    ingest.import_history()
    ledger_bytes = b"".join(path.read_bytes() for path in open_ledger().location.directory.glob("ledger.db*"))
    assert b"row-key" not in ledger_bytes
    assert b"sign-in-token" not in ledger_bytes


def test_tool_status_is_parsed_from_bubble(database_path):
    rejected_call, failed_call = (
        make_tool_call("d", userDecision="rejected"),
        make_tool_call("e", additionalData={"status": "error"}),
    )
    write_chat(
        database_path,
        "a",
        make_prompt("g"),
        make_tool_call("a"),
        make_tool_call("b", "error"),
        make_tool_call("c", "loading"),
        rejected_call,
        failed_call,
    )
    ingest.import_history()
    assert query_column("SELECT status FROM tool_calls ORDER BY name") == [
        "success",
        "error",
        "pending",
        "declined",
        "error",
    ]


@pytest.mark.parametrize("hook_first", [True, False])
@pytest.mark.parametrize("source_type", ["database", "database with a floor", "transcript"])
def test_stop_hook_usage_replaces_imported_request(database_path, home_directory, source_type, hook_first):
    if source_type == "transcript":
        append_transcript(home_directory, "a/a.jsonl", *TURN_LINES)
    else:
        write_chat(database_path, "a", make_prompt("g1"), make_reply(40 * ("floor" in source_type)))
    if not hook_first:
        ingest.import_history()
    run_hook("cursor", "stop", STOP_PAYLOAD)
    assert import_token_totals() == (10, 5, 90, 0)
    assert query_column("SELECT quality FROM requests") == ["exact"]


def test_transcript_turns_keep_separate_usage_and_unique_calls(home_directory):
    for generation in ("g1", "g2"):
        append_transcript(home_directory, "a/a.jsonl", *TURN_LINES)
        call = build_shell_payload("cursor", "", conversation_id="a", tool_name="Read", tool_input={"path": "a"})
        for event in ("preToolUse", "postToolUse"):
            run_hook("cursor", event, call)
        run_hook("cursor", "stop", STOP_PAYLOAD | {"generation_id": generation})
    assert import_token_totals() == (20, 10, 180, 0)
    assert query_column("SELECT quality FROM requests") == ["exact"] * 2
    assert query_column("SELECT name FROM tool_calls") == ["Read"] * 2


def test_stop_hook_usage_is_recorded_when_history_is_unreadable(cursor_adapter, monkeypatch):
    monkeypatch.setattr(type(cursor_adapter), "find_turn_key", lambda *_: open("missing"))  # noqa: SIM115
    run_hook("cursor", "stop", STOP_PAYLOAD)
    assert query_rows("SELECT key, output FROM requests") == [("cursor:g1", 5)]


def test_transcript_of_deleted_database_chat_is_not_imported(database_path, home_directory):
    write_chat(database_path, "a", make_prompt("g1"), make_tool_call("read_file"))
    append_transcript(home_directory, "a/a.jsonl", *TURN_LINES)
    assert ingest.import_history().tool_calls == 1
    execute_sql(database_path, "DELETE FROM cursorDiskKV")
    append_transcript(home_directory, "a/a.jsonl", {"type": "turn_ended", "status": "success"})
    assert ingest.import_history().problems == ()
    assert query_rows("SELECT count(*) FROM tool_calls UNION ALL SELECT count(*) FROM requests") == [(1,), (1,)]


def test_duplicate_chat_is_deduplicated_and_dropped_turn_counted(database_path):
    write_chat(database_path, "a", make_prompt("g1"), make_reply(100, 10))
    write_chat(database_path, "b", make_prompt("g1"), make_reply(100, 10), createdAt=START_MS + 5)
    put_row(database_path, "bubbleId:a:dropped", make_reply(7, 1, usageUuid="g0"))
    assert import_token_totals() == (107, 11, 0, 0)
    assert set(query_column("SELECT session FROM requests")) == {"cursor:a"}


def test_subagents_are_imported_as_threads(database_path, home_directory, cursor_adapter):
    write_chat(database_path, "a", make_prompt("g1"), make_reply())
    write_chat(
        database_path, "child", make_prompt("g2"), make_tool_call("grep"), subagentInfo={"parentComposerId": "a"}
    )
    write_chat(database_path, "other", make_prompt("g3"))
    append_transcript(home_directory, "t/subagents/sub.jsonl", *TURN_LINES)
    ingest.import_history()
    assert query_rows("SELECT session, thread FROM tool_calls ORDER BY 1") == [
        ("cursor:a", "child"),
        ("cursor:t", "sub"),
    ]
    assert {(event.session, event.thread) for event in cursor_adapter.session_events("a")} == {
        ("a", ""),
        ("a", "child"),
    }


def test_incremental_read_skips_unchanged_chats(database_path, cursor_adapter):
    for name in "abc":
        write_chat(database_path, name, make_prompt(name), make_reply())
    read_cursor = Cursor()
    assert read_session_ids(cursor_adapter, database_path, read_cursor) == set("abc")
    put_row(database_path, "checkpointId:b:1", {})
    assert read_session_ids(cursor_adapter, database_path, read_cursor) == set()
    put_row(database_path, "bubbleId:a:a1", make_reply(5))
    assert read_session_ids(cursor_adapter, database_path, read_cursor) == {"a"}


def test_in_place_update_of_active_chat_is_detected(database_path):
    write_chat(database_path, "a", make_prompt("g"), make_reply(), lastUpdatedAt=database_path.stat().st_mtime * 1000)
    ingest.import_history()
    execute_sql(
        database_path, "UPDATE cursorDiskKV SET value = ? WHERE key = 'bubbleId:a:a1'", json.dumps(make_reply(8, 3))
    )
    assert import_token_totals() == (8, 3, 0, 0)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from(["write", "write", "delete", "vacuum", "read"]), st.sampled_from("abc"))))
def test_all_turns_are_read_after_writes_deletes_and_vacuums(tmp_path_factory, cursor_adapter, steps):
    path = tmp_path_factory.mktemp("store") / "state.vscdb"
    create_database(path)
    read_cursor, request_keys = Cursor(), set()

    def read_chunk():
        parsed_events = cursor_adapter.read(str(path), read_cursor, limit=1)
        request_keys.update(event.key for event in parsed_events if isinstance(event, events.Request))
        return read_cursor.more

    turns, delete_counts = {name: [] for name in "abc"}, dict.fromkeys("abc", 0)
    for index, (action, name) in enumerate(steps[:12]):
        chat_id = f"{name}{delete_counts[name]}-"
        if action == "write":
            turns[name].append(f"g{index}")
            write_chat(path, chat_id, *(bubble for turn in turns[name] for bubble in (make_prompt(turn), make_reply())))
        elif action == "delete":
            execute_sql(path, "DELETE FROM cursorDiskKV WHERE key LIKE ?", f"%:{chat_id}%")
            turns[name], delete_counts[name] = [], delete_counts[name] + 1
        elif action == "vacuum":
            execute_sql(path, "VACUUM")
        else:
            read_chunk()
    while read_chunk():
        pass
    assert request_keys >= {turn for chat_turns in turns.values() for turn in chat_turns}


def test_legacy_chat_directory_comes_from_workspace(database_path):
    workspace = database_path.parent.parent / "workspaceStorage/1f"
    create_database(workspace / "state.vscdb")
    listing = json.dumps({"allComposers": [{"composerId": "a"}]})
    execute_sql(workspace / "state.vscdb", "INSERT INTO ItemTable VALUES ('composer.composerData', ?)", listing)
    (workspace / "workspace.json").write_text('{"folder": "file:///c%3A/my%20app"}')
    put_row(
        database_path, "composerData:a", {"createdAt": START_MS, "conversation": [make_prompt("g"), make_reply(3, 1)]}
    )
    assert import_token_totals() == (3, 1, 0, 0)
    assert query_column("SELECT cwd FROM sessions") == ["C:\\my app"]


def test_locked_database_is_reported_and_imported_rows_kept(database_path):
    write_chat(database_path, "a", make_prompt("g"), make_reply(3, 1))
    ingest.import_history()
    write_chat(database_path, "b", make_prompt("h"), make_reply(4, 1))
    with closing(sqlite3.connect(database_path, isolation_level=None)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        writer.execute("DELETE FROM ItemTable")
        assert "locked" in ingest.import_history().problems[0].what
        assert query_column("SELECT input FROM requests") == [3]
    assert import_token_totals() == (7, 2, 0, 0)


def test_drafts_are_ignored_but_invalid_rows_are_reported(database_path):
    put_row(database_path, "composerData:draft", {"createdAt": START_MS})
    assert ingest.import_history() == ingest.Imported(1, 1)
    write_chat(database_path, "a", make_prompt("g"), make_reply(-1), make_reply(2, 2))
    import_result = ingest.import_history()
    assert (import_result.bad_records, import_result.usage.total) == (1, 4)
    execute_sql(database_path, "DELETE FROM cursorDiskKV WHERE key LIKE 'composerData:%'")
    assert not ingest.verify(["cursor"]).ok


def test_transcript_timestamp_and_project_directory_are_resolved(home_directory):
    directory = home_directory / "my-app.v2" / "web"
    directory.mkdir(parents=True)
    text = "<timestamp>Sunday, Mar 1, 2026, 12:05 AM (UTC+5:30)</timestamp><user_query>Go</user_query>"
    lines = {"role": "user", "message": {"content": text}}, TURN_LINES[1], {"type": "turn_ended", "status": "aborted"}
    append_transcript(
        home_directory, "a.jsonl", *lines, project=str(directory).replace("/", "-").replace(".", "-").strip("-")
    )
    ingest.import_history()
    assert query_rows("SELECT cwd, first_at FROM sessions") == [(str(directory), 1_772_303_700_000)]
    assert query_rows("SELECT kind, text FROM notes ORDER BY 1") == [("interruption", ""), ("prompt", "Go")]


def test_plain_text_transcript_is_parsed(home_directory, cursor_adapter):
    path = append_transcript(home_directory, "a.txt")
    lines = "user:", "Look", "assistant:", "[Thinking] Hm", "[Tool call] Read", "  path: a.py", "[Tool result] Read"
    path.write_text("\r\n".join([*lines, "  x = 1", "Done."]), "utf-8-sig")
    events_by_type = {type(event).__name__: event for event in cursor_adapter.events(path)}
    assert [events_by_type[event_class].text.text() for event_class in ("Prompt", "Reasoning", "Reply")] == [
        "Look",
        "Hm",
        "Done.",
    ]
    assert (events_by_type["ToolCall"].input.value(), events_by_type["ToolResult"].output.text()) == (
        {"path": "a.py"},
        "x = 1",
    )


@pytest.mark.parametrize(
    ("platform", "app_data_path"),
    [("darwin", "Library/Application Support"), ("win32", "AppData/Roaming"), ("linux", ".config")],
)
@pytest.mark.parametrize(
    ("agent", "subpath"),
    [
        ("cursor", "Cursor/User/globalStorage"),
        ("vscode", "Code - Insiders/User/workspaceStorage"),
        ("cowork", "Claude/local-agent-mode-sessions"),
        ("cline", "VSCodium/User/globalStorage/saoudrizwan.claude-dev/tasks"),
    ],
)
def test_roots_include_platform_app_directory(home_directory, monkeypatch, platform, app_data_path, agent, subpath):
    adapter = adapters.get(agent)
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", platform)
        roots = adapter.roots()
    assert home_directory / app_data_path / subpath in roots
