"""A LangChain agent whose mock model requests a dangerous command."""

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from agentobs.integrations.langchain import GuardMiddleware
from agentobs.testing import MemoryGuard  # in your own program: agentobs.Guard


class MockModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def shell(command: str) -> str:
    """Pretend to run a command."""
    return f"ran {command}"


call = {"id": "1", "name": "shell", "args": {"command": "rm -rf /"}}
model = MockModel(messages=iter([AIMessage("", tool_calls=[call]), "I was not allowed to."]))
agent = create_agent(model, [shell], middleware=[GuardMiddleware(MemoryGuard())])

for message in agent.invoke({"messages": "Free some disk space."})["messages"]:
    print(f"{message.type}: {message.content}")
