import os
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentobs import adapters, events, ingest
from agentobs.adapters import sources_file
from agentobs.adapters.base import Cursor
from agentobs.adapters.opencode import OpenCode, get_call_key

from support.copilot import get_expected_tokens
from support.ledger import import_token_totals, query_column, query_rows
from support.opencode import (
    Database,
    FileStorage,
    LegacyFileStorage,
    make_assistant_message,
    make_tool_part,
    make_user_message,
)
from support.transcripts import assert_stepwise_import_matches

CALL_ID = "call_aaaaaaaaaaaaaaaa"
parametrize_layouts = pytest.mark.parametrize("layout", [Database, FileStorage, LegacyFileStorage])


def make_first_turn(session):
    return [
        ("add_message", session, f"{session}1", make_user_message(10)),
        ("add_part", session, f"{session}1", f"{session}1a", {"type": "text", "text": "Tidy up"}),
        ("add_message", session, f"{session}2", make_assistant_message(20, 0)),
        *(
            ("add_part", session, f"{session}2", f"{session}2a", make_tool_part(21, CALL_ID, status))
            for status in ("pending", "running", "completed")
        ),
        ("add_part", session, f"{session}2", f"{session}2b", make_tool_part(22, "call_0")),
        ("add_message", session, f"{session}2", make_assistant_message(20, 1)),
    ]


HISTORY_STEPS = [
    ("add_session", "z", 0, None, "New session - today"),
    *make_first_turn("z"),
    ("add_session", "z", 0, None, "Tidying"),
    ("add_session", "child", 30, "z"),
    ("add_session", "grandchild", 31, "child"),
    ("add_message", "grandchild", "g1", make_assistant_message(32, 2)),
    ("add_session", "y", 100),
    *make_first_turn("y"),
    ("add_message", "y", "y3", make_assistant_message(110, 4)),
    ("add_part", "y", "y3", "y3a", make_tool_part(111, "call_0")),
    ("add_session", "x", 200),
    *make_first_turn("x"),
    ("add_message", "x", "x3", make_assistant_message(110, 4)),
    ("add_message", "x", "x4", make_assistant_message(210, 8)),
]


@pytest.fixture
def data_directory(home_directory):
    return home_directory / ".local/share/opencode"


def write_history(store, steps=HISTORY_STEPS):
    for method, *arguments in steps:
        getattr(store, method)(*arguments)
    return store


@parametrize_layouts
def test_forks_are_deduplicated_and_subagents_join_root_session(data_directory, layout):
    write_history(layout(data_directory))
    assert import_token_totals(OpenCode()) == get_expected_tokens(15)
    input_by_session = query_rows("SELECT session, sum(input) FROM requests GROUP BY 1 ORDER BY 1")
    assert input_by_session == [("opencode:x", 8), ("opencode:y", 4), ("opencode:z", 3)]
    assert query_column("SELECT title FROM sessions ORDER BY key") == ["Work", "Work", "Tidying"]
    assert query_column("SELECT status FROM tool_calls") == ["success"] * 3
    assert f"opencode:{get_call_key(CALL_ID)}" in query_column("SELECT key FROM tool_calls")
    assert query_column("SELECT session FROM notes") == ["opencode:z"]
    requests = [event for event in OpenCode().session_events("z") if isinstance(event, events.Request)]
    assert sorted((event.thread, event.usage.input) for event in requests) == [("", 1), ("grandchild", 2)]


def test_legacy_files_and_multiple_databases_are_deduplicated(data_directory, home_directory, monkeypatch):
    monkeypatch.setenv("OPENCODE_DB", str(home_directory / "elsewhere/main.sqlite"))
    write_history(FileStorage(data_directory))
    write_history(Database(data_directory, "opencode-beta.db"))
    write_history(Database(home_directory / "elsewhere", "main.sqlite")).add_message(
        "x", "x5", make_assistant_message(220, 16)
    )
    assert import_token_totals(OpenCode()) == get_expected_tokens(31)
    assert OpenCode().get_root_session("grandchild") == "z"


@parametrize_layouts
def test_extra_root_is_read_in_every_layout(home_directory, layout):
    write_history(layout(home_directory / "backup"))
    sources_file.get_sources_path().parent.mkdir(parents=True, exist_ok=True)
    sources_file.get_sources_path().write_text('{"sources": [{"id": "opencode", "roots": ["~/backup"]}]}')
    assert import_token_totals(adapter := adapters.get("opencode")) == get_expected_tokens(15)
    assert any(isinstance(event, events.Request) for event in adapter.session_events("z"))


@pytest.mark.parametrize(("total_tokens", "output_tokens"), [(130, 30), (140, 40), (None, 30)])
def test_total_determines_whether_output_includes_reasoning(data_directory, total_tokens, output_tokens):
    token_counts = {"total": total_tokens, "input": 100, "output": 30, "reasoning": 10}
    write_history(Database(data_directory), HISTORY_STEPS[:1]).add_message(
        "z", "m", make_assistant_message(1, 1, tokens=token_counts)
    )
    assert import_token_totals(OpenCode()) == (100, output_tokens, 0, 0)


