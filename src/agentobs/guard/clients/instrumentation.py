"""Process-wide patches of HTTP libraries and SDKs, which take effect only while a guard is active.

Each library is patched once the application has imported it, so that none is imported here.
"""

import functools
import inspect
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

lazy import wrapt

from agentobs.errors import AgentobsError, ConfigError
from agentobs.guard import metering_context
from agentobs.guard.clients import botocore_transport, httpx_transport, interceptor, routes
from agentobs.guard.clients.requests import parse_url
lazy from agentobs.guard.core import Guard


class _Patch:
    """A replacement of the function at `attribute_path` in `module_name`.

    `interceptor_function` receives the original function, followed by the arguments of each call.
    """

    def __init__(self, module_name: str, attribute_path: str, interceptor_function: Callable[..., Any]) -> None:
        self._module_name = module_name
        self._class_name, _, self._function_name = attribute_path.rpartition(".")
        self._interceptor_function = interceptor_function
        self._is_enabled = False
        self._has_import_hook = False
        self._owner: Any = None
        self._replacement: Any = None

    def enable(self) -> None:
        self._is_enabled = True
        if not self._has_import_hook:
            self._has_import_hook = True
            wrapt.register_post_import_hook(self._handle_import, self._module_name)
        self._replace_function()

    def disable(self) -> None:
        """Restore the original function, unless another library has since wrapped the replacement."""
        self._is_enabled = False
        if self._replacement and getattr(self._owner, self._function_name) is self._replacement:
            setattr(self._owner, self._function_name, self._replacement.__wrapped__)
            self._replacement = None

    def _handle_import(self, module: ModuleType) -> None:
        self._owner = getattr(module, self._class_name, None) if self._class_name else module
        self._replace_function()

    def _replace_function(self) -> None:
        original_function = self._owner and getattr(self._owner, self._function_name, None)
        if not (self._is_enabled and original_function) or self._replacement:
            return
        interceptor_function = self._interceptor_function

        def call_sync(*args: Any, **kwargs: Any) -> Any:
            return interceptor_function(original_function, *args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            return await interceptor_function(original_function, *args, **kwargs)

        wrapper = call_async if inspect.iscoroutinefunction(original_function) else call_sync
        self._replacement = functools.wraps(original_function)(wrapper)
        setattr(self._owner, self._function_name, self._replacement)


def propagate_anthropic_refusal(create_error: Callable[..., Any], client: Any, request: Any, cause: Exception) -> Any:
    """Raise `cause` if it is a refusal, which the Anthropic SDK would report as a lost connection and retry."""
    if isinstance(cause, AgentobsError):
        raise cause
    return create_error(client, request, cause)


def _propagate_litellm_refusal(is_guardrail_block: Callable[..., Any], error: BaseException) -> Any:
    _raise_refusal_behind(error)
    return is_guardrail_block(error)


def _propagate_litellm_stream_refusal(handle_error: Callable[..., Any], stream: Any, error: BaseException) -> Any:
    _raise_refusal_behind(error)
    return handle_error(stream, error)


def _raise_refusal_behind(error: BaseException) -> None:
    """Raise the refusal that caused `error`, which LiteLLM is about to map to a retryable server error."""
    cause: BaseException | None = error
    # An error that was raised while the caller handled an earlier refusal has that refusal as its last context.
    while cause and not isinstance(cause, AgentobsError) and type(cause).__module__.startswith(("litellm", "openai")):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, AgentobsError) and _was_raised_in_litellm(cause):
        raise cause from None


def _was_raised_in_litellm(error: BaseException) -> bool:
    """Return whether the outermost frame that `error` has reached is inside LiteLLM or an SDK that it calls."""
    traceback = error.__traceback__
    return traceback is not None and traceback.tb_frame.f_globals["__name__"].startswith(("litellm", "openai"))


def _check_litellm_native_call(call_native: Callable[..., Any], context: Any, *args: Any, **kwargs: Any) -> Any:
    if "token" not in context.route.value and (guard := interceptor.find_guard()):
        interceptor.check_unmetered(guard, f"LiteLLM's native {context.route.value} transport")
    return call_native(context, *args, **kwargs)


def _disable_google_aiohttp(use_aiohttp: Callable[..., Any], api_client: Any) -> Any:
    """Make a Google client send through httpx, where it is metered, unless it was given a session of its own."""
    can_use_httpx = getattr(api_client, "_async_httpx_client", None) and not api_client._http_options.aiohttp_client
    return use_aiohttp(api_client) and not (can_use_httpx and metering_context.find_guard())


