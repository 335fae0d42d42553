"""The parts of a policy by tool, so that the cost of a call does not grow with the rules for other tools."""

import functools
from collections.abc import Collection, Iterator
from typing import NamedTuple, get_args

from agentobs._util.config import suggest_choice
from agentobs._util.tool_kinds import Kind, get_tool_kind
from agentobs.errors import ConfigError
from agentobs.policy import matching
from agentobs.policy.rules import Rule
lazy from agentobs.policy.data_flow import ToolFlow
lazy from agentobs.policy.limits import Limit
lazy from agentobs.policy.model import Policy


class RuleIndex:
    """A cache of the rules, limits and data-flow roles of `policy` that can apply to each tool."""

    def __init__(self, policy: Policy) -> None:
        self._rules = [rule for rule in policy.rules if isinstance(rule, Rule)]
        self._limits = policy.limits
        self._flows_by_pattern = policy.tools
        self.get_rules = functools.lru_cache(maxsize=1024)(self._find_rules)
        self.get_limits = functools.lru_cache(maxsize=1024)(self._find_limits)
        self.get_unconditional_limits = functools.lru_cache(maxsize=1024)(self._find_unconditional_limits)
        self.get_flow = functools.lru_cache(maxsize=1024)(self._find_flow)
        self.validate_tool = functools.lru_cache(maxsize=1024)(self._validate_tool)

    def _find_rules(self, tool: str, kind: str, has_files: bool = True) -> tuple[Rule, ...]:
        """Return the rules that can match a call of `tool`, of the given `kind`, that `has_files` or has none."""
        can_apply = matching.can_apply if has_files else matching.matches_tool
        return tuple(rule for rule in self._rules if can_apply(rule, tool, kind))

    def _find_limits(self, tool: str, kind: str) -> tuple[Limit, ...]:
        return tuple(limit for limit in self._limits if matching.can_apply(limit.selector, tool, kind))

    def _find_unconditional_limits(self, tool: str) -> tuple[Limit, ...] | None:
        """Return the limits that count every call of `tool`, or `None` if its limits depend on the call or its kind."""
        limits, *limits_by_kind = (self._find_limits(tool, kind) for kind in get_args(Kind))
        has_conditions = any(
            limit.command_pattern or limit.path_pattern or limit.arguments or limit.labels for limit in limits
        )
        return None if has_conditions or any(other_limits != limits for other_limits in limits_by_kind) else limits

    def _find_flow(self, tool: str) -> ToolFlow | None:
        """Return the first role declared for `tool`. Only a sink also matches other clients' spellings of a name."""
        for pattern, flow in self._flows_by_pattern.items():
            if matching.matches_tool_name(pattern, tool, get_tool_kind(tool), is_restrictive=False):
                return flow
            if flow.sink and matching.matches_tool_name(pattern, tool, get_tool_kind(tool), is_restrictive=True):
                return ToolFlow(sink=flow.sink)
        return None

    def _validate_tool(self, tool: str, parameter_names: Collection[str]) -> None:
        """Raise `ConfigError` if a part of the policy that names `tool` needs an argument not in `parameter_names`."""
        for reference in self._iter_argument_references():
            root_name = reference.argument.partition(".")[0]
            if (reference.tool or "").strip().lower() == tool.lower() and root_name not in parameter_names:
                raise ConfigError(
                    f"the tool {tool!r} has no parameter named {root_name!r}, so this can never apply",
                    place=reference.location,
                    fix=suggest_choice(root_name, parameter_names) if parameter_names else "",
                )

    def _iter_argument_references(self) -> Iterator[_ArgumentReference]:
        for rule in (*self._rules, *(limit.selector for limit in self._limits)):
            for condition in rule.conditions:
                if condition.must_exist:
                    yield _ArgumentReference(f'rule "{rule.name}"', rule.tool, condition.name)
        for limit in self._limits:
            if limit.argument:
                yield _ArgumentReference(f'limit "{limit.name}"', limit.tool, limit.argument)
        for pattern, flow in self._flows_by_pattern.items():
            for name in flow.sink if isinstance(flow.sink, tuple) else ():
                yield _ArgumentReference(f'tools["{pattern}"].sink', pattern, name)


class _ArgumentReference(NamedTuple):
    location: str
    tool: str | None
    argument: str
