"""Pull requests: their states and their links to sessions."""

import functools
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from typing import Literal, cast, get_args
from urllib.parse import urlencode

import attrs

from agentobs._util import clock
from agentobs._util.http import RemoteError
from agentobs.errors import ConfigError
from agentobs.outcomes import scoring
from agentobs.outcomes.actions import PULL_URL_PATTERN
from agentobs.outcomes.git import read_repository
from agentobs.outcomes.github import GitHubClient, GitHubPullRequest, Repository, ResourceNotFound, Review
from agentobs.outcomes.score_reports import SessionScores, load_scores
from agentobs.redaction import summarise
from agentobs.reports.filters import Filter, check_choice
from agentobs.reports.totals import Report, build_report_header
from agentobs.store import outcomes as outcome_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.store.mapping import redact_identifier

State = Literal["unknown", "open", "reviewed", "merged", "closed"]
"""Pull request state: `unknown` before the first sync, and `reviewed` if open with a review by another user."""


@attrs.frozen(kw_only=True)
class PullSnapshot:
    """State of a pull request at `updated_at`; for a merged one, `closed_at` is the merge time."""

    url: str
    state: State
    updated_at: datetime | None
    title: str | None = None
    branch: str | None = None
    created_at: datetime | None = None
    closed_at: datetime | None = None


@attrs.frozen(kw_only=True)
class PullRequest(PullSnapshot):
    """Pull request with its linked `sessions`.

    `cost_usd` is the full cost of those sessions, each of which may also be linked to other pull requests.
    """

    repository: str
    number: int
    sessions: tuple[str, ...]
    cost_usd: Decimal | None
    unpriced_models: tuple[str, ...]


@attrs.frozen(kw_only=True)
class PullsReport(Report):
    """Report of the pull requests that are linked to the selected sessions."""

    pull_requests: tuple[PullRequest, ...]


@attrs.frozen(kw_only=True)
class Synced:
    """Result of `sync_pulls`.

    `unchanged` counts the `requests` that returned HTTP 304. `stopped` is the reason why the sync ended early.
    """

    pull_requests: int
    requests: int
    unchanged: int
    problems: tuple[str, ...]
    stopped: str | None


def pull_requests(where: Filter | None = None, *, sync: bool = True, ledger: LedgerLike | None = None) -> PullsReport:
    """Return the last stored state of the pull requests of the sessions matching `where`, without network access.

    `ledger` is the ledger to use, by default the user's.
    """
    where = where or Filter()
    with load_scores(where, sync, ledger) as scores:
        sessions_by_url: dict[str, list[str]] = {}
        for key in scores.keys:
            for url in scores.links.get(key, ()):
                sessions_by_url.setdefault(url, []).append(key)
        rows = tuple(
            _build_pull_request(scores, scores.pull_requests[url], keys) for url, keys in sessions_by_url.items()
        )
        return PullsReport(**build_report_header(where, scores.session_set.sum_spend(scores.links)), pull_requests=rows)


def record_pull(snapshot: PullSnapshot, sessions: Iterable[str] = (), *, ledger: LedgerLike | None = None) -> None:
    """Store `snapshot` unless a newer one exists, and link it to the ledger keys in `sessions`."""
    check_choice("record the state", snapshot.state, get_args(State))
    if not PULL_URL_PATTERN.fullmatch(snapshot.url) or redact_identifier(snapshot.url) != snapshot.url:
        raise ConfigError("snapshot.url must have the form https://HOST/OWNER/NAME/pull/NUMBER")
    updated_at_ms, created_at_ms, closed_at_ms = (
        clock.to_ms(timestamp) if timestamp else None
        for timestamp in (snapshot.updated_at, snapshot.created_at, snapshot.closed_at)
    )
    row = outcome_queries.PullRequestRow(
        key=snapshot.url.lower(),
        at=updated_at_ms or 0,
        state=snapshot.state,
        title=snapshot.title and summarise(snapshot.title),
        branch=snapshot.branch and redact_identifier(snapshot.branch),
        created_at=created_at_ms,
        closed_at=closed_at_ms,
    )
    with open_ledger(ledger).begin_write() as transaction:
        stored_row = outcome_queries.PULL_REQUESTS.fetch_by_keys(transaction, [row.key]).get(row.key)
        if not (stored_row and stored_row.state == "merged" and row.state != "merged"):  # "merged" is a final state
            outcome_queries.PULL_REQUESTS.upsert(transaction, [row], if_newer=True)
        outcome_queries.link_pull_requests(transaction, [(session, row.key) for session in sessions])


def sync_pulls(where: Filter | None = None, *, sync: bool = True, ledger: LedgerLike | None = None) -> Synced:
    """Fetch from GitHub the pull requests and branches of the sessions matching `where`, storing each on arrival.

    `ledger` is the ledger to use, by default the user's.
    """
    client = GitHubClient(open_ledger(ledger))
    with load_scores(where or Filter(), sync, ledger) as scores:
        sessions_by_branch = _group_by_branch(scores)
        unmerged_urls = {url for url, row in scores.pull_requests.items() if row.state != "merged"}
    synchronizer, error_messages, stop_reason = _PullRequestSynchronizer(client, ledger), [], None
    tasks = [
        (repository, functools.partial(synchronizer.sync_branch, repository, branch, branch_sessions))
        for (repository, branch), branch_sessions in sessions_by_branch.items()
    ]
    tasks += (
        (url.removeprefix("https://"), functools.partial(synchronizer.sync_url, url)) for url in sorted(unmerged_urls)
    )
    for name, task in tasks:
        if (host := name.partition("/")[0]) != client.host:
            error_messages.append(f"{host} was skipped. If it is a GitHub server, run this again with GH_HOST={host}.")
            continue
        try:
            task()
        except ResourceNotFound as error:
            error_messages.append(f"{name}: {error}")
        except RemoteError as error:
            stop_reason = str(error)
            break
    return Synced(
        pull_requests=len(synchronizer.synced_urls),
        requests=client.request_count,
        unchanged=client.not_modified_count,
        problems=tuple(dict.fromkeys(error_messages)),
        stopped=stop_reason,
    )


