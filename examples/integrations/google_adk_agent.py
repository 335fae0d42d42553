"""A Google ADK agent whose mock model requests a dangerous command, then repeats the refusal."""

import asyncio

from google.adk.agents import Agent
from google.adk.apps import App
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner

from agentobs.integrations.google_adk import GuardPlugin
from agentobs.testing import MemoryGuard  # in your own program: agentobs.Guard


class MockModel(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        part = {"function_call": {"name": "shell", "args": {"command": "rm -rf /"}}}
        if tool_result := llm_request.contents[-1].parts[0].function_response:
            part = {"text": tool_result.response["error"]}
        yield LlmResponse(content={"role": "model", "parts": [part]})


def shell(command: str) -> str:
    """Pretend to run a command."""
    return f"ran {command}"


agent = Agent(name="assistant", model=MockModel(model="mock"), tools=[shell])
runner = InMemoryRunner(app=App(name="example", root_agent=agent, plugins=[GuardPlugin(MemoryGuard())]))
events = asyncio.run(runner.run_debug("Free some disk space.", quiet=True))
print(events[-1].content.parts[0].text)
