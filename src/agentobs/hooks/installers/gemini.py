"""Hook installers of Gemini CLI."""

import fnmatch
import json
import os
from pathlib import Path

from agentobs.adapters.base import get_env_path
from agentobs.hooks.dialects import get_object
from agentobs.hooks.installers import commands
from agentobs.hooks.installers.agent_settings import (
    find_nearest_trust,
    find_setting,
    get_nested_value,
    get_system_directory,
    read_agent_settings,
    read_managed_commands,
)
from agentobs.hooks.installers.base import FileInstaller, SettingsInstaller
from agentobs.hooks.installers.settings_file import Settings


def is_directory_trusted(config_directory: Path, project: Path | None) -> bool:
    """Return whether trustedFolders.json in `config_directory` trusts `project`."""
    trust_levels = read_agent_settings(config_directory / "trustedFolders.json")
    trust_by_directory = {
        os.path.dirname(directory): True for directory, level in trust_levels.items() if level == "TRUST_PARENT"
    }
    trust_by_directory |= {directory: level != "DO_NOT_TRUST" for directory, level in trust_levels.items()}
    return bool(find_nearest_trust(trust_by_directory, project))


class GeminiSettingsInstaller(SettingsInstaller):
    agent = "gemini"
    allows_comments = True
    trust_instructions = "Gemini CLI runs a project's hooks only in a trusted directory."

    @property
    def config_directory(self) -> Path:
        return get_env_path("GEMINI_CLI_HOME", Path.home()) / ".gemini"

    @property
    def hooks_file(self) -> Path:
        return (self.project / ".gemini" if self.project else self.config_directory) / "settings.json"

    def build_entry(self, event_name: str) -> Settings:
        return {"name": "agentobs", **super().build_entry(event_name), "timeout": commands.TIMEOUT_SECONDS * 1000}

    def find_disabling_setting(self, project: Path) -> str:
        default_system_file = get_system_directory("gemini-cli", "GeminiCli") / "settings.json"
        files = [
            get_env_path("GEMINI_CLI_SYSTEM_SETTINGS_PATH", default_system_file),
            project / ".gemini" / "settings.json",
            self.config_directory / "settings.json",
        ]
        list_settings = (find_setting([file], "hooksConfig.disabled", "agentobs") for file in files)  # lists are merged
        return find_setting(files, "hooksConfig.enabled", False) or next(filter(None, list_settings), "")

    def is_trusted(self) -> bool:
        security_settings = get_object(read_agent_settings(self.config_directory / "settings.json"), "security")
        if get_object(security_settings, "folderTrust").get("enabled") is False:
            return True
        return is_directory_trusted(self.config_directory, self.project)


class GeminiExtensionInstaller(FileInstaller):
    """Installer of a Gemini CLI extension, whose hooks run in untrusted directories too, unlike user hooks."""

    agent = "gemini"

    @property
    def config_directory(self) -> Path:
        return GeminiSettingsInstaller().config_directory

    @property
    def hooks_file(self) -> Path:
        return self.config_directory / "extensions" / "agentobs" / "hooks" / "hooks.json"

    def render_files(self) -> dict[Path, str]:
        manifest = json.dumps({"name": "agentobs", "version": "1.0.0"}, indent=2)
        return {
            self.hooks_file.parents[1] / "gemini-extension.json": manifest,
            self.hooks_file: GeminiSettingsInstaller().render_preview(),
        }

    def get_installed_commands(self) -> dict[str, str]:
        return read_managed_commands(self.hooks_file)

    def find_disabling_setting(self, project: Path) -> str:
        if setting := GeminiSettingsInstaller().find_disabling_setting(project):
            return setting
        enablement_file = self.config_directory / "extensions" / "extension-enablement.json"
        path_rules = get_nested_value(read_agent_settings(enablement_file), "agentobs.overrides")
        matching_rules = [
            rule
            for rule in map(str, path_rules if isinstance(path_rules, list) else ())
            if fnmatch.fnmatchcase(f"/{project.as_posix().strip('/')}/", rule.removeprefix("!"))
        ]
        return f"a rule in {enablement_file}" if matching_rules and matching_rules[-1].startswith("!") else ""
