import json
import stat
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import text

from agentobs import maintenance, reports, team
from agentobs._util import paths
from agentobs.errors import ConfigError
from agentobs.store import change_log
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location
from agentobs.team.client import push

from support import claude
from support.ledger import query_rows
from support.team import (
    build_successful_session,
    encode_batch,
    get_local_totals,
    get_team_totals,
    use_home_directory,
    write_marked_session,
)


def test_sync_sends_usage_scores_and_findings_once(fake_server):
    write_marked_session()
    first_result = fake_server.sync_member()
    assert (first_result.sessions, first_result.requests, first_result.tool_calls, first_result.scores) == (1, 6, 5, 1)
    assert fake_server.sync_member().sessions == 0
    fake_server.sync_member(everything=True)
    assert get_team_totals(fake_server.ledger) == get_local_totals()
    report = team.report(ledger=fake_server.ledger)
    assert (report.total.mean_score, report.total.tool_calls, report.total.failed_calls) == (1.0, 5, 1)
    assert [(row.key, row.count) for row in report.patterns] == [("Bash: permission denied", 1)]
    assert [(row.key, row.mean_score) for row in report.skills] == [("review", 1.0)]
    assert [row.key for row in report.projects] == ["shop"]


@pytest.mark.parametrize(
    ("share", "expected_markers"),
    [
        ((), set()),
        (("prompts",), {"PROMPT"}),
        (("titles",), {"TITLE"}),
        (("paths",), {"PATH"}),
        (("tools",), {"TOOL", "PATH"}),
    ],
)
@pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)
@pytest.mark.parametrize("is_pruned", [False, True])
def test_text_is_sent_only_for_shared_categories(fake_server, share, expected_markers, is_pruned):
    write_marked_session()
    claude.append_transcript("s2", [claude.make_response("m", session="/home/PATH2/x", model="/home/PATH3/small.gguf")])
    if is_pruned:
        maintenance.prune(1)
    fake_server.sync_member(share=share)
    sent_text = b"".join(fake_server.bodies).decode().upper()
    sent_markers = {
        marker
        for marker in ("PROMPT", "TITLE", "PATH", "TOOL")
        for digit in range(10)
        if f"{marker}{digit}" in sent_text
    }
    assert sent_markers <= expected_markers if is_pruned else sent_markers == expected_markers


def test_share_changes_apply_to_previously_sent_data(fake_server):
    write_marked_session()
    fake_server.sync_member()
    fake_server.sync_member(share=["tools", "prompts", "titles", "paths"])
    edit, test_run = team.shared("claude:ann@s1", ledger=fake_server.ledger).excerpts
    assert (edit.text, test_run.text[-25:]) == ("-TOOL2\n+TOOL3", "=== 3 passed in 0.12s ===")
    fake_server.sync_member()
    assert team.shared("claude:ann@s1", ledger=fake_server.ledger).excerpts == ()
    assert get_team_totals(fake_server.ledger) == get_local_totals()
    if fake_server.ledger.database_path:
        tables = query_rows("SELECT name FROM sqlite_master WHERE type = 'table'", location=fake_server.ledger)
        stored_text = str([query_rows(f"SELECT * FROM {table}", location=fake_server.ledger) for (table,) in tables])
        assert not any(marker in stored_text for marker in ("PROMPT1", "TITLE1", "PATH1", "TOOL"))


def test_sync_sends_only_changed_slots(fake_server, database_backend):
    for session_index in range(20):
        claude.append_transcript(
            f"s{session_index}",
            [
                claude.make_response(f"m{session_index}-{index}", session=f"s{session_index}", at=index * 900)
                for index in range(10)
            ],
        )
    assert fake_server.sync_member().requests == 200
    claude.append_transcript("s3", [claude.make_response("m3-4", output=5000, session="s3", at=3600)])  # More output.
    result = fake_server.sync_member()
    assert (result.sessions, result.requests) == (1, 1)
    assert get_team_totals(fake_server.ledger) == get_local_totals()


def count_requests_by_session(location):
    with open_ledger(location).begin_read() as transaction:
        transaction.cursor.execute("SELECT session, sum(requests) FROM rollups GROUP BY session")
        return {session.replace("ann@", ""): row_count for session, row_count in transaction.cursor.fetchall()}


@pytest.mark.parametrize("is_pruned", [False, True])
def test_requests_move_from_fork_to_original_session(fake_server, is_pruned):
    original_records = [
        claude.make_prompt(session="z"),
        *(claude.make_response(f"m{index}", session="z", at=index) for index in range(3)),
    ]
    claude.append_transcript(
        "a", [*claude.fork_records(original_records, "a"), claude.make_response("later", session="a", at=5000)]
    )
    fake_server.sync_member()
    assert count_requests_by_session(fake_server.ledger) == {"claude:a": 4}
    claude.append_transcript("z", original_records)
    if is_pruned:
        maintenance.prune(1)
    fake_server.sync_member()
    assert (
        count_requests_by_session(fake_server.ledger)
        == count_requests_by_session(Location.get_default())
        == {"claude:a": 1, "claude:z": 3}
    )


