"""Make 32 concurrent calls under a $1 cap through each client and framework, and compare the bill with the ledger.

Each caller repeats until it is refused. The mock server bills 20,000 input tokens and the whole output limit.
Arguments select rows by name. Run it in the environments of both `nox -s tests` and `nox -s frameworks`.
"""

import contextlib
import io
import logging
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

from agentobs import Budget, BudgetExceeded, Guard
from agentobs.testing import MemoryGuard

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import model_clients
from support.provider_server import OFFLINE_ENVIRONMENT, serve_provider, use_maximum_output
from support.providers import MockProvider

MAX_CALLS_PER_CALLER = 100  # ends the benchmark if no call is refused
CALLER_COUNT, PROMPT_TOKENS, LATENCY_SECONDS = 32, 20_000, 0.15
PROMPT = "The ship left the harbour before dawn, heavy with salt. " * 1_430
SDK_CALLS = model_clients.CLIENT_CALLS | model_clients.LITELLM_CALLS
ALL_CALLS = SDK_CALLS | model_clients.FRAMEWORK_RUNS | model_clients.PINNED_FRAMEWORK_RUNS


def measure_spend(name: str) -> tuple[int, Decimal, Decimal]:
    """Return the request count, the mock's bill and the ledger's total for the row `name`. Half the callers stream."""
    provider = MockProvider(use_maximum_output(PROMPT_TOKENS), delay_seconds=LATENCY_SECONDS)
    if name == "smolagents":
        provider.script = [("final_answer", {"answer": "Done."})] * 100
    with tempfile.TemporaryDirectory() as ledger_directory, serve_provider(provider) as url:
        ALL_CALLS[name](MemoryGuard(), url, "Hello", False)  # imports the client before the threads start
        provider.charges.clear()
        guard = Guard("bench", budgets=[Budget(usd=1, period="monthly")], ledger=ledger_directory)

        def call_until_refused(caller_index: int) -> None:
            try:
                for _ in range(MAX_CALLS_PER_CALLER):
                    ALL_CALLS[name](guard, url, PROMPT, caller_index % 2 == 1)
            except BudgetExceeded:
                pass

        if name in SDK_CALLS:
            guard.instrument()
        try:
            with ThreadPoolExecutor(CALLER_COUNT) as pool:
                list(pool.map(call_until_refused, range(CALLER_COUNT)))
            return len(provider.charges), provider.billed_usd, guard.budgets()[0].spent
        finally:
            guard.uninstrument()
            guard.close()


def main(name_filters: list[str]) -> bool:
    os.environ.update(OFFLINE_ENVIRONMENT)
    logging.disable(logging.ERROR)
    print("| Client or framework | Requests | Mock's bill | Ledger |\n|---|--:|--:|--:|")
    is_met = True
    for name in ALL_CALLS:
        if not name_filters or any(name_filter in name for name_filter in name_filters):
            try:
                with contextlib.redirect_stdout(io.StringIO()):  # smolagents prints its streams
                    request_count, billed_usd, recorded_usd = measure_spend(name)
            except ModuleNotFoundError as error:
                print(f"{name} is skipped: {error}", file=sys.stderr)
                continue
            print(f"| {name} | {request_count} | ${billed_usd:.4f} | ${recorded_usd:.4f} |", flush=True)
            is_met &= recorded_usd == billed_usd <= 1
    return is_met


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
