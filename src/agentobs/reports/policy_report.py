"""The policy report, which lists the rules and limits in force and how often each one fired."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta

import attrs

from agentobs._util.formatting import format_quantity
from agentobs.policy import Limit, Policy, Rule, current, self_protection, starter_rules
from agentobs.policy.file import get_shadow_policy
from agentobs.redaction import redact
from agentobs.reports.audit_report import RuleCount, audit
from agentobs.reports.filters import Filter
from agentobs.store.location import LedgerLike

AUDIT_SOURCE = "audit trail"

_CONDITION_FIELDS = ("tool", "command_pattern", "path_pattern", "arguments", "labels", "after")


@attrs.frozen(kw_only=True)
class RuleActivity:
    """A rule or limit, and the number of its decisions in the range by action.

    `source` is `"rule"` or `"limit"` for the policy's own, the name of a starter pack, `"built in"`, or
    `"audit trail"` for one that the policy lacks, such as a budget or a rule in a guard's code. The last has no
    `decision`, and that of a disabled starter rule is `"off"`. `name` is empty for decisions that no rule made.
    """

    name: str
    source: str
    decision: str | None
    description: str
    counts: dict[str, int] = attrs.field(factory=dict, hash=False)

    @property
    def fired_count(self) -> int:
        """The number of calls that the rule decided, which excludes a person's answers."""
        return sum(self.counts.get(action, 0) for action in ("allow", "block", "needs_approval"))


@attrs.frozen(kw_only=True)
class PolicyReport:
    """The `rules` in force, and the `shadow_rules`: the shadow policy's own and any others that it applied."""

    default_decision: str
    rules: tuple[RuleActivity, ...]
    shadow_rules: tuple[RuleActivity, ...]
    has_shadow_policy: bool


def rule_activity(
    where: Filter | None = None, *, policy: Policy | None = None, sync: bool = True, ledger: LedgerLike | None = None
) -> PolicyReport:
    """Return each rule and limit with its number of decisions, most frequent first.

    Args:
        where: The part of the ledger to cover. By default, all of it.
        policy: The policy to list. By default, the user's.
        sync: Import new history first.
        ledger: The ledger to use, such as `guard.ledger`. By default, the user's.
    """
    policy, shadow_policy = policy or current(), get_shadow_policy()
    rule_counts = audit(where, limit=0, sync=sync, ledger=ledger).by_rule
    shadow_counts = [count for count in rule_counts if count.shadow]
    shadow_rules = _add_counts(_iter_rules(shadow_policy or Policy()), shadow_counts)
    return PolicyReport(
        default_decision=policy.default_decision,
        rules=_add_counts(_iter_rules(policy), (count for count in rule_counts if not count.shadow)),
        shadow_rules=tuple(rule for rule in shadow_rules if rule.counts or rule.source in ("rule", "limit")),
        has_shadow_policy=bool(shadow_policy or shadow_counts),
    )


def _iter_rules(policy: Policy) -> Iterator[RuleActivity]:
    for rule in policy.rules:
        is_rule = isinstance(rule, Rule)
        description = _describe_conditions(rule) if isinstance(rule, Rule) else _describe_limit(rule)
        yield RuleActivity(
            name=rule.name, source="rule" if is_rule else "limit", decision=rule.decision, description=description
        )
    description = "An agent cannot change the guard or read its secrets."
    yield RuleActivity(name=self_protection.RULE_NAME, source="built in", decision="block", description=description)
    if policy.loop_limit:
        description = f"A call that has failed {policy.loop_limit:,} times in a row."
        yield RuleActivity(name="loop-breaker", source="built in", decision="needs_approval", description=description)
    if sink_names := [name for name, flow in policy.tools.items() if flow.sink]:
        for name, cause in (
            ("untrusted-destination", "to an untrusted destination"),
            ("after-untrusted-result", "after an untrusted result"),
        ):
            description = f"A call of {', '.join(sink_names)} {cause}."
            yield RuleActivity(name=name, source="built in", decision="needs_approval", description=description)
    for starter_rule in starter_rules():
        decision = starter_rule.decision if policy.disable.isdisjoint(starter_rule.switches) else "off"
        yield RuleActivity(
            name=starter_rule.name, source=starter_rule.pack, decision=decision, description=starter_rule.message
        )


def _add_counts(rules: Iterable[RuleActivity], rule_counts: Iterable[RuleCount]) -> tuple[RuleActivity, ...]:
    counts_by_name = defaultdict[str, dict[str, int]](dict)
    for rule_count in rule_counts:
        counts_by_name[rule_count.rule or ""][rule_count.action] = rule_count.count
    # Of several rules with one name, the first gets the counts.
    activities = [attrs.evolve(rule, counts=counts_by_name.pop(rule.name, {})) for rule in rules]
    activities += (
        RuleActivity(name=name, source=AUDIT_SOURCE, decision=None, description="", counts=counts)
        for name, counts in counts_by_name.items()
    )
    return tuple(sorted(activities, key=lambda rule: -rule.fired_count))


def _describe_conditions(rule: Rule) -> str:
    conditions = ((name.removesuffix("_pattern"), getattr(rule, name)) for name in _CONDITION_FIELDS)
    texts = [f"{name} {_format_value(value)}" for name, value in conditions if value]
    return redact(", ".join(texts + ["a Python predicate"] * bool(rule.when)))


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(dict(value) if isinstance(value, Mapping) else value, default=str, ensure_ascii=False)


def _describe_limit(limit: Limit) -> str:
    quantity = (
        f"a total {limit.argument} of {limit.maximum:,}"
        if limit.argument
        else format_quantity(int(limit.maximum), "call")
    )
    window_text = f"in {limit.window}" if isinstance(limit.period, timedelta) else limit.period
    clauses = [f"At most {quantity}", limit.per and f"per {limit.per}", window_text]
    return f"{' '.join(filter(None, clauses))}: {_describe_conditions(limit.selector)}"
