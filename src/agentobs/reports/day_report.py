"""The day report, which shows concurrent sessions and their cost in 15-minute slots."""

from collections import defaultdict
from datetime import date, datetime
from decimal import Decimal

import attrs

from agentobs._util import clock
from agentobs.reports.filters import Filter
from agentobs.reports.session_set import open_session_set
from agentobs.reports.sessions_report import Session, sessions
from agentobs.reports.totals import Report, SpendAccumulator, Totals, build_report_header
from agentobs.reports.usage_report import UsageRow, build_usage_rows
from agentobs.store.location import LedgerLike


@attrs.frozen
class Slot:
    """A 15-minute slot, in which `sessions` sessions made a request or a call, or received a prompt.

    `cost_usd` excludes `unpriced_models`.
    """

    at: datetime
    sessions: int
    cost_usd: Decimal | None
    unpriced_models: tuple[str, ...] = ()


@attrs.frozen
class SessionActivity:
    """A session's activity during the day. `slots` holds the indexes of the day's slots in which it was active."""

    session: Session
    active_ms: int
    slots: tuple[int, ...]


@attrs.frozen(kw_only=True)
class DayReport(Report):
    """The activity of one day.

    `active_ms` is an estimate, summed over concurrent sessions. `peak` is the most sessions active in one slot.
    """

    day: date
    total: Totals
    active_ms: int
    peak: int
    slots: tuple[Slot, ...]
    shifts: tuple[SessionActivity, ...]
    projects: tuple[UsageRow, ...]
    models: tuple[UsageRow, ...]
    agents: tuple[UsageRow, ...]


def day(
    when: date | str = "today", where: Filter | None = None, *, sync: bool = True, ledger: LedgerLike | None = None
) -> DayReport:
    """Return the activity of the day `when`, which replaces the range of `where`.

    A day with a daylight saving change has 92 or 100 slots. `sync` imports new history first.
    `ledger` is the ledger to use, by default the user's.
    """
    where = attrs.evolve(where or Filter(), days=None, since=when, until=None)
    since_ms, _ = where.window()
    report_date = clock.to_date(since_ms, where.zone)
    where = attrs.evolve(where, since=report_date, until=report_date)
    since_ms, until_ms = where.window()
    accumulators: defaultdict[int, SpendAccumulator] = defaultdict(SpendAccumulator)
    active_slots: dict[str, set[int]] = {}
    with open_session_set(where, sync, ledger) as session_set:
        for key, epoch_minutes in session_set.active_minutes.items():
            active_slots[key] = {
                (epoch_minute * clock.MINUTE_MS - since_ms) // clock.SLOT_MS for epoch_minute in epoch_minutes
            }
            for spend, picodollars, is_complete in session_set.spend_by_session.get(key, ()):
                active_slots[key].add(index := (spend.at - since_ms) // clock.SLOT_MS)
                accumulators[index].add_spend([(spend, picodollars, is_complete)])
        active_ms_by_key = {key: session_set.estimate_active_ms(key) for key in active_slots}
        priced_spend = list(session_set.iter_priced_spend(session_set.spend_by_session))
        total_spend, project_names = session_set.sum_spend(active_slots), session_set.project_names
    slots = tuple(
        Slot(
            at=clock.from_ms(start_ms),
            sessions=sum(index in slot_indexes for slot_indexes in active_slots.values()),
            cost_usd=accumulators[index].to_totals().cost_usd,
            unpriced_models=tuple(sorted(accumulators[index].unpriced_models)),
        )
        for index, start_ms in enumerate(range(since_ms, until_ms, clock.SLOT_MS))
    )
    activities = [
        SessionActivity(session, active_ms_by_key[session.key], tuple(sorted(active_slots[session.key])))
        for session in sessions(where, limit=None, sync=False, ledger=ledger).sessions
        if session.key in active_slots
    ]
    return DayReport(
        **build_report_header(where, total_spend),
        day=report_date,
        total=total_spend.to_totals(),
        active_ms=sum(active_ms_by_key.values()),
        peak=max(slot.sessions for slot in slots),
        slots=slots,
        shifts=tuple(sorted(activities, key=lambda activity: activity.slots[:1])),
        projects=build_usage_rows(priced_spend, "project", where, project_names),
        models=build_usage_rows(priced_spend, "model", where),
        agents=build_usage_rows(priced_spend, "agent", where),
    )
