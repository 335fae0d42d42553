"""Tests of each digest hint, at and above its threshold."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from agentobs import Budget, Usage, budget, events, reports
from agentobs.events import Body

from support.session_builder import MODEL, SessionBuilder


def add_calls(builder, tool_name, call_count, *, failure_count=0, seconds=1, output="ok", **tool_input):
    for index in range(call_count):
        key, status = f"{builder.session}{len(builder.events)}", "error" if index < failure_count else "success"
        builder.add_event(events.ToolCall, key, name=tool_name, input=Body(tool_input or {"n": index})).advance_clock(
            seconds=seconds - 1
        )
        builder.add_event(events.ToolResult, key, status=status, output=Body(output))
    return builder


def build_baseline_session(session="s1", **options):
    """Return a builder for `session` with enough calls for hints: 40 output characters from each of two tools."""
    return add_calls(add_calls(SessionBuilder(session, **options), "Read", 20), "Grep", 20)


def get_hint_titles(builder):
    builder.write_to_ledger()
    return {hint.kind: hint.title for hint in reports.hints(reports.Filter(session=builder.session), limit=99)}


def add_unpriced_requests(builder, unpriced_count):
    for index in range(10):
        builder.add_request(model="in-house" if index < unpriced_count else MODEL)
    return builder


EVENT_FACTORIES = {
    "large_session": lambda builder, tokens: builder.add_request(tokens),
    "unpriced": add_unpriced_requests,
    "heavy_tool": lambda builder, chars: add_calls(builder, "Fetch", 1, output="x" * chars),
    "slow_tool": lambda builder, seconds: add_calls(builder, "Build", 10, seconds=seconds),
    "failing_tool": lambda builder, failing: add_calls(builder, "Edit", 40, failure_count=failing),
    "repeated_call": lambda builder, times: add_calls(builder, "Bash", times, command="make " + "all " * 20),
}


@pytest.mark.parametrize(
    ("kind", "threshold", "expected_title"),
    [
        ("large_session", 2_000_000, "One session used 2.0M input tokens, excluding cache reads"),
        ("unpriced", 2, "30% of requests have no price (in-house)"),
        ("heavy_tool", 97, "Fetch returned 55% of all result text"),
        ("slow_tool", 20, "Build averages 21 s per call, 4 minutes in total"),
        ("failing_tool", 1, "Edit failed 2 of 40 calls (5%)"),
        ("repeated_call", 7, f"The same Bash call ran 8 times: make {'all ' * 13}all…"),
    ],
)
def test_hint_appears_only_above_threshold(kind, threshold, expected_title):
    assert get_hint_titles(EVENT_FACTORIES[kind](build_baseline_session("quiet"), threshold)) == {}
    assert get_hint_titles(EVENT_FACTORIES[kind](build_baseline_session(), threshold + 1)) == {kind: expected_title}


def test_repeated_call_hint_ignores_shell_description():
    builder = build_baseline_session()
    for index in range(8):
        add_calls(builder, "Bash", 1, command="make all the docs", description=f'Try "{index}"' + "!" * index)
        add_calls(builder, "Task", 1, prompt="Look around the code", description=f"Part {index}")
    assert get_hint_titles(builder) == {"repeated_call": "The same Bash call ran 8 times: make all the docs"}


@pytest.mark.parametrize(
    "add_activity",
    [
        pytest.param(lambda builder: add_calls(builder, "AskUserQuestion", 10, seconds=600), id="interactive-tool"),
        pytest.param(lambda builder: add_calls(builder, "Build", 9, seconds=600, failure_count=9), id="too-few-calls"),
        pytest.param(lambda builder: add_calls(builder, "Bash", 20, command="git status"), id="short-command"),
        pytest.param(
            lambda builder: builder.add_event(events.Request, model=MODEL, usage=Usage(cache_read=10**8)), id="cached"
        ),
        pytest.param(lambda builder: builder.add_request(0, "auto", quality="unrecorded"), id="unrecorded-usage"),
    ],
)
def test_exempt_activity_produces_no_hints(add_activity):
    assert get_hint_titles(add_activity(build_baseline_session())) == {}


def test_heavy_tool_hint_requires_multiple_tools():
    assert get_hint_titles(add_calls(SessionBuilder(), "Read", 20, output="x" * 1000)) == {}


def test_subscription_with_only_usd_budgets_gets_token_hint(home_directory):
    builder = build_baseline_session().add_request()
    budget.save(Budget(usd=5, period="daily"))
    assert get_hint_titles(builder) == {}
    (home_directory / ".claude.json").write_text('{"oauthAccount": {"organizationType": "claude_pro"}}')
    budget.save(Budget(tokens=5, period="daily", agent="codex"))
    assert get_hint_titles(builder) == {"dollar_budget": "1 of 1 budgets count dollars, but Claude Pro is a flat fee"}
    budget.save(Budget(tokens=5, period="daily", agent="claude"))
    assert get_hint_titles(builder) == {}


def test_digest_prints_previous_period_and_hints(run_cli):
    now = datetime.now(UTC)
    SessionBuilder("older", start_time=now - timedelta(hours=11)).add_request(100_000).write_to_ledger()
    SessionBuilder("before", start_time=now - timedelta(hours=9)).add_request(10_000).write_to_ledger()
    add_calls(build_baseline_session(start_time=now - timedelta(hours=1)), "Edit", 10, failure_count=5).add_request(
        20_000
    ).write_to_ledger()
    report = reports.digest(reports.Filter(since="5h"))
    assert (report.totals.cost_usd, report.previous.cost_usd) == (Decimal("0.06"), Decimal("0.03"))
    output = run_cli("digest", "--since", "5h").output
    assert "Previous period: $0.03" in output
    assert "Hints\n  Edit failed 5 of 10 calls (50%)" in output
    assert reports.digest().previous is None
