"""Hints that a value in nested input is a secret, derived from its key and adjacent items."""

from collections.abc import Mapping, Sequence

from agentobs.redaction.assignments import is_secret_literal, is_session_id
from agentobs.redaction.names import MAX_NAME_LENGTH, Hint, classify_name
from agentobs.redaction.rule import compile_re, decode_text, encode_text
from agentobs.redaction.scan import find_secrets, mask_spans
from agentobs.redaction.values import REDACTED, SAMPLE_BYTES, is_placeholder

MAX_DEPTH = 64
TOO_DEEP = "[TOO DEEP]"
CYCLE = "[CYCLE]"

VALUE_KEYS = frozenset({"value", "Value", "values", "ParameterValue", "default"})
_NAME_KEYS = ("name", "Name", "key", "Key", "ParameterKey", "header")


def _get_key_hint(name: object) -> Hint:
    if isinstance(name, bytes):
        name = name[-MAX_NAME_LENGTH:].decode("latin-1")
    return classify_name(name) if isinstance(name, str) else Hint.NONE


def get_inherited_hint(hint: Hint) -> Hint:
    """Return the hint that the entries of a mapping inherit from the mapping's own `hint`.

    Every entry under `password` is secret, but the fields of a `session` or a `key` are not.
    """
    return hint if hint > Hint.WEAK else Hint.NONE


def get_entry_hint(mapping: Mapping[object, object], key: object) -> Hint:
    if isinstance(key, str) and key in VALUE_KEYS:
        return max(_get_key_hint(mapping.get(name)) for name in _NAME_KEYS)
    if key in ("data", "stringData") and isinstance(kind := mapping.get("kind"), str) and kind == "Secret":
        return Hint.PASSWORD
    hint = _get_key_hint(key)
    if hint is Hint.WEAK and isinstance(key, str) and isinstance(value := mapping[key], str):
        return Hint.NONE if is_session_id(encode_text(key), encode_text(value[:SAMPLE_BYTES])) else hint
    return hint


def get_item_hint(items: Sequence[object], index: int) -> Hint:
    """Return the hint for `items[index]`, if it follows a flag such as `--token` or ends a (name, value) pair."""
    name, item = items[index - 1], items[index]
    if not index or not isinstance(name, str | bytes) or len(name) > MAX_NAME_LENGTH:
        return Hint.NONE
    text = encode_text(name) if isinstance(name, str) else name
    if compile_re(r"--?(?!no-)[\w-]+\Z").match(text):
        return Hint.NONE if isinstance(item, str) and item.startswith("--") else _get_key_hint(name)
    if len(items) != 2 or not compile_re(r"[\w-]+\Z").match(text):
        return Hint.NONE
    is_name_list = isinstance(items, list) and text.islower() and isinstance(item, str) and _is_name(item)
    return Hint.NONE if is_name_list else _get_key_hint(name)


def _is_name(text: str) -> bool:
    return bool(compile_re(r"[a-z_]{1,30}\Z").match(encode_text(text[:SAMPLE_BYTES])))


def is_secret(hint: Hint, value: object) -> bool:
    """Return whether the scalar `value` must be redacted entirely, given the `hint` of its name."""
    if isinstance(value, str):
        value = encode_text(value[:SAMPLE_BYTES])
    if isinstance(value, bytes):
        return is_secret_literal(hint, value[:SAMPLE_BYTES]) if hint is Hint.WEAK else not _is_empty_or_reference(value)
    return hint > Hint.WEAK and value is not None and not isinstance(value, bool)


def _is_empty_or_reference(value: bytes) -> bool:
    # Under a secret key, even "x" or "!!!" is redacted. Only an unambiguous reference, boolean or null is preserved.
    return not value or (
        bool(compile_re(r"(?i)[$<{\[]|(?:none|null|true|false)\Z").match(value)) and is_placeholder(value)
    )


def mask_across_items(items: Sequence[object]) -> Sequence[object]:
    """Mask the secrets that are detectable only when `items` are joined as one command line or one multiline text."""
    encoded_items = [encode_text(item) for item in items if isinstance(item, str)]
    if len(encoded_items) < 2 or len(encoded_items) < len(items):
        return items
    is_command = bool(compile_re(r"\w[\w./-]*\Z|/[\w./-]+\Z").match(encoded_items[0])) and any(
        encoded_item.startswith(b"-") for encoded_item in encoded_items
    )
    spans = find_secrets((b" " if is_command else b"\n").join(encoded_items))[::-1]
    if not spans:
        return items
    masked_items, start_offset = [], 0
    for encoded_item in encoded_items:
        end_offset, item_spans = start_offset + len(encoded_item), []
        while spans and spans[-1][0] < end_offset:
            item_spans.append((max(spans[-1][0] - start_offset, 0), spans[-1][1] - start_offset))
            if spans[-1][1] > end_offset + 1:
                break
            spans.pop()
        should_mask_whole = is_command and item_spans and item_spans[0][0] == 0
        masked_items.append(REDACTED if should_mask_whole else decode_text(mask_spans(encoded_item, item_spans)))
        start_offset = end_offset + 1
    return masked_items
