"""Conversion of ledger rows to sync records. Only this module decides which data leaves the machine."""

import functools
import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from agentobs import analysis
from agentobs._util import clock
from agentobs._util.tool_kinds import get_tool_kind
from agentobs.outcomes import Outcome, scoring
from agentobs.outcomes.git import read_repository
from agentobs.reports.call_targets import is_skill_tool
from agentobs.reports.session_set import SessionSet
from agentobs.store import activity_queries, change_log, outcomes, team_queries
from agentobs.store.location import Location
from agentobs.store.rows import ActivityTotal, CallRow, NoteRow, RequestRow, SessionRow
from agentobs.store.sql import Transaction
from agentobs.team import excerpts, findings, sharing
from agentobs.team.client.config import Share
from agentobs.team.identifiers import derive_project_name, get_basename, hash_key, sanitize_id
from agentobs.team.schema import sync
from agentobs.team.schema.events import PullRequestState
from agentobs.usage import DETAIL_FIELDS

type FieldRecord = tuple[str, sync.Record]
"""The name of a list field of `sync.Session`, and a record to append to it."""

_PATH_PREFIX_PATTERN = re.compile(r"[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]")


class SyncEncoder:
    """Encoder of the sessions at `location` as sync records, including only the text in `shared_categories`.

    Unless `includes_detail_counts` is true, audio, image and video tokens are sent as text, without file searches.
    """

    def __init__(self, shared_categories: Collection[Share], includes_detail_counts: bool, location: Location) -> None:
        self._location = location
        self._omitted_counts: dict[str, Any] = {} if includes_detail_counts else dict.fromkeys(DETAIL_FIELDS, 0)
        self.shared_categories = frozenset(shared_categories)
        self._read_repository = functools.cache(read_repository)

    def encode_header(self, transaction: Transaction, session: SessionRow) -> sync.Session:
        """Return the sync record of `session` with its metadata and no rows."""
        session_key, project_directory = session.key, session.project
        origin = team_queries.ORIGINS.get_row(transaction, session_key)
        git_state = outcomes.GIT_STATES.get_row(transaction, session_key)
        repository = (git_state and git_state.repository) or (origin and origin.repository) or None
        if not repository and project_directory and os.path.exists(os.path.join(project_directory, ".git")):
            repository = self._read_repository(project_directory)
        shares_titles = "titles" in self.shared_categories
        return sync.Session(
            agent=session.agent,
            id=sanitize_id(_strip_agent_prefix(session.key, session)),
            first_at=session.first_at,
            last_at=session.last_at,
            opened_at=session.opened_at,
            user=origin.user if origin else None,
            repository=repository,
            project=derive_project_name(
                repository, "~" if project_directory == str(Path.home()) else project_directory
            ),
            branch=session.branch or (git_state.branch if git_state else None),
            version=session.version,
            parent=session.parent and sanitize_id(_strip_agent_prefix(session.parent, session)),
            exit_code=session.exit_code,
            fidelity="coarse" if session.fidelity == "coarse" else None,
            cwd=session.cwd if "paths" in self.shared_categories else None,
            title=session.title if shares_titles else None,
            labels=json.loads(session.labels) if shares_titles and session.labels else None,
        )

    def encode_slots(
        self, transaction: Transaction, session: SessionRow, changed_timestamps: Collection[int]
    ) -> Iterator[tuple[int, list[FieldRecord]]]:
        """Yield the start time and the records of each slot of `session` that contains one of `changed_timestamps`."""
        slot_starts = sorted(
            {
                timestamp_ms - timestamp_ms % clock.SLOT_MS
                for timestamp_ms in changed_timestamps
                if timestamp_ms != change_log.SESSION_LEVEL_SLOT
            }
        )
        pruned_before_ms = activity_queries.get_prune_horizon(transaction)
        excerpts_by_slot = self._encode_excerpts(transaction, session, set(slot_starts))
        for timestamp_ms, slot_contents in change_log.fetch_slot_contents(
            transaction, session.key, slot_starts
        ).items():
            records: list[FieldRecord] = []
            if timestamp_ms < pruned_before_ms and timestamp_ms + change_log.ROW_REMOVED_OFFSET in changed_timestamps:
                records.append(("emptied", sync.EmptiedSlot(timestamp_ms)))
            records += (
                ("requests", _encode_request(row, session, self._omitted_counts)) for row in slot_contents.requests
            )
            records += (("calls", self._encode_call(row, session)) for row in slot_contents.calls)
            records += (("notes", self._encode_note(row, session)) for row in slot_contents.notes)
            records += (("excerpts", excerpt) for excerpt in excerpts_by_slot.get(timestamp_ms, ()))
            if timestamp_ms < pruned_before_ms:
                request_totals = [
                    sync.RequestTotal(
                        **rollup_total._replace(
                            model=_sanitize_model_name(rollup_total.model), **self._omitted_counts
                        )._asdict()
                    )
                    for rollup_total in slot_contents.rollups
                ]
                activity_totals = list(map(self._encode_activity, slot_contents.pruned_activity))
                retained_keys = [row.key for _, row in records if isinstance(row, sync.Call)]
                retained_keys += (f"{row.key}:{row.kind}" for _, row in records if isinstance(row, sync.Note))
                records.append(
                    ("pruned", sync.PrunedSlot(timestamp_ms, request_totals, activity_totals, retained_keys))
                )
            yield timestamp_ms, records

    def encode_reviews(self, session_set: SessionSet) -> dict[str, sync.Review]:
        """Return the score, pull requests, verdicts and failure patterns of each session in `session_set`, by key."""
        transaction = session_set.transaction
        outcome_rows = outcomes.OUTCOMES.fetch_by_keys(transaction, list(session_set.sessions))
        outcomes_by_session = scoring.compute_outcomes(transaction, outcome_rows)
        findings_by_session = findings.count_findings(
            session_set, outcome_rows, outcomes_by_session, include_text="tools" in self.shared_categories
        )
        return {
            key: self._encode_review(transaction, session, outcomes_by_session.get(key), findings_by_session[key])
            for key, session in session_set.sessions.items()
        }

    def _encode_review(
        self,
        transaction: Transaction,
        session: SessionRow,
        outcome: Outcome | None,
        finding_counts: Mapping[tuple[str, str], int],
    ) -> sync.Review:
        session_key, score = session.key, None
        if outcome:
            evidence = [
                sync.Evidence(
                    evidence_item.kind,
                    evidence_item.text,
                    clock.to_ms(evidence_item.at) if evidence_item.at else None,
                    evidence_item.call and hash_key(_strip_agent_prefix(evidence_item.call, session)),
                )
                for evidence_item in outcome.evidence
                if "tools" in self.shared_categories
                or (evidence_item.kind in sharing.FIXED_TEXT_EVIDENCE_KINDS and outcome.source != "elsewhere")
            ]
            score = sync.Score(outcome.result, outcome.prompts, outcome.live, outcome.with_git, evidence[:20])
        pull_requests = [
            sync.PullRequest(
                url=row.key,
                at=row.at,
                state=cast(PullRequestState, row.state),
                title=row.title if "titles" in self.shared_categories else None,
                branch=row.branch,
                created_at=row.created_at,
                closed_at=row.closed_at,
            )
            for row in change_log.fetch_pull_requests(transaction, session_key)
        ]
        verdicts = [
            sync.Verdict(
                verdict.at,
                verdict.name,
                verdict.answer,
                _sanitize_model_name(verdict.model),
                verdict.reason if self.shared_categories >= sharing.FREE_TEXT_SHARES else None,
            )
            for verdict in change_log.fetch_verdicts(transaction, session_key)
        ]
        return sync.Review(
            score,
            pull_requests,
            verdicts,
            [sync.Finding(*finding_key, occurrence_count) for finding_key, occurrence_count in finding_counts.items()],
        )

    def _encode_call(self, row: CallRow, session: SessionRow) -> sync.Call:
        tool_input, tool_output = row.input, row.output
        if "tools" not in self.shared_categories:
            tool_input = sharing.strip_skill_input(row.input or "") if is_skill_tool(row.name or "") else None
            tool_output = None
        return sync.Call(
            key=hash_key(_strip_agent_prefix(row.key, session)),
            thread=sanitize_id(row.thread),
            at=row.at,
            name=row.name,
            status=row.status,
            input=tool_input,
            output=tool_output,
            ended_at=_clamp_negative(row.ended_at),
            duration_ms=_clamp_negative(row.duration_ms),
            input_chars=_clamp_negative(row.input_chars),
            output_chars=_clamp_negative(row.output_chars),
        )

    def _encode_note(self, row: NoteRow, session: SessionRow) -> sync.Note:
        required_categories = sharing.REQUIRED_SHARES_BY_NOTE_KIND.get(row.kind, sharing.FREE_TEXT_SHARES)
        return sync.Note(
            key=hash_key(_strip_agent_prefix(row.key, session).removesuffix(f":{row.kind}")),
            thread=sanitize_id(row.thread),
            at=row.at,
            kind=cast(sync.NoteKind, row.kind),
            text=row.text if required_categories <= self.shared_categories else "",
        )

    def _encode_activity(self, activity_total: ActivityTotal) -> sync.Activity:
        subject = activity_total.subject
        if "tools" not in self.shared_categories:
            subject = sharing.strip_activity_subject(activity_total.name, subject)
        return sync.Activity(
            name=activity_total.name,
            subject=subject,
            status=activity_total.status,
            count=max(activity_total.count, 0),
            input_chars=max(activity_total.input_chars, 0),
            output_chars=max(activity_total.output_chars, 0),
            largest=max(activity_total.largest, 0),
            timed=max(activity_total.timed, 0),
            duration_ms=max(activity_total.duration_ms, 0),
            minutes=max(activity_total.minutes, 0),
        )

    def _encode_excerpts(
        self, transaction: Transaction, session: SessionRow, slot_starts: set[int]
    ) -> dict[int, list[sync.Excerpt]]:
        excerpts_by_slot: dict[int, list[sync.Excerpt]] = {}
        if "tools" in self.shared_categories and slot_starts:
            stored_excerpts = (
                (_strip_agent_prefix(row.key, session), row.at, row.kind, row.subject, row.text)
                for row in team_queries.fetch_excerpts(transaction, session.key)
            )
            for key, timestamp_ms, excerpt_kind, subject, text in (
                *stored_excerpts,
                *_read_transcript_excerpts(session.key, slot_starts, self._location),
            ):
                truncated_text = excerpts.truncate_excerpt(text)
                excerpt = sync.Excerpt(hash_key(key), timestamp_ms, excerpt_kind, subject, truncated_text)  # type: ignore[arg-type]
                excerpts_by_slot.setdefault(timestamp_ms - timestamp_ms % clock.SLOT_MS, []).append(excerpt)
        return excerpts_by_slot


