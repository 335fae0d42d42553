import asyncio
import os
import sys

import pytest

from agentobs import Budget, budget

from support.session_builder import build_sample_session

mcp = pytest.importorskip("mcp")


def test_official_client_calls_every_tool_over_stdio():
    build_sample_session().write_to_ledger()
    budget.save(Budget(usd=5, period="daily"))

    async def call_all_tools():
        server_parameters = mcp.StdioServerParameters(
            command=sys.executable, args=["-m", "agentobs", "mcp"], env=dict(os.environ)
        )
        async with mcp.Client(mcp.stdio_client(server_parameters)) as client:
            results_by_tool = {}
            for tool in (await client.list_tools()).tools:
                assert tool.annotations.read_only_hint
                arguments = {"range": "all"} if "range" in tool.input_schema["properties"] else {}
                results_by_tool[tool.name] = (await client.call_tool(tool.name, arguments)).structured_content
            assert (await client.call_tool("get_usage", {"range": "soon"})).is_error
            assert (await client.call_tool("set_budget", {})).is_error
            return results_by_tool

    results_by_tool = asyncio.run(call_all_tools())
    assert results_by_tool["get_usage"]["totals"]["costUSD"] == 0.012
    assert results_by_tool["get_budget_status"]["budgets"][0]["limit"] == 5
    assert results_by_tool["get_forecast"]["forecasts"][0]["willExceed"] is False
    assert results_by_tool["get_projects"]["projects"][0]["name"] == "app"
    assert results_by_tool["get_top_tools"]["tools"][0]["name"] == "Bash"
    assert results_by_tool["get_sessions"]["sessions"][0]["health"]["grade"] == "B"
