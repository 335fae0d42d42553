"""Client that pushes the local ledger's changes to a team server."""

import copy
import hashlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import attrs
import msgspec

from agentobs._util import clock, paths
from agentobs._util.concurrency import try_lock_file, unlock_file
from agentobs._util.files import ensure_private_directory
from agentobs._util.http import RemoteError, send_request
from agentobs.errors import AgentobsError, ConfigError
from agentobs.ingest.refresh import refresh_ledger
from agentobs.outcomes import scoring, session_state
from agentobs.redaction import summarise
from agentobs.reports.session_set import SessionSet
from agentobs.store import activity_queries, change_log, team_queries
from agentobs.store.change_log import ROW_REMOVED_OFFSET, SESSION_LEVEL_SLOT, ChangeMarker
from agentobs.store.ledger import Ledger
from agentobs.store.location import LedgerLike
from agentobs.store.rows import SessionRow
from agentobs.store.team_queries import RECEIPTS, ReceiptRow
from agentobs.team.client.config import Link, saved_link
from agentobs.team.client.encoder import SyncEncoder
from agentobs.team.schema import events
from agentobs.team.schema import sync as sync_schema
from agentobs.team.server.sync_receiver import SEQUENCE_MISMATCH_STATUS

MAX_BATCH_BYTES = 2**20
_SESSION_CHUNK_SIZE = 200  # The number of sessions that share the queries for reviews and limits.
_REQUEST_TIMEOUT_SECONDS = 60
_LOCAL_RECEIPT_KEY = "sync"

_encode_json = msgspec.json.Encoder().encode


@attrs.frozen(kw_only=True)
class Pushed:
    """Counts of the data sent by one sync.

    A changed slot is sent in full, so the counts can include rows that the server already had. `problems` names the
    sessions that were skipped because any server would reject them.
    """

    member: str
    sessions: int
    requests: int
    tool_calls: int
    scores: int
    bytes: int
    problems: tuple[str, ...]


class _ChangedSession(NamedTuple):
    """A session's change markers, with its row and review from the same snapshot of the ledger.

    Rows that are read later may be newer than `markers`. A later change keeps its slot marked, so it is sent again.
    """

    key: str
    markers: list[ChangeMarker]
    row: SessionRow | None
    review: sync_schema.Review | None
    exceeds_limit: bool


class _SequenceMismatchError(RemoteError):
    """The server's last stored batch is not the one that this ledger last sent."""


def sync(
    link: Link | None = None,
    *,
    catch_up: bool = True,
    everything: bool = False,
    patience: float = 15,
    progress: Callable[[int, int], None] | None = None,
    ledger: LedgerLike | None = None,
) -> Pushed:
    """Push the local ledger's changes to a team server.

    Args:
        link: The server's settings. By default, the saved link.
        catch_up: Whether to import new transcripts first.
        everything: Whether to resend all history.
        patience: How long to retry an unavailable or busy server, in seconds.
        progress: A callback that receives the number of sessions processed and the total to send.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.

    Raises:
        RemoteError: The server was unreachable or rejected the request. The next sync resumes where this one stopped.
    """
    if (link := link or saved_link()) is None:
        raise ConfigError("no team server is set", fix="Run `agentobs sync --server URL`.")
    lock_descriptor = try_lock_file(ensure_private_directory(paths.get_data_directory() / "sync") / "lock")
    if lock_descriptor is None:
        raise AgentobsError("Another sync is running.")
    try:
        session_state.flush_queued_updates()
        pusher = _SyncPusher(refresh_ledger(catch_up, ledger), link, patience, progress)
        try:
            return pusher.push_changes(everything)
        except _SequenceMismatchError:
            return pusher.push_changes(resend_all=True)
    finally:
        unlock_file(lock_descriptor)


def remove_unshared_text(link: Link, *, retry_timeout_seconds: float = 15) -> bool:
    """Remove from the server of `link` the text that the member synced from any machine and `link` does not share.

    Return false if the server is too old to do this.

    Raises:
        RemoteError: The server was unreachable for `retry_timeout_seconds`, or rejected the request.
    """
    # The server applies the selection of any first batch. A fixed source and sequence make this one repeatable.
    first_batch = sync_schema.SyncBatch(1, "0" * 16, 0, 0, sorted(link.share), [])
    response_body = _send_with_retries(link, "/api/sync", _encode_json(first_batch), retry_timeout_seconds)
    return bool(_read_response_field(response_body, "removesUnsharedText"))


def whoami(link: Link, *, patience: float = 0) -> str:
    """Return the name of the member who owns the token of `link`, retrying for `patience` seconds.

    Raises:
        RemoteError: The server was unreachable or rejected the token.
    """
    return _read_response_field(_send_with_retries(link, "/api/member", None, patience), "member")


