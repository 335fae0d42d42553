"""Rejection of the Claude Code modes in which a guard would see no tool calls or no usage."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agentobs.errors import ConfigError

__all__ = ["validate_options"]

_UNGUARDED_MODES = (
    ("bare", "CLAUDE_CODE_SIMPLE", "calls no hooks, so no tool call can be evaluated"),
    ("no-session-persistence", "CLAUDE_CODE_SKIP_PROMPT_HISTORY", "writes no transcript, from which usage is read"),
)


def validate_options(options: Any) -> None:
    """Raise `ConfigError` if `options`, or the settings that they load, turn off hooks or the transcript."""
    environments = list(_iter_environments(options))
    for flag, variable, consequence in _UNGUARDED_MODES:
        fix = f"Remove it: in that mode, Claude Code {consequence}."
        if flag in {name.lstrip("-") for name in options.extra_args}:
            raise ConfigError(f"options.extra_args must not contain {flag!r}", fix=fix)
        for source_name, environment in environments:
            if str(environment.get(variable, "")).strip().lower() in ("1", "true", "yes", "on"):
                raise ConfigError(f"{variable} must not be set in {source_name}", fix=fix)


def _iter_environments(options: Any) -> Iterator[tuple[str, Mapping[str, object]]]:
    """Yield the name and variables of each source of the client's environment."""
    environment = os.environ | options.env
    yield "the environment", environment
    project_directory = Path(options.cwd or ".")
    config_directory = environment.get("CLAUDE_CONFIG_DIR") or Path(environment.get("HOME") or Path.home(), ".claude")
    paths_by_source = {
        "user": Path(config_directory, "settings.json"),
        "project": project_directory / ".claude/settings.json",
        "local": project_directory / ".claude/settings.local.json",
    }
    sources = paths_by_source if options.setting_sources is None else options.setting_sources
    inline_settings = options.settings or options.extra_args.get("settings") or "{}"
    for settings in (inline_settings, *(str(paths_by_source[name]) for name in sources if name in paths_by_source)):
        is_inline = settings.lstrip().startswith("{")
        with contextlib.suppress(
            OSError, ValueError, AttributeError, TypeError
        ):  # Claude Code reports invalid settings
            content = settings if is_inline else (project_directory / settings).read_bytes()
            yield "options.settings" if is_inline else settings, dict(json.loads(content).get("env") or {})
