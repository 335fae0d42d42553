"""Runs that continue from the ledger, possibly in another process."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from agentobs.errors import LedgerError, RunNotFound
from agentobs.guard.enforcer import is_on_event_loop
from agentobs.guard.executor import run_in_thread
from agentobs.guard.runs import Run
from agentobs.redaction import summarise
lazy from agentobs.guard.core import Guard
lazy from agentobs.store import run_queries

_STORED_ATTRIBUTES = frozenset({"labels", "_explicit_labels", "_context", "_history"})


class ResumedRun(Run):
    """The run `run_id` of `guard`, which must have `required_labels`.

    On an event loop it is loaded on first use, so that `async with` can read the ledger in a worker thread.
    """

    def __init__(self, guard: Guard, run_id: str, required_labels: Mapping[str, object]) -> None:
        if not isinstance(run_id, str):
            raise TypeError(f"run_id must be the `id` of a run, not {type(run_id).__name__}")
        self._initialize(guard, run_id, None)
        self._required_labels = {name: str(value) for name, value in required_labels.items()}
        if not is_on_event_loop():
            self._load()

    def __getattr__(self, name: str) -> Any:
        if name not in _STORED_ATTRIBUTES:
            raise AttributeError(name)
        self._load()
        return getattr(self, name)

    async def __aenter__(self) -> Run:
        if "_context" not in vars(self):
            await run_in_thread(self._load)
        return await super().__aenter__()

    def _start(self, is_resumed: bool = True) -> None:
        super()._start(is_resumed)

    def _load(self) -> None:
        enforcer, expected_row = (
            self._guard._get_enforcer(),
            self._guard._build_session_row(self.id, self._required_labels),
        )
        run_key = self._build_context(expected_row).run_key or ""
        with contextlib.suppress(LedgerError):  # the read below reports an unavailable ledger
            enforcer.ledger.write_buffer.replay_pending(enforcer.timeout_seconds)
        with enforcer.ledger.begin_read(enforcer.timeout_seconds) as transaction:
            session = run_queries.fetch_resumable_session(transaction, expected_row.key)
            stored_labels = json.loads((session and session.labels) or "{}")
            # A run with other labels is reported like a missing one, so that a tenant learns nothing about it.
            if session is None or not json.loads(expected_row.labels or "{}").items() <= stored_labels.items():
                label_clause = (
                    f" with these labels: {', '.join(self._required_labels)}" if self._required_labels else ""
                )
                raise RunNotFound(
                    f"The guard {self._guard.name!r} has no run {summarise(self.id, 80)!r}{label_clause} in "
                    f"{enforcer.location}."
                )
            history = self._create_history(run_key)
            history.load_chunks(run_queries.fetch_trust_chunks(transaction, run_key))
            statuses_by_tool = run_queries.fetch_tool_statuses(transaction, run_key)
        for tool, statuses in statuses_by_tool.items():
            history.add_tool(tool)
            if "error" in statuses or not self._guard._is_result_trusted(tool):
                history.untrusted_tool = history.untrusted_tool or tool
        self._history = history
        self.labels = self._explicit_labels = stored_labels | self._required_labels
        self._context = self._build_context(session._replace(first_at=None, last_at=None, exit_code=None))
