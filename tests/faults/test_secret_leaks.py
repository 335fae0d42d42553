"""End-to-end test that injects secrets into every text field, runs every feature, and scans all output."""

import asyncio
import contextlib
import json
import sqlite3
from datetime import UTC, datetime
from typing import get_args

import pytest
lazy from opentelemetry.sdk.trace import TracerProvider, export
lazy from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentobs import Budget, Denied, Guard, Usage, alerts, budget, evaluation, onboarding, reports, team
from agentobs._util import paths
from agentobs._util.config import write_json
from agentobs._util.http import HttpResponse
from agentobs.alerts import config, worker
from agentobs.alerts.outbox import Outbox
from agentobs.reports import exporter
from agentobs.store.location import Location
from agentobs.team.client import push
lazy from agentobs import mcp_server
lazy from agentobs.integrations import otel

from support import all_agents, claude, coding_sessions, hooks, web
from support.team import build_event, encode_batch
from support.transcripts import write_jsonl

pytest.importorskip("opentelemetry.sdk")
mcp = pytest.importorskip("mcp")

SECRET_MARKER = "Zq7Xw4Kp"  # Part of every secret, after the name of the field that it was injected into.
MODEL = "claude-opus-4-6"
PULL_REQUEST_URL = "https://github.com/acme/shop/pull/7"


def build_secret_token(source_name):
    return f"ghp_{source_name}{SECRET_MARKER}".ljust(40, "9")


def build_secret_text(source_name):
    secret = f"{source_name}{SECRET_MARKER}"
    return (
        f"cart {build_secret_token(source_name)} DB_PASSWORD={secret}1 https://bot:{secret}2@git.example/acme/shop.git"
    )


def find_leaks(data):
    """Return the bytes that precede each secret marker in `data`, in lowercase like the search index."""
    *prefixes, _ = data.lower().split(SECRET_MARKER.lower().encode())
    return {prefix[-30:] for prefix in prefixes}


def write_agent_histories(home_directory):
    all_agents.write_histories(build_secret_text("history"))
    coding_sessions.create_repository(
        home_directory / "project", f"https://bot:remote{SECRET_MARKER}@github.com/acme/shop.git"
    )
    coding_sessions.run_git(home_directory / "project", "checkout", "-b", build_secret_token("branch"))
    (home_directory / "project" / build_secret_token("file")).write_text(build_secret_text("content"))
    failed_call = (
        f"make {build_secret_text('command')}",
        f"Error: permission denied for {build_secret_text('error')}",
        True,
    )
    common_fields = {
        "cwd": str(home_directory / "project"),
        "gitBranch": build_secret_token("branch"),
        "start_time": datetime.now(UTC),
    }
    commit_call = (
        f"git commit -am '{build_secret_text('commit')}'",
        f"[{build_secret_token('branch')} 1a2b3c4] {build_secret_text('commit')}",
        False,
    )
    test_call = f"pytest {build_secret_token('test')}", *coding_sessions.PASSING_TEST_CALL[1:]
    pull_request_call = f"gh pr create --title '{build_secret_text('pull')}'", PULL_REQUEST_URL, False
    for name in (hooks.SESSION_ID, "second", "third"):
        coding_sessions.write_coding_session(
            name, failed_call, coding_sessions.EDIT_CALL, test_call, commit_call, pull_request_call, **common_fields
        )
    secret_name_response = claude.make_response(
        "m9",
        content=claude.make_tool_use("t9", build_secret_token("tool")),
        model=build_secret_token("model"),
        cwd=build_secret_token("cwd"),
    )
    skill_response = claude.make_response(
        "m8", content=claude.make_tool_use("t8", "Skill", skill=build_secret_token("skill"))
    )
    claude.append_transcript("s1", [secret_name_response, skill_response])
    claude.append_transcript("s1", f'{{"broken": "{build_secret_text("torn")}\n'.encode())
    line = {
        "type": "tool_call",
        "session": build_secret_token("id"),
        "tool": "t",
        "input": build_secret_text("watch"),
        "error": build_secret_text("watch"),
    }
    write_jsonl(home_directory / "own.jsonl", [line])


def invoke_hooks():
    for agent in hooks.PRE_TOOL_EVENTS:
        for command in (
            f"echo {build_secret_text('hook')}",
            f"rm -rf / {build_secret_text('hook')}",
            f"git push --force {build_secret_text('hook')}",
        ):
            yield hooks.run_pre_tool_hook(agent, command)
    call = hooks.build_shell_payload(
        "claude",
        build_secret_text("hook"),
        tool_response=build_secret_text("hook"),
        error=build_secret_text("hook"),
        prompt=build_secret_text("hook"),
    )
    for event_name in ("UserPromptSubmit", "PostToolUse", "PostToolUseFailure", "Stop", "SessionEnd"):
        yield hooks.run_hook("claude", event_name, call)


