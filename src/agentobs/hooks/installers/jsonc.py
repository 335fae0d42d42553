"""Parsing and in-place editing of JSON with comments (JSONC), preserving every comment."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_STRING_OR_COMMENT_PATTERN = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|(//[^\n]*|/\*(?s:.*?)(?:\*/|\Z))')
_WHITESPACE_PATTERN = re.compile(r"\s*")
_decode_value_at = json.JSONDecoder().raw_decode

type Splice = tuple[int, int, str]


class _Member(NamedTuple):
    """Member of an object or array with its offsets. `key` is `None` in an array, and `comma_offset` for the last."""

    key: str | None
    value: Any
    start_offset: int
    value_offset: int
    end_offset: int
    comma_offset: int | None


def find_comments(text: str) -> list[str]:
    return [comment for comment in _STRING_OR_COMMENT_PATTERN.findall(text) if comment]


def blank_comments(text: str) -> str:
    """Return `text` as plain JSON, with comments replaced by spaces so that offsets are unchanged."""
    return _STRING_OR_COMMENT_PATTERN.sub(lambda match: re.sub(".", " ", match[1]) if match[1] else match[0], text)


def rewrite_jsonc(text: str, value: object, indent: str) -> str:
    """Return `text` with the minimal edits that make it encode `value`. `text` must be valid, with LF line endings."""
    editor = _JsoncEditor(text, indent)
    splices = sorted(editor.iter_splices(editor.skip_whitespace(0), value), key=lambda splice: splice[:2])
    chunks, copied_offset = list[str](), 0
    for start_offset, end_offset, replacement in splices:
        chunks += text[copied_offset:start_offset], replacement
        copied_offset = max(copied_offset, end_offset)
    return "".join(chunks) + text[copied_offset:]


class _JsoncEditor:
    def __init__(self, text: str, indent: str) -> None:
        self.text, self.plain_json, self.indent = text, blank_comments(text), indent

    def skip_whitespace(self, offset: int) -> int:
        return match.end() if (match := _WHITESPACE_PATTERN.match(self.plain_json, offset)) else offset

    def iter_splices(self, start_offset: int, new_value: Any) -> Iterator[Splice]:
        old_value, end_offset = _decode_value_at(self.plain_json, start_offset)
        if _is_same_json(old_value, new_value):
            return
        line_indent = self._get_line_indent(start_offset)
        if not (isinstance(old_value, dict | list) and type(old_value) is type(new_value)):
            yield (
                start_offset,
                end_offset,
                self._extract_comments(start_offset, end_offset, line_indent)
                + self._serialize_value(new_value, line_indent),
            )
            return
        members = list(self._iter_members(start_offset))
        retained_values, added_members = _match_members(members, new_value)
        last_retained_index = max(retained_values, default=None)
        for index, member in enumerate(members):
            if index in retained_values:
                yield from self.iter_splices(member.value_offset, retained_values[index])
            else:
                yield self._build_removal_splice(member)
            needs_comma = index in retained_values and (index != last_retained_index or bool(added_members))
            if needs_comma and member.comma_offset is None:
                yield member.end_offset, member.end_offset, ","
            elif not needs_comma and member.comma_offset is not None:
                yield member.comma_offset, member.comma_offset + 1, ""
        if added_members:
            member_indent, insert_offset = line_indent + self.indent, len(self.text[: end_offset - 1].rstrip())
            lines = (
                f"\n{member_indent}{key_prefix}{self._serialize_value(value, member_indent)}"
                for key_prefix, value in added_members
            )
            yield (
                insert_offset,
                insert_offset,
                ",".join(lines) + ("" if "\n" in self.text[insert_offset:end_offset] else f"\n{line_indent}"),
            )

    def _iter_members(self, start_offset: int) -> Iterator[_Member]:
        offset = self.skip_whitespace(start_offset + 1)
        while self.plain_json[offset] not in "]}":
            key, value_offset = None, offset
            if self.plain_json[start_offset] == "{":
                key, key_end_offset = _decode_value_at(self.plain_json, offset)
                value_offset = self.skip_whitespace(self.skip_whitespace(key_end_offset) + 1)
            value, end_offset = _decode_value_at(self.plain_json, value_offset)
            comma_offset = (
                next_offset if self.plain_json[next_offset := self.skip_whitespace(end_offset)] == "," else None
            )
            yield _Member(key, value, offset, value_offset, end_offset, comma_offset)
            offset = next_offset if comma_offset is None else self.skip_whitespace(comma_offset + 1)

    def _build_removal_splice(self, member: _Member) -> Splice:
        if comment_text := self._extract_comments(
            member.start_offset, member.end_offset, self._get_line_indent(member.start_offset)
        ):
            return member.start_offset, member.end_offset, comment_text
        is_at_line_end = self.text.startswith(("\n", ",\n"), member.end_offset)
        return (
            len(self.text[: member.start_offset].rstrip()) if is_at_line_end else member.start_offset,
            member.end_offset,
            "",
        )

    def _extract_comments(self, start_offset: int, end_offset: int, line_indent: str) -> str:
        return "".join(f"{comment}\n{line_indent}" for comment in find_comments(self.text[start_offset:end_offset]))

    def _get_line_indent(self, offset: int) -> str:
        line = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        return line[: len(line) - len(line.lstrip())]

    def _serialize_value(self, value: object, line_indent: str) -> str:
        return json.dumps(value, indent=self.indent, ensure_ascii=False).replace("\n", f"\n{line_indent}")


def _is_same_json(old_value: object, new_value: object) -> bool:
    return json.dumps(old_value, sort_keys=True) == json.dumps(new_value, sort_keys=True)  # unlike `1 == True`


def _match_members(members: list[_Member], new_value: Any) -> tuple[dict[int, Any], list[tuple[str, Any]]]:
    """Match `members` against `new_value`.

    Return the new value of each retained member by index, and the key prefix and value of each member to add.
    """
    if isinstance(new_value, dict):
        existing_keys = {member.key for member in members}
        added_members = [
            (f"{json.dumps(key, ensure_ascii=False)}: ", value)
            for key, value in new_value.items()
            if key not in existing_keys
        ]
        values_by_index = {
            index: new_value[member.key] for index, member in enumerate(members) if member.key in new_value
        }
        return values_by_index, added_members
    retained_values: dict[int, Any] = {}
    for index, member in enumerate(members):
        for value in new_value[len(retained_values) : len(retained_values) + 1]:
            if value == member.value or all(value != later_member.value for later_member in members[index:]):
                retained_values[index] = value
    return retained_values, [("", value) for value in new_value[len(retained_values) :]]
