"""Metering of the requests that an httpx or httpx2 client sends."""

import contextlib
import functools
import inspect
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from types import ModuleType
from typing import Any

from agentobs.guard.clients import interceptor, routes, stream_finalizer
from agentobs.guard.clients.event_streams import decode_json, encode_json
from agentobs.guard.clients.exchange import Exchange
from agentobs.guard.clients.requests import parse_url
from agentobs.guard.executor import run_in_thread
from agentobs.meters.fields import get_count
lazy from agentobs.guard.core import Guard


class Sender:
    """A sender of requests under `guard`, for a client whose base URL has the path `base_path`, if that is known."""

    def __init__(self, guard: Guard, base_path: str | None = None) -> None:
        self.guard = guard
        self._base_path = base_path

    def send_request(self, send: Callable[..., Any], request: Any, stream: bool = False, **options: Any) -> Any:
        token = interceptor.is_sending.set(True)
        try:
            exchange, count_request = self._create_exchange(request)
            if not exchange:
                return send(request, stream=stream, **options)
            if count_request:
                with contextlib.suppress(Exception):  # the upper bound is held instead
                    _store_token_count(exchange, send(count_request, **options))
            exchange.hold.__enter__()
            try:
                response = send(_prepare_request(exchange, request), stream=True, **options)
                exchange.handle_response(response.status_code, response.headers)
                if exchange.stream_reader:
                    response = _relay_response(response, exchange, _SyncRelay)
                    if not stream:
                        response.read()
                    return response
                with contextlib.closing(response):
                    exchange.read_body(response.read())
            except BaseException as error:
                exchange.handle_error(error)
                exchange.settle_hold()
                raise
            exchange.settle_hold()
            return response
        finally:
            interceptor.is_sending.reset(token)

    async def asend_request(self, send: Callable[..., Any], request: Any, stream: bool = False, **options: Any) -> Any:
        token = interceptor.is_sending.set(True)
        try:
            exchange, count_request = await run_in_thread(self._create_exchange, request)
            if not exchange:
                return await send(request, stream=stream, **options)
            if count_request:
                with contextlib.suppress(Exception):  # the upper bound is held instead
                    _store_token_count(exchange, await send(count_request, **options))
            await exchange.hold.__aenter__()
            try:
                response = await send(_prepare_request(exchange, request), stream=True, **options)
                exchange.handle_response(response.status_code, response.headers)
                if exchange.stream_reader:
                    response = _relay_response(response, exchange, _AsyncRelay)
                    if not stream:
                        await response.aread()
                    return response
                async with contextlib.aclosing(response):
                    exchange.read_body(await response.aread())
            except BaseException as error:
                exchange.handle_error(error)
                await run_in_thread(exchange.settle_hold)
                raise
            await run_in_thread(exchange.settle_hold)
            return response
        finally:
            with contextlib.suppress(ValueError):  # the garbage collector closes a coroutine in any context
                interceptor.is_sending.reset(token)

    def _create_exchange(self, request: Any) -> tuple[Exchange | None, Any]:
        """Return the exchange for `request`, and a request for the provider's token count if the hold needs one."""
        if request.method != "POST":
            return None, None
        is_signed = request.headers.get("authorization", "").startswith("AWS4")
        exchange = interceptor.create_exchange(
            self.guard,
            parse_url(str(request.url)),
            _get_content(request),
            self._base_path,
            can_modify_body=not is_signed,
        )
        if (
            exchange
            and exchange.hold.needs_token_count()
            and (target := exchange.provider_request.build_count_request())
        ):
            path, body = target
            url = request.url.copy_with(path=path).copy_remove_param("alt")
            return exchange, _copy_request(request, url, encode_json(body))
        return exchange, None


def intercept_send(send: Callable[..., Any], client: Any, request: Any, **options: Any) -> Any:
    """Replace `Client.send`, to meter `request` if a guard is active and it is addressed to a provider."""
    if sender := _find_sender(request):
        return sender.send_request(functools.partial(send, client), request, **options)
    return send(client, request, **options)


async def intercept_async_send(send: Callable[..., Any], client: Any, request: Any, **options: Any) -> Any:
    """Replace `AsyncClient.send`, like `intercept_send`."""
    if sender := _find_sender(request):
        return await sender.asend_request(functools.partial(send, client), request, **options)
    return await send(client, request, **options)


def create_client_proxy(client: Any, sender: Sender) -> Any:
    """Return a guarded proxy with the connections and settings of `client`, whose other users are unaffected."""
    client = getattr(client, "_agentobs_client", client)
    proxy: Any = object.__new__(_create_proxy_class(client.__class__))
    proxy.__dict__ = client.__dict__
    proxy._agentobs_client, proxy._agentobs_sender = client, sender
    return proxy


