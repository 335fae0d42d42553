import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentobs import Budget, BudgetExceeded, ConfigError, Guard, MissingContext, Usage, budget, policy
from agentobs.budget import headroom
from agentobs.testing import MemoryGuard

MODEL = "claude-opus-4-6"
ONE_USD_USAGE = Usage(output=40_000)
DEFAULT_BUDGET = Budget(usd=2, period="monthly", per="customer")


def count_admitted_calls(guard, **labels):
    with guard.run(**labels):
        for call_count in range(10):
            try:
                with guard.reserve(MODEL, ONE_USD_USAGE) as hold:
                    hold.settle(ONE_USD_USAGE)
            except BudgetExceeded:
                return call_count
    return None


def test_override_replaces_default_for_one_tenant(database_backend):
    guard = Guard("bot", budgets=[DEFAULT_BUDGET])
    assert count_admitted_calls(guard, customer="acme") == 2
    guard.set_budget(Budget(usd=5, period="monthly"), customer="acme")
    guard.set_budget(Budget(usd=0, period="monthly"), customer=7)
    assert [count_admitted_calls(guard, customer=name) for name in ("acme", "globex", "7")] == [3, 2, 0]
    assert {status.group: (status.spent, status.limit) for status in guard.budgets()} == {
        "acme": (5, 5),
        "globex": (2, 2),
        "7": (0, 0),
    }
    assert count_admitted_calls(Guard("other", budgets=[DEFAULT_BUDGET]), customer="acme") == 2
    guard.reset_budget(customer=7)
    assert count_admitted_calls(guard, customer=7) == 2


@pytest.mark.parametrize(
    ("defaults", "override", "expected_count"),
    [
        ([Budget(usd=1, period="monthly", per="customer", labels={"plan": "free"})], {"period": "monthly"}, 4),
        ([Budget(usd=1, period="run")], {"period": "run"}, 4),
        ([], {"period": "daily"}, 4),
        ([Budget(usd=3, period="monthly")], {"period": "monthly"}, 3),
        ([Budget(usd=3, period="daily", per="customer")], {"period": "monthly"}, 3),
    ],
)
def test_override_replaces_only_per_tenant_and_per_run_defaults(defaults, override, expected_count):
    guard = MemoryGuard(budgets=defaults)
    guard.set_budget(Budget(usd=4, **override), customer="acme")
    assert count_admitted_calls(guard, customer="acme", plan="free") == expected_count
    assert (expected_count, 4) in [(status.spent, status.limit) for status in guard.budgets()]


@pytest.mark.parametrize(
    ("limit", "labels"),
    [
        (Budget(usd=1, period="daily"), {}),
        (Budget(usd=1, period="daily"), {"customer": None}),
        (Budget(usd=1, period="daily"), {"customer": "acme", "plan": "pro"}),
        (Budget(usd=1, period="daily", per="team"), {"customer": "acme"}),
    ],
)
def test_ambiguous_override_is_rejected(limit, labels):
    with pytest.raises(ConfigError):
        MemoryGuard().set_budget(limit, **labels)


def test_suspension_from_another_process_stops_tools_and_model_calls(database_backend):
    guard = Guard("bot")
    tool = guard.tool(lambda: "ok", name="look_up")
    with guard.run(customer="acme"):
        assert tool() == "ok"
        script = "from agentobs import Guard; Guard('bot').suspend(customer='acme')"
        subprocess.run([sys.executable, "-c", script], check=True)
        time.sleep(headroom.MAX_AGE_SECONDS if database_backend == "postgres" else 0)
        with pytest.raises(BudgetExceeded, match="Calls for customer acme are suspended") as refusal:
            tool()
    assert refusal.value.rule == "suspended"
    assert count_admitted_calls(guard, customer="acme") == 0
    assert count_admitted_calls(guard, customer="globex") is None
    guard.unsuspend(customer="acme")
    with guard.run(customer="acme"):
        assert tool() == "ok"
        guard.suspend(customer="acme")
        with pytest.raises(BudgetExceeded):
            tool()


def test_decorated_run_takes_suspended_label_from_its_argument():
    guard = MemoryGuard()
    check_customer = guard.run(lambda customer: guard.check())
    check_customer("acme")
    guard.suspend(customer="acme")
    with pytest.raises(BudgetExceeded):
        check_customer("acme")


def test_cli_overrides_and_suspends_tenant(run_cli):
    guard = Guard("bot", budgets=[DEFAULT_BUDGET])
    guard.set_budget(Budget(usd=1, period="monthly"), customer="acme")
    run_cli("budget", "set", "--monthly", "3", "--for", "customer=acme")
    assert count_admitted_calls(guard, customer="acme") == 3
    run_cli("budget", "suspend", "customer=globex")
    assert count_admitted_calls(guard, customer="globex") == 0
    assert "Suspended: customer globex." in run_cli("budget").output
    document = json.loads(run_cli("budget", "--json").output)
    assert document["suspended"] == [{"labels": {"customer": "globex"}, "agent": None}]
    assert [(row["group"], row["spent"], row["limit"]) for row in document["budgets"]] == [("acme", 3, 3)]
    run_cli("budget", "unsuspend", "customer=globex")
    run_cli("budget", "reset", "customer=acme")
    assert (budget.list_overrides(), budget.list_suspensions()) == ([], [])
    assert "not suspended" in run_cli("budget", "unsuspend", "customer=globex", code=1).output


@pytest.mark.parametrize(
    "command",
    [
        "agentobs budget unsuspend customer=acme",
        "agentobs budget reset customer=acme",
        """python -c 'import agentobs; agentobs.Guard("bot").unsuspend(customer="acme")'""",
    ],
)
def test_agent_cannot_change_tenant_settings(command):
    assert policy.evaluate("Bash", {"command": command}).action != "allow"


def test_call_that_lost_its_run_does_not_escape_label_budget():
    guard = MemoryGuard(budgets=[Budget(usd=1, period="daily", labels={"plan": "free"})])
    with guard.run(plan="free"), ThreadPoolExecutor() as pool, pytest.raises(MissingContext, match="an open run"):
        pool.submit(guard.check).result()
    assert count_admitted_calls(guard, plan="pro") is None
    assert count_admitted_calls(guard, plan="free") == 1
