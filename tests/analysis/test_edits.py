"""Tests of the line counts of edits, with and without their transcript."""

import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentobs import ingest
from agentobs.adapters.file_edits import compare_texts, count_changed_lines

from support import claude, codex
from support.timelines import list_edits

LONG_TEXT = "line of text\n" * 100
source_lines = st.lists(st.sampled_from(["-- a", "++ b", "- c", "@@ d", "e", ""]), max_size=12)


def write_call(name, arguments, output="done", **result_fields):
    call = claude.make_response("m1", content=claude.make_tool_use("toolu_1", name, **arguments))
    return claude.append_transcript(
        "s1", [claude.make_prompt(), call, claude.make_tool_result("toolu_1", output, **result_fields)]
    )


@given(source_lines, source_lines, st.integers(0, 2))
def test_line_counts_ignore_only_file_headers(old_lines, new_lines, context_line_count):
    diff_lines = list(difflib.unified_diff(old_lines, new_lines, "a", "b", n=context_line_count, lineterm=""))
    expected = tuple(sum(line.startswith(prefix) for line in diff_lines[2:]) for prefix in "+-")
    assert count_changed_lines("\n".join(diff_lines)) == expected
    assert count_changed_lines("\n".join(diff_lines * 2)) == tuple(2 * line_count for line_count in expected)


def test_diff_without_headers_counts_lines_that_look_like_headers():
    assert count_changed_lines(compare_texts("-- a\nb", "++ a\nb")) == (1, 1)


@pytest.mark.parametrize(
    ("name", "arguments", "tool_detail", "expected_counts"),
    [
        ("MultiEdit", {"edits": [{"old_string": "a", "new_string": "a\nb"}, {"old_string": "c\nd"}]}, {}, (1, 2)),
        ("NotebookEdit", {"new_source": "a\nb", "edit_mode": "insert"}, {}, (2, 0)),
        ("NotebookEdit", {"new_source": "a\nb"}, {"old_source": "a\nc\nd", "new_source": "a\nb"}, (1, 2)),
    ],
)
def test_edit_without_recorded_patch_is_counted(name, arguments, tool_detail, expected_counts):
    path_field = {"notebook_path" if name == "NotebookEdit" else "file_path": "a"}
    write_call(name, path_field | arguments, toolUseResult=path_field | tool_detail)
    assert list_edits("s1") == [("edit", "a", *expected_counts)]


@pytest.mark.parametrize(
    ("name", "arguments", "output", "expected"),
    [
        ("Edit", {"file_path": "a", "old_string": "a\nb", "new_string": "a\nc"}, "ok", ("a", 1, 1)),
        (
            "Edit",
            {"replace_all": True, "file_path": "a", "old_string": "a", "new_string": "b"},
            "ok",
            ("a", None, None),
        ),
        ("Edit", {"replace_all": False, "file_path": "a", "old_string": LONG_TEXT}, "ok", ("a", None, None)),
        ("Write", {"file_path": "a", "content": "a\nb"}, "File created", ("a", 2, 0)),
        ("Write", {"file_path": "a", "content": "a\nb"}, "File updated", ("a", 2, None)),
        ("Write", {"content": LONG_TEXT, "file_path": "a"}, "ok", ("(unknown file)", None, None)),
    ],
)
def test_deleted_transcript_leaves_exact_or_unknown_counts(name, arguments, output, expected, run_cli):
    path = write_call(name, arguments, output)
    ingest.import_history()
    path.unlink()
    assert list_edits("s1") == [("edit", *expected)]
    assert "None" not in run_cli("session", "s1", "--edits").stdout


@pytest.mark.parametrize(("line_count", "expected_counts"), [(2, (2, 0)), (200, (None, None))])
@pytest.mark.parametrize("name", ["apply_patch", "exec"])
def test_deleted_rollout_leaves_patched_files(name, line_count, expected_counts):
    patch = "*** Begin Patch\n*** Add File: a.py\n" + "+pass\n" * line_count + "*** End Patch"
    tool_input = f"await tools.apply_patch({patch!r})" if name == "exec" else patch
    rollout = codex.Rollout().add_turn().add_item("custom_tool_call", name=name, call_id="c" * 24, input=tool_input)
    path = rollout.add_item("custom_tool_call_output", call_id="c" * 24, output="Done").write_file()
    ingest.import_history()
    path.unlink()
    assert list_edits(rollout.id) == [("create", "a.py", *expected_counts)]
