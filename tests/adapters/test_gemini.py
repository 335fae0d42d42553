import hashlib
import json

import pytest
from hypothesis import given, settings

from agentobs import events, ingest
from agentobs.adapters.gemini import GeminiCli, find_call_key

from support.gemini import Chat, make_tool_call
from support.ledger import import_token_totals, query_column, query_rows
from support.transcripts import append_steps, assert_incremental_import_matches, filter_events, read_files

GEMINI = GeminiCli()


def test_token_classes_are_disjoint_and_rewritten_reply_deduplicated():
    Chat().add_prompt().add_reply(
        900, 600, 20, thoughts=30, tool=5, calls=[make_tool_call(), make_tool_call()]
    ).write_file()
    assert import_token_totals(GEMINI) == (305, 50, 600, 0)
    assert query_column("SELECT status FROM tool_calls") == ["success"] * 2


def test_compaction_preserves_usage_without_duplicate_prompts():
    Chat().add_prompt("a").add_reply(100, 0, 1, calls=[make_tool_call()]).add_prompt("b").compact_history().add_prompt(
        "c"
    ).add_reply(10, 0, 2).write_file()
    assert import_token_totals(GEMINI) == (110, 3, 0, 0)
    assert query_column("SELECT text FROM notes WHERE kind = 'prompt' ORDER BY at") == ["a", "b", "c"]
    assert query_column("SELECT count(*) FROM notes WHERE kind = 'compaction'") == [1]


def test_copied_and_migrated_chats_are_attributed_to_original():
    original = Chat().add_prompt().add_reply(100, 0, 1, calls=[make_tool_call()])
    original.write_document()
    copy = original.create_copy(10).add_prompt().add_reply(10, 0, 20)
    for chat in (copy.create_copy(20), copy, original.add_reply(1, 0, 2)):
        chat.write_file()
    assert import_token_totals(GEMINI) == (111, 23, 0, 0)
    assert dict(query_rows("SELECT substr(session, 8), sum(output) FROM requests GROUP BY 1")) == {
        original.id: 3,
        copy.id: 20,
    }
    assert query_column("SELECT count(*) FROM tool_calls") == [1]


def test_subagent_calls_with_same_id_stay_distinct():
    parent_chat, shared_call = Chat().add_prompt().add_reply(100, 0, 1), make_tool_call()
    first_child, second_child = (
        Chat(1, parent_chat).add_prompt().add_reply(10, 0, 2, calls=[shared_call]) for _ in range(2)
    )
    paths = [
        str(chat.write_file().resolve())
        for chat in (parent_chat, first_child, second_child, Chat(2, first_child).add_reply(1, 0, 4))
    ]
    assert import_token_totals(GEMINI) == (121, 9, 0, 0)
    assert query_column("SELECT key FROM sessions") == [f"gemini:{parent_chat.id}"]
    assert sorted(query_column("SELECT thread FROM tool_calls")) == sorted([first_child.id, second_child.id])
    for transcript in (paths[0], None):
        assert sorted(GEMINI.session_sources(parent_chat.id, transcript)) == sorted(paths)


@pytest.mark.parametrize(
    ("recorded_status", "response", "expected_status"),
    [
        ("success", {"output": "Output: no\nExit Code: 2\nProcess Group PGID: 7\n</untrusted_context>"}, "error"),
        ("success", {"output": "Output: x\nError: (none)\nExit Code: 0\nSignal: (none)"}, "success"),
        ("success", {"output": "Output: log\nExit Code: 2\nmore of the log\nProcess Group PGID: 7"}, "success"),
        ("error", {"error": "Tool execution blocked: no"}, "blocked"),
        ("error", {"error": "Not found"}, "error"),
        ("cancelled", {"error": "User denied"}, "declined"),
        ("scheduled", None, "pending"),
    ],
)
def test_tool_status_is_parsed_from_response(recorded_status, response, expected_status):
    Chat().add_reply(1, 0, 1, calls=[make_tool_call(status=recorded_status, response=response)]).write_file()
    import_token_totals(GEMINI)
    assert query_column("SELECT status FROM tool_calls") == [expected_status]


