"""Access to the fields of responses, which may be SDK objects or dicts and may hold values of any type."""

import functools
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

_MAX_REQUEST_TOKENS = 10**12
_MAX_REQUEST_COST_USD = 100_000


def get_field(container: Any, *path: str) -> Any:
    """Return the value at `path` in the SDK object or dict `container`, or `None` if any key is missing.

    Dict keys may be in snake case or camel case.
    """
    for name in path:
        if container is None:
            break
        if isinstance(container, Mapping):
            container = container[name] if name in container else container.get(to_camel_case(name))
        else:
            container = getattr(container, name, None)
    return container


def get_count(container: Any, *path: str) -> int:
    """Return the number at `path` in `container` as a non-negative integer, or 0 if there is none."""
    if (value := get_field(container, *path)) is None:
        return 0
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:  # Protobuf writes an int64 as a JSON string
        value = int(value)
    return int(value) if isinstance(value, int | float) and 0 < value <= _MAX_REQUEST_TOKENS else 0


def get_first_count(container: Any, names: Sequence[str]) -> int:
    """Return the first nonzero count in `container` under one of `names`, or 0 if there is none."""
    for name in names if container is not None else ():
        if count := get_count(container, name):
            return count
    return 0


def get_text(container: Any, *path: str) -> str:
    """Return the string or enum value at `path` in `container`, or an empty string if there is none."""
    value = get_field(container, *path)
    return text if isinstance(text := getattr(value, "value", value), str) else ""


def get_items(container: Any, *path: str) -> Sequence[Any]:
    """Return the list at `path` in `container`, or an empty one if there is none."""
    return value if isinstance(value := get_field(container, *path), list | tuple) else ()


def get_amount(container: Any, *path: str, exponent: int = 0) -> Decimal | None:
    """Return the number at `path` in `container` times `10**exponent`, or `None` if that is not a plausible cost."""
    if isinstance(value := get_field(container, *path), bool) or not isinstance(value, int | float | str | Decimal):
        return None
    try:
        amount_usd = Decimal(str(value)).scaleb(exponent)
        return amount_usd if 0 <= amount_usd <= _MAX_REQUEST_COST_USD else None
    except ArithmeticError, ValueError:
        return None


@functools.cache
def to_camel_case(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)
