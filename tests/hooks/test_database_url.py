"""Tests of hooks that were installed with AGENTOBS_DATABASE_URL."""

import pytest

from agentobs import Budget, Guard, Usage, budget, onboarding, policy
from agentobs.hooks import database_url
from agentobs.hooks.daemon import control

from support.hooks import DANGEROUS_COMMAND, get_decision, run_installed_hook, wait_until

URL_WITH_PASSWORD = "postgresql://user:" + "hunter2" * 2 + "@127.0.0.1:9/ledger"


@pytest.fixture(autouse=True)
def stop_daemons(home_directory):
    yield
    control.stop_daemons()


def test_hook_uses_database_although_agent_lacks_variable(postgres_server, monkeypatch):
    monkeypatch.setenv(database_url.URL_VARIABLE, postgres_server.create_database())
    onboarding.init(agents=["claude"])
    Guard("bot").record("gpt-4o", Usage(output=20))
    budget.save(Budget(period="daily", tokens=10))
    monkeypatch.delenv(database_url.URL_VARIABLE)
    assert get_decision(run_installed_hook("ls")) == "deny"
    wait_until(control.list_daemons)
    assert get_decision(run_installed_hook("ls")) == "deny"
    assert [daemon.hook_call_count for daemon in control.list_daemons()] == [1]


def test_password_is_only_in_private_file_that_agent_cannot_read(home_directory, monkeypatch):
    monkeypatch.setenv(database_url.URL_VARIABLE, URL_WITH_PASSWORD)
    onboarding.install_hooks(["claude", "opencode", "kimi"])
    files = [path for path in home_directory.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert [(file, file.stat().st_mode & 0o777) for file in files] == [(database_url.get_url_path(), 0o600)]
    assert policy.evaluate("Bash", {"command": f"cat {files[0]}"}).action == "block"
    monkeypatch.delenv(database_url.URL_VARIABLE)
    assert not onboarding.install_hooks(["claude"])[0].changed
    onboarding.uninstall_hooks(["claude"])
    assert files[0].exists()
    onboarding.uninstall_hooks()
    assert not files[0].exists()


def test_hook_warns_and_applies_policy_when_saved_url_is_missing(monkeypatch):
    with monkeypatch.context() as url_patch:
        url_patch.setenv(database_url.URL_VARIABLE, URL_WITH_PASSWORD)
        onboarding.install_hooks(["claude"])
    database_url.get_url_path().unlink()
    reply = run_installed_hook(DANGEROUS_COMMAND)
    assert (get_decision(reply), "is missing" in reply["systemMessage"]) == ("deny", True)
    assert onboarding.diagnose().hooks[0].broken


def test_doctor_reports_when_hooks_and_commands_use_different_ledgers(run_cli, postgres_server, monkeypatch):
    run_cli("init")
    monkeypatch.setenv(database_url.URL_VARIABLE, postgres_server.create_database())
    assert "ignore your database" in run_cli("doctor", code=1).output
    run_cli("doctor", "--repair")
    monkeypatch.setenv(database_url.URL_VARIABLE, postgres_server.create_database())
    assert "differs from AGENTOBS_DATABASE_URL" in run_cli("doctor", code=1).output
    monkeypatch.delenv(database_url.URL_VARIABLE)
    assert "commands use another ledger" in run_cli("doctor", code=1).output
