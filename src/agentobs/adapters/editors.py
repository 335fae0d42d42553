"""Helpers shared by the adapters for VS Code, its forks and their extensions."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from agentobs import events
from agentobs.adapters.base import get_app_directory
from agentobs.adapters.json_document import read_document

VS_CODE_APP_NAMES = ("Code", "Code - Insiders", "VSCodium")


class Uri(msgspec.Struct, rename="camel", gc=False):
    fs_path: str | None = None
    path: str | None = None

    def to_local_path(self) -> str | None:
        return self.fs_path or (self.path and _normalize_drive_path(self.path))


class _Workspace(msgspec.Struct):
    folder: str | None = None
    workspace: str | None = None


_WORKSPACE_DECODER = msgspec.json.Decoder(_Workspace)


def get_user_directories(*app_names: str) -> list[Path]:
    """Return the `User` directory of each editor in `app_names`, including those set by VS Code's variables."""
    directories = [get_app_directory(app_name) for app_name in app_names]
    if appdata_override := os.environ.get("VSCODE_APPDATA"):
        directories += (Path(appdata_override, app_name) for app_name in app_names)
    if portable_root := os.environ.get("VSCODE_PORTABLE"):
        directories.append(Path(portable_root, "user-data"))
    return [directory / "User" for directory in directories]


def read_workspace_directory(storage_directory: Path) -> str | None:
    """Return the project directory of `storage_directory`, a `workspaceStorage/<hash>` directory.

    For a multi-root workspace, it is the directory that contains the workspace file.
    """
    if (workspace := read_sidecar(storage_directory / "workspace.json", _WORKSPACE_DECODER)) is None:
        return None
    if workspace.folder:
        return _convert_uri_to_path(workspace.folder)
    return os.path.dirname(_convert_uri_to_path(workspace.workspace)) if workspace.workspace else None


def read_sidecar[T](path: Path, decoder: msgspec.json.Decoder[T]) -> T | None:
    """Decode the optional metadata file at `path`, or return `None` if it is unreadable.

    A sidecar only adds a title or a directory, so the history can be read without it.
    """
    try:
        value = read_document(str(path), decoder, [])
    except OSError:
        return None
    return None if isinstance(value, events.BadRecord) else value


def get_version_with_sidecar(path: str, sidecar_path: Path) -> tuple[int, int]:
    """Return an `Adapter.stamp` value for `path` that also changes when `sidecar_path` is modified."""
    file_stat = os.stat(path)
    try:
        return max(file_stat.st_mtime_ns, sidecar_path.stat().st_mtime_ns), file_stat.st_size
    except OSError:
        return file_stat.st_mtime_ns, file_stat.st_size


def build_skipped_event(session: str, reason: str) -> events.Context:
    """Return an event that marks a source as parsed but skipped for `reason`, so it is not reported as unrecognized."""
    return events.Context(session=session, at=None, label=reason)


def _convert_uri_to_path(uri: str) -> str:
    parts = urlsplit(uri)
    unc_prefix = f"//{parts.netloc}" if parts.scheme == "file" and parts.netloc else ""
    return _normalize_drive_path(unquote(unc_prefix + parts.path))


def _normalize_drive_path(path: str) -> str:
    return path[1].upper() + path[2:].replace("/", "\\") if re.match("/[A-Za-z]:", path) else path
