import dataclasses
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import adapters, ingest, reports
from agentobs.adapters import jsonl
from agentobs.adapters.claude import ClaudeCode
from agentobs.ingest import reader, workers
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location

from support.claude import append_transcript, encode_lines, make_prompt, make_response, make_tool_result, make_tool_use
from support.claude import fork_records as forked
from support.ledger import dump_ledger, import_token_totals, query_column


def generate_history(seed, turn_count=4):
    """Return the file contents of a session, its subagent, a fork and a fork of the fork, generated from `seed`."""
    rng = random.Random(seed)

    def build_turn(session, index, **extra_fields):
        offset_seconds, call_id = index * 400, f"toolu_{session}{index}"
        steps = [make_prompt(f"é{index}"), make_response(f"m{session}{index}", 1, stop=None)]
        steps += [
            make_response(f"m{session}{index}", rng.randint(2, 99), content=make_tool_use(call_id)),
            make_tool_result(call_id, error=index % 2 == 0),
        ]
        timestamps = (make_prompt(at=offset_seconds + i)["timestamp"] for i in range(4))
        return [step | {"sessionId": session, "timestamp": next(timestamps)} | extra_fields for step in steps]

    main_records = [step for index in range(turn_count) for step in build_turn("m", index)]
    fork_records = forked(main_records[:8], "f") + build_turn("f", turn_count + 1)
    files = {"m": main_records, "f": fork_records, "g": forked(fork_records, "g") + build_turn("g", turn_count + 2)}
    files["m/subagents/agent-x"] = build_turn("x", 1, isSidechain=True, agentId="x", sessionId="m")
    return {name: encode_lines(records) for name, records in files.items()}


@given(seed=st.integers(0, 10**6))
def test_incremental_import_in_any_order_equals_single_import(home_directory, seed):
    shutil.rmtree(home_directory / ".claude", ignore_errors=True)
    rng, unwritten_files = random.Random(seed), generate_history(seed)
    with tempfile.TemporaryDirectory() as directory:
        incremental_location, reference_location = Location(Path(directory, "a")), Location(Path(directory, "b"))
        while unwritten_files:
            name = rng.choice(sorted(unwritten_files))
            split_offset = rng.randint(1, 4000)
            append_transcript(name, unwritten_files[name][:split_offset])
            unwritten_files[name] = unwritten_files[name][split_offset:]
            unwritten_files = {
                name: unwritten_bytes for name, unwritten_bytes in unwritten_files.items() if unwritten_bytes
            }
            assert not ingest.import_history(["claude"], ledger=incremental_location).bad_records
        ingest.import_history(["claude"], ledger=reference_location)
        assert dump_ledger(incremental_location) == dump_ledger(reference_location)
        for location in (incremental_location, reference_location):
            open_ledger(location).close()


def test_parallel_and_chunked_imports_equal_serial_import(home_directory, monkeypatch):
    for name, data in generate_history(1, turn_count=30).items():
        append_transcript(name, data)
    serial_result = ingest.import_history(ledger=Location(home_directory / "alone"))
    monkeypatch.setattr(workers, "MIN_PARALLEL_BYTES", 0)
    monkeypatch.setattr(workers, "CHUNK_BYTES", 1000)
    progress_updates = []
    assert ingest.import_history(progress=lambda *update: progress_updates.append(update)) == serial_result
    assert progress_updates[-1][0] == progress_updates[-1][1]
    monkeypatch.setattr(workers, "MIN_PARALLEL_BYTES", 2**60)
    monkeypatch.setattr(reader, "CHUNK_BYTES", 1000)
    assert ingest.import_history(ledger=Location(home_directory / "parts")) == serial_result
    assert (
        dump_ledger()
        == dump_ledger(Location(home_directory / "alone"))
        == dump_ledger(Location(home_directory / "parts"))
    )


def test_concurrent_imports_count_each_request_once(database_backend):
    for name, data in generate_history(2).items():
        append_transcript(name, data)
    command = [sys.executable, "-m", "agentobs", "import"]
    importers = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [importer.wait() for importer in importers] == [0] * 4
    assert reports.usage(sync=False).total.requests == 7


def test_reimport_reads_nothing_and_totals_survive_transcript_deletion():
    path = append_transcript("s1", [make_response("m1")])
    assert (ingest.import_history().requests, ingest.import_history().files_read) == (1, 0)
    path.unlink()
    assert import_token_totals() == (100, 10, 0, 0)


def test_rewritten_file_is_reimported():
    path = append_transcript("s1", [make_response("m1")])
    ingest.import_history()
    path.write_bytes(encode_lines([make_response("m2"), make_response("m1")]))
    assert import_token_totals() == (200, 20, 0, 0)


def test_dry_run_counts_new_rows_without_writing():
    append_transcript("s1", [make_response("m1", 5)])
    assert ingest.import_history(dry_run=True).requests == 1
    assert Location.get_default().is_new()
    ingest.import_history()
    original_contents = dump_ledger()
    append_transcript("s1", [make_response("m1", 8), make_response("m2", 10)])
    dry_run_result = ingest.import_history(dry_run=True)
    assert dump_ledger() == original_contents
    assert (dry_run_result.requests, dry_run_result.usage.output) == (1, 13)
    assert ingest.import_history() == dry_run_result


def test_days_and_session_filter_files():
    os.utime(append_transcript("old", [make_response("m1", session="old")]), (0, 0))
    append_transcript("new", [make_response("m2", session="new")])
    append_transcript("other", [make_response("m3", session="other")])
    assert ingest.import_history(session="new").requests == 1
    assert ingest.import_history(days=7).requests == 1
    assert ingest.import_history().requests == 1


