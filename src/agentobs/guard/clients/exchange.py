"""The state of one model call over HTTP, from its hold to its settlement, without any network I/O."""

import contextlib
import threading
import time
from collections.abc import Mapping
from typing import Any

import attrs

from agentobs import pricing
from agentobs.guard import metering_context
from agentobs.guard.clients import token_estimates
from agentobs.guard.clients.call_hold import CallHold
from agentobs.guard.clients.event_streams import DONE_EVENT, AwsEvents, ServerSentEvents, decode_body, encode_json
from agentobs.guard.clients.requests import ProviderRequest
from agentobs.guard.clients.token_estimates import PromptSizeCache
from agentobs.guard.holds import is_http_error, is_rejection_status
from agentobs.meters import Metered, Reading
from agentobs.meters.fields import get_field
lazy from agentobs.guard.core import Guard

LOWERED_LIMIT_HEADER = "agentobs-max-tokens"

_UNSENT_ERROR_NAMES = frozenset(
    {
        "ConnectError",
        "ConnectTimeout",
        "PoolTimeout",
        "ProxyError",
        "UnsupportedProtocol",
        "LocalProtocolError",
    }  # httpx
    | {"EndpointConnectionError", "ConnectTimeoutError", "ProxyConnectionError"}  # botocore
)
_FINAL_EVENT_TYPES = "message_stop", "response.completed", "response.incomplete", "response.failed", DONE_EVENT["type"]
_OUTPUT_FIELD_NAMES = frozenset(
    {"choices", "candidates", "output", "message", "parts", "tool_calls", "function"}
    | {"text", "content", "delta", "thinking", "partial_json", "arguments", "reasoning_content"}
)
_BEDROCK_METRICS_FIELD = "amazon-bedrock-invocationMetrics"
_BEDROCK_HEADERS_BY_METRIC = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}
_CANCELING_HOSTS = "api.anthropic.com", "api.openai.com"  # they stop generating when the caller closes a stream
# Upper estimates of the output that a model has generated but not delivered when a stream is closed.
_UNSEEN_OUTPUT_TOKENS, _OUTPUT_TOKENS_PER_SECOND = 4_096, 300


