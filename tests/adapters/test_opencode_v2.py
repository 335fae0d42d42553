"""Tests of OpenCode 2's tables, and of Kilo, which keeps those of OpenCode 1."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentobs import analysis, ingest, reports
from agentobs.adapters.opencode import OpenCode

from support.copilot import get_expected_tokens
from support.ledger import import_token_totals, query_column, query_rows
from support.opencode import (
    Database,
    DatabaseV2,
    make_assistant_message,
    make_reply_v2,
    make_tool_content,
    make_tool_part,
    make_user_message,
)
from support.timelines import describe_steps, list_edits
from support.transcripts import assert_stepwise_import_matches

CALL_ID = "call_aaaaaaaaaaaaaaaa"
EDITED_FILES = [{"file": "a.py", "status": "added", "patch": "--- a.py\n+++ a.py\n@@ -0,0 +1 @@\n+a"}]
FIRST_REPLY = make_reply_v2(
    1,
    {"type": "text", "text": "On it"},
    make_tool_content(21, "call_0", metadata={"exit": 2}),
    make_tool_content(22, "call_1", "patch", metadata={"files": EDITED_FILES}),
    make_tool_content(23, CALL_ID, "subagent", metadata={"sessionID": "child"}),
)
HISTORY_STEPS = [
    ("add_session", "z", 0),
    ("add_message", "z", "z1", 10, "user", {"text": "Tidy up"}),
    ("add_message", "z", "z2", 20, "assistant", {"content": []}),
    ("add_to_totals", "z", 2),
    ("add_session", "child", 24, "z"),
    ("add_message", "child", "c1", 25, "assistant", make_reply_v2(4)),
    ("add_message", "z", "z2", 20, "assistant", FIRST_REPLY),
    ("add_session", "y", 100, None, "z"),
    ("add_message", "y", "y1", 10, "user", {"text": "Tidy up"}),
    ("add_message", "y", "y2", 20, "assistant", FIRST_REPLY),
    ("add_message", "y", "y3", 110, "compaction", {"status": "running"}),
    ("add_message", "y", "y3", 110, "compaction", make_reply_v2(8) | {"status": "completed", "summary": "Tidy"}),
]


@pytest.fixture
def data_directory(home_directory):
    return home_directory / ".local/share/opencode"


@pytest.fixture
def database(data_directory):
    database = DatabaseV2(data_directory)
    for method, *arguments in HISTORY_STEPS:
        getattr(database, method)(*arguments)
    return database


def test_messages_compactions_and_title_requests_are_counted_once(database):
    assert import_token_totals() == get_expected_tokens(15)
    assert query_rows("SELECT session, model, sum(input) FROM requests GROUP BY 1, 2 ORDER BY 1, 2") == [
        ("opencode:y", "gpt-5.2", 8),
        ("opencode:z", "", 2),
        ("opencode:z", "gpt-5.2", 5),
    ]
    assert (reports.usage().total.unpriced_models, OpenCode().get_root_session("child")) == ((), "z")


def test_timeline_has_statuses_edits_and_subagent(database):
    database.add_message("z", "z3", 40, "assistant", make_reply_v2(0) | {"error": {"type": "aborted"}})
    assert describe_steps("z")[1:] == [
        *("prompt", "request gpt-5.2", "reply", "tool shell error", "tool patch success", "tool subagent success"),
        *(">request gpt-5.2", "interruption"),
    ]
    assert list_edits("z") == [("create", "a.py", 1, 0)]
    assert analysis.inspect("z").timeline(failed=True).items[0].result_preview == "ok"


def test_reverted_message_does_not_become_title_usage(database):
    import_token_totals()
    database.execute_sql("DELETE FROM session_message WHERE id = 'z2'")
    database.add_message("z", "z3", 40, "assistant", make_reply_v2(16))
    assert import_token_totals() == get_expected_tokens(31)


def test_running_call_is_read_from_part_table(database):
    database.add_message("z", "z3", 40, "assistant", {"content": []})
    database.add_part("z3", make_tool_content(41, "call_bbbbbbbbbbbbbbbb", status="running"))
    import_token_totals()
    assert query_column("SELECT key FROM tool_calls WHERE status = 'pending'") == ["opencode:call_bbbbbbbbbbbbbbbb"]


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_upgrade_counts_migrated_messages_once(data_directory, is_imported_first):
    old_database = Database(data_directory)
    old_database.add_session("z", 0)
    old_reply = make_assistant_message(20, 1)
    old_reply["tokens"] |= {"output": 2}  # early versions include reasoning in the output, and it is copied unchanged
    old_database.add_message("z", "z2", old_reply)
    old_database.add_part("z", "z2", "p1", make_tool_part(21, "call_0"))
    if is_imported_first:
        import_token_totals()
    database = DatabaseV2(data_directory)
    database.add_session("z", 0)
    database.add_message("z", "z2", 20, "assistant", FIRST_REPLY | {"tokens": old_reply["tokens"]})
    database.add_message("z", "z3", 30, "assistant", make_reply_v2(2))
    assert (import_token_totals(), ingest.find_format_problems()) == (get_expected_tokens(3), ())
    assert describe_steps("z") == ["request gpt-5.2", "tool bash success", "request gpt-5.2"]


def test_database_imported_by_earlier_revision_is_read_again(database, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(OpenCode, "revision", 0)
        patch.setattr(OpenCode, "table_readers", ())
        assert ingest.import_history().requests == 0
    assert (import_token_totals(), ingest.find_format_problems()) == (get_expected_tokens(15), ())


def test_kilo_fork_copies_no_subagent_and_cost_excludes_subagents(home_directory):
    database = Database(home_directory / ".local/share/kilo", "kilo.db")
    for session, created_ms, cost_usd in (("z", 0, 0.25), ("a", 100, 0)):
        child = f"{session}-child"
        database.add_session(session, created_ms)
        database.add_session(child, created_ms + 5, session)
        database.add_message(child, f"{child}1", make_user_message(10))
        database.add_part(child, f"{child}1", f"{child}1a", {"type": "text", "text": "Look"})
        for owner, scale, message_cost_usd in ((child, 1, cost_usd), (session, 2, 2 * cost_usd)):
            message = make_assistant_message(10 + scale, scale, modelID="in-house", cost=message_cost_usd)
            database.add_message(owner, f"{owner}2", message)
            database.add_part(owner, f"{owner}2", f"{owner}2a", {"type": "step-finish", "cost": cost_usd})
    assert import_token_totals() == get_expected_tokens(3)
    assert query_rows("SELECT session, sum(reported_nanousd) FROM requests GROUP BY 1") == [("kilo:z", 5 * 10**8)]
    assert query_column("SELECT session FROM notes") == ["kilo:z"]


@settings(max_examples=8)
@given(import_indexes=st.sets(st.integers(0, len(HISTORY_STEPS))))
def test_incremental_import_matches_full_import(tmp_path_factory, monkeypatch, import_indexes):
    monkeypatch.setenv("XDG_DATA_HOME", str(directory := tmp_path_factory.mktemp("split")))
    database = DatabaseV2(directory / "opencode")
    assert_stepwise_import_matches(OpenCode(), database, HISTORY_STEPS, import_indexes, directory)
