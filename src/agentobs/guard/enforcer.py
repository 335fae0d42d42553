"""Enforcement of budgets, policy and approvals, with the audit trail, for both the library and the hooks."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NoReturn
lazy import logging

import msgspec

from agentobs import policy, pricing
from agentobs._util import clock, paths
from agentobs._util.tool_kinds import get_tool_kind
from agentobs.budget import scope, snapshot
from agentobs.budget.scope import CallContext
from agentobs.errors import AgentobsError, ApprovalRequired, Blocked, BudgetExceeded, ConfigError, Denied, LedgerError
from agentobs.events import Event
from agentobs.guard import rule_checks
from agentobs.guard.calls import Call, generate_key
from agentobs.guard.failure_counter import FailureCounter
from agentobs.policy import Decision, Policy
from agentobs.redaction.redactor import DEFAULT_REDACTOR, Redactor
from agentobs.redaction.settings import get_user_redactor_or_fallback
from agentobs.store.location import Location
from agentobs.store.mapping import RowMapper, redact_identifier
from agentobs.store.rows import SHADOW_PREFIX, Batch, DecisionRow, SessionRow
lazy from agentobs import approvals
lazy from agentobs.alerts.publisher import AlertPublisher
lazy from agentobs.budget.balances import BudgetBalance
lazy from agentobs.budget.model import Budget, BudgetStatus, Suspension
lazy from agentobs.budget.service import BudgetService, get_budget_service
lazy from agentobs.guard import held_calls, limiter, observers
lazy from agentobs.store.approvals import ApprovalRow
lazy from agentobs.store.ledger import Ledger, open_ledger  # imports SQLAlchemy, which many hooks do not need

LOOP_BREAKER_RULE = "loop-breaker"
APPROVED_REASON = "The user approved this call."
EVENT_LOOP_TIMEOUT_SECONDS = 0.002  # the wait for a locked ledger on an event loop's thread
EVENT_LOOP_SERVER_TIMEOUT_SECONDS = 1.0  # the wait for PostgreSQL's reply on that thread
_OUTAGE_WARNING_INTERVAL_SECONDS = 60

DEFAULT_APPROVAL_TTL_MS = 7 * 24 * clock.HOUR_MS

global_observers: dict[str, observers.Observer] = {}
"""Callbacks, by name, for the records of every enforcer; see `observers.add_observer`."""


class Verdict(msgspec.Struct, frozen=True):
    """The result of evaluating a call.

    `budget` is set when a budget refused the call, and `approval` when the call was queued or has been answered.
    `is_new_request` means that this evaluation queued it.
    """

    decision: Decision
    budget: BudgetStatus | None = None
    approval: approvals.Approval | None = None
    is_new_request: bool = False

    @property
    def approval_id(self) -> str | None:
        """The ID of `approval`, if there is one."""
        return self.approval.id if self.approval else None

    @property
    def message(self) -> str:
        """The refusal message for the model, which never includes the command that approves a call."""
        decision = self.decision
        if self.budget:
            return f"Stopped by agentobs ({decision.rule}). {decision.reason} Stop work and tell the user."
        if decision.action == "needs_approval":
            request_clause = f" as request {self.approval_id}" if self.approval_id else ""
            instruction = "Tell the user, and try the same call again only once they have approved it."
            return (
                f"Held for approval by agentobs{request_clause} (rule {decision.rule}). {decision.reason} {instruction}"
            )
        return f"Blocked by agentobs (rule {decision.rule}). {decision.reason}"

    def to_exception(self) -> Denied:
        """Return the subclass of `Denied` that represents this refusal."""
        rule, reason = self.decision.rule or "", self.decision.reason
        if self.budget:
            return BudgetExceeded(self.message, rule=rule, reason=reason, status=self.budget)
        if self.decision.action == "needs_approval":
            return ApprovalRequired(self.message, rule=rule, reason=reason, approval_id=self.approval_id)
        return Blocked(self.message, rule=rule, reason=reason)


def build_budget_verdict(status: BudgetStatus, reason: str = "") -> Verdict:
    return Verdict(Decision("block", status.budget.rule, reason or str(status)), budget=status)


def _log_warning(message: str) -> None:
    logging.getLogger("agentobs").warning("%s", message)


def _log_refusal(session: SessionRow, row: DecisionRow, approval_id: str | None, redactor: Redactor) -> None:
    """Log the refusal in the audit `row` of `session`, without the call's arguments."""
    run_id, labels = (
        session.key.removeprefix(f"{session.agent}:"),
        redactor.mask_labels(scope.parse_labels(session.labels)),
    )
    fields = {"guard": session.agent, "run_id": run_id, "labels": labels, "tool": row.tool, "action": row.action}
    logging.getLogger("agentobs.refusals").warning(
        "Guard %r %s %s by rule %r (run %s, labels %r%s).",
        *(
            session.agent,
            "blocked" if row.action == "block" else "held",
            repr(row.tool) if row.tool else "a model call",
        ),
        *(row.rule, run_id, labels, f", request {approval_id}" if approval_id else ""),
        extra={"agentobs": {**fields, "rule": row.rule, "approval_id": approval_id}},
    )


