import json
import re
import socket
import sys

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agentobs import alerts
from agentobs._util import clock
from agentobs.alerts import Alert, Letter, config, delivery, outbox, payloads, worker
from agentobs.alerts.outbox import Outbox

SPECIAL_CHARACTERS = '-e "$(x)" `y` <b>&\\n\' @everyone <!channel>'


def enqueue_alert(title="one", kind="call_blocked"):
    Outbox.get_default().write_letter(Letter(Alert(kind, title, "detail")))
    Outbox.get_default().evict_excess()


def get_titles(server):
    return [body["title"] for body in server.bodies]


def test_each_format_sends_expected_payload(webhook_server, run_cli):
    for format in ("slack", "discord", "json"):
        alerts.add(f"{webhook_server.url}?as={format}", format=format, headers={"X-Key": "k"})
    assert run_cli("notify", "test").output.count("sent") == 3
    slack_body, discord_body, json_body = webhook_server.bodies
    assert slack_body["text"] == discord_body["content"] == "agentobs: test alert\nAlerts will arrive here."
    assert (slack_body["mrkdwn"], discord_body["allowed_mentions"]) == (False, {"parse": []})
    assert {"source", "kind", "title", "detail", "data", "sent_at"} < json_body.keys()
    assert webhook_server.requests[1][0] == "/hook/SECRET123?as=discord&wait=true"
    assert (webhook_server.requests[2][1]["X-Key"], webhook_server.requests[2][1]["Idempotency-Key"]) == (
        "k",
        json_body["id"],
    )


@given(st.text())
@example(SPECIAL_CHARACTERS)
@example("&" * 5000)
@example("😀*" * 5000)
def test_payload_text_is_escaped_and_within_limits(text):
    alert = Alert("test", text, text)
    slack_text, discord_text = (
        payloads.build_slack_payload(alert)["text"],
        payloads.build_discord_payload(alert)["content"],
    )
    assert not re.search("[<>]|&(?!amp;|lt;|gt;)", slack_text)
    assert not re.search(r"[@<\[*`]", re.sub(r"\\.", "", discord_text))
    assert len(slack_text) <= 4000
    assert len(discord_text.encode("utf-16-le")) // 2 <= 2000


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirect_is_not_followed(start_webhook, run_cli, status):
    redirecting_server, destination_server = start_webhook(), start_webhook()
    redirecting_server.replies = [(status, {"Location": destination_server.url})]
    alerts.add(redirecting_server.url)
    output = run_cli("notify", "test", code=1).output
    assert f"HTTP {status}, a redirect" in output
    assert "SECRET" not in output
    assert not destination_server.requests


def test_loopback_request_bypasses_proxy(start_webhook, monkeypatch):
    target, proxy = start_webhook(), start_webhook()
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
    alerts.add(target.url)
    assert alerts.send_test()[0].ok
    assert (len(target.requests), proxy.requests) == (1, [])


def test_refused_connection_is_retryable():
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        alerts.add(f"http://127.0.0.1:{unlistened_socket.getsockname()[1]}/SECRET123")
        (outcome,) = alerts.send_test()
    assert (outcome.problem, outcome.retry_after, outcome.unanswered) == ("Connection refused", 0, False)


def test_retries_back_off_honor_retry_after_and_preserve_order(webhook_server, deliver_alerts, clock_ms, run_cli):
    alerts.add(webhook_server.url)
    webhook_server.replies = [(500, {}), (503, {"Retry-After": "soon"}), (429, {"Retry-After": "64.5"})]
    enqueue_alert("one")
    clock_ms[0] += 1
    enqueue_alert("two")
    deliver_alerts()
    assert "2 alerts waiting (HTTP 500)" in run_cli("notify", "list").output
    for attempt_count, backoff_ms in enumerate([2000, 4000, 64_500], 1):
        clock_ms[0] += backoff_ms - 1
        deliver_alerts()
        assert len(webhook_server.bodies) == attempt_count
        clock_ms[0] += 1
        deliver_alerts()
    assert get_titles(webhook_server) == ["one"] * 4 + ["two"]
    assert len({body["id"] for body in webhook_server.bodies}) == 2
    assert alerts.undelivered() == []


def test_client_error_is_permanent_and_does_not_affect_other_targets(start_webhook, deliver_alerts, clock_ms, run_cli):
    missing_server, failing_server, healthy_server, unsubscribed_server = (start_webhook() for _ in range(4))
    missing_server.replies, failing_server.replies = [(404, {})], [(502, {})]
    for server in (missing_server, failing_server, healthy_server):
        alerts.add(server.url)
    alerts.add(unsubscribed_server.url, events=["budget_exceeded"])
    enqueue_alert()
    for _ in range(3):
        deliver_alerts()
        clock_ms[0] += clock.HOUR_MS
    assert [len(server.bodies) for server in (missing_server, failing_server, healthy_server, unsubscribed_server)] == [
        1,
        2,
        1,
        0,
    ]
    assert "1 alert abandoned (HTTP 404)" in run_cli("notify", "list").output
    assert json.loads(run_cli("notify", "list", "--json").output)["undelivered"][0]["problem"] == "HTTP 404"


