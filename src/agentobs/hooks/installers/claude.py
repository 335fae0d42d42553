"""Hook installer of Claude Code."""

import os
import shlex
from pathlib import Path

from agentobs.adapters.base import get_env_path
from agentobs.hooks.dialects import get_object
from agentobs.hooks.installers import commands, settings_file
from agentobs.hooks.installers.agent_settings import (
    find_enabled_variable,
    find_setting,
    get_system_directory,
)
from agentobs.hooks.installers.base import HookInstaller, SettingsInstaller
from agentobs.hooks.installers.settings_file import Settings


class ClaudeInstaller(SettingsInstaller):
    agent = "claude"

    def __init__(self, project: Path | None = None, profile_directory: Path | None = None) -> None:
        super().__init__(project)
        self._profile_directory = profile_directory or _get_selected_directories()[0]

    @property
    def config_directory(self) -> Path:
        return self._profile_directory

    @property
    def hooks_file(self) -> Path:
        return (self.project / ".claude" if self.project else self.config_directory) / "settings.json"

    def build_entry(self, event_name: str) -> Settings:
        """Return the entry for `event_name` with a POSIX command, because Claude Code uses Git Bash on Windows."""
        return super().build_entry(event_name) | {"command": commands.build_posix_command(self.dialect, event_name)}

    def add_entries(self, settings: Settings) -> None:
        super().add_entries(settings)
        # A project's status line would override the user's.
        settings_layers = (
            [settings, settings_file.read_settings(ClaudeInstaller().hooks_file)] if self.project else [settings]
        )
        if all(
            _has_managed_status_line(settings_layer) or not settings_layer.get("statusLine")
            for settings_layer in settings_layers
        ):
            status_line = {"type": "command", "command": commands.build_posix_command(self.dialect, "statusline")}
            settings["statusLine"] = {**get_object(settings, "statusLine"), **status_line}

    def remove_entries(self, settings: Settings) -> None:
        super().remove_entries(settings)
        if _has_managed_status_line(settings):
            del settings["statusLine"]

    def find_disabling_setting(self, project: Path) -> str:
        system_directory = get_system_directory("claude-code", "ClaudeCode")
        if os.name == "nt":
            system_directory = get_env_path("PROGRAMFILES", Path("C:/Program Files")) / "ClaudeCode"
        managed_files = [
            self.config_directory / "remote-settings.json",
            *sorted(system_directory.glob("managed-settings.d/*.json"), reverse=True),
            system_directory / "managed-settings.json",
        ]
        project_files = [project / ".claude" / name for name in ("settings.local.json", "settings.json")]
        files = [*managed_files, *project_files, self.config_directory / "settings.json"]
        return (
            find_setting(files, "disableAllHooks", True)
            or find_setting(managed_files, "allowManagedHooksOnly", True)
            or find_setting(managed_files, "strictPluginOnlyCustomization", True)
            or find_setting(managed_files, "strictPluginOnlyCustomization", "hooks")
            or find_enabled_variable("CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE", files=files)
        )

    def list_profiles(self, *, include_unselected: bool = False) -> list[HookInstaller]:
        if self.project:
            return [self]
        directories = _get_selected_directories()
        if include_unselected:
            # Claude Code keeps .claude.json inside a directory only if CLAUDE_CONFIG_DIR has selected it.
            marker_files = [
                *Path.home().glob(".claude?*/.claude.json"),
                *Path.home().glob(".config/claude*/.claude.json"),
            ]
            directories += sorted(file.parent for file in [*marker_files, *Path.home().glob(".claude/projects")])
        directories_by_real_path: dict[str, Path] = {}
        for directory in directories:
            directories_by_real_path.setdefault(os.path.realpath(directory), directory)
        return [ClaudeInstaller(None, directory) for directory in directories_by_real_path.values()]

    def get_install_command(self) -> str:
        if self.config_directory in _get_selected_directories():
            return super().get_install_command()
        return f"CLAUDE_CONFIG_DIR={shlex.quote(str(self.config_directory))} agentobs init -a claude"


def _has_managed_status_line(settings: Settings) -> bool:
    return commands.is_managed_command(get_object(settings, "statusLine").get("command"))


def _get_selected_directories() -> list[Path]:
    """Return the configuration directories in the comma-separated CLAUDE_CONFIG_DIR, or the default one."""
    names = filter(None, map(str.strip, os.environ.get("CLAUDE_CONFIG_DIR", "").split(",")))
    return [Path(name).expanduser() for name in names] or [Path.home() / ".claude"]
