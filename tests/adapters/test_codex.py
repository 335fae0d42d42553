import json

import pytest
from hypothesis import given, settings

from agentobs import events, ingest, reports
from agentobs.adapters import Cursor, Plan
from agentobs.adapters.codex import Codex, find_call_key

from support.codex import Rollout, make_token_counts
from support.ledger import import_token_totals, query_column, query_rows
from support.transcripts import (
    append_steps,
    assert_incremental_import_matches,
    encode_jsonl,
    filter_events,
    read_files,
    write_jsonl,
)

CODEX = Codex()
PATCH = "*** Begin Patch\n*** Add File: a.py\n+one\n*** Update File: b.py\n@@\n-two\n+three\n*** End Patch\n"


def get_output_by_session():
    return dict(query_rows("SELECT substr(session, 7), sum(output) FROM requests GROUP BY 1"))


@pytest.mark.parametrize("records", [False, True])
def test_token_classes_are_disjoint_and_repeated_counts_ignored(records):
    Rollout(records=records).add_turn().add_usage(1000, 600, 50, 100).add_token_count().add_turn(
        "More"
    ).add_token_count().add_usage(10, 0, 5).write_file()
    assert import_token_totals(CODEX) == (310, 55, 600, 100)


def test_context_estimate_after_compaction_is_not_usage():
    rollout = Rollout().add_turn().add_usage(100, 0, 5).add_record("compacted", message="So far")
    rollout.last_counts = 40, 0, 0
    rollout.add_token_count().write_file()
    assert import_token_totals(CODEX) == (100, 5, 0, 0)
    assert query_column("SELECT text FROM notes WHERE kind = 'compaction'") == ["So far"]


def test_rollout_can_mix_running_totals_and_usage_records():
    rollout = Rollout().add_turn().add_usage(100, 0, 1)
    rollout.records = True
    rollout.add_turn("b").add_usage(200, 0, 2)
    rollout.records = False
    rollout.add_turn("c").add_token_count().add_usage(400, 0, 4).write_file()
    assert import_token_totals(CODEX) == (700, 7, 0, 0)


def test_decreasing_total_resets_counter():
    rollout = Rollout().add_turn()
    for usage_total in ((100, 0, 10), (250, 0, 30), (40, 0, 4), (50, 0, 5)):
        rollout.add_event("token_count", info={"total_token_usage": make_token_counts(*usage_total)})
    rollout.write_file()
    assert import_token_totals(CODEX) == (300, 35, 0, 0)


@pytest.mark.parametrize("has_turn_ids", [True, False])
@pytest.mark.parametrize("is_original_deleted", [False, True])
def test_nested_forks_are_deduplicated_but_siblings_are_not(has_turn_ids, is_original_deleted):
    original = Rollout(has_turn_ids=has_turn_ids).add_turn().add_tool_call().add_usage(100, 0, 1)
    first_fork, second_fork = (
        original.create_fork(offset_minutes)
        .add_turn(f"Try {offset_minutes}")
        .add_token_count()
        .add_tool_call()
        .add_usage(200, 0, 20)
        for offset_minutes in (10, 20)
    )
    nested_fork = first_fork.create_fork(30).add_turn("Last").add_usage(300, 0, 300)
    for rollout in (
        (nested_fork, second_fork, first_fork)
        if is_original_deleted
        else (nested_fork, second_fork, first_fork, original)
    ):
        rollout.write_file()
    assert import_token_totals(CODEX) == (800, 341, 0, 0)
    expected_output = {first_fork.id: 21} if is_original_deleted else {original.id: 1, first_fork.id: 20}
    assert get_output_by_session() == expected_output | {second_fork.id: 20, nested_fork.id: 300}
    assert query_column("SELECT count(*) FROM tool_calls") == [3]
    assert query_column("SELECT count(*) FROM notes") == [4]


