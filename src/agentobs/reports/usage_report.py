"""The usage report, which groups tokens and cost by period, project, model, agent or label."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import batched
from operator import itemgetter
from typing import Any, Literal, cast, get_args

import attrs

from agentobs import pricing
from agentobs._util import clock
from agentobs.ingest.refresh import refresh_ledger
from agentobs.reports.filters import Filter, check_choice, fetch_project_names
from agentobs.reports.session_set import SessionSet
from agentobs.reports.totals import (
    PricedSpend,
    Report,
    SpendAccumulator,
    Totals,
    build_report_header,
    iter_spend,
    sort_by_cost,
)
from agentobs.store.location import LedgerLike
from agentobs.store.rows import COUNTER_FIELDS, PRICE_FIELDS, PriceKey, RequestRow, SessionRow, Spend
lazy from agentobs.budget.scope import parse_labels
lazy from agentobs.store.mapping import redact_identifier

Grouping = Literal["day", "week", "month", "project", "model", "agent"]

UNKNOWN_LABEL = "(unknown)"
UNLABELED_KEY = "(none)"
LABEL_PREFIX = "label:"

_CHUNK_ROW_COUNT = 20_000  # all rows of a long history would take 100 MB

_get_price_key = itemgetter(*map(Spend._fields.index, PRICE_FIELDS))  # faster than the `Spend.price_key` property


@attrs.frozen(kw_only=True)
class UsageRow(Totals):
    """The totals of one group, whose `key` is a day or a week's Monday (YYYY-MM-DD), a month (YYYY-MM) or a name.

    For a label, it is the label's value, or `"(none)"` for the runs without that label.
    """

    key: str


@attrs.frozen(kw_only=True)
class UsageReport(Report):
    """Tokens and cost in `rows` grouped as `by` specifies, with their `total`."""

    by: str
    rows: tuple[UsageRow, ...]
    total: Totals


def usage(
    where: Filter | None = None, *, by: Grouping | str = "day", sync: bool = True, ledger: LedgerLike | None = None
) -> UsageReport:
    """Return tokens and cost, grouped by period, name or label.

    The total counts every session that was active, as `stats` does. A group with no request has a row only if the
    agent of one of its sessions made none at all; its figures are then `None`.

    Args:
        where: The part of the ledger to cover. By default, all of it.
        by: A `Grouping`, or `"label:NAME"`. Periods are in ascending order, and other groups have the most expensive
            first.
        sync: Import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    validate_grouping(by)
    where = where or Filter()
    with refresh_ledger(sync, ledger).begin_read() as transaction:
        since_ms, until_ms = where.window()
        groups = accumulate_groups(iter_spend(transaction, where, (since_ms, until_ms)), build_key_function(by, where))
        total_spend = SpendAccumulator.from_accumulators(groups.values())
        sessions = (
            {} if where.model else SessionSet(transaction, where).select_active_sessions(total_spend.session_keys)
        )
        project_names = fetch_project_names(transaction) if by == "project" else {}
    get_key, agents_with_usage = build_key_function(by, where), set(total_spend.agents)
    for session_key in sessions.keys() - total_spend.session_keys:
        placeholder = _build_unrecorded_spend(session := sessions[session_key], until_ms)
        if session.agent not in agents_with_usage:
            groups[get_key(placeholder)].add_spend([(placeholder, None, True)])
        elif by != "model" and (accumulator := groups.get(get_key(placeholder))):
            accumulator.add_session(session_key, session.agent)
        total_spend.add_spend([(placeholder, None, True)])
    return UsageReport(
        **build_report_header(where, total_spend),
        by=by,
        rows=_build_sorted_rows(groups, by, project_names),
        total=total_spend.to_totals(),
    )


def validate_grouping(grouping: str) -> None:
    """Raise `ConfigError` unless `grouping` is a `Grouping` or has the form `label:NAME`."""
    if not (isinstance(grouping, str) and grouping.startswith(LABEL_PREFIX) and grouping != LABEL_PREFIX):
        check_choice("group by", grouping, (*get_args(Grouping), f"{LABEL_PREFIX}NAME"))


def build_usage_rows(
    priced_spend: Iterable[PricedSpend],
    grouping: str,
    report_filter: Filter,
    project_names: Mapping[str, str] = frozendict(),
) -> tuple[UsageRow, ...]:
    """Return `priced_spend` as one row for each group of `grouping`, with days in the time zone of `report_filter`.

    `project_names` maps a project's path to its row's key.
    """
    get_key, spend_by_key = build_key_function(grouping, report_filter), defaultdict[str, list[PricedSpend]](list)
    for item in priced_spend:
        spend, _, _ = item
        spend_by_key[get_key(spend)].append(item)
    groups = {key: SpendAccumulator.from_spend(group_spend) for key, group_spend in spend_by_key.items()}
    return _build_sorted_rows(groups, grouping, project_names)


def accumulate_groups[KeyT: Hashable](
    spends: Iterator[Spend], get_key: Callable[[Spend], KeyT]
) -> defaultdict[KeyT, SpendAccumulator]:
    """Return the priced sum of `spends` for each result of `get_key`."""
    groups, prices = defaultdict[KeyT, SpendAccumulator](SpendAccumulator), pricing.table()
    for chunk in batched(spends, _CHUNK_ROW_COUNT, strict=False):
        spends_by_price = defaultdict[tuple[KeyT, PriceKey], list[Spend]](list)
        for spend in chunk:
            spends_by_price[get_key(spend), _get_price_key(spend)].append(spend)
        for (group_key, _), group_spends in spends_by_price.items():
            groups[group_key].add_same_price_spend(group_spends, prices)
    return groups


def _build_sorted_rows(
    groups: dict[str, SpendAccumulator], grouping: str, project_names: Mapping[str, str]
) -> tuple[UsageRow, ...]:
    rows = [UsageRow(key=project_names.get(key, key), **accumulator.to_fields()) for key, accumulator in groups.items()]
    rows.sort(key=lambda row: row.key)
    return tuple(rows) if grouping in ("day", "week", "month") else sort_by_cost(rows)


def _build_unrecorded_spend(session: SessionRow, until_ms: int) -> Spend:
    request_fields: dict[str, Any] = {"model": "", "tier": "", "band": 0, "basis": "tokens", "quality": "unrecorded"}
    request_fields |= dict.fromkeys(COUNTER_FIELDS, 0)
    timestamp_ms = min(session.last_at or 0, until_ms - 1)
    request = RequestRow(key="", session=session.key, thread="", at=timestamp_ms, **request_fields)
    return Spend.from_request(request, session)


def build_key_function(grouping: str, report_filter: Filter) -> Callable[[Spend], str]:
    """Return a function that gives a spend's group under `grouping`, with days in the time zone of `report_filter`."""
    if grouping.startswith(LABEL_PREFIX):
        label_name = redact_identifier(grouping.removeprefix(LABEL_PREFIX))
        return lambda spend: parse_labels(spend.labels).get(label_name, UNLABELED_KEY)
    if grouping in ("project", "model", "agent"):
        return lambda spend: getattr(spend, grouping) or UNKNOWN_LABEL
    period = cast(Literal["day", "week", "month"], grouping)
    zone, label_length = report_filter.zone, len("YYYY-MM" if grouping == "month" else "YYYY-MM-DD")

    @functools.cache
    def format_period(slot_index: int) -> str:
        start_date = clock.get_period_start(period, clock.to_date(slot_index * clock.SLOT_MS, zone))
        return start_date.isoformat()[:label_length]

    return lambda spend: format_period(spend.at // clock.SLOT_MS)
