"""Small histories for every supported agent, and calls that exercise every way of reading the ledger."""

import io
import json
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import get_args

from agentobs import analysis, budget, evaluation, forecast, outcomes, reports, search
from agentobs.adapters.base import get_app_directory
from agentobs.reports import exporter

from support import claude, codex, copilot, droid, gemini, hermes, kimi, openclaw, opencode, pi, qwen
from support.transcripts import write_jsonl

START_TIME_MS = 1_790_000_000_000


def _write_file(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value))


def _write_claude_history(home_directory, text):
    patch = [{"oldStart": 1, "oldLines": 1, "newStart": 1, "newLines": 1, "lines": ["-a", f"+{text}"]}]
    records = [
        claude.make_prompt(text, gitBranch=text),
        claude.make_response("m1", content=claude.make_tool_use("toolu_1", command=f"pytest {text}"), at=1),
        claude.make_tool_result("toolu_1", f"1 failed in 0.1s {text}", error=True, at=2),
        claude.make_response(
            "m2", content=claude.make_tool_use("toolu_2", "Edit", file_path="a.py", new_string=text), at=3
        ),
        claude.make_tool_result("toolu_2", text, toolUseResult={"filePath": "a.py", "structuredPatch": patch}, at=4),
        claude.make_record("system", subtype="api_error", error={"message": text}, at=5),
        claude.make_response("m3", content=[{"type": "text", "text": text}], at=6),
        claude.make_record("ai-title", aiTitle=text, at=7),
    ]
    claude.append_transcript("s1", records)


