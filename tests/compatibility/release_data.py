"""Recording and restoring the files that a release writes, which are stored as text in `release_0_1_0/`.

To record another release, install it and run `python tests/compatibility/release_data.py DIRECTORY POSTGRES_URL`,
where `POSTGRES_URL` names an empty database. Never record over an existing directory with newer code.
"""

import contextlib
import fcntl
import hashlib
import http.server
import json
import os
import re
import secrets
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

lazy import psycopg

import agentobs
from agentobs import Budget, Guard, Usage
from agentobs.cli import main

RELEASE_DIRECTORY = Path(__file__).parent / "release_0_1_0"
START_TIME = datetime(2026, 3, 10, 12, tzinfo=UTC)
RECORDING_TIME = START_TIME + timedelta(minutes=30)
HOME_PLACEHOLDER = "/HOME"
MODEL = "claude-opus-4-6"
TRANSCRIPT_PATH = ".claude/projects/-work-shop/s1.jsonl"
DATA_PATH = ".local/share/agentobs"
MEMBER_TOKEN = "sk-agentobs-" + "0" * 64
PULL_REQUEST_URL = "https://github.com/acme/shop/pull/7"


@contextlib.contextmanager
def shift_clock(timestamp):
    """Make this process's wall clock continue from `timestamp`."""
    get_real_time_ns = time.time_ns
    offset_ns = int(timestamp.timestamp()) * 10**9 - get_real_time_ns()

    def get_time_ns():
        return get_real_time_ns() + offset_ns

    with mock.patch.multiple(time, time_ns=get_time_ns, time=lambda: get_time_ns() / 1e9):
        yield


