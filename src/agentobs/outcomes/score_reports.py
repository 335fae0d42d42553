"""Reports of session scores and cost per success."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Literal, get_args

import attrs

from agentobs._util import clock
from agentobs.ingest.refresh import refresh_ledger
from agentobs.outcomes import scoring
from agentobs.outcomes.formula import Outcome
from agentobs.reports.filters import Filter, build_page_slice, check_choice
from agentobs.reports.session_set import SessionSet
from agentobs.reports.totals import Report, build_report_header
from agentobs.store import activity_queries, team_queries
from agentobs.store import outcomes as outcome_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
lazy from agentobs.analysis import find_session

Grouping = Literal["model", "agent", "project"]


@attrs.frozen(kw_only=True)
class Scored:
    """Score and cost of the session with the ledger key `key`.

    `model` is the model with the most output tokens. `cost_usd` covers the whole session.
    """

    key: str
    agent: str
    project: str | None
    model: str | None
    updated_at: datetime
    cost_usd: Decimal | None
    unpriced_models: tuple[str, ...]
    outcome: Outcome
    pull_requests: tuple[str, ...]


@attrs.frozen(kw_only=True)
class Yield:
    """Aggregated outcomes of a group of sessions.

    `cost_usd` is the cost of the `scored` sessions, including failures, and `cost_per_success_usd` divides it by
    `successes`. `cost_per_merged_pr_usd` is the cost of the sessions whose pull requests were merged or closed,
    divided by `merged_prs`. All three exclude `unpriced_models`.
    """

    key: str
    sessions: int
    scored: int
    successes: int
    mean_score: float | None
    cost_usd: Decimal | None
    cost_per_success_usd: Decimal | None
    merged_prs: int
    cost_per_merged_pr_usd: Decimal | None
    unpriced_models: tuple[str, ...]


@attrs.frozen(kw_only=True)
class OutcomesReport(Report):
    """Outcomes grouped `by` one attribute; `sessions` is one page, newest first, and `rows` and `total` cover all."""

    by: Grouping
    rows: tuple[Yield, ...]
    total: Yield
    sessions: tuple[Scored, ...]


class SessionScores:
    """Outcomes of the complete sessions that were last active in a filter's range; `keys` is ordered newest first."""

    def __init__(
        self,
        session_set: SessionSet,
        keys: list[str],
        rows: dict[str, outcome_queries.OutcomeRow],
        outcomes: dict[str, Outcome] | None = None,
    ) -> None:
        self.session_set, self.keys, self.rows = session_set, keys, rows
        self.outcomes = scoring.compute_outcomes(session_set.transaction, rows) if outcomes is None else outcomes

    @functools.cached_property
    def links(self) -> dict[str, list[str]]:
        """The sorted pull request URLs of each session. First access requires the set's transaction to be open."""
        urls_by_session: dict[str, list[str]] = {}
        for session, pull_request_url in sorted(outcome_queries.fetch_pull_links(self.session_set.transaction)):
            if session in self.rows:
                urls_by_session.setdefault(session, []).append(pull_request_url)
        return urls_by_session

    @functools.cached_property
    def pull_requests(self) -> dict[str, outcome_queries.PullRequestRow]:
        """The rows of the pull requests in `links`, by URL. First access requires the set's transaction to be open."""
        pull_urls = list({url for urls in self.links.values() for url in urls})
        return outcome_queries.PULL_REQUESTS.fetch_by_keys(self.session_set.transaction, pull_urls)

    def get_group(self, key: str, grouping: Grouping) -> str | None:
        session = self.session_set.sessions[key]
        if grouping == "model":
            return self.session_set.get_main_model(key)
        return session.agent if grouping == "agent" else self.session_set.project_names.get(session.project or "")

    def build_scored_session(self, key: str) -> Scored:
        session, totals = self.session_set.sessions[key], self.session_set.sum_spend([key]).to_totals()
        return Scored(
            key=key,
            agent=session.agent,
            project=self.get_group(key, "project"),
            model=self.get_group(key, "model"),
            updated_at=clock.from_ms(session.last_at or 0),
            cost_usd=totals.cost_usd,
            unpriced_models=totals.unpriced_models,
            outcome=self.outcomes[key],
            pull_requests=tuple(self.links.get(key, ())),
        )

    def aggregate_sessions(self, group_name: str, keys: Sequence[str]) -> Yield:
        scores = {key: score for key in keys if (score := self.outcomes[key].score) is not None}
        success_count = sum(self.outcomes[key].success for key in scores)
        pull_states = [
            (key, pull_request_url, self.pull_requests[pull_request_url].state)
            for key in keys
            for pull_request_url in self.links.get(key, ())
        ]
        merged_count = len({pull_request_url for _, pull_request_url, state in pull_states if state == "merged"})
        scored_totals = self.session_set.sum_spend(scores).to_totals()
        pull_totals = self.session_set.sum_spend(
            {key for key, _, state in pull_states if state in ("merged", "closed")}
        ).to_totals()
        return Yield(
            key=group_name,
            sessions=len(keys),
            scored=len(scores),
            successes=success_count,
            mean_score=round(sum(scores.values()) / len(scores), 4) if scores else None,
            cost_usd=scored_totals.cost_usd,
            cost_per_success_usd=_divide_cost(scored_totals.cost_usd, success_count),
            merged_prs=merged_count,
            cost_per_merged_pr_usd=_divide_cost(pull_totals.cost_usd, merged_count),
            unpriced_models=tuple(sorted({*scored_totals.unpriced_models, *pull_totals.unpriced_models})),
        )


