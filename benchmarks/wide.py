"""Scaling benchmarks of every other command, page, API route, MCP tool and adapter.

Commands run without a daemon. Each page is requested after a change to pricing.json, so no report is cached.
"""

import json
import shutil
import sys
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import AGENTOBS_EXECUTABLE, Harness, TemporaryHome, format_duration
from headline import SET_BUDGET_COMMAND, format_history_size

SMALL_FILE_COUNT = 20_000
COMMANDS = [
    *["import", "usage", "usage --all", "usage --all --by project", "stats --all", "digest", "sessions --all"],
    *["sessions --all --sort health", "session {id}", "session {id} --timeline", "session {id} --optimizer"],
    *["search --all total", "projects --all", "tools --all", "blocks --all", "audit --all", "budget", "forecast"],
    *["outcomes --all", "prs --all", "insights --all", "approvals", "agents", "agents:verify"],
    *["doctor", "pricing list", "export --all --table sessions", "export --all --table requests"],
    *["export --all --table tool-calls", "eval {id} --dry-run --api anthropic --model any"],
    "prune --older-than 30 --dry-run",
]


def run_benchmarks(harness: Harness) -> bool:
    sizes_megabytes = harness.options.wide or (5, 500)
    for group in harness.options.groups:
        {"interfaces": _measure_interfaces, "adapters": _measure_adapters}[group](harness, sizes_megabytes)
    return True


def _measure_adapters(harness: Harness, sizes_megabytes: Sequence[int]) -> None:
    """Measure each of `sizes_megabytes` (MB) as sessions of 250 kB, then a fifth of the largest size as one session."""
    print(
        "| Store | Size | First `import` | Its peak memory | Nothing new | One more turn |\n|---|---|---|---|---|---|"
    )
    for name in harness.create_home().call_function("stores.list_writer_names"):
        for size, is_single_session in (*((size, False) for size in sizes_megabytes), (max(sizes_megabytes) / 5, True)):
            print(measure_adapter(harness.create_home(), name, size, is_single_session), flush=True)


def measure_adapter(home: TemporaryHome, name: str, megabytes: float, is_single_session: bool) -> str:
    session_count, turn_count = home.call_function("stores.write_history", name, megabytes, is_single_session)
    first_import = home.run_agentobs("import")
    if f" {session_count * turn_count:,} requests" not in first_import.output.decode():
        raise RuntimeError(f"{name} has {session_count * turn_count:,} requests. {first_import.output.decode()}")
    unchanged_time, appended_time = map(
        format_duration, home.call_function("stores.measure_incremental_import", name, session_count, turn_count)
    )
    # Delete in a child process, because listing the files here would raise every later child's peak memory.
    home.call_function("shutil.rmtree", str(home.directory))
    size = f"{megabytes:g} MB{', one session' * is_single_session}"
    import_time, peak_memory = format_duration(first_import.total_seconds), f"{first_import.peak_megabytes:.0f} MB"
    return f"| {name} | {size} | {import_time} | {peak_memory} | {unchanged_time} | {appended_time} |"


def _measure_interfaces(harness: Harness, sizes_megabytes: Sequence[int]) -> None:
    histories = {format_history_size(history := harness.get_history(size)): history for size in sizes_megabytes}
    histories[f"{SMALL_FILE_COUNT:,} small files"] = harness.get_history(SMALL_FILE_COUNT, "small_files")
    columns: list[dict[str, float]] = []
    for name, history in histories.items():
        columns.append({})
        for label, seconds in _measure_history(harness.create_home(history)):
            columns[-1][label] = seconds
            print(f"{name}: {label} {format_duration(seconds)}", file=sys.stderr)
    print(f"| Work | {' | '.join(histories)} |\n|---|{'---|' * len(histories)}")
    for label in columns[0]:
        print(f"| {label} | {' | '.join(format_duration(column[label]) for column in columns)} |")
    print()


def _measure_history(home: TemporaryHome) -> Iterator[tuple[str, float]]:
    yield "First `import`", home.run_agentobs("import").total_seconds
    yield "First `search`, which builds the index", home.run_agentobs("search", "--all", "total").total_seconds
    yield "`budget set`", home.run_agentobs(*SET_BUDGET_COMMAND).total_seconds
    [largest_session] = json.loads(home.run_agentobs("sessions", "--all", "-s", "calls", "-n", 1, "--json").output)[
        "sessions"
    ]
    for command in COMMANDS:
        arguments = command.format(id=largest_session["id"]).split()
        run = home.run_agentobs(*arguments, expected_exit_codes=(0, 1) if command == "doctor" else (0,))
        yield f"`{command.format(id='LARGEST')}`", run.total_seconds
    for tool, seconds in home.call_function("probes.measure_mcp_tools").items():
        yield f"MCP `{tool}`", seconds
    yield from _measure_routes(home, f"{largest_session['agent']}:{largest_session['id']}")
    _append_line(home)
    yield "`import` after one line is added to the largest file", home.run_agentobs("import").total_seconds
    yield "`prune --older-than 30`", home.run_agentobs("prune", "--older-than", 30, "--yes").total_seconds


def _measure_routes(home: TemporaryHome, session_key: str) -> Iterator[tuple[str, float]]:
    home.run_agentobs("pricing", "set", "unused-model", "--input", 1, "--output", 1)
    [pricing_path] = home.directory.glob("**/agentobs/pricing.json")
    routes, opener = (
        home.call_function("probes.list_routes", session_key),
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
    )
    with home.start_process(AGENTOBS_EXECUTABLE, "dashboard", "--no-open", "--port", 0) as server:
        try:
            base_url = server.stdout.readline().decode().split()[-1].rstrip("/")
            opener.open(f"{base_url}/budgets").read()
            for route in routes:
                pricing_path.touch()
                start_time = time.perf_counter()
                opener.open(base_url + route).read()
                yield f"GET `{route.replace(session_key, 'LARGEST')}`", time.perf_counter() - start_time
        finally:
            server.terminate()


def _append_line(home: TemporaryHome) -> None:
    path = max((home.directory / ".claude/projects").rglob("*.jsonl"), key=lambda path: path.stat().st_size)
    # Append to a copy, because `path` is a hard link into the shared history.
    copy_path = Path(shutil.copy2(path, home.directory / "copy"))
    with copy_path.open("rb") as lines:
        assistant_line = next(line for line in lines if b'"assistant"' in line)
    with copy_path.open("ab") as output_file:
        output_file.write(assistant_line)
    copy_path.replace(path)
