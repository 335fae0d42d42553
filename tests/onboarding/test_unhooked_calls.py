"""Tests of the detection of tool calls that no hook saw, and of budgets that no hook enforces."""

import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from agentobs import Budget, budget, onboarding
from agentobs.hooks import state
from agentobs.hooks.installers import targets

from support.claude import append_transcript, make_response, make_tool_result, make_tool_use
from support.hooks import append_response, generate_call_id, run_hook, run_pre_tool_hook
from support.web import create_client

pytestmark = pytest.mark.usefixtures("empty_search_path")


def append_call(session_id, offset_seconds=1, tool_name="Bash", has_failed=False, cwd=None):
    """Append a completed call to the transcript of `session_id`, timestamped `offset_seconds` from now."""
    call_id, timestamp = generate_call_id(), datetime.now(UTC) + timedelta(seconds=offset_seconds)
    fields = {"session": session_id, "at": timestamp, "cwd": cwd or os.getcwd()}
    response = make_response(generate_call_id(), content=make_tool_use(call_id, tool_name, command="ls"), **fields)
    append_transcript(session_id, [response, make_tool_result(call_id, error=has_failed, **fields)])


def run_hooked_call(session_id):
    run_pre_tool_hook("claude", "ls", session_id=session_id)
    append_call(session_id)


def get_call_counts():
    return [(calls.agent, calls.call_count, calls.sessions) for calls in onboarding.find_unhooked_calls()]


def test_unhooked_calls_fail_doctor_and_appear_in_dashboard_until_repair(run_cli, database_backend):
    run_cli("init")
    run_hooked_call("guarded")
    run_cli("doctor")
    assert "unguarded" not in create_client().get("/").text
    time.sleep(0.02)  # the call must follow the first hook's file timestamp
    append_call("unguarded", offset_seconds=0)
    assert "Claude Code: Its transcripts show 1 tool call that no hook saw" in run_cli("doctor", code=1).output
    assert get_call_counts() == [("claude", 1, ("claude:unguarded",))]
    assert "Claude Code is unguarded" in create_client().get("/sessions").text
    run_hooked_call("guarded")
    run_cli("init")
    run_cli("doctor", code=1)
    assert "Restart the agent" in run_cli("doctor", "--repair").output


def test_calls_before_installation_or_without_hook_contract_are_not_reported(run_cli):
    append_call("old", offset_seconds=-5)
    run_cli("init")
    append_call("new", has_failed=True)
    append_call("new", tool_name="WebSearch")
    assert get_call_counts() == []


def test_calls_between_installation_and_restart_are_reported_until_hooks_run(run_cli):
    run_cli("init")
    time.sleep(0.02)
    append_call("running", offset_seconds=0)
    assert len(get_call_counts()) == 1
    time.sleep(0.02)
    run_hooked_call("restarted")
    assert get_call_counts() == []


def test_only_later_calls_of_session_that_lost_its_hooks_are_counted(run_cli):
    run_cli("init")
    run_hooked_call("resumed")
    for offset_seconds in (600, 601):
        append_call("resumed", offset_seconds)
    assert get_call_counts() == [("claude", 2, ("claude:resumed",))]


def test_prompt_hook_alone_does_not_count_as_guarding(run_cli):
    run_cli("init")
    run_hook("claude", "UserPromptSubmit", {"session_id": "partial"})
    append_call("partial")
    assert len(get_call_counts()) == 1


def test_project_hooks_are_expected_only_inside_project(run_cli, home_directory):
    run_cli("init", "--project", ".")
    append_call("outside", cwd=str(home_directory / "project-2"))
    assert get_call_counts() == []
    append_call("inside", cwd=str(home_directory / "project" / "src"))
    assert get_call_counts() == [("claude", 1, ("claude:inside",))]


def test_hooks_without_installation_record_are_checked_from_their_last_run():
    (installer := targets.get_installer("claude")).install_hooks()
    os.utime(installer.hooks_file, (time.time() - 3600,) * 2)
    state.record_hook_run("claude", "PreToolUse")
    append_call("before-upgrade", offset_seconds=-5)
    assert get_call_counts() == []
    append_call("after-upgrade", offset_seconds=600)
    assert len(get_call_counts()) == 1


def test_dashboard_reports_hooks_that_were_removed_by_another_program(run_cli):
    run_cli("init")
    targets.get_installer("claude").hooks_file.write_text("{}")
    assert "It is not guarded" in create_client().get("/").text
    assert "It is not guarded" not in create_client(team=True).get("/").text
    run_cli("uninstall-hooks")
    assert "It is not guarded" not in create_client().get("/").text


def test_blocking_budget_claims_refusal_only_with_working_hook(run_cli, monkeypatch):
    def get_outputs():
        set_output = run_cli("budget", "set", "--daily", "10", "--tokens", "--block").output
        return [set_output, run_cli("budget").output, create_client().get("/budgets").text]

    append_response(20)
    assert all("No hook is installed" in output for output in get_outputs())
    assert not any(claim in "".join(get_outputs()) for claim in ("Calls are refused", "blocking calls"))
    run_cli("init", "--project", ".")
    assert not any("No hook" in output for output in get_outputs())
    assert all(claim in "".join(get_outputs()) for claim in ("Calls are refused", "blocking calls"))
    monkeypatch.setenv("CLAUDE_CODE_SIMPLE", "1")
    assert all("No hook is working" in output for output in get_outputs())


@pytest.mark.parametrize(
    ("agent", "expected_text"),
    [("codex", "No codex hook is installed"), ("aider", "aider does not support hooks"), ("bot", "Calls are refused")],
)
def test_budget_of_one_agent_needs_hook_of_that_agent(run_cli, agent, expected_text):
    run_cli("init")
    assert expected_text in run_cli("budget", "set", "--daily", "1", "--block", "--agent", agent).output


def test_warning_budget_needs_no_hook(run_cli):
    budget.save(Budget(period="daily", usd=1, action="warn"))
    assert "hook" not in run_cli("budget").output


def test_doctor_reports_history_in_unknown_format(run_cli):
    run_cli("init")
    append_transcript("future", [{"kind": "exchange.v9", "body": "x" * 2000, "index": index} for index in range(200)])
    assert "History  ERROR" in run_cli("doctor", code=1).output
