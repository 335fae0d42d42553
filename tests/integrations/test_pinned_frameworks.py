"""Tests of LiteLLM, Google ADK, Strands and smolagents, which `nox -s frameworks` runs in a separate environment."""

import importlib.util
import runpy
from pathlib import Path

import pytest

from agentobs import Budget, BudgetExceeded, ConfigError, Usage
from agentobs.policy import Policy, Rule
from agentobs.testing import MemoryGuard

if not importlib.util.find_spec("litellm"):
    pytest.skip("run `nox -s frameworks`", allow_module_level=True)

from support import model_clients
from support.provider_server import BEDROCK_MODEL
from support.providers import CALL_USAGE, MockProvider, send_prompt

# These packages emit deprecation warnings and leave sockets open.
pytestmark = pytest.mark.filterwarnings("ignore")
parametrize_stream = pytest.mark.parametrize("stream", [False, True])
parametrize_framework = pytest.mark.parametrize("name", model_clients.PINNED_FRAMEWORK_RUNS)
LITELLM_MODELS = "anthropic/claude-sonnet-4-5", "openai/gpt-4o", "gemini/gemini-2.5-pro", f"bedrock/{BEDROCK_MODEL}"


def run_with_shell(name, guard, url, stream, is_decorated=False):
    """Run the framework `name` with a shell tool, and return the commands that the tool received."""
    commands = []

    def shell(command: str) -> str:
        """Run a command.

        Args:
            command: The command line.
        """
        commands.append(command)
        return "ran"

    model_clients.PINNED_FRAMEWORK_RUNS[name](guard, url, "Go", stream, [guard.tool(shell) if is_decorated else shell])
    return commands


def build_script(name, *commands):
    final_steps = [("final_answer", {"answer": "Done."})] if name == "smolagents" else []
    return [*(("shell", {"command": command}) for command in commands), *final_steps]


@parametrize_stream
@pytest.mark.parametrize("model", LITELLM_MODELS)
@pytest.mark.parametrize("name", model_clients.LITELLM_CALLS)
def test_litellm_call_is_charged_once_and_refused_when_over_budget(name, model, stream, serve, instrument):
    provider = MockProvider(Usage(input=900, cache_read=4_000, output=71))
    url, guard = serve(provider), instrument(MemoryGuard(budgets=[Budget(usd=1, period="daily")]))
    model_clients.LITELLM_CALLS[name](guard, url, "Hello", stream, model)
    assert [(call.usage, call.estimated) for call in guard.model_calls] == [(provider.usage, False)]
    assert guard.spent == provider.billed_usd > 0
    guard.record("gpt-4o", Usage(output=100_000))
    with pytest.raises(BudgetExceeded):
        model_clients.LITELLM_CALLS[name](guard, url, "Hello", stream, model)
    assert (len(provider.request_bodies), len(guard.refusals)) == (1, 1)


def test_litellm_transports_that_bypass_httpx_are_refused(serve, instrument):
    import asyncio

    url = serve(provider := MockProvider())
    import litellm

    instrument(MemoryGuard(budgets=[Budget(usd=1, period="daily")]))
    for send_request, model in (
        (litellm.anthropic.messages.acreate, "anthropic/claude-sonnet-4-5"),
        (litellm.acompletion, "aiohttp_openai/gpt-4o"),
    ):
        with pytest.raises(ConfigError, match="cannot be metered"):
            asyncio.run(send_request(**model_clients.build_litellm_request(url, "Hello", False, model)))
    assert provider.request_bodies == []


@parametrize_stream
def test_google_client_is_metered_when_aiohttp_is_installed(stream, serve, instrument):
    guard = instrument(MemoryGuard())
    model_clients.call_google(guard, serve(MockProvider()), "Hello", stream)
    assert guard.usage == CALL_USAGE


@parametrize_stream
@parametrize_framework
def test_refusal_reaches_model_and_calls_are_recorded_once(name, stream, serve):
    guard, provider = MemoryGuard(), MockProvider(script=build_script(name, "rm -rf /", "ls"))
    assert run_with_shell(name, guard, serve(provider), stream) == ["ls"]
    assert "Blocked by agentobs" in str(provider.request_bodies[1])
    assert [call.status for call in guard.calls] == ["blocked", "success"]
    assert guard.spent == provider.billed_usd
    send_prompt(provider.create_client("chat"), "chat")  # the integration has stopped metering
    assert [call.usage for call in guard.model_calls] == [CALL_USAGE] * 3


@parametrize_framework
def test_decorated_tool_requests_approval_once(name, serve):
    approval_requests, policy = [], Policy([Rule("ask", decision="needs_approval", tool="shell")])
    guard = MemoryGuard(policy=policy, approve=lambda request: approval_requests.append(request) or True)
    commands = run_with_shell(name, guard, serve(MockProvider(script=build_script(name, "ls"))), False, True)
    assert (len(approval_requests), commands, len(guard.calls)) == (1, ["ls"], 1)


@parametrize_framework
def test_budget_ends_run_before_it_is_exceeded(name, serve):
    guard = MemoryGuard(budgets=[Budget(tokens=50_000, period="run")])
    provider = MockProvider(script=build_script(name, *["ls"] * 5))
    with guard.run(), pytest.raises(BudgetExceeded):
        run_with_shell(name, guard, serve(provider), False)
    assert len(provider.charges) == 2


@pytest.mark.parametrize("name", ["google_adk_agent", "strands_agent", "smolagents_agent"])
def test_example_prints_refusal(name, capsys, serve):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "integrations" / f"{name}.py"), run_name="__main__")
    assert "Blocked by agentobs" in capsys.readouterr().out
