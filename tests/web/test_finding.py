"""Tests of finding a phrase, an expensive request or day, and the reason for an empty page."""

import html
from datetime import UTC, datetime, timedelta

import pytest

from agentobs import budget, ingest, search
from agentobs.analysis.matches import find_matches

from support.claude import append_transcript, make_prompt, make_record, make_response, make_tool_result, make_tool_use
from support.web import create_client

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect


def write_requests(*requests):
    """Import a session with a request for each pair of a number of days ago and a cost in USD."""
    now = datetime.now(UTC)
    records = [
        make_response(f"r{index}", usd * 40_000, input=0, at=now - timedelta(days=days_ago))
        for index, (days_ago, usd) in enumerate(requests)
    ]
    append_transcript("s1", records)
    ingest.import_history()


@pytest.mark.parametrize(
    ("text", "terms", "expected_offset", "span_count"),
    [
        ("a fox\nthe Red\n fox (x)", ["red fox", "(x)"], 10, 2),
        ("fox\nred fox", ["red", "fox"], 4, 3),
        ("foxes fox", ["fox"], 6, 1),
        ("这是数据库", ["数据"], 2, 1),
        ("fox", ["", " ", "."], 0, 0),
    ],
)
def test_best_match_is_on_line_with_most_terms(text, terms, expected_offset, span_count):
    matches = find_matches(text, terms)
    assert (matches.best_offset, len(matches.spans)) == (expected_offset, span_count)


def test_search_hit_is_marked_and_visible_in_long_result(page):
    output = "a purple line\n" * 4000 + "the purple okapi\n" + "another line\n" * 200
    records = [
        make_response("m", content=make_tool_use("toolu_long", command="cat log")),
        make_tool_result("toolu_long", output),
    ]
    append_transcript("s1", records)
    search.update_index()
    page.goto("/search?q=purple+okapi")
    page.locator("main .search-result").click()
    expect(page.locator(".targeted mark", has_text="okapi")).to_be_in_viewport()
    page.goto(page.url.replace("?", "?whole=1&"))
    expect(page.locator(".targeted mark", has_text="okapi")).to_be_in_viewport()


def test_expensive_requests_and_days_stand_out(page):
    write_requests((9, 2), (8, 50), (7, 3), (6, 1))
    page.goto("/sessions/s1?tab=requests")
    page.get_by_role("link", name="Cost", exact=True).last.click()
    expect(page.locator("tbody .numeric.strong")).to_have_text(["$50.0000", "$3.0000", "$2.0000", "$1.0000"])
    page.goto("/activity")
    expect(page.locator(".levels")).to_contain_text("$50.00")
    page.locator(".calendar .l5").click()
    expect(page.locator(".stat b").first).to_have_text("$50.00")
    expect(page.locator(".calendar")).to_be_focused()


def test_empty_state_names_range_and_filters():
    client = create_client()
    assert "agentobs init" in client.get("/").text
    write_requests((40, 1))
    assert "No activity in the last 30 days" in client.get("/").text
    html_text = client.get("/sessions?range=all&agent=codex&label=plan%3Dpro").text
    assert "Filtered by agent “codex”, label “plan=pro”" in html_text


def test_pages_mark_estimates_and_state_time_zone():
    budget.save(budget.Budget(period="daily", usd=1000, action="warn"))
    append_transcript("s2", [make_response("u", model="claude-unreleased", session="s2", at=datetime.now(UTC))])
    write_requests((0, 1))
    client, [status] = create_client(), budget.check()
    assert status.estimated
    for path in ("/", "/budgets"):
        assert status.describe_estimate() in html.unescape(client.get(path).text)
    assert "Total\t$1.00+" in client.get("/").text
    assert client.get("/activity").text.count("Cost\t$1.00+") == 2
    assert "Asia/Kathmandu (UTC+05:45)" in client.get("/daily?timezone=Asia/Kathmandu").text


def test_long_timeline_shows_latest_steps_on_request():
    write_requests(*[(1 - index / 1000, 1) for index in range(80)])
    client = create_client()
    last_step_id = client.get("/api/sessions/s1?part=timeline&limit=1000").json()["items"][-1]["id"]
    assert f"step-{last_step_id}" not in client.get("/sessions/s1").text
    assert f"step-{last_step_id}" in client.get("/sessions/s1?latest=1").text


def test_quality_page_does_not_call_errored_session_unfinished():
    error_record = make_record("system", subtype="api_error", error={"message": "overloaded"}, at=2)
    append_transcript("s1", [make_prompt(), make_response("m", at=1), error_record])
    ingest.import_history()
    html_text = create_client().get("/quality?range=all").text
    assert "<span>Errored</span><b>1</b>" in html_text
    assert html_text.count(">Unfinished<") == 1
