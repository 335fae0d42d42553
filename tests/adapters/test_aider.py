import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentobs import ingest
from agentobs.adapters.aider import Aider
from agentobs.store.location import Location

from support.ledger import dump_ledger, import_token_totals, query_column, query_rows

HISTORY_FILENAME = ".aider.chat.history.md"
RUN_HEADER = (
    "\n# aider chat started at 2026-03-01 23:00:00\n\n> Model: anthropic/claude-sonnet-4-5 with diff edit format  \n"
)
RUN_TEXT = RUN_HEADER + (
    "\n#### Rename it  \n#### everywhere  \n> litellm.APIError: busy  \n\n"
    "#### A heading\n> Tokens: 9k sent, 9k received. Cost: $9.00 message, $9.00 session.\n\n"
    "a.py\n```\n<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n```\n\n"
    "> Tokens: 9.0k sent, 1.0k cache write, 5.0k cache hit, 40 received.\nCost: $0.02 message, $0.02 session.  \n"
    "> Applied edit to a.py  \n\n#### /exit  \n> ^C again to exit  \n"
)


def append_history(directory, text=RUN_TEXT):
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / HISTORY_FILENAME).open("ab") as file:
        file.write(text.encode())
    return directory / HISTORY_FILENAME


@pytest.mark.parametrize("text", [RUN_TEXT, "\ufeff" + RUN_TEXT.lstrip().replace("\n", "\r\n")])
def test_parser_ignores_client_prefixes_inside_reply(home_directory, text):
    append_history(home_directory / "project", text)
    assert import_token_totals(Aider()) == (2_000, 40, 5_000, 1_000)
    rows = query_rows("SELECT model, quality, basis, reported_nanousd FROM requests")
    assert rows == [("claude-sonnet-4-5", "estimated", "reported", 20_000_000)]
    assert query_column("SELECT kind FROM notes ORDER BY 1") == ["failure", "interruption", "prompt"]
    session = query_column("SELECT key FROM sessions")[0].removeprefix("aider:")
    events_by_type = {type(event).__name__: event for event in Aider().session_events(session)}
    assert (events_by_type["Prompt"].text.text(), events_by_type["FileEdit"].diff.text()) == (
        "Rename it\neverywhere",
        "-old\n+new",
    )


@pytest.mark.parametrize(
    ("report", "token_counts", "expected_nanousd"),
    [
        ("5,244 sent, 604 received. Cost: $0.0019 request, $0.30 session.", (5_244, 604, 0, 0), 1_900_000),
        ("12k sent, 2.0k cached, 1.1k received.\n> Cost: $1.50 message, $2 session.", (10_000, 1_100, 2_000, 0), 15e8),
        ("1.7k sent, 1.6k cache write, 8 received.", (100, 8, 0, 1_600), 0),
    ],
)
def test_token_reports_parse_without_trailing_spaces(home_directory, report, token_counts, expected_nanousd):
    append_history(home_directory / "project", f"{RUN_HEADER.replace('  ', '')}> Tokens: {report}\n")
    assert import_token_totals(Aider()) == token_counts
    assert query_column("SELECT reported_nanousd FROM requests") == [expected_nanousd]


def test_prompt_timestamp_comes_from_input_history(home_directory):
    entries = "\n# 2026-02-01 10:00:00.5\n+Rename it\n\n# 2026-03-02 01:00:00.5\n+Rename it\n+everywhere\n"
    append_history(home_directory / "project").with_name(".aider.input.history").write_text(entries)
    import_token_totals(Aider())
    assert query_column("SELECT datetime(at / 1000, 'unixepoch') FROM requests") == ["2026-03-02 01:00:00"]


def test_sources_are_discovered_and_copies_deduplicated(home_directory, monkeypatch):
    expected_paths = [
        append_history(home_directory / path) for path in ("code/app", "a/b/c/here", "a/b/named/x/y", ".hidden/moved")
    ]
    for path in ("a/b/deep", "node_modules/x", ".cache"):
        append_history(home_directory / path)
    (home_directory / "a/b/c/here/src").mkdir()
    monkeypatch.chdir(home_directory / "a/b/c/here/src")
    monkeypatch.setenv("AIDER_CHAT_HISTORY_FILE", str(expected_paths[-1]))
    adapter = Aider(["~/a/b/named", home_directory / "missing"])
    assert sorted(adapter.sources()) == sorted(str(path.resolve()) for path in expected_paths)
    assert import_token_totals(adapter) == (2_000, 40, 5_000, 1_000)


def test_analytics_log_is_imported_only_explicitly(home_directory):
    properties = {"main_model": "gpt-5.2", "prompt_tokens": 1234, "completion_tokens": 56, "cost": 0.01}
    (path := home_directory / "log.jsonl").write_text(
        json.dumps({"event": "message_send", "time": 9, "properties": properties})
    )
    assert list(Aider([path]).sources()) == []
    assert ingest.import_files(Aider(), [str(path)]).usage.counts[:2] == (1234, 56)


@settings(max_examples=20)
@given(st.sets(st.integers(0, 2 * len(RUN_TEXT)), max_size=10))
def test_incremental_import_matches_full_import(tmp_path_factory, split_offsets):
    directory, text = tmp_path_factory.mktemp("split"), RUN_TEXT + RUN_TEXT.replace("23:00", "23:30")
    boundaries = sorted({0, *split_offsets, len(text)})
    for start_offset, end_offset in zip(boundaries, [*boundaries[1:], None], strict=True):
        append_history(directory, text[start_offset:end_offset])
        ingest.import_history([Aider([directory])], ledger=Location(directory / "split"))
    ingest.import_history([Aider([directory])], ledger=Location(directory / "whole"))
    assert dump_ledger(Location(directory / "split")) == dump_ledger(Location(directory / "whole"))
