"""Recent evidence that budgets have plenty left, which spares the tool calls between two model calls a query."""

import contextlib
import time
from collections.abc import Hashable, Mapping, Sequence

from agentobs._util import clock
from agentobs.budget.balances import BudgetBalance, get_integer_limit
from agentobs.budget.model import Budget
from agentobs.budget.planning import Binding
from agentobs.budget.scope import CallContext
from agentobs.errors import LedgerError
from agentobs.store.ledger import Ledger
from agentobs.store.updates import CounterChange, Outcome, Update

MAX_AGE_SECONDS = 0.75
"""How long a tool call on PostgreSQL may miss other processes' spend, overrides and suspensions."""

type CheckToken = tuple[float, int]
"""The time at which a check started, and how often the cache had been cleared by then."""

_SQLITE_INTERVAL_MS = 50  # periods start at multiples of this, and a new price may go unnoticed for this long
_MAX_ENTRY_COUNT = 20_000


class HeadroomCache:
    """The results of this process's recent checks on `ledger`.

    With SQLite, the last check is valid until any process commits. With PostgreSQL, where asking costs a round trip,
    the amounts of each counter are valid for `MAX_AGE_SECONDS`, and this process's own spend is added to them.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._is_server = bool(ledger.location.url)
        self._clear_count = 0
        self._last_check_key: tuple[object, ...] | None = None
        self._versions_by_scope: dict[str, tuple[float, int]] = {}
        self._amounts_by_counter: dict[tuple[str, str], tuple[float, int]] = {}

    def start_check(self) -> CheckToken:
        """Return the token with which the result of a check that starts now is stored."""
        return time.monotonic(), self._clear_count

    def build_check_key(self, extra_budgets: Sequence[Budget], context: CallContext) -> tuple[Hashable, ...] | None:
        """Return a key for a check of `context` that changes with each commit, or `None` if commits are not visible."""
        if (version := self._ledger.get_version()) is None:
            return None
        return version, clock.now_ms() // _SQLITE_INTERVAL_MS, context, *extra_budgets

    def is_last_check(self, check_key: tuple[Hashable, ...] | None) -> bool:
        """Return whether the last check had `check_key` and found every budget below its warning level."""
        return check_key is not None and check_key == self._last_check_key

    def store_check(self, check_key: tuple[Hashable, ...] | None, balances: Sequence[BudgetBalance]) -> None:
        """Remember the check with `check_key` if all its `balances` are below their warning levels."""
        if not any(balance.has_reached(balance.budget.warn_at) for balance in balances):
            self._last_check_key = check_key

    def apply_unrelated_update(self, update: Update, timeout_seconds: float) -> Outcome:
        """Apply `update`, which affects no budget, without invalidating the last check on SQLite.

        A concurrent commit can then go unnoticed until that check expires.
        """
        check_key = self._last_check_key
        is_current = check_key is not None and check_key[0] == self._ledger.get_version()
        [outcome] = self._ledger.apply_updates([update], timeout_seconds)
        if check_key and is_current:
            with contextlib.suppress(LedgerError):
                self._last_check_key = self._ledger.get_version(), *check_key[1:]
        return outcome

    def has_headroom(self, scope_versions: Mapping[str, int], bindings: Sequence[Binding]) -> bool:
        """Return whether `scope_versions` were recently current, and `bindings` below their warning levels."""
        oldest_time = time.monotonic() - MAX_AGE_SECONDS
        for scope_key, version in scope_versions.items():
            if not (entry := self._versions_by_scope.get(scope_key)) or entry[0] < oldest_time or entry[1] != version:
                return False
        for budget, window, query in bindings:
            entry = self._amounts_by_counter.get(query[:2])
            if not entry or entry[0] < oldest_time or entry[1] >= get_integer_limit(budget) * budget.warn_at:
                return False
            if window.reported_percent is not None:
                return False
        return True

    def store_balances(
        self,
        token: CheckToken,
        scope_versions: Mapping[str, int],
        bindings: Sequence[Binding],
        balances: Sequence[BudgetBalance],
    ) -> None:
        """Remember the `balances` of `bindings`, which the check with `token` read under `scope_versions`."""
        start_time, clear_count = token
        if self._is_server and clear_count == self._clear_count:
            if len(self._amounts_by_counter) + len(self._versions_by_scope) > _MAX_ENTRY_COUNT:
                self.clear()
            for scope_key, version in scope_versions.items():
                self._versions_by_scope[scope_key] = start_time, version
            for binding, balance in zip(bindings, balances, strict=True):
                amount = balance.spent_amount + balance.held_amount + balance.requested_amount
                self._amounts_by_counter[binding.query[:2]] = start_time, amount

    def add_changes(self, changes: Sequence[CounterChange]) -> None:
        """Add this process's own spend in `changes` to the remembered amounts."""
        for change in changes if self._is_server else ():
            if entry := self._amounts_by_counter.get(change[:2]):
                self._amounts_by_counter[change[:2]] = entry[0], entry[1] + change.spent

    def clear(self) -> None:
        """Forget all results, including those of checks that are in progress."""
        self._clear_count += 1
        self._versions_by_scope, self._amounts_by_counter = {}, {}
