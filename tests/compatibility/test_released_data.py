"""The current code reads the ledger, spool, outbox and settings that release 0.1.0 wrote."""

import json
from decimal import Decimal

import pytest
from compatibility import release_data
from compatibility.release_data import MODEL, run_shell_call

import agentobs
from agentobs import Guard, Usage, reports


@pytest.fixture
def released_ledger(database_backend, request):
    request.getfixturevalue("released_home")  # after the database is selected


def test_reports_include_stored_spooled_and_pruned_usage(released_ledger):
    usage_rows = reports.usage(by="agent").rows
    assert {row.key: (row.requests, row.input_tokens, row.cost_usd) for row in usage_rows} == {
        "claude": (9, 90_000, Decimal("0.675")),
        "harness": (1, 900, Decimal("0.017075")),
        "support-bot": (1, 20_000, Decimal("0.125")),
        "spooled-bot": (1, 40_000, Decimal("0.25")),
    }
    sessions_by_key = {session.key: session for session in reports.sessions().sessions}
    assert (sessions_by_key["claude:s1"].title, sessions_by_key["claude:s1"].tool_calls) == ("Fix the cart", 7)
    spooled_calls = reports.calls(reports.Filter(agent="spooled-bot")).calls
    assert sorted(call.status for call in spooled_calls) == ["blocked", "success"]
    assert {(entry.action, entry.rule) for entry in reports.audit().decisions} == {
        ("block", "no-publish"),
        ("block", "no-recursive-force-delete"),
        ("needs_approval", "no-force-push"),
        ("needs_approval", "no-discarding-work"),
        ("needs_approval", "no-infrastructure-destroy"),
    }


def test_budgets_count_stored_spend_and_open_hold(released_ledger):
    statuses_by_period = {status.budget.period: status for status in agentobs.budget.check()}
    assert (statuses_by_period["daily"].spent, statuses_by_period["daily"].held) == (Decimal("0.125"), Decimal("0.6"))
    assert statuses_by_period["monthly"].group == "acme"
    assert (statuses_by_period["block5h"].spent, statuses_by_period["block5h"].reported_percent) == (88_000, 40)
    guard = Guard("support-bot", hold_wait=0)
    with (
        guard.run(customer="acme"),
        pytest.raises(agentobs.BudgetExceeded),
        guard.reserve(MODEL, Usage(input=100_000)),
    ):
        pass


def test_stored_approval_answers_apply_to_retried_calls(released_ledger):
    assert sorted(approval.state for approval in agentobs.approvals.history()) == ["approved", "denied", "pending"]
    [pending_approval] = agentobs.approvals.pending()
    guard = Guard("support-bot")
    with guard.run(customer="acme"):
        assert run_shell_call(guard, "git push --force") is None
        assert isinstance(run_shell_call(guard, "git reset --hard"), agentobs.Blocked)
        assert run_shell_call(guard, "terraform destroy").approval_id == pending_approval.id


def test_import_resumes_from_stored_checkpoints(released_ledger):
    release_data.append_records(release_data.TRANSCRIPT_PATH, [release_data.build_response(60, [])])
    assert agentobs.ingest.import_history().requests == 1
    assert reports.usage(reports.Filter(agent="claude")).total.requests == 10
    assert not reports.calls(reports.Filter(session="old")).calls  # pruned rows stay deleted


def test_outcomes_and_team_rows_are_readable(released_ledger):
    assert agentobs.outcomes.score("s1").outcome.result == "tested"
    assert [pull_request.state for pull_request in agentobs.outcomes.pull_requests().pull_requests] == ["merged"] * 2
    assert [(verdict.check, verdict.answer) for verdict in agentobs.evaluation.verdicts("s1")] == [
        ("task-completed", "pass")
    ]
    members = agentobs.team.list_members()
    assert {member.name: member.revoked_at is None for member in members} == {"ann": True, "bob": False}
    assert agentobs.team.member_with(release_data.MEMBER_TOKEN) == "ann"
    assert [excerpt.text for excerpt in agentobs.team.shared("harness:h1").excerpts] == ["+route"]


def test_server_accepts_released_sync_batches(database_backend):
    ledger = agentobs.team.server_ledger()
    agentobs.team.add_member("ann")
    for batch in json.loads((release_data.RELEASE_DIRECTORY / "sync_batches.json").read_text()):
        agentobs.team.accept(json.dumps(batch).encode(), "ann", ledger=ledger)
    total = agentobs.team.report(ledger=ledger).total
    assert (total.requests, total.input_tokens) == (10, 90_900)


def test_outbox_is_readable(released_home):
    assert [(letter.alert.kind, letter.alert.data.get("rule")) for letter in agentobs.alerts.undelivered()] == [
        ("budget_warning", None),
        ("call_blocked", "no-publish"),
        ("approval_requested", "no-force-push"),
        ("approval_requested", "no-discarding-work"),
        ("approval_requested", "no-infrastructure-destroy"),
    ]


def test_settings_files_are_readable(released_home):
    assert agentobs.policy.evaluate("Bash", {"command": "npm publish"}).rule == "no-publish"
    assert agentobs.price("gateway/opus", Usage(input=10_000)).usd == Decimal("0.05")
    assert agentobs.adapters.get("scout").id == "scout"
    assert [target.url for target in agentobs.alerts.targets()] == ["desktop"]
    assert agentobs.evaluation.load().daily_usd == 2
    assert agentobs.team.saved_link().share == {"titles"}
