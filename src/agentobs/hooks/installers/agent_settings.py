"""Tolerant reading of an agent's own settings, to determine whether it will run the installed hooks."""

import json
import os
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentobs.adapters.base import get_env_path
from agentobs.hooks.dialects import get_object
from agentobs.hooks.installers import commands, jsonc, settings_file


def read_agent_settings(file: Path) -> dict[str, Any]:
    """Return the settings in `file`, which is TOML or JSON with comments, or none if it is unreadable."""
    try:
        text = file.read_text("utf-8-sig", "replace")
        value = tomllib.loads(text) if file.suffix == ".toml" else json.loads(jsonc.blank_comments(text))
    except OSError, ValueError, RecursionError:
        return {}
    return value if isinstance(value, dict) else {}


def get_nested_value(settings: Any, dotted_key: str) -> Any:
    """Return the value of `dotted_key`, such as `features.hooks`, in `settings`, or `None` if it is absent."""
    for key in dotted_key.split("."):
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def find_setting(files: Iterable[Path], dotted_key: str, disabling_value: bool | str) -> str:
    """Return the location of the setting `dotted_key` if it disables hooks, or an empty string.

    The first of `files` that has the key takes precedence. It disables hooks if its value is `disabling_value` or a
    list that contains it.
    """
    for file in files:
        if (value := get_nested_value(read_agent_settings(file), dotted_key)) is not None:
            is_disabling = value == disabling_value or (isinstance(value, list) and disabling_value in value)
            return f"{dotted_key} in {file}" if is_disabling else ""
    return ""


def find_enabled_variable(*variable_names: str, files: Iterable[Path] = ()) -> str:
    """Return the location of the first of `variable_names` that is true in the environment or in `env` of `files`."""
    sources = {"the environment": os.environ} | {
        str(file): get_object(read_agent_settings(file), "env") for file in files
    }
    for source_name, variables in sources.items():
        for variable_name in variable_names:
            if str(variables.get(variable_name)).lower() in ("1", "true", "yes", "on"):
                return f"{variable_name} in {source_name}"
    return ""


def get_system_directory(linux_name: str, macos_name: str) -> Path:
    """Return the directory of an administrator's settings, named `macos_name` on macOS and `linux_name` elsewhere."""
    if sys.platform == "darwin":
        return Path("/Library/Application Support", macos_name)
    return (get_env_path("PROGRAMDATA", Path("C:/ProgramData")) if os.name == "nt" else Path("/etc")) / linux_name


def find_nearest_trust(trust_values: dict[str, Any], project: Path | None) -> bool | None:
    """Return the user's trust decision for `project` or its nearest ancestor that has one."""
    trust_by_directory = {
        Path(directory): is_trusted for directory, is_trusted in trust_values.items() if isinstance(is_trusted, bool)
    }
    directories = (project, *project.parents) if project else ()
    return next((trust_by_directory[directory] for directory in directories if directory in trust_by_directory), None)


def read_managed_commands(file: Path) -> dict[str, str]:
    def collect_strings(value: object) -> list[str]:
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return [value] if isinstance(value, str) else [text for item in children for text in collect_strings(item)]

    hooks = get_object(settings_file.read_settings(file), "hooks")
    return {
        event_name: text
        for event_name, items in hooks.items()
        for text in collect_strings(items)
        if commands.is_managed_command(text)
    }
