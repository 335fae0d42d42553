"""Calls that need approval as LangGraph interrupts."""

from collections.abc import Mapping

from langchain.agents.middleware import ToolCallRequest
from langchain_core.messages import AIMessage
from langgraph.types import interrupt

from agentobs.guard import Guard

_SEND_TRIGGER = "__pregel_push"


def wait_for_answer(guard: Guard, request: ToolCallRequest) -> None:
    """Interrupt the graph if `guard` holds the call of `request`, and store the answer that resumes it.

    The answer is a boolean or `{"approved": bool, "by": name}`. Any other value leaves the decision to the ledger.
    """
    call = request.tool_call
    if not can_interrupt(request):
        return
    if queued_call := guard.intercept_tool_call(call["name"], call["args"], call_id=call["id"]).request_approval():
        answer = interrupt(queued_call.to_json())
        fields = answer if isinstance(answer, Mapping) else {"approved": answer}
        if isinstance(is_approved := fields.get("approved"), bool):
            queued_call.record_answer(is_approved, fields.get("by"))


def can_interrupt(request: ToolCallRequest) -> bool:
    """Return whether the graph's current task makes no call other than that of `request`.

    LangGraph resumes a task from its start and matches answers by position, so a task with several calls would repeat
    those that have run, and could apply one call's answer to another.
    """
    if _SEND_TRIGGER in request.runtime.config.get("metadata", {}).get("langgraph_triggers", ()):
        return True
    state = request.state
    messages = state.get("messages", ()) if isinstance(state, Mapping) else getattr(state, "messages", state)
    last_reply = next((message for message in reversed(list(messages)) if isinstance(message, AIMessage)), None)
    return last_reply is not None and len(last_reply.tool_calls) == 1
