from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import events, outcomes
from agentobs.events import Body
from agentobs.outcomes import Outcome

from support.coding_sessions import COMMIT_CALL, EDIT_CALL, FAILING_TEST_CALL, PASSING_TEST_CALL

START_TIME = datetime(2026, 3, 10, tzinfo=UTC)


def score_calls(*calls, git_state=None, **options):
    session_events = [events.SessionInfo(session="s", at=START_TIME, cwd="/work/shop")]
    for index, (tool_input, output, is_error) in enumerate(calls):
        arguments = {"command": tool_input} if isinstance(tool_input, str) else dict(tool_input)
        event_fields = {"session": "s", "key": str(index), "at": START_TIME + timedelta(seconds=index)}
        session_events.append(
            events.ToolCall(**event_fields, name=arguments.pop("name", "Bash"), input=Body(arguments))
        )
        session_events.append(
            events.ToolResult(**event_fields, status="error" if is_error else "success", output=Body(output))
        )
    return outcomes.judge(session_events, git_state, **options)


@pytest.mark.parametrize(
    ("calls", "expected_score"),
    [
        ([EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL], 1.0),
        ([EDIT_CALL, FAILING_TEST_CALL, EDIT_CALL, COMMIT_CALL, PASSING_TEST_CALL], 1.0),
        ([EDIT_CALL, COMMIT_CALL], 0.7),
        ([EDIT_CALL, PASSING_TEST_CALL], 0.4),
        ([EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL, EDIT_CALL], 0.4),
        ([EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL, FAILING_TEST_CALL], 0.1),
        ([EDIT_CALL, FAILING_TEST_CALL, COMMIT_CALL], 0.1),
        ([], None),
        ([("git log | head", "abc", False), PASSING_TEST_CALL], None),
        ([({"name": "Write", "file_path": "/tmp/notes.md"}, "ok", False)], None),
        ([({"name": "Write", "file_path": "~/.claude/plans/a.md"}, "ok", False)], None),
        ([(EDIT_CALL[0], "not found", True)], None),
        ([("sed -i s/a/b/ cart.py", "", False)], 0.4),
        ([("cat > new.py <<EOF\npytest\ngit commit\nEOF", "", False)], 0.4),
        ([EDIT_CALL, COMMIT_CALL, ("pytest > run.txt; tail run.txt", "3 passed in 1s", False)], 1.0),
        (
            [EDIT_CALL, COMMIT_CALL, ("pytest > run.txt; true", "", False), ("cat run.txt", "2 failed in 1s", False)],
            0.1,
        ),
        ([EDIT_CALL, ("pytest && git commit -qam 'a; b | c'", "", False)], 1.0),
        ([EDIT_CALL, ("pytest && git commit -am x", "boom", True)], 0.1),
        ([EDIT_CALL, ("pytest && git commit -am x && git push", "[main 1a2b3c4] x\nfatal: no remote", True)], 1.0),
        ([EDIT_CALL, ("git commit -m x; git status", "nothing to commit, working tree clean", False)], 0.4),
        ([EDIT_CALL, ("git commit -m x", "hook failed", True)], 0.4),
        ([EDIT_CALL, ("git commit --dry-run", "", False), ("git log --grep commit", "", False)], 0.4),
        ([EDIT_CALL, ("git -C . -c user.name=x commit -qm \"$(cat <<'EOF'\nFix\nEOF\n)\"", "", False)], 0.7),
    ],
)
def test_score_matches_outcome_table(calls, expected_score):
    assert score_calls(*calls).score == expected_score


@pytest.mark.parametrize(
    "command",
    """pytest
    cd api && CI=1 uv run --group dev python -m pytest -x 2>&1
    python3 -m unittest discover
    python manage.py test
    bash -lc 'npm test'
    npm run test:unit
    pnpm --filter web test
    yarn jest
    npx vitest run
    timeout 60 go test ./...
    cargo +nightly nextest run
    make -j4 lint test
    ./gradlew :app:testDebugUnitTest
    mvn -q verify
    bundle exec rspec
    docker compose exec app pytest
    node --test
    python test_cart.py
    ./scripts/run_tests.sh
    dotnet test""".splitlines(),
)
def test_runner_commands_are_recognized(command):
    assert score_calls(EDIT_CALL, COMMIT_CALL, (command, "", False)).result == "tested"
    assert score_calls(EDIT_CALL, COMMIT_CALL, (command, "", True)).result == "tests_failed"


