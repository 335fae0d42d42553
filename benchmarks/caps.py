"""A check that concurrent workers stay under a $1 budget, as billed by the mock provider.

Workers repeat a $0.075 call until it is refused. Run it from a checkout, with the test dependencies:

    python benchmarks/caps.py [WORD ...]

The words select the rows whose names contain all of them. Every row uses a new ledger in a temporary directory.
"""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import openai.resources.chat  # noqa: F401 - loaded before the workers fork
import pytest

from agentobs import Budget, BudgetExceeded, Guard, Usage, price
from agentobs.testing import MemoryGuard

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.postgres import PostgresServer
from support.providers import CACHED_USAGE, CALL_USAGE, MODELS_BY_API, MockProvider, send_prompt

MODEL, LATENCY_SECONDS = MODELS_BY_API["anthropic"], 0.15
SENTENCE = "The ship left the harbour before dawn, heavy with salt. "
fork_context = multiprocessing.get_context("fork")


class Case(NamedTuple):
    name: str
    api: str = "anthropic"  # or "reserve"
    prompt_tokens: int = CALL_USAGE.input
    is_tiny_prompt: bool = False  # the mock reports `prompt_tokens` for a single word
    max_tokens: int | None = CALL_USAGE.output
    kills_worker: bool = False
    min_usd: Decimal = Decimal(0)

    def build_prompt(self) -> str:
        return "Hello" if self.is_tiny_prompt else SENTENCE * (self.prompt_tokens * 4 // len(SENTENCE))

    def compute_usage(self, body: dict[str, Any]) -> Usage:
        """Return the usage for the request `body`, with the maximum output it allows (16,384 tokens for gpt-4o)."""
        return Usage(
            input=self.prompt_tokens, output=body.get("max_tokens") or body.get("max_completion_tokens") or 16_384
        )


CASES = [
    Case("reserve", "reserve", min_usd=Decimal("0.9")),
    Case("stream", min_usd=Decimal("0.9")),
    Case("stream, tiny prompt", is_tiny_prompt=True, min_usd=Decimal("0.9")),
    Case("reserve, killed", "reserve", kills_worker=True),
    Case("stream, killed", kills_worker=True),
    Case("stream, tiny prompt, killed", is_tiny_prompt=True, kills_worker=True),
    Case("stream, 150k prompts", prompt_tokens=150_000),
    Case("stream, no max_tokens", "chat", max_tokens=None),
]


async def run_worker(case: Case, ledger: str, bill_path: Path, task_count: int, latency_seconds: float) -> None:
    def record_charge(usd: Decimal) -> None:
        with bill_path.open("a") as file:
            file.write(f"{usd}\n")

    guard = Guard("bench", budgets=[Budget(usd=1, period="monthly")], ledger=ledger)
    provider = MockProvider(case.compute_usage, delay_seconds=latency_seconds, on_bill=record_charge)
    client = None if case.api == "reserve" else guard.wrap(provider.create_client(case.api, is_async=True))

    async def call_until_refused() -> None:
        with contextlib.suppress(BudgetExceeded):
            while client:
                async for _ in await send_prompt(
                    client, case.api, case.build_prompt(), max_tokens=case.max_tokens, stream=True
                ):
                    pass
            while True:
                async with guard.reserve(MODEL, CALL_USAGE) as hold:
                    record_charge(price(MODEL, CALL_USAGE).usd)
                    await asyncio.sleep(latency_seconds)
                    hold.settle(CALL_USAGE)

    await asyncio.gather(*(call_until_refused() for _ in range(task_count)))


def measure_billed_usd(case: Case, ledger: str, bill_path: Path, worker_count: int, task_count: int) -> Decimal:
    def start_worker(task_count: int, latency_seconds: float) -> Any:
        worker = fork_context.Process(
            target=lambda: asyncio.run(run_worker(case, ledger, bill_path, task_count, latency_seconds))
        )
        worker.start()
        return worker

    killed_worker = start_worker(1, 60) if case.kills_worker else None
    while killed_worker and killed_worker.is_alive() and not bill_path.exists():
        time.sleep(0.01)
    workers = [start_worker(task_count, LATENCY_SECONDS) for _ in range(worker_count)]
    if killed_worker:
        time.sleep(LATENCY_SECONDS)
        killed_worker.kill()
        killed_worker.join()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    return sum(map(Decimal, bill_path.read_text().split()), Decimal(0))


def iterate_databases() -> Iterator[tuple[str, PostgresServer | None]]:
    yield "SQLite", None
    try:
        server = PostgresServer()
    except pytest.skip.Exception as skip_reason:
        print(f"PostgreSQL is skipped: {skip_reason}")
        return
    with contextlib.closing(server):
        yield "PostgreSQL", server


def main(case_filters: list[str]) -> bool:
    all_passed = True
    for stream in (False, True):
        guard = MemoryGuard()
        list(send_prompt(guard.wrap(MockProvider(CACHED_USAGE).create_client("anthropic")), "anthropic", stream=stream))
        print(f"cached call, {'streamed' if stream else 'whole'}: ${guard.spent}")
        all_passed &= guard.spent == Decimal("0.099")
    for database, server in iterate_databases():
        for workload, worker_count, task_count in (("8 processes", 8, 1), ("64 tasks", 1, 64)):
            for case in CASES:
                name = f"{database}, {workload}, {case.name}"
                if all(case_filter in name for case_filter in case_filters):
                    with tempfile.TemporaryDirectory() as directory:
                        os.environ["AGENTOBS_HOME"] = directory
                        ledger = server.create_database() if server else directory
                        total_usd = measure_billed_usd(case, ledger, Path(directory, "bill"), worker_count, task_count)
                    all_passed &= (is_within_limits := case.min_usd <= total_usd <= 1)
                    print(f"{name:<56} ${total_usd:.4f}{'' if is_within_limits else '  MISSED'}", flush=True)
    return all_passed


if __name__ == "__main__":
    logging.getLogger("agentobs").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as home_directory:
        os.environ["AGENTOBS_HOME"] = home_directory
        sys.exit(not main(sys.argv[1:]))
