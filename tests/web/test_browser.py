"""Browser tests of navigation, escaping and approvals."""

import shutil
from datetime import UTC, datetime

import pytest

from agentobs import approvals, budget, ingest
from agentobs.demo.history import write_history

from support.claude import append_transcript, make_response, make_tool_result, make_tool_use
from support.web import PAGE_PATHS, SECRETS, SESSION_TABS, request_approval

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def assert_no_markup_or_secrets(page):
    assert page.locator(".planted, body script").count() == 0
    assert not any(secret in page.content() for secret in SECRETS)


def test_pages_escape_markup_and_fit_mobile_viewport(page, home_directory, tmp_path):
    expected_totals = write_history(tmp_path, megabytes=3, days=20)
    shutil.copytree(tmp_path, home_directory, dirs_exist_ok=True)
    ingest.import_history()
    budget.save(budget.Budget(period="daily", usd=5, action="warn"))
    request_approval()
    session_paths = [
        f"/sessions/{expected_totals.largest_session}",
        *(f"/sessions/evil?tab={tab}" for tab in SESSION_TABS),
    ]
    page.set_viewport_size({"width": 360, "height": 800})
    for path in (*PAGE_PATHS, *session_paths):
        assert page.goto(path).status == 200
        page.wait_for_selector("main:not([data-pending]) h1")
        assert_no_markup_or_secrets(page)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_steps_and_raw_records_render_as_text(page):
    page.goto("/sessions/evil")
    for step in page.locator(".step").all():
        step.locator("summary").press("Enter")
        expect(step.locator(".step-body")).to_contain_text("Link to this step")
        assert_no_markup_or_secrets(page)
    tool_step = page.locator(".step.tool").first
    tool_step.get_by_text("Raw record").click()
    expect(tool_step.locator("pre")).to_have_count(1)  # The input and output are shown until the record loads.
    expect(tool_step.locator("pre")).to_contain_text("tool_use_id")
    expect(tool_step.locator("pre")).to_contain_text("<script>alert(2)</script>")
    assert_no_markup_or_secrets(page)
    page.get_by_label("Only failures").check()
    expect(page.locator(".step")).to_have_count(2)


def test_keyboard_search_navigates_to_matching_step(page):
    page.goto("/budgets")
    page.keyboard.press("Control+k")
    page.keyboard.type("zebra")
    expect(page.locator("#search-dialog mark").first).to_have_text("zebra")
    assert_no_markup_or_secrets(page)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".step.targeted")).to_contain_text("zebra")


def test_filters_persist_in_url_across_pages(page, dashboard):
    page.goto("/")
    page.get_by_label("Agent").select_option("claude")
    expect(page.locator("select.active")).to_have_value("claude")
    page.get_by_label("Live window").select_option("5m")
    expect(page.locator("main")).to_contain_text("by minute")
    page.get_by_role("link", name="Daily").click()
    expect(page.locator("h1")).to_have_text("Daily")
    assert page.url == f"{dashboard.url}daily?range=5m&agent=claude"
    page.go_back()
    expect(page.locator("h1")).to_have_text("Overview")


def test_keyboard_controls_charts_rows_and_theme(page):
    page.goto("/?whole=1")
    page.locator("[data-chart]").press("ArrowLeft")
    expect(page.locator("#tooltip")).to_contain_text("Requests")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Activity")

    page.goto("/sessions")
    light_color = page.evaluate(background_script := "getComputedStyle(document.body).backgroundColor")
    page.keyboard.press("t")
    page.reload()
    assert page.evaluate(background_script) != light_color
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".timeline")).to_be_visible()


def test_calls_page_refreshes_automatically(page):
    page.goto("/calls?range=5m")
    append_transcript(
        "new",
        [
            make_response(
                "n1", content=make_tool_use("toolu_9", command="make okapi"), session="new", at=datetime.now(UTC)
            )
        ],
    )
    expect(page.locator("tbody tr").first).to_contain_text("make okapi")


def test_paired_browser_requires_approval_code_after_reload(page, dashboard):
    first_id = request_approval("git reset --hard HEAD~1")
    page.goto(dashboard.browser_url)
    page.get_by_role("link", name="Approvals").click()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("main")).to_contain_text("No pending approvals")
    assert page.evaluate("[location.hash, document.cookie, localStorage.length, sessionStorage.length]") == [
        "",
        "",
        0,
        0,
    ]

    second_id = request_approval("git reset --hard HEAD~2")
    page.reload()
    page.get_by_role("button", name="Deny").click()
    code_input = page.get_by_role("textbox", name="Approval code")
    code_input.fill("wrong")
    code_input.press("Enter")
    expect(page.locator("#approval-dialog")).to_contain_text("Invalid approval code")
    assert "403" in page.browser_errors.pop()
    code_input.fill(dashboard.approval_code)
    code_input.press("Enter")
    expect(page.locator("main")).to_contain_text("No pending approvals")
    assert {approval.id: approval.state for approval in approvals.history()} == {
        first_id: "approved",
        second_id: "denied",
    }


def test_refresh_preserves_row_focus_when_links_are_added(page):
    page.goto("/sessions")
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")  # Stop polling.
    append_transcript("newer", [make_response("n1", session="newer", at=datetime.now(UTC))])
    ingest.import_history()
    focused_href = page.evaluate("""async () => {
        const moduleUrl = new URL("navigation.js", document.querySelector("script[type=module]").src);
        const { refreshPage } = await import(moduleUrl);
        document.querySelector("main [data-row][href$=evil]").focus();
        await refreshPage();
        return document.activeElement.getAttribute("href");
    }""")
    expect(page.locator("main [data-row]")).to_have_count(2)
    assert focused_href == "/sessions/claude:evil"


def test_subagent_filter_shows_totals_and_deleted_transcript_has_unknown_edit_counts(page):
    records = [
        make_response("d1", content=make_tool_use("toolu_agent", "Agent", prompt="Look"), session="deleted"),
        make_response("d2", 40_000, input=0, isSidechain=True, agentId="a1", session="deleted", at=1),
        make_response(
            "d3",
            content=make_tool_use("toolu_write", "Write", file_path="a.py", content="a\n" * 500),
            session="deleted",
        ),
        make_tool_result("toolu_write", session="deleted", at=2),
    ]
    path = append_transcript("deleted", records)
    ingest.import_history()
    path.unlink()
    page.goto("/sessions/deleted")
    page.get_by_label("Kind of step").select_option("subagent")
    expect(page.locator(".step .numeric")).to_have_text(["total $1.00"])
    page.goto("/sessions/deleted?tab=edits")
    expect(page.locator(".diff header")).to_contain_text("a.py+?−?")