def exercise_guard():
    labeled_budget = Budget(usd=1, period="daily", labels={"password": f"named{SECRET_MARKER}"})
    guard = Guard("bot", budgets=[Budget(usd=1, period="daily", per="customer"), labeled_budget])

    @guard.tool
    def run_shell(command, password):
        if command.startswith("fail"):
            raise RuntimeError(build_secret_text("exception"))
        return {"said": build_secret_text("result"), "api_key": f"result{SECRET_MARKER}"}

    with guard.run(customer=build_secret_token("label"), password=f"named{SECRET_MARKER}") as run:
        for command in ("echo", "fail", "rm -rf /", "git push --force"):
            with contextlib.suppress(Denied, RuntimeError):
                run_shell(f"{command} {build_secret_text('argument')}", f"argument{SECRET_MARKER}")
        run.call(build_secret_token("tool"), {})
        for command in ("rm -rf /", "git push --force"):
            with (
                pytest.raises(Denied),
                Guard(build_secret_token("guard")).attempt(build_secret_token("tool"), {"command": command}),
            ):
                pass
        guard.record(MODEL, Usage(output=10**6))
        assert [status.exceeded for status in guard.budgets()] == [True, True]
        with pytest.raises(Denied), guard.reserve(MODEL, Usage(output=1)):
            pass


def deliver_alerts():
    delivery_worker = worker.DeliveryWorker(Outbox.get_default(), config.get_config_path())
    while alerts.undelivered() and delivery_worker.poll_outbox():
        for thread in delivery_worker.threads_by_target.values():
            thread.join()


def build_github_response(path):
    if path.endswith("/shop"):
        return {"full_name": "acme/shop", "description": build_secret_text("repository")}
    time_fields = dict.fromkeys(("created_at", "updated_at"), datetime.now(UTC).isoformat())
    text_fields = {
        "title": build_secret_text("pull"),
        "body": build_secret_text("pull"),
        "head": {"ref": build_secret_token("branch")},
    }
    pull_request = {"html_url": PULL_REQUEST_URL, "state": "open", **time_fields, **text_fields}
    return (
        pull_request
        if path.endswith("/7")
        else [{"state": "APPROVED", "body": build_secret_text("pull")} if "reviews" in path else pull_request]
    )


async def call_mcp_tools():
    async with mcp.Client(mcp_server.create_server()) as client:
        results = [await client.call_tool("get_usage", {"project": build_secret_text("asked")})]
        for tool in (await client.list_tools()).tools:
            arguments = {"range": "all"} if "range" in tool.input_schema["properties"] else {}
            results.append(await client.call_tool(tool.name, arguments))
            assert not results[-1].is_error
    return [result.model_dump_json() for result in results]


@contextlib.contextmanager
def capture_spans():
    provider, span_exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(export.SimpleSpanProcessor(span_exporter))
    otel.instrument(provider, content=True)
    try:
        yield span_exporter
    finally:
        otel.uninstrument()


@pytest.mark.parametrize(
    "label", [{"api_key": "swordfish"}, {"customer": build_secret_text("label")}, {"customer": "long " * 200}]
)
def test_saved_budget_matches_redacted_label(label):
    budget.save(budget.save(Budget(usd=1, period="daily", action="block", labels=label)))
    guard = Guard("bot")
    with guard.run(**label):
        guard.record(MODEL, Usage(output=10**6))
        with pytest.raises(Denied):
            guard.check()
    with guard.run(**{name: f"{value}2" for name, value in label.items()}):
        guard.check()


