"""Hook installer of Cline CLI."""

import os
from pathlib import Path

from agentobs.adapters.base import get_env_path
from agentobs.hooks.installers import commands
from agentobs.hooks.installers.base import FileInstaller, is_managed_file


class ClineInstaller(FileInstaller):
    """Installer of one script for each event.

    Cline runs every script that is named after an event, so the suffix keeps these apart from the user's own.
    """

    agent = "cline"

    @property
    def config_directory(self) -> Path:
        return get_env_path("CLINE_DIR", Path.home() / ".cline")

    @property
    def hooks_file(self) -> Path:
        return self._get_script_path("PreToolUse")

    def render_files(self) -> dict[Path, str]:
        return {
            self._get_script_path(event_name): f"{commands.build_native_command(self.dialect, event_name)}\n"
            for event_name in reversed(list(self.dialect.stages_by_event))
        }

    def get_installed_commands(self) -> dict[str, str]:
        return {
            event_name: script_path.read_text("utf-8", "replace").strip()
            for event_name in self.dialect.stages_by_event
            if is_managed_file(script_path := self._get_script_path(event_name))
        }

    def _get_script_path(self, event_name: str) -> Path:
        directory = (self.project / ".cline" if self.project else self.config_directory) / "hooks"
        return directory / f"{event_name}.{'ps1' if os.name == 'nt' else 'bash'}"
