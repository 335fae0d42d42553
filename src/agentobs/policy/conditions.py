"""Conditions on a tool's named arguments, such as `{"usd": {"gt": 100}}`."""

import enum
import itertools
import json
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any

from agentobs._util.config import normalize_key, suggest_choice
from agentobs.errors import ConfigError
from agentobs.policy.globs import Matcher, compile_regex, compile_text_glob
lazy from agentobs.policy import addresses

# A result of `None` means that the value cannot be compared, such as "lots" with 100.
type ValuePredicate = Callable[[object], bool | None]

_COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_ADDRESS_OPERATORS = ("host_in", "host_not_in", "domain_in", "domain_not_in")
OPERATORS = (*_COMPARISONS, "eq", "ne", "in", "not_in", "contains", "glob", "regex", *_ADDRESS_OPERATORS, "exists")
_SCALAR_TYPES = (str, bytes, int, float, Decimal, enum.Enum, os.PathLike)
_COLLECTION_TYPES = (list, tuple, set, frozenset)


class Condition:
    """Predicates on the argument `name`, which selects a nested value if it is dotted."""

    def __init__(self, name: str, predicates: tuple[ValuePredicate, ...], must_exist: bool) -> None:
        self.name = name
        self.predicates = predicates
        self.must_exist = must_exist

    def is_satisfied(self, arguments: object, *, is_allow_rule: bool) -> bool:
        """Return whether `arguments` satisfy the condition, resolving ambiguous values against the call.

        If `is_allow_rule` is true, every item of a list must match. Otherwise one matching item is enough, and a value
        that cannot be compared counts as a match.
        """
        values = list_argument_values(arguments, self.name)
        if not self.must_exist:
            return None in values or not values
        if is_allow_rule:
            return bool(values) and all(
                value is not None and all(predicate(value) for predicate in self.predicates) for value in values
            )
        return any(map(self._may_match, values))

    def select_matches(self, arguments: object) -> list[object]:
        """Return the values in `arguments` that satisfy the condition of a restrictive rule."""
        return list(filter(self._may_match, list_argument_values(arguments, self.name)))

    def _may_match(self, value: object) -> bool:
        if value is None:
            return False
        for predicate in self.predicates:  # noqa: SIM110 (a generator takes three times as long)
            if predicate(value) is False:
                return False
        return True


def list_argument_values(arguments: object, name: str, *, can_unwrap: bool = True) -> list[object]:
    """Return the values of the possibly dotted `name` in `arguments`, with lists flattened and `None` if it is missing.

    If `can_unwrap`, the fields of a tool's only argument count as arguments too.
    """
    if type(arguments) is dict or isinstance(arguments, Mapping):  # the first check is faster
        if name in arguments:
            value = arguments[name]
            return [value] if isinstance(value, _SCALAR_TYPES) else list(_iter_values(value, ()))
        if can_unwrap and len(arguments) == 1 and name.partition(".")[0] not in arguments:
            [only_value] = arguments.values()
            arguments = get_fields(only_value) or arguments
    return list(_iter_values(arguments, tuple(name.split("."))))


