"""Temporary home directories, and timing of whole processes in them.

This process stays small and never imports the ledger, because a child's peak memory starts from its parent's.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

AGENTOBS_EXECUTABLE = str(Path(sys.executable).with_name("agentobs"))
TRANSCRIPT_DIRECTORIES = ".claude/projects", ".codex/sessions"


class ProcessResult(NamedTuple):
    """A process's time to exit and to its first byte of output, and the peak memory of its largest process."""

    total_seconds: float
    first_byte_seconds: float
    peak_megabytes: float
    output: bytes


def compute_median_seconds(runs: list[ProcessResult]) -> float:
    return statistics.median(run.total_seconds for run in runs)


def run_interleaved(round_count: int, **benchmarks: Callable[[], ProcessResult]) -> dict[str, list[ProcessResult]]:
    """Run `benchmarks` in turn for `round_count` rounds, so that machine load affects them equally."""
    runs: dict[str, list[ProcessResult]] = {name: [] for name in benchmarks}
    for _ in range(round_count):
        for name, benchmark in benchmarks.items():
            runs[name].append(benchmark())
            time.sleep(0.005)  # keep a daemon's deferred writes out of the next benchmark's time
    return runs


def format_duration(seconds: float) -> str:
    unit_seconds, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if max(seconds, 1e-6) >= pair[0])
    return f"{seconds / unit_seconds:.3g} {unit}".replace("1e+03", "1000")


class TemporaryHome:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.environment = {"HOME": str(directory), "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TZ": "UTC"}

    def add_history(self, history: Path) -> None:
        """Copy the transcripts in `history` into this home, as hard links where the file system allows it."""

        def link_file(source: str, target: str) -> None:
            try:
                os.link(source, target)
            except OSError:
                shutil.copy2(source, target)

        for subdirectory in TRANSCRIPT_DIRECTORIES:
            if (history / subdirectory).is_dir():
                shutil.copytree(
                    history / subdirectory, self.directory / subdirectory, copy_function=link_file, dirs_exist_ok=True
                )

    def start_process(self, *command: object, **options: Any) -> subprocess.Popen[bytes]:
        options = {"env": self.environment, "cwd": self.directory, "stdout": subprocess.PIPE, **options}
        return subprocess.Popen(list(map(str, command)), **options)

    def run_process(
        self, *command: object, input: bytes = b"", expected_exit_codes: tuple[int, ...] = (0,), **variables: str
    ) -> ProcessResult:
        with tempfile.TemporaryFile() as stderr_file:
            start_time, environment = time.perf_counter(), self.environment | variables
            with self.start_process(
                *command, env=environment, stdin=subprocess.PIPE, stderr=stderr_file, bufsize=0
            ) as process:
                with contextlib.suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(input)
                output = process.stdout.read(1)
                first_byte_time = time.perf_counter()
                while chunk := process.stdout.read(2**20):
                    output += chunk if len(output) < 2**22 else b""  # discard the bulk of a large export
                _, status, usage = os.wait4(process.pid, 0)
                end_time = time.perf_counter()
            if os.waitstatus_to_exitcode(status) not in expected_exit_codes:
                stderr_file.seek(0)
                raise RuntimeError(f"{command} failed: {stderr_file.read().decode()[-2000:]}")
        return ProcessResult(
            end_time - start_time,
            first_byte_time - start_time,
            usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
            output,
        )

    def run_agentobs(self, *arguments: object, **options: Any) -> ProcessResult:
        return self.run_process(AGENTOBS_EXECUTABLE, *arguments, **options)

    def call_function(self, qualified_name: str, *arguments: object) -> Any:
        """Call the benchmark function `qualified_name` (`module.function`) in a new process and return its result."""
        code = f"import json, {qualified_name.rpartition('.')[0]}; print(json.dumps({qualified_name}(*{arguments!r})))"
        return json.loads(
            self.run_process(sys.executable, "-B", "-c", code, PYTHONPATH=str(Path(__file__).parent)).output
        )

    def delete_ledger(self) -> None:
        """Delete the data directory, including the ledger."""
        shutil.rmtree(self.call_function("probes.get_data_directory"), ignore_errors=True)

    @contextlib.contextmanager
    def run_daemon(self) -> Iterator[int]:
        with self.start_process(AGENTOBS_EXECUTABLE, "daemon") as process:
            try:
                if not process.stdout.readline():
                    raise RuntimeError("the daemon did not start")
                yield process.pid
            finally:
                process.terminate()


class Harness:
    def __init__(self, options: argparse.Namespace, temporary_directory: Path) -> None:
        self.options, self._temporary_directory = options, temporary_directory
        self.safety_net = options.cache / "node_modules/.bin/cc-safety-net"
        # Run the peers' native binaries, because their Node.js and Python launchers would add to their times.
        self.ccusage = self._find_binary("node_modules/@ccusage/*/bin/ccusage")
        self.agentsview = self._find_binary("venv/lib/*/site-packages/agentsview/bin/agentsview")

    def create_home(self, *histories: Path) -> TemporaryHome:
        home = TemporaryHome(Path(tempfile.mkdtemp(dir=self._temporary_directory)))
        for history in histories:
            home.add_history(history)
        return home

    def get_history(self, size: int, kind: str = "mixed") -> Path:
        """Return the directory of a generated history of `kind` and `size`.

        It is regenerated daily, because reports and budgets cover the recent past.
        """
        main_size = self.options.megabytes * (10 if self.options.large else 1)
        if self.options.history and (kind, size) == ("mixed", main_size):
            return self.options.history.resolve()
        directory = self.options.cache / "histories" / f"{kind}-{size}-{self.options.seed}"
        if not (totals_path := directory / "truth.json").exists() or time.time() - totals_path.stat().st_mtime > 86_400:
            shutil.rmtree(directory, ignore_errors=True)
            self.create_home().call_function(f"histories.write_{kind}_history", str(directory), size, self.options.seed)
        return directory

    def describe_machine(self) -> str:
        cpu_model = platform.processor() or platform.machine()
        with contextlib.suppress(OSError, TypeError):
            cpu_model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
        system = f"{platform.system()}, Python {platform.python_version()}"
        return f"{cpu_model}, {os.cpu_count()} cores, {system}, load {os.getloadavg()[0]:.1f} at the start."

    def _find_binary(self, pattern: str) -> Path:
        [binary] = self.options.cache.glob(pattern)
        binary.chmod(0o755)
        return binary
