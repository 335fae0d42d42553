"""Read-only computation of balances, from the counters where they are usable and otherwise from the requests."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import attrs

from agentobs import adapters
from agentobs._util import clock
from agentobs.budget import balances, counting, keeper, scope, windows
from agentobs.budget.balances import BudgetBalance
from agentobs.budget.definitions import Definitions, Series, decode_scope, get_budget_scope, merge_definitions
from agentobs.budget.model import Budget
from agentobs.budget.scope import CallContext
from agentobs.budget.snapshot import encode_budget
from agentobs.budget.windows import ALL_TIME, BlockWindows, Window
from agentobs.pricing import PriceTable
from agentobs.store import backlog, budgets, counters, writer
from agentobs.store.ledger import Ledger
from agentobs.store.rows import Batch, SessionRow, Spend
from agentobs.store.sql import Transaction
from agentobs.store.updates import BacklogEntry, CounterChange, CounterQuery


class BalanceReader:
    """The balances in one snapshot of `ledger`, including the `pending_batches` that it does not have yet."""

    def __init__(
        self,
        ledger: Ledger,
        transaction: Transaction,
        get_prices: Callable[[], PriceTable],
        pending_batches: Sequence[Batch],
        block_windows: BlockWindows,
        now_ms: int,
    ) -> None:
        self._ledger = ledger
        self._transaction = transaction
        self._get_prices = functools.cache(get_prices)
        self._pending_spend = _compute_pending_spend(transaction, pending_batches) if pending_batches else []
        self._released_keys = {key for batch in pending_batches for key in batch.released}
        self._block_windows = block_windows
        self._now_ms = now_ms
        self._definitions_by_scope: dict[str, Definitions] = {}
        self._spend_by_range: dict[tuple[int, int], list[Spend]] = {}
        self._listings_by_series: dict[str, tuple[Window, dict[str, list[CounterChange]]]] = {}

    def fetch_definitions(self, scopes: Sequence[str]) -> Definitions:
        """Return the definitions of `scopes`."""
        if new_scopes := [scope_key for scope_key in scopes if scope_key not in self._definitions_by_scope]:
            for scope_key, contents in budgets.fetch_scopes(self._transaction, new_scopes).items():
                self._definitions_by_scope[scope_key] = decode_scope(scope_key, contents, self._ledger.location)
        return merge_definitions(self._definitions_by_scope[scope_key] for scope_key in scopes)

    def read_balance(self, budget: Budget, context: CallContext, include_holds: bool) -> BudgetBalance:
        """Return the balance of `budget` for a call in `context`."""
        series, window, is_usable = self._resolve_series(budget)
        balance, root_key = balances.create_balance(budget, window, context), context.get_root_key()
        subject = counting.build_subject(budget, scope.get_group(budget, context.session), root_key)
        changes: list[CounterChange] = []
        if is_usable:
            query = CounterQuery(budget.series_id, subject, series.since_ms, window.end_ms)
            if not budget.is_per_session:
                query = query._replace(since_ms=window.start_ms)
            for _, agent, model, spent, held in counters.fetch_values(self._transaction, query):
                spent_amount = 0 if budget.is_per_session else spent
                changes.append(CounterChange("", subject, query.since_ms, agent, model, 0, spent_amount, held))
        changes += self._count_other_amounts(series, is_usable, include_holds)
        if budget.is_per_session or not is_usable:
            changes += self._count_stored_spend(series, window, root_key)
        changes = [change for change in changes if change.subject == subject and _is_in_window(change, window)]
        agents = {change.agent for change in changes} - {""}
        balance.add_values(changes, balances.find_subscription_agents(budget, context, agents))
        return balance

    def list_balances(self, listed_budgets: Iterable[Budget], overrides: Sequence[Budget]) -> list[BudgetBalance]:
        """Return the balances of `listed_budgets` for each label value and recent session, and those of `overrides`."""
        listed_budgets, overrides_by_value = list(listed_budgets), defaultdict(list)
        for override in overrides:
            overrides_by_value[override.labels[0][1]].append(override)
        results = []
        for budget in listed_budgets:
            window, changes_by_subject = self._list_subjects(budget)
            for subject in (*sorted(changes_by_subject),) or (None,):
                label_value = subject.partition("\n")[2] if subject and budget.is_per_session else subject
                if not any(
                    balances.is_replaced_by(budget, override) and override.agent in (None, budget.agent)
                    for override in (overrides_by_value.get(label_value or "", ()) if budget.per else ())
                ):
                    results.append(_build_balance(budget, window, subject, changes_by_subject))
        for override in overrides:
            counted_budget = balances.apply_override(listed_budgets, override)[-1]
            window, changes_by_subject = self._list_subjects(counted_budget)
            subjects = [label_value := override.labels[0][1]]
            if override.is_per_session:
                subjects = sorted(subject for subject in changes_by_subject if subject.endswith(f"\n{label_value}"))
            listed_override = attrs.evolve(override, timezone=counted_budget.timezone)
            results += [
                _build_balance(listed_override, window, key, changes_by_subject) for key in (*subjects,) or (None,)
            ]
        return results

    def _list_subjects(self, budget: Budget) -> tuple[Window, dict[str, list[CounterChange]]]:
        if budget.series_id not in self._listings_by_series:
            series, window, is_usable = self._resolve_series(budget)
            is_usable &= not budget.is_per_session
            changes = self._count_other_amounts(series, is_usable, True)
            if is_usable:
                changes += counters.fetch_series(self._transaction, budget.series_id, window.start_ms)
            elif budget.is_per_session:
                for session_key in self._list_recent_sessions(budget):
                    changes += self._count_stored_spend(series, window, session_key)
            else:
                changes += self._count_stored_spend(series, window, "")
            changes_by_subject = defaultdict(list)
            for change in counters.merge_changes(changes):
                if _is_in_window(change, window):
                    changes_by_subject[change.subject].append(change)
            self._listings_by_series[budget.series_id] = window, changes_by_subject
        return self._listings_by_series[budget.series_id]

    def _list_recent_sessions(self, budget: Budget) -> set[str]:
        return {
            counting.get_root_session_key(spend.session)
            for spend in self._fetch_spend(self._now_ms - counting.DAY_MS, clock.FAR_FUTURE_MS)
            if scope.matches_scope(budget, spend, spend.model)
            and (budget.period == "session" or not adapters.is_builtin_session(spend.session))
        }

    def _resolve_series(self, budget: Budget) -> tuple[Series, Window, bool]:
        """Return a series for `budget`, its current window, and whether the series is stored and usable."""
        stored_series = self.fetch_definitions([get_budget_scope(budget)]).series.get(budget.series_id)
        zone = keeper.get_series_zone(stored_series, budget, self._ledger)
        if budget.period == "block5h":
            window = self._block_windows.get_window(self._transaction, budget.agent, self._now_ms)
        else:
            window = (
                ALL_TIME if budget.is_per_session else windows.get_calendar_window(budget.period, zone, self._now_ms)
            )
        counted_window = counting.get_session_window(self._now_ms) if budget.is_per_session else window
        is_usable = bool(
            stored_series
            and not self._released_keys
            and keeper.covers_window(stored_series, counted_window, self._revision)
            and not counting.has_other_prices(stored_series, self._get_prices())
        )
        series = Series(
            definition=encode_budget(budget), timezone=zone, since_ms=window.start_ms, until_ms=window.end_ms
        )
        return series, window, is_usable

    def _count_stored_spend(self, series: Series, window: Window, session_key: str) -> Iterable[CounterChange]:
        if series.budget.is_per_session:
            spends = counting.fetch_session_spend(self._transaction, session_key, self._get_prices())
        else:
            spends = self._fetch_spend(window.start_ms, window.end_ms)
        return counting.iter_changes([series], spends, self._get_prices())

    def _count_other_amounts(self, series: Series, is_usable: bool, include_holds: bool) -> list[CounterChange]:
        """Return the amounts of `series` that its counters lack if `is_usable`, or else that the requests lack."""
        prices, spends, changes = self._get_prices(), list(self._pending_spend), []
        if is_usable:
            for entry in self._backlog_entries:
                spends += () if series.budget.is_per_session else entry.spend
                changes += [charge for charge in entry.charges if charge.series == series.budget.series_id]
        elif include_holds:
            changes += counting.iter_changes([series], self._held_spend, prices, is_held=True)
        return [*changes, *counting.iter_changes([series], spends, prices)]

    def _fetch_spend(self, since_ms: int, until_ms: int) -> list[Spend]:
        if (since_ms, until_ms) not in self._spend_by_range:
            spends = counting.iter_stored_spend(self._transaction, since_ms, until_ms, self._get_prices())
            self._spend_by_range[since_ms, until_ms] = list(spends)
        return self._spend_by_range[since_ms, until_ms]

    @functools.cached_property
    def _revision(self) -> int:
        return budgets.get_revision(self._transaction)

    @functools.cached_property
    def _backlog_entries(self) -> list[BacklogEntry]:
        return list(backlog.fetch_entries(self._transaction).values())

    @functools.cached_property
    def _held_spend(self) -> list[Spend]:
        holds = budgets.fetch_holds(self._transaction)
        return [Spend.from_request(*hold[:2]) for hold in holds if hold.request.key not in self._released_keys]


def _is_in_window(change: CounterChange, window: Window) -> bool:
    return window.start_ms <= change.at < window.end_ms


def _build_balance(
    budget: Budget, window: Window, subject: str | None, changes_by_subject: dict[str, list[CounterChange]]
) -> BudgetBalance:
    """Return the balance of `budget` for `subject`, which is `None` if the budget has no spend."""
    group = subject and subject.partition("\n")[0] if budget.is_per_session else subject if budget.per else None
    balance = BudgetBalance(budget, group, window, balances.get_integer_limit(budget))
    balance.add_values(() if subject is None else changes_by_subject.get(subject, ()))
    return balance


def _compute_pending_spend(transaction: Transaction, batches: Sequence[Batch]) -> list[Spend]:
    """Return the spend that storing `batches` would add.

    An updated request counts in full, minus the version that is already in the ledger.
    """
    stored_rows = writer.REQUESTS.fetch_by_keys(
        transaction, list({row.key for batch in batches for row in batch.requests})
    )
    merged_rows, sessions = dict(stored_rows), {}
    for batch in batches:
        for request in batch.requests:
            merged_rows[request.key] = merged_rows.get(request.key, request).merge_with(request)
            session_rows = (row for row in batch.sessions if row.key == request.session)
            sessions[request.key] = functools.reduce(SessionRow.merge_with, session_rows)
    pending_spend = []
    for key, request in merged_rows.items():
        if (stored_row := stored_rows.get(key)) != request:
            pending_spend.append(Spend.from_request(request, sessions[key]))
            pending_spend += [writer.negate_spend(Spend.from_request(stored_row, sessions[key]))] if stored_row else []
    return pending_spend
