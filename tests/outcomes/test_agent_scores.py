"""Tests of scores for agents with nonstandard transcript formats."""

import json
import shutil

import pytest

from agentobs import outcomes

from support import claude
from support.coding_sessions import COMMIT_CALL, EDIT_CALL, PASSING_TEST_CALL, write_coding_session


def write_cline_session(home_directory, session_id):
    def build_message(role, offset_ms, **block):
        return {"id": f"{session_id}{offset_ms}", "role": role, "ts": 1_790_000_000_000 + offset_ms, "content": [block]}

    change = {"path": "/srv/shop/cart.py", "old_text": "a", "new_text": "b"}
    messages = [
        build_message("user", 0, type="text", text="Fix the cart"),
        build_message("assistant", 1, type="tool_use", id="t1", name="editor", input=change),
        build_message("user", 2, type="tool_result", tool_use_id="t1"),
        build_message("assistant", 3, type="text", text="Done.") | {"metrics": {"inputTokens": 10}},
    ]
    (directory := home_directory / ".cline/data/sessions" / session_id).mkdir(parents=True)
    (directory / f"{session_id}.messages.json").write_text(json.dumps({"messages": messages}))
    (directory / f"{session_id}.json").write_text('{"cwd": "/srv/shop"}')


@pytest.mark.parametrize("session_count", [1, 6])
def test_score_is_independent_of_batch_size(home_directory, session_count):
    for index in range(session_count):
        write_cline_session(home_directory, f"s{index}")
    assert [scored_session.outcome.score for scored_session in outcomes.report().sessions] == [0.4] * session_count


def test_calls_without_results_are_scored():
    calls = [claude.make_tool_use("toolu_1", **EDIT_CALL[0]), claude.make_tool_use("toolu_2", command=COMMIT_CALL[0])]
    claude.append_transcript(
        "s1",
        [claude.make_prompt(), *(claude.make_response(f"m{index}", content=call) for index, call in enumerate(calls))],
    )
    assert outcomes.score("s1").outcome.score == 0.7


def test_aider_test_run_and_commit_are_scored(home_directory):
    lines = [
        "# aider chat started at 2026-03-01 23:00:00",
        "> Model: gpt-5 with diff edit format  ",
        "#### Fix the cart  ",
        "cart.py\n```\n<<<<<<< SEARCH\na\n=======\nb\n>>>>>>> REPLACE\n```",
        "> Tokens: 9.0k sent, 40 received.  ",
        "> Applied edit to cart.py  \n> Commit 1a2b3c4 Fix the cart  \n> Running pytest  \n> 3 passed in 0.12s  ",
    ]
    (home_directory / "project/.aider.chat.history.md").write_text("\n\n".join(["", *lines, ""]))
    assert [scored_session.outcome.score for scored_session in outcomes.report().sessions] == [1.0]


@pytest.mark.parametrize(
    ("command", "output", "expected_score"),
    [
        ("tox -e py311", "py311: OK", 1.0),
        ("tox -e lint", "lint: OK", 0.7),
        ("nox -s tests", "", 1.0),
        ("nox -s docs", "", 0.7),
        ("python -m unittest", "Ran 0 tests in 0.000s\n\nOK", 0.7),
        ("pytest | tee results.txt", "3 passed in 1s", 1.0),
    ],
)
def test_tested_result_requires_executed_tests(command, output, expected_score):
    write_coding_session("s1", EDIT_CALL, COMMIT_CALL, (command, output, False))
    assert outcomes.score("s1").outcome.score == expected_score


def test_pull_request_created_by_mcp_tool_is_linked(run_cli):
    url = "https://github.com/acme/shop/pull/7"
    write_coding_session(
        "s1",
        EDIT_CALL,
        PASSING_TEST_CALL,
        COMMIT_CALL,
        ({"name": "mcp__github__create_pull_request"}, json.dumps({"url": url}), False),
    )
    assert f"Pull request: {url}" in run_cli("outcomes", "s1").output
    assert "acme/shop#7" in run_cli("prs", "--all").output


def test_score_persists_without_transcript_and_lists_unpriced_model(run_cli):
    path = write_coding_session("s1", EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL, model="in-house")
    original_outcome = outcomes.score("s1").outcome
    shutil.rmtree(path.parent)
    assert outcomes.score("s1").outcome.score == original_outcome.score == 1
    assert "Excludes models with no price: in-house" in run_cli("outcomes", "--all", "-n", 0).output
