"""Tests that invalid settings and arguments raise errors that name the cause and the fix."""

import json

import pytest

from agentobs import ConfigError, Guard, Usage, policy
from agentobs._util import config


@pytest.mark.parametrize(
    ("condition", "expected_message"),
    [
        ({}, "has no operator"),
        ({"containz": "x"}, "unknown operator"),
        ({"exists": "yes"}, "true"),
        ({"exists": False, "gt": 1}, "with no other operator"),
        ({"in": "a, b"}, "expected a list"),
        ({"in": [["a"]]}, "expected a string, number or boolean"),
        ({"glob": 5}, "expected a string"),
    ],
)
def test_unsatisfiable_condition_is_rejected(condition, expected_message):
    with pytest.raises(ConfigError, match=expected_message) as exc_info:
        policy.parse({"rules": [{"match": {"arguments": {"usd": condition}}, "decision": "block"}]})
    assert "usd" in str(exc_info.value)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("{“rules”: []}", "straight double quotes"),
        (r'{"_note": "C:\Users"}', "each backslash twice"),
        (json.dumps({"default_decision": True}), "one of"),
        (json.dumps({"loop_limit": 3, "loopLimit": 9}), "twice"),
        (" " * (config.MAX_FILE_BYTES + 1), "is larger than"),
    ],
    ids=range(5),
)
def test_malformed_policy_file_error_names_cause(home_directory, text, expected_message):
    (home_directory / "policy.json").write_text(text, encoding="utf-8")
    with pytest.raises(ConfigError, match=expected_message) as exc_info:
        policy.load(home_directory / "policy.json")
    assert "policy.json" in str(exc_info.value)


def test_invalid_guard_arguments_are_rejected():
    with pytest.raises(ConfigError, match="built-in agent's name, got 'Claude'"):
        Guard("Claude")
    guard = Guard("bot")
    with pytest.raises(TypeError, match="keyword arguments"):
        guard.run("acme")
    with pytest.raises(ConfigError, match='"batch"'):
        guard.record("gpt-5", Usage(input=1), tier="bach")
    with pytest.raises(ConfigError, match='"shell"'):
        guard.tool(kind="shel")(lambda command: None)
    with pytest.raises(ConfigError, match=r"guard\.wrap"):
        guard.model(lambda: iter([]))()
