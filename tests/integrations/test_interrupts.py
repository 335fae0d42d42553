"""A call that needs approval pauses each framework in its own way, and resumes from the framework's stored state."""

import asyncio
import json

import pytest
lazy import agents
lazy import pydantic_ai
lazy from langchain.agents import create_agent
lazy from langchain_core.messages import AIMessage
lazy from langchain_openai import ChatOpenAI
lazy from langgraph.checkpoint.memory import InMemorySaver
lazy from langgraph.graph import MessagesState, StateGraph
lazy from langgraph.prebuilt import ToolNode
lazy from langgraph.types import Command
lazy from pydantic_ai.models.openai import OpenAIChatModel
lazy from pydantic_ai.providers.openai import OpenAIProvider

from agentobs import approvals
from agentobs._util import clock
from agentobs.policy import Policy, Rule
from agentobs.testing import MemoryGuard
lazy from agentobs.integrations.langchain import GuardMiddleware
lazy from agentobs.integrations.openai_agents import guard_agent
lazy from agentobs.integrations.pydantic_ai import GuardCapability

pytest.importorskip("httpx2")

from support.providers import MockProvider

POLICY = Policy([Rule("big-refund", tool="refund", arguments={"usd": {"gt": 100}}, decision="needs_approval")])
GRAPH_CONFIG = {"configurable": {"thread_id": "1"}}


def start_langgraph(guard, provider, tool):
    """Run an agent until it pauses, and return a function that resumes it with an answer."""
    pytest.importorskip("langchain_openai")
    http_clients = {
        "http_client": provider.create_http_client(),
        "http_async_client": provider.create_http_client(True),
    }
    model = ChatOpenAI(model="gpt-4o", api_key="dummy", base_url="http://mock.invalid", **http_clients)
    middleware = GuardMiddleware(guard, interrupt=True)
    agent = create_agent(model, [tool], middleware=[middleware], checkpointer=InMemorySaver())
    [interrupt] = agent.invoke({"messages": "Go"}, GRAPH_CONFIG)["__interrupt__"]
    assert interrupt.value["matched"] == "usd=500"
    return lambda is_approved: asyncio.run(
        agent.ainvoke(Command(resume={"approved": is_approved, "by": "ann"}), GRAPH_CONFIG)
    )


def start_pydantic_ai(guard, provider, tool):
    pytest.importorskip("pydantic_ai")
    model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=provider.create_client("chat", True)))
    output_types, capability = [str, pydantic_ai.DeferredToolRequests], GuardCapability(guard, interrupt=True)
    agent = pydantic_ai.Agent(model, tools=[tool], output_type=output_types, capabilities=[capability])
    result = asyncio.run(agent.run("Go"))
    [call] = result.output.approvals
    assert result.output.metadata[call.tool_call_id]["matched"] == "usd=500"

    def resume_agent(is_approved):
        answers = pydantic_ai.DeferredToolResults(
            approvals={call.tool_call_id: is_approved}, metadata={call.tool_call_id: {"by": "ann"}}
        )
        asyncio.run(agent.run(message_history=result.all_messages(), deferred_tool_results=answers))

    return resume_agent


def start_openai_agents(guard, provider, tool):
    pytest.importorskip("agents").set_tracing_disabled(True)
    model = agents.OpenAIResponsesModel("gpt-4o", provider.create_client("responses", True))
    agent = guard_agent(guard, agents.Agent("a", model=model, tools=[agents.function_tool(tool)]), interrupt=True)
    stored_state = json.dumps(asyncio.run(agents.Runner.run(agent, "Go")).to_state().to_json())

    async def resume_agent(is_approved):
        state = await agents.RunState.from_json(agent, json.loads(stored_state))
        [interruption] = state.get_interruptions()
        (state.approve if is_approved else state.reject)(interruption)
        await agents.Runner.run(agent, state)

    return lambda is_approved: asyncio.run(resume_agent(is_approved))


class PausedAgent:
    """An agent that has paid a small refund and paused at a large one."""

    def __init__(self, start_agent, is_double_guarded):
        self.guard, self.payments = MemoryGuard(policy=POLICY), []

        def refund(usd: int) -> str:
            """Refund an order."""
            self.payments.append(usd)
            return "paid"

        provider = MockProvider(script=[("refund", {"usd": 5}), ("refund", {"usd": 500})])
        with self.guard.run(customer="acme"):
            self._resume_agent = start_agent(
                self.guard, provider, self.guard.tool(refund) if is_double_guarded else refund
            )
        [self.approval] = approvals.pending(ledger=self.guard.ledger)
        assert self.payments == [5]

    def resume_with(self, is_approved):
        """Resume the agent with the answer `is_approved`, and return the state of its request."""
        with self.guard.resume(self.approval.run_id):
            self._resume_agent(is_approved)
        return approvals.get_approval(self.approval.id, ledger=self.guard.ledger).state


@pytest.fixture(params=[start_langgraph, start_pydantic_ai, start_openai_agents])
def start_agent(request):
    return request.param


@pytest.mark.parametrize("is_double_guarded", [False, True])
def test_approved_call_runs_once_even_if_resumed_twice(start_agent, is_double_guarded):
    agent = PausedAgent(start_agent, is_double_guarded)
    assert agent.resume_with(True) == "used"
    assert [call.status for call in agent.guard.calls] == ["success", "blocked", "success"]
    expected_approver = None if start_agent is start_openai_agents else "ann"
    assert approvals.get_approval(agent.approval.id, ledger=agent.guard.ledger).decided_by == expected_approver
    agent.resume_with(True)
    assert agent.payments == [5, 500]


def test_rejection_is_stored_as_denial(start_agent):
    agent = PausedAgent(start_agent, False)
    assert (agent.resume_with(False), agent.payments) == ("denied", [5])


def test_framework_answer_cannot_overturn_denial(start_agent):
    agent = PausedAgent(start_agent, False)
    approvals.deny(agent.approval.id, by="bob", ledger=agent.guard.ledger)
    assert (agent.resume_with(True), agent.payments) == ("denied", [5])


def test_framework_answer_does_not_apply_after_expiry(start_agent, monkeypatch):
    agent = PausedAgent(start_agent, False)
    future_ms = clock.now_ms() + 8 * 24 * clock.HOUR_MS
    monkeypatch.setattr(clock, "now_ms", lambda: future_ms)
    assert (agent.resume_with(True), agent.payments) == ("expired", [5])


@pytest.mark.parametrize("amounts_usd", [[500], [500, 600]])
def test_custom_tool_node_interrupts_only_for_single_call(amounts_usd):
    pytest.importorskip("langgraph")
    guard = MemoryGuard(policy=POLICY)

    def refund(usd: int) -> str:
        """Refund an order."""
        return "paid"

    node = ToolNode([refund], wrap_tool_call=GuardMiddleware(guard, interrupt=True).wrap_tool_call)
    graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile(InMemorySaver())
    calls = [{"name": "refund", "args": {"usd": usd}, "id": f"call{usd}"} for usd in amounts_usd]
    state = graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, GRAPH_CONFIG)
    assert len(approvals.pending(ledger=guard.ledger)) == len(amounts_usd)
    assert ("__interrupt__" in state) is (len(amounts_usd) == 1)
    if len(amounts_usd) == 1:
        assert graph.invoke(Command(resume=True), GRAPH_CONFIG)["messages"][-1].content == "paid"
