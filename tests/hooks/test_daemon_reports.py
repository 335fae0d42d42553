import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import agentobs
from agentobs import pricing
from agentobs.demo.history import write_history
from agentobs.hooks import relay
from agentobs.hooks.daemon import control, report_client

from support.hooks import append_response, get_transcript_path, start_daemon

ALL_TIME_FILTER = {"days": None}


def request_daemon_report(report_name="usage", **options):
    return report_client.request_report(report_name, ALL_TIME_FILTER, options, True, False)


def test_daemon_reports_match_in_process_reports(claude_hooks, home_directory, run_cli, monkeypatch):
    write_history(home_directory, megabytes=0.5)
    start_daemon()
    report_names = "usage", "projects", "tools", "blocks", "sessions", "stats", "digest"
    commands = [
        (name, "--all", "--timezone", "Asia/Tokyo", *format_flags)
        for name in report_names
        for format_flags in ([], ["--json"])
    ]
    assert all(map(request_daemon_report, report_names))
    daemon_outputs = [run_cli(*command).output for command in commands]
    monkeypatch.setenv("AGENTOBS_NO_DAEMON", "1")
    assert daemon_outputs == [run_cli(*command).output for command in commands]


def test_report_cache_is_invalidated_by_transcripts_prices_and_other_writers(claude_hooks, run_cli):
    start_daemon()
    append_response(1000)
    assert request_daemon_report().total.output_tokens == request_daemon_report().total.output_tokens == 1000
    append_response(500)
    previous_total = request_daemon_report().total
    assert previous_total.output_tokens == 1500
    run_cli("pricing", "set", "claude-sonnet-4-6", "--input", 900, "--output", 900)
    assert request_daemon_report().total.cost_usd > previous_total.cost_usd
    agentobs.Guard("bot").record("gpt-4o", agentobs.Usage(output=7))
    assert request_daemon_report().total.output_tokens == 1507


def test_warnings_and_errors_are_forwarded_to_caller(claude_hooks, run_cli):
    start_daemon()
    append_response(10)
    with get_transcript_path().open("a") as file:
        file.write('{"type": "assistant", broken\n')
    assert run_cli("usage").stderr.count("Warning:") == 1
    assert "unknown time zone" in run_cli("usage", "--timezone", "Nowhere", code=1).stderr
    pricing.pricing_path().write_text("{")
    assert "not valid JSON" in run_cli("usage", code=1).stderr


def test_daemon_uses_working_directory_of_caller(claude_hooks, tmp_path_factory, monkeypatch):
    start_daemon()
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    lines = "# aider chat started at 2026-01-05 10:00:00", "#### hello", "> Tokens: 20 sent, 5 received."
    Path(".aider.chat.history.md").write_text("\n\n".join(lines) + "\n")
    assert "aider" in [row.key for row in request_daemon_report(by="agent").rows]


@pytest.mark.parametrize("name", ["CLINE_DIR", "CLAUDE_CODE_USE_BEDROCK"])
def test_daemon_declines_caller_with_different_variables(claude_hooks, monkeypatch, name):
    start_daemon()
    monkeypatch.setenv(name, "/elsewhere")
    assert request_daemon_report() is None


def test_daemon_declines_large_import(claude_hooks, run_cli):
    start_daemon()
    append_response(10)
    with get_transcript_path().open("a") as file:
        file.write(json.dumps({"type": "padding", "text": "x" * 2**20}).join("\n\n") * 17)
    assert request_daemon_report() is None
    run_cli("usage")
    assert request_daemon_report().total.output_tokens == 10


def test_daemon_declines_unknown_and_malformed_report_requests(claude_hooks):
    assert request_daemon_report() is None
    daemon = start_daemon()
    assert request_daemon_report("export") is None
    assert control.send_request(daemon.socket_path, b"report\0{", 10) == b"[]\nnull"


def test_every_adapter_variable_is_compared_with_daemon():
    source = "".join(file.read_text("utf-8") for file in Path(agentobs.__file__).parent.glob("adapters/**/*.py"))
    names = set(re.findall(r'(?:env_path|environ\.get)\("(\w+)"', source))
    non_socket_variables = {
        name for name in names if relay.get_socket_name({name.encode(): b"x"}) == relay.get_socket_name({})
    }
    assert non_socket_variables
    assert [name for name in non_socket_variables if not name.startswith(report_client.ADAPTER_VARIABLE_PREFIXES)] == []


def test_daemon_report_client_imports_no_heavy_library(claude_hooks):
    start_daemon()
    append_response(10)
    code = "from agentobs.cli.app import app; app(['usage'], standalone_mode=False); import json, sys\n"
    output = subprocess.check_output([sys.executable, "-c", code + "print(json.dumps([*sys.modules]))"], text=True)
    assert "Total" in output
    assert not {"sqlalchemy", "attrs", "cattrs", "rich", "msgspec"} & set(json.loads(output.splitlines()[-1]))


def test_daemon_declines_caller_with_different_api_key(claude_hooks, monkeypatch):
    start_daemon()
    assert report_client.request_report("usage", {}, {}, should_sync=True, as_json=True)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a key for this test")
    assert "for this test" not in str(report_client.get_adapter_variables())
    assert report_client.request_report("usage", {}, {}, should_sync=True, as_json=True) is None


def test_prefetched_files_are_imported_only_when_sync_is_requested(claude_hooks):
    start_daemon()
    append_response(10)
    for should_sync, output_tokens in (False, None), (True, 10):
        report_client.request_prefetch()
        assert (
            report_client.request_report("usage", {}, {}, should_sync=should_sync, as_json=False).total.output_tokens
            == output_tokens
        )
