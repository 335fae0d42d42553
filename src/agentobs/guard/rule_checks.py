"""Evaluation of a call against a policy's rules and data flow, with the state of the call's run."""

import contextlib
import json
from collections.abc import Mapping

from agentobs.guard.calls import Call
from agentobs.policy import Decision, Policy, evaluate
from agentobs.redaction import summarise
lazy from agentobs.policy import data_flow
lazy from agentobs.policy.calls import decode_arguments
lazy from agentobs.policy.conditions import get_fields, list_argument_values

UNTRUSTED_DESTINATION_RULE = "untrusted-destination"
UNTRUSTED_CONTEXT_RULE = "after-untrusted-result"

_FRAMEWORK_PACKAGES = frozenset({"agents", "langchain_core", "langgraph", "mcp", "mcp_types", "pydantic_ai"})


def evaluate_rules(call: Call, policy: Policy, *, is_shadow: bool = False) -> Decision:
    """Return the decision of the rules and data flow of `policy`, the shadow policy if `is_shadow`, for `call`."""
    earlier_tools = call.history.tool_names if call.history and call.earlier_tools is None else call.earlier_tools
    decision = evaluate(
        call.tool,
        call.input,  # type: ignore[arg-type]
        policy,
        call.cwd,
        kind=call.kind,
        argument=call.argument,
        labels=call.labels,
        earlier_tools=earlier_tools,
    )
    if decision.action == "block" or not ((call.flow and call.flow.sink) or policy.tools):
        return decision
    return merge_decisions(decision, _check_data_flow(call, policy, is_shadow))


def merge_decisions(decision: Decision, refusal: Decision | None) -> Decision:
    """Return the stricter of `decision` and `refusal`. If both need approval, the approver gets both reasons."""
    if refusal is None:
        return decision
    if decision.action != refusal.action:
        return refusal
    return Decision(decision.action, decision.rule, f"{decision.reason} {refusal.reason}", decision.command)


def record_result(call: Call, policy: Policy, shadow_policy: Policy | None, result: object) -> None:
    """Add `result`, the return value or exception of `call`, to its run's history under both policies."""
    if call.history:
        flow = call.flow
        if policy.tools and not (flow and flow.trusted):
            flow = policy.index.get_flow(call.tool)
        call.history.add_result(call.tool, flow, call.input, result)
        if shadow_policy and shadow_policy.tools and (shadow_flow := shadow_policy.index.get_flow(call.tool)) != flow:
            call.history.trust_result(shadow_flow, call.input, result, is_shadow=True)


def is_framework_object(value: object) -> bool:
    """Return whether the type of `value` belongs to an agent framework, as a message or a run context does."""
    return type(value).__module__.partition(".")[0] in _FRAMEWORK_PACKAGES


def unwrap_result(result: object) -> object:
    """Return the tool's own value from the message or MCP content that a framework or client wraps around `result`."""
    if is_framework_object(result):
        fields = get_fields(result) or {}
        # MCP servers wrap a value that is not an object as `{"result": value}`.
        if isinstance(structure := fields.get("structured_content"), Mapping) and structure.keys() == {"result"}:
            return structure["result"]
        names = "structured_content", "return_value", "content", "text"
        value = next((value for name in names if (value := fields.get(name)) is not None), None)
        return result if value is None else unwrap_result(value)
    if isinstance(result, Mapping) and result.get("type") == "text" and result.keys() - {"id"} == {"type", "text"}:
        return result["text"]
    if isinstance(result, list) and result and (value := unwrap_result(result[0])) is not result[0]:
        # MCP servers send a list as one text block for each item.
        return value if len(result) == 1 else [_decode_object(unwrap_result(block)) for block in result]
    return result


def _decode_object(value: object) -> object:
    """Return `value` decoded if it is the JSON text of an object, and unchanged otherwise."""
    if isinstance(value, str) and value.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _check_data_flow(call: Call, policy: Policy, is_shadow: bool) -> Decision | None:
    arguments = decode_arguments(call.input) if isinstance(call.input, str) else call.input
    policy_flow = policy.index.get_flow(call.tool) if policy.tools else None
    try:
        for flow in (call.flow, policy_flow):
            if not (flow and (sink := flow.sink)):
                continue
            if sink is not True and (decision := _check_destinations(call, policy, arguments, sink, is_shadow)):
                return decision
            # A name may be misspelled or outdated, so a call with none of them has no known destination.
            is_unbound = (
                sink is not True
                and (flow is policy_flow or (not call.is_intercepted and _names_object_fields(arguments, sink)))
                and not _has_any_argument(arguments, sink)
            )
            if (sink is True or is_unbound) and (decision := _check_untrusted_context(call)):
                return decision
    except Exception as error:  # The arguments are arbitrary objects.
        reason = f"The destinations of this call cannot be checked ({type(error).__name__})."
        return Decision("needs_approval", UNTRUSTED_DESTINATION_RULE, reason)
    return None


def _names_object_fields(arguments: object, names: tuple[str, ...]) -> bool:
    """Return whether `names` refer to fields of an object in `arguments`, which the decorator cannot validate.

    Any other absent name is an optional parameter that the call omits.
    """
    return (
        isinstance(arguments, Mapping)
        and arguments.keys().isdisjoint(names)
        and any(get_fields(value) is not None for value in arguments.values())
    )


def _has_any_argument(arguments: object, names: tuple[str, ...]) -> bool:
    return any(value is not None for name in names for value in list_argument_values(arguments, name))


def _check_destinations(
    call: Call, policy: Policy, arguments: object, sink_names: tuple[str, ...], is_shadow: bool
) -> Decision | None:
    history = call.history
    has_term = (history.has_shadow_term if is_shadow else history.has_term) if history else lambda term: False
    if not (untrusted_value := data_flow.find_untrusted_value(arguments, sink_names, has_term, policy.allowlist)):
        return None
    name, value = untrusted_value
    # The value is redacted under its name, so that a password is recognized.
    value_text = summarise({name: value}, 300).partition(":")[2].removesuffix("}")
    reason = f"The value {value_text} in `{name}` came from no trusted source."
    if not call.history:
        reason += " This call is outside any run, so no text is trusted."
    return Decision("needs_approval", UNTRUSTED_DESTINATION_RULE, reason, f"{name}={value_text}")


def _check_untrusted_context(call: Call) -> Decision | None:
    if call.history is None:
        reason = "This call is irreversible and outside any run, so what the model has read is unknown."
    elif tool := call.history.untrusted_tool:
        reason = f"This call is irreversible, and the run has read an untrusted result of `{summarise(tool, 100)}`."
    else:
        return None
    return Decision("needs_approval", UNTRUSTED_CONTEXT_RULE, reason)
