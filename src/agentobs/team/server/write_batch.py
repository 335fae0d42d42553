"""Atomic storage of the rows derived from one event batch or sync batch."""

import attrs

from agentobs.outcomes.actions import PULL_URL_PATTERN
from agentobs.redaction import summarise
from agentobs.store import outcomes, team_queries, writer
from agentobs.store.mapping import redact_identifier
from agentobs.store.rows import Batch
from agentobs.store.sql import Transaction
from agentobs.team.identifiers import Namespace
from agentobs.team.schema.events import MAX_SESSION_TOTAL, Refused


@attrs.define
class WriteBatch:
    """Rows derived from one request, which are stored in a single transaction."""

    batch: Batch = attrs.Factory(Batch)
    origin_rows: list[team_queries.OriginRow] = attrs.Factory(list)
    excerpt_rows: list[team_queries.ExcerptRow] = attrs.Factory(list)
    pull_requests: list[tuple[str, outcomes.PullRequestRow]] = attrs.Factory(list)

    def add_pull_request(
        self, namespace: Namespace, session_key: str, pull_request: outcomes.PullRequestRow, field_path: str
    ) -> None:
        """Validate and redact `pull_request`, and link it to `session_key`. Errors refer to `field_path`."""
        if not PULL_URL_PATTERN.fullmatch(pull_request.key) or redact_identifier(pull_request.key) != pull_request.key:
            raise Refused("is not of the form https://HOST/OWNER/NAME/pull/NUMBER", field_path)
        redacted_row = pull_request._replace(
            key=namespace.build_pull_request_key(pull_request.key),
            title=pull_request.title and summarise(pull_request.title),
            branch=pull_request.branch and redact_identifier(pull_request.branch),
        )
        self.pull_requests.append((session_key, redacted_row))

    def store_rows(self, transaction: Transaction) -> None:
        """Write all rows in `transaction`. A merged pull request never returns to an earlier state."""
        writer.store_batch(transaction, self.batch)
        team_queries.record_origins(transaction, self.origin_rows)
        team_queries.mark_forks_changed(transaction, {row.key for row in self.origin_rows})
        team_queries.EXCERPTS.upsert(transaction, self.excerpt_rows)
        pull_requests = [pull_request for _, pull_request in self.pull_requests]
        stored_rows = outcomes.PULL_REQUESTS.fetch_by_keys(
            transaction, [pull_request.key for pull_request in pull_requests]
        )
        merged_keys = {row.key for row in (*stored_rows.values(), *pull_requests) if row.state == "merged"}
        applicable_rows = [row for row in pull_requests if row.state == "merged" or row.key not in merged_keys]
        outcomes.PULL_REQUESTS.upsert(transaction, applicable_rows, if_newer=True)
        outcomes.link_pull_requests(
            transaction, [(session_key, pull_request.key) for session_key, pull_request in self.pull_requests]
        )
        team_queries.mark_linked_sessions_changed(
            transaction,
            {key for key, pull_request in stored_rows.items() if key in merged_keys and pull_request.state != "merged"},
        )

    def check_totals(self, transaction: Transaction, field_path: str) -> None:
        """Raise `Refused` for `field_path` if a session's totals exceed the limit. Call this last in `transaction`."""
        if session_key := team_queries.find_session_over_limit(
            transaction, {row.key for row in self.origin_rows}, MAX_SESSION_TOTAL
        ):
            raise Refused(f"a total of session {session_key} would exceed {MAX_SESSION_TOTAL:,}", field_path)
