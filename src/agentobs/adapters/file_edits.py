"""File changes derived from a tool call's arguments, and line counts of diffs."""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple
lazy import difflib

from agentobs._util.tool_kinds import PATH_FIELDS, get_tool_kind
from agentobs.adapters.fields import build_diff
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, FileEdit, ToolCall

type EditAction = Literal["create", "edit", "delete"]

_OLD_TEXT_FIELDS = ("old_string", "oldString", "old_str", "oldText", "old_text", "old_source")
_NEW_TEXT_FIELDS = (
    *("new_string", "newString", "new_str", "newText", "new_text", "new_source"),
    *("content", "contents", "file_text"),
)
_PATCH_FIELDS = ("patchText", "patch", "input", "cmd", "command")
_PATCH_ACTIONS: dict[str, EditAction] = {"Add": "create", "Update": "edit", "Delete": "delete"}
_PATCHED_FILE_PATTERN = re.compile(
    r"^\*\*\* (Add|Update|Delete) File: (.+)\n((?:(?!\*\*\* \w+ (?:File:|Patch)).*\n)*)", re.MULTILINE
)
_HUNK_HEADER_PATTERN = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_PREAMBLE_PREFIXES = ("===", "diff ", "index ", "new file", "create file", "deleted file")
_MAX_COMPARED_LINES = 1000  # comparing lines takes quadratic time in the worst case


class FileChange(NamedTuple):
    path: str
    action: EditAction
    diff: str


class PendingEdits:
    """The calls of editing tools that have no result yet, for an agent that records no diffs."""

    def __init__(self) -> None:
        self._calls_by_key: dict[str, ToolCall] = {}

    def add_call(self, call: ToolCall) -> None:
        if is_editing_tool(call.name):
            self._calls_by_key[call.key] = call

    def pop_edits(self, key: str, location: EventFields) -> Iterator[FileEdit]:
        """Yield the edits, at `location`, of the call `key`, which has succeeded."""
        if call := self._calls_by_key.pop(key, None):
            for path, action, diff in derive_changes(call.name, call.input.value()):
                yield FileEdit(**location, key=key, path=path, action=action, diff=Body(diff))


def is_editing_tool(tool_name: str) -> bool:
    return tool_name == "editor" or get_tool_kind(tool_name) in ("write", "edit")


def derive_changes(tool_name: str, arguments: object) -> list[FileChange]:
    """Return the changes that `arguments` of `tool_name` describe: a patch, new content, or replacements."""
    if not isinstance(arguments, Mapping):
        return parse_patch(arguments)
    if not (path := get_first_string(arguments, PATH_FIELDS)):
        return next(filter(None, (parse_patch(arguments.get(name)) for name in _PATCH_FIELDS)), [])
    if arguments.get("command") == "view":
        return []
    replacements = edits if isinstance(edits := arguments.get("edits"), list) else [arguments]
    diffs = (
        compare_texts(
            get_first_string(replacement, _OLD_TEXT_FIELDS),
            "" if replacement.get("edit_mode") == "delete" else get_first_string(replacement, _NEW_TEXT_FIELDS),
        )
        for replacement in replacements
        if isinstance(replacement, Mapping)
    )
    action: EditAction = "delete" if tool_name.lower().startswith("delete") else "edit"
    return [FileChange(path, action, "\n".join(filter(None, diffs)))]


def parse_patch(patch: object) -> list[FileChange]:
    """Return the changes in `patch`, which is text in the `*** Begin Patch` format or a command that ends with it."""
    text = patch[-1] if isinstance(patch, list) and patch else patch
    return [
        FileChange(path.strip(), _PATCH_ACTIONS[operation], diff.rstrip("\n"))
        for operation, path, diff in _PATCHED_FILE_PATTERN.findall(text if isinstance(text, str) else "")
    ]


def compare_texts(old_text: str, new_text: str) -> str:
    """Return a diff from `old_text` to `new_text`, without headers, in which unchanged lines are context."""
    old_lines, new_lines = old_text.splitlines(), new_text.splitlines()
    if max(len(old_lines), len(new_lines)) > _MAX_COMPARED_LINES:
        return build_diff(old_text, new_text)
    return "\n".join(list(difflib.unified_diff(old_lines, new_lines, n=_MAX_COMPARED_LINES, lineterm=""))[3:])


def count_changed_lines(diff: str) -> tuple[int, int]:
    """Return the numbers of added and removed lines in `diff`.

    A removed `-- a` followed by an added `++ b` looks like a file header, so such a pair is a header only outside a
    hunk, and next to a hunk header or a preamble.
    """
    lines = diff.split("\n")
    added_count = removed_count = hunk_line_count = 0
    for index, line in enumerate(lines):
        if hunk_header := _HUNK_HEADER_PATTERN.match(line):
            hunk_line_count = sum(int(line_count or 1) for line_count in hunk_header.groups())
        elif hunk_line_count <= 0 and _is_file_header(lines, index):
            added_count -= 1  # the next line is the other half of the header
        else:
            added_count += line.startswith("+")
            removed_count += line.startswith("-")
            hunk_line_count -= {"+": 1, "-": 1, "\\": 0}.get(line[:1], 2)
    return added_count, removed_count


def get_first_string(arguments: Mapping[str, object], field_names: tuple[str, ...]) -> str:
    """Return the first non-empty string in `arguments` under one of `field_names`, or an empty string."""
    return next((value for name in field_names if isinstance(value := arguments.get(name), str) and value), "")


def _is_file_header(lines: list[str], index: int) -> bool:
    if not lines[index].startswith("--- "):
        return False
    second_line, next_line, *_ = *lines[index + 1 : index + 3], "", ""
    is_after_preamble = index > 0 and lines[index - 1].startswith(_PREAMBLE_PREFIXES)
    return second_line.startswith("+++ ") and (is_after_preamble or next_line.startswith("@@"))
