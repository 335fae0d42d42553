"""The life cycle of one tool call in the library: evaluation, approval and recording."""

import inspect
import time
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any
lazy import asyncio

import attrs

from agentobs._util import clock
from agentobs._util.formatting import format_error
from agentobs.budget.scope import touch_session
from agentobs.errors import BudgetExceeded, ConfigError, Denied
from agentobs.events import Body, Status
from agentobs.guard.calls import Call
from agentobs.guard.decorators import BaseScope, is_async
from agentobs.guard.enforcer import Enforcer, Verdict, is_on_event_loop
from agentobs.guard.executor import run_in_thread
from agentobs.redaction import PREFIX
from agentobs.redaction.exposure import is_file_writer
from agentobs.redaction.redactor import Redactor
from agentobs.redaction.results import mask_call
from agentobs.store.mapping import MAX_SUMMARY_CHARS, redact_identifier
from agentobs.store.rows import Batch, CallRow

returned_refusals: ContextVar[list[Denied] | None] = ContextVar("agentobs_returned_refusals", default=None)
"""A list that collects the refusals that tools with `on_refusal="return"` return as text."""


@attrs.frozen
class ApprovalRequest:
    """The argument of an `approve=` callback.

    `input` holds the tool call's real arguments, unredacted. To show the call to a person, use `redacted_input`, which
    has all of them as text, and `matched`, the redacted command, path or arguments that `rule` matched.
    """

    tool: str
    input: Any
    rule: str
    reason: str
    labels: Mapping[str, str]
    redacted_input: str = ""
    matched: str | None = None


type Approver = Callable[[ApprovalRequest], bool | Awaitable[bool]]
"""A sync or async approval callback; the call runs only if it returns exactly `True`."""


