"""Tables for session outcomes: scores, git state, pull requests and reviews."""

from sqlalchemy.orm import Mapped, mapped_column

from agentobs.store.models.base import Base, Key


class Outcome(Base):
    """The facts that a session's score is computed from, stored so that the score outlives the transcript.

    Only `quotes` holds text from the transcript.
    """

    __tablename__ = "outcomes"

    key: Mapped[Key]
    at: Mapped[int]
    stamp: Mapped[str]
    source: Mapped[str]
    facts: Mapped[str]
    quotes: Mapped[str | None]


class GitState(Base):
    """A session's git state, where `state` is an `outcomes.GitState` as JSON without `repository` and `branch`."""

    __tablename__ = "git_states"

    key: Mapped[Key]
    at: Mapped[int]
    repository: Mapped[str | None]
    branch: Mapped[str | None]
    state: Mapped[str]


class Heartbeat(Base):
    """The latest heartbeat from a source that sends them."""

    __tablename__ = "pulses"

    key: Mapped[Key]
    at: Mapped[int]
    state: Mapped[str]


class PullRequest(Base):
    """A pull request, whose `key` is its URL in lower case.

    `at` is when it last changed, or 0 while only the URL is known.
    """

    __tablename__ = "pull_requests"

    key: Mapped[Key]
    at: Mapped[int]
    state: Mapped[str]
    title: Mapped[str | None]
    branch: Mapped[str | None]
    created_at: Mapped[int | None]
    closed_at: Mapped[int | None]


class PullLink(Base):
    """A link from a session to a pull request that it led to."""

    __tablename__ = "pull_links"

    session: Mapped[Key]
    pull: Mapped[Key]


class ApiPage(Base):
    """The fields in use from one GitHub API response, cached by URL for conditional requests with `etag`."""

    __tablename__ = "api_pages"

    key: Mapped[Key]
    at: Mapped[int]
    etag: Mapped[str]
    next: Mapped[str | None]
    body: Mapped[str]


class Verdict(Base):
    """A model's answer to the check `name` for one session, with `steps` as JSON."""

    __tablename__ = "verdicts"

    key: Mapped[Key]
    at: Mapped[int]
    session: Mapped[str] = mapped_column(index=True)
    name: Mapped[str]
    answer: Mapped[str]
    model: Mapped[str]
    reason: Mapped[str | None]
    steps: Mapped[str]
