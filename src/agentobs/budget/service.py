"""The budget service of a ledger, which checks budgets and holds a call's cost against them."""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence

import msgspec

from agentobs import pricing
from agentobs.budget import abandoned_holds, admission, counting, scope, snapshot
from agentobs.budget.admission import InsufficientBudget
from agentobs.budget.balances import BudgetBalance, find_subscription_agents, select_budgets
from agentobs.budget.declared import Declarer
from agentobs.budget.definitions import GLOBAL_SCOPE, Definitions, list_call_scopes
from agentobs.budget.headroom import HeadroomCache
from agentobs.budget.keeper import MAX_ATTEMPTS, CounterKeeper
from agentobs.budget.model import Budget, BudgetStatus, Suspension
from agentobs.budget.planning import Plan, Planner
from agentobs.budget.reading import BalanceReader
from agentobs.budget.scope import CallContext, touch_session
from agentobs.errors import ConfigError, LedgerError
from agentobs.pricing import PriceTable
from agentobs.store import budgets
from agentobs.store.ledger import DEFAULT_TIMEOUT_SECONDS, Ledger, open_ledger
from agentobs.store.location import LedgerLike, Location
from agentobs.store.rows import Batch, RequestRow, Spend
from agentobs.store.updates import MAX_CLOCK_ERROR_MS, CounterQuery, HoldRecord, Outcome, Update
from agentobs.store.write_buffer import list_spend
lazy from agentobs.budget import repository

_SWEEP_INTERVAL_SECONDS = 30.0  # between searches for abandoned holds
_WAITING_SWEEP_INTERVAL_SECONDS = 0.25  # while a call waits for other holds
_CHECK_LOCK_TIMEOUT_SECONDS = 0.02  # a check can do without SQLite's write lock, so it barely waits for it
_NOTICE_TIMEOUT_SECONDS = 0.5
_OPTIONAL_TIMEOUT_FRACTION = 0.3

_services: dict[Location, BudgetService] = {}
_memory_services: weakref.WeakValueDictionary[Ledger, BudgetService] = weakref.WeakValueDictionary()


def get_budget_service(ledger: LedgerLike | None = None) -> BudgetService:
    """Return this process's shared service for `ledger`, by default the user's ledger."""
    if (location := Location.resolve(ledger)).directory is None:
        opened_ledger = open_ledger(location)
        return _memory_services.get(opened_ledger) or _memory_services.setdefault(
            opened_ledger, BudgetService(opened_ledger)
        )
    return _services.get(location) or _services.setdefault(location, BudgetService(open_ledger(location)))


def close_budget_services() -> None:
    """Close the service of every persistent ledger that this process has used."""
    for service in list(_services.values()):
        service.close()


