import json
import os
import shutil
import subprocess
import sys

import pytest

from agentobs import ApprovalRequired, Blocked, Budget, BudgetExceeded, Guard, Usage, alerts
from agentobs._util import clock
from agentobs.alerts import Alert, Letter, config, worker
from agentobs.alerts.outbox import Outbox
from agentobs.policy import Policy, Rule
from agentobs.store.location import Location

MODEL = "claude-sonnet-4-5"
CALL_USAGE = Usage(input=20_000, output=1_000)  # $0.075
POLICY = Policy(
    [
        Rule("ask-first", tool="refund", decision="needs_approval", message="PRIVATE reason"),
        *(Rule(f"no-{index}", tool=f"tool{index}", decision="block") for index in range(15)),
    ]
)
SPENDING_SCRIPT = f"""
from agentobs import *
guard = Guard("bot", budgets=[Budget(usd=1, period="monthly")])
try:
    while True:
        with guard.reserve({MODEL!r}, {CALL_USAGE!r}) as hold:
            hold.settle({CALL_USAGE!r})
except BudgetExceeded:
    pass
"""


def call_denied_tool(guard, tool_name, error_type=Blocked, **arguments):
    with pytest.raises(error_type) as exception_info:
        guard.tool(lambda **arguments: None, name=tool_name)(**arguments)
    guard.tools.clear()
    return exception_info.value


def assert_reservation_denied(guard, usage=CALL_USAGE):
    with pytest.raises(BudgetExceeded), guard.reserve(MODEL, usage):
        pass


def get_alert_kinds(server):
    return sorted(body["kind"] for body in server.bodies)


def test_each_budget_level_alerts_once_per_period(webhook_server, deliver_alerts, clock_ms):
    alerts.add(webhook_server.url)
    guard = Guard("bot", budgets=[Budget(usd=1, period="daily", action="warn")])
    for day in (1, 2):
        for _ in range(20):
            guard.record(MODEL, CALL_USAGE)
            clock_ms[0] += 1
        deliver_alerts()
        assert [body["kind"] for body in webhook_server.bodies] == ["budget_warning", "budget_exceeded"] * day
        clock_ms[0] += 24 * clock.HOUR_MS
    warning_body, exceeded_body = webhook_server.bodies[:2]
    assert warning_body["data"]["spent"] == 0.825
    assert exceeded_body["title"] == "agentobs: the daily budget is spent ($1.05 of $1.00)"
    assert {"period": "daily", "limit": 1, "unit": "usd", "action": "warn"}.items() <= exceeded_body["data"].items()


def test_insufficient_budget_alerts_once(webhook_server, deliver_alerts, database_backend):
    alerts.add(webhook_server.url, events=["budget_exceeded", "call_blocked"])
    guard = Guard("bot", budgets=[Budget(usd=1, period="daily")])
    for _ in range(13):
        guard.record(MODEL, CALL_USAGE)
    assert_reservation_denied(guard)
    deliver_alerts()
    if database_backend == "postgres":  # simulate a second machine with an empty outbox
        shutil.rmtree(Outbox.get_default().directory)
    assert_reservation_denied(guard)
    guard.record(MODEL, CALL_USAGE)
    call_denied_tool(guard, "search", BudgetExceeded)
    deliver_alerts()
    assert get_alert_kinds(webhook_server) == ["budget_exceeded"]
    assert "cannot pay for the next call" in webhook_server.bodies[0]["title"]


def test_oversized_call_does_not_suppress_exceeded_alert(webhook_server, deliver_alerts):
    alerts.add(webhook_server.url)
    guard = Guard("bot", budgets=[Budget(usd="0.05", period="daily")])
    assert_reservation_denied(guard)
    assert_reservation_denied(guard)
    guard.record(MODEL, CALL_USAGE)
    deliver_alerts()
    assert get_alert_kinds(webhook_server) == ["budget_exceeded"] * 2


def test_blocked_call_alerts_are_rate_limited(webhook_server, deliver_alerts, clock_ms):
    alerts.add(webhook_server.url)
    guard = Guard("bot", policy=POLICY)
    for index in range(30):
        call_denied_tool(guard, "tool0", variation=index)
    deliver_alerts()
    assert [body["data"] for body in webhook_server.bodies] == [{"agent": "bot", "tool": "tool0", "rule": "no-0"}]
    clock_ms[0] += clock.HOUR_MS
    for index in range(15):
        call_denied_tool(guard, f"tool{index}")
    deliver_alerts()
    assert get_alert_kinds(webhook_server) == ["call_blocked"] * 11


def test_approval_alerts_only_when_first_queued(webhook_server, deliver_alerts):
    alerts.add(webhook_server.url)
    guard = Guard("bot", policy=POLICY)
    approval_ids = {call_denied_tool(guard, "refund", ApprovalRequired, usd=usd).approval_id for usd in (5, 5, 5, 6)}
    deliver_alerts()
    assert get_alert_kinds(webhook_server) == ["approval_requested"] * 2
    assert {body["data"]["approval_id"] for body in webhook_server.bodies} == approval_ids


