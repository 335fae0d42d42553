"""Session and call identifiers for SQLite-backed agents, whose subagent hooks receive only their own session id."""

import contextlib

from agentobs import adapters
from agentobs.hooks.dialects.base import HookEvent
lazy from agentobs.adapters.fields import get_call_key


def resolve_root_session(agent: str, event: HookEvent) -> HookEvent:
    with contextlib.suppress(Exception):  # an unreadable agent database must not prevent the verdict
        adapter = adapters.builtin(agent)
        root_session_id = adapter.get_root_session(event.session_id) if adapter else event.session_id
        if root_session_id != event.session_id:
            return event._replace(session_id=root_session_id, thread_id=event.session_id)
    return event


def get_unique_call_key(event: HookEvent) -> str | None:
    return get_call_key(event.call_id)
