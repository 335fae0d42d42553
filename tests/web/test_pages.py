import html
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import analysis, budget, ingest, reports
from agentobs._util.serialization import build_json_document
from agentobs.demo.history import write_history
from agentobs.policy import Policy, Rule
from agentobs.reports.day_report import day
from agentobs.reports.quality_report import quality
from agentobs.reports.trend_report import trend
from agentobs.testing import MemoryGuard
from agentobs.web import api, charts, template_filters
from agentobs.web.security import Access, ApprovalKeys

from support.claude import append_transcript, make_prompt, make_response, make_tool_result, make_tool_use
from support.web import PAGE_PATHS, SECRETS, SESSION_TABS, create_client, request_approval, write_hostile_session

API_PATHS = [f"/api/{name}" for name in api.READERS_BY_PATH if "{" not in name]


@pytest.fixture
def demo_history(home_directory):
    expected_totals = write_history(home_directory, megabytes=3, days=20)
    ingest.import_history()
    return expected_totals


def fetch_content(path, client=None):
    http_response = (client or create_client()).get(path)
    assert http_response.status_code == 200, f"{path}: {http_response.text[-1500:]}"
    return http_response.json() if path.startswith("/api/") else http_response.text


def find_links(html_text, substring):
    return [html.unescape(link) for link in re.findall(r'href="([^"]+)"', html_text) if substring in link]


def test_empty_ledger_renders_empty_state():
    client = create_client()
    assert all('class="card empty"' in fetch_content(path, client) for path in PAGE_PATHS if path != "/policy")
    assert "agentobs demo --dashboard" in fetch_content("/", client)
    assert all(fetch_content(path, client)["schemaVersion"] == 1 for path in API_PATHS)


def test_pages_and_endpoints_succeed_for_every_range(database_backend, demo_history):
    request_approval()
    budget.save(budget.Budget(period="daily", usd=5))
    budget.save(budget.Budget(period="session", tokens=10**6))
    client = create_client()
    for query in ("whole=1", "range=all", "range=today&timezone=Asia/Kathmandu", "range=300m", "range=1m&agent=codex"):
        for path in (*PAGE_PATHS, *API_PATHS):
            assert fetch_content(f"{path}{'&' if '?' in path else '?'}{query}", client)


def test_api_matches_library_reports(demo_history):
    overview = fetch_content("/api/overview?range=all")
    assert (overview["toolCalls"], overview["errors"]) == (demo_history.tool_calls, demo_history.failed_calls)
    assert overview["totals"]["totalTokens"] == demo_history.usage.total
    assert fetch_content("/api/models?range=all") == build_json_document(reports.usage(by="model"))
    assert fetch_content("/api/daily?days=7&agent=claude") == build_json_document(
        reports.usage(reports.Filter(days=7, agent="claude"))
    )
    assert fetch_content("/api/calls?range=all&status=error&limit=2")["total"] == demo_history.failed_calls
    assert f"${reports.usage().total.cost_usd:,.2f}" in fetch_content("/?range=all")


def test_session_step_turn_and_header_costs_equal_usage_total(demo_history):
    path = f"/api/sessions/{demo_history.largest_session}"
    expected_cost = pytest.approx(
        float(reports.usage(reports.Filter(session=demo_history.largest_session)).total.cost_usd)
    )
    assert fetch_content(path)["header"]["totals"]["costUSD"] == expected_cost
    assert (
        sum(step["costUSD"] or 0 for step in fetch_content(f"{path}?part=timeline&limit=1000")["items"])
        == expected_cost
    )
    assert sum(turn["totals"]["costUSD"] for turn in fetch_content(f"{path}?part=turns")["items"]) == expected_cost


def test_step_links_expand_target_step():
    write_hostile_session()
    request_approval()
    client = create_client()
    for path in ("/calls", "/audit", "/sessions/evil?tab=health", "/sessions/evil?tab=edits", "/search?q=zebra"):
        step_links = find_links(fetch_content(path, client), "#step-")
        assert step_links, path
        for link in step_links:
            assert re.search(f'<details id="{link.partition("#")[2]}"[^>]* open>', fetch_content(link, client))


