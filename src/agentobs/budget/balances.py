"""The selection of the budgets that apply to a call, and their balances."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal

import attrs

from agentobs import adapters, pricing
from agentobs._util import clock
from agentobs.budget import scope
from agentobs.budget.definitions import Definitions
from agentobs.budget.model import Budget, BudgetStatus
from agentobs.budget.scope import CallContext
from agentobs.budget.windows import ALL_TIME, Window
from agentobs.store.updates import CounterChange, CounterValue


@functools.lru_cache(maxsize=1024)
def get_integer_limit(budget: Budget) -> int:
    """Return the limit of `budget` in picodollars or tokens."""
    return int(budget.limit) if budget.usd is None else pricing.to_picodollars(budget.usd)


@attrs.define
class BudgetBalance:
    """A `BudgetStatus` in integer picodollars or tokens."""

    budget: Budget
    group: str | None
    window: Window
    limit: int
    spent_amount: int = 0
    held_amount: int = 0
    unpriced_models: tuple[str, ...] = ()
    estimated_amount: int = 0  # the part of `spent_amount` that is for `unpriced_models`
    requested_amount: int = 0  # the amount that the call being held needs

    def add_values(self, values: Iterable[CounterValue | CounterChange], ignored_agents: Collection[str] = ()) -> None:
        """Add the amounts in `values`, except those of `ignored_agents`."""
        spent_by_model: dict[str, int] = {}
        for value in values:
            if value.agent not in ignored_agents:
                self.spent_amount += value.spent
                self.held_amount += value.held
                if value.unpriced_model:
                    spent_by_model[value.unpriced_model] = spent_by_model.get(value.unpriced_model, 0) + value.spent
        if spent_by_model:
            self.estimated_amount += sum(spent_by_model.values())
            self.unpriced_models = tuple(sorted({*self.unpriced_models, *filter(spent_by_model.get, spent_by_model)}))

    def has_reached(self, limit_fraction: float) -> bool:
        """Return whether the spend or the vendor's reported usage is at least `limit_fraction` of its limit."""
        threshold_amount = self.limit if limit_fraction == 1 else self.limit * limit_fraction
        return self.spent_amount >= threshold_amount or (self.window.reported_percent or 0) >= 100 * limit_fraction

    def to_status(self) -> BudgetStatus:
        """Return this balance in the units of its budget."""
        convert_amount: Callable[[int], Decimal | int] = int if self.budget.usd is None else pricing.to_usd
        has_time_range = self.window is not ALL_TIME and self.window.is_open
        return BudgetStatus(
            budget=self.budget,
            spent=convert_amount(self.spent_amount),
            held=convert_amount(self.held_amount),
            group=self.group,
            starts_at=clock.from_ms(self.window.start_ms) if has_time_range else None,
            resets_at=clock.from_ms(self.window.end_ms) if has_time_range else None,
            unpriced_models=self.unpriced_models,
            estimated=convert_amount(self.estimated_amount),
            reported_percent=self.window.reported_percent,
            window_estimated=self.window.is_estimated,
        )


def create_balance(budget: Budget, window: Window, context: CallContext) -> BudgetBalance:
    """Return the empty balance of `budget` in `window` for a call in `context`."""
    group = context.get_root_key() if budget.is_per_session else scope.get_group(budget, context.session)
    return BudgetBalance(budget, group, window, get_integer_limit(budget))


def select_budgets(definitions: Definitions, extra_budgets: Sequence[Budget], context: CallContext) -> list[Budget]:
    """Return the suspensions and budgets that apply to a call in `context`, with the tenant's overrides in place.

    Raises:
        MissingContext: If a library call lacks the run or the label that a budget needs.
    """
    if context.run_key is None and context.is_library:
        scope.require_run_for_labels(extra_budgets, context)
    budgets = [*definitions.suspensions, *dict.fromkeys((*definitions.saved_budgets, *extra_budgets))]
    selected_budgets = [budget for budget in budgets if scope.applies_to(budget, context)]
    # An override for one guard is applied last, and so replaces one for all guards.
    for override in sorted(definitions.overrides, key=lambda override: override.agent is not None):
        if scope.applies_to(override, context):
            selected_budgets = apply_override(selected_budgets, override)
    return selected_budgets


def apply_override(budgets: Sequence[Budget], override: Budget) -> list[Budget]:
    """Return `budgets` with `override` in place of the defaults that it replaces.

    The result counts with `per` alone, so that all tenants share one series, which is usually that of the default.
    """
    defaults = [budget for budget in budgets if is_replaced_by(budget, override)]
    timezone = override.timezone or next((budget.timezone for budget in defaults), None)
    return [*(budget for budget in budgets if budget not in defaults), _strip_labels(override, timezone)]


@functools.lru_cache(maxsize=1024)
def _strip_labels(override: Budget, timezone: str | None) -> Budget:
    return attrs.evolve(override, labels=(), timezone=timezone)


def is_replaced_by(default: Budget, override: Budget) -> bool:
    """Return whether `override` replaces `default`, which is a limit for each tenant or for each run."""
    return (
        type(default) is Budget
        and (default.per == override.per or (default.per is None and default.is_per_session))
        and (default.period, default.unit, default.model, default.project)
        == (override.period, override.unit, override.model, override.project)
    )


def find_subscription_agents(budget: Budget, context: CallContext | None, agents: Collection[str]) -> tuple[str, ...]:
    """Return those of `agents` whose cost is a subscription's notional one, which never blocks a library call."""
    if agents and context and context.is_library and budget.usd is not None and budget.agent != context.session.agent:
        with contextlib.suppress(RuntimeError):  # with no home directory, there is no agent's account to read
            return tuple(adapters.subscriptions(agents))
    return ()
