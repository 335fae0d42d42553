"""The counters that each session adds to a team's aggregates.

Spend counts on the day of the request, and all other metrics on the day the session was last active.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import tzinfo

from agentobs._util import clock
from agentobs.outcomes import Outcome, scoring
from agentobs.reports.call_targets import extract_skill_name, is_skill_tool
from agentobs.reports.session_set import SessionSet
from agentobs.reports.totals import PricedSpend, SpendAccumulator
from agentobs.reports.usage_report import UNKNOWN_LABEL
from agentobs.store import activity_queries, team_queries
from agentobs.store.ledger import Ledger
from agentobs.store.sql import Transaction
from agentobs.store.team_totals import (
    GROUP_METRIC,
    MAIN_METRIC,
    PICOUSD_PER_MILLIUSD,
    Contribution,
    Counters,
    DueSession,
    GroupKey,
    Metric,
)
from agentobs.team import findings
from agentobs.team.identifiers import parse_pull_request_url

FORMAT_VERSION = 1
"""Increment this after a change to the counters, the scores or the findings, so that servers rebuild their totals."""

_ONE_SESSION = Counters(session_count=1)


def compute_contributions(
    ledger: Ledger, transaction: Transaction, due_sessions: Sequence[DueSession], zone: tzinfo | None
) -> Iterator[tuple[DueSession, list[Contribution], int | None]]:
    """Yield each of `due_sessions` with its contributions by day in `zone`, and the time they expire, if they do.

    `transaction` is a read transaction of `ledger`, in which outdated scores are replaced.
    """
    start_ms, session_set = clock.now_ms(), SessionSet.from_keys(transaction, [row.session for row in due_sessions])
    outcome_rows = scoring.refresh_outcomes(ledger, session_set, session_set.sessions)
    outcomes_by_session = scoring.compute_outcomes(transaction, outcome_rows)
    expiry_times_ms = scoring.compute_expiry_times(transaction, outcome_rows, start_ms)
    counts_by_session = _count_named_metrics(session_set)
    local_outcomes = {key: outcome for key, outcome in outcomes_by_session.items() if outcome.source != "elsewhere"}
    findings_by_session = findings.count_findings(session_set, outcome_rows, local_outcomes, include_text=True)
    get_slot_day = functools.cache(lambda slot: clock.to_date(slot * clock.SLOT_MS, zone).toordinal())
    for row in due_sessions:
        if (session := session_set.sessions.get(key := row.session)) is None:
            yield row, [], None
            continue
        counts_by_session[key].update(
            {Metric("finding", *finding): count for finding, count in findings_by_session[key].items()}
        )
        group = GroupKey(row.member, session.agent, session.project or UNKNOWN_LABEL)
        priced_rows = session_set.spend_by_session.get(key, [])
        counters = _compute_outcome_counters(outcomes_by_session[key], priced_rows)
        main_counters = counters._replace(
            occurrence_count=session_set.count_calls([key]), failed_call_count=session_set.count_calls([key], "error")
        )
        day = get_slot_day((session.last_at or 0) // clock.SLOT_MS)
        contributions = [
            Contribution(0, GROUP_METRIC, group, _ONE_SESSION),
            Contribution(day, MAIN_METRIC, group, main_counters),
            *(
                Contribution(day, metric, group, counters._replace(occurrence_count=count))
                for metric, count in counts_by_session[key].items()
            ),
            *_iter_spend_contributions(priced_rows, group, get_slot_day),
        ]
        yield row, contributions, expiry_times_ms.get(key)


def _iter_spend_contributions(
    priced_rows: list[PricedSpend], group: GroupKey, get_slot_day: Callable[[int], int]
) -> Iterator[Contribution]:
    rows_by_day: defaultdict[int, list[PricedSpend]] = defaultdict(list)
    for priced_row in priced_rows:
        spend_row, _, _ = priced_row
        rows_by_day[get_slot_day(spend_row.at // clock.SLOT_MS)].append(priced_row)
    for day, daily_rows in rows_by_day.items():
        accumulator = SpendAccumulator.from_spend(daily_rows)
        input_tokens, output_tokens, cache_read, cache_write, cache_write_1h, _ = accumulator.usage_counts
        cost_milliusd, cost_picousd = divmod(accumulator.picodollars or 0, PICOUSD_PER_MILLIUSD)
        counters = Counters(
            session_day_count=1,
            recorded_count=int(bool(accumulator.requests_by_quality.keys() - {"unrecorded"})),
            priced_count=int(accumulator.picodollars is not None),
            request_count=sum(accumulator.requests_by_quality.values()),
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read,
            cache_write_tokens=cache_write + cache_write_1h,
            cost_milliusd=cost_milliusd,
            cost_picousd=cost_picousd,
        )
        yield Contribution(day, MAIN_METRIC, group, counters)
        for model in accumulator.unpriced_models:
            yield Contribution(day, Metric("unpriced", name=model), group, _ONE_SESSION)


def _compute_outcome_counters(outcome: Outcome, priced_rows: list[PricedSpend]) -> Counters:
    if outcome.score is None:
        return _ONE_SESSION
    known_costs = [cost_picousd for _, cost_picousd, _ in priced_rows if cost_picousd is not None]
    scored_milliusd, scored_picousd = divmod(sum(known_costs), PICOUSD_PER_MILLIUSD)
    return Counters(
        session_count=1,
        scored_count=1,
        success_count=int(outcome.success),
        score_sum=round(outcome.score * 10_000),
        scored_priced_count=int(bool(known_costs)),
        scored_milliusd=scored_milliusd,
        scored_picousd=scored_picousd,
    )


def _count_named_metrics(session_set: SessionSet) -> defaultdict[str, Counter[Metric]]:
    transaction, query_scope = session_set.transaction, session_set.scope
    counts_by_session = defaultdict[str, Counter[Metric]](Counter)
    skill_tools = set(filter(is_skill_tool, {row.name for row in session_set.call_counts}))
    for session_key, input_prefix in activity_queries.fetch_input_prefixes(transaction, query_scope, skill_tools):
        counts_by_session[session_key][_build_skill_metric(extract_skill_name(input_prefix or ""))] += 1
    for row in session_set.pruned_summary.calls:
        if row.name in skill_tools:
            counts_by_session[row.session][_build_skill_metric(row.subject)] += row.call_count
    for session_key, pull_request_key in team_queries.fetch_merged_pulls(transaction, query_scope):
        counts_by_session[session_key][Metric("merged", name=parse_pull_request_url(pull_request_key))] = 1
    for session_key, finding_kind, title, occurrence_count in team_queries.fetch_findings(transaction, query_scope):
        counts_by_session[session_key][Metric("finding", finding_kind, title)] = occurrence_count
    return counts_by_session


def _build_skill_metric(skill_name: str) -> Metric:
    return Metric("skill", "skill", skill_name or UNKNOWN_LABEL)