def test_responses_contain_no_secrets_or_unescaped_markup():
    write_hostile_session()
    request_approval(f"git reset --hard '<script>alert(3)</script>' {SECRETS[0]}")
    client, steps = create_client(), analysis.inspect("evil").timeline().items
    fragment_paths = [f"/sessions/evil?step={step.id}&part={part}" for step in steps for part in ("text", "raw")]
    html_text = "".join(
        fetch_content(path, client)
        for path in (*PAGE_PATHS, *fragment_paths, *(f"/sessions/evil?tab={tab}" for tab in SESSION_TABS))
    )
    api_text = str(
        [
            fetch_content(path, client)
            for path in (*API_PATHS, "/api/search?q=zebra", *(f"/api{part}" for part in fragment_paths))
        ]
    )
    assert "&lt;script&gt;alert(2)" in html_text
    assert not any(markup in html_text for markup in ("<script>alert", "<img src=x", " style="))
    assert not any(secret in html_text + api_text for secret in SECRETS)


def test_session_page_falls_back_to_ledger_without_transcript(home_directory):
    write_hostile_session()
    next(home_directory.rglob("evil.jsonl")).unlink()
    assert all("ledger’s summaries" in fetch_content(f"/sessions/claude:evil?tab={tab}") for tab in SESSION_TABS)


def test_links_preserve_filters_but_not_page_options(demo_history):
    page = fetch_content("/sessions?range=7d&agent=claude&sort=cost&offset=1")
    assert find_links(page, "/daily") == ["/daily?range=7d&agent=claude"]
    assert find_links(page, "range=today") == ["/sessions?range=today&agent=claude&sort=cost"]


def test_pages_show_dash_for_unknown_cost_and_label_subscriptions(home_directory):
    append_transcript("s1", [make_prompt(), make_response("m1", model="mystery-9")])
    (home_directory / ".claude.json").write_text(
        '{"oauthAccount": {"organizationRateLimitTier": "default_claude_max_5x"}}'
    )
    ingest.import_history()
    for path in ("/?range=all", "/sessions/s1"):
        assert "<span>API-equivalent usage</span><b>—</b>" in fetch_content(path)
        assert "mystery-9, with no known price" in fetch_content(path)


def test_cached_report_is_invalidated_by_new_history_and_prices(run_cli):
    client, costs = create_client(), []
    for message_id in ("m1", "m2"):
        append_transcript("s1", [make_response(message_id, output=0, input=10**5, model="claude-haiku-4-5")])
        ingest.import_history()
        costs.append(fetch_content("/api/daily?range=all", client)["total"]["costUSD"])
    run_cli("pricing", "set", "claude-haiku-4-5", "--input", "10", "--output", "10")
    assert [*costs, fetch_content("/api/daily?range=all", client)["total"]["costUSD"]] == [0.1, 0.2, 2]


@pytest.mark.parametrize(
    ("path", "expected_status", "expected_text"),
    [
        ("/daily?range=301m", 400, "1m to 300m"),
        ("/daily?by=model", 400, "group by"),
        ("/sessions?offset=-1", 400, "must be an integer"),
        ("/sessions?sort=cots", 400, "cost"),
        ("/calls?timezone=Mars", 400, "time zone"),
        ("/calls?since=soon", 400, "soon"),
        ("/sessions/nobody", 404, "No session"),
        ("/logs?log=claude/../../.claude.json", 404, "no readable log"),
    ],
)
def test_invalid_query_returns_error_message(path, expected_status, expected_text):
    for http_response in (create_client().get(path), create_client().get(f"/api{path}")):
        assert (http_response.status_code, expected_text in http_response.text) == (expected_status, True)


def test_arbitrary_query_never_causes_server_error():
    write_hostile_session()
    client = create_client()
    param_names = (
        "range days since until agent project model timezone session day q tool step tab part kind turn offset log"
    )
    edge_values = ["0", "1970-01-01", "9998-12-31", "0001-01-01", "all", "\0", "999999w", '"', "*", "36500", "9" * 30]

    @given(
        st.sampled_from([*PAGE_PATHS, *API_PATHS, "/sessions/evil", "/api/sessions/evil"]),
        st.dictionaries(
            st.sampled_from(param_names.split()), st.sampled_from(edge_values) | st.text(max_size=5), max_size=3
        ),
    )
    def check_status_code(path, params):
        assert client.get(path, params=params).status_code in (200, 400, 404)

    check_status_code()
    for value in edge_values:
        for path, name in (("/activity", "day"), ("/", "since"), ("/", "until"), ("/", "days"), ("/search", "q")):
            assert client.get(path, params={name: value}).status_code in (200, 400)


@pytest.mark.parametrize(
    ("filter_options", "expected_step"),
    [
        ({"since": "30m"}, "minute"),
        ({"since": "300m"}, "5 minutes"),
        ({"days": 1, "timezone": "Asia/Kathmandu"}, "hour"),
        ({"days": 30}, "day"),
        ({"days": 400}, "week"),
        ({"days": 1000}, "month"),
    ],
)
def test_trend_points_sum_to_total(demo_history, filter_options, expected_step):
    report = trend(reports.Filter(**filter_options))
    assert report.step == expected_step
    assert sum(point.cost_usd for point in report.points) == report.stats.totals.cost_usd
    assert sum(point.requests for point in report.points) == report.stats.totals.requests


