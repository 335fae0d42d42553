"""Hook dialect of OpenClaw, which is built on pi and calls hooks through `plugins/openclaw.js`."""

from agentobs.hooks.dialects.base import HookEvent, Payload
from agentobs.hooks.dialects.pi import PiDialect
from agentobs.hooks.dialects.subagents import resolve_root_session


class OpenClawDialect(PiDialect):
    id = "openclaw"
    label = "OpenClaw"
    heartbeat_event = None

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        return resolve_root_session(self.id, super().parse_payload(event, payload))


DIALECT = OpenClawDialect()
