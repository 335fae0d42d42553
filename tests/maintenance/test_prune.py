import os
import signal
import subprocess
import sys
from datetime import timedelta

from agentobs import maintenance, reports

from support.session_builder import START_TIME, SessionBuilder, build_sample_session


def get_report_totals():
    return reports.stats(), reports.tools(), reports.blocks().total


def test_prune_preserves_totals_and_prevents_reimport(database_backend):
    builder = build_sample_session().write_to_ledger()
    original_totals = get_report_totals()
    assert maintenance.prune(1, dry_run=True).rows == maintenance.prune(1).rows == 9
    builder.write_to_ledger()
    assert (get_report_totals(), reports.calls().total) == (original_totals, 0)
    build_sample_session("fork", key_prefix="s1").add_call("New").write_to_ledger()
    build_sample_session("never-imported", start_time=START_TIME - timedelta(days=9)).write_to_ledger()
    assert (reports.calls().total, reports.usage().total.requests) == (5, 8)


def test_pruned_sessions_are_counted_but_not_listed(database_backend):
    builder = build_sample_session().write_to_ledger()
    original_totals = get_report_totals()
    assert maintenance.prune(1, sessions=True).sessions == 1
    builder.write_to_ledger()
    assert (get_report_totals(), reports.sessions().total) == (original_totals, 0)
    assert [row["title"] for row in reports.export_rows("sessions")] == [None]


def test_cumulative_request_updates_after_prune():
    SessionBuilder().add_request(100, key="sum", is_sum=True).write_to_ledger()
    maintenance.prune(1)
    SessionBuilder().add_request(250, key="sum", is_sum=True).write_to_ledger()
    assert reports.usage().total.input_tokens == 250


INTERRUPTED_PRUNE_SCRIPT = """
import os
from agentobs import maintenance
from agentobs.store import pruning, tombstones
pruning.CHUNK_ROW_COUNT, add_tombstones, chunk_indexes = 100, tombstones.add_tombstones, iter(range(99))
tombstones.add_tombstones = lambda *args: os.kill(os.getpid(), 9) if next(chunk_indexes) == 3 else add_tombstones(*args)
maintenance.prune(1)
"""


def test_killed_prune_preserves_totals_and_rerun_frees_space(run_cli):
    builder = build_sample_session()
    for _ in range(600):
        builder.add_call(output="some text " * 50)
    builder.write_to_ledger()
    original_totals = get_report_totals()
    assert (
        subprocess.run([sys.executable, "-c", INTERRUPTED_PRUNE_SCRIPT], env=os.environ).returncode == -signal.SIGKILL
    )
    assert (get_report_totals(), reports.calls().total) == (original_totals, 404)
    assert "--yes" in run_cli("prune", code=2).output
    assert maintenance.prune(1).freed_bytes > 300_000
    assert get_report_totals() == original_totals
