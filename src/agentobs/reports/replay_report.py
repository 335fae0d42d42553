"""The replay report, which evaluates a policy against past tool calls. Nothing is executed or recorded."""

import contextlib
import json
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any, NamedTuple

import attrs

from agentobs import adapters, events
from agentobs import policy as policies
from agentobs._util import clock
from agentobs._util.tool_kinds import COMMAND_FIELDS, PATH_FIELDS
from agentobs.adapters import Adapter, Cursor
from agentobs.policy import Action, Decision, Policy
from agentobs.redaction import PREFIX, redact, summarise
from agentobs.reports.filters import Filter
from agentobs.reports.session_set import open_session_set
from agentobs.store import activity_queries
from agentobs.store.location import LedgerLike
from agentobs.store.rows import SessionRow

logger = logging.getLogger("agentobs")

_MAX_SUMMARY_CHARS = len(summarise("x " * PREFIX))
_TRUNCATED_ESCAPE_PATTERN = re.compile(r"(?<!\\)((?:\\\\)*)\\(?:u[0-9a-f]{0,3})?$")
_JSON_CLOSING_SUFFIXES = [
    value + brackets for brackets in ("}", "]}", "}}", "}]}", "]") for value in ('"', "", "0", '":0', '"":0', ":0")
]


@attrs.frozen(kw_only=True)
class DeniedCall:
    """A past call that the policy would have denied.

    `text` is the redacted input that matched. `from_summary` means that the transcript no longer exists.
    """

    key: str
    session: str
    at: datetime
    tool: str
    text: str
    from_summary: bool


@attrs.frozen(kw_only=True)
class RuleDenials:
    """The calls that one rule would have denied, of which `examples` are the newest."""

    rule: str
    action: Action
    calls: int
    sessions: int
    examples: tuple[DeniedCall, ...]


@attrs.frozen(kw_only=True)
class Replay:
    """The result of evaluating a policy against past calls.

    Of `calls`, `from_summaries` were evaluated from the first 500 redacted characters in the ledger, and `unjudged`
    of those were too truncated to parse. `pruned` calls are not included in `calls`.
    """

    days: int | None
    calls: int
    blocked: int
    held: int
    from_summaries: int
    unjudged: int
    pruned: int
    rules: tuple[RuleDenials, ...]


class _PastCall(NamedTuple):
    session: SessionRow
    tool: str
    timestamp_ms: int


