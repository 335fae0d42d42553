"""The result of metering a response, and the interface of the providers' meters."""

from decimal import Decimal
from typing import Protocol

import attrs

from agentobs import events
from agentobs.usage import Usage


@attrs.frozen
class Metered:
    """The usage of one billed request.

    `complete` is false if the actual usage may be higher, as for an interrupted stream. `reported_usd` is the cost that
    the provider, gateway or SDK reported. It is the request's cost if `trust_reported` is true, and otherwise counts
    only toward a budget, when the model has no price.
    """

    model: str
    usage: Usage
    tier: str = "standard"
    complete: bool = True
    reported_usd: Decimal | None = None
    trust_reported: bool = False

    def to_event(self, key: str, quality: events.Quality) -> events.Request:
        """Return this request as an event with `key` and `quality`, without a session or a time."""
        return events.Request(
            session="",
            at=None,
            key=key,
            model=self.model,
            usage=self.usage,
            tier=self.tier,
            quality=quality,
            reported_usd=self.reported_usd,
            trust_reported=self.trust_reported,
        )


class Meter(Protocol):
    """An accumulator of the usage in the events of one response, for one family of response formats."""

    @staticmethod
    def can_parse(event: object) -> bool:
        """Return whether `event` is a response or a stream event in this meter's format."""

    def add_event(self, event: object) -> None:
        """Update the usage from `event`."""

    def get_requests(self, is_whole_response: bool) -> list[Metered]:
        """Return the billed requests, or an empty list if no usage was understood.

        `is_whole_response` is true if the caller knows that no event is missing.
        """
