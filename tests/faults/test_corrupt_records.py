"""Tests that a corrupt record does not affect the rest of its file, the import, reports, timelines or search."""

import json
import random
import tracemalloc

import pytest

from agentobs import Budget, analysis, budget, ingest, reports, search
from agentobs._util.serialization import as_json

from support import all_agents, claude, corruption


def run_all_readers():
    for reader in all_agents.iter_ledger_readers():
        json.dumps(as_json(reader()), default=str)


def test_uncorrupted_histories_import_without_problems():
    all_agents.write_histories()
    assert not ingest.import_history().problems
    assert len(reports.usage(by="agent").rows) == len(all_agents.HISTORY_WRITERS)


@pytest.mark.parametrize("seed", range(8))
def test_corrupted_histories_remain_readable(seed):
    rng = random.Random(seed)
    assert sum(corruption.corrupt_file(rng, path, 0.6) for path in all_agents.write_histories()) > 20
    budget.save(Budget(usd=5, period="daily"))
    assert not [problem for problem in ingest.import_history().problems if "cannot be read" in problem.what]
    run_all_readers()


@pytest.mark.parametrize("date", ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59-12:00", "5138-01-01T00:00:00Z"])
def test_out_of_range_timestamp_falls_back_to_adjacent_record(date):
    claude.append_transcript("s1", [claude.make_response("m1", 1), claude.make_response("m2", 2, timestamp=date)])
    assert [(row.key, row.output_tokens) for row in reports.usage().rows] == [("2026-03-10", 3)]
    run_all_readers()


@pytest.mark.parametrize("identifier", ["a\0b", " \x1b[2J ", random.Random(0).randbytes(4000).hex()], ids=len)
def test_ids_with_control_characters_or_extreme_length_are_stored(database_backend, identifier):
    claude.append_transcript(
        "s1",
        [
            claude.make_response(
                identifier, 1, content=claude.make_tool_use(identifier), session=identifier, agentId=identifier
            )
        ],
    )
    (session,) = reports.sessions().sessions
    assert (session.output_tokens, session.tool_calls) == (1, 1)
    assert analysis.find_session(session.key) == session.key


def test_summary_of_large_input_has_bounded_memory_usage():
    call = claude.encode_lines([claude.make_response("m1", content=claude.make_tool_use("t1", rows="@"))])
    claude.append_transcript("s1", call.replace(b'"@"', b"[" + b"[]," * 3_000_000 + b"[]]"))
    tracemalloc.start()
    try:
        assert ingest.import_history(["claude"]).tool_calls == 1
        assert tracemalloc.get_traced_memory()[1] < 80 * 2**20
    finally:
        tracemalloc.stop()


def test_undecodable_body_is_shown_verbatim():
    edit = claude.make_response("m1", 1, content=claude.make_tool_use("t1", "Edit", file_path="a.py", zebra=1e308))
    result = claude.make_tool_result("t1", toolUseResult={"filePath": "a.py", "structuredPatch": [{}]})
    claude.append_transcript(
        "s1", claude.encode_lines([edit, result, claude.make_response("m2", 2)]).replace(b"1e+308", b"1e999")
    )
    assert reports.usage().total.output_tokens == 3
    run_all_readers()
    assert search.find("zebra").hits
