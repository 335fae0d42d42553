"""The current status of budgets."""

from collections.abc import Iterable

from agentobs.budget.model import Budget, BudgetStatus
from agentobs.store.location import LedgerLike
lazy from agentobs.budget.declared import list_declared
lazy from agentobs.budget.repository import saved
lazy from agentobs.budget.service import get_budget_service
lazy from agentobs.budget.tenants import list_overrides
lazy from agentobs.ingest.refresh import refresh_ledger


def check(
    budgets: Iterable[Budget] | None = None,
    *,
    sync: bool = True,
    ledger: LedgerLike | None = None,
    include_declared: bool = False,
) -> list[BudgetStatus]:
    """Return the status of each saved budget and tenant's override in `ledger` or, if given, of each of `budgets`.

    A budget with `per` has one status for each label value that has spend. A per-session or per-run budget has one for
    each session that was active in the last day. If `sync` is true, new agent history is imported first.
    `include_declared` adds the budgets in the code of the guards that have used `ledger`.
    """
    refresh_ledger(sync, ledger)
    (service := get_budget_service(ledger)).charge_abandoned_holds()
    if budgets is None:
        listed_budgets, overrides = saved(ledger=ledger), list_overrides(ledger=ledger)
    else:
        listed_budgets, overrides = list(dict.fromkeys(budgets)), []
    if include_declared:
        listed_budgets = list(dict.fromkeys([*listed_budgets, *list_declared(ledger=ledger)]))
    with service.open_reader() as reader:
        balances = reader.list_balances(listed_budgets, overrides)
    if budgets is None and not include_declared:
        service.save_snapshot(balances)
    return [balance.to_status() for balance in balances]
