import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentobs import events, ingest
from agentobs.adapters.base import Cursor
from agentobs.adapters.copilot import CopilotCli, get_call_key
from agentobs.store.location import Location

from support.copilot import (
    MODEL,
    append_log,
    get_expected_tokens,
    insert_usage_row,
    make_line,
    make_reply,
    make_shutdown,
    make_start,
    make_token_counts,
    make_tool_call,
    make_usage_record,
)
from support.ledger import dump_ledger, import_token_totals, query_column, query_rows

FIRST_CALL_ID, SECOND_CALL_ID = "toolu_aaaaaaaaaaaaaaaa", "toolu_bbbbbbbbbbbbbbbb"
ORIGINAL_LINES = [
    make_line(1, "user.message", content="Tidy up"),
    make_usage_record(2, 1),
    make_tool_call(3, FIRST_CALL_ID),
    make_usage_record(5, 2, "helper"),
    make_tool_call(6, "call_0", "helper"),
    make_line(
        8,
        "session.compaction_complete",
        success=True,
        compactionTokensUsed={"model": MODEL, "duration": 900, **make_token_counts(4)},
    ),
]
FORKED_LINES = [
    *ORIGINAL_LINES,
    make_line(21, "session.resume"),
    make_usage_record(22, 8),
    make_tool_call(23, "call_0", "helper"),
    make_shutdown(25, 11),
]
LINES_BY_SESSION = {
    "z-first": [make_start(0, "z-first"), *ORIGINAL_LINES, make_shutdown(40, 3)],
    "y-fork": [make_start(20, "y-fork"), *FORKED_LINES],
    "x-fork": [
        make_start(30, "x-fork"),
        *FORKED_LINES,
        make_line(31, "session.resume"),
        make_usage_record(32, 16),
        make_shutdown(33, 27),
    ],
    "old": [
        make_start(50, "old"),
        make_reply(51, 32),
        make_shutdown(52, 32),
        make_line(53, "session.resume"),
        make_reply(54, 64),
    ],
}


@pytest.fixture
def copilot_home(home_directory):
    return home_directory / ".copilot"


def build_resume_record(offset_seconds):
    return make_line(offset_seconds, "session.resume")


def test_nested_fork_usage_is_attributed_to_original_session(copilot_home):
    for session in ("x-fork", "y-fork", "z-first"):
        append_log(copilot_home, session, *LINES_BY_SESSION[session])
    assert import_token_totals(CopilotCli()) == get_expected_tokens(31)
    input_by_session = query_rows("SELECT session, sum(input) FROM requests GROUP BY 1 ORDER BY 1")
    assert input_by_session == [("copilot:x-fork", 16), ("copilot:y-fork", 8), ("copilot:z-first", 7)]
    assert query_column("SELECT status FROM tool_calls WHERE name = 'bash'") == ["success"] * 3
    assert f"copilot:{get_call_key(FIRST_CALL_ID)}" in query_column("SELECT key FROM tool_calls")


def test_fork_retains_usage_of_deleted_original(copilot_home):
    append_log(copilot_home, "y-fork", *LINES_BY_SESSION["y-fork"])
    assert import_token_totals(CopilotCli()) == get_expected_tokens(15)


def test_database_rows_are_deduplicated_against_log(copilot_home):
    append_log(copilot_home, "z-first", *LINES_BY_SESSION["z-first"])
    for row in [("z-first", 2.001, 1), ("z-first", 5, 2, "helper"), ("z-first", 8, 4), ("deleted", 90, 8)]:
        insert_usage_row(copilot_home, *row)
    assert import_token_totals(CopilotCli()) == get_expected_tokens(15)
    assert sum(isinstance(event, events.Request) for event in CopilotCli().session_events("z-first")) == 3


def test_database_rows_replace_totals_of_covered_runs(copilot_home):
    runs = [make_reply(1, 1), make_shutdown(2, 1), build_resume_record(100), make_reply(101, 2), make_shutdown(102, 3)]
    append_log(copilot_home, "s", make_start(0, "s"), *runs)
    append_log(copilot_home, "fork", make_start(200, "fork"), *runs)
    insert_usage_row(copilot_home, "s", 100.9, 2)
    assert import_token_totals(CopilotCli()) == get_expected_tokens(3)


@pytest.mark.parametrize(("second_run_scale", "total_scale"), [(5, 5), (5, 8), (1, 1), (1, 4), (3, 3), (3, 6)])
def test_run_totals_and_session_totals_are_distinguished(copilot_home, second_run_scale, total_scale):
    append_log(
        copilot_home,
        "s",
        make_start(0, "s"),
        make_reply(1, 3),
        make_shutdown(2, 3),
        build_resume_record(3),
        make_reply(4, second_run_scale),
        make_shutdown(5, total_scale, 2),
    )
    assert import_token_totals(CopilotCli()) == get_expected_tokens(3 + second_run_scale)
    assert set(query_column("SELECT quality FROM requests")) == {"exact"}


