import json
from decimal import Decimal

import pytest
from hypothesis import given, settings

from agentobs import events, ingest, reports
from agentobs.adapters.pi import Pi, make_call_key

from support.ledger import import_token_totals, query_column, query_rows
from support.pi import Session, make_usage
from support.transcripts import append_steps, assert_incremental_import_matches, filter_events, read_files, write_jsonl

PI = Pi()


def test_cache_writes_include_one_hour_writes():
    Session().add_reply(make_usage(10, 5, 100, 50, cacheWrite1h=20, reasoning=3)).write_file()
    assert import_token_totals(PI) == (10, 5, 100, 50)
    assert query_rows("SELECT cache_write, cache_write_1h FROM requests") == [(30, 20)]


@pytest.mark.parametrize("is_original_deleted", [False, True])
def test_nested_forks_are_deduplicated(is_original_deleted):
    original = (
        Session().add_prompt().add_tool_call(make_usage(1, 1), id="call_0").add_tool_call(make_usage(2, 2), id="call_0")
    )
    fork = original.create_fork(10).add_tool_call(make_usage(10, 10), id="call_0")
    nested_fork = fork.create_fork(20).add_reply(make_usage(100, 100))
    for session in (nested_fork, fork) if is_original_deleted else (nested_fork, fork, original):
        session.write_file()
    assert import_token_totals(PI) == (113, 113, 0, 0)
    expected_output = {fork.id: 13} if is_original_deleted else {original.id: 3, fork.id: 10}
    assert dict(query_rows("SELECT substr(session, 4), sum(output) FROM requests GROUP BY 1")) == expected_output | {
        nested_fork.id: 100
    }
    assert query_column("SELECT status FROM tool_calls") == ["success"] * 3
    assert query_column("SELECT parent FROM sessions WHERE key = ?", f"pi:{nested_fork.id}") == [f"pi:{fork.id}"]


def test_non_reply_usage_is_counted_and_sums_are_untiered():
    session = (
        Session().add_reply(make_usage(1, 1), model="gpt-5.5").add_entry("compaction", summary="a", tokensBefore=999)
    )
    session.add_entry("compaction", summary="b", usage=make_usage(300_000, 2)).add_entry(
        "usage", model="other", usage=make_usage(0, 0, 7)
    )
    session.write_file()
    assert import_token_totals(PI) == (300_001, 3, 7, 0)
    assert query_rows("SELECT model, band FROM requests ORDER BY at") == [("gpt-5.5", 0), ("gpt-5.5", -1), ("other", 0)]


def test_tool_usage_without_model_uses_reported_cost():
    Session().add_message("toolResult", [], toolCallId="c", usage=make_usage(5, 5, cost={"total": 0.25})).write_file()
    assert import_token_totals(PI) == (5, 5, 0, 0)
    assert reports.usage(sync=False).total.cost_usd == Decimal("0.25")


def test_nested_subagents_are_deduplicated_across_files():
    grandchild = Session(2).add_prompt("Deep").add_reply(make_usage(100, 100))
    child = Session(1).add_tool_call(
        make_usage(10, 10), details={"results": [{"agent": "b", "messages": grandchild.get_messages()}]}
    )
    subagent_run = {"agent": "a", "messages": child.get_messages(), "usage": make_usage(10, 10, cost=0.1)}
    parent = Session().add_tool_call(
        make_usage(1, 1), "subagent", details={"results": [subagent_run]}, usage=make_usage(10, 10)
    )
    path = parent.write_file()
    assert import_token_totals(PI) == (111, 111, 0, 0)
    child_path = write_jsonl(path.with_suffix("") / "run" / "run-0" / "session.jsonl", child.lines)
    write_jsonl(
        path.with_suffix("") / "subagent-artifacts" / "a_transcript.jsonl", Session(5).add_reply(make_usage(9, 9)).lines
    )
    assert import_token_totals(PI) == (111, 111, 0, 0)
    assert query_column("SELECT key FROM sessions") == [f"pi:{parent.id}"]
    assert query_column("SELECT count(*) FROM tool_calls") == [2]
    assert list(PI.session_sources(parent.id, str(path))) == [str(path.resolve()), str(child_path.resolve())]


