"""Hook installers of the agents that load a JavaScript plugin."""

import json
import re
import shlex
from pathlib import Path

from agentobs.adapters.base import get_env_path
from agentobs.hooks import state
from agentobs.hooks.installers import commands
from agentobs.hooks.installers.agent_settings import (
    find_enabled_variable,
    find_nearest_trust,
    find_setting,
    get_nested_value,
    read_agent_settings,
)
from agentobs.hooks.installers.base import FileInstaller

_PLUGIN_DIRECTORY = Path(__file__).parent.parent / "plugins"
_COMMAND_PATTERN = re.compile(r"^const COMMAND = (\[.*\]);", re.MULTILINE)


class _PluginInstaller(FileInstaller):
    source_file_name: str

    def render_files(self) -> dict[Path, str]:
        bridge_source, plugin_source = (
            (_PLUGIN_DIRECTORY / name).read_text("utf-8") for name in ("bridge.js", self.source_file_name)
        )
        bridge_source = bridge_source.replace("__GUARD_OFF_MESSAGE__", json.dumps(commands.GUARD_OFF_MESSAGE))
        bridge_source = bridge_source.replace("__COMMAND__", json.dumps(commands.build_argv(self.agent, "EVENT")))
        return {self.hooks_file: bridge_source + plugin_source}

    def get_installed_commands(self) -> dict[str, str]:
        text = self.hooks_file.read_text("utf-8", "replace") if self.has_managed_hooks() else ""
        match = _COMMAND_PATTERN.search(text)
        return dict.fromkeys(self.dialect.stages_by_event, shlex.join(json.loads(match[1]))) if match else {}

    def is_outdated(self) -> bool:
        return any(
            not file.exists()
            or _COMMAND_PATTERN.sub("", file.read_text("utf-8-sig", "replace")) != _COMMAND_PATTERN.sub("", source)
            for file, source in self.render_files().items()
        )


class OpenCodeInstaller(_PluginInstaller):
    agent = "opencode"
    source_file_name = "opencode.js"

    @property
    def config_directory(self) -> Path:
        return get_env_path("XDG_CONFIG_HOME", Path.home() / ".config") / self.agent

    @property
    def hooks_file(self) -> Path:
        return (self.project / f".{self.agent}" if self.project else self.config_directory) / "plugins" / "agentobs.js"

    def find_disabling_setting(self, project: Path) -> str:
        files = (
            directory / f"{self.agent}.{suffix}"
            for directory in (project / f".{self.agent}", project, self.config_directory)
            for suffix in ("jsonc", "json")
        )
        list_settings = (find_setting([file], "plugins", "-agentobs") for file in files)
        return find_enabled_variable(f"{self.agent.upper()}_PURE") or next(filter(None, list_settings), "")


class KiloInstaller(OpenCodeInstaller):
    agent = "kilo"


class PiInstaller(_PluginInstaller):
    agent = "pi"
    source_file_name = "pi.ts"

    def __init__(self, project: Path | None = None) -> None:
        super().__init__(project)
        self.trust_instructions = "pi loads a project's extensions only once you trust the project." if project else ""

    @property
    def config_directory(self) -> Path:
        return get_env_path("PI_CODING_AGENT_DIR", Path.home() / ".pi" / "agent")

    @property
    def hooks_file(self) -> Path:
        return (self.project / ".pi" if self.project else self.config_directory) / "extensions" / "agentobs.ts"

    def is_trusted(self) -> bool | None:
        if not self.project:
            return None
        saved_trust = find_nearest_trust(read_agent_settings(self.config_directory / "trust.json"), self.project)
        if saved_trust is not None:
            return saved_trust
        return read_agent_settings(self.config_directory / "settings.json").get("defaultProjectTrust") == "always"

    def find_disabling_setting(self, project: Path) -> str:
        file = self.hooks_file.parents[1] / "settings.json"
        return find_setting([file], "extensions", f"-extensions/{self.hooks_file.name}")


class OpenClawInstaller(_PluginInstaller):
    agent = "openclaw"
    source_file_name = "openclaw.js"
    supports_projects = False
    trust_instructions = (
        "Run `openclaw plugins enable agentobs`. Until then OpenClaw silently skips the plugin. To let budgets refuse "
        "prompts too, run `openclaw config set plugins.entries.agentobs.hooks.allowConversationAccess true`."
    )

    @property
    def config_directory(self) -> Path:
        return get_env_path("OPENCLAW_STATE_DIR", get_env_path("OPENCLAW_HOME", Path.home()) / ".openclaw")

    @property
    def hooks_file(self) -> Path:
        return self.config_directory / "extensions" / "agentobs" / "index.js"

    def render_files(self) -> dict[Path, str]:
        package = {"name": "agentobs", "version": "1.0.0", "type": "module", "openclaw": {"extensions": ["./index.js"]}}
        manifest = {
            "id": "agentobs",
            "activation": {"onStartup": True, "onCapabilities": ["hook"]},
            "configSchema": {"type": "object"},
        }
        return {
            self.hooks_file.with_name("package.json"): json.dumps(package, indent=2),
            self.hooks_file.with_name("openclaw.plugin.json"): json.dumps(manifest, indent=2),
        } | super().render_files()

    @property
    def _settings_file(self) -> Path:
        return get_env_path("OPENCLAW_CONFIG_PATH", self.config_directory / "openclaw.json")

    def is_trusted(self) -> bool:
        """Return whether the plugin is enabled or, if the JSON5 settings cannot be parsed, whether it has run."""
        if not (settings := read_agent_settings(self._settings_file)):
            return state.get_last_run_time(self.agent) is not None
        allowed_plugins = get_nested_value(settings, "plugins.allow")
        is_listed = isinstance(allowed_plugins, list) and "agentobs" in allowed_plugins
        return is_listed or get_nested_value(settings, "plugins.entries.agentobs.enabled") is True

    def find_disabling_setting(self, project: Path) -> str:
        file = self._settings_file
        allowed_plugins = get_nested_value(read_agent_settings(file), "plugins.allow")
        if isinstance(allowed_plugins, list) and allowed_plugins and "agentobs" not in allowed_plugins:
            return f"plugins.allow in {file}, which lacks agentobs"
        return (
            find_setting([file], "plugins.enabled", False)
            or find_setting([file], "plugins.deny", "agentobs")
            or find_setting([file], "plugins.entries.agentobs.enabled", False)
        )
