"""The rules that decide whether a model call fits its budgets, and how far its output must be lowered."""

from bisect import bisect_right
from collections.abc import Sequence

from agentobs import costs
from agentobs.budget.balances import BudgetBalance
from agentobs.budget.counting import compute_amount
from agentobs.errors import UnpricedModel
from agentobs.pricing import PriceTable
from agentobs.store.rows import RequestRow, SessionRow, Spend


class InsufficientBudget(Exception):
    """A hold that does not fit `balance`; `is_temporary` means that only other calls' holds prevent it."""

    def __init__(self, balance: BudgetBalance, required_amount: int, is_temporary: bool) -> None:
        self.balance = balance
        self.required_amount = required_amount
        self.is_temporary = is_temporary


def get_max_committed_amount(balance: BudgetBalance) -> int | None:
    """Return the most that may be spent and held for `balance.requested_amount` to fit, or `None` for no limit."""
    if balance.budget.action != "block" or (balance.budget.usd is not None and not balance.requested_amount):
        return None
    is_vendor_limit_reached = (balance.window.reported_percent or 0) >= 100
    return -1 if is_vendor_limit_reached else balance.limit - max(balance.requested_amount, 1)


def has_price(request: RequestRow, balances: Sequence[BudgetBalance], prices: PriceTable) -> bool:
    """Return whether `request` has a price, or none of `balances` needs one."""
    return prices.rates(request.model, request.at) is not None or all(
        balance.budget.usd is None or balance.budget.action != "block" for balance in balances
    )


def fit_request(
    request: RequestRow,
    session: SessionRow,
    balances: Sequence[BudgetBalance],
    prices: PriceTable,
    min_output_tokens: int,
    is_last_attempt: bool,
) -> RequestRow:
    """Return `request` with its output lowered, but not below `min_output_tokens`, so that it fits `balances`.

    Other calls' holds lower the output only if `is_last_attempt`.

    Raises:
        InsufficientBudget: If it does not fit.
        UnpricedModel: If a blocking USD budget applies and the model has no price.
    """
    if not has_price(request, balances, prices):
        raise UnpricedModel(request.model, request.tier)
    for balance in balances:
        if get_max_committed_amount(balance) is not None:
            request = _lower_output(request, session, balance, prices, min_output_tokens, is_last_attempt)
    for balance in balances:
        balance.requested_amount = compute_amount(balance.budget, Spend.from_request(request, session), prices)[0]
        max_amount = get_max_committed_amount(balance)
        if max_amount is not None and balance.spent_amount + balance.held_amount > max_amount:
            raise InsufficientBudget(balance, balance.requested_amount, is_temporary=True)
    return request


def _lower_output(
    request: RequestRow,
    session: SessionRow,
    balance: BudgetBalance,
    prices: PriceTable,
    min_output_tokens: int,
    is_last_attempt: bool,
) -> RequestRow:
    def compute_cost(output_tokens: int) -> int:
        spend = Spend.from_request(costs.replace_output(request, output_tokens), session)
        return compute_amount(balance.budget, spend, prices)[0]

    available_amount = balance.limit - balance.spent_amount
    if not balance.has_reached(1) and compute_cost(request.output) <= available_amount - balance.held_amount:
        return request
    low_tokens, high_tokens = min(min_output_tokens, request.output), request.output
    min_cost = compute_cost(low_tokens)
    if balance.has_reached(1) or min_cost > available_amount:
        raise InsufficientBudget(balance, min_cost, is_temporary=False)
    if is_last_attempt and min_cost <= available_amount - balance.held_amount:
        available_amount -= balance.held_amount
    output_range = range(low_tokens, high_tokens + 1)
    return costs.replace_output(
        request, output_range[bisect_right(output_range, available_amount, key=compute_cost) - 1]
    )
