"""Runs, each of which is one task of an agent and one session in the ledger."""

import contextlib
import inspect
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, Literal, cast
lazy import asyncio

import attrs

from agentobs import events
from agentobs._util import clock
from agentobs._util.config import suggest_choice
from agentobs._util.formatting import format_error
from agentobs.budget.model import Budget, BudgetStatus
from agentobs.budget.scope import CallContext
from agentobs.errors import ApprovalRequired, Blocked, ConfigError, Denied
from agentobs.guard import observers
from agentobs.guard.attempts import returned_refusals
from agentobs.guard.calls import generate_key, generate_session_id
from agentobs.guard.decorators import BaseScope, create_argument_binder, is_async, wrap_function
from agentobs.guard.enforcer import is_on_event_loop
from agentobs.guard.executor import run_in_thread
from agentobs.guard.run_history import RunHistory
from agentobs.store.rows import TRUST_KIND, Batch, RunRecordRow, SessionRow
lazy from agentobs.guard.core import Guard
lazy from agentobs.policy.data_flow import extract_terms

open_runs: ContextVar[tuple[Run, ...]] = ContextVar("agentobs_runs", default=())

_RUN_USD_BUDGET = Budget(usd=10**15, period="session", action="warn")
_RUN_TOKEN_BUDGET = Budget(tokens=10**15, period="session", action="warn")


_EXIT_CODES: dict[observers.RunStatus, int] = {"completed": 0, "failed": 1, "canceled": 130}


@attrs.frozen
class ToolResult:
    """The result of `Run.dispatch`.

    Attributes:
        status: `"success"` if the tool ran, `"invalid"` for an unknown tool or invalid arguments, or how the call was
            refused.
        output: The tool's return value, or else the message for the model.
        rule: The rule that refused the call.
        approval_id: The ID of the queued request, unless the ledger was unavailable.
    """

    status: Literal["success", "blocked", "needs_approval", "invalid"]
    output: Any
    rule: str | None = None
    approval_id: str | None = None