def test_day_report_counts_concurrent_sessions(database_backend):
    noon = datetime(2026, 3, 8, 16, tzinfo=UTC)  # Noon in New York, on the first day of daylight saving time.
    for session, minutes in (("a", (0, 16)), ("b", (20, 50))):
        append_transcript(
            session,
            [
                make_response(f"{session}{minute}", session=session, at=noon + timedelta(minutes=minute))
                for minute in minutes
            ],
        )
    report = day("2026-03-08", reports.Filter(timezone="America/New_York"))

    assert (report.day, len(report.slots), report.peak) == (date(2026, 3, 8), 92, 2)
    assert [slot.sessions for slot in report.slots[43:49]] == [0, 1, 2, 0, 1, 0]
    assert [(session_activity.session.id, session_activity.slots) for session_activity in report.shifts] == [
        ("a", (44, 45)),
        ("b", (45, 47)),
    ]
    assert sum(slot.cost_usd for slot in report.slots) == report.total.cost_usd == 4 * Decimal("0.00075")


def test_quality_report_counts_grades_outcomes_and_problems():
    append_transcript("good", [make_prompt(session="good"), make_response("m1", session="good", at=1)])
    call = make_response("m2", content=make_tool_use("toolu_1", command="make"), session="bad", at=1)
    append_transcript(
        "bad", [make_prompt(session="bad"), call, make_tool_result("toolu_1", error=True, session="bad", at=2)]
    )
    report = quality()

    assert (report.mean_score, report.grades["A"], report.grades["D"], report.outcomes["abandoned"]) == (80, 1, 1, 1)
    assert {problem.signal: problem.points for problem in report.problems} == {"outcome": 15, "tool_failures": 25}
    assert [session.id for session in report.worst] == ["bad"]


@given(
    st.lists(st.just(0.0) | st.floats(1e-9, 1e9), max_size=8),
    st.sampled_from([charts.format_usd_tick, charts.format_count_tick]),
)
def test_chart_columns_fit_axis_with_distinct_tick_labels(values, format_tick):
    chart = charts.build_column_chart([charts.DataPoint("", "", {0: value}) for value in values], format_tick)
    assert all(-0.01 <= column.top <= 100 for column in chart.columns)
    assert 2 <= len(chart.y_ticks) == len({label for _, label in chart.y_ticks}) <= 7


def test_approval_arguments_escape_control_characters():
    arguments = template_filters.parse_arguments('{"command":"ls \\u001b[8m\\u202e; rm x\\r","force":true}')
    assert [template_filters.escape_control_characters(value) for value in arguments.values()] == [
        r"ls \x1b[8m\u202e; rm x\r",
        "true",
    ]
    assert template_filters.parse_arguments('{"command":"cut sho') == {"input": '{"command":"cut sho'}


def test_app_shows_and_answers_approvals_of_given_ledger(home_directory):
    policy = Policy([Rule("big-refund", tool="refund", arguments={"usd": {"gt": 100}}, decision="needs_approval")])
    guard, approval_keys = MemoryGuard(policy=policy), ApprovalKeys()
    guard.tool(lambda note, usd: "paid", name="refund")
    with guard.run(customer="acme") as run:
        approval_id = run.dispatch("refund", {"note": "sorry " * 500 + "zebra", "usd": 9000}).approval_id
    client = create_client(Access(approval_keys=approval_keys), ledger=guard.ledger)
    for path in ("/approvals", "/api/approvals?label=customer=acme"):
        assert "sorry zebra" in (response_text := client.get(path).text)
        assert "usd=9000" in response_text
    assert {client.get(path).status_code for path in (*PAGE_PATHS, f"/sessions/{run.id}")} == {200}
    assert [client.get(f"/api/sessions?label=customer={name}").json()["total"] for name in ("acme", "x")] == [1, 0]

    headers = {"X-Approval-Key": approval_keys.code}
    responses = [
        client.post(f"/api/approvals/{approval_id}/{answer}?by=ann&overrule=0", headers=headers)
        for answer in ("approve", "deny")
    ]
    assert [response.status_code for response in responses] == [200, 409]
    assert "was approved by ann" in client.get("/audit?action=approved").text
    assert [path.name for path in home_directory.rglob("*")] == ["project"]