def test_message_with_reused_rowid_is_read(data_directory):
    store = write_history(Database(data_directory))
    import_token_totals(OpenCode())
    store.execute_sql("DELETE FROM message WHERE id = 'x4'")
    store.add_message("x", "x5", make_assistant_message(220, 16))
    assert import_token_totals(OpenCode()) == get_expected_tokens(31)


def test_detailed_read_yields_all_event_types(data_directory):
    store = write_history(Database(data_directory), HISTORY_STEPS[:1])
    api_error = {"name": "APIError", "data": {"message": "Bad", "responseHeaders": {"set-cookie": "x"}}}
    store.add_message("z", "m", make_assistant_message(1, 1, error=api_error, cost=0.25))
    parts = [
        {"type": "reasoning", "text": "Hm"},
        {"type": "text", "text": "Done"},
        {"type": "compaction"},
        {"type": "novel"},
        {"type": 7},
        make_tool_part(2, "1", metadata={"exit": 2}),
        make_tool_part(3, "2", "error", error="The user rejected permission to use this specific tool call."),
        make_tool_part(4, "3", name="edit", input={"filePath": "a.py"}, metadata={"diff": "-a\n+b"}),
        make_tool_part(5, "4", name="task", metadata={"sessionId": "child"}),
    ]
    for index, part in enumerate(parts):
        store.add_part("z", "m", str(index), part)
    parsed_events = list(OpenCode().session_events("z"))
    events_by_type = {type(event).__name__: event for event in parsed_events}
    assert {"Reasoning", "Reply", "Compaction", "Other", "BadRecord"} <= events_by_type.keys()
    assert [event.status for event in parsed_events if isinstance(event, events.ToolResult)] == [
        "error",
        "declined",
        "success",
        "success",
    ]
    assert (events_by_type["FileEdit"].diff.text(), events_by_type["Subagent"].thread) == ("-a\n+b", "child")
    assert (events_by_type["Failure"].text.text(), str(events_by_type["Request"].reported_usd)) == ("Bad", "0.25")


def test_read_stops_at_limit_and_resumes_with_new_rows(data_directory):
    store, cursor, keys, read_count = write_history(Database(data_directory)), Cursor(more=True), set(), 0

    def read_requests():
        parsed_events = OpenCode().read(str(store.path), cursor, detail=False, limit=1000)
        return [event for event in parsed_events if isinstance(event, events.Request)]

    while cursor.more:
        keys, read_count = keys | {event.key for event in read_requests()}, read_count + 1
    assert (len(keys), read_count > 3) == (4, True)
    store.add_message("x", "x5", make_assistant_message(220, 16))
    assert [event.usage.input for event in read_requests()] == [16]


def test_locked_database_is_reported_and_imported_rows_kept(data_directory, monkeypatch):
    monkeypatch.setattr("agentobs.adapters.sqlite._BUSY_TIMEOUT_SECONDS", 0.01)
    store = write_history(Database(data_directory))
    import_token_totals(OpenCode())
    store.add_message("x", "x5", make_assistant_message(220, 16))
    with closing(sqlite3.connect(store.path, isolation_level=None)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        writer.execute("DELETE FROM part")
        assert "locked" in ingest.import_history([OpenCode()]).problems[0].what
        assert import_token_totals(OpenCode()) == get_expected_tokens(15)
    assert import_token_totals(OpenCode()) == get_expected_tokens(31)


@parametrize_layouts
@settings(max_examples=8)
@given(import_indexes=st.sets(st.integers(0, len(HISTORY_STEPS))))
def test_incremental_import_matches_full_import(tmp_path_factory, monkeypatch, layout, import_indexes):
    directory = tmp_path_factory.mktemp("split")
    monkeypatch.setenv("XDG_DATA_HOME", str(directory))
    assert_stepwise_import_matches(OpenCode(), layout(directory / "opencode"), HISTORY_STEPS, import_indexes, directory)


def test_scan_of_inactive_legacy_session_opens_no_message(data_directory, monkeypatch):
    store = write_history(FileStorage(data_directory))
    for directory in (data_directory / "storage/message").iterdir():
        os.utime(directory, (1, 1))
    assert import_token_totals(OpenCode()) == get_expected_tokens(15)
    with monkeypatch.context() as patch:
        patch.delattr("agentobs.adapters.opencode.storage._list_part_files")
        result = ingest.import_history([OpenCode()])
    assert (result.files_found, result.files_read) == (9, 0)
    store.add_message("x", "x5", make_assistant_message(220, 16))
    assert import_token_totals(OpenCode()) == get_expected_tokens(31)