class Attempt(BaseScope):
    """One guarded tool call, created by `Guard.attempt`.

    Use it as a context manager and set `output`, or call `begin` before the tool runs and `end` after it. The async
    variants are `async with`, `abegin` and `aend`.
    """

    __slots__ = (
        "_approver",
        "_call",
        "_enforcer",
        "_input_summary",
        "_labels",
        "_redactor",
        "_returns_refusal",
        "_row",
        "_start_time",
        "_verdict",
        "output",
    )

    def __init__(
        self,
        enforcer: Enforcer,
        call: Call,
        labels: Mapping[str, str],
        approver: Approver | None,
        returns_refusal: bool = False,
    ) -> None:
        self._enforcer = enforcer
        self._call = call
        self._labels = labels
        self._approver = approver
        self._returns_refusal = returns_refusal
        self._start_time = 0.0
        self.output: object = None

    def begin(self) -> str | None:
        """Evaluate the call and record it as pending.

        Raise `Denied` if the call is refused. For a tool with `on_refusal="return"`, return the refusal message
        instead, unless a budget is exceeded.
        """
        evaluation_result = self._evaluate_call()
        if not isinstance(evaluation_result, Verdict):
            return evaluation_result
        assert self._approver
        is_approved = self._approver(self._build_approval_request(evaluation_result))
        is_approved = _await_approval(is_approved) if inspect.isawaitable(is_approved) else is_approved
        return self._apply_answer(evaluation_result, is_approved is True)

    async def abegin(self) -> str | None:
        """Evaluate and record the call like `begin`, without blocking the event loop."""
        evaluation_result = await run_in_thread(self._evaluate_call, on_cancel=self._record_cancellation)
        if not isinstance(evaluation_result, Verdict):
            return evaluation_result
        approver, request = self._approver, await run_in_thread(self._build_approval_request, evaluation_result)
        assert approver
        is_approved = approver(request) if is_async(approver) else await asyncio.to_thread(approver, request)
        is_approved = await is_approved if inspect.isawaitable(is_approved) else is_approved
        return await run_in_thread(
            self._apply_answer, evaluation_result, is_approved is True, on_cancel=self._record_cancellation
        )

    def end(self, result: object, error: BaseException | None) -> None:
        """Record the tool's `result`, or the `error` that it raised."""
        self._record_result(result, error, time.perf_counter())

    async def aend(self, result: object, error: BaseException | None) -> None:
        """Record `result` or `error` like `end`, without blocking the event loop."""
        await run_in_thread(self._record_result, result, error, time.perf_counter())

    def __enter__(self) -> Attempt:
        self.begin()
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self.end(self.output, error)

    async def __aenter__(self) -> Attempt:
        await self.abegin()
        return self

    async def __aexit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        await self.aend(self.output, error)

    def _build_approval_request(self, verdict: Verdict) -> ApprovalRequest:
        call, rule, reason = self._call, verdict.decision.rule or "default", verdict.decision.reason
        description = self._enforcer.describe_call(call, verdict)
        return ApprovalRequest(
            call.tool, call.input, rule, reason, self._labels, description.input, description.matched
        )

    def _summarize_input(self) -> None:
        """Summarize the call's input, before the tool can mutate it."""
        self._redactor = self._enforcer.redactor
        self._input_summary = _summarize_value(self._call.input, self._redactor)

    def _evaluate_call(self) -> Verdict | str | None:
        """Evaluate the call and apply the verdict, or return the verdict if the approver must decide first."""
        self._summarize_input()
        verdict = self._enforcer.evaluate_call(self._call)
        if verdict.decision.action == "needs_approval" and self._approver:
            return verdict
        return self._apply_verdict(verdict)

    def _apply_answer(self, verdict: Verdict, is_approved: bool) -> str | None:
        return self._apply_verdict(self._enforcer.apply_answer(self._call, verdict.decision, is_approved))

    def _apply_verdict(self, verdict: Verdict) -> str | None:
        if verdict.decision.action == "needs_approval" and verdict.approval is None:
            verdict = self._enforcer.queue_approval(self._call, verdict)
        self._verdict, self._row = verdict, _build_pending_row(self._call, self._input_summary, clock.now_ms())
        if verdict.decision.action == "allow":
            self._record_row(self._row, verdict)
            self._start_time = time.perf_counter()
            return None
        self._record_refusal(verdict)
        refusal: Denied = verdict.to_exception()
        if self._returns_refusal and not isinstance(refusal, BudgetExceeded):
            if (refusals := returned_refusals.get()) is not None:
                refusals.append(refusal)
            return str(refusal)
        raise refusal

    def _record_cancellation(self) -> None:
        """Mark an allowed call as failed after its caller was canceled during evaluation."""
        if self._start_time:
            self._enforcer.release_limits(self._call)
            self._record_row(_build_finished_row(self._row, "error", "CancelledError", 0, self._redactor))

    def _record_refusal(self, verdict: Verdict) -> None:
        self._record_row(_build_finished_row(self._row, "blocked", verdict.message, 0, self._redactor), verdict)

    def _record_result(self, result: object, error: BaseException | None, end_time: float) -> None:
        self._observe_result(result if error is None else error)
        self._enforcer.failure_counter.record_result(self._call, isinstance(error, Exception))
        duration_ms = round((end_time - self._start_time) * 1000)
        if error is None:
            self._record_row(_build_finished_row(self._row, "success", result, duration_ms, self._redactor))
        else:
            self._record_row(_build_finished_row(self._row, "error", format_error(error), duration_ms, self._redactor))

    def _observe_result(self, result: object) -> None:
        self._enforcer.record_result(self._call, result)

    def _record_row(self, row: CallRow, verdict: Verdict | None = None) -> None:
        enforcer, call = self._enforcer, self._call
        session = touch_session(call.context.session, row.ended_at or row.at)
        decision_rows = enforcer.audit_verdict(call.context, verdict, call) if verdict else []
        enforcer.record_batch(Batch(calls=[row], sessions=[session], decisions=decision_rows), can_defer=True)


def _await_approval(approval: Awaitable[bool]) -> bool:
    async def await_result() -> bool:
        return await approval

    if is_on_event_loop():
        getattr(approval, "close", lambda: None)()
        fix = "Make the tool async, or call it with `await run.acall(...)`."
        raise ConfigError("an async approve= callback cannot be awaited for a sync tool inside an event loop", fix=fix)
    return asyncio.run(await_result())


def _build_pending_row(call: Call, input_summary: tuple[str, int], timestamp_ms: int) -> CallRow:
    session, (text, char_count) = call.context.session, input_summary
    return CallRow(
        key=f"{call.source or session.agent}:{redact_identifier(call.key) if call.source else call.key}",
        session=session.key,
        thread="",
        at=timestamp_ms,
        name=redact_identifier(call.tool),
        input=mask_call(call.tool, text, None)[0] if is_file_writer(call.tool) else text,
        input_chars=char_count,
    )


def _build_finished_row(row: CallRow, status: Status, output: object, duration_ms: int, redactor: Redactor) -> CallRow:
    text, char_count = _summarize_value(output, redactor)
    _, text = mask_call(row.name, row.input, text)
    return row._replace(
        status=status, output=text, ended_at=row.at + duration_ms, duration_ms=duration_ms, output_chars=char_count
    )


def _summarize_value(value: object, redactor: Redactor) -> tuple[str, int]:
    """Return the redacted prefix of `value` and its full length in characters."""
    if value is None:
        return "", 0
    text_prefix, char_count = (value, len(value)) if type(value) is str else Body(value).sample(PREFIX)
    text = redactor.summarise(text_prefix, MAX_SUMMARY_CHARS)
    return text, char_count or len(text)
