import shutil

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agentobs import events, ingest
from agentobs.adapters.base import Cursor
from agentobs.adapters.hermes import Hermes, get_call_key
from agentobs.store.location import Location
from agentobs.store.rows import UNTIERED

from support.copilot import get_expected_tokens
from support.hermes import START_SECONDS, HermesDatabase
from support.ledger import dump_ledger, import_token_totals, query_column, query_rows

CALL_ID, DAY_SECONDS = "call_aaaaaaaaaaaaaaaa", 86_400


@pytest.fixture
def hermes_database(home_directory):
    database = HermesDatabase(home_directory / ".hermes")
    database.add_session("z", 0)
    return database


def test_messages_copied_by_branch_or_compaction_are_deduplicated(hermes_database):
    for session, parent, offset_seconds in [("z", None, 1), ("z", None, 10), ("y", "z", 20), ("x", "y", 30)]:
        if parent:
            hermes_database.add_session(session, offset_seconds, parent)
        hermes_database.add_message(session, offset_seconds, "user", "Go on")
        hermes_database.add_tool_call(session, offset_seconds + (offset_seconds == 1), CALL_ID, {"exit_code": 0})
        hermes_database.add_usage(session, offset_seconds + 3, 1)
    hermes_database.add_message("z", 40, "user", "Go on")
    hermes_database.add_usage("z", 41, 4, task="title_generation")
    assert import_token_totals(Hermes()) == get_expected_tokens(8)
    assert query_rows("SELECT key, session FROM tool_calls") == [(f"hermes:{get_call_key(CALL_ID)}", "hermes:z")]
    assert query_column("SELECT at / 1000 - ? FROM notes ORDER BY at", START_SECONDS) == [1, 40]
    assert query_column("SELECT cwd FROM sessions") == ["/srv/app"] * 3
    assert query_rows("SELECT DISTINCT band FROM requests") == [(UNTIERED,)]
    assert query_rows("SELECT sum(requests), sum(reported_nanousd) FROM requests") == [(5, 8_000)]


def test_nested_subagents_resolve_without_parent_column(hermes_database):
    hermes_database.add_tool_call("z", 1, CALL_ID, {}, name="delegate_task")
    hermes_database.add_session("child", 2, "z", "subagent")
    hermes_database.add_session("grandchild", 3, "child", "subagent")
    hermes_database.add_usage("grandchild", 4, 1)
    assert [
        (event.thread, event.key) for event in Hermes().session_events("z") if isinstance(event, events.Subagent)
    ] == [("child", CALL_ID)]
    hermes_database.execute_sql("UPDATE sessions SET parent_session_id = NULL")
    assert import_token_totals(Hermes()) == get_expected_tokens(1)
    assert query_rows("SELECT DISTINCT session, thread FROM requests") == [("hermes:z", "grandchild")]
    assert (query_column("SELECT key FROM sessions"), Hermes().get_root_session("grandchild")) == (["hermes:z"], "z")


@pytest.mark.parametrize("is_incremental", [True, False])
def test_total_increase_is_dated_and_reimport_is_idempotent(hermes_database, home_directory, is_incremental):
    hermes_database.add_usage("z", 1, 80_000)
    if is_incremental:
        import_token_totals(Hermes())
    hermes_database.add_usage("z", DAY_SECONDS, 80_000)
    assert import_token_totals(Hermes()) == get_expected_tokens(160_000)
    (home_directory / ".hermes/profiles/copy").mkdir(parents=True)
    shutil.copy(hermes_database.path, home_directory / ".hermes/profiles/copy")
    assert import_token_totals(Hermes()) == get_expected_tokens(160_000)
    assert query_column("SELECT sum(output) FROM requests GROUP BY at / 86400000") == [160_000, 160_000]


def test_usage_table_migration_does_not_double_count(hermes_database):
    hermes_database.execute_sql("ALTER TABLE session_model_usage RENAME TO later")
    hermes_database.execute_sql(
        "UPDATE sessions SET model = 'claude-sonnet-4-6', input_tokens = 1, output_tokens = 2, cache_read_tokens = 10, "
        "cache_write_tokens = 5"
    )
    assert import_token_totals(Hermes()) == get_expected_tokens(1)
    hermes_database.execute_sql("ALTER TABLE later RENAME TO session_model_usage")
    hermes_database.add_usage("z", 1, 3)
    assert import_token_totals(Hermes()) == get_expected_tokens(3)


def test_large_total_yields_bounded_number_of_slices(hermes_database):
    hermes_database.add_usage("z", 1, 10**9)
    cursor = Cursor()
    parsed_events = [
        event for event in Hermes().read(str(hermes_database.path), cursor) if isinstance(event, events.Request)
    ]
    assert (sum(event.usage.output for event in parsed_events), len(parsed_events) < 30_000) == (2 * 10**9, True)
    hermes_database.add_usage("z", 2, 1)
    assert len(list(Hermes().read(str(hermes_database.path), cursor, detail=False))) < 12


def test_detailed_read_yields_all_event_types(hermes_database):
    hermes_database.add_tool_call("z", 1, "1", {"exit_code": 2, "error": None})
    hermes_database.add_tool_call("z", 2, "2", {"error": "BLOCKED: User denied this command."})
    hermes_database.add_tool_call("z", 3, "3", {"success": True, "diff": "-a\n+b"}, name="patch", path="a.py")
    hermes_database.add_message("z", 4, "assistant", "Operation interrupted.")
    hermes_database.add_message("z", 5, "user", "[CONTEXT COMPACTION] So far")
    hermes_database.add_message("z", 6, "novel", "?")
    hermes_database.add_message("z", 7, "assistant", "", calls="{torn")
    hermes_database.add_message("z", 8, "user", '\0json:[{"type": "text", "text": "Look"}, {"type": "image_url"}]')
    parsed_events = list(Hermes().session_events("z"))
    events_by_type = {type(event).__name__: event for event in parsed_events}
    assert {"Interruption", "Compaction", "Other", "BadRecord"} <= events_by_type.keys()
    assert [event.status for event in parsed_events if isinstance(event, events.ToolResult)] == [
        "error",
        "declined",
        "success",
    ]
    assert (events_by_type["FileEdit"].diff.text(), events_by_type["Prompt"].text.text()) == (
        "-a\n+b",
        "Look\n[image_url]",
    )


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 20_000), st.booleans()), max_size=8))
@example(steps=[("a", 1, True), ("a", 1, False)])
def test_incremental_import_matches_full_import_except_timestamps(tmp_path_factory, monkeypatch, steps):
    directory = tmp_path_factory.mktemp("split")
    monkeypatch.setenv("HERMES_HOME", str(directory))
    store = HermesDatabase(directory)
    store.add_session("a", 0)
    store.add_session("b", 1, "a")
    for index, (session, scale, should_import) in enumerate(steps):
        store.add_message(session, 10 * index + 2, "user", "Again")
        store.add_tool_call(session, 10 * index + 3, f"{CALL_ID}{index}", {})
        store.add_usage(session, 10 * index + 4, scale)
        if should_import:
            ingest.import_history([Hermes()], ledger=Location(directory / "split"))
    # A total's timestamp may also be the last timestamp of its session.
    ledgers, timestamped_tables = [], ("requests", "sessions")
    for name in ("split", "whole"):
        ingest.import_history([Hermes()], ledger=Location(directory / name))
        rows = dump_ledger(Location(directory / name))
        ledgers.append(rows | {table: sorted(row[:3] + row[4:] for row in rows[table]) for table in timestamped_tables})
    assert ledgers[0] == ledgers[1]
