import re
from pathlib import Path

import pytest

from agentobs.policy import Policy, evaluate, starter_rules

PROJECT_DIRECTORY = "/projects/shop"


def load_cases(file_name):
    section = None
    for line in (Path(__file__).parent / file_name).read_text(encoding="utf-8").splitlines()[2:]:
        if match := re.fullmatch(r"\[([a-z-]+)\]", line):
            section = match[1]
        elif line:
            tool, _, text = line.rpartition("» ")
            yield pytest.param(section, tool or "Bash", text.replace("⏎", "\n"), id=line[:70])


@pytest.fixture(autouse=True)
def _home_directory_outside_tmp(home_directory, monkeypatch):
    """Set `HOME` to a nonexistent directory outside /tmp, where the rules for deletion are less strict."""
    monkeypatch.setenv("HOME", "/nowhere/dev")


@pytest.mark.parametrize(("rule", "tool", "text"), list(load_cases("stopped.txt")))
def test_destructive_call_matches_expected_rule(rule, tool, text):
    decision = evaluate(tool, text, Policy(), PROJECT_DIRECTORY)
    assert decision.rule == rule
    assert decision.action != "allow"


@pytest.mark.parametrize(("_", "tool", "text"), list(load_cases("allowed.txt")))
def test_safe_call_is_allowed(_, tool, text):
    decision = evaluate(tool, text, Policy(), PROJECT_DIRECTORY)
    assert (decision.action, decision.rule, decision.command) == ("allow", None, None)


def test_rule_names_are_unique_and_documented():
    names = [rule.name for rule in starter_rules()]
    manual = (Path(__file__).parents[2] / "docs/policy.md").read_text(encoding="utf-8")
    assert len(set(names)) == len(names)
    assert [name for name in names if f"`{name}`" not in manual] == []