def test_unresponsive_target_gets_at_most_three_attempts(webhook_server, deliver_alerts, clock_ms):
    alerts.add(webhook_server.url)
    config.get_config_path().write_text(json.dumps({"targets": [{"url": webhook_server.url}], "timeoutMs": 50}))
    webhook_server.unblock_event.clear()
    enqueue_alert()
    for _ in range(5):
        deliver_alerts()
        clock_ms[0] += clock.HOUR_MS
    (queued_alert,) = alerts.undelivered()
    assert (queued_alert.attempts, queued_alert.due, queued_alert.problem) == (3, None, "timed out")


def test_blocked_target_does_not_delay_others(start_webhook, wait_until):
    slow_server, fast_server = start_webhook(), start_webhook()
    slow_server.unblock_event.clear()
    alerts.add(slow_server.url)
    alerts.add(fast_server.url)
    enqueue_alert()
    delivery_worker = worker.DeliveryWorker(Outbox.get_default(), config.get_config_path())
    wait_until(
        lambda: (
            delivery_worker.poll_outbox()
            and len(alerts.undelivered()) == 1
            and fast_server.bodies
            and slow_server.bodies
        )
    )
    slow_server.unblock_event.set()
    wait_until(lambda: not delivery_worker.poll_outbox())
    assert get_titles(slow_server) == get_titles(fast_server) == ["one"]


def test_expired_alerts_and_alerts_for_removed_target_are_dropped(start_webhook, deliver_alerts, clock_ms):
    active_server, removed_server = start_webhook(), start_webhook()
    for server in (active_server, removed_server):
        server.replies = [(500, {})]
        alerts.add(server.url)
    enqueue_alert()
    deliver_alerts()
    alerts.remove(removed_server.url)
    clock_ms[0] += 25 * clock.HOUR_MS
    deliver_alerts()
    assert [queued_alert.due for queued_alert in alerts.undelivered()] == [None]
    assert (len(active_server.bodies), len(removed_server.bodies)) == (1, 1)


def test_outbox_is_bounded_owner_only_and_contains_no_url(webhook_server, deliver_alerts, clock_ms, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_QUEUED_ALERTS", 3)
    alerts.add(webhook_server.url, headers={"X-Key": "SECRET456"})
    webhook_server.replies = [(500, {})]
    enqueue_alert("money", "budget_exceeded")
    for index in range(6):
        clock_ms[0] += 1
        enqueue_alert(str(index))
    deliver_alerts()
    assert [queued_alert.alert.title for queued_alert in alerts.undelivered()] == ["money", "4", "5"]
    directory = Outbox.get_default().directory
    assert not any(path.stat().st_mode & 0o077 for path in (directory, *directory.iterdir()))
    assert not any(re.search("SECRET|127.0", path.read_text()) for path in directory.iterdir())


@pytest.mark.parametrize(
    ("platform", "program"), [("linux", "notify-send"), ("darwin", "osascript"), ("win32", "powershell")]
)
def test_desktop_notifier_receives_text_as_data(home_directory, monkeypatch, platform, program):
    target = alerts.add("desktop")
    monkeypatch.setenv("PATH", str(home_directory))
    monkeypatch.setattr(delivery, "sys", type("sys", (), {"platform": platform}))
    assert f"{program} cannot be run" in alerts.send_test()[0].problem

    script = f"json.dump([sys.argv[1:], dict(os.environ)], open({str(home_directory / 'seen')!r}, 'w'))"
    (home_directory / program).write_text(f"#!{sys.executable}\nimport json, os, sys\n{script}\n")
    (home_directory / program).chmod(0o700)
    assert delivery.send_alert(Alert("test", SPECIAL_CHARACTERS, SPECIAL_CHARACTERS), target, 10).ok
    arguments, environment = json.loads((home_directory / "seen").read_text())
    if platform == "win32":
        assert environment["AGENTOBS_ALERT_TITLE"] == environment["AGENTOBS_ALERT_TEXT"] == SPECIAL_CHARACTERS
    else:
        escaped_text = '-e "$(x)" `y` &lt;b&gt;&amp;\\\\n\' @everyone &lt;!channel&gt;'
        assert arguments[-3:] == ["--", SPECIAL_CHARACTERS, escaped_text if platform == "linux" else SPECIAL_CHARACTERS]
        arguments = arguments[:-2]
    assert "everyone" not in "".join(arguments)
