"""Maintenance of the spend counters: building a series, applying the backlog and planning each write."""

import os
import threading
import weakref
from collections.abc import Iterable, Sequence
from itertools import batched

import msgspec

from agentobs._util import clock
from agentobs.budget import counting, windows
from agentobs.budget.definitions import (
    SAVED_PREFIX,
    DefinitionCache,
    Definitions,
    Series,
    generate_version,
    get_budget_scope,
    list_call_scopes,
)
from agentobs.budget.model import Budget
from agentobs.budget.snapshot import encode_budget, write_definitions
from agentobs.budget.windows import Window
from agentobs.errors import LedgerBusy
from agentobs.pricing import PriceTable
from agentobs.store import backlog, budgets, counters
from agentobs.store.ledger import DEFAULT_TIMEOUT_SECONDS, Ledger
from agentobs.store.rows import Batch, Spend
from agentobs.store.updates import CounterChange, HoldRecord, Outcome, Update

MAX_ATTEMPTS = 100  # of an update that other processes keep making stale

_REBUILD_TIMEOUT_FACTOR = 10  # a rebuild reads a whole window, so it may take longer than an update
_CHANGES_PER_UPDATE = 2000  # few enough that other processes' calls wait only briefly
_MIN_REPRICING_INTERVAL_MS = 5 * clock.MINUTE_MS  # while processes have different price tables

_keepers: weakref.WeakSet[CounterKeeper] = weakref.WeakSet()


