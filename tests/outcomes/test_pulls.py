import hashlib
import json
import os
import time
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from agentobs import ConfigError, outcomes
from agentobs.outcomes import PullSnapshot

from support.coding_sessions import COMMIT_CALL, EDIT_CALL, create_repository, serve_json, write_coding_session

PULL_URL = "https://github.com/acme/shop/pull/7"
PULLS_PATH = "/repos/acme/shop/pulls?state=all&head=acme%3Afix-cart&per_page=100"
REVIEWS_PATH = "/repos/acme/shop/pulls/7/reviews?per_page=100"


def build_pull_request(number=7, created_day=11, closed_day=None, is_merged=False, repository_name="acme/shop"):
    closed_at = closed_day and f"2026-03-{closed_day:02}T00:00:00Z"
    created_at = f"2026-03-{created_day:02}T00:00:00Z"
    return {
        "html_url": f"https://github.com/{repository_name}/pull/{number}",
        "state": "closed" if closed_day else "open",
        "title": "Fix cart",
        "head": {"ref": "fix-cart"},
        "user": {"id": 1},
        "created_at": created_at,
        "updated_at": closed_at or created_at,
        "closed_at": closed_at,
        "merged_at": closed_at if is_merged else None,
    }


@pytest.fixture
def github_server(monkeypatch):
    """Serve a mock GitHub API, whose `routes` map a path to a JSON value or a `(status, headers, value)` tuple."""
    routes = {
        "/repos/acme/shop": {"full_name": "acme/shop", "default_branch": "main"},
        PULLS_PATH: [build_pull_request()],
        REVIEWS_PATH: [],
    }

    def handle_request(request):
        route = routes.get(request.path, (404, {}, {}))
        status, headers, value = route if isinstance(route, tuple) else (200, {}, route)
        etag = f'"{hashlib.sha256(json.dumps(value).encode()).hexdigest()}"'
        return 304 if request.headers["If-None-Match"] == etag else status, {"ETag": etag, **headers}, value

    with serve_json(handle_request) as server:
        monkeypatch.setenv("GITHUB_API_URL", server.url)
        monkeypatch.setenv("GITHUB_TOKEN", "dummy")
        server.routes = routes
        yield server


@pytest.fixture
def branch_session(home_directory):
    write_coding_session("s1", EDIT_CALL, COMMIT_CALL, cwd=str(create_repository(home_directory / "project")))


def get_pull_request_states():
    return {pull_request.number: pull_request.state for pull_request in outcomes.pull_requests().pull_requests}


def test_sync_tracks_pull_request_until_merged(database_backend, github_server, branch_session):
    assert (get_pull_request_states(), github_server.requests) == ({}, [])
    github_server.routes[REVIEWS_PATH] = [
        {"state": "COMMENTED", "user": {"id": 1}},
        {"state": "PENDING", "user": {"id": 2}},
    ]
    outcomes.sync_pulls()
    assert get_pull_request_states() == {7: "open"}
    second_sync = outcomes.sync_pulls()
    assert second_sync.requests == second_sync.unchanged == 3
    github_server.routes[REVIEWS_PATH] = [{"state": "APPROVED", "user": {"id": 2}}]
    outcomes.sync_pulls()
    assert get_pull_request_states() == {7: "reviewed"}
    github_server.routes[PULLS_PATH] = [build_pull_request(closed_day=12, is_merged=True)]
    outcomes.sync_pulls()
    assert get_pull_request_states() == {7: "merged"}
    assert outcomes.report().total.cost_per_merged_pr_usd == Decimal(3000 * 5 + 100 * 25) / 10**6
    assert {request.headers["Authorization"] for request in github_server.requests} == {"Bearer dummy"}


def test_sync_follows_pagination_and_resolves_reused_branch(github_server, branch_session):
    github_server.routes[PULLS_PATH] = (
        200,
        {"Link": f'<{github_server.url}/more>; rel="next"'},
        [build_pull_request(9, created_day=20)],
    )
    github_server.routes["/more"] = [
        build_pull_request(7, closed_day=12),
        build_pull_request(3, created_day=1, closed_day=2, is_merged=True),
    ]
    for _ in range(2):
        outcomes.sync_pulls()
        assert get_pull_request_states() == {7: "closed"}


def test_sync_finds_fork_pull_request_upstream(github_server, branch_session):
    github_server.routes["/repos/acme/shop"]["parent"] = {"full_name": "up/shop"}
    github_server.routes |= {
        PULLS_PATH: [],
        PULLS_PATH.replace("/acme/", "/up/"): [
            build_pull_request(closed_day=12, is_merged=True, repository_name="up/shop")
        ],
    }
    outcomes.sync_pulls()
    assert get_pull_request_states() == {7: "merged"}


def test_only_pull_requests_modified_by_session_are_linked(github_server):
    write_coding_session(
        "s1",
        ("gh pr create --fill", PULL_URL, False),
        ("gh pr list", PULL_URL + "1", False),
        prompt_text=f"What is {PULL_URL}2?",
    )
    assert get_pull_request_states() == {7: "unknown"}
    github_server.routes["/repos/acme/shop/pulls/7"] = 301, {"Location": "/renamed"}, {}
    github_server.routes["/renamed"] = build_pull_request(closed_day=12, is_merged=True, repository_name="acme/store")
    outcomes.sync_pulls()
    (pull_request,) = outcomes.pull_requests().pull_requests
    assert (pull_request.repository, pull_request.state, pull_request.sessions) == (
        "github.com/acme/store",
        "merged",
        ("claude:s1",),
    )


