"""Tests of the real Claude Agent SDK client against the mock provider."""

import json
from types import SimpleNamespace

import pytest

from agentobs import ConfigError, Usage, events
from agentobs.integrations._claude_usage import UnloggedUsage
from agentobs.testing import MemoryGuard
lazy from agentobs.integrations.claude_agent_sdk import GuardedClient

from support.ledger import query_rows
from support.offline import run_offline

sdk = pytest.importorskip("claude_agent_sdk")


def run_scenario(scenario):
    return json.loads(run_offline("-m", "support.claude_sdk_run", scenario))


def test_refusal_reaches_model_and_import_adds_no_duplicates():
    assert run_scenario("client") == {"error": None, "files": ["a", "c"], "usd": [0.375] * 4, "model_saw_refusal": True}
    calls = query_rows("SELECT name, status FROM tool_calls WHERE session LIKE 'bot:%' ORDER BY at")
    assert calls == [("Bash", "success"), ("Bash", "blocked"), ("Bash", "success"), ("mcp__local__note", "success")]
    assert query_rows("SELECT count(*) FROM tool_calls") == [(4,)]


def test_exceeded_budget_ends_run():
    assert run_scenario("exceeded") == {
        "error": "BudgetExceeded",
        "files": ["a"],
        "usd": [0.15] * 4,
        "model_saw_refusal": False,
    }


def test_hook_error_prevents_tool_execution():
    assert run_scenario("hook_error") == {
        "error": "AgentobsError",
        "files": [],
        "usd": [0.075] * 4,
        "model_saw_refusal": False,
    }


@pytest.mark.parametrize(
    "options",
    [
        {"extra_args": {"bare": None}},
        {"extra_args": {"no-session-persistence": None}},
        {"env": {"CLAUDE_CODE_SIMPLE": "1"}},
        {"env": {"CLAUDE_CODE_SKIP_PROMPT_HISTORY": "true"}},
        {"settings": '{"env": {"CLAUDE_CODE_SIMPLE": "1"}}'},
        {"setting_sources": ["project"]},
    ],
)
def test_mode_without_hooks_or_transcript_is_rejected(options, tmp_path):
    (tmp_path / "project/.claude").mkdir(parents=True)
    (tmp_path / "project/.claude/settings.json").write_text('{"env": {"CLAUDE_CODE_SIMPLE": "1"}}')
    safe_options = {"cwd": tmp_path / "project", "setting_sources": []}
    GuardedClient(MemoryGuard(), sdk.ClaudeAgentOptions(**safe_options))
    with pytest.raises(ConfigError, match="in that mode"):
        GuardedClient(MemoryGuard(), sdk.ClaudeAgentOptions(**safe_options | options))


@pytest.mark.parametrize("earlier_tokens", [0, 7_000])
def test_usage_missing_from_transcript_is_added_once(earlier_tokens, tmp_path):
    def build_usage(input_tokens):
        return {"claude-sonnet-4-5[1m]": {"inputTokens": input_tokens}}

    cost_state = {"type": "cost-state", "modelUsage": build_usage(earlier_tokens)}
    (transcript_path := tmp_path / "session.jsonl").write_text(json.dumps(cost_state, separators=(",", ":")))
    unlogged_usage = UnloggedUsage(is_resumed=bool(earlier_tokens))
    unlogged_usage.load_initial_usage(transcript_path)
    request = events.Request(session="s", at=None, key="1", model="claude-sonnet-4-5-20250929", usage=Usage(input=900))
    unlogged_usage.add_logged_requests([request, request])
    result = SimpleNamespace(session_id="s", model_usage=build_usage(earlier_tokens + 1_000))
    assert [request.usage for request in unlogged_usage.build_requests(result)] == [Usage(input=100)]
    assert unlogged_usage.build_requests(result) == []
