import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from agentobs import maintenance, outcomes
from agentobs.adapters.claude import ClaudeCode
from agentobs.outcomes import Evidence, GitState, Outcome
from agentobs.reports import Filter
from agentobs.store.location import Location

from support import claude
from support.coding_sessions import (
    COMMIT_CALL,
    EDIT_CALL,
    FAILING_TEST_CALL,
    PASSING_TEST_CALL,
    create_repository,
    run_git,
    write_coding_session,
)

SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def get_result(session_name="s1"):
    return outcomes.score(session_name).outcome.result


def get_past_time(**duration):
    return datetime.now(UTC) - timedelta(**duration)


def test_cost_per_success_includes_failed_sessions(database_backend):
    write_coding_session("good", EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL, prompt_count=11)
    write_coding_session("bad", EDIT_CALL, FAILING_TEST_CALL)
    write_coding_session("question")
    report = outcomes.report(by="agent")
    assert {scored_session.key: scored_session.outcome.score for scored_session in report.sessions} == {
        "claude:good": 0.9,
        "claude:bad": 0.1,
        "claude:question": None,
    }
    (row,) = report.rows
    assert (row.key, row.sessions, row.scored, row.successes, row.mean_score) == ("claude", 3, 2, 1, 0.5)
    assert row.cost_per_success_usd == Decimal(7000 * 5 + 200 * 25) / 10**6


def test_session_overlapping_range_is_scored_in_full():
    write_coding_session("s1", EDIT_CALL, PASSING_TEST_CALL)
    write_coding_session("s1", COMMIT_CALL, start_time=3 * 86_400)
    (scored_session,) = outcomes.report(Filter(since="2026-03-12")).sessions
    assert (scored_session.outcome.score, scored_session.outcome.prompts, scored_session.cost_usd) == (
        1,
        2,
        Decimal(5000 * 5 + 200 * 25) / 10**6,
    )
    assert not outcomes.report(Filter(until="2026-03-11")).sessions


def test_unpriced_model_has_unknown_cost_per_success():
    write_coding_session("s1", EDIT_CALL, COMMIT_CALL, model="house-model")
    (row,) = outcomes.report().rows
    assert (row.successes, row.cost_per_success_usd, row.unpriced_models) == (1, None, ("house-model",))


def test_scores_are_cached_and_persist_without_transcripts(monkeypatch):
    paths = [write_coding_session(f"s{index}", EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL) for index in range(8)]
    assert outcomes.report().total.mean_score == 1
    with monkeypatch.context() as patch:
        patch.setattr(ClaudeCode, "read", lambda *_, **__: pytest.fail("read again"))
        assert outcomes.report().total.mean_score == 1
    for path in paths:
        path.unlink()
    assert outcomes.report().total.mean_score == 1


def test_truncated_ledger_output_is_not_evidence(run_cli):
    paths = (
        write_coding_session("piped", EDIT_CALL, FAILING_TEST_CALL, COMMIT_CALL),
        write_coding_session("plain", EDIT_CALL, ("pytest", "." * 900, False), COMMIT_CALL),
    )
    run_cli("import")
    for path in paths:
        path.unlink()
    assert (get_result("piped"), get_result("plain")) == ("committed", "tested")
    assert "only the ledger's summaries" in run_cli("outcomes", "plain").output


def test_fork_score_excludes_inherited_actions():
    records = list(
        map(json.loads, write_coding_session("s1", EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL).read_text().splitlines())
    )
    claude.append_transcript("s2", claude.fork_records(records, "s2"))
    write_coding_session("s2", start_time=600)
    assert (get_result("s1"), get_result("s2")) == ("tested", "unscored")


def test_aider_edits_and_commits_are_scored(home_directory):
    lines = [
        "#### Add a discount  ",
        "",
        "Done.",
        "",
        "> Tokens: 2k sent, 9 received.  ",
        "> Applied edit to cart.py  ",
    ]
    text = "\n".join(["# aider chat started at 2026-03-10 12:00:00", "", *lines, "> Commit 1a2b3c4 Discount  ", ""])
    (home_directory / "project" / ".aider.chat.history.md").write_text(text)
    assert [scored_session.outcome.result for scored_session in outcomes.report().sessions] == ["committed"]


def test_live_session_is_not_abandoned():
    write_coding_session("old", EDIT_CALL, is_finished=False)
    write_coding_session("waiting", EDIT_CALL, is_finished=False, start_time=get_past_time(minutes=10))
    assert (get_result("old"), get_result("waiting")) == ("abandoned", "uncommitted")
    assert outcomes.score("waiting").outcome.live


def test_heartbeat_timeout_is_crash_until_newer_state(database_backend):
    write_coding_session("s1", EDIT_CALL, start_time=get_past_time(minutes=10))
    outcomes.mark("claude:s1", "alive", get_past_time(minutes=9))
    assert get_result() == "crashed"
    outcomes.mark("claude:s1", "ended", get_past_time(minutes=8))
    outcomes.mark("claude:s1", "alive", get_past_time(minutes=9))
    assert get_result() == "uncommitted"
    outcomes.mark("claude:s1", "crashed")
    assert get_result() == "crashed"


