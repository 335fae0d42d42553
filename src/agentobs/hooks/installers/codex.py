"""Hook installer of Codex."""

import re
from pathlib import Path

from agentobs.adapters.base import get_env_path
from agentobs.hooks import state
from agentobs.hooks.dialects import get_object
from agentobs.hooks.installers import commands
from agentobs.hooks.installers.agent_settings import (
    find_setting,
    read_agent_settings,
)
from agentobs.hooks.installers.base import SettingsInstaller
from agentobs.hooks.installers.settings_file import Settings


class CodexInstaller(SettingsInstaller):
    agent = "codex"
    preserves_indices = True
    trust_instructions = "Start `codex` and trust the hooks when it asks. Until then it silently skips them."

    @property
    def config_directory(self) -> Path:
        return get_env_path("CODEX_HOME", Path.home() / ".codex")

    @property
    def hooks_file(self) -> Path:
        return (self.project / ".codex" if self.project else self.config_directory) / "hooks.json"

    def is_trusted(self) -> bool:
        """Return whether every managed hook has a current trust record.

        A record may be for an earlier command, unless it is newer than the hooks file or a hook has run since.
        """
        trust_records = get_object(get_object(self._read_config(), "hooks"), "state")
        for event_name, group_index, entry_index, entry in self.iter_entries():
            if isinstance(entry, dict) and commands.is_managed_command(entry.get("command")):
                hook_key = f"{re.sub('(?<=.)(?=[A-Z])', '_', event_name).lower()}:{group_index}:{entry_index}"
                trust_record = get_object(trust_records, f"{self.hooks_file}:{hook_key}") or get_object(
                    trust_records, f"{self.hooks_file.resolve()}:{hook_key}"
                )
                if not trust_record.get("trusted_hash") or trust_record.get("enabled") is False:
                    return False
        config_mtime = (self.config_directory / "config.toml").stat().st_mtime if trust_records else 0
        return max(config_mtime, state.get_last_run_time(self.agent) or 0) >= self.hooks_file.stat().st_mtime

    def find_disabling_setting(self, project: Path) -> str:
        system_directory = Path("/etc/codex")
        managed_files = [system_directory / name for name in ("requirements.toml", "managed_config.toml")]
        directories = (project / ".codex", self.config_directory, system_directory)
        files = [*managed_files, *(directory / "config.toml" for directory in directories)]
        return (
            find_setting(files, "features.hooks", False)
            or find_setting(files, "features.codex_hooks", False)
            or find_setting(managed_files, "allow_managed_hooks_only", True)
        )

    def _read_config(self) -> Settings:
        return read_agent_settings(self.config_directory / "config.toml")
