"""Tests of each framework integration, with its real model class, against the mock provider."""

import asyncio
lazy from types import SimpleNamespace as Fields

import pytest
lazy from agents.editor import ApplyPatchOperation
lazy from langchain.agents import create_agent
lazy from langchain_core.messages import AIMessage
lazy from langgraph.graph import MessagesState, StateGraph
lazy from langgraph.prebuilt import ToolNode
lazy from mcp.server import MCPServer
lazy from pydantic_ai.models.openai import OpenAIChatModel
lazy from pydantic_ai.providers.openai import OpenAIProvider

from agentobs import Budget, BudgetExceeded, ConfigError, UnpricedModel, policy
from agentobs.policy import Policy, Rule
from agentobs.testing import MemoryGuard
lazy from agentobs.integrations.langchain import GuardMiddleware
lazy from agentobs.integrations.mcp import GuardExtension
lazy from agentobs.integrations.openai_agents import guard_agent
lazy from agentobs.integrations.pydantic_ai import GuardCapability

pytest.importorskip("httpx2")

from support.providers import CACHED_USAGE, CALL_USAGE, MockProvider

SCRIPT = [("shell", {"command": "rm -rf /"}), ("shell", {"command": "ls"})]


def run_pydantic_ai(guard, provider, tool, wrap_client, stream, model):
    Agent = pytest.importorskip("pydantic_ai").Agent
    pytest.importorskip("openai")

    async def consume_events(context, events):
        async for _ in events:
            pass

    chat_model = OpenAIChatModel(
        model, provider=OpenAIProvider(openai_client=wrap_client(provider.create_client("chat", True)))
    )
    agent = Agent(chat_model, tools=[tool], capabilities=[GuardCapability(guard)])
    return asyncio.run(agent.run("Go", event_stream_handler=consume_events if stream else None)).output


def run_openai_agents(guard, provider, tool, wrap_client, stream, model):
    agents = pytest.importorskip("agents")

    agents.set_tracing_disabled(True)
    responses_model = agents.OpenAIResponsesModel(model, wrap_client(provider.create_client("responses", True)))
    agent = guard_agent(guard, agents.Agent("a", model=responses_model, tools=[agents.function_tool(tool)])).clone()

    async def run_async():
        if not stream:
            return await agents.Runner.run(agent, "Go")
        async for _ in (result := agents.Runner.run_streamed(agent, "Go")).stream_events():
            pass
        return result

    return asyncio.run(run_async()).final_output


def run_langchain(guard, provider, tool, wrap_client, stream, model):
    create_agent = pytest.importorskip("langchain.agents").create_agent

    http_clients = {
        "http_client": provider.create_http_client(),
        "http_async_client": provider.create_http_client(True),
    }
    ChatOpenAI = pytest.importorskip("langchain_openai").ChatOpenAI
    chat_model = ChatOpenAI(
        model=model, api_key="dummy", base_url="http://mock.invalid", streaming=stream, **http_clients
    )
    wrap_client(chat_model.root_client)
    wrap_client(chat_model.root_async_client)
    agent, agent_input = create_agent(chat_model, [tool], middleware=[GuardMiddleware(guard)]), {"messages": "Go"}
    return (asyncio.run(agent.ainvoke(agent_input)) if stream else agent.invoke(agent_input))["messages"][-1].content


@pytest.fixture(params=[run_pydantic_ai, run_openai_agents, run_langchain])
def run_agent(request):
    def run_framework(guard, provider, *, is_double_guarded=False, stream=False, model="gpt-4o"):
        def shell(command: str) -> str:
            """Run a command."""
            run_framework.commands.append(command)
            return "ran"

        tool, wrap_client = (guard.tool(shell), guard.wrap) if is_double_guarded else (shell, lambda client: client)
        return request.param(guard, provider, tool, wrap_client, stream, model)

    run_framework.commands = []
    return run_framework


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_double_guarded", [False, True])
def test_refusal_reaches_model_and_calls_are_recorded_once(run_agent, is_double_guarded, stream):
    guard, provider = MemoryGuard(), MockProvider(script=SCRIPT)
    assert run_agent(guard, provider, is_double_guarded=is_double_guarded, stream=stream) == "Done."
    assert run_agent.commands == ["ls"]
    assert "Blocked by agentobs" in str(provider.request_bodies[1])
    assert [call.status for call in guard.calls] == ["blocked", "success"]
    assert [call.usage for call in guard.model_calls] == [CALL_USAGE] * 3
    assert guard.spent == provider.billed_usd


def test_exceeded_budget_ends_run(run_agent):
    guard, provider = MemoryGuard(budgets=[Budget(usd=0.1, period="run")]), MockProvider(script=SCRIPT[1:] * 9)
    with guard.run(), pytest.raises(BudgetExceeded):
        run_agent(guard, provider)
    assert (len(provider.charges), run_agent.commands) == (1, ["ls"])


def test_unpriced_model_is_refused_under_usd_budget(run_agent):
    with pytest.raises(UnpricedModel):
        run_agent(MemoryGuard(budgets=[Budget(usd=1, period="daily")]), MockProvider(), model="unheard-of")


