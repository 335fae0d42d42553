import asyncio
import threading
from types import SimpleNamespace

import pytest

from agentobs import Blocked, Budget, BudgetExceeded, Guard, Usage

pytest.importorskip("opentelemetry.sdk")

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from agentobs.integrations import otel

MODEL = "claude-opus-4-6"
SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


@pytest.fixture
def tracing():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel.instrument(provider)
    yield SimpleNamespace(provider=provider, tracer=provider.get_tracer("app"), spans=exporter.get_finished_spans)
    otel.uninstrument()


def run_shell(command):
    return f"ran {command}"


def test_model_call_emits_one_child_span(tracing):
    guard = Guard("bot", budgets=[Budget(usd=1, period="run")])
    with tracing.tracer.start_as_current_span("request"), guard.run(customer="acme"):  # noqa: SIM117
        with guard.reserve(MODEL, Usage(input=5000, output=500)) as hold:
            hold.settle(Usage(input=100, output=10, cache_read=1000, cache_write=200))
    span, parent, request_span = tracing.spans()
    assert (parent.name, parent.parent.span_id) == ("invoke_agent bot", request_span.context.span_id)
    assert (span.name, span.kind, span.parent.span_id) == (f"chat {MODEL}", SpanKind.CLIENT, parent.context.span_id)
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.agent.name": "bot",
        "gen_ai.usage.input_tokens": 1300,
        "gen_ai.usage.cache_write.input_tokens": 200,
        "agentobs.cost.usd": (100 * 5 + 10 * 25 + 1000 * 0.5 + 200 * 6.25) / 10**6,
        "agentobs.label.customer": "acme",
    }.items() <= dict(span.attributes).items()


def test_parallel_tool_spans_have_separate_parents(tracing):
    @Guard("bot").tool
    async def sleep_briefly(name):
        await asyncio.sleep(0.01)

    async def call_in_span(name):
        with tracing.tracer.start_as_current_span(name):
            await sleep_briefly(name)

    async def run_tasks():
        await asyncio.gather(call_in_span("a"), call_in_span("b"))

    asyncio.run(run_tasks())
    parent_ids = {span.parent.span_id for span in tracing.spans() if span.name == "execute_tool sleep_briefly"}
    assert parent_ids == {span.context.span_id for span in tracing.spans() if span.name in "ab"}


def test_refusals_emit_decision_spans(tracing):
    guard = Guard("bot", budgets=[Budget(tokens=10, period="daily")])
    with pytest.raises(Blocked):
        guard.tool(run_shell)("rm -rf /")
    with pytest.raises(BudgetExceeded), guard.reserve(MODEL, Usage(input=5000)):
        pass
    rule_span, call_span, budget_span = tracing.spans()
    assert rule_span.name == budget_span.name == "agentobs.decision block"
    assert rule_span.attributes["agentobs.call.id"] == call_span.attributes["agentobs.call.id"]
    assert (call_span.status.status_code, call_span.attributes["error.type"]) == (StatusCode.ERROR, "blocked")


def test_content_is_opt_in_and_redacted(tracing):
    tool = Guard("bot").tool(run_shell)
    tool(f"echo private {SECRET}")
    otel.instrument(tracing.provider, content=True)
    tool(f"echo private {SECRET}")
    otel.uninstrument()
    tool("ls")
    default_span, content_span = tracing.spans()
    assert "private" not in default_span.to_json()
    assert "private" in content_span.attributes["gen_ai.tool.call.result"]
    assert SECRET not in content_span.to_json()


def test_run_span_is_parent_in_tasks_and_threads_and_hides_error_messages(tracing):
    guard = Guard("bot")
    guard.tool(run_shell, name="shell")

    async def run_agent():
        async with guard.run() as run:
            await run.acall("shell", {"command": "ls"})
            thread = threading.Thread(target=run.call, args=("shell", {"command": "pwd"}))
            thread.start()
            thread.join()
            raise KeyError(SECRET)

    with pytest.raises(KeyError):
        asyncio.run(run_agent())
    *tool_spans, run_span = tracing.spans()
    assert [span.parent.span_id for span in tool_spans] == [run_span.context.span_id] * 2
    assert (run_span.status.status_code, run_span.attributes["error.type"]) == (StatusCode.ERROR, "KeyError")
    assert SECRET not in run_span.to_json()


def test_metrics_count_cost_calls_and_decisions_with_chosen_labels(tracing):
    reader = InMemoryMetricReader()
    otel.instrument(tracing.provider, meter_provider=MeterProvider([reader]), metric_labels=["plan"])
    guard = Guard("bot")
    guard.tool(run_shell, name="shell")
    with guard.run(customer="acme", plan="pro") as run:
        guard.record(MODEL, Usage(input=100_000, output=1000))
        for command in ("ls", "ls", "rm -rf /"):
            run.call("shell", {"command": command})
    [scope_metrics] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope_metrics.metrics}
    assert [point.value for point in points["agentobs.cost"]] == [0.525]
    assert [point.sum for point in points["gen_ai.client.token.usage"]] == [100_000, 1000]
    call_counts = {point.attributes["agentobs.status"]: point.value for point in points["agentobs.tool.calls"]}
    assert call_counts == {"success": 2, "blocked": 1}
    assert points["agentobs.decisions"][0].attributes["agentobs.decision.rule"] == "no-recursive-force-delete"
    expected_attributes = {"gen_ai.agent.name": "bot", "agentobs.label.plan": "pro", "agentobs.status": "completed"}
    assert points["agentobs.run.duration"][0].attributes == expected_attributes