def parse_condition(name: str, specification: object, field_name: str) -> Condition:
    """Parse the `specification` of a condition on `name`, a key of the rule's field `field_name`.

    A string is shorthand for `glob`, a list for `in`, and any other value that is not a mapping for `eq`.
    """
    if not isinstance(specification, Mapping):
        specification = {_infer_operator(specification): specification}
    operators_by_key = {normalize_key(operator_name): operator_name for operator_name in OPERATORS}
    operands = {str(key): value for key, value in specification.items() if not str(key).startswith(("_", "$"))}
    location = f"{field_name}.{name}"
    if not operands:
        raise ConfigError("the condition has no operator", place=location, fix='Add one, such as {"gt": 100}.')
    predicates, must_exist, bounds = [], True, {}
    for key, operand in operands.items():
        if (operator_name := operators_by_key.get(normalize_key(key))) is None:
            raise ConfigError(f'unknown operator "{key}"', place=location, fix=suggest_choice(key, OPERATORS))
        try:
            if operator_name != "exists":
                predicates.append(_build_predicate(operator_name, operand))
                bounds[operator_name] = to_decimal(operand) if operator_name in _COMPARISONS else None
            elif not isinstance(operand, bool) or (not operand and len(operands) > 1):
                raise ValueError(f"expected true, or false with no other operator, got {_describe_operand(operand)}")
            else:
                must_exist = operand
        except ValueError as error:
            raise ConfigError(str(error), place=f"{location}.{operator_name}") from None
    for lower_name, upper_name in itertools.product(("gt", "gte"), ("lt", "lte")):
        lower_bound, upper_bound = bounds.get(lower_name), bounds.get(upper_name)
        is_closed_range = (lower_name, upper_name) == ("gte", "lte")
        if lower_bound is None or upper_bound is None or lower_bound < upper_bound:
            continue
        if not (is_closed_range and lower_bound == upper_bound):
            error_message = f"no number is both {lower_name} {lower_bound} and {upper_name} {upper_bound}"
            raise ConfigError(error_message, place=location, fix="Use two rules to match either.")
    return Condition(name, tuple(predicates), must_exist)


def _infer_operator(operand: object) -> str:
    if isinstance(operand, str):
        return "glob"
    return "in" if isinstance(operand, _COLLECTION_TYPES) else "eq"


def to_text(value: object) -> str:
    """Return `value` unchanged if it is text, and as compact JSON otherwise."""
    plain_value = _to_json_value(value)
    if isinstance(plain_value, str):
        return plain_value
    return json.dumps(plain_value, default=_to_json_value, separators=(",", ":"), ensure_ascii=False, skipkeys=True)


def get_fields(value: object) -> Mapping[str, object] | None:
    """Return the fields of `value`, or `None` unless it is a mapping, a dataclass, or an attrs or Pydantic object."""
    if isinstance(value, Mapping):
        return value
    value_type = type(value)
    names = (
        getattr(value_type, "__dataclass_fields__", None)
        or [field.name for field in getattr(value_type, "__attrs_attrs__", ())]
        or getattr(value_type, "__match_args__", None)
        or getattr(value_type, "model_fields", None)
    )
    return {name: getattr(value, name, None) for name in names} if names else None


def _to_json_value(value: Any) -> object:
    if isinstance(value, enum.Enum):
        return _to_json_value(value.value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, _COLLECTION_TYPES):
        return list(value)
    return get_fields(value) or str(value)


def _iter_values(value: object, keys: tuple[str, ...]) -> Iterator[object]:
    if keys and isinstance(value, Mapping):
        yield from _iter_values(value.get(keys[0]), keys[1:])
    elif keys and isinstance(value, list | tuple) and keys[0].isdecimal():
        yield from _iter_values(value[int(keys[0]) : int(keys[0]) + 1], keys[1:])
    elif isinstance(value, _COLLECTION_TYPES) and not (keys and hasattr(value, "_fields")):
        for item in value:
            yield from _iter_values(item, keys)
    elif keys:
        yield from _iter_values(getattr(value, keys[0], None), keys[1:])
    else:
        yield value


def to_decimal(value: object) -> Decimal | None:
    """Return `value` as a number, or `None` if it is neither a number nor the text of one."""
    try:
        number = Decimal(value if type(value) is int else to_text(value))
    except ArithmeticError:
        return None
    return None if number.is_nan() else number


def _normalize_value(value: object) -> object:
    number = to_decimal(value)
    return to_text(value).strip().casefold() if number is None else number


def _describe_operand(operand: object) -> str:
    """Describe `operand` for an error message, omitting any text because it may contain a secret."""
    if operand is None or isinstance(operand, int | float | Decimal):
        return to_text(operand)
    return "a string" if isinstance(operand, str) else f"a value of type {type(operand).__name__}"


