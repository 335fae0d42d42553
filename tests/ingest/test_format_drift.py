"""Tests that a change in an agent's format is reported, and that ordinary histories are not."""

import os
from datetime import UTC, datetime

import pytest

from agentobs import ingest
from agentobs.adapters.claude import ClaudeCode

from support import claude, opencode
from support.all_agents import write_histories


def list_reasons():
    return [problem.what.partition(".")[0] for problem in ingest.find_format_problems()]


def make_future_responses(response_count):
    return [
        {"kind": "model.reply", "meter": {"promptTokens": 100 + index, "replyTokens": 5}}
        for index in range(response_count)
    ]


@pytest.fixture
def transcript_path():
    return claude.append_transcript("s1", [claude.make_prompt(), claude.make_response("m1")])


@pytest.fixture
def database(home_directory):
    database = opencode.DatabaseV2(home_directory / ".local/share/opencode")
    database.add_session("z", 0)
    database.add_message("z", "z1", 1, "assistant", opencode.make_reply_v2(1))
    return database


def test_histories_of_all_agents_have_no_problem():
    write_histories()
    assert list_reasons() == []


@pytest.mark.parametrize("is_imported_first", [True, False])
@pytest.mark.parametrize(("session", "response_count"), [("s1", 3), ("s2", 1)])
def test_unknown_usage_records_are_reported_until_usage_resumes(
    transcript_path, run_cli, session, response_count, is_imported_first
):
    if is_imported_first:
        assert list_reasons() == []
    claude.append_transcript(session, make_future_responses(response_count))
    for _ in range(2):
        assert "Claude Code's format may have changed" in " ".join(run_cli("usage", "--all").stderr.split())
    claude.append_transcript(session, [claude.make_response("m2")])
    assert list_reasons() == []


def test_turns_without_usage_are_reported(transcript_path):
    for index in range(3):
        assert list_reasons() == []
        reply = claude.make_record("assistant", message={"content": claude.make_tool_use(f"toolu_{index}")})
        claude.append_transcript("s1", [claude.make_prompt(), reply])
    assert list_reasons() == ["it has tool calls without usage"]


def test_growth_in_unknown_records_is_reported_unless_call_is_running(transcript_path):
    claude.append_transcript("s1", [claude.make_response("m2", content=claude.make_tool_use("toolu_1"))])
    for records in ([], [{"type": "progress"}] * 60, [claude.make_tool_result("toolu_1")]):
        claude.append_transcript("s1", records)
        assert list_reasons() == []
    claude.append_transcript("s1", [{"type": "future"}] * 60)
    assert list_reasons() == ["it grew without yielding usage"]


def test_newest_file_without_known_records_is_reported(transcript_path):
    os.utime(transcript_path, (1, 1))
    claude.append_transcript("s2", [{"type": "future"}] * 5)
    assert list_reasons() == ["none of its records is understood"]


def test_subagent_totals_in_tool_results_are_not_reported(transcript_path):
    for index in range(1, 5):
        result = claude.make_tool_result(f"toolu_{index}", toolUseResult={"usage": {"input_tokens": index}})
        claude.append_transcript("s1", [result])
    assert list_reasons() == []


def test_sessions_with_calls_but_no_files_are_reported(database_backend):
    def import_session(session, *records):
        timestamp = datetime.now(UTC)
        calls = [claude.make_tool_use(f"toolu_{session}{index}")[0] for index in range(10)]
        reply = claude.make_record("assistant", session, timestamp, message={"content": calls})
        path = claude.append_transcript(session, [reply, *records])
        ingest.import_history()
        path.unlink()  # leaves the same rows as a hook

    import_session("s1")
    assert list_reasons() == []
    import_session("s2")
    assert list_reasons() == [
        "Claude Code's last 2 sessions have tool calls but no usage, so its history may have moved"
    ]
    import_session("s3", claude.make_response("m1", session="s3", at=datetime.now(UTC)))
    assert list_reasons() == []


def test_old_drifted_file_is_no_longer_reported(transcript_path):
    os.utime(claude.append_transcript("s2", make_future_responses(3)), (1, 1))
    assert list_reasons() == []


def test_drifted_file_is_read_from_start_by_new_revision(monkeypatch):
    claude.append_transcript("s1", [claude.make_response("m1")])
    with monkeypatch.context() as patch:
        patch.setattr("agentobs.adapters.claude.parser.TranscriptParser._parse_assistant", lambda *_: [])
        assert list_reasons() == ["it has token counts in unknown records"]
    monkeypatch.setattr(ClaudeCode, "revision", ClaudeCode.revision + 1)
    assert (ingest.import_history().requests, list_reasons()) == (1, [])


@pytest.mark.parametrize(
    ("statement", "expected_reason"),
    [
        ("CREATE TABLE session_v3 (id)", "the table 'session_v3' is unknown"),
        ("CREATE TABLE turns (id, input_tokens)", "the table 'turns' is unknown"),
        ("ALTER TABLE session_v2 RENAME TO threads", "the expected tables are missing"),
    ],
)
def test_unknown_database_schema_is_reported(database, statement, expected_reason):
    database.execute_sql("CREATE TABLE credential (access_token, refresh_token)")
    assert list_reasons() == []
    database.execute_sql(statement)
    assert list_reasons() == list_reasons() == [expected_reason]


def test_database_growth_without_usage_is_reported(database):
    database.add_to_totals("z", 2)
    assert list_reasons() == []
    database.execute_sql("CREATE TABLE journal AS SELECT zeroblob(300000) AS entry")
    assert list_reasons() == ["it grew without yielding usage"]
