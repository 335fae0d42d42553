"""Hook installer of Hermes."""

import os
import shlex
from pathlib import Path

from agentobs.adapters.base import get_env_path
from agentobs.hooks.installers import commands, settings_file
from agentobs.hooks.installers.agent_settings import (
    find_enabled_variable,
)
from agentobs.hooks.installers.base import SettingsInstaller
from agentobs.hooks.installers.settings_file import Settings


class HermesInstaller(SettingsInstaller):
    agent = "hermes"
    is_grouped = False
    supports_projects = False
    trust_instructions = "Start `hermes` in a terminal and accept the hooks when it asks. Until then it skips them."

    @property
    def config_directory(self) -> Path:
        default_directory = (
            get_env_path("LOCALAPPDATA", Path.home()) / "hermes" if os.name == "nt" else Path.home() / ".hermes"
        )
        return get_env_path("HERMES_HOME", default_directory)

    @property
    def hooks_file(self) -> Path:
        return self.config_directory / "config.yaml"

    def build_entry(self, event_name: str) -> Settings:
        """Return the entry for `event_name`. Hermes splits the command into arguments and runs it without a shell."""
        shell_argv = ["/bin/sh", "-c", commands.build_posix_command(self.dialect, event_name)]
        command = shlex.join(commands.build_argv(self.agent, event_name) if os.name == "nt" else shell_argv)
        return {"command": command, "timeout": commands.TIMEOUT_SECONDS}

    def is_trusted(self) -> bool:
        if settings_file.read_settings(self.hooks_file).get("hooks_auto_accept") is True:
            return True
        approvals = (
            settings_file.read_settings(self.config_directory / "shell-hooks-allowlist.json").get("approvals") or ()
        )
        approved_hooks = [(entry.get("event"), entry.get("command")) for entry in approvals if isinstance(entry, dict)]
        return all(pair in approved_hooks for pair in self.get_installed_commands().items())

    def find_disabling_setting(self, project: Path) -> str:
        return find_enabled_variable("HERMES_SAFE_MODE")
