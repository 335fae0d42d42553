"""Discovery of the agents on this machine, and adapters that read their history as canonical events."""

import logging
import os
import re
from collections.abc import Iterable
from importlib import import_module
from typing import Literal

import attrs

from agentobs._util.config import suggest_choice
from agentobs.adapters.base import Adapter, Cursor, Plan
from agentobs.errors import ConfigError
lazy from agentobs.adapters import plugins, sources_file

__all__ = ["Adapter", "Cursor", "Plan", "Registry", "builtin", "found", "get", "known", "registry", "subscriptions"]

Origin = Literal["built-in", "plugin", "sources.json"]

BUILTIN = {
    "claude": "claude:ClaudeCode",
    "codex": "codex:Codex",
    "gemini": "gemini:GeminiCli",
    "copilot": "copilot:CopilotCli",
    "opencode": "opencode:OpenCode",
    "pi": "pi:Pi",
    "hermes": "hermes:Hermes",
    "aider": "aider:Aider",
    "cursor": "cursor:CursorAgent",
    "vscode": "vscode:CopilotChat",
    "cowork": "cowork:Cowork",
    "cline": "cline:Cline",
    "qwen": "qwen:QwenCode",
    "kimi": "kimi:KimiCode",
    "kilo": "kilo:Kilo",
    "droid": "droid:Droid",
    "openclaw": "openclaw:OpenClaw",
}
RESERVED_IDS = frozenset(
    {"claude", "codex", "gemini", "copilot", "opencode", "pi", "hermes", "aider", "cursor", "vscode", "cowork", "cline"}
)
"""The ids that no guard or plugin can use. The set never grows, so a new built-in agent breaks no existing program."""

ALIASES = {"claude-code": "claude", "copilot-cli": "copilot", "gemini-cli": "gemini", "copilot-chat": "vscode"}


@attrs.frozen
class Registry:
    """Adapters by id, with the origin of each and the errors of plugins or sources.json entries that were skipped."""

    adapters: dict[str, Adapter] = attrs.Factory(dict)
    origins: dict[str, Origin] = attrs.Factory(dict)
    problems: list[ConfigError] = attrs.Factory(list)

    def add(self, adapter: Adapter, origin: Origin) -> None:
        """Register `adapter` with its `origin`, replacing any adapter with the same id."""
        if replaced_adapter := self.find(adapter.id):
            del self.adapters[replaced_adapter.id], self.origins[replaced_adapter.id]
        self.adapters[adapter.id], self.origins[adapter.id] = adapter, origin

    def find(self, agent: str) -> Adapter | None:
        """Return the adapter whose id or alias is `agent`, ignoring case, or `None`."""
        normalized_id = agent.strip().casefold()
        normalized_id = ALIASES.get(normalized_id, normalized_id)
        return next(
            (adapter for adapter_id, adapter in self.adapters.items() if adapter_id.casefold() == normalized_id), None
        )

    def is_replaceable(self, adapter: Adapter) -> bool:
        """Return whether `adapter` is a built-in one that a custom adapter with the same id replaces."""
        return self.origins[adapter.id] == "built-in" and adapter.id not in RESERVED_IDS

    def get(self, agent: str) -> Adapter:
        """Return the adapter whose id or alias is `agent`, or raise `ConfigError`."""
        if adapter := self.find(agent):
            return adapter
        fix = " ".join([suggest_choice(agent, self.adapters), *(f"Skipped: {problem}" for problem in self.problems)])
        raise ConfigError(f"unknown agent {agent!r}", fix=fix)

    def log_problems(self) -> None:
        """Log each of `problems` as a warning to the `agentobs` logger."""
        for problem in self.problems:
            logging.getLogger("agentobs").warning("%s", problem)


def builtin(agent: str) -> Adapter | None:
    """Return the built-in adapter for `agent`, or `None`, without loading other adapters or reading settings."""
    if agent not in BUILTIN:
        return None
    module_name, _, class_name = BUILTIN[agent].partition(":")
    adapter: Adapter = getattr(import_module(f"{__name__}.{module_name}"), class_name)()
    return adapter


def is_builtin_session(session_key: str) -> bool:
    """Return whether `session_key` is the key of a built-in agent's session, rather than of a guard with its name."""
    agent, _, session_id = session_key.partition(":")
    return agent in RESERVED_IDS or (agent in BUILTIN and not re.fullmatch(r"[0-9a-f]{24}(?:/.*)?", session_id))


def registry() -> Registry:
    """Build a registry of the built-in adapters, then plugins, then the entries of sources.json.

    An error in one adapter does not affect the others.
    """
    adapter_registry = Registry()
    for adapter in filter(None, map(builtin, BUILTIN)):
        adapter_registry.add(adapter, "built-in")
    plugins.register_plugins(adapter_registry)
    sources_file.register_sources(adapter_registry)
    return adapter_registry


def known() -> list[Adapter]:
    """Return every adapter, whether or not its agent is installed.

    Skipped plugins and sources.json entries are logged to the `agentobs` logger.
    """
    adapter_registry = registry()
    adapter_registry.log_problems()
    return list(adapter_registry.adapters.values())


def found() -> list[Adapter]:
    """Return the adapters that have at least one existing root directory on this machine."""
    return [adapter for adapter in known() if any(map(os.path.exists, adapter.roots()))]


def get(agent: str) -> Adapter:
    """Return the adapter whose id or alias is `agent`, or raise `ConfigError`."""
    adapter_registry = registry()
    adapter = adapter_registry.get(agent)
    adapter_registry.log_problems()
    return adapter


def subscriptions(agents: Iterable[str]) -> dict[str, str]:
    """Return the plan name of each agent in `agents` that is billed by subscription."""
    plans_by_agent = {agent: adapter.plan() for agent in sorted(agents) if (adapter := builtin(agent))}
    return {agent: plan.name for agent, plan in plans_by_agent.items() if plan and plan.subscription}
