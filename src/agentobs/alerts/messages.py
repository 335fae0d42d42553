"""Alert messages, built only from names and numbers because even a rule's reason may quote an input or a path."""

import os
import re
from typing import Any, Literal, get_args

import attrs

from agentobs._util import clock
from agentobs.redaction import summarise
lazy from agentobs.budget import BudgetStatus

Event = Literal["budget_warning", "budget_exceeded", "call_blocked", "approval_requested"]
EVENTS: tuple[Event, ...] = get_args(Event)

_MAX_NAME_CHARS = 80
_PERIOD_LABELS = {"block5h": "5-hour", "session": "per-session", "run": "per-run"}


@attrs.frozen
class Alert:
    """Message to deliver.

    `kind` is an event name or `test`. `id` is stable across retries. `at` is Unix time in milliseconds.
    """

    kind: str
    title: str
    detail: str
    data: dict[str, Any] = attrs.Factory(dict)
    id: str = attrs.Factory(lambda: os.urandom(8).hex())
    at: int = attrs.Factory(lambda: clock.now_ms())


def build_budget_alert(status: BudgetStatus, *, is_refused: bool = False) -> Alert:
    """Build the alert for `status`; `is_refused` means that the budget rejected a call, possibly before its limit."""
    budget = status.budget
    group_name = status.group and _sanitize_name(status.group)
    labels = {_sanitize_name(name): _sanitize_name(value) for name, value in budget.labels}
    agent = budget.agent and _sanitize_name(budget.agent)
    model = budget.model and _sanitize_name(budget.model.rpartition("/")[2])
    state_text = f"is {status.fraction:.0%} used"
    if status.exceeded or is_refused:
        state_text = "is spent" if status.exceeded else "cannot pay for the next call"
    group_suffix = f" for {group_name}" if group_name else ""
    amounts_text = f"{status.format_spent()} of {budget.amount(status.limit)}"
    period_label = _PERIOD_LABELS.get(budget.period, budget.period)
    title = f"agentobs: the {period_label} budget{group_suffix} {state_text} ({amounts_text})"

    scope_terms = [f"{name} {value}" for name, value in [("agent", agent), ("model", model), *labels.items()] if value]
    scope_terms += ["one project"] * bool(budget.project)
    action_text = "only warns" if budget.action == "warn" else "refuses calls at the limit"
    detail = f"Budget {budget.id}{' (' + ', '.join(scope_terms) + ')' if scope_terms else ''} {action_text}."
    if status.reported_percent is not None:
        detail += f" The vendor reports {status.reported_percent:.0f}% of its own limit used."
    if status.unpriced_models:
        detail += " Models with no price are counted at an estimate."
    if status.resets_at:
        reset_time = status.resets_at.astimezone(clock.get_timezone(budget.timezone))
        detail += f" It resets {'about' if status.window_estimated else 'at'} {reset_time:%H:%M %Z on %Y-%m-%d}."

    number_type = float if budget.unit == "usd" else int
    data = {
        "budget": budget.id,
        "period": budget.period,
        "spent": number_type(status.spent),
        "limit": number_type(status.limit),
        "unit": budget.unit,
        "action": budget.action,
        "group": group_name,
        "agent": agent,
        "model": model,
        "labels": labels,
        "resets_at": status.resets_at and status.resets_at.isoformat(),
    }
    return Alert("budget_exceeded" if status.exceeded or is_refused else "budget_warning", title, detail, data)


def build_block_alert(agent: str, tool: str, rule: str) -> Alert:
    agent, tool, rule = map(_sanitize_name, (agent, tool, rule))
    detail = f"Rule {rule} refused it. Repeats in this hour are not sent; agentobs audit lists them all."
    data = {"agent": agent, "tool": tool, "rule": rule}
    return Alert("call_blocked", f"agentobs: blocked a {tool} call by {agent}", detail, data)


def build_approval_alert(agent: str, tool: str, rule: str, approval_id: str) -> Alert:
    agent, tool, rule = map(_sanitize_name, (agent, tool, rule))
    detail = f"Rule {rule} held it as request {approval_id}. To see and answer it, run: agentobs approvals"
    data = {"agent": agent, "tool": tool, "rule": rule, "approval_id": approval_id}
    return Alert("approval_requested", f"agentobs: a {tool} call by {agent} waits for approval", detail, data)


def _sanitize_name(text: str) -> str:
    """Return `text` as one short redacted line, withholding paths and URLs, which a label or session id may be."""
    if re.search(r"[/\\]", text) and not re.fullmatch(r"[\w-]+/[\w-]+", text):
        return "(path withheld)"
    line = "".join(character if character.isprintable() else " " for character in summarise(text))
    return line if len(line) <= _MAX_NAME_CHARS else line[: _MAX_NAME_CHARS - 1] + "…"
