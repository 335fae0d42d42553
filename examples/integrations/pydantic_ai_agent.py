"""A Pydantic AI agent whose mock model requests a dangerous command, then repeats the refusal."""

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from agentobs.integrations.pydantic_ai import GuardCapability
from agentobs.testing import MemoryGuard  # in your own program: agentobs.Guard


def generate_response(messages, info):
    if len(messages) == 1:
        return ModelResponse([ToolCallPart("shell", {"command": "rm -rf /"})])
    return ModelResponse([TextPart(messages[-1].parts[0].content)])


def shell(command: str) -> str:
    """Pretend to run a command."""
    return f"ran {command}"


agent = Agent(FunctionModel(generate_response), tools=[shell], capabilities=[GuardCapability(MemoryGuard())])

if __name__ == "__main__":
    import asyncio

    print(asyncio.run(agent.run("Free some disk space.")).output)
