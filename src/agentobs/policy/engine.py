"""Evaluation of a tool call: each command and file is checked separately, and the strictest decision applies."""

import functools
import os
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping
from typing import Any

from agentobs._util.tool_kinds import Kind
from agentobs.policy import matching, self_protection
from agentobs.policy.calls import ParsedCall, decode_arguments, get_opaque_kind
from agentobs.policy.conditions import get_fields
from agentobs.policy.file import current
from agentobs.policy.globs import compile_text_glob
from agentobs.policy.model import Decision, Policy
from agentobs.policy.packs import starter_rules
from agentobs.policy.rules import CallInfo, Rule
from agentobs.policy.shell.steps import DOWNLOADED_TEXT, UNKNOWN_TEXT, Access, Step
from agentobs.policy.starter import RuleSet, StarterRule
lazy from agentobs.policy.limits import Limit

_ALLOW_DECISION = Decision("allow", None, "No rule restricts this call.")
_STRICTNESS_BY_ACTION = {"allow": 0, "needs_approval": 1, "block": 2}
_DEFAULT_REASONS = {
    "allow": "Allowed by your policy.",
    "needs_approval": "The user's policy requires approval for this call. Explain why it is needed, or omit it.",
    "block": "The user's policy forbids this. Do the task without it, or ask the user to do this part.",
}


def evaluate(
    tool: str,
    input: Mapping[str, object] | str,
    policy: Policy | None = None,
    cwd: str | os.PathLike[str] | None = None,
    *,
    kind: Kind | None = None,
    argument: str | None = None,
    labels: Mapping[str, str] | None = frozendict(),
    earlier_tools: Collection[str] | None = (),
) -> Decision:
    """Decide whether a tool call may run.

    No value of `input` raises an exception: a call that cannot be parsed needs approval. Limits and data flow depend on
    stored state, so only a guard or a hook applies them.

    Args:
        tool: The tool's name.
        input: The tool's arguments, or its command or path as a string.
        policy: The policy to apply. Defaults to the user's policy.json.
        cwd: The project directory. Defaults to the working directory of this process.
        kind: What a custom tool does, such as `"shell"` or `"read"`.
        argument: The name of the argument that holds a custom tool's command or path.
        labels: The labels of the call's run, for rules with `labels`.
        earlier_tools: The tools already called in the run, for rules with `after`. For this and for `labels`, `None`
            means that the run is unknown, so that a rule that stops calls applies and an allow rule does not.

    Returns:
        The strictest decision for any command or file in the call.

    Raises:
        ConfigError: `policy` is `None` and the user's policy.json is invalid.
    """
    if policy is None:
        policy = current()
    strictest_decision = _ALLOW_DECISION
    try:
        is_plain_call = type(input) is dict and not argument and kind in (None, "other")
        if is_plain_call and (decision := _decide_by_arguments(tool, input, policy, kind, labels, earlier_tools)):
            return decision
        # Only the user's rules can restrict access to a file's metadata.
        call = ParsedCall(tool, input, cwd, kind, bool(policy.rules))
        call.scan_arguments(argument)
        rules = [
            rule
            for rule in (policy.index.get_rules(tool, call.kind) if policy.rules else ())
            if matching.is_applicable(rule, call.arguments, labels, earlier_tools)
        ]
        for decision in _iter_decisions(call, policy, _UserRules(rules, call, labels) if rules else None):
            if (
                strictest_decision is _ALLOW_DECISION
                or _STRICTNESS_BY_ACTION[decision.action] > _STRICTNESS_BY_ACTION[strictest_decision.action]
            ):
                strictest_decision = decision
                if strictest_decision.action == "block":
                    break
        scan_error = call.error_message
    except Exception as error:  # arguments are arbitrary objects, and a guard that raises may be skipped
        scan_error = f"the input could not be read ({type(error).__name__})"
    if scan_error and strictest_decision.action == "allow":
        reason = f"This call cannot be checked: {scan_error}. Send it as smaller, simpler calls."
        return Decision("needs_approval", "unparseable", reason)
    return strictest_decision


def find_limits(
    tool: str,
    tool_input: object,
    policy: Policy,
    cwd: str | None,
    kind: Kind | None,
    argument: str | None,
    labels: Mapping[str, str] | None,
) -> list[tuple[Limit, object]]:
    """Return each limit of `policy` that counts the call, with the call's decoded arguments.

    The parameters are those of `evaluate`.
    """
    if (limits := policy.index.get_unconditional_limits(tool)) is not None:
        arguments = decode_arguments(tool_input) if isinstance(tool_input, str) else tool_input
        return [(limit, arguments) for limit in limits]
    call = ParsedCall(tool, tool_input, cwd, kind)
    call.scan_arguments(argument)
    return [
        (limit, call.arguments)
        for limit in policy.index.get_limits(tool, call.kind)
        if matching.is_applicable(limit.selector, call.arguments, labels, ())
        and (call.error_message or matching.matches_call(limit.selector, call))
    ]


def _decide_by_arguments(
    tool: str,
    arguments: Any,
    policy: Policy,
    kind: Kind | None,
    labels: Mapping[str, str] | None,
    earlier_tools: Collection[str] | None,
) -> Decision | None:
    """Return the decision for a call without parsing it, or `None` if it may contain a command or a path.

    `arguments` is a dictionary. The other parameters are those of `evaluate`.
    """
    if (tool_kind := get_opaque_kind(tool, arguments)) is None:
        return None
    for rule in policy.index.get_rules(tool, kind or tool_kind, False) if policy.rules else ():
        if matching.is_applicable(rule, arguments, labels, earlier_tools):
            needs_parsing = rule.command_pattern or rule.path_pattern or rule.when
            return None if needs_parsing else _build_user_decision(rule, labels, "")
    return _ALLOW_DECISION if policy.default_decision == "allow" else _build_default_decision(policy, "")


