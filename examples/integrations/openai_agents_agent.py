"""An OpenAI Agents agent whose mock model requests a dangerous command, then repeats the refusal."""

import asyncio
import json

import httpx2
from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from agentobs.integrations.openai_agents import guard_agent
from agentobs.testing import MemoryGuard  # in your own program: agentobs.Guard


def handle_request(request):
    last_message = json.loads(request.content)["messages"][-1]
    call = {"id": "1", "type": "function", "function": {"name": "shell", "arguments": '{"command": "rm -rf /"}'}}
    message = {"role": "assistant"} | (
        {"content": last_message["content"]} if last_message["role"] == "tool" else {"tool_calls": [call]}
    )
    usage = {"prompt_tokens": 80, "completion_tokens": 20, "total_tokens": 100}
    return httpx2.Response(200, json={"model": "gpt-4o", "choices": [{"message": message}], "usage": usage})


@function_tool
def shell(command: str) -> str:
    """Pretend to run a command."""
    return f"ran {command}"


set_tracing_disabled(True)
guard = MemoryGuard()
client = guard.wrap(
    AsyncOpenAI(api_key="dummy", http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(handle_request)))
)
agent = guard_agent(guard, Agent("cleaner", model=OpenAIChatCompletionsModel("gpt-4o", client), tools=[shell]))

print(asyncio.run(Runner.run(agent, "Free some disk space.")).final_output)
print(f"{len(guard.model_calls)} model calls cost ${guard.spent}")
