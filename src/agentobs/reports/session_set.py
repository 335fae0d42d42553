"""The sessions that a filter selects, with the per-session figures that reports aggregate."""

import contextlib
import copy
import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, pairwise

from agentobs import costs, pricing
from agentobs._util import clock
from agentobs.ingest.refresh import refresh_ledger
from agentobs.reports.filters import Filter, fetch_project_names
from agentobs.reports.totals import PricedSpend, SpendAccumulator, iter_priced_spend
from agentobs.store import activity_queries, spend_queries
from agentobs.store.activity_queries import CallCount, PrunedSummary, QueryScope
from agentobs.store.location import LedgerLike
from agentobs.store.rows import SessionRow
from agentobs.store.sql import Transaction
from agentobs.store.writer import SESSIONS

_MAX_ACTIVE_GAP_MINUTES = 5


@contextlib.contextmanager
def open_session_set(report_filter: Filter | None, sync: bool, ledger: LedgerLike | None) -> Iterator[SessionSet]:
    """Yield the sessions of `ledger` that `report_filter` selects, in a read transaction.

    `sync` imports new history first.
    """
    with refresh_ledger(sync, ledger).begin_read() as transaction:
        yield SessionSet(transaction, report_filter or Filter())


def _iter_matching_sessions(
    transaction: Transaction, report_filter: Filter, since_ms: int
) -> Iterator[tuple[SessionRow, bool]]:
    """Yield each session active since `since_ms` that matches `report_filter`, and whether it is listed.

    Only the filter's agent, project, session and labels are applied.
    """
    matches_session = report_filter.build_session_predicate(transaction)
    for session, is_listed in activity_queries.iter_sessions_since(transaction, since_ms):
        if matches_session(session.key, session):
            yield session, is_listed


