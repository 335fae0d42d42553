"""Tests of fields with an invalid type in files that contain a single JSON value."""

import json

import pytest

from agentobs import ingest
from agentobs.adapters import jsonl
from agentobs.adapters.base import get_app_directory

from support.gemini import Chat
from support.ledger import import_token_totals, query_column
from support.opencode import FileStorage, make_assistant_message
from support.transcripts import write_jsonl

START_MS = 1_770_000_000_000


def write_gemini_chat(home_directory, **invalid_fields):
    Chat().add_prompt().add_reply(7, 0, 14).write_document(**invalid_fields)


def write_cline_session(home_directory, **invalid_fields):
    message = {"id": "m", "role": "assistant", "ts": START_MS, "metrics": {"inputTokens": 7, "outputTokens": 14}}
    write_jsonl(
        home_directory / ".cline/data/sessions/s/s.messages.json",
        [{"sessionId": "s", "messages": [message]} | invalid_fields],
    )


def write_vscode_chat(home_directory, as_change_log=False, **invalid_fields):
    turn = {"requestId": "r", "timestamp": START_MS, "promptTokens": 7, "completionTokens": 14}
    chat = {"sessionId": "s", "requests": [turn]} | invalid_fields
    directory = get_app_directory("Code") / "User/workspaceStorage/9a/chatSessions"
    write_jsonl(
        directory / ("s.jsonl" if as_change_log else "s.json"), [{"kind": 0, "v": chat} if as_change_log else chat]
    )


def write_vscode_log(home_directory, **invalid_fields):
    write_vscode_chat(home_directory, as_change_log=True, **invalid_fields)


def write_opencode_message(home_directory, **invalid_fields):
    FileStorage(home_directory / ".local/share/opencode").add_message(
        "s", "m", make_assistant_message(0, 7) | invalid_fields
    )


@pytest.mark.parametrize(
    ("write_history", "invalid_fields", "field_paths"),
    [
        (write_gemini_chat, {"startTime": "last week", "summary": ["a"]}, ["$.startTime", "$.summary"]),
        (write_gemini_chat, {"sessionId": 5}, ["$.sessionId"]),
        (write_cline_session, {"agent": {"name": "lead"}}, ["$.agent"]),
        (write_vscode_chat, {"creationDate": "today"}, ["$.creationDate"]),
        (write_vscode_log, {"customTitle": 3}, ["$.customTitle"]),
        (
            write_opencode_message,
            {"time": {"created": START_MS, "completed": "soon"}, "path": 1},
            ["$.time.completed", "$.path"],
        ),
    ],
)
@pytest.mark.parametrize("exceeds_repair_limit", [False, True])
def test_invalid_optional_field_is_skipped(
    home_directory, monkeypatch, write_history, invalid_fields, field_paths, exceeds_repair_limit
):
    monkeypatch.setattr(jsonl, "MAX_REPAIR_BYTES", 10 if exceeds_repair_limit else 10**6)
    write_history(home_directory, **invalid_fields)
    assert [import_error.what for import_error in ingest.import_history().problems] == [
        f"an unexpected value at `{field_path}`, so the file is read without that field" for field_path in field_paths
    ]
    assert import_token_totals()[:2] == (7, 14)


@pytest.mark.parametrize(
    ("write_history", "invalid_fields", "field_path"),
    [
        (write_gemini_chat, {"messages": {}}, "$.messages"),
        (write_cline_session, {"messages": "none"}, "$.messages"),
        (write_vscode_chat, {"requests": 1}, "$.requests"),
        (write_opencode_message, {"tokens": {"input": "7", "output": 14}}, "$.tokens.input"),
        (write_opencode_message, {"time": {"created": "soon"}}, "$.time.created"),
    ],
)
def test_invalid_required_field_skips_file(home_directory, write_history, invalid_fields, field_path):
    write_history(home_directory, **invalid_fields)
    message = ingest.import_history().problems[0].what
    assert message == f"an unexpected value at `{field_path}`, so nothing in this file is counted"
    assert query_column("SELECT output FROM requests") == []


def test_invalid_manifest_field_preserves_model(home_directory):
    write_cline_session(home_directory)
    (home_directory / ".cline/data/sessions/s/s.json").write_text(json.dumps({"model": "gpt-5", "status": 0}))
    ingest.import_history()
    assert query_column("SELECT model FROM requests") == ["gpt-5"]
