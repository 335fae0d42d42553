"""The mapping from spend to counter changes, and the computation of a series' counters from the requests."""

import functools
from collections.abc import Iterable, Iterator

from agentobs import adapters, costs
from agentobs._util import clock
from agentobs.budget import scope, windows
from agentobs.budget.definitions import Series
from agentobs.budget.model import Budget
from agentobs.budget.windows import Window
from agentobs.pricing import PriceTable
from agentobs.store import backlog, counters, spend_queries
from agentobs.store.rows import Spend
from agentobs.store.sql import Transaction
from agentobs.store.updates import CounterChange

DAY_MS = 24 * clock.HOUR_MS


def compute_amount(budget: Budget, spend: Spend, prices: PriceTable) -> tuple[int, bool]:
    """Return the amount that `budget` counts for `spend`, in picodollars or tokens, and whether it is exact."""
    if budget.usd is None:
        return spend.input + spend.output + spend.cache_write + spend.cache_write_1h, True
    return costs.compute_budget_cost(spend, prices)


def get_root_session_key(session_key: str) -> str:
    """Return the key of the outermost run that contains the run `session_key`.

    A nested run's key is its outermost run's key, then `/run-` and its own ID.
    """
    root_key, separator, run_id = session_key.rpartition("/run-")
    # A separator before the key's colon is part of the guard's name.
    return root_key if separator and ":" not in run_id else session_key


def get_session_window(now_ms: int) -> Window:
    """Return the range of a session's counters at `now_ms`. Its older spend is read from the rollups."""
    return Window(now_ms - now_ms % DAY_MS - DAY_MS, clock.FAR_FUTURE_MS)


def build_subject(budget: Budget, label_value: str | None, session_key: str) -> str:
    """Return the subject of the counter of `budget` for `label_value` and the outermost run `session_key`."""
    if not budget.is_per_session:
        return label_value or ""
    return session_key if label_value is None else f"{session_key}\n{label_value}"


def count_spend(series: Series, spend: Spend, prices: PriceTable, *, is_held: bool = False) -> CounterChange | None:
    """Return the change that `spend` makes to `series`, or `None` if the series does not count it."""
    budget = series.budget
    if spend.at < series.since_ms or not scope.matches_scope(budget, spend, spend.model):
        return None
    if (label_value := scope.get_group(budget, spend)) is None and budget.per:
        return None
    if is_per_session := budget.is_per_session:
        # There is one counter for each day, so that those of finished sessions expire.
        start_ms = spend.at - spend.at % DAY_MS
        end_ms = start_ms + 2 * DAY_MS
    elif budget.period == "block5h":
        if spend.at >= series.until_ms:
            return None
        start_ms, end_ms = series.since_ms, series.until_ms
    else:
        start_ms, end_ms = windows.get_calendar_window(budget.period, series.timezone, spend.at)[:2]
    amount, is_exact = compute_amount(budget, spend, prices)
    return CounterChange(
        budget.series_id,
        build_subject(budget, label_value, get_root_session_key(spend.session) if is_per_session else ""),
        start_ms,
        spend.agent if spend.agent in adapters.BUILTIN else "",  # only those agents have subscriptions
        "" if is_exact or is_held else spend.model or "an unnamed model",
        end_ms + DAY_MS,
        0 if is_held else amount,
        amount if is_held else 0,
    )


def iter_changes(
    all_series: Iterable[Series], spends: Iterable[Spend], prices: PriceTable, *, is_held: bool = False
) -> Iterator[CounterChange]:
    """Yield the change that each of `spends` makes to each of `all_series`."""
    for spend in spends:
        for series in all_series:
            if change := count_spend(series, spend, prices, is_held=is_held):
                yield change


def iter_stored_spend(transaction: Transaction, since_ms: int, until_ms: int, prices: PriceTable) -> Iterator[Spend]:
    """Yield the ledger's spend in [`since_ms`, `until_ms`), in enough detail to be priced with `prices`."""
    needs_request_rows = functools.partial(costs.needs_request_rows, prices=prices)
    return spend_queries.iter_spend_between(transaction, since_ms, until_ms, needs_request_rows)


def fetch_session_spend(transaction: Transaction, session_key: str, prices: PriceTable) -> list[Spend]:
    """Return the spend of the outermost run `session_key`, in enough detail to be priced with `prices`."""
    needs_request_rows = functools.partial(costs.needs_request_rows, prices=prices)
    spends = spend_queries.iter_session_spend(transaction, session_key, needs_request_rows)
    return [spend for spend in spends if get_root_session_key(spend.session) == session_key]


def compute_corrections(transaction: Transaction, series: Series, prices: PriceTable) -> list[CounterChange]:
    """Return the changes that make the spent amounts of `series` equal those of the requests at `prices`.

    Other processes can keep adding to the counters, because a correction is a difference within one snapshot.
    """
    backlog_spend = [spend for entry in backlog.fetch_entries(transaction).values() for spend in entry.spend]
    counted_changes = [
        *counters.fetch_series(transaction, series.budget.series_id),
        *iter_changes([series], backlog_spend, prices),
    ]
    stored_spend = iter_stored_spend(transaction, series.since_ms, series.until_ms or clock.FAR_FUTURE_MS, prices)
    changes = list(counters.merge_changes(iter_changes([series], stored_spend, prices)))
    changes += (change._replace(spent=-change.spent, held=0) for change in counted_changes)
    return list(counters.merge_changes(changes))


def has_other_prices(series: Series, prices: PriceTable) -> bool:
    """Return whether `series` counts dollars and has amounts from a table other than `prices`."""
    return series.prices != prices.fingerprint and series.budget.usd is not None
