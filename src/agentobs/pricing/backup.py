"""A copy of the last valid pricing.json, from which new processes read the user's prices while it is invalid."""

import contextlib
from pathlib import Path

from agentobs._util.config import read_json, write_json
from agentobs.errors import ConfigError
from agentobs.pricing.overrides import Overrides, parse_overrides, read_document
from agentobs.pricing.price_table import builtin_table, merge_overrides


def load_overrides_with_backup(path: Path, backup_path: Path) -> tuple[Overrides, str]:
    """Return the prices in the pricing.json at `path` and an empty string, after copying them to `backup_path`.

    If the file is invalid, return the prices in `backup_path`, if any, and a warning for the user.
    """
    try:
        document = read_document(path)
        merge_overrides(builtin_table(), overrides := parse_overrides(document, path))  # validates the aliases
    except ConfigError as error:
        with contextlib.suppress(ConfigError):
            if (overrides := parse_overrides(read_json(backup_path), backup_path)).models:
                merge_overrides(builtin_table(), overrides)
                return overrides, f"{error} Your last valid prices apply until then."
        return Overrides(), f"{error} Budgets use the built-in prices until then."
    with contextlib.suppress(OSError, ConfigError):
        if document is None:
            backup_path.unlink()
        elif not _has_document(backup_path, document):
            write_json(backup_path, document)
    return overrides, ""


def _has_document(path: Path, document: object) -> bool:
    try:
        return bool(read_json(path) == document)
    except ConfigError:
        return False
