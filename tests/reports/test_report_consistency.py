"""Tests that a session has the same figures in `stats`, in the other reports and in the inspector."""

import json
import shutil
from collections import Counter

import pytest

from agentobs import analysis, maintenance, reports
from agentobs._util import serialization
from agentobs.reports.totals import SpendAccumulator

from support import all_agents
from support.claude import append_transcript, make_prompt, make_record, make_response, make_tool_result, make_tool_use
from support.claude import fork_records as forked
from support.session_builder import SessionBuilder

TOTAL_FIELD_NAMES = list(serialization.as_json(SpendAccumulator().to_totals()))


def write_complex_session():
    """Write a session and its fork, with every kind of record that is easy to miscount, and return their directory."""
    sidechain_fields = {"isSidechain": True, "agentId": "a1"}
    cache_usage = {"cache_read_input_tokens": 250_000, "cache_creation_input_tokens": 900}
    cache_usage["cache_creation"] = {"ephemeral_1h_input_tokens": 400}
    fast_mode_fields = {"model": "claude-opus-4-8", "at": 43_199}
    subagent_records = [
        make_prompt("look", at=4, **sidechain_fields),
        make_response(
            "m3", content=make_tool_use("toolu_3", "Grep"), model="claude-haiku-4-5", at=5, **sidechain_fields
        ),
        make_tool_result("toolu_3", error=True, at=5, **sidechain_fields),
    ]
    records = [
        make_prompt(),
        make_response("m1", 1, stop=None, at=1),
        make_response("m1", 80, content=make_tool_use("toolu_1", command="make"), at=1),
        make_tool_result("toolu_1", "no", error=True, toolDenialKind="permission-rule", at=2),
        make_response(
            "m2", content=make_tool_use("toolu_2", "Agent"), model="claude-sonnet-4-5", usage=cache_usage, at=3
        ),
        make_tool_result("toolu_2", toolUseResult={"agentId": "a1"}, at=6),
        make_prompt("go on", at=43_000),
        make_response("m4", content=make_tool_use("toolu_4", "WebSearch"), usage={"speed": "fast"}, **fast_mode_fields),
        make_tool_result("toolu_4", toolUseResult={"searchCount": 2}, at=43_201),
        make_record("system", subtype="compact_boundary", at=43_202),
        make_response("m5", content=make_tool_use("toolu_5"), model="in-house", stop=None, at=43_203),
    ]
    append_transcript("s1/subagents/agent-a1", subagent_records)
    fork_records = [
        make_prompt("other way", at=50_000),
        make_response("m6", content=make_tool_use("toolu_6", "Read"), at=50_001),
    ]
    append_transcript(
        "fork", [make_record("queue-operation", "fork", at=49_000), *forked(records[:6] + fork_records, "fork")]
    )
    return append_transcript("s1", records).parent


def extract_totals(row):
    return {name: row[name] for name in TOTAL_FIELD_NAMES}


def assert_reports_agree(cli, session_key, *, compare_calls=True):
    def run_json_command(*command):
        return json.loads(cli(*command, "--json", "--no-sync").stdout)

    stats, inspection = run_json_command("stats", "--session", session_key), run_json_command("session", session_key)
    header, stats_totals, steps = inspection["session"], stats["totals"], inspection["timeline"]["items"]
    assert (
        extract_totals(stats_totals) == extract_totals(header["totals"]) == extract_totals(inspection["costs"]["total"])
    ), session_key
    assert extract_totals(stats_totals) == extract_totals(
        run_json_command("usage", "--session", session_key)["total"]
    ), session_key
    by_model = {row["model"] or "(unknown)": extract_totals(row["totals"]) for row in inspection["costs"]["byModel"]}
    assert {row["key"]: extract_totals(row) for row in stats["models"]} == by_model, session_key
    assert (stats["total_cost_usd"], stats["tokens_out"]) == (stats_totals["costUSD"], stats_totals["outputTokens"])
    if compare_calls:
        owned_steps = [step for step in steps if not step["inherited"]]
        tool_steps = [step for step in owned_steps if step["kind"] == "tool"]
        assert (stats_totals["toolCalls"], stats_totals["errors"]) == (header["toolCalls"], header["failedCalls"]), (
            session_key
        )
        assert stats_totals["blocked"] == sum(step["status"] == "blocked" for step in tool_steps), session_key
        assert {row["name"]: row["value"] for row in stats["tools"]} == Counter(step["label"] for step in tool_steps), (
            session_key
        )
        prompt_count = sum(step["kind"] == "prompt" and not step["depth"] for step in owned_steps)
        assert stats_totals["messages"] == prompt_count + stats_totals["requests"], session_key
    return stats_totals


@pytest.mark.parametrize("retained_data", ["transcript", "ledger", "totals"])
def test_reports_agree_for_complex_session_and_fork(run_cli, retained_data):
    directory = write_complex_session()
    run_cli("import")
    if retained_data != "transcript":
        shutil.rmtree(directory)
    if retained_data == "totals":
        maintenance.prune(1)
    original_totals, fork_totals = (
        assert_reports_agree(run_cli, key, compare_calls=retained_data != "totals")
        for key in ("claude:s1", "claude:fork")
    )
    field_names = "requests", "outputTokens", "cacheWriteTokens", "webSearches", "toolCalls", "errors", "blocked"
    assert [original_totals[name] for name in field_names] == [5, 120, 900, 2, 5, 1, 1]
    assert [fork_totals[name] for name in field_names] == [1, 10, 0, 0, 1, 0, 0]
    assert (original_totals["floorRequests"], original_totals["unpricedModels"], original_totals["activeDays"]) == (
        1,
        ["in-house"],
        2,
    )


def test_reports_agree_for_every_agent(run_cli):
    all_agents.write_histories()
    sessions = reports.sessions(limit=None).sessions
    assert len({row.agent for row in sessions}) == len(all_agents.HISTORY_WRITERS)
    for row in sessions:
        assert (
            extract_totals(assert_reports_agree(run_cli, row.key))["costUSD"] == serialization.as_json(row)["costUSD"]
        )
        health = analysis.inspect(row.key, sync=False).health()
        assert (health and health.score) == (row.health and row.health.score)


def test_session_without_requests_has_unknown_cost(run_cli):
    SessionBuilder("quiet", agent="cursor").add_prompt().add_call().add_prompt().write_to_ledger()
    stats_totals = assert_reports_agree(run_cli, "cursor:quiet")
    assert (stats_totals["costUSD"], stats_totals["totalTokens"]) == (None, None)
    assert [turn.totals.cost_usd for turn in analysis.inspect("quiet").turns().items] == [None, 0]
