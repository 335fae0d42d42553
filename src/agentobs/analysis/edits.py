"""File changes of a step, as recorded by its agent or else derived from the call's arguments."""

import contextlib
import json
import re

from agentobs._util.tool_kinds import PATH_FIELDS, get_tool_kind
from agentobs.adapters.file_edits import (
    FileChange,
    count_changed_lines,
    derive_changes,
    get_first_string,
    is_editing_tool,
    parse_patch,
)
from agentobs.analysis import redacted_text
from agentobs.analysis.entries import StepEntry
from agentobs.analysis.model import Edit
from agentobs.redaction import summarise
from agentobs.redaction.exposure import classify_written_file

UNKNOWN_PATH = "(unknown file)"

_STRING_FIELD_PATTERN = re.compile(r'[{,]("\w+":"(?:[^"\\]|\\.)*+")')
_CREATION_PATTERN = re.compile(r"\bcreated\b", re.IGNORECASE)


def parse_call_arguments(entry: StepEntry) -> dict[str, object]:
    """Return the unredacted arguments of `entry`; only complete strings are recovered from a truncated summary."""
    value = redacted_text.decode_body(entry.body)
    if isinstance(value, str):
        for text in (value, f"{{{','.join(_STRING_FIELD_PATTERN.findall(value))}}}"):
            with contextlib.suppress(ValueError, RecursionError):
                value = json.loads(text)
                break
    return value if isinstance(value, dict) else {}


def get_path_argument(arguments: dict[str, object]) -> str | None:
    return get_first_string(arguments, PATH_FIELDS) or None


def count_edits(entry: StepEntry) -> int:
    return len(entry.edits) or len(_derive_changes(entry))


def build_edits(entry: StepEntry, offset: int, limit: int | None) -> list[Edit]:
    changes = [FileChange(edit.path, edit.action, edit.diff.text()) for edit in entry.edits]
    if not any(change.diff for change in changes):
        changes = _derive_changes(entry) or changes
    edits = []
    for path, action, diff in changes:
        redacted_diff = redacted_text.sanitize_text(diff, classify_written_file(path))
        diff_text = redacted_text.slice_text(redacted_diff, offset, limit)
        edits.append(Edit(entry.id, entry.turn, summarise(path), action, *_count_lines(entry, diff), diff_text))
    return edits


def _derive_changes(entry: StepEntry) -> list[FileChange]:
    """Return the changes that the arguments of `entry` describe, or that its summary in the ledger still shows."""
    if entry.status != "success":
        return []
    is_editing_call = is_editing_tool(entry.label)
    if not entry.is_summary_only:
        return derive_changes(entry.label, redacted_text.decode_body(entry.body)) if is_editing_call else []
    summary, arguments = entry.body.text(), parse_call_arguments(entry)
    if is_editing_call and (changes := derive_changes(entry.label, arguments or summary)):
        return changes
    if "*** Begin Patch" in summary and (is_editing_call or entry.label == "exec" or "apply_patch" in summary):
        # The patch is truncated, or is a string literal in a script or a command.
        return parse_patch(summary.replace("\\n", "\n")) or [FileChange(UNKNOWN_PATH, "edit", "")]
    is_path_lost = is_editing_call and _is_truncated(entry) and arguments.get("command") != "view"
    return [FileChange(UNKNOWN_PATH, "edit", "")] if is_path_lost else []


def _is_truncated(entry: StepEntry) -> bool:
    summary = entry.body.text()
    with contextlib.suppress(ValueError, RecursionError):
        return not isinstance(json.loads(summary), dict)
    return "*** End Patch" not in summary


def _count_lines(entry: StepEntry, diff: str) -> tuple[int | None, int | None]:
    """Return the numbers of lines that `diff` adds and removes, or `None` where the summary of `entry` omits them."""
    added_count, removed_count = count_changed_lines(diff)
    if not entry.is_summary_only:
        return added_count, removed_count
    arguments = parse_call_arguments(entry)
    if _is_truncated(entry) or not diff or arguments.get("replace_all") or arguments.get("replaceAll"):
        return None, None
    replaces_content = get_tool_kind(entry.label) == "write" or "new_source" in arguments
    is_new = arguments.get("edit_mode") == "insert" or (
        entry.result is not None and _CREATION_PATTERN.search(entry.result.output.text())
    )
    return added_count, None if replaces_content and not is_new else removed_count
