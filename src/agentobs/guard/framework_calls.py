"""Tool calls that a framework dispatches.

If the tool is also decorated, both layers evaluate the call and only the framework's layer records it.
"""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any

import attrs
import msgspec

from agentobs.errors import AlreadyAnswered, Denied
from agentobs.guard.attempts import ApprovalRequest, Attempt
from agentobs.guard.enforcer import APPROVED_REASON, Verdict
from agentobs.guard.rule_checks import is_framework_object, unwrap_result
from agentobs.store.location import Location
from agentobs.store.rows import CallRow
lazy from agentobs import approvals
lazy from agentobs.policy.conditions import get_fields

_current_call: ContextVar[FrameworkToolCall | None] = ContextVar("agentobs_framework_call", default=None)

_detached_calls: dict[FrameworkToolCall, None] = {}
"""The ordered set of running calls whose tools do not inherit `_current_call`; see `mark_detached`."""


class ToolError(Exception):
    """A tool failure that the framework reports as a result instead of raising."""


@attrs.frozen
class QueuedCall:
    """A framework's tool call that waits in `ledger` as `approval`. `is_new` means that it was queued just now."""

    approval: approvals.Approval
    is_new: bool
    ledger: Location

    def to_json(self) -> dict[str, str | None]:
        """Return the redacted description of the call, for a framework to store and show to the approver."""
        field_names = "run_id", "tool", "input", "matched", "rule", "reason"
        return {"approval_id": self.approval.id, **{name: getattr(self.approval, name) for name in field_names}}

    def record_answer(self, is_approved: bool, by: str | None = None) -> None:
        """Store the answer `is_approved` that the framework received from `by`, unless another answer came first.

        A new request is left unanswered: the answer belongs to an earlier one, which has expired or been used.
        """
        if not self.is_new:
            with contextlib.suppress(AlreadyAnswered):
                answer_request = approvals.approve if is_approved else approvals.deny
                answer_request(self.approval.id, by=by, overrule=False, ledger=self.ledger)


class FrameworkToolCall(Attempt):
    """A tool call that a framework dispatches, created by `Guard.intercept_tool_call`.

    Use `run` or `arun` if the framework lets you wrap the tool. If it has separate hooks before and after the tool,
    use `begin` and `end`, or `abegin` and `aend`.
    """

    _is_joined = False
    _joined_tool = ""
    _joined_result: object = None
    _refusal: Denied | None = None
    _error: BaseException | None = None

    def run[T](self, function: Callable[[], T], is_failure: Callable[[Any], object] = lambda result: False) -> T:
        """Evaluate the call, run `function` if it is allowed, and record and return the result.

        Args:
            function: A callable without arguments that runs the tool.
            is_failure: A predicate for results that represent a failure, which are recorded as errors.

        Raises:
            Denied: If the call is refused, here or by a `Guard.tool` decorator on the tool.
        """
        self.begin()
        token, result = _current_call.set(self), None
        try:
            result = function()
            self._error = self._error or (ToolError(result) if is_failure(result) else None)
        except BaseException as error:
            self._error = error
            raise
        finally:
            _current_call.reset(token)
            self.end(result, self._error)
        if self._refusal:
            raise self._refusal
        return result

    async def arun[T](
        self, function: Callable[[], Awaitable[T]], is_failure: Callable[[Any], object] = lambda result: False
    ) -> T:
        """Evaluate, await and record the async `function` like `run`, without blocking the event loop."""
        await self.abegin()
        token, result = _current_call.set(self), None
        try:
            result = await function()
            self._error = self._error or (ToolError(result) if is_failure(result) else None)
        except BaseException as error:
            self._error = error
            raise
        finally:
            _current_call.reset(token)
            await self.aend(result, self._error)
        if self._refusal:
            raise self._refusal
        return result

    def request_approval(self) -> QueuedCall | None:
        """Queue the call if it needs an answer that it does not have yet, so that the framework can pause.

        Return `None` if it need not wait or the guard has an `approve=` callback. Nothing runs and no approval is used:
        intercept the call again to run it. This blocks, so async code must use `run_in_thread`.
        """
        verdict = self._enforcer.evaluate_policy(self._call, is_preview=True)
        if verdict.decision.action != "needs_approval" or self._approver:
            return None
        verdict = self._enforcer.queue_approval(self._call, verdict)
        if verdict.approval is None:
            return None
        if verdict.is_new_request:
            self._summarize_input()
            with contextlib.suppress(Denied):
                self._apply_verdict(verdict)
        return QueuedCall(verdict.approval, verdict.is_new_request, self._enforcer.location)

    def mark_detached(self) -> None:
        """Declare, after `begin`, that the tool may run in this process but outside `run` and `arun`.

        Until `end`, a decorated tool that is called with the same arguments is treated as part of this call.
        """
        _detached_calls[self] = None

    def _observe_result(self, result: object) -> None:
        # The decorated tool has reported its own value, unless it was only a helper with the same arguments.
        value = unwrap_result(result)
        is_reported = self._is_joined and (self._has_name(self._joined_tool) or value is self._joined_result)
        if not is_reported:
            super()._observe_result(value)

    def _evaluate_call(self) -> Verdict | str | None:
        # A decorated tool is evaluated after this call has joined the history, and must not count as following itself.
        self._call.earlier_tools = self._call.history.tool_names if self._call.history else None
        return super()._evaluate_call()

    def _has_name(self, tool: str) -> bool:
        return tool in (self._call.tool, self._call.tool.rpartition("__")[2])

    def _has_same_arguments(self, inner_attempt: Attempt) -> bool:
        """Return whether `inner_attempt` has this call's arguments.

        A function may be registered under another name, and may take its arguments as one dict.
        """
        framework_arguments, tool_arguments = self._call.input, inner_attempt._call.input
        if (
            isinstance(framework_arguments, Mapping)
            and isinstance(tool_arguments, Mapping)
            and (framework_arguments or self._has_name(inner_attempt._call.tool))
        ):
            with contextlib.suppress(Exception):  # comparing arbitrary objects may raise
                return framework_arguments in tool_arguments.values() or all(
                    tool_arguments[name] == value for name, value in framework_arguments.items()
                )
        return False

    def _record_result(self, result: object, error: BaseException | None, end_time: float) -> None:
        _detached_calls.pop(self, None)
        if self._refusal:
            self._record_refusal(self._verdict)
        else:
            super()._record_result(result, error, end_time)


