"""Browser tests of pages that change while they are open."""

from datetime import UTC, datetime

import pytest

from agentobs import Guard, Usage, approvals, budget, ingest

from support.claude import MODEL, append_transcript, make_response, make_tool_use
from support.web import request_approval

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def record_spend(usd):
    Guard("bot").record(MODEL, Usage(output=usd * 40_000))


def poll_now(page):
    page.evaluate("document.dispatchEvent(new Event('ledgerchanged'))")


def test_page_updates_under_pointer_and_reports_when_it_is_out_of_date(page):
    budget.save(budget.Budget(period="daily", usd=20, action="warn"))
    record_spend(5)
    page.goto("/?agent=bot&whole=1")
    spend_tile, stale_notice = page.locator(".stat b").first, page.locator("#stale-notice")
    page.locator(".chart g").last.hover()
    record_spend(1)
    poll_now(page)
    expect(spend_tile).to_have_text("$6.00")
    expect(page.locator("#tooltip")).to_contain_text("$6.00")

    page.locator("h1").select_text()
    record_spend(19)
    poll_now(page)
    expect(stale_notice).to_contain_text("paused while text is selected")
    assert page.evaluate("getSelection().toString()") == "Overview"
    stale_notice.get_by_role("button", name="Update now").click()
    expect(spend_tile).to_have_text("$25.00")
    expect(stale_notice).to_be_hidden()

    page.route("**/api/status", lambda route: route.fulfill(status=503, json={"error": "The ledger is locked."}))
    poll_now(page)
    expect(stale_notice).to_contain_text("The ledger is locked.")
    page.unroute("**/api/status")
    poll_now(page)
    expect(stale_notice).to_be_hidden()

    page.route("**/*", lambda route: route.fulfill(status=401, body="Sign in again"))
    page.evaluate("setTimeout(() => document.dispatchEvent(new Event('ledgerchanged')))")
    expect(page.locator("body")).to_have_text("Sign in again")
    page.browser_errors[:] = [error for error in page.browser_errors if "status of" not in str(error)]


def test_session_page_follows_new_steps_and_keeps_open_ones(page):
    page.set_viewport_size({"width": 1000, "height": 400})
    page.goto("/sessions/evil")
    (tool_step := page.locator(".step.tool").first).locator("summary").click()
    tool_step.get_by_text("Raw record").click()
    expect(tool_step).to_contain_text("The transcript")
    page.evaluate("scrollTo(0, document.documentElement.scrollHeight)")
    content = make_tool_use("toolu_9", command="make okapi")
    append_transcript("evil", [make_response("n1", content=content, session="evil", at=datetime.now(UTC))])
    ingest.import_history()
    poll_now(page)
    expect(page.locator(".step.tool", has_text="make okapi")).to_be_in_viewport()
    expect(tool_step.locator("pre")).to_contain_text("tool_use_id")


def test_click_answers_only_the_call_that_was_shown(page, dashboard):
    older_id, newer_id = (request_approval(f"git reset --hard HEAD~{number}") for number in (1, 2))
    page.goto(dashboard.browser_url)
    page.get_by_role("link", name="Approvals").click()
    page.get_by_role("button", name="Approve").first.click()
    page.mouse.down(click_count=2)
    expect(page.locator(".pending-approval")).to_have_count(1)
    page.mouse.up(click_count=2)
    page.get_by_role("button", name="Approve").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert [approvals.get_approval(id).state for id in (newer_id, older_id)] == ["approved", "pending"]

    approvals.deny(older_id, by="ann")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".pending-approval [role=alert]")).to_contain_text("ann")
    assert "409" in page.browser_errors.pop()
    assert approvals.get_approval(older_id).state == "denied"
