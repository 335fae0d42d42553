import contextlib
import json
import shutil
import sqlite3
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentobs import Guard, Usage, analysis, pricing, reports
from agentobs._util import serialization
from agentobs.analysis.parts import PART_NAMES, read_session_part
from agentobs.errors import ConfigError, Denied

from support.claude import (
    MODEL,
    append_transcript,
    fork_records,
    make_prompt,
    make_record,
    make_response,
    make_tool_result,
    make_tool_use,
)

SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def write_session():
    sidechain_fields = {"isSidechain": True, "agentId": "a1"}
    append_transcript(
        "s1/subagents/agent-a1",
        [make_prompt("look", at=4, **sidechain_fields), make_response("m3", at=5, **sidechain_fields)],
    )
    return append_transcript(
        "s1",
        [
            make_prompt(f"deploy with {SECRET}"),
            make_response("m1", content=make_tool_use("toolu_1", command="make", password="hunter2222"), at=1),
            make_tool_result("toolu_1", f"no rule; {SECRET}", error=True, at=2),
            make_response("m2", content=make_tool_use("toolu_2", "Agent", prompt="look"), at=3),
            make_tool_result("toolu_2", at=6, toolUseResult={"agentId": "a1"}),
            make_response("m4", at=7),
        ],
    )


def test_timeline_orders_steps_and_nests_subagent(database_backend):
    write_session()
    steps = analysis.inspect("S1").timeline().items
    assert " ".join(">" * step.depth + step.kind for step in steps) == (
        "prompt request tool request tool >prompt >request >reply request reply"
    )
    assert steps[5].parent == steps[4].id
    assert analysis.inspect("claude:s1").health().penalties[0].steps == (steps[2].id,)


def test_timeline_filters_paginates_and_reloads_after_change():
    write_session()
    inspection = analysis.inspect("s1")
    assert [step.number for step in inspection.timeline(failed=True).items] == [3]
    assert [step.number for step in inspection.timeline(text="NO RULE").items] == [3]
    assert inspection.timeline(kinds=["request"], limit=3).next_offset == 3
    assert inspection.timeline(around="8", limit=3).offset == 6
    assert analysis.inspect("s1") is inspection
    append_transcript("s1", [make_prompt("more", at=9)])
    assert analysis.inspect("s1").header.turns == 2


def test_read_session_part_selects_view_by_name():
    write_session()
    inspection = analysis.inspect("s1")
    for part in PART_NAMES:
        assert read_session_part(inspection, part) == getattr(inspection, part)()
    assert read_session_part(inspection, "timeline", failed=True).total == 1
    assert read_session_part(inspection, "requests", failed=True, offset=1, limit=2).next_offset == 3
    with pytest.raises(ConfigError, match="unknown session part 'turn'"):
        read_session_part(inspection, "turn")


def test_inspection_output_contains_no_secret():
    write_session()
    inspection = analysis.inspect("s1")
    steps = inspection.timeline().items
    views = [
        inspection.header,
        inspection.turns(),
        *(get_view(step.id) for step in steps for get_view in (inspection.step, inspection.raw)),
    ]
    text = json.dumps(serialization.as_json(views))
    assert SECRET not in text
    assert "hunter2222" not in text
    assert inspection.timeline(text=SECRET[:12]).total == 0
    assert all(inspection.raw(step.id).verbatim for step in steps)


def test_ledger_replaces_deleted_transcript_with_same_step_ids():
    path = write_session()
    original_inspection = analysis.inspect("s1")
    expected_steps = [(step.id, step.depth) for step in original_inspection.timeline().items if step.kind != "reply"]
    for delete_source, detail in ((lambda: shutil.rmtree(path.with_suffix("")), "partial"), (path.unlink, "ledger")):
        delete_source()
        reloaded_inspection = analysis.inspect("s1")
        assert (reloaded_inspection.header.detail, reloaded_inspection.header.totals) == (
            detail,
            original_inspection.header.totals,
        )
        assert [
            (step.id, step.depth) for step in reloaded_inspection.timeline().items if step.kind != "reply"
        ] == expected_steps


def test_guard_session_attaches_decisions_to_calls():
    guard = Guard("bot")

    @guard.tool
    def shell(command): ...

    with guard.run():
        guard.record(MODEL, Usage(input=1000))
        with pytest.raises(Denied):
            shell("rm -rf /")
    inspection = analysis.inspect("bot:")
    (step,) = inspection.timeline(kinds=["decision"]).items
    assert (step.label, step.status, step.decisions[0].action) == ("shell", "blocked", "block")
    assert inspection.header.totals.cost_usd == Decimal("0.005")


REQUEST_STRATEGY = st.tuples(
    st.sampled_from([MODEL, "claude-sonnet-4-5", "unknown"]), *[st.integers(1, 300_000)] * 2, st.booleans()
)


