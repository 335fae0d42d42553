"""Hook installer of Qwen Code."""

import os
from pathlib import Path

from agentobs.adapters.base import get_env_path
from agentobs.hooks.dialects import get_object
from agentobs.hooks.installers.agent_settings import (
    find_enabled_variable,
    find_setting,
    get_nested_value,
    get_system_directory,
    read_agent_settings,
)
from agentobs.hooks.installers.base import SettingsInstaller, is_managed_entry
from agentobs.hooks.installers.gemini import is_directory_trusted
from agentobs.hooks.installers.settings_file import Settings


class QwenInstaller(SettingsInstaller):
    agent = "qwen"
    allows_comments = True

    def __init__(self, project: Path | None = None) -> None:
        super().__init__(project)
        self.trust_instructions = "Start `qwen` in the project and trust its hooks when it asks." if project else ""

    @property
    def config_directory(self) -> Path:
        return get_env_path("QWEN_HOME", Path.home() / ".qwen")

    @property
    def hooks_file(self) -> Path:
        return (self.project / ".qwen" if self.project else self.config_directory) / "settings.json"

    def build_entry(self, event_name: str) -> Settings:
        shell_setting = {"shell": "powershell"} if os.name == "nt" else {}
        return {"name": "agentobs", **super().build_entry(event_name), **shell_setting}

    def is_trusted(self) -> bool | None:
        """Return whether the user has approved the project's hooks, or has explicitly trusted its directory."""
        if not self.project:
            return None
        approvals = read_agent_settings(self.config_directory / "hookApprovals.json")
        if get_object(approvals, str(self.project)).get("status") == "approved":
            return True
        user_settings = read_agent_settings(self.config_directory / "settings.json")
        is_trust_enabled = get_nested_value(user_settings, "security.folderTrust.enabled") is True
        return is_trust_enabled and is_directory_trusted(self.config_directory, self.project)

    def find_disabling_setting(self, project: Path) -> str:
        default_system_file = get_system_directory("qwen-code", "QwenCode") / "settings.json"
        system_file = get_env_path("QWEN_CODE_SYSTEM_SETTINGS_PATH", default_system_file)
        user_file = self.config_directory / "settings.json"
        return (
            find_setting([system_file, project / ".qwen" / "settings.json", user_file], "disableAllHooks", True)
            or find_enabled_variable("QWEN_CODE_SIMPLE", "QWEN_CODE_SAFE_MODE")
            or next(filter(None, map(self._find_disabled_hook, (system_file, user_file, self.hooks_file))), "")
        )

    def _find_disabled_hook(self, file: Path) -> str:
        """Return the location of a setting in `file` that disables an agentobs hook by name or in its entry."""
        if file == self.hooks_file and any(
            is_managed_entry(entry) and entry.get("enabled") is False for *_, entry in self.iter_entries()
        ):
            return f"enabled in {file}"
        return find_setting([file], "hooks.disabled", "agentobs")
