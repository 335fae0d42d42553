import json
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from agentobs import Usage, budget, onboarding, policy, price
from agentobs._util import paths

FORCE_PUSH_RULE = {"match": {"tool": "Bash", "command_pattern": "*git push*--force*"}, "decision": "needs_approval"}
RECURSIVE_DELETE_RULE = {"match": {"tool": "Bash", "command_pattern": "*rm -rf*"}, "decision": "block"}
CUSTOM_RULE = {"name": "no-deploy", "match": {"command_pattern": "*deploy*"}, "decision": "block"}


@pytest.fixture
def klars_directory(home_directory):
    (directory := home_directory / ".agentobs").mkdir()
    (directory / "policy.json").write_text(
        json.dumps({"rules": [RECURSIVE_DELETE_RULE, FORCE_PUSH_RULE, CUSTOM_RULE], "default_decision": "allow"})
    )
    prices = {"claude-opus-4": (15, 75), "in-house": (1, 2)}
    models = {name: {"input_per_mtok": rates[0], "output_per_mtok": rates[1]} for name, rates in prices.items()}
    (directory / "pricing.json").write_text(json.dumps({"models": models}))
    (directory / "notify.json").write_text('{"targets": []}')
    with closing(sqlite3.connect(directory / "agentobs.db")) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE budgets(id, period, limit_usd, limit_tokens, action, scope)")
        rows = [("a", "daily", 5.0, None, "block", None), ("b", "block5h", 0, 2000, "warn", "/work/app")]
        database.executemany("INSERT INTO budgets VALUES (?, ?, ?, ?, ?, ?)", rows)
    return directory


def test_custom_settings_and_budgets_are_migrated_once(run_cli, klars_directory):
    original_files = {path: path.read_bytes() for path in klars_directory.iterdir()}
    assert "your policy (1 rule), your prices for in-house, notify.json, 2 budgets" in run_cli("init").output
    assert {path: path.read_bytes() for path in klars_directory.iterdir()} == original_files
    assert [rule.name for rule in policy.load().rules] == ["no-deploy"]
    assert price("in-house", Usage(output=10**6)).usd == 2
    budget_fields = [
        (saved_budget.period, saved_budget.limit, saved_budget.action, saved_budget.project)
        for saved_budget in budget.saved()
    ]
    assert budget_fields == [("daily", Decimal(5), "block", None), ("block5h", 2000, "warn", "/work/app")]
    assert (paths.get_config_directory() / "notify.json").stat().st_mode & 0o077 == 0
    budget.remove("daily")
    assert "@klars" not in run_cli("init").output
    assert len(budget.saved()) == 1


def test_starter_rule_is_kept_when_allow_rule_would_override_it(klars_directory):
    allow_git_rule = {"match": {"command_pattern": "git *"}, "decision": "allow"}
    (klars_directory / "policy.json").write_text(
        json.dumps({"rules": [RECURSIVE_DELETE_RULE, FORCE_PUSH_RULE, allow_git_rule]})
    )
    onboarding.init()
    assert len(policy.load().rules) == 2
    assert policy.evaluate("Bash", {"command": "git push --force"}).action == "needs_approval"


def test_invalid_file_is_reported_and_migrated_after_fix(klars_directory):
    (klars_directory / "policy.json").write_text("{")
    assert "policy.json, line 1" in onboarding.init().adoption.left[0]
    (klars_directory / "policy.json").write_text(json.dumps({"rules": [CUSTOM_RULE, {"decision": "block"}]}))
    adoption = onboarding.init().adoption
    assert adoption.copied == ("your policy (1 rule)",)
    assert "rule 2" in adoption.left[0]


def test_migration_does_not_overwrite_existing_settings(klars_directory):
    policy.init()
    policy.path().write_text(existing_policy := '{"loop_limit": 9}')
    assert "already exists" in onboarding.init().adoption.left[0]
    assert policy.path().read_text() == existing_policy
