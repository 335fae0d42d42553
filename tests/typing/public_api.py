"""Static type assertions for the public API, checked by mypy and never run.

An unused `type: ignore` fails the check.
"""

from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Literal, assert_type

from anthropic import Anthropic

import agentobs
from agentobs import Budget, Cost, Guard, Run, Usage

guard = Guard("bot", budgets=[Budget(usd=20, period="monthly", per="customer"), Budget(usd=0.5, period="run")])


@agentobs.guarded
def run_shell(command: str) -> str:
    return command


@guard.tool(kind="other")
async def issue_refund(order: str, usd: int) -> str:
    return order * usd


@guard.tool
async def stream_lines() -> AsyncIterator[int]:
    yield 1


@guard.run(customer="acme")
def run_agent(task: str) -> int:
    return len(task)


async def main() -> None:
    assert_type(run_shell("ls"), str)
    assert_type(await issue_refund("A1", 5), str)
    assert_type(stream_lines(), AsyncIterator[int])
    assert_type(run_agent("go"), int)
    assert_type(guard.wrap(Anthropic()), Anthropic)
    assert_type(agentobs.redact("text"), str)
    assert_type(agentobs.price("gpt-4o", Usage(input=1)), Cost | None)
    assert_type(agentobs.policy.evaluate("Bash", {}).action, Literal["allow", "block", "needs_approval"])
    assert_type(agentobs.budget.check()[0].exceeded, bool)
    async with guard.run(customer="acme") as run:
        assert_type(run, Run)
        assert_type(run.remaining, Decimal | None)
    run_shell(1)  # type: ignore[arg-type]
    Budget(usd=1, period="hourly")  # type: ignore[arg-type]
    agentobs.gaurd  # type: ignore[attr-defined]  # noqa: B018
