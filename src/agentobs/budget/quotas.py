"""Quotas, which limit any amount other than spend, such as a number of calls, on the same counters as budgets."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from agentobs._util import clock
from agentobs.budget import windows
from agentobs.budget.service import get_budget_service
from agentobs.errors import LedgerBusy
from agentobs.store.ledger import Ledger
from agentobs.store.updates import CounterChange, CounterQuery, CounterValue, Update

_BUCKETS_PER_WINDOW = 100  # an amount leaves a rolling window up to one bucket late, and never early
_MAX_ATTEMPTS = 5  # an update is stale only if this process's estimate of the database's clock is wrong


class Quota(NamedTuple):
    """A request to add `amount` to the counter of `series` and `subject`, unless that would exceed `max_amount`.

    Attributes:
        window: A rolling window in milliseconds, a calendar period in `timezone`, or `None` for no reset.
        is_prunable: Whether a counter with no window is pruned with the records of its last use, as a run's is.
    """

    series: str
    subject: str
    amount: int
    max_amount: int | None
    window: int | Literal["daily", "weekly", "monthly"] | None = None
    timezone: str = "UTC"
    is_prunable: bool = False


class QuotaUsage(NamedTuple):
    """The state of one quota before a request.

    `resets_at_ms` is when the request would fit, or `None` if it already does or never will.
    """

    used_amount: int
    is_exceeded: bool
    resets_at_ms: int | None


class QuotaResult(NamedTuple):
    """The `usages` of the requested quotas, and the `changes` that were made, which are none unless all fit."""

    usages: Sequence[QuotaUsage]
    changes: Sequence[CounterChange]


def take_quotas(ledger: Ledger, quotas: Sequence[Quota], *, should_take: bool, timeout_seconds: float) -> QuotaResult:
    """Add the amounts of all `quotas` if all fit, in one update. Without `should_take`, only check them.

    Raises:
        LedgerError: If `ledger` is unavailable for `timeout_seconds`. The amounts may still have been added.
    """
    for _ in range(_MAX_ATTEMPTS):
        now_ms = ledger.get_time_ms()
        operations = [_plan_quota(quota, now_ms) for quota in quotas]
        changes = [change for _, change in operations] if should_take else []
        update = Update(now_ms=now_ms, queries=[query for query, _ in operations], changes=changes)
        if ledger.location.database_path:
            outcome = get_budget_service(ledger.location).headroom.apply_unrelated_update(update, timeout_seconds)
        else:
            [outcome] = ledger.apply_updates([update], timeout_seconds)
        if outcome.status != "stale":
            usages = [_build_usage(quota, values, now_ms) for quota, values in zip(quotas, outcome.values, strict=True)]
            return QuotaResult(usages, changes if outcome.status == "applied" else [])
    raise LedgerBusy(f"{ledger.location} replies too slowly.")


def return_quotas(ledger: Ledger, result: QuotaResult, *, timeout_seconds: float) -> None:
    """Subtract the amounts that `result` added, for a call that never ran. Call this at most once for each result."""
    if result.changes:
        changes = [change._replace(spent=-change.spent) for change in result.changes]
        ledger.apply_updates([Update(changes=changes)], timeout_seconds)


def _get_bucket_ms(window_ms: int) -> int:
    return max(window_ms // _BUCKETS_PER_WINDOW, 1)


def _plan_quota(quota: Quota, now_ms: int) -> tuple[CounterQuery, CounterChange]:
    since_ms, until_ms = 0, clock.FAR_FUTURE_MS
    if quota.window is None:
        start_ms, expires_at_ms = 0, now_ms if quota.is_prunable else clock.FAR_FUTURE_MS
    elif isinstance(quota.window, int):
        bucket_ms = _get_bucket_ms(quota.window)
        start_ms, since_ms = now_ms - now_ms % bucket_ms, now_ms - quota.window - bucket_ms + 1
        expires_at_ms = start_ms + bucket_ms + quota.window
    else:
        since_ms, until_ms = windows.get_calendar_window(quota.window, quota.timezone, now_ms)[:2]
        start_ms, expires_at_ms = since_ms, until_ms
    max_used_amount = None if quota.max_amount is None else quota.max_amount - quota.amount
    return (
        CounterQuery(quota.series, quota.subject, since_ms, until_ms, max_used_amount),
        CounterChange(quota.series, quota.subject, start_ms, "", "", expires_at_ms, quota.amount, 0),
    )


def _build_usage(quota: Quota, values: Sequence[CounterValue], now_ms: int) -> QuotaUsage:
    used_amount = sum(value.spent for value in values)
    if quota.max_amount is None or (excess_amount := used_amount + quota.amount - quota.max_amount) <= 0:
        return QuotaUsage(used_amount, False, None)
    if quota.window is None or quota.amount > quota.max_amount:
        return QuotaUsage(used_amount, True, None)
    if isinstance(quota.window, str):
        return QuotaUsage(used_amount, True, windows.get_calendar_window(quota.window, quota.timezone, now_ms).end_ms)
    for value in sorted(values):
        if (excess_amount := excess_amount - value.spent) <= 0:
            break
    return QuotaUsage(used_amount, True, value.at + _get_bucket_ms(quota.window) + quota.window)