def _group_by_branch(scores: SessionScores) -> dict[tuple[str, str], list[tuple[str, int]]]:
    """Return the key and start time in milliseconds of each session in `scores`, by repository and branch."""
    git_states = outcome_queries.GIT_STATES.fetch_by_keys(scores.session_set.transaction, scores.keys)
    read_repository_cached = functools.cache(read_repository)
    sessions_by_branch: dict[tuple[str, str], list[tuple[str, int]]] = {}
    for key in scores.keys:
        session, state = scores.session_set.sessions[key], git_states.get(key)
        branch = scoring.decode_detail(scores.rows[key]).branch or (state and state.branch) or session.branch
        is_local = scores.rows[key].source != "elsewhere"
        if branch and branch != "HEAD":
            repository = (
                state.repository if state else is_local and session.project and read_repository_cached(session.project)
            )
            if repository:
                sessions_by_branch.setdefault((repository, branch), []).append((key, session.first_at or 0))
    return sessions_by_branch


class _PullRequestSynchronizer:
    def __init__(self, client: GitHubClient, ledger: LedgerLike | None) -> None:
        self._ledger = ledger
        self.client = client
        self.synced_urls: set[str] = set()
        self._fetch_cached = functools.cache(client.fetch_resource)

    def sync_branch(self, repository: str, branch: str, sessions: list[tuple[str, int]]) -> None:
        metadata = self._fetch_cached(f"/repos/{repository.partition('/')[2]}", Repository)
        if branch == metadata.default_branch and not metadata.parent:
            return
        query = urlencode({"state": "all", "head": f"{metadata.full_name.partition('/')[0]}:{branch}", "per_page": 100})
        repository_names = [metadata.full_name]
        if metadata.parent:  # pull requests from a fork belong to the upstream repository
            repository_names.append(metadata.parent.full_name)
        branch_pull_requests = [
            pull_request
            for repository_name in repository_names
            for pull_request in self.client.iterate_items(f"/repos/{repository_name}/pulls?{query}", GitHubPullRequest)
        ]
        branch_pull_requests = sorted(
            (pull_request for pull_request in branch_pull_requests if pull_request.head.ref == branch),
            key=lambda pull_request: pull_request.created_at,
        )
        # Branch names can be reused, so link each session to the first pull request not closed before it started.
        sessions_by_index: dict[int, list[str]] = {}
        for key, started_at_ms in sessions:
            candidate_indexes = (
                index
                for index, pull_request in enumerate(branch_pull_requests)
                if not pull_request.closed_at or clock.to_ms(pull_request.closed_at) >= started_at_ms
            )
            if (pull_request_index := next(candidate_indexes, None)) is not None:
                sessions_by_index.setdefault(pull_request_index, []).append(key)
        for pull_request_index, keys in sessions_by_index.items():
            self._store_pull_request(branch_pull_requests[pull_request_index], keys)

    def sync_url(self, url: str) -> None:
        if url not in self.synced_urls:
            pull_request = self.client.fetch_resource(_build_api_path(url), GitHubPullRequest)
            self._store_pull_request(pull_request, [])
            if pull_request.html_url.lower() != url:
                with open_ledger(self._ledger).begin_write() as transaction:
                    outcome_queries.relink_pull_request(transaction, url, pull_request.html_url.lower())

    def _store_pull_request(self, pull_request: GitHubPullRequest, sessions: list[str]) -> None:
        state: State = "merged" if pull_request.merged_at else "closed" if pull_request.state == "closed" else "open"
        if state == "open":
            reviews = self.client.iterate_items(
                f"{_build_api_path(pull_request.html_url)}/reviews?per_page=100", Review
            )
            if any(
                review.state != "PENDING" and (review.user != pull_request.user or not pull_request.user)
                for review in reviews
            ):
                state = "reviewed"
        snapshot = PullSnapshot(
            url=pull_request.html_url,
            state=state,
            updated_at=pull_request.updated_at,
            title=pull_request.title,
            branch=pull_request.head.ref,
            created_at=pull_request.created_at,
            closed_at=pull_request.merged_at or pull_request.closed_at,
        )
        record_pull(snapshot, sessions, ledger=self._ledger)
        self.synced_urls.add(pull_request.html_url.lower())


def _build_api_path(url: str) -> str:
    *_, owner, name, _, number = url.split("/")
    return f"/repos/{owner}/{name}/pulls/{number}"


def _build_pull_request(scores: SessionScores, row: outcome_queries.PullRequestRow, sessions: list[str]) -> PullRequest:
    repository, _, number = row.key.removeprefix("https://").rpartition("/pull/")
    updated_at, created_at, closed_at = (
        clock.from_ms(timestamp_ms) if timestamp_ms else None
        for timestamp_ms in (row.at, row.created_at, row.closed_at)
    )
    totals = scores.session_set.sum_spend(sessions).to_totals()
    return PullRequest(
        url=row.key,
        state=cast(State, row.state),
        updated_at=updated_at,
        title=row.title,
        branch=row.branch,
        created_at=created_at,
        closed_at=closed_at,
        repository=repository,
        number=int(number),
        sessions=tuple(sessions),
        cost_usd=totals.cost_usd,
        unpriced_models=totals.unpriced_models,
    )
