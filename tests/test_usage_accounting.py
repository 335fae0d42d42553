"""End-to-end tests of token accounting edge cases, from an agent's files to the reported output."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from agentobs import Budget, Usage, budget, ingest, meters, reports
from agentobs._util import clock

from support import opencode
from support.claude import append_transcript, make_response
from support.codex import Rollout, make_token_counts
from support.ledger import import_token_totals


def test_mid_stream_token_count_is_reported_as_lower_bound(run_cli):
    long_content = [{"type": "text", "text": "word " * 2000}]
    append_transcript(
        "s1",
        [make_response("m1", 3, input=1, content=long_content, stop=None, usage={"cache_read_input_tokens": 80_000})],
    )
    assert import_token_totals() == (1, 3, 80_000, 0)
    assert "1 request: the agent logged only a lower bound" in run_cli("usage", "--all").output


@pytest.mark.parametrize(("output_tokens", "expected_attempt_rows"), [(0, []), (2, [("claude-opus-4-8", 7002)])])
def test_attempt_before_model_fallback_is_counted_only_if_it_produced_output(output_tokens, expected_attempt_rows):
    attempts = [
        {"type": "message", "model": "claude-opus-4-8", "input_tokens": 7000, "output_tokens": output_tokens},
        {"type": "fallback_message", "model": "claude-opus-4-6", "input_tokens": 100, "output_tokens": 10},
    ]
    append_transcript("s1", [make_response("m1", usage={"iterations": attempts})])
    assert [(row.key, row.total_tokens) for row in reports.usage(by="model").rows] == [
        *expected_attempt_rows,
        ("claude-opus-4-6", 110),
    ]


def test_reports_include_caveat_about_unlogged_requests(run_cli):
    append_transcript("s1", [make_response("m1")])
    assert "never logged" in json.loads(run_cli("stats", "--all", "--json").stdout)["agents"][0]["caveat"]
    assert "never logged" in run_cli("agents").output


def test_cache_writes_without_ttl_use_five_minute_rate():
    append_transcript("s1", [make_response("m1", 0, input=0, usage={"cache_creation_input_tokens": 100_000})])
    assert reports.usage().total.cost_usd == 100_000 * Decimal("5e-6") * Decimal("1.25")


def test_turn_crossing_midnight_is_split_between_daily_windows(monkeypatch):
    midnight = datetime(2026, 3, 11, tzinfo=UTC)
    monkeypatch.setattr(clock, "now_ms", lambda: clock.to_ms(midnight + timedelta(minutes=1)))
    append_transcript(
        "s1",
        [make_response("m1", 900, input=0, at=midnight - timedelta(seconds=1)), make_response("m2", 7, at=midnight)],
    )
    statuses = budget.check([Budget(tokens=1000, period=period) for period in ("daily", "weekly", "session")])
    assert [(status.spent, status.exceeded) for status in statuses] == [(107, False), (1007, True), (1007, True)]


def test_unknown_codex_originator_is_counted():
    Rollout(originator="codex_some_new_app", source="some-new-surface").add_turn().add_usage(100, 0, 1).write_file()
    assert import_token_totals() == (100, 1, 0, 0)


def test_unrecognized_files_produce_warning_instead_of_zero_cost(run_cli):
    append_transcript("s1", [{"type": "new-format", "tokens": 5}])
    for _ in range(2):
        result = run_cli("usage", "--all")
        assert ("none understood" in result.stderr, "$0" in result.stdout) == (True, False)
    append_transcript("s2", [make_response("m1", 5)])
    assert not run_cli("usage", "--all").stderr


def add_opencode_message(database, token_count):
    database.add_message("x", f"m{token_count}", opencode.make_assistant_message(token_count, token_count))


@pytest.mark.parametrize("leftover", ["nothing", "wal_file"])
def test_import_handles_agent_database_in_read_only_directory(home_directory, leftover):
    directory = home_directory / ".local/share/opencode"
    database = opencode.Database(directory)
    database.execute_sql("PRAGMA journal_mode = WAL")
    database.add_session("x", 0)
    add_opencode_message(database, 1)
    assert import_token_totals()[0] == 1
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute("SELECT * FROM session").fetchall()
        add_opencode_message(database, 2)
        shutil.copytree(directory, home_directory / "crashed", ignore=shutil.ignore_patterns("*-shm"))
    source = home_directory / "crashed" if leftover == "wal_file" else directory
    mount_command = ["unshare", "-rm", "sh", "-c", 'mount -r --bind "$0" "$1" && shift && "$@"', source, directory]
    if not shutil.which("unshare") or subprocess.run([*mount_command, "true"], capture_output=True).returncode:
        pytest.skip("a private mount (`unshare -rm`) is not allowed here")

    command = [*mount_command, sys.executable, "-m", "agentobs", "agents", "--import", "--agent", "opencode", "--json"]
    output = json.loads(subprocess.check_output(command))
    assert output["agents"][0]["files"] == 1
    # SQLite cannot read a write-ahead log without creating its index file, and ignoring the log would lose its rows.
    is_unreadable = leftover == "wal_file"
    assert [str(database.path) in str(problem) for problem in output["imported"]["problems"]] == [True] * is_unreadable
    assert reports.usage(sync=False).total.input_tokens == (1 if is_unreadable else 3)
    assert (ingest.import_history().problems, import_token_totals()[0]) == ((), 3)


def test_response_missing_message_or_request_id_counts_once():
    message_id = "msg_01" + "a" * 22
    records_without_request_id = [make_response(message_id, output, requestId=None) for output in (1, 5)]
    records_without_message_id = [
        make_response("", output, requestId=request) for request in ("r1", "r2") for output in (1, 20)
    ]
    append_transcript("s1", records_without_request_id + records_without_message_id)
    append_transcript(
        "s2", [make_response(message_id, 5, requestId=None, session="s2", at=60)]
    )  # a duplicate with a new record ID
    assert import_token_totals() == (300, 45, 0, 0)


def test_later_smaller_token_count_does_not_lower_usage():
    append_transcript("s1", [make_response("m1", 159, stop=None), make_response("m1", 9, stop=None)])
    assert import_token_totals() == (100, 159, 0, 0)


def test_sequential_gateway_response_ids_are_not_merged_across_sessions():
    for minute in (0, 1):
        rollout = Rollout(minute, records=True).add_turn().add_record("turn_context", service_tier="priority")
        rollout.add_record("token_usage_record", response_id="resp_0", usage=make_token_counts(100, 0, 1))
        rollout.add_record("token_usage_record", response_id="resp_1").write_file()
    assert import_token_totals() == (200, 2, 0, 0)
    assert {row["tier"] for row in reports.export_rows("requests")} == {"priority"}


def test_blocked_google_prompt_is_complete_and_counts_input():
    chunks = [
        {"candidates": [], "modelVersion": "gemini-2.5-pro", "usageMetadata": {}},
        {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 70}},
    ]
    assert meters.read(chunks) == [meters.Metered("gemini-2.5-pro", Usage(input=70))]
