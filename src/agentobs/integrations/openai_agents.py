"""An integration with the OpenAI Agents SDK: `agent = guard_agent(guard, Agent(...))`."""

import copy
import functools
import inspect
import json
import shlex
from collections.abc import Callable
from typing import Any

from agents import Agent, AgentHooks, ApplyPatchTool, CustomTool, FunctionTool, LocalShellTool, ShellTool
from agents.editor import ApplyPatchOperation, ApplyPatchResult
from agents.items import ModelResponse
from agents.models import get_default_model
from agents.tracing import get_current_span, get_current_trace

from agentobs.errors import ConfigError, Denied
from agentobs.guard import Guard, run_in_thread
from agentobs.integrations._interrupts.openai_agents import build_approval_check, record_approval, record_rejections
from agentobs.meters import Metered
from agentobs.usage import Usage

__all__ = ["guard_agent"]


def guard_agent[A: Agent[Any]](guard: Guard, agent: A, *, interrupt: bool = False) -> A:
    """Attach `guard` to `agent`, its clones, its MCP tools, and the agents that it hands off to or uses as tools.

    A refused tool call's result is the reason. An exceeded budget raises `BudgetExceeded` before the next model call.
    With `interrupt`, a function or MCP tool's call that needs approval becomes one of the result's `interruptions`.
    """
    if (owner_guard := getattr(agent, "_agentobs_guard", None)) is None:
        agent.__class__ = _create_guarded_class(type(agent), guard, interrupt)  # type: ignore[arg-type]
        _install_hooks(guard, agent)
    elif owner_guard is not guard:
        raise ConfigError(f"the agent {agent.name!r} already has the guard {owner_guard.name!r}")
    return agent


@functools.lru_cache(maxsize=64)
def _create_guarded_class(agent_class: Any, guard: Guard, interrupt: bool) -> Any:
    """Return a subclass of `agent_class` whose `get_all_tools` wraps each tool with `guard`.

    The SDK's guardrails are set per tool, whereas every turn's tools pass through this method.
    """

    async def get_all_tools(self: Agent[Any], run_context: Any) -> list[Any]:
        _install_hooks(guard, self)
        # This runs in the run's task, which may be the caller's, so the scope ends with the run's trace and spans.
        trace = get_current_trace()
        guard.open_metering_scope(is_active=lambda: get_current_trace() is trace and get_current_span() is not None)
        return [_wrap_tool(guard, tool, interrupt) for tool in await agent_class.get_all_tools(self, run_context)]

    members = {"get_all_tools": get_all_tools, "_agentobs_guard": guard, "_agentobs_interrupt": interrupt}
    return type(agent_class.__name__, (agent_class,), members)


def _install_hooks(guard: Guard, agent: Agent[Any]) -> None:
    if not isinstance(agent.hooks, _GuardHooks):
        agent.hooks = _GuardHooks(guard, agent.hooks or AgentHooks())


def _guard_linked_agent(guard: Guard, agent: object, interrupt: bool) -> None:
    if isinstance(agent, Agent) and not hasattr(agent, "_agentobs_guard"):
        guard_agent(guard, agent, interrupt=interrupt)


class _GuardHooks(AgentHooks[Any]):
    def __init__(self, guard: Guard, user_hooks: Any) -> None:
        self._guard = guard
        self._user_hooks = user_hooks
        for name in vars(AgentHooks[Any].__origin__):  # type: ignore[attr-defined]
            if name.startswith("on_") and name not in vars(_GuardHooks):
                setattr(self, name, getattr(user_hooks, name))

    async def on_handoff(self, context: Any, agent: Agent[Any], source: Agent[Any]) -> None:
        _guard_linked_agent(self._guard, agent, getattr(source, "_agentobs_interrupt", False))
        await self._user_hooks.on_handoff(context, agent=agent, source=source)

    async def on_llm_start(self, context: Any, agent: Agent[Any], system_prompt: Any, input_items: Any) -> None:
        if getattr(agent, "_agentobs_interrupt", False):
            await run_in_thread(record_rejections, self._guard, context, agent.tools, input_items)
        await run_in_thread(self._guard.check_model_call, _get_model_name(agent))
        await self._user_hooks.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        usage = Usage(input=response.usage.input_tokens, output=response.usage.output_tokens)
        await run_in_thread(self._guard.record_model_call, Metered(_get_model_name(agent), usage))
        await self._user_hooks.on_llm_end(context, agent, response)


