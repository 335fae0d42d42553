"""Tests of the output of `agentobs session`."""

import json
import shutil

import pytest

from agentobs import ConfigError, analysis

from support import hooks
from support.claude import (
    append_transcript,
    fork_records,
    make_prompt,
    make_record,
    make_response,
    make_tool_result,
    make_tool_use,
)
from support.session_builder import SessionBuilder


@pytest.fixture
def transcript_records():
    def build_edit(message_id, path, line_count):
        call = make_tool_use(f"toolu_{message_id}", "Write", file_path=path)
        tool_output = {"type": "create", "filePath": path, "content": "line\n" * line_count, "structuredPatch": []}
        return make_response(message_id, content=call), make_tool_result(
            f"toolu_{message_id}", toolUseResult=tool_output
        )

    records = [
        make_prompt("Small"),
        *build_edit("a", "/a.py", 2),
        make_prompt("Large"),
        *build_edit("b", "/b.py", 5000),
    ]
    append_transcript("s1", [*records, make_response("c", model="in-house")])
    return records


def test_long_diff_is_truncated_and_step_option_prints_it_in_full(run_cli, transcript_records):
    lines = run_cli("session", "s1", "--edits").output.splitlines()
    assert [line.rpartition("  ")[0] for line in lines if line.startswith("create")] == [
        "create /a.py  +2 -0",
        "create /b.py  +5000 -0",
    ]
    assert lines.count("+line") < 5000
    assert run_cli("session", "s1", "--step", lines[-1].split()[-1]).output.splitlines().count("+line") == 5000


def test_step_option_prints_request_usage_and_raw_record(run_cli, transcript_records):
    assert "100 tokens in, 10 out" in run_cli("session", "s1", "--step", 2).output
    assert json.loads(run_cli("session", "s1", "--step", 1, "--raw").output)["uuid"] == transcript_records[0]["uuid"]


def test_session_command_paginates_and_validates_options(run_cli, transcript_records):
    assert "1 to 2 of 5. Next: --offset 2" in run_cli("session", "s1", "--turn", 2, "-n", 2).output
    assert "no step '99'" in run_cli("session", "s1", "--step", 99, code=1).output
    assert 'Did you mean "prompt"' in run_cli("session", "s1", "--kind", "promt", code=1).output
    assert "--raw needs --step" in run_cli("session", "s1", "--raw", code=2).output


def test_output_notes_inherited_steps_unpriced_models_and_missing_transcript(
    run_cli, home_directory, transcript_records
):
    append_transcript(
        "fork",
        [
            make_record("queue-operation", "fork", at=50),
            *fork_records([*transcript_records, make_response("own", at=60)], "fork"),
        ],
    )
    assert "6 steps (^) came from the session that this one forked" in run_cli("session", "fork").output
    assert "Excludes models with no price: in-house." in run_cli("session", "s1").output
    shutil.rmtree(home_directory / ".claude")
    assert "The steps are the ledger's summaries." in run_cli("session", "s1").output


def test_session_without_requests_has_no_cost_or_health(run_cli):
    SessionBuilder(agent="cursor").add_prompt().write_to_ledger()
    output = run_cli("session", "s1").output
    assert ("— · 1 turn · 0 requests" in output, "Health" in output) == (True, False)


def test_hook_block_overrides_error_status_in_transcript(run_cli):
    hooks.run_pre_tool_hook("claude", "rm -rf /", call_id=(call_id := hooks.generate_call_id()))
    call = make_response("m1", content=make_tool_use(call_id, command="rm -rf /"))
    append_transcript(
        hooks.SESSION_ID,
        fork_records([call, make_tool_result(call_id, "It did not run.", error=True)], hooks.SESSION_ID),
    )
    (step,) = analysis.inspect(hooks.SESSION_ID).timeline(kinds=["tool"]).items
    output = run_cli("session", hooks.SESSION_ID, "--step", step.id).output
    assert ("tool Bash blocked" in output, "block (no-recursive-force-delete)" in output) == (True, True)


def test_log_tail_skips_partial_line_and_symlinks(home_directory, monkeypatch):
    monkeypatch.setattr("agentobs.analysis.logs.TAIL_BYTES", 15)
    (directory := home_directory / ".claude" / "debug").mkdir(parents=True)
    (directory / "a.txt").write_text("DB_PASSWORD=hunter2222\nlast\n")
    (directory / "link.txt").symlink_to(directory / "a.txt")
    tail = analysis.tail_log("claude", "a.txt")
    assert (tail.lines, tail.cut, analysis.log_files().total) == (("last",), True, 1)
    with pytest.raises(ConfigError, match="lines must be"):
        analysis.tail_log("claude", "a.txt", lines=0)