def test_decorated_tool_requests_approval_once(run_agent):
    approval_requests, approval_policy = [], Policy([Rule("ask", decision="needs_approval", tool="shell")])
    guard = MemoryGuard(policy=approval_policy, approve=lambda request: approval_requests.append(request) or True)
    run_agent(guard, MockProvider(script=SCRIPT[1:]), is_double_guarded=True)
    assert (len(approval_requests), run_agent.commands, len(guard.calls)) == (1, ["ls"], 1)


def test_guard_error_prevents_tool_execution(run_agent, monkeypatch):
    monkeypatch.setattr("agentobs.guard.enforcer.Enforcer.evaluate_call", lambda *args, **options: 1 / 0)
    with pytest.raises(Exception, match="division by zero"):
        run_agent(MemoryGuard(), MockProvider(script=SCRIPT))
    assert run_agent.commands == []


def test_openai_agents_guards_shell_tool_after_handoff():
    agents = pytest.importorskip("agents")

    agents.set_tracing_disabled(True)
    guard, provider = MemoryGuard(), MockProvider(script=[("transfer_to_second", {})])
    model = agents.OpenAIResponsesModel("gpt-4o", provider.create_client("responses", True))
    second_agent = agents.Agent("second", model=model, tools=[agents.ShellTool(executor=lambda request: "ran")])

    async def run_handoff():
        await agents.Runner.run(guard_agent(guard, agents.Agent("first", model=model, handoffs=[second_agent])), "Go")
        [shell] = await second_agent.get_all_tools(agents.RunContextWrapper(None))
        return await shell.executor(Fields(data=Fields(action=Fields(commands=["ls", "rm -rf /"]))))

    assert "Blocked by agentobs" in asyncio.run(run_handoff())
    assert len(guard.model_calls) == 2


def test_mcp_server_returns_refusal_from_decorated_tool():
    mcp = pytest.importorskip("mcp")

    guard = MemoryGuard()
    server = MCPServer("tools", extensions=[GuardExtension(guard)])

    @server.tool(name="do")
    @guard.tool(kind="shell", argument="line")
    def process_line(line: str) -> str:
        return "ran"

    async def call_tools():
        async with mcp.Client(server) as client:
            return [await client.call_tool("do", {"line": line}) for line in ("rm -rf /", "ls")]

    refused_result, allowed_result = asyncio.run(call_tools())
    assert (refused_result.is_error, allowed_result.content[0].text) == (True, "ran")
    assert refused_result.content[0].text.startswith("Blocked by agentobs")
    assert [(call.tool, call.status) for call in guard.calls] == [("do", "blocked"), ("do", "success")]


def test_memory_guard_does_not_access_user_files(home_directory, monkeypatch):
    monkeypatch.setenv("AGENTOBS_HOME", str(home_directory))
    (home_directory / "policy.json").write_text('{"default_decision": "block"}')
    initial_paths, guard = set(home_directory.rglob("*")), MemoryGuard()
    guard.tool(lambda: None)()
    guard.record("claude-sonnet-4-5", CALL_USAGE)
    assert (len(guard.calls), guard.refusals, guard.usage, MemoryGuard().spent) == (1, [], CALL_USAGE, 0)
    assert set(home_directory.rglob("*")) == initial_paths


def test_langchain_records_anthropic_cache_token_classes():
    ChatAnthropic = pytest.importorskip("langchain_anthropic").ChatAnthropic

    guard, chat_model = MemoryGuard(), ChatAnthropic(model="claude-sonnet-4-5", api_key="dummy", max_tokens=1_000)
    vars(chat_model)["_client"] = MockProvider(CACHED_USAGE).create_client("anthropic")
    create_agent(chat_model, middleware=[GuardMiddleware(guard)]).invoke({"messages": "Go"})
    assert guard.usage == CACHED_USAGE


def test_langgraph_tool_node_blocks_refused_call():
    pytest.importorskip("langchain")

    def shell(command: str) -> str:
        """Run a command."""
        return "ran"

    node = ToolNode([shell], wrap_tool_call=GuardMiddleware(MemoryGuard()).wrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile()
    calls = [{"id": str(index), "name": name, "args": args} for index, (name, args) in enumerate(SCRIPT)]
    _, refused_result, allowed_result = graph.invoke({"messages": [AIMessage("", tool_calls=calls)]})["messages"]
    assert (refused_result.status, allowed_result.content) == ("error", "ran")


def test_openai_agents_evaluates_patch_and_move_target():
    agents = pytest.importorskip("agents")

    class Editor:
        create_file = update_file = delete_file = staticmethod(lambda operation: edited_paths.append(operation.path))

    edited_paths, guard, search_tool = [], MemoryGuard(), agents.WebSearchTool()
    agent = guard_agent(
        guard, guard_agent(guard, agents.Agent("a", tools=[agents.ApplyPatchTool(Editor()), search_tool]))
    )

    async def apply_patches():
        patch_tool, hosted_tool = await agent.get_all_tools(agents.RunContextWrapper(None))
        assert hosted_tool is search_tool
        await patch_tool.editor.create_file(ApplyPatchOperation("create_file", "a.py", "+a"))
        return await patch_tool.editor.update_file(
            ApplyPatchOperation("update_file", "b", "", move_to=str(policy.path()))
        )

    assert (asyncio.run(apply_patches()).status, edited_paths) == ("failed", ["a.py"])
    assert [call.status for call in guard.calls] == ["success", "blocked"]
    with pytest.raises(ConfigError, match="already has the guard"):
        guard_agent(MemoryGuard(), agent)
