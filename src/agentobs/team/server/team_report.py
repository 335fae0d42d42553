"""Team report: totals over time and by member, project and agent, with failure patterns and skills."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import date, timedelta, tzinfo
from decimal import Decimal
from typing import Any

import attrs
import cachetools

from agentobs import pricing
from agentobs._util import clock
from agentobs.errors import ConfigError
from agentobs.reports.filters import Filter
from agentobs.reports.usage_report import UNKNOWN_LABEL
from agentobs.store import team_totals
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike, Location
from agentobs.store.sql import Transaction
from agentobs.store.team_totals import PICOUSD_PER_MILLIUSD, Counters, GroupKey, TotalsScope
from agentobs.team.server.aggregates import ViewUpdater, build_view_key
from agentobs.team.server.members import server_ledger

_MAX_DAILY_STEPS = 125  # A longer range is reported by week.
_MAX_WEEKLY_STEPS = 105  # A longer range is reported by month.


@attrs.frozen(kw_only=True)
class OutcomeSummary:
    """Outcome statistics of a group of sessions.

    `cost_per_success_usd` is the cost of all `scored` sessions divided by `successes`.
    """

    key: str
    sessions: int
    scored: int
    successes: int
    mean_score: float | None
    cost_per_success_usd: Decimal | None


@attrs.frozen(kw_only=True)
class TeamRow(OutcomeSummary):
    """Usage and outcome totals of one group.

    Token counts are `None` if unrecorded, and `cost_usd` if nothing is priced. It excludes `unpriced_models`.
    """

    requests: int
    input_tokens: int | None
    output_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    total_tokens: int | None
    cost_usd: Decimal | None
    tool_calls: int
    failed_calls: int
    unpriced_models: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Recurring(OutcomeSummary):
    """A skill or failure pattern that occurred `count` times among `members` people, with its sessions' outcomes."""

    kind: str
    count: int
    members: int


@attrs.frozen(kw_only=True)
class TeamReport:
    """Usage and outcomes of a team.

    `over_time` has a row for each `step` from `first_day` to `last_day`, keyed by its start date. Costs exclude
    `unpriced_models`. `patterns` and `skills` are sorted by descending session count. `all_agents` and `all_projects`
    ignore the filter.
    """

    current: bool
    all_agents: tuple[str, ...]
    all_projects: tuple[str, ...]
    first_day: date
    last_day: date
    step: clock.CalendarUnit
    total: TeamRow
    merged_prs: int
    unpriced_models: tuple[str, ...]
    over_time: tuple[TeamRow, ...]
    members: tuple[TeamRow, ...]
    projects: tuple[TeamRow, ...]
    agents: tuple[TeamRow, ...]
    patterns: tuple[Recurring, ...]
    skills: tuple[Recurring, ...]


def report(
    where: Filter | None = None,
    *,
    member: str | None = None,
    wait: float | None = None,
    ledger: LedgerLike | None = None,
) -> TeamReport:
    """Build the team report for the calendar days that `where` overlaps.

    Spend counts on the day of the request; a session, with its calls and score, on the day it was last active. The
    first report for a time zone and price table reads the whole ledger and stores aggregates in it. Later reports, in
    any process, read only the changed sessions.

    Args:
        where: The filter, which cannot specify a model or a session.
        member: The name of the only member to include. By default, that of `where`.
        wait: The timeout for reading changes, in seconds. On timeout, the report covers the data read so far and
            `current` is false. The first aggregation of the requested days is always awaited.
        ledger: The team's ledger. By default, `server_ledger()`.
    """
    where = where or Filter()
    if where.model or where.session:
        raise ConfigError("where.model and where.session are not supported by the team report")
    if where.labels:
        raise ConfigError("the team report cannot filter by labels", fix="Use `reports` with the team's ledger.")
    where = attrs.evolve(where, member=member or where.member)
    since_ms, zone = where.window()[0], where.zone
    start_ms = max(clock.get_midnight_ms(clock.to_date(since_ms, zone), zone), 0)
    updater = _get_updater(Location.from_value(ledger or server_ledger()), zone, build_view_key(zone, pricing.table()))
    while True:  # This repeats only if newer views replaced this one in the meantime.
        is_current = updater.update_totals(wait, start_ms)
        with updater.ledger.begin_read() as transaction:
            if team_totals.is_built_since(transaction, updater.view, start_ms):
                return _build_report(transaction, updater.view, where, is_current)


