"""A benchmark of redaction: python benchmarks/redaction.py

The ordinary text is the standard library's source. Figures are CPU time, best of five.
"""

import sysconfig
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

lazy from detect_secrets import SecretsCollection
lazy from detect_secrets.settings import default_settings

from agentobs.redaction import redact, summarise

# Each fragment is repeated to fill a text: unclosed delimiters, names that are always rejected, and adjacent secrets.
ADVERSARIAL_FRAGMENTS = [
    *["a", "\\", '"', "%3D", "\x1b[0m", "sk-", "eyJ", "://a:", "://a:b@", "1:AA", "a:1234:", "0Q~aaaaaaaaaaaaaaaa"],
    *["token=", "token=$", 'password="', "password: x1y2z3 ", "password ", "key_", "-token-", "<password>", "TOKEN"],
    *["mysql ", "mysql -p", "curl -u ", "Cookie: a=", "Cookie: a=b; ", "Bearer ", "Authorization:", "pwd='''"],
    *["password: |\n", "kind: Secret\ndata:\n  a: b\n", "token>\n", "cGFzc3dvcmQ", "4111 ", "LOGIN ", " -u a -p "],
    *["-----BEGIN PRIVATE" + " KEY-----\n", "Private-Lines: 1\n" + "A" * 20, "A" * 20 + "\n", "password%3Da1b2c3%26"],
]


def measure_best_seconds(function: Callable[[Any], object], inputs: Sequence[object], repeat_count: int = 5) -> float:
    durations = []
    for _ in range(repeat_count):
        start_time = time.process_time()
        for item in inputs:
            function(item)
        durations.append(time.process_time() - start_time)
    return min(durations)


def read_stdlib_source() -> tuple[list[Path], str]:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return files, "".join(file.read_text("utf-8") for file in files)


def measure_throughput(
    function: Callable[[str], object] = redact, stride_chars: int = 1, repeat_count: int = 5
) -> float:
    """Return the throughput of `function` in MB/s on 8 kB outputs, using one output in every `stride`."""
    source_text = read_stdlib_source()[1]
    outputs = [source_text[offset : offset + 8000] for offset in range(0, len(source_text), 8000 * stride_chars)]
    return sum(map(len, outputs)) / measure_best_seconds(function, outputs, repeat_count) / 1e6


def measure_detect_secrets() -> float:
    def scan_text(text: str) -> None:
        (file := Path(directory, "output.txt")).write_text(text, "utf-8")
        SecretsCollection().scan_file(str(file))

    with tempfile.TemporaryDirectory() as directory, default_settings():
        return measure_throughput(scan_text, stride_chars=30, repeat_count=2)


def main() -> None:
    print(f"first call: {measure_best_seconds(summarise, ['git status'], 1) * 1e3:.1f} ms")
    files, source_text = read_stdlib_source()
    print(f"redact, 8 kB outputs: {measure_throughput():.0f} MB/s")
    for size in (50, 500, 1500):
        texts = [source_text[offset : offset + size] for offset in range(0, len(source_text), 1500)]
        print(f"summarise, {size} characters: {measure_best_seconds(summarise, texts) / len(texts) * 1e6:.1f} µs")
    calls = [{"command": f"pytest -q tests/test_{file.name}", "description": "Run the tests"} for file in files] * 20
    print(f"summarise, small dict: {measure_best_seconds(summarise, calls) / len(calls) * 1e6:.1f} µs")

    rows = []
    for fragment in ADVERSARIAL_FRAGMENTS:
        small_input_seconds, large_input_seconds = (
            measure_best_seconds(redact, [fragment * (size // len(fragment))], 2) for size in (20_000, 160_000)
        )
        rows.append((large_input_seconds, large_input_seconds / small_input_seconds / 8, fragment))
    slowest_row, steepest_row = max(rows), max(rows, key=lambda row: row[1])
    print(f"slowest hostile text: {0.16 / slowest_row[0]:.2f} MB/s ({slowest_row[2]!r})")
    print(f"steepest growth in cost a byte at 8 times the size: {steepest_row[1]:.1f} times ({steepest_row[2]!r})")


if __name__ == "__main__":
    main()
