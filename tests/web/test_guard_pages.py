"""Tests of the Labels, Budgets, Policy and Audit pages, and of the API that changes budgets."""

import contextlib
import json

import pytest

from agentobs import Budget, BudgetExceeded, Denied, Guard, Usage, budget, policy, reports
from agentobs.policy import Policy, Rule
from agentobs.web.security import Access, ApprovalKeys

from support.claude import MODEL
from support.web import XSS_PAYLOAD, create_client

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def create_service(**options):
    """Return a guard with $5 a month for each customer, of which acme has spent $4 and zenith $1."""
    guard = Guard("bot", budgets=[Budget(usd=5, period="monthly", per="customer")], **options)
    for customer, usd in (("acme", 4), ("zenith", 1)):
        with guard.run(customer=customer, plan="pro"):
            guard.record(MODEL, Usage(output=usd * 40_000))
    return guard


def call_tool(guard, customer, tool="lookup", **arguments):
    with guard.run(customer=customer), guard.attempt(tool, arguments):
        pass


def test_label_report_has_budgets_from_code_overrides_and_suspensions(database_backend):
    guard = create_service()
    guard.set_budget(Budget(usd=8, period="monthly"), customer="acme")
    guard.suspend(customer="idle")
    rows = reports.label_values("customer", sort="budget").rows
    assert [
        (row.value, row.totals.cost_usd, [status.remaining for status in row.budgets], len(row.suspensions))
        for row in rows
    ] == [("acme", 4, [4], 0), ("zenith", 1, [4], 0), ("idle", 0, [5], 1)]
    assert [row.value for row in reports.label_values("customer", search="ZEN").rows] == ["zenith"]
    assert budget.saved() == []
    with Guard("bot").run(customer="zenith") as run:
        assert run.budgets() == []  # The copy in the ledger is not enforced.


def test_budget_changes_require_approval_key_and_valid_fields():
    keys, form = ApprovalKeys(), {"period": "daily", "amount": "200k", "unit": "tokens"}
    client, headers = create_client(Access(approval_keys=keys)), {"X-Approval-Key": keys.code}
    for operation in ("set", "remove", "reset", "suspend", "unsuspend"):
        path = f"/api/budgets/{operation}"
        assert client.post(path, data=form).status_code == 403
        assert client.post(path, data=form, headers=headers | {"Origin": "http://other.example"}).status_code == 403
        assert create_client().post(path, data=form, headers=headers).status_code == 403
    for fields in ({"amount": "-1"}, {"amount": "1.5"}, {"period": ""}, {"labels": "[]"}, {"tenant": "acme"}):
        assert client.post("/api/budgets/set", data=form | fields, headers=headers).status_code == 400, fields
    assert budget.saved() == budget.list_overrides() == []
    assert client.post("/api/budgets/set", data=form, headers=headers).status_code == 200
    assert budget.saved() == [Budget(period="daily", tokens=200_000)]


def test_customers_are_filtered_limited_and_suspended_in_page(page, dashboard):
    guard = create_service()
    call_tool(guard, XSS_PAYLOAD)
    page.goto(dashboard.browser_url)
    page.get_by_role("link", name="Labels").click()
    acme_row = page.locator("tbody tr", has_text="acme")
    expect(acme_row).to_contain_text("$1.00 left")
    acme_row.get_by_role("button", name="Change limit").click()
    page.get_by_role("textbox", name="Limit").fill("ten")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#budget-dialog")).to_contain_text("is not an amount")
    assert "400" in page.browser_errors.pop()
    page.get_by_role("textbox", name="Limit").fill("10")
    page.get_by_role("button", name="Save").click()
    expect(acme_row).to_contain_text("$6.00 left")
    expect(acme_row.locator(".meter")).to_have_count(1)

    acme_row.get_by_role("button", name="Suspend").click()
    page.locator("#suspension-dialog").get_by_role("button", name="Suspend").click()
    expect(acme_row).to_contain_text("suspended")
    with pytest.raises(BudgetExceeded):
        call_tool(guard, "acme")
    assert page.locator(".planted").count() == 0

    acme_row.get_by_role("link", name="acme").click()
    expect(page.locator("h1")).to_have_text("Sessions")
    expect(page.locator("tbody tr", has_text="plan=pro")).to_contain_text("$4.00")
    page.get_by_role("link", name="Budgets").click()
    expect(page.locator(".budget")).to_have_count(1)
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    call_tool(guard, "acme")
    page.get_by_role("button", name="Use the defaults").click()
    expect(page.locator(".budget")).to_contain_text("$1.00 left")

    page.get_by_role("button", name="New budget").click()
    page.get_by_role("textbox", name="Limit").fill("20")
    page.get_by_role("button", name="Save").click()
    (daily_card := page.locator(".budget", has_text="Daily")).get_by_role("button", name="Change").click()
    page.get_by_role("textbox", name="Limit").fill("30")
    page.get_by_label("At the limit").select_option("warn")
    page.get_by_role("button", name="Save").click()
    expect(daily_card).to_contain_text("of $30.00")
    assert budget.saved() == [Budget(period="daily", usd=30, action="warn")]
    daily_card.get_by_role("button", name="Remove").click()
    page.locator("#removal-dialog").get_by_role("button", name="Remove").click()
    expect(daily_card).to_have_count(0)

    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".stat b").first).to_have_text("$4.00")
    page.get_by_label("Label", exact=True).select_option("customer=zenith")
    expect(page.locator(".stat b").first).to_have_text("$1.00")


def test_policy_page_counts_decisions_and_links_to_searchable_audit(page):
    limit = {"name": "refund-count", "tool": "refund", "max_calls": 1, "per": "customer", "window": "24h"}
    policy.path().parent.mkdir(parents=True, exist_ok=True)
    policy.path().write_text(json.dumps({"limits": [limit]}))
    guard = create_service(shadow_policy=Policy([Rule("no-export", tool="export", decision="block")]))
    call_tool(guard, "acme", "export")
    for tool, arguments in (*[("refund", {})] * 3, ("Bash", {"command": "cd src && git reset --hard"})):
        with contextlib.suppress(Denied):
            call_tool(guard, "acme", tool, **arguments)
    page.goto("/policy")
    limit_row = page.locator(".rules tr", has_text="refund-count")
    expect(limit_row).to_contain_text("At most 1 call per customer in 24h: tool refund")
    expect(limit_row.locator(".numeric")).to_have_text("2")
    expect(page.locator(".rules tr", has_text="no-export")).to_contain_text("would block")
    limit_row.get_by_role("link").click()
    expect(page.locator("tbody tr")).to_have_count(2)

    page.goto("/audit")
    page.get_by_label("Find decisions").fill("git reset")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody mark")).to_have_text("git reset --hard")
    page.locator(".session-cell a").click()
    expect(page.locator(".meta")).to_contain_text("customer=acme")
