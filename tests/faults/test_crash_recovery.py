import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from agentobs import Budget, budget, ingest, onboarding, policy, reports
from agentobs.store import integrity, ledger, migrate, models
from agentobs.store.location import Location

from support import coding_sessions, crash_injection
from support.ledger import dump_ledger, query_column

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")

CRASH_COUNT = 12

NEXT_MIGRATION_SOURCE = f"""
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", "{models.REVISION}"

def upgrade():
    op.add_column("requests", sa.Column("extra", sa.Integer()))
    op.execute("UPDATE requests SET output = output + 1")
    op.create_index("by_extra", "requests", ["extra"])
"""

CRASHING_AGENT_SOURCE = """
import os, signal
from agentobs import Blocked, Guard, Usage

guard = Guard("bot")

@guard.tool
def shell(command):
    return "done"

for number in range(200):
    shell(f"echo {number}")
    guard.record("claude-opus-4-6", Usage(input=10))
try:
    shell("rm -rf /")
except Blocked:
    shell("echo last")
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def run_with_crashes(home_directory, tmp_path, monkeypatch):
    """Return a generator function that runs a job in copies of the home directory and kills it in each.

    The generator sets `HOME` to each copy in turn and yields it. The job in the first copy is not killed.
    """

    def iter_crashed_homes(job):
        ledger.close_all_ledgers()
        home_directories = [shutil.copytree(home_directory, tmp_path / str(index)) for index in range(CRASH_COUNT + 2)]
        subprocess.run([sys.executable, crash_injection.__file__, job.__name__, *home_directories], check=True)
        for directory in home_directories[1:]:
            monkeypatch.setenv("HOME", str(directory))
            yield directory

    for name in "abc":
        coding_sessions.write_coding_session(name, *[coding_sessions.EDIT_CALL, coding_sessions.PASSING_TEST_CALL] * 5)
    return iter_crashed_homes


def test_killed_import_resumes_from_last_commit(run_with_crashes):
    snapshots, remaining_request_counts = [], set()
    for _ in run_with_crashes(crash_injection.import_in_small_batches):
        remaining_request_counts.add(ingest.import_history(["claude"]).requests)
        snapshots.append(dump_ledger())
    assert len(snapshots[0]["requests"]) == 33
    assert all(snapshot == snapshots[0] for snapshot in snapshots)
    assert len(remaining_request_counts) > 2  # Some crashes occurred between commits.


def test_killed_ledger_creation_is_retried(run_with_crashes):
    for _ in run_with_crashes(crash_injection.create_ledger):
        assert reports.usage().total.requests == 33


def test_killed_migration_is_atomic(run_with_crashes, home_directory):
    ingest.import_history()
    migrations_directory = shutil.copytree(
        migrate.build_config().get_main_option("script_location"), home_directory / "migrations"
    )
    Path(migrations_directory, "versions", "next.py").write_text(NEXT_MIGRATION_SOURCE)
    states = set()
    for _ in run_with_crashes(crash_injection.upgrade_schema):
        with closing(sqlite3.connect(Location.get_default().database_path)) as connection:
            extra_count_sql = "SELECT count(*) FROM sqlite_master WHERE sql LIKE '%extra %' OR name = 'by_extra'"
            states |= set(
                connection.execute(
                    f"SELECT version_num, sum(output), ({extra_count_sql}) FROM alembic_version, requests"
                )
            )
    assert states == {(models.REVISION, 300, 0), ("next", 333, 2)}


def test_killed_init_preserves_user_settings_and_can_be_rerun(run_with_crashes, home_directory):
    (home_directory / ".claude" / "settings.json").write_text('{"model": "opus"}')
    results = []
    for directory in run_with_crashes(crash_injection.run_init):
        settings_path = directory / ".claude" / "settings.json"
        assert json.loads(settings_path.read_text())["model"] == "opus"
        assert policy.evaluate("Bash", {"command": "rm -rf /"}, policy.current()).action == "block"
        assert onboarding.init(agents=["claude", "codex"]).ok
        results.append((settings_path.read_text().replace(str(directory), ""), dump_ledger()))
    assert all(result == results[0] for result in results)


def test_killed_repair_preserves_budgets_and_damaged_file(run_with_crashes):
    budget_limits = [Budget(usd=5, period="daily", action="block"), Budget(usd=50, period="monthly", action="block")]
    for budget_limit in budget_limits:
        budget.save(budget_limit)
    ledger.close_all_ledgers()
    Location.get_default().database_path.write_bytes(b"rubble" * 1000)
    for _ in run_with_crashes(crash_injection.run_repair):
        onboarding.repair()
        assert not integrity.find_corruption(ledger_path := Location.get_default().database_path)
        assert [backup_path.read_bytes()[:6] for backup_path in ledger_path.parent.glob("*.damaged-*[0-9]")] == [
            b"rubble"
        ]
        assert {status.budget for status in budget.check()} == set(budget_limits)
        assert reports.usage().total.requests == 33


def test_completed_calls_are_persisted_before_sigkill():
    assert subprocess.run([sys.executable, "-c", CRASHING_AGENT_SOURCE]).returncode == -signal.SIGKILL
    assert (reports.calls().total, reports.usage().total.input_tokens) == (202, 2000)
    assert query_column("SELECT count(*) FROM tool_calls WHERE status = 'success'") == [201]
    assert query_column("SELECT action FROM decisions") == ["block"]