def _get_model_name(agent: Agent[Any]) -> str:
    name = getattr(agent.model, "model", agent.model) or get_default_model()
    return name.removeprefix("litellm/") if isinstance(name, str) else ""


def _wrap_tool(guard: Guard, tool: Any, interrupt: bool) -> Any:
    can_pause = interrupt and isinstance(tool, FunctionTool)
    if isinstance(tool, FunctionTool | CustomTool):
        _guard_linked_agent(guard, getattr(tool, "_agent_instance", None), interrupt)
        attribute_name, wrapper = (
            "on_invoke_tool",
            _GuardedCallable(guard, tool.name, tool.on_invoke_tool, _parse_arguments, can_pause=can_pause),
        )
    elif isinstance(tool, ShellTool | LocalShellTool) and tool.executor:
        attribute_name, wrapper = "executor", _GuardedCallable(guard, "shell", tool.executor, _read_shell_input)
    elif isinstance(tool, ApplyPatchTool):
        attribute_name, wrapper = "editor", _GuardedEditor(guard, tool.editor)  # type: ignore[assignment]
    else:
        return tool
    setattr(tool := copy.copy(tool), attribute_name, wrapper)
    if can_pause:
        tool.needs_approval = build_approval_check(guard, tool)
    return tool


class _GuardedCallable:
    """A proxy for a tool's `function` that runs each call under `guard`.

    With `can_pause`, the call may be resuming from an interruption, whose approval is stored first.
    """

    def __init__(
        self,
        guard: Guard,
        tool_name: str,
        function: Any,
        read_input: Callable[..., object],
        build_refusal: Callable[[str], object] = str,
        can_pause: bool = False,
    ) -> None:
        self._can_pause = can_pause
        self._guard = guard
        self._tool_name = tool_name
        self._function = function
        self._read_input = read_input
        self._build_refusal = build_refusal

    async def __call__(self, *args: Any) -> Any:
        async def call_function() -> Any:
            result = self._function(*args)
            return await result if inspect.isawaitable(result) else result

        arguments, call_id = self._read_input(*args), None
        if self._can_pause:
            call_id = (context := args[0]).tool_call_id
            await run_in_thread(record_approval, self._guard, context, self._tool_name, arguments)
        tool_call = self._guard.intercept_tool_call(self._tool_name, arguments, call_id=call_id)
        try:
            return await tool_call.arun(call_function, _is_error_result)
        except Denied as refusal:  # if raised here, even `BudgetExceeded` would reach the caller as a `UserError`
            return self._build_refusal(str(refusal))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_function":  # forwarding these would let a copy of the tool drop the proxy
            raise AttributeError(name)
        return getattr(self._function, name)


class _GuardedEditor:
    """A proxy for the `editor` of an `ApplyPatchTool` that runs each file operation under `guard`."""

    def __init__(self, guard: Guard, editor: Any) -> None:
        build_failure = functools.partial(ApplyPatchResult, "failed")
        self.create_file = _GuardedCallable(guard, "create_file", editor.create_file, _read_patch_input, build_failure)
        self.update_file = _GuardedCallable(guard, "edit_file", editor.update_file, _read_patch_input, build_failure)
        self.delete_file = _GuardedCallable(guard, "delete_file", editor.delete_file, _read_patch_input, build_failure)


def _parse_arguments(context: object, text: str) -> object:
    try:
        return json.loads(text or "{}")
    except ValueError, RecursionError:
        return text


def _read_shell_input(request: Any) -> object:
    action = request.data.action
    return {"command": "\n".join(action.commands) if hasattr(action, "commands") else shlex.join(action.command)}


def _read_patch_input(operation: ApplyPatchOperation) -> object:
    return {"paths": [path for path in (operation.path, operation.move_to) if path], "diff": operation.diff}


def _is_error_result(result: object) -> bool:
    return isinstance(result, str) and result.startswith("An error occurred while running the tool")
