"""Tests of the example service, with an in-memory ledger."""

import csv

import pytest
from app import BUDGETS, POLICY, create_app
from fastapi.testclient import TestClient

from agentobs.testing import MemoryGuard

REFUND_MESSAGE = "Refund 500 for A1"


@pytest.fixture
def guard():
    return MemoryGuard(policy=POLICY, budgets=BUDGETS)


@pytest.fixture
def send_request(guard):
    with TestClient(create_app(guard)) as client:

        def send_as_user(user_name, path, **body):
            headers = {"Authorization": f"Bearer {user_name}-token"}
            return client.post(path, json=body, headers=headers) if body else client.get(path, headers=headers)

        yield send_as_user


def test_large_refund_runs_once_after_staff_approval(guard, send_request):
    held_reply = send_request("acme", "/chat", message=REFUND_MESSAGE).json()
    [approval] = send_request("ann", "/approvals").json()
    assert (held_reply["status"], approval["matched"]) == ("needs_approval", "usd=500")

    answer_path = f"/approvals/{held_reply['approval_id']}"
    assert send_request("acme", answer_path, approved=True).status_code == 403
    assert send_request("ann", answer_path, approved=True).json() == {"state": "approved"}
    assert send_request("bob", answer_path, approved=False).status_code == 409

    replies = [send_request("acme", "/chat", message=REFUND_MESSAGE, run_id=held_reply["run_id"]) for _ in range(2)]
    assert [reply.json()["status"] for reply in replies] == ["success", "needs_approval"]
    assert [call.status for call in guard.calls].count("success") == 1


def test_customer_cannot_resume_run_of_another_customer(send_request):
    run_id = send_request("acme", "/chat", message="Hello").json()["run_id"]
    assert send_request("globex", "/chat", message="Hello", run_id=run_id).status_code == 404


def test_budget_stops_only_the_customer_who_spent_it(send_request):
    status_codes = [send_request("acme", "/chat", message="Hello").status_code for _ in range(15)]
    assert status_codes == [200] * 14 + [402]
    assert send_request("globex", "/chat", message="Hello").status_code == 200


@pytest.mark.parametrize("settings", [{"monthly_usd": 0}, {"monthly_usd": 5, "suspended": True}])
def test_staff_can_stop_and_restore_one_customer(send_request, settings):
    send_request("ann", "/customers/acme", **settings)
    assert [send_request(name, "/chat", message="Hello").status_code for name in ("acme", "globex")] == [402, 200]
    send_request("ann", "/customers/acme", monthly_usd=5)
    assert send_request("acme", "/chat", message="Hello").status_code == 200


def test_invoice_covers_only_the_requesting_customer(send_request):
    for user_name in ("acme", "acme", "globex"):
        send_request(user_name, "/chat", message="Hello")
    [line] = csv.DictReader(send_request("acme", "/invoice").text.splitlines())
    assert (line["account"], line["requests"], line["cost_usd"]) == ("acme", "2", "0.135")
