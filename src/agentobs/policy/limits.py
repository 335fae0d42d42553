"""The `Limit` data type: a cap on a tool's calls or on the sum of one of its arguments."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Literal
lazy from decimal import Decimal

import attrs

from agentobs._util.clock import get_timezone
from agentobs._util.config import normalize_key, suggest_choice
from agentobs.errors import ConfigError
from agentobs.policy.conditions import list_argument_values, to_decimal
from agentobs.policy.rules import Rule

type CalendarPeriod = Literal["daily", "weekly", "monthly"]

MAX_TOTAL = 10**12
MAX_WINDOW_DAYS = 366

_CALENDAR_PERIODS: tuple[CalendarPeriod, ...] = ("daily", "weekly", "monthly")
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_PATTERN = r"(\d{1,9}) *(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)"


@attrs.frozen
class Limit:
    """A cap on the calls of a tool, or on the sum of one of its arguments, that is exact across processes.

    No allow rule lifts a limit. `evaluate` ignores limits, because only a guard or a hook has the counters.

    Attributes:
        name: The name in refusals and the audit trail. It identifies the counters, so a renamed limit starts at zero.
        tool: A glob on the tool's name, as in `Rule`.
        max_calls: The maximum number of calls.
        argument: The numeric argument to sum. A dotted name selects nested values.
        max_total: The maximum sum of `argument`.
        per: `"run"`, `"session"` or the name of a label, each value of which has its own count. By default, all
            calls share one count.
        window: A rolling window such as `"24h"` or a `timedelta`, or the calendar period `"daily"`, `"weekly"` or
            `"monthly"`. By default, the count never resets.
        timezone: The IANA time zone of a calendar period.
        decision: The action for a call that does not fit.
        command_pattern: Count only calls that match, as in `Rule`.
        path_pattern: Count only calls that match, as in `Rule`.
        arguments: Count only calls that match, as in `Rule`.
        labels: Count only calls that match, as in `Rule`.
        message: Text to add to the refusal.
    """

    name: str
    tool: str | None = attrs.field(default=None, kw_only=True)
    max_calls: int | None = attrs.field(default=None, kw_only=True)
    argument: str | None = attrs.field(default=None, kw_only=True)
    max_total: Decimal | float | None = attrs.field(default=None, kw_only=True)
    per: str | None = attrs.field(default=None, kw_only=True)
    window: str | timedelta | None = attrs.field(default=None, kw_only=True)
    timezone: str = attrs.field(default="UTC", kw_only=True)
    decision: Literal["block", "needs_approval"] = attrs.field(default="block", kw_only=True)
    command_pattern: str | None = attrs.field(default=None, kw_only=True)
    path_pattern: str | None = attrs.field(default=None, kw_only=True)
    arguments: Mapping[str, object] | None = attrs.field(default=None, kw_only=True, hash=False)
    labels: Mapping[str, object] | None = attrs.field(default=None, kw_only=True, hash=False)
    message: str | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.decision not in ("block", "needs_approval"):
            raise ConfigError(f'must be "block" or "needs_approval", got {self.decision!r}', place="decision")
        if (self.max_calls is None) == (self.max_total is None) or (self.max_total is None) != (not self.argument):
            fix = "Use two limits to cap both."
            raise ConfigError("set either max_calls, or both argument and max_total", fix=fix)
        if self.max_calls is not None and (type(self.max_calls) is not int or not 0 <= self.max_calls <= MAX_TOTAL):
            raise ConfigError(f"must be a whole number from 0, got {self.max_calls!r}", place="max_calls")
        if self.max_total is not None and not _is_valid_amount(to_decimal(self.max_total)):
            raise ConfigError(f"must be a number from 0 to {MAX_TOTAL:,}, got {self.max_total!r}", place="max_total")
        if self.per is not None and not self.per.strip():
            raise ConfigError('must be "run", "session" or the name of a label, got ""', place="per")
        get_timezone(self.timezone)
        _ = self.selector, self.period  # Report an invalid field now rather than on the first call.

    @functools.cached_property
    def selector(self) -> Rule:
        """A rule that matches the calls that this limit counts."""
        return Rule(
            self.name,
            decision=self.decision,
            tool=self.tool,
            command_pattern=self.command_pattern,
            path_pattern=self.path_pattern,
            arguments=self.arguments,
            labels=self.labels,
        )

    @functools.cached_property
    def maximum(self) -> Decimal:
        """`max_calls` or `max_total`, whichever is set."""
        return Decimal(str(self.max_total if self.max_calls is None else self.max_calls))

    @functools.cached_property
    def period(self) -> CalendarPeriod | timedelta | None:
        """The parsed form of `window`."""
        window = self.window
        if isinstance(window, str):
            if period := next((name for name in _CALENDAR_PERIODS if name == normalize_key(window)), None):
                return period
            if window.strip().endswith("M"):
                raise ConfigError(f"{window!r} may mean minutes or months", place="window", fix='Use "min" or "d".')
            if not (match := re.fullmatch(_DURATION_PATTERN, window.strip().lower())):
                fix = suggest_choice(window, ("30m", "24h", "7d", *_CALENDAR_PERIODS))
                raise ConfigError(f"{window!r} is not a duration or a calendar period", place="window", fix=fix)
            window = timedelta(seconds=min(int(match[1]) * _SECONDS_BY_UNIT[match[2][0]], 10**9))
        if window is None or (
            isinstance(window, timedelta) and timedelta(seconds=1) <= window <= timedelta(days=MAX_WINDOW_DAYS)
        ):
            return window
        raise ConfigError(f"must be from 1 second to {MAX_WINDOW_DAYS} days, got {self.window!r}", place="window")

    def compute_amount(self, arguments: object) -> Decimal | None:
        """Return what a call with `arguments` adds to the count, or `None` if it is missing, negative or no number."""
        if not self.argument:
            return Decimal(1)
        amounts = [to_decimal(value) for value in list_argument_values(arguments, self.argument)]
        return sum(filter(None, amounts), Decimal(0)) if all(map(_is_valid_amount, amounts)) else None


def _is_valid_amount(amount: Decimal | None) -> bool:
    return amount is not None and 0 <= amount <= MAX_TOTAL
