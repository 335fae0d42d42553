import json
from datetime import timedelta

import pytest
from hypothesis import given, settings

from agentobs import ingest
from agentobs.adapters.droid import Droid, find_call_key

from support.copilot import get_expected_tokens
from support.droid import Session
from support.ledger import import_token_totals, query_column, query_rows
from support.timelines import describe_steps, list_edits
from support.transcripts import append_steps, assert_incremental_import_matches, read_files

TASK_CALL_ID = "toolu_aaaaaaaaaaaaaaaa"


@pytest.fixture
def history_files():
    session = Session("z").add_prompt("Rules", visibility="llm_only").add_prompt().add_tool_call("c0", is_error=True)
    session.add_tool_call("c0", "Edit", {"file_path": "a.py", "old_str": "a", "new_str": "b"})
    session.add_tool_call(TASK_CALL_ID, "Task")
    subagent = Session("child", callingSessionId="z", callingToolUseId=TASK_CALL_ID).add_prompt().add_tool_call("c0")
    fork = session.create_fork("a", 1).add_prompt().add_record("compaction_state", summaryKind="llm_summary")
    return read_files([session.write_files(1), subagent.write_files(2), fork.write_files(4)])


def test_totals_belong_to_root_session_and_exclude_copied_replies(history_files):
    assert import_token_totals() == get_expected_tokens(7)
    sql = "SELECT session, sum(input), sum(requests) FROM requests GROUP BY 1 ORDER BY 1"
    assert query_rows(sql) == [("droid:a", 4, 1), ("droid:z", 3, 4)]
    assert set(query_column("SELECT session FROM tool_calls")) == {"droid:z"}
    assert Droid().get_root_session("child") == "z"


def test_timeline_has_statuses_edits_and_subagent(history_files):
    assert describe_steps("z", kinds=["context", "prompt", "tool"]) == [
        *("context client message", "prompt", "tool Execute error", "tool Edit success", "tool Task success"),
        *(">prompt", ">tool Execute success"),
    ]
    assert list_edits("z") == [("edit", "a.py", 1, 1)]


def test_increase_is_attributed_to_day_and_model_of_new_replies(home_directory):
    session = Session().add_prompt().add_tool_call("c0")
    session.write_files(40_000)
    import_token_totals()
    custom_models = [{"displayName": "My Sonnet", "model": "claude-sonnet-4-6", "apiKey": "unread"}]
    (home_directory / ".factory/settings.json").write_text(json.dumps({"customModels": custom_models}))
    session.current_time += timedelta(days=2)
    session.add_tool_call("c1", model="custom:My-Sonnet-0").write_files(120_000)
    assert import_token_totals() == get_expected_tokens(120_000)
    assert query_column("SELECT sum(input) FROM requests GROUP BY at / 86400000 ORDER BY at") == [40_000, 80_000]
    sql = "SELECT model, sum(input) FROM requests GROUP BY 1 ORDER BY 1"
    assert query_rows(sql) == [("claude-sonnet-4-6", 80_000), ("gpt-5.2", 40_000)]


def test_settings_without_totals_are_reported(history_files):
    next(iter(history_files)).with_suffix(".settings.json").write_text('{"meter": 5}')
    assert "has no token counts" in str(ingest.find_format_problems())


def test_find_call_key_selects_unanswered_call_with_same_input():
    calls = [
        {"type": "tool_use", "id": f"c{index}", "name": "Execute", "input": {"n": index // 2}} for index in range(4)
    ]
    session = Session().add_message("assistant", *calls)
    reply_id = session.lines[-1]["id"]
    path = str(session.add_message("user", {"type": "tool_result", "tool_use_id": "c0"}).write_files(1))
    assert find_call_key(path, "Execute", {"n": 0}) == f"{reply_id}/c1"
    assert find_call_key(path, "Execute", {"n": 1}, {f"{reply_id}/c2"}) == f"{reply_id}/c3"
    assert find_call_key(path, "Read", {}) is None
    import_token_totals()
    assert f"droid:{reply_id}/c3" in query_column("SELECT key FROM tool_calls")


@settings(max_examples=8)
@given(steps=append_steps)
def test_incremental_import_matches_full_import_except_request_times(history_files, monkeypatch, steps):
    def dump_rows(location):
        tables = "sessions", "tool_calls", "notes"
        sql = "SELECT key, session, model, requests, input, output, cache_read, cache_write FROM requests ORDER BY key"
        rows_by_table = {table: query_rows(f"SELECT * FROM {table} ORDER BY key") for table in tables}
        return rows_by_table | {"requests": query_rows(sql)}

    assert_incremental_import_matches(Droid(), history_files, steps, monkeypatch, dump_rows)
