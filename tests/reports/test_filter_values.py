"""Tests of the values of `--agent`, `--project` and `--model`."""

import json

import pytest

from support import claude, copilot


@pytest.fixture(autouse=True)
def sample_history(home_directory):
    call = claude.make_tool_use("t1", "Bash", command="ls")
    claude.append_transcript(
        "s1", [claude.make_response("m1", model="claude-sonnet-4-6", cwd="/srv/shop", content=call)]
    )
    copilot.append_log(
        home_directory / ".copilot",
        "c1",
        copilot.make_start(0, "c1"),
        copilot.make_usage_record(2, 1),
        copilot.make_reply(3, 1),
    )


@pytest.mark.parametrize("option_value", ["claude-sonnet-4-6", "claude-sonnet-4.6"])
def test_model_spellings_are_grouped_in_one_row(run_cli, option_value):
    for options in ([], ["--model", option_value]):
        result = run_cli("usage", "--all", "--by", "model", "--json", *options)
        assert [(row["key"], row["sessions"]) for row in json.loads(result.stdout)["rows"]] == [
            ("claude-sonnet-4-6", 2)
        ]
        assert not result.stderr


@pytest.mark.parametrize(
    ("option", "option_value", "expected_message"),
    [
        ("--agent", "cluade", 'No agent is called "cluade". Did you mean "claude"?'),
        ("--agent", "codx", 'Did you mean "codex"?'),
        ("--agent", "codex", "Nothing from Codex has been imported."),
        ("--agent", "zzz", "The ledger has: claude, copilot."),
        ("--project", "shpo", 'No session is in the project "shpo". Did you mean "shop"?'),
        ("--project", "/old/shop", 'Did you mean "shop"?'),
        ("--model", "Sonnet", 'No request used the model "Sonnet". Did you mean "claude-sonnet-4-6"?'),
    ],
)
def test_unmatched_value_warning_suggests_closest_name(run_cli, option, option_value, expected_message):
    assert expected_message in run_cli("usage", option, option_value).stderr


@pytest.mark.parametrize("command", ["usage", "sessions", "stats", "digest", "projects", "tools", "blocks", "calls"])
@pytest.mark.parametrize("json_options", [[], ["--json"]])
def test_reports_warn_only_for_unmatched_values(run_cli, command, json_options):
    result = run_cli(command, "--all", "--agent", "cluade", *json_options)
    assert 'Did you mean "claude"?' in result.stderr
    assert not json_options or json.loads(result.stdout)
    for period in ("--all", "--today"):
        assert not run_cli(command, period, "--agent", "Claude-Code", "--project", "SHOP", *json_options).stderr
