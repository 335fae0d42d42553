"""A smolagents code agent whose mock model calls a tool with a dangerous command."""

from smolagents import ChatMessage, CodeAgent, Model, tool

from agentobs import Budget
from agentobs.integrations.smolagents import guard_agent
from agentobs.testing import MemoryGuard  # in your own program: agentobs.Guard


class MockModel(Model):
    def generate(self, messages, **options):
        code = "shell('rm -rf /')" if len(messages) == 2 else "final_answer('I was not allowed to.')"
        return ChatMessage("assistant", f"<code>{code}</code>")


@tool
def shell(command: str) -> str:
    """Pretend to run a command.

    Args:
        command: The command line.
    """
    return f"ran {command}"


guard = MemoryGuard(budgets=[Budget(usd=1, period="run")])
agent = guard_agent(guard, CodeAgent([shell], MockModel(), verbosity_level=-1))
with guard.run():
    print(agent.run("Free some disk space."))
print(guard.calls[0].output)
