"""Hook dialect of pi, which calls hooks through `plugins/pi.ts`."""

from agentobs.hooks.dialects.base import HookEvent
from agentobs.hooks.dialects.plugin import PluginDialect
lazy from agentobs.adapters.pi import make_call_key


class PiDialect(PluginDialect):
    id = "pi"
    label = "pi"
    heartbeat_event: str | None = "heartbeat"

    def get_call_key(self, event: HookEvent) -> str | None:
        return event.call_id if make_call_key(event.call_id) == event.call_id else None


DIALECT = PiDialect()
