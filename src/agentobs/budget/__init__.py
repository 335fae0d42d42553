"""Spending limits in USD or tokens."""

lazy from agentobs.budget.model import Budget, BudgetStatus, Period
lazy from agentobs.budget.repository import remove, save, saved
lazy from agentobs.budget.status import check
lazy from agentobs.budget.tenants import (
    list_overrides,
    list_suspensions,
    remove_overrides,
    set_override,
    suspend,
    unsuspend,
)

__all__ = [
    "Budget",
    "BudgetStatus",
    "Period",
    "check",
    "list_overrides",
    "list_suspensions",
    "remove",
    "remove_overrides",
    "save",
    "saved",
    "set_override",
    "suspend",
    "unsuspend",
]
