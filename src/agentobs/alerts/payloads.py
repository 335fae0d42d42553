"""Payloads for each alert service, escaped so that text is never interpreted as markup."""

import html
import re

from agentobs._util import clock
from agentobs.alerts.messages import Alert

# After worst-case escaping, this length fits Slack's limit of 4,000 characters and Discord's of 2,000.
_MAX_TEXT_CHARS = 780
_SUPPRESS_EMBEDS_FLAG = 1 << 2


def build_slack_payload(alert: Alert) -> dict[str, object]:
    """Build the Slack message for `alert`; escaping `<` disables all mentions and named links."""
    text = html.escape(_format_text(alert), quote=False)
    return {"text": text, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def build_discord_payload(alert: Alert) -> dict[str, object]:
    content = re.sub(r"[\\*_~`|<>\[\]#@]", r"\\\g<0>", _format_text(alert))
    return {"content": content, "allowed_mentions": {"parse": []}, "flags": _SUPPRESS_EMBEDS_FLAG}


def build_json_payload(alert: Alert) -> dict[str, object]:
    alert_fields = {"kind": alert.kind, "title": alert.title, "detail": alert.detail, "data": alert.data}
    return {
        "source": "agentobs",
        "id": alert.id,
        **alert_fields,
        "raised_at": _format_iso_time(alert.at),
        "sent_at": _format_iso_time(clock.now_ms()),
    }


def format_detail(alert: Alert) -> str:
    """Return the detail of `alert`, prefixed with its timestamp if delivery was delayed by over five minutes."""
    is_delayed = clock.now_ms() - alert.at > 5 * clock.MINUTE_MS
    return f"As of {clock.from_ms(alert.at):%H:%M UTC on %Y-%m-%d}. {alert.detail}" if is_delayed else alert.detail


def _format_text(alert: Alert) -> str:
    text = f"{alert.title}\n{format_detail(alert)}"
    return text if len(text) <= _MAX_TEXT_CHARS else text[: _MAX_TEXT_CHARS - 1] + "…"


def _format_iso_time(timestamp_ms: int) -> str:
    return clock.from_ms(timestamp_ms).isoformat(timespec="milliseconds").replace("+00:00", "Z")
