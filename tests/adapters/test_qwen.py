import shutil

import pytest
from hypothesis import given, settings

from agentobs import analysis, ingest
from agentobs.adapters.qwen import QwenCode

from support.ledger import import_token_totals, query_column, query_rows
from support.qwen import Chat
from support.timelines import describe_steps, list_edits
from support.transcripts import append_steps, assert_incremental_import_matches, read_files

AGENT_CALL_ID = "call_aaaaaaaaaaaaaaaa"


def get_expected_tokens(scale):
    return scale, 2 * scale, 10 * scale, 0


def make_chat():
    chat = Chat().add_prompt().add_usage(1).add_tool_call("call_0", status="error").add_usage(2)
    chat.add_tool_call(AGENT_CALL_ID, "tool_call", {"name": "agent", "arguments": {"prompt": "Look"}})
    chat.add_prompt("Look", thread="scout").add_usage(4, "scout")
    return chat.add_tool_call("call_0", "read_file", thread="scout")


def test_run_totals_add_only_requests_without_telemetry():
    chat = make_chat()
    chat.write_files()
    assert import_token_totals() == get_expected_tokens(7)
    chat.finish_run(7 + 8, request_count=4)
    chat.add_prompt().add_usage(16).finish_run(16, request_count=1)
    chat.create_fork("q2", 10_000).add_prompt().add_usage(32).finish_run(32 + 64, request_count=3)
    assert import_token_totals() == get_expected_tokens(127)
    sql = "SELECT session, sum(input), sum(requests) FROM requests GROUP BY 1 ORDER BY 1"
    assert query_rows(sql) == [("qwen:q1", 31, 5), ("qwen:q2", 96, 3)]
    assert query_column("SELECT parent FROM sessions ORDER BY key") == [None, "qwen:q1"]


def test_cumulative_totals_and_inline_telemetry_are_counted_once():
    chat = Chat().add_prompt().add_usage(1, suffix=".jsonl")
    chat.finish_run(1 + 2, request_count=2, runScoped=False)
    chat.add_usage(4, suffix=".jsonl").finish_run(1 + 2 + 4, request_count=3, runScoped=False)
    assert import_token_totals() == get_expected_tokens(7)


def test_rewritten_totals_do_not_recount_deleted_chat():
    chat = make_chat()
    totals_path = chat.finish_run(7, request_count=3)
    import_token_totals()
    chat.finish_run(7, request_count=3, runScoped=False, transcriptRebuild=True)
    shutil.rmtree(chat.project_directory)
    totals_path.write_bytes(b"\n" + totals_path.read_bytes())
    assert import_token_totals() == get_expected_tokens(7)


def test_timeline_nests_subagent_and_names_deferred_tool():
    chat = make_chat()
    result_display = {"filePath": "a.py", "fileDiff": "@@ -1 +1,2 @@\n-a\n+b\n+c", "originalContent": "a"}
    chat.add_tool_call("call_0", "edit", status="success", resultDisplay=result_display)
    chat.add_tool_call("call_0", status="cancelled").add_record("system", subtype="chat_compression").write_files()
    chat.write_sidecar("subagents/q1/agent-scout.meta.json", toolUseId=AGENT_CALL_ID)
    chat.write_sidecar("chats/q1.title.json", displayName="Sorting")
    assert describe_steps("q1") == [
        *("prompt", "request qwen3-max", "tool run_shell_command error", "request qwen3-max", "tool agent success"),
        *(">prompt", ">request qwen3-max", ">tool read_file success"),
        *("tool edit success", "tool run_shell_command declined", "compaction"),
    ]
    assert (analysis.inspect("q1").header.title, list_edits("q1")) == ("Sorting", [("edit", "a.py", 2, 1)])
    assert f"qwen:{AGENT_CALL_ID}" in query_column("SELECT key FROM tool_calls")
    assert not ingest.find_format_problems()


@pytest.fixture
def history_files():
    chat = make_chat()
    fork = chat.create_fork("q2", 10_000).add_prompt().add_usage(8)
    return read_files([*chat.write_files(), *fork.write_files()])


@settings(max_examples=8)
@given(steps=append_steps)
def test_incremental_import_matches_full_import(history_files, monkeypatch, steps):
    assert_incremental_import_matches(QwenCode(), history_files, steps, monkeypatch)