@contextlib.contextmanager
def load_scores(
    report_filter: Filter,
    sync: bool,
    ledger: LedgerLike | None,
    *,
    session_key: str | None = None,
    started_before_ms: int = clock.FAR_FUTURE_MS,
) -> Iterator[SessionScores]:
    """Score the sessions of `ledger` matching `report_filter`, or only the one whose exact key is `session_key`."""
    opened_ledger = refresh_ledger(sync, ledger)
    with opened_ledger.begin_read() as transaction:
        since_ms, until_ms = report_filter.window()
        matches_session = report_filter.build_session_predicate(transaction)
        selected_sessions = {
            session.key: session
            for session, _ in activity_queries.iter_sessions_since(transaction, since_ms)
            if (session.last_at or 0) < until_ms and matches_session(session.key, session)
            if session_key in (None, session.key) and (session.first_at or 0) < started_before_ms
        }
        start_ms = (
            min((session.first_at or 0 for session in selected_sessions.values()), default=since_ms)
            // clock.SLOT_MS
            * clock.SLOT_MS
        )
        full_range_filter = attrs.evolve(
            report_filter, days=None, since=clock.from_ms(start_ms), until=None, model=None
        )
        session_set = SessionSet(transaction, full_range_filter)
        keys = [
            key
            for key in selected_sessions
            if not report_filter.model or report_filter.model == session_set.get_main_model(key)
        ]
        keys.sort(key=lambda key: (selected_sessions[key].last_at, key), reverse=True)
        rows = scoring.refresh_outcomes(opened_ledger, session_set, keys)
    with opened_ledger.begin_read() as session_set.transaction:  # a new snapshot, which includes the links just written
        yield SessionScores(session_set, keys, rows)


def report(
    where: Filter | None = None,
    *,
    by: Grouping = "model",
    limit: int | None = 20,
    offset: int = 0,
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> OutcomesReport:
    """Score the sessions that were last active in the range of `where`.

    Args:
        where: The filter on sessions and time.
        by: The attribute to group by; a session's model is the one with the most output tokens.
        limit: The maximum number of sessions to list.
        offset: The index of the first session to list.
        sync: Whether to import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    check_choice("group by", by, get_args(Grouping))
    where, page = where or Filter(), build_page_slice(offset, limit)
    with load_scores(where, sync, ledger) as scores:
        keys_by_group: dict[str, list[str]] = {}
        for key in scores.keys:
            keys_by_group.setdefault(scores.get_group(key, by) or f"(no {by})", []).append(key)
        rows = sorted(
            (scores.aggregate_sessions(*group) for group in keys_by_group.items()),
            key=lambda row: (-row.scored, row.key),
        )
        page_keys = [key for key in scores.keys if key not in scores.session_set.unlisted_keys][page]
        return OutcomesReport(
            **build_report_header(where, scores.session_set.sum_spend(scores.keys)),
            by=by,
            rows=tuple(rows),
            total=scores.aggregate_sessions("Total", scores.keys),
            sessions=tuple(map(scores.build_scored_session, page_keys)),
        )


def score(session: str, *, sync: bool = True, ledger: LedgerLike | None = None) -> Scored:
    """Return the score and evidence of the session whose id starts with `session`.

    `ledger` is the ledger to use, by default the user's.
    """
    key = find_session(session, sync=sync, ledger=ledger)
    with load_scores(Filter(session=key), False, ledger, session_key=key) as scores:
        return scores.build_scored_session(key)


def prune_outcomes(cutoff_ms: int, *, prune_branches: bool, ledger: LedgerLike | None) -> None:
    """Score the sessions that began before `cutoff_ms` while their calls still exist, then delete older text."""
    with load_scores(Filter(), False, ledger, started_before_ms=cutoff_ms):
        pass
    with open_ledger(ledger).begin_write() as transaction:
        outcome_queries.erase_text(transaction, cutoff_ms, prune_branches)
        team_queries.delete_old_excerpts(transaction, cutoff_ms)


def _divide_cost(cost_usd: Decimal | None, item_count: int) -> Decimal | None:
    return cost_usd / item_count if item_count and cost_usd is not None else None
