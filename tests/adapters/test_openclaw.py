import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentobs import ingest
from agentobs.adapters.openclaw import OpenClaw

from support.ledger import import_token_totals, query_rows
from support.openclaw import Database
from support.pi import Session, make_usage
from support.timelines import describe_steps, list_edits
from support.transcripts import assert_stepwise_import_matches


def make_session():
    session = Session().add_prompt().add_tool_call(make_usage(1, 2), "exec", id="call_0", details={"exitCode": 2})
    session.add_tool_call(make_usage(2, 4), "write", {"path": "a.py", "content": "a\nb\n"}, id="call_0")
    return session.add_reply(make_usage(0, 0), model="delivery-mirror")


def test_compressed_rows_and_subagents_are_counted_in_root_session():
    database, session = Database(), make_session()
    database.add_session(session)
    database.add_window(Session(), created_ms=9)
    subagent = Session(1).add_prompt().add_reply(make_usage(4, 8))
    database.add_session(subagent, session_key="helper", spawned_by="main", created_ms=5)
    assert import_token_totals() == (7, 14, 0, 0)
    assert query_rows("SELECT session, count(*) FROM requests GROUP BY 1") == [(f"openclaw:{session.id}", 3)]
    assert describe_steps(session.id, kinds=["tool", "prompt"]) == [
        *("prompt", "tool exec error", "tool write success", ">prompt")
    ]
    assert list_edits(session.id) == [("create", "a.py", 2, 0)]
    assert OpenClaw().get_root_session(subagent.id) == session.id


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_archived_session_and_migrated_file_are_counted_once(home_directory, is_imported_first):
    database, session = Database(), make_session()
    database.add_session(session)
    if is_imported_first:
        import_token_totals()
    database.archive_session(session)
    assert (import_token_totals(), list_edits(session.id)) == ((3, 6, 0, 0), [("create", "a.py", 2, 0)])
    path = session.add_reply(make_usage(4, 8)).write_file(home_directory / ".openclaw/agents/main/sessions")
    path.rename(path.with_name(f"{session.id}.jsonl.reset.2026-09-02"))
    assert import_token_totals() == (7, 14, 0, 0)
    assert query_rows("SELECT count(*) FROM sessions") == [(1,)]


def test_corrupt_compressed_row_is_reported_and_skipped():
    database = Database()
    database.add_session(make_session())
    database.execute_sql("UPDATE transcript_events SET event_zstd = x'0102' WHERE seq = 2")
    result = ingest.import_history()
    assert (result.usage.input, [problem.what for problem in result.problems]) == (
        2,
        ["the compressed data is corrupt"],
    )


@settings(max_examples=8)
@given(import_indexes=st.sets(st.integers(0, 14)))
def test_incremental_import_matches_full_import(tmp_path_factory, monkeypatch, import_indexes):
    monkeypatch.setenv("HOME", str(directory := tmp_path_factory.mktemp("split")))
    database, sessions = Database(), [make_session(), Session(5).add_prompt()]
    for _ in range(2):
        sessions[1].add_tool_call(make_usage(4, 8), id="call_0")
    steps = [("add_event", session, seq) for seq in range(6) for session in sessions]
    assert_stepwise_import_matches(OpenClaw(), database, steps, import_indexes, directory)
