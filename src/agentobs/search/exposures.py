"""The exposures of a transcript's recent calls, kept in its cursor because a result may be in a later segment."""

from collections.abc import Iterable
from itertools import islice

from agentobs import events
from agentobs.adapters import Cursor
from agentobs.analysis import redacted_text
from agentobs.redaction.exposure import Exposure

_STATE_KEY = "agentobs.exposures"
_MAX_STORED_CALLS = 32


class ExposureTracker:
    """The exposures of the calls that precede `cursor`, which are removed from it, and of the calls added since."""

    def __init__(self, cursor: Cursor) -> None:
        self._exposures_by_key: dict[str, int] = cursor.state.pop(_STATE_KEY, {})

    def add_calls(self, segment_events: Iterable[events.Event]) -> None:
        """Record the exposure of each call in `segment_events`."""
        for event in segment_events:
            if type(event) is events.ToolCall and (exposure := redacted_text.classify_body(event.name, event.input)):
                self._exposures_by_key[event.key] = int(exposure)

    def get_exposure(self, event: events.Event) -> Exposure:
        """Return the exposure of the call that `event` is, or is the result of."""
        return Exposure(self._exposures_by_key.get(event.key, 0))

    def export_state(self) -> dict[str, dict[str, int]]:
        """Return the entries to add to a cursor's `state`."""
        latest_entries = list(islice(reversed(self._exposures_by_key.items()), _MAX_STORED_CALLS))
        return {_STATE_KEY: dict(reversed(latest_entries))} if latest_entries else {}
