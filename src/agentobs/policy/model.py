"""The `Policy` and `Decision` data types."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import attrs

from agentobs._util.config import suggest_choice
from agentobs.errors import ConfigError
from agentobs.policy.packs import starter_rules
from agentobs.policy.rules import Action, Rule, to_name_tuple, validate_action
lazy from agentobs.policy.data_flow import Allowlist, ToolFlow
lazy from agentobs.policy.limits import Limit
lazy from agentobs.policy.rule_index import RuleIndex


@attrs.frozen
class Decision:
    """The result of evaluating a tool call against a policy.

    Attributes:
        action: Whether the call is allowed, is blocked or needs approval.
        rule: The name of the deciding rule, or `None` if no rule matched.
        reason: An explanation for the agent, which names a safer alternative.
        command: The command or path that the rule matched. It is not redacted.
    """

    action: Action
    rule: str | None = None
    reason: str = ""
    command: str | None = None


def _convert_rules(rules: Iterable[Rule | Limit]) -> tuple[Rule | Limit, ...]:
    return tuple(rules)


def _convert_tools(tools: Mapping[str, ToolFlow | Mapping[str, Any]]) -> dict[str, ToolFlow]:
    return {name: ToolFlow(**flow) if isinstance(flow, Mapping) else flow for name, flow in tools.items()}


def _normalize_names(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.strip().lower().replace("_", "-") for name in ([names] if isinstance(names, str) else names))


@attrs.frozen
class Policy:
    """An ordered list of user rules, evaluated before the starter packs.

    `Policy()` is the starter policy.

    Attributes:
        rules: The user's rules, of which the first that matches applies, and limits, all of which apply.
        default_decision: The action for a call that no rule matches.
        disable: The names of packs or starter rules to disable. `"starter"` disables all of them.
        allow_build_cleanup: Whether build output inside the project may be deleted.
        loop_limit: The number of consecutive identical failures after which a call is held. `None` disables the limit.
        tools: The data-flow roles of tools that `Guard.tool` does not declare, by a glob on the tool's name.
        trusted_destinations: Email globs, hosts and exact values to which any sink may send.
    """

    rules: tuple[Rule | Limit, ...] = attrs.field(default=(), converter=_convert_rules)
    default_decision: Action = attrs.field(default="allow", kw_only=True, validator=validate_action)
    disable: frozenset[str] = attrs.field(default=frozenset(), kw_only=True, converter=_normalize_names)
    allow_build_cleanup: bool = attrs.field(default=False, kw_only=True)
    loop_limit: int | None = attrs.field(default=5, kw_only=True)
    tools: Mapping[str, ToolFlow] = attrs.field(factory=dict, kw_only=True, converter=_convert_tools, hash=False)
    trusted_destinations: Collection[str] = attrs.field(default=(), kw_only=True, converter=to_name_tuple)

    def __attrs_post_init__(self) -> None:
        for limit in self.limits:
            if not isinstance(limit, Limit):
                raise ConfigError(f"expected a Rule or a Limit, got {type(limit).__name__}", place="rules")
        for name, limit_count in Counter(limit.name for limit in self.limits).items():
            if limit_count > 1:
                raise ConfigError(f"{limit_count} limits are named {name!r}", fix="Give each limit its own name.")
        _ = self.allowlist  # Report an invalid pattern now rather than on the first call.
        if self.loop_limit is not None and self.loop_limit < 1:
            raise ConfigError(
                f"must be at least 1, got {self.loop_limit}", place="loop_limit", fix="Use null to disable the limit."
            )
        if self.disable:
            valid_names = dict.fromkeys(name for rule in starter_rules() for name in rule.switches)
            if unknown_names := sorted(self.disable.difference(valid_names)):
                error_message = f'no pack or starter rule is named "{unknown_names[0]}"'
                raise ConfigError(error_message, place="disable", fix=suggest_choice(unknown_names[0], valid_names))

    @functools.cached_property
    def limits(self) -> tuple[Limit, ...]:
        """The limits among `rules`."""
        return tuple(rule for rule in self.rules if not isinstance(rule, Rule))

    @functools.cached_property
    def label_names(self) -> frozenset[str]:
        """The names of the labels that the rules and limits depend on."""
        scope_names = {limit.per for limit in self.limits if limit.per and limit.per not in ("run", "session")}
        return frozenset(scope_names.union(*(rule.labels or () for rule in self.rules)))

    @functools.cached_property
    def needs_history(self) -> bool:
        """Whether a decision can depend on the earlier calls of a run."""
        return any(isinstance(rule, Rule) and rule.after for rule in self.rules) or any(
            flow.sink for flow in self.tools.values()
        )

    @functools.cached_property
    def allowlist(self) -> Allowlist | None:
        """The parsed form of `trusted_destinations`, or `None` if it is empty."""
        return Allowlist(self.trusted_destinations) if self.trusted_destinations else None

    @functools.cached_property
    def index(self) -> RuleIndex:
        """The rules, limits and data-flow roles by tool."""
        return RuleIndex(self)
