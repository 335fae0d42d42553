"""Tests with a full disk and a read-only disk. Each scenario runs in a private mount namespace."""

import contextlib
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

from agentobs import Blocked, Budget, BudgetExceeded, Guard, LedgerError, Usage, budget, policy, reports
from agentobs._util import paths
from agentobs.cli.app import app
from agentobs.store import integrity, ledger
from agentobs.store.location import Location

from support import coding_sessions, hooks
from support.ledger import query_column

COMMANDS = "import", "usage", "sessions", "session a", "search cart", "outcomes", "audit", "budget", "forecast"
COMMANDS += "doctor", "doctor --repair", "init --agent claude", "prune --yes", "export", "approvals"
COMMANDS += "budget set --weekly 900", "pricing set mine --input 1 --output 2", "notify set desktop"
ERROR_PATTERNS_BY_FAILURE = {
    "full": r"full disk|\.json: No space left",
    "read_only": r"cannot be written to|\.json: Read-only",
}


def mount_data_directory(*arguments):
    ledger.close_all_ledgers()
    subprocess.run(["mount", *arguments, os.environ["AGENTOBS_HOME"]], check=True)


@contextlib.contextmanager
def simulate_full_disk():
    ledger.close_all_ledgers()
    with contextlib.suppress(OSError):
        (filler_path := paths.get_data_directory() / "filler").write_bytes(bytes(2**23))
    yield
    filler_path.unlink()


@contextlib.contextmanager
def simulate_read_only_disk():
    mount_data_directory("-o", "remount,ro")
    yield
    mount_data_directory("-o", "remount,rw")


def run_scenario(failure_mode):
    (Path.home() / "disk").mkdir()
    os.environ.update(AGENTOBS_HOME=str(Path.home() / "disk"), AGENTOBS_NO_DAEMON="1")
    mount_data_directory("-t", "tmpfs", "-o", "size=4m", "disk")
    hooks.write_block_rule("make deploy")
    policy_bytes = policy.path().read_bytes()
    budget.save(Budget(usd=1, period="daily", action="block", agent="codex"))
    budget.save(Budget(usd=1, period="daily", action="block", agent="spender"))
    Guard("spender").record("claude-opus-4-6", Usage(output=10**6))
    coding_sessions.write_coding_session(
        "a", coding_sessions.EDIT_CALL, coding_sessions.PASSING_TEST_CALL, start_time=datetime.now(UTC)
    )
    guard = Guard("bot")
    run_shell = guard.tool(lambda command: "ran")
    simulate_failure = {"full": simulate_full_disk, "read_only": simulate_read_only_disk}[failure_mode]
    with simulate_failure():
        responses = [hooks.run_pre_tool_hook("claude", command) for command in ("ls", "make deploy", "rm -rf /")]
        assert list(map(hooks.get_decision, responses)) == [None, "deny", "deny"]
        assert any(
            str(paths.get_data_directory()) in response.get("systemMessage", "") for response in responses if response
        )
        assert run_shell("ls") == "ran"
        with pytest.raises(Blocked):
            run_shell("make deploy")
        guard.record("claude-opus-4-6", Usage(input=7))
        with pytest.raises((BudgetExceeded, LedgerError)), Guard("spender").reserve("claude-opus-4-6", Usage(input=1)):
            pass
        for command in COMMANDS:
            result = CliRunner().invoke(app, command, catch_exceptions=False)
            assert result.exit_code == 1, (command, result.output)
            assert re.search(ERROR_PATTERNS_BY_FAILURE[failure_mode], " ".join(result.output.split())), (
                command,
                result.output,
            )
    assert policy.path().read_bytes() == policy_bytes
    assert not integrity.find_corruption(Location.get_default().database_path)
    assert not list(paths.get_data_directory().glob("*damaged*"))
    hooks.wait_until(lambda: reports.usage(reports.Filter(agent="bot")).total.input_tokens == 7)
    assert query_column("SELECT status FROM tool_calls WHERE session LIKE 'bot:%' ORDER BY 1") == ["blocked", "success"]
    assert reports.usage(reports.Filter(agent="claude")).total.input_tokens == 3000


@pytest.mark.parametrize("failure_mode", ["full", "read_only"])
def test_disk_failure_keeps_enforcement_reports_cause_and_loses_no_data(failure_mode, tmp_path):
    if subprocess.run(f"unshare -rm mount -t tmpfs disk '{tmp_path}'", shell=True, capture_output=True).returncode:
        pytest.skip("a private mount (`unshare -rm`) is not allowed here")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = ["unshare", "-rm", sys.executable, __file__, failure_mode]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr


if __name__ == "__main__":
    run_scenario(sys.argv[1])
