import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import ConfigError, Guard, analysis, search, team
from agentobs._util import paths
from agentobs.reports import Filter
from agentobs.search import indexer

from support.claude import (
    MODEL,
    append_transcript,
    fork_records,
    make_prompt,
    make_response,
    make_tool_result,
    make_tool_use,
)
from support.team import build_event, encode_batch

SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def find_hits(query, report_filter=None):
    return [(hit.session, hit.kind) for hit in search.find(query, report_filter).hits]


@pytest.fixture
def session_history():
    records = [
        make_prompt(f"first line\nfix the Café checkout {SECRET}\n支払いが失敗"),
        make_response(
            "m1", content=make_tool_use("toolu_1", command="pytest cart_total", password="hunter2222"), at=60
        ),
        make_tool_result("toolu_1", "filler\n" * 20_000 + "checkout failed", at=120),
        make_response("m2", content=[{"type": "text", "text": "The checkout is repaired"}], at=180),
    ]
    return records, append_transcript("s1", records)


def test_hits_are_newest_first_and_link_to_steps(database_backend, session_history):
    hits = search.find("checkout", Filter(model=MODEL, project="shop")).hits
    assert [hit.kind for hit in hits] == ["reply", "result", "prompt"]
    assert [hit.line[slice(*hit.marks[0])] for hit in hits] == ["checkout"] * 3
    assert hits[2].line == "fix the Café checkout [REDACTED]"
    assert [analysis.inspect("s1").step(hit.step).step.kind for hit in hits] == ["reply", "tool", "prompt"]
    first_page = search.find("checkout", limit=2)
    assert first_page.hits + search.find("checkout", after=first_page.next).hits == hits


def test_query_operators_are_treated_as_text(session_history):
    expected_counts = {
        "cafe": 1,
        "check": 3,
        '"checkout failed"': 1,
        '"failed checkout"': 0,
        "cart_total": 1,
        "失敗": 1,
    }
    expected_counts |= {"shop": 1, "checkout OR cafe": 0, "-checkout*": 3, "text:checkout": 0, '"': 0}
    assert {query: len(find_hits(query)) for query in expected_counts} == expected_counts
    assert find_hits("checkout", Filter(agent="codex")) == find_hits("checkout", Filter(until="2026-01-01")) == []


@given(st.text('"*^():-+ aNEAR\0\ud800é', max_size=12))
def test_arbitrary_query_does_not_raise(query):
    assert search.find(query).hits == ()


def test_index_contains_no_secret(session_history):
    assert find_hits(SECRET) == find_hits("hunter2222") == []
    file = paths.get_data_directory() / "search.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("CREATE VIRTUAL TABLE temp.terms USING fts5vocab(main, words, row)")
        terms = " ".join(term for term, *_ in connection.execute("SELECT * FROM terms"))
    assert "checkout" in terms
    assert "hunter" not in terms
    assert "a1b2" not in terms
    assert file.stat().st_mode & 0o077 == 0


def test_index_tracks_forks_appends_and_deletions(session_history):
    records, path = session_history
    fork_path = append_transcript("s2", fork_records([*records, make_prompt("refunds", at=500)], "s2"))
    assert find_hits("repaired") == [("claude:s1", "reply")]
    append_transcript("s2", [make_prompt("refunds again", at=600, session="s2")])
    assert len(find_hits("refunds")) == 2
    path.unlink()
    assert find_hits("repaired") == [("claude:s2", "reply")]
    fork_path.unlink()
    assert find_hits("repaired") == find_hits("shop") == []


def test_corrupt_or_outdated_index_is_rebuilt(session_history, monkeypatch):
    search.update_index()
    (paths.get_data_directory() / "search.db").write_bytes(b"not a database" * 100)
    assert len(find_hits("repaired")) == 1
    monkeypatch.setattr(indexer, "get_index_version", lambda: "another")
    assert search.index_status().passages == 0
    assert len(find_hits("repaired")) == 1


def test_guarded_tool_calls_are_searchable():
    @Guard("bot").tool
    def refund(order):
        return "sent back"

    refund("A17")
    (hit,) = search.find("a17").hits
    assert analysis.inspect(hit.session).step(hit.step).result.text == "sent back"


def test_concurrent_search_commands_return_all_hits(session_history, run_cli):
    command = [sys.executable, "-m", "agentobs", "search", "checkout", "--json"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert [len(json.loads(process.communicate()[0])["hits"]) for process in processes] == [3, 3]
    assert "The checkout is repaired" in run_cli("search", "repaired").output


def test_prune_removes_hits_and_preserves_cost(session_history, run_cli):
    assert len(find_hits("repaired")) == 1
    original_cost = analysis.inspect("s1").header.totals.cost_usd
    run_cli("prune", "--older-than", 2, "--yes")
    assert search.index_status().size_bytes == 0
    assert search.find("repaired", sync=False).hits == ()
    assert find_hits("repaired") == []
    assert sum(step.cost_usd or 0 for step in analysis.inspect("s1").timeline().items) == original_cost


def test_events_api_prompt_is_searchable():
    team.receive(encode_batch(build_event("prompt", id="p", text="fix the till")))
    (hit,) = search.find("till").hits
    assert analysis.inspect(hit.session).step(hit.step).text.text == "fix the till"


def test_long_line_is_truncated_and_oversized_query_is_rejected(run_cli):
    append_transcript("s1", [make_prompt("before " * 500 + "needle " + "after " * 500)])
    (hit,) = search.find("needle").hits
    assert (hit.line[slice(*hit.marks[0])], hit.line[-1], len(hit.line) < 500) == ("needle", "…", True)
    assert "Nothing was found" in run_cli("search", "haystack", "--rebuild").output
    assert "at most" in run_cli("search", "word " * 1000, code=1).output
    with pytest.raises(ConfigError, match="limit"):
        search.find("needle", limit=0)


def test_search_rebuilds_index_with_corrupt_data_blocks(session_history):
    search.update_index()
    with closing(sqlite3.connect(paths.get_data_directory() / "search.db")) as connection, connection:
        connection.execute("UPDATE words_data SET block = x'ffffffffffff' WHERE id > 10")
    assert len(search.find("repaired", sync=False).hits) == 1
