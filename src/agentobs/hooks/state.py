"""State shared between hook calls, stored in small files so that it survives process exit and a corrupt ledger."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
lazy import hashlib

import attrs

from agentobs import policy
from agentobs._util import config, paths
from agentobs._util.files import diagnose_unwritable, ensure_private_directory
from agentobs.errors import ConfigError
from agentobs.policy import Policy, Rule
lazy from agentobs.pricing.backup import load_overrides_with_backup
lazy from agentobs.pricing.overrides import Overrides, pricing_path
lazy from agentobs.pricing.price_table import PriceTable, builtin_table, merge_overrides

_NOTE_REPEAT_INTERVAL_SECONDS = 600
_PENDING_ERROR_FILE_NAME = "trouble"


def get_state_directory() -> Path:
    return _state_directory_cache.get_value()


_state_directory_cache = config.WatchedFile(paths.get_data_directory, lambda directory: directory / "hooks")


def get_effective_prices(warn: Callable[[str], None]) -> PriceTable:
    """Return the price table with the user's prices or, while those are invalid, with their last valid ones.

    `warn` receives the validation error.
    """
    overrides, warning = _overrides_cache.get_value()
    if warning:
        warn(warning)
    return merge_overrides(builtin_table(), overrides)


def _load_overrides(file: Path) -> tuple[Overrides, str]:
    return load_overrides_with_backup(file, get_state_directory() / "last-valid-pricing.json")


_overrides_cache = config.WatchedFile(lambda: pricing_path(), _load_overrides)  # the lambda defers the import


def get_effective_policy(warn: Callable[[str], None]) -> Policy:
    """Return the user's policy or, while it is invalid, the last valid policy or the starter rules.

    `warn` receives the validation error.
    """
    active_policy, warning = _policy_cache.get_value()
    if warning:
        warn(warning)
    return active_policy


def _load_policy(file: Path) -> tuple[Policy, str]:
    backup_path = get_state_directory() / "last-valid-policy.json"
    backup_source, last_valid_policy = _read_policy_backup(backup_path)
    try:
        if (value := config.read_nonempty_json(file)) is None:
            with contextlib.suppress(OSError):
                backup_path.unlink()
            return Policy(), ""
        if last_valid_policy and repr(value) == backup_source:  # avoids importing the settings parser
            return last_valid_policy, ""
        active_policy = policy.parse(value, file)
    except ConfigError as error:
        fallback_description = "Your last valid policy applies" if last_valid_policy else "The starter rules apply"
        return last_valid_policy or Policy(), f"{error} {fallback_description} until then."
    with contextlib.suppress(OSError, ValueError, TypeError):
        fields = attrs.asdict(active_policy) | {"disable": sorted(active_policy.disable)}
        config.write_json(backup_path, {"source": repr(value), "policy": fields})
    return active_policy, ""


def _read_policy_backup(backup_path: Path) -> tuple[str, Policy | None]:
    try:
        backup = config.read_json(backup_path)
        backup_rules = [(policy.Limit if "max_calls" in rule else Rule)(**rule) for rule in backup["policy"]["rules"]]
        return backup["source"], Policy(**backup["policy"] | {"rules": backup_rules})
    except ConfigError, LookupError, TypeError:
        return "", None


_policy_cache = config.WatchedFile(policy.path, _load_policy)


def record_hook_run(agent: str, event_name: str) -> None:
    write_state_file(get_state_directory() / "fired" / agent / event_name)


def get_last_run_time(agent: str, event_name: str = "*") -> float | None:
    return max(
        (path.stat().st_mtime for path in (get_state_directory() / "fired" / agent).glob(event_name)), default=None
    )


def set_pending_error(message: str | None) -> None:
    """Save the error `message` for the next hook call to report, or clear it if `message` is `None`."""
    if message:
        write_state_file(get_state_directory() / _PENDING_ERROR_FILE_NAME, message)
    else:
        with contextlib.suppress(OSError):
            (get_state_directory() / _PENDING_ERROR_FILE_NAME).unlink()


def get_pending_error() -> str:
    """Return the saved error message or, if the data directory is unwritable and none can be saved, the reason why."""
    with contextlib.suppress(OSError):
        return (get_state_directory() / _PENDING_ERROR_FILE_NAME).read_text("utf-8", "replace")
    reason = diagnose_unwritable(data_directory := get_state_directory().parent)
    return reason and f"{data_directory} {reason}. Your rules still apply, but calls may go unrecorded."


def defer_notes(agent: str, notes: Iterable[str]) -> None:
    """Save `notes` until `agent` sends an event whose response can display them."""
    for note in notes:
        write_state_file(get_state_directory() / "held" / agent / hash_text(note), note)


def collect_notes(agent: str, session_id: str, notes: Iterable[str]) -> list[str]:
    """Return `notes` and the deferred notes of `agent`, except those shown to `session_id` in the last ten minutes."""
    pending_notes = list(notes)
    with contextlib.suppress(OSError):
        for path in (get_state_directory() / "held" / agent).iterdir():
            pending_notes.append(path.read_text("utf-8", "replace"))
            path.unlink()
    if not pending_notes:
        return []
    shown_directory = get_state_directory() / "shown"
    with contextlib.suppress(OSError):
        for path in shown_directory.iterdir():
            if time.time() - path.stat().st_mtime > _NOTE_REPEAT_INTERVAL_SECONDS:
                path.unlink()
    new_notes = [
        note
        for note in dict.fromkeys(pending_notes)
        if note and not os.path.exists(shown_directory / hash_text(session_id + note))
    ]
    for note in new_notes:
        write_state_file(shown_directory / hash_text(session_id + note))
    return new_notes


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def write_state_file(path: Path, text: str = "") -> None:
    with contextlib.suppress(OSError):  # a full disk may lose a note, but must not prevent a verdict
        if not path.parent.is_dir():
            data_directory = get_state_directory().parent
            ensure_private_directory(ensure_private_directory(data_directory) / path.parent.relative_to(data_directory))
        path.write_text(text, "utf-8", "replace")
