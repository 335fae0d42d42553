"""Hook installer of Cursor."""

from pathlib import Path

from agentobs.hooks.installers import commands
from agentobs.hooks.installers.base import SettingsInstaller
from agentobs.hooks.installers.settings_file import Settings


class CursorInstaller(SettingsInstaller):
    agent = "cursor"
    is_grouped = False

    @property
    def config_directory(self) -> Path:
        return Path.home() / ".cursor"

    @property
    def hooks_file(self) -> Path:
        return (self.project / ".cursor" if self.project else self.config_directory) / "hooks.json"

    def build_entry(self, event_name: str) -> Settings:
        """Return the entry for `event_name`. On Windows, Cursor appends the command to a PowerShell pipeline."""
        return {
            "command": commands.build_native_command(self.dialect, event_name, is_piped=True),
            "timeout": commands.TIMEOUT_SECONDS,
        }

    def add_entries(self, settings: Settings) -> None:
        settings.setdefault("version", 1)
        super().add_entries(settings)

    def remove_entries(self, settings: Settings) -> None:
        super().remove_entries(settings)
        settings.setdefault("hooks", {})
