"""Export of every guard's runs, model calls, tool calls and decisions as OpenTelemetry spans and metrics.

See docs/opentelemetry.md.
"""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from agentobs._util.extras import build_install_hint
from agentobs.guard import (
    DecisionRecord,
    ModelCallRecord,
    Record,
    RunEndRecord,
    RunStartRecord,
    ToolCallRecord,
    add_observer,
    remove_observer,
)

try:
    from opentelemetry import metrics, trace
except ImportError:
    raise ImportError(f"Tracing needs the `otel` extra. {build_install_hint('otel')}") from None

__all__ = ["instrument", "uninstrument"]

# Provider IDs of the price table that have a different name in the OpenTelemetry semantic conventions.
_OTEL_PROVIDER_NAMES = {
    "google": "gcp.gen_ai",
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "mistral": "mistral_ai",
    "x-ai": "x_ai",
    "moonshotai": "moonshot_ai",
}
_NANOSECONDS_PER_MS = 10**6
_TOKEN_BUCKETS = [4**exponent for exponent in range(14)]
_DURATION_BUCKETS_SECONDS = [0.01 * 2**exponent for exponent in range(18)]


def instrument(
    tracer_provider: trace.TracerProvider | None = None,
    *,
    content: bool = False,
    meter_provider: metrics.MeterProvider | None = None,
    metric_labels: Iterable[str] = (),
) -> None:
    """Export spans and metrics for every guard in this process. A second call replaces the first.

    Args:
        tracer_provider: The provider for spans. By default, the global one.
        content: Whether spans include the first 500 characters of each tool's arguments and result, redacted.
        meter_provider: The provider for metrics. By default, the global one.
        metric_labels: The names of the run labels that become metric attributes. Each value adds a time series.
    """
    span_emitter = _SpanEmitter(trace.get_tracer("agentobs", tracer_provider=tracer_provider), content)
    add_observer(__name__, span_emitter, trace_run=span_emitter.start_run_span)
    label_names = [metric_labels] if isinstance(metric_labels, str) else list(metric_labels)
    meter = metrics.get_meter("agentobs", meter_provider=meter_provider)
    add_observer(f"{__name__}.metrics", _MetricRecorder(meter, label_names))


def uninstrument() -> None:
    """Stop the spans and metrics that `instrument` started."""
    remove_observer(__name__)
    remove_observer(f"{__name__}.metrics")


def _get_model_attributes(record: ModelCallRecord) -> dict[str, str]:
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _OTEL_PROVIDER_NAMES.get(record.provider, record.provider) or "unknown",
        "gen_ai.request.model": record.model,
    }


def _get_span_attributes(record: Record) -> dict[str, Any]:
    return {
        "gen_ai.agent.name": record.agent,
        "gen_ai.conversation.id": record.session_id,
        **{f"agentobs.label.{label}": value for label, value in record.labels.items()},
    }


class _MetricRecorder:
    """An observer that records metrics with `meter`, with the run labels `label_names` as attributes."""

    def __init__(self, meter: metrics.Meter, label_names: list[str]) -> None:
        def create_duration_histogram(name: str, description: str) -> metrics.Histogram:
            return meter.create_histogram(
                name, "s", description, explicit_bucket_boundaries_advisory=_DURATION_BUCKETS_SECONDS
            )

        self._label_names = label_names
        self._token_usage = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Tokens of a model call.",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        )
        self._cost_usd = meter.create_counter("agentobs.cost", "{USD}", "Cost of priced model calls.")
        self._model_call_count = meter.create_counter("agentobs.model.calls", "{call}", "Charged model calls.")
        self._tool_call_count = meter.create_counter("agentobs.tool.calls", "{call}", "Tool calls, by status.")
        self._decision_count = meter.create_counter(
            "agentobs.decisions", "{decision}", "Decisions, by action and rule."
        )
        self._tool_duration = create_duration_histogram("agentobs.tool.duration", "Duration of a tool call that ran.")
        self._run_duration = create_duration_histogram("agentobs.run.duration", "Duration of a run.")

    def __call__(self, record: Record) -> None:
        attributes: dict[str, Any] = {"gen_ai.agent.name": record.agent}
        attributes |= {
            f"agentobs.label.{name}": record.labels[name] for name in self._label_names if name in record.labels
        }
        match record:
            case ModelCallRecord(usage=usage):
                attributes |= _get_model_attributes(record)
                self._model_call_count.add(1, {**attributes, "agentobs.priced": record.usd is not None})
                self._token_usage.record(usage.prompt, {**attributes, "gen_ai.token.type": "input"})
                self._token_usage.record(usage.total - usage.prompt, {**attributes, "gen_ai.token.type": "output"})
                if record.usd is not None:
                    self._cost_usd.add(float(record.usd), attributes)
            case ToolCallRecord():
                attributes |= {"gen_ai.tool.name": record.tool or "", "agentobs.status": record.status}
                self._tool_call_count.add(1, attributes)
                if record.status != "blocked" and record.end_timestamp_ms is not None:
                    self._tool_duration.record((record.end_timestamp_ms - record.timestamp_ms) / 1000, attributes)
            case DecisionRecord():
                attributes |= {"agentobs.decision.action": record.action, "agentobs.decision.rule": record.rule or ""}
                self._decision_count.add(1, attributes)
            case RunEndRecord():
                attributes["agentobs.status"] = record.status
                self._run_duration.record(max(record.end_timestamp_ms - record.timestamp_ms, 0) / 1000, attributes)


