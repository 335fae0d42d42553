"""The plan of a budget check: which counters a call reads, and how their values become balances."""

from collections.abc import Sequence
from typing import NamedTuple

from agentobs.budget import balances, counting, scope, windows
from agentobs.budget.balances import BudgetBalance
from agentobs.budget.definitions import Definitions, list_call_scopes
from agentobs.budget.keeper import CounterKeeper, get_series_zone
from agentobs.budget.model import Budget, Suspension
from agentobs.budget.scope import CallContext
from agentobs.budget.windows import ALL_TIME, BlockWindows, Window
from agentobs.errors import MissingContext
from agentobs.pricing import PriceTable
from agentobs.store.updates import CounterQuery, Update


class Binding(NamedTuple):
    """A budget that applies to a call, with its current `window` and the `query` for its counters."""

    budget: Budget
    window: Window
    query: CounterQuery


class Plan(NamedTuple):
    """The `bindings` of a call under `definitions`, and the state of the ledger that they assume."""

    bindings: Sequence[Binding]
    definitions: Definitions
    scope_versions: dict[str, int]
    revision: int | None
    session_key: str | None  # set if a budget counts the session, whose older spend is not in the counters

    def build_update(self, queries: Sequence[CounterQuery], now_ms: int) -> Update:
        """Return an update with `queries` that is stale unless this plan is right at `now_ms`."""
        return Update(
            scope_versions=self.scope_versions,
            revision=self.revision if queries else None,
            now_ms=now_ms,
            session_key=self.session_key,
            queries=queries,
        )

    def create_balances(self, context: CallContext) -> list[BudgetBalance]:
        """Return an empty balance for each binding."""
        return [balances.create_balance(budget, window, context) for budget, window, _ in self.bindings]


class Planner:
    """Creator of plans for the counters of `keeper`, which builds any series that a plan needs."""

    def __init__(self, keeper: CounterKeeper) -> None:
        self.block_windows = BlockWindows()
        self._keeper = keeper
        self._last_plan: tuple[tuple[object, ...], Plan] | None = None

    def create_plan(
        self,
        extra_budgets: Sequence[Budget],
        context: CallContext,
        prices: PriceTable,
        now_ms: int,
        timeout_seconds: float,
    ) -> Plan | None:
        """Return the plan for a call in `context` at `now_ms`, or `None` after a step that calls for another attempt.

        Raises:
            MissingContext: If a library call lacks the run or the label that a budget needs.
        """
        keeper = self._keeper
        plan_key = keeper.definitions.change_count, keeper.revision, prices, now_ms // 1000, context, extra_budgets
        if (last_plan := self._last_plan) and last_plan[0] == plan_key:
            return last_plan[1]
        scopes = list_call_scopes(context.session.agent, context.session.labels)
        definitions, versions = keeper.definitions.get_definitions(scopes)
        if keeper.revision is None:
            keeper.load_definitions(scopes, timeout_seconds)
            return None
        try:
            selected_budgets = balances.select_budgets(definitions, extra_budgets, context)
        except MissingContext:
            if keeper.load_definitions(scopes, timeout_seconds) is definitions:
                raise
            return None
        bindings = []
        for budget in selected_budgets:
            if isinstance(budget, Suspension):
                bindings.append(Binding(budget, ALL_TIME, CounterQuery("", "", 0, 0)))
                continue
            series = definitions.series.get(budget.series_id)
            if budget.is_per_session:
                window = counting.get_session_window(now_ms)
            elif budget.period == "block5h":
                with keeper.ledger.begin_read(timeout_seconds) as transaction:
                    window = self.block_windows.get_window(transaction, budget.agent, now_ms)
            else:
                window = windows.get_calendar_window(
                    budget.period, get_series_zone(series, budget, keeper.ledger), now_ms
                )
            if not keeper.is_usable(series, budget, window, prices):
                keeper.build_series(budget, window, prices, timeout_seconds)
                return None
            subject = counting.build_subject(budget, scope.get_group(budget, context.session), context.get_root_key())
            query = CounterQuery(budget.series_id, subject, window.start_ms, window.end_ms)
            bindings.append(Binding(budget, ALL_TIME if budget.is_per_session else window, query))
        has_session_budget = any(binding.budget.is_per_session for binding in bindings)
        plan = Plan(
            bindings, definitions, versions, plan_key[1], context.get_root_key() if has_session_budget else None
        )
        if all(binding.budget.period != "block5h" for binding in bindings):  # such a window can move at any time
            self._last_plan = plan_key, plan
        return plan
