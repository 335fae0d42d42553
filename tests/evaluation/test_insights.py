import json

import pytest

from agentobs import Guard, evaluation
from agentobs.evaluation.failure_patterns import normalize_error

from support.coding_sessions import COMMIT_CALL, EDIT_CALL, FAILING_TEST_CALL, PASSING_TEST_CALL, write_coding_session


@pytest.mark.parametrize(
    ("first_error", "second_error"),
    [
        ("Exit code 1\ncat: src/a.py: No such file or directory", "Exit code 2\ncat: b.txt: No such file or directory"),
        ("Traceback (most recent call last):\n  File 'a'\nKeyError: 'id'", 'KeyError: "name"'),
        ("Timed out after 30s at https://a.example/x", "Timed out after 120s at http://b.example"),
        ("cart.py:404: error: bad object 1a2b3c4", "tax.py:7: error: bad object f00ba12"),
    ],
)
def test_errors_differing_only_in_values_normalize_equally(first_error, second_error):
    assert normalize_error(first_error) == normalize_error(second_error)


def test_different_errors_normalize_differently():
    assert len({normalize_error(text) for text in ("API Error: 429", "API Error: 500", "KeyError: 'a'", "")}) == 4


def test_insights_finds_patterns_without_model(database_backend, run_cli):
    failing_calls = [(f"cat {name}.py", f"cat: {name}.py: No such file or directory", True) for name in "ab"]
    write_coding_session("s1", *[failing_calls[0]] * 3, EDIT_CALL, FAILING_TEST_CALL)
    write_coding_session("s2", *[failing_calls[1]] * 3, ("ls", "only once", True), EDIT_CALL, FAILING_TEST_CALL)
    shell_tool = Guard("bot").tool(name="shell", on_refusal="return")(lambda command: None)
    for _ in range(2):
        shell_tool("rm -rf /")
    counts_by_kind = {pattern.kind: (pattern.sessions, pattern.count) for pattern in evaluation.insights().patterns}
    assert counts_by_kind == {"tool_error": (2, 6), "loop": (2, 2), "failed_tests": (2, 2), "refusal": (1, 2)}
    assert "cat: <path>: No such file" in run_cli("insights", "--all").output
    assert json.loads(run_cli("insights", "--all", "--json").output)["total"] == 4


def test_insights_compares_skills_with_all_sessions(run_cli):
    skill_call = ({"name": "Skill", "skill": "tdd"}, "loaded", False)
    write_coding_session("s1", skill_call, skill_call, EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL)
    write_coding_session("s2", EDIT_CALL)
    report = evaluation.insights()
    assert [(row.key, row.sessions, row.mean_score) for row in report.skills] == [("tdd", 1, 1)]
    assert report.overall.mean_score == 0.7
    assert "tdd" in run_cli("insights", "--all").output
