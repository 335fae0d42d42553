import http.server
import json
import shutil
import subprocess
import threading
from urllib.parse import urlencode

import pytest

from agentobs import team
from agentobs.outcomes import RemoteError
from agentobs.team.client import push
from agentobs.team.schema.events import MAX_BODY_BYTES
from agentobs.web import Dashboard

from support import claude
from support.ledger import query_rows
from support.postgres import PostgresServer as Postgres
from support.team import (
    TOTAL_FIELDS,
    RecordingProxy,
    ServerProcess,
    build_event,
    build_request_event,
    build_successful_session,
    encode_batch,
    get_local_totals,
    get_team_totals,
    send_request,
    use_home_directory,
)


def write_member_history(member_name, session_count):
    """Write `session_count` sessions whose ids are the same for every `member_name`."""
    for session_index in range(session_count):
        usage = {"cache_read_input_tokens": 1000 * len(member_name), "cache_creation_input_tokens": session_index}
        common_fields = {"session": f"s{session_index}", "usage": usage}
        claude.append_transcript(
            f"s{session_index}",
            [
                claude.make_response(f"m{session_index}-{index}", index + 1, at=index * 400, **common_fields)
                for index in range(20)
            ],
        )


def test_sync_totals_are_exact_after_database_and_server_crashes(home_directory, monkeypatch, request):
    monkeypatch.setattr(push, "MAX_BATCH_BYTES", 10_000)
    postgres = Postgres()
    request.addfinalizer(postgres.close)
    server = ServerProcess(home_directory / "server", postgres.create_database())
    request.addfinalizer(server.kill)
    crash_actions = {
        "ann": (postgres.kill_server, postgres.start_server),
        "bob": (server.kill, server.start),
        "carla": (list, list),
    }
    expected_totals = []
    with RecordingProxy(server) as proxy:
        for name, (kill, restart) in crash_actions.items():
            with use_home_directory(home_directory / name):
                write_member_history(name, 10 + len(expected_totals))
                link, crash_request_count = (
                    team.Link.of(proxy.url, token := server.add_member(name)),
                    len(proxy.bodies) + 3,
                )
                # Drop the response to a stored batch. For ann and bob, also kill the database or the server.
                proxy.should_drop_response = lambda crash_request_count=crash_request_count, kill=kill: (
                    len(proxy.bodies) == crash_request_count and (kill() or True)
                )
                with pytest.raises(RemoteError):
                    team.sync(link, patience=0.3 if kill is not list else 0)
                restart()
                expected_totals.append(get_local_totals())
                assert 0 < get_team_totals(server.ledger, name)[0] < expected_totals[-1][0]
                assert team.sync(link).requests < expected_totals[-1][0]  # The sync resumed instead of restarting.
                assert get_team_totals(server.ledger, name) == expected_totals[-1]
    usage_total = tuple(map(sum, zip(*expected_totals, strict=True)))
    assert get_team_totals(server.ledger) == usage_total
    for path, section in (("/api/team?range=all", "total"), ("/api/daily?range=all", "total")):
        totals = server.get_json(path, token)[section]
        assert (*(totals[name] for name in TOTAL_FIELDS), totals["costUSD"]) == (
            *usage_total[:-1],
            float(usage_total[-1]),
        )


def sign_in(server, token, path="/signin"):
    return server.send_request(path, body=urlencode({"token": token}).encode())


