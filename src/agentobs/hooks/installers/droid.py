"""Hook installer of Factory Droid."""

from pathlib import Path

import attrs

from agentobs.adapters.base import get_env_path
from agentobs.hooks.dialects import get_object
from agentobs.hooks.installers import commands, settings_file
from agentobs.hooks.installers.agent_settings import (
    find_setting,
    get_nested_value,
    read_agent_settings,
)
from agentobs.hooks.installers.base import Change, SettingsInstaller
from agentobs.hooks.installers.settings_file import Settings


class DroidInstaller(SettingsInstaller):
    """Installer that edits Droid's `hooks.json` if it exists, because its events replace those of `settings.json`."""

    agent = "droid"
    allows_comments = True

    @property
    def config_directory(self) -> Path:
        return get_env_path("FACTORY_HOME_OVERRIDE", Path.home()) / ".factory"

    @property
    def hooks_file(self) -> Path:
        return _list_hook_files(self._scope_directory)[0]

    @property
    def _scope_directory(self) -> Path:
        return self.project / ".factory" if self.project else self.config_directory

    def wrap_settings(self, document: Settings) -> Settings:
        return {"hooks": document} if self.hooks_file.name == "hooks.json" else document

    def build_entry(self, event_name: str) -> Settings:
        command = commands.build_system_shell_command(self.dialect, event_name)
        return super().build_entry(event_name) | {"command": command}

    def add_entries(self, settings: Settings) -> None:
        if self.hooks_file.name == "hooks.json":  # a new event here would replace the user's hooks in settings.json
            inherited_hooks = get_object(read_agent_settings(self._scope_directory / "settings.json"), "hooks")
            for event_name in inherited_hooks.keys() & self.dialect.stages_by_event.keys():
                settings.setdefault("hooks", {}).setdefault(event_name, inherited_hooks[event_name])
        super().add_entries(settings)

    def uninstall_hooks(self) -> Change:
        change = super().uninstall_hooks()
        if self.hooks_file.name == "hooks.json":  # Droid copies hooks here, and leaves them in settings.json
            file = self._scope_directory / "settings.json"
            if content := settings_file.render_edited_settings(file, self.remove_entries, allow_comments=True):
                backup_path = settings_file.save_with_backup(file, content)
                return change if change.changed else attrs.evolve(change, file=file, changed=True, backup=backup_path)
        return change

    def find_disabling_setting(self, project: Path) -> str:
        managed_file = self.config_directory / "org-managed-settings.json"
        if setting := find_setting([managed_file], "allowManagedHooksOnly", True):
            return setting
        for file in (managed_file, *_list_hook_files(project / ".factory"), *_list_hook_files(self.config_directory)):
            dotted_key = "hooksDisabled" if file.name == "hooks.json" else "hooks.hooksDisabled"
            if (is_disabled := get_nested_value(read_agent_settings(file), dotted_key)) is not None:
                return f"{dotted_key} in {file}" if is_disabled else ""
        return ""


def _list_hook_files(directory: Path) -> list[Path]:
    """Return the files in `directory` from which Droid reads hooks, in order of precedence."""
    dedicated_files = [file for file in (directory / "hooks.json", directory / "hooks" / "hooks.json") if file.exists()]
    return [*dedicated_files[:1], directory / "settings.json"]
