"""An integration with smolagents: `agent = guard_agent(guard, CodeAgent(...))`."""

import contextvars
import copy
from collections.abc import Iterator
from typing import Any

from smolagents import AgentGenerationError, FinalAnswerTool, MultiStepAgent

from agentobs.errors import AgentobsError, ConfigError
from agentobs.guard import Guard
from agentobs.meters import Metered
from agentobs.usage import Usage

__all__ = ["guard_agent"]


def guard_agent[A: MultiStepAgent](guard: Guard, agent: A) -> A:
    """Attach `guard` to `agent` and its managed agents.

    A refused tool call fails with the reason, which the model receives. An exceeded budget raises `BudgetExceeded`.
    """
    if (owner_guard := getattr(agent, "_agentobs_guard", None)) is None:
        if (executor_type := getattr(agent, "executor_type", "local")) != "local":
            fix = "Its tools run on another machine. Use guard.instrument() to meter its model calls."
            raise ConfigError(f"cannot guard the tools of an agent with executor_type={executor_type!r}", fix=fix)
        agent.__class__ = type(type(agent).__name__, (_GuardedAgent, type(agent)), {"_agentobs_guard": guard})
    elif owner_guard is not guard:
        raise ConfigError(f"the agent already has the guard {owner_guard.name!r}")
    return agent


class _GuardedAgent:
    """A mixin that guards the tools and model calls of each run."""

    _agentobs_guard: Guard
    _run_context: contextvars.Context
    manager_context: contextvars.Context | None = None  # set while an agent that manages this one runs
    tools: dict[str, Any]
    managed_agents: dict[str, Any]
    model: Any

    def run(self, *args: Any, **kwargs: Any) -> Any:
        # A code agent runs tools and managed agents in a thread that does not inherit the caller's context.
        self._run_context = self.manager_context.copy() if self.manager_context else contextvars.copy_context()
        self._run_context.run(self._agentobs_guard.open_metering_scope)
        self.tools = {name: self._guard_tool(tool) for name, tool in self.tools.items()}
        for managed_agent in self.managed_agents.values():
            if not hasattr(managed_agent, "_agentobs_guard"):
                guard_agent(self._agentobs_guard, managed_agent)
        return super().run(*args, **kwargs)  # type: ignore[misc]

    def _run_stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        steps = super()._run_stream(*args, **kwargs)  # type: ignore[misc]
        self._share_context(self._run_context)
        try:
            while (step := self._run_context.run(next, steps, None)) is not None:
                yield step
        except AgentGenerationError as error:
            if isinstance(error.__cause__, AgentobsError):
                raise error.__cause__ from None
            raise
        finally:
            self._share_context(None)

    def _share_context(self, context: contextvars.Context | None) -> None:
        for managed_agent in self.managed_agents.values():
            managed_agent.manager_context = context

    def _step_stream(self, memory_step: Any) -> Iterator[Any]:
        guard = self._agentobs_guard
        guard.check_model_call()
        try:
            yield from super()._step_stream(memory_step)  # type: ignore[misc]
        finally:
            if token_usage := memory_step.token_usage:
                usage = Usage(input=token_usage.input_tokens, output=token_usage.output_tokens)
                guard.record_model_call(Metered(self.model.model_id or "", usage))

    def _guard_tool(self, tool: Any) -> Any:
        if isinstance(tool, FinalAnswerTool) or getattr(tool, "guarding_agent", None) is self:
            return tool

        def forward(*args: Any, **kwargs: Any) -> Any:
            def run_tool() -> Any:
                arguments = dict(zip(tool.inputs, args, strict=False)) | kwargs
                tool_call = self._agentobs_guard.intercept_tool_call(tool.name, arguments)
                return tool_call.run(lambda: tool(*args, **kwargs))

            return self._run_context.copy().run(run_tool)

        guarded_tool = copy.copy(tool)
        guarded_tool.forward, guarded_tool.is_initialized, guarded_tool.guarding_agent = forward, True, self
        return guarded_tool
