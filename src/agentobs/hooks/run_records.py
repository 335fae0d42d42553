"""Records of where hooks were installed and in which sessions they ran, for comparison with the transcripts.

Each record is a small file whose modification time is the time of the event, so writing one needs no ledger.
"""

import contextlib
import os
import time
from pathlib import Path

from agentobs.hooks import state

RETENTION_DAYS = 7

_RETENTION_SECONDS = (RETENTION_DAYS + 1) * 86_400


def record_installation(agent: str, hooks_file: Path, project: Path | None, *, should_reset: bool) -> None:
    """Record that `hooks_file` has the hooks of `agent` for `project`, or for the user if it is `None`.

    With `should_reset`, tool calls before this time are no longer expected to have run a hook.
    """
    if should_reset:
        state.write_state_file(_get_installation_path(agent, hooks_file), str(project or ""))
        _delete_record(_get_first_check_path(agent))
    elif project and not _get_installation_path(agent, hooks_file).exists():
        state.write_state_file(_get_installation_path(agent, hooks_file), str(project))


def delete_installation(agent: str, hooks_file: Path) -> None:
    _delete_record(_get_installation_path(agent, hooks_file))


def get_installation_time(agent: str, hooks_file: Path) -> float | None:
    return _get_record_time(_get_installation_path(agent, hooks_file))


def list_projects(agent: str) -> list[Path]:
    """Return the project directories in which hooks of `agent` were installed."""
    directory_names = []
    for path in sorted((state.get_state_directory() / "installed" / agent).glob("*")):
        with contextlib.suppress(OSError):
            directory_names.append(path.read_text("utf-8", "replace"))
    return [Path(name) for name in directory_names if name]


def record_session_hook(session_key: str, agent: str, *, is_tool_check: bool) -> None:
    """Record that a hook of `agent` ran in the session `session_key`.

    Only a hook that checks a tool call (`is_tool_check`) creates the session's record, because an agent may load its
    other hooks without that one. Any hook updates the record's time.
    """
    session_path = _get_session_path(session_key)
    try:
        os.utime(session_path)
    except OSError:
        if is_tool_check:
            state.write_state_file(session_path)
            _delete_expired_records(session_path.parent)
    if is_tool_check and get_first_check_time(agent) is None:
        state.write_state_file(_get_first_check_path(agent))


def get_session_hook_time(session_key: str) -> float | None:
    """Return when a hook last ran in the session `session_key`, or `None` if none has checked a tool call there."""
    return _get_record_time(_get_session_path(session_key))


def get_first_check_time(agent: str) -> float | None:
    """Return when a hook of `agent` first checked a tool call after its latest installation, or `None`."""
    return _get_record_time(_get_first_check_path(agent))


def _get_installation_path(agent: str, hooks_file: Path) -> Path:
    return state.get_state_directory() / "installed" / agent / state.hash_text(str(hooks_file.parent))


def _get_session_path(session_key: str) -> Path:
    return state.get_state_directory() / "sessions" / state.hash_text(session_key)


def _get_first_check_path(agent: str) -> Path:
    return state.get_state_directory() / "first-check" / agent


def _get_record_time(path: Path) -> float | None:
    try:
        return path.stat().st_mtime
    except OSError:
        return None


def _delete_record(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


def _delete_expired_records(directory: Path) -> None:
    with contextlib.suppress(OSError):
        for path in directory.iterdir():
            if time.time() - path.stat().st_mtime > _RETENTION_SECONDS:
                path.unlink()
