from datetime import UTC, datetime

import pytest

from agentobs import ingest, reports
from agentobs.demo.history import write_history
from agentobs.errors import ConfigError

UNTIL = datetime(2026, 9, 18, 16, tzinfo=UTC)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_import_matches_generated_totals(home_directory, seed):
    expected_history = write_history(
        home_directory, megabytes=12, seed=seed, until=UNTIL, codex_share=0.3, longest_turns=60
    )
    result = ingest.import_history()

    assert not result.problems
    assert (result.sessions, result.requests) == (expected_history.sessions, expected_history.requests)
    assert (result.tool_calls, result.usage, result.files_found) == (
        expected_history.tool_calls,
        expected_history.usage,
        expected_history.files,
    )
    by_model = {row.key: row.total_tokens for row in reports.usage(by="model").rows}
    assert by_model == {model: usage.total for model, usage in expected_history.by_model.items()}
    assert len(by_model) == 4
    assert reports.usage(reports.Filter(since=UNTIL)).total.requests == 0


def test_history_has_requested_size_and_all_event_kinds(home_directory):
    expected_history = write_history(home_directory, megabytes=30, until=UNTIL, longest_turns=80)
    assert 30e6 <= expected_history.bytes == sum(path.stat().st_size for path in home_directory.rglob("*.jsonl")) < 33e6
    assert (
        min(
            expected_history.forks,
            expected_history.subagents,
            expected_history.compactions,
            expected_history.failed_calls,
        )
        > 0
    )
    assert any(home_directory.rglob(f"{expected_history.largest_session}.jsonl"))


def test_history_is_deterministic_for_seed(tmp_path):
    def generate_files(name, seed):
        write_history(tmp_path / name, megabytes=2, seed=seed, until=UNTIL)
        return {path.name: path.read_bytes() for path in (tmp_path / name).rglob("*.jsonl")}

    assert generate_files("a", 7) == generate_files("b", 7) != generate_files("c", 8)


def test_write_history_rejects_home_with_transcripts(home_directory):
    (home_directory / ".claude" / "projects").mkdir(parents=True)
    with pytest.raises(ConfigError, match="already contains transcripts"):
        write_history(home_directory)
    assert not any(home_directory.rglob("*.jsonl"))
