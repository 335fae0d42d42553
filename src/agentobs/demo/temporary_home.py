"""A temporary home directory, so that the demo neither reads nor changes the user's files."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

lazy from agentobs.budget.service import close_budget_services
lazy from agentobs.store.ledger import close_all_ledgers

_PRESERVED_VARIABLES = (
    "PATH",
    "SYSTEMROOT",
    "TERM",
    "COLORTERM",
    "COLUMNS",
    "NO_COLOR",
    "TZ",
    "LANG",
    "LC_ALL",
    "AGENTOBS_DEBUG",
)
_BROWSER_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")


@contextlib.contextmanager
def use_temporary_home() -> Iterator[Path]:
    """Switch this process's home directory, environment and working directory to temporary ones, then restore them."""
    original_environment = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="agentobs-demo-") as directory:
        home_directory = Path(directory).resolve()
        (project_directory := home_directory / "shop").mkdir()
        os.environ.clear()
        os.environ.update(
            {
                name: original_environment[name]
                for name in _PRESERVED_VARIABLES + _BROWSER_VARIABLES
                if name in original_environment
            }
        )
        os.environ.update(
            HOME=str(home_directory), USERPROFILE=str(home_directory), AGENTOBS_HOME=str(home_directory / ".agentobs")
        )
        try:
            with contextlib.chdir(project_directory):
                yield home_directory
        finally:
            close_budget_services()
            close_all_ledgers()
            os.environ.clear()
            os.environ.update(original_environment)
