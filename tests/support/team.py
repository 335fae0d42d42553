"""Team test helpers: a server subprocess, members' home directories, a fault-injecting proxy and event builders."""

import contextlib
import http.client
import http.server
import json
import os
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import msgspec

from agentobs import Guard, reports, team
from agentobs._util.serialization import as_json
from agentobs.policy import Policy, Rule
from agentobs.store.location import Location

from support import claude

TOTAL_FIELDS = ("requests", "inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens", "totalTokens")
START_TIME = datetime(2026, 3, 10, 12, tzinfo=UTC)


class ServerProcess:
    """An `agentobs serve` subprocess that runs in `home_directory`."""

    def __init__(self, home_directory, database_url=None, arguments=()):
        self.home_directory, self.database_url, self.arguments, self.port = (
            Path(home_directory),
            database_url,
            list(arguments),
            0,
        )
        self.ledger = Location(self.home_directory / "data" / "team", database_url)
        self.start()

    def start(self):
        self.home_directory.mkdir(exist_ok=True)
        environment = {
            "HOME": str(self.home_directory),
            "AGENTOBS_HOME": str(self.home_directory / "data"),
            "TZ": "UTC",
        }
        environment |= {"PYTHONDONTWRITEBYTECODE": "1", "AGENTOBS_DATABASE_URL": self.database_url or ""}
        environment |= {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_")}
        command = [sys.executable, "-m", "agentobs", "serve", "--port", str(self.port), *self.arguments]
        self.process = subprocess.Popen(
            command, env=environment, cwd=self.home_directory, stdout=subprocess.PIPE, text=True
        )
        self.url = self.process.stdout.readline().split()[-1]
        self.port = int(self.url.rpartition(":")[2])

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def stop(self):
        """Send SIGINT to the server and assert that it exits cleanly."""
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.communicate(timeout=60)
        finally:
            self.process.kill()
        assert self.process.returncode == 0

    def add_member(self, name):
        return team.add_member(name, ledger=self.ledger)

    def send_request(self, path, token=None, body=None, **headers):
        return send_request(self.port, path, body, **({"Authorization": f"Bearer {token}"} if token else {}), **headers)

    def get_json(self, path, token):
        status, _, body = self.send_request(path, token)
        assert status == 200, body
        return json.loads(body)


def send_request(port, path, body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read()


class RecordingProxy(http.server.ThreadingHTTPServer):
    """HTTP proxy for `server` that records request bodies.

    `should_drop_response` is called after the server responds to a request with a body.
    """

    def __init__(self, server):
        self.bodies, self.should_drop_response = [], lambda: False
        proxy = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))) or None
                proxy.bodies += [body] if body else []
                with contextlib.suppress(OSError):
                    status, _, response_body = server.send_request(
                        self.path, body=body, Authorization=self.headers["Authorization"]
                    )
                    if not (body and proxy.should_drop_response()):
                        self.send_response(status)
                        self.end_headers()
                        self.wfile.write(response_body)

            do_GET = do_POST

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def use_home_directory(directory):
    Path(directory).mkdir(exist_ok=True)
    return mock.patch.dict(os.environ, HOME=str(directory))


def get_local_totals():
    """Return the local ledger's counts, in the order of `TOTAL_FIELDS`, followed by its exact cost."""
    usage_total = reports.usage().total
    return *(as_json(usage_total)[name] for name in TOTAL_FIELDS), usage_total.cost_usd


def get_team_totals(ledger, member=None):
    usage_total = team.report(member=member, ledger=ledger).total
    return *(as_json(usage_total)[name] for name in TOTAL_FIELDS), usage_total.cost_usd


def build_event(type, session="s1", at=0, **fields):
    timestamp = at if isinstance(at, datetime | str) else START_TIME + timedelta(seconds=at)
    return {"type": type, "session": session, "at": timestamp, **fields}