def _check_websocket(initialize: Callable[..., Any], protocol: Any, *args: Any, **kwargs: Any) -> None:
    initialize(protocol, *args, **kwargs)
    uri = getattr(protocol, "uri", None)
    if uri and routes.is_provider_socket(uri.host, uri.resource_name) and (guard := interceptor.find_guard()):
        interceptor.check_unmetered(guard, "a WebSocket session")


def _check_agents_websocket(prepare_request: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    """Check each request of the Agents SDK's WebSocket transport, which takes only the URL and key from its client."""
    if guard := getattr(model._client, "_agentobs_guard", None) or interceptor.find_guard():
        interceptor.check_unmetered(guard, "a WebSocket session")
    return prepare_request(model, *args, **kwargs)


def _check_aiohttp_request(send: Callable[..., Any], session: Any, method: str, str_or_url: Any, **options: Any) -> Any:
    body = options.get("json") or options.get("data")
    _check_other_transport("aiohttp", method, str_or_url, options.get("headers"), body)
    return send(session, method, str_or_url, **options)


def _check_requests_request(send: Callable[..., Any], session: Any, request: Any, **options: Any) -> Any:
    _check_other_transport("requests", request.method, request.url, request.headers, request.body)
    return send(session, request, **options)


def _check_other_transport(library_name: str, method: str, url: object, headers: Any, body: object) -> None:
    """Treat a model call that is sent through the library `library_name` as unmetered."""
    if method.upper() != "POST" or not (guard := interceptor.find_guard()):
        return
    parsed_url = parse_url(str(url))
    user_agent = next((str(value) for name, value in dict(headers or ()).items() if name.lower() == "user-agent"), "")
    if routes.is_provider_request(parsed_url, user_agent, body) and not routes.is_free_route(parsed_url.path, None):
        interceptor.check_unmetered(guard, f"a model call through {library_name}")


_AGENTS_WEBSOCKET_PATCH = _Patch(
    "agents.models.openai_responses", "OpenAIResponsesWSModel._prepare_websocket_request", _check_agents_websocket
)
_PATCHES = (
    *(_Patch(package, "Client.send", httpx_transport.intercept_send) for package in ("httpx", "httpx2")),
    *(_Patch(package, "AsyncClient.send", httpx_transport.intercept_async_send) for package in ("httpx", "httpx2")),
    _Patch("botocore.endpoint", "Endpoint._do_get_response", botocore_transport.intercept_response),
    _Patch("anthropic._base_client", "BaseClient._make_connection_error", propagate_anthropic_refusal),
    _Patch("google.genai._api_client", "BaseApiClient._use_aiohttp", _disable_google_aiohttp),
    _Patch("litellm.litellm_core_utils.exception_mapping_utils", "_is_guardrail_block", _propagate_litellm_refusal),
    _Patch(
        "litellm.litellm_core_utils.streaming_handler",
        "CustomStreamWrapper._handle_stream_fallback_error",
        _propagate_litellm_stream_refusal,
    ),
    _Patch("litellm.rust_bridge.runtime", "_attempt_native", _check_litellm_native_call),
    _Patch("litellm.rust_bridge.runtime", "_aattempt_native", _check_litellm_native_call),
    _Patch("websockets.client", "ClientProtocol.__init__", _check_websocket),
    _Patch("aiohttp.client", "ClientSession._request", _check_aiohttp_request),
    _Patch("requests.sessions", "Session.send", _check_requests_request),
)

_lock = threading.RLock()
_is_used_by_integration = False


def intercept_transports() -> None:
    """Patch the transports for the rest of the process, for the metering scopes of a framework integration."""
    global _is_used_by_integration
    if not _is_used_by_integration:
        with _lock:
            _enable_patches()
            _is_used_by_integration = True


def intercept_agents_websockets() -> None:
    with _lock:
        _AGENTS_WEBSOCKET_PATCH.enable()


def instrument_process(guard: Guard) -> None:
    """Make `guard` meter every model call in the process that no wrapped client or integration meters."""
    with _lock:
        if (owner_guard := metering_context.process_guard) not in (None, guard):
            assert owner_guard
            fix = "Call its uninstrument() first, or give each guard its own client with wrap()."
            raise ConfigError(f"the guard {owner_guard.name!r} already instruments this process", fix=fix)
        _enable_patches()
        metering_context.process_guard = guard


def uninstrument_process(guard: Guard) -> None:
    with _lock:
        if metering_context.process_guard is guard:
            metering_context.process_guard = None
            for patch in () if _is_used_by_integration else _PATCHES:
                patch.disable()


def _enable_patches() -> None:
    for patch in (*_PATCHES, _AGENTS_WEBSOCKET_PATCH):
        patch.enable()
