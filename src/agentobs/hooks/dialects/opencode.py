"""Hook dialect of OpenCode, which calls hooks through `plugins/opencode.js`."""

from agentobs.hooks.dialects.base import HookEvent, Payload
from agentobs.hooks.dialects.plugin import PluginDialect
from agentobs.hooks.dialects.subagents import get_unique_call_key, resolve_root_session


class OpenCodeDialect(PluginDialect):
    id = "opencode"
    label = "OpenCode"

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        return resolve_root_session(self.id, super().parse_payload(event, payload))

    def get_call_key(self, event: HookEvent) -> str | None:
        return get_unique_call_key(event)


DIALECT = OpenCodeDialect()
