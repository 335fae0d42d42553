"""Creation of redacted copies of text and nested tool input."""

from collections import deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from enum import Enum
from types import ModuleType
from typing import Any, overload
lazy import copy

from agentobs.redaction.exposure import Exposure
from agentobs.redaction.names import MAX_NAME_LENGTH, Hint
from agentobs.redaction.results import mask_result
from agentobs.redaction.scan import redact_bytes, redact_text
from agentobs.redaction.structure import (
    CYCLE,
    MAX_DEPTH,
    TOO_DEEP,
    get_entry_hint,
    get_inherited_hint,
    get_item_hint,
    is_secret,
    mask_across_items,
)
from agentobs.redaction.summary import SAFE_STR_MODULES, get_slot_names, summarise
from agentobs.redaction.values import REDACTED

__all__ = ["MAX_DEPTH", "RedactingCopier", "redact"]

_CONTAINER_TYPES = Mapping, list, tuple, set, frozenset
_VIEW_TYPES = deque, ItemsView, KeysView, ValuesView  # copied as lists


@overload
def redact(text: str) -> str: ...
@overload
def redact[K](text: Mapping[K, Any]) -> dict[K, Any]: ...
@overload
def redact(text: list[Any]) -> list[Any]: ...
@overload
def redact(text: tuple[Any, ...]) -> tuple[Any, ...]: ...
@overload
def redact(text: object) -> object: ...
def redact(text: object) -> object:
    """Return a copy of `text` with each secret replaced by `[REDACTED]`.

    A mapping, list, tuple or set is copied with the same structure, and values under keys that indicate a secret are
    also replaced. A container nested deeper than `MAX_DEPTH` becomes `[TOO DEEP]`, and one that contains itself
    becomes `[CYCLE]`. Bytes remain bytes, a number is kept unless it is a card number, and any other object becomes its
    summary.
    """
    return redact_text(text) if isinstance(text, str) else RedactingCopier().copy_value(text)


