"""Hook installation for every agent on this machine. An error for one agent does not affect the others."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import attrs

from agentobs import adapters
from agentobs.errors import ConfigError
from agentobs.hooks import database_url, dialects, run_records
from agentobs.hooks.daemon import control
from agentobs.hooks.inspection import list_active_installers
from agentobs.hooks.installers import targets
from agentobs.hooks.installers.base import Change, HookInstaller

ProjectDirectory = str | os.PathLike[str] | None

_EXECUTABLES_BY_AGENT = {"cursor": "cursor-agent"}


def install_hooks(agents: Iterable[str] | None = None, *, project: ProjectDirectory = None) -> list[Change]:
    """Install hooks for the user or, with `project`, in that directory only.

    This is idempotent. `agents` defaults to the detected agents, or to Claude Code if there are none.
    """
    return [run_installer(installer, install_agent_hooks) for installer in _select_installers(agents, project)]


def preview_hooks(agents: Iterable[str] | None = None, *, project: ProjectDirectory = None) -> dict[Path, str]:
    """Return the text that `install_hooks` would add to each file for `agents` and `project`, without writing it."""
    return {installer.hooks_file: installer.render_preview() for installer in _select_installers(agents, project)}


def uninstall_hooks(agents: Iterable[str] | None = None, *, project: ProjectDirectory = None) -> list[Change]:
    """Remove only the agentobs hooks and status line of `agents`, for the user or for `project`.

    Returns one `Change` for each file that was modified or could not be.
    """
    changes = [run_installer(installer, _uninstall_agent_hooks) for installer in get_installers(agents, project)]
    control.stop_daemons()
    if database_url.read_saved_url() and not list_active_installers():
        database_url.get_url_path().unlink(missing_ok=True)
    return [change for change in changes if change.changed or change.problem]


def resolve_project_directory(project: ProjectDirectory) -> Path | None:
    """Return the absolute path of `project`, or `None` if it is the home directory, whose settings are the user's."""
    directory = None if project is None else Path(project).expanduser().resolve()
    if directory and not directory.is_dir():
        raise ConfigError("no such directory", file=directory)
    return None if directory == Path.home().resolve() else directory


def get_installers(
    agents: Iterable[str] | None, project: ProjectDirectory, *, include_unselected: bool = False
) -> list[HookInstaller]:
    """Return the installers of `agents` (by default, all) for `project`, or for each of the user's profiles.

    `include_unselected` adds the profiles that the environment does not select.
    """
    directory, installers = resolve_project_directory(project), list[HookInstaller]()
    for agent in dialects.AGENTS if agents is None else agents:
        installer = targets.get_installer(agent, directory)
        if installer.supports_projects or not directory:
            installers += installer.list_profiles(include_unselected=include_unselected)
        elif agents is not None:
            raise ConfigError(f"{installer.dialect.label} does not support project hooks", fix="Omit the project.")
    return installers


def is_agent_present(installer: HookInstaller) -> bool:
    executable = _EXECUTABLES_BY_AGENT.get(installer.agent, installer.agent)
    adapter = adapters.builtin(installer.agent)
    directories = [installer.config_directory, *(adapter.roots() if adapter else ())]
    return any(map(os.path.isdir, directories)) or installer.has_managed_hooks() or shutil.which(executable) is not None


def install_agent_hooks(installer: HookInstaller, *, should_reset_coverage: bool = False) -> Change:
    """Install the hooks of `installer`.

    If that changes a file, or with `should_reset_coverage`, earlier calls that no hook saw are no longer reported.
    """
    database_url.save_environment_url()
    try:
        change = installer.install_hooks()
    except ConfigError as error:
        project_option = f" --project {shlex.quote(str(installer.project))}" if installer.project else ""
        command = f"agentobs init --print-hooks -a {installer.agent}{project_option}"
        return installer.build_change(problem=f"{error} To add the hooks manually, paste the output of `{command}`.")
    should_reset = change.changed or should_reset_coverage
    run_records.record_installation(installer.agent, installer.hooks_file, installer.project, should_reset=should_reset)
    next_step = ""
    try:
        if setting := installer.find_disabling_setting(installer.project or Path.cwd()):
            next_step = f"Its hooks are disabled by {setting}."
        elif not installer.is_trusted():
            next_step = installer.trust_instructions
    except ConfigError, OSError:
        next_step = installer.trust_instructions
    return attrs.evolve(change, step=next_step)


def _uninstall_agent_hooks(installer: HookInstaller) -> Change:
    change = installer.uninstall_hooks()
    run_records.delete_installation(installer.agent, installer.hooks_file)
    return change


def run_installer(installer: HookInstaller, operation: Callable[[HookInstaller], Change]) -> Change:
    try:
        return operation(installer)
    except ConfigError as error:
        return installer.build_change(problem=str(error))
    except OSError as error:
        return installer.build_change(problem=f"{installer.hooks_file}: {error.strerror}.")


def _select_installers(agents: Iterable[str] | None, project: ProjectDirectory) -> list[HookInstaller]:
    installers = get_installers(agents, project)
    return installers if agents is not None else list(filter(is_agent_present, installers)) or installers[:1]
