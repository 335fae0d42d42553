"""Tests for concurrency, daylight saving transitions, unusual paths and corrupted ledgers."""

import os
import random
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from agentobs import Budget, adapters, budget, ingest, onboarding, reports, search, team
from agentobs._util.http import HttpResponse
from agentobs.cli.app import app
from agentobs.store import integrity, ledger
from agentobs.store.location import Location
from agentobs.team.client import push

from support import all_agents, claude, coding_sessions, hooks, web
from support.ledger import dump_ledger, query_column

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs sh, and file names of any bytes")


def test_hooks_run_concurrently_with_import_and_dashboard():
    onboarding.init(agents=["claude"])
    budget.save(Budget(usd=10_000, period="monthly", action="block"))
    hooks.start_daemon()
    for session_index in range(20):
        claude.append_transcript(
            f"s{session_index}",
            [
                claude.make_response(f"m{session_index}-{index}", 1, session=f"s{session_index}", at=index)
                for index in range(200)
            ],
        )
    commands = [f"rm -rf /{index}" if index % 4 == 0 else f"echo {index}" for index in range(32)]
    import_command = [sys.executable, "-m", "agentobs", "import"]
    with subprocess.Popen(import_command, stdout=subprocess.DEVNULL) as importer, web.create_client() as client:
        hooks.wait_until(lambda: query_column("SELECT count(*) FROM requests") != [0])
        hook_processes = [
            hooks.start_installed_hook("claude", "PreToolUse", hooks.build_shell_payload("claude", command))
            for command in commands
        ]
        assert [client.get(page).status_code for page in ("/", "/sessions", "/audit")] == [200] * 3
        responses = list(map(hooks.read_reply, hook_processes))
    assert importer.returncode == 0
    assert list(map(hooks.get_decision, responses)) == ["deny", None, None, None] * 8
    hooks.wait_until(lambda: query_column("SELECT count(*) FROM tool_calls") == [33])
    assert query_column("SELECT count(*) FROM decisions") == [8]
    assert reports.usage().total.output_tokens == 4000


@pytest.mark.parametrize(
    ("zone", "day", "half_hour_count"),
    [
        ("America/New_York", "2026-03-08", 46),
        ("Europe/Paris", "2025-10-26", 50),
        ("Australia/Lord_Howe", "2025-10-05", 47),
        ("America/Santiago", "2025-09-07", 46),  # Midnight is skipped.
        ("America/Havana", "2025-11-02", 50),  # Midnight occurs twice.
    ],
)
@pytest.mark.parametrize("use_system_zone", [True, False])
def test_daily_totals_handle_daylight_saving_transitions(monkeypatch, zone, day, half_hour_count, use_system_zone):
    start = datetime.fromisoformat(day).replace(tzinfo=UTC) - timedelta(days=1)
    claude.append_transcript(
        "s1", [claude.make_response(f"m{index}", 1, at=start + index * timedelta(minutes=30)) for index in range(144)]
    )
    if use_system_zone:
        monkeypatch.setenv("TZ", zone)
        time.tzset()
    zone_options = {} if use_system_zone else {"timezone": zone}
    tokens_by_day = {row.key: row.output_tokens for row in reports.usage(reports.Filter(**zone_options)).rows}
    assert (tokens_by_day[day], sum(tokens_by_day.values())) == (half_hour_count, 144)
    day_filter = reports.Filter(since=day, until=day, **zone_options)
    assert (
        reports.stats(day_filter).totals.output_tokens
        == reports.usage(day_filter).total.output_tokens
        == half_hour_count
    )


def test_home_path_with_special_characters_is_supported(home_directory, monkeypatch, run_cli):
    (project_directory := home_directory / "Zoë d'Été #1 100% [a]?" / "project").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(project_directory.parent))
    monkeypatch.chdir(project_directory)
    all_agents.write_histories()
    run_cli("init", "--agent", "claude")
    assert hooks.get_decision(hooks.run_installed_hook("rm -rf ~")) == "deny"
    assert len(reports.usage(by="agent").rows) == len(all_agents.HISTORY_WRITERS)
    assert len({hit.agent for hit in search.find("cart", limit=200).hits}) >= len(all_agents.HISTORY_WRITERS) - 1
    run_cli("uninstall-hooks")


def _truncate_half(data, rng):
    return data[: len(data) // 2]


def _randomize_page(data, rng):
    offset = 4096 * rng.randrange(1, len(data) // 4096)
    return data[:offset] + rng.randbytes(4096) + data[offset + 4096 :]


def _zero_header(data, rng):
    return bytes(100) + data[100:]


def _corrupt_schema(data, rng):
    return data.replace(b"CREATE TABLE requests", b"CREATE \xffABLE requests")


def _truncate_to_empty(data, rng):
    return b""


@pytest.mark.parametrize(
    ("corrupt_data", "seed"),
    [(_truncate_half, 0), (_zero_header, 0), (_truncate_to_empty, 0), (_corrupt_schema, 0), (_randomize_page, 1)],
)
def test_corrupted_ledger_is_reported_and_repaired(corrupt_data, seed):
    coding_sessions.write_coding_session("a", coding_sessions.EDIT_CALL, coding_sessions.PASSING_TEST_CALL)
    saved_budget = budget.save(Budget(usd=5, period="daily", action="block"))
    ingest.import_history()
    original_content, ledger_path = dump_ledger(), Location.get_default().database_path
    ledger.close_all_ledgers()
    ledger_path.write_bytes(corrupted_bytes := corrupt_data(ledger_path.read_bytes(), random.Random(seed)))
    assert hooks.get_decision(hooks.run_pre_tool_hook("claude", "rm -rf /")) == "deny"
    for command in ("usage", "sessions", "session a", "outcomes", "audit", "budget", "doctor", "doctor --repair"):
        output = CliRunner().invoke(app, command, catch_exceptions=False).output
        assert "internal error in agentobs" not in output
    assert not integrity.find_corruption(ledger_path)
    assert budget.saved() == [saved_budget]
    assert dump_ledger()["requests"] == original_content["requests"]
    assert len(list(ledger_path.parent.glob("*.damaged-*[0-9]"))) == bool(corrupted_bytes)


def test_special_files_and_invalid_paths_do_not_break_import(home_directory, monkeypatch):
    directory = claude.append_transcript("s1", [claude.make_response("m1", 1, cwd="/" + "x" * 300)]).parent
    claude.append_transcript(os.fsdecode(b"caf\xe9.jsonl"), [claude.make_response("m2", 2, session=None)])
    (directory / "loop.jsonl").symlink_to("loop.jsonl")
    (directory / "gone.jsonl").symlink_to("nowhere")
    (directory / "folder.jsonl").mkdir()
    os.mkfifo(directory / "pipe.jsonl")
    monkeypatch.setenv("CODEX_HOME", "/" + "x" * 300)  # `stat` raises, as it does for an inaccessible directory.
    assert reports.usage().total.output_tokens == 3
    assert [adapter.id for adapter in adapters.found()] == ["claude"]
    for reader in all_agents.iter_ledger_readers():
        reader()
    monkeypatch.setattr(push, "send_request", lambda *_, **__: HttpResponse(200, {}, b'{"member": "ann"}'))
    token = team.add_member("ann", ledger=Location(home_directory / "server"))
    assert team.sync(team.Link.of("https://team.example", token)).sessions == 2
