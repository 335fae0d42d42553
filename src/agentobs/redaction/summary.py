"""The short, redacted summaries of values that the ledger stores."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence, Set, ValuesView
from enum import Enum
from itertools import islice
from json.encoder import encode_basestring
from typing import Any

from agentobs.redaction.cards import MIN_CARD_NUMBER
from agentobs.redaction.names import Hint, classify_name
from agentobs.redaction.rule import decode_text, encode_text
from agentobs.redaction.scan import find_secrets, has_secret, has_secret_candidate, mask_spans, redact_bytes
from agentobs.redaction.structure import (
    CYCLE,
    MAX_DEPTH,
    TOO_DEEP,
    VALUE_KEYS,
    get_entry_hint,
    get_inherited_hint,
    get_item_hint,
    is_secret,
    mask_across_items,
)
from agentobs.redaction.values import REDACTED

DEFAULT_LIMIT_CHARS = 500
PREFIX = 1500
"""The number of characters of a text that `summarise` scans, plus the amount by which its `limit` exceeds 500."""

# The end of a prefix is scanned but never output, because it may contain a secret too truncated to be detected.
_LOOKAHEAD_CHARS = 300
# Modules whose objects have a short, informative `str()`. For other objects, `str()` and `repr()` have unbounded cost.
SAFE_STR_MODULES = frozenset({"datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid", "zoneinfo"})
_SCAN_BATCH_SIZE = 16

type Draft = tuple[str, str]  # a summary, and the text that must contain no secret for the summary to be valid
_key_prefix_cache: dict[object, str] = {}


def summarise(value: object, limit: int = DEFAULT_LIMIT_CHARS) -> str:
    """Return a redacted summary of `value` that any database can store.

    A `str` remains text. Any other value becomes compact JSON-like text, at a cost bounded by `limit`.

    Args:
        value: The value to summarize. A long text may be truncated to its first `PREFIX` characters, but no fewer,
            because a shorter text is assumed to be complete.
        limit: The maximum length of the summary, in characters.
    """
    if limit <= 0:
        return ""
    if (draft := _build_draft(value, limit)) and _is_clean(draft[1]):
        return draft[0]
    if isinstance(value, str):
        return _summarize_text(value, limit)
    writer = _SummaryWriter(limit)
    writer.write_value(value, Hint.NONE)
    return "".join(writer.chunks)[:limit]


def summarise_all(values: Sequence[object], limits: Sequence[int]) -> list[str]:
    """Return `summarise(value, limit)` for each pair of `values` and `limits`.

    Few values contain a candidate secret, so consecutive values are scanned in batches.
    """
    summaries: list[str] = []
    for start_index in range(0, len(values), _SCAN_BATCH_SIZE):
        batch = (
            values[start_index : start_index + _SCAN_BATCH_SIZE],
            limits[start_index : start_index + _SCAN_BATCH_SIZE],
        )
        drafts = list(map(_build_draft, *batch, strict=False))
        if not _is_clean("\n".join([draft[1] for draft in drafts if draft]), has_secret_candidate):
            summaries += map(summarise, *batch, strict=False)
        else:
            summaries += [
                draft[0] if draft else summarise(values[index], limits[index])
                for index, draft in enumerate(drafts, start_index)
            ]
    return summaries


def _build_draft(value: object, max_chars: int) -> Draft | None:
    if type(value) is dict:
        return _build_flat_draft(value, max_chars)
    if isinstance(value, str):
        prefix_length = PREFIX if max_chars <= DEFAULT_LIMIT_CHARS else _get_prefix_length(max_chars)
        if (prefix := _get_scan_prefix(value, max_chars, prefix_length)) is not None:
            return prefix[:max_chars], prefix
    return None


def _get_prefix_length(max_chars: int) -> int:
    return PREFIX + max(0, max_chars - DEFAULT_LIMIT_CHARS)


def _get_scan_prefix(text: str, max_chars: int, prefix_length: int) -> str | None:
    """Return the prefix of `text` that determines the redaction of its first `max_chars` characters.

    The result is `None` if that cannot be determined without scanning all `prefix_length` characters.
    """
    if len(text) <= max_chars:
        return text
    # Only the footer of a private key affects the redaction of earlier lines.
    line_end_offset = text.find("\n", max_chars, prefix_length)
    if line_end_offset < 0:
        return text if len(text) < prefix_length else None
    dash_offset = text.find("-", line_end_offset, prefix_length)  # a single-character search is ten times as fast
    return text[:line_end_offset] if dash_offset < 0 or text.find("END ", dash_offset, prefix_length) < 0 else None


def _is_clean(text: str, detect_secret: Callable[[bytes], object] = has_secret) -> bool:
    """Return whether `text` can be stored unchanged: it is valid Unicode, with no NUL and no `detect_secret` match."""
    try:
        return "\0" not in text and not detect_secret(text.encode())
    except UnicodeEncodeError:
        return False


def _summarize_text(text: str, max_chars: int) -> str:
    prefix_length = _get_prefix_length(max_chars)
    # Remove NUL first, so that secrets are detected in UTF-16 text that was decoded as UTF-8.
    data = text[:prefix_length].replace("\0", "").encode("utf-8", "replace")
    is_truncated = len(text) >= prefix_length
    spans = find_secrets(data, is_truncated=is_truncated)
    if is_truncated:
        visible_bytes = len(encode_text(decode_text(data)[:-_LOOKAHEAD_CHARS]))
        data, spans = data[:visible_bytes], [span for span in spans if span[0] < visible_bytes]
    return decode_text(redact_bytes(mask_spans(data, spans)) if spans else data)[:max_chars]


def _format_key_prefix(key: object) -> str | None:
    """Return the text `,"key":` that starts an entry, or `None` if `key` indicates a secret or contains one."""
    if type(key) is not str or len(key) > 40 or key in VALUE_KEYS or classify_name(key) or not _is_clean(key):
        return None
    if len(_key_prefix_cache) > 1024:
        _key_prefix_cache.clear()
    return _key_prefix_cache.setdefault(key, f",{encode_basestring(key)}:")


def _build_flat_draft(mapping: dict[object, object], max_chars: int) -> Draft | None:
    """Return a draft for `mapping` if it holds only scalars under non-secret keys, and `None` otherwise.

    This is the fast path for typical tool input.
    """
    summary = scan_text = ""
    for key, item in mapping.items():
        if not (key_prefix := _key_prefix_cache.get(key) or _format_key_prefix(key)):
            return None
        if type(item) is not str:
            if not (item is None or (isinstance(item, int) and type(item) in (int, bool) and item < MIN_CARD_NUMBER)):
                return None
            summary += key_prefix + _format_scalar(item)
        elif len(item) <= (remaining_chars := max_chars - len(summary)):
            summary, scan_text = f"{summary}{key_prefix}{encode_basestring(item)}", f"{scan_text}\n{item}"
        elif (prefix := _get_scan_prefix(item, remaining_chars, PREFIX)) is not None:
            summary = f"{summary}{key_prefix}{encode_basestring(prefix[:remaining_chars])}"
            scan_text = f"{scan_text}\n{prefix}"
        else:
            return None
        if len(summary) >= max_chars:
            break
    return f"{{{summary[1:]}}}"[:max_chars], scan_text


def _format_scalar(value: object) -> str:
    if value is None or isinstance(value, bool):
        return "null" if value is None else "true" if value else "false"
    if isinstance(value, int):
        return int.__repr__(value) if value.bit_length() < 2000 else "<int>"
    return float.__repr__(value) if isinstance(value, float) else repr(value)


def get_slot_names(value: object) -> list[str]:
    """Return the names of the `__slots__` of `value` that are set."""
    bases = type(value).__mro__[::-1]
    return [name for base in bases for name in vars(base).get("__slots__", ()) if hasattr(value, name)]


def _get_public_fields(value: object, max_count: int) -> dict[object, object]:
    """Return the public attributes of `value`, except those that its class excludes from `repr`.

    At most `max_count` names are read from its `__dict__`.
    """
    value_type = type(value)
    declared_fields = [
        *getattr(value_type, "__dataclass_fields__", {}).values(),
        *getattr(value_type, "__attrs_attrs__", ()),
    ]
    hidden_names = {field.name for field in declared_fields if not field.repr}
    hidden_names |= {name for name, field in getattr(value_type, "__pydantic_fields__", {}).items() if not field.repr}
    names = [*get_slot_names(value), *islice(getattr(value, "__dict__", ()), max_count)]
    return {name: getattr(value, name) for name in names if not name.startswith("_") and name not in hidden_names}


class _SummaryWriter:
    """A writer of JSON-like text that stops after `max_chars` characters.

    Every step writes at least one character, which bounds the work.
    """

    def __init__(self, max_chars: int) -> None:
        self.chunks: list[str] = []
        self._remaining_chars = max_chars
        self._prefix_length = _get_prefix_length(max_chars)
        self._ancestor_ids: list[int] = []

    def _append_chunk(self, chunk: str) -> None:
        self.chunks.append(chunk)
        self._remaining_chars -= len(chunk)

    def _write_string(self, text: str, hint: Hint) -> None:
        self._append_chunk(
            encode_basestring(REDACTED if hint and is_secret(hint, text) else summarise(text, self._remaining_chars))
        )

    def write_value(self, value: object, hint: Hint) -> None:
        if self._remaining_chars <= 0:
            return
        if type(value) is str:
            self._write_string(value, hint)
        elif id(value) in self._ancestor_ids or len(self._ancestor_ids) >= MAX_DEPTH:
            self._append_chunk(f'"{CYCLE if id(value) in self._ancestor_ids else TOO_DEEP}"')
        else:
            self._ancestor_ids.append(id(value))
            try:
                self._write_object(value, hint)
            except Exception:  # a caller's object may fail in any way, and its tool call must still be recorded
                self._append_chunk(f"<{type(value).__name__}>")
            self._ancestor_ids.pop()

    def _write_object(self, value: Any, hint: Hint) -> None:
        value_type = type(value)
        if isinstance(value, Mapping):
            self._write_mapping(value, get_inherited_hint(hint))
        elif isinstance(value, str):
            self._write_string(value, hint)
        elif isinstance(value, bytes | bytearray | memoryview):
            self._write_string(bytes(value[: 4 * self._prefix_length]).decode("utf-8", "replace"), hint)
        elif isinstance(value, tuple) and hasattr(value, "_asdict"):
            self._write_mapping(value._asdict(), get_inherited_hint(hint))
        elif isinstance(value, Sequence | Set | ValuesView | deque):
            self._write_items(value, hint)
        elif (hint and is_secret(hint, value)) or (self._is_card_number(value)):
            self._append_chunk(f'"{REDACTED}"')
        elif value is None or isinstance(value, int | float) or value_type is complex:
            self._append_chunk(_format_scalar(value))
        elif isinstance(value, Enum):
            self.write_value(value.value, hint)
        elif any(base.__module__.partition(".")[0] in SAFE_STR_MODULES for base in value_type.__mro__):
            self._write_string(str(value), hint)
        elif isinstance(value, BaseException):
            self._append_chunk(value_type.__name__)
            self._write_items(value.args, hint, "()")
        elif not isinstance(value, type) and (fields := _get_public_fields(value, self._remaining_chars)):
            self._write_mapping(fields, Hint.NONE)
        else:
            self._append_chunk(f"<{value_type.__name__}>")

    def _is_card_number(self, value: object) -> bool:
        """Return whether `value` is a card number. The text just written has the key that tells one from an id."""
        if type(value) is not int or value < MIN_CARD_NUMBER:
            return False
        return has_secret(encode_text("".join(self.chunks[-2:]) + _format_scalar(value)))

    def _write_mapping(self, mapping: Mapping[object, object], hint: Hint) -> None:
        self._append_chunk("{")
        for index, (key, item) in enumerate(mapping.items()):
            if self._remaining_chars <= 0:
                return
            if index:
                self._append_chunk(",")
            self.write_value(key, Hint.NONE)
            self._append_chunk(":")
            self.write_value(item, max(hint, get_entry_hint(mapping, key)))
        self._append_chunk("}")

    def _write_items(self, values: Any, hint: Hint, brackets: str = "[]") -> None:
        self._append_chunk(brackets[0])
        items: list[object] = []
        char_count = 0
        for item in islice(values, max(self._remaining_chars, 0) // 2 + 3):
            if isinstance(item, str):
                item = item[: self._prefix_length]
                char_count += len(item)
            items.append(item)
            if char_count >= self._prefix_length:
                break
        # A truncated string is not masked here, because shortening it would make it appear complete.
        complete_count = len(items) - (
            isinstance(last_item := items[-1] if items else "", str) and len(last_item) >= self._prefix_length
        )
        for index, item in enumerate([*mask_across_items(items[:complete_count]), *items[complete_count:]]):
            if self._remaining_chars <= 0:
                return
            if index:
                self._append_chunk(",")
            self.write_value(
                item, max(hint, get_item_hint(values if isinstance(values, list | tuple) else items, index))
            )
        self._append_chunk(brackets[1] if char_count < self._prefix_length or len(items) == len(values) else ",...]")
