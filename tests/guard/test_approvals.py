import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentobs import ApprovalRequired, Blocked, ConfigError, Guard, approvals
from agentobs._util import clock
from agentobs.policy import Policy, Rule

from support.ledger import query_rows

POLICY = Policy([Rule("big-refund", tool="refund", arguments={"usd": {"gt": 100}}, decision="needs_approval")])


def create_refund_tool(name="bot", **options):
    guard, payments = Guard(name, policy=POLICY, **options), []
    return guard, guard.tool(lambda usd: payments.append(usd), name="refund"), payments


def request_approval(refund_tool, usd=500):
    with pytest.raises(ApprovalRequired) as refusal:
        refund_tool(usd)
    assert "agentobs approve" not in str(refusal.value)
    return refusal.value.approval_id


def test_approval_is_consumed_by_one_of_concurrent_calls():
    _, refund_tool, payments = create_refund_tool()
    first_id = request_approval(refund_tool)
    assert request_approval(refund_tool) == first_id
    approvals.approve(first_id[:5])
    with ThreadPoolExecutor(8) as pool:
        outcomes = [future.exception() for future in [pool.submit(refund_tool, 500) for _ in range(8)]]
    assert payments == [500]
    assert sum(isinstance(outcome, ApprovalRequired) for outcome in outcomes) == 7
    assert query_rows("SELECT rule FROM decisions WHERE action = 'allow'") == [("big-refund",)]


def test_approval_is_scoped_to_arguments_guard_and_labels():
    guard, refund_tool, payments = create_refund_tool()
    with guard.run(customer="acme"):
        approvals.approve(request_approval(refund_tool))
        request_approval(refund_tool, 501)
    with guard.run(customer="globex"):
        request_approval(refund_tool)
    other_guard, other_refund, _ = create_refund_tool("other")
    with other_guard.run(customer="acme"):
        request_approval(other_refund)
    with guard.run(customer="acme"):
        refund_tool(500)
    assert payments == [500]


def test_denial_persists_and_decisions_expire(monkeypatch):
    _, refund_tool, _ = create_refund_tool()
    approvals.deny(request_approval(refund_tool))
    with pytest.raises(Blocked, match="denied"):
        refund_tool(500)
    approvals.approve(approved_id := request_approval(refund_tool, 600))
    future_ms = clock.now_ms() + 7 * 24 * clock.HOUR_MS
    monkeypatch.setattr(clock, "now_ms", lambda: future_ms)
    assert request_approval(refund_tool)
    assert request_approval(refund_tool, 600) != approved_id
    with pytest.raises(ConfigError, match="expired"):
        approvals.approve(approved_id)


async def approve_below_1000(request):
    return request.input["usd"] < 1000


@pytest.mark.parametrize("approve", [approve_below_1000, lambda request: request.input["usd"] < 1000 or "no"])
def test_approve_callback_decides_for_sync_and_async_tools(approve):
    guard, refund_tool, payments = create_refund_tool(approve=approve)

    @guard.tool(name="refund")
    async def refund_async(usd):
        payments.append(usd)

    refund_tool(500)
    asyncio.run(refund_async(600))
    for call_tool in (lambda: refund_tool(5000), lambda: asyncio.run(refund_async(5000))):
        with pytest.raises(Blocked):
            call_tool()
    assert payments == [500, 600]
    assert approvals.history() == []


def test_cli_lists_approves_and_denies_held_calls(run_cli):
    _, refund_tool, payments = create_refund_tool()
    first_id, second_id = request_approval(refund_tool), request_approval(refund_tool, 700)
    assert first_id in run_cli("approvals").output
    assert "denied" in run_cli("deny", second_id).output
    run_cli("approve", "--all")
    refund_tool(500)
    assert payments == [500]
    assert "Nothing is waiting" in run_cli("approvals").output
    approval_rows = json.loads(run_cli("approvals", "--all", "--json").output)["approvals"]
    assert {row["id"]: row["state"] for row in approval_rows} == {first_id: "used", second_id: "denied"}
    assert "no held call" in run_cli("approve", "zzz", code=1).output
