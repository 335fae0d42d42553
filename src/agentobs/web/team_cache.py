"""The cache of a team server's pages, which may serve a slow report stale, with the time of its computation."""

import contextlib
import threading
import time
from collections.abc import Callable, Hashable
from datetime import datetime
from typing import Any, override

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send

from agentobs import pricing
from agentobs._util import clock
from agentobs.errors import AgentobsError
from agentobs.reports import Filter
from agentobs.reports.cache import ReportCache, bind_report, get_team_version
from agentobs.reports.filters import Choices, choices
from agentobs.reports.trend_report import Trend, trend
from agentobs.store import team_queries
from agentobs.store.ledger import open_ledger
from agentobs.store.team_totals import STORED_REPORTS, StoredReportRow
from agentobs.team.server.aggregates import build_view_key

MIN_STORED_DURATION_SECONDS = 0.1

# The reports of the overview's default range, keyed as `View.kept` keys them.
_OVERVIEW_REPORTS: dict[type, tuple[Hashable, Callable[[], Any]]] = {
    Trend: bind_report(trend, Filter(days=30), sync=False, ledger=None),
    Choices: bind_report(choices, sync=False, ledger=None),
}
_RESULT_TYPES_BY_KEY = {key: result_type for result_type, (key, _) in _OVERVIEW_REPORTS.items()}


class TeamPageCache(ReportCache):
    """Report cache that also stores the overview's results in the ledger, for a process that has none yet."""

    def __init__(self) -> None:
        super().__init__(get_team_version)
        self._first_computations: dict[Hashable, threading.Thread] = {}

    def store_missing_results(self) -> None:
        """Compute each of the overview's reports that the ledger has no result for."""
        for result_type, (key, compute_value) in _OVERVIEW_REPORTS.items():
            if _load_result(result_type) is None:
                self.get_result_or_stale(key, compute_value)

    @override
    def get_result_or_stale[T](self, key: Hashable, compute_value: Callable[[], T]) -> tuple[T, datetime | None]:
        if (result_type := _RESULT_TYPES_BY_KEY.get(key)) is None:
            return super().get_result_or_stale(key, compute_value)

        def compute_and_store() -> T:
            start_ms, start_time, view = clock.now_ms(), time.monotonic(), _get_view_key()
            value = compute_value()
            if time.monotonic() - start_time >= MIN_STORED_DURATION_SECONDS:
                _store_row(StoredReportRow(result_type.__name__, view, start_ms, msgspec.json.encode(value).decode()))
            return value

        def compute_in_background() -> None:
            with contextlib.suppress(Exception):  # The next caller computes the report itself, and sees the error.
                self.get_result(key, compute_and_store)

        thread = self._first_computations.get(key)
        is_first_result_pending = (thread is None or thread.is_alive()) and not self.has_result(key, allow_stale=True)
        if is_first_result_pending and (stored_result := _load_result(result_type)):
            new_thread = threading.Thread(target=compute_in_background, daemon=True)
            if self._first_computations.setdefault(key, new_thread) is new_thread:
                new_thread.start()
            return stored_result
        return super().get_result_or_stale(key, compute_and_store)


class ErasureMiddleware:
    """Middleware that empties the page cache after any process has removed a member's text."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._last_erasure_ms = _fetch_last_erasure_ms()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if "member" in scope and not scope["path"].startswith("/api/"):
            last_erasure_ms = await run_in_threadpool(_fetch_last_erasure_ms)
            if last_erasure_ms != self._last_erasure_ms:
                scope["app"].state.team_page_cache = TeamPageCache()
                self._last_erasure_ms = last_erasure_ms
        await self.app(scope, receive, send)


def _get_view_key() -> str:
    return build_view_key(None, pricing.table())


def _load_result(result_type: type) -> tuple[Any, datetime] | None:
    """Return the stored report of `result_type` and its time, unless it has other prices, days or fields."""
    with open_ledger().begin_read() as transaction:
        row = STORED_REPORTS.get_row(transaction, result_type.__name__)
    if row and row.view == _get_view_key():
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(row.result, type=result_type), clock.from_ms(row.at)
    return None


def _store_row(row: StoredReportRow) -> None:
    with contextlib.suppress(AgentobsError), open_ledger().begin_write() as transaction:
        if team_queries.get_last_erasure_ms(transaction) < row.at:  # Otherwise it may have erased labels.
            STORED_REPORTS.upsert(transaction, [row], if_newer=True)


def _fetch_last_erasure_ms() -> int:
    with open_ledger().begin_read() as transaction:
        return team_queries.get_last_erasure_ms(transaction)