@settings(max_examples=15)
@given(st.lists(REQUEST_STRATEGY, min_size=1, max_size=8), st.integers(0, 8), st.uuids())
def test_step_turn_and_header_costs_equal_usage_report(requests, copied_count, session_uuid):
    records = []
    for index, (model, input_tokens, cache_read_tokens, has_prompt) in enumerate(requests):
        usage = {"cache_read_input_tokens": cache_read_tokens}
        records += [make_prompt(at=index * 400)] * has_prompt
        records.append(
            make_response(f"{session_uuid}{index}", input=input_tokens, model=model, usage=usage, at=index * 400)
        )
    append_transcript(f"a{session_uuid}", fork_records(records, f"a{session_uuid}"))
    append_transcript(
        f"b{session_uuid}",
        fork_records([*records[:copied_count], make_response(f"{session_uuid}own", at=9000)], f"b{session_uuid}"),
    )
    for session_id in (f"a{session_uuid}", f"b{session_uuid}"):
        inspection = analysis.inspect(session_id)
        cost = reports.usage(reports.Filter(session=session_id), sync=False).total.cost_usd or 0
        steps = inspection.timeline(limit=None).items
        assert (inspection.header.totals.cost_usd or 0) == cost
        assert sum(step.cost_usd or 0 for step in steps if not step.inherited) == cost
        assert sum(turn.totals.cost_usd or 0 for turn in inspection.turns().items) == cost
        assert sum(row.cost_usd or 0 for row in inspection.costs().by_class) == cost
        optimizer = inspection.optimizer()
        context_cost = sum(share.estimated_cost_usd or 0 for share in optimizer.context)
        assert abs(context_cost - (optimizer.input_cost_usd or 0)) < Decimal("0.0001")
    assert inspection.header.inherited_steps >= min(copied_count, len(records))


def test_large_result_is_charged_until_compaction():
    def build_request(message_id, cache_read_tokens, cache_write_tokens, **fields):
        usage = {"cache_read_input_tokens": cache_read_tokens, "cache_creation_input_tokens": cache_write_tokens}
        return make_response(message_id, input=0, usage=usage, **fields)

    append_transcript(
        "s1",
        [
            build_request("m1", 0, 5000, content=make_tool_use("toolu_1")),
            make_tool_result("toolu_1", "x" * 40_000),
            build_request("m2", 5000, 10_100),
            build_request("m3", 15_100, 100),
            make_record("system", subtype="compact_boundary", content=""),
            build_request("m4", 0, 9000),
            build_request("m5", 0, 9100, at=3600),
        ],
    )
    inspection = analysis.inspect("s1")
    hint = next(hint for hint in inspection.optimizer().hints if hint.id == "large_results")
    assert hint.cost_usd == pricing.price(MODEL, Usage(cache_write=10_000, cache_read=10_000)).usd
    assert hint.steps == (analysis.step_id("tool", "toolu_1"),)
    assert [(request.compacted, request.cache_miss) for request in inspection.growth()[3:]] == [
        (True, None),
        (False, "idle for 60 min"),
    ]


@pytest.mark.parametrize(("tools", "is_repeated"), [("Read Read Read", True), ("Read Read Edit Read", False)])
def test_read_after_edit_is_not_reported_as_repeated(tools, is_repeated):
    for index, tool in enumerate(tools.split()):
        change = {"old_string": "a", "new_string": "b"} if tool == "Edit" else {}
        call = make_tool_use(f"toolu_{index}", tool, file_path="/a.py", **change)
        append_transcript("s1", [make_response(f"m{index}", content=call), make_tool_result(f"toolu_{index}")])
    inspection = analysis.inspect("s1")
    assert any(hint.id == "repeated_reads" for hint in inspection.optimizer().hints) == is_repeated
    assert [edit.diff.text for turn in inspection.edits().items for edit in turn.edits] == ["-a\n+b"] * (
        not is_repeated
    )


def test_session_command_resolves_names_and_prints_sections(run_cli):
    write_session()
    append_transcript("s2", [make_prompt(session="s2")])
    assert "claude:s1, claude:s2" in run_cli("session", "s", code=1).output
    assert "No session" in run_cli("session", "%", code=1).output
    assert "Health" in run_cli("session", "s1").output
    assert (
        "[error] make"
        in run_cli("session", "s1", "--timeline", "--turns", "--requests", "--optimizer", "--edits").output
    )
    assert "no rule" in run_cli("session", "s1", "--step", 3).output
    assert json.loads(run_cli("session", "s1", "--json").stdout)["timeline"]["total"] == 10


def test_log_tail_is_redacted_and_known_tools_have_descriptions(home_directory):
    (directory := home_directory / ".claude" / "debug").mkdir(parents=True)
    (directory / "a.txt").write_text(f"one\r\ntwo {SECRET}\r\n")
    assert [file.name for file in analysis.log_files().items] == ["a.txt"]
    assert analysis.tail_log("claude", "a.txt", lines=1).lines == ("two [REDACTED]",)
    with pytest.raises(analysis.NotFound):
        analysis.tail_log("claude", "../debug/a.txt")
    assert (analysis.describe_tool("Bash"), analysis.describe_tool("refund")) == ("Runs a shell command.", None)


def test_codex_log_is_read_from_sqlite(home_directory):
    (directory := home_directory / ".codex").mkdir()
    with contextlib.closing(sqlite3.connect(directory / "logs_2.sqlite")) as connection, connection:
        connection.execute("CREATE TABLE logs (id INTEGER PRIMARY KEY, ts, level, target, feedback_log_body)")
        rows = [("INFO", "x" * 2**20), ("INFO", "up"), ("TRACE", "frame"), ("WARN", f"bad {SECRET}")]
        connection.executemany("INSERT INTO logs VALUES (NULL, 60, ?, 'core', ?)", rows)
    tail = analysis.tail_log("codex", "logs_2.sqlite")
    assert tail.lines == ("1970-01-01 00:01:00Z INFO core: up", "1970-01-01 00:01:00Z WARN core: bad [REDACTED]")
    assert tail.cut
    (directory / "logs_2.sqlite").write_text("not a database")
    with pytest.raises(analysis.NotFound):
        analysis.tail_log("codex", "logs_2.sqlite")