class _NestedAttempt(Attempt):
    """A decorated tool's attempt inside `framework_call`, which reports its outcome there instead of recording it."""

    def __init__(self, inner_attempt: Attempt, framework_call: FrameworkToolCall) -> None:
        call, inner_approver, decision = inner_attempt._call, inner_attempt._approver, framework_call._verdict.decision
        framework_arguments = framework_call._call.input
        if isinstance(framework_arguments, Mapping) and isinstance(call.input, Mapping):
            # Omit the framework's context object: it differs in every call, so no approval would ever match.
            json_types = str, int, float, list, dict
            # A framework may present the fields of a tool's only object as the tool's arguments.
            field_names = framework_arguments.keys() - call.input.keys()
            arguments = {
                name: value
                for name, value in call.input.items()
                if (name in framework_arguments and (value is None or framework_arguments[name] is not None))
                or isinstance(value, json_types)
                or (field_names and not is_framework_object(value) and get_fields(value) is not None)
            }
            call = msgspec.structs.replace(call, input=arguments)

        def reuse_approval(request: ApprovalRequest) -> bool | Awaitable[bool]:
            if framework_call._has_name(call.tool) or request.rule == decision.rule:
                return True
            return inner_approver is not None and inner_approver(request)

        call.counted_limits = framework_call._call.counted_limits
        if call.history is framework_call._call.history:
            call.earlier_tools = framework_call._call.earlier_tools
        approver = reuse_approval if decision.reason == APPROVED_REASON else inner_approver
        super().__init__(inner_attempt._enforcer, call, inner_attempt._labels, approver, inner_attempt._returns_refusal)
        self._framework_call = framework_call
        framework_call._is_joined, framework_call._joined_tool = True, call.tool

    def _record_result(self, result: object, error: BaseException | None, end_time: float) -> None:
        self._observe_result(result if error is None else error)
        self._framework_call._error, self._framework_call._joined_result = error, result

    def _record_refusal(self, verdict: Verdict) -> None:
        self._framework_call._enforcer.release_limits(self._framework_call._call)
        self._framework_call._verdict, self._framework_call._refusal = verdict, verdict.to_exception()

    def _record_row(self, row: CallRow, verdict: Verdict | None = None) -> None:
        """Leave `row` to the enclosing framework call, and pass it any decision of the shadow policy."""
        outer_call = self._framework_call._call
        outer_call.shadow_decision = self._call.shadow_decision or outer_call.shadow_decision


def join_framework_call(inner_attempt: Attempt) -> Attempt:
    """Return `inner_attempt`, nested in the framework's attempt for the same call if there is one."""
    if (
        (framework_call := _current_call.get())
        and not framework_call._is_joined
        and (framework_call._has_name(inner_attempt._call.tool) or framework_call._has_same_arguments(inner_attempt))
    ):
        return _NestedAttempt(inner_attempt, framework_call)
    for detached_call in list(_detached_calls):
        if not detached_call._is_joined and detached_call._has_same_arguments(inner_attempt):
            return _NestedAttempt(inner_attempt, detached_call)
    return inner_attempt