class BudgetService:
    """Budget checks and holds for one ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.location = ledger.location
        self.keeper = CounterKeeper(ledger)
        self._planner = Planner(self.keeper)
        self.headroom = HeadroomCache(ledger)
        self._declarer = Declarer(self.keeper)
        self._builtin_agents: frozenset[str] = frozenset()  # those that have been seen in a counter
        self._notified_keys: set[str] = set()
        self._last_prices: PriceTable | None = None
        self._last_held_session: tuple[Definitions, str] | None = None  # a session that is known to be stored
        self._last_sweep_time = float("-inf")
        self._label_names: tuple[Definitions | None, set[str]] = None, set()

    def get_balances(
        self,
        extra_budgets: Sequence[Budget],
        context: CallContext,
        get_prices: Callable[[], PriceTable] = pricing.table,
        *,
        include_holds: bool = False,
        is_tool_call: bool = False,
        timeout_seconds: float = 5.0,
    ) -> list[BudgetBalance]:
        """Return the balances of the saved budgets and `extra_budgets` that apply to a call in `context`.

        They include spend that is still buffered, and `held_amount` is complete only with `include_holds`. A tool call
        spends nothing, so with `is_tool_call` the result is empty if every budget recently had plenty left.
        """
        balances = None
        if not self.ledger.write_buffer.get_pending_spend():
            try:
                check_key = self.headroom.build_check_key(extra_budgets, context) if is_tool_call else None
                if self.headroom.is_last_check(check_key):
                    return []
                balances = self._check_counters(extra_budgets, context, get_prices, is_tool_call, timeout_seconds)
                self.headroom.store_check(check_key, balances)
            except LedgerError:
                if self.location.url:
                    raise
        if balances is None:  # the spool has spend, or the counters need a write that SQLite cannot take now
            with self.open_reader(get_prices, timeout_seconds) as reader:
                definitions = reader.fetch_definitions(list_call_scopes(context.session.agent, context.session.labels))
                selected_budgets = select_budgets(definitions, extra_budgets, context)
                balances = [reader.read_balance(budget, context, include_holds) for budget in selected_budgets]
        if context.is_library:
            self._declarer.declare_budgets(context.session.agent, extra_budgets)
        if context.model is None and any(balance.budget.model for balance in balances):
            return self._exclude_unused_models(balances, context, is_tool_call, get_prices(), timeout_seconds)
        return balances

    @contextlib.contextmanager
    def open_reader(
        self, get_prices: Callable[[], PriceTable] = pricing.table, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> Iterator[BalanceReader]:
        """Yield a reader of balances that writes nothing, and that counts this process's buffered spend."""
        self.ledger.write_buffer.flush_dispatched(timeout_seconds)
        # Read the buffer before the ledger, so that a replay between the two reads loses nothing.
        pending_batches = self.ledger.write_buffer.get_pending_spend()
        with self.ledger.begin_read(timeout_seconds) as transaction:
            block_windows, now_ms = self._planner.block_windows, transaction.fetch_time_ms()
            yield BalanceReader(self.ledger, transaction, get_prices, pending_batches, block_windows, now_ms)

    def acquire_hold(
        self,
        extra_budgets: Sequence[Budget],
        context: CallContext,
        request: RequestRow,
        min_output: int,
        *,
        is_last_attempt: bool,
        timeout_seconds: float,
    ) -> tuple[RequestRow, list[BudgetBalance]]:
        """Hold the cost of `request`, and return it with its time and output as held, and the balances before it.

        `min_output` and `is_last_attempt` are as in `admission.fit_request`, whose errors this raises too.
        """
        prices = pricing.table()
        self.ledger.write_buffer.store_pending_spend(timeout_seconds)
        self.charge_abandoned_holds(_SWEEP_INTERVAL_SECONDS, timeout_seconds)
        for _ in range(MAX_ATTEMPTS):
            request, balances, is_held = self._read_counters(extra_budgets, context, prices, timeout_seconds, request)
            self._declarer.declare_budgets(context.session.agent, extra_budgets)
            if is_held:
                return request, balances
            try:
                request = admission.fit_request(request, context.session, balances, prices, min_output, is_last_attempt)
            except InsufficientBudget as error:
                if not (
                    error.is_temporary and self.charge_abandoned_holds(_WAITING_SWEEP_INTERVAL_SECONDS, timeout_seconds)
                ):
                    raise
        raise self.keeper.build_contention_error()

    def plan_write(self, batch: Batch) -> Update | None:
        """Return the update that stores `batch` and counts its spend, or `None` to leave the count to the backlog."""
        update = None
        # If prices have changed since the last check, the next one rebuilds the counters.
        with contextlib.suppress(ConfigError, KeyError):  # pricing.json is invalid, or a session is not in the batch
            update = self.keeper.plan_write(batch, list_spend(batch), self._last_prices or pricing.table())
        if update:
            self.headroom.add_changes(update.changes)
        else:
            self.headroom.clear()
        return update

    def get_known_budgets(self, extra_budgets: Sequence[Budget], context: CallContext) -> list[Budget]:
        """Return the budgets and suspensions that applied to `context` when the ledger was last readable."""
        scopes = list_call_scopes(context.session.agent, context.session.labels)
        definitions, _ = self.keeper.definitions.get_definitions(scopes)
        saved_budgets = dict.fromkeys((*definitions.saved_budgets, *snapshot.read_budgets(self.location)))
        known_definitions = Definitions([*saved_budgets], definitions.overrides, definitions.suspensions)
        return select_budgets(known_definitions, extra_budgets, context)

    def get_budgets(
        self, extra_budgets: Sequence[Budget], context: CallContext, timeout_seconds: float
    ) -> list[Budget]:
        """Return the budgets and suspensions that apply to `context`, or the last known ones in an outage."""
        scopes = list_call_scopes(context.session.agent, context.session.labels)
        try:
            return select_budgets(self.keeper.load_definitions(scopes, timeout_seconds), extra_budgets, context)
        except LedgerError:
            return self.get_known_budgets(extra_budgets, context)

    def get_label_names(self, timeout_seconds: float) -> set[str]:
        """Return the names of the labels that saved budgets, overrides and suspensions use."""
        try:
            definitions = self.keeper.load_definitions([GLOBAL_SCOPE], timeout_seconds)
            if definitions is not self._label_names[0]:
                self._label_names = definitions, repository.fetch_label_names(self.ledger, timeout_seconds)
        except LedgerError:
            return self._label_names[1] | scope.list_label_names(snapshot.read_budgets(self.location))
        return self._label_names[1]

    def close(self) -> None:
        """Flush buffered writes and close the ledger's files; the service remains usable."""
        self.ledger.write_buffer.close()
        self.ledger.close()

    def charge_abandoned_holds(
        self, interval_seconds: float = 0, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
    ) -> bool:
        """Charge the abandoned holds, unless that was done within `interval_seconds`, and return whether any were."""
        if (now := time.monotonic()) < self._last_sweep_time + interval_seconds:
            return False
        self._last_sweep_time = now
        return abandoned_holds.charge_abandoned_holds(self.ledger, timeout_seconds)

    def claim_notifications(self, balances: Sequence[BudgetBalance], timeout_seconds: float) -> list[BudgetStatus]:
        """Return the statuses of `balances` that newly reached their warning level or limit.

        Each is returned once per period across all processes.
        """
        statuses, timeout_seconds = [], min(timeout_seconds, _NOTICE_TIMEOUT_SECONDS)
        for balance in balances:
            if balance.has_reached(balance.budget.warn_at) and not isinstance(balance.budget, Suspension):
                alert_level = "spent" if balance.has_reached(1) else "warning"
                window_key = f"{balance.budget.id}:{balance.limit}:{balance.group}:{balance.window.start_ms}"
                notice_key = f"budget:{window_key}:{alert_level}"
                if notice_key not in self._notified_keys:
                    with (
                        contextlib.suppress(LedgerError),
                        self.ledger.begin_write(timeout_seconds, is_exclusive=False) as transaction,
                    ):
                        if budgets.claim_notice(transaction, notice_key):
                            statuses.append(balance.to_status())
                        if len(self._notified_keys) > 10_000:
                            self._notified_keys.clear()
                        self._notified_keys.add(notice_key)
        return statuses

    def save_snapshot(self, balances: Sequence[BudgetBalance]) -> None:
        """Save which blocking budgets in `balances` are exceeded, for use when the ledger is unreadable."""
        if blocking_statuses := [balance.to_status() for balance in balances if balance.budget.action == "block"]:
            snapshot.update_exceeded(self.location, blocking_statuses)

    def _check_counters(
        self,
        extra_budgets: Sequence[Budget],
        context: CallContext,
        get_prices: Callable[[], PriceTable],
        is_tool_call: bool,
        timeout_seconds: float,
    ) -> list[BudgetBalance]:
        if not self.location.url:
            self.ledger.ensure_schema(timeout_seconds)
            timeout_seconds = min(timeout_seconds, _CHECK_LOCK_TIMEOUT_SECONDS)
        scopes = list_call_scopes(context.session.agent, context.session.labels)
        definitions, versions = self.keeper.definitions.get_definitions(scopes)
        check_token = self.headroom.start_check()
        if not (extra_budgets or definitions.has_limits()):  # prices need not be loaded if that is still true
            if is_tool_call and self.headroom.has_headroom(versions, ()):
                return []
            # Such a tool call proceeds even if the server does not reply, so it does not wait for long.
            is_optional = is_tool_call and self.location.url and self.keeper.revision is not None
            load_timeout_seconds = timeout_seconds * (_OPTIONAL_TIMEOUT_FRACTION if is_optional else 1)
            if not self.keeper.load_definitions(scopes, load_timeout_seconds).has_limits():
                self.headroom.store_balances(check_token, versions, (), ())
                return []
        prices = get_prices()
        if is_tool_call and self.location.url:
            plan = self._planner.create_plan(extra_budgets, context, prices, self.ledger.get_time_ms(), timeout_seconds)
            if plan and self.headroom.has_headroom(plan.scope_versions, plan.bindings):
                return []
        return self._read_counters(extra_budgets, context, prices, timeout_seconds, None)[1]

    def _read_counters[RequestT: (RequestRow, None)](
        self,
        extra_budgets: Sequence[Budget],
        context: CallContext,
        prices: PriceTable,
        timeout_seconds: float,
        request: RequestT,
    ) -> tuple[RequestT, list[BudgetBalance], bool]:
        """Return `request` at the ledger's time, the balances for `context`, and whether `request` is now held.

        Once the counters are up to date, this takes one update.
        """
        needs_empty_backlog, older_spend, self._last_prices = True, None, prices
        for _ in range(MAX_ATTEMPTS):
            now_ms, check_token = self.ledger.get_time_ms(), self.headroom.start_check()
            if (plan := self._planner.create_plan(extra_budgets, context, prices, now_ms, timeout_seconds)) is None:
                needs_empty_backlog = True
                continue
            balances = plan.create_balances(context)
            update = plan.build_update([binding.query for binding in plan.bindings], now_ms)
            update.needs_empty_backlog = needs_empty_backlog
            session_since_ms = counting.get_session_window(now_ms).start_ms if plan.session_key else 0
            if older_spend is None:
                update.min_spend_ms = session_since_ms
            else:
                _add_older_spend(balances, plan, older_spend, context, prices)
            if request is not None and balances:
                request = request if request.at == now_ms else request._replace(at=now_ms)
                self._add_hold(update, plan, balances, request, context, prices)
            outcome = self._apply_update(update, timeout_seconds)
            if outcome.status != "stale":
                self._add_values(balances, outcome, context)
                self.headroom.store_balances(check_token, plan.scope_versions, plan.bindings, balances)
                if is_held := bool(update.hold) and outcome.status == "applied":
                    self._last_held_session = plan.definitions, context.session.key
                return request, balances, is_held or not balances
            if outcome.has_backlog and needs_empty_backlog:
                self.keeper.drain_backlog(prices, timeout_seconds)
                needs_empty_backlog = False  # later entries are of writes that are concurrent with this call
            if plan.session_key and (outcome.first_spend_ms or session_since_ms) < session_since_ms:
                with self.ledger.begin_read(timeout_seconds) as transaction:
                    older_spend = counting.fetch_session_spend(transaction, plan.session_key, prices)
        raise self.keeper.build_contention_error()

    def _add_hold(
        self,
        update: Update,
        plan: Plan,
        balances: Sequence[BudgetBalance],
        request: RequestRow,
        context: CallContext,
        prices: PriceTable,
    ) -> None:
        """Make `update` hold `request` if it fits `balances`, and set the amount that each of them needs."""
        spend, queries, charges_by_series = Spend.from_request(request, context.session), [], {}
        for series in plan.definitions.series.values():
            if charge := counting.count_spend(series, spend, prices, is_held=True):
                charges_by_series[charge.series] = charge
        for balance, query in zip(balances, update.queries, strict=True):
            balance.requested_amount = charge.held if (charge := charges_by_series.get(query.series)) else 0
            if (max_amount := admission.get_max_committed_amount(balance)) is not None:
                ignored_agents = find_subscription_agents(balance.budget, context, self._builtin_agents)
                queries.append(CounterQuery(*query[:4], max_amount - balance.spent_amount, ignored_agents))
            else:
                queries.append(query)
        if admission.has_price(request, balances, prices):
            session = touch_session(context.session, request.at)
            update.queries = queries
            update.has_session = self._last_held_session == (plan.definitions, session.key)
            update.hold = HoldRecord(
                request,
                session,
                abandoned_holds.get_host_id(bool(self.location.url)),
                os.getpid(),
                [*charges_by_series.values()],
            )

    def _apply_update(self, update: Update, timeout_seconds: float) -> Outcome:
        try:
            return self.keeper.apply_update(update, timeout_seconds)
        except BaseException:
            if update.hold and update.is_sent:
                self._release_unconfirmed_hold(update.hold)
            raise

    def _release_unconfirmed_hold(self, hold: HoldRecord) -> None:
        """Release `hold`, which the server may have committed without a reply, or may still receive."""
        write_buffer, batch = self.ledger.write_buffer, Batch(released=[hold.request.key])
        write_buffer.defer_batch(batch)
        timer = threading.Timer(
            2 * MAX_CLOCK_ERROR_MS / 1000, write_buffer.defer_batch, [msgspec.structs.replace(batch)]
        )
        timer.daemon = True
        with contextlib.suppress(RuntimeError):  # threads cannot start during interpreter shutdown
            timer.start()

    def _add_values(self, balances: Sequence[BudgetBalance], outcome: Outcome, context: CallContext) -> None:
        for balance, values in zip(balances, outcome.values, strict=True):
            if agents := {value.agent for value in values if value.agent}:
                self._builtin_agents |= agents
            balance.add_values(values, find_subscription_agents(balance.budget, context, agents))

    def _exclude_unused_models(
        self,
        balances: Sequence[BudgetBalance],
        context: CallContext,
        is_tool_call: bool,
        prices: PriceTable,
        timeout_seconds: float,
    ) -> list[BudgetBalance]:
        """Return `balances` without those for a model that the session of `context` has not used."""
        if is_tool_call and not any(balance.has_reached(balance.budget.warn_at) for balance in balances):
            return []
        with self.ledger.begin_read(timeout_seconds) as transaction:
            spends = counting.fetch_session_spend(transaction, context.get_root_key(), prices)
        return [
            balance
            for balance in balances
            if not balance.budget.model
            or any(scope.matches_scope(balance.budget, spend, spend.model) for spend in spends)
        ]


def _add_older_spend(
    balances: Sequence[BudgetBalance], plan: Plan, spends: Sequence[Spend], context: CallContext, prices: PriceTable
) -> None:
    """Add those of a session's `spends` that are older than its counters to the per-session `balances`."""
    for balance, (budget, _, query) in zip(balances, plan.bindings, strict=True):
        if budget.is_per_session and (series := plan.definitions.series.get(query.series)):
            changes = [
                change
                for change in counting.iter_changes([msgspec.structs.replace(series, since_ms=0)], spends, prices)
                if change.at < query.since_ms and change.subject == query.subject
            ]
            agents = {change.agent for change in changes} - {""}
            balance.add_values(changes, find_subscription_agents(budget, context, agents))