@pytest.mark.parametrize("has_turn_ids", [True, False])
def test_unrelated_sessions_with_equal_totals_are_both_counted(has_turn_ids):
    for offset_minutes in (0, 1):
        Rollout(offset_minutes, has_turn_ids=has_turn_ids).add_turn().add_tool_call(call_id="call_0").add_usage(
            100, 0, 1
        ).write_file()
    assert import_token_totals(CODEX) == (200, 2, 0, 0)
    assert query_column("SELECT count(*) FROM tool_calls") == [2]


def test_fork_with_history_base_excludes_initial_total():
    fork = Rollout(records=True, forked_from_id="gone", history_base={"thread_id": "gone"})
    fork.total_counts, fork.last_counts = (900, 0, 90, 0), (500, 0, 50, 0)
    fork.add_turn().add_token_count().add_tool_call().add_usage(100, 0, 1).write_file()
    assert import_token_totals(CODEX) == (100, 1, 0, 0)
    assert query_column("SELECT parent FROM sessions") == ["codex:gone"]


def test_subagent_skips_inherited_records():
    parent = Rollout(records=True).add_turn().add_tool_call().add_usage(100, 0, 1)
    copied_lines = [line for line in parent.lines if line["type"] != "token_usage_record"]
    metadata = {
        "session_id": parent.id,
        "forked_from_id": parent.id,
        "subagent_history_start_ordinal": len(copied_lines) + 2,
    }
    child = Rollout(5, records=True, **metadata, **parent.make_spawn_metadata())
    for line in copied_lines:
        child.add_record(line["type"], **line["payload"])
    child.add_event("turn_aborted", reason="interrupted").add_turn("Check").add_tool_call().add_usage(20, 0, 2)
    parent.write_file()
    assert len(filter_events(CODEX.events(child.write_file()), events.ToolCall)) == 1
    assert import_token_totals(CODEX) == (120, 3, 0, 0)
    assert query_rows("SELECT thread, kind FROM notes ORDER BY at") == [("", "prompt"), (child.id, "prompt")]
    assert query_column("SELECT key FROM sessions") == [f"codex:{parent.id}"]


def test_legacy_nested_subagents_resolve_to_root_session():
    parent = Rollout().add_turn().add_usage(100, 0, 1)
    child = parent.create_fork(5, **parent.make_spawn_metadata()).add_turn("Sub").add_usage(20, 0, 2)
    grandchild = Rollout(24 * 60, **child.make_spawn_metadata(depth=2)).add_turn("Deep").add_usage(3, 0, 4)
    paths = [str(rollout.write_file().resolve()) for rollout in (parent, child, grandchild)]
    Rollout(7).write_file()
    import_token_totals(CODEX)
    assert get_output_by_session() == {parent.id: 7}
    for transcript in (*paths, None):
        assert sorted(CODEX.session_sources(parent.id, transcript)) == paths


def test_external_import_and_archived_copy_add_no_usage(home_directory):
    rollout = Rollout().add_turn("Theirs", turn_id="external-import-turn-1").add_tool_call().add_usage(900, 0, 90)
    rollout.add_turn("Ours").add_usage(100, 0, 1).write_file()
    rollout.write_file(home_directory / ".codex" / "archived_sessions")
    assert import_token_totals(CODEX) == (100, 1, 0, 0)
    assert query_column("SELECT text FROM notes") == ["Ours"]
    assert not query_column("SELECT key FROM tool_calls")


def test_model_tier_band_and_date_are_set_per_request():
    rollout = Rollout(13 * 60 + 59).add_turn().add_usage(1, 0, 1)
    rollout.add_event("thread_settings_applied", thread_settings={"service_tier": "priority"})
    rollout.add_turn("b", model="gpt-5.4").add_usage(300_000, 299_000, 1)
    rollout.add_event("thread_settings_applied", thread_settings={}).add_turn("c").add_tool_call().add_tool_call()
    for _ in range(12):
        rollout.add_token_count()
    rollout.add_usage(3, 0, 1).write_file()
    import_token_totals(CODEX)
    assert query_rows("SELECT model, tier, band, date(at / 1000, 'unixepoch') FROM requests ORDER BY at") == [
        ("gpt-5.5", "standard", 0, "2026-09-01"),
        ("gpt-5.4", "priority", 272_000, "2026-09-01"),
        ("gpt-5.5", "standard", 0, "2026-09-02"),
    ]


