"""Tests for Unicode, whitespace and number variations in user-written settings and logs."""

import unicodedata

import pytest

from agentobs import ConfigError, adapters, ingest, policy, reports
from agentobs._util import paths

from support.ledger import query_column
from support.transcripts import write_jsonl


def normalize_nfd(text):
    """Return `text` in Unicode NFD form, which macOS uses for file names."""
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("rule_options", "command", "expected_action"),
    [
        ({"path_pattern": normalize_nfd("données/**")}, "cat données/a", "block"),
        ({"path_pattern": "données/**"}, normalize_nfd("cat données/a"), "block"),
        ({"path_pattern": "données/**"}, "cat donnees/a", "allow"),
        ({"path_pattern": " private/** "}, "cat private/a", "block"),
        ({"command_pattern": "make 배포*"}, normalize_nfd("make 배포"), "block"),
        ({"command_pattern": " make deploy "}, "make deploy", "block"),
        ({"command_pattern": "make\xa0deploy*"}, "make deploy", "block"),
        ({"command_pattern": "make  deploy*"}, "make deploy", "block"),
        ({"command_pattern": "make  deploy*"}, "makedeploy", "allow"),
        ({"tool": "Bash", "command_pattern": " "}, "make", "allow"),
    ],
)
def test_rule_matching_normalizes_unicode_and_whitespace(rule_options, command, expected_action):
    custom_policy = policy.Policy([policy.Rule("mine", decision="block", **rule_options)])
    assert policy.evaluate("Bash", {"command": command}, custom_policy).action == expected_action


def test_pattern_over_length_limit_is_rejected():
    with pytest.raises(ConfigError, match="4,096"):
        policy.Rule("mine", decision="block", command_pattern="a?" * 2049)


def test_lone_surrogate_in_setting_is_reported():
    source = {"id": "scout", "roots": ["logs"], "fields": {"inputTokens": ["\ud83d"]}}
    write_jsonl(paths.get_config_directory() / "sources.json", [{"sources": [source]}])
    (problem,) = adapters.registry().problems
    assert "inputTokens[0]: expected whole characters" in str(problem)


def test_event_import_handles_python_float_literals(home_directory):
    call = {"type": "tool_call", "tool": "rank", "model": "gpt-5", "tokens_in": 900.0, "score": float("nan")}
    lines = [call, call | {"tokens_in": float("inf")}, {"type": "session_end", "exit_code": 1.0}]
    import_result = ingest.import_events(write_jsonl(home_directory / "log.jsonl", lines))
    assert [problem.place for problem in import_result.problems] == ["line 2"]
    assert (reports.usage().total.input_tokens, query_column("SELECT exit_code FROM sessions")) == (900, [1])
