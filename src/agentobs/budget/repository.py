"""The user's saved budgets, which are stored in the ledger and apply to every agent and guard in their scope."""

from collections.abc import Sequence

import attrs

from agentobs import adapters
from agentobs.budget import snapshot
from agentobs.budget.model import Budget
from agentobs.errors import ConfigError
from agentobs.store.location import LedgerLike, Location
lazy from agentobs.budget import definitions, keeper, scope
lazy from agentobs.budget.service import get_budget_service
lazy from agentobs.store import budgets
lazy from agentobs.store.ledger import DEFAULT_TIMEOUT_SECONDS, Ledger, open_ledger
lazy from agentobs.store.sql import Transaction
lazy from agentobs.store.updates import DefinitionRow, Update


def saved(*, ledger: LedgerLike | None = None) -> list[Budget]:
    """Return the budgets saved in `ledger`, sorted by period, scope and unit."""
    with (opened_ledger := open_ledger(ledger)).begin_read() as transaction:
        return sorted(load_budgets(transaction, opened_ledger.location), key=Budget.get_sort_key)


def save(budget: Budget, *, ledger: LedgerLike | None = None) -> Budget:
    """Save `budget` in `ledger`, replacing any budget with the same period, unit and scope.

    A `block5h` budget without an agent applies to Claude Code.
    """
    agent = budget.agent or ("claude" if budget.period == "block5h" else None)
    if agent and adapters.ALIASES.get(agent.lower(), agent.lower()) in adapters.BUILTIN:
        agent = adapters.ALIASES.get(agent.lower(), agent.lower())
    budget = attrs.evolve(budget, agent=agent)
    _write_saved_budget(budget, snapshot.encode_budget(budget), ledger)
    return budget


def remove(which: str, *, ledger: LedgerLike | None = None) -> Budget:
    """Remove from `ledger`, and return, the one budget whose ID, ID prefix or period is `which`."""
    selector = which.strip().lower()
    matching_budgets = [
        budget
        for budget in saved(ledger=ledger)
        if selector and (budget.id.startswith(selector) or budget.period == selector)
    ]
    if not matching_budgets:
        raise ConfigError(f"no budget matches {which!r}", fix="`agentobs budget` lists them.")
    if len(matching_budgets) > 1:
        raise ConfigError(
            f"{which!r} matches several budgets",
            fix=f"Specify one ID: {', '.join(budget.id for budget in matching_budgets)}.",
        )
    _write_saved_budget(matching_budgets[0], None, ledger)
    return matching_budgets[0]


def fetch_budgets(transaction: Transaction, key_prefix: str) -> list[Budget]:
    """Return the budgets whose definitions have keys that start with `key_prefix`."""
    return [snapshot.decode_budget(row.definition) for row in budgets.fetch_definitions(transaction, key_prefix)]


def fetch_label_names(ledger: Ledger, timeout_seconds: float) -> set[str]:
    """Return the names of the labels that the saved budgets, overrides and suspensions in `ledger` use."""
    with ledger.begin_read(timeout_seconds) as transaction:
        tenant_rows = budgets.fetch_definitions(transaction, definitions.LABEL_PREFIX)
        saved_budgets = load_budgets(transaction, ledger.location)
    return scope.list_label_names(saved_budgets) | {row.definition for row in tenant_rows if row.definition}


def write_rows(rows: Sequence[DefinitionRow], ledger: LedgerLike | None) -> None:
    """Write the definitions in `rows` to `ledger` atomically. They apply to this process immediately."""
    service = get_budget_service(ledger)
    update = Update(definitions=rows, new_version=definitions.generate_version())
    service.keeper.apply_update(update, DEFAULT_TIMEOUT_SECONDS)
    service.headroom.clear()


def load_budgets(transaction: Transaction, location: Location) -> list[Budget]:
    """Return the saved budgets of the ledger at `location`, or those of its snapshot if none was ever saved in it."""
    if budgets.fetch_definitions(transaction, definitions.SAVED_MARKER.key):
        return fetch_budgets(transaction, definitions.SAVED_PREFIX)
    return snapshot.read_budgets(location)


def _build_row(budget: Budget, definition: str | None) -> DefinitionRow:
    return DefinitionRow(definitions.SAVED_PREFIX + budget.id, definitions.get_budget_scope(budget), definition)


def _write_saved_budget(budget: Budget, definition: str | None, ledger: LedgerLike | None) -> None:
    """Replace the saved budget with the ID of `budget` by `definition`, or delete it if that is `None`."""
    row, rows = _build_row(budget, definition), [definitions.SAVED_MARKER]
    series_key = definitions.SERIES_PREFIX + budget.series_id
    with (opened_ledger := open_ledger(ledger)).begin_read() as transaction:
        if not budgets.fetch_definitions(transaction, definitions.SAVED_MARKER.key):  # a rebuilt ledger
            restored_budgets = [
                other for other in snapshot.read_budgets(opened_ledger.location) if other.id != budget.id
            ]
            rows += [_build_row(other, snapshot.encode_budget(other)) for other in restored_budgets]
        series_rows = budgets.fetch_definitions(transaction, series_key)
    # Stop maintaining the counters of a removed budget, and let a budget that is saved again follow the local zone.
    local_zone = keeper.get_series_zone(None, budget, opened_ledger)
    for series_row in series_rows:
        if definition is None or definitions.decode_series(series_row.definition).timezone != local_zone:
            rows.append(series_row._replace(definition=None))
    write_rows([*rows, row], ledger)
    # SQLite's write lock keeps a concurrent save from replacing this snapshot with an older one.
    with opened_ledger.begin_write(is_exclusive=False) as transaction:
        saved_rows = budgets.fetch_definitions(transaction, definitions.SAVED_PREFIX)
        snapshot.write_definitions(opened_ledger.location, [saved_row.definition or "" for saved_row in saved_rows])
