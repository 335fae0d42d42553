"""Single delivery attempts of an alert to a target."""

import json
import os
import re
import sys
from urllib.parse import parse_qs, urlsplit
lazy import subprocess

import attrs

from agentobs._util.http import RemoteError, send_request
from agentobs.alerts import config, desktop, payloads
from agentobs.alerts.config import Target
from agentobs.alerts.messages import Alert

_PAYLOAD_BUILDERS = {
    "slack": payloads.build_slack_payload,
    "discord": payloads.build_discord_payload,
    "json": payloads.build_json_payload,
}


@attrs.frozen
class Outcome:
    """Result of one delivery attempt.

    `problem` never contains a URL. `retry_after` is in seconds, or `None` if the failure is permanent. If `unanswered`
    is true, the alert may have been delivered.
    """

    target: Target
    problem: str | None = None
    retry_after: float | None = None
    unanswered: bool = False

    @property
    def ok(self) -> bool:
        """Whether the alert was delivered."""
        return self.problem is None


def send_test() -> list[Outcome]:
    """Send a test alert to each enabled target, without retries, and return the results."""
    alert_config = config.load_config(config.get_config_path())
    alert = Alert("test", "agentobs: test alert", "Alerts will arrive here.")
    return [
        send_alert(alert, target, alert_config.timeout_ms / 1000)
        for target in alert_config.resolve_targets()
        if target.enabled
    ]


def send_alert(alert: Alert, target: Target, timeout_seconds: float) -> Outcome:
    if target.format == "desktop":
        return _show_notification(alert, target, timeout_seconds)
    try:
        status_code, headers, _ = send_request("The endpoint", *_build_request(alert, target), timeout_seconds)
    except RemoteError as error:
        return Outcome(target, error.cause, 0, unanswered=error.sent)
    if 200 <= status_code < 300:
        return Outcome(target)
    if status_code in (408, 425, 429) or status_code >= 500:
        retry_after = headers.get("retry-after", "").strip()
        return Outcome(
            target,
            f"HTTP {status_code}",
            float(retry_after) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", retry_after) else 0,
        )
    return Outcome(target, f"HTTP {status_code}" + (", a redirect, which is not followed" if status_code < 400 else ""))


def _build_request(alert: Alert, target: Target) -> tuple[str, dict[str, str], bytes]:
    url_parts = urlsplit(target.url)
    headers = {"Content-Type": "application/json", "Idempotency-Key": alert.id}
    if target.format == "discord":
        headers["User-Agent"] = "DiscordBot (agentobs, 1)"
        if "wait" not in parse_qs(url_parts.query):  # otherwise Discord responds before it stores the message
            url_parts = url_parts._replace(query=f"{url_parts.query}&wait=true".lstrip("&"))
    body = json.dumps(_PAYLOAD_BUILDERS[target.format or "json"](alert)).encode()
    return url_parts.geturl(), headers | target.headers, body


def _show_notification(alert: Alert, target: Target, timeout_seconds: float) -> Outcome:
    command, environment_variables = desktop.build_command(sys.platform, alert.title, payloads.format_detail(alert))
    null_device = subprocess.DEVNULL
    try:
        exit_code = subprocess.call(
            command,
            env=os.environ | environment_variables,
            timeout=timeout_seconds,
            stdin=null_device,
            stdout=null_device,
            stderr=null_device,
        )
    except subprocess.TimeoutExpired:
        return Outcome(target, f"{command[0]} timed out", 0, unanswered=True)
    except OSError as error:
        return Outcome(target, f"{command[0]} cannot be run ({error.strerror})")
    return Outcome(target, f"{command[0]} exited with {exit_code}; is there a desktop session?" if exit_code else None)