class SessionSet:
    """A set of sessions whose figures are read on first use, all from the snapshot of `transaction`.

    `candidates` holds every session that may have activity in the range of `report_filter`, and `sessions` holds
    those that do. `session_keys` is for `from_keys`.
    """

    def __init__(
        self, transaction: Transaction, report_filter: Filter, *, session_keys: Sequence[str] | None = None
    ) -> None:
        self.transaction = transaction
        self.where = report_filter
        self.since_ms, self.until_ms = report_filter.window()
        self.unlisted_keys: set[str] = set()
        self._is_selected_by_key = session_keys is not None
        if session_keys is not None:
            self.sessions = self.candidates = SESSIONS.fetch_by_keys(transaction, session_keys)
        else:
            matching_sessions = list(_iter_matching_sessions(transaction, report_filter, self.since_ms))
            self.unlisted_keys = {session.key for session, is_listed in matching_sessions if not is_listed}
            self.candidates = {session.key: session for session, _ in matching_sessions}
            if report_filter.model:
                self.candidates = {key: self.candidates[key] for key in self.spend_by_session}
        self.scope = QueryScope.from_sessions(self.candidates, self.since_ms, self.until_ms)

    @classmethod
    def from_keys(cls, transaction: Transaction, session_keys: Sequence[str]) -> SessionSet:
        """Return the sessions with `session_keys`, over all time, without scanning any other session's rows."""
        return cls(transaction, Filter(), session_keys=session_keys)

    def narrow_to(self, session_keys: Iterable[str]) -> SessionSet:
        """Return a copy that reads the figures not yet loaded for `session_keys` only."""
        subset = copy.copy(self)
        subset.scope = QueryScope.from_sessions(session_keys, self.since_ms, self.until_ms)
        return subset

    @functools.cached_property
    def spend_by_session(self) -> dict[str, list[PricedSpend]]:
        """The priced spend in the range, by session key."""
        if self._is_selected_by_key:
            return self._fetch_spend_in_scope()
        spend_by_key: dict[str, list[PricedSpend]] = {}
        for priced_spend in iter_priced_spend(self.transaction, self.where, (self.since_ms, self.until_ms)):
            spend, _, _ = priced_spend
            spend_by_key.setdefault(spend.session, []).append(priced_spend)
        self.candidates |= SESSIONS.fetch_by_keys(self.transaction, list(spend_by_key.keys() - self.candidates.keys()))
        return spend_by_key

    def _fetch_spend_in_scope(self) -> dict[str, list[PricedSpend]]:
        prices, spend_by_key, tiered_keys = pricing.table(), dict[str, list[PricedSpend]](), set()
        needs_request_rows = functools.cache(functools.partial(costs.needs_request_rows, prices=prices))
        for spend in activity_queries.iter_rollups(self.transaction, self.scope):
            spend_by_key.setdefault(spend.session, []).append((spend, *costs.compute_cost(spend, prices)))
            if needs_request_rows(spend.model):
                tiered_keys.add(spend.session)
        for key in tiered_keys:
            spends = spend_queries.iter_session_spend(self.transaction, key, needs_request_rows)
            spend_by_key[key] = [
                (spend, *costs.compute_cost(spend, prices)) for spend in spends if spend.session == key
            ]
        return spend_by_key

    @functools.cached_property
    def pruned_summary(self) -> PrunedSummary:
        """The aggregates of the pruned rows in the range."""
        return activity_queries.fetch_pruned_summary(self.transaction, self.scope)

    @functools.cached_property
    def call_counts(self) -> list[CallCount]:
        """The call counts, including pruned calls. A combination of session, tool and status can occur repeatedly."""
        pruned_calls = self.pruned_summary.calls
        pruned_counts = [CallCount(row.session, row.name, row.status, row.call_count) for row in pruned_calls]
        return activity_queries.count_calls(self.transaction, self.scope) + pruned_counts

    @functools.cached_property
    def status_counts(self) -> defaultdict[str, Counter[str]]:
        """The number of calls with each status, by session key."""
        counts_by_key: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for row in self.call_counts:
            counts_by_key[row.session][row.status] += row.call_count
        return counts_by_key

    @functools.cached_property
    def prompt_counts(self) -> Counter[str]:
        """The number of prompts, including pruned ones, by session key."""
        counts_by_key: Counter[str] = Counter()
        stored_counts = activity_queries.count_prompts(self.transaction, self.scope)
        for key, prompt_count in chain(stored_counts, self.pruned_summary.prompt_counts):
            counts_by_key[key] += prompt_count
        return counts_by_key

    @functools.cached_property
    def sessions(self) -> dict[str, SessionRow]:
        """The sessions with any activity in the range, by key."""
        return self.select_active_sessions(self.spend_by_session)

    @functools.cached_property
    def project_names(self) -> dict[str, str]:
        """The name of each project in the ledger, by path. First access requires the transaction to be open."""
        return fetch_project_names(self.transaction)

    def select_active_sessions(self, keys_with_spend: Iterable[str]) -> dict[str, SessionRow]:
        """Return the candidates that are among `keys_with_spend` or have other activity in the range, by key.

        A session's first and last times are not enough to decide this, because a fork's include its original's.
        """
        active_keys = set(keys_with_spend)
        active_keys |= {key for key, row in self.candidates.items() if (row.last_at or 0) < self.until_ms}
        if undecided_keys := self.candidates.keys() - active_keys:
            subset = self.narrow_to(undecided_keys)
            active_keys |= subset.status_counts.keys() | subset.prompt_counts.keys()
        return {key: row for key, row in self.candidates.items() if key in active_keys}

    @functools.cached_property
    def active_minutes(self) -> dict[str, set[int]]:
        """The epoch minutes in which each session had a call or a note, or ended."""
        minutes_by_key = {key: set(self.pruned_summary.active_minutes.get(key, ())) for key in self.sessions}
        for key, epoch_minutes in activity_queries.iter_active_minutes(self.transaction, self.scope):
            minutes_by_key.get(key, set()).update(epoch_minutes)
        for key, session in self.sessions.items():
            if session.last_at and self.since_ms <= session.last_at < self.until_ms:
                minutes_by_key[key].add(session.last_at // clock.MINUTE_MS)
        return minutes_by_key

    @functools.cached_property
    def message_counts(self) -> dict[str, int]:
        """The number of user prompts and model responses, by session key."""
        counts_by_key = {key: self.prompt_counts.get(key, 0) for key in self.sessions}
        for spend, _, _ in self.iter_priced_spend(counts_by_key):
            counts_by_key[spend.session] += spend.requests
        return counts_by_key

    def estimate_active_ms(self, session_key: str) -> int:
        """Return the active time of `session_key` in milliseconds: its active minutes plus the short gaps between."""
        session = self.sessions[session_key]
        duration_ms = (session.last_at or 0) - (session.first_at or 0)
        if session.fidelity == "coarse":
            return min(session.last_at or 0, self.until_ms) - max(session.first_at or 0, self.since_ms)
        if duration_ms <= clock.MINUTE_MS and self.active_minutes[session_key]:
            return duration_ms
        epoch_minutes = sorted(self.active_minutes[session_key])
        gaps_minutes = (next_minute - epoch_minute for epoch_minute, next_minute in pairwise(epoch_minutes))
        minute_count = bool(epoch_minutes) + sum(
            gap_minutes if gap_minutes <= _MAX_ACTIVE_GAP_MINUTES else 1 for gap_minutes in gaps_minutes
        )
        return min(minute_count * clock.MINUTE_MS, duration_ms)

    def iter_priced_spend(self, session_keys: Iterable[str]) -> Iterator[PricedSpend]:
        """Yield the priced spend of `session_keys`."""
        return chain.from_iterable(filter(None, map(self.spend_by_session.get, session_keys)))

    def sum_spend(self, session_keys: Collection[str]) -> SpendAccumulator:
        """Return the total spend of `session_keys`, counting the sessions without requests too."""
        accumulator = SpendAccumulator.from_spend(self.iter_priced_spend(session_keys))
        for key in session_keys:
            if key not in accumulator.session_keys:
                accumulator.add_session(key, self.sessions[key].agent)
        return accumulator

    def count_calls(self, session_keys: Iterable[str], status: str | None = None) -> int:
        """Return the number of calls of `session_keys` with `status`, or with any status if it is `None`."""
        session_counts = [self.status_counts[key] for key in session_keys if key in self.status_counts]
        return sum(status_counts[status] if status else status_counts.total() for status_counts in session_counts)

    def get_main_model(self, session_key: str) -> str | None:
        """Return the model with the most output tokens in `session_key`, or `None`."""
        output_tokens: dict[str, int] = {}
        for spend, _, _ in self.spend_by_session.get(session_key, ()):
            output_tokens[spend.model] = output_tokens.get(spend.model, 0) + spend.output
        return max(sorted(filter(None, output_tokens)), key=output_tokens.__getitem__, default=None)

    def group_keys_by(self, field_name: str) -> dict[str, list[str]]:
        """Return the session keys grouped by the value of `field_name`, with `""` for a missing value."""
        keys_by_value: dict[str, list[str]] = {}
        for key, session in self.sessions.items():
            keys_by_value.setdefault(getattr(session, field_name) or "", []).append(key)
        return keys_by_value
