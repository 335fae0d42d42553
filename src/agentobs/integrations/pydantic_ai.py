"""A capability for Pydantic AI: `Agent(..., capabilities=[GuardCapability(guard)])`."""

from dataclasses import dataclass, field
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ModelRetry, ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.tools import ToolDefinition

from agentobs import pricing
from agentobs.errors import ApprovalRequired, Blocked
from agentobs.guard import Guard, run_in_thread
from agentobs.integrations._interrupts.pydantic_ai import defer_until_answered, record_rejections
from agentobs.meters import Metered
from agentobs.meters.token_counts import build_usage
from agentobs.usage import Usage

__all__ = ["GuardCapability"]


@dataclass
class GuardCapability(AbstractCapability[Any]):
    """An agent capability that evaluates tool calls and meters model calls with `guard`.

    A refused tool call becomes a failed result with the reason. An exceeded budget raises `BudgetExceeded`.
    With `interrupt`, a call that needs approval is deferred, so the agent's output types must include
    `DeferredToolRequests`.
    """

    guard: Guard
    interrupt: bool = field(default=False, kw_only=True)

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # evaluate the arguments that the tool receives

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        with self.guard.open_metering_scope():
            return await handler()

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        if not output_context.has_function:
            return await handler(output)
        tool_def = output_context.tool_def
        name = output_context.function_name or (tool_def.name if tool_def else "output_function")
        if tool_def and not tool_def.name.startswith("final_result"):  # the name that the model sees
            name = tool_def.name
        try:
            tool_call = self.guard.intercept_tool_call(name, _read_output_arguments(output_context, output))
            return await tool_call.arun(lambda: handler(output))
        except (Blocked, ApprovalRequired) as refusal:
            raise ModelRetry(str(refusal)) from refusal

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        arguments = {name: _to_json_value(value) for name, value in args.items()}
        if len(arguments) == 1 and isinstance(model_fields := next(iter(arguments.values())), dict):
            # If a tool's only parameter is a Pydantic model, the tool's schema lists that model's fields instead.
            schema_names = tool_def.parameters_json_schema.get("properties", {}).keys()
            arguments = arguments if arguments.keys() <= schema_names else model_fields
        if self.interrupt:
            await run_in_thread(defer_until_answered, self.guard, ctx, call, arguments)
        try:
            call_id = call.tool_call_id if self.interrupt else None
            tool_call = self.guard.intercept_tool_call(call.tool_name, arguments, call_id=call_id)
            return await tool_call.arun(lambda: handler(args))
        except (Blocked, ApprovalRequired) as refusal:
            raise ToolFailed(str(refusal)) from refusal

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self.interrupt:
            await run_in_thread(record_rejections, self.guard, request_context.messages)
        # A stream is opened in another task, which inherits the context variables that this hook sets.
        self.guard.open_metering_scope()
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        model = request_context.model
        is_fallback = hasattr(model, "models")  # it is not yet known which of its models will respond
        await run_in_thread(lambda: self.guard.check_model_call(None if is_fallback else _get_model_name(model)))
        return request_context

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        usage = build_usage(
            {
                "prompt": response.usage.input_tokens,
                "output": response.usage.output_tokens,
                "cache_read": response.usage.cache_read_tokens,
                "cache_write": response.usage.cache_write_tokens,
            }
        )
        await run_in_thread(
            lambda: self.guard.record_model_call(Metered(_get_model_name(request_context.model), usage))
        )
        return response


def _get_model_name(model: Model) -> str:
    """Return the name under which `model` is priced, which includes its reseller if that has a price for it."""
    qualified_name = f"{model.system}/{model.model_name}"
    is_reseller = model.system not in ("anthropic", "openai", "google", "google-gla")
    return qualified_name if is_reseller and pricing.price(qualified_name, Usage()) else model.model_name


def _read_output_arguments(output_context: OutputContext, output: Any) -> Any:
    """Return the arguments of an output function, from the `output` that Pydantic AI passes to hooks.

    The only argument of a function arrives without its name, and a model's fields count as the arguments.
    """
    value = _to_json_value(output)
    schema = output_context.object_def.json_schema if output_context.object_def else {}
    parameter_names = list(schema.get("properties", ()))
    if isinstance(value, dict) and (len(parameter_names) != 1 or value.keys() <= {*parameter_names}):
        return {name: _to_json_value(argument) for name, argument in value.items()}
    return {parameter_names[0] if len(parameter_names) == 1 else "text": value}


def _to_json_value(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else value
