import csv
import io
import json
import shutil
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import Blocked, Guard, Usage, analysis, events, maintenance, price, reports
from agentobs.cli.pricing import list_prices
from agentobs.cli.replay import replay_policy
from agentobs.reports import Filter
from agentobs.reports.health_formula import Step, compute_health

from support.claude import append_transcript, make_response
from support.session_builder import MODEL, START_TIME, SessionBuilder, build_sample_session


def test_stats_counts_sessions_messages_calls_and_cost(database_backend):
    build_sample_session().write_to_ledger()
    SessionBuilder("quiet", agent="cursor", cwd="/code/site").add_prompt().add_call().write_to_ledger()
    report = reports.stats()
    totals = report.totals
    assert (totals.sessions, totals.messages, totals.tool_calls, totals.errors) == (2, 6, 5, 1)
    assert [(row.provider, row.cost_usd) for row in report.agents] == [("claude", Decimal("0.012")), ("cursor", None)]
    assert [(row.name, row.value) for row in (*report.skills, *report.mcp_servers)] == [("pdf", 1), ("github", 1)]
    assert [(row.key, row.total_tokens) for row in reports.usage(by="agent").rows] == [
        ("claude", 4000),
        ("cursor", None),
    ]
    assert [row.name for row in reports.projects(Filter(project="SITE")).projects] == ["site"]
    assert reports.stats(Filter(model=MODEL)).totals.tool_calls == 4


def test_tools_detail_splits_by_program_and_estimates_carried_tokens(database_backend):
    build_sample_session().write_to_ledger()
    bash_usage = reports.tools(detail=True).tools[0]
    assert (bash_usage.calls, bash_usage.errors, bash_usage.chars, bash_usage.largest, bash_usage.mean_ms) == (
        2,
        1,
        4002,
        4000,
        1000,
    )
    assert [(part.name, part.carried_tokens) for part in bash_usage.parts] == [("git", 2000), ("ls", 0)]
    assert reports.tools().total.chars == 4006


def test_pagination_returns_each_row_once(database_backend):
    for index in range(3):
        build_sample_session(f"s{index}").add_request(1000 * index).write_to_ledger()
    assert [row.id for row in reports.sessions(sort="cost", limit=2, offset=1).sessions] == ["s1", "s0"]
    keys = [call.key for offset in range(0, 15, 5) for call in reports.calls(limit=5, offset=offset).calls]
    assert len(keys) == len(set(keys)) == 12
    assert [call.status for call in reports.calls(status="error").calls] == ["error"] * 3


def test_health_penalties_reference_event_keys(database_backend):
    builder = SessionBuilder().add_prompt().add_request()
    for _ in range(4):
        builder.add_call(status="error").add_call("Read")
    builder.add_event(events.Compaction).write_to_ledger()
    build_sample_session("fine").write_to_ledger()
    SessionBuilder("idle").add_prompt().write_to_ledger()
    worst_health, completed_health, idle_health = (row.health for row in reports.sessions(sort="health").sessions)
    points = {penalty.signal: (penalty.points, len(penalty.events)) for penalty in worst_health.penalties}
    assert points == {"outcome": (15, 1), "tool_failures": (25, 4), "retry_loops": (6, 4), "compactions": (3, 1)}
    assert worst_health.penalties[0].events == (reports.calls(Filter(session="s1")).calls[0].key,)
    assert (worst_health.score, worst_health.grade, completed_health.score, completed_health.outcome, idle_health) == (
        51,
        "F",
        87,
        "completed",
        None,
    )


@given(st.lists(st.sampled_from(["error", "success", "declined", "pending"])))
def test_health_penalizes_only_error_statuses(statuses):
    health = compute_health(
        Step(timestamp, "", "Bash", status, str(timestamp)) for timestamp, status in enumerate(statuses)
    )
    assert 57 <= health.score <= 100
    assert (health.score == 100) == ("error" not in statuses)


@pytest.mark.parametrize(
    ("zone", "midnight", "hours"),
    [
        ("Asia/Tokyo", "2026-03-08T00:00+09:00", 24),
        ("Asia/Kolkata", "2026-03-08T00:00+05:30", 24),
        ("America/New_York", "2026-03-08T00:00-05:00", 23),
    ],
)
def test_day_boundaries_follow_filter_timezone(zone, midnight, hours):
    builder = (
        SessionBuilder(start_time=datetime.fromisoformat(midnight) - timedelta(seconds=2))
        .add_request(1)
        .add_request(10)
        .add_call()
    )
    builder.advance_clock(hours=hours, seconds=-4).add_request(100).add_request(1000).add_call().write_to_ledger()
    assert [row.input_tokens for row in reports.usage(Filter(timezone=zone)).rows] == [1, 110, 1000]
    totals = reports.stats(Filter(since="2026-03-08", until="2026-03-08", timezone=zone)).totals
    assert (totals.input_tokens, totals.tool_calls, totals.active_days) == (110, 1, 1)


