"""Forecasts of when each budget runs out, at the spending rate of the last hour."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

import attrs

from agentobs import pricing
from agentobs._util import clock
from agentobs._util.formatting import format_minutes
from agentobs.budget import Budget, BudgetStatus, check, scope
from agentobs.store.location import LedgerLike
lazy from agentobs._util.serialization import as_json
lazy from agentobs.budget.counting import compute_amount, get_root_session_key
lazy from agentobs.store import spend_queries
lazy from agentobs.store.ledger import open_ledger
lazy from agentobs.store.rows import UNTIERED, Spend

__all__ = ["Forecast", "duration", "for_statuses", "forecast"]

Confidence = Literal["high", "low", "none"]

_CLOCK_TOLERANCE_MS = 1000  # Each process only estimates a database server's clock.
_MIN_REQUESTS = 3
_HIGH_CONFIDENCE_REQUESTS = 8
_MIN_SPAN_MS = 10 * clock.MINUTE_MS  # a burst of requests is averaged over at least this long
_HIGH_CONFIDENCE_SPAN_MS = 20 * clock.MINUTE_MS
_HORIZON_MINUTES = 366 * 24 * 60


@attrs.frozen(kw_only=True)
class Forecast:
    """The forecast for one budget status.

    Amounts are in the budget's unit, and unknown values are `None`. `minutes_to_limit` is how long the budget lasts at
    this rate, ignoring the reset, and `minutes_remaining` is the time until the reset. `will_exceed` means that the
    limit is reached first, at `limit_at`. `projected_total` is the spend at the reset if nothing blocks it. With too
    few samples there is no rate, and `confidence` is `"none"`.
    """

    status: BudgetStatus
    rate_per_hour: Decimal | int | None = None
    minutes_to_limit: float | None = None
    limit_at: datetime | None = None
    minutes_remaining: float | None = None
    will_exceed: bool = False
    projected_total: Decimal | int | None = None
    confidence: Confidence = "none"
    note: str = ""

    def as_json(self) -> dict[str, object]:
        """Return the forecast as a JSON object, with `status` in the form of `BudgetStatus.as_json`."""
        return {**as_json(self), "status": self.status.as_json()}

    def __str__(self) -> str:
        budget, minutes_to_reset = self.status.budget, self.minutes_remaining
        if self.status.exceeded:
            reset_clause = "" if minutes_to_reset is None else f"; it resets in {format_minutes(minutes_to_reset)}"
            return f"The limit is reached{reset_clause}."
        if self.rate_per_hour is None:
            return self.note
        prediction = "the limit is not expected to be reached"
        if self.limit_at and self.minutes_to_limit is not None:
            limit_time = self.limit_at.astimezone(clock.get_timezone(budget.timezone))
            date_clause = f" on {limit_time:%Y-%m-%d}" if self.minutes_to_limit >= 12 * 60 else ""
            prediction = f"the limit is hit in {format_minutes(self.minutes_to_limit)}"
            prediction += f" (about {limit_time:%H:%M}{date_clause})"
            if minutes_to_reset is not None:
                prediction += f", {format_minutes(minutes_to_reset - self.minutes_to_limit)} before the reset"
        elif minutes_to_reset is not None and self.projected_total is not None:
            prediction = f"it lasts until the reset in {format_minutes(minutes_to_reset)}"
            prediction += f", and ends at {budget.amount(self.projected_total)}"
        return f"At {budget.amount(self.rate_per_hour)} an hour {prediction}. {self.note}".strip()


def forecast(
    budgets: Iterable[Budget] | None = None,
    *,
    sync: bool = True,
    ledger: LedgerLike | None = None,
    include_declared: bool = False,
) -> list[Forecast]:
    """Return a forecast for each status that `budget.check` returns for the same arguments."""
    return for_statuses(check(budgets, sync=sync, ledger=ledger, include_declared=include_declared), ledger=ledger)


def for_statuses(statuses: Iterable[BudgetStatus], *, ledger: LedgerLike | None = None) -> list[Forecast]:
    """Return a forecast for each of `statuses`, in order.

    This imports no history and reads only the last hour's requests in `ledger`.
    """
    if not (statuses := list(statuses)):
        return []
    now_ms = open_ledger(ledger).get_time_ms()
    recent_spend = _read_last_hour_spend(now_ms, ledger)
    samples_by_budget = {
        budget: _group_samples(budget, recent_spend) for budget in {status.budget for status in statuses}
    }
    return [
        _build_forecast(status, samples_by_budget[status.budget].get(status.group, ()), now_ms) for status in statuses
    ]


def duration(minutes: float) -> str:
    """Format `minutes`, such as a forecast's `minutes_to_limit`, as `44 min`, `14h 16m` or `3d 2h`."""
    return format_minutes(minutes)


class _Sample(NamedTuple):
    request_count: int
    first_ms: int
    last_ms: int
    amount: int  # picodollars or tokens
    is_exact: bool


