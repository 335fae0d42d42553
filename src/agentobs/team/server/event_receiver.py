"""Validation and storage of event batches."""

from datetime import datetime, timedelta
from typing import Any

import attrs

from agentobs import events
from agentobs._util import clock, projects
from agentobs.events import Body
from agentobs.outcomes.git import GitState, parse_repository
from agentobs.outcomes.recorder import encode_json
from agentobs.redaction import summarise
from agentobs.store import outcomes
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.store.mapping import RowMapper, redact_identifier
from agentobs.store.rows import SessionRow
from agentobs.store.team_queries import ExcerptRow, OriginRow
from agentobs.team import excerpts
from agentobs.team.identifiers import Namespace, derive_project_name, sanitize_id
from agentobs.team.schema import events as event_schema
from agentobs.team.schema.events import Refused
from agentobs.team.server.write_batch import WriteBatch
from agentobs.usage import Usage

_MIN_TIMESTAMP_MS = 946_684_800_000  # 2000-01-01T00:00:00Z
_MAX_CLOCK_SKEW_MS = 24 * clock.HOUR_MS
_MAX_REQUEST_COST_USD = 100_000
_USAGE_FIELDS = tuple(attrs.fields_dict(Usage))
_TOOL_NAMES_BY_FILE_ACTION = {"create": "write", "edit": "edit", "delete": "delete"}


def receive(body: bytes, *, member: str = "", ledger: LedgerLike | None = None) -> int:
    """Redact and store a batch of events, and return the number of events. Resending a batch has no effect.

    Args:
        body: The batch, in the JSON format of docs/events.md.
        member: The sender's name, on a team server.
        ledger: The destination. By default, the local ledger.

    Raises:
        Refused: `body` is invalid. Nothing was stored.
    """
    batch = event_schema.decode_body(body, event_schema.EventBatch)
    converter = _EventConverter(batch, member)
    for converter.event_index, event in enumerate(batch.events):
        converter.add_event(event)
    for row_mapper in converter.mappers_by_session.values():
        converter.write_batch.batch.extend(row_mapper.build_batch())
    with open_ledger(ledger).begin_write() as transaction:
        converter.write_batch.store_rows(transaction)
        outcomes.HEARTBEATS.upsert(transaction, converter.heartbeat_rows, if_newer=True)
        outcomes.GIT_STATES.upsert(transaction, converter.git_states, if_newer=True)
        converter.write_batch.check_totals(transaction, "events")
    return len(batch.events)


def _redact_optional_field(text: str | None) -> str | None:
    return redact_identifier(text) if text else None