def test_alert_contains_no_input_path_or_secret(webhook_server, deliver_alerts, home_directory, monkeypatch):
    alerts.add(webhook_server.url)
    (directory := home_directory / "PRIVATE").mkdir()
    monkeypatch.chdir(directory)
    secret_key = "ghp_" + "k3Vq8ZrT1mXw7LpB9cYd2HsN5fJg4AeU6oRi"
    guard = Guard("bot", budgets=[Budget(usd="0.05", period="daily", project=directory, per="repo")])
    with guard.run(repo=str(directory)):
        assert_reservation_denied(guard)
    call_denied_tool(Guard("bot"), "Bash", command="rm -rf /etc/PRIVATE /")
    call_denied_tool(Guard(secret_key, policy=POLICY), "refund", ApprovalRequired, note="PRIVATE")
    deliver_alerts()
    assert get_alert_kinds(webhook_server) == ["approval_requested", "budget_exceeded", "call_blocked"]
    payloads_json = json.dumps(webhook_server.bodies)
    for sensitive_text in ("PRIVATE", str(home_directory), secret_key, "rm -rf"):
        assert sensitive_text not in payloads_json


def test_invalid_config_defers_alerts_without_failing_calls(webhook_server, deliver_alerts, caplog):
    alerts.add(webhook_server.url)
    valid_config = config.get_config_path().read_text()
    config.get_config_path().write_text(valid_config + ",")
    call_denied_tool(Guard("bot", policy=POLICY), "tool0")
    deliver_alerts()
    assert Guard("bot").tool(lambda: "ran", name="search")() == "ran"
    assert "notify.json" in caplog.text
    assert "Alerts wait until it is fixed" in caplog.text
    config.get_config_path().write_text(valid_config)
    deliver_alerts()
    assert get_alert_kinds(webhook_server) == ["call_blocked"]


def test_unwritable_outbox_does_not_fail_call(webhook_server, caplog):
    alerts.add(webhook_server.url)
    Outbox.get_default().directory.parent.mkdir(parents=True)
    Outbox.get_default().directory.touch()
    call_denied_tool(Guard("bot", policy=POLICY), "tool0")
    assert "An alert could not be sent" in caplog.text


def test_in_memory_ledger_publishes_no_alerts(webhook_server):
    alerts.add(webhook_server.url)
    call_denied_tool(Guard("bot", policy=POLICY, ledger=Location(None)), "tool0")
    assert not Outbox.get_default().directory.exists()


def test_call_without_targets_makes_at_most_one_stat(monkeypatch):
    guard, stat_paths, original_stat = Guard("bot", policy=POLICY), [], os.stat
    search_tool = guard.tool(lambda: None, name="search")
    search_tool()
    monkeypatch.setattr(
        os, "stat", lambda path, **options: stat_paths.append(str(path)) or original_stat(path, **options)
    )
    search_tool()
    call_denied_tool(guard, "tool0")
    assert [path for path in stat_paths if "notify" in path or "outbox" in path] == [str(config.get_config_path())]


def test_processes_exit_while_endpoint_blocks_and_alerts_arrive_once(webhook_server, wait_until):
    alerts.add(webhook_server.url)
    webhook_server.unblock_event.clear()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-X", "dev", "-c", SPENDING_SCRIPT], **pipes) for _ in range(3)]
    assert not any(b"Traceback" in process.communicate(timeout=60)[1] for process in processes)
    wait_until(lambda: webhook_server.bodies)
    assert len(alerts.undelivered()) == 2
    webhook_server.unblock_event.set()
    wait_until(lambda: not alerts.undelivered())
    assert get_alert_kinds(webhook_server) == ["budget_exceeded", "budget_warning"]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_next_call_resumes_delivery_after_worker_is_killed(webhook_server, wait_until, monkeypatch, is_frozen):
    monkeypatch.setattr(sys, "frozen", is_frozen, raising=False)
    target = alerts.add(webhook_server.url)
    Outbox.get_default().write_letter(Letter(Alert("call_blocked", "left behind", ""), target.id, attempts=3))
    Guard("bot").tool(lambda: None, name="search")()
    wait_until(lambda: not alerts.undelivered())
    assert get_alert_kinds(webhook_server) == ["call_blocked"]


def test_alert_burst_starts_one_worker(webhook_server, monkeypatch):
    worker_launches = []
    monkeypatch.setattr(worker, "_spawn_worker", lambda *args: worker_launches.append(args))
    alerts.add(webhook_server.url)
    for index in range(5):
        call_denied_tool(Guard("bot", policy=POLICY), f"tool{index}")
    assert len(worker_launches) == 1


def test_run_budget_alert_notes_estimate_and_has_no_reset_time(webhook_server, deliver_alerts):
    alerts.add(webhook_server.url, events=["budget_exceeded"])
    guard = Guard("bot", budgets=[Budget(usd=1, period="run", action="warn")])
    with guard.run():
        guard.record("in-house", Usage(output=10**6))
    deliver_alerts()
    (body,) = webhook_server.bodies
    assert (body["detail"].endswith("counted at an estimate."), body["data"]["resets_at"]) == (True, None)