def update_aggregates(*, ledger: LedgerLike | None = None) -> None:
    """Bring the aggregates of `ledger` for the local time zone up to date, so that the next report need not."""
    location = Location.from_value(ledger or server_ledger())
    _get_updater(location, None, build_view_key(None, pricing.table())).update_totals(None)


@cachetools.cached(cachetools.LRUCache(maxsize=16), lock=threading.Lock())
def _get_updater(location: Location, zone: tzinfo | None, view: str) -> ViewUpdater:
    return ViewUpdater(open_ledger(location), view, zone)


def _build_report(transaction: Transaction, view: str, where: Filter, is_current: bool) -> TeamReport:
    (since_ms, until_ms), zone = where.window(), where.zone
    first_day = clock.to_date(since_ms, zone)
    last_day = date.max if until_ms == clock.FAR_FUTURE_MS else clock.to_date(until_ms - 1, zone)
    all_groups = team_totals.fetch_groups(transaction, view)
    scope = TotalsScope(view, first_day.toordinal(), last_day.toordinal(), _resolve_filter(where, all_groups))
    counters_by_day = {
        date.fromordinal(day): counters for day, counters in team_totals.sum_by_day(transaction, scope).items()
    }
    counters_by_group = team_totals.sum_by_group(transaction, scope)
    today = clock.to_date(clock.now_ms(), zone)
    last_day = min(last_day, today)  # Data with a future timestamp still counts, in the last step.
    first_day = min(first_day if since_ms else min(counters_by_day, default=today), last_day)
    unpriced_uses = team_totals.fetch_unpriced_models(transaction, scope)
    unpriced_by_group = [(group, model) for _, group, model in unpriced_uses]
    unpriced_by_day = [(date.fromordinal(day), model) for day, _, model in unpriced_uses]
    calendar_unit, step_rows = _build_step_rows(counters_by_day, unpriced_by_day, first_day, last_day)
    total_row = _build_team_row("Total", counters_by_day.values(), (model for _, model in unpriced_by_day))
    return TeamReport(
        current=is_current,
        all_agents=tuple(sorted({group.agent for group in all_groups})),
        all_projects=tuple(sorted({group.project for group in all_groups} - {UNKNOWN_LABEL})),
        first_day=first_day,
        last_day=last_day,
        step=calendar_unit,
        total=total_row,
        merged_prs=len(team_totals.sum_by_metric(transaction, scope, "merged")),
        unpriced_models=total_row.unpriced_models,
        over_time=step_rows,
        members=_build_grouped_rows(counters_by_group, unpriced_by_group, lambda group: group.member),
        projects=_build_grouped_rows(counters_by_group, unpriced_by_group, lambda group: group.project),
        agents=_build_grouped_rows(counters_by_group, unpriced_by_group, lambda group: group.agent),
        patterns=_build_recurring_rows(transaction, scope, "finding"),
        skills=_build_recurring_rows(transaction, scope, "skill"),
    )


def _resolve_filter(where: Filter, all_groups: list[GroupKey]) -> dict[str, set[str]]:
    """Return the values among `all_groups` that `where` allows, for each field of `GroupKey` that it restricts."""
    allowed_values = {"member": {member}} if (member := (where.member or "").strip().lower()) else {}
    if where.agent or where.project:
        matches_session = where.session_test({group.project for group in all_groups})
        groups = [group for group in all_groups if matches_session(group.agent, group.project)]
        allowed_values |= {"agent": {group.agent for group in groups}, "project": {group.project for group in groups}}
    return allowed_values


