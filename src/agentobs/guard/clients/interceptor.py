"""The decision, shared by every transport, to meter, refuse or pass through an outgoing request."""

import os
import weakref
from contextvars import ContextVar

from agentobs.errors import ConfigError
from agentobs.guard import metering_context
from agentobs.guard.clients import routes
from agentobs.guard.clients.exchange import Exchange
from agentobs.guard.clients.requests import RequestUrl
from agentobs.guard.clients.token_estimates import PromptSizeCache
lazy from agentobs.guard.core import Guard

_MAX_WARNED_FEATURES = 100

is_sending: ContextVar[bool] = ContextVar("agentobs_is_sending", default=False)
"""Whether an outer layer has intercepted the request that is being sent, so that inner layers must pass it through."""

_size_caches: weakref.WeakKeyDictionary[Guard, PromptSizeCache] = weakref.WeakKeyDictionary()
_warned_features: weakref.WeakKeyDictionary[Guard, set[str]] = weakref.WeakKeyDictionary()

if hasattr(os, "register_at_fork"):  # a thread that the child lacks may hold the lock of a cache
    os.register_at_fork(after_in_child=_size_caches.clear)


def find_guard() -> Guard | None:
    """Return the guard that meters a request sent now by a client that is not wrapped."""
    return None if is_sending.get() else metering_context.find_guard()


def create_exchange(
    guard: Guard, url: RequestUrl, content: bytes, base_path: str | None, *, can_modify_body: bool
) -> Exchange | None:
    """Return the exchange for a POST of `content` to a provider's `url`, or `None` to pass the request through.

    `base_path` is as in `routes.is_free_route`. This blocks.

    Raises:
        ConfigError: If the request cannot be metered and a blocking budget of `guard` applies.
    """
    if (provider_request := routes.parse_request(url, content)) is None:
        if not routes.is_free_route(url.path, base_path):
            check_unmetered(guard, f"POST {url.path}")
        return None
    if unmetered_feature := provider_request.describe_unmetered_feature():
        check_unmetered(guard, unmetered_feature)
        if provider_request.body.get("background") and not provider_request.is_streamed:
            return None
    metering_context.set_metered(True)
    location = guard._get_enforcer().location
    if (size_cache := _size_caches.get(guard)) is None or size_cache.location != location:
        size_cache = _size_caches[guard] = PromptSizeCache(guard._agent_name, location)
    return Exchange(guard, provider_request, size_cache, can_modify_body=can_modify_body)


def check_unmetered(guard: Guard, feature: str) -> None:
    """Refuse the unmetered `feature` under a blocking budget of `guard`; otherwise warn about it once."""
    if guard.get_blocking_budgets():
        fix = "Make the call with an unwrapped client, inside `with guard.reserve(...)`."
        raise ConfigError(f"the cost of {feature} cannot be metered, so a blocking budget cannot allow it", fix=fix)
    warned_features = _warned_features.setdefault(guard, set())
    if feature not in warned_features and len(warned_features) < _MAX_WARNED_FEATURES:
        warned_features.add(feature)
        guard._get_enforcer().warn(f"The cost of {feature} cannot be metered, and is excluded from reports.")
