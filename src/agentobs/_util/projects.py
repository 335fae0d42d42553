"""Mapping of working directories to projects. Subdirectories and worktrees belong to their repository's project."""

import functools
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from agentobs.errors import ConfigError

_MAX_LISTED_NAMES = 8

# These patterns also work for directories that have been deleted.
_WORKTREE_PATTERN = re.compile(r"[/\\]\.(?:claude[/\\])?worktrees[/\\].*")
_CODEX_TEMPORARY_PATTERN = re.compile(r"(?<=[/\\]Codex)[/\\]\d{4}-\d\d-\d\d.*")


@functools.lru_cache(maxsize=4096)
def find_project_root(cwd: str) -> str:
    """Return the main checkout of the repository that contains `cwd`, or the normalized `cwd` if there is none."""
    cwd = _CODEX_TEMPORARY_PATTERN.sub("", cwd)
    if os.path.isabs(cwd):
        home_directory = Path(os.path.expanduser("~"))  # unlike `Path.home`, this never raises
        for directory in (Path(cwd), *Path(cwd).parents):
            if directory == home_directory:  # A dotfiles repository must not merge all directories into one project.
                break
            if os.path.exists(directory / ".git"):
                return str(_find_main_checkout(directory))
    return _WORKTREE_PATTERN.sub("", cwd).rstrip("/\\") or cwd


def build_project_names(projects: Iterable[str]) -> dict[str, str]:
    """Map each of `projects` to the shortest path suffix that distinguishes it from the others."""
    components_by_project = {project: re.split(r"[/\\]", project) for project in projects}
    names_by_project: dict[str, str] = {}
    suffix_length = 1
    while len(names_by_project) < len(components_by_project):
        projects_by_suffix: dict[str, list[str]] = {}
        for project in components_by_project.keys() - names_by_project.keys():
            name = (
                "/".join(components_by_project[project][-suffix_length:])
                if suffix_length <= len(components_by_project[project])
                else project
            )
            projects_by_suffix.setdefault(name or project, []).append(project)
        names_by_project |= {
            matching_projects[0]: name
            for name, matching_projects in projects_by_suffix.items()
            if len(matching_projects) == 1
        }
        suffix_length += 1
    return names_by_project


def select_projects(query: str, projects: Collection[str]) -> set[str]:
    """Return those of `projects` that `query`, a project's name or a directory, selects.

    A name from `build_project_names` selects only its own project. Letter case is ignored if nothing else matches.

    Raises:
        ConfigError: If `query` is a name that fits several of `projects`.
    """
    names_by_project, query = build_project_names(projects), query.replace("\\", "/")
    query = query.rstrip("/") or query
    for convert_case in (str, str.casefold):
        text = convert_case(query)
        paths = {project: convert_case(project.replace("\\", "/")) for project in names_by_project}
        named_projects = {project for project, name in names_by_project.items() if convert_case(name) == text} or {
            project for project, path in paths.items() if path.endswith(f"/{text}")
        }
        if len(named_projects) > 1:
            names = sorted(names_by_project[project] for project in named_projects)
            fix = f"Specify one: {', '.join(names[:_MAX_LISTED_NAMES])}."
            raise ConfigError(f"project {query!r} matches {len(names):,} projects", fix=fix)
        if matches := named_projects or {project for project, path in paths.items() if contains_path(text, path)}:
            return matches
    return set()


def contains_path(directory: str, path: str | None) -> bool:
    """Return whether `path` is `directory` or is below it. `/a/app` does not contain `/a/app2`."""
    if path is None:
        return False
    directory, path = os.path.normcase(directory).rstrip("/\\"), os.path.normcase(path)
    return path.startswith(directory) and path[len(directory) : len(directory) + 1] in ("", "/", "\\")


def _find_main_checkout(directory: Path) -> Path:
    try:
        gitdir_link = (directory / ".git").read_text(errors="replace").removeprefix("gitdir:").strip()
    except OSError, ValueError:  # Usually .git is a directory, so this is the main checkout.
        return directory
    git_directory = Path(os.path.normpath(directory / gitdir_link))
    if git_directory.parent.name != "worktrees":  # a submodule
        return directory
    common_directory = git_directory.parents[1]
    return common_directory.parent if common_directory.name in (".git", ".bare") else common_directory