@functools.cache
def _create_proxy_class(client_class: type) -> type:
    def send_sync(self: Any, request: Any, **options: Any) -> Any:
        return self._agentobs_sender.send_request(self._agentobs_client.send, request, **options)

    async def send_async(self: Any, request: Any, **options: Any) -> Any:
        return await self._agentobs_sender.asend_request(self._agentobs_client.send, request, **options)

    members = {
        "__slots__": ("_agentobs_client", "_agentobs_sender"),
        "__del__": lambda self: None,  # the original client closes the connections
        "send": send_async if inspect.iscoroutinefunction(getattr(client_class, "aclose", None)) else send_sync,
    }
    return type(client_class.__name__, (client_class,), members)


def _find_sender(request: Any) -> Sender | None:
    if request.method == "POST" and (guard := interceptor.find_guard()):
        headers = request.headers
        # A framework may replace an SDK's user agent, but not the SDK's other headers.
        user_agent = f"{headers.get('user-agent', '')} {headers.get('x-goog-api-client', '')}"
        if routes.is_provider_request(parse_url(str(request.url)), user_agent, _get_content(request)):
            return Sender(guard)
    return None


def _get_content(request: Any) -> bytes:
    try:
        return request.content  # type: ignore[no-any-return]
    except RuntimeError:  # the body is a stream, such as a file upload
        return b""


def _copy_request(request: Any, url: Any, content: bytes) -> Any:
    headers = [(name, value) for name, value in request.headers.raw if name.lower() != b"content-length"]
    request_copy = type(request)(request.method, url, headers=headers, content=content)
    request_copy.extensions = request.extensions  # the SDK may still change the timeouts in it
    return request_copy


def _prepare_request(exchange: Exchange, request: Any) -> Any:
    content = exchange.prepare_body()
    return request if content is None else _copy_request(request, request.url, content)


def _store_token_count(exchange: Exchange, response: Any) -> None:
    body = decode_json(response.content) if response.is_success else None
    exchange.hold.prompt.counted_tokens = get_count(body, "input_tokens") or get_count(body, "total_tokens") or None


class _Relay:
    """A response stream that forwards the decoded `chunks` through `exchange`, and closes `source` at the end."""

    def __init__(self, source: Any, chunks: Any, exchange: Exchange) -> None:
        self._source = source
        self._chunks = chunks
        self._settlement = stream_finalizer.StreamSettlement(self, exchange)


class _SyncRelay(_Relay):
    base_class_name, iterator_name = "SyncByteStream", "iter_bytes"

    def __iter__(self) -> Iterator[bytes]:
        return self._settlement.relay_chunks(self._chunks)

    def close(self) -> None:
        try:
            self._source.close()
        finally:
            self._settlement.finalizer()


class _AsyncRelay(_Relay):
    """The async variant of the relay stream.

    It is not a generator, and `aclose` does not wait for a thread, because an event loop that shuts down closes all its
    generators at once.
    """

    base_class_name, iterator_name = "AsyncByteStream", "aiter_bytes"

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._chunks = aiter(self._chunks)
        return self

    async def __anext__(self) -> bytes:
        exchange = self._settlement.exchange
        assert exchange.stream_reader
        try:
            chunk = await anext(self._chunks, None)
        except Exception as error:
            exchange.handle_error(error)
            raise
        forwarded_bytes = exchange.stream_reader.read_chunk(chunk or b"") if chunk != b"" else b""
        if chunk is None:
            exchange.handle_stream_end()
        if (exchange.has_ended or chunk is None) and self._settlement.finalizer.detach():
            await run_in_thread(exchange.settle_hold)
        if chunk is None and not forwarded_bytes:
            raise StopAsyncIteration
        return forwarded_bytes

    async def aclose(self) -> None:
        self._settlement.finalizer()
        await self._source.aclose()


def _relay_response(response: Any, exchange: Exchange, relay_class: Any) -> Any:
    """Return `response`, or a decoded copy of it, with a body that passes through `exchange`."""
    package = sys.modules[type(response).__module__.partition(".")[0]]
    stream_class = _create_stream_class(package, relay_class)
    if not (response.is_closed or "content-encoding" in response.headers):
        response.headers.pop("content-length", None)
        response.stream = stream_class(response.stream, response.stream, exchange)
        return response
    stale_names = b"content-encoding", b"content-length"
    relayed_response = package.Response(
        response.status_code,
        headers=[(name, value) for name, value in response.headers.raw if name.lower() not in stale_names],
        stream=stream_class(response, getattr(response, relay_class.iterator_name)(), exchange),
        request=response.request,
        extensions=response.extensions,
        history=response.history,
    )
    relayed_response.elapsed = timedelta(seconds=exchange.get_elapsed_seconds())
    return relayed_response


@functools.cache
def _create_stream_class(package: ModuleType, relay_class: Any) -> Any:
    return type(relay_class.__name__, (relay_class, getattr(package, relay_class.base_class_name)), {})
