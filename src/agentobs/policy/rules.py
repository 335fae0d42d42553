"""The `Rule` data type, and the view of a call that its `when` predicate receives."""

import functools
import inspect
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, Literal

import attrs

from agentobs._util.config import suggest_choice
from agentobs.errors import ConfigError
from agentobs.policy.conditions import Condition, parse_condition

Action = Literal["allow", "block", "needs_approval"]

MAX_PATTERN_CHARS = 4096


@attrs.frozen(eq=False)
class CallInfo(Mapping[str, Any]):
    """The call that a rule's `when` predicate tests. `call["to"]` is short for `call.arguments["to"]`.

    Attributes:
        tool: The tool's name.
        arguments: The call's arguments by name, unredacted.
        labels: The labels of the call's run.
    """

    tool: str
    arguments: Mapping[str, Any] = attrs.field(repr=False)
    labels: Mapping[str, str]

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arguments)

    def __len__(self) -> int:
        return len(self.arguments)


def validate_action(_: object, field: attrs.Attribute[Action], value: object) -> None:
    """Raise `ConfigError`, naming `field`, unless `value` is an `Action`."""
    if value not in (choices := typing.get_args(Action)):
        raise ConfigError(f'"{value}" is not a valid choice', place=field.name, fix=suggest_choice(str(value), choices))


def to_name_tuple(names: str | Iterable[str]) -> tuple[str, ...]:
    """Convert `names`, which may be a single name, to a tuple of stripped names."""
    name_list = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    for name in name_list:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"expected a name or a list of names, got {name!r}")
    return tuple(name.strip() for name in name_list)


def _strip_pattern(pattern: str | None) -> str | None:
    """Strip surrounding whitespace from `pattern`, which would prevent it from ever matching.

    A blank `pattern` is returned unchanged, because a rule without a pattern matches more calls.
    """
    return (pattern and pattern.strip()) or pattern


@attrs.frozen
class Rule:
    """A user-defined policy rule, which matches a call that satisfies every condition that is set.

    Attributes:
        name: The name in refusals and the audit trail.
        decision: The action for a call that matches.
        tool: A glob on the tool's name.
        command_pattern: A glob on a command in the call.
        path_pattern: A glob on a path in the call.
        arguments: Conditions by argument name, such as `{"usd": {"gt": 100}}`.
        message: The reason that the agent is given.
        labels: Conditions by the name of a run's label, in the same form as `arguments`.
        after: Globs on tool names. The rule matches once one of those tools has been called in the same run.
        when: A predicate on the call, evaluated last. If it raises an exception, the call is blocked.
    """

    name: str
    decision: Action = attrs.field(kw_only=True, validator=validate_action)
    tool: str | None = attrs.field(default=None, kw_only=True)
    command_pattern: str | None = attrs.field(default=None, kw_only=True, converter=_strip_pattern)
    path_pattern: str | None = attrs.field(default=None, kw_only=True, converter=_strip_pattern)
    arguments: Mapping[str, object] | None = attrs.field(default=None, kw_only=True, hash=False)
    message: str | None = attrs.field(default=None, kw_only=True)
    labels: Mapping[str, object] | None = attrs.field(default=None, kw_only=True, hash=False)
    after: Collection[str] = attrs.field(default=(), kw_only=True, converter=to_name_tuple)
    when: Callable[[CallInfo], bool] | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        call_conditions = self.tool, self.command_pattern, self.path_pattern, self.arguments
        if not (any(call_conditions) or self.labels or self.after or self.when):
            raise ConfigError("matches nothing", fix="Set tool, command_pattern, path_pattern or arguments.")
        for field_name in ("tool", "command_pattern", "path_pattern"):
            if not isinstance(pattern := getattr(self, field_name) or "", str):
                raise ConfigError(f"must be a string, got a value of type {type(pattern).__name__}", place=field_name)
            if len(pattern) > MAX_PATTERN_CHARS:
                error_message = f"{field_name} must have at most {MAX_PATTERN_CHARS:,} characters, got {len(pattern):,}"
                raise ConfigError(error_message, fix="Split it into several rules.")
        if self.when is not None:
            _validate_predicate(self.when)
        _ = self.conditions, self.label_conditions  # Report an invalid condition now rather than on the first call.

    @functools.cached_property
    def conditions(self) -> tuple[Condition, ...]:
        """The parsed form of `arguments`, with one condition per argument name."""
        return _parse_conditions(self.arguments, "arguments")

    @functools.cached_property
    def label_conditions(self) -> tuple[Condition, ...]:
        """The parsed form of `labels`, with one condition per label name."""
        return _parse_conditions(self.labels, "labels")


def _parse_conditions(specifications: Mapping[str, object] | None, field_name: str) -> tuple[Condition, ...]:
    if not isinstance(specifications, Mapping | None):
        fix = "Use when= for a Python predicate." if callable(specifications) else ""
        raise ConfigError(f"must be a mapping, got {type(specifications).__name__}", place=field_name, fix=fix)
    return tuple(parse_condition(name, value, field_name) for name, value in (specifications or {}).items())


def _validate_predicate(predicate: object) -> None:
    if not callable(predicate) or inspect.iscoroutinefunction(predicate):
        raise ConfigError(f"must be a synchronous function, got {predicate!r}", place="when")
    try:
        inspect.signature(predicate).bind(None)
    except TypeError:
        raise ConfigError(f"must take one argument, a CallInfo, got {predicate!r}", place="when") from None
    except ValueError:  # Some built-in functions have no signature.
        pass
