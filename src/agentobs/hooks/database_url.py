"""The database URL of the installed hooks.

An agent may lack AGENTOBS_DATABASE_URL, and its settings files are often shared, so the URL is saved in a private file
in the data directory.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from agentobs._util import paths
from agentobs._util.files import write_atomic
from agentobs.hooks.relay import DATABASE_URL_FILE_NAME

URL_VARIABLE = "AGENTOBS_DATABASE_URL"


def get_url_path(data_directory: Path | None = None) -> Path:
    return (data_directory or paths.get_data_directory()) / DATABASE_URL_FILE_NAME


def get_environment_url() -> str:
    return os.environ.get(URL_VARIABLE, "")


def read_saved_url(data_directory: Path | None = None) -> str:
    """Return the URL saved in `data_directory` (by default the user's), or an empty string if there is none."""
    with contextlib.suppress(OSError):
        return os.fsdecode(get_url_path(data_directory).read_bytes().strip())
    return ""


def save_environment_url() -> None:
    """Save the URL in AGENTOBS_DATABASE_URL. Without that variable, a saved URL stays in effect."""
    if (url := get_environment_url()) and url != read_saved_url():
        write_atomic(get_url_path(), os.fsencode(url))


def apply_saved_url(data_directory: Path, warn: Callable[[str], None]) -> None:
    """Set AGENTOBS_DATABASE_URL, unless it is set, to the URL in `data_directory`. Call `warn` if there is none."""
    if url := get_environment_url() or read_saved_url(data_directory):
        os.environ[URL_VARIABLE] = url
    else:
        warn(
            f"{get_url_path(data_directory)} is missing, so your database's budgets do not apply. Run `agentobs init`."
        )
