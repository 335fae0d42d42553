"""The `Guard` class, which applies policy and budgets to an agent's tool and model calls and records them."""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any, Literal, cast, get_args, overload

import attrs

from agentobs import adapters, events, meters, pricing
from agentobs import policy as policies
from agentobs._util import clock
from agentobs._util.config import suggest_choice
from agentobs._util.projects import find_project_root
from agentobs._util.tool_kinds import Kind
from agentobs.budget import scope
from agentobs.budget.model import Budget, BudgetStatus
from agentobs.budget.scope import CallContext
from agentobs.errors import ConfigError, LedgerError, UnpricedModel
from agentobs.events import Body
from agentobs.guard import metering_context
from agentobs.guard.attempts import Approver, Attempt
from agentobs.guard.calls import Call, generate_key, generate_session_id
from agentobs.guard.declarations import ToolDeclaration
from agentobs.guard.decorators import BaseScope, create_argument_binder, is_async, wrap_function
from agentobs.guard.enforcer import DEFAULT_APPROVAL_TTL_MS, Enforcer
from agentobs.guard.executor import run_in_thread
from agentobs.guard.framework_calls import FrameworkToolCall, join_framework_call
from agentobs.guard.holds import Hold, validate_usage
from agentobs.guard.metering_context import MeteringScope, MeteringState, Reservation
from agentobs.guard.runs import Run, open_runs
from agentobs.policy import Policy
from agentobs.policy.file import get_shadow_policy
from agentobs.redaction.redactor import DEFAULT_REDACTOR, Redactor
from agentobs.redaction.settings import get_user_redactor
from agentobs.store.location import LedgerLike, Location
from agentobs.store.mapping import RowMapper, build_session_key, redact_identifier, serialize_labels
from agentobs.store.rows import SessionRow
from agentobs.usage import Usage
lazy from agentobs import approvals
lazy from agentobs.budget import tenants
lazy from agentobs.guard import clients, content, held_calls
lazy from agentobs.guard.observers import Observer
lazy from agentobs.guard.result_filters import filter_results
lazy from agentobs.guard.resumed_runs import ResumedRun
lazy from agentobs.pricing.tiers import split_region

OnRefusal = Literal["raise", "return"]

DEFAULT_APPROVAL_TTL = timedelta(milliseconds=DEFAULT_APPROVAL_TTL_MS)


