"""The `Budget` and `BudgetStatus` data classes."""

import functools
import hashlib
import json
import os
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Literal, get_args

import attrs

from agentobs._util import clock
from agentobs._util.config import suggest_choice
from agentobs.errors import ConfigError
lazy from agentobs._util.serialization import as_json
lazy from agentobs.store.mapping import redact_label

Period = Literal["daily", "weekly", "monthly", "block5h", "session", "run"]
type Unit = Literal["usd", "tokens"]

_MAX_LIMIT = 10**15


def _parse_usd(value: Decimal | float | str | None) -> Decimal | None:
    try:
        return None if value is None else Decimal(str(value))
    except ArithmeticError:
        raise ConfigError(f"usd must be a number, got {value!r}", fix="Use an amount such as 2.50.") from None


def _resolve_directory(value: str | os.PathLike[str] | None) -> str | None:
    return None if value is None else os.path.realpath(os.path.expanduser(value))


def _normalize_labels(labels: Mapping[str, object] | tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
    """Return `labels` as sorted pairs, redacted as in the ledger so that no message or alert repeats a secret."""
    if not labels:
        return ()

    return tuple(sorted((name, redact_label(name, str(value))) for name, value in dict(labels).items()))


@attrs.frozen(kw_only=True, cache_hash=True, repr=False)
class Budget:
    """A spending limit for each `period`, in either USD or tokens.

    Args:
        period: The interval after which the budget resets. Weeks start on Monday, and `block5h` is the vendor's
            five-hour window.
        usd: The limit in USD. A limit of 0 refuses every call that costs anything.
        tokens: The limit in tokens, excluding cache reads.
        action: Whether exceeding the limit blocks calls or only warns.
        per: A label name; each of its values has a separate limit.
        project: Restricts the budget to this directory.
        agent: Restricts the budget to this agent.
        model: Restricts the budget to this model ID or glob pattern.
        labels: Restricts the budget to sessions with these labels.
        warn_at: The fraction of the limit at which the early warning is issued.
        timezone: The time zone of day, week and month boundaries. The default is the local zone of the first
            process that enforces the budget, which then applies to all processes.
    """

    period: Period
    usd: Decimal | None = attrs.field(default=None, converter=_parse_usd)
    tokens: int | None = None
    action: Literal["block", "warn"] = "block"
    per: str | None = None
    project: str | None = attrs.field(default=None, converter=_resolve_directory)
    agent: str | None = None
    model: str | None = None
    labels: tuple[tuple[str, str], ...] = attrs.field(default=(), converter=_normalize_labels)
    warn_at: float = 0.8
    timezone: str | None = None

    def __attrs_post_init__(self) -> None:
        for name, choices in (("period", get_args(Period)), ("action", ("block", "warn"))):
            if (value := getattr(self, name)) not in choices:
                raise ConfigError(f"invalid budget {name} {value!r}", fix=suggest_choice(str(value), choices))
        if (self.usd is None) == (self.tokens is None):
            error_message = (
                f"a budget needs exactly one of usd and tokens, got usd={self.usd} and tokens={self.tokens!r}"
            )
            raise ConfigError(error_message, fix="To limit both, create two budgets.")
        if self.tokens is not None and type(self.tokens) is not int:
            raise ConfigError(f"tokens must be an integer, got {self.tokens!r}")
        if not (Decimal(self.limit).is_finite() and 0 <= self.limit <= _MAX_LIMIT):
            raise ConfigError(f"{self.unit} must be between 0 and {_MAX_LIMIT:,}, got {self.limit}")
        if not 0 < self.warn_at <= 1:
            raise ConfigError(f"warn_at must be above 0 and at most 1, got {self.warn_at}")
        clock.get_timezone(self.timezone)

    @property
    def unit(self) -> Unit:
        """The unit of the limit, `"usd"` or `"tokens"`."""
        return "tokens" if self.usd is None else "usd"

    @property
    def limit(self) -> Decimal | int:
        """The limit in the budget's `unit`."""
        return self.usd if self.usd is not None else self.tokens or 0

    @functools.cached_property
    def id(self) -> str:
        """A hash of the period, unit and scope; saving a budget replaces the one with the same ID."""
        identity = self.period, self.unit, self.per, self.project, self.agent, self.model, self.labels
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]

    @functools.cached_property
    def series_id(self) -> str:
        """The ID of the counters, which budgets share if they differ only in their limit, action or warning level."""
        identity = self.period, self.unit, self.per, self.project, self.agent, self.model, self.labels, self.timezone
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]

    @functools.cached_property
    def is_per_session(self) -> bool:
        """Whether each session or run has a separate limit."""
        return self.period in ("session", "run")

    def get_sort_key(self) -> tuple[int, str, str]:
        """Return the key that sorts budgets by period, scope and unit."""
        return get_args(Period).index(self.period), self.scope, self.unit

    @property
    def rule(self) -> str:
        """The budget's rule name in the audit trail."""
        return f"budget:{self.period}"

    @property
    def scope(self) -> str:
        """A description of the budget's filters, or an empty string if it has none."""
        filters = [("agent", self.agent), ("project", self.project), ("model", self.model), *self.labels]
        return ", ".join([f"{name} {value}" for name, value in filters if value] + [f"per {self.per}"] * bool(self.per))

    def amount(self, value: Decimal | int) -> str:
        """Format `value` in this budget's unit."""
        if self.unit == "tokens":
            return f"{value:,} tokens"
        return f"${value:,.2f}" if value >= 1 or round(value, 4) == round(value, 2) else f"${value:.4f}".rstrip("0")

    def __repr__(self) -> str:
        return f"<Budget {self.period} {self.amount(self.limit)}, {', '.join(filter(None, [self.action, self.scope]))}>"


