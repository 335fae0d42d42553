"""Calls that need approval as Pydantic AI's deferred tool calls."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.exceptions import ApprovalRequired
from pydantic_ai.messages import ModelMessage, ToolCallPart, ToolReturnPart

from agentobs.guard import Guard


def defer_until_answered(guard: Guard, context: RunContext[Any], call: ToolCallPart, arguments: object) -> None:
    """Defer `call` if `guard` holds it with `arguments`, or store the approval that `context` resumes it with."""
    tool_call = guard.intercept_tool_call(call.tool_name, arguments, call_id=call.tool_call_id)
    if queued_call := tool_call.request_approval():
        if queued_call.is_new or not context.tool_call_approved:
            raise ApprovalRequired(queued_call.to_json())
        metadata = context.tool_call_metadata
        queued_call.record_answer(True, metadata.get("by") if isinstance(metadata, Mapping) else None)


def record_rejections(guard: Guard, messages: Sequence[ModelMessage]) -> None:
    """Deny each queued call that the last of `messages` reports as denied, because no tool hook runs for it."""
    for part in messages[-1].parts if messages else ():
        if isinstance(part, ToolReturnPart) and part.outcome == "denied":
            guard.record_tool_rejection(part.tool_call_id)
