import json
import os
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentobs import adapters, ingest, reports
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location

from support.ledger import import_token_totals, query_column, query_rows

START_MS = 1_780_000_000_000
EXTENSION_DIRECTORY = ".config/Code/User/globalStorage/saoudrizwan.claude-dev"


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def write_task(root, *rows):
    return write_json(root / "tasks/17/ui_messages.json", list(rows))


def make_row(offset_ms, message_kind, text="", **fields):
    return {
        "ts": START_MS + offset_ms,
        "type": "say",
        "say": message_kind,
        "text": text if isinstance(text, str) else json.dumps(text),
    } | fields


def make_usage_row(offset_ms, input_tokens, message_kind="api_req_started", **fields):
    token_counts = {
        "tokensIn": input_tokens,
        "tokensOut": 2 * input_tokens,
        "cacheReads": 3 * input_tokens,
        "cacheWrites": 4 * input_tokens,
    }
    return make_row(offset_ms, message_kind, token_counts | {"cost": input_tokens / 100} | fields)


def test_task_totals_include_deleted_and_subagent_usage(home_directory):
    rows = (
        make_row(0, "task", "Fix it"),
        make_usage_row(1, 1),
        make_usage_row(2, 10, "deleted_api_reqs"),
        make_usage_row(3, 100, "subagent_usage"),
    )
    write_task(home_directory / EXTENSION_DIRECTORY, *rows, make_row(4, "api_req_started", {"request": "..."}))
    history = [{"id": "17", "modelId": "cline-pass/odd", "cwdOnTaskInitialization": "/srv/shop"}]
    write_json(home_directory / EXTENSION_DIRECTORY / "state/taskHistory.json", history)
    assert import_token_totals() == (111, 222, 333, 444)
    usage_total = reports.usage().total
    assert (usage_total.cost_usd, usage_total.unrecorded_requests) == (Decimal("1.11"), 1)
    assert query_rows("SELECT DISTINCT cwd, model FROM sessions, requests") == [("/srv/shop", "cline-pass/odd")]


def test_zero_reported_cost_is_treated_as_unknown(home_directory):
    write_task(
        home_directory / EXTENSION_DIRECTORY, make_usage_row(1, 1, cost=0) | {"modelInfo": {"modelId": "nobody/knows"}}
    )
    assert reports.usage().total.cost_usd is None


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(-4, 9), st.booleans()), max_size=8))
def test_checkpoint_restore_does_not_double_count(tmp_path_factory, steps):
    directory = tmp_path_factory.mktemp("cline")
    ledger, rows, expected_total = Location(directory), [], 0
    for offset_ms, (row_count, should_import) in enumerate([(1, False), *steps, (1, True)]):
        if row_count > 0:
            rows.append(make_usage_row(offset_ms, row_count))
            expected_total += row_count
        elif row_count:
            rows[row_count:] = [
                make_usage_row(
                    offset_ms, sum(json.loads(row["text"])["tokensIn"] for row in rows[row_count:]), "deleted_api_reqs"
                )
            ]
        path = write_task(directory, *rows)
        os.utime(path, (offset_ms, offset_ms))
        if should_import:
            ingest.import_files(adapters.builtin("cline"), [str(path)], ledger=ledger)
    assert query_rows("SELECT sum(input), sum(reported_nanousd) FROM requests", location=ledger) == [
        (expected_total, expected_total * 10**7)
    ]
    open_ledger(ledger).close()


def test_duplicate_task_is_read_from_newest_root(home_directory):
    os.utime(write_task(home_directory / EXTENSION_DIRECTORY, make_usage_row(1, 1), make_usage_row(2, 5)), (1, 1))
    write_task(home_directory / ".cline/data", make_usage_row(1, 1), make_usage_row(3, 5, "deleted_api_reqs"))
    assert import_token_totals()[0] == 6


