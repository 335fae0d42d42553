"""Browser tests of the team server. An uncaught script error fails the test."""

from datetime import UTC, datetime

import pytest

from agentobs import approvals, team

from support.team import ServerProcess, build_request_event, build_successful_session, encode_batch, hold_refund

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


@pytest.fixture
def server(tmp_path):
    server_process = ServerProcess(tmp_path / "server")
    server_process.tokens = {name: server_process.add_member(name) for name in ("ann", "bob")}
    for token in server_process.tokens.values():
        events = (event | {"at": datetime.now(UTC)} for event in build_successful_session())
        server_process.send_request("/api/events", token, encode_batch(*events))
    yield server_process
    server_process.stop()


@pytest.fixture
def page(browser, server):
    with browser.new_context(base_url=server.url) as context:
        page, script_errors = context.new_page(), []
        page.on("pageerror", lambda error: script_errors.append(error))
        page.goto("/team")
        page.get_by_label("Token").fill(server.tokens["ann"])
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("main")).to_contain_text("Signed in as ann")
        yield page
    assert script_errors == []


def test_pages_refresh_until_member_is_revoked(page, server):
    def send_model_request(request_id):
        body = encode_batch(build_request_event(request_id, at=datetime.now(UTC)))
        assert server.send_request("/api/events", server.tokens["bob"], body)[0] == 200

    send_model_request("r3")
    expect(page.locator(".stats")).to_contain_text("5 requests")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("main a[href*='/sessions/harness']")).to_have_count(2)
    expect(page.locator(".loading")).to_have_count(0)
    assert "budget set" not in page.locator("main").inner_text()
    send_model_request("r4")
    expect(page.locator(".stats")).to_contain_text("6 model requests")
    team.revoke_member("ann", ledger=server.ledger)
    expect(page.get_by_role("alert")).to_contain_text("your token was revoked")


def test_sessions_name_their_member_and_links_keep_the_filter(page):
    page.locator("tr", has_text="bob").get_by_role("link", name="1", exact=True).click()
    expect(page.locator("h1")).to_have_text("Sessions")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("tbody tr")).to_contain_text("bob")
    page.locator("a[data-row]").click()
    expect(page.locator(".meta").get_by_role("link", name="bob")).to_be_visible()
    for link_name, request_text in (("Overview", "2 model requests"), ("Team", "2 requests")):
        page.locator("#nav").get_by_role("link", name=link_name).click()
        expect(page.locator("h1")).to_have_text(link_name)
        expect(page.get_by_label("Member", exact=True)).to_have_value("bob")
        expect(page.locator(".stats")).to_contain_text(request_text)
    page.get_by_label("Member", exact=True).select_option("")
    expect(page.locator(".stats")).to_contain_text("4 requests")


def test_approver_answers_held_call_with_their_code(page, server):
    approval_id = hold_refund(server.ledger)
    page.get_by_role("link", name="Approvals").click()
    expect(page.locator(".pending-approval")).to_contain_text("Only approvers can answer")
    approval_code = team.add_approver("ann", ledger=server.ledger)
    page.get_by_role("button", name="Approve").click()
    for entered_code, expected_text in (("wrong", "Invalid approval code"), (approval_code, "answered by ann")):
        page.locator("#approval-dialog input").fill(entered_code)
        page.get_by_role("button", name="Continue").click()
        expect(page.locator("body")).to_contain_text(expected_text)
    approval = approvals.get_approval(approval_id, ledger=server.ledger)
    assert (approval.state, approval.decided_by) == ("approved", "ann")
