"""Tests that a framework's integration alone meters each HTTP request once, and only those of its own runs."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentobs import Budget, BudgetExceeded, ConfigError
from agentobs.policy import Policy, Rule
from agentobs.testing import MemoryGuard

agents, pydantic_ai, _ = map(pytest.importorskip, ("agents", "pydantic_ai", "langchain_openai"))

import pydantic  # noqa: E402
from langchain.agents import create_agent  # noqa: E402
from langchain.agents.middleware import SummarizationMiddleware  # noqa: E402
from langchain_core.caches import InMemoryCache  # noqa: E402
from langchain_openai import ChatOpenAI  # noqa: E402
from langgraph.checkpoint.memory import InMemorySaver  # noqa: E402
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart  # noqa: E402
from pydantic_ai.models.fallback import FallbackModel  # noqa: E402
from pydantic_ai.models.function import FunctionModel  # noqa: E402
from pydantic_ai.models.openai import OpenAIChatModel  # noqa: E402
from pydantic_ai.providers.openai import OpenAIProvider  # noqa: E402

from agentobs.integrations.langchain import GuardMiddleware  # noqa: E402
from agentobs.integrations.openai_agents import guard_agent  # noqa: E402
from agentobs.integrations.pydantic_ai import GuardCapability  # noqa: E402

from support.model_clients import FRAMEWORK_RUNS  # noqa: E402
from support.providers import CALL_USAGE, MockProvider, send_prompt  # noqa: E402


def create_langchain_model(provider, **options):
    http_client = provider.create_http_client()
    return ChatOpenAI(
        model="gpt-4o", api_key="dummy", base_url="http://mock.invalid", http_client=http_client, **options
    )


def create_pydantic_model(provider):
    return OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=provider.create_client("chat", True)))


@pytest.mark.parametrize("name", FRAMEWORK_RUNS)
def test_parallel_runs_stay_under_limit(name, serve):
    guard, provider = MemoryGuard(budgets=[Budget(usd="0.3", period="daily")]), MockProvider(delay_seconds=0.05)
    url, prompt = serve(provider), "The ship left the harbour before dawn, heavy with salt. " * 1_430
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(FRAMEWORK_RUNS[name], guard, url, prompt, index % 2 == 1) for index in range(8)]
    assert {type(future.exception()) for future in futures} == {type(None), BudgetExceeded}
    assert 0.15 < guard.spent == provider.billed_usd <= guard.budgets()[0].limit


@pytest.mark.parametrize("name", FRAMEWORK_RUNS)
@pytest.mark.parametrize("records_usage", [False, True])
def test_model_call_in_tool_is_counted_once(name, records_usage, serve):
    guard = MemoryGuard()

    def translate() -> str:
        """Call another model."""
        send_prompt(MockProvider().create_client("chat"), "chat")
        if records_usage:
            guard.record("gpt-4o", CALL_USAGE)
        return "translated"

    FRAMEWORK_RUNS[name](guard, serve(MockProvider(script=[("translate", {})])), "Go", False, [translate])
    assert [call.usage for call in guard.model_calls] == [CALL_USAGE] * 3


@pytest.mark.parametrize("script", [[], [400]])
def test_calls_after_a_run_in_the_same_task_are_not_metered(script):
    guard = MemoryGuard()
    responses_model = agents.OpenAIResponsesModel(
        "gpt-4o", MockProvider(script=script).create_client("responses", True)
    )
    pydantic_agent = pydantic_ai.Agent(
        create_pydantic_model(MockProvider(script=script)), capabilities=[GuardCapability(guard)]
    )

    async def run_scenario():
        agents_run = agents.Runner.run(guard_agent(guard, agents.Agent("a", model=responses_model)), "Go")
        for run in (agents_run, pydantic_agent.run("Go")):
            try:
                await run
            except Exception:
                assert script
            await send_prompt(MockProvider().create_client("chat", True), "chat")

    agents.set_tracing_disabled(True)
    asyncio.run(run_scenario())
    assert len(guard.model_calls) == (0 if script else 2)


def test_langchain_counts_summary_and_leaves_state_unchanged():
    guard, provider = MemoryGuard(), MockProvider()
    model = create_langchain_model(provider)
    summarizer = SummarizationMiddleware(model, trigger=("messages", 3), keep=("messages", 1))
    agent = create_agent(model, middleware=[summarizer, GuardMiddleware(guard)], checkpointer=InMemorySaver())
    for _ in range(2):
        states = list(agent.stream({"messages": "Go"}, {"configurable": {"thread_id": "1"}}, stream_mode="values"))
    create_agent(create_langchain_model(MockProvider())).invoke({"messages": "Go"})
    assert len(guard.model_calls) == len(provider.charges) == 3
    assert not any("agentobs" in key for state in states for key in state)


def test_langchain_cache_hit_is_free():
    guard = MemoryGuard()
    agent = create_agent(
        create_langchain_model(MockProvider(), cache=InMemoryCache()), middleware=[GuardMiddleware(guard)]
    )
    for _ in range(3):
        agent.invoke({"messages": "Go"})
    assert guard.usage == CALL_USAGE


def test_pydantic_ai_counts_rejected_fallback_response():
    guard, provider = MemoryGuard(), MockProvider()

    def is_rejected(response: ModelResponse) -> bool:
        return len(provider.charges) == 1

    model = FallbackModel(create_pydantic_model(provider), create_pydantic_model(provider), fallback_on=is_rejected)
    asyncio.run(pydantic_ai.Agent(model, capabilities=[GuardCapability(guard)]).run("Go"))
    assert [call.usage for call in guard.model_calls] == [CALL_USAGE] * 2


def test_agents_websocket_transport_is_refused_under_blocking_budget(serve):
    guard, url = MemoryGuard(budgets=[Budget(usd=1, period="daily")]), serve(MockProvider())
    client = guard.wrap(MockProvider().create_client("responses", True).copy(base_url=url))
    agents.set_tracing_disabled(True)
    with pytest.raises(ConfigError, match="WebSocket"):
        asyncio.run(agents.Runner.run(agents.Agent("a", model=agents.OpenAIResponsesWSModel("gpt-4o", client)), "Go"))


class Refund(pydantic.BaseModel):
    usd: int


def refund_amount(usd: int) -> str:
    return "refunded"


def refund_order(context: pydantic_ai.RunContext, usd: int, order: str = "A1") -> str:
    return "refunded"


def refund_model(refund: Refund) -> str:
    return "refunded"


@pytest.mark.parametrize("function", [refund_amount, refund_order, refund_model])
@pytest.mark.parametrize("tool_name", [None, "refund_now"])
def test_pydantic_ai_output_function_is_a_tool_call(function, tool_name):
    amounts_usd = iter([5_000, 5])

    def generate_response(messages, info):
        return ModelResponse([ToolCallPart(info.output_tools[0].name, {"usd": next(amounts_usd)})])

    guard = MemoryGuard(
        policy=Policy([Rule("limit", tool="refund_*", arguments={"usd": {"gt": 100}}, decision="block")])
    )
    output_type = pydantic_ai.ToolOutput(function, name=tool_name)
    agent = pydantic_ai.Agent(
        FunctionModel(generate_response), output_type=output_type, capabilities=[GuardCapability(guard)]
    )
    assert asyncio.run(agent.run("Go")).output == "refunded"
    expected_name = tool_name or function.__name__
    assert [(call.tool, call.status) for call in guard.calls] == [
        (expected_name, "blocked"),
        (expected_name, "success"),
    ]


def test_pydantic_ai_plain_output_is_not_a_tool_call():
    guard, model = MemoryGuard(), FunctionModel(lambda messages, info: ModelResponse([TextPart("Done.")]))
    asyncio.run(pydantic_ai.Agent(model, capabilities=[GuardCapability(guard)]).run("Go"))
    assert (guard.calls, len(guard.model_calls)) == ([], 1)
