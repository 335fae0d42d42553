"""Tests of limits on calls and on the sum of an argument."""

import json
import subprocess
import sys
import time

import pytest

from agentobs import Blocked, Guard, LedgerError, MissingContext, approvals, policy
from agentobs.budget import quotas
from agentobs.policy import Limit, Policy, Rule
from agentobs.testing import MemoryGuard

from support.hooks import get_decision, run_pre_tool_hook

THREE_PER_RUN = Limit("refund-count", tool="refund", max_calls=3, per="run")
TOTAL_PER_CUSTOMER = Limit("refund-total", tool="refund", argument="usd", max_total=500, per="customer", window="24h")

WORKER_CODE = """
import asyncio
from agentobs import Guard
from agentobs.policy import Limit, Policy

limits = Limit("count", tool="email", max_calls=10), Limit("total", tool="refund", argument="usd", max_total=500)
guard = Guard("bot", policy=Policy(limits))

@guard.tool
async def email() -> None: ...

@guard.tool
async def refund(usd: float) -> None: ...

async def run_task():
    async with guard.run() as run:
        return [(await run.adispatch(*call)).status for call in (["email"], ["refund", {"usd": 12.5}])]

async def main():
    results = await asyncio.gather(*(run_task() for _ in range(8)))
    print(*(statuses.count("success") for statuses in zip(*results)))

print(flush=True)
input()
asyncio.run(main())
"""


def create_guard(*rules, guard_type=MemoryGuard, **options):
    guard = guard_type("bot", policy=Policy(rules), **options)
    guard.tool(name="refund")(lambda usd=0, order="A1": "refunded")
    return guard


def dispatch_refunds(run, *amounts):
    return [run.dispatch("refund", {"usd": usd}).status for usd in amounts]


def test_call_limit_counts_each_run_with_its_nested_runs():
    guard = create_guard(Rule("all", tool="refund", decision="allow"), THREE_PER_RUN)
    for _ in range(2):
        with guard.run() as run:
            assert dispatch_refunds(run, 1, 1) == ["success"] * 2
            with guard.run() as nested_run:
                assert dispatch_refunds(nested_run, 1, 1) == ["success", "blocked"]
    assert guard.refusals[0].reason == "The limit of 3 calls per run is reached. It resets with a new run."


def test_sum_limit_counts_each_label_value_and_names_reset_time():
    guard = create_guard(TOTAL_PER_CUSTOMER)
    with guard.run(customer="acme") as run:
        assert dispatch_refunds(run, 499.7, "0.1", 1, 0.2) == ["success", "success", "blocked", "success"]
    with guard.run(customer="globex") as run:
        assert dispatch_refunds(run, 500) == ["success"]
    assert "499.8 is used, and this call needs 1. It resets enough for this call at " in guard.refusals[0].reason
    assert "UTC, in 24h" in guard.refusals[0].reason


@pytest.mark.parametrize("amount", [-1, "lots", None, True, float("nan"), float("inf"), [600, -500]])
def test_invalid_amount_is_refused(amount):
    with create_guard(TOTAL_PER_CUSTOMER).run(customer="acme") as run:
        assert "must be a number" in run.call("refund", {"usd": amount})
        assert dispatch_refunds(run, 500) == ["success"]


def test_refused_call_takes_nothing_from_any_limit():
    rule = Rule("frozen", tool="refund", arguments={"usd": 7}, decision="block")
    with create_guard(rule, THREE_PER_RUN, TOTAL_PER_CUSTOMER).run(customer="acme") as run:
        assert dispatch_refunds(run, 7, 600, 600, 1, 1, 498) == ["blocked"] * 3 + ["success"] * 3


def test_rolling_window_admits_calls_again():
    with create_guard(Limit("rate", tool="refund", max_calls=1, window="1s")).run() as run:
        start_time = time.time()
        assert dispatch_refunds(run, 1) == ["success"]
        while dispatch_refunds(run, 1) == ["blocked"]:
            time.sleep(0.1)
    assert time.time() - start_time >= 1


def test_approval_lifts_only_limits_that_ask_for_it():
    soft_limit = Limit("soft", tool="refund", max_calls=1, decision="needs_approval")
    guard = create_guard(soft_limit, TOTAL_PER_CUSTOMER)
    with guard.run(customer="acme") as run:
        assert dispatch_refunds(run, 100, 300, 301, 401) == ["success", "needs_approval", "needs_approval", "blocked"]
        for approval in approvals.pending(ledger=guard.ledger):
            approvals.approve(approval.id, ledger=guard.ledger)
        assert dispatch_refunds(run, 300, 301) == ["success", "blocked"]