def _send_with_retries(link: Link, path: str, body: bytes | None, retry_timeout_seconds: float) -> bytes:
    """Send `body` to `path`, retrying for `retry_timeout_seconds`, and return the body of the response."""
    headers = {"Authorization": f"Bearer {link.token}", "Content-Type": "application/json"}
    deadline, backoff_seconds = time.monotonic() + retry_timeout_seconds, 0.25
    while True:
        try:
            status_code, _, response_body = send_request(
                "The team server", link.server + path, headers, body, _REQUEST_TIMEOUT_SECONDS
            )
        except RemoteError as connection_error:
            error = connection_error
        else:
            if status_code == 200 and _read_response_field(response_body, "member"):
                return response_body
            error = _build_remote_error(status_code, _read_response_field(response_body, "error"))
            if status_code not in (408, 429) and status_code < 500:
                raise error
        if time.monotonic() + backoff_seconds > deadline:
            raise error
        time.sleep(backoff_seconds)
        backoff_seconds = min(backoff_seconds * 2, 4)


def _read_response_field(response_body: bytes, field_name: str) -> str:
    try:
        return summarise(msgspec.json.decode(response_body, type=dict[str, Any]).get(field_name) or "", 300)
    except ValueError, RecursionError:
        return ""


def _build_remote_error(status_code: int, server_message: str) -> RemoteError:
    if status_code == 401:
        return RemoteError("The team server rejected the token: it is invalid or was revoked.")
    if 300 <= status_code < 400:
        return RemoteError("The team server responded with a redirect, which is not followed. Use the final URL.")
    if status_code in (200, 404, 405):
        return RemoteError(f"The URL is not a team server's (unexpected HTTP {status_code} response).")
    error_class = _SequenceMismatchError if status_code == SEQUENCE_MISMATCH_STATUS else RemoteError
    message_suffix = f": {server_message}".rstrip(".") if server_message else ""
    return error_class(f"The team server responded with HTTP {status_code}{message_suffix}.")