class Run:
    """One task of an agent, created by `Guard.run` or `Guard.resume`.

    Calls made inside it, including those of tasks that it starts, carry its labels and count toward it. A nested run
    inherits the outer run's labels and shares its per-run budgets.
    """

    def __init__(self, guard: Guard, labels: Mapping[str, object]) -> None:
        outer_run = guard.current_run()
        run_id = f"{outer_run._root_id}/run-{generate_session_id()}" if outer_run else generate_session_id()
        self._initialize(guard, run_id, outer_run)
        self._explicit_labels = {name: str(value) for name, value in labels.items() if value is not None}
        self.labels: Mapping[str, str] = (
            {**outer_run.labels, **self._explicit_labels} if outer_run else self._explicit_labels
        )
        self._context = self._build_context(guard._build_session_row(self.id, self.labels))
        self._history: RunHistory = outer_run._history if outer_run else self._create_history(self._context.session.key)

    def trust(self, *values: object) -> None:
        """Trust `values`, such as the user's request, as a source of destinations for tools that are sinks.

        Each is text, or a collection or object that contains text. Only salted digests of it are stored.
        """
        try:
            self._history.add_terms(extract_terms(values))
        except RecursionError:
            raise ConfigError("values must not be cyclic or nested more than 32 levels deep") from None

    def dispatch(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> ToolResult:
        """Call the guard's tool `name` with `arguments`, a mapping or JSON text, and return what happened.

        The tool's own exceptions propagate, and so does `BudgetExceeded`, to end the loop. An async tool is run to
        completion; inside an event loop, use `adispatch`.
        """
        if (tool := self._guard.tools.get(name)) and _is_async_tool(tool):
            if is_on_event_loop():
                raise ConfigError(f"the tool {name!r} is async", fix="Use `await run.adispatch(...)`.")
            return asyncio.run(self.adispatch(name, arguments))
        if isinstance(bound_call := self._bind_call(name, arguments), str):
            return ToolResult("invalid", bound_call)
        with self.inside(), _RefusalCollector() as collector:
            output = bound_call()
            collector.output = list(output) if inspect.isgenerator(output) else output
        return collector.build_result()

    async def adispatch(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> ToolResult:
        """Call the tool `name` with `arguments` like `dispatch`, from async code; a sync tool runs in a thread."""
        if not ((tool := self._guard.tools.get(name)) and _is_async_tool(tool)):
            return await asyncio.to_thread(self.dispatch, name, arguments)
        if isinstance(bound_call := self._bind_call(name, arguments), str):
            return ToolResult("invalid", bound_call)
        with self.inside(), _RefusalCollector() as collector:
            output = bound_call()
            collector.output = [item async for item in output] if inspect.isasyncgen(output) else await output
        return collector.build_result()

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Any:
        """Call the guard's tool `name` with `arguments`, a mapping or JSON text as models send it.

        A refusal, an unknown name or invalid arguments are returned as text for the model. An exceeded budget raises
        `BudgetExceeded`, to end the loop. An async tool is run to completion or, inside an event loop, must be awaited.
        """
        if (tool := self._guard.tools.get(name)) and _is_async_tool(tool) and is_on_event_loop():
            return self.acall(name, arguments)
        return self.dispatch(name, arguments).output

    async def acall(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Any:
        """Call the tool `name` like `call`, from async code; a sync tool runs in a thread."""
        return (await self.adispatch(name, arguments)).output

    @property
    def spent(self) -> Decimal:
        """The spend of this run in USD, including the runs that it is nested with."""
        return Decimal(self._get_spent_amount(_RUN_USD_BUDGET))

    @property
    def spent_tokens(self) -> int:
        """The number of tokens used, excluding cache reads, as a budget counts them."""
        return int(self._get_spent_amount(_RUN_TOKEN_BUDGET))

    @property
    def remaining(self) -> Decimal | None:
        """The amount in USD left before a blocking budget stops this run, or `None` if no USD budget applies."""
        remaining_amount = self._get_remaining_amount("usd")
        return None if remaining_amount is None else Decimal(remaining_amount)

    @property
    def remaining_tokens(self) -> int | None:
        """The tokens left before a blocking budget stops this run, or `None` if no token budget applies."""
        remaining_amount = self._get_remaining_amount("tokens")
        return None if remaining_amount is None else int(remaining_amount)

    def budgets(self) -> list[BudgetStatus]:
        """Return the status of every budget that applies to this run."""
        return self._get_statuses()

    @contextlib.contextmanager
    def inside(self) -> Iterator[Run]:
        """Make this the current run for a `with` block, which a worker thread must do explicitly."""
        outer_runs = open_runs.get()
        token = open_runs.set((*outer_runs, self))
        try:
            with contextlib.ExitStack() as stack:
                for trace in self._traces if self not in outer_runs else ():
                    stack.enter_context(trace.activate())
                yield self
        finally:
            try:
                open_runs.reset(token)
            except ValueError:  # exited in a different context than it was entered in, as in a generator
                open_runs.set(tuple(run for run in open_runs.get() if run is not self))

    def __enter__(self) -> Run:
        self._start()
        (activation := self.inside()).__enter__()
        self._activations.append(activation)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._activations.pop().__exit__(None, None, None)
        self._finish(error)

    async def __aenter__(self) -> Run:
        await self._guard._preload_ledger()
        return self.__enter__()

    async def __aexit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        self._activations.pop().__exit__(None, None, None)
        await run_in_thread(self._finish, error)

    def __call__[F: Callable[..., Any]](self, function: F) -> F:
        """Decorate `function` so that each call has its own run.

        A label that a budget, limit or rule needs is taken from the function's argument of the same name.
        """
        guard, labels, bind_arguments = self._guard, self._explicit_labels, create_argument_binder(function)

        def create_scope(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _RunScope:
            return _RunScope(guard, labels, bind_arguments(args, kwargs))

        return cast(F, wrap_function(function, create_scope))

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self._guard.name!r}, labels {sorted(self.labels)}>"

    def _initialize(self, guard: Guard, run_id: str, outer_run: Run | None) -> None:
        self.id: str = run_id
        self._guard = guard
        self._root_id: str = run_id.partition("/")[0]
        self._outer_run = outer_run
        self._activations: list[contextlib.AbstractContextManager[object]] = []
        self._traces: list[observers.RunTrace] = []
        self._entry_count = 0
        self._entry_lock = threading.Lock()
        self._started_at_ms = 0

    def _create_history(self, run_key: str) -> RunHistory:
        guard = self._guard

        def store_chunk(chunk: str) -> None:
            row = RunRecordRow(f"{run_key}:{generate_key()}", run_key, clock.now_ms(), TRUST_KIND, chunk)
            guard._get_enforcer().record_batch(Batch(run_records=[row]), can_defer=True)

        return RunHistory(run_key, store_chunk)

    def _build_context(self, session: SessionRow) -> CallContext:
        return CallContext(session, is_library=True, run_key=f"{session.agent}:{self._root_id}")

    def _start(self, is_resumed: bool = False) -> None:
        """Notify the observers that the run has started, unless it is already open."""
        session = self._context.session
        with self._entry_lock:
            self._entry_count += 1
            if self._entry_count > 1:
                return
        self._started_at_ms = clock.now_ms()
        self._traces = observers.publish_run_start(
            self._guard._get_enforcer(), session, self._started_at_ms, is_resumed
        )

    def _finish(self, error: BaseException | None) -> None:
        """Record how the run ended, given the `error` that it raised, unless it is still open elsewhere."""
        with self._entry_lock:
            self._entry_count -= 1
            if self._entry_count:
                return
        enforcer, status = self._guard._get_enforcer(), _get_run_status(error)
        session = self._context.session._replace(exit_code=_EXIT_CODES[status])
        note_type = events.Failure if status == "failed" else events.Interruption
        ended_at = clock.from_ms(clock.now_ms() + 1)  # sorts after a step in the same millisecond
        notes = (
            [note_type(session="", at=ended_at, key=generate_key(), text=events.Body(format_error(error)))]
            if error and status != "completed"
            else []
        )
        enforcer.record_batch(enforcer.build_batch(self._context._replace(session=session), notes), can_defer=True)
        if not (self._outer_run and self._outer_run._entry_count):
            enforcer.flush()
        traces, self._traces = self._traces, []
        observers.publish_run_end(enforcer, session, self._started_at_ms, status, error, traces)

    def _get_statuses(self) -> list[BudgetStatus]:
        enforcer = self._guard._get_enforcer()
        balances = enforcer.budget_service.get_balances(enforcer.budgets, self._context, include_holds=True)
        return [balance.to_status() for balance in balances]

    def _get_spent_amount(self, budget: Budget) -> Decimal | int:
        enforcer = self._guard._get_enforcer()
        with enforcer.budget_service.open_reader(timeout_seconds=enforcer.timeout_seconds) as reader:
            return reader.read_balance(budget, self._context, include_holds=False).to_status().spent

    def _get_remaining_amount(self, unit: str) -> Decimal | int | None:
        blocking_statuses = (status for status in self._get_statuses() if status.budget.action == "block")
        return min((status.remaining for status in blocking_statuses if status.budget.unit == unit), default=None)

    def _bind_call(self, name: str, arguments: Mapping[str, Any] | str | None) -> Callable[[], Any] | str:
        """Return the tool `name` bound to `arguments`, or an error message for the model if either is invalid."""
        if (tool := self._guard.tools.get(name)) is None:
            error_message = f"There is no tool named {name!r}. {suggest_choice(name, self._guard.tools)}"
        else:
            signature = inspect.signature(tool)
            if next(iter(signature.parameters), None) in ("self", "cls"):
                raise TypeError(f"{name} is a method: register it on its object, with guard.tool(obj.{name})")
            try:
                keyword_arguments = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments or {}
                signature.bind(**keyword_arguments)
                return lambda: tool(**keyword_arguments)
            except (TypeError, ValueError, RecursionError) as error:
                error_message = f"Invalid arguments for {name}{signature}: {error}."
        self._guard._record_invalid_call(self._context, name, arguments, error_message)
        return error_message


def _is_async_tool(tool: Callable[..., Any]) -> bool:
    return is_async(tool) or inspect.isasyncgenfunction(tool)


def _get_run_status(error: BaseException | None) -> observers.RunStatus:
    """Return the status of a run that raised `error`. Stopping to wait for an approval is a normal end."""
    if error is None or isinstance(error, ApprovalRequired | GeneratorExit):
        return "completed"
    if isinstance(error, SystemExit):
        return "failed" if error.code else "completed"
    return "failed" if isinstance(error, Exception) else "canceled"


class _RefusalCollector:
    """A context manager that captures a tool's refusal, whether the tool raises it or returns it as `output`."""

    output: Any = None

    def __enter__(self) -> _RefusalCollector:
        self._refusals: list[Denied] = []
        self._token = returned_refusals.set(self._refusals)
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        returned_refusals.reset(self._token)
        if not isinstance(error, Blocked | ApprovalRequired):
            return False
        self._refusals.append(error)
        self.output = str(error)
        return True

    def build_result(self) -> ToolResult:
        # A generator yields its refusal. Other output shows that the tool ran, and that a call inside it was refused.
        message = self.output[0] if type(self.output) is list and len(self.output) == 1 else self.output
        if not (self._refusals and isinstance(message, str) and message == str(refusal := self._refusals[-1])):
            return ToolResult("success", self.output)
        if isinstance(refusal, ApprovalRequired):
            return ToolResult("needs_approval", self.output, refusal.rule, refusal.approval_id)
        return ToolResult("blocked", self.output, refusal.rule)


class _RunScope(BaseScope):
    def __init__(self, guard: Guard, labels: Mapping[str, str], arguments: Mapping[str, object]) -> None:
        self._guard = guard
        self._explicit_labels = labels
        self._arguments = arguments

    def begin(self) -> None:
        self._create_run(self._guard._get_label_names())

    async def abegin(self) -> None:
        await self._guard._preload_ledger()
        self._create_run(await run_in_thread(self._guard._get_label_names))

    def end(self, result: object, error: BaseException | None) -> None:
        self._run._finish(error)

    async def aend(self, result: object, error: BaseException | None) -> None:
        await run_in_thread(self._run._finish, error)

    def inside(self) -> contextlib.AbstractContextManager[object]:
        return self._run.inside()

    def _create_run(self, label_names: set[str]) -> None:
        argument_labels = {name: value for name, value in self._arguments.items() if name in label_names}
        self._run = Run(self._guard, {**argument_labels, **self._explicit_labels})
        self._run._start()