def test_revoked_token_is_rejected_on_every_route(server):
    token, other_token = server.add_member("ann"), server.add_member("bob")
    link, cookie = team.Link.of(server.url, token), sign_in(server, token)[1]["Set-Cookie"]
    assert "HttpOnly" in cookie
    cookie = cookie.partition(";")[0]
    assert server.send_request("/team", Cookie=cookie)[0] == 200
    assert server.send_request("/api/events", body=encode_batch(), Cookie=cookie)[0] == 401
    assert token[12:] not in str(query_rows("SELECT * FROM members", location=server.ledger))
    team.revoke_member("Ann", ledger=server.ledger)
    with pytest.raises(RemoteError, match="revoked"):
        team.sync(link)
    assert (
        server.send_request("/api/events", token, encode_batch(build_request_event("r")))[0]
        == server.send_request("/api/sync", token, b"{}")[0]
        == 401
    )
    assert server.send_request("/team?range=all", Cookie=cookie)[1]["Location"] == "/signin?next=%2Fteam%3Frange%3Dall"
    assert sign_in(server, token)[0] == 403
    assert sign_in(server, other_token, "/signin?next=//elsewhere.example")[1]["Location"] == "/team"
    assert server.send_request("/api/member", server.add_member("ann"))[0] == 200
    assert server.send_request("/api/member", token)[0] == 401
    for path in ("/", "/sessions", "/api/overview", "/api/team", "/api/logs", "/static/../team", "/nowhere"):
        assert server.send_request(path)[0] in (303, 401, 404)


def test_events_endpoint_validates_and_rate_limits_requests(server):
    token = server.add_member("ann")
    status, _, body = server.send_request("/api/events", token, encode_batch(*build_successful_session()))
    assert (status, json.loads(body)["accepted"]) == (200, 11)
    status, _, body = server.send_request(
        "/api/events", token, encode_batch(build_request_event("new"), build_request_event("bad", input=-1))
    )
    assert (status, json.loads(body)["field"]) == (400, "events[1].input")
    assert server.send_request("/api/events", token, b" " * (MAX_BODY_BYTES + 1))[0] == 413
    assert server.get_json("/api/team?range=all", token)["total"]["requests"] == 2
    padded_body = encode_batch() + b" " * (MAX_BODY_BYTES - 100)
    rejected_response = next(
        response for _ in range(100) if (response := server.send_request("/api/events", token, padded_body))[0] != 200
    )
    assert (rejected_response[0], rejected_response[1]["Retry-After"]) == (429, "1")
    assert server.send_request("/api/events", server.add_member("bob"), encode_batch())[0] == 200


def test_local_dashboard_accepts_only_local_events():
    dashboard = Dashboard(port=0)
    server_thread = threading.Thread(target=dashboard.run)
    server_thread.start()
    try:
        for headers in ({"Origin": "https://elsewhere.example"}, {"Host": "elsewhere.example"}):
            assert (
                send_request(dashboard.port, "/api/events", encode_batch(build_request_event("foreign")), **headers)[0]
                == 403
            )
        assert send_request(dashboard.port, "/api/events", encode_batch(*build_successful_session()))[0] == 200
        assert b"+total = 1" in send_request(dashboard.port, "/sessions/harness:s1?tab=outcome")[2]
        assert send_request(dashboard.port, "/api/sync", b"{}")[0] == 404
    finally:
        dashboard.stop()
        server_thread.join()
    assert query_rows("SELECT count(*) FROM requests") == [(2,)]


def test_team_pages_escape_shared_text(server):
    token, script = server.add_member("ann"), "<script>alert(1)</script>"
    assert b"Nothing has been sent yet" in server.send_request("/team", token)[2]
    hostile_events = [
        build_event("session_start", "x", cwd="/a/<i>b"),
        build_event("tool_call", "x", id="1", name="skill", input={"name": script}, status="error", output=script),
        build_event("file_change", "x", id="2", path=script, diff=script),
        build_request_event("3", session="x", model=script),
    ]
    server.send_request("/api/events", token, encode_batch(*build_successful_session(), *hostile_events))
    assert server.get_json("/api/team", token)["current"]
    page = server.send_request("/team?range=all&model=any", token)[2].decode()
    assert all(text in page for text in ("Signed in as ann", "shop", "harness", "1 merged pull request", "&lt;script"))
    outcome_page = server.send_request("/sessions/harness:ann@s1?tab=outcome", token)[2].decode()
    assert all(text in outcome_page for text in ("1.00", "+total = 1", "3 passed in 0.12s", "acme/shop/pull/7"))
    assert b"+total = 1" in server.send_request("/sessions/harness:ann@s1?tab=edits", token)[2]
    for path in ("/team", "/", "/daily", "/breakdown", "/projects", "/sessions", "/activity", "/calls", "/quality"):
        status, _, body = server.send_request(f"{path}?range=all", token)
        assert (status, script.encode() in body) == (200, False), path
    assert script.encode() not in server.send_request("/sessions/harness:ann@x?tab=outcome", token)[2]


