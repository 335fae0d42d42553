"""Metering at the HTTP layer, which holds, sends and settles each model call of a provider's client."""

from agentobs.guard.clients.instrumentation import instrument_process, intercept_transports, uninstrument_process
from agentobs.guard.clients.sdks import wrap_client

__all__ = ["instrument_process", "intercept_transports", "uninstrument_process", "wrap_client"]