@pytest.mark.parametrize("by", ["day", "month", "model"])
def test_group_cost_equals_request_costs_across_price_changes(by):
    builder, expected_cost = SessionBuilder(start_time=datetime(2025, 6, 8, tzinfo=UTC)), Decimal(0)
    for _ in range(40):  # o3 became cheaper on 10 June, and DeepSeek is cheaper at night
        for model in ("o3", "deepseek-chat", MODEL):
            expected_cost += price(model, Usage(input=1000), builder.current_time).usd
            builder.add_request(1000, model)
        builder.advance_clock(hours=3)
    builder.write_to_ledger()
    assert (
        len({price("o3", Usage(input=1), timestamp).usd for timestamp in (builder.events[0].at, builder.current_time)})
        == 2
    )
    assert reports.usage(by=by).total.cost_usd == expected_cost


def test_blocks_prefer_vendor_reset_time(database_backend):
    builder = (
        SessionBuilder().add_request(1).advance_clock(hours=4).add_request(2).advance_clock(hours=3).add_request(4)
    )
    builder.add_event(
        events.RateLimit, minutes=300, used_percent=40, resets_at=START_TIME + timedelta(hours=11)
    ).write_to_ledger()
    first_block, second_block = reports.blocks().blocks
    assert (first_block.starts_at, first_block.estimated, first_block.input_tokens) == (
        START_TIME + timedelta(seconds=1),
        True,
        3,
    )
    assert (second_block.starts_at, second_block.estimated, second_block.reported_percent) == (
        START_TIME + timedelta(hours=6),
        False,
        40,
    )
    assert reports.blocks(Filter(since=START_TIME + timedelta(hours=3))).blocks == (first_block, second_block)


def test_hints_require_twenty_calls(database_backend):
    builder = SessionBuilder().add_request(3_000_000)
    for _ in range(19):
        builder.add_call(status="error", command="make the-whole-thing")
    builder.write_to_ledger()
    assert reports.hints() == []
    builder.add_call().write_to_ledger()
    hint_weights = [(hint.kind, hint.weight) for hint in reports.digest().hints]
    assert hint_weights == [("large_session", 60), ("repeated_call", 57), ("failing_tool", 38)]


def test_export_writes_all_rows_and_escapes_formulas(database_backend):
    builder = SessionBuilder().add_request()
    for _ in range(600):
        builder.add_call(output='=HYPERLINK("x")')
    builder.write_to_ledger()
    assert reports.export(file := io.StringIO()) == 600
    assert {row["output_summary"] for row in csv.DictReader(io.StringIO(file.getvalue()))} == {'\'=HYPERLINK("x")'}
    assert [row["cost_usd"] for row in reports.export_rows("requests")] == [Decimal("0.003")]
    assert [row["tool_call_count"] for row in reports.export_rows("sessions")] == [600]


def test_audit_lists_blocked_call(database_backend, run_cli):
    @Guard("bot").tool
    def shell(command): ...

    with pytest.raises(Blocked):
        shell("rm -rf /")
    assert "shell rm -rf /" in run_cli("audit").output
    assert json.loads(run_cli("export", "--table", "decisions", "-f", "json").output)[0]["decision"] == "block"


def test_price_override_applies_to_next_report(run_cli):
    SessionBuilder().add_request(1_000_000, "in-house").write_to_ledger()
    assert reports.stats().totals.cost_usd is None
    run_cli("pricing", "set", "in-house", "--input", "2", "--output", "4")
    assert reports.stats().totals.cost_usd == 2


def test_replay_deduplicates_forks_and_falls_back_to_summaries(home_directory):
    commands = ["echo " + "a " * 400 + "; rm -rf /", "API_KEY=hunter2hunter2 rm -rf ~", "ls"]
    (directory := home_directory / ".claude/projects/app").mkdir(parents=True)
    calls = [
        {"type": "tool_use", "id": f"toolu_{index}", "name": "Bash", "input": {"command": text}}
        for index, text in enumerate(commands)
    ]
    message = {"id": "msg_1", "model": MODEL, "content": calls, "usage": {"input_tokens": 5}}
    for session in ("original", "fork"):
        record = {"type": "assistant", "sessionId": session, "timestamp": START_TIME.isoformat(), "requestId": "r"}
        (directory / f"{session}.jsonl").write_text(json.dumps(record | {"cwd": "/code", "message": message}) + "\n")
    full_replay, original_stats = reports.replay(), reports.stats()
    assert (full_replay.calls, full_replay.blocked, full_replay.from_summaries) == (3, 2, 0)
    assert "hunter2" not in repr(full_replay)
    shutil.rmtree(directory)
    summary_replay = reports.replay()
    assert (summary_replay.calls, summary_replay.blocked, summary_replay.from_summaries, reports.stats()) == (
        3,
        1,
        3,
        original_stats,
    )
    assert "Example" in replay_policy.help


