"""Registry of each agent's hook installer. An installer reads the agent's trust records, but never grants trust."""

from pathlib import Path

from agentobs.hooks import dialects
from agentobs.hooks.installers import claude, cline, codex, copilot, cursor, droid, gemini, hermes, kimi, plugins, qwen
from agentobs.hooks.installers.base import HookInstaller

_INSTALLER_CLASSES: tuple[type[HookInstaller], ...] = (
    claude.ClaudeInstaller,
    cline.ClineInstaller,
    codex.CodexInstaller,
    copilot.CopilotInstaller,
    cursor.CursorInstaller,
    droid.DroidInstaller,
    gemini.GeminiExtensionInstaller,
    hermes.HermesInstaller,
    kimi.KimiInstaller,
    plugins.KiloInstaller,
    plugins.OpenClawInstaller,
    plugins.OpenCodeInstaller,
    plugins.PiInstaller,
    qwen.QwenInstaller,
)
_INSTALLERS_BY_AGENT = {installer_class.agent: installer_class for installer_class in _INSTALLER_CLASSES}


def get_installer(agent: str, project: Path | None = None) -> HookInstaller:
    """Return the installer of `agent` for the directory `project`, or for the user if it is `None`."""
    agent = dialects.get_dialect(agent).id
    if agent == "gemini" and project:
        return gemini.GeminiSettingsInstaller(project)
    return _INSTALLERS_BY_AGENT[agent](project)