def _build_predicate(operator_name: str, operand: object) -> ValuePredicate:
    if operator_name in _COMPARISONS:
        if (threshold := to_decimal(operand)) is None:
            raise ValueError(f"expected a number, got {_describe_operand(operand)}")
        return lambda value: (
            None if (number := to_decimal(value)) is None else _COMPARISONS[operator_name](number, threshold)
        )
    if operator_name in ("eq", "ne", "in", "not_in"):
        items = [operand] if operator_name in ("eq", "ne") else operand
        if not isinstance(items, _COLLECTION_TYPES):
            raise ValueError(f"expected a list, got {_describe_operand(operand)}")
        if not items and operator_name == "in":
            raise ValueError("the list is empty, so no value can match")
        for item in items:
            if callable(item) or isinstance(item, re.Pattern):
                raise ValueError(f'{_describe_operand(item)} equals no argument; use when= or "regex"')
            if item is None or isinstance(item, (Mapping, *_COLLECTION_TYPES)):
                raise ValueError(f"expected a string, number or boolean, got {_describe_operand(item)}")
        choices = set(map(_normalize_value, items))
        return lambda value: (_normalize_value(value) in choices) == (operator_name in ("eq", "in"))
    if operator_name in _ADDRESS_OPERATORS:
        return _build_address_predicate(operator_name, [operand] if isinstance(operand, str) else operand)
    if not isinstance(operand, str):
        raise ValueError(f"expected a string, got {_describe_operand(operand)}")
    if operator_name == "contains":
        return lambda value: operand.casefold() in to_text(value).casefold()
    matcher = compile_regex(operand) if operator_name == "regex" else compile_text_glob(operand)
    if operator_name == "glob" and ("://" in operand or "@" in operand):
        return _build_address_glob_predicate(operand, matcher)
    return lambda value: matcher(to_text(value))


def _combine_results(results: list[bool] | None) -> bool | None:
    """Return the result on which all of `results` agree, or `None` if they disagree or are missing."""
    return results[0] if results and len(set(results)) == 1 else None


def _build_address_predicate(operator_name: str, patterns: object) -> ValuePredicate:
    if not (isinstance(patterns, _COLLECTION_TYPES) and patterns and all(isinstance(item, str) for item in patterns)):
        raise ValueError(f"expected a list of hosts that is not empty, got {_describe_operand(patterns)}")
    is_negated, is_email = operator_name.endswith("not_in"), operator_name.startswith("domain")
    matches_host = addresses.compile_host_patterns(*(pattern.removeprefix("@") for pattern in patterns))

    def check_value(value: object) -> bool | None:
        if is_email and value == "":  # An unused `cc` has no recipients.
            return False
        if is_email:
            hosts = [address.partition("@")[2] for address in addresses.parse_email_addresses(to_text(value)) or ()]
        else:
            hosts = [host] if (host := addresses.parse_host(to_text(value))) else []
        return _combine_results([matches_host(host) != is_negated for host in hosts])

    return check_value


def _build_address_glob_predicate(pattern: str, matches_text: Matcher) -> ValuePredicate:
    """Return a predicate for the glob `pattern` of a URL or email address, in which `*` cannot cross into another host.

    A value whose text matches but whose parsed host or addresses do not is ambiguous.
    """
    if url_match := re.match(r"[\w*?+.-]+://(?:[^/@]*@)?([\w*?.-]+)(?::[\d*]+)?(?:/|\Z)", pattern):
        matches_host = compile_text_glob(url_match[1], url_match[1].removesuffix("*"))

        def check_url(value: object) -> bool | None:
            if not matches_text(text := to_text(value)):
                return False
            return (url_match[1] == "*" or bool((host := addresses.parse_host(text)) and matches_host(host))) or None

        return check_url
    if not re.fullmatch(r"[^\s@:/]+@[\w*?-]+(?:\.[\w*?-]+)*\.(?!\d)[\w*?-]+", pattern):
        return lambda value: matches_text(to_text(value))

    def check_recipients(value: object) -> bool | None:
        if not (emails := addresses.parse_email_addresses(text := to_text(value))):
            return None if matches_text(text) else False
        return _combine_results([matches_text(email) for email in emails])

    return check_recipients