class CounterKeeper:
    """The connection between one process and the counters of `ledger`."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.definitions = DefinitionCache(ledger.location)
        self.revision: int | None = None
        self._maintenance_lock = threading.Lock()
        self._prices_by_series: dict[str, PriceTable] = {}  # the table that this process last used with each series
        _keepers.add(self)

    def apply_update(self, update: Update, timeout_seconds: float) -> Outcome:
        """Apply `update`, and remember the definitions and the revision that its outcome reports."""
        return self.apply_updates([update], timeout_seconds)[0]

    def apply_updates(self, updates: Sequence[Update], timeout_seconds: float) -> list[Outcome]:
        """Apply each of `updates` like `apply_update`."""
        outcomes = self.ledger.apply_updates(updates, timeout_seconds)
        for outcome in outcomes:
            self.revision = outcome.revision
            if outcome.changed_scopes and self.definitions.update_scopes(outcome.changed_scopes):
                self._refresh_snapshot(timeout_seconds)
        return outcomes

    def load_definitions(self, scopes: Iterable[str], timeout_seconds: float) -> Definitions:
        """Return the current definitions of `scopes`."""
        _, versions = self.definitions.get_definitions(scopes)
        self.apply_update(Update(scope_versions=versions), timeout_seconds)
        return self.definitions.get_definitions(versions)[0]

    def plan_write(self, batch: Batch, spends: list[Spend], prices: PriceTable) -> Update | None:
        """Return the update that stores `batch` and counts its `spends`, or `None` to leave that to the backlog."""
        changes, versions, mispriced_series = self._count_spend(spends, prices)
        return None if mispriced_series else Update(scope_versions=versions, batch=batch, spend=spends, changes=changes)

    def is_usable(self, series: Series | None, budget: Budget, window: Window, prices: PriceTable) -> bool:
        """Return whether `series` has the spend of `budget` in `window`, with no rebuild due for `prices`."""
        if series is None or not covers_window(series, window, self.revision):
            return False
        if self._prices_by_series.get(budget.series_id) is not prices:
            if counting.has_other_prices(series, prices):
                return False
            self._prices_by_series[budget.series_id] = prices
        return not counting.has_other_prices(series, prices) or (
            self.ledger.get_time_ms() < series.built_at_ms + _MIN_REPRICING_INTERVAL_MS
        )

    def build_series(self, budget: Budget, window: Window, prices: PriceTable, timeout_seconds: float) -> None:
        """Take the next step toward usable counters for `budget` in `window`. Another process may take it first.

        The series is registered first, so that every later write maintains it, and then corrected from a snapshot.
        """
        scope_key = get_budget_scope(budget)
        if not self._maintenance_lock.acquire(timeout=timeout_seconds * _REBUILD_TIMEOUT_FACTOR):
            raise LedgerBusy(f"Another thread is still rebuilding the counters of {self.ledger.location}.")
        try:
            definitions, versions = self.definitions.get_definitions([scope_key])
            if self.is_usable(old_series := definitions.series.get(budget.series_id), budget, window, prices):
                return
            series = Series(
                definition=old_series.definition if old_series else encode_budget(budget),
                timezone=get_series_zone(old_series, budget, self.ledger),
                since_ms=window.start_ms,
                until_ms=window.end_ms if budget.period == "block5h" else 0,
                prices=prices.fingerprint,
            )
            if series != old_series:
                update = Update(scope_versions=versions, revision=self.revision, definitions=[series.to_row()])
                update.new_version = generate_version()
                if self.apply_update(update, timeout_seconds).status != "applied":
                    return
                versions = {scope_key: update.new_version}
            self._correct_series(series, versions, prices, timeout_seconds)
            self.load_definitions([scope_key], timeout_seconds)
        finally:
            self._maintenance_lock.release()

    def drain_backlog(self, prices: PriceTable, timeout_seconds: float) -> None:
        """Apply the entries that are in the backlog now to the counters."""
        remaining_keys = None
        for _ in range(MAX_ATTEMPTS):
            with self.ledger.begin_read(timeout_seconds) as transaction:
                entries = backlog.fetch_entries(transaction)
            remaining_keys = entries.keys() & (entries.keys() if remaining_keys is None else remaining_keys)
            if not remaining_keys:
                return
            spends = [spend for key in remaining_keys for spend in entries[key].spend]
            changes, versions, mispriced_series = self._count_spend(spends, prices)
            changes += (charge for key in remaining_keys for charge in entries[key].charges)
            update = Update(
                scope_versions=versions,
                backlog_keys=list(remaining_keys),
                changes=counters.merge_changes(changes),
                definitions=[msgspec.structs.replace(series, prices="").to_row() for series in mispriced_series],
                new_version=generate_version(),
            )
            if self.apply_update(update, timeout_seconds).status == "applied":
                return
        raise self.build_contention_error()

    def build_contention_error(self) -> LedgerBusy:
        """Return the error for an update that was stale `MAX_ATTEMPTS` times."""
        return LedgerBusy(f"The budgets in {self.ledger.location} keep changing.")

    def _count_spend(
        self, spends: Sequence[Spend], prices: PriceTable
    ) -> tuple[list[CounterChange], dict[str, int], list[Series]]:
        """Return the changes for `spends`, the scope versions that they assume, and any series with other prices."""
        changes: list[CounterChange] = []
        versions: dict[str, int] = {}
        mispriced_series: dict[str, Series] = {}
        for spend in spends:
            definitions, scope_versions = self.definitions.get_definitions(list_call_scopes(spend.agent, spend.labels))
            for scope_key, version in scope_versions.items():
                versions.setdefault(
                    scope_key, version
                )  # if another thread reloads a scope, the older version must fail
            for series in definitions.series.values():
                if change := counting.count_spend(series, spend, prices):
                    changes.append(change)
                    if series.prices and counting.has_other_prices(series, prices):
                        mispriced_series[change.series] = series
        return changes, versions, list(mispriced_series.values())

    def _correct_series(
        self, series: Series, versions: dict[str, int], prices: PriceTable, timeout_seconds: float
    ) -> None:
        """Add the stored spend and the open holds that `series` lacks, unless its scope changes from `versions`."""
        with self.ledger.begin_read(DEFAULT_TIMEOUT_SECONDS) as transaction:
            revision = budgets.get_revision(transaction)
            corrections = counting.compute_corrections(transaction, series, prices)
            holds = budgets.fetch_holds(transaction)
        self._recharge_holds(series, holds, prices, timeout_seconds)
        built_series = msgspec.structs.replace(series, revision=revision, built_at_ms=self.ledger.get_time_ms())
        chunks = list(batched(corrections, _CHANGES_PER_UPDATE, strict=False)) or [()]
        for chunk in chunks:
            # Each chunk changes the version, so that of two concurrent rebuilds only one continues.
            row = (built_series if chunk is chunks[-1] else series).to_row()
            update = Update(scope_versions=versions, changes=chunk, definitions=[row], new_version=generate_version())
            if self.apply_update(update, timeout_seconds).status != "applied":
                return
            versions = {row.scope: update.new_version}
        self._prices_by_series[series.budget.series_id] = prices

    def _recharge_holds(
        self, series: Series, holds: Sequence[HoldRecord], prices: PriceTable, timeout_seconds: float
    ) -> None:
        """Replace each of `holds` that lacks its charge to `series` with one that has all its current charges."""
        holds = [
            hold
            for hold in holds
            if (charge := counting.count_spend(series, Spend.from_request(*hold[:2]), prices, is_held=True))
            and charge not in hold.charges
        ]
        for _ in range(MAX_ATTEMPTS):
            if not holds:
                return
            updates = []
            for hold in holds:
                definitions, versions = self.definitions.get_definitions(
                    list_call_scopes(hold.session.agent, hold.session.labels)
                )
                spends = [Spend.from_request(hold.request, hold.session)]
                charges = list(counting.iter_changes(definitions.series.values(), spends, prices, is_held=True))
                batch, new_hold = Batch(released=[hold.request.key]), hold._replace(charges=charges)
                updates.append(Update(scope_versions=versions, needs_holds=True, batch=batch, hold=new_hold))
            outcomes = self.apply_updates(updates, timeout_seconds)
            holds = [hold for hold, outcome in zip(holds, outcomes, strict=True) if outcome.status == "stale"]
        raise self.build_contention_error()

    def _refresh_snapshot(self, timeout_seconds: float) -> None:
        """Copy the saved budgets to the snapshot file, which lacks the changes made on other machines."""
        with self.ledger.begin_read(timeout_seconds) as transaction:
            rows = budgets.fetch_definitions(transaction, SAVED_PREFIX)
        # These rows may be stale, and an empty snapshot tells hooks that a SQLite ledger has nothing to check.
        if rows or self.ledger.location.url:
            write_definitions(self.ledger.location, [row.definition or "" for row in rows])


def covers_window(series: Series, window: Window, revision: int | None) -> bool:
    """Return whether `series` was built at the ledger's `revision` and has all spend in `window`."""
    if series.revision is None or series.revision != revision:
        return False
    return (series.since_ms, series.until_ms) == window[:2] if series.until_ms else series.since_ms <= window.start_ms


def get_series_zone(series: Series | None, budget: Budget, ledger: Ledger) -> str | int | None:
    """Return the time zone of `series`, or the one that a new series for `budget` in `ledger` would have."""
    if series:
        return series.timezone
    zone = budget.timezone or windows.get_local_zone()
    return "UTC" if zone is None and ledger.location.url else zone


def _reset_after_fork() -> None:
    for keeper in _keepers:
        keeper._maintenance_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
