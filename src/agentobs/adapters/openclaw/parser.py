"""Parser of OpenClaw's transcript entries, which are those of pi."""

from collections.abc import Iterator
from typing import Any

from agentobs import events
from agentobs.adapters.pi.parser import SessionParser
from agentobs.adapters.pi.records import Entry
from agentobs.events import Event

_SYNTHETIC_MODELS = ("delivery-mirror", "gateway-injected")


class EntryParser(SessionParser):
    """Incremental parser of the entries of `window`, which is a thread of `session` if the two differ.

    `state` stores what the next read of the same window needs.
    """

    def __init__(self, window: str, session: str, state: dict[str, Any], include_detail: bool) -> None:
        state.update(session=session, thread="" if session == window else window)
        super().__init__("", state, include_detail)

    def parse_entry(self, entry: Entry, offset: int) -> Iterator[Event]:
        """Yield the events of `entry` at `offset`. A reply that the gateway wrote itself is not a model request."""
        if entry.type == "session":
            entry.id = None  # a copied header must not rename the session
        is_synthetic = entry.message is not None and entry.message.model in _SYNTHETIC_MODELS
        return (
            event
            for event in super().parse_entry(entry, offset)
            if not (is_synthetic and type(event) is events.Request)
        )
