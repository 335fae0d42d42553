"""Handling of one hook call, from the agent's payload to the reply in its dialect. `Enforcer` supplies the verdicts."""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from agentobs import events
from agentobs._util import clock, projects
from agentobs.budget.scope import CallContext
from agentobs.errors import ConfigError, LedgerError
from agentobs.events import Body
from agentobs.guard.calls import Call
from agentobs.guard.enforcer import Enforcer, Verdict
from agentobs.guard.failure_counter import FileFailureCounter
from agentobs.guard.rule_checks import evaluate_rules, unwrap_result
from agentobs.hooks import dialects, ledger_updates, run_records, state
from agentobs.hooks.dialects import Dialect, HookEvent, HookRequest, HookResponse
from agentobs.policy import Decision, Policy
from agentobs.policy.file import get_shadow_policy
from agentobs.redaction import redact
from agentobs.store.location import Location
from agentobs.store.mapping import build_session_key, redact_identifier
from agentobs.store.rows import Batch, SessionRow
lazy from agentobs._util.concurrency import run_with_timeout
lazy from agentobs._util.formatting import format_error
lazy from agentobs.guard.limiter import list_charges
lazy from agentobs.hooks import session_history, statusline
lazy from agentobs.outcomes import session_state

MAX_PAYLOAD_BYTES = 2**26
STATUS_LINE_EVENT = "statusline"  # event name; `statusline=a,b` selects segments

_TURN_END_TIMEOUT_SECONDS = 5.0  # lock timeout of the import at the end of a turn
_REFUSAL_PATTERN = re.compile(r"(Blocked|Held for approval|Stopped) by agentobs\b")


class HookResult:
    """Reply to a hook call, with the work that remains after it.

    Send `reply`, then call `spool_rows`, which is fast and does not use the ledger, then call `finish_writes`.
    """

    def __init__(self, reply: bytes, build_batch: Callable[[], Batch | None] = lambda: None) -> None:
        self.reply = reply
        self.is_denial = False
        self.follow_up_task: Callable[[], None] | None = None
        self.daemon_task: Callable[[], None] | None = None
        self._build_batch: Callable[[], Batch | None] | None = build_batch
        self._has_batch = False
        self._unspooled_batch: Batch | None = None

    @property
    def has_process_local_work(self) -> bool:
        """Whether `finish_writes` would do more than flush the spool."""
        return bool(self.follow_up_task or self._unspooled_batch)

    def spool_rows(self) -> None:
        build_batch, self._build_batch = self._build_batch, None
        try:
            if build_batch and (batch := build_batch()):
                self._has_batch = True
                self._unspooled_batch = None if ledger_updates.spool_batch(Location.get_default(), batch) else batch
        except Exception as error:
            state.set_pending_error(f"A call could not be recorded ({_summarize_error(error)}).")

    def finish_writes(self, timeout_seconds: float | None) -> None:
        """Flush the spool and run the follow-up tasks within `timeout_seconds`. Only the daemon passes `None`."""

        def run_tasks() -> None:
            if self._has_batch or self.follow_up_task or state.get_pending_error():
                ledger_updates.flush_spool(Location.get_default(), self._unspooled_batch)
            if self.follow_up_task:
                self.follow_up_task()
            if self.daemon_task and timeout_seconds is None:
                self.daemon_task()

        with contextlib.suppress(TimeoutError):
            run_with_timeout(run_tasks, timeout_seconds)


def handle_request(request: HookRequest, timeout_seconds: float) -> HookResult:
    """Return the result for `request` within about `timeout_seconds`.

    This holds even if the payload or the settings are invalid, or the ledger is corrupt or unresponsive.
    """
    dialect, payload = dialects.get_dialect(request.agent), _decode_payload(request.payload)
    if request.event_name.partition("=")[0] == STATUS_LINE_EVENT:
        segment_names = statusline.parse_segment_names(request.event_name.partition("=")[2])
        line, batch = statusline.render_status_line(dialect.id, payload or {}, segment_names, timeout_seconds)
        return HookResult(f"{line}\n".encode(), lambda: batch)
    event_name = request.event_name or dialects.get_string(payload or {}, "hook_event_name")
    caller_dialect = dialect.detect_caller(payload or {}, request)
    if is_foreign_hook := caller_dialect is not dialect:
        event_name = caller_dialect.event_names_by_claude_event.get(event_name, event_name)
    event = HookEvent(event_name, caller_dialect.stages_by_event.get(event_name, "other"))
    if payload:
        event = caller_dialect.parse_payload(event, payload)
    if event.status == "error" and isinstance(event.output, str) and _REFUSAL_PATTERN.match(event.output):
        event = event._replace(status="blocked")  # some agents report a refused call as a failure
    return _HookCall(caller_dialect, event, request, is_foreign_hook).build_result(timeout_seconds)


