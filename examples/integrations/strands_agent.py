"""A Strands agent whose mock model requests a dangerous command, then repeats the refusal."""

from strands import Agent, tool
from strands.models import Model

from agentobs.integrations.strands import GuardPlugin
from agentobs.testing import MemoryGuard  # in your own program: agentobs.Guard


class MockModel(Model):
    update_config = structured_output = None

    def get_config(self):
        return {"model_id": "mock"}

    async def stream(self, messages, *args, **options):
        yield {"messageStart": {"role": "assistant"}}
        if tool_result := messages[-1]["content"][0].get("toolResult"):
            yield {"contentBlockDelta": {"delta": tool_result["content"][0]}}
        else:
            yield {"contentBlockStart": {"start": {"toolUse": {"toolUseId": "1", "name": "shell"}}}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"command": "rm -rf /"}'}}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "end_turn" if tool_result else "tool_use"}}


@tool
def shell(command: str) -> str:
    """Pretend to run a command."""
    return f"ran {command}"


agent = Agent(MockModel(), tools=[shell], plugins=[GuardPlugin(MemoryGuard())], callback_handler=None)
print(agent("Free some disk space."))
