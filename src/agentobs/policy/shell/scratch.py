"""Recognition of scratch space: the paths below a temporary directory, which an agent may modify and delete."""

import fnmatch
import itertools
import os
import posixpath
import re
lazy import glob

from agentobs.policy.globs import compile_lazily, has_wildcard
from agentobs.policy.shell.steps import is_inside, to_absolute_path

# An empty variable turns `$DIRECTORY/usr` into `/usr`, possibly on a machine whose files cannot be inspected.
_SYSTEM_DIRECTORY_PATTERN = compile_lazily(
    r"(?i)/(?:bin|boot|data|dev|etc|home|lib\w*|media|mnt|opt|private|root|sbin|srv|system|usr|users|var|volumes)\b"
)
_TEMPORARY_ROOT_PATTERN = compile_lazily(
    r"(?:(?:/private)?(?:/tmp|/var/tmp|/var/folders/[^/*?\[$]+/[^/*?\[$]+/T)|/dev/shm"
    r"|(?i:(?:\w:|/\w|/mnt/\w)/(?:Windows|Users/[^/*?\[$]+/AppData/Local)/Temp))(?=/|$)"
)
_NUMERIC_VARIABLE_PATTERN = compile_lazily(r"\$(?:[$!]|(?:RANDOM|BASHPID|PPID|PID|UID|EPOCHSECONDS)\b)")
_UNKNOWN_TEXT_PATTERN = compile_lazily(r"\$\w*|%\w+%|[!@+]?[\[{(^][^/]*|\ue000")
_MAX_GLOB_MATCHES = 200


def get_temporary_root(path: str) -> str | None:
    """Return the system temporary directory that is or contains the absolute `path`, or `None` if there is none."""
    if "mp" in path or "/T" in path or "/shm" in path:
        return match[0] if (match := _TEMPORARY_ROOT_PATTERN.match(path)) else None
    return None


class ScratchSpace:
    """The scratch space of one call, which excludes `project_directory`, `home_directory` and their ancestors."""

    def __init__(self, project_directory: str, home_directory: str) -> None:
        self._project_directory = project_directory
        self._home_directory = home_directory
        self._reserved_directories: list[str] | None = None
        self.unique_directories: list[str] = []  # created by `mktemp`, so they are scratch space in any location
        self.excluded_paths: list[str] = []  # mount points, and the destinations of files moved in from elsewhere
        self.symlinks: list[str] = []  # created earlier in the call

    def contains_path(self, path: str, *, is_dereferenced: bool = False) -> bool:
        """Return whether every file that the absolute `path` can denote is in scratch space.

        Args:
            path: A normalized path, which may contain wildcards and unknown variables.
            is_dereferenced: Whether a symbolic link in the last component of `path` is followed.
        """
        root = get_temporary_root(path)
        is_unique = any(is_inside(f"{path}/", directory) for directory in self.unique_directories)
        if root is None and not is_unique:
            return False
        pattern = _UNKNOWN_TEXT_PATTERN.sub("*", _NUMERIC_VARIABLE_PATTERN.sub("0", path))
        *directory_names, _ = components = _split_path(pattern)
        if any(name[:1] == "." and has_wildcard(name) for name in directory_names):  # `.*` may match `..`
            return False
        for symlink in map(_split_path, self.symlinks):
            if len(components) + is_dereferenced > len(symlink) and _overlaps_path(components, symlink):
                return False
        if any(_overlaps_path(components, _split_path(excluded)) for excluded in self.excluded_paths):
            return False
        if is_unique or root is None:
            return True
        # A name such as `*` or `$NAME` denotes the whole temporary directory, which other programs also use.
        top_name = next((name for name in pattern[len(root) + 1 :].split("/") if name != "**"), "")
        if not top_name or (has_wildcard(top_name) and not re.search(r"[^\W_]", top_name)):
            return False
        return not self._overlaps_reserved_directory(components, root) and not (
            has_wildcard(pattern) and self._matches_outbound_symlink(pattern, is_dereferenced)
        )

    def is_safe_to_modify(self, path: str, *, can_create: bool) -> bool:
        """Return whether the absolute `path` is in scratch space or is known not to exist.

        If a command `can_create` the file, it is not enough that only the last component of `path` is absent.
        """
        if self.contains_path(path):
            return True
        top_directory = "/" + path.split("/")[1] if path[0] == "/" else "/"
        reserved_paths = (self._project_directory, self._home_directory)
        is_top_directory_absent = not (
            _SYSTEM_DIRECTORY_PATTERN.match(top_directory)
            or any(is_inside(f"{reserved_path}/", top_directory) for reserved_path in reserved_paths)
        ) and _is_absent(top_directory)
        return is_top_directory_absent or (not can_create and path != top_directory and _is_absent(path))

    def list_temporary_roots(self) -> set[str]:
        """Return the temporary directories that contain the project or the home directory."""
        return set(filter(None, map(get_temporary_root, self._get_reserved_directories())))

    def _get_reserved_directories(self) -> list[str]:
        if self._reserved_directories is None:
            directories = {self._project_directory, self._home_directory}
            directories |= {
                to_absolute_path(os.path.realpath(path), "/", "/") for path in directories if os.path.isabs(path)
            }
            for directory in list(directories):  # the project may be a subdirectory of a repository
                while (root := get_temporary_root(directory)) and (directory := posixpath.dirname(directory)) > root:
                    if os.path.lexists(f"{directory}/.git"):
                        directories.add(directory)
            self._reserved_directories = sorted(directories)
        return self._reserved_directories

    def _overlaps_reserved_directory(self, components: list[str], root: str) -> bool:
        # A reserved directory above `root`, such as a Windows home directory, does not reserve the contents of `root`.
        root_depth = len(_split_path(root))
        return any(
            len(names) >= root_depth and _overlaps_path(components, names)
            for names in map(_split_path, self._get_reserved_directories())
        )

    def _matches_outbound_symlink(self, pattern: str, is_dereferenced: bool) -> bool:
        """Return whether a wildcard in `pattern` can lead through a symbolic link that leaves scratch space."""
        directory_pattern = pattern.partition("/**")[0]
        if directory_pattern == pattern and not is_dereferenced:
            directory_pattern = posixpath.dirname(pattern)
        if not has_wildcard(directory_pattern):
            return False
        directories = list(itertools.islice(glob.iglob(directory_pattern), _MAX_GLOB_MATCHES + 1))
        return len(directories) > _MAX_GLOB_MATCHES or not all(
            not has_wildcard(real_path) and self.contains_path(real_path)
            for real_path in map(os.path.realpath, directories)
        )


def _is_absent(path: str) -> bool:
    """Return whether `path` is a literal name that its parent directory, which must exist, does not contain."""
    return not (has_wildcard(path) or "$" in path or os.path.lexists(path)) and os.path.isdir(posixpath.dirname(path))


def _split_path(path: str) -> list[str]:
    """Split `path` into lowercase components, without the `/private` prefix that macOS links to the root."""
    return path.lower().removeprefix("/private").rstrip("/").split("/")


def _overlaps_path(patterns: list[str], names: list[str]) -> bool:
    """Return whether the components `patterns` can match the path `names`, an ancestor of it or a descendant."""
    for pattern, name in zip(patterns, names, strict=False):
        if pattern == "**":
            return True
        if pattern != name and not (has_wildcard(pattern) and fnmatch.fnmatchcase(name, pattern)):
            return False
    return True