@pytest.mark.parametrize(
    "command", ["usage", "stats", "digest", "sessions", "projects", "tools", "calls", "blocks", "audit"]
)
def test_report_command_supports_help_json_and_escapes_control_characters(run_cli, command):
    assert "Example" in run_cli(command, "--help").output
    assert "Try --all" in run_cli(command).output
    build_sample_session(cwd="/code/\x1b[31mred").add_call("\x1b]0;title\x07").write_to_ledger()
    assert "\x1b" not in run_cli(command, "--all", color=True).output
    assert json.loads(run_cli(command, "--all", "--json").output).items() >= {"schemaVersion": 1, "days": None}.items()


def test_completion_prints_zsh_script(run_cli):
    assert "_AGENTOBS_COMPLETE=zsh_complete" in run_cli("completion", "zsh").output


def test_displayed_short_id_resolves_to_session(run_cli, database_backend):
    for index, session_id in enumerate(
        ["20260302_100700_aa", "20260302_100900_bb", "20260302_100900_bb-2", "5f1c2d3e-4a"]
    ):
        SessionBuilder(
            session_id, agent="hermes", start_time=START_TIME + timedelta(hours=index)
        ).add_request().write_to_ledger()
    for name in ("bot", "bot", "other-bot"):
        with (guard := Guard(name)).run():
            guard.record(MODEL, Usage(input=1))
    sessions = reports.sessions().sessions
    assert [len(row.short_id) for row in sessions] == [8, 8, 8, 8, 19, 18, 13]
    for offset, row in enumerate(sessions):
        short_id = run_cli("sessions", "--all", "-n", 1, "--offset", offset).output.splitlines()[1].split()[0]
        assert analysis.inspect(short_id).header.key == row.key


def test_session_budget_displays_short_id(run_cli):
    SessionBuilder(
        "cf7f86ba-d69c-4fb8-9eb1-5f644031a5f0", start_time=datetime.now(UTC) - timedelta(minutes=1)
    ).add_request().write_to_ledger()
    run_cli("budget", "set", "--session", 1)
    assert "session cf7f86ba" in run_cli("budget").output
    assert max(map(len, run_cli("forecast").output.splitlines())) <= 80


@pytest.mark.parametrize(
    "command", ["usage", "stats", "digest", "sessions", "projects", "blocks", "budget", "forecast", "session s1"]
)
def test_subscription_cost_is_labeled_api_equivalent(run_cli, home_directory, command):
    (home_directory / ".claude").mkdir()
    append_transcript("s1", [make_response("m1", at=datetime.now(UTC))])
    (home_directory / ".claude.json").write_text('{"oauthAccount": {"seatTier": "max"}}')
    run_cli("budget", "set", "--daily", 1)
    assert "API-equivalent usage" in run_cli(*command.split()).output


def test_carried_tokens_is_none_after_prune():
    build_sample_session().write_to_ledger()
    maintenance.prune(1)
    assert reports.tools(detail=True).total.carried_tokens is None


def test_calls_command_lists_newest_first(run_cli):
    build_sample_session().write_to_ledger()
    lines = run_cli("calls", "--all").output.splitlines()
    assert ("Skill" in lines[1], "git status" in lines[4], lines[-1]) == (True, True, "4 of 4 calls.")
    assert len(json.loads(run_cli("calls", "--all", "--status", "error", "--json", "-n", 0).output)["calls"]) == 1


def test_price_list_drops_optional_columns_before_truncating_names(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    list_prices.callback("opus-4-6", as_json=False)
    lines = capsys.readouterr().out.splitlines()
    assert "anthropic/claude-opus-4.6-fast" in "".join(lines)
    assert max(len(click.unstyle(line)) for line in lines) <= 80


@pytest.mark.parametrize("command", ["sessions", "calls"])
def test_timestamp_from_another_year_includes_year(run_cli, command):
    build_sample_session(start_time=datetime(2024, 10, 27, 12, tzinfo=UTC)).write_to_ledger()
    assert "2024-10-27" in run_cli(command, "--all").output


def test_budget_accepts_options_before_check_subcommand(run_cli):
    assert json.loads(run_cli("budget", "--json", "check").output)["budgets"] == []


def test_usage_merges_model_id_spellings():
    SessionBuilder().add_request(1, "claude-sonnet-4.6").add_request(2, "claude-sonnet-4-6").write_to_ledger()
    assert [(row.key, row.input_tokens) for row in reports.usage(by="model").rows] == [("claude-sonnet-4-6", 3)]
    assert reports.usage(Filter(model="claude-sonnet-4.6")).total.input_tokens == 3


@pytest.mark.parametrize(
    ("arguments", "expected_suffix"),
    [
        (["usage"], ", in the last 30 days."),
        (["projects"], ", in the last 7 days."),
        (["tools", "--today"], "4 calls, today."),
        (["stats", "--all"], " at list prices."),
    ],
)
def test_report_footer_states_time_range(run_cli, arguments, expected_suffix):
    build_sample_session(start_time=datetime.now(UTC)).write_to_ledger()
    assert f"{expected_suffix}\n" in run_cli(*arguments).output
