import pytest
from sqlalchemy import select

from agentobs import maintenance, team
from agentobs.errors import ConfigError
from agentobs.store import models
from agentobs.store.ledger import open_ledger
from agentobs.store.location import Location

from support import claude
from support.team import build_successful_session, encode_batch, use_home_directory, write_marked_session

ALL_CATEGORIES = ["prompts", "tools", "titles", "paths"]
MARKERS = ("PROMPT", "TOOL", "TITLE", "PATH")
SESSION_TABLES = ("sessions", "tool_calls", "notes", "excerpts", "findings", "outcomes", "pruned_activity", "rollups")


def read_tables(ledger, table_names=None):
    tables = models.load_metadata().tables.values()
    with open_ledger(ledger).begin_read() as transaction:
        return {
            table.name: sorted(map(repr, transaction.fetch_tuples(select(table))))
            for table in tables
            if table_names is None or table.name in table_names
        }


def find_markers(ledger):
    stored_text = str(read_tables(ledger))
    return {marker for marker in MARKERS if marker in stored_text}


def write_session_with_unknown_errors():
    write_marked_session()
    for index, program in enumerate(("TOOLA", "TOOLB")):
        tool_use = claude.make_tool_use(f"u{index}", "Bash", command=program)
        records = [
            claude.make_response(f"m{index}", content=tool_use, stop="tool_use", session="s2"),
            claude.make_tool_result(f"u{index}", f"Error in {program}", True, session="s2"),
        ]
        claude.append_transcript("s2", records)


@pytest.mark.parametrize(
    ("share", "is_pruned"), [([], False), ([], True), (["prompts"], False), (["tools", "titles"], False)]
)
def test_new_machine_leaves_exactly_what_its_selection_would_have_sent(
    fake_server, home_directory, tmp_path, share, is_pruned
):
    write_session_with_unknown_errors()
    if is_pruned:
        maintenance.prune(1)
    team_ledger = fake_server.ledger
    fake_server.ledger, fake_server.tokens_by_member = Location(tmp_path / "reference", None), {}
    fake_server.sync_member(share=share)
    expected_tables = read_tables(fake_server.ledger, SESSION_TABLES)
    fake_server.ledger, fake_server.tokens_by_member = team_ledger, {}
    fake_server.sync_member(share=ALL_CATEGORIES)
    assert "TOOL" in find_markers(team_ledger)
    with use_home_directory(home_directory / "new"):
        assert fake_server.sync_member(share=share).sessions == 0
    assert read_tables(team_ledger, SESSION_TABLES) == expected_tables


def test_share_option_removes_text_that_another_machine_sent_later(fake_server, home_directory, run_cli):
    write_marked_session()
    with use_home_directory(home_directory / "new"):
        fake_server.sync_member()
        team.Link.of("https://team.example", fake_server.tokens_by_member["ann"]).save()
    fake_server.sync_member(share=ALL_CATEGORIES)
    with use_home_directory(home_directory / "new"):
        run_cli("sync")
        assert find_markers(fake_server.ledger) == set(MARKERS)
        run_cli("sync", "--share", "none")
    assert find_markers(fake_server.ledger) == set()


def test_share_option_warns_if_server_cannot_remove_text(fake_server, run_cli):
    del fake_server.capabilities["removesUnsharedText"]
    team.Link.of("https://team.example", team.add_member("ann", ledger=fake_server.ledger)).save()
    assert "keeps text that your other machines shared" in run_cli("sync", "--share", "none").stderr


def test_selection_does_not_affect_other_members_or_posted_events(fake_server, home_directory):
    write_marked_session()
    fake_server.sync_member("ann.b", share=ALL_CATEGORIES)
    team.receive(encode_batch(*build_successful_session()), member="ann", ledger=fake_server.ledger)
    expected_tables = read_tables(fake_server.ledger, SESSION_TABLES)
    with use_home_directory(home_directory / "new"):
        fake_server.sync_member("ann")
    assert read_tables(fake_server.ledger, SESSION_TABLES) == expected_tables


def test_erasure_removes_synced_and_posted_text_and_keeps_totals(fake_server):
    ledger = fake_server.ledger
    write_session_with_unknown_errors()
    fake_server.sync_member(share=ALL_CATEGORIES)
    team.receive(encode_batch(*build_successful_session()), member="ann", ledger=ledger)
    team.revoke_member("ann", ledger=ledger)
    expected_total = team.report(ledger=ledger).total
    assert team.erase_member_text("Ann", ledger=ledger) > 0
    stored_text, report = str(read_tables(ledger)), team.report(ledger=ledger)
    assert not any(text in stored_text for text in (*MARKERS, "cart", "/home/ann", "pytest"))
    assert report.total == expected_total
    assert ("Bash: failed", 2) in [(pattern.key, pattern.count) for pattern in report.patterns]
    assert team.erase_member_text("ann", ledger=ledger) == 0
    with pytest.raises(ConfigError, match="unknown member 'anne'"):
        team.erase_member_text("anne", ledger=ledger)


def test_erase_command_removes_text_from_served_pages(server, run_cli, monkeypatch):
    token = server.add_member("ann")
    server.send_request("/api/events", token, encode_batch(*build_successful_session()))
    paths = ("/sessions/harness:ann@s1", "/sessions/harness:ann@s1?tab=outcome", "/calls?range=all")
    assert all(b"cart" in server.send_request(path, token)[2] for path in paths)
    monkeypatch.setenv("AGENTOBS_HOME", str(server.home_directory / "data"))
    assert "Erased" in run_cli("members", "erase", "ann", "--yes").stdout
    for path in paths:
        status, _, body = server.send_request(path, token)
        assert (status, b"cart" in body) == (200, False), path