def build_request_event(id, input=100, output=10, **fields):
    return build_event(
        "model_request", **{"id": id, "model": "claude-opus-4-6", "input": input, "output": output, **fields}
    )


def encode_batch(*events, **fields):
    return msgspec.json.encode({"version": 1, "agent": "harness", "events": events, **fields})


def build_successful_session(session="s1"):
    """Return the events of a session that edits a file, passes its tests and commits."""
    output = "collected 3 items\n" + "tests/test_cart.py .\n" * 100 + "===== 3 passed in 0.12s ====="
    start_fields = {
        "user": "ann",
        "cwd": "/home/ann/shop",
        "repository": "git@github.com:acme/shop.git",
        "branch": "fix",
    }
    test_call = {"name": "bash", "input": {"command": "pytest"}, "status": "success", "output": output}
    commit_call = {
        "name": "bash",
        "input": {"command": "git commit -am fix"},
        "status": "success",
        "output": "[fix 1a2b3c4] fix",
    }
    return [
        build_event("session_start", session, 0, **start_fields),
        build_event("heartbeat", session, 0),
        build_event("prompt", session, 1, id="p1", text="fix the cart"),
        build_request_event("r1", session=session, at=2),
        build_event("file_change", session, 3, id="f1", path="/home/ann/shop/cart.py", diff="-total = 0\n+total = 1"),
        build_event("error", session, 4, id="e1", message="overloaded"),
        build_event("tool_call", session, 5, id="t1", duration_ms=120, **test_call),
        build_event("tool_call", session, 6, id="t2", **commit_call),
        build_request_event("r2", session=session, at=7),
        build_event("pr_snapshot", session, 8, url="https://github.com/acme/shop/pull/7", state="merged"),
        build_event("session_end", session, 9, git={"changed": 0}),
    ]


def write_marked_session(session_id="s1", offset_seconds=0):
    """Write the session `session_id`, in which each text contains a marker for its share category."""
    common_fields = {"session": session_id, "cwd": "/home/PATH1/shop"}
    edit = {"file_path": "/home/PATH1/shop/TOOL1.py", "old_string": "TOOL2", "new_string": "TOOL3"}
    calls = [
        ("Skill", {"skill": "review", "args": "TOOL4"}, "ok", False),
        ("Bash", {"command": "TOOL5 --go"}, "Error: TOOL6 said permission denied", True),
        ("Edit", edit, "ok", False),
        ("Bash", {"command": "pytest TOOL7"}, "TOOL8\n" * 200 + "=== 3 passed in 0.12s ===", False),
        ("Bash", {"command": "git commit -am TOOL9"}, "[main 1a2b3c4] TOOL9", False),
    ]
    records = [
        claude.make_prompt("PROMPT1 please", at=offset_seconds, **common_fields),
        {"type": "custom-title", "customTitle": "TITLE1", "sessionId": session_id},
    ]
    for index, (name, tool_input, output, is_error) in enumerate(calls, 1):
        message_id, timed_fields = f"{session_id}-{index}", {"at": offset_seconds + index, **common_fields}
        records.append(
            claude.make_response(
                message_id,
                content=claude.make_tool_use(f"t{message_id}", name, **tool_input),
                stop="tool_use",
                **timed_fields,
            )
        )
        records.append(claude.make_tool_result(f"t{message_id}", output, is_error, **timed_fields))
    claude.append_transcript(
        session_id, [*records, claude.make_response(f"{session_id}-end", at=offset_seconds + 9, **common_fields)]
    )


def hold_refund(ledger):
    """Make a service that uses `ledger` hold a call for approval, and return the approval's ID."""
    policy = Policy([Rule("large-refund", tool="refund", decision="needs_approval")])
    guard = Guard("support-bot", policy=policy, ledger=ledger)

    @guard.tool
    def refund(order, usd):
        return "refunded"

    with guard.run(customer="acme") as run:
        return run.dispatch("refund", {"order": "A1", "usd": 500}).approval_id
