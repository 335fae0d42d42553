"""Middleware for LangChain and LangGraph: `create_agent(..., middleware=[GuardMiddleware(guard)])`."""

import contextlib
import weakref
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NotRequired, TypedDict

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.channels import UntrackedValue

from agentobs.errors import ApprovalRequired, Blocked
from agentobs.guard import FrameworkToolCall, Guard, add_guard_resolver, run_in_thread
from agentobs.integrations._interrupts.langgraph import can_interrupt, wait_for_answer
from agentobs.meters import Metered
from agentobs.meters.fields import get_count, get_field
from agentobs.meters.token_counts import build_usage

__all__ = ["GuardMiddleware"]

_guards_by_channel: weakref.WeakValueDictionary[str, Guard] = weakref.WeakValueDictionary()


class GuardMiddleware(AgentMiddleware[Any, Any, Any]):
    """Agent middleware that evaluates tool calls and meters model calls with `guard`.

    A refused tool call becomes an error `ToolMessage` with the reason. An exceeded budget raises `BudgetExceeded`.
    In a custom graph, pass `wrap_tool_call` and `awrap_tool_call` to its `ToolNode`. With `interrupt`, a call that
    needs approval interrupts the graph until `Command(resume=True)` or `False`.
    """

    def __init__(self, guard: Guard, *, interrupt: bool = False) -> None:
        super().__init__()
        self.guard = guard
        self.interrupt = interrupt
        # Each node runs in its own context, so a state channel that is never written marks the graph as guarded.
        channel_name = f"agentobs_guard_{id(guard)}"
        channel_type = NotRequired[Annotated[None, UntrackedValue, PrivateStateAttr]]
        self.state_schema = TypedDict("GuardState", {channel_name: channel_type})  # type: ignore[misc]
        _guards_by_channel[channel_name] = guard
        add_guard_resolver(_find_graph_guard)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        if self.interrupt:
            wait_for_answer(self.guard, request)
        try:
            with self.guard.open_metering_scope():
                return self._intercept_call(request).run(lambda: handler(request), _is_error_message)
        except (Blocked, ApprovalRequired) as refusal:
            return _build_refusal_message(request, refusal)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        if self.interrupt:
            await run_in_thread(wait_for_answer, self.guard, request)
        try:
            with self.guard.open_metering_scope():
                return await self._intercept_call(request).arun(lambda: handler(request), _is_error_message)
        except (Blocked, ApprovalRequired) as refusal:
            return _build_refusal_message(request, refusal)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        with self.guard.open_metering_scope():
            self.guard.check_model_call(_get_model_name(request))
            response = handler(request)
            self._record_usage(request, response)
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        with self.guard.open_metering_scope():
            await run_in_thread(self.guard.check_model_call, _get_model_name(request))
            response = await handler(request)
            await run_in_thread(self._record_usage, request, response)
        return response

    def _intercept_call(self, request: ToolCallRequest) -> FrameworkToolCall:
        call = request.tool_call
        call_id = call["id"] if self.interrupt and can_interrupt(request) else None
        return self.guard.intercept_tool_call(call["name"], call["args"], call_id=call_id)

    def _record_usage(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> None:
        """Record a call to a model that sent no HTTP request, unless LangChain's cache answered it."""
        for message in response.result:
            if (
                isinstance(message, AIMessage)
                and get_field(message.usage_metadata, "total_cost") != 0
                and self.guard.record_model_call(_read_usage(message, _get_model_name(request)))
            ):
                self.guard.record_content(request.messages, message)


def _get_model_name(request: ModelRequest[Any]) -> str:
    candidate_names = (getattr(request.model, name, None) for name in ("model_name", "model", "model_id"))
    return next((name for name in candidate_names if isinstance(name, str)), "")


def _find_graph_guard() -> Guard | None:
    """Return the guard of the graph that is running, for the side requests of other middleware, such as summaries."""
    if read_channel := get_field(var_child_runnable_config.get(), "configurable", "__pregel_read"):
        for channel_name, guard in list(_guards_by_channel.items()):
            with contextlib.suppress(KeyError):
                read_channel(channel_name)
                return guard
    return None


def _read_usage(message: AIMessage, requested_model: str) -> Metered:
    usage = build_usage(
        {
            "prompt": get_count(message.usage_metadata, "input_tokens"),
            "output": get_count(message.usage_metadata, "output_tokens"),
            "cache_read": get_count(message.usage_metadata, "input_token_details", "cache_read"),
            "cache_write": get_count(message.usage_metadata, "input_token_details", "cache_creation"),
        }
    )
    return Metered(requested_model or message.response_metadata.get("model_name") or "", usage)


def _is_error_message(result: object) -> bool:
    return isinstance(result, ToolMessage) and result.status == "error"


def _build_refusal_message(request: ToolCallRequest, refusal: Exception) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(str(refusal), tool_call_id=call["id"], name=call["name"], status="error")
