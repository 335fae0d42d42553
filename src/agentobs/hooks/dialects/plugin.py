"""Hook dialect of the agentobs plugins that run inside an agent's process."""

from collections.abc import Mapping
from typing import ClassVar

from agentobs.hooks.dialects.base import Dialect, HookEvent, HookRequest, HookResponse, Payload, Reply, Stage


class PluginDialect(Dialect):
    stages_by_event: ClassVar[Mapping[str, Stage]] = {
        "before": "before",
        "after": "after",
        "prompt": "prompt",
        "end": "end",
    }

    def parse_payload(self, event: HookEvent, payload: Payload) -> HookEvent:
        event = super().parse_payload(event, payload)
        if event.stage != "after":
            return event
        return event._replace(status="error" if payload.get("failed") else "success", output=payload.get("output"))

    def can_prompt_user(self, event: HookEvent, request: HookRequest) -> bool:
        return event.payload.get("can_ask") is True

    def format_response(self, event: HookEvent, response: HookResponse) -> Reply:
        return None if response == HookResponse() else response._asdict()