@pytest.mark.parametrize("header", ["Location", "Link"])
def test_token_is_not_sent_to_another_host(github_server, branch_session, header):
    with serve_json(lambda request: (200, {}, [])) as other_server:
        redirects = {"Location": (302, other_server.url), "Link": (200, f'<{other_server.url}>; rel="next"')}
        github_server.routes[PULLS_PATH] = redirects[header][0], {header: redirects[header][1]}, []
        assert "another host" in outcomes.sync_pulls().stopped
    assert not other_server.requests


def test_remote_on_another_host_is_skipped(github_server, home_directory):
    write_coding_session(
        "s1",
        EDIT_CALL,
        COMMIT_CALL,
        cwd=str(create_repository(home_directory / "project", "https://git.example.invalid/acme/shop")),
    )
    assert "git.example.invalid was skipped" in outcomes.sync_pulls().problems[0]
    assert not github_server.requests


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 3600)}),
        (200, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 3600)}),
        (429, {"Retry-After": "90"}),
        (403, {}),
    ],
)
def test_rate_limit_stops_current_and_next_sync(github_server, branch_session, run_cli, status, headers):
    github_server.routes["/repos/acme/shop"] = (
        status,
        headers,
        {"full_name": "acme/shop", "message": "Secondary rate limit"},
    )
    for _ in range(2):
        assert "rate limit" in run_cli("prs", "sync", "--all", code=1).output
    assert len(github_server.requests) == 1


def test_token_falls_back_to_gh_cli(github_server, branch_session, home_directory, monkeypatch, run_cli):
    monkeypatch.delenv("GITHUB_TOKEN")
    monkeypatch.setenv("PATH", f"{home_directory}{os.pathsep}{os.environ['PATH']}")
    (home_directory / "gh").write_text("#!/bin/sh\nexit 1\n")
    (home_directory / "gh").chmod(0o755)
    assert "Set GITHUB_TOKEN" in run_cli("prs", "sync", "--all", code=1).output
    (home_directory / "gh").write_text('#!/bin/sh\necho "for-$4"\n')
    assert "acme/shop#7" in run_cli("prs", "sync", "--all").output
    assert github_server.requests[0].headers["Authorization"] == "Bearer for-github.com"
    assert json.loads(run_cli("prs", "--all", "--json").output)["pullRequests"][0]["state"] == "open"


def test_record_pull_keeps_newest_snapshot_and_validates_url(database_backend):
    write_coding_session("s1", EDIT_CALL, COMMIT_CALL)
    for day, state in ((12, "merged"), (11, "open")):
        snapshot = PullSnapshot(url=PULL_URL, state=state, updated_at=datetime(2026, 3, day, tzinfo=UTC))
        outcomes.record_pull(snapshot, ["claude:s1"])
    assert get_pull_request_states() == {7: "merged"}
    with pytest.raises(ConfigError, match="url"):
        outcomes.record_pull(PullSnapshot(url="javascript:1", state="open", updated_at=None))


@pytest.mark.parametrize(
    ("response", "exit_code", "expected_message"),
    [
        ((401, {}, {}), 1, "GitHub rejected the token"),
        ((404, {}, {}), 0, "github.com/acme/shop: not found, or the token cannot access it"),
        ((502, {}, {}), 1, "GitHub returned HTTP 502"),
        ((200, {}, "<html>"), 1, "does not match its API schema"),
        ((302, {"Location": PULLS_PATH}, {}), 1, "GitHub returned HTTP 302"),
        ((200, {"Link": f'<{PULLS_PATH}>; rel="next"'}, []), 1, "more than 3 pages"),
    ],
)
def test_error_response_is_reported_and_stored_state_is_preserved(
    github_server, branch_session, run_cli, monkeypatch, response, exit_code, expected_message
):
    monkeypatch.setattr("agentobs.outcomes.github._MAX_PAGES", 3)
    outcomes.sync_pulls()
    github_server.routes[PULLS_PATH] = response
    assert expected_message in run_cli("prs", "sync", "--all", code=exit_code).output
    assert get_pull_request_states() == {7: "open"}


def test_session_on_default_branch_or_after_close_is_not_linked(github_server, branch_session):
    github_server.routes[PULLS_PATH] = [build_pull_request(created_day=1, closed_day=2, is_merged=True)]
    outcomes.sync_pulls()
    github_server.routes["/repos/acme/shop"]["default_branch"] = "fix-cart"
    assert (outcomes.sync_pulls().requests, get_pull_request_states()) == (1, {})


def test_token_is_not_sent_over_http_or_to_enterprise_server(github_server, home_directory, monkeypatch):
    write_coding_session("s1", ("gh pr create", PULL_URL.replace("github.com", "git.example.invalid"), False))
    monkeypatch.setenv("GH_HOST", "git.example.invalid")
    monkeypatch.setenv("PATH", str(home_directory))
    with pytest.raises(ConfigError, match="GITHUB_ENTERPRISE_TOKEN"):
        outcomes.sync_pulls()
    monkeypatch.setenv("GITHUB_API_URL", "http://git.example.invalid/api/v3")
    with pytest.raises(ConfigError, match="must start with https"):
        outcomes.sync_pulls()
    assert not github_server.requests
