"""Metering of each HTTP attempt that a boto3 client makes to Bedrock."""

import io
from collections.abc import Callable, Iterator
from typing import Any

from agentobs.guard.clients import interceptor, stream_finalizer
from agentobs.guard.clients.exchange import Exchange
from agentobs.guard.clients.requests import parse_url
lazy from agentobs.guard.core import Guard

_SERVICE_NAME = "bedrock-runtime"
_AGENT_OPERATION_PREFIXES = "Invoke", "RetrieveAndGenerate", "Rerank", "OptimizePrompt", "GenerateQuery"
_SIGNED_HEADER_NAMES = frozenset({"authorization", "content-length", "x-amz-date", "x-amz-security-token"})


def is_bedrock_client(client: Any) -> bool:
    return bool(client.meta.service_model.service_name == _SERVICE_NAME)


def intercept_response(
    get_response: Callable[..., Any], endpoint: Any, request: Any, operation: Any, context: Any
) -> Any:
    """Replace `Endpoint._do_get_response`, to meter a Bedrock `request` if a guard is active."""
    service_name = operation.service_model.service_name
    if service_name.startswith("bedrock-") and (guard := interceptor.find_guard()):
        if service_name == _SERVICE_NAME:
            return send_request(guard, get_response, endpoint, request, operation, context)
        if service_name == "bedrock-agent-runtime" and operation.name.startswith(_AGENT_OPERATION_PREFIXES):
            interceptor.check_unmetered(guard, f"Bedrock's {operation.name}")
    return get_response(endpoint, request, operation, context)


def send_request(
    guard: Guard, get_response: Callable[..., Any], endpoint: Any, request: Any, operation: Any, context: Any
) -> Any:
    """Hold, send and settle `request`, and return botocore's pair of a response and an exception."""
    token = interceptor.is_sending.set(True)
    try:
        if request.method != "POST" or not (
            exchange := interceptor.create_exchange(
                guard, parse_url(request.url), _read_body(request), None, can_modify_body=True
            )
        ):
            return get_response(endpoint, request, operation, context)
        exchange.hold.__enter__()
        try:
            if (content := exchange.prepare_body()) is not None:
                request = _sign_with_body(endpoint, request, content, operation, context)
            response_pair, send_error = get_response(endpoint, request, operation, context)
            if send_error:
                exchange.handle_error(send_error)
            else:
                _read_response(exchange, response_pair, operation)
        except BaseException as error:
            exchange.handle_error(error)
            exchange.settle_hold()
            raise
        if not exchange.stream_reader:
            exchange.settle_hold()
        return response_pair, send_error
    finally:
        interceptor.is_sending.reset(token)


def _read_body(request: Any) -> bytes:
    body = request.body
    if hasattr(body, "read"):
        body = body.read()
        request.reset_stream()
    return body.encode() if isinstance(body, str) else bytes(body or b"")


def _sign_with_body(endpoint: Any, request: Any, content: bytes, operation: Any, context: Any) -> Any:
    headers = {
        name: value.decode() if isinstance(value, bytes) else value
        for name, value in request.headers.items()
        if name.lower() not in _SIGNED_HEADER_NAMES
    }
    request_fields = {"method": "POST", "url": request.url, "headers": headers, "body": content, "context": context}
    return endpoint.create_request(request_fields, operation)


def _read_response(exchange: Exchange, response_pair: Any, operation: Any) -> None:
    http_response, parsed_response = response_pair
    exchange.handle_response(http_response.status_code, http_response.headers)
    if http_response.status_code >= 300:
        return
    if exchange.stream_reader:
        event_stream = parsed_response.get("stream") or parsed_response["body"]
        event_stream._raw_stream = _Relay(event_stream._raw_stream, exchange)
    elif operation.has_streaming_output:
        exchange.read_body(content := parsed_response["body"].read())
        parsed_response["body"] = type(parsed_response["body"])(io.BytesIO(content), len(content))
    else:
        exchange.read_body(http_response.content)


class _Relay:
    """A replacement for the raw response `source` of an event stream, which forwards it through `exchange`."""

    def __init__(self, source: Any, exchange: Exchange) -> None:
        self._source = source
        self._settlement = stream_finalizer.StreamSettlement(self, exchange)

    def stream(self) -> Iterator[bytes]:
        return self._settlement.relay_chunks(self._source.stream())

    def close(self) -> None:
        try:
            self._source.close()
        finally:
            self._settlement.finalizer()