def test_external_score_takes_precedence_and_is_redacted(database_backend):
    write_coding_session("s1")
    assert get_result() == "unscored"
    outcomes.record("claude:s1", Outcome.of("tested", 12, [Evidence("test", f"token {SECRET}")]), get_past_time(days=1))
    outcomes.record("claude:s1", Outcome.of("abandoned", 1), get_past_time(days=2))
    outcome = outcomes.score("s1").outcome
    assert (outcome.score, outcome.source) == (0.9, "elsewhere")
    assert SECRET not in outcome.evidence[0].text


def test_prune_preserves_score_and_deletes_text(database_backend):
    path = write_coding_session("s1", EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL)
    maintenance.prune(1)
    path.unlink()
    outcome = outcomes.score("s1").outcome
    assert outcome.score == 1
    assert "cart" not in repr(outcome)
    if database_backend == "sqlite":
        assert b"cart.py" not in Location.get_default().database_path.read_bytes()


def test_score_uses_captured_git_state_only(home_directory):
    directory = create_repository(home_directory / "project")
    write_coding_session("s1", EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL, cwd=str(directory))
    (directory / "cart.py").write_text("left over\n")
    outcome = outcomes.score("s1").outcome
    assert (outcome.result, outcome.with_git) == ("tested", False)
    assert "the session only" in outcome.evidence[-1].text
    outcomes.capture_git("claude:s1", str(directory))
    assert get_result() == "uncommitted"
    run_git(directory, "commit", "-am", "Rest")
    (directory / "unrelated.txt").write_text("junk")
    outcomes.capture_git("claude:s1", str(directory))
    assert get_result() == "tested"


def test_git_state_detects_unlogged_commits_and_discarded_edits():
    for name, commit_offset_seconds in (("scripted", 100), ("undone", -100), ("stale", 100)):
        write_coding_session(name, EDIT_CALL)
        captured_at = claude.START + timedelta(seconds=0 if name == "stale" else 200)
        state = GitState(at=captured_at, committed_at=claude.START + timedelta(seconds=commit_offset_seconds), files=())
        outcomes.record_git(f"claude:{name}", state)
    assert list(map(get_result, ("scripted", "undone", "stale"))) == ["committed", "abandoned", "uncommitted"]


@pytest.mark.parametrize("file", ["local.cfg", "/work/other/cart.py"])
def test_clean_tree_is_not_evidence_for_ignored_or_external_files(home_directory, file):
    directory = create_repository(home_directory / "project")
    (directory / ".git" / "info" / "exclude").write_text("local.cfg\n")
    (directory / "local.cfg").write_text("a")
    write_coding_session("s1", ({"name": "Write", "file_path": file}, "ok", False), cwd=str(directory))
    outcomes.capture_git("claude:s1", str(directory))
    outcome = outcomes.score("s1").outcome
    assert (outcome.result, outcome.with_git) == ("uncommitted", False)


@pytest.mark.parametrize(
    "remote",
    [
        f"https://me:{SECRET}@github.com/Acme/shop.git",
        "git@github.com:acme/shop.git",
        "ssh://git@ssh.github.com:443/acme/shop",
        "github.com/acme/shop",
    ],
)
def test_remote_url_is_stored_without_credentials(home_directory, remote):
    assert outcomes.read_git(create_repository(home_directory / "project", remote)).repository == "github.com/acme/shop"


def test_repository_config_cannot_execute_commands(home_directory):
    directory, marker = create_repository(home_directory / "project"), home_directory / "ran"
    (directory / ".gitattributes").write_text("*.py filter=a=b\n")
    for name in ("core.fsmonitor", "filter.a=b.clean", "core.pager"):
        run_git(directory, "config", name, f"touch {marker}; cat")
    run_git(directory, "config", "filter.a=b.required", "true")
    (directory / "cart.py").write_text("b\n")
    os.utime(directory / "cart.py", (1, 1))
    assert outcomes.read_git(directory).changed == 2
    assert not marker.exists()
    assert outcomes.read_git(home_directory) is None


def test_stop_hook_captures_git_state(home_directory):
    directory = create_repository(home_directory / "project")
    path = write_coding_session("s1", EDIT_CALL, cwd=str(directory))
    payload = {"hook_event_name": "Stop", "session_id": "s1", "cwd": str(directory), "transcript_path": str(path)}
    command = [sys.executable, "-m", "agentobs", "hook", "claude"]
    subprocess.run(command, input=json.dumps(payload), text=True, check=True)
    outcome = outcomes.score("s1").outcome
    assert (outcome.result, outcome.with_git) == ("committed", True)


def test_outcomes_command_prints_report_and_evidence(run_cli):
    assert "No session" in run_cli("outcomes").output
    write_coding_session("s1", EDIT_CALL, PASSING_TEST_CALL, COMMIT_CALL)
    assert "tested, committed" in run_cli("outcomes", "--all", "--by", "project").output
    assert "12 passed in 0.31s" in run_cli("outcomes", "s1").output
    assert json.loads(run_cli("outcomes", "--all", "--json").output)["total"]["costPerSuccessUSD"] == 0.0225
    assert "No session starts" in run_cli("outcomes", "nope", code=1).output