def _read_last_hour_spend(now_ms: int, ledger: LedgerLike | None) -> list[tuple[Spend, int, int]]:
    """Return the spend in the hour before `now_ms`, even across a reset, which does not change the rate."""
    end_ms = now_ms + _CLOCK_TOLERANCE_MS
    with open_ledger(ledger).begin_read() as transaction:
        return spend_queries.fetch_bursts(transaction, now_ms - clock.HOUR_MS + 1, end_ms)


def _group_samples(budget: Budget, bursts: Iterable[tuple[Spend, int, int]]) -> dict[str | None, list[_Sample]]:
    prices, samples_by_group = pricing.table(), defaultdict(list)
    for spend, request_count, last_ms in bursts:
        if scope.matches_scope(budget, spend, spend.model) and (
            (label := scope.get_group(budget, spend)) or not budget.per
        ):
            amount, is_priced = compute_amount(budget, spend, prices)
            group = get_root_session_key(spend.session) if budget.period in ("session", "run") else label
            is_exact = is_priced and spend.quality != "estimated" and spend.band != UNTIERED
            samples_by_group[group].append(_Sample(request_count, spend.at, last_ms, amount, is_exact))
    return samples_by_group


def _build_forecast(status: BudgetStatus, samples: Sequence[_Sample], now_ms: int) -> Forecast:
    minutes_to_reset = max(clock.to_ms(status.resets_at) - now_ms, 0) / clock.MINUTE_MS if status.resets_at else None
    base_forecast = Forecast(status=status, minutes_remaining=minutes_to_reset, will_exceed=status.exceeded)
    if status.exceeded:
        base_forecast = attrs.evolve(base_forecast, minutes_to_limit=0.0)
    if status.budget.period == "block5h" and minutes_to_reset is None:
        return attrs.evolve(base_forecast, note="The window opens with the next request.")
    if (request_count := sum(sample.request_count for sample in samples)) < _MIN_REQUESTS:
        return attrs.evolve(
            base_forecast,
            note=f"Too few samples: {request_count} of the {_MIN_REQUESTS} requests needed in the last hour.",
        )

    first_ms, last_ms = min(sample.first_ms for sample in samples), max(sample.last_ms for sample in samples)
    # N requests have N - 1 gaps between them, so add one average gap for the last request.
    span_ms = min(max((last_ms - first_ms) * request_count // (request_count - 1), _MIN_SPAN_MS), clock.HOUR_MS)
    amount_per_hour = sum(sample.amount for sample in samples) * clock.HOUR_MS // span_ms
    rate = pricing.to_usd(amount_per_hour) if status.budget.unit == "usd" else amount_per_hour
    confidence_notes = []
    if request_count < _HIGH_CONFIDENCE_REQUESTS or last_ms - first_ms < _HIGH_CONFIDENCE_SPAN_MS:
        confidence_notes.append(
            f"Based on {request_count:,} requests in {format_minutes((last_ms - first_ms) / clock.MINUTE_MS)}."
        )
    if now_ms - last_ms > _HIGH_CONFIDENCE_SPAN_MS:
        confidence_notes.append(
            f"Nothing was spent in the last {format_minutes((now_ms - last_ms) / clock.MINUTE_MS)}."
        )
    if not all(sample.is_exact for sample in samples):
        confidence_notes.append("Some of the spend, or its timing, is estimated.")

    minutes_to_limit = base_forecast.minutes_to_limit
    if not status.exceeded:
        minutes_to_limit = 60 * float(status.limit - status.spent) / float(rate) if rate else None
        if (vendor_minutes := _estimate_minutes_to_vendor_limit(status, now_ms)) is not None and (
            minutes_to_limit is None or vendor_minutes < minutes_to_limit
        ):
            minutes_to_limit = vendor_minutes
            confidence_notes.append("That is the vendor's own limit, at the rate it has reported in this window.")
    reaches_limit = minutes_to_limit is not None and minutes_to_limit < (
        _HORIZON_MINUTES if minutes_to_reset is None else minutes_to_reset
    )
    limit_at = projected_total = None
    if reaches_limit and minutes_to_limit:
        limit_at = clock.from_ms(now_ms + round(minutes_to_limit * clock.MINUTE_MS))
    if minutes_to_reset is not None:
        projected_total = _round_amount(status.spent + rate * Decimal(minutes_to_reset) / 60, status.budget)
    return attrs.evolve(
        base_forecast,
        rate_per_hour=_round_amount(rate, status.budget),
        minutes_to_limit=minutes_to_limit,
        limit_at=limit_at,
        will_exceed=reaches_limit or status.exceeded,
        projected_total=projected_total,
        confidence="low" if confidence_notes else "high",
        note=" ".join(confidence_notes),
    )


def _estimate_minutes_to_vendor_limit(status: BudgetStatus, now_ms: int) -> float | None:
    """Extrapolate the vendor's reported percentage over time, because it includes usage that is not in the ledger."""
    if not (status.reported_percent and status.starts_at):
        return None
    elapsed_minutes = max(now_ms - clock.to_ms(status.starts_at), _MIN_SPAN_MS) / clock.MINUTE_MS
    return elapsed_minutes * (100 - status.reported_percent) / status.reported_percent


def _round_amount(value: Decimal | int, budget: Budget) -> Decimal | int:
    return round(Decimal(value), 6) if budget.unit == "usd" else round(value)