class _EventConverter:
    """Converter of the events in `batch`, sent by `member`, to redacted ledger rows."""

    def __init__(self, batch: event_schema.EventBatch, member: str) -> None:
        self.namespace = Namespace(batch.agent, member)
        self.event_index = 0
        self.write_batch = WriteBatch()
        self.mappers_by_session: dict[str, RowMapper] = {}
        self.heartbeat_rows: list[outcomes.HeartbeatRow] = []
        self.git_states: list[outcomes.GitStateRow] = []
        self._has_session_scoped_ids = batch.ids == "session"
        self._session_keys_by_id: dict[str, str] = {}
        self._max_timestamp_ms = clock.now_ms() + _MAX_CLOCK_SKEW_MS

    def add_event(self, event: event_schema.AnyEvent) -> None:
        timestamp_ms = self._validate_timestamp(event.at, "at")
        if (session_key := self._session_keys_by_id.get(event.session)) is None:
            session_key = self._session_keys_by_id[event.session] = self.namespace.build_session_key(event.session)
            self.write_batch.origin_rows.append(OriginRow(session_key, self.namespace.member))
        if isinstance(event, event_schema.Step):
            self._add_step(event, session_key, timestamp_ms)
        elif isinstance(event, event_schema.SessionStart):
            self._add_session_start(event, session_key, timestamp_ms)
        elif isinstance(event, event_schema.SessionEnd):
            self._add_session_end(event, session_key, timestamp_ms)
        elif isinstance(event, event_schema.Heartbeat):
            self.heartbeat_rows.append(outcomes.HeartbeatRow(session_key, timestamp_ms, "alive"))
        else:
            pull_request = outcomes.PullRequestRow(
                key=event.url,
                at=timestamp_ms,
                state=event.state,
                title=event.title,
                branch=event.branch,
                created_at=self._validate_timestamp(event.created_at, "created_at") if event.created_at else None,
                closed_at=self._validate_timestamp(event.closed_at, "closed_at") if event.closed_at else None,
            )
            self.write_batch.add_pull_request(self.namespace, session_key, pull_request, self._format_field_path("url"))

    def _format_field_path(self, field_name: str) -> str:
        return f"events[{self.event_index}].{field_name}"

    def _validate_timestamp(self, timestamp: datetime, field_name: str) -> int:
        if not _MIN_TIMESTAMP_MS <= (timestamp_ms := clock.to_ms(timestamp)) <= self._max_timestamp_ms:
            error_description = f"must be between the year 2000 and one day from now, got {timestamp.isoformat()}"
            raise Refused(error_description, self._format_field_path(field_name))
        return timestamp_ms

    def _add_session_start(self, event: event_schema.SessionStart, session_key: str, timestamp_ms: int) -> None:
        cwd = _redact_optional_field(event.cwd)
        repository = _redact_optional_field(parse_repository(event.repository) or event.repository)
        project: str | None
        if cwd and not self.namespace.member:
            project = projects.find_project_root(cwd)
        else:  # A server must not resolve a member's path in its own file system.
            project = derive_project_name(repository, cwd)
        row = SessionRow(
            key=session_key,
            agent=self.namespace.agent,
            first_at=timestamp_ms,
            last_at=timestamp_ms,
            opened_at=timestamp_ms,
            placed_at=timestamp_ms,
            cwd=cwd,
            project=project,
            branch=_redact_optional_field(event.branch),
            version=_redact_optional_field(event.version),
            title=event.title and summarise(event.title),
            parent=event.parent and self.namespace.build_session_key(event.parent),
        )
        user = _redact_optional_field(event.user)
        self.write_batch.batch.sessions.append(row)
        self.write_batch.origin_rows.append(OriginRow(session_key, self.namespace.member, user, repository))

    def _add_session_end(self, event: event_schema.SessionEnd, session_key: str, timestamp_ms: int) -> None:
        self.write_batch.batch.sessions.append(
            SessionRow(session_key, self.namespace.agent, timestamp_ms, timestamp_ms, exit_code=event.exit_code)
        )
        # Add 1 ms, so that a resent heartbeat with the same timestamp cannot overwrite the final state.
        self.heartbeat_rows.append(
            outcomes.HeartbeatRow(session_key, timestamp_ms + 1, "crashed" if event.crashed else "ended")
        )
        if git_snapshot := event.git:
            if git_snapshot.committed_at:
                self._validate_timestamp(git_snapshot.committed_at, "git.committed_at")
            git_fields = parse_repository(git_snapshot.repository), git_snapshot.branch, git_snapshot.head
            repository, branch, head_commit = (text and redact_identifier(text) for text in git_fields)
            git_state = GitState(
                at=event.at, head=head_commit, committed_at=git_snapshot.committed_at, changed=git_snapshot.changed
            )
            self.git_states.append(
                outcomes.GitStateRow(session_key, timestamp_ms, repository, branch, encode_json(git_state))
            )

    def _add_step(self, event: event_schema.Step, session_key: str, timestamp_ms: int) -> None:
        if session_key not in self.mappers_by_session:
            self.mappers_by_session[session_key] = RowMapper(
                self.namespace.agent, session=SessionRow(session_key, self.namespace.agent)
            )
        add_event = self.mappers_by_session[session_key].add_events
        event_id = f"{event.session}/{event.id}" if self._has_session_scoped_ids else event.id
        thread = event.thread and (sanitize_id if self.namespace.member else redact_identifier)(event.thread)
        common_fields: dict[str, Any] = {
            "session": "",
            "at": event.at,
            "key": self.namespace.build_event_id(event_id),
            "thread": thread,
        }
        if isinstance(event, event_schema.ModelRequest):
            add_event(self._build_request(event, common_fields))
        elif isinstance(event, event_schema.ToolCall):
            for field_name in ("input", "output"):
                if event_schema.exceeds_max_depth(getattr(event, field_name)):
                    raise Refused(
                        f"is nested deeper than {event_schema.MAX_NESTING_DEPTH} levels",
                        self._format_field_path(field_name),
                    )
            add_event(events.ToolCall(**common_fields, name=event.name, input=Body(event.input)))
            if event.status != "pending":
                common_fields["at"] += timedelta(milliseconds=event.duration_ms or 0)
                output = Body(event.output)
                add_event(
                    events.ToolResult(
                        **common_fields, status=event.status, output=output, duration_ms=event.duration_ms
                    )
                )
            if excerpts.is_test_run(event.name, event.output):
                self._add_excerpt(
                    f"{event_id}/test",
                    session_key,
                    timestamp_ms,
                    "test",
                    excerpts.extract_command(event.input),
                    event.output,
                )
        elif isinstance(event, event_schema.Prompt):
            add_event(events.Prompt(**common_fields, text=Body(event.text)))
        elif isinstance(event, event_schema.Error):
            message_prefix = "" if event.recoverable else "Fatal: "
            message_prefix += f"{redact_identifier(event.tool)}: " if event.tool else ""
            add_event(events.Failure(**common_fields, text=Body(message_prefix + summarise(event.message))))
        elif isinstance(event, event_schema.FileChange):
            self._add_excerpt(
                f"{event_id}/diff", session_key, timestamp_ms, event.action, summarise(event.path), event.diff
            )
            if event.call is None:  # Scoring counts edits by their tool calls, so synthesize one.
                common_fields["key"] = self.namespace.build_event_id(f"{event_id}/change")
                add_event(
                    events.ToolCall(
                        **common_fields, name=_TOOL_NAMES_BY_FILE_ACTION[event.action], input=Body({"path": event.path})
                    )
                )
                add_event(events.ToolResult(**common_fields, status="success", output=Body()))

    def _build_request(self, event: event_schema.ModelRequest, common_fields: dict[str, Any]) -> events.Request:
        cost_usd = event.cost_usd
        if cost_usd is not None and not (cost_usd.is_finite() and 0 <= cost_usd <= _MAX_REQUEST_COST_USD):
            error_description = f"must be between 0 and {_MAX_REQUEST_COST_USD:,}, got {summarise(str(cost_usd), 40)}"
            raise Refused(error_description, self._format_field_path("cost_usd"))
        usage = Usage(**{field_name: getattr(event, field_name) for field_name in _USAGE_FIELDS})
        return events.Request(**common_fields, model=event.model, usage=usage, tier=event.tier, reported_usd=cost_usd)

    def _add_excerpt(
        self, event_id: str, session_key: str, timestamp_ms: int, excerpt_kind: str, subject: str, text: str
    ) -> None:
        self.write_batch.excerpt_rows.append(
            ExcerptRow(
                self.namespace.build_row_key(event_id),
                session_key,
                timestamp_ms,
                excerpt_kind,
                subject,
                excerpts.truncate_excerpt(text),
            )
        )
