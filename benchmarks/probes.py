"""Functions that `TemporaryHome.call_function` runs inside the measured process."""

import statistics
import time
from collections.abc import Callable
lazy import asyncio

import agentobs
lazy from agentobs._util import paths
lazy from agentobs.hooks.installers import targets
lazy from agentobs.mcp_server import create_server
lazy from agentobs.store import writer
lazy from agentobs.store.ledger import open_ledger
lazy from agentobs.store.rows import Batch, RequestRow, SessionRow
lazy from agentobs.web import api, pages, session_pages


def get_data_directory() -> str:
    return str(paths.get_data_directory())


def install_hooks() -> str:
    """Install the Claude Code hooks and return the command that runs before a tool call."""
    agentobs.onboarding.install_hooks(["claude"])
    return targets.get_installer("claude").get_installed_commands()["PreToolUse"]


def measure_guard(existing_request_count: int = 0) -> dict[str, float]:
    """Return the median seconds of a guarded shell call with a new command, and of a hold with its settlement."""
    _populate_ledger(existing_request_count)
    guard = agentobs.Guard("bench", budgets=[agentobs.Budget(usd=10**7, period="monthly")])
    usage = agentobs.Usage(input=20_000, output=1_000)

    @guard.tool
    def run_shell(command: str) -> str:
        return "ok"

    def hold_and_settle(_: int) -> None:
        with guard.reserve("claude-sonnet-4-6", usage) as hold:
            hold.settle(usage)

    with guard.run():
        return {
            "tool": _measure_median(lambda index: run_shell(f"pytest -q tests/test_{index}.py")),
            "hold": _measure_median(hold_and_settle),
        }


def _measure_median(function: Callable[[int], object]) -> float:
    durations = []
    for index in range(5000):
        start_time = time.perf_counter()
        function(index)
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def _populate_ledger(request_count: int) -> None:
    """Insert `request_count` requests that the guard's budget counts: one per second up to now, 1,000 per session."""
    request_fields = "claude-sonnet-4-6", "standard", 0, "tokens", "exact", 1, 900, 80, 0, 0, 0, 0, 0
    start_second = round(time.time()) - request_count
    for first_second in range(start_second, start_second + request_count, 1000):
        session = SessionRow(f"bench:{first_second}", "bench", first_second * 1000, first_second * 1000 + 999_000)
        rows = [
            RequestRow(f"bench:{second}", session.key, "", second * 1000, *request_fields)
            for second in range(first_second, first_second + 1000)
        ]
        with open_ledger().begin_write() as transaction:
            writer.store_batch(transaction, Batch(rows, sessions=[session]))


def list_routes(session_key: str) -> list[str]:
    """Return the URL of every GET page and API route, using `session_key` for those that need a session."""
    route_paths = [route.path for route in (*pages.ROUTES, *api.ROUTES) if "GET" in route.methods]
    urls = [
        f"{path.replace('{key:path}', session_key)}?range=all" + "&q=total" * path.endswith("search")
        for path in route_paths
    ]
    return [*urls, *(f"/sessions/{session_key}?tab={tab}" for tab in session_pages._CONTEXT_BUILDERS_BY_TAB)]


def measure_mcp_tools() -> dict[str, float]:
    """Return the seconds that each MCP tool takes over the whole history, in a warmed-up server."""

    async def call_each_tool() -> dict[str, float]:
        mcp_server, durations = create_server(), {}
        await mcp_server.call_tool("get_usage", {})
        for tool in await mcp_server.list_tools():
            start_time = time.perf_counter()
            await mcp_server.call_tool(
                tool.name, {"range": "all"} if "range" in tool.input_schema["properties"] else {}
            )
            durations[tool.name] = time.perf_counter() - start_time
        return durations

    return asyncio.run(call_each_tool())
