"""The audit report, which lists every decision made by a rule, a budget or a person."""

import json
from collections import Counter
from datetime import datetime
from typing import Any, Literal, get_args

import attrs

from agentobs._util import clock
from agentobs.policy import Action
from agentobs.reports.filters import Filter, build_page_slice, check_choice
from agentobs.reports.session_set import open_session_set
from agentobs.store import activity_queries
from agentobs.store.location import LedgerLike
from agentobs.store.rows import SHADOW_PREFIX, DecisionRow, SessionRow

Answer = Literal["approved", "denied"]


@attrs.frozen(kw_only=True)
class AuditEntry:
    """One decision, where `call` is the call's key and `input` is its summary.

    `action` is a policy action, or `"approved"` or `"denied"` for a person's answer to a held call.
    A denied prompt or model request has no `call` or `tool`. `decided_by` names the approver, if known.
    `shadow` marks what the shadow policy would have done, which had no effect. `matched` is the redacted command, path
    or arguments that `rule` matched, and `labels` are those of a library run.
    """

    key: str
    at: datetime
    session: str
    agent: str
    project: str | None
    call: str | None
    tool: str | None
    input: str | None
    action: str
    rule: str | None
    reason: str
    decided_by: str | None = None
    shadow: bool = False
    matched: str | None = None
    labels: dict[str, str] = attrs.field(factory=dict, hash=False)


@attrs.frozen(kw_only=True)
class RuleCount:
    """The `count` of decisions with `action` by `rule`, of the shadow policy if `shadow`."""

    rule: str | None
    action: str
    shadow: bool
    count: int


@attrs.frozen(kw_only=True)
class AuditReport:
    """One page of decisions.

    `total`, `by_action` and `by_rule` count the entries on all pages. `by_action` omits those of the shadow policy.
    """

    days: int | None
    total: int
    offset: int
    by_action: dict[str, int]
    decisions: tuple[AuditEntry, ...]
    by_rule: tuple[RuleCount, ...] = ()


def audit(
    where: Filter | None = None,
    *,
    action: Action | Answer | None = None,
    rule: str | None = None,
    shadow: bool | None = None,
    search: str | None = None,
    limit: int | None = 50,
    offset: int = 0,
    sync: bool = True,
    ledger: LedgerLike | None = None,
) -> AuditReport:
    """Return one page of decisions, newest first. A call that matched no rule has no decision.

    Args:
        where: The part of the ledger to cover. By default, all of it.
        action: Include only decisions with this action.
        rule: Include only decisions by this rule, in any letter case.
        shadow: Include only the shadow policy's decisions if true, and only enforced ones if false.
        search: Text that the call, its matched part, the rule, reason, approver, session key or a label must contain,
            in any letter case.
        limit: The page size, or `None` for all decisions.
        offset: The number of decisions to skip.
        sync: Import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    if action is not None:
        check_choice("select decisions by", action, (*get_args(Action), *get_args(Answer)))
    page_slice, entries, entry_count = build_page_slice(offset, limit), [], 0
    action_counts, rule_counts = Counter[str](), Counter[tuple[str | None, str, bool]]()
    with open_session_set(where, sync, ledger) as session_set:
        for row, call_input in activity_queries.iter_decisions(session_set.transaction, session_set.scope):
            row_action, is_shadow = row.action.removeprefix(SHADOW_PREFIX), row.action.startswith(SHADOW_PREFIX)
            has_rule = rule is None or rule.casefold() == (row.rule or "").casefold()
            if not (has_rule and action in (None, row_action) and shadow in (None, is_shadow)):
                continue
            session = session_set.candidates[row.session]
            if search and search.casefold() not in _build_searched_text(row, call_input, session):
                continue
            if offset <= entry_count and (page_slice.stop is None or entry_count < page_slice.stop):
                entry_fields: dict[str, Any] = row._asdict() | {"at": clock.from_ms(row.at), "action": row_action}
                entry_fields |= {"agent": session.agent, "project": session.project, "labels": _get_labels(session)}
                entries.append(AuditEntry(**entry_fields, input=call_input, shadow=is_shadow))
            entry_count += 1
            rule_counts[row.rule, row_action, is_shadow] += 1
            if not is_shadow:
                action_counts[row_action] += 1
    return AuditReport(
        days=session_set.where.days,
        total=entry_count,
        offset=offset,
        by_action=dict(action_counts),
        decisions=tuple(entries),
        by_rule=tuple(
            RuleCount(rule=rule_name, action=rule_action, shadow=is_shadow, count=decision_count)
            for (rule_name, rule_action, is_shadow), decision_count in rule_counts.most_common()
        ),
    )


def _get_labels(session: SessionRow) -> dict[str, str]:
    return dict(json.loads(session.labels or "{}"))


def _build_searched_text(row: DecisionRow, call_input: str | None, session: SessionRow) -> str:
    label_texts = (f"{name}={value}" for name, value in _get_labels(session).items())
    texts = row.tool, call_input, row.matched, row.rule, row.reason, row.decided_by, row.session, *label_texts
    return "\n".join(filter(None, texts)).casefold()