def test_detailed_read_yields_all_event_types():
    edit = make_tool_call("replace", resultDisplay={"fileDiff": "-a\n+b", "filePath": "/app/a.py", "isNewFile": False})
    chat = Chat().add_prompt("<session_context>x").add_prompt("Hi")
    chat.add_reply(1, 0, 1, thoughts=1, calls=[edit, make_tool_call("invoke_agent", agentId="child")])
    chat.add_message("user", [{"functionResponse": {"id": "x"}}]).add_message("error", "Quota").add_message(
        "info", "Request cancelled."
    )
    chat.lines += [{"$set": {"summary": "A title"}}, {"$rewindTo": "x"}, {"type": "novelty", "tokens": 3}]
    parsed_events = list(GEMINI.events(chat.write_file()))
    assert [
        (type(event).__name__, event.text.text()) for event in parsed_events if isinstance(event, events.Message)
    ] == [
        ("Context", "<session_context>x"),
        ("Prompt", "Hi"),
        ("Reasoning", "Plan: Look."),
        ("Reply", "Done."),
        ("Failure", "Quota"),
        ("Interruption", "Request cancelled."),
    ]
    [file_edit] = filter_events(parsed_events, events.FileEdit)
    assert (file_edit.path, file_edit.action, file_edit.diff.text()) == ("/app/a.py", "edit", "-a\n+b")
    assert [subagent.thread for subagent in filter_events(parsed_events, events.Subagent)] == ["child"]
    assert [event.type for event in filter_events(parsed_events, events.Other)] == ["rewind", "novelty"]
    assert filter_events(parsed_events, events.SessionInfo)[-1].title == "A title"


def test_reply_without_counts_is_unrecorded():
    Chat().add_message("gemini", "Hello", model="gemini-2.5-pro").write_file()
    assert import_token_totals(GEMINI) == (None,) * 4


def test_project_is_resolved_from_marker_or_hash(home_directory, monkeypatch):
    (Chat().write_file().parent.parent / ".project_root").write_text("/work/app\n")
    project_hash = hashlib.sha256(b"/work/old").hexdigest()
    Chat(1).write_document(project_hash, projectHash=project_hash)
    (home_directory / ".gemini" / "projects.json").write_text(json.dumps({"projects": {"/work/old": "old"}}))
    (home_directory / ".gemini" / "tmp" / "app" / "logs.json").write_text("[]")
    (home_directory / ".gemini").rename(home_directory / "project" / ".gemini")
    monkeypatch.setenv("GEMINI_CLI_HOME", str(home_directory / "project"))
    assert not ingest.import_history([GEMINI]).problems
    assert query_column("SELECT cwd FROM sessions ORDER BY first_at") == ["/work/app", "/work/old"]


def test_rewritten_document_skips_only_invalid_message():
    chat = Chat().add_reply(100, 0, 1)
    chat.write_document()
    assert import_token_totals(GEMINI) == (100, 1, 0, 0)
    path = chat.add_reply("many", 0, 1).add_reply(10, 0, 2, text="half \ud83d").write_document()
    assert [import_error.place for import_error in ingest.import_history([GEMINI]).problems] == ["message 2"]
    path.unlink()
    assert import_token_totals(GEMINI) == (110, 3, 0, 0)


def test_find_call_key_matches_scheduled_call():
    parent_chat = Chat().add_reply(
        1, 0, 1, calls=[make_tool_call(), make_tool_call(), make_tool_call(args={"command": "ls"})]
    )
    child = Chat(1, parent_chat).add_reply(1, 0, 1, calls=[make_tool_call("read_file", {"file_path": "a"})])
    for chat in (parent_chat, child):
        del chat.lines[-1]
        chat.write_file()
    transcript, keys = str(parent_chat.get_path()), []
    assert find_call_key(parent_chat.id, transcript, "run_shell_command", {"command": "other"}) is None
    for command in ("ls", "make", "make"):
        keys.append(find_call_key(parent_chat.id, transcript, "run_shell_command", {"command": command}, keys))
    keys.append(find_call_key(parent_chat.id, transcript, "read_file", {"file_path": "a"}))
    import_token_totals(GEMINI)
    assert sorted(keys) == query_column("SELECT substr(key, 8) FROM tool_calls ORDER BY 1")
    assert "ls" in query_column("SELECT input FROM tool_calls WHERE key = ?", f"gemini:{keys[0]}")[0]


@pytest.fixture
def history_files():
    parent_chat = (
        Chat()
        .add_prompt()
        .add_reply(100, 50, 1, calls=[make_tool_call(), make_tool_call(status="error")])
        .add_prompt("b")
    )
    early_copy = parent_chat.create_copy(5).add_prompt("c").add_reply(7, 0, 7)
    parent_chat.compact_history().add_reply(10, 0, 2)
    chats = (
        parent_chat,
        early_copy,
        parent_chat.create_copy(10).add_prompt("d").add_reply(3, 0, 3),
        Chat(1, parent_chat).add_prompt().add_reply(5, 0, 5, calls=[make_tool_call()]),
    )
    return read_files(chat.write_file() for chat in chats)


@settings(max_examples=20)
@given(append_steps)
def test_incremental_import_matches_full_import(history_files, monkeypatch, steps):
    assert_incremental_import_matches(GEMINI, history_files, steps, monkeypatch)