class Suspension(Budget):
    """A limit of zero that refuses every call with `labels`."""

    __slots__ = ()

    @classmethod
    def from_budget(cls, budget: Budget) -> Suspension:
        """Return the suspension of the agent and labels of `budget`."""
        return cls(period="session", tokens=0, agent=budget.agent, labels=budget.labels)

    @property
    def rule(self) -> str:
        """The rule name in the audit trail."""
        return "suspended"


@attrs.frozen(kw_only=True)
class BudgetStatus:
    """The state of a budget in its current period.

    `group` is the label value or session that the amounts belong to. `held` is reserved for calls in flight.
    `unpriced_models` are counted at the agent's reported cost or at their provider's highest rate, and `estimated` is
    their part of `spent`. For a five-hour window, `reported_percent` is the vendor's figure for its own limit, and
    `window_estimated` means that the vendor reported no reset time, so `resets_at` is an estimate.
    """

    budget: Budget
    spent: Decimal | int
    held: Decimal | int = 0
    group: str | None = None
    starts_at: datetime | None = None
    resets_at: datetime | None = None
    unpriced_models: tuple[str, ...] = ()
    reported_percent: float | None = None
    window_estimated: bool = False
    estimated: Decimal | int = 0

    @property
    def limit(self) -> Decimal | int:
        """The budget's limit, in USD or tokens."""
        return self.budget.limit

    @property
    def remaining(self) -> Decimal | int:
        """The limit minus `spent` and `held`, but never below zero."""
        return max(self.limit - self.spent - self.held, self.limit * 0)

    @property
    def fraction(self) -> float:
        """The fraction used of the budget's limit or of the vendor's limit, whichever is larger."""
        return max(float(self.spent / self.limit) if self.limit else 1.0, (self.reported_percent or 0) / 100)

    @property
    def exceeded(self) -> bool:
        """Whether the budget's limit or the vendor's limit is reached."""
        return self.spent >= self.limit or (self.reported_percent or 0) >= 100

    @property
    def warning(self) -> bool:
        """Whether the early-warning level is reached."""
        return self.fraction >= self.budget.warn_at

    def format_spent(self) -> str:
        """Format `spent`, with a leading "~" if part of it is an estimate."""
        return "~" * bool(self.estimated) + self.budget.amount(self.spent)

    def describe_estimate(self) -> str:
        """Return a sentence with the size of the estimate in `spent`, or an empty string if there is none."""
        if not self.unpriced_models:
            return ""
        model_names = ", ".join(self.unpriced_models)
        return f"That counts {model_names}, which has no price, at an estimate of {self.budget.amount(self.estimated)}."

    def as_json(self) -> dict[str, object]:
        """Return the status and its budget as one flat JSON object, including the derived properties."""
        fields = as_json(self)
        budget_fields = {name: value for name, value in fields.pop("budget").items() if name not in ("usd", "tokens")}
        derived_fields = {
            name: getattr(self, name) for name in ("limit", "remaining", "fraction", "exceeded", "warning")
        }
        identity_fields = {"id": self.budget.id, "unit": self.budget.unit}
        return identity_fields | budget_fields | {"labels": dict(self.budget.labels)} | fields | as_json(derived_fields)  # type: ignore[no-any-return]

    def __str__(self) -> str:
        budget = self.budget
        if isinstance(budget, Suspension):
            return f"Calls for {', '.join(f'{name} {value}' for name, value in budget.labels)} are suspended."
        period_name = {"block5h": "5-hour", "session": "per-session", "run": "per-run"}.get(
            budget.period, budget.period
        )
        group_clause = f" for {budget.per} {self.group}" if budget.per and self.starts_at else ""
        state_text = "is spent" if self.exceeded else f"is {self.fraction:.0%} used"
        amounts_text = f"{budget.amount(self.spent)} of {budget.amount(self.limit)}"
        text = f"The {period_name} budget{group_clause} {state_text}: {amounts_text}."
        if self.reported_percent is not None:
            text += f" The vendor reports {self.reported_percent:.0f}% of its own limit used."
        if self.unpriced_models:
            text += f" {self.describe_estimate()}"
        if self.resets_at:
            reset_time = self.resets_at.astimezone(clock.get_timezone(budget.timezone))
            text += f" It resets {'about' if self.window_estimated else 'at'} {reset_time:%H:%M on %Y-%m-%d}."
        return text