def _read_transcript_excerpts(
    session_key: str, slot_starts: set[int], location: Location
) -> Iterator[tuple[str, int, str, str, str]]:
    inspection = analysis.inspect(session_key, sync=False, ledger=location)
    for step in inspection.timeline(kinds=["tool"], limit=None).items:
        timestamp_ms = clock.to_ms(step.at)
        if step.inherited or step.summary_only or timestamp_ms - timestamp_ms % clock.SLOT_MS not in slot_starts:
            continue
        if get_tool_kind(step.label) in ("shell", "write", "edit", "other"):
            step_detail = inspection.step(step.id, limit=None)
            for edit_index, edit in enumerate(step_detail.edits):
                yield f"{step.id}/{edit_index}", timestamp_ms, edit.action, edit.path, edit.diff.text
            if step_detail.result and excerpts.is_test_run(step.label, step_detail.result.text):
                yield f"{step.id}/test", timestamp_ms, "test", step.preview, step_detail.result.text


def _encode_request(row: RequestRow, session: SessionRow, omitted_counts: dict[str, Any]) -> sync.Request:
    has_details = not omitted_counts and any(row.detail_counts)
    return sync.Request(
        key=hash_key(_strip_agent_prefix(row.key, session)),
        thread=sanitize_id(row.thread),
        at=row.at,
        model=_sanitize_model_name(row.model),
        tier=row.tier,
        band=row.band,
        basis=row.basis,
        quality=row.quality,
        requests=row.requests,
        input=row.input,
        output=row.output,
        cache_read=row.cache_read,
        cache_write=row.cache_write,
        cache_write_1h=row.cache_write_1h,
        web_searches=row.web_searches,
        reported_nanousd=row.reported_nanousd,
        **(dict(zip(DETAIL_FIELDS, row.detail_counts, strict=True)) if has_details else {}),
    )


def _clamp_negative(value: int | None) -> int | None:
    return value and max(value, 0)


def _strip_agent_prefix(key: str, session: SessionRow) -> str:
    return key.removeprefix(f"{session.agent}:")


def _sanitize_model_name(name: str) -> str:
    """Return the model `name` without its directory, since a local model may be named by its file path."""
    return get_basename(name) if _PATH_PREFIX_PATTERN.match(name) else name
