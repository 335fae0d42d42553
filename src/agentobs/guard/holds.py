"""Holds, which reserve a model call's maximum likely cost before it is sent and are settled afterward."""

import contextlib
import random
import time
from collections.abc import Sequence
lazy import asyncio

from agentobs import events, pricing
from agentobs._util import clock
from agentobs.budget.scope import CallContext, touch_session
from agentobs.errors import LedgerError
from agentobs.events import Quality
from agentobs.guard.calls import generate_key
from agentobs.guard.enforcer import Enforcer, Verdict, build_budget_verdict, is_on_event_loop
from agentobs.guard.executor import run_in_thread
from agentobs.store.mapping import build_request_rows
from agentobs.store.rows import Batch, RequestRow
from agentobs.usage import Usage
lazy from agentobs.budget.abandoned_holds import HOLD_LIFETIME_MS
lazy from agentobs.budget.admission import InsufficientBudget
lazy from agentobs.budget.balances import BudgetBalance

_TIMEOUT_STATUS_CODES = 408, 499, 504, 524  # after these, the provider may still finish and bill the call


class Hold:
    """A reservation of one model call's cost against the budgets.

    Entering it, with `with` or `async with`, raises `BudgetExceeded` if the call does not fit. `usage` is then the held
    usage, and `usage.output` is the maximum number of output tokens that the call may request.

    An unsettled hold is charged in full and marked estimated, unless the block raised an error with an HTTP status: the
    provider rejected that call and bills nothing.
    """

    def __init__(
        self,
        enforcer: Enforcer,
        context: CallContext,
        model: str,
        usage: Usage,
        tier: str,
        min_output: int | None,
        timeout_seconds: float,
    ) -> None:
        self.model = model
        self.usage = usage
        self.tier = tier
        self._requested_output = usage.completion
        self._min_output = usage.completion if min_output is None else min_output
        self._enforcer = enforcer
        self._context = CallContext(context.session, context.is_library, context.run_key, model)
        self._timeout_seconds = timeout_seconds
        self._key = ""
        self._acquired_at_ms = 0
        self._balances: Sequence[BudgetBalance] = ()
        self._is_open = False
        self._defers_write = False
        self._deferred_batch: Batch | None = None

    @property
    def lowered(self) -> bool:
        """Whether the output token limit was lowered to fit a budget."""
        return self.usage.completion < self._requested_output

    def settle(
        self, usage: Usage, *, model: str | None = None, tier: str | None = None, estimated: bool = False
    ) -> None:
        """Charge the call's actual `usage` and release the remainder of the hold.

        `model` and `tier` override the reserved ones. `estimated` marks `usage` as an estimate.
        """
        quality: Quality = "estimated" if estimated else "exact"
        self._close_hold(
            self._build_request_row(validate_usage(usage), model or self.model, tier or self.tier, quality)
        )

    def release(self) -> None:
        """Release the hold without a charge, for a call that was never sent or was rejected."""
        if self._enforcer.get_time_ms() - self._acquired_at_ms < HOLD_LIFETIME_MS - clock.MINUTE_MS:
            self._close_hold()
        else:  # The expired hold may have been charged as abandoned, so overwrite that charge with zero.
            self._close_hold(self._build_request_row(Usage(), self.model, self.tier, "exact", request_count=0))

    def __enter__(self) -> Hold:
        # Sleeping on an event loop would also block the calls whose holds this one is waiting for.
        deadline = time.monotonic() + (0 if is_on_event_loop() else self._timeout_seconds)
        while delay_seconds := self._try_acquire(deadline):
            time.sleep(delay_seconds)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if self._is_open:
            if is_http_error(error):
                self.release()
            else:
                self.settle(self.usage, estimated=True)
        if batch := self._deferred_batch:
            self._deferred_batch = None
            if self._enforcer.location.url:
                self._enforcer.flush()
            else:
                self._enforcer.record_batch(batch)
            self._notify_thresholds()

    async def __aenter__(self) -> Hold:
        deadline = time.monotonic() + self._timeout_seconds
        while delay_seconds := await run_in_thread(self._try_acquire, deadline, on_cancel=self._release_if_open):
            await asyncio.sleep(delay_seconds)
        self._defers_write = True  # `__aexit__` writes the settlement in a worker thread
        return self

    async def __aexit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        # On PostgreSQL the settlement is already queued, and leaving the run waits for it.
        is_queued = self._deferred_batch and self._enforcer.location.url and self._context.run_key
        if is_queued and not self._is_near_warning_level():
            self._deferred_batch = None
        else:
            await run_in_thread(self.__exit__, error_type, error, traceback)

    def __repr__(self) -> str:
        return f"<Hold {self.model} {self.usage} {'open' if self._is_open else 'closed'}>"

    def _release_if_open(self) -> None:
        if self._is_open:
            self.release()

    def _can_retry_smaller(self) -> bool:
        """Return whether a subclass will immediately size a hold that did not fit again."""
        return False

    def _try_acquire(self, deadline: float) -> float:
        """Acquire the hold and return 0, or return the delay in seconds before the next attempt."""
        if self._is_open:
            raise RuntimeError("this hold is already open")
        enforcer, remaining_seconds = self._enforcer, deadline - time.monotonic()
        self._key, self._acquired_at_ms, self._balances, self._defers_write = (
            generate_key(),
            enforcer.get_time_ms(),
            (),
            False,
        )
        request_row = self._build_request_row(self.usage, self.model, self.tier, "estimated")
        try:
            request_row, self._balances = enforcer.budget_service.acquire_hold(
                enforcer.budgets,
                self._context,
                request_row,
                self._min_output,
                is_last_attempt=remaining_seconds <= 0,
                timeout_seconds=enforcer.get_hold_timeout_seconds(),
            )
        except InsufficientBudget as budget_error:
            if self._can_retry_smaller():
                return 1e-6
            if budget_error.is_temporary and remaining_seconds > 0:
                backoff_seconds = 0.01 + (self._timeout_seconds - remaining_seconds) / 10
                return min(remaining_seconds, backoff_seconds, 0.25) * random.uniform(0.5, 1)
            enforcer.notify_thresholds([budget_error.balance])
            enforcer.refuse_model_call(self._context, _build_refusal(budget_error))
        except LedgerError as error:
            if refusal := enforcer.check_budget_snapshot(self._context, error):
                enforcer.refuse_model_call(self._context, refusal)
        if request_row.output != self.usage.completion:
            self.usage = Usage.of(*request_row.counts, *request_row.detail_counts)
        self._acquired_at_ms = request_row.at
        self._is_open = True
        return 0

    def _build_request_row(
        self, usage: Usage, model: str, tier: str, quality: Quality, request_count: int = 1
    ) -> RequestRow:
        event = events.Request(
            session="",
            at=None,
            key=self._key,
            model=model,
            usage=usage,
            tier=tier,
            quality=quality,
            count=request_count,
        )
        session = self._context.session
        # The call is charged to the period in which its hold was acquired.
        return build_request_rows(f"{session.agent}:", [(event, session.key, self._acquired_at_ms)])[0]

    def _close_hold(self, *charged_rows: RequestRow) -> None:
        if not self._is_open:
            raise RuntimeError("this hold is not open: enter it with `with`, and settle it once")
        self._is_open = False
        batch = (
            Batch([*charged_rows], sessions=[touch_session(self._context.session, self._acquired_at_ms)])
            if charged_rows
            else Batch()
        )
        self._enforcer.resume_alerts()
        if self._balances:
            batch.released.append(f"{self._context.session.agent}:{self._key}")
        if not self._defers_write:
            self._enforcer.record_batch(batch)
            self._notify_thresholds()
            return
        # Count the settlement immediately, because the block may still read a budget or acquire another hold.
        self._deferred_batch = batch
        if self._enforcer.location.url:
            self._enforcer.record_batch(batch, can_defer=True)
        else:
            self._enforcer.ledger.write_buffer.enqueue_batch(batch)

    def _is_near_warning_level(self) -> bool:
        for balance in self._balances:
            committed_amount = balance.spent_amount + balance.held_amount + balance.requested_amount
            if 2 * committed_amount >= balance.limit * balance.budget.warn_at:
                return True
        return False

    def _notify_thresholds(self) -> None:
        # Far below every warning level there is nothing to notify, and a check would double the cost of settling.
        if self._is_near_warning_level():
            with contextlib.suppress(LedgerError):
                self._enforcer.check_budgets(self._context)