def test_call_approved_by_callback_is_counted():
    rule = Rule("ask", tool="refund", decision="needs_approval")
    with create_guard(rule, THREE_PER_RUN, approve=lambda request: request.input["usd"] < 9).run() as run:
        assert dispatch_refunds(run, 9, 1, 1, 1, 1) == ["blocked", "success", "success", "success", "blocked"]


def test_framework_and_decorator_count_call_once():
    guard = create_guard(THREE_PER_RUN)
    with guard.run() as run:
        for _ in range(3):
            guard.intercept_tool_call("refund", {"usd": 1}).run(lambda: guard.tools["refund"](usd=1))
        assert dispatch_refunds(run, 1) == ["blocked"]


@pytest.mark.parametrize(("limit", "expected_message"), [(THREE_PER_RUN, "open run"), (TOTAL_PER_CUSTOMER, "customer")])
def test_call_without_run_or_label_raises(limit, expected_message):
    with pytest.raises(MissingContext, match=expected_message):
        create_guard(limit).tools["refund"](1)


def test_limit_survives_resume(database_backend):
    with create_guard(THREE_PER_RUN, guard_type=Guard).run() as run:
        dispatch_refunds(run, 1, 1)
    with create_guard(THREE_PER_RUN, guard_type=Guard).resume(run.id) as resumed_run:
        assert dispatch_refunds(resumed_run, 1, 1) == ["success", "blocked"]


def test_shadow_limit_has_its_own_counter_and_refuses_nothing():
    guard = create_guard(THREE_PER_RUN, shadow_policy=Policy([Limit("refund-count", tool="refund", max_calls=1)]))
    with guard.run() as run:
        assert dispatch_refunds(run, 1, 1, 1) == ["success"] * 3
    assert [(refusal.rule, refusal.action) for refusal in guard.shadow_refusals] == [("refund-count", "block")] * 2
    assert guard.refusals == []


def test_eight_processes_and_64_tasks_admit_exactly_what_fits(database_backend):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, "-c", WORKER_CODE], **pipes) for _ in range(8)]
    Guard("bot").check()
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    success_counts = [map(int, worker.communicate()[0].split()) for worker in workers]
    assert list(map(sum, zip(*success_counts, strict=True))) == [10, 40]


def write_push_limit():
    policy.init()
    limit_entry = {"name": "pushes", "tool": "Bash", "command_pattern": "git push*", "max_calls": 2, "window": "daily"}
    policy.path().write_text(json.dumps({"limits": [limit_entry]}))


def test_hooks_of_all_agents_share_limit():
    write_push_limit()
    assert run_pre_tool_hook("codex", "git status && git push") is None
    assert run_pre_tool_hook("claude", "git status") is None
    assert get_decision(run_pre_tool_hook("claude", "git push --force")) == "ask"
    reply = run_pre_tool_hook("claude", "git push")
    assert get_decision(reply) == "deny"
    assert "It resets enough for this call at" in json.dumps(reply)


def test_unavailable_ledger_refuses_only_limited_calls(monkeypatch):
    def raise_ledger_error(*args, **options):
        raise LedgerError("The ledger is locked.")

    write_push_limit()
    monkeypatch.setattr(quotas, "take_quotas", raise_ledger_error)
    assert get_decision(run_pre_tool_hook("claude", "git push")) == "deny"
    assert get_decision(run_pre_tool_hook("claude", "git status")) is None
    with create_guard(THREE_PER_RUN, guard_type=Guard).run() as run, pytest.raises(LedgerError, match="refund-count"):
        run.call("refund")
    with create_guard(THREE_PER_RUN, guard_type=Guard, fail_open=True).run() as run:
        assert run.call("refund") == "refunded"


def test_default_amount_counts_when_a_framework_omits_the_argument():
    guard = MemoryGuard(policy=Policy([Limit("total", tool="refund", argument="usd", max_total=15)]))
    refund = guard.tool(name="refund")(lambda order, usd=10: "paid")
    assert guard.intercept_tool_call("refund", {"order": "A1"}).run(lambda: refund("A1")) == "paid"
    with pytest.raises(Blocked, match="10 is used"):
        guard.intercept_tool_call("refund", {"order": "A2"}).run(lambda: refund("A2"))


def test_run_decorator_takes_the_labels_of_limits_and_rules_from_arguments():
    paid_only = Rule("paid-only", tool="refund", labels={"plan": "free"}, decision="block")
    guard = MemoryGuard(policy=Policy([TOTAL_PER_CUSTOMER, paid_only]))
    guard.tool(name="refund")(lambda usd: "paid")

    @guard.run
    def handle_ticket(customer, plan):
        return guard.current_run().dispatch("refund", {"usd": 400}).rule

    tickets = ("acme", "pro"), ("acme", "pro"), ("globex", "pro"), ("initech", "free")
    assert [handle_ticket(*ticket) for ticket in tickets] == [None, "refund-total", None, "paid-only"]