@contextlib.contextmanager
def lock_outbox():
    """Hold the outbox lock, so that no delivery process starts."""
    outbox_directory = Path.home() / DATA_PATH / "outbox"
    outbox_directory.mkdir(parents=True, exist_ok=True)
    with (outbox_directory / "lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield outbox_directory


@contextlib.contextmanager
def serve_stub(response):
    """Answer every loopback request with the JSON `response`; yield the URL and the list of decoded POST bodies."""
    request_bodies = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            if body := self.rfile.read(int(self.headers.get("Content-Length", 0))):
                request_bodies.append(json.loads(body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(response).encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", request_bodies
        finally:
            server.shutdown()


def capture_sync_batches():
    """Sync everything to a stub server, and return the decoded request bodies."""
    with serve_stub({"member": "ann"}) as (url, request_bodies):
        link = agentobs.team.Link.of(url, MEMBER_TOKEN, ["prompts", "tools", "titles", "paths"])
        agentobs.team.sync(link, everything=True)
    return request_bodies


def link_server_ledger():
    """Make the team server's SQLite ledger the same file as the user's, so that one dump covers both."""
    (Path.home() / DATA_PATH / "team").symlink_to(".")


def build_record(record_type, offset_seconds, session_id="s1", **fields):
    timestamp = (START_TIME + timedelta(seconds=offset_seconds)).isoformat()
    context = {"sessionId": session_id, "cwd": "/work/shop", "gitBranch": "fix", "version": "2.1.0"}
    return {"type": record_type, "uuid": f"u{offset_seconds}", "timestamp": timestamp, **context, **fields}


def build_response(offset_seconds, content, session_id="s1"):
    usage = {"input_tokens": 10_000, "output_tokens": 1_000}
    message = {
        "id": f"m{offset_seconds}",
        "model": MODEL,
        "content": content,
        "stop_reason": "end_turn",
        "usage": usage,
    }
    return build_record("assistant", offset_seconds, session_id, message=message, requestId=f"r{offset_seconds}")


def build_tool_exchange(offset_seconds, tool, arguments, output, *, is_error=False, session_id="s1", **fields):
    call_id = f"toolu_{offset_seconds}"
    result = {"type": "tool_result", "tool_use_id": call_id, "content": output, "is_error": is_error}
    return [
        build_response(
            offset_seconds, [{"type": "tool_use", "id": call_id, "name": tool, "input": arguments}], session_id
        ),
        build_record("user", offset_seconds + 1, session_id, message={"role": "user", "content": [result]}, **fields),
    ]


def append_records(relative_path, records):
    path = Path.home() / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def write_transcripts():
    patch = {"oldStart": 1, "oldLines": 1, "newStart": 1, "newLines": 1, "lines": ["-total = 0", "+total = 1"]}
    edit_result = {"filePath": "/work/shop/cart.py", "structuredPatch": [patch]}
    records = [
        build_record("user", 0, message={"role": "user", "content": "fix the cart"}),
        *build_tool_exchange(2, "Skill", {"skill": "debug"}, "loaded"),
        *build_tool_exchange(4, "mcp__docs__find", {"query": "cart"}, "permission denied", is_error=True),
        *build_tool_exchange(6, "mcp__docs__find", {"query": "cart"}, "permission denied", is_error=True),
        *build_tool_exchange(8, "Edit", {"file_path": "/work/shop/cart.py"}, "ok", toolUseResult=edit_result),
        *build_tool_exchange(10, "Bash", {"command": "pytest"}, "3 passed in 0.12s"),
        *build_tool_exchange(12, "Bash", {"command": "git commit -am fix"}, "[fix 1a2b3c4] fix"),
        *build_tool_exchange(14, "Bash", {"command": "git push --force"}, "done"),
        build_record("system", 16, subtype="api_error", error={"message": "overloaded"}),
        build_response(17, [{"type": "text", "text": "The cart is fixed."}]),
        build_record("ai-title", 18, aiTitle="Fix the cart"),
    ]
    append_records(TRANSCRIPT_PATH, records)
    old_records = build_tool_exchange(-200 * 86_400, "Bash", {"command": "ls"}, "cart.py", session_id="old")
    append_records(".claude/projects/-work-shop/old.jsonl", old_records)
    append_records(".claude/debug/run.txt", ["started"])


def build_event_batch():
    """Return a request body for the events API that uses every event type and field."""
    timestamp = START_TIME.isoformat()
    git_state = {"changed": 0, "repository": "github.com/acme/api", "branch": "main", "head": "1a2b3c4"}
    cache_counts = {"cache_read": 50, "cache_write": 40, "cache_write_1h": 30, "web_searches": 1}
    fields_by_type = {
        "session_start": {"user": "ann", "cwd": "/work/api", "repository": "git@github.com:acme/api.git"}
        | {"branch": "main", "version": "1.0", "title": "Add a route", "parent": "h0"},
        "heartbeat": {},
        "prompt": {"id": "p1", "text": "add a route", "thread": ""},
        "model_request": {"id": "r1", "model": MODEL, "input": 900, "output": 80, "tier": "standard", "cost_usd": 0.01}
        | cache_counts,
        "tool_call": {"id": "t1", "name": "write", "input": {"path": "app.py"}, "output": "ok"}
        | {"status": "success", "duration_ms": 120},
        "file_change": {"id": "f1", "path": "/work/api/app.py", "diff": "+route", "action": "create", "call": "t1"},
        "error": {"id": "e1", "message": "overloaded", "tool": "write", "recoverable": True},
        "pr_snapshot": {"url": "https://github.com/acme/api/pull/1", "state": "merged", "title": "Add a route"}
        | {"branch": "main", "created_at": timestamp, "closed_at": timestamp},
        "session_end": {"exit_code": 0, "crashed": False, "git": git_state | {"committed_at": timestamp}},
    }
    events = [{"type": name, "session": "h1", "at": timestamp, **fields} for name, fields in fields_by_type.items()]
    return json.dumps({"version": 1, "agent": "harness", "ids": "session", "events": events}).encode()


def run_shell_call(guard, command):
    """Submit `command` to `guard` without executing it, and return the refusal, or `None` if it is allowed."""
    try:
        # An approval applies to one working directory, so use one that exists on every machine.
        with contextlib.chdir("/"), guard.attempt("Bash", {"command": command}) as attempt:
            attempt.output = "ok"
    except agentobs.Denied as refusal:
        return refusal
    return None


def write_spool(directory):
    """Record a model call and two tool calls against a corrupt ledger in `directory`, and return the spool files."""
    directory.mkdir()
    (directory / "ledger.db").write_text("not a database" * 100)
    guard = Guard("spooled-bot", ledger=directory)
    with guard.run(customer="globex"):
        guard.record(MODEL, Usage(input=40_000, output=2_000))
        run_shell_call(guard, "make test")
        run_shell_call(guard, "rm -rf /")
    guard.close()
    return sorted(directory.glob("spool*/*.jsonl"))


def write_settings():
    config_directory = agentobs.policy.path().parent
    config_directory.mkdir(parents=True, exist_ok=True)
    rule = {"name": "no-publish", "match": {"tool": "Bash", "command_pattern": "npm publish*"}, "decision": "block"}
    source = {"id": "scout", "roots": ["~/.scout"], "fields": {"inputTokens": ["usage.input"], "model": ["model"]}}
    (config_directory / "policy.json").write_text(json.dumps({"rules": [rule], "disable": ["containers"]}))
    (config_directory / "sources.json").write_text(json.dumps({"sources": [source]}))
    (config_directory / "evaluation.json").write_text(json.dumps({"api": "openai", "model": "gpt-5", "dailyUsd": 2}))
    agentobs.pricing.set_price(MODEL, input=5, output=25)  # pinned, so that a new price table changes no total
    agentobs.pricing.set_alias("gateway/opus", MODEL)
    agentobs.alerts.add("desktop", events=["call_blocked", "approval_requested"])
    agentobs.team.Link.of("https://team.example", MEMBER_TOKEN, ["titles"]).save()


def populate_ledger():
    """Write rows to the ledger's tables, and return the sync batches sent along the way."""
    write_transcripts()
    agentobs.ingest.import_history()
    agentobs.maintenance.prune(90)
    agentobs.team.receive(build_event_batch())
    with mock.patch.object(secrets, "token_hex", return_value="0" * 64):
        assert agentobs.team.add_member("ann") == MEMBER_TOKEN
    agentobs.team.add_member("bob")
    agentobs.team.revoke_member("bob")
    pull_request = agentobs.outcomes.PullSnapshot(url=PULL_REQUEST_URL, state="merged", updated_at=RECORDING_TIME)
    agentobs.outcomes.record_pull(pull_request, ["claude:s1"])
    agentobs.outcomes.report()
    citations = (agentobs.evaluation.Citation(1, "step"),)
    verdict = agentobs.evaluation.Verdict(
        check="task-completed", answer="pass", reason="Tests pass.", steps=citations, model="gpt-5", at=RECORDING_TIME
    )
    agentobs.evaluation.record_verdicts("claude:s1", [verdict])
    rate_limits = {"five_hour": {"used_percentage": 40, "resets_at": int(START_TIME.timestamp()) + 4 * 3600}}
    with tempfile.TemporaryFile("w+") as stdin, mock.patch.multiple(sys, argv=["agentobs", "statusline"], stdin=stdin):
        json.dump({"session_id": "s1", "rate_limits": rate_limits}, stdin)
        stdin.seek(0)
        with contextlib.suppress(SystemExit):
            main()
    agentobs.budget.save(Budget(usd=1, period="daily", agent="support-bot", warn_at=0.1))
    agentobs.budget.save(Budget(tokens=1_000_000, period="block5h", agent="claude", action="warn"))
    agentobs.budget.save(Budget(usd=20, period="monthly", agent="support-bot", per="customer", timezone="UTC"))
    sync_batches = capture_sync_batches()
    guard = Guard("support-bot")
    with guard.run(customer="acme"):
        guard.record(MODEL, Usage(input=20_000, output=1_000))
        run_shell_call(guard, "ls")
        run_shell_call(guard, "npm publish")
        agentobs.approvals.approve(run_shell_call(guard, "git push --force").approval_id)
        agentobs.approvals.deny(run_shell_call(guard, "git reset --hard").approval_id)
        run_shell_call(guard, "terraform destroy")
        guard.reserve(MODEL, Usage(input=100_000, output=4_000)).__enter__()  # left open
    agentobs.reports.calls()  # replays the spool
    return sync_batches


def dump_database(postgres_url):
    if postgres_url:
        command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", postgres_url]
        dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return re.sub(r"^(--.*|\\.*|SET .*|SELECT pg_catalog.set_config.*|)\n", "", dump, flags=re.MULTILINE)
    with contextlib.closing(sqlite3.connect(Path.home() / DATA_PATH / "ledger.db")) as connection:
        return "".join(f"{statement}\n" for statement in connection.iterdump())


def record_release(output_directory, postgres_url):
    """Write the SQL dump for one database to `output_directory` and, for SQLite, the other files too."""
    home_directory = Path(tempfile.mkdtemp())
    executable_path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(HOME=str(home_directory), TZ="UTC", PATH=executable_path, AGENTOBS_DATABASE_URL=postgres_url)
    os.chdir(home_directory)
    time.tzset()
    with shift_clock(RECORDING_TIME), lock_outbox():
        link_server_ledger()
        write_settings()
        sync_batches = populate_ledger()
        dump = dump_database(postgres_url).replace(str(home_directory), HOME_PLACEHOLDER)
        dump = re.sub(r"'[^']* pid:\[\d+\]'", "'worker-1'", dump)  # the host of the open hold
        (output_directory / ("postgres.sql" if postgres_url else "sqlite.sql")).write_text(dump)
        if postgres_url:
            return
        patterns = ".claude/**/*.*", ".config/agentobs/*.*", f"{DATA_PATH}/outbox/*.waiting"
        paths = sorted(path for pattern in patterns for path in home_directory.glob(pattern))
        contents_by_path = {str(path.relative_to(home_directory)): path.read_text() for path in paths}
        for path in write_spool(home_directory / "corrupt"):
            contents_by_path[f"{DATA_PATH}/{path.parent.name}/{path.name}"] = path.read_text()
    lines_by_path = {path: content.split("\n") for path, content in contents_by_path.items()}
    text = json.dumps(lines_by_path, indent=1).replace(str(home_directory), HOME_PLACEHOLDER)
    (output_directory / "files.json").write_text(text.replace(MEMBER_TOKEN, "MEMBER_TOKEN") + "\n")
    (output_directory / "sync_batches.json").write_text(json.dumps(sync_batches) + "\n")


def load_release_files():
    """Return the content of each recorded file by its path relative to the home directory."""
    lines_by_path = json.loads((RELEASE_DIRECTORY / "files.json").read_text().replace("MEMBER_TOKEN", MEMBER_TOKEN))
    return {path: "\n".join(lines).replace(HOME_PLACEHOLDER, str(Path.home())) for path, lines in lines_by_path.items()}


def restore_release():
    """Restore the recorded files into the home directory, and the ledger into the configured database."""
    postgres_url = os.environ.get("AGENTOBS_DATABASE_URL")
    spool_prefix = f"{DATA_PATH}/spool"
    if postgres_url:  # each PostgreSQL database has a spool directory named after its address
        address_digest = hashlib.sha256(postgres_url.rpartition("@")[2].encode()).hexdigest()[:12]
        spool_prefix = f"{DATA_PATH}/server-{address_digest}/spool"
    for relative_path, content in load_release_files().items():
        path = Path.home() / relative_path.replace(f"{DATA_PATH}/spool", spool_prefix)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    link_server_ledger()
    dump = (RELEASE_DIRECTORY / ("postgres.sql" if postgres_url else "sqlite.sql")).read_text()
    dump = dump.replace(HOME_PLACEHOLDER, str(Path.home()))
    if postgres_url:
        with psycopg.connect(postgres_url) as connection:
            connection.execute(dump)
    else:
        with contextlib.closing(sqlite3.connect(Path.home() / DATA_PATH / "ledger.db")) as connection:
            connection.executescript(f"PRAGMA journal_mode = WAL; {dump}")


if __name__ == "__main__":
    for database_url in ("", sys.argv[2]):
        if (child_pid := os.fork()) == 0:
            record_release(Path(sys.argv[1]).absolute(), database_url)
            os._exit(0)  # skips the cleanup that would settle the open hold
        if os.waitpid(child_pid, 0)[1]:
            sys.exit("recording failed")
