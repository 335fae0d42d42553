import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentobs import events, ingest
from agentobs.adapters import jsonl
from agentobs.ingest import history, reader
from agentobs.store.location import Location

from support.claude import append_transcript, encode_lines, make_response
from support.ledger import dump_ledger, query_column

LARGE_TEXT = 'a "quoted" line, \\ and 😀\n' * 300_000
COMMON_FIELDS = {"uuid": "u", "sessionId": "s1", "timestamp": "2026-01-05T10:00:00Z"}


def build_message(role, content):
    return {"type": role, "message": {"content": content}, **COMMON_FIELDS}


def build_tool_result(content):
    return build_message("user", [{"type": "tool_result", "tool_use_id": "toolu_1", "content": content}])


@pytest.mark.parametrize(
    ("build_record", "select_clause"),
    [
        (lambda: build_message("user", LARGE_TEXT), "text FROM notes"),
        (lambda: build_message("user", [{"type": "text", "text": LARGE_TEXT}]), "text FROM notes"),
        (lambda: build_tool_result(LARGE_TEXT), "output FROM tool_calls"),
        (lambda: build_tool_result(LARGE_TEXT[:99]) | {"toolUseResult": LARGE_TEXT}, "output FROM tool_calls"),
        (lambda: build_tool_result([{"type": "text", "text": LARGE_TEXT}]), "output FROM tool_calls"),
        (
            lambda: build_message("assistant", [{"type": "tool_use", "name": "W", "input": {"a": LARGE_TEXT}}]),
            "input FROM tool_calls",
        ),
    ],
)
def test_large_line_peak_memory_is_below_twice_its_size(build_record, select_clause):
    append_transcript("small", [make_response("m1", session="small")])
    ingest.import_history(["claude"])
    size_bytes = (
        append_transcript("s1", json.dumps(build_record(), ensure_ascii=False, separators=(",", ":")).encode() + b"\n")
        .stat()
        .st_size
    )
    tracemalloc.start()
    try:
        ingest.import_history(["claude"])
        assert tracemalloc.get_traced_memory()[1] < 2 * size_bytes
    finally:
        tracemalloc.stop()
    assert "😀" in query_column(f"SELECT {select_clause}")[0][:40]


def test_large_image_size_is_placeholder_length():
    image = {"type": "image", "source": {"data": "A" * 2 * events.LARGE_JSON_BYTES}}
    append_transcript("s1", [build_tool_result([image])])
    ingest.import_history(["claude"])
    assert query_column("SELECT output_chars FROM tool_calls") == [len("[image]")]


@settings(max_examples=20)
@given(st.text('a"\\\né✓😀', min_size=1, max_size=5), st.booleans())
def test_json_truncation_preserves_structure_and_string_prefixes(fragment, ensure_ascii):
    value = {"long": fragment * 70_000, "short": [fragment, 1]}
    truncated_value = json.loads(events.truncate_long_strings(json.dumps(value, ensure_ascii=ensure_ascii).encode()))
    assert 5000 <= len(truncated_value["long"]) < 70_000
    assert value["long"].startswith(truncated_value["long"])
    assert truncated_value["short"] == value["short"]


@pytest.mark.parametrize("chunk_size", [1, 7, 700])
def test_import_is_independent_of_block_and_commit_sizes(home_directory, monkeypatch, chunk_size):
    for name in "abc":
        append_transcript(
            name,
            encode_lines([make_response(f"{name}{index}", session=name) for index in range(9)])
            + b"\n{torn\n"
            + encode_lines([build_tool_result("x")]),
        )
    reference_result = ingest.import_history(["claude"], ledger=Location(home_directory / "usual"))
    for module, name in (jsonl, "_BLOCK_BYTES"), (reader, "_EVENT_CHUNK_SIZE"), (history, "_ROWS_PER_COMMIT"):
        monkeypatch.setattr(module, name, chunk_size)
    assert ingest.import_history(["claude"]) == reference_result
    assert (reference_result.requests, reference_result.bad_records) == (27, 3)
    assert dump_ledger() == dump_ledger(Location(home_directory / "usual"))
