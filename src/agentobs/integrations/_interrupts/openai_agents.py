"""Calls that need approval as interruptions of the OpenAI Agents SDK."""

import inspect
import itertools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from agents import FunctionTool, RunContextWrapper
from agents.tool_context import ToolContext

from agentobs.guard import Guard, run_in_thread


def build_approval_check(guard: Guard, tool: FunctionTool) -> Callable[[Any, Any, str], Awaitable[bool]]:
    """Return a `needs_approval` function that is true if `guard` holds the call or `tool` itself requires approval."""
    name, own_setting = tool.name, tool.needs_approval

    async def needs_approval(context: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        if await run_in_thread(guard.intercept_tool_call(name, arguments, call_id=call_id).request_approval):
            return True
        result = own_setting(context, arguments, call_id) if callable(own_setting) else own_setting
        return bool(await result if inspect.isawaitable(result) else result)

    return needs_approval


def record_approval(guard: Guard, context: ToolContext[Any], name: str, arguments: object) -> None:
    """Store the approval that `context` has for its call of the tool `name`, if `guard` holds it with `arguments`."""
    if context.is_tool_approved(context.qualified_tool_name, context.tool_call_id):
        tool_call = guard.intercept_tool_call(name, arguments, call_id=context.tool_call_id)
        if queued_call := tool_call.request_approval():
            queued_call.record_answer(True)


def record_rejections(
    guard: Guard, context: RunContextWrapper[Any], tools: Sequence[Any], items: Sequence[Any]
) -> None:
    """Deny each queued call whose result ends the model's input `items` and that `context` has as rejected.

    No tool hook runs for such a call. Its name is in `items` or, if the server stores the history, among `tools`.
    """
    mappings = [item for item in items if isinstance(item, Mapping)]
    names = {item["name"] for item in mappings if item.get("type") == "function_call"}
    names |= {tool.qualified_name for tool in tools if isinstance(tool, FunctionTool)}
    for item in itertools.takewhile(lambda item: "output" in item, reversed(mappings)):
        if (call_id := item.get("call_id")) and any(context.is_tool_approved(name, call_id) is False for name in names):
            guard.record_tool_rejection(call_id)
