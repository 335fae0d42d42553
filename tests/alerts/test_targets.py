import json
import traceback

import pytest

from agentobs import ConfigError, alerts
from agentobs.alerts import config

SLACK_URL = "https://hooks.slack.com/services/T0/B0/SECRET123"
DISCORD_URL = "https://discord.com/api/webhooks/1/SECRET123"


def write_config(text):
    config.get_config_path().parent.mkdir(parents=True, exist_ok=True)
    config.get_config_path().write_bytes(text.encode())
    config.get_config_path().chmod(0o644)


@pytest.mark.parametrize(
    ("url", "expected_format"),
    [
        (SLACK_URL, "slack"),
        (DISCORD_URL, "discord"),
        (DISCORD_URL + "/slack", "slack"),
        ("https://canary.DiscordApp.com/api/webhooks/1/a", "discord"),
        ("https://hooks.slack.com.example.test/a", "json"),
        ("http://localhost:9/a", "json"),
        ("http://[::1]:9/a", "json"),
        (" Desktop\n", "desktop"),
    ],
)
def test_format_is_inferred_from_host(url, expected_format):
    assert alerts.add(url).format == expected_format


@pytest.mark.parametrize(
    "url",
    [
        "http://example.test/SECRET123",
        "http://localhost.example.test/SECRET123",
        "http://127.0.0.1.example.test/SECRET123",
        "http://localhost@example.test/SECRET123",
        "https://me:SECRET123@example.test/",
        "ftp://example.test/SECRET123",
        "hooks.slack.com/SECRET123",
        "https://example.test:SECRET123/",
        "https://example.test/SECRET123\r\nX: y",
        "https://[SECRET123",
        "",
    ],
)
def test_unsafe_url_is_rejected_and_omitted_from_error(url):
    with pytest.raises(ConfigError) as error:
        alerts.add(url)
    assert "SECRET" not in "".join(traceback.format_exception(error.value))
    assert not config.get_config_path().exists()


@pytest.mark.parametrize(
    "text",
    [
        f'{{"targets": [{{"url": "{SLACK_URL}"}},]}}',
        json.dumps([SLACK_URL]),
        json.dumps({"targets": [SLACK_URL]}),
        json.dumps({"targets": {SLACK_URL: {}}}),
        json.dumps({SLACK_URL: "slack"}),
        json.dumps({"targets": [{"format": SLACK_URL}]}),
        json.dumps({"targets": [{"url": SLACK_URL, "headers": "Authorization: SECRET123"}]}),
        json.dumps({"targets": [{"url": SLACK_URL, "headers": {"Bearer SECRET123": 1}}]}),
        json.dumps({"targets": [{"url": SLACK_URL, "headers": {"A": "SECRET123\n"}}]}),
        json.dumps({"targets": [{"url": SLACK_URL}], "timeoutMs": 0}),
    ],
)
def test_invalid_config_is_preserved_and_error_omits_its_content(run_cli, text):
    write_config(text)
    for command in (["set", DISCORD_URL], ["remove", "slack"], ["list"], ["test"]):
        output = run_cli("notify", *command, code=1).output
        assert "notify.json" in output
        assert "SECRET" not in output
        assert "hooks.slack" not in output
    assert config.get_config_path().read_text() == text


def test_legacy_config_is_preserved_and_made_owner_only():
    legacy_target = {"url": DISCORD_URL, "format": "slack", "headers": {"X-Key": "k"}, "enabled": False}
    write_config(
        "\ufeff"
        + json.dumps({"_note": "hi", "Targets": [legacy_target], "events": ["Budget-Exceeded"], "timeoutMs": 3000})
    )
    (target,) = alerts.targets()
    assert (target.format, target.events, target.enabled) == ("discord", ("budget_exceeded",), False)
    alerts.add(SLACK_URL)
    saved_config = json.loads(config.get_config_path().read_text())
    assert (saved_config["_note"], saved_config["Targets"]) == ("hi", [legacy_target, {"url": SLACK_URL}])
    assert config.get_config_path().stat().st_mode & 0o777 == 0o600


def test_notify_commands_manage_targets_and_mask_secrets(run_cli):
    assert "No alert target" in run_cli("notify").output
    output = run_cli("notify", "set", "-", "--header", "X-Key: SECRET456", input=SLACK_URL + "\n").output
    output += run_cli("notify", "set", SLACK_URL, "--events", "budget_exceeded, call_blocked").output
    output += run_cli("notify", "set", "--format", "desktop").output
    slack_target, desktop_target = alerts.targets()
    assert (slack_target.events, slack_target.headers) == (("budget_exceeded", "call_blocked"), {"X-Key": "SECRET456"})
    assert desktop_target.events == alerts.EVENTS
    assert config.get_config_path().stat().st_mode & 0o777 == 0o600
    output += run_cli("notify", "list").output + run_cli("notify", "list", "--json").output + repr(slack_target)
    output += run_cli("notify", "remove", DISCORD_URL, code=1).output + run_cli("notify", "remove", SLACK_URL).output
    assert "https://hooks.slack.com/***" in output
    assert "SECRET" not in output
    run_cli("notify", "remove", desktop_target.id[:4])
    assert alerts.targets() == []


def test_notify_commands_reject_invalid_options(run_cli):
    assert 'mean "call_blocked"' in run_cli("notify", "set", SLACK_URL, "--events", "call_blocks", code=1).output
    assert "must not be empty" in run_cli("notify", "set", SLACK_URL, "--events", ",", code=1).output
    assert "take no URL" in run_cli("notify", "set", SLACK_URL, "--format", "desktop", code=1).output
    assert "No alert target" in run_cli("notify", "test", code=1).output
    run_cli("notify", "set", code=2)
    run_cli("notify", "set", SLACK_URL)
    run_cli("notify", "set", SLACK_URL + "4")
    assert "several" in run_cli("notify", "remove", "slack", code=1).output
