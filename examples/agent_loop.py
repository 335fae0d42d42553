"""A custom agent loop, guarded by three decorators.

The model is scripted, so this runs offline. Run it with a temporary ledger:

    AGENTOBS_HOME=$(mktemp -d) python examples/agent_loop.py
"""

from dataclasses import dataclass

from agentobs import Budget, BudgetExceeded, Guard, Usage

guard = Guard("ops-bot", budgets=[Budget(usd=0.25, period="run"), Budget(usd=20, period="monthly", per="customer")])


@dataclass
class Response:
    command: str
    model: str = "claude-sonnet-4-6"
    usage: Usage = Usage(input=15_000, output=1_000)


@guard.model  # refused once a budget is exceeded; a provider SDK's response object also works
def call_model(messages: list[str]) -> Response:
    if len(messages) == 1:
        return Response("rm -rf ./build")
    return Response("mv build build.old" if "Blocked" in messages[-1] else "make test")


@guard.tool(on_refusal="return")  # the reason for a refusal becomes the tool's result
def shell(command: str) -> str:
    return f"(pretended to run {command})"


@guard.run  # each call is one run, labeled with its `customer`
def run_agent(task: str, customer: str) -> None:
    messages = [task]
    while True:
        response = call_model(messages)
        messages.append(shell(response.command))
        print(f"{response.command} -> {messages[-1]}")


if __name__ == "__main__":
    try:
        run_agent("Clean up and test", customer="acme")
    except BudgetExceeded as error:
        print(error)
