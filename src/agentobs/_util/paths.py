"""Locations of the configuration and data directories.

The environment is read on each call. No directory is created.
"""

import functools
import os
from collections.abc import Callable
from pathlib import Path
lazy import getpass

lazy import platformdirs

APP_NAME = "agentobs"

_MISSING_HOME_DIRECTORY = Path("/nonexistent")


# `os.environ.get` raises and catches two exceptions per missing key, and a guarded call looks up about 12 keys.
_raw_environ = getattr(os.environ, "_data", os.environ)


def watch_environment(*variable_names: str) -> Callable[[], tuple[object, ...]]:
    """Return a function whose result changes whenever one of the environment variables in `variable_names` changes."""
    encoded_names = tuple(map(getattr(os.environ, "encodekey", str), variable_names))
    return lambda: tuple(map(_raw_environ.get, encoded_names))


get_environment_version = watch_environment(
    "AGENTOBS_HOME", "AGENTOBS_DATABASE_URL", "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"
)


@functools.lru_cache(maxsize=2)
def _resolve_directory(directory_kind: str, environment_version: object) -> Path:
    if home_override := os.environ.get("AGENTOBS_HOME"):
        return Path(home_override).expanduser().absolute()

    try:
        return Path(getattr(platformdirs, f"user_{directory_kind}_dir")(APP_NAME, appauthor=False))
    except RuntimeError:  # the user has no home directory, as in some containers
        return _MISSING_HOME_DIRECTORY / APP_NAME


def get_config_directory() -> Path:
    """Return the directory of the settings files: policy.json, pricing.json, sources.json and notify.json."""
    return _resolve_directory("config", get_environment_version())


def get_user_name() -> str | None:
    """Return the login name of this process's user, or `None` if it has none, as in some containers."""
    try:
        return getpass.getuser()
    except KeyError, OSError:
        return None


def get_data_directory() -> Path:
    """Return the directory of the ledger, spool and caches."""
    return _resolve_directory("data", get_environment_version())