def _build_step_rows(
    counters_by_day: Mapping[date, Counters], unpriced_uses: list[tuple[date, str]], first_day: date, last_day: date
) -> tuple[clock.CalendarUnit, tuple[TeamRow, ...]]:
    day_count = (last_day - first_day).days
    calendar_unit: clock.CalendarUnit = (
        "day" if day_count < _MAX_DAILY_STEPS else "week" if day_count < 7 * _MAX_WEEKLY_STEPS else "month"
    )
    empty_days = {first_day + timedelta(offset): Counters() for offset in range(day_count + 1)}
    return calendar_unit, _build_rows(
        {**empty_days, **counters_by_day},
        unpriced_uses,
        lambda day: clock.get_period_start(calendar_unit, min(day, last_day)).isoformat(),
    )


def _build_grouped_rows(
    counters_by_group: Mapping[GroupKey, Counters],
    unpriced_uses: list[tuple[GroupKey, str]],
    get_key: Callable[[GroupKey], str],
) -> tuple[TeamRow, ...]:
    rows = _build_rows(counters_by_group, unpriced_uses, get_key)
    return tuple(sorted(rows, key=lambda row: (row.cost_usd or 0, row.sessions), reverse=True))


def _build_rows[T](
    counters_by_item: Mapping[T, Counters], unpriced_uses: list[tuple[T, str]], get_key: Callable[[T], str]
) -> tuple[TeamRow, ...]:
    """Return one row, in key order, for each result of `get_key` on the days or groups in `counters_by_item`."""
    counters_by_key, models_by_key = defaultdict[str, list[Counters]](list), defaultdict[str, set[str]](set)
    for item, counters in counters_by_item.items():
        counters_by_key[get_key(item)].append(counters)
    for item, model in unpriced_uses:
        models_by_key[get_key(item)].add(model)
    return tuple(_build_team_row(key, counters_by_key[key], models_by_key[key]) for key in sorted(counters_by_key))


def _build_outcome_fields(key: str, counters: Counters) -> dict[str, Any]:
    """Return the keyword arguments of `OutcomeSummary` for `key` and `counters`."""
    scored_count, success_count = counters.scored_count, counters.success_count
    scored_usd = pricing.to_usd(counters.scored_milliusd * PICOUSD_PER_MILLIUSD + counters.scored_picousd)
    return {
        "key": key,
        "sessions": counters.session_count,
        "scored": scored_count,
        "successes": success_count,
        "mean_score": round(counters.score_sum / scored_count) / 10_000 if scored_count else None,
        "cost_per_success_usd": scored_usd / success_count if counters.scored_priced_count and success_count else None,
    }


def _build_team_row(key: str, counter_rows: Iterable[Counters], unpriced_models: Iterable[str]) -> TeamRow:
    counters = Counters(*map(sum, zip(*counter_rows, strict=True)))
    is_empty = not (counters.session_day_count or counters.session_count)
    token_counts = {
        "input_tokens": counters.input_tokens,
        "output_tokens": counters.output_tokens,
        "cache_read_tokens": counters.cache_read_tokens,
        "cache_write_tokens": counters.cache_write_tokens,
    }
    token_counts["total_tokens"] = sum(token_counts.values())
    token_fields: dict[str, Any] = token_counts if counters.recorded_count or is_empty else dict.fromkeys(token_counts)
    cost_usd = pricing.to_usd(counters.cost_milliusd * PICOUSD_PER_MILLIUSD + counters.cost_picousd)
    return TeamRow(
        **_build_outcome_fields(key, counters),
        **token_fields,
        requests=counters.request_count,
        cost_usd=cost_usd if counters.priced_count or is_empty else None,
        tool_calls=counters.occurrence_count,
        failed_calls=counters.failed_call_count,
        unpriced_models=tuple(sorted(set(unpriced_models))),
    )


def _build_recurring_rows(transaction: Transaction, scope: TotalsScope, category: str) -> tuple[Recurring, ...]:
    """Return a row for each metric of `category` in `scope`, sorted by descending session count."""
    rows = (
        Recurring(
            **_build_outcome_fields(metric.name, counters),
            kind=metric.kind,
            count=counters.occurrence_count,
            members=member_count,
        )
        for metric, counters, member_count in team_totals.sum_by_metric(transaction, scope, category)
    )
    return tuple(sorted(rows, key=lambda row: (-row.sessions, -row.count, row.key, row.kind)))
