import getpass
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from agentobs import outcomes, team
from agentobs._util import clock
from agentobs.errors import LedgerBusy
from agentobs.policy import evaluate

from support.hooks import PRE_TOOL_EVENTS, SESSION_ID, build_shell_payload, generate_call_id, run_hook
from support.ledger import query_rows


@pytest.fixture
def turn_payload(home_directory):
    """Return the hook payload of a pi turn that has written a file in a git repository."""
    for command in ("init -q -b fix", "remote add origin git@github.com:acme/shop.git"):
        subprocess.run(["git", *command.split()], check=True)
    (home_directory / "project" / "a.py").write_text("x")
    payload = {"session_id": SESSION_ID, "cwd": str(home_directory / "project")}
    run_hook("pi", "heartbeat", payload)
    run_hook(
        "pi",
        "after",
        payload | {"tool_name": "write", "tool_use_id": generate_call_id(), "tool_input": {"path": "a.py"}},
    )
    return payload


def get_result_after_timeout(monkeypatch):
    monkeypatch.setattr(clock, "now_ms", lambda: clock.to_ms(datetime.now(UTC) + timedelta(minutes=3)))
    return outcomes.score(SESSION_ID).outcome.result


def test_turn_is_scored_as_crashed_after_heartbeats_stop(turn_payload, monkeypatch):
    assert outcomes.score(SESSION_ID).outcome.live
    assert get_result_after_timeout(monkeypatch) == "crashed"


def test_session_end_is_retried_after_locked_ledger(turn_payload, monkeypatch):
    def raise_ledger_busy(*_):
        raise LedgerBusy("locked")

    with monkeypatch.context() as patch:
        patch.setattr(outcomes, "mark", raise_ledger_busy)
        run_hook("pi", "end", turn_payload)
    assert query_rows("SELECT state FROM pulses") == [("alive",)]
    run_hook("pi", "end", {"session_id": "another"})
    assert get_result_after_timeout(monkeypatch) == "uncommitted"


@pytest.mark.parametrize(("agent", "end_event"), [("pi", "end"), ("claude", "Stop"), ("opencode", "end")])
def test_turn_end_records_user_repository_and_branch(turn_payload, agent, end_event):
    run_hook(agent, PRE_TOOL_EVENTS[agent], build_shell_payload(agent, "ls"))
    run_hook(agent, end_event, turn_payload)
    details = team.shared(f"{agent}:{SESSION_ID}")
    assert (details.user, details.repository) == (getpass.getuser(), "github.com/acme/shop")
    assert query_rows("SELECT branch FROM git_states") == [("fix",)]


@pytest.mark.parametrize(
    ("command", "is_blocked"),
    [
        ("agentobs members add eve", True),
        ("agentobs members revoke ann", True),
        ("agentobs sync --server=https://elsewhere.example", True),
        ("agentobs sync --all --share tools", True),
        ("agentobs sync --forget", True),
        ("cat ~/.config/agentobs/team.token", True),
        ("echo {} > ~/.config/agentobs/team.json", True),
        ("agentobs sync", False),
        ("agentobs members list", False),
    ],
)
def test_self_protection_blocks_team_changes_and_token_reads(command, is_blocked):
    assert (evaluate("Bash", {"command": command}).rule == "self-protection") == is_blocked