def test_request_without_model_is_unpriced():
    Rollout().add_usage(100, 0, 1).write_file()
    assert import_token_totals(CODEX) == (100, 1, 0, 0)
    assert reports.usage(sync=False).total.cost_usd is None


def test_rate_limits_and_plan_are_read_from_rollout():
    assert CODEX.plan() is None
    rollout = Rollout().add_turn().add_usage(1, 0, 1)
    rollout.write_file()
    assert CODEX.plan() == Plan(subscription=False)
    window = {"used_percent": 40, "window_minutes": 300, "resets_at": 1788270000}
    weekly_window = {"used_percent": 7, "window_minutes": 10080, "resets_in_seconds": 60}
    rollout.add_token_count(rate_limits={"primary": window, "secondary": weekly_window, "plan_type": "pro"})
    rollout.add_token_count(rate_limits={"limit_id": "one_model", "primary": window | {"used_percent": 99}})
    rate_limits = filter_events(CODEX.events(rollout.write_file()), events.RateLimit)
    assert [(limit.minutes, limit.used_percent) for limit in rate_limits] == [(300, 40), (10080, 7)]
    assert rate_limits[0].resets_at.timestamp() == 1788270000
    assert (rate_limits[1].resets_at - rate_limits[1].at).seconds == 60
    assert CODEX.plan() == Plan(subscription=True, name="ChatGPT Pro")
    assert not filter_events(CODEX.events(rollout.create_fork(60).write_file()), events.RateLimit)
    Rollout(90).add_turn().add_usage(1, 0, 1).write_file()  # as when CODEX_API_KEY overrides the login
    assert CODEX.plan() == Plan(subscription=False)


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("Chunk ID: a\nWall time: 1 seconds\nProcess exited with code 2\nOutput:\n", "error"),
        ("Chunk ID: a\nWall time: 1 seconds\nProcess exited with code 0\nOutput:\nExit code: 1", "success"),
        ("Exit code: 1\nWall time: 0 seconds", "error"),
        (json.dumps({"output": "no", "metadata": {"exit_code": 1}}, separators=(",", ":")), "error"),
        (json.dumps({"output": '{"exit_code":1}', "metadata": {"exit_code": 0}}, separators=(",", ":")), "success"),
        ("Command blocked by PreToolUse hook: no", "blocked"),
        ("exec command rejected by user", "declined"),
        ("aborted by user after 3s", "declined"),
        ([{"type": "input_text", "text": "apply_patch verification failed: x"}], "error"),
        ({"content": "fine"}, "success"),
    ],
)
def test_tool_status_is_parsed_from_output(output, status):
    Rollout().add_turn().add_tool_call(output).write_file()
    import_token_totals(CODEX)
    assert query_rows("SELECT name, status FROM tool_calls") == [("exec_command", status)]