@pytest.mark.parametrize("max_batch_bytes", [1, 2**20])
def test_sync_preserves_totals_of_pruned_history(fake_server, monkeypatch, max_batch_bytes):
    monkeypatch.setattr(push, "MAX_BATCH_BYTES", max_batch_bytes)
    write_marked_session("sent")
    fake_server.sync_member()
    write_marked_session("never-sent", 100)
    claude.append_transcript("sent", [claude.make_response("unsent", session="sent", at=20)])
    maintenance.prune(1)
    claude.append_transcript("sent", [claude.make_response("after-the-prune", session="sent", at=30)])
    claude.append_transcript(
        "new", [claude.make_response("today", session="new", at=datetime.now(UTC) - timedelta(hours=2))]
    )
    for resend_all in (False, True):
        fake_server.sync_member(everything=resend_all)
        assert get_team_totals(fake_server.ledger) == get_local_totals()
        report = team.report(ledger=fake_server.ledger)
        assert (report.total.requests, report.total.tool_calls, report.skills[0].count) == (15, 10, 2)


def test_local_prune_does_not_change_server_report(fake_server):
    write_marked_session()
    fake_server.sync_member()
    original_report = team.report(ledger=fake_server.ledger)
    maintenance.prune(1, sessions=True)
    fake_server.sync_member()
    assert team.report(ledger=fake_server.ledger) == original_report


def test_session_synced_from_two_machines_is_counted_once(fake_server, home_directory):
    for name in ("desk", "laptop"):
        with use_home_directory(home_directory / name):
            claude.append_transcript("s1", [claude.make_response("shared"), claude.make_response(name)])
            fake_server.sync_member()
    assert get_team_totals(fake_server.ledger)[0] == 3


def query_server(direct, sql):
    with open_ledger(direct.ledger).begin_read() as transaction:
        return transaction.fetch_tuples(text(sql))


@pytest.mark.parametrize(
    "steps",
    [
        "desk-prune desk laptop",
        "laptop desk-prune desk",
        "desk desk-prune desk laptop desk laptop",
        "laptop-prune laptop desk laptop",
        "desk laptop-prune laptop desk",
        "desk-prune laptop-prune laptop desk",
        "desk-prune laptop-prune desk laptop",
    ],
)
def test_session_pruned_on_one_machine_is_counted_once(fake_server, home_directory, monkeypatch, steps):
    monkeypatch.setattr(push, "MAX_BATCH_BYTES", 600)  # so that a slot spans batches
    with use_home_directory(home_directory / "desk"):
        write_marked_session()
    with use_home_directory(home_directory / "laptop"):  # The session continues on this machine.
        write_marked_session()
        extra_response = claude.make_response(
            "more", content=claude.make_tool_use("t-more", "Bash", command="ls"), at=30
        )
        claude.append_transcript(
            "s1", [extra_response, claude.make_prompt("again", at=31), claude.make_response("later", at=5000)]
        )
        expected = get_local_totals()
    for step in steps.split():
        with use_home_directory(home_directory / step.partition("-")[0]):
            maintenance.prune(1) if "-" in step else fake_server.sync_member(everything=True)
    report = team.report(ledger=fake_server.ledger)
    assert get_team_totals(fake_server.ledger) == expected
    assert (report.total.requests, report.total.tool_calls, report.skills[0].count) == (8, 6, 1)
    prompt_count_sql = "SELECT 1 FROM notes WHERE kind = 'prompt'"
    prompt_count_sql += " UNION ALL SELECT count FROM pruned_activity WHERE status = 'prompt'"
    assert sum(row_count for (row_count,) in query_server(fake_server, prompt_count_sql)) == 2


def test_prune_preserves_requests_from_other_machine(fake_server, home_directory):
    for name in ("desk", "laptop"):
        with use_home_directory(home_directory / name):
            claude.append_transcript("s1", [claude.make_response("shared"), claude.make_response(name)])
            fake_server.sync_member()
    original_totals = get_team_totals(fake_server.ledger)
    for name in ("desk", "laptop"):
        with use_home_directory(home_directory / name):
            maintenance.prune(1)
            fake_server.sync_member(everything=True)
        assert get_team_totals(fake_server.ledger) == original_totals


def test_reduced_sharing_removes_text_from_pruned_slot(fake_server):
    write_marked_session()
    fake_server.sync_member(share=["tools", "prompts"])
    maintenance.prune(1)
    fake_server.sync_member()
    assert query_server(fake_server, "SELECT key FROM tool_calls UNION SELECT key FROM notes") == []
    assert team.report(ledger=fake_server.ledger).total.tool_calls == 5


