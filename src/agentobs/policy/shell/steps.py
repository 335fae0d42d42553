"""The normalized representation of a call's effects, against which every rule is matched."""

import functools
import os
import posixpath
from typing import Literal

from agentobs._util import paths
from agentobs.policy.globs import compile_lazily

# "look" reads only a file's name or metadata. "alter" may modify it without printing it. "delete" is recursive.
Access = Literal["look", "read", "alter", "write", "delete"]

MAX_COMMAND_CHARS = 256 * 1024
MAX_NESTING = 32
MAX_STEPS = 5000
MAX_FILES = 10_000
MAX_PATH_CHARS = 4096

# Placeholders for text that is unknown until the command runs. Reparsing them as shell leaves them unchanged.
UNKNOWN_TEXT = "$_"
DOWNLOADED_TEXT = "\ue000"
TEMPORARY_DIRECTORY = "/tmp/."  # the assumed value of $TMPDIR, spelled so that it is distinct from a literal /tmp
REMOTE_DIRECTORY = "/$remote"  # the working directory on another machine or in a container

_DRIVE_PATTERN = compile_lazily(r"[A-Za-z]:(?:/|$)")
_get_home_variables = paths.watch_environment("USERPROFILE" if os.name == "nt" else "HOME")


class ParseError(Exception):
    """The text is not valid syntax in its language."""


class ComplexityError(Exception):
    """The input exceeds one of this module's `MAX_*` limits."""


class Step:
    """One command that would run, or one tool's file accesses.

    This is a plain class with `__slots__` because each call creates several instances.
    """

    __slots__ = ("args", "edited_paths", "facts", "files", "parent", "program", "scratch_files", "text")

    def __init__(self, text: str, parent: Step | None = None, program: str = "", args: list[str] | None = None) -> None:
        self.text = text  # the source text
        self.program = program  # lowercase, without its directory or `.exe`
        self.args = args or []
        self.parent = parent  # the wrapper or interpreter that runs it
        self.files: list[tuple[str, Access]] = []  # absolute and normalized
        self.edited_paths: tuple[str, ...] = ()  # one path per write that preserves the existing content
        self.scratch_files: tuple[tuple[str, Access], ...] = ()  # the items of `files` that modify scratch space
        self.facts: set[str] = set()  # derived properties, which starter rules match as `@name`

    def is_edit_only(self, path: str) -> bool:
        """Return whether every write to `path` preserves the file's existing content."""
        return self.edited_paths.count(path) >= self.files.count((path, "write")) + self.files.count((path, "delete"))


def get_home_directory() -> str:
    return _resolve_home_directory(_get_home_variables())


@functools.lru_cache(maxsize=1)
def _resolve_home_directory(variables: object) -> str:
    return to_absolute_path(os.path.expanduser("~"), "/", "/")


def to_absolute_path(path: str, cwd: str, home: str) -> str:
    """Resolve `path` against `cwd` and `home`, using `/` separators and no `~`, `.` or `..` components.

    A `path` that starts with an unknown variable is not joined to `cwd`.
    """
    if "\\" in path:
        path = path.replace("\\", "/")
    if (first_char := path[:1]) == "~":
        user, _, remainder = path[1:].partition("/")
        path = f"{cwd if user == '+' else f'{posixpath.dirname(home)}/{user}' if user else home}/{remainder}"
    elif first_char == "$":
        path = f"/{path}"
    elif first_char != "/" and not (":" in path and _DRIVE_PATTERN.match(path)):
        path = f"{cwd}/{path}"
    if "/." in path or "//" in path or path[-1] == "/":
        path = posixpath.normpath(path)
        return path[1:] if path[:2] == "//" else path
    return path


def is_inside(path: str, directory: str) -> bool:
    return path.startswith(directory.rstrip("/") + "/")
