"""The label report, which gives the spend and budgets of each value of a label, such as each customer."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, get_args

import attrs

from agentobs import budget
from agentobs.budget import Budget, BudgetStatus
from agentobs.budget.balances import is_replaced_by
from agentobs.reports.filters import Filter, build_page_slice, check_choice
from agentobs.reports.totals import Report, SpendAccumulator, Totals
from agentobs.reports.usage_report import LABEL_PREFIX, UNLABELED_KEY, usage
from agentobs.store.location import LedgerLike
from agentobs.store.mapping import redact_identifier, redact_label

LabelSort = Literal["cost", "budget"]


@attrs.frozen(kw_only=True)
class LabelRow:
    """One `value` of a label, which is `None` for the runs without it.

    `totals` covers the report's range, and each of `budgets` covers its own current period, most used first.
    """

    value: str | None
    totals: Totals
    budgets: tuple[BudgetStatus, ...]
    suspensions: tuple[Budget, ...]


@attrs.frozen(kw_only=True)
class LabelReport(Report):
    """One page of the `total` values of the label `name`. `totals` is the spend of all runs in the range."""

    name: str
    total: int
    offset: int
    rows: tuple[LabelRow, ...]
    totals: Totals


def label_values(
    name: str,
    where: Filter | None = None,
    *,
    sort: LabelSort = "cost",
    search: str | None = None,
    limit: int | None = 50,
    offset: int = 0,
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> LabelReport:
    """Return the spend, budgets and suspensions of each value of a label.

    Args:
        name: The label's name, such as `"customer"`.
        where: The part of the ledger to cover. If it selects only by time, a value with a budget or a suspension is
            listed even without spend.
        sort: Whether the highest cost or the most used budget is first.
        search: Text that the value must contain, in any letter case.
        limit: The page size, or `None` for all values.
        offset: The number of values to skip.
        sync: Import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    check_choice("sort by", sort, get_args(LabelSort))
    where, page_slice, name = where or Filter(), build_page_slice(offset, limit), redact_identifier(name)
    report = usage(where, by=LABEL_PREFIX + name, sync=sync, ledger=ledger)
    totals_by_value: dict[str, Totals] = {row.key: row for row in report.rows}
    statuses = budget.check(sync=False, ledger=ledger, include_declared=True)
    statuses_by_value, suspensions_by_value = defaultdict(list), defaultdict(list)
    for status in statuses:
        if not status.budget.is_per_session and (value := _get_label_value(status, name)) is not None:
            statuses_by_value[value].append(status)
    for suspension in budget.list_suspensions(ledger=ledger):
        if len(suspension.labels) == 1 and (value := dict(suspension.labels).get(name)) is not None:
            suspensions_by_value[value].append(suspension)
    if not where.restricts_sessions:
        empty_totals = SpendAccumulator().to_totals()
        for value in sorted({*statuses_by_value, *suspensions_by_value}):
            totals_by_value.setdefault(value, empty_totals)
    values = [value for value in totals_by_value if (search or "").casefold() in value.casefold()]
    if sort == "budget":
        values.sort(key=lambda value: -max((status.fraction for status in statuses_by_value[value]), default=-1))
    defaults = _select_defaults(statuses, name)
    rows = tuple(
        LabelRow(value=None, totals=totals_by_value[value], budgets=(), suspensions=())
        if value == UNLABELED_KEY
        else LabelRow(
            value=value,
            totals=totals_by_value[value],
            budgets=_add_unused_defaults(statuses_by_value[value], defaults, value),
            suspensions=tuple(suspensions_by_value[value]),
        )
        for value in values[page_slice]
    )
    header_fields = {field.name: getattr(report, field.name) for field in attrs.fields(Report)}
    return LabelReport(**header_fields, name=name, total=len(values), offset=offset, rows=rows, totals=report.total)


def concerns_labels(status: BudgetStatus, labels: Mapping[str, str]) -> bool:
    """Return whether `status` is not for another value of any of `labels`."""
    return all(_get_label_value(status, name) in (None, redact_label(name, value)) for name, value in labels.items())


def _get_label_value(status: BudgetStatus, name: str) -> str | None:
    is_grouped = status.budget.per == name and not status.budget.is_per_session
    return dict(status.budget.labels).get(name, status.group if is_grouped else None)


def _select_defaults(statuses: Iterable[BudgetStatus], name: str) -> list[BudgetStatus]:
    """Return one of `statuses` for each budget that gives every value of the label `name` its own limit."""
    statuses_by_budget = {status.budget: status for status in statuses if status.budget.per == name}
    return [status for default, status in statuses_by_budget.items() if not (default.labels or default.is_per_session)]


def _add_unused_defaults(
    statuses: Sequence[BudgetStatus], defaults: Iterable[BudgetStatus], value: str
) -> tuple[BudgetStatus, ...]:
    """Return `statuses`, most used first, and each of `defaults` under which `value` has spent nothing."""
    unused_statuses = [
        BudgetStatus(
            budget=default.budget, spent=0, group=value, starts_at=default.starts_at, resets_at=default.resets_at
        )
        for default in defaults
        if not any(
            is_replaced_by(default.budget, status.budget) and status.budget.agent in (None, default.budget.agent)
            for status in statuses
        )
    ]
    return tuple(sorted([*statuses, *unused_statuses], key=lambda status: -status.fraction))