class _RunSpan:
    """The `span` of an open run, which is the parent of the spans that start inside the run."""

    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def activate(self) -> AbstractContextManager[object]:
        # An exception's message is not redacted, so it must not be recorded.
        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def end(self, record: RunEndRecord) -> None:
        self._span.set_attribute("agentobs.status", record.status)
        if record.error_type:
            self._span.set_attribute("error.type", record.error_type)
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()


class _SpanEmitter:
    """An observer that creates spans from the guards' records, which are already redacted."""

    def __init__(self, tracer: trace.Tracer, include_content: bool) -> None:
        self._tracer = tracer
        self._include_content = include_content

    def __call__(self, record: Record) -> None:
        match record:
            case ModelCallRecord():
                self._emit_model_call(record)
            case ToolCallRecord():
                self._emit_tool_call(record)
            case DecisionRecord():
                self._emit_decision(record)

    def start_run_span(self, record: RunStartRecord) -> _RunSpan:
        attributes = _get_span_attributes(record)
        attributes |= {"gen_ai.operation.name": "invoke_agent", "agentobs.run.resumed": record.is_resumed}
        start_ns = record.timestamp_ms * _NANOSECONDS_PER_MS
        return _RunSpan(
            self._tracer.start_span(f"invoke_agent {record.agent}", attributes=attributes, start_time=start_ns)
        )

    def _emit_model_call(self, record: ModelCallRecord) -> None:
        usage = record.usage
        attributes = {
            **_get_model_attributes(record),
            "gen_ai.usage.input_tokens": usage.prompt,  # the convention includes cached tokens
            "gen_ai.usage.output_tokens": usage.completion,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read + usage.cache_read_audio + usage.cache_read_image
            or None,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write + usage.cache_write_1h or None,
            "agentobs.usage.quality": record.quality,
            "agentobs.cost.usd": None if record.usd is None else float(record.usd),
        }
        self._emit_span(f"chat {record.model}", record, attributes, None, trace.SpanKind.CLIENT)

    def _emit_tool_call(self, record: ToolCallRecord) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": record.tool,
            "gen_ai.tool.type": "function",
            "agentobs.call.id": record.call_id,
            "error.type": {"success": None, "error": "tool_error"}.get(record.status, record.status),
        }
        if self._include_content:
            attributes["gen_ai.tool.call.arguments"] = record.input
            attributes["gen_ai.tool.call.result" if record.status == "success" else "agentobs.error"] = record.output
        self._emit_span(f"execute_tool {record.tool}", record, attributes, record.end_timestamp_ms)

    def _emit_decision(self, record: DecisionRecord) -> None:
        attributes = {
            "agentobs.decision.action": record.action,
            "agentobs.decision.rule": record.rule,
            "agentobs.decision.reason": record.reason if self._include_content else None,
            "agentobs.approval.id": record.approval_id,
            "agentobs.call.id": record.call_id,
            "gen_ai.tool.name": record.tool,
        }
        self._emit_span(f"agentobs.decision {record.action}", record, attributes, record.timestamp_ms)

    def _emit_span(
        self,
        name: str,
        record: Record,
        attributes: dict[str, Any],
        end_ms: int | None,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
    ) -> None:
        span_attributes = {
            **_get_span_attributes(record),
            **{key: value for key, value in attributes.items() if value is not None},
        }
        start_ns = record.timestamp_ms * _NANOSECONDS_PER_MS
        span = self._tracer.start_span(name, kind=kind, attributes=span_attributes, start_time=start_ns)
        if "error.type" in span_attributes:
            span.set_status(trace.StatusCode.ERROR)
        span.end(time.time_ns() if end_ms is None else end_ms * _NANOSECONDS_PER_MS)
