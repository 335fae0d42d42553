"""An asyncio agent loop that serves two customers concurrently, each with a separate limit.

AGENTOBS_HOME=$(mktemp -d) python examples/agent_loop_async.py
"""

import asyncio
from types import SimpleNamespace

from agentobs import Budget, Guard, Usage

guard = Guard("async-ops-bot", budgets=[Budget(tokens=50_000, period="run")])


@guard.model
async def call_model(last_result: str) -> SimpleNamespace:
    await asyncio.sleep(0.01)
    command = "git push --force" if not last_result else "git push --force-with-lease"
    return SimpleNamespace(command=command, model="claude-sonnet-4-6", usage=Usage(input=19_000, output=1_000))


@guard.tool(on_refusal="return")
async def shell(command: str) -> str:
    return f"(pretended to run {command})"


@guard.run
async def run_agent(customer: str) -> None:
    result = ""
    while True:
        response = await call_model(result)
        result = await shell(response.command)
        print(f"{customer}: {response.command} -> {result}")


async def main() -> None:
    for error in await asyncio.gather(run_agent("acme"), run_agent("globex"), return_exceptions=True):
        print(error)


if __name__ == "__main__":
    asyncio.run(main())
