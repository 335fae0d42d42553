"""Queries for scores, git states, pull requests and review verdicts. All text is already redacted."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, delete, select, update

from agentobs.store import models
from agentobs.store.activity_queries import HAS_TOOL_NAME, QueryScope, build_scope_condition
from agentobs.store.models import Call, Note
from agentobs.store.rows import CallRow
from agentobs.store.sql import KeyedTable, Transaction, build_upsert
from agentobs.store.writer import CALLS


class OutcomeRow(NamedTuple):
    """The inputs to a session's score, with `facts` and `quotes` as JSON.

    `stamp` is the version of the session that they were extracted from.
    """

    key: str
    at: int
    stamp: str
    source: str
    facts: str
    quotes: str | None


class GitStateRow(NamedTuple):
    """A row of the `git_states` table."""

    key: str
    at: int
    repository: str | None
    branch: str | None
    state: str


class HeartbeatRow(NamedTuple):
    """The latest heartbeat of a session."""

    key: str
    at: int
    state: str


class PullRequestRow(NamedTuple):
    """A row of the `pull_requests` table."""

    key: str
    at: int = 0
    state: str = "unknown"
    title: str | None = None
    branch: str | None = None
    created_at: int | None = None
    closed_at: int | None = None


class ApiPageRow(NamedTuple):
    """A cached GitHub API response, whose `key` is its URL."""

    key: str
    at: int
    etag: str
    next: str | None
    body: str


class VerdictRow(NamedTuple):
    """A row of the `verdicts` table."""

    key: str
    at: int
    session: str
    name: str
    answer: str
    model: str
    reason: str | None
    steps: str


OUTCOMES = KeyedTable(models.Outcome, OutcomeRow)
GIT_STATES = KeyedTable(models.GitState, GitStateRow)
HEARTBEATS = KeyedTable(models.Heartbeat, HeartbeatRow)
PULL_REQUESTS = KeyedTable(models.PullRequest, PullRequestRow)
API_PAGES = KeyedTable(models.ApiPage, ApiPageRow)
VERDICTS = KeyedTable(models.Verdict, VerdictRow)

# These run once for each session that is scored or synced, so they are built only once.
_SELECT_VERDICTS = select(*VERDICTS.columns).where(build_scope_condition(models.Verdict)).order_by(models.Verdict.key)
_SELECT_FAILED_CALLS = select(Call.session, Call.at, Call.key, Call.name, Call.input, Call.output).where(
    Call.status == "error", HAS_TOOL_NAME, build_scope_condition(Call)
)
_SELECT_FAILED_REQUESTS = select(Note.session, Note.at, Note.key, Note.text).where(
    Note.kind == "failure", build_scope_condition(Note)
)
_SELECT_SESSION_CALLS = select(*CALLS.columns).where(Call.session == bindparam("session")).order_by(Call.at, Call.key)
_SELECT_SESSION_NOTES = (
    select(Note.at, Note.thread, Note.kind, Note.key, Note.text)
    .where(Note.session == bindparam("session"))
    .order_by(Note.at, Note.key)
)


def link_pull_requests(transaction: Transaction, links: Sequence[tuple[str, str]]) -> None:
    """Store `links`, which are pairs of a session key and a pull request key, adding any unknown pull request."""
    if not links:
        return
    transaction.execute_many(PULL_REQUESTS.insert_if_absent_statement, [PullRequestRow(key) for _, key in links])
    statement = build_upsert(transaction.dialect, models.PullLink, ("session", "pull")).on_conflict_do_nothing()
    transaction.execute(statement, [{"session": session_key, "pull": pull_key} for session_key, pull_key in links])


def relink_pull_request(transaction: Transaction, old_key: str, new_key: str) -> None:
    """Move all links from the pull request `old_key` to `new_key`, after its repository was renamed."""
    is_old_link = models.PullLink.pull == old_key
    session_keys = transaction.execute(select(models.PullLink.session).where(is_old_link)).scalars()
    link_pull_requests(transaction, [(session_key, new_key) for session_key in session_keys])
    transaction.execute(delete(models.PullLink).where(is_old_link))


def fetch_pull_links(transaction: Transaction) -> Sequence[tuple[str, str]]:
    """Return the session key and pull request key of every link."""
    return transaction.fetch_tuples(select(models.PullLink.session, models.PullLink.pull))


def fetch_session_calls(transaction: Transaction, session_key: str) -> list[CallRow]:
    """Return the calls of `session_key`, oldest first."""
    return transaction.fetch_rows(CallRow, _SELECT_SESSION_CALLS, {"session": session_key})


def fetch_session_notes(transaction: Transaction, session_key: str) -> Sequence[tuple[int, str, str, str, str]]:
    """Return the time, thread, kind, key and text of each note of `session_key`, oldest first."""
    return transaction.fetch_tuples(_SELECT_SESSION_NOTES, {"session": session_key})


def fetch_verdicts(transaction: Transaction, scope: QueryScope) -> list[VerdictRow]:
    """Return the verdicts in `scope`, ordered by key."""
    return transaction.fetch_rows(VerdictRow, _SELECT_VERDICTS, scope.to_parameters())


def iter_failed_calls(
    transaction: Transaction, scope: QueryScope
) -> Iterable[tuple[str, int, str, str, str, str | None]]:
    """Yield the session, time, key, tool, input and output of each failed call in `scope`."""
    return transaction.stream_results(_SELECT_FAILED_CALLS, scope.to_parameters())


def iter_failed_requests(transaction: Transaction, scope: QueryScope) -> Iterable[tuple[str, int, str, str]]:
    """Yield the session, time, key and error text of each failed model request in `scope`."""
    return transaction.stream_results(_SELECT_FAILED_REQUESTS, scope.to_parameters())


def erase_text(transaction: Transaction, horizon_ms: int, include_branches: bool) -> None:
    """Erase the quotes, reasons and titles older than `horizon_ms`, preserving scores, answers and links.

    With `include_branches`, also erase the branch names of old git states.
    """
    old_session_keys = select(models.Session.key).where(models.Session.last_at < horizon_ms)
    transaction.execute(update(models.Outcome).where(models.Outcome.at < horizon_ms).values(quotes=None))
    transaction.execute(update(models.Verdict).where(models.Verdict.session.in_(old_session_keys)).values(reason=None))
    transaction.execute(
        update(models.PullRequest).where(models.PullRequest.at < horizon_ms).values(title=None, branch=None)
    )
    transaction.execute(delete(models.ApiPage))  # a cache that also contains the titles
    if include_branches:
        transaction.execute(update(models.GitState).where(models.GitState.at < horizon_ms).values(branch=None))
