"""The user's redaction.json, which adds personal data and patterns to what hooks, imports and guards redact."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from agentobs._util import paths
from agentobs._util.config import WatchedFile, read_json, structure_value
from agentobs.errors import ConfigError
from agentobs.redaction.redactor import DEFAULT_REDACTOR, Redactor
lazy from agentobs._util.extras import MissingExtra

SETTINGS_FILENAME = "redaction.json"


def get_user_redactor() -> Redactor:
    """Return the redactor that redaction.json describes, or the default one if that file does not exist.

    Raises:
        ConfigError: If the file is empty or invalid, or needs the `pii` extra and that is not installed.
    """
    if isinstance(redactor := _settings_file.get_value(), ConfigError):
        raise redactor.with_traceback(None)
    return redactor


def get_user_redactor_or_fallback(warn: Callable[[str], None]) -> Redactor:
    """Return the user's redactor or, after calling `warn` once for an invalid file, one that withholds all text."""
    if not isinstance(redactor := _settings_file.get_value(), ConfigError):
        return redactor
    return _report_invalid_settings(redactor, warn)


@functools.lru_cache(maxsize=4)
def _report_invalid_settings(error: ConfigError, warn: Callable[[str], None]) -> Redactor:
    warn(f"{error} No text is recorded until it is fixed.")
    return Redactor(patterns=["(?s).+"])


def _load_redactor(path: Path) -> Redactor | ConfigError:
    """Return the redactor in `path`, or its error, which is then cached like a result."""
    try:
        document = read_json(path)
        if document is None:
            if path.exists():
                raise ConfigError("is empty", file=path, fix="Write {} in it, or delete it.")
            return DEFAULT_REDACTOR
        settings = structure_value(document, _define_settings_type(), file=path)
    except ConfigError as error:
        return error
    try:
        return Redactor(pii=settings.pii, patterns=settings.patterns)
    except ConfigError as error:
        return ConfigError(error.problem, file=path, fix=error.fix)
    except MissingExtra as error:
        return ConfigError("cannot be applied", file=path, fix=str(error))


def _define_settings_type() -> Any:
    """Define the schema of the file on demand, because most processes never read one."""

    @attrs.frozen
    class Settings:
        pii: tuple[str, ...] = ()
        patterns: tuple[str, ...] = ()

    return Settings


_settings_file = WatchedFile(lambda: paths.get_config_directory() / SETTINGS_FILENAME, _load_redactor)
