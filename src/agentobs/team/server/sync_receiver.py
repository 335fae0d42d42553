"""Validation and storage of members' sync batches on a team server."""

from collections import Counter
from operator import attrgetter

from msgspec.structs import asdict

from agentobs._util import clock
from agentobs.outcomes.formula import Evidence
from agentobs.outcomes.recorder import ExternalFacts, encode_json
from agentobs.redaction import get_user_redactor, summarise
from agentobs.redaction.results import mask_call
from agentobs.store import outcomes, team_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.location import LedgerLike
from agentobs.store.mapping import redact_identifier, serialize_labels
from agentobs.store.rows import COUNTER_FIELDS, ActivityTotal, CallRow, NoteRow, RequestRow, RollupTotal, SessionRow
from agentobs.store.team_queries import ExcerptRow, OriginRow, ReceiptRow
from agentobs.team import excerpts
from agentobs.team.identifiers import Namespace, sanitize_id
from agentobs.team.schema import events, sync
from agentobs.team.schema.events import Refused
from agentobs.team.server.deduplication import SlotAggregates, SlotDeduplicator, SlotKey
from agentobs.team.server.erasure import remove_unshared_text
from agentobs.team.server.write_batch import WriteBatch

SEQUENCE_MISMATCH_STATUS = 409

_get_counters = attrgetter(*COUNTER_FIELDS)


def accept(body: bytes, member: str, *, ledger: LedgerLike | None = None) -> None:
    """Redact the sync batch in `body` and store it in `ledger` under `member`.

    Raises:
        Refused: `body` is invalid or out of sequence. Nothing was stored.
    """
    sync_batch, converter = events.decode_body(body, sync.SyncBatch), _SyncConverter(member)
    for index, session in enumerate(sync_batch.sessions):
        converter.add_session(session, f"sessions[{index}]")
    receipt = ReceiptRow(f"{member}@{sync_batch.source}", clock.now_ms(), sync_batch.sequence, member)
    write_batch, session_rows = converter.write_batch, list(converter.write_batch.batch.sessions)
    with open_ledger(ledger).begin_write() as transaction:
        last_receipt = team_queries.RECEIPTS.get_row(transaction, receipt.key)
        last_sequence = last_receipt.sequence if last_receipt else 0
        if not sync_batch.after <= last_sequence <= sync_batch.sequence:  # For example, a backup was restored.
            error_description = f"does not match the last stored sequence, {last_sequence}; resend all history"
            raise Refused(error_description, "after", SEQUENCE_MISMATCH_STATUS)
        team_queries.RECEIPTS.upsert(transaction, [receipt])
        if sync_batch.after == 0:  # The first batch of a selection also applies it to other machines' sessions.
            remove_unshared_text(transaction, member, sync_batch.shared, only_synced=True)
        if "tools" not in sync_batch.shared:
            team_queries.delete_excerpts(transaction, [row.key for row in session_rows])
        team_queries.clear_slots(transaction, converter.emptied_slots)
        deduplicator = SlotDeduplicator(transaction, write_batch.batch, converter.aggregates_by_slot)
        team_queries.delete_stored_copies(transaction, write_batch.batch)
        write_batch.store_rows(transaction)
        team_queries.replace_session_text(transaction, session_rows)
        deduplicator.reconcile_slots()
        team_queries.replace_findings(transaction, converter.findings_by_session)
        outcomes.OUTCOMES.upsert(transaction, converter.outcome_rows)
        outcomes.VERDICTS.upsert(transaction, converter.verdict_rows)
        write_batch.check_totals(transaction, "sessions")


def _redact_optional_identifier(text: str | None) -> str | None:
    return text and redact_identifier(text)


def _summarize_call(call: sync.Call) -> tuple[str | None, str | None]:
    """Return the input and output of `call` redacted again, because the client may have older rules."""
    return mask_call(call.name, _summarize_optional_text(call.input), _summarize_optional_text(call.output))


def _summarize_optional_text(text: str | None) -> str | None:
    return text and get_user_redactor().summarise(text)


def _convert_request(request: sync.Request, namespace: Namespace, session_key: str) -> RequestRow:
    # Positional arguments: keywords make this, the most frequent record, measurably slower.
    return RequestRow(
        namespace.build_row_key(request.key),
        session_key,
        sanitize_id(request.thread),
        request.at,
        redact_identifier(request.model),
        redact_identifier(request.tier),
        request.band,
        request.basis,
        request.quality,
        *_get_counters(request),
    )


def _convert_request_total(request_total: sync.RequestTotal) -> RollupTotal:
    return RollupTotal(**asdict(request_total))._replace(
        model=redact_identifier(request_total.model), tier=redact_identifier(request_total.tier)
    )


def _convert_activity(activity: sync.Activity) -> ActivityTotal:
    return ActivityTotal(**asdict(activity))._replace(
        name=redact_identifier(activity.name),
        subject=redact_identifier(activity.subject),
        status=redact_identifier(activity.status),
    )