def test_failed_and_aborted_requests_set_quality_and_notes():
    session = Session().add_reply(make_usage(0, 0), [], stopReason="error", errorMessage="529")
    session.add_reply(make_usage(9, 1), stopReason="aborted").add_reply(make_usage(0, 0)).write_file()
    import_token_totals(PI)
    assert query_column("SELECT quality FROM requests ORDER BY at") == ["floor", "unrecorded"]
    assert query_rows("SELECT kind, text FROM notes ORDER BY at") == [("failure", "529"), ("interruption", "")]


def test_detailed_read_yields_all_event_types():
    session = Session().add_message("system", "", sections={"rules": "Be brief"}).add_prompt("Hi")
    session.add_reply(make_usage(1, 1), [{"type": "thinking", "thinking": "Hmm"}, {"type": "text", "text": "Sure"}])
    session.add_tool_call(make_usage(1, 2), "write", {"path": "a.py", "content": "x\n"})
    session.add_tool_call(make_usage(1, 3), "edit", {"path": "b.py"}, details={"diff": "- 9 old\n+ 9 new"})
    session.add_tool_call(make_usage(1, 4), "edit", {"path": "c.py"}, isError=True, details={"results": 3})
    session.add_entry("session_info", name="A title").add_entry("novelty", usage=3)
    parsed_events = list(PI.events(session.write_file()))
    assert [
        (type(event).__name__, event.text.text()) for event in parsed_events if isinstance(event, events.Message)
    ] == [
        ("Context", "Be brief"),
        ("Prompt", "Hi"),
        ("Reasoning", "Hmm"),
        ("Reply", "Sure"),
    ]
    edits = [(edit.path, edit.diff.text()) for edit in filter_events(parsed_events, events.FileEdit)]
    assert edits == [("a.py", "+x"), ("b.py", "-old\n+new")]
    assert [result.status for result in filter_events(parsed_events, events.ToolResult)] == [
        "success",
        "success",
        "error",
    ]
    assert filter_events(parsed_events, events.SessionInfo)[-1].title == "A title"
    assert [event.type for event in filter_events(parsed_events, events.Other)] == ["novelty"]


def test_hook_call_keys_match_imported_keys():
    call_id = "call_0123456789abcdef|fc_0123456789abcdef"
    nested_calls = {"calls": [{"id": f"{call_id}/1", "name": "read", "status": "error"}]}
    session = (
        Session()
        .add_tool_call(make_usage(1, 1), id=call_id, nestedCalls=nested_calls)
        .add_tool_call(make_usage(1, 1), id="functions.bash:0")
    )
    session.write_file()
    import_token_totals(PI)
    keys = {
        make_call_key(call_id),
        make_call_key(f"{call_id}/1"),
        make_call_key("functions.bash:0", session.get_messages()[2]["timestamp"]),
    }
    assert set(query_column("SELECT substr(key, 4) FROM tool_calls")) == keys


@pytest.mark.parametrize("setting_source", ["PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR", "settings"])
def test_custom_session_directory_is_read(home_directory, monkeypatch, setting_source):
    Session().add_reply(make_usage(1, 2)).write_file(home_directory / "moved" / "sessions")
    if setting_source == "settings":
        (home_directory / ".pi" / "agent").mkdir(parents=True)
        (home_directory / ".pi" / "agent" / "settings.json").write_text(json.dumps({"sessionDir": "~/moved"}))
    else:
        monkeypatch.setenv(setting_source, str(home_directory / "moved"))
    assert import_token_totals(PI) == (1, 2, 0, 0)


def test_invalid_count_is_reported_and_skipped():
    Session().add_reply(make_usage(-1, 1)).add_reply(make_usage(1, 2)).write_file()
    assert [import_error.place for import_error in ingest.import_history([PI]).problems] == ["line 2"]
    assert import_token_totals(PI) == (1, 2, 0, 0)


@pytest.fixture
def history_files():
    subagent_run = {"agent": "a", "messages": Session(1).add_prompt().add_tool_call(make_usage(5, 5)).get_messages()}
    original = Session().add_prompt().add_tool_call(make_usage(1, 1), id="call_0", details={"results": [subagent_run]})
    fork = (
        original.add_entry("compaction", summary="m", usage=make_usage(7, 7))
        .create_fork(10)
        .add_prompt("b")
        .add_tool_call(make_usage(2, 2), isError=True)
    )
    return read_files(
        session.write_file() for session in (original, fork, fork.create_fork(20).add_reply(make_usage(3, 3)))
    )


@settings(max_examples=20)
@given(append_steps)
def test_incremental_import_matches_full_import(history_files, monkeypatch, steps):
    assert_incremental_import_matches(PI, history_files, steps, monkeypatch)
