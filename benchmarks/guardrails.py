"""The cost of a limit and a data-flow check beside a plain guarded call: python benchmarks/guardrails.py"""

import os
import random
import statistics
import string
import tempfile
import time

from agentobs import Budget, Guard
from agentobs.policy import Limit, Policy

CALL_COUNT = 3000
RECIPIENT = "kim@shop.example"


def generate_text(char_count: int) -> str:
    """Return about `char_count` characters of random words, nearly all of them distinct."""
    generator = random.Random(1)
    return " ".join("".join(generator.choices(string.ascii_lowercase, k=7)) for _ in range(char_count // 8))


def measure_call(policy: Policy, sink: tuple[str, ...], trusted_text: str) -> float:
    """Return the median microseconds of a tool call under `policy`, in a run that trusts `trusted_text`."""
    guard = Guard("bench", policy=policy, budgets=[Budget(usd=100, period="monthly")])

    @guard.tool(sink=sink)
    def send_email(to: str, body: str) -> str:
        return "sent"

    durations = []
    with guard.run() as run:
        run.trust(trusted_text, RECIPIENT)
        for index in range(CALL_COUNT):
            start_time = time.perf_counter()
            send_email(RECIPIENT, f"Your order {index} has shipped. Thank you for waiting.")
            durations.append(time.perf_counter() - start_time)
    guard.close()
    return statistics.median(durations) * 10**6


def main() -> None:
    limited_policy = Policy([Limit("emails", tool="send_email", max_calls=10**6, per="run")])
    plain_duration = measure_call(Policy(), (), "")
    print(f"Plain call: {plain_duration:.0f} µs")
    for description, trusted_text in (("a short request", "Answer Kim."), ("1 MB", generate_text(10**6))):
        duration = measure_call(limited_policy, ("to",), trusted_text)
        print(f"With a limit and a sink, {description} trusted: {duration:.0f} µs ({duration / plain_duration:.2f}x)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.environ["AGENTOBS_HOME"] = directory
        main()