VALID_LINES = [encode_lines([make_response(f"m{index}")]) for index in range(3)]


@pytest.mark.parametrize(
    ("data", "bad_record_count"),
    [
        (b"\xef\xbb\xbf" + b"".join(VALID_LINES).replace(b"\n", b"\r\n\r\n"), 0),
        (VALID_LINES[0].strip() + VALID_LINES[1] + VALID_LINES[2].strip(), 0),
        (b"".join(VALID_LINES).replace(b'"ok"', b'"half an emoji \\ud83d"'), 0),
        (b"".join(VALID_LINES).replace(b'"ok"', b'"caf\xe9"'), 0),
        (VALID_LINES[0] + b"\0" * 50 + VALID_LINES[1] + VALID_LINES[2], 0),
        (VALID_LINES[0][:60] + b"".join(VALID_LINES), 1),
        (VALID_LINES[0] + b"garbage\n[1]\n" + VALID_LINES[1] + b"[" * 100_000 + b"\n" + VALID_LINES[2], 3),
        (
            b"".join(VALID_LINES)
            + encode_lines([make_response("m9", -5), make_response("m8", "many"), make_response("m7", timestamp=None)]),
            3,
        ),
    ],
    ids=["bom-crlf", "glued", "surrogate", "latin-1", "zeros", "torn", "garbage", "wrong-values"],
)
def test_invalid_lines_are_counted_and_skipped(data, bad_record_count):
    append_transcript("s1", data)
    result = ingest.import_history()
    assert (result.requests, result.bad_records, len(result.problems)) == (3, bad_record_count, bad_record_count)


def test_partial_line_is_imported_once_complete():
    append_transcript("s1", VALID_LINES[0] + VALID_LINES[1][:50])
    first_result = ingest.import_history()
    append_transcript("s1", VALID_LINES[1][50:] + b"oops\n")
    second_result = ingest.import_history()
    assert (first_result.requests, first_result.bad_records, second_result.requests) == (1, 0, 1)
    assert second_result.problems[0].place == "line 3"


def test_oversized_line_is_reported_and_skipped(monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 2**20)
    append_transcript(
        "s1", VALID_LINES[0] + encode_lines([make_tool_result("toolu_1", "x" * 3 * 2**20)]) + VALID_LINES[1]
    )
    result = ingest.import_history()
    assert (result.requests, result.problems[0].what) == (2, "longer than 1 MiB")


def test_large_result_is_truncated_at_character_boundary():
    append_transcript(
        "s1",
        [
            make_tool_result(f"toolu_{padding_length}", "x" * padding_length + "✓\n" * 100_000)
            for padding_length in range(6)
        ],
    )
    assert not ingest.import_history().problems
    assert all(output.lstrip("x").startswith("✓\n✓") for output in query_column("SELECT output FROM tool_calls"))


def test_unrecognized_format_produces_warning(run_cli):
    append_transcript("s1", [{"type": "new-format", "tokens": 5}])
    assert "none understood" in run_cli("import").stderr


def test_transcript_secrets_are_not_written_to_disk():
    secret = "ghp_" + "Zq81LmT0vXc4NbR7yUe2KdS9pWa3Hf5Gj6Ao"
    steps = [
        make_prompt(secret, gitBranch=secret),
        make_response("m1", content=make_tool_use("toolu_1", command=f"x {secret}")),
    ]
    append_transcript("s1", [*steps, make_tool_result("toolu_1", secret), {"type": "ai-title", "aiTitle": secret}])
    assert ingest.import_history().tool_calls == 1
    assert not any(secret[8:20].encode() in path.read_bytes() for path in Location.get_default().directory.iterdir())


def test_import_and_usage_report_four_token_classes(run_cli):
    append_transcript(
        "s1", [make_response("m1", usage={"cache_read_input_tokens": 3000, "cache_creation_input_tokens": 400})]
    )
    assert run_cli("import").output.split()[-10:] == "Input 100 Output 10 Cache read 3,000 Cache write 400".split()  # noqa: SIM905
    report = json.loads(run_cli("usage", "--all", "--json").output)
    assert (report["schemaVersion"], report["days"], report["by"], report["unpricedModels"]) == (1, None, "day", [])
    expected = {"key": "2026-03-10", "sessions": 1, "cacheWriteTokens": 400, "totalTokens": 3510, "costUSD": 0.00475}
    assert expected.items() <= report["rows"][0].items()
    assert "No transcript" in run_cli("import", "--session", "nope", code=1).output
    assert [adapter.id for adapter in adapters.found()] == ["claude"]


def test_reimport_after_partial_deletion_preserves_totals():
    original_records = [make_response("m1", at=1)]
    deleted_path = append_transcript("s1", original_records)
    remaining_path = append_transcript(
        "s2", [*forked(original_records, "s2"), make_response("m2", session="s2", at=60)]
    )
    assert import_token_totals() == (200, 20, 0, 0)
    original_contents = dump_ledger()
    deleted_path.unlink()
    remaining_path.rename(remaining_path.with_name("moved.jsonl"))
    assert (ingest.import_history().files_read, dump_ledger()) == (1, original_contents)


def test_import_reads_only_appended_bytes():
    path = append_transcript("s1", [make_response(f"m{index}") for index in range(200)])
    ingest.import_history()
    path.write_bytes(path.read_bytes().replace(b'm100"', b'x100"'))  # a reread would add a request
    append_transcript("s1", [make_response("new")])
    assert ingest.import_history().requests == 1


def test_import_accepts_unhashable_adapter():
    @dataclasses.dataclass
    class DataclassAdapter(ClaudeCode):
        note: str = ""

    append_transcript("s1", [make_response("m1")])
    assert ingest.import_history([DataclassAdapter()]).requests == 1
