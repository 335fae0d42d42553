"""Deduplication and queuing of a guard's alerts. Nothing in this module blocks on delivery or raises."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from agentobs._util import clock
from agentobs.alerts import messages, worker
from agentobs.alerts.messages import Alert
from agentobs.alerts.outbox import Letter, Outbox
from agentobs.errors import LedgerError
from agentobs.redaction.redactor import DEFAULT_REDACTOR, Redactor
from agentobs.store.location import Location
lazy from agentobs.budget import BudgetStatus
lazy from agentobs.store import budgets
lazy from agentobs.store.ledger import open_ledger

MAX_BLOCK_ALERTS_PER_HOUR = 10


@attrs.frozen
class AlertPublisher:
    """Publisher of alerts to the outbox.

    `config_path` is notify.json, which only the worker reads. `timeout_seconds` bounds the wait for a locked ledger.
    """

    config_path: Path
    location: Location
    warn: Callable[[str], None]
    timeout_seconds: float
    outbox: Outbox = attrs.Factory(Outbox.get_default)
    redactor: Redactor = DEFAULT_REDACTOR

    def publish_budget(self, status: BudgetStatus, *, is_refused: bool = False) -> None:
        """Publish an alert for `status`, once per period and level.

        A nearly spent budget that refuses a call (`is_refused`) counts as spent, so both produce one alert. A single
        oversized call early in the period has a separate level, so it does not suppress that alert.
        """
        with self._suppress_errors():
            budget, alert_level = status.budget, "spent" if status.exceeded else "warning"
            if is_refused:
                alert_level = "spent" if status.warning else "outsize"
            # A five-hour window whose first call is refused never starts, so it has no reset time.
            period_key = status.resets_at or (budget.period == "block5h" and clock.now_ms() // (5 * clock.HOUR_MS))
            key = f"alert:{budget.id}:{float(status.limit)}:{status.group}:{period_key}:{alert_level}"
            is_first_locally = self.outbox.claim_key(str(self.location.directory), key, retention_days=32)
            if is_first_locally and self._claim_shared_key(key):
                self._enqueue_alert(messages.build_budget_alert(status, is_refused=is_refused))

    def publish_block(self, agent: str, tool: str, rule: str) -> None:
        """Publish an alert for a blocked call, once per hour for each `agent` and `rule`, up to an hourly limit."""
        with self._suppress_errors():
            hour_index, claim_key = clock.now_ms() // clock.HOUR_MS, self.outbox.claim_key
            slot_claims = (
                claim_key(hour_index, slot_index, retention_days=1) for slot_index in range(MAX_BLOCK_ALERTS_PER_HOUR)
            )
            if claim_key(hour_index, agent, rule, retention_days=1) and any(slot_claims):
                self._enqueue_alert(messages.build_block_alert(agent, tool, rule))

    def publish_approval(self, agent: str, tool: str, rule: str, approval_id: str) -> None:
        with self._suppress_errors():
            self._enqueue_alert(messages.build_approval_alert(agent, tool, rule, approval_id))

    def resume_delivery(self) -> None:
        """Restart delivery of the alerts that a killed worker left, and warn if an invalid notify.json blocks them."""
        with self._suppress_errors():
            if self.outbox.list_files(".waiting"):
                worker.start_worker(self.outbox, self.config_path)
                with contextlib.suppress(FileNotFoundError):
                    error_message = (self.outbox.directory / worker.CONFIG_ERROR_FILENAME).read_text("utf-8")
                    if self.outbox.claim_key(clock.now_ms() // clock.HOUR_MS, error_message, retention_days=1):
                        self.warn(f"{error_message} Alerts wait until it is fixed.")

    def _claim_shared_key(self, key: str) -> bool:
        """Claim `key` across machines; return `True` if the server is unreachable, preferring a duplicate to a loss."""
        if self.location.url:
            with (
                contextlib.suppress(LedgerError),
                open_ledger(self.location).begin_write(self.timeout_seconds, is_exclusive=False) as transaction,
            ):
                return budgets.claim_notice(transaction, key)
        return True

    def _enqueue_alert(self, alert: Alert) -> None:
        if self.redactor.pii or self.redactor.patterns:  # a label's value may be personal data
            title, detail = self.redactor.mask_text(alert.title), self.redactor.mask_text(alert.detail)
            alert = attrs.evolve(alert, title=title, detail=detail, data=self.redactor.redact(alert.data))
        self.outbox.write_letter(Letter(alert))
        self.outbox.evict_excess()
        worker.start_worker(self.outbox, self.config_path)

    @contextlib.contextmanager
    def _suppress_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # an alert failure must not affect the verdict
            self.warn(f"An alert could not be sent ({getattr(error, 'strerror', None) or type(error).__name__}).")
