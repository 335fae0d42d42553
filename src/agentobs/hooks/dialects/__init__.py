"""Hook payload and response formats of each supported agent."""

import functools
from importlib import import_module

from agentobs._util.config import suggest_choice
from agentobs.errors import ConfigError
from agentobs.hooks.dialects.base import Dialect, HookEvent, HookRequest, HookResponse, get_object, get_string

__all__ = ["AGENTS", "Dialect", "HookEvent", "HookRequest", "HookResponse", "get_dialect", "get_object", "get_string"]

AGENTS = (
    *("claude", "codex", "gemini", "copilot", "cursor", "opencode", "pi", "hermes"),
    *("qwen", "kimi", "kilo", "droid", "cline", "openclaw"),
)


@functools.cache
def get_dialect(agent: str) -> Dialect:
    agent_id = agent.strip().lower().removesuffix("-code").removesuffix("-cli")
    if agent_id not in AGENTS:
        raise ConfigError(f"hooks are not supported for agent {agent!r}", fix=suggest_choice(agent, AGENTS))
    dialect: Dialect = import_module(f"{__name__}.{agent_id}").DIALECT
    return dialect