class _SyncConverter:
    """Converter of the sessions in a sync batch, sent by `member`, to redacted ledger rows."""

    def __init__(self, member: str) -> None:
        self.member = member
        self.write_batch = WriteBatch()
        self.emptied_slots: list[SlotKey] = []
        self.aggregates_by_slot: dict[SlotKey, SlotAggregates] = {}
        self.findings_by_session: dict[str, Counter[tuple[str, str]]] = {}
        self.outcome_rows: list[outcomes.OutcomeRow] = []
        self.verdict_rows: list[outcomes.VerdictRow] = []

    def add_session(self, session: sync.Session, field_path: str) -> None:
        namespace, batch = Namespace(session.agent, self.member), self.write_batch.batch
        session_key = namespace.build_session_key(session.id)
        batch.sessions.append(
            SessionRow(
                key=session_key,
                agent=namespace.agent,
                first_at=session.first_at,
                last_at=session.last_at,
                opened_at=session.opened_at,
                placed_at=session.first_at,
                cwd=_redact_optional_identifier(session.cwd),
                project=_redact_optional_identifier(session.project),
                branch=_redact_optional_identifier(session.branch),
                version=_redact_optional_identifier(session.version),
                title=_summarize_optional_text(session.title),
                parent=session.parent and namespace.build_session_key(session.parent),
                labels=serialize_labels(session.labels),
                exit_code=session.exit_code,
                fidelity=session.fidelity,
            )
        )
        self.write_batch.origin_rows.append(
            OriginRow(
                session_key,
                self.member,
                _redact_optional_identifier(session.user),
                _redact_optional_identifier(session.repository),
                is_synced=1,
            )
        )
        batch.requests += (_convert_request(request, namespace, session_key) for request in session.requests)
        batch.calls += (
            CallRow(
                key=namespace.build_row_key(call.key),
                session=session_key,
                thread=sanitize_id(call.thread),
                at=call.at,
                name=_redact_optional_identifier(call.name),
                input=input_summary,
                status=call.status,
                output=output_summary,
                ended_at=call.ended_at,
                duration_ms=call.duration_ms,
                input_chars=call.input_chars,
                output_chars=call.output_chars,
            )
            for call in session.calls
            for input_summary, output_summary in [_summarize_call(call)]
        )
        batch.notes += (
            NoteRow(
                f"{namespace.build_row_key(record.key)}:{record.kind}",
                session_key,
                sanitize_id(record.thread),
                record.at,
                record.kind,
                get_user_redactor().summarise(record.text),
            )
            for record in session.notes
        )
        self.write_batch.excerpt_rows += (
            ExcerptRow(
                namespace.build_row_key(record.key),
                session_key,
                record.at,
                record.kind,
                summarise(record.subject),
                excerpts.truncate_excerpt(record.text),
            )
            for record in session.excerpts
        )
        self.emptied_slots += ((session_key, slot.at) for slot in session.emptied)
        for pruned_slot in session.pruned:
            request_totals = list(map(_convert_request_total, pruned_slot.totals))
            activity_totals = list(map(_convert_activity, pruned_slot.activity))
            key_parts = (key.partition(":") for key in pruned_slot.kept)
            retained_keys = frozenset(
                namespace.build_row_key(row_id) + separator + note_kind for row_id, separator, note_kind in key_parts
            )
            self.aggregates_by_slot[session_key, pruned_slot.at] = SlotAggregates(
                request_totals, activity_totals, retained_keys
            )
        if session.review:
            self._add_review(namespace, session_key, session.last_at or 0, session.review, f"{field_path}.review")

    def _add_review(
        self, namespace: Namespace, session_key: str, timestamp_ms: int, review: sync.Review, field_path: str
    ) -> None:
        if score := review.score:
            score_json = encode_json(ExternalFacts(score.result, score.prompts, score.live, score.with_git))
            evidence = [
                Evidence(
                    evidence_item.kind,
                    summarise(evidence_item.text),
                    clock.from_ms(evidence_item.at) if evidence_item.at else None,
                    evidence_item.call and namespace.build_row_key(evidence_item.call),
                )
                for evidence_item in score.evidence
            ]
            self.outcome_rows.append(
                outcomes.OutcomeRow(session_key, timestamp_ms, "", "elsewhere", score_json, encode_json(evidence))
            )
        for index, pull_request in enumerate(review.pulls):
            pull_request_fields = asdict(pull_request)
            pull_request_row = outcomes.PullRequestRow(key=pull_request_fields.pop("url"), **pull_request_fields)
            self.write_batch.add_pull_request(
                namespace, session_key, pull_request_row, f"{field_path}.pulls[{index}].url"
            )
        for verdict in review.verdicts:
            check_name = redact_identifier(verdict.name)
            row = outcomes.VerdictRow(
                key=f"{session_key} {check_name}",
                at=verdict.at,
                session=session_key,
                name=check_name,
                answer=redact_identifier(verdict.answer),
                model=redact_identifier(verdict.model),
                reason=_summarize_optional_text(verdict.reason),
                steps="[]",
            )
            self.verdict_rows.append(row)
        if review.findings is not None:
            self.findings_by_session[session_key] = Counter(
                {
                    (redact_identifier(finding.kind), summarise(finding.title)): finding.count
                    for finding in review.findings
                }
            )
