import json

import pytest

from agentobs import adapters, ingest, reports
from agentobs.adapters.base import get_app_directory

from support.ledger import import_token_totals, query_column, query_rows

START_MS = 1_770_000_000_000


@pytest.fixture
def chats_directory():
    path = get_app_directory("Code") / "User/workspaceStorage/9a/chatSessions"
    path.mkdir(parents=True)
    (path.parent / "workspace.json").write_text('{"folder": "vscode-remote://ssh-remote%2Bbox/srv/shop"}')
    return path


def make_turn(request_id="r1", **fields):
    request_fields = {
        "requestId": request_id,
        "timestamp": START_MS,
        "message": {"text": "Tidy up"},
        "modelId": "copilot/gpt-4o",
    }
    return request_fields | {"response": [{"value": "Tidied."}]} | fields


def make_chat(*turns):
    return {"version": 3, "sessionId": "s", "creationDate": START_MS, "customTitle": "Tidying", "requests": list(turns)}


def write_chat(directory, *turns):
    (directory / "s.json").write_text(json.dumps(make_chat(*turns)))
    return directory / "s.json"


def append_changes(directory, *changes):
    with (directory / "s.jsonl").open("a") as file:
        file.writelines(json.dumps(change) + "\n" for change in changes)


def make_invocation(call_id, name, **fields):
    part = {"kind": "toolInvocationSerialized", "toolCallId": call_id, "toolId": name, "isComplete": True}
    return part | {"isConfirmed": {"type": 1}} | fields


def make_rounds_result(*calls):
    tool_calls = [
        {"id": f"{call_id}__vscode-1", "name": name, "arguments": json.dumps({"of": call_id})}
        for call_id, name in calls
    ]
    return {"metadata": {"toolCallRounds": [{"toolCalls": tool_calls}]}}


@pytest.mark.parametrize(
    "token_fields",
    [
        {"promptTokens": 900, "completionTokens": 12},
        {"result": {"metadata": {"promptTokens": 900, "outputTokens": 12}}},
        {"result": {"usage": {"promptTokens": 900, "completionTokens": 12}}},
    ],
)
def test_token_fields_yield_floor_usage_at_model_price(chats_directory, token_fields):
    write_chat(chats_directory, make_turn(**token_fields))
    assert import_token_totals() == (900, 12, 0, 0)
    usage_total = reports.usage().total
    assert (usage_total.floor_requests, float(usage_total.cost_usd)) == (1, pytest.approx(900 * 2.5e-6 + 12 * 10e-6))
    assert query_rows("SELECT cwd, title FROM sessions") == [("/srv/shop", "Tidying")]


def test_missing_counts_are_unrecorded_and_dotted_model_ids_priced(chats_directory):
    write_chat(chats_directory, make_turn())
    assert import_token_totals() == (None,) * 4
    write_chat(
        chats_directory,
        make_turn(modelId="copilot/auto", promptTokens=9, result={"metadata": {"resolvedModel": "claude-haiku-4.5"}}),
    )
    usage_total = reports.usage().total
    assert (usage_total.requests, usage_total.unpriced_models, usage_total.cost_usd > 0) == (1, (), True)


def test_compacted_change_log_does_not_double_count(chats_directory):
    result = make_rounds_result(("c1", "read_file")) | {"usage": {"promptTokens": 50, "completionTokens": 5}}
    write_chat(chats_directory, make_turn())
    for change in (
        {"kind": 0, "v": make_chat()},
        {"kind": 2, "k": ["requests"], "v": [make_turn()]},
        {
            "kind": 2,
            "k": ["requests", 0, "response"],
            "v": [make_invocation("c1", "copilot_readFile", isConfirmed=None)],
        },
        {"kind": 2, "k": ["requests", 0, "response"], "i": 1, "v": [make_invocation("c1", "copilot_readFile")]},
        {"kind": 1, "k": ["requests", 0, "result"], "v": result},
        {"kind": 3, "k": ["customTitle"]},
    ):
        append_changes(chats_directory, change)
        assert ingest.import_history().problems == ()
    (chats_directory / "s.jsonl").unlink()
    append_changes(
        chats_directory,
        {"kind": 0, "v": make_chat(make_turn(result=result, response=[make_invocation("c1", "copilot_readFile")]))},
    )
    assert import_token_totals() == (50, 5, 0, 0)
    assert query_column("SELECT status FROM tool_calls") == ["success"]