class Exchange:
    """One HTTP request to a model and its response.

    Enter `hold`, send the body from `prepare_body`, call `handle_response`, pass the response's body to `read_body` or
    `stream_reader`, and call `settle_hold`. `can_modify_body` is false if a signature covers the body.
    """

    def __init__(
        self, guard: Guard, provider_request: ProviderRequest, size_cache: PromptSizeCache, *, can_modify_body: bool
    ) -> None:
        self.hold = CallHold(guard, provider_request, size_cache, can_lower_output=can_modify_body)
        self.provider_request = provider_request
        self.stream_reader: ServerSentEvents | AwsEvents | None = None
        self.has_ended = False
        self._can_modify_body = can_modify_body
        self._has_output_limit = provider_request.get_explicit_output_limit() is not None
        self._metering_state = metering_context.get_state()
        self._enforcer = guard._get_enforcer()
        self._size_cache = size_cache
        self._usage_reader = Reading(self.hold.model, provider_request.url.text)
        self._lowered_limit: int | None = None
        self._hides_usage_chunk = False
        self._is_rejected = True  # nothing is billed until the request is ready to send
        self._is_disconnected = False
        self._body_events: list[Any] = []
        self._header_metrics: dict[str, int] = {}
        self._response_id: object = None
        self._send_time = 0.0
        self._settle_lock = threading.Lock()

    def prepare_body(self) -> bytes | None:
        """Return a body with a lowered output limit or with stream usage enabled, or `None` to send the original."""
        provider_request = self.provider_request
        self._send_time = time.monotonic()
        if self.hold.lowered:
            self._lowered_limit = provider_request.limit_output(
                self.hold.usage.completion // provider_request.count_choices()
            )
            model, max_tokens = provider_request.model, self._lowered_limit
            self._enforcer.warn(f"The reply from {model} is limited to {max_tokens:,} tokens, to fit the budget.")
        self._hides_usage_chunk = self._can_modify_body and provider_request.enable_stream_usage()
        content = encode_json(provider_request.body) if self.hold.lowered or self._hides_usage_chunk else None
        self._is_rejected = False
        return content

    def get_elapsed_seconds(self) -> float:
        return time.monotonic() - self._send_time

    def handle_error(self, error: BaseException) -> None:
        """Note that sending the request or reading its response raised `error`."""
        self._is_disconnected = True
        self._is_rejected |= is_http_error(error) or any(
            error_type.__name__ in _UNSENT_ERROR_NAMES for error_type in type(error).__mro__
        )

    def handle_response(self, status_code: int, headers: Any) -> None:
        """Read the response's `status_code` and `headers`, and set `stream_reader` if its body is an event stream."""
        is_success = 200 <= status_code < 300
        self._is_rejected = 300 <= status_code < 400 or is_rejection_status(status_code)
        self._is_disconnected = not is_success
        if self._lowered_limit is not None:
            headers[LOWERED_LIMIT_HEADER] = str(self._lowered_limit)
        if "/model/" in self.provider_request.url.path:
            self._header_metrics = _read_bedrock_headers(headers)
        if is_success and self.provider_request.is_streamed:
            is_binary = self.provider_request.url.path.endswith("-stream")
            self.stream_reader = (AwsEvents if is_binary else ServerSentEvents)(self._handle_stream_event)

    def read_body(self, content: bytes) -> None:
        if self._is_disconnected:  # the body of an error status
            return
        self._body_events = decode_body(content)
        for event in self._body_events:
            self._record_event(event)
        if self._header_metrics:
            self._record_event({_BEDROCK_METRICS_FIELD: self._header_metrics})
        self.has_ended = True

    def handle_stream_end(self) -> None:
        """Note that the server closed the stream, which is a disconnect unless the stream was complete."""
        self._is_disconnected = True

    def settle_hold(self) -> None:
        """Settle the hold with the usage known so far; later calls do nothing."""
        if not self._settle_lock.acquire(blocking=False):
            return
        if not (metered_requests := self._read_usage()) and self.stream_reader:
            for event in self.stream_reader.decode_all_events():
                self._record_event(event)
            metered_requests = self._read_usage()
        if metered_requests and (metered_requests[0].complete or self.has_ended):
            if not metered_requests[0].complete:
                metered_requests[0] = attrs.evolve(metered_requests[0], complete=True)
            self._update_size_cache(metered_requests[0])
            if self._metering_state:
                self._metering_state.add_charge(metered_requests[0].usage)
        elif metered_requests or not self._is_rejected or self._collect_output_text():
            metered_requests[:1] = [self._estimate_usage(metered_requests[0] if metered_requests else None)]
        self.hold.charge_requests(metered_requests)
        if metered_requests and self._enforcer.capture_content:
            response = self.stream_reader.decode_all_events() if self.stream_reader else self._body_events
            self.hold.record_content(self.provider_request.body, response[0] if len(response) == 1 else response)

    def _read_usage(self) -> list[Metered]:
        try:
            return self._usage_reader.metered()
        except TypeError, ValueError, OverflowError:
            return []

    def _handle_stream_event(self, event: Any) -> bool:
        if event is not DONE_EVENT:
            self._record_event(event)
        if not isinstance(event, dict):
            return True
        event_type = event.get("type")
        # Only Converse sends `metrics` last. Other servers may have that field in any chunk.
        is_converse_end = "metrics" in event and isinstance(self.stream_reader, AwsEvents)
        self.has_ended |= event_type in _FINAL_EVENT_TYPES or _BEDROCK_METRICS_FIELD in event or is_converse_end
        # Add the sample early, because concurrent first calls to this model are waiting for it.
        if event_type == "message_start" and self.hold.is_first_call and (metered_requests := self._read_usage()):
            self._add_size_sample(metered_requests[0].usage.prompt)
        return not (self._hides_usage_chunk and event.get("usage") and not event.get("choices"))

    def _record_event(self, event: Any) -> None:
        if isinstance(event, dict):
            with contextlib.suppress(TypeError, ValueError, OverflowError):  # malformed usage is charged as held
                self._usage_reader.add(event)
            self._is_rejected |= event.get("type") in ("error", "response.failed") or bool(event.get("error"))
            self._response_id = self._response_id or get_field(
                event.get("response") or event.get("message") or event, "id"
            )

    def _add_size_sample(self, prompt_tokens: int) -> None:
        """Calibrate estimates with `prompt_tokens`, unless no estimate is likely to be needed soon."""
        hold = self.hold
        if prompt_tokens and (hold.is_first_call or prompt_tokens > hold.prompt.max_tokens or hold.is_near_limit()):
            self._size_cache.add_sample(hold.prompt, prompt_tokens)

    def _update_size_cache(self, reply: Metered) -> None:
        size_cache, provider_request, model = self._size_cache, self.provider_request, self.hold.model
        self._add_size_sample(reply.usage.prompt)
        if provider_request.stores_context():
            size_cache.store_context_size(str(self._response_id), reply.usage.total)
        if provider_request.get_tier() == "standard":
            is_priority = reply.tier.startswith("priority") and pricing.price(model, reply.usage, tier=reply.tier)
            size_cache.tiers_by_model[model] = "priority" if is_priority else "standard"

    def _estimate_usage(self, partial_reply: Metered | None) -> Metered:
        """Return the charge for a call without final usage, of which `partial_reply` has the usage reported so far."""
        hold = self.hold
        output_tokens = hold.usage.completion
        is_charged_as_held = hold.has_blocking_budget and not self._has_stopped_generating()
        if not is_charged_as_held:
            output_tokens = min(self._estimate_output_tokens(), output_tokens)
        if partial_reply:
            unreported_tokens = max(output_tokens - partial_reply.usage.completion, 0)
            return attrs.evolve(partial_reply, usage=partial_reply.usage + hold.build_output(unreported_tokens))
        if is_charged_as_held:
            return Metered(hold.model, hold.usage, hold.tier, complete=False)
        prompt_tokens = self._size_cache.estimate_tokens(hold.prompt)
        if hold.prompt.has_unknown_size and not hold.has_blocking_budget:  # a report must not show a full context
            prompt_tokens = hold.prompt.estimated_tokens
        return Metered(hold.model, hold.build_usage(prompt_tokens, output_tokens), hold.tier, complete=False)

    def _has_stopped_generating(self) -> bool:
        """Return whether the provider reported an error, or the caller closed a stream that is billed up to there."""
        provider_request = self.provider_request
        if self._is_rejected:
            return True
        if self._is_disconnected or self.has_ended or provider_request.body.get("background"):
            return False
        # Without an output limit, the hold is the model's maximum, which says nothing about the reply.
        return provider_request.url.host in _CANCELING_HOSTS or not self._has_output_limit

    def _estimate_output_tokens(self) -> int:
        output_tokens = token_estimates.estimate_text_tokens(self._collect_output_text())
        if self.has_ended and not self.provider_request.is_thinking_enabled():
            return output_tokens
        return max(output_tokens, round(self.get_elapsed_seconds() * _OUTPUT_TOKENS_PER_SECOND)) + _UNSEEN_OUTPUT_TOKENS

    def _collect_output_text(self) -> str:
        events = self.stream_reader.decode_all_events() if self.stream_reader else self._body_events
        texts: list[str] = []
        stack: list[Any] = [event for event in events if get_field(event, "type") != "error"]
        while stack:
            if isinstance(value := stack.pop(), str):
                texts.append(value)
            elif isinstance(value, dict) and not value.get("error"):
                stack += (child for name, child in value.items() if name in _OUTPUT_FIELD_NAMES)
            elif isinstance(value, list):
                stack += value
        return "".join(texts)


def _read_bedrock_headers(headers: Mapping[str, str]) -> dict[str, int]:
    values_by_metric = {metric: headers.get(name, "") for metric, name in _BEDROCK_HEADERS_BY_METRIC.items()}
    return {metric: int(value) for metric, value in values_by_metric.items() if value.isdecimal()}