def test_transcript_search_is_disabled(server):
    token = server.add_member("ann")
    server.send_request("/api/events", token, encode_batch(*build_successful_session()))
    for path in ("/team", "/", "/sessions?range=all&q=nothing", "/nowhere"):
        page = server.send_request(path, token)[2].decode()
        assert "Pages" in page
        assert not any(text in page for text in ("/search", "Ctrl K", "search-dialog")), path
    assert server.send_request("/search?q=cart", token)[0] == 404


def test_server_does_not_read_operator_home_directory(server):
    token = server.add_member("ann")
    with use_home_directory(server.home_directory):
        claude.append_transcript(
            "ann@s1", [claude.make_prompt("PRIVATE", session="ann@s1"), claude.make_response("own", session="ann@s1")]
        )
        (server.home_directory / ".claude" / "debug").mkdir()
        (server.home_directory / ".claude" / "debug" / "PRIVATE.txt").write_text("PRIVATE")
    server.send_request("/api/events", token, encode_batch(build_request_event("r1"), agent="claude"))
    for path in ("/sessions/claude:ann@s1", "/api/sessions/claude:ann@s1?part=timeline", "/logs", "/api/logs", "/"):
        status, _, body = server.send_request(path, token)
        assert (status, b"PRIVATE" in body) == (200, False), path
    assert server.get_json("/api/daily?range=all", token)["total"]["requests"] == 1


def test_sync_does_not_follow_redirects():
    requested_paths = []

    class RedirectHandler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_response_only(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), RedirectHandler) as redirect_server:
        threading.Thread(target=redirect_server.handle_request, daemon=True).start()
        with pytest.raises(RemoteError, match="redirect"):
            team.sync(team.Link.of(f"http://127.0.0.1:{redirect_server.server_port}", "sk-agentobs-" + "0" * 64))
    assert requested_paths == ["/api/member"]


def test_non_loopback_host_requires_https(run_cli):
    assert "requires HTTPS" in run_cli("serve", "--host", "0.0.0.0", code=1).output


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_client_requires_trusted_certificate(home_directory, monkeypatch, request):
    certificate_path, key_path = home_directory / "cert.pem", home_directory / "key.pem"
    options = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        ["openssl", *options.split(), "-keyout", key_path, "-out", certificate_path], check=True, capture_output=True
    )
    server = ServerProcess(home_directory / "server", arguments=["--cert", certificate_path, "--key", key_path])
    request.addfinalizer(server.kill)
    link = team.Link.of(server.url, server.add_member("ann"))
    with pytest.raises(RemoteError, match="CERTIFICATE_VERIFY_FAILED"):
        team.whoami(link)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    assert team.whoami(link) == "ann"


def test_members_commands_add_list_and_revoke(run_cli):
    assert "no members yet" in run_cli("members", "list").output
    token = run_cli("members", "add", "Ann").stdout.strip()
    assert team.member_with(token) == "ann"
    assert "already a member" in run_cli("members", "add", "ann", code=1).output
    assert "up to 40" in run_cli("members", "add", "a@b", code=1).output
    assert 'Did you mean "ann"' in run_cli("members", "revoke", "anne", code=1).output
    run_cli("members", "revoke", "ann")
    (member,) = json.loads(run_cli("members", "list", "--json").output)["members"]
    assert (member["name"], bool(member["revokedAt"]), team.member_with(token)) == ("ann", True, None)


def test_empty_pages_give_no_advice_for_local_dashboard(server):
    token = server.add_member("ann")
    for path in ("/team", "/", "/sessions", "/labels", "/budgets", "/approvals", "/audit"):
        status, _, body = server.send_request(path, token)
        assert status == 200, path
        for command in ("init", "budget set", "demo", "agents", "policy", "approve"):
            assert f"agentobs {command}".encode() not in body, path