def test_detailed_task_read_yields_all_event_types(home_directory):
    path = write_task(
        home_directory / EXTENSION_DIRECTORY,
        make_row(0, "task", "Fix it"),
        make_row(1, "reasoning", "Hm"),
        make_row(2, "tool", {"tool": "newFileCreated", "path": "a.py", "content": "x"}),
        make_usage_row(3, 1, request="[write_to_file for 'a.py'] Result:\n\nSaved<environment_details>tabs"),
        {"ts": START_MS + 4, "type": "ask", "ask": "command", "text": "make cleanREQ_APP"},
        make_usage_row(5, 1, request="[execute_command for 'make clean'] Result:\nThe user denied this operation."),
        make_row(6, "tool", {"tool": "editedExistingFile", "path": "a.py"}),
        make_row(7, "diff_error", "a.py"),
        make_usage_row(8, 1, cancelReason="user_cancelled"),
        make_row(9, "tool", {"tool": "readFile", "path": ".env"}),
        make_row(10, "clineignore_error", ".env"),
        make_usage_row(11, 1, cancelReason="streaming_failed", streamingFailedMessage="Overloaded"),
        make_row(12, "compaction", {"status": "completed"}),
        make_row(13, "completion_result", "Fixed."),
        make_row(14, "use_mcp_server", {"serverName": "db", "toolName": "query"}),
        make_row(15, "novelty"),
        "junk",
    )
    assert ingest.import_history().bad_records == 1
    assert query_rows("SELECT name, status FROM tool_calls ORDER BY at") == [
        ("write_to_file", "success"),
        ("execute_command", "declined"),
        ("replace_in_file", "error"),
        ("read_file", "blocked"),
        ("mcp__db__query", "pending"),
    ]
    assert query_column("SELECT kind FROM notes ORDER BY at") == ["prompt", "interruption", "failure", "compaction"]
    events_by_type = {type(event).__name__: event for event in adapters.get("cline").events(path)}
    assert [events_by_type[message_kind].text.text() for message_kind in ("Reasoning", "Reply")] == ["Hm", "Fixed."]
    assert (events_by_type["FileEdit"].action, events_by_type["Context"].label, events_by_type["Other"].type) == (
        "create",
        "environment",
        "novelty",
    )


def write_session(root, name, agent="lead", input_tokens=1000):
    metrics = {
        "inputTokens": input_tokens,
        "outputTokens": 9,
        "cacheReadTokens": 600,
        "cacheWriteTokens": 100,
        "cost": 0.25,
    }
    call = {"type": "tool_use", "id": "t1", "name": "run_commands", "input": {}}
    messages = [
        {"id": "u", "role": "user", "content": [{"type": "text", "text": '<user_input mode="act">Go</user_input>'}]},
        {"id": f"{name}1", "role": "assistant", "ts": START_MS, "modelInfo": {"id": "m"}, "content": [call]},
        {"id": "r", "role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "is_error": True}]},
        {"id": f"{name}2", "role": "assistant", "ts": START_MS + 1, "metrics": metrics, "content": []},
    ]
    write_json(root / name / f"{name}.messages.json", {"agent": agent, "sessionId": name, "messages": messages})
    manifest = {"cwd": "/srv/shop", "metadata": {"title": "Going", "aggregateUsage": {"inputTokens": 10**6}}}
    write_json(root / name / f"{name}.json", manifest)


@pytest.mark.parametrize(
    ("variable", "subpath"),
    [("CLINE_SESSION_DATA_DIR", ""), ("CLINE_DATA_DIR", "sessions"), ("CLINE_DIR", "data/sessions")],
)
def test_session_input_excludes_cache_and_includes_subagents(home_directory, monkeypatch, variable, subpath):
    monkeypatch.setenv(variable, str(home_directory / "moved"))
    write_session(home_directory / "moved" / subpath, "s")
    write_session(home_directory / "moved" / subpath, "s__helper", "subagent", input_tokens=5)
    assert import_token_totals() == (300, 18, 1200, 200)
    assert reports.usage().total.cost_usd == Decimal("0.5")
    assert query_rows("SELECT key, cwd, title FROM sessions") == [("cline:s", "/srv/shop", "Going")]
    assert query_rows("SELECT thread, quality, requests, band FROM requests ORDER BY 1") == [
        ("", "exact", 2, -1),
        ("s__helper", "floor", 2, -1),
    ]
    assert (query_column("SELECT status FROM tool_calls"), set(query_column("SELECT text FROM notes"))) == (
        ["error"] * 2,
        {"Go"},
    )


@pytest.mark.parametrize(
    ("content", "expected_status"),
    [
        ([{"result": "a", "success": True}, {"error": "Exit 2", "success": False}], "error"),
        ('{"success": false}', "error"),
        ([{"result": '{"success": false}', "success": True}], "success"),
    ],
)
def test_failed_operation_fails_its_call(home_directory, content, expected_status):
    messages = [
        {"role": "assistant", "ts": START_MS, "content": [{"type": "tool_use", "id": "t1", "name": "run_commands"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": content}]},
    ]
    write_json(home_directory / ".cline/data/sessions/s/s.messages.json", {"messages": messages})
    import_token_totals()
    assert query_rows("SELECT status FROM tool_calls") == [(expected_status,)]