def test_nested_script_calls_map_to_script_key():
    first_call_id, second_call_id = "call_" + "a" * 24, "call_" + "b" * 24
    rollout = Rollout(records=True).add_turn()
    rollout.add_item("custom_tool_call", name="exec", call_id=first_call_id, input='tools.exec_command({cmd: "make"})')
    rollout.add_item("custom_tool_call", name="exec", call_id=second_call_id, input='tools.exec_command({cmd: "ls"})')
    path = str(rollout.write_file())
    assert find_call_key("turn", "exec-1", path, "make") == first_call_id
    assert find_call_key("turn", "exec-2", path, "ls") == second_call_id
    assert find_call_key("turn", first_call_id, None) == first_call_id
    assert find_call_key("turn", "exec-1", None) is None
    rollout.add_item("custom_tool_call_output", call_id=second_call_id, output=[{"text": "Script completed"}])
    assert find_call_key("turn", "exec-3", str(rollout.write_file())) == first_call_id
    command_item = {"type": "CommandExecution", "id": "exec-1", "command": ["sh", "-lc", "make"], "exit_code": 2}
    file_change_item = {"type": "FileChange", "id": "exec-3", "changes": {"a.py": {"type": "add", "content": "x\n"}}}
    rollout.add_event("item_completed", item=command_item).add_event("item_completed", item=file_change_item)
    rollout.add_item(
        "custom_tool_call_output", call_id=first_call_id, output=[{"text": "Script completed"}]
    ).write_file()
    import_token_totals(CODEX)
    assert query_rows("SELECT substr(key, 7), status FROM tool_calls ORDER BY 1") == [
        (first_call_id, "error"),
        (second_call_id, "success"),
    ]
    parsed_events = list(CODEX.events(path))
    assert filter_events(parsed_events, events.ToolCall)[2].input.value() == {"cmd": "make"}
    assert [(edit.path, edit.action, edit.diff.text()) for edit in filter_events(parsed_events, events.FileEdit)] == [
        ("a.py", "create", "+x")
    ]


def test_detailed_read_yields_all_event_types():
    rollout = (
        Rollout().add_item("message", role="user", content=[{"text": "<environment_context>x"}]).add_turn("<b>Hi</b>")
    )
    rollout.add_item("reasoning", summary=[{"text": "Hmm"}]).add_event("agent_message", message="Sure")
    rollout.add_item("message", role="assistant", content=[{"text": "Sure"}])
    rollout.add_item("custom_tool_call", name="apply_patch", call_id="c", input=PATCH)
    rollout.add_item("custom_tool_call_output", call_id="c", output="Done")
    rollout.add_event("error", message="Overloaded").add_event("turn_aborted", reason="interrupted")
    rollout.add_record("novelty", info=3).add_event("another")
    parsed_events = list(CODEX.events(rollout.write_file()))
    assert [
        (type(event).__name__, event.text.text()) for event in parsed_events if isinstance(event, events.Message)
    ] == [
        ("Context", "<environment_context>x"),
        ("Prompt", "<b>Hi</b>"),
        ("Reasoning", "Hmm"),
        ("Reply", "Sure"),
        ("Failure", "Overloaded"),
        ("Interruption", ""),
    ]
    edits = [(edit.path, edit.action, edit.diff.text()) for edit in filter_events(parsed_events, events.FileEdit)]
    assert edits == [("a.py", "create", "+one"), ("b.py", "edit", "@@\n-two\n+three")]
    assert [event.type for event in filter_events(parsed_events, events.Other)] == ["novelty", "another"]


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_legacy_formats_report_unrecorded_usage(home_directory, suffix):
    header = {"id": "s1", "timestamp": "2025-08-01T10:00:00Z"}
    items = [
        {"type": "message", "role": "user", "content": [{"text": "<environment_context><cwd>/old</cwd>"}]},
        {"type": "message", "role": "user", "content": [{"text": "List"}]},
        {"type": "function_call", "name": "shell", "arguments": '{"command":["ls"]}', "call_id": "c1"},
        {"type": "function_call_output", "call_id": "c1", "output": '{"output":"a.py","metadata":{"exit_code":0}}'},
    ]
    lines = [{"session": header, "items": items}] if suffix == "json" else [header, {"record_type": "state"}, *items]
    write_jsonl(home_directory / ".codex" / "sessions" / f"rollout-2025-08-01-s1.{suffix}", lines)
    assert import_token_totals(CODEX) == (None,) * 4
    assert query_rows("SELECT key, cwd FROM sessions") == [("codex:s1", "/old")]
    assert query_rows("SELECT name, status, output FROM tool_calls") == [("shell", "success", "a.py")]
    assert query_column("SELECT text FROM notes") == ["List"]