class RedactingCopier:
    """A copier of one value that redacts the text in it.

    Args:
        mask_text: A further redaction of each text or integer, which also receives the key that it is under.
        exposure: The exposure of the call that returned the value.
        should_copy_objects: Whether an object is copied with its type, instead of being summarized.
    """

    def __init__(
        self,
        mask_text: Callable[[str, str], str] | None = None,
        *,
        exposure: Exposure = Exposure.NONE,
        should_copy_objects: bool = False,
    ) -> None:
        self._mask_text = mask_text
        self._exposure = exposure
        self._should_copy_objects = should_copy_objects
        self._ancestor_ids: set[int] = set()
        # A shared container is copied once. The reference to the original prevents its id from being reused.
        self._copies: dict[tuple[int, Hint, str], tuple[object, object]] = {}

    def copy_value(self, value: object, hint: Hint = Hint.NONE, depth: int = 0, field_name: str = "") -> object:
        """Return a redacted copy of `value`, which is `depth` levels deep under the key `field_name` with `hint`."""
        if not isinstance(value, _CONTAINER_TYPES) and not (self._should_copy_objects and _is_composite(value)):
            return self._copy_scalar(value, hint, field_name)
        if id(value) in self._ancestor_ids:
            return CYCLE
        if depth >= MAX_DEPTH:
            return TOO_DEEP
        if (copy_key := (id(value), hint, field_name if self._mask_text else "")) not in self._copies:
            self._ancestor_ids.add(id(value))
            self._copies[copy_key] = value, self._copy_container(value, hint, depth + 1, field_name)
            self._ancestor_ids.remove(id(value))
        return self._copies[copy_key][1]

    def _copy_container(self, value: Any, hint: Hint, depth: int, field_name: str) -> object:
        if isinstance(value, Mapping):
            return self._copy_mapping(value, get_inherited_hint(hint), depth)
        if isinstance(value, set | frozenset):
            members = {self.copy_value(item, hint, depth, field_name) for item in value}
            return members if isinstance(value, set) else frozenset(members)
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return value._make(self._copy_mapping(value._asdict(), get_inherited_hint(hint), depth).values())  # type: ignore[attr-defined]
        if isinstance(value, Iterator):
            return (self.copy_value(item, hint, depth, field_name) for item in value)
        if not isinstance(value, list | tuple):
            if isinstance(value, _VIEW_TYPES):
                return self._copy_container(list(value), hint, depth, field_name)
            return self._copy_object(value, get_inherited_hint(hint), depth)
        items = [
            self.copy_value(item, max(hint, get_item_hint(value, index)), depth, field_name)
            for index, item in enumerate(mask_across_items(value))
        ]
        return items if isinstance(value, list) else tuple(items)

    def _copy_mapping(self, mapping: Mapping[object, object], hint: Hint, depth: int) -> dict[object, object]:
        result: dict[object, object] = {}
        for key, item in mapping.items():
            redacted_key = self._redact_text(key, "") if type(key) is str else self.copy_value(key, Hint.NONE, depth)
            if redacted_key in result:  # two different keys were redacted to the same text
                redacted_key = f"{redacted_key} {len(result) + 1}"
            entry_hint, field_name = max(hint, get_entry_hint(mapping, key)), key if type(key) is str else ""
            result[redacted_key] = self.copy_value(item, entry_hint, depth, field_name[-MAX_NAME_LENGTH:])
        return result

    def _copy_object(self, value: object, hint: Hint, depth: int) -> object:
        """Return a shallow copy of `value` with its public attributes redacted."""
        attributes: dict[object, object] = {
            name: getattr(value, name)
            for name in [*get_slot_names(value), *getattr(value, "__dict__", ())]
            if not name.startswith("_") or name == "__pydantic_extra__"
        }
        redacted_values = self._copy_mapping(attributes, hint, depth).values()
        redacted_object = copy.copy(value)
        for name, redacted_value in zip(attributes, redacted_values, strict=True):
            object.__setattr__(redacted_object, str(name), redacted_value)  # the class may be frozen
        return redacted_object

    def _copy_scalar(self, value: object, hint: Hint, field_name: str) -> object:
        if hint and is_secret(hint, value):
            return REDACTED.encode() if isinstance(value, bytes) else REDACTED
        if isinstance(value, str):
            redacted_text = mask_result(self._redact_text(value, field_name), self._exposure)
            return value if redacted_text == value else redacted_text
        if isinstance(value, bytes):
            if self._mask_text is None:
                return redact_bytes(value)
            return self._mask_text(redact_bytes(value).decode("latin-1"), field_name).encode("latin-1", "replace")
        if type(value) is int and 10**6 <= value < 10**19:  # a card number, phone number or national id
            labeled_number = f"{field_name}: {value}"
            return value if self._redact_text(labeled_number, "").endswith(str(value)) else REDACTED
        if value is None or isinstance(value, int | float):
            return value
        if not self._should_copy_objects:
            return self._redact_text(summarise(value), field_name) if self._mask_text else summarise(value)
        if type(value).__module__.partition(".")[0] in SAFE_STR_MODULES:
            redacted_text = self._redact_text(str(value), field_name)
            return value if redacted_text == str(value) else redacted_text
        return value

    def _redact_text(self, text: str, field_name: str) -> str:
        redacted_text = redact_text(text)
        return self._mask_text(redacted_text, field_name) if self._mask_text else redacted_text


def _is_composite(value: object) -> bool:
    """Return whether `value`, which is not a built-in container, holds other values."""
    if isinstance(value, str | bytes | int | float | Enum | ModuleType) or callable(value):
        return False
    if type(value).__module__.partition(".")[0] in SAFE_STR_MODULES:
        return False
    return isinstance(value, (Iterator, *_VIEW_TYPES)) or hasattr(value, "__dict__") or bool(get_slot_names(value))
