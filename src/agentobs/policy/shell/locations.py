"""The locations that a path may denote when earlier commands can fail, and whether all are in scratch space."""

import os
import posixpath
import re
from collections.abc import Iterable

from agentobs.policy.globs import has_wildcard
from agentobs.policy.shell.control_flow import WORKING_DIRECTORY
from agentobs.policy.shell.scratch import get_temporary_root
from agentobs.policy.shell.steps import MAX_PATH_CHARS, is_inside, to_absolute_path
lazy from agentobs.policy.shell.scanner import Scanner


def change_directory(scanner: Scanner, path: str) -> None:
    """Change the working directory to `path`, noting where the script continues if that fails."""
    directory, alternatives = scanner.resolve_path(path), scanner.control_flow.alternatives
    other_paths = _list_path_alternatives(scanner, path) if scanner.alternatives_by_value else []
    root = get_temporary_root(directory)
    can_fail = root not in (None, directory) and not is_known_directory(scanner, directory)
    if can_fail:
        scanner.unverified_directories.add(directory)
    other_directories = [
        to_absolute_path(variant or "~", cwd, scanner.home)
        for variant in ((path, *other_paths) if other_paths or alternatives else ())
        for cwd in (scanner.cwd, *alternatives.get(WORKING_DIRECTORY, ()))
    ]
    if "" in other_paths:  # `cd ""` does nothing
        other_directories.append(scanner.cwd)
    scanner.control_flow.record_assignment(WORKING_DIRECTORY, scanner.cwd, can_fail=can_fail)
    if other_directories := [other for other in other_directories if other != directory]:
        scanner.control_flow.add_alternatives([(WORKING_DIRECTORY, other_directories)])
    scanner.variables["OLDPWD"], scanner.cwd = scanner.cwd, directory


def is_known_directory(scanner: Scanner, directory: str) -> bool:
    """Return whether the absolute `directory` exists, or an earlier command of the call is certain to create it."""
    scanner.charge_work(10 * len(scanner.created_directories))
    return os.path.isdir(directory) or any(
        is_inside(f"{created}/", directory) and scanner.control_flow.is_certain(effect_key)
        for created, effect_key in scanner.created_directories.items()
    )


def exclude_paths(scanner: Scanner, paths: Iterable[str]) -> None:
    """Exclude the arguments `paths` from scratch space for the rest of the call."""
    scanner.scratch_space.excluded_paths += map(scanner.resolve_path, paths)


def is_scratch_path(scanner: Scanner, path: str) -> bool:
    """Return whether the argument `path` is in scratch space, whichever of the earlier commands failed.

    A symbolic link in the last component is followed only if `path` ends with a slash.
    """
    absolute_path, space = scanner.resolve_path(path), scanner.scratch_space
    is_dereferenced = path.endswith(("/", "/.", "\\"))
    if len(path) > MAX_PATH_CHARS or not absolute_path.isprintable():
        return False
    scanner.charge_work(10 * (len(space.unique_directories) + len(space.excluded_paths) + len(space.symlinks)))
    if not space.contains_path(absolute_path, is_dereferenced=is_dereferenced):
        return False
    if ".." in re.split(r"[/\\]", path) and (has_wildcard(path) or "$" in path or space.symlinks):
        return False
    real_path = scanner.resolve_symlinks(path, absolute_path, "write" if is_dereferenced else "delete")
    if os.path.isabs(absolute_path) and real_path != absolute_path and not space.contains_path(real_path):
        return False
    other_paths = [scanner.resolve_path(variant) for variant in _list_path_alternatives(scanner, path) if variant]
    other_paths += [to_absolute_path(path, cwd, scanner.home) for cwd in _list_other_directories(scanner, path)]
    return all(
        other_path == absolute_path or space.is_safe_to_modify(other_path, can_create=is_dereferenced)
        for other_path in other_paths
    )


def _list_other_directories(scanner: Scanner, path: str) -> list[str]:
    """Return the directories in which the argument `path` is resolved if an earlier `cd` did not take effect."""
    directories = scanner.control_flow.alternatives.get(WORKING_DIRECTORY, [])
    # When history is replayed, neither directory may exist any longer, so a missing one does not mean that `cd`
    # failed. A path such as `*`, which would cover the whole project, is still checked.
    if scanner.cwd in scanner.unverified_directories and not os.path.isdir(scanner.project):
        name = posixpath.normpath(path).partition("/")[0]
        if name.strip(".") and not has_wildcard(name):
            return [directory for directory in directories if directory != scanner.project]
    return directories


def _list_path_alternatives(scanner: Scanner, path: str) -> list[str]:
    """Return what `path` would be if one of the variables that it may contain had another value."""
    scanner.charge_work(10 * len(scanner.alternatives_by_value))
    return [
        scanner.charge_text(path.replace(value, alternative, 1))
        for value, alternatives in scanner.alternatives_by_value.items()
        if value in path
        for alternative in alternatives
    ]


def may_be_scratch(scanner: Scanner, absolute_path: str) -> bool:
    """Return `False` if a check that is faster than `is_scratch_path` rules out `absolute_path`."""
    if scanner.has_unique_paths:
        return True
    root = get_temporary_root(absolute_path)
    return root is not None and not (scanner.project.startswith(root) and is_inside(absolute_path, scanner.project))
