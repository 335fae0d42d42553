"""Incremental maintenance of a team's aggregates, which are stored in its ledger and shared by all server processes.

Costs depend on the prices and days on the time zone, so the ledger has one view of the aggregates for each pair in use.
"""

import functools
import hashlib
import threading
import time
from concurrent import futures
from concurrent.futures import Future
from datetime import date, tzinfo

from agentobs import pricing
from agentobs._util import clock
from agentobs.store import team_totals
from agentobs.store.ledger import Ledger
from agentobs.team.server.contributions import FORMAT_VERSION, compute_contributions

_SESSION_CHUNK_SIZE = 500
_POLL_INTERVAL_SECONDS = 0.05
_COMPARED_DAYS = range(date(2015, 1, 1).toordinal(), date(2045, 1, 1).toordinal())


def build_view_key(zone: tzinfo | None, prices: pricing.PriceTable) -> str:
    """Return the key of the view for `zone` and `prices`, which is the same in every process."""
    identity = (FORMAT_VERSION, prices.fingerprint, _hash_day_boundaries(zone, time.tzname))
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


@functools.lru_cache(maxsize=16)
def _hash_day_boundaries(zone: tzinfo | None, _local_zone_names: tuple[str, str]) -> str:
    """Return a digest of the midnights in `zone`. The local zone has no name that other machines could compare."""
    midnights_ms = [clock.get_midnight_ms(date.fromordinal(day), zone) for day in _COMPARED_DAYS]
    return hashlib.sha256(repr(midnights_ms).encode()).hexdigest()


class ViewUpdater:
    """Updater of the aggregates in `ledger` whose key is `view` and whose days are those of `zone`."""

    def __init__(self, ledger: Ledger, view: str, zone: tzinfo | None) -> None:
        self.ledger, self.view, self._zone = ledger, view, zone
        self._latest_update: Future[None] | None = None
        self._queue_lock, self._update_lock = threading.Lock(), threading.Lock()

    def update_totals(self, timeout_seconds: float | None, since_ms: int = 0) -> bool:
        """Apply the ledger's changes in a background thread, and return whether that finished in `timeout_seconds`.

        The thread continues after a timeout. A new view is built from the newest session to the oldest, and is always
        awaited until it reaches `since_ms`.
        """
        with self.ledger.begin_read() as transaction:
            if not team_totals.needs_update(transaction, self.view, clock.now_ms()):
                return True
        with self._queue_lock:  # An update that has started may have missed the latest changes.
            if (update := self._latest_update) is None or update.running() or update.done():
                update = self._latest_update = Future()
                threading.Thread(target=self._run_update, args=(update,), daemon=True).start()
        while not (update.done() or self._is_built_since(since_ms)):
            futures.wait([update], _POLL_INTERVAL_SECONDS)
        try:
            update.result(timeout_seconds)
        except TimeoutError:
            return False
        return True

    def _is_built_since(self, since_ms: int) -> bool:
        with self.ledger.begin_read() as transaction:
            return team_totals.is_built_since(transaction, self.view, since_ms)

    def _run_update(self, update: Future[None]) -> None:
        with self._update_lock:
            with self._queue_lock:
                update.set_running_or_notify_cancel()
            try:
                self._apply_changes()
            except Exception as error:
                update.set_exception(error)
            else:
                update.set_result(None)

    def _apply_changes(self) -> None:
        now_ms = clock.now_ms()
        with self.ledger.begin_write() as transaction:
            team_totals.mark_changed_sessions(transaction, self.view, now_ms)
        while True:  # Sessions are read outside the write lock, so that uploads and guards do not wait.
            with self.ledger.begin_read() as transaction:
                due_sessions = team_totals.fetch_due_sessions(transaction, self.view, now_ms, _SESSION_CHUNK_SIZE)
                if not due_sessions:
                    return
                results = list(compute_contributions(self.ledger, transaction, due_sessions, self._zone))
            with self.ledger.begin_write() as transaction:
                team_totals.replace_contributions(transaction, self.view, results)