class Guard:
    """Policy enforcement, budgets and recording for one agent.

    Create it once; threads and tasks can share it.

    Args:
        name: The agent's name in reports.
        policy: A `Policy` or the path of a policy file. The default is the user's policy.json, reloaded on change.
        shadow_policy: A candidate policy, or its path, whose decisions are only recorded in the audit trail. With the
            user's policy.json, the default is the user's shadow-policy.json.
        budgets: Limits on this guard's spend across all processes that use `name`. They apply in addition to the
            user's saved budgets.
        approve: Callback for each call that needs approval. Without it, such calls are queued for `agentobs approve`.
        hold_wait: Seconds that a model call waits when only other calls' holds keep it from fitting a budget.
        ledger: A directory for a separate ledger, or a PostgreSQL URL.
        redactor: Personal data and patterns to redact from all that this guard stores or sends, in addition to
            secrets and to the user's redaction.json.
        approval_ttl: How long a queued call waits for an answer, and then how long the answer is valid.
        on_event: A synchronous callback for the redacted `Record` of each run, tool call, model call and decision.
        capture_content: Whether to store the redacted prompts and replies of model calls, for a run's timeline.
        fail_open: Whether calls proceed while the ledger is unavailable. By default a blocking budget then raises
            `LedgerError`.
    """

    def __init__(
        self,
        name: str = "python",
        *,
        policy: Policy | str | os.PathLike[str] | None = None,
        shadow_policy: Policy | str | os.PathLike[str] | None = None,
        budgets: Iterable[Budget] = (),
        approve: Approver | None = None,
        hold_wait: float = 30.0,
        ledger: LedgerLike | None = None,
        redactor: Redactor = DEFAULT_REDACTOR,
        approval_ttl: timedelta = DEFAULT_APPROVAL_TTL,
        on_event: Observer | None = None,
        capture_content: bool = False,
        fail_open: bool = False,
    ) -> None:
        if not name.strip() or name.lower() in adapters.RESERVED_IDS:
            fix = "Reports would merge it with that agent."
            raise ConfigError(f"name must not be blank or a built-in agent's name, got {name!r}", fix=fix)
        if not isinstance(redactor, Redactor):
            raise ConfigError(f"redactor must be a Redactor, got {type(redactor).__name__}")
        if not (
            isinstance(approval_ttl, timedelta) and timedelta(milliseconds=1) <= approval_ttl <= timedelta(days=3650)
        ):
            raise ConfigError(f"approval_ttl must be a positive timedelta of at most 3650 days, got {approval_ttl!r}")
        if on_event is not None and (not callable(on_event) or is_async(on_event)):
            raise ConfigError(f"on_event must be a synchronous callable, got {type(on_event).__name__}")
        self.name = name
        self._approval_ttl_ms = approval_ttl // timedelta(milliseconds=1)
        self._on_event = on_event
        self._capture_content = capture_content
        self._fail_open = fail_open
        self._preloaded_location: Location | None = None
        self._redactor = redactor
        self.tools: dict[str, Callable[..., Any]] = {}
        self._agent_name = redact_identifier(name)
        self._policy, self._shadow_policy = _load_policy(policy), _load_policy(shadow_policy)
        self._budgets = tuple(attrs.evolve(budget, agent=budget.agent or self._agent_name) for budget in budgets)
        self._approver = approve
        self._hold_timeout_seconds = hold_wait
        self._location = None if ledger is None else Location.from_value(ledger)
        self._get_cached_enforcer = functools.lru_cache(maxsize=1)(self._create_enforcer)
        self._get_default_context = functools.lru_cache(maxsize=16)(self._create_default_context)

    @property
    def ledger(self) -> Location:
        """This guard's ledger, for the `ledger=` parameter of `reports`, `approvals`, `budget` and other modules."""
        return self._location or Location.get_default()

    @overload
    def tool[F: Callable[..., Any]](self, function: F, /) -> F: ...
    @overload
    def tool[F: Callable[..., Any]](
        self,
        /,
        *,
        name: str | None = None,
        kind: Kind | None = None,
        argument: str | None = None,
        on_refusal: OnRefusal = "raise",
        redact_result: bool | Redactor = False,
        trusted: bool | Iterable[str] = False,
        sink: bool | Iterable[str] = False,
    ) -> Callable[[F], F]: ...
    def tool[F: Callable[..., Any]](
        self,
        function: F | None = None,
        /,
        *,
        name: str | None = None,
        kind: Kind | None = None,
        argument: str | None = None,
        on_refusal: OnRefusal = "raise",
        redact_result: bool | Redactor = False,
        trusted: bool | Iterable[str] = False,
        sink: bool | Iterable[str] = False,
    ) -> F | Callable[[F], F]:
        """Decorate `function` so that each call is evaluated and recorded.

        A refused call does not run.

        Args:
            function: The tool: a function, coroutine function, generator function or async generator function.
            name: The tool's name. The default is the function's name.
            kind: What the tool does, if that cannot be inferred from its name.
            argument: The parameter that holds the tool's command or path, if that cannot be inferred from its name.
            on_refusal: `"raise"` raises `Denied`. `"return"` returns the reason as the tool's result, for the model
                to read; an exceeded budget still raises.
            redact_result: If true, the caller, and so the model, receives a copy of the result that this guard's
                redactor has redacted. A `Redactor` is applied in addition to the guard's.
            trusted: The fields of the result that no outsider writes, or `True` for the whole result.
            sink: The arguments that say where data, money or access goes. A call needs approval unless each of their
                values, and each URL in its other arguments, is trusted. `True` marks an irreversible call without a
                destination, which needs approval once the run has seen an untrusted result.

        Raises:
            ConfigError: `argument`, `sink` or the policy names a parameter that `function` does not have.
        """
        flow = policies.ToolFlow(trusted=trusted, sink=sink) if trusted or sink else None
        if kind is not None:
            _validate_choice("kind", kind, get_args(Kind))
        _validate_choice("on_refusal", on_refusal, get_args(OnRefusal))
        if not isinstance(redact_result, bool | Redactor):
            raise ConfigError(f"redact_result must be a bool or a Redactor, got {type(redact_result).__name__}")

        def decorate_tool(function: Any) -> Any:
            if isinstance(function, staticmethod | classmethod):
                return type(function)(decorate_tool(function.__func__))
            tool_name = name or getattr(getattr(function, "func", function), "__name__", type(function).__name__)
            if getattr(function, "_agentobs_guard", None) is self:  # a bound method of a guarded function
                self.tools[tool_name] = function
                return function
            bind_arguments = create_argument_binder(function, required_name=argument)
            declaration = ToolDeclaration.from_function(tool_name, function, kind, argument, flow)
            for fixed_policy in filter(None, (self._policy, self._shadow_policy)):
                declaration.validate_policy(fixed_policy)

            def create_scope(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Attempt:
                arguments, returns_refusal = bind_arguments(args, kwargs), on_refusal == "return"
                return join_framework_call(self._create_attempt(declaration, arguments, returns_refusal))

            def create_result_filter(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[Any], Any]:
                redactor = self._redactor | get_user_redactor()
                redactor = redactor if isinstance(redact_result, bool) else redactor | redact_result
                return functools.partial(redactor.redact_result, tool=tool_name, input=bind_arguments(args, kwargs))

            tool_function = filter_results(function, create_result_filter) if redact_result else function
            self.tools[tool_name] = guarded_tool = wrap_function(tool_function, create_scope)
            guarded_tool._agentobs_guard, guarded_tool._agentobs_declaration = self, declaration
            return guarded_tool

        return cast(F, decorate_tool(function)) if function is not None else decorate_tool

    def attempt(self, tool: str, input: object, *, kind: Kind | None = None, argument: str | None = None) -> Attempt:
        """Guard one call of `tool` that you dispatch yourself: `with guard.attempt(name, arguments) as call:`.

        `input` holds the call's arguments. `kind` and `argument` are as in `Guard.tool`.
        """
        return self._create_attempt(ToolDeclaration(tool, kind, argument), input, False)

    @overload
    def run[F: Callable[..., Any]](self, function: F, /) -> F: ...
    @overload
    def run(self, /, **labels: object) -> Run: ...
    def run[F: Callable[..., Any]](self, function: F | None = None, /, **labels: object) -> F | Run:
        """Create a run for one task, with `labels` such as `customer="acme"`.

        Use it with `with` or `async with`, or as a decorator on the agent's loop.
        """
        if function is not None and not callable(function):
            raise TypeError("labels must be keyword arguments, as in guard.run(customer=...)")
        return Run(self, labels) if function is None else Run(self, labels)(function)

    def resume(self, run_id: str, /, **labels: object) -> Run:
        """Continue the run `run_id` in any process, with its labels, spend and state. Use it like `run`.

        Pass `labels`, such as `customer="acme"`, to require that the run has them.

        Raises:
            RunNotFound: If this guard has no such run. On an event loop, it is raised when the run is first used.
        """
        return ResumedRun(self, run_id, labels)

    def current_run(self) -> Run | None:
        """Return this guard's innermost open run, or `None`."""
        for run in reversed(open_runs.get()):
            if run._guard is self:
                return run
        return None

    def wrap[Client](self, client: Client) -> Client:
        """Guard an Anthropic, OpenAI, Google GenAI or Bedrock `client`, so that each model call is held and settled."""
        return clients.wrap_client(self, client)

    def instrument(self) -> None:
        """Hold and settle the model calls of every supported client in this process, until `uninstrument`.

        This covers clients that already exist and those inside frameworks, and LiteLLM. A wrapped client and a
        framework integration keep their own guard, and a call inside `reserve` is left to that hold.

        Raises:
            ConfigError: If another guard instruments this process.
        """
        clients.instrument_process(self)

    def uninstrument(self) -> None:
        """Undo `instrument`. Calls in flight are still settled."""
        clients.uninstrument_process(self)

    def model[F: Callable[..., Any]](self, function: F, /) -> F:
        """Decorate a `function` that makes one model call and returns the response.

        The call is refused once a blocking budget is exceeded, and the response's usage is recorded. The call that
        crosses a limit is still made; `reserve` and `wrap` hold a call's cost first, so they never cross it.
        A model-specific budget matches the function's `model` argument, or else the model of its last response.
        """
        bind_arguments = create_argument_binder(function)
        last_model: list[str | None] = [None]

        def create_scope(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _ModelCallScope:
            return _ModelCallScope(self, bind_arguments(args, kwargs), last_model)

        return cast(F, wrap_function(function, create_scope))

    def record(self, model: str, usage: Usage, *, tier: str = "standard") -> None:
        """Record the `usage` of a completed call to `model`, priced at `tier`.

        Crossing a limit does not raise here; the next call is refused.
        """
        metered = meters.Metered(model, validate_usage(usage), _validate_tier(tier))
        # A tool may record its own call, which the integration that runs the tool has already metered.
        if not ((metering_state := metering_context.get_state()) and metering_state.consume_charge(usage)):
            self._record_request(metered)

    async def arecord(self, model: str, usage: Usage, *, tier: str = "standard") -> None:
        """Record the `usage` of a call to `model` like `record`, without blocking the event loop."""
        await run_in_thread(lambda: self.record(model, usage, tier=tier))

    def reserve(self, model: str, usage: Usage, *, tier: str = "standard", min_output: int | None = None) -> Hold:
        """Hold a model call's maximum usage against the budgets until it is settled.

        Use it as `with guard.reserve(...) as hold:`.

        Args:
            model: The model ID.
            usage: The maximum that the call can use.
            tier: The price tier.
            min_output: If given, an output that does not fit is lowered, but not below this many tokens. Send
                `hold.usage.output` as the call's `max_tokens`.
        """
        return Reservation(
            self._get_enforcer(),
            self._get_context(),
            model,
            validate_usage(usage),
            _validate_tier(tier),
            min_output,
            self._hold_timeout_seconds,
        )

    def check(self) -> None:
        """Raise `BudgetExceeded` if a blocking budget is exceeded."""
        self._enforce_budgets(None)

    async def acheck(self) -> None:
        """Check the budgets like `check`, without blocking the event loop."""
        await run_in_thread(self.check)

    def budgets(self) -> list[BudgetStatus]:
        """Return the status of each budget passed to this guard, for each label value and recent run.

        A tenant's override is listed in place of the budget that it replaces.
        """
        service = self._get_enforcer().budget_service
        with contextlib.suppress(LedgerError):
            service.charge_abandoned_holds(timeout_seconds=0.1)
        overrides = tenants.list_overrides(ledger=self.ledger)
        with service.open_reader() as reader:
            own_overrides = [override for override in overrides if override.agent in (None, self._agent_name)]
            return [
                balance.to_status() for balance in reader.list_balances(dict.fromkeys(self._budgets), own_overrides)
            ]

    def set_budget(self, budget: Budget, /, **labels: object) -> None:
        """Give one tenant, such as `customer="acme"`, its own `budget`, in every process within a second.

        It replaces the default with the same period, unit and model that is `per` that label or is for each run. Spend
        so far still counts.
        """
        own_budget = attrs.evolve(budget, agent=budget.agent or self._agent_name)
        tenants.set_override(own_budget, labels, ledger=self.ledger)

    def reset_budget(self, /, **labels: object) -> None:
        """Return the tenant with `labels` to the default budgets, undoing `set_budget`."""
        tenants.remove_overrides(labels, agent=self._agent_name, ledger=self.ledger)

    def suspend(self, /, **labels: object) -> None:
        """Refuse the model calls and tool calls of runs with `labels`, in every process within a second.

        They raise `BudgetExceeded` with the rule `suspended`.
        """
        tenants.suspend(labels, agent=self._agent_name, ledger=self.ledger)

    def unsuspend(self, /, **labels: object) -> None:
        """End the suspension of `labels`, if there is one."""
        tenants.unsuspend(labels, agent=self._agent_name, ledger=self.ledger)

    def flush(self) -> None:
        """Store all of this process's records in the ledger now. Leaving a run does so for PostgreSQL.

        This blocks, so async code must use `run_in_thread`.

        Raises:
            LedgerError: If the ledger is unavailable. The records stay buffered.
        """
        enforcer = self._get_enforcer()
        enforcer.flush()
        enforcer.ledger.write_buffer.replay_pending(enforcer.timeout_seconds)

    def close(self) -> None:
        """Flush buffered writes and close the ledger's files, for example before deleting them."""
        self._get_enforcer().budget_service.close()

    # Extension methods, for integrations with agent frameworks.

    def intercept_tool_call(
        self,
        name: str,
        arguments: object,
        *,
        cwd: str | None = None,
        transcript_agent: str | None = None,
        transcript_key: str | None = None,
        call_id: str | None = None,
    ) -> FrameworkToolCall:
        """Create a guarded call of the tool `name` that a framework is about to dispatch.

        Nothing is evaluated until the result's `run`, `arun`, `begin` or `abegin` is called. If the tool is also
        decorated with `Guard.tool`, the call is approved and recorded only once.

        Args:
            name: The tool's name, as the model sees it.
            arguments: The call's arguments, usually a mapping.
            cwd: The tool's working directory. The default is that of this process.
            transcript_agent: The adapter name of an agent whose transcript also contains this call.
            transcript_key: The call's event key in that transcript, so that importing it adds no duplicate.
            call_id: The framework's ID for the call, if it pauses for approval. An answer then applies only to that ID.
        """
        declaration = self._get_declaration(name)
        attempt = self._create_attempt(declaration, declaration.apply_defaults(arguments), False)
        call = attempt._call
        call.key, call.cwd = transcript_key or call.key, cwd or call.cwd
        call.framework_id, call.is_intercepted = call_id, True
        if transcript_agent:
            call.source = transcript_agent
            call.context = call.context._replace(session=_backdate_session(call.context.session))
        return FrameworkToolCall(attempt._enforcer, call, attempt._labels, self._approver)

    def record_tool_rejection(self, call_id: str) -> None:
        """Deny the queued call `call_id` of the current run, after a person rejected it through the framework.

        This blocks, so async code must use `run_in_thread`.
        """
        enforcer = self._get_enforcer()
        fingerprint_prefix = held_calls.compute_fingerprint_prefix(self._get_context().session, call_id)
        for approval_id in approvals.find_pending_ids(enforcer.ledger, fingerprint_prefix) if call_id else ():
            with contextlib.suppress(ConfigError):  # it has expired, or was answered in the meantime
                approvals.deny(approval_id, overrule=False, ledger=enforcer.location)

    def record_content(self, request: object, response: object, *, started_at_ms: int | None = None) -> None:
        """Store a model call's redacted prompt and reply in the current run, if this guard has `capture_content`.

        Args:
            request: The prompt, a list of messages or a request body.
            response: The reply, a response or a list of stream events.
            started_at_ms: When the call was sent, in milliseconds since the Unix epoch. By default, now.
        """
        if self._capture_content:
            content.record_exchange(self._get_enforcer(), self._get_context(), request, response, started_at_ms)

    def open_metering_scope(self, *, is_active: Callable[[], bool] = lambda: True) -> MeteringScope:
        """Open a scope in which every supported client's model calls are held and settled, as under `instrument`.

        Open it in the task that sends the request, or in a parent of that task. Concurrent calls need separate scopes.
        If no `with` block can close the scope, pass an `is_active` that returns false once it must stop metering.
        """
        clients.intercept_transports()
        return MeteringScope(MeteringState(self, is_active))

    def check_model_call(self, model: str | None = None) -> None:
        """Check the budgets before a framework calls `model`, which may be omitted if it is unknown.

        This starts a new call in the current metering scope. It blocks, so async code must use `run_in_thread`.

        Raises:
            BudgetExceeded: If a blocking budget is exceeded.
            UnpricedModel: If a blocking USD budget applies and `model` has no price.
        """
        metering_context.set_metered(False)
        self._enforce_budgets(model or None)
        is_unpriced = model and pricing.price(model, Usage()) is None
        if model and is_unpriced and any(budget.unit == "usd" for budget in self.get_blocking_budgets(model)):
            raise UnpricedModel(model)

    def record_model_call(self, metered: meters.Metered) -> bool:
        """Record the `metered` usage of a framework's model call, unless its HTTP request was metered in this scope.

        Return whether it was recorded here. This blocks, so async code must use `run_in_thread`.

        Raises:
            ConfigError: If `metered` has no tokens and a blocking budget applies, which could not limit such calls.
        """
        if metering_context.is_call_metered():
            return False
        self._record_request(metered, "exact" if metered.usage.total else "unrecorded")
        if not metered.usage.total and self.get_blocking_budgets(metered.model):
            fix = "Enable the model's usage reporting, or use guard.wrap() on its client."
            raise ConfigError(f"{metered.model or 'the model'} reported no usage, so a budget cannot limit it", fix=fix)
        return True

    def record_transcript_requests(self, agent: str, requests: Iterable[events.Request]) -> None:
        """Record `requests`, read from a transcript by the adapter named `agent`, as spend of the current run.

        They keep their keys, so recording them again or importing the transcript adds no duplicates. This blocks, so
        async code must use `run_in_thread`.
        """
        session = _backdate_session(self._get_context().session)
        row_mapper = RowMapper(agent, clock.now_ms(), session, self._get_enforcer().redactor)
        row_mapper.add_events(*requests)
        if (batch := row_mapper.build_batch()).requests:
            self._get_enforcer().record_batch(batch)

    def get_blocking_budgets(self, model: str | None = None) -> list[Budget]:
        """Return the blocking budgets, including saved ones, that apply to a call to `model` in the current context.

        This blocks, so async code must use `run_in_thread`.
        """
        enforcer, context = self._get_enforcer(), self._get_model_context(model)
        budgets = enforcer.budget_service.get_budgets(self._budgets, context, enforcer.get_hold_timeout_seconds())
        return [budget for budget in budgets if budget.action == "block"]

    def __repr__(self) -> str:
        return f"<Guard {self.name!r}, {len(self.tools)} tools, {len(self._budgets)} budgets>"

    def _get_declaration(self, tool: str) -> ToolDeclaration:
        return getattr(self.tools.get(tool), "_agentobs_declaration", None) or ToolDeclaration(tool)

    def _is_result_trusted(self, tool: str) -> bool:
        flows = self._get_declaration(tool).flow, self._get_enforcer().get_policy().index.get_flow(tool)
        return any(flow and flow.trusted is True for flow in flows)

    def _create_attempt(self, tool: ToolDeclaration, input: object, returns_refusal: bool) -> Attempt:
        run, cwd = self.current_run(), _get_cwd()
        context = run._context if run else self._get_default_context(os.getpid(), cwd)
        call = Call(context, generate_key(), tool.name, input, cwd, "", tool.kind, tool.argument, flow=tool.flow)
        if run:
            call.labels, call.history = run.labels, run._history
        if self._policy is None:
            call.declaration = tool
        # A `guarded` tool inside another guard's run uses that guard's budgets and ledger, but the user's policy.
        if (owner_guard := run._guard if run else self) is not self:
            call.policy = policies.current
        return Attempt(owner_guard._get_enforcer(), call, run.labels if run else {}, self._approver, returns_refusal)

    def _record_request(self, metered: meters.Metered, quality: events.Quality = "exact") -> None:
        enforcer, context = self._get_enforcer(), self._get_model_context(metered.model)
        request = metered.to_event(generate_key(), quality)
        enforcer.record_batch(enforcer.build_batch(context, [request]))
        with contextlib.suppress(LedgerError):
            enforcer.check_budgets(context)

    def _enforce_budgets(self, model: str | None) -> None:
        self._get_enforcer().enforce_budgets(self._get_model_context(model))

    def _get_model_context(self, model: str | None) -> CallContext:
        return self._get_context()._replace(model=model)

    def _get_enforcer(self) -> Enforcer:
        return self._get_cached_enforcer(self._location or Location.get_default())

    def _create_enforcer(self, location: Location) -> Enforcer:
        fixed_policy, shadow_policy = self._policy, self._shadow_policy
        get_policy = policies.current if fixed_policy is None else lambda: fixed_policy
        return Enforcer(
            location,
            get_policy,
            self._budgets,
            redactor=self._redactor,
            approval_ttl_ms=self._approval_ttl_ms,
            on_event=self._on_event,
            capture_content=self._capture_content,
            get_shadow_policy=(lambda: shadow_policy) if fixed_policy or shadow_policy else get_shadow_policy,
            fail_open=self._fail_open,
        )

    def _get_context(self) -> CallContext:
        return run._context if (run := self.current_run()) else self._get_default_context(os.getpid(), _get_cwd())

    def _create_default_context(self, pid: int, cwd: str | None) -> CallContext:
        """Create the context for calls outside any run, which share one session per `pid` and `cwd`."""
        return CallContext(self._build_session_row(generate_session_id(), {}), is_library=True)

    def _build_session_row(self, session_id: str, labels: Mapping[str, str]) -> SessionRow:
        cwd = (directory := _get_cwd()) and redact_identifier(directory)
        return SessionRow(
            build_session_key(self._agent_name, session_id),
            self._agent_name,
            placed_at=clock.now_ms(),
            cwd=cwd,
            project=cwd and find_project_root(cwd),
            labels=serialize_labels(labels),
        )

    def _get_label_names(self) -> set[str]:
        """Return the names of the labels that budgets, limits and rules depend on."""
        enforcer = self._get_enforcer()
        stored_names = enforcer.budget_service.get_label_names(enforcer.get_hold_timeout_seconds())
        label_names = scope.list_label_names(self._budgets) | stored_names
        with contextlib.suppress(ConfigError):  # A tool call reports an invalid policy.
            label_names |= enforcer.get_policy().label_names
        return label_names

    async def _preload_ledger(self) -> None:
        """Open the ledger in a worker thread, so that a later sync call does not block the event loop to do so."""

        def open_ledger() -> None:
            with contextlib.suppress(LedgerError):
                enforcer = self._get_enforcer()
                pricing.builtin_table()
                enforcer.budget_service.ledger.ensure_schema(enforcer.timeout_seconds)
                self._preloaded_location = enforcer.location

        if self._preloaded_location != self.ledger:
            await run_in_thread(open_ledger)

    def _record_invalid_call(self, context: CallContext, tool: str, input: object, error_message: str) -> None:
        enforcer, key = self._get_enforcer(), generate_key()
        call_event = events.ToolCall(session="", at=None, key=key, name=tool, input=Body(input))
        result_event = events.ToolResult(
            session="", at=None, key=key, status="error", output=Body(error_message), duration_ms=0
        )
        enforcer.record_batch(enforcer.build_batch(context, [call_event, result_event]))


class _ModelCallScope(BaseScope):
    def __init__(self, guard: Guard, arguments: Mapping[str, object], last_model: list[str | None]) -> None:
        self._guard = guard
        self._arguments, self._started_at_ms, requested_model = arguments, clock.now_ms(), arguments.get("model")
        self._model = requested_model if isinstance(requested_model, str) else last_model[0]
        self._requested_model = requested_model if isinstance(requested_model, str) else ""
        self._last_model = last_model
        self._metering = MeteringState()

    def inside(self) -> contextlib.AbstractContextManager[object]:
        return MeteringScope(self._metering)

    def begin(self) -> None:
        self._guard._enforce_budgets(self._model)

    def end(self, result: object, error: BaseException | None) -> None:
        if error is None and not self._metering.is_metered:
            if isinstance(result, Iterator):  # reading the usage would exhaust the iterator
                raise ConfigError("guard.model cannot meter a stream", fix="Use guard.wrap() on the client.")
            for index, metered_request in enumerate(meters.read(result, self._requested_model)):
                if not index:  # later entries are side requests
                    self._last_model[0] = metered_request.model
                self._guard._record_request(metered_request, "exact" if metered_request.complete else "floor")
            self._guard.record_content(self._arguments, result, started_at_ms=self._started_at_ms)
            metering_context.set_metered(True)

    async def abegin(self) -> None:
        await run_in_thread(self.begin)

    async def aend(self, result: object, error: BaseException | None) -> None:
        await run_in_thread(self.end, result, error)


def _load_policy(policy: Policy | str | os.PathLike[str] | None) -> Policy | None:
    return policy if policy is None or isinstance(policy, Policy) else policies.load(policy)


class _DefaultGuard(Guard):
    def current_run(self) -> Run | None:
        """Return the innermost open run of any guard, because no run can be opened on the default guard."""
        return runs[-1] if (runs := open_runs.get()) else None


guarded = _DefaultGuard().tool
"""The `Guard.tool` decorator of a default guard, which applies the user's policy and saved budgets."""


def _backdate_session(session: SessionRow) -> SessionRow:
    """Return `session` backdated so that it owns the rows it shares with a transcript's session.

    Of two sessions that contain the same request, the older one owns it, and the guard's budgets must count it.
    """
    return session._replace(opened_at=1)


def _validate_choice(parameter_name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ConfigError(f"invalid {parameter_name} {value!r}", fix=suggest_choice(str(value), choices))


def _validate_tier(tier: str) -> str:
    _validate_choice("tier", split_region(str(tier))[0], pricing.TIERS)
    return tier


def _get_cwd() -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None