def _write_codex_history(home_directory, text):
    rate_limit_window = {"used_percent": 12.5, "window_minutes": 300, "resets_at": START_TIME_MS // 1000}
    git = {"branch": text, "repository_url": text}
    rollout = (
        codex.Rollout(git=git)
        .add_turn(text)
        .add_tool_call(text)
        .add_usage(100, 50, 10)
        .add_token_count(rate_limits={"primary": rate_limit_window})
    )
    rollout.write_file()
    codex.Rollout(5, records=True).add_turn(text).add_tool_call(text).add_usage(100, 50, 10).write_file()


def _write_gemini_history(home_directory, text):
    call = gemini.make_tool_call(args={"command": text}, response={"output": text})
    gemini.Chat().add_prompt(text).add_reply(100, 50, 10, 5, calls=[call], text=text).write_file()
    gemini.Chat(5).add_prompt(text).add_reply(100, 50, 10, 5, calls=[call], text=text).write_document(summary=text)


def _write_pi_history(home_directory, text):
    usage = pi.make_usage(10, 5, cost={"total": 0.01})
    pi.Session().add_prompt(text).add_tool_call(usage, arguments={"command": text}).add_reply(usage).add_entry(
        "session_info", name=text
    ).write_file()


def _write_copilot_history(home_directory, text):
    user_message, call = (
        copilot.make_line(1, "user.message", content=text),
        copilot.make_tool_call(3, "c1", result={"content": text}),
    )
    lines = (
        copilot.make_start(0, "c"),
        user_message,
        copilot.make_usage_record(2, 1),
        call,
        copilot.make_reply(5, 1),
        copilot.make_shutdown(6, 2, 2),
    )
    copilot.append_log(home_directory / ".copilot", "c", *lines)
    copilot.insert_usage_row(home_directory / ".copilot", "c", 2, 1)


def _write_opencode_history(home_directory, text):
    root = home_directory / ".local/share/opencode"
    database_v2 = opencode.DatabaseV2(root)
    database_v2.add_session("ses_v2", 0)
    database_v2.add_message("ses_v2", "msg_1", 5, "user", {"text": text})
    reply = opencode.make_reply_v2(1, opencode.make_tool_content(7, "call_0", output=text))
    database_v2.add_message("ses_v2", "msg_2", 6, "assistant", reply)
    _write_opencode_session(opencode.Database(root), "a", text)
    _write_opencode_session(opencode.FileStorage(root), "b", text)


def _write_kilo_history(home_directory, text):
    _write_opencode_session(opencode.Database(home_directory / ".local/share/kilo", "kilo.db"), "a", text)


def _write_opencode_session(store, name, text):
    store.add_session(f"ses_{name}", 0, title=text)
    store.add_message(f"ses_{name}", f"msg_{name}1", opencode.make_user_message(1))
    store.add_part(f"ses_{name}", f"msg_{name}1", f"prt_{name}1", {"type": "text", "text": text})
    store.add_message(f"ses_{name}", f"msg_{name}2", opencode.make_assistant_message(2, 1, cost=0.01))
    store.add_part(
        f"ses_{name}", f"msg_{name}2", f"prt_{name}2", opencode.make_tool_part(3, f"call_{name}", output=text)
    )


def _write_qwen_history(home_directory, text):
    chat = qwen.Chat().add_prompt(text).add_usage(1).add_tool_call("c0", arguments={"command": text}, output=text)
    chat.finish_run(3, request_count=2)


def _write_kimi_history(home_directory, text):
    log = kimi.WireLog().add_prompt(text).add_usage(1).add_tool_call("c0", arguments={"command": text}, output=text)
    log.finish_step().write_file(title=text)


def _write_droid_history(home_directory, text):
    session = droid.Session(title=text).add_prompt(text)
    session.add_tool_call("c0", arguments={"command": text}, content=text).write_files(1)


def _write_openclaw_history(home_directory, text):
    session = pi.Session().add_prompt(text).add_tool_call(pi.make_usage(1, 2), "exec", {"command": text})
    openclaw.Database().add_session(session)


def _write_hermes_history(home_directory, text):
    store = hermes.HermesDatabase(home_directory / ".hermes")
    store.add_session("h", 0)
    store.execute_sql("UPDATE sessions SET title = ?", text)
    store.add_message("h", 1, "user", text)
    store.add_tool_call("h", 2, "c1", {"output": text, "exit_code": 1}, command=text)
    store.add_usage("h", 3, 1)


def _write_cline_history(home_directory, text):
    usage_text = json.dumps({"tokensIn": 10, "tokensOut": 5, "cost": 0.01})
    messages = (
        ("task", text),
        ("api_req_started", usage_text),
        ("command", text),
        ("command_output", text),
        ("error", text),
    )
    rows = [
        {"ts": START_TIME_MS + index, "type": "say", "say": kind, "text": message_text}
        for index, (kind, message_text) in enumerate(messages)
    ]
    _write_file(get_app_directory("Code") / "User/globalStorage/saoudrizwan.claude-dev/tasks/17/ui_messages.json", rows)


def _write_vscode_history(home_directory, text):
    turn = {"requestId": "r", "timestamp": START_TIME_MS, "message": {"text": text}, "modelId": "copilot/gpt-4o"}
    turn |= {"response": [{"value": text}], "promptTokens": 10, "completionTokens": 5}
    chat = {"version": 3, "sessionId": "v", "creationDate": START_TIME_MS, "customTitle": text, "requests": [turn]}
    directory = get_app_directory("Code") / "User/workspaceStorage/9a/chatSessions"
    _write_file(directory / "v.json", chat)
    append_change = {"kind": 2, "k": ["requests"], "v": [turn | {"requestId": "r2"}]}
    write_jsonl(directory / "w.jsonl", [{"kind": 0, "v": chat | {"sessionId": "w"}}, append_change])


def _write_cursor_history(home_directory, text):
    tool = {"name": "run_terminal_cmd", "status": "completed", "rawArgs": json.dumps({"command": text}), "result": text}
    headers = [{"bubbleId": "0"}, {"bubbleId": "1"}]
    rows = {
        "composerData:k": {"createdAt": START_TIME_MS, "name": text, "fullConversationHeadersOnly": headers},
        "bubbleId:k:0": {"type": 1, "text": text, "requestId": "g"},
        "bubbleId:k:1": {"type": 2, "toolFormerData": tool, "tokenCount": {"inputTokens": 10, "outputTokens": 5}},
    }
    (directory := get_app_directory("Cursor") / "User/globalStorage").mkdir(parents=True)
    with closing(sqlite3.connect(directory / "state.vscdb")) as connection, connection:
        connection.execute("CREATE TABLE cursorDiskKV (key TEXT UNIQUE, value BLOB)")
        connection.executemany(
            "INSERT INTO cursorDiskKV VALUES (?, ?)", [(key, json.dumps(row)) for key, row in rows.items()]
        )


def _write_aider_history(home_directory, text):
    lines = "# aider chat started at 2026-03-01 23:00:00", "> Model: gpt-5 with diff edit format  ", f"#### {text}  "
    usage_text = "> Tokens: 9.0k sent, 40 received. Cost: $0.02 message, $0.02 session.  "
    _write_file(home_directory / "project/.aider.chat.history.md", "\n\n".join(["", *lines, text, usage_text, ""]))


HISTORY_WRITERS = (
    _write_claude_history,
    _write_codex_history,
    _write_gemini_history,
    _write_pi_history,
    _write_copilot_history,
    _write_opencode_history,
    _write_hermes_history,
    _write_cline_history,
    _write_vscode_history,
    _write_cursor_history,
    _write_aider_history,
    _write_qwen_history,
    _write_kimi_history,
    _write_kilo_history,
    _write_droid_history,
    _write_openclaw_history,
)


def write_histories(text="fix the cart"):
    """Write a history for every agent and return the paths of the new files.

    `text` is used in every free-text field: prompts, inputs, outputs, errors, titles and branches.
    """
    existing_paths = set(Path.home().rglob("*"))
    for write_history in HISTORY_WRITERS:
        write_history(Path.home(), text)
    return sorted(path for path in set(Path.home().rglob("*")) - existing_paths if path.is_file())


def _inspect_session(session_key):
    inspection = analysis.inspect(session_key, sync=False)
    steps = inspection.timeline(limit=None).items
    readers = inspection.turns, inspection.costs, inspection.requests, inspection.growth
    results = [
        inspection.header,
        inspection.health(),
        *(reader() for reader in (*readers, inspection.optimizer, inspection.edits)),
    ]
    return results + [reader(step.id) for step in steps for reader in (inspection.step, inspection.raw)]


def iter_ledger_readers():
    """Yield callables that together read all data in the ledger and the transcripts."""
    for name in ("stats", "digest", "sessions", "projects", "tools", "calls", "blocks", "audit", "hints", "usage"):
        yield partial(getattr(reports, name), sync=False)
    for group_by in ("week", "month", "model", "project"):
        yield partial(reports.usage, by=group_by, sync=False)
    yield from (budget.check, forecast, search.update_index, partial(search.find, "the"))
    yield from (partial(reader, sync=False) for reader in (outcomes.report, evaluation.insights, reports.replay))
    for table in get_args(exporter.Table):
        yield partial(reports.export, io.StringIO(), table, sync=False)
    for session in reports.sessions(limit=None, sync=False).sessions:
        yield partial(_inspect_session, session.key)
