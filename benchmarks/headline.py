"""The headline benchmarks, each with its peer and its target.

Times are medians of whole processes unless a row states otherwise.
"""

import json
import re
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from harness import (
    AGENTOBS_EXECUTABLE,
    TRANSCRIPT_DIRECTORIES,
    Harness,
    ProcessResult,
    TemporaryHome,
    compute_median_seconds,
    format_duration,
    run_interleaved,
)
from hooks import COMMANDS, HookRunner

TOKEN_FIELDS = "inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"
USAGE_COMMAND = "usage", "--all"
SET_BUDGET_COMMAND = "budget", "set", "--monthly", "1000000", "--block"


def run_benchmarks(harness: Harness) -> bool:
    """Print the table and return whether the token totals were correct; a missed target is only reported."""
    table, size_megabytes = HeadlineBenchmarks(harness), harness.options.megabytes
    print("| Work | agentobs | Peer | Ratio | Target | Met |\n|---|---|---|---|---|---|")
    groups = {
        "start": table.measure_startup,
        "library": table.measure_library,
        "hooks": lambda: table.measure_hooks(harness.get_history(size_megabytes)),
        "reports": lambda: table.measure_reports(
            harness.get_history(size_megabytes), round_count=5, cold_target_ratio=2, warm_target_ratio=12
        ),
        "small": lambda: table.measure_reports(
            harness.get_history(size_megabytes // 10), round_count=5, warm_target_ratio=2
        ),
        "search": lambda: table.measure_search(harness.get_history(size_megabytes)),
    }
    if harness.options.large:
        groups = {
            "library": table.measure_large_ledger,
            "hooks": lambda: table.measure_hooks(harness.get_history(size_megabytes * 10)),
            "reports": lambda: table.measure_reports(
                harness.get_history(size_megabytes * 10), round_count=1, cold_target_ratio=15, warm_target_ratio=12
            ),
            "small": lambda: table.measure_single_file(harness.get_history(size_megabytes * 4, "single_file")),
        }
    for name, run_group in groups.items():
        if name in harness.options.groups:
            run_group()
    print("\nA ratio is how many times quicker agentobs is.\n")
    for line in table.accuracy_notes:
        print(f"- {line}")
    return table.totals_match


def print_row(
    label: str, agentobs_result: str, peer: str = "", speed_ratio: str = "", target_text: str = "", is_met: bool = False
) -> None:
    met_text = target_text and ("yes" if is_met else "**no**")
    print(
        f"| {label} | {agentobs_result} | {peer} | {speed_ratio} | {target_text} | {met_text} |",
        flush=True,
    )


def print_comparison(label: str, seconds: float, peer_name: str, peer_seconds: float, min_ratio: float = 0) -> None:
    speed_ratio, target_text = peer_seconds / seconds, f"{min_ratio:g}x" if min_ratio else ""
    print_row(
        label,
        format_duration(seconds),
        f"{peer_name} {format_duration(peer_seconds)}",
        f"{speed_ratio:.2f}x",
        target_text,
        speed_ratio >= min_ratio,
    )


def print_latency(label: str, seconds: float, max_seconds: float) -> None:
    print_row(label, format_duration(seconds), target_text=format_duration(max_seconds), is_met=seconds <= max_seconds)


def print_memory(label: str, megabytes: float, max_megabytes: float, peer: str = "") -> None:
    print_row(label, f"{megabytes:.0f} MB", peer, target_text=f"{max_megabytes} MB", is_met=megabytes < max_megabytes)


def compute_p99_seconds(runs: list[ProcessResult]) -> float:
    return statistics.quantiles((run.total_seconds for run in runs), n=100, method="inclusive")[-1]


def format_history_size(history: Path) -> str:
    size_bytes = sum(
        file.stat().st_size
        for subdirectory in TRANSCRIPT_DIRECTORIES
        for file in (history / subdirectory).rglob("*.jsonl")
    )
    return f"{size_bytes / 1e9:.1f} GB" if size_bytes >= 1e9 else f"{size_bytes / 1e6:.0f} MB"


def read_process_state(pid: int) -> tuple[float, str]:
    """Return the resident megabytes of process `pid`, and a value that changes whenever it uses the CPU."""
    resident_kb, cpu_time = subprocess.check_output(["ps", "-o", "rss=,time=", "-p", str(pid)], text=True).split()
    status_paths = Path(f"/proc/{pid}/task").glob("*/status")
    return int(resident_kb) / 2**10, cpu_time + str(
        [re.findall(r"switches:\s*(\d+)", status_path.read_text()) for status_path in status_paths]
    )


class HeadlineBenchmarks:
    def __init__(self, harness: Harness) -> None:
        self.harness = harness
        self.accuracy_notes: list[str] = []
        self.totals_match = True

    def measure_startup(self) -> None:
        home = self.harness.create_home()
        code = "import time; start = time.perf_counter(); import agentobs; print(time.perf_counter() - start)"
        import_durations = [float(home.run_process(sys.executable, "-c", code).output) for _ in range(9)]
        print_latency("`import agentobs`", statistics.median(import_durations), 0.005)
        print_latency(
            "From there to the first `evaluate`, least CPU time", home.call_function("policy.measure_first_call"), 0.1
        )
        print_latency(
            "`agentobs --help`", compute_median_seconds([home.run_agentobs("--help") for _ in range(15)]), 0.08
        )
        hooks = HookRunner(self.harness, home)
        runs = [hooks.run_agentobs_hook("denied", AGENTOBS_NO_DAEMON="1") for _ in range(9)]
        print_latency(
            "Hook with no daemon and no budget, to its verdict",
            statistics.median(run.first_byte_seconds for run in runs),
            0.1,
        )

    def measure_library(self) -> None:
        home = self.harness.create_home()
        durations = home.call_function("probes.measure_guard")
        print_latency("`@guard.tool` with policy, budget and record", durations["tool"], 150e-6)
        print_latency("A hold and its settlement", durations["hold"], 300e-6)
        print_latency(
            "`policy.evaluate`, a typical new command",
            statistics.median(home.call_function("policy.measure_typical")),
            50e-6,
        )
        agentobs_result, peer_result = (
            home.call_function("redaction.measure_throughput"),
            home.call_function("redaction.measure_detect_secrets"),
        )
        throughputs = (
            f"{agentobs_result:.0f} MB/s",
            f"detect-secrets {peer_result:.2f} MB/s",
            f"{agentobs_result / peer_result:.0f}x",
        )
        print_row("`redact` on tool output", *throughputs, "150 MB/s", agentobs_result >= 150)

    def measure_large_ledger(self) -> None:
        for request_count in (0, 10**6):
            durations = self.harness.create_home().call_function("probes.measure_guard", request_count)
            print_latency(f"`@guard.tool` after {request_count:,} requests", durations["tool"], 150e-6)
            print_latency(f"A hold and its settlement after {request_count:,} requests", durations["hold"], 300e-6)

    def measure_hooks(self, history: Path) -> None:
        home, size_text = self.harness.create_home(), format_history_size(history)
        hooks, runs_during_import = HookRunner(self.harness, home), []
        home.run_agentobs(*SET_BUDGET_COMMAND)
        home.add_history(history)
        with home.run_daemon():
            hooks.run_agentobs_hook()
            with home.start_process(AGENTOBS_EXECUTABLE, "import") as import_process:
                while import_process.poll() is None:
                    runs_during_import.append(hooks.run_agentobs_hook())
            calls = {
                f"{name} {case}": partial(run_hook, case)
                for name, run_hook in (("agentobs", hooks.run_agentobs_hook), ("peer", hooks.run_peer_hook))
                for case in COMMANDS
            }
            runs = run_interleaved(60, **calls, status=hooks.run_status_line, python=hooks.run_bare_python)
            tail_latency_runs = run_interleaved(240, hook=hooks.run_agentobs_hook, status=hooks.run_status_line)
        for case in COMMANDS:
            agentobs_result, peer_result = (
                compute_median_seconds(runs[f"agentobs {case}"]),
                compute_median_seconds(runs[f"peer {case}"]),
            )
            print_comparison(
                f"Hook, {case} call, budget on, {size_text} imported", agentobs_result, "cc-safety-net", peer_result, 5
            )
        print_comparison(
            "Status line",
            compute_median_seconds(runs["status"]),
            "cc-safety-net's hook",
            compute_median_seconds(runs["peer allowed"]),
            5,
        )
        print_row("`python -I -S` doing nothing", format_duration(compute_median_seconds(runs["python"])))
        print_latency("Hook, p99", compute_p99_seconds(tail_latency_runs["hook"]), 0.025)
        print_latency("Status line, p99", compute_p99_seconds(tail_latency_runs["status"]), 0.025)
        print_latency(
            f"Hook during an import, p99 of {len(runs_during_import)}", compute_p99_seconds(runs_during_import), 0.04
        )

    def measure_reports(
        self, history: Path, round_count: int, cold_target_ratio: float = 0, warm_target_ratio: float = 0
    ) -> None:
        home, size_text = self.harness.create_home(history), format_history_size(history)
        run_usage, run_ccusage = (
            partial(home.run_agentobs, *USAGE_COMMAND),
            partial(home.run_process, self.harness.ccusage, "daily", "--offline"),
        )

        def run_first_import() -> ProcessResult:
            home.delete_ledger()
            return run_usage()

        peer_totals = json.loads(run_ccusage("--json").output)["totals"]  # also warms the page cache
        runs = run_interleaved(round_count, first=run_first_import, ccusage=run_ccusage, repeat=run_usage)
        runs["repeat"] += [run_usage() for _ in range(3)]
        peer = "ccusage", compute_median_seconds(runs["ccusage"])
        print_comparison(
            f"First import plus report, {size_text}",
            compute_median_seconds(runs["first"]),
            *peer,
            0.5 if cold_target_ratio else 0,
        )
        peak_megabytes = {
            name: max(run.peak_megabytes for run in benchmark_runs) for name, benchmark_runs in runs.items()
        }
        print_memory(
            f"Its largest process, {size_text}",
            peak_megabytes["first"],
            200,
            f"ccusage {peak_megabytes['ccusage']:.0f} MB",
        )
        print_comparison(
            f"Repeat `usage --all`, {size_text}, no daemon",
            compute_median_seconds(runs["repeat"]),
            *peer,
            cold_target_ratio,
        )
        with home.run_daemon() as pid:
            daemon_runs = [run_usage() for _ in range(16)][1:]
            print_comparison(
                f"Repeat `usage --all`, {size_text}, daemon running",
                compute_median_seconds(daemon_runs),
                *peer,
                warm_target_ratio,
            )
            assert daemon_runs[-1].output == runs["repeat"][-1].output, "the daemon returned a different report"
            self._compare_totals(home, history, "ccusage", peer_totals, peer_totals["totalCost"])
            time.sleep(0.3)
            initial_state = read_process_state(pid)
            time.sleep(2)
            resident_megabytes, cpu_marker = read_process_state(pid)
        is_idle = cpu_marker == initial_state[1]
        resource_summary = f"{resident_megabytes:.0f} MB, {'no' if is_idle else 'some'} CPU"
        print_row(
            f"The daemon, idle after that, {size_text}",
            resource_summary,
            target_text="100 MB, no CPU",
            is_met=is_idle and resident_megabytes < 100,
        )

    def measure_search(self, history: Path) -> None:
        home, size_text = self.harness.create_home(history), format_history_size(history)
        run_agentsview = partial(home.run_process, self.harness.agentsview)
        run_daily_report = partial(run_agentsview, "usage", "daily", "--all", "--offline")
        agentobs_result = (
            home.run_agentobs(*USAGE_COMMAND).total_seconds
            + home.run_agentobs("search", "--all", "total").total_seconds
        )
        sync_seconds = run_agentsview("sync", AGENTSVIEW_NO_DAEMON="1").total_seconds
        print_comparison(
            f"First import, report and search index, {size_text}, one run",
            agentobs_result,
            "agentsview's sync",
            sync_seconds,
            3,
        )
        try:
            run_agentsview("daemon", "start")
            peer_result = json.loads(run_daily_report("--json").output)["totals"]
            with home.run_daemon():
                runs = run_interleaved(9, agentobs=partial(home.run_agentobs, *USAGE_COMMAND), peer=run_daily_report)
        finally:
            run_agentsview("daemon", "stop")
        label = f"Repeat `usage --all`, {size_text}, both daemons running"
        print_comparison(
            label, compute_median_seconds(runs["agentobs"]), "agentsview", compute_median_seconds(runs["peer"]), 3
        )
        self._compare_totals(home, history, "agentsview", peer_result, peer_result["totalCost"]["microdollars"] / 1e6)

    def measure_single_file(self, history: Path) -> None:
        home = self.harness.create_home(history)
        run = home.run_agentobs("import")
        print_memory(
            f"Import of one file of {format_history_size(history)}, in {format_duration(run.total_seconds)}",
            run.peak_megabytes,
            200,
        )
        self._compare_totals(home, history)

    def _compare_totals(
        self, home: TemporaryHome, history: Path, peer: str = "", peer_totals: dict | None = None, peer_usd: float = 0
    ) -> None:
        totals, notes = json.loads(home.run_agentobs(*USAGE_COMMAND, "--json").output)["total"], []

        def format_differences(other_totals: dict) -> str:
            return ", ".join(
                f"{name} {other_totals[name] - totals[name]:+,}"
                for name in TOKEN_FIELDS
                if other_totals[name] != totals[name]
            )

        if (totals_path := history / "truth.json").exists():
            errors = format_differences(json.loads(totals_path.read_text())["total"])
            self.totals_match &= not errors
            notes.append(f"**the true tokens differ: {errors}**" if errors else "agentobs' tokens are the true ones")
        if peer_totals:
            differences = format_differences({"cacheWriteTokens": peer_totals["cacheCreationTokens"], **peer_totals})
            token_comparison = f"differ ({differences})" if differences else "are the same"
            notes.append(
                f"{peer}'s {token_comparison}; it says ${peer_usd:,.2f} and agentobs ${totals['costUSD']:,.2f}"
            )
        self.accuracy_notes.append(f"{format_history_size(history)}: {'; '.join(notes)}.")
