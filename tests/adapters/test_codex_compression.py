"""Tests of Zstandard-compressed Codex rollouts."""

import tracemalloc
from compression import zstd

import pytest

from agentobs import analysis, ingest, search
from agentobs.adapters import Cursor, jsonl
from agentobs.adapters.codex import Codex
from agentobs.ingest import reader

from support.codex import Rollout
from support.ledger import import_token_totals, query_column

CODEX = Codex()


def compress_rollout(path, keep_original=False):
    (compressed_path := path.with_suffix(".jsonl.zst")).write_bytes(zstd.compress(path.read_bytes()))
    if not keep_original:
        path.unlink()
    return compressed_path


def make_rollout(**options):
    return (
        Rollout(**options)
        .add_turn("Mend the zebra")
        .add_tool_call()
        .add_usage(100, 60, 5)
        .add_turn("More")
        .add_usage(10, 0, 1)
    )


@pytest.mark.parametrize("max_bytes", [None, 1, 700])
def test_compressed_rollout_yields_same_events(max_bytes):
    def summarize_events(events):
        return [(type(event), event.session, event.offset, event.key) for event in events]

    expected = summarize_events(CODEX.events(path := make_rollout().write_file()))
    compressed_path, cursor, parsed_events = str(compress_rollout(path)), Cursor(more=True), []
    while cursor.more:
        parsed_events += CODEX.read(compressed_path, cursor, limit=max_bytes)
    assert summarize_events(parsed_events) == expected


@pytest.mark.parametrize("has_turn_ids", [False, True])
def test_compression_after_import_does_not_double_count(monkeypatch, has_turn_ids):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 500)
    path = (rollout := make_rollout(has_turn_ids=has_turn_ids)).write_file()
    assert import_token_totals(CODEX) == (50, 6, 60, 0)
    compress_rollout(path, keep_original=True)
    assert list(CODEX.sources()) == [str(path.resolve())]
    compressed_path = compress_rollout(path)
    assert import_token_totals(CODEX) == (50, 6, 60, 0)
    compressed_path.unlink()
    compress_rollout(rollout.add_turn("Again").add_usage(1, 0, 1).write_file())
    assert import_token_totals(CODEX) == (51, 7, 60, 0)
    assert (len(query_column("SELECT key FROM tool_calls")), len(query_column("SELECT key FROM notes"))) == (1, 3)


def test_compressed_subagents_resolve_to_root_session():
    parent = make_rollout()
    child = Rollout(1, **parent.make_spawn_metadata()).add_turn().add_usage(1, 0, 10)
    paths = {
        str(compress_rollout(rollout.write_file()).resolve())
        for rollout in (parent, child, Rollout(2, **child.make_spawn_metadata(2)).add_usage(1, 0, 20))
    }
    assert import_token_totals(CODEX)[1] == 36
    assert query_column("SELECT key FROM sessions") == [f"codex:{parent.id}"]
    assert set(CODEX.session_sources(parent.id)) == paths


def test_compression_preserves_search_and_timeline():
    def take_snapshot():
        steps = analysis.inspect(f"codex:{rollout.id}").timeline(limit=None).items
        return len(search.find("zebra").hits), [(step.kind, step.preview) for step in steps]

    path = (rollout := make_rollout()).write_file()
    original_snapshot = take_snapshot()
    compress_rollout(path)
    assert (take_snapshot(), original_snapshot[0]) == (original_snapshot, 1)


@pytest.mark.parametrize("corrupt_data", [lambda data: data[:-9], lambda data: b"not compressed at all"])
def test_corrupt_file_is_reported_and_skipped(corrupt_data):
    make_rollout().write_file()
    compressed_path = compress_rollout(make_rollout(offset_minutes=5).write_file())
    compressed_path.write_bytes(corrupt_data(compressed_path.read_bytes()))
    (import_error,) = ingest.import_history([CODEX]).problems
    assert import_error.what == "the compressed data is corrupt from this line onward"
    assert import_token_totals(CODEX)[1] == 6


def test_decompression_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 2**20)
    first_line, *remaining_lines = (path := make_rollout().write_file()).read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join([first_line, b"x" * 2**25, b"\n", *remaining_lines]))
    compressed_path = compress_rollout(path)
    tracemalloc.start()
    try:
        parsed_events = list(CODEX.events(compressed_path))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 2**23
    assert [event.problem for event in parsed_events if hasattr(event, "problem")] == ["longer than 1 MiB"]
    assert sum(event.usage.output for event in parsed_events if hasattr(event, "usage")) == 6