def _iter_decisions(call: ParsedCall, policy: Policy, user_rules: _UserRules | None) -> Iterator[Decision]:
    for step in call.steps:
        needs_protection_check = step.files or step.facts or step.program in self_protection.PROTECTED_PROGRAMS
        if needs_protection_check and (refusal := self_protection.check_step(step, call.home, call.cwd)):
            yield refusal
    starter_set = _get_enabled_rules(policy.disable)
    for step in call.steps:
        is_command = call.kind == "shell" or not step.files
        if is_command:
            if user_rules and (decision := user_rules.decide_step(step, None)):
                yield decision
            else:
                if not (policy.allow_build_cleanup and "@build-output" in step.facts):
                    for rule in starter_set.match_command(step):
                        if not _is_command_exempt(rule, call, step):
                            yield _build_starter_decision(rule, step.text)
                if policy.default_decision != "allow" and not step.parent:
                    yield _build_default_decision(policy, step.text)
        for file_access in step.files:
            if user_rules and (decision := user_rules.decide_step(step, file_access)):
                yield decision
                continue
            path, access = file_access
            if access != "look" and access != "alter":
                for rule in starter_set.match_path(path, access, call.home):
                    if not _is_access_exempt(rule, call, step, path, access):
                        yield _build_starter_decision(rule, step.text if is_command else path)
            if policy.default_decision != "allow" and not is_command:
                yield _build_default_decision(policy, path)
    for step in call.steps:  # checked last, so that `rm -rf ~` is reported as a recursive delete
        if step.files and (refusal := self_protection.check_ancestor_directories(step, call.home, call.cwd)):
            yield refusal


def _is_command_exempt(rule: StarterRule, call: ParsedCall, step: Step) -> bool:
    if rule.spares_captured:
        call.output_log.resolve_facts()
        return "@captured" in step.facts
    return rule.spares_disposable and "@disposable" in step.facts


def _is_access_exempt(rule: StarterRule, call: ParsedCall, step: Step, path: str, access: Access) -> bool:
    if rule.spares_undisclosed:
        return call.output_log.is_harmless_access(step, path, access)
    return (rule.spares_edits and step.is_edit_only(path)) or (path, access) in step.scratch_files


@functools.lru_cache(maxsize=32)
def _get_enabled_rules(disabled_names: frozenset[str]) -> RuleSet:
    return RuleSet(tuple(rule for rule in starter_rules() if disabled_names.isdisjoint(rule.switches)))


class _UserRules:
    """The user's `rules` that are applicable to `call`, whose run has `labels` or is unknown if they are `None`."""

    def __init__(self, rules: list[Rule], call: ParsedCall, labels: Mapping[str, str] | None) -> None:
        self._rules = rules
        self._call = call
        self._labels = labels
        self._predicate_results: dict[int, bool] = {}

    def decide_step(self, step: Step, file_access: tuple[str, Access] | None) -> Decision | None:
        """Return the decision of the first rule that matches `step`, or only its `file_access` if that is given."""
        call = self._call
        for rule in self._rules:
            if not matching.matches_step(rule, call, step, file_access):
                continue
            try:
                if rule.when and not self._evaluate_predicate(rule.when):
                    continue
            except Exception as error:  # The message is omitted because it may quote a secret argument.
                return Decision("block", rule.name, f"The rule's `when` predicate raised {type(error).__name__}.")
            matched_text = file_access[0] if file_access and (rule.path_pattern or call.kind != "shell") else step.text
            if (
                rule.command_pattern
                and call.kind == "shell"
                and not compile_text_glob(rule.command_pattern)(matched_text)
            ):
                matched_text = call.text
            return _build_user_decision(rule, self._labels, matched_text)
        return None

    def _evaluate_predicate(self, predicate: Callable[[CallInfo], bool]) -> bool:
        """Return the result of `predicate`, calling it only once however many commands and files the call has."""
        if id(predicate) not in self._predicate_results:
            arguments = get_fields(self._call.arguments)
            arguments = {"input": self._call.arguments} if arguments is None else arguments
            result = predicate(CallInfo(self._call.tool, arguments, self._labels or {}))
            if isinstance(result, Coroutine):  # It would be true without having run.
                result.close()
                raise TypeError("when must be a synchronous function")
            self._predicate_results[id(predicate)] = bool(result)
        return self._predicate_results[id(predicate)]


def _build_user_decision(rule: Rule, labels: Mapping[str, str] | None, matched_text: str) -> Decision:
    reason = rule.message or _DEFAULT_REASONS[rule.decision]
    if labels is None and (rule.labels or rule.after):
        reason += " The rule depends on the run, and this call is outside any run."
    return Decision(rule.decision, rule.name, reason, _format_matched_text(matched_text) if matched_text else None)


def _build_starter_decision(rule: StarterRule, matched_text: str) -> Decision:
    return Decision(rule.decision, rule.name, rule.message, _format_matched_text(matched_text))


def _build_default_decision(policy: Policy, matched_text: str) -> Decision:
    reason = f"No rule allows this. {_DEFAULT_REASONS[policy.default_decision]}"
    return Decision(policy.default_decision, "default-decision", reason, _format_matched_text(matched_text))


def _format_matched_text(matched_text: str) -> str | None:
    return matched_text.replace(DOWNLOADED_TEXT, UNKNOWN_TEXT) or None