class _SyncPusher:
    """State of one sync, which splits the changed sessions into batches of about `MAX_BATCH_BYTES`."""

    def __init__(
        self, ledger: Ledger, link: Link, retry_timeout_seconds: float, on_progress: Callable[[int, int], None] | None
    ) -> None:
        self.ledger = ledger
        self.link = link
        self.retry_timeout_seconds = retry_timeout_seconds
        self.on_progress = on_progress
        member_response = _send_with_retries(link, "/api/member", None, retry_timeout_seconds)
        self.member_name = _read_response_field(member_response, "member")
        self.encoder = SyncEncoder(
            link.share, bool(_read_response_field(member_response, "acceptsDetailCounts")), ledger.location
        )

    def push_changes(self, resend_all: bool) -> Pushed:
        self.receipt = self._load_receipt(resend_all)
        self.counts_by_field = Counter[str]()
        self.pending_sessions: list[sync_schema.Session] = []
        self.completed_markers: list[ChangeMarker] = []
        self.pending_bytes = 0
        with self.ledger.begin_read() as transaction:
            session_keys, skip_messages = change_log.fetch_changed_sessions(transaction), []
            session_set = SessionSet.from_keys(transaction, session_keys)
            scoring.refresh_outcomes(self.ledger, session_set, session_set.sessions)
        for index, changed_session in enumerate(self._iter_changed_sessions(session_keys)):
            if self.on_progress:
                self.on_progress(index, len(session_keys))
            try:
                self._add_session(changed_session)
            except events.Refused as error:
                skip_messages.append(f"{changed_session.key} was skipped ({error}).")
        self._send_batch()  # Send even an empty batch, to detect a server that has lost data.
        result_counts = {name: self.counts_by_field[name] for name in ("sessions", "requests", "scores", "bytes")}
        return Pushed(
            member=self.member_name,
            tool_calls=self.counts_by_field["calls"],
            problems=tuple(skip_messages),
            **result_counts,
        )

    def _load_receipt(self, resend_all: bool) -> ReceiptRow:
        """Return the receipt of the last stored batch, or that of a new source.

        A new source starts if `resend_all` is true or the settings changed.
        A source id is valid for one server, one member and one set of shared categories.
        """
        settings_hash = hashlib.sha256(
            _encode_json([self.link.server, self.member_name, sorted(self.link.share)])
        ).hexdigest()[:8]
        with self.ledger.begin_write() as transaction:
            receipt = RECEIPTS.get_row(transaction, _LOCAL_RECEIPT_KEY)
            if resend_all or not (
                receipt and receipt.source.startswith(settings_hash) and change_log.is_tracking_changes(transaction)
            ):
                receipt = ReceiptRow(_LOCAL_RECEIPT_KEY, clock.now_ms(), 0, settings_hash + os.urandom(4).hex())
                change_log.restart_tracking(transaction)
                RECEIPTS.upsert(transaction, [receipt])
        return receipt

    def _iter_changed_sessions(self, session_keys: list[str]) -> Iterator[_ChangedSession]:
        for key_chunk in batched(session_keys, _SESSION_CHUNK_SIZE, strict=False):
            yield from self._read_changed_sessions(key_chunk)

    def _read_changed_sessions(self, session_keys: Sequence[str]) -> list[_ChangedSession]:
        with self.ledger.begin_read() as transaction:
            valid_keys = set(session_keys)
            while oversized_key := team_queries.find_session_over_limit(
                transaction, valid_keys, events.MAX_SESSION_TOTAL
            ):
                valid_keys.remove(oversized_key)
            session_set = SessionSet.from_keys(transaction, sorted(valid_keys))
            reviews_by_session = self.encoder.encode_reviews(session_set)
            return [
                _ChangedSession(
                    key=key,
                    markers=change_log.fetch_markers(transaction, key),
                    row=session_set.sessions.get(key),
                    review=reviews_by_session.get(key),
                    exceeds_limit=key not in valid_keys,
                )
                for key in session_keys
            ]

    def _add_session(self, changed_session: _ChangedSession) -> None:
        if changed_session.exceeds_limit:
            raise events.Refused(f"a total exceeds {events.MAX_SESSION_TOTAL:,}")
        session, review = changed_session.row, changed_session.review
        markers_by_slot = {marker.at: marker for marker in changed_session.markers}
        session_marker = markers_by_slot.get(SESSION_LEVEL_SLOT)
        if session is None or review is None:  # Inserting the session's row will mark it as changed again.
            if session_marker:
                self.completed_markers.append(session_marker)
            return
        with self.ledger.begin_read() as transaction:
            header = self.encoder.encode_header(transaction, session)
            slots = list(self.encoder.encode_slots(transaction, session, markers_by_slot.keys()))
            if not slots and (session.first_at or 0) < activity_queries.get_prune_horizon(transaction):
                review.findings = None  # Keep the findings that the server received before the prune.
        # Validate locally, so that one row that the server would reject cannot block all other sessions.
        complete_session = msgspec.structs.replace(copy.deepcopy(header), review=review)
        for field_name, record in (item for _, records in slots for item in records):
            getattr(complete_session, field_name).append(record)
        events.parse_json(_encode_json(complete_session), sync_schema.Session)
        self._start_session_part(header)
        for slot_start, records in slots:
            for field_name, record in records:
                if self.pending_bytes >= MAX_BATCH_BYTES:
                    self._start_session_part(header)
                getattr(self.pending_sessions[-1], field_name).append(record)
                self.pending_bytes += len(_encode_json(record))
                self.counts_by_field[field_name] += 1
            self.completed_markers += (
                markers_by_slot[marker_slot]
                for marker_slot in (slot_start, slot_start + ROW_REMOVED_OFFSET)
                if marker_slot in markers_by_slot
            )
        self.pending_sessions[-1].review = review
        self.pending_bytes += len(_encode_json(review))
        if session_marker and not (review.score and review.score.live):  # A live score can change without new rows.
            self.completed_markers.append(session_marker)
        self.counts_by_field.update(sessions=1, scores=int(bool(review.score and review.score.result != "unscored")))

    def _start_session_part(self, header: sync_schema.Session) -> None:
        """Append a copy of `header` to the pending batch, first sending the batch if it is full."""
        if self.pending_bytes >= MAX_BATCH_BYTES:
            self._send_batch()
        self.pending_sessions.append(copy.deepcopy(header))
        self.pending_bytes += max(len(_encode_json(header)), 300)

    def _send_batch(self) -> None:
        previous_sequence = self.receipt.sequence
        sequence = max(previous_sequence + 1, clock.now_ms())
        sync_batch = sync_schema.SyncBatch(
            1, self.receipt.source, previous_sequence, sequence, sorted(self.link.share), self.pending_sessions
        )
        _send_with_retries(self.link, "/api/sync", body := _encode_json(sync_batch), self.retry_timeout_seconds)
        self.receipt = self.receipt._replace(at=clock.now_ms(), sequence=sequence)
        with self.ledger.begin_write() as transaction:
            change_log.clear_markers(transaction, self.completed_markers)
            RECEIPTS.upsert(transaction, [self.receipt])
        self.counts_by_field["bytes"] += len(body)
        self.pending_sessions, self.completed_markers, self.pending_bytes = [], [], 0