def test_identical_histories_are_counted_per_member(fake_server, home_directory):
    for name in ("ann", "bob"):
        with use_home_directory(home_directory / name):
            write_marked_session()
            fake_server.sync_member(name)
            assert get_team_totals(fake_server.ledger, name) == get_local_totals()
    assert get_team_totals(fake_server.ledger)[0] == 12


def test_sync_resends_history_after_server_data_loss(fake_server, tmp_path):
    write_marked_session()
    fake_server.sync_member()
    fake_server.ledger, fake_server.tokens_by_member = Location(tmp_path / "rebuilt"), {}
    assert fake_server.sync_member().requests == 6
    assert get_team_totals(fake_server.ledger) == get_local_totals()


def test_change_during_sync_is_sent_by_next_sync(fake_server, monkeypatch):
    claude.append_transcript("s1", [claude.make_response("m1")])

    def modify_ledger_and_send(*arguments):
        if arguments[3] and not fake_server.bodies:
            claude.append_transcript("s1", [claude.make_response("m1", output=999)])
            reports.usage()
        return fake_server.handle_request(*arguments)

    monkeypatch.setattr(push, "send_request", modify_ledger_and_send)
    fake_server.sync_member()
    assert fake_server.sync_member().requests == 1
    assert get_team_totals(fake_server.ledger) == get_local_totals()


def test_oversized_session_does_not_block_other_sessions(fake_server):
    write_marked_session()
    claude.append_transcript("huge", [claude.make_response("m", input=10**14, session="huge")])
    assert fake_server.sync_member().problems == ("claude:huge was skipped (a total exceeds 1,000,000,000,000).",)
    assert get_team_totals(fake_server.ledger)[0] == 6


def test_future_timestamp_does_not_extend_report_range(fake_server):
    claude.append_transcript("s1", [claude.make_response("m", at=datetime(9000, 1, 1, tzinfo=UTC))])
    fake_server.sync_member()
    (today_row,) = team.report(ledger=fake_server.ledger).over_time
    assert today_row.requests == 1


def test_locally_received_events_sync_with_excerpts(fake_server):
    team.receive(encode_batch(*build_successful_session()))
    fake_server.sync_member(share=["tools"])
    local_details, server_details = team.shared("harness:s1"), team.shared("harness:ann@s1", ledger=fake_server.ledger)
    assert (server_details.excerpts, server_details.pull_requests, server_details.outcome.score) == (
        local_details.excerpts,
        local_details.pull_requests,
        1.0,
    )


def test_invalid_sync_batch_reports_field(fake_server):
    write_marked_session()
    fake_server.sync_member()
    sync_batch = json.loads(fake_server.bodies[0])
    sync_batch["sessions"][0]["requests"][2]["output"] = -5
    with pytest.raises(team.Refused, match=r"sessions\[0\].requests\[2\].output"):
        team.accept(json.dumps(sync_batch).encode(), "bob", ledger=fake_server.ledger)


@pytest.mark.parametrize(
    "url", ["http://team.example", "ftp://x", "https://a:b@team.example", "team.example", "https://x/?a"]
)
def test_link_requires_https_or_loopback_url(url):
    with pytest.raises(ConfigError, match="not a valid team server URL"):
        team.Link.of(url, "sk-agentobs-" + "0" * 64)


@pytest.mark.parametrize("ledger", ["sqlite"], indirect=True)
def test_sync_command_masks_and_deletes_token(fake_server, run_cli):
    token = team.add_member("ann", ledger=fake_server.ledger)
    write_marked_session()
    assert "No team server" in run_cli("sync", code=1).output
    output = run_cli("sync", "--server", "https://team.example/", input=f"{token}\r\n").output
    assert "Sent 1 session (6 requests, 5 tool calls, 1 score) to https://team.example as ann" in output
    output += run_cli("sync", "--share", "Titles, prompts").output + run_cli("sync", "--status").output
    output += run_cli("sync", "--status", "--json").output + repr(team.saved_link())
    assert "sharing prompts, titles" in output
    assert token[12:-4] not in output + (paths.get_config_directory() / "team.json").read_text()
    assert stat.S_IMODE((paths.get_config_directory() / "team.token").stat().st_mode) == 0o600
    assert 'Did you mean "prompts"' in run_cli("sync", "--share", "promts", code=1).output
    (paths.get_config_directory() / "team.json").write_text('{"server": "https://other.example"}')
    assert "no token is saved" in run_cli("sync", code=1).output
    run_cli("sync", "--forget")
    assert team.saved_link() is None
    with open_ledger().begin_read() as transaction:
        assert not change_log.is_tracking_changes(transaction)