def test_crashed_run_and_reset_total_have_floor_quality(copilot_home):
    append_log(copilot_home, "s", make_start(0, "s"), make_reply(1, 3))
    assert import_token_totals(CopilotCli()) == (0, 6, 0, 0)
    assert query_column("SELECT quality FROM requests") == ["floor"]
    append_log(copilot_home, "s", make_reply(2, 1), make_shutdown(3, 1))
    assert import_token_totals(CopilotCli()) == (1, 8, 10, 5)
    assert query_column("SELECT quality FROM requests") == ["floor"]


def test_total_including_crashed_run_does_not_double_count(copilot_home):
    append_log(
        copilot_home,
        "s",
        make_start(0, "s"),
        make_reply(1, 3),
        build_resume_record(2),
        make_reply(3, 4),
        make_shutdown(4, 7, 2),
    )
    assert import_token_totals(CopilotCli()) == get_expected_tokens(7)


def test_shutdown_record_supplies_missing_model(copilot_home):
    append_log(copilot_home, "s", make_start(0, "s"), make_reply(1, 3), make_shutdown(2, 3, model="gpt-5.2"))
    assert import_token_totals(CopilotCli()) == get_expected_tokens(3)
    assert query_column("SELECT model FROM requests") == ["gpt-5.2"]


@pytest.mark.parametrize(
    ("result_fields", "status"),
    [
        ({"shellExecution": {"exitCode": 2}}, "error"),
        ({"result": {"content": "no\n<exited with exit code 1>"}}, "error"),
        ({"result": {"content": "<exited with exit code 0>"}}, "success"),
        ({"success": False, "error": {"code": "denied", "message": "No"}}, "blocked"),
        ({"success": False, "error": {"code": "rejected", "message": "No"}}, "declined"),
        ({"error": {"code": "rejected", "message": "Permission denied by a PermissionRequest hook: No"}}, "blocked"),
        ({"error": {"code": "rejected"}}, "declined"),
    ],
)
def test_tool_status_is_parsed_from_result(copilot_home, result_fields, status):
    append_log(copilot_home, "s", make_start(0, "s"), make_tool_call(1, FIRST_CALL_ID, **result_fields))
    import_token_totals(CopilotCli())
    assert query_column("SELECT status FROM tool_calls") == [status]


def test_renamed_log_in_custom_home_yields_all_event_types(home_directory, monkeypatch):
    monkeypatch.setenv("COPILOT_HOME", str(home_directory / "moved"))
    diff = "diff --git a/srv/a.py b/srv/a.py\n@@ -1 +1 @@\n-a\n+b\n"
    path = append_log(
        home_directory / "moved",
        "renamed",
        make_start(0, "s"),
        make_line(1, "system.message", content="Be brief"),
        make_line(2, "assistant.message", content="On it", reasoningText="Hm"),
        make_tool_call(
            3, SECOND_CALL_ID, fileEdits=[{"path": "/srv/a.py", "kind": "edit"}], result={"detailedContent": diff}
        ),
        make_line(5, "subagent.started", "helper", toolCallId=FIRST_CALL_ID),
        make_line(6, "session.error", message="500"),
        make_line(7, "abort", reason="user"),
        make_line(8, "novel.thing", usage="unheard of"),
    )
    path.with_name("workspace.yaml").write_text("name: 'It''s: fine'\n")
    events_by_type = {type(event).__name__: event for event in CopilotCli().session_events("s")}
    assert {"Context", "Reasoning", "Reply", "Failure", "Interruption", "Other"} <= events_by_type.keys()
    assert (events_by_type["FileEdit"].diff.text(), events_by_type["SessionInfo"].title) == (diff, "It's: fine")
    assert (events_by_type["Subagent"].thread, events_by_type["Subagent"].key, events_by_type["Request"].quality) == (
        "helper",
        FIRST_CALL_ID,
        "unrecorded",
    )


def test_incomplete_line_is_deferred_to_next_read(copilot_home):
    path, cursor = (
        append_log(copilot_home, "s", make_start(0, "s"), make_usage_record(1, 1), make_usage_record(2, 2)[:40]),
        Cursor(),
    )
    assert len(list(CopilotCli().read(str(path), cursor))) == 2
    append_log(copilot_home, "s", make_usage_record(2, 2)[40:])
    assert [event.usage.input for event in CopilotCli().read(str(path), cursor)] == [2]


def test_unknown_log_format_is_reported(copilot_home):
    append_log(copilot_home, "s", '{"kind": 1}\n')
    assert "none understood" in ingest.import_history([CopilotCli()]).problems[-1].what


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(list(LINES_BY_SESSION)), st.integers(1, 900)), max_size=12))
def test_incremental_import_matches_full_import(tmp_path_factory, monkeypatch, append_steps):
    directory = tmp_path_factory.mktemp("split")
    monkeypatch.setenv("COPILOT_HOME", str(directory))
    remaining_text = {session: "".join(lines) for session, lines in LINES_BY_SESSION.items()}
    for session, chunk_size in [*append_steps, *((session, 10**6) for session in LINES_BY_SESSION)]:
        append_log(directory, session, remaining_text[session][:chunk_size])
        remaining_text[session] = remaining_text[session][chunk_size:]
        ingest.import_history([CopilotCli()], ledger=Location(directory / "split"))
    ingest.import_history([CopilotCli()], ledger=Location(directory / "whole"))
    assert dump_ledger(Location(directory / "split")) == dump_ledger(Location(directory / "whole"))