class Enforcer:
    """Evaluator of calls that records its verdicts in the ledger at `location`.

    `budgets` apply in addition to the saved ones. `warn` shows a warning to the user. `timeout_seconds` bounds the wait
    for a locked ledger. `approval_ttl_ms`, `on_event`, `capture_content` and `fail_open` are as in `Guard`.
    """

    def __init__(
        self,
        location: Location,
        get_policy: Callable[[], Policy] = policy.current,
        budgets: Sequence[Budget] = (),
        get_prices: Callable[[], pricing.PriceTable] = lambda: pricing.table(),  # defers the import of pricing
        failure_counter: FailureCounter | None = None,
        warn: Callable[[str], None] = _log_warning,
        timeout_seconds: float = 3.0,
        redactor: Redactor = DEFAULT_REDACTOR,
        approval_ttl_ms: int = DEFAULT_APPROVAL_TTL_MS,
        on_event: observers.Observer | None = None,
        capture_content: bool = False,
        get_shadow_policy: Callable[[], Policy | None] = lambda: None,
        fail_open: bool = False,
    ) -> None:
        self.get_shadow_policy = get_shadow_policy
        self.fail_open = fail_open
        self.approval_ttl_ms = approval_ttl_ms
        self.on_event = on_event
        self.capture_content = capture_content
        self.location = location
        self.get_policy = get_policy
        self.budgets = budgets
        self.get_prices = get_prices
        self.failure_counter = failure_counter or FailureCounter()
        self.warn = warn
        self.timeout_seconds = timeout_seconds
        self._own_redactor = redactor
        self._next_alert_retry_time = 0.0
        self._next_outage_warning_time = 0.0

    @property
    def redactor(self) -> Redactor:
        """The redactor for all text that is stored or sent: this enforcer's own, combined with the user's."""
        return self._own_redactor | get_user_redactor_or_fallback(self.warn)

    @property
    def has_observers(self) -> bool:
        """Whether any callback receives this enforcer's records."""
        return bool(global_observers or self.on_event)

    @functools.cached_property
    def budget_service(self) -> BudgetService:
        """The budget service of `ledger`, which is shared within the process."""
        return get_budget_service(self.location) if self.location != Location(None) else BudgetService(self.ledger)

    @functools.cached_property
    def ledger(self) -> Ledger:
        """The ledger at `location`, opened on first use."""
        return open_ledger(self.location)

    def evaluate_call(self, call: Call) -> Verdict:
        """Return the verdict for `call` without recording it.

        The order of checks is budgets, rules, data flow, loop breaker, limits, and any approval or denial by the user.
        """
        if refusal := self.check_budgets(call.context, is_tool_call=call.context.is_library):
            return refusal
        verdict = self.evaluate_policy(call)
        self._evaluate_shadow_policy(call, verdict.decision)
        if call.history and verdict.decision.action == "allow":
            call.history.add_tool(call.tool)
        return verdict

    def evaluate_policy(self, call: Call, *, is_preview: bool = False) -> Verdict:
        """Return the verdict for `call` regardless of budgets. If `is_preview`, no approval or limit is used up."""
        active_policy = (call.policy or self.get_policy)()
        if call.declaration and get_tool_kind(call.tool) == "other":  # A rule for `shell` may be for a coding agent.
            call.declaration.validate_policy(active_policy)
        decision = rule_checks.evaluate_rules(call, active_policy)
        if (
            decision.action == "allow"
            and active_policy.loop_limit
            and (failure_count := self.failure_counter.count_failures(call)) >= active_policy.loop_limit
        ):
            reason = f"This exact call has failed {failure_count} times in a row. Read its error and try another way."
            decision = Decision("needs_approval", LOOP_BREAKER_RULE, reason)
        if decision.action != "block" and active_policy.limits:
            should_take = decision.action == "allow" and not is_preview
            decision = rule_checks.merge_decisions(decision, self._apply_limits(call, active_policy, should_take))
        if decision.action != "needs_approval":
            return Verdict(decision)
        approval = None
        with self._warn_on_ledger_error():
            approval = approvals.find_decision(
                self.ledger,
                {held_calls.compute_approval_fingerprint(call), call.fingerprint},
                consume_approval=call.context.is_library and not is_preview,
                timeout_seconds=self._get_timeout_seconds(),
            )
        if approval is None:
            return Verdict(decision)
        verdict = build_approval_verdict(decision, approval.state == "approved", approval)
        return verdict if is_preview else self._admit_approved_call(call, verdict)

    def apply_answer(self, call: Call, decision: Decision, is_approved: bool) -> Verdict:
        """Return the verdict for `call`, which `decision` held, after a callback or prompt answered `is_approved`."""
        verdict = self._admit_approved_call(call, build_approval_verdict(decision, is_approved))
        if call.history and verdict.decision.action == "allow":
            call.history.add_tool(call.tool)
        return verdict

    def release_limits(self, call: Call) -> None:
        """Return to the limits what `call` took, because it never ran. It stays counted during an outage."""
        if call.taken_quotas:
            with contextlib.suppress(LedgerError):
                limiter.return_charges(self.ledger, call, self.timeout_seconds)

    def _admit_approved_call(self, call: Call, verdict: Verdict) -> Verdict:
        """Count `call` if `verdict` allows it, or block it if other calls used up a limit while it waited."""
        if verdict.decision.action != "allow" or not (active_policy := (call.policy or self.get_policy)()).limits:
            return verdict
        refusal = self._apply_limits(call, active_policy, should_take=True, is_approved=True)
        return Verdict(refusal) if refusal else verdict

    def _apply_limits(
        self, call: Call, active_policy: Policy, should_take: bool, *, is_approved: bool = False
    ) -> Decision | None:
        """Return the refusal of `call` by a limit of `active_policy`, if any; see `limiter.apply_charges`."""
        if not (charges := limiter.list_charges(call, active_policy)):
            return None
        try:
            return limiter.apply_charges(
                self.ledger,
                call,
                charges,
                should_take=should_take,
                is_approved=is_approved,
                timeout_seconds=self.timeout_seconds,
            )
        except LedgerError as error:
            if not self.fail_open:
                raise LedgerError(f"{error} The limit {charges[0].limit.name!r} cannot be enforced.") from error
            self.warn(f"{error} Limits are not enforced until it recovers, because fail_open is set.")
            return None

    def record_result(self, call: Call, result: object) -> None:
        """Add `result`, the return value or exception of `call`, to what its run has seen."""
        if not call.history:
            return
        try:
            active_policy = (call.policy or self.get_policy)()
        except ConfigError:  # The file became invalid during the call, so it declares no trust.
            active_policy = Policy()
        shadow_policy = None
        with contextlib.suppress(ConfigError):  # The evaluation reports an invalid shadow policy.
            shadow_policy = self.get_shadow_policy()
        rule_checks.record_result(call, active_policy, shadow_policy, result)

    def _evaluate_shadow_policy(self, call: Call, decision: Decision) -> None:
        """Set `call.shadow_decision`, unless both the shadow policy and the enforced `decision` allow the call."""
        try:
            if shadow_policy := self.get_shadow_policy():
                shadow_decision = rule_checks.evaluate_rules(call, shadow_policy, is_shadow=True)
                if (
                    shadow_decision.action != "block"
                    and shadow_policy.limits
                    and (charges := limiter.list_charges(call, shadow_policy, is_shadow=True))
                ):
                    should_take = shadow_decision.action == decision.action == "allow"
                    refusal = limiter.apply_charges(
                        self.ledger, call, charges, should_take=should_take, timeout_seconds=self._get_timeout_seconds()
                    )
                    shadow_decision = rule_checks.merge_decisions(shadow_decision, refusal)
                if shadow_decision.action != "allow" or decision.action != "allow":
                    call.shadow_decision = shadow_decision
        except AgentobsError as error:
            self.warn(f"The shadow policy was not evaluated. {error}")

    def has_budgets(self) -> bool:
        """Return `False` only if it is known, without opening the ledger, that no budget is set."""
        return bool(self.budgets or self.location.url or snapshot.has_budgets(self.location))

    def check_budgets(self, context: CallContext, is_tool_call: bool = False) -> Verdict | None:
        """Return a refusal if a blocking budget that applies to `context` is exceeded.

        For a library call, raise `LedgerError` if a blocking budget cannot be read.
        """
        if not (context.is_library or self.has_budgets()):
            return None
        try:
            balances = self.budget_service.get_balances(
                self.budgets,
                context,
                self.get_prices,
                is_tool_call=is_tool_call,
                timeout_seconds=self._get_timeout_seconds(),
            )
        except LedgerError as error:
            return self.check_budget_snapshot(context, error)
        if not context.is_library:
            self.budget_service.save_snapshot(balances)
        for candidate in balances:
            if candidate.has_reached(candidate.budget.warn_at):
                self.notify_thresholds(balances)
                exceeded_balances = (
                    balance
                    for balance in balances
                    if balance.budget.action == "block"
                    and balance.has_reached(1)
                    and not self._is_free(balance, context)
                )
                return next((build_budget_verdict(balance.to_status()) for balance in exceeded_balances), None)
        return None

    def _is_free(self, balance: BudgetBalance, context: CallContext) -> bool:
        """Return whether a library call in `context` is to a model that adds nothing to `balance`."""
        is_usd_call = context.is_library and balance.budget.usd is not None
        return bool(is_usd_call and context.model and self.get_prices().is_free(context.model, clock.now_ms()))

    def enforce_budgets(self, context: CallContext) -> None:
        """Audit a refusal and raise `BudgetExceeded` if a blocking budget that applies to `context` is exceeded."""
        if refusal := self.check_budgets(context):
            self.refuse_model_call(context, refusal)

    def refuse_model_call(self, context: CallContext, refusal: Verdict) -> NoReturn:
        """Record `refusal` in the audit trail of `context` and raise it."""
        self.record_batch(self.build_batch(context, (), refusal))
        raise refusal.to_exception() from None

    def check_budget_snapshot(self, context: CallContext, error: LedgerError) -> Verdict | None:
        """Return a refusal from the last known budget state, after reading the ledger failed with `error`.

        For a library call, raise `LedgerError` instead if a blocking budget applies to `context`, unless `fail_open`.
        """
        warning_message = f"{error} The last known state of your budgets applies."
        for status in snapshot.read_exceeded(self.location):
            group_keys = None, context.run_key, context.session.key, scope.get_group(status.budget, context.session)
            if status.group in group_keys and not context.is_library and scope.applies_to(status.budget, context):
                self.warn(warning_message)
                return build_budget_verdict(status)
        try:
            known_budgets = self.budget_service.get_known_budgets(self.budgets, context)
        except LedgerError:  # the ledger's URL is invalid
            all_budgets = (*self.budgets, *snapshot.read_budgets(self.location))
            known_budgets = [budget for budget in all_budgets if scope.applies_to(budget, context)]
        if suspensions := [budget for budget in known_budgets if isinstance(budget, Suspension)]:
            return build_budget_verdict(BudgetStatus(budget=suspensions[0], spent=0))
        if any(budget.action == "block" for budget in known_budgets):
            if not context.is_library:
                self.warn(warning_message)
            elif not self.fail_open:
                raise LedgerError(f"{error} A blocking budget cannot be enforced without the ledger.") from error
            elif (now := time.monotonic()) >= self._next_outage_warning_time:
                self._next_outage_warning_time = now + _OUTAGE_WARNING_INTERVAL_SECONDS
                self.warn(f"{error} Budgets are not enforced until it recovers, because fail_open is set.")
        return None

    def notify_thresholds(self, balances: Sequence[BudgetBalance]) -> None:
        """Warn and alert, once per period, about each of `balances` that reached its warning level or limit."""
        if not balances:
            return
        for status in self.budget_service.claim_notifications(balances, self._get_timeout_seconds()):
            self.warn(self.redactor.mask_text(str(status)))
            if publisher := self._create_alert_publisher():
                publisher.publish_budget(status)

    def queue_approval(self, call: Call, verdict: Verdict) -> Verdict:
        """Queue `call` for the user's approval and return `verdict` with the approval.

        A call that is too long to show in full is blocked instead.
        """
        session, decision, description = call.context.session, verdict.decision, self.describe_call(call, verdict)
        if not description.is_complete:
            reason = (
                f"This call needs approval, but its arguments exceed the {held_calls.MAX_CALL_CHARS:,} characters that "
                "an approver can review. Send it as smaller calls."
            )
            return Verdict(Decision("block", decision.rule or "default", reason))
        row = ApprovalRow(
            key="",
            fingerprint=held_calls.compute_approval_fingerprint(call),
            state="pending",
            agent=session.agent,
            session=session.key,
            tool=redact_identifier(call.tool),
            input=description.input,
            cwd=call.cwd and redact_identifier(call.cwd),
            labels=session.labels,
            rule=decision.rule or "default",
            reason=self.redactor.summarise(decision.reason),
            requested_at=clock.now_ms(),
            call=f"{call.source or session.agent}:{call.key}",
            matched=description.matched,
            decision_ttl_ms=self.approval_ttl_ms if call.context.is_library else approvals.REUSABLE_DECISION_TTL_MS,
        )
        with self._warn_on_ledger_error():
            approval, is_new = approvals.enqueue_request(
                self.ledger, row, ttl_ms=self.approval_ttl_ms, timeout_seconds=self._get_timeout_seconds()
            )
            if is_new and (publisher := self._create_alert_publisher()):
                publisher.publish_approval(session.agent, call.tool, approval.rule, approval.id)
            return msgspec.structs.replace(verdict, approval=approval, is_new_request=is_new)
        return verdict

    def describe_call(self, call: Call, verdict: Verdict) -> held_calls.CallDescription:
        """Return `call`, which `verdict` holds, as its approver sees it."""
        return held_calls.describe_call(call, verdict.decision, (call.policy or self.get_policy)(), self.redactor)

    def build_batch(
        self, context: CallContext, events: Iterable[Event], verdict: Verdict | None = None, call: Call | None = None
    ) -> Batch:
        """Return the rows for `events`, with the audit row for `verdict`."""
        agent = (call and call.source) or context.session.agent
        row_mapper = RowMapper(
            agent, self.get_time_ms() if context.is_library else clock.now_ms(), context.session, self.redactor
        )
        row_mapper.add_events(*events)
        batch = row_mapper.build_batch()
        batch.decisions += self.audit_verdict(context, verdict, call)
        return batch

    def audit_verdict(self, context: CallContext, verdict: Verdict | None, call: Call | None) -> list[DecisionRow]:
        """Return the audit rows for `verdict` and the shadow policy, or none for an allow that no rule produced.

        Every enforced refusal passes through this method, so it also logs the refusal and publishes its alert.
        """
        self._publish_alert(context, verdict, call)
        rows = []
        if call and call.shadow_decision:
            rows.append(self._build_decision_row(context, call.shadow_decision, call, SHADOW_PREFIX))
        if verdict is None or not (verdict.decision.rule or verdict.decision.action != "allow"):
            return rows
        row = self._build_decision_row(context, verdict.decision, call)
        row = row._replace(decided_by=verdict.approval.decided_by) if verdict.approval else row
        if context.is_library and row.action != "allow":
            _log_refusal(context.session, row, verdict.approval_id, self.redactor)
        if self.has_observers:
            observers.publish_decision(self, context.session, row, verdict.approval_id)
        return [row, *rows]

    def _build_decision_row(
        self, context: CallContext, decision: Decision, call: Call | None, action_prefix: str = ""
    ) -> DecisionRow:
        key = f"{(call and call.source) or context.session.agent}:{call.key if call else generate_key()}"
        return DecisionRow(
            key=f"{key}:{action_prefix}{decision.action}",
            session=context.session.key,
            at=clock.now_ms(),
            call=key if call else None,
            tool=redact_identifier(call.tool) if call else None,
            action=action_prefix + decision.action,
            rule=decision.rule and redact_identifier(decision.rule),
            reason=self.redactor.summarise(decision.reason),
            matched=self._describe_match(call, decision, is_shadow=bool(action_prefix)) if call else None,
        )

    def _describe_match(self, call: Call, decision: Decision, *, is_shadow: bool) -> str | None:
        """Return the redacted start of the part of `call` that caused `decision`, unless that allowed it."""
        if decision.action == "allow":
            return None
        policy = None
        if not (is_shadow or decision.command):
            with contextlib.suppress(ConfigError):  # a budget can refuse a call while the policy is invalid
                policy = (call.policy or self.get_policy)()
        return held_calls.summarize_match(call, decision, policy, self.redactor)

    def record_batch(self, batch: Batch, *, can_defer: bool = False) -> LedgerError | None:
        """Write `batch` to the ledger, or spool it and return the error if the ledger is unavailable.

        This never raises. With `can_defer`, a batch that no audit depends on is written shortly afterwards, which is
        faster.
        """
        if global_observers or self.on_event:
            observers.publish_batch(self, batch)
        has_spend, is_server = bool(batch.requests or batch.released), bool(self.location.url)
        update = self.budget_service.plan_write(batch) if has_spend else None
        is_deferrable = can_defer and not batch.decisions and (is_server or not has_spend)
        # A round trip to a database server is too slow for the event loop's thread.
        if is_deferrable or (is_server and is_on_event_loop()):
            self.ledger.write_buffer.defer_batch(batch, update)
            return None
        return self.ledger.write_buffer.write_batch(batch, self._get_timeout_seconds(), update)

    def flush(self) -> None:
        """Wait until PostgreSQL has all deferred batches, and buffer them if it is unavailable. This never raises.

        With SQLite they are already on disk, in the spool.
        """
        if self.location.url:
            self.ledger.write_buffer.flush_dispatched(self._get_timeout_seconds())

    def get_time_ms(self) -> int:
        """Return the time on the ledger's clock."""
        if self.location.url:
            with contextlib.suppress(LedgerError):
                if not is_on_event_loop():  # the first connection reads the server's clock
                    self.ledger.ensure_schema(self.timeout_seconds)
                return self.ledger.get_time_ms()
        return clock.now_ms()

    def get_hold_timeout_seconds(self) -> float:
        """Return how long acquiring a hold in this thread waits for the ledger."""
        return self._get_timeout_seconds() if self.location.url else self.timeout_seconds

    def _publish_alert(self, context: CallContext, verdict: Verdict | None, call: Call | None) -> None:
        if verdict and verdict.decision.action == "block":
            if (publisher := self._create_alert_publisher()) and verdict.budget:
                publisher.publish_budget(verdict.budget, is_refused=True)
            elif publisher and call:
                publisher.publish_block(context.session.agent, call.tool, verdict.decision.rule or "default")
        else:
            self.resume_alerts()

    def resume_alerts(self) -> None:
        """Retry undelivered alerts, at most once a minute."""
        if (now := time.monotonic()) >= self._next_alert_retry_time:
            self._next_alert_retry_time = now + 60
            if publisher := self._create_alert_publisher():
                publisher.resume_delivery()

    def _create_alert_publisher(self) -> AlertPublisher | None:
        """Return an alert publisher, or `None` without importing the alerts package if notify.json does not exist."""
        if self.location.directory is None:
            return None
        if not os.path.exists(config_path := paths.get_config_directory() / "notify.json"):
            return None
        timeout_seconds = min(self._get_timeout_seconds(), 0.25)
        return AlertPublisher(config_path, self.location, self.warn, timeout_seconds, redactor=self.redactor)

    def _get_timeout_seconds(self) -> float:
        if not is_on_event_loop():
            return self.timeout_seconds
        return EVENT_LOOP_SERVER_TIMEOUT_SECONDS if self.location.url else EVENT_LOOP_TIMEOUT_SECONDS

    @contextlib.contextmanager
    def _warn_on_ledger_error(self) -> Iterator[None]:
        try:
            yield
        except LedgerError as error:
            self.warn(f"{error} Calls that need approval are refused until the ledger is available.")


def build_approval_verdict(
    decision: Decision, is_approved: bool, approval: approvals.Approval | None = None
) -> Verdict:
    if is_approved:
        return Verdict(Decision("allow", decision.rule or "default", APPROVED_REASON), None, approval)
    reason = "The user denied this call. Do not try it again; continue without it."
    return Verdict(Decision("block", decision.rule or "default", reason), None, approval)


def is_on_event_loop() -> bool:
    """Return whether this thread is running an asyncio event loop, without importing asyncio."""
    asyncio = sys.modules.get("asyncio")
    return asyncio is not None and asyncio._get_running_loop() is not None
