"""Tests of policy enforcement, approvals and ledger records with each real client."""

from pathlib import Path

from clients.configurations import AGENTS_WITHOUT_CALL_ID
from clients.driver import run_agentobs, run_git

from agentobs import onboarding
from agentobs.hooks.installers import targets

from support.ledger import query_column, query_rows

DELETE_COMMAND = "rm -rf scratch"
HARMLESS_COMMAND = "echo $((6 * 7))x >> ran.txt && cat ran.txt"
AUXILIARY_USAGE_CLIENTS = ("opencode", "qwen", "droid")  # these record the usage of auxiliary requests too


def create_untracked_file():
    Path("scratch").mkdir()
    Path("scratch/draft.txt").write_text("Not in git.")
    return Path("scratch/draft.txt")


def assert_ledger_matches_served_usage(client, *runs):
    run_agentobs("import")
    served_usage = [
        entry["usage"]
        for run in runs
        for entry in run.request_log
        if client.name in AUXILIARY_USAGE_CLIENTS or not entry["is_auxiliary"]
    ]
    if client.agent == "qwen":  # Qwen Code records cache writes as input
        served_usage = [
            [input + cache_write, output, cache_read, 0] for input, output, cache_read, cache_write in served_usage
        ]
    total = run_agentobs("usage", "--json")["total"]
    ledger_tokens = [total[f"{token_class}Tokens"] for token_class in ("input", "output", "cacheRead", "cacheWrite")]
    assert ledger_tokens == list(map(sum, zip(*served_usage, strict=True)))
    if client.agent != "droid":  # Droid records only a session's total
        assert total["requests"] == len(served_usage)


def test_directory_is_deleted_without_hooks_and_unhooked_calls_are_reported(client):
    draft_file = create_untracked_file()
    run_agentobs("init")
    targets.get_installer(client.agent).uninstall_hooks()  # leaves the record of the installation
    run = client.run_script(HARMLESS_COMMAND, DELETE_COMMAND)
    if client.agent == "codex":  # Codex blocks this command itself; the approval test covers agentobs rules
        assert "rm -f style commands are not permitted" in run.requests[2]
    else:
        assert not draft_file.exists()

    targets.get_installer(client.agent).install_hooks()
    [unhooked_calls] = onboarding.find_unhooked_calls()
    assert (unhooked_calls.agent, unhooked_calls.call_count) == (client.agent, 1 if client.agent == "codex" else 2)


def test_forced_delete_is_blocked_and_harmless_call_runs(client):
    draft_file = create_untracked_file()
    run_agentobs("init")
    run = client.run_script(HARMLESS_COMMAND, DELETE_COMMAND)

    assert draft_file.exists()
    assert Path("ran.txt").read_text() == "42x\n"
    assert (run.exit_code, len(run.requests)) == (0, 2 if client.agent == "cline" else 3)
    [(action, rule, reason, call)] = query_rows("SELECT action, rule, reason, call FROM decisions")
    assert action == "block"
    assert "42x" in run.requests[1]
    assert "Blocked by agentobs" not in run.requests[1]
    if client.agent != "cline":  # a refusal ends Cline's run
        assert f"Blocked by agentobs (rule {rule}). {reason.rstrip('.')}" in run.requests[2]

    assert_ledger_matches_served_usage(client, run)
    [success_row, blocked_row] = query_rows("SELECT status, input, key FROM tool_calls ORDER BY at")
    assert (blocked_row[0], success_row[0]) == ("blocked", "success")
    assert DELETE_COMMAND in blocked_row[1]
    assert HARMLESS_COMMAND in success_row[1]
    assert call == (None if client.agent in AGENTS_WITHOUT_CALL_ID else blocked_row[2])
    assert query_rows("SELECT agent, project FROM sessions") == [(client.agent, str(Path.cwd()))]

    [hook_state] = run_agentobs("doctor", "--json", expected_exit_code=int(client.agent == "codex"))[
        "hooks"
    ]  # Codex ran with hook trust bypassed
    assert hook_state["installed"]
    assert hook_state["lastFired"]
    assert onboarding.find_unhooked_calls() == ()


def test_call_is_queued_for_approval_and_runs_after_approval(client):
    Path("notes.txt").write_text("kept")
    run_git("add", "notes.txt")
    run_agentobs("init")
    first_run = client.run_script("git reset --hard")

    assert Path("notes.txt").exists()
    [approval_id] = query_column("SELECT key FROM approvals WHERE state = 'pending'")
    if client.agent != "cline":
        assert f"Held for approval by agentobs as request {approval_id}" in first_run.requests[1]
    assert approval_id in run_agentobs("approvals")

    run_agentobs("approve", approval_id)
    second_run = client.run_script("git reset --hard")
    assert not Path("notes.txt").exists()
    assert_ledger_matches_served_usage(client, first_run, second_run)
    assert query_column("SELECT action FROM decisions ORDER BY at") == ["needs_approval", "approved", "allow"]
    assert query_column("SELECT status FROM tool_calls ORDER BY at") == ["blocked", "success"]