def validate_usage(usage: object) -> Usage:
    """Return `usage`, or raise `TypeError` if it is not a `Usage`."""
    if not isinstance(usage, Usage):
        fix = "use agentobs.meters.read(response) to extract it from an SDK's response"
        raise TypeError(f"usage must be an agentobs.Usage, not {type(usage).__name__}: {fix}")
    return usage


def is_http_error(error: BaseException | None) -> bool:
    """Return whether an SDK's `error` carries an HTTP error status from the provider."""
    status_codes = getattr(error, "status_code", None), getattr(getattr(error, "response", None), "status_code", None)
    return any(isinstance(status_code, int) and is_rejection_status(status_code) for status_code in status_codes)


def is_rejection_status(status_code: int) -> bool:
    """Return whether the HTTP `status_code` means that the provider rejected a call and bills nothing."""
    return status_code >= 400 and status_code not in _TIMEOUT_STATUS_CODES


def _build_refusal(budget_error: InsufficientBudget) -> Verdict:
    status = budget_error.balance.to_status()
    if status.exceeded:
        return build_budget_verdict(status)
    format_amount = status.budget.amount
    required_amount = format_amount(
        pricing.to_usd(budget_error.required_amount) if status.budget.unit == "usd" else budget_error.required_amount
    )
    in_flight_clause = f", and calls in flight hold {format_amount(status.held)}" if budget_error.is_temporary else ""
    return build_budget_verdict(status, f"{status} The next model call could take {required_amount}{in_flight_clause}.")
