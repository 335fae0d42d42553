import json
import shutil
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentobs import ingest
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location

from support.ledger import dump_ledger, query_column, query_rows

TOOL_CALL_EVENT = {"type": "tool_call", "tool": "search", "tokens_in": 10, "tokens_out": 2, "model": "m"}
SESSION_EVENTS = [
    {"event": "session-start", "sessionId": "s", "agentName": "scout", "cwd": "/srv", "ts": "2026-03-01 10:00"},
    {"eventType": "tool_start", "toolName": "read", "arguments": {"path": "é.py"}, "model": "m", "ts": 1772359201},
    {"type": "tool_use", "name": "grep", "id": 7, "ts": 1772359202},
    {"type": "tool_result", "toolCallId": 7, "error": "No match", "ts": 1772359203},
    {"type": "tool_end", "result": "x = 1", "prompt_tokens": "5", "completion_tokens": 1, "ts": 1772359204},
    TOOL_CALL_EVENT | {"ts": 1772359205},
    TOOL_CALL_EVENT | {"ts": 1772359205},
    {"type": "heartbeat"},
    {"type": "end", "exitCode": 3, "ts": 1772359206},
]


def encode_lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def append_bytes(path, data):
    with path.open("ab") as file:
        file.write(data)


def test_event_file_and_its_copy_are_imported_once(home_directory, run_cli):
    (home_directory / "a.jsonl").write_bytes(
        b"\xef\xbb\xbf" + encode_lines(*SESSION_EVENTS).replace(b"\n", b"\r\n\r\n")
    )
    assert "1 session, 3 requests, 4 tool calls" in run_cli("watch", home_directory / "a.jsonl", "--no-follow").stdout
    shutil.copy(home_directory / "a.jsonl", home_directory / "copy.jsonl")
    for name in ("a.jsonl", "copy.jsonl"):
        assert "Nothing new" in run_cli("watch", home_directory / name, "--no-follow", "--agent", "other").stdout
    assert query_rows("SELECT key, cwd, exit_code, last_at - first_at FROM sessions") == [("scout:s", "/srv", 3, 6000)]
    assert query_rows("SELECT name, status FROM tool_calls ORDER BY at") == [
        ("read", "success"),
        ("grep", "error"),
        *[("search", "success")] * 2,
    ]
    assert query_rows("SELECT sum(input), sum(output), min(model) FROM requests") == [(25, 5, "m")]


@settings(max_examples=20)
@given(st.sets(st.integers(0, len(encode_lines(*SESSION_EVENTS))), max_size=4))
def test_incremental_import_equals_single_import(tmp_path_factory, split_offsets):
    data, results = encode_lines(*SESSION_EVENTS), []
    path = tmp_path_factory.mktemp("log") / "a.jsonl"
    for end_offsets in ([*sorted(split_offsets), len(data)], [len(data)]):
        ledger = Location(tmp_path_factory.mktemp("ledger"))
        for end_offset in end_offsets:
            path.write_bytes(data[:end_offset])
            assert ingest.import_events(path, ledger=ledger).bad_records == 0
        results.append(dump_ledger(ledger))
        open_ledger(ledger).close()
    assert results[0] == results[1]


@pytest.mark.parametrize("rotate_file", [shutil.move, shutil.copy])
def test_import_reads_tail_of_rotated_file(home_directory, rotate_file):
    path = home_directory / "a.jsonl"
    path.write_bytes(encode_lines({"type": "start"}, TOOL_CALL_EVENT))
    ingest.import_events(path)
    append_bytes(path, encode_lines(TOOL_CALL_EVENT))
    rotate_file(path, home_directory / "a.jsonl.1")
    path.write_bytes(encode_lines(TOOL_CALL_EVENT, TOOL_CALL_EVENT, TOOL_CALL_EVENT))
    ingest.import_events(path)
    assert query_rows("SELECT count(*), count(DISTINCT session) FROM requests") == [(5, 1)]


def test_trimmed_file_imports_only_new_events(home_directory):
    path, calls = home_directory / "a.jsonl", [TOOL_CALL_EVENT | {"ts": 1772359200 + second} for second in range(4)]
    path.write_bytes(encode_lines(*calls[:3]))
    ingest.import_events(path)
    path.write_bytes(encode_lines(*calls[2:]))
    assert ingest.import_events(path).requests == 1


def test_watch_reports_missing_file_and_invalid_lines(home_directory, run_cli):
    path = home_directory / "a.jsonl"
    assert "No such file" in run_cli("watch", path, "--no-follow", code=1).stderr
    path.write_bytes(encode_lines({"kind": "odd"}))
    assert "none understood" in run_cli("watch", path, "--no-follow").stderr
    append_bytes(
        path, b"oops\n" + encode_lines(TOOL_CALL_EVENT | {"ts": "03/01/2026"}, TOOL_CALL_EVENT | {"tokens_in": -1})
    )
    warnings = run_cli("watch", path, "--no-follow").stderr
    assert all(f"line {line_number}:" in warnings for line_number in (2, 3, 4))
    assert query_column("SELECT input || quality FROM requests ORDER BY 1") == ["0floor", "10exact"]
    assert query_column("SELECT count(*) FROM tool_calls") == [2]


def test_follow_events_waits_for_file_and_honors_stop(home_directory):
    stop_event = threading.Event()
    imports = ingest.follow_events(home_directory / "a.jsonl", interval=0.01, stop=stop_event)
    assert next(imports).files_found == 0
    append_bytes(home_directory / "a.jsonl", encode_lines(TOOL_CALL_EVENT))
    assert next(imports).requests == 1
    stop_event.set()
    assert list(imports) == []


def test_follow_reports_each_problem_once(home_directory, monkeypatch):
    monkeypatch.setenv("AGENTOBS_HOME", str(home_directory))
    source = {"id": "bot", "roots": ["a.jsonl"], "fields": {"inputTokens": ["tokens_in"]}}
    (home_directory / "sources.json").write_text(json.dumps({"sources": [source, {}]}))
    imports = ingest.follow(interval=0.01)
    assert next(imports).problems[0].place == "sources[1]"
    append_bytes(home_directory / "a.jsonl", encode_lines(TOOL_CALL_EVENT))
    second_result = next(imports)
    assert (second_result.usage.input, second_result.problems) == (10, ())


def test_import_watch_exits_cleanly_on_keyboard_interrupt(run_cli, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Event, "wait", raise_interrupt)
    assert "Watching" in run_cli("import", "--watch").stdout
    assert "cannot be combined" in run_cli("import", "--watch", "--dry-run", code=2).stderr


def test_watch_keeps_valid_counts_of_request_with_invalid_count(home_directory, run_cli):
    (path := home_directory / "a.jsonl").write_bytes(encode_lines(TOOL_CALL_EVENT | {"tokens_out": "n/a"}))
    assert "counted without it" in " ".join(run_cli("watch", path, "--no-follow").stderr.split())
    assert query_rows("SELECT input, output, quality FROM requests") == [(10, 0, "floor")]
