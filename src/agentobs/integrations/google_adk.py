"""A plugin for Google's Agent Development Kit: `App(..., plugins=[GuardPlugin(guard)])`."""

from typing import Any

from google.adk.plugins import BasePlugin

from agentobs.errors import Denied
from agentobs.guard import FrameworkToolCall, Guard, ToolError, run_in_thread
from agentobs.meters import Metered
from agentobs.meters.fields import get_count
from agentobs.usage import Usage

__all__ = ["GuardPlugin"]


class GuardPlugin(BasePlugin):
    """A runner plugin that evaluates tool calls and meters model calls with `guard`.

    A refused tool call's result is `{"error": reason}`. An exceeded budget raises `BudgetExceeded`.
    """

    def __init__(self, guard: Guard) -> None:
        super().__init__(name="agentobs")
        self.guard = guard
        self._running_calls_by_invocation: dict[str, dict[int, FrameworkToolCall]] = {}
        self._has_local_model = False

    async def before_run_callback(self, *, invocation_context: Any) -> None:
        self._running_calls_by_invocation[invocation_context.invocation_id] = {}
        self._open_scope(invocation_context.invocation_id)

    async def after_run_callback(self, *, invocation_context: Any) -> None:
        for tool_call in self._running_calls_by_invocation.pop(invocation_context.invocation_id, {}).values():
            await tool_call.aend(None, ToolError("the call did not finish"))

    async def on_run_error_callback(self, *, invocation_context: Any, error: Exception) -> None:
        await self.after_run_callback(invocation_context=invocation_context)

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
        self._open_scope(callback_context.invocation_id)
        # ADK wraps a plugin's errors in `RuntimeError`, so a hold refuses every call that it can.
        if self._has_local_model:
            await run_in_thread(self.guard.check_model_call, llm_request.model)

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> None:
        if not llm_response.partial and (usage_metadata := llm_response.usage_metadata):
            usage = Usage(
                input=get_count(usage_metadata, "prompt_token_count"),
                output=get_count(usage_metadata, "candidates_token_count"),
            )
            metered = Metered(llm_response.model_version or "", usage)
            self._has_local_model |= await run_in_thread(self.guard.record_model_call, metered)

    async def before_tool_callback(self, *, tool: Any, tool_args: dict[str, Any], tool_context: Any) -> Any:
        tool_call = self.guard.intercept_tool_call(tool.name, dict(tool_args))
        try:
            await tool_call.abegin()
        except Denied as refusal:  # after an exceeded budget, the next model call ends the run
            return {"error": str(refusal)}
        tool_call.mark_detached()
        self._running_calls_by_invocation.setdefault(tool_context.invocation_id, {})[id(tool_context)] = tool_call
        return None

    async def after_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any, result: Any) -> None:
        has_failed = isinstance(result, dict) and bool(result.get("error") or result.get("isError"))
        await self._end_call(tool_context, result, ToolError(result) if has_failed else None)

    async def on_tool_error_callback(self, *, tool: Any, tool_args: Any, tool_context: Any, error: Exception) -> Any:
        await self._end_call(tool_context, None, error)
        return {"error": str(error)} if isinstance(error, Denied) else None

    def _open_scope(self, invocation_id: str) -> None:
        self._running_calls_by_invocation.setdefault(invocation_id, {})
        self.guard.open_metering_scope(is_active=lambda: invocation_id in self._running_calls_by_invocation)

    async def _end_call(self, tool_context: Any, result: object, error: Exception | None) -> None:
        running_calls = self._running_calls_by_invocation.get(tool_context.invocation_id, {})
        if tool_call := running_calls.pop(id(tool_context), None):
            await tool_call.aend(result, error)