@pytest.mark.parametrize("call_ids", [("c1", "c2"), ("unrelated-1", "unrelated-2")])
def test_calls_in_response_and_rounds_are_deduplicated(chats_directory, call_ids):
    response = [
        make_invocation(call_ids[0], "copilot_readFile"),
        make_invocation(call_ids[1], "copilot_findTextInFiles"),
    ]
    write_chat(
        chats_directory,
        make_turn(
            response=response, result=make_rounds_result(("c0", "think"), ("c1", "read_file"), ("c2", "grep_search"))
        ),
    )
    ingest.import_history()
    assert dict(query_rows("SELECT name, input FROM tool_calls")) == {
        "think": '{"of":"c0"}',
        "copilot_readFile": '{"of":"c1"}',
        "copilot_findTextInFiles": '{"of":"c2"}',
    }


def test_tool_statuses_failures_and_interruptions_are_parsed(chats_directory):
    shell_data = {"commandLine": {"original": "make"}, "terminalCommandState": {"exitCode": 2}}
    response = [
        make_invocation("1", "a", toolSpecificData=shell_data),
        make_invocation("2", "b", isConfirmed={"type": 0}),
        make_invocation("3", "c", resultDetails={"isError": True}),
        make_invocation("4", "d", isConfirmed=None),
        make_invocation("5", "e", subAgentInvocationId="4"),
    ]
    canceled_result, failed_result = {"errorDetails": {"code": "canceled"}}, {"errorDetails": {"message": "Quota"}}
    write_chat(
        chats_directory,
        make_turn(response=response),
        make_turn("r2", result=canceled_result),
        make_turn("r3", result=failed_result, response=[]),
    )
    assert ingest.import_history().requests == 2
    assert query_column("SELECT status FROM tool_calls ORDER BY name") == [
        "error",
        "declined",
        "error",
        "pending",
        "success",
    ]
    assert query_rows("SELECT input, thread FROM tool_calls WHERE name IN ('a', 'e') ORDER BY name") == [
        ('{"command":"make"}', ""),
        ("", "4"),
    ]
    assert query_rows("SELECT kind, text FROM notes WHERE kind != 'prompt' ORDER BY 1") == [
        ("failure", "Quota"),
        ("interruption", ""),
    ]


def test_detailed_read_yields_all_event_types(chats_directory):
    response = [
        {"kind": "thinking", "value": "Hm"},
        {"value": "See "},
        {"kind": "inlineReference", "inlineReference": {"path": "/srv/a.py"}},
        {"kind": "textEditGroup", "uri": {"path": "/srv/a.py"}, "edits": [[{"text": "x = 1"}]]},
        {"kind": "hologram", "value": 4},
    ]
    metadata = {"renderedGlobalContext": [{"text": "Linux"}], "summary": {"text": "So far"}}
    path = write_chat(chats_directory, make_turn(response=response, result={"metadata": metadata}))
    events_by_type = {type(event).__name__: event for event in adapters.get("vscode").events(path)}
    texts = [
        events_by_type[event_class].text.text()
        for event_class in ("Prompt", "Context", "Reasoning", "Reply", "Compaction")
    ]
    assert texts == ["Tidy up", "Linux", "Hm", "See `a.py`", "So far"]
    assert (events_by_type["FileEdit"].diff.text(), events_by_type["Other"].type) == ("+x = 1", "hologram")


def test_invalid_records_are_skipped_and_incomplete_line_deferred(chats_directory):
    append_changes(
        chats_directory, {"kind": 0, "v": make_chat(make_turn(promptTokens=-4), make_turn("r2", promptTokens=7))}
    )
    append_changes(chats_directory, {"kind": 1, "k": ["requests", 9, "result"], "v": {}})
    with (chats_directory / "s.jsonl").open("a") as file:
        file.write('{"kind": 1, "k": ["requ')
    import_result = ingest.import_history()
    assert ([import_error.place for import_error in import_result.problems], import_result.usage.input) == (
        ["line 2", "request 1"],
        7,
    )


@pytest.mark.parametrize(("content", "is_reported"), [(make_chat(), False), ({"turns": [1]}, True)])
def test_empty_chat_is_ignored_and_unknown_format_reported(chats_directory, content, is_reported):
    (chats_directory / "s.json").write_text(json.dumps(content))
    import_result = ingest.import_history()
    assert (import_result.sessions, bool(import_result.problems), ingest.verify(["vscode"]).ok) == (
        0,
        is_reported,
        not is_reported,
    )


def test_portable_install_reads_empty_window_chats(home_directory, monkeypatch):
    monkeypatch.setenv("VSCODE_PORTABLE", str(home_directory / "stick"))
    directory = home_directory / "stick/user-data/User/globalStorage/emptyWindowChatSessions"
    directory.mkdir(parents=True)
    write_chat(directory, make_turn(promptTokens=3))
    assert import_token_totals() == (3, 0, 0, 0)
