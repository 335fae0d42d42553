"""Selection of the meter for a response, and dispatch of the response's events to it."""

from collections.abc import Iterator

import attrs

from agentobs import pricing
from agentobs.errors import ConfigError
from agentobs.meters.anthropic import AnthropicMeter
from agentobs.meters.bedrock import INVOCATION_METRICS_KEY, BedrockMeter
from agentobs.meters.fields import get_amount, get_field
from agentobs.meters.google import GoogleMeter
from agentobs.meters.metered import Meter, Metered
from agentobs.meters.openai import OpenAIMeter
from agentobs.pricing.tiers import add_region, is_regional_endpoint
from agentobs.usage import Usage
lazy from agentobs.pricing.billed_model import find_resold_model, resolve_billed_model

_METER_CLASSES: tuple[type[Meter], ...] = BedrockMeter, AnthropicMeter, GoogleMeter, OpenAIMeter


class Reading:
    """An accumulator of one response's usage from its stream events.

    Args:
        requested_model: The model id of the request. It names the reseller, and the model if the response does not.
        url: The URL of the request, which shows whether a regional surcharge applies.
    """

    def __init__(self, requested_model: str = "", url: str = "") -> None:
        self._requested_model = requested_model
        self._is_regional = is_regional_endpoint(url)
        self._meter: Meter | None = None
        self._invocation_meter: BedrockMeter | None = None
        self._litellm_parameters: object = None

    def add(self, event: object) -> None:
        """Update the usage from one stream `event`, or from a whole response."""
        self._meter = self._meter or next(
            (meter_class() for meter_class in _METER_CLASSES if meter_class.can_parse(event)), None
        )
        if self._meter:
            self._meter.add_event(event)
        if not isinstance(event, dict):
            self._litellm_parameters = getattr(event, "_hidden_params", None) or self._litellm_parameters
        elif INVOCATION_METRICS_KEY in event:
            self._invocation_meter = self._invocation_meter or BedrockMeter()
            self._invocation_meter.add_event(event)

    def metered(self) -> list[Metered]:
        """Return the billed requests: the reply first, then any auxiliary requests billed with it.

        The list is empty until the provider has reported usage in a known format. Usage that is all zeros is unknown.
        """
        return self._get_requests(is_whole_response=False)

    def _get_requests(self, is_whole_response: bool) -> list[Metered]:
        requests = self._meter.get_requests(is_whole_response) if self._meter else []
        if self._invocation_meter and not (requests and requests[0].complete):
            requests = self._invocation_meter.get_requests(is_whole_response) or requests
        if requests and self._litellm_parameters:
            requests[0] = _apply_litellm_parameters(requests[0], self._litellm_parameters)
        if self._is_regional:
            requests = [attrs.evolve(request, tier=add_region(request.tier, True)) for request in requests]
        return self._resolve_models(requests) if requests and self._requested_model else requests

    def _resolve_models(self, requests: list[Metered]) -> list[Metered]:
        try:
            prices = pricing.table()
        except ConfigError:  # the response must still be recorded; the next budget check reports the error
            prices = pricing.builtin_table()
        resolved_requests = []
        for request in requests:
            model = request.model
            if model == requests[0].model:
                model = resolve_billed_model(prices, self._requested_model, model)
            else:
                model = find_resold_model(prices, self._requested_model, model) or model
            resolved_requests.append(request if model == request.model else attrs.evolve(request, model=model))
        return resolved_requests


def read(response: object, requested_model: str = "") -> list[Metered]:
    """Return the billed requests in `response`, which is a response or a list or iterator of one stream's events.

    A custom object must have a `model` string and a `usage` of type `Usage`. `requested_model` is the model id of the
    request, which names the reseller, and the model if `response` does not.

    Raises:
        ConfigError: `response` contains no usage in a known format.
    """
    model, usage = getattr(response, "model", None), getattr(response, "usage", None)
    if isinstance(model, str) and isinstance(usage, Usage):
        return [Metered(model, usage)]
    reading = Reading(requested_model)
    for event in response if isinstance(response, list | tuple | Iterator) else [response]:
        reading.add(event)
    if requests := reading._get_requests(is_whole_response=not isinstance(response, list | tuple | Iterator)):
        return requests
    fix_hint = "Return an object with `model` and `usage` (an agentobs.Usage), or call guard.record()."
    raise ConfigError(f"response of type {type(response).__name__} contains no usage", fix=fix_hint)


def _apply_litellm_parameters(reply: Metered, parameters: object) -> Metered:
    """Return `reply` updated from the hidden `parameters` of a LiteLLM response."""
    if get_field(parameters, "cache_hit") is True:  # LiteLLM repeats the usage of the cached response
        return Metered(reply.model, Usage())
    if reply.reported_usd is None and (cost_usd := get_amount(parameters, "response_cost")):
        return attrs.evolve(reply, reported_usd=cost_usd)  # computed from LiteLLM's own list prices
    return reply
