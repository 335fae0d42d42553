"""Atomic file writes with owner-only permissions, and file change detection."""

import contextlib
import os
import stat
from pathlib import Path
lazy import tempfile


def ensure_private_directory(directory: Path) -> Path:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


def diagnose_unwritable(directory: Path) -> str:
    """Return why `directory` is not writable, such as "is on a full disk", or "" if no cause is found."""
    with contextlib.suppress(OSError):
        if os.path.exists(directory) and not (os.path.isdir(directory) and os.access(directory, os.W_OK)):
            return "cannot be written to"
        if (
            hasattr(os, "statvfs")
            and (filesystem_stats := os.statvfs(directory)).f_blocks
            and not filesystem_stats.f_bavail
        ):
            return "is on a full disk"
    return ""


def write_atomic(path: Path, data: str | bytes) -> None:
    """Replace the file at `path` with `data` atomically.

    A symlink is followed, and an existing file keeps its permissions.
    """
    target_path = path.resolve()
    temporary_path = None
    try:
        descriptor, temporary_path = tempfile.mkstemp(
            dir=ensure_private_directory(target_path.parent), prefix=f".{target_path.name}.", suffix=".tmp"
        )
        with os.fdopen(descriptor, "wb") as file:
            file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            os.fsync(file.fileno())
        if target_path.exists():
            os.chmod(temporary_path, stat.S_IMODE(target_path.stat().st_mode))
        os.replace(temporary_path, target_path)
    except BaseException as error:
        if temporary_path:
            os.unlink(temporary_path)
        if isinstance(error, OSError) and error.errno:
            error.filename = os.fspath(path)  # Report the target path, not the temporary file.
        raise


def get_file_version(path: str | os.PathLike[str]) -> tuple[int, ...] | None:
    """Return a value that changes whenever the file at `path` changes, or `None` if the file does not exist."""
    try:
        file_stats = os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return None
    return file_stats.st_mtime_ns, file_stats.st_ctime_ns, file_stats.st_size, file_stats.st_ino