@pytest.mark.parametrize(
    "command",
    """echo pytest
    grep -rn "npm test" .
    pip install pytest
    npm install jest
    cat test_cart.py
    test -f cart.py
    pytest --version
    pytest --collect-only
    cargo test --no-run
    go build ./test
    make clean-test
    ./gradlew build -x test
    ruff check tests
    git diff tests""".splitlines(),
)
def test_commands_that_only_mention_tests_are_ignored(command):
    assert score_calls(EDIT_CALL, COMMIT_CALL, (command, "1 failed in 2s", True)).result == "committed"


@pytest.mark.parametrize(
    ("passing_output", "failing_output"),
    [
        ("==== 10 passed, 1 xfailed in 2.1s ====", "\x1b[31m==== 1 error in 0.1s ====\x1b[0m"),
        ("Ran 2 tests in 0.0s\r\n\r\nOK (skipped=1)\r\n", "Ran 2 tests in 0.0s\n\nFAILED (failures=1)"),
        ("Tests:       20 passed, 20 total", "Test Suites: 1 failed, 1 total\nTests:       4 passed, 4 total"),
        ("      Tests  3 passed (3)", "      Tests  1 failed | 2 passed (3)"),
        ("  7 passing (20ms)", "  7 passing (20ms)\n  10 failing"),
        ("# pass 4\n# fail 0", "# pass 3\n# fail 1"),
        (
            "test result: ok. 5 passed; 0 failed;",
            "test result: FAILED. 4 passed; 1 failed;\ntest result: ok. 0 passed;",
        ),
        ("ok  \tshop/cart\t0.01s", "FAIL\tshop/cart\t0.01s\nok  \tshop/tax\t(cached)"),
        ("12 examples, 0 failures", "12 examples, 2 failures"),
        ("[INFO] Tests run: 3, Failures: 0, Errors: 0", "[ERROR] Tests run: 3, Failures: 0, Errors: 1"),
        ("Passed!  - Failed:     0, Passed:     3", "Failed!  - Failed:     1, Passed:     2"),
        ("100% tests passed, 0 tests failed out of 4", "75% tests passed, 1 tests failed out of 4"),
    ],
)
def test_summary_line_determines_result_of_piped_run(passing_output, failing_output):
    assert score_calls(EDIT_CALL, COMMIT_CALL, ("make test 2>&1 | tail", passing_output, False)).result == "tested"
    assert (
        score_calls(EDIT_CALL, COMMIT_CALL, ("make test 2>&1 | tail", failing_output, False)).result == "tests_failed"
    )


@pytest.mark.parametrize("command", ["pytest | grep x", "pytest || true", "pytest; ls", "sh -c 'pytest | wc'"])
@pytest.mark.parametrize("is_error", [False, True])
def test_masked_exit_code_is_ignored(command, is_error):
    assert score_calls(EDIT_CALL, COMMIT_CALL, (command, "", is_error)).result == "committed"


def test_background_run_uses_deferred_result():
    background_call = ("pytest", "Command running in background with ID: b1", False)
    assert score_calls(EDIT_CALL, COMMIT_CALL, background_call).result == "committed"
    assert (
        score_calls(EDIT_CALL, COMMIT_CALL, background_call, ({"name": "TaskOutput"}, "2 failed in 9s", False)).result
        == "tests_failed"
    )


def test_unfinished_session_result_depends_on_liveness_and_commits():
    assert score_calls(EDIT_CALL, unfinished=True).result == "abandoned"
    assert score_calls(EDIT_CALL, unfinished=True, live=True).result == "uncommitted"
    assert score_calls(EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL, unfinished=True).score == 1
    assert score_calls(EDIT_CALL, crashed=True).score == 0


@pytest.mark.parametrize(
    ("prompt_count", "expected_score"), [(10, 0.7), (11, 0.63), (15, 0.63), (16, 0.525), (20, 0.525), (21, 0.35)]
)
def test_score_matches_efficiency_table(prompt_count, expected_score):
    assert Outcome.of("committed", prompt_count).score == expected_score


@given(
    st.lists(st.tuples(st.text("pytes gicom|&;\n'$(", max_size=30), st.text(max_size=30), st.booleans()), max_size=4)
)
def test_failed_last_run_overrides_earlier_calls(calls):
    assert score_calls(*calls, FAILING_TEST_CALL).score == 0.1
