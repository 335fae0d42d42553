"""The attrs schema of policy.json, imported only when there is a file to parse."""

from decimal import Decimal
from typing import Any, Literal

import attrs

from agentobs.policy.model import Policy
from agentobs.policy.rules import Action


@attrs.frozen
class MatchEntry:
    tool: str | None = None
    command_pattern: str | None = None
    path_pattern: str | None = None
    arguments: dict[str, Any] | None = None
    labels: dict[str, Any] | None = None
    after: Any = ()


@attrs.frozen
class LimitEntry:
    name: str
    tool: str | None = None
    max_calls: int | None = None
    argument: str | None = None
    max_total: Decimal | None = None
    per: str | None = None
    window: str | None = None
    timezone: str = "UTC"
    decision: Literal["block", "needs_approval"] = "block"
    command_pattern: str | None = None
    path_pattern: str | None = None
    arguments: dict[str, Any] | None = None
    labels: dict[str, Any] | None = None
    message: str | None = None


@attrs.frozen
class FlowEntry:
    trusted: Any = False
    sink: Any = False


@attrs.frozen
class RuleEntry:
    match: MatchEntry
    decision: Action
    name: str | None = None
    message: str | None = None


@attrs.frozen
class PolicyEntry:
    rules: tuple[Any, ...] = ()  # parsed individually, so that an error can name the rule
    limits: tuple[Any, ...] = ()
    tools: dict[str, Any] = attrs.Factory(dict)
    trusted_destinations: Any = ()
    default_decision: Action = "allow"
    disable: tuple[str, ...] = ()
    allow_build_cleanup: bool = False
    loop_limit: int | None = Policy().loop_limit
