"""A plugin for Strands Agents: `Agent(..., plugins=[GuardPlugin(guard)])`."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any

from strands.middleware import ExecuteToolStage, InvokeModelStage, ModelStopReason, ToolResultEvent
from strands.plugins import Plugin
from strands.types.exceptions import EventLoopException

from agentobs.errors import AgentobsError, Denied
from agentobs.guard import Guard, ToolError, run_in_thread
from agentobs.meters import Metered
from agentobs.meters.fields import get_count, get_field
from agentobs.usage import Usage

__all__ = ["GuardPlugin"]


class GuardPlugin(Plugin):
    """An agent plugin that evaluates tool calls and meters model calls with `guard`.

    A refused tool call becomes an error result with the reason. An exceeded budget raises `BudgetExceeded`.
    """

    name = "agentobs"

    def __init__(self, guard: Guard) -> None:
        super().__init__()
        self.guard = guard

    def init_agent(self, agent: Any) -> None:
        agent.add_middleware(InvokeModelStage, self._invoke_model)
        agent.add_middleware(ExecuteToolStage, self._execute_tool)
        agent.stream_async = functools.partial(self._stream_agent, agent.stream_async)

    async def _stream_agent(self, stream_async: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """Run the agent in one metering scope, which also covers the summaries of its conversation manager."""
        is_running = True
        try:
            with self.guard.open_metering_scope(is_active=lambda: is_running):
                async with contextlib.aclosing(stream_async(*args, **kwargs)) as events:
                    async for event in events:
                        yield event
        except EventLoopException as error:
            if isinstance(error.original_exception, AgentobsError):
                raise error.original_exception from None
            raise
        finally:
            is_running = False

    async def _invoke_model(self, context: Any, call_next: Any) -> AsyncIterator[Any]:
        model_id = str(get_field(context.model.get_config(), "model_id") or "")
        await run_in_thread(self.guard.check_model_call)
        async for event in call_next(context):
            if isinstance(event, ModelStopReason):
                usage = Usage(
                    input=get_count(event.usage, "inputTokens"), output=get_count(event.usage, "outputTokens")
                )
                await run_in_thread(self.guard.record_model_call, Metered(model_id, usage))
            yield event

    async def _execute_tool(self, context: Any, call_next: Any) -> AsyncIterator[Any]:
        tool_use = context.tool_use
        tool_call = self.guard.intercept_tool_call(tool_use["name"], tool_use["input"])
        try:
            await tool_call.abegin()
        except Denied as refusal:  # after an exceeded budget, the next model call ends the run
            content = [{"text": str(refusal)}]
            yield ToolResultEvent({"toolUseId": tool_use["toolUseId"], "status": "error", "content": content})
            return
        tool_call.mark_detached()
        result_event = None
        try:
            async for event in call_next(context):
                if isinstance(event, ToolResultEvent):
                    result_event = event
                else:
                    yield event
        finally:
            if result_event is None:
                await tool_call.aend(None, ToolError("the call did not finish"))
            else:
                output, has_failed = result_event.tool_result["content"], result_event.tool_result["status"] == "error"
                await tool_call.aend(output, (result_event.exception or ToolError(output)) if has_failed else None)
        if result_event is not None:
            yield result_event