def test_titles_are_read_from_custom_codex_home(home_directory, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(home_directory / "elsewhere"))
    rollout = Rollout().add_turn().add_usage(1, 0, 1)
    rollout.write_file(home_directory / "elsewhere" / "sessions")
    names = [(rollout.id, "Old"), ("deleted", "Gone"), (rollout.id, "New")]
    write_jsonl(
        home_directory / "elsewhere" / "session_index.jsonl", [{"id": id, "thread_name": name} for id, name in names]
    )
    import_token_totals(CODEX)
    assert query_column("SELECT title FROM sessions") == ["New"]


def test_invalid_records_are_reported_and_skipped():
    rollout = (
        Rollout()
        .add_turn()
        .add_usage(1, 0, 1)
        .add_event("token_count", info={"last_token_usage": {"input_tokens": -1}})
    )
    path = rollout.add_usage(2, 0, 2).write_file()
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b'[1]\n{"timestamp":"20')
    assert ingest.import_history([CODEX]).bad_records == 2
    path.unlink()
    assert import_token_totals(CODEX) == (3, 3, 0, 0)


def test_out_of_range_number_does_not_affect_other_records():
    window = {"used_percent": 1, "window_minutes": 10**30, "resets_at": 1788270000}
    rollout = Rollout().add_turn().add_item("function_call", name="x", call_id="c")
    rollout.add_event("exec_command_end", call_id="c", duration={"secs": 10**30})
    rollout.add_item("function_call_output", call_id="c").add_usage(1, 0, 1).add_token_count(
        rate_limits={"primary": window}
    ).write_file()
    assert import_token_totals(CODEX) == (1, 1, 0, 0)


def test_cursor_state_is_bounded_and_contains_no_text():
    rollout = Rollout()
    for index in range(500):
        rollout.add_turn("private").add_item("function_call", name="x", call_id=f"c{index}").add_usage(1, 0, 1)
    path, cursor = rollout.write_file(), Cursor()
    list(CODEX.read(str(path), cursor, detail=False))
    assert len(state := json.dumps(cursor.state)) < 4000
    assert "private" not in state
    with path.open("ab") as file:
        file.write(encode_jsonl(rollout.add_usage(1, 0, 1).lines[-1:]))
    assert [type(event) for event in CODEX.read(str(path), cursor, detail=False)] == [events.Request]


@pytest.fixture
def history_files():
    legacy_rollout = (
        Rollout()
        .add_turn()
        .add_tool_call("Exit code: 1")
        .add_usage(100, 50, 1)
        .add_token_count()
        .add_turn("b", model="gpt-5.4")
        .add_usage(9, 0, 2)
    )
    fork = legacy_rollout.create_fork(10).add_turn("c").add_token_count().add_tool_call().add_usage(200, 0, 3)
    child = fork.create_fork(15, **fork.make_spawn_metadata()).add_turn("d").add_tool_call().add_usage(7, 0, 7)
    current_rollout = (
        Rollout(20, records=True)
        .add_turn()
        .add_tool_call()
        .add_usage(300, 0, 4)
        .add_record("compacted", message="m")
        .add_usage(5, 0, 5)
    )
    return read_files(
        rollout.write_file()
        for rollout in (
            legacy_rollout,
            fork,
            child,
            fork.create_fork(30).add_turn("e").add_usage(1, 0, 1),
            current_rollout,
        )
    )


@settings(max_examples=20)
@given(append_steps)
def test_incremental_import_matches_full_import(history_files, monkeypatch, steps):
    assert_incremental_import_matches(CODEX, history_files, steps, monkeypatch)


def test_ultrafast_tier_is_recorded():
    rollout = Rollout().add_turn()
    rollout.add_event("thread_settings_applied", thread_settings={"service_tier": "ultrafast"})
    rollout.add_turn("b").add_usage(100, 0, 1).write_file()
    import_token_totals(CODEX)
    assert query_column("SELECT tier FROM requests") == ["ultrafast"]


def test_current_config_does_not_affect_historical_tier(home_directory):
    Rollout().add_turn().add_usage(100, 0, 1).write_file()
    (home_directory / ".codex" / "config.toml").write_text('service_tier = "priority"\n')
    import_token_totals(CODEX)
    assert query_column("SELECT tier FROM requests") == ["standard"]