def build_call_context(agent: str, session_id: str, cwd: str, model: str | None) -> CallContext:
    directory = redact_identifier(cwd) if cwd else None
    row = SessionRow(
        build_session_key(agent, session_id),
        agent,
        cwd=directory,
        project=directory and projects.find_project_root(directory),
    )
    return CallContext(row, is_library=False, model=model)


class _HookCall:
    """State of one hook call while it is evaluated and recorded."""

    def __init__(self, dialect: Dialect, event: HookEvent, request: HookRequest, is_foreign_hook: bool) -> None:
        self.dialect, self.event, self.request = dialect, event, request
        # If a client runs another agent's hooks as well as its own, both evaluate the call but only its own records it.
        self.is_duplicate = is_foreign_hook and dialect.has_installed_hooks()
        self.notes: list[str] = []
        self.enforcer = Enforcer(
            Location.get_default(),
            get_policy=lambda: state.get_effective_policy(self.notes.append),
            get_prices=lambda: state.get_effective_prices(self.notes.append),
            failure_counter=FileFailureCounter(state.get_state_directory()),
            warn=self.notes.append,
            get_shadow_policy=get_shadow_policy,
            timeout_seconds=ledger_updates.PRE_REPLY_TIMEOUT_SECONDS,
        )
        self.session_id = event.session_id or "unknown"
        cwd = event.cwd or request.cwd
        self.context = build_call_context(dialect.id, self.session_id, cwd, event.model or None)
        self.call = Call(self.context, request.key, event.tool_name, event.tool_input, cwd or None, event.thread_id)
        self.call.labels = {}
        self.verdict: Verdict | None = None
        self.response = HookResponse()
        self.start_time_ms = clock.now_ms()

    def build_result(self, timeout_seconds: float) -> HookResult:
        dialect, event = self.dialect, self.event
        if event.stage in ("before", "prompt", "after"):
            self._load_history()
        if event.stage in ("before", "prompt", "permission") or dialect.should_check_budgets_after(event):
            self.verdict = self._decide_response(timeout_seconds)
        if event.status in ("success", "error") and not self.is_duplicate:
            self.enforcer.failure_counter.record_result(self.call, has_failed=event.status == "error")
        self._save_history()
        response = self.response
        notes = [redact(note) for note in (*self.notes, state.get_pending_error()) if note]
        if not dialect.can_show_notes(event, response):
            state.defer_notes(dialect.id, notes)
        elif notes := state.collect_notes(dialect.id, self.session_id, notes):
            response = response._replace(note=f"agentobs: {' '.join(notes)}")
        reply = dialect.format_response(event, response)
        result = HookResult(b"" if reply is None else json.dumps(reply).encode() + b"\n", self._build_batch)
        result.is_denial = response.action == "deny"
        if event.stage == "end" and event.session_id:
            result.follow_up_task = self._end_turn
        elif event.name == dialect.heartbeat_event and event.session_id:
            result.follow_up_task = self._record_heartbeat
        elif event.stage == "prompt" and self.enforcer.has_budgets():
            result.daemon_task = lambda: ledger_updates.import_recent_history(self.enforcer.location)
        return result

    def _list_policies(self) -> list[Policy]:
        active_policies = [self.enforcer.get_policy()]
        with contextlib.suppress(ConfigError):  # The evaluation reports an invalid shadow policy.
            active_policies += filter(None, [get_shadow_policy()])
        return active_policies

    def _load_history(self) -> None:
        """Set the call's history from the session's file, if a policy has rules that depend on it."""
        if any(active_policy.needs_history for active_policy in self._list_policies()):
            self.call.history = session_history.SessionHistory(self.context.session.key)

    def _save_history(self) -> None:
        """Add the user's prompt, or the tool's call or result, to the session's history."""
        if not (self.call.history and isinstance(history := self.call.history, session_history.SessionHistory)):
            return
        event = self.event
        if event.stage == "prompt" and not event.thread_id:  # A subagent's prompt is written by a model.
            history.add_prompt(dialects.get_string(event.payload, "prompt"))
        elif event.stage == "before" and self.response.action != "deny":
            history.add_tool(event.tool_name)
            # Some clients send no hook after a call, so its result is assumed to be untrusted text.
            if not ((flow := self.enforcer.get_policy().index.get_flow(event.tool_name)) and flow.trusted is True):
                history.untrusted_tool = history.untrusted_tool or event.tool_name
        elif event.stage == "after" and event.status in ("success", "error"):
            output = unwrap_result(event.output) if event.status == "success" else RuntimeError()
            self.enforcer.record_result(self.call, output)
        history.save_changes()

    def _decide_response(self, timeout_seconds: float) -> Verdict | None:
        """Set `response` within `timeout_seconds` and return the verdict to audit, if any."""
        stage, should_prompt = self.event.stage, False
        if stage == "before" and not self.event.tool_name:
            return self._reject_unparseable_call()
        try:
            if self.enforcer.has_budgets():  # always true for a ledger on a database server, which may hang
                verdict, should_prompt = run_with_timeout(
                    lambda: self._import_and_evaluate(timeout_seconds / 2), timeout_seconds
                )
            else:
                verdict, should_prompt = self._evaluate_event()
        except Exception as error:
            failure_text = "timed out" if isinstance(error, TimeoutError) else f"failed ({_summarize_error(error)})"
            verdict = self._evaluate_without_ledger(
                LedgerError(f"The check against {self.enforcer.location} {failure_text}.")
            )
        if verdict is None or verdict.decision.action == "allow":
            return verdict
        if stage == "prompt" and not self.dialect.can_refuse_prompts:
            self.notes.append(verdict.decision.reason)
            return None
        if (
            verdict.budget
            and self.dialect.can_stop_in_later_hook(self.event)
            and self._evaluate_policy().action == "allow"
        ):
            return None
        if should_prompt:
            self.response = HookResponse("ask", f"agentobs (rule {verdict.decision.rule}): {verdict.decision.reason}")
        elif stage in ("prompt", "after"):
            reason = f"Stopped by agentobs. {verdict.decision.reason}"
            self.response = HookResponse("deny" if stage == "prompt" else "pass", reason, stop=True)
        else:
            self.response = HookResponse("deny", verdict.message, stop=verdict.budget is not None)
        return verdict

    def _import_and_evaluate(self, import_timeout_seconds: float) -> tuple[Verdict | None, bool]:
        if self.event.session_id:
            with contextlib.suppress(Exception):  # later calls count any spend that is not imported in time
                session_arguments = self.context.session, self.session_id, self.event.transcript_path or None
                ledger_updates.import_new_spend(self.enforcer.location, *session_arguments, import_timeout_seconds)
        return self._evaluate_event()

    def _evaluate_event(self) -> tuple[Verdict | None, bool]:
        """Return the verdict and whether the client will prompt the user for approval."""
        enforcer = self.enforcer
        if self.event.stage != "before":
            enforcer.get_policy()  # reports an invalid policy before any tool runs
            return enforcer.check_budgets(self.context), False
        if self.is_duplicate:  # The client's own hook counts the call.
            self.call.counted_limits = frozenset(
                (limit.name, is_shadow)
                for active_policy in self._list_policies()
                for limit in active_policy.limits
                for is_shadow in (False, True)
            )
        verdict = enforcer.evaluate_call(self.call)
        if verdict.decision.action != "needs_approval":
            return verdict, False
        if self.dialect.can_prompt_user(self.event, self.request):
            # No hook reports the user's answer, so the call counts toward its limits as if it were approved.
            approved_verdict = enforcer.apply_answer(self.call, verdict.decision, is_approved=True)
            return (verdict, True) if approved_verdict.decision.action == "allow" else (approved_verdict, False)
        return (verdict if self.is_duplicate else enforcer.queue_approval(self.call, verdict)), False

    def _evaluate_without_ledger(self, error: LedgerError) -> Verdict | None:
        budget_verdict = None
        with contextlib.suppress(Exception):
            budget_verdict = self.enforcer.check_budget_snapshot(self.context, error)
        if not self.notes:
            self.notes.append(f"{error} Your rules still apply.")
        if budget_verdict or self.event.stage != "before":
            return budget_verdict
        decision, active_policy = self._evaluate_policy(), self.enforcer.get_policy()
        if decision.action != "block" and active_policy.limits and (charges := list_charges(self.call, active_policy)):
            reason = "The limit on this call cannot be checked while the ledger is unavailable. Try again later."
            decision = Decision("block", charges[0].limit.name, reason)
        return Verdict(decision)

    def _evaluate_policy(self) -> Decision:
        return evaluate_rules(self.call, self.enforcer.get_policy())

    def _reject_unparseable_call(self) -> Verdict | None:
        if not self.request.payload.strip():  # denying would block every call, regardless of its content
            self.notes.append(f"{self.dialect.label} gave the hook no input, so this call was not checked.")
            return None
        reason = "This call cannot be checked: it is too large, too deeply nested or malformed. Send a simpler one."
        verdict = Verdict(Decision("block", "unparseable", reason))
        self.response = HookResponse("deny", verdict.message)
        return verdict

    def _record_heartbeat(self) -> None:
        session_state.queue_heartbeat(self.context.session.key, self.start_time_ms, "alive")
        session_state.flush_queued_updates()

    def _end_turn(self) -> None:
        if self.dialect.heartbeat_event:
            session_state.queue_heartbeat(self.context.session.key, self.start_time_ms, "ended")
        if self.call.cwd and not self.is_duplicate:
            session_state.queue_git_state(self.context.session.key, self.call.cwd)
        transcript_path = self.event.transcript_path or None
        ledger_updates.import_session(
            self.enforcer.location, self.dialect.id, self.session_id, transcript_path, _TURN_END_TIMEOUT_SECONDS
        )
        session_state.flush_queued_updates()

    def _build_batch(self) -> Batch | None:
        dialect, event, verdict = self.dialect, self.event, self.verdict
        if event.stage != "other":
            state.record_hook_run(dialect.id, event.name)
            run_records.record_session_hook(self.context.session.key, dialect.id, is_tool_check=event.stage == "before")
        if self.is_duplicate:
            return None
        if verdict and verdict.decision.action == "allow" and not (verdict.decision.rule or self.call.shadow_decision):
            verdict = None
        new_events = list(event.usage_events)
        call_key = dialect.get_call_key(event) if event.tool_name and (verdict or dialect.should_record_calls) else None
        is_recorded_denial = dialect.should_record_denied_calls and self.response.action == "deny"
        if call_key and (dialect.should_record_calls or is_recorded_denial):
            new_events += self._build_call_events(call_key)
        shown_note_count = len(self.notes)
        # Called even with nothing to record, because it also retries undelivered alerts. Its warnings are deferred,
        # because the reply has been built.
        batch = self.enforcer.build_batch(self.context, new_events, verdict, self.call if event.tool_name else None)
        state.defer_notes(dialect.id, map(redact, self.notes[shown_note_count:]))
        if not (new_events or verdict):
            return None
        if event.stage == "after":  # the verdict stopped the agent loop, not this call
            batch.decisions = [row._replace(call=None, tool=None) for row in batch.decisions]
            return batch
        # The decision key is not the call key: several calls can share a transcript row, and a call can arrive twice.
        decision_key_prefix = (
            f"{self.context.session.key}/{redact_identifier(event.call_id)}" if call_key and event.call_id else None
        )
        batch.decisions = [
            row._replace(
                key=f"{decision_key_prefix}:{row.action}" if decision_key_prefix else row.key,
                call=call_key and f"{dialect.id}:{call_key}",
            )
            for row in batch.decisions
        ]
        return batch

    def _build_call_events(self, call_key: str) -> list[events.Event]:
        event, now_ms = self.event, clock.now_ms()
        common_fields: dict[str, Any] = {"session": "", "key": call_key, "thread": event.thread_id}
        start_time = clock.from_ms(now_ms - (event.duration_ms or 0))
        call = events.ToolCall(**common_fields, at=start_time, name=event.tool_name, input=Body(event.tool_input))
        common_fields["at"] = clock.from_ms(now_ms)
        if self.response.action == "deny":
            return [call, events.ToolResult(**common_fields, status="blocked", output=Body(self.response.reason))]
        if status := event.status:
            output = Body(event.output)
            return [
                call,
                events.ToolResult(**common_fields, status=status, output=output, duration_ms=event.duration_ms),
            ]
        return [call]


def _decode_payload(data: bytes) -> dict[str, Any] | None:
    if len(data) > MAX_PAYLOAD_BYTES:
        return None
    try:
        try:
            value = msgspec.json.decode(data)
        except ValueError:  # a byte order mark, or text truncated in the middle of a character
            normalized_json = json.dumps(json.loads(data.decode("utf-8-sig", "replace")), ensure_ascii=False)
            value = json.loads(normalized_json.encode(errors="replace"))
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, dict) else None


def _summarize_error(error: Exception) -> str:
    return redact(format_error(error))[:200]
