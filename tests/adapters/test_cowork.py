import json

import pytest

from agentobs import adapters, ingest

from support.ledger import import_token_totals, query_rows


def append_responses(task_directory, name, *responses):
    path = task_directory / ".claude/projects/-sessions-calm" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    common_fields = {
        "type": "assistant",
        "sessionId": path.stem,
        "timestamp": "2026-06-01T10:00:00Z",
        "cwd": "/sessions/calm",
    }
    for response_id, output_tokens in responses:
        message = {
            "id": response_id,
            "model": "claude-haiku-4-5",
            "usage": {"input_tokens": 10, "output_tokens": output_tokens},
        }
        with path.open("a") as file:
            print(json.dumps(common_fields | {"requestId": f"req_{response_id}", "message": message}), file=file)
    return path


@pytest.mark.parametrize("app_data_path", [".config", "local/Packages/Claude_x1/LocalCache/Roaming"])
@pytest.mark.parametrize("subpath", ["", "agent"])
def test_task_is_one_session_with_user_selected_directory(home_directory, monkeypatch, app_data_path, subpath):
    monkeypatch.setenv("LOCALAPPDATA", str(home_directory / "local"))
    task_directory = (
        home_directory / app_data_path / "Claude/local-agent-mode-sessions/account/org" / subpath / "local_7"
    )
    first_path = append_responses(task_directory, "c1.jsonl", ("m1", 2), ("m1", 30))
    append_responses(task_directory, "c2.jsonl", ("m1", 30), ("m2", 5))
    append_responses(task_directory, "c2/subagents/agent-x.jsonl", ("m3", 1))
    (task_directory / "audit.jsonl").write_text(first_path.read_text().replace("m1", "m9"))
    metadata = {"title": "Receipts", "createdAt": 1_780_000_000_000, "userSelectedFolders": ["/home/u/tax"]}
    task_directory.with_suffix(".json").write_text(json.dumps(metadata))
    assert import_token_totals() == (30, 36, 0, 0)
    assert query_rows("SELECT key, cwd, title FROM sessions") == [("cowork:local_7", "/home/u/tax", "Receipts")]
    assert {event.thread for event in adapters.get("cowork").session_events("local_7")} == {"", "x"}

    task_directory.with_suffix(".json").write_text(json.dumps(metadata | {"title": "Tax"}))
    ingest.import_history()
    assert query_rows("SELECT title FROM sessions") == [("Tax",)]


def test_corrupt_task_file_keeps_usage_and_omits_sandbox_cwd(home_directory):
    task_directory = home_directory / ".config/Claude/local-agent-mode-sessions/account/org/local_7"
    append_responses(task_directory, "c1.jsonl", ("m1", 2))
    task_directory.with_suffix(".json").write_text("{")
    assert import_token_totals() == (10, 2, 0, 0)
    assert query_rows("SELECT cwd FROM sessions") == [(None,)]
