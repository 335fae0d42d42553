"""SDK-specific patches that replace each SDK's HTTP client and intercept the calls that bypass it."""

import functools
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlsplit

from agentobs.errors import ConfigError
from agentobs.guard.clients import botocore_transport, instrumentation, interceptor
from agentobs.guard.clients.httpx_transport import Sender, create_client_proxy
from agentobs.meters.fields import get_field
lazy from agentobs.guard.core import Guard

# OpenAI's resources that can open a WebSocket, each with the child resources that can too.
_OPENAI_WEBSOCKET_RESOURCES = {
    "responses": (),
    "realtime": ("translations",),
    "live": ("sideband", "forks"),
    "beta": ("responses", "realtime"),
}


def wrap_client[Client](guard: Guard, client: Client) -> Client:
    """Guard `client` in place, along with the copies that it makes from now on."""
    module_names = {base_class.__module__ for base_class in type(client).__mro__}
    if "google.genai.client" in module_names:
        _wrap_google(guard, client)
    elif "anthropic._base_client" in module_names and hasattr(client, "copy"):
        _wrap_once(guard, client, lambda: _wrap_anthropic(client, guard))
    elif "openai._base_client" in module_names and hasattr(client, "copy"):
        _wrap_once(guard, client, lambda: _wrap_openai(client, guard))
    elif "botocore.client" in module_names and botocore_transport.is_bedrock_client(client):
        _wrap_once(guard, client, lambda: _wrap_bedrock(client, guard))
    else:
        fix = "Pass an Anthropic, OpenAI, Google GenAI or Bedrock runtime client. For LiteLLM, use guard.instrument()."
        raise ConfigError(f"cannot wrap a client of type {type(client).__name__}", fix=fix)
    return client


def _wrap_once(guard: Guard, sdk_client: Any, attach_guard: Callable[[], None]) -> None:
    if (owner_guard := getattr(sdk_client, "_agentobs_guard", None)) is None:
        attach_guard()
        sdk_client._agentobs_guard = guard
    elif owner_guard is not guard:
        fix = "Use a separate client for each guard; otherwise each call would be counted twice."
        raise ConfigError(f"this client is already wrapped by the guard {owner_guard.name!r}", fix=fix)


def _wrap_with_copies(client: Any, guard: Guard, wrap_copy: Callable[[Any, Guard], None]) -> None:
    original_copy = client.copy

    @functools.wraps(original_copy)
    def copy_client(**options: Any) -> Any:
        wrap_copy(client_copy := original_copy(**options), guard)
        return client_copy

    client._client = create_client_proxy(client._client, Sender(guard, _get_base_path(client)))
    client._agentobs_guard = guard
    client.copy = client.with_options = copy_client


def _get_base_path(client: Any) -> str:
    """Return the path of `client`'s base URL without an Azure deployment, which only model routes include."""
    return urlsplit(str(client.base_url)).path.partition("/deployments/")[0]


def _wrap_openai(client: Any, guard: Guard) -> None:
    _wrap_with_copies(client, guard, _wrap_openai)
    client.__dict__ = _ResourceDict(client.__dict__, guard)
    instrumentation.intercept_agents_websockets()


class _ResourceDict(dict[str, Any]):
    """The `__dict__` of an OpenAI client, which patches each resource on first use.

    Loading all the resources eagerly would take a second.
    """

    def __init__(self, attributes: dict[str, Any], guard: Guard) -> None:
        self._guard = guard
        for name, value in attributes.items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if name in _OPENAI_WEBSOCKET_RESOURCES:
            _guard_websockets(
                self._guard,
                (value, *(get_field(value, child_name) for child_name in _OPENAI_WEBSOCKET_RESOURCES[name])),
            )
        super().__setitem__(name, value)


def _wrap_anthropic(client: Any, guard: Guard) -> None:
    _wrap_with_copies(client, guard, _wrap_anthropic)
    client._make_connection_error = functools.partial(
        instrumentation.propagate_anthropic_refusal, type(client)._make_connection_error, client
    )


def _wrap_bedrock(client: Any, guard: Guard) -> None:
    endpoint = client._endpoint
    endpoint._do_get_response = functools.partial(
        botocore_transport.send_request, guard, type(endpoint)._do_get_response, endpoint
    )


def _wrap_google(guard: Guard, client: Any) -> None:
    api_client = client._api_client

    def attach_guard() -> None:
        if (
            api_client._use_google_auth_sync()
            or api_client._async_httpx_client is None
            or api_client._http_options.aiohttp_client
        ):
            fix = "Set `httpx_client` and `httpx_async_client` in its HttpOptions."
            raise ConfigError("cannot wrap a Google client that sends through aiohttp or google-auth", fix=fix)
        sender, async_client = Sender(guard), getattr(client, "aio", client)
        api_client._httpx_client = create_client_proxy(api_client._httpx_client, sender)
        api_client._async_httpx_client = create_client_proxy(api_client._async_httpx_client, sender)
        api_client._use_aiohttp = lambda: False
        for sdk_client in (client, async_client):  # clear the cached resources that hold the original HTTP client
            for name in ("_nextgen_client_instance", "_interactions", "_agents", "_decisions", "_triggers", "_voices"):
                setattr(sdk_client, name, None)
        _guard_websockets(guard, (async_client.live, get_field(async_client.live, "music")))

    _wrap_once(guard, api_client, attach_guard)


def _guard_websockets(guard: Guard, resources: Iterable[Any]) -> None:
    """Make `connect` on each of `resources` an unmetered feature, because WebSockets bypass the HTTP client."""

    def wrap_connect(connect: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(connect)
        def check_and_connect(*args: Any, **kwargs: Any) -> Any:
            interceptor.check_unmetered(guard, "a WebSocket session")
            return connect(*args, **kwargs)

        return check_and_connect

    for resource in resources:
        if hasattr(resource, "connect"):
            resource.connect = wrap_connect(resource.connect)
