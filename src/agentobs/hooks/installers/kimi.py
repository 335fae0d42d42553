"""Hook installer of Kimi Code."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy import tomlkit

from agentobs.adapters.base import get_env_path
from agentobs.errors import ConfigError
from agentobs.hooks.installers import commands, settings_file
from agentobs.hooks.installers.base import SettingsInstaller, is_managed_entry
from agentobs.hooks.installers.settings_file import Settings


class KimiInstaller(SettingsInstaller):
    """Installer that edits the `[[hooks]]` tables of Kimi Code, each of which names its event."""

    agent = "kimi"
    supports_projects = False

    @property
    def config_directory(self) -> Path:
        return get_env_path("KIMI_CODE_HOME", Path.home() / ".kimi-code")

    @property
    def hooks_file(self) -> Path:
        return self.config_directory / "config.toml"

    def build_entry(self, event_name: str) -> Settings:
        command = commands.build_system_shell_command(self.dialect, event_name)
        return {"event": event_name, "command": command, "timeout": commands.TIMEOUT_SECONDS}

    def add_entries(self, settings: Settings) -> None:
        new_entries = list(map(self.build_entry, self.dialect.stages_by_event))
        if list(filter(is_managed_entry, self._get_hook_list(settings))) != new_entries:
            self.remove_entries(settings)
            if "hooks" in settings:
                settings["hooks"].extend(new_entries)
            else:
                settings["hooks"] = new_entries

    def remove_entries(self, settings: Settings) -> None:
        entries = self._get_hook_list(settings)
        for index in reversed(range(len(entries))):
            if is_managed_entry(entries[index]):
                del entries[index]
        if not entries:
            settings.pop("hooks", None)

    def render_preview(self) -> str:
        return tomlkit.dumps({"hooks": list(map(self.build_entry, self.dialect.stages_by_event))}).strip()

    def iter_entries(self) -> Iterator[tuple[str, int, int, Any]]:
        for index, entry in enumerate(self._get_hook_list(settings_file.read_settings(self.hooks_file))):
            if isinstance(entry, dict):
                yield str(entry.get("event")), index, 0, entry

    def _get_hook_list(self, settings: Settings) -> list[Any]:
        if not isinstance(entries := settings.get("hooks", []), list):
            raise ConfigError("expected [[hooks]] tables", file=self.hooks_file, place="hooks")
        return entries
