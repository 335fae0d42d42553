"""Session state that transcripts do not contain: heartbeats, the operating system user, and git state at turn end.

Each update is queued in a separate file until the ledger has stored it.
"""

import contextlib
import os
import time
from pathlib import Path

import attrs
import msgspec

from agentobs import outcomes
from agentobs._util import clock, paths
from agentobs._util.files import write_atomic
from agentobs.errors import LedgerError
from agentobs.outcomes.recorder import HeartbeatState
from agentobs.store import team_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.mapping import redact_identifier


class _StateUpdate(msgspec.Struct):
    session: str
    at: int
    pulse: HeartbeatState | None = None
    git: outcomes.GitState | None = None
    repository: str | None = None


def queue_heartbeat(session_key: str, timestamp_ms: int, heartbeat: HeartbeatState) -> None:
    _queue_update(_StateUpdate(session_key, timestamp_ms, heartbeat))


def queue_git_state(session_key: str, directory: str) -> None:
    if git_state := outcomes.read_git(directory):
        branch, repository = (text and redact_identifier(text) for text in (git_state.branch, git_state.repository))
        _queue_update(
            _StateUpdate(
                session_key,
                clock.now_ms(),
                git=attrs.evolve(git_state, branch=branch, repository=None),
                repository=repository,
            )
        )


def flush_queued_updates() -> None:
    """Write the queued updates to the ledger. Those that it cannot accept now stay queued for the next call."""
    with contextlib.suppress(LedgerError):
        for file in sorted(_get_queue_directory().glob("[0-9]*.json")):
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
                _store_update(msgspec.json.decode(file.read_bytes(), type=_StateUpdate))
            file.unlink(missing_ok=True)


def _store_update(update: _StateUpdate) -> None:
    if update.pulse:
        outcomes.mark(update.session, update.pulse, clock.from_ms(update.at))
    if update.git:
        outcomes.record_git(update.session, attrs.evolve(update.git, repository=update.repository))
    with open_ledger().begin_write() as transaction:
        team_queries.record_origins(
            transaction, [team_queries.OriginRow(update.session, "", _get_user_name(), update.repository)]
        )


def _get_user_name() -> str | None:
    return (user_name := paths.get_user_name()) and redact_identifier(user_name)


def _queue_update(update: _StateUpdate) -> None:
    with contextlib.suppress(OSError):  # the hook handler reports a full disk separately
        write_atomic(_get_queue_directory() / f"{time.time_ns()}-{os.getpid()}.json", msgspec.json.encode(update))


def _get_queue_directory() -> Path:
    return paths.get_data_directory() / "hooks" / "lifecycle"
