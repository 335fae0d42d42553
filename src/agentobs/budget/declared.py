"""The budgets in each guard's code, which are copied to the ledger so that reports can show them.

The copies are in a scope that no call loads, so they are never enforced.
"""

import contextlib
import json
import time
from collections.abc import Sequence

from agentobs.budget import definitions, snapshot
from agentobs.budget.keeper import CounterKeeper
from agentobs.budget.model import Budget
from agentobs.errors import LedgerError
from agentobs.store import budgets
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.store.updates import DefinitionRow, Update

_SCOPE = "declared"
_KEY_PREFIX = "declared:"
_TIMEOUT_SECONDS = 0.25
_WRITE_INTERVAL_SECONDS = 60
_MAX_GUARDS = 10_000


def list_declared(*, ledger: LedgerLike | None = None) -> list[Budget]:
    """Return the budgets of each guard in `ledger`, as its most recently started process declared them."""
    with open_ledger(ledger).begin_read() as transaction:
        rows = budgets.fetch_definitions(transaction, _KEY_PREFIX)
    return [snapshot.decode_budget(definition) for row in rows for definition in json.loads(row.definition or "[]")]


class Declarer:
    """Writer of guards' budgets to the ledger of `keeper`, at most once a minute for each guard."""

    def __init__(self, keeper: CounterKeeper) -> None:
        self._keeper = keeper
        self._last_writes: dict[str, tuple[Sequence[Budget] | None, float]] = {}

    def declare_budgets(self, agent: str, guard_budgets: Sequence[Budget]) -> None:
        """Store `guard_budgets` as those of the guard `agent`, unless this process has. A busy ledger is skipped."""
        stored_budgets, next_write_time = self._last_writes.get(agent, (None, float("-inf")))
        if stored_budgets == guard_budgets or (now := time.monotonic()) < next_write_time:
            return
        if len(self._last_writes) >= _MAX_GUARDS:
            self._last_writes.clear()
        self._last_writes[agent] = None, now + _WRITE_INTERVAL_SECONDS
        with contextlib.suppress(LedgerError):
            self._store_budgets(agent, guard_budgets)
            self._last_writes[agent] = guard_budgets, now + _WRITE_INTERVAL_SECONDS

    def _store_budgets(self, agent: str, guard_budgets: Sequence[Budget]) -> None:
        definition = json.dumps(list(map(snapshot.encode_budget, guard_budgets))) if guard_budgets else None
        row = DefinitionRow(_KEY_PREFIX + agent, _SCOPE, definition)
        with self._keeper.ledger.begin_read(_TIMEOUT_SECONDS) as transaction:
            stored_rows = budgets.fetch_definitions(transaction, row.key)
        if definition != next((stored_row.definition for stored_row in stored_rows if stored_row.key == row.key), None):
            update = Update(definitions=[row], new_version=definitions.generate_version())
            self._keeper.apply_update(update, _TIMEOUT_SECONDS)
