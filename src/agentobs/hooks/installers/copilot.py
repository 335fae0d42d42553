"""Hook installer of Copilot CLI."""

import json
import os
from pathlib import Path

from agentobs.adapters.base import get_env_path
from agentobs.hooks.installers import commands
from agentobs.hooks.installers.agent_settings import (
    find_nearest_trust,
    find_setting,
    read_agent_settings,
    read_managed_commands,
)
from agentobs.hooks.installers.base import FileInstaller


class CopilotInstaller(FileInstaller):
    agent = "copilot"

    def __init__(self, project: Path | None = None) -> None:
        super().__init__(project)
        self.trust_instructions = "Copilot CLI runs a project's hooks only in a trusted directory." if project else ""

    @property
    def config_directory(self) -> Path:
        return get_env_path("COPILOT_HOME", Path.home() / ".copilot")

    @property
    def hooks_file(self) -> Path:
        return (self.project / ".github" if self.project else self.config_directory) / "hooks" / "agentobs.json"

    def render_files(self) -> dict[Path, str]:
        shell = "powershell" if os.name == "nt" else "bash"
        hooks = {
            event_name: [
                {
                    "type": "command",
                    shell: commands.build_native_command(self.dialect, event_name),
                    "timeoutSec": commands.TIMEOUT_SECONDS,
                }
            ]
            for event_name in self.dialect.stages_by_event
        }
        return {self.hooks_file: json.dumps({"version": 1, "hooks": hooks}, indent=2, ensure_ascii=False) + "\n"}

    def get_installed_commands(self) -> dict[str, str]:
        return read_managed_commands(self.hooks_file)

    def is_trusted(self) -> bool | None:
        trusted_directories = read_agent_settings(self.config_directory / "config.json").get("trustedFolders")
        trust_by_directory = (
            dict.fromkeys(map(str, trusted_directories), True) if isinstance(trusted_directories, list) else {}
        )
        return bool(find_nearest_trust(trust_by_directory, self.project)) if self.project else None

    def find_disabling_setting(self, project: Path) -> str:
        files = [
            *(project / ".github" / "copilot" / name for name in ("settings.local.json", "settings.json")),
            *(self.config_directory / name for name in ("settings.json", "config.json")),
        ]
        return find_setting(files, "disableAllHooks", True)
