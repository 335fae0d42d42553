import pytest
from hypothesis import given, settings

from agentobs import analysis
from agentobs.adapters.kimi import KimiCode

from support.copilot import get_expected_tokens
from support.kimi import WireLog
from support.ledger import import_token_totals, query_rows
from support.timelines import describe_steps, list_edits
from support.transcripts import append_steps, assert_incremental_import_matches, read_files

AGENT_CALL_ID = "tool_aaaaaaaaaaaaaaaa"


@pytest.fixture
def history_files():
    log = WireLog().add_record("profile.bind", systemPrompt="Be brief").add_prompt().add_usage(1)
    log.add_tool_call("functions.Bash:0", isError=True).finish_step().add_usage(2)
    log.add_tool_call("functions.Bash:0", "Edit", {"path": "a.py", "old_string": "a\nb", "new_string": "a\nc\nd"})
    log.add_tool_call(AGENT_CALL_ID, "Agent").finish_step()
    log.add_record("subagent.spawned", subagentId="agent-0", parentToolCallId=AGENT_CALL_ID)
    log.add_record("subagent.completed", usage={"inputOther": 4}).add_record("turn.ended", reason="cancelled")
    subagent_log = WireLog(100).add_prompt("Look", "system_trigger").add_usage(4).finish_step()
    fork = log.create_fork(10_000).add_prompt("Shorten it").add_usage(8).add_record("context.apply_compaction")
    return read_files(
        [
            log.write_file("session_z", title="Sorting"),
            subagent_log.write_file("session_z", "agent-0"),
            fork.write_file("session_a", forkedFrom="session_z"),
            subagent_log.write_file("session_a", "agent-0"),
        ]
    )


def test_fork_and_subagent_copies_are_counted_once(history_files):
    assert import_token_totals() == get_expected_tokens(15)
    assert query_rows("SELECT session, model, sum(input) FROM requests GROUP BY 1, 2 ORDER BY 1") == [
        ("kimi:session_a", "kimi-k2.6", 8),
        ("kimi:session_z", "kimi-k2.6", 7),
    ]
    header = analysis.inspect("session_a").header
    assert (header.parent, header.turns, header.subagents, header.compactions) == ("kimi:session_z", 1, 0, 1)


def test_timeline_has_statuses_edits_and_subagent(history_files):
    assert describe_steps("session_z") == [
        *("context system prompt", "prompt", "request kimi-k2.6", "tool Bash error", "request kimi-k2.6"),
        *("tool Edit success", "tool Agent success", ">prompt", ">request kimi-k2.6", "interruption"),
    ]
    assert list_edits("session_z") == [("edit", "a.py", 2, 1)]


def test_request_is_counted_at_once_and_alias_is_resolved_at_step_end():
    log = WireLog().add_prompt().add_usage(1, "vendor/zippy")
    log.write_file()
    assert import_token_totals() == get_expected_tokens(1)
    log.finish_step().add_usage(2, "vendor/unnamed").add_record("turn.ended", reason="failed").write_file()
    assert import_token_totals() == get_expected_tokens(3)
    assert query_rows("SELECT model, quality FROM requests ORDER BY at") == [
        ("kimi-k2.6", "exact"),
        ("unnamed", "exact"),
    ]


@settings(max_examples=8)
@given(steps=append_steps)
def test_incremental_import_matches_full_import(history_files, monkeypatch, steps):
    assert_incremental_import_matches(KimiCode(), history_files, steps, monkeypatch)