def test_no_secret_is_written_or_sent(home_directory, run_cli, caplog, monkeypatch):
    monkeypatch.setattr("agentobs.alerts.publisher.MAX_BLOCK_ALERTS_PER_HOUR", 100)  # each hooked agent uses one
    bytes_by_sink, server_ledger = {}, Location(paths.get_data_directory() / "team")

    def record_output(sink_name, value):
        bytes_by_sink[sink_name] = bytes_by_sink.get(sink_name, b"") + (
            value if isinstance(value, bytes) else str(value).encode()
        )

    def handle_sync_request(service_name, url, headers, body, timeout):
        if body:
            record_output("sync", body)
            team.accept(body, "ann", ledger=server_ledger)
        return HttpResponse(200, {}, b'{"member": "ann"}')

    def record_files():
        for path in (*paths.get_data_directory().rglob("*"), *paths.get_config_directory().rglob("*")):
            with contextlib.suppress(IsADirectoryError, FileNotFoundError):
                record_output(
                    path.name if path.parent == paths.get_data_directory() else path.parent.name,
                    path.name.encode() + path.read_bytes(),
                )

    write_agent_histories(home_directory)
    verdicts = {
        "verdicts": [{"check": "task-completed", "answer": "pass", "steps": [1], "reason": build_secret_text("review")}]
    }
    model_response = {"type": "message", "model": MODEL, "content": [{"type": "text", "text": json.dumps(verdicts)}]}
    with (
        coding_sessions.serve_json(lambda _: (200, {}, model_response | {"usage": {"input_tokens": 1}})) as listener,
        capture_spans() as span_exporter,
    ):
        alerts.add(f"{listener.url}/alerts", events=alerts.EVENTS)
        write_json(evaluation.path(), {"api": "anthropic", "model": MODEL, "url": listener.url})
        monkeypatch.setattr(worker, "_spawn_worker", lambda *args: None)  # It sends only one alert per second.
        monkeypatch.setattr(worker, "_SEND_INTERVAL_SECONDS", 0)
        onboarding.init(hooks=False)
        record_output("hook replies", list(invoke_hooks()))
        exercise_guard()
        record_files()
        with contextlib.closing(sqlite3.connect(Location.get_default().database_path)) as locking_connection:
            locking_connection.execute("BEGIN IMMEDIATE")
            hooks.run_hook(
                "claude",
                "PostToolUse",
                hooks.build_shell_payload("claude", build_secret_text("spooled"), tool_response=build_secret_text("x")),
            )
            record_files()
        record_output("review", evaluation.evaluate(f"claude:{hooks.SESSION_ID}"))
        deliver_alerts()
        for request in listener.requests:
            record_output(request.path, request.body)
        record_output("spans", [span.to_json() for span in span_exporter.get_finished_spans()])
    record_output(
        "commands",
        run_cli("watch", home_directory / "own.jsonl", "--no-follow").output
        + run_cli("run", "true", build_secret_text("run")).output,
    )
    api_events = (
        build_event("prompt", id="p", text=build_secret_text("api")),
        build_event("session_start", repository=build_secret_text("api"), branch=build_secret_token("api")),
    )
    team.receive(encode_batch(*api_events))
    with coding_sessions.serve_json(
        lambda request: (200, {"ETag": "1"}, build_github_response(request.path))
    ) as github_server:
        monkeypatch.setenv("GITHUB_API_URL", github_server.url)
        monkeypatch.setenv("GITHUB_TOKEN", build_secret_token("ours"))
        record_output("prs", run_cli("prs", "sync", "--all").output + run_cli("prs", "--all", "--json").output)
        record_output("github", [request.path for request in github_server.requests])
    record_output("mcp", asyncio.run(call_mcp_tools()))
    for reader in all_agents.iter_ledger_readers():
        record_output("reports", reader())
    for table in get_args(exporter.Table):
        record_output("exports", list(reports.export_rows(table)))
    for command in ("agents:verify", "approvals --json", "search cart --json", "budget --json", "doctor --json"):
        record_output("commands", run_cli(*command.split(), code=int(command.startswith("doctor"))).output)
    monkeypatch.setattr(push, "send_request", handle_sync_request)
    team.sync(team.Link.of("https://team.example", team.add_member("ann", ledger=server_ledger), get_args(team.Share)))
    with web.create_client() as client:
        for page in web.PAGE_PATHS:
            record_output("pages", client.get(page).content)
    record_output("log", caplog.text)
    record_files()

    leaks = {sink_name: leaks for sink_name, data in bytes_by_sink.items() if (leaks := find_leaks(data))}
    assert not leaks, str(leaks)
    outbound_sinks = "sync", "spans", "exports", "pages", "prs", "mcp", "/v1/messages", "/alerts"
    for sink_name in ("ledger.db-wal", "spool", "team", *outbound_sinks):
        assert b"REDACTED" in bytes_by_sink[sink_name], sink_name  # The injected secrets did reach this sink.
    redacted_alert_kinds = {
        request.body["kind"] for request in listener.requests if "REDACTED" in request.body.get("title", "")
    }
    assert redacted_alert_kinds >= {"budget_exceeded", "call_blocked", "approval_requested"}
