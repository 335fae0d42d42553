"""Dashboard test clients, and a session in which every text field contains markup and secrets."""

import contextlib
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

from starlette.testclient import TestClient

from agentobs import search
from agentobs.errors import ApprovalRequired
from agentobs.guard import Guard
from agentobs.web import Dashboard, create_app
from agentobs.web.rendering import NAVIGATION_LINKS

from support.claude import append_transcript, make_prompt, make_record, make_response, make_tool_result, make_tool_use

XSS_PAYLOAD = "\"'><img src=x onerror=alert(1) class=planted></pre></title><script>alert(2)</script>{{7*7}}"
SECRETS = ("ghp_" + "Zx9Qw3" * 6, "sk-ant-api03-" + "Kp7Lm2" * 10, "hunter2swordfish")
HOSTILE_TEXT = f"zebra {XSS_PAYLOAD} {SECRETS[0]} {SECRETS[1]} DB_PASSWORD={SECRETS[2]}"
PAGE_PATHS = [link.path for link in NAVIGATION_LINKS] + ["/search?q=zebra"]
SESSION_TABS = ("timeline", "cost", "requests", "optimizer", "health", "edits", "outcome")


def create_client(access=None, *, host="127.0.0.1:4300", client_address="127.0.0.1", **options):
    return TestClient(create_app(access, catch_up=False, **options), f"http://{host}", client=(client_address, 50000))


@contextlib.contextmanager
def serve_dashboard(**options):
    dashboard = Dashboard(port=0, **options)
    thread = threading.Thread(target=dashboard.run)
    thread.start()
    try:
        yield dashboard
    finally:
        dashboard.stop()
        thread.join()


def write_hostile_session(session_id="evil"):
    """Write and index the session `session_id`, with markup and secrets in every field that an agent can influence."""
    start_time = datetime.now(UTC) - timedelta(seconds=30)
    tool_name, path = f"mcp__{XSS_PAYLOAD}__x", f"/work/{XSS_PAYLOAD}.py"

    def build_common_fields(offset_seconds):
        workspace_fields = {"cwd": "/work/" + XSS_PAYLOAD.replace("/", ""), "gitBranch": XSS_PAYLOAD}
        return {"session": session_id, "at": start_time + timedelta(seconds=offset_seconds), **workspace_fields}

    patch = [
        {"oldStart": 1, "oldLines": 1, "newStart": 1, "newLines": 1, "lines": [f"-{HOSTILE_TEXT}", f"+{HOSTILE_TEXT}"]}
    ]
    records = [
        make_prompt(HOSTILE_TEXT, **build_common_fields(0)),
        make_record("attachment", attachment={"type": XSS_PAYLOAD, "content": HOSTILE_TEXT}, **build_common_fields(1)),
        make_response(
            "m1",
            content=[{"type": "thinking", "thinking": HOSTILE_TEXT}, *make_tool_use("toolu_1", command=HOSTILE_TEXT)],
            **build_common_fields(2),
        ),
        make_tool_result("toolu_1", HOSTILE_TEXT, error=True, **build_common_fields(3)),
        make_response(
            "m2",
            content=make_tool_use("toolu_2", tool_name, query=HOSTILE_TEXT),
            model=XSS_PAYLOAD,
            **build_common_fields(4),
        ),
        make_tool_result("toolu_2", HOSTILE_TEXT, **build_common_fields(5)),
        make_response(
            "m3",
            content=make_tool_use("toolu_3", "Edit", file_path=path, new_string=HOSTILE_TEXT),
            **build_common_fields(6),
        ),
        make_tool_result(
            "toolu_3", toolUseResult={"filePath": path, "structuredPatch": patch}, **build_common_fields(7)
        ),
        make_record("system", subtype="api_error", error={"message": HOSTILE_TEXT}, **build_common_fields(8)),
        make_response("m4", content=[{"type": "text", "text": HOSTILE_TEXT}], **build_common_fields(9)),
        make_record("ai-title", aiTitle=HOSTILE_TEXT, **build_common_fields(10)),
    ]
    append_transcript(session_id, records)
    (log_directory := Path.home() / ".claude" / "debug").mkdir(exist_ok=True)
    (log_directory / "run.txt").write_text(HOSTILE_TEXT)
    search.update_index()


def request_approval(command="git reset --hard"):
    """Create a pending approval for the shell `command` and return its id."""
    try:
        with Guard("bot").attempt("Bash", {"command": command}):
            pass
    except ApprovalRequired as error:
        return error.approval_id
    raise AssertionError("the call was not held")
