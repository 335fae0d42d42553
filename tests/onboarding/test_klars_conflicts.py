"""Tests of migration from @klars/agentobs with empty, invalid or conflicting settings."""

import sqlite3
from contextlib import closing

from agentobs import Budget, budget, onboarding, policy
from agentobs._util import paths


def test_existing_budget_is_preserved_and_skipped_items_are_reported(run_cli, home_directory):
    (klars_directory := home_directory / ".agentobs").mkdir()
    (klars_directory / "policy.json").write_text('{"rules": {}}')
    (klars_directory / "pricing.json").write_text('{"models": {}}')
    (klars_directory / "notify.json").touch()
    with closing(sqlite3.connect(klars_directory / "agentobs.db")) as database, database:
        database.execute("CREATE TABLE budgets AS SELECT 'daily' AS period, 500 AS limit_usd")
    budget.save(Budget(usd=5, period="daily", action="block"))
    warnings = run_cli("init").stderr
    assert 'a list of "rules"' in warnings
    assert "the daily budget: already exists" in warnings
    assert [(saved_budget.limit, saved_budget.action) for saved_budget in budget.saved()] == [(5, "block")]
    assert not (paths.get_config_directory() / "pricing.json").exists()


def test_agentobs_data_directory_is_not_migrated_as_klars(home_directory):
    (klars_directory := home_directory / ".agentobs").mkdir()
    (klars_directory / "ledger.db").touch()
    (klars_directory / "policy.json").write_text('{"default_decision": "block"}')
    assert (onboarding.init().adoption, policy.load()) == (None, policy.Policy())
