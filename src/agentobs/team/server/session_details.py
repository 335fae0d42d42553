"""Session details beyond the timeline: the owner, the score, and the shared diffs and test output."""

from datetime import datetime

import attrs

from agentobs._util import clock
from agentobs.adapters.file_edits import count_changed_lines
from agentobs.analysis import Edit, NotFound, Text
from agentobs.outcomes import Outcome, scoring
from agentobs.redaction import summarise
from agentobs.reports.session_set import SessionSet
from agentobs.store import change_log, team_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.team.identifiers import parse_pull_request_url


@attrs.frozen
class Excerpt:
    """A diff or test output sent with a session.

    If `kind` is `test`, `subject` is the command. If it is `create`, `edit` or `delete`, `subject` is the path and
    `text` is the diff.
    """

    at: datetime
    kind: str
    subject: str
    text: str

    def as_edit(self) -> Edit:
        """Convert this diff excerpt to an `Edit`."""
        return Edit(
            "", 0, self.subject, self.kind, *count_changed_lines(self.text), Text(self.text, 0, len(self.text), None)
        )


@attrs.frozen(kw_only=True)
class Shared:
    """The owner, outcome, pull requests and excerpts of a session.

    `member` is empty in a local ledger. `pull_requests` maps each URL to its state.
    """

    member: str
    user: str | None
    repository: str | None
    outcome: Outcome
    pull_requests: dict[str, str]
    excerpts: tuple[Excerpt, ...]


def get_session_member(session_key: str, *, ledger: LedgerLike | None = None) -> str:
    """Return the name of the member who sent `session_key` to `ledger`, or an empty string if no member did."""
    with open_ledger(ledger).begin_read() as transaction:
        origin = team_queries.ORIGINS.get_row(transaction, session_key)
    return origin.member if origin else ""


def shared(session: str, *, ledger: LedgerLike | None = None) -> Shared:
    """Return the details of the session with the key `session` in `ledger`, by default the local ledger."""
    with (opened_ledger := open_ledger(ledger)).begin_read() as transaction:
        session_set = SessionSet.from_keys(transaction, [session])
        if not session_set.sessions:
            raise NotFound(f"No session has the key {summarise(session, 80)!r}.")
        origin = team_queries.ORIGINS.get_row(transaction, session) or team_queries.OriginRow(session, "")
        outcome_rows = scoring.refresh_outcomes(opened_ledger, session_set, [session])
        return Shared(
            member=origin.member,
            user=origin.user,
            repository=origin.repository,
            outcome=scoring.compute_outcomes(transaction, outcome_rows)[session],
            pull_requests={
                parse_pull_request_url(row.key): row.state
                for row in change_log.fetch_pull_requests(transaction, session)
            },
            excerpts=tuple(
                Excerpt(clock.from_ms(row.at), row.kind, row.subject, row.text)
                for row in team_queries.fetch_excerpts(transaction, session)
            ),
        )