def replay(
    where: Filter | None = None,
    policy: Policy | None = None,
    *,
    examples: int = 3,
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> Replay:
    """Evaluate each past tool call once, and return the denials by rule, most frequent first.

    Args:
        where: The part of the ledger to cover. By default, all of it.
        policy: The policy to evaluate. By default, the user's.
        examples: The maximum number of calls to list for each rule.
        sync: Import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    policy = policies.current() if policy is None else policy
    denials_by_rule: dict[tuple[str, Action], list[DeniedCall]] = {}

    def record_decision(key: str, call: _PastCall, decision: Decision, tool_input: object, from_summary: bool) -> None:
        if decision.action != "allow":
            denial = DeniedCall(
                key=key,
                session=call.session.key,
                at=clock.from_ms(call.timestamp_ms),
                tool=call.tool,
                text=_format_matched_input(decision, tool_input),
                from_summary=from_summary,
            )
            denials_by_rule.setdefault((decision.rule or "default", decision.action), []).append(denial)

    unevaluated_count = 0
    with open_session_set(where, sync, ledger) as session_set:
        calls = activity_queries.iter_call_inputs(session_set.transaction, session_set.scope)
        pending_calls = {
            key: _PastCall(session_set.candidates[session], tool, timestamp_ms)
            for key, session, tool, timestamp_ms, _ in calls
        }
        call_count, pruned_count = len(pending_calls), sum(row.call_count for row in session_set.pruned_summary.calls)
        agents = {call.session.agent for call in pending_calls.values()}
        for key, event, cwd in _iter_transcript_calls(agents, session_set.since_ms):
            if call := pending_calls.pop(key, None):
                tool_input = event.input.value()
                tool_input = {} if tool_input is None else tool_input
                decision = policies.evaluate(event.name, tool_input, policy, cwd or call.session.cwd)
                record_decision(key, call, decision, tool_input, from_summary=False)
        for key, _, _, _, input_summary in (
            activity_queries.iter_call_inputs(session_set.transaction, session_set.scope) if pending_calls else ()
        ):
            if call := pending_calls.get(key):
                tool_input = parse_truncated_input(input_summary)
                decision = policies.evaluate(call.tool, tool_input, policy, call.session.cwd)
                is_unparsed = isinstance(tool_input, str) and input_summary.startswith("{")
                if len(input_summary) >= _MAX_SUMMARY_CHARS and (is_unparsed or decision.rule == "unparseable"):
                    unevaluated_count += 1
                else:
                    record_decision(key, call, decision, tool_input, from_summary=True)

    rules, action_counts = [], Counter[str]()
    for (rule, action), denials in sorted(denials_by_rule.items(), key=lambda item: (-len(item[1]), item[0])):
        newest_denials = tuple(sorted(denials, key=lambda denial: (denial.at, denial.key), reverse=True)[:examples])
        session_count = len({denial.session for denial in denials})
        rules.append(
            RuleDenials(rule=rule, action=action, calls=len(denials), sessions=session_count, examples=newest_denials)
        )
        action_counts[action] += len(denials)
    return Replay(
        days=session_set.where.days,
        calls=call_count,
        blocked=action_counts["block"],
        held=action_counts["needs_approval"],
        from_summaries=len(pending_calls),
        unjudged=unevaluated_count,
        pruned=pruned_count,
        rules=tuple(rules),
    )


def _iter_transcript_calls(agents: Collection[str], since_ms: int) -> Iterator[tuple[str, events.ToolCall, str | None]]:
    """Yield the ledger key, event and working directory of each call by `agents`, including copies in forks."""
    for adapter in adapters.known():
        for path in adapter.sources() if adapter.id in agents else ():
            try:
                modified_ns, _ = adapter.stamp(path)
                if modified_ns // 10**6 >= since_ms:
                    yield from _read_calls(adapter, path)
            except Exception as error:  # as in an import, an error in one file must not stop the others
                logger.warning(
                    "%s cannot be read (%s), so stored summaries are used instead.", path, type(error).__name__
                )


def _read_calls(adapter: Adapter, path: str) -> Iterator[tuple[str, events.ToolCall, str | None]]:
    cwd_by_session: dict[str, str] = {}
    for event in adapter.read(path, Cursor(), detail=False):
        if isinstance(event, events.ToolCall):
            yield f"{adapter.id}:{event.key}", event, cwd_by_session.get(event.session)
        elif isinstance(event, events.SessionInfo) and event.cwd:
            cwd_by_session[event.session] = event.cwd


def parse_truncated_input(input_summary: str) -> Any:
    """Parse `input_summary` as JSON, closing it where it was truncated. Return it unchanged if that fails."""
    if input_summary.startswith(("{", "[")):
        trimmed_summary = _TRUNCATED_ESCAPE_PATTERN.sub(r"\1", input_summary)
        for text in (input_summary, *(trimmed_summary + suffix for suffix in _JSON_CLOSING_SUFFIXES)):
            with contextlib.suppress(ValueError):
                return json.loads(text)
    return input_summary


def _format_matched_input(decision: Decision, tool_input: object) -> str:
    """Return the redacted command that caused `decision`, or else the main argument of `tool_input`.

    A secret may be recognizable only in context, so the command is used only if the redacted input still contains it.
    """
    input_text = tool_input if isinstance(tool_input, str) else json.dumps(tool_input, ensure_ascii=False, default=str)
    command = decision.command or ""
    escaped_command = command if isinstance(tool_input, str) else json.dumps(command, ensure_ascii=False)[1:-1]
    if command and escaped_command in redact(input_text):
        return summarise(command)
    return summarise(_get_main_argument(tool_input))


def extract_main_argument(input_summary: str) -> str:
    """Return the command or path in a call's `input_summary`, or the whole summary if it has neither."""
    argument = _get_main_argument(parse_truncated_input(input_summary))
    return argument if isinstance(argument, str) else input_summary


def _get_main_argument(tool_input: object) -> object:
    if not isinstance(tool_input, dict):
        return tool_input
    return next((tool_input[name] for name in (*COMMAND_FIELDS, *PATH_FIELDS) if name in tool_input), tool_input)
