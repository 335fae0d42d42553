import socket

import pytest
from starlette.middleware import Middleware
from starlette.routing import Route
lazy import jinja2

from agentobs import approvals
from agentobs.errors import ConfigError
from agentobs.web import Access, ApprovalKeys, Dashboard, server
from agentobs.web.security import Ticket
lazy from agentobs.web import Link, View, render

from support.web import PAGE_PATHS, create_client, request_approval, serve_dashboard

TOKEN = "a-long-enough-token"
BROWSER_KEY = "k" * 40


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:4300", "127.0.0.1:9", "[::1]:4300"])
def test_loopback_hosts_are_served(host):
    assert create_client().get("/", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize("host", ["evil.test", "localhost.evil.test", "127.0.0.1.evil.test", "localhost@evil.test", ""])
@pytest.mark.parametrize("path", ["/", "/api/overview"])
def test_non_loopback_host_is_rejected(host, path):
    assert create_client().get(path, headers={"Host": host}).status_code == 403


def test_remote_client_with_localhost_header_is_rejected():
    assert create_client(client_address="192.0.2.7").get("/").status_code == 403


@pytest.mark.parametrize("path", ["/", "/api/status", "/missing", "/?range=never"])
def test_every_response_has_strict_content_security_policy(path):
    headers = create_client().get(path).headers
    assert headers["content-security-policy"].startswith("default-src 'none'; script-src 'self'; style-src 'self'")
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"


def test_token_is_required_for_every_request():
    client = create_client(Access(token=TOKEN, any_host=True), host="box.test:4300", client_address="192.0.2.7")
    for path in ("/", "/api/calls", "/missing", "/?token=wrong", "/?token=é", "/?token="):
        assert client.get(path).status_code == 401
    assert client.get("/api/calls", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    assert client.get(f"/api/calls?token={TOKEN}").status_code == 200
    assert not client.cookies

    sign_in_response = client.get(f"/daily?token={TOKEN}&range=7d")
    assert str(sign_in_response.url) == "http://box.test:4300/daily?range=7d"
    assert "HttpOnly" in sign_in_response.history[0].headers["set-cookie"]
    assert TOKEN not in sign_in_response.text
    assert client.get("/api/calls").status_code == 200


def test_ticket_is_single_use_and_expires(monkeypatch):
    access = Access(token=TOKEN, ticket=Ticket())
    assert [create_client(access).get(f"/?token={access.ticket.value}").status_code for _ in range(2)] == [200, 401]
    monkeypatch.setattr(Ticket, "LIFETIME_SECONDS", 0)
    assert not (ticket := Ticket()).redeem_once(ticket.value)


def test_non_loopback_bind_generates_token(monkeypatch):
    monkeypatch.setattr(server, "is_loopback_host", lambda address: False)  # Avoids opening a public port.
    with serve_dashboard() as dashboard:
        assert len(dashboard.token) >= 32
        assert dashboard.url.endswith(f"?token={dashboard.token}")
        assert dashboard.token not in dashboard.browser_url
        assert dashboard.app.state.access.token == dashboard.token


def test_short_token_is_rejected():
    with pytest.raises(ConfigError, match="at least 12"):
        Dashboard(port=0, token="")


def test_port_in_use_is_skipped_unless_explicitly_requested(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        monkeypatch.setattr(server, "DEFAULT_PORT", port := occupied_socket.getsockname()[1])
        with pytest.raises(ConfigError, match="in use"):
            Dashboard(port=port)
        with server.create_listening_socket("127.0.0.1", None) as server_socket:
            assert server_socket.getsockname()[1] > port


def post_verdict(client, approval_id, key, verdict="approve", **headers):
    return client.post(
        f"/api/approvals/{approval_id}/{verdict}", headers={"X-Approval-Key": key, **headers}
    ).status_code


def get_approval_states():
    return [approval.state for approval in approvals.history()]


def test_approval_requires_code_that_is_never_served_or_stored(home_directory):
    keys, approval_id = ApprovalKeys(), request_approval()
    client = create_client(Access(token=TOKEN, approval_keys=keys))
    response_text = "".join(
        client.get(path).text for path in (f"/?token={TOKEN}", *PAGE_PATHS, "/api/status", "/api/approvals")
    )
    file_text = "".join(path.read_text(errors="replace") for path in home_directory.rglob("*") if path.is_file())
    assert approval_id in response_text
    assert not any(secret in response_text + file_text for secret in (keys.code, keys.ticket.value))

    assert [post_verdict(client, approval_id, key) for key in ("", "-", TOKEN, keys.code[:-1], keys.ticket.value)] == [
        403
    ] * 5
    assert client.get(f"/api/approvals/{approval_id}/approve").status_code == 405
    assert get_approval_states() == ["pending"]
    assert post_verdict(client, approval_id, keys.code.upper().replace("-", " ")) == 200
    assert get_approval_states() == ["approved"]
    assert post_verdict(client, approval_id, keys.code, "deny") == 200
    assert get_approval_states() == ["denied"]


def test_approval_is_rejected_without_approval_keys():
    assert post_verdict(create_client(), approval_id := request_approval(), "") == 403
    assert f"agentobs approve {approval_id}" in create_client().get("/approvals").text


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://evil.test"},
        {"Origin": "http://127.0.0.1:4301"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_cross_origin_post_is_rejected_with_valid_code(headers):
    keys = ApprovalKeys()
    assert post_verdict(create_client(Access(approval_keys=keys)), request_approval(), keys.code, **headers) == 403
    assert get_approval_states() == ["pending"]


def test_reused_ticket_revokes_browser_key():
    keys, approval_id = ApprovalKeys(), request_approval()
    client = create_client(Access(approval_keys=keys))

    def pair_browser(ticket, key):
        return client.post("/api/approvals/pair", headers={"X-Ticket": ticket, "X-Approval-Key": key}).status_code

    assert (
        pair_browser("guess", BROWSER_KEY),
        pair_browser(keys.ticket.value, BROWSER_KEY),
        pair_browser("guess", "x" * 40),
    ) == (
        403,
        200,
        403,
    )
    assert post_verdict(client, approval_id, BROWSER_KEY, "deny") == 200
    assert pair_browser(keys.ticket.value, "x" * 40) == 403
    assert (post_verdict(client, approval_id, BROWSER_KEY), post_verdict(client, approval_id, "x" * 40)) == (403, 403)


def test_custom_routes_are_subject_to_access_checks():

    requested_paths = []

    def create_recording_middleware(app):
        async def record_path(scope, receive, send):
            requested_paths.append(scope["path"])
            await app(scope, receive, send)

        return record_path

    client = create_client(
        routes=[Route("/team", lambda request: render(View(request), "team.html", name="<b>"))],
        middleware=[Middleware(create_recording_middleware)],
        links=[Link("Team", "Members", "/team", "sessions")],
        templates=[
            jinja2.DictLoader({"team.html": "{% extends 'base.html' %}{% block content %}{{name}}{% endblock %}"})
        ],
    )
    assert client.get("/team", headers={"Host": "evil.test"}).status_code == 403
    assert all(text in client.get("/team").text for text in ("Members", "&lt;b&gt;"))
    assert requested_paths == ["/team", "/team"]
