"""Read-only checks of whether an agent's hooks are installed and running."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import attrs

from agentobs import adapters
from agentobs._util.formatting import format_quantity
from agentobs.budget import Budget
from agentobs.errors import AgentobsError, LedgerError
from agentobs.hooks import coverage, database_url, dialects, relay, run_records, state
from agentobs.hooks.installers import commands, targets
from agentobs.hooks.installers.base import HookInstaller
from agentobs.store.location import Location

_REPAIR_INSTRUCTION = "Run `agentobs doctor --repair`."


@attrs.frozen(kw_only=True)
class HookState:
    """State of one agent's hooks.

    `trusted` is `None` if the agent does not require trust. `broken` marks agentobs hooks that `repair` can fix.
    `unhooked_call_count` is the number of recent tool calls in the agent's transcripts that no hook saw.
    """

    agent: str
    label: str
    file: str
    installed: bool
    broken: bool = False
    trusted: bool | None = None
    last_fired: datetime | None = None
    unhooked_call_count: int = 0
    problem: str = ""


def inspect_hooks(installer: HookInstaller, project: Path | None = None) -> HookState:
    """Return the state of the hooks of `installer`, for sessions in `project`.

    `project` defaults to the installer's project, or to the working directory.
    """
    last_run_time = state.get_last_run_time(installer.agent)
    hook_state = HookState(
        agent=installer.agent,
        label=installer.dialect.label,
        file=str(installer.hooks_file),
        installed=installer.has_managed_hooks(),
        last_fired=datetime.fromtimestamp(last_run_time, UTC) if last_run_time else None,
    )
    try:
        if not (installed_commands := installer.get_installed_commands()):
            problem = f"It is not guarded: {installer.hooks_file} has no hook. Run `{installer.get_install_command()}`."
            return attrs.evolve(hook_state, installed=False, last_fired=None, problem=problem)
        hook_state = attrs.evolve(hook_state, trusted=installer.is_trusted())
        if defect := _find_installation_defect(installer, installed_commands):
            return attrs.evolve(hook_state, broken=True, problem=f"{defect} {_REPAIR_INSTRUCTION}")
        if setting := installer.find_disabling_setting(project or installer.project or Path.cwd()):
            return attrs.evolve(hook_state, problem=f"The guard is off: hooks are disabled by {setting}.")
        if hook_state.trusted is False:
            return attrs.evolve(hook_state, problem=installer.trust_instructions)
        unhooked_calls = coverage.query_unhooked_calls(installer, Location.get_default())
    except LedgerError:  # the ledger has its own check
        return hook_state
    except (AgentobsError, OSError, ValueError) as error:
        return attrs.evolve(hook_state, problem=str(error))
    if not unhooked_calls:
        return hook_state
    problem = _describe_unhooked_calls(unhooked_calls)
    return attrs.evolve(hook_state, unhooked_call_count=unhooked_calls.call_count, problem=problem)


def list_active_installers() -> list[HookInstaller]:
    """Return the installers whose hooks were installed for the user or in a project, and not uninstalled since."""
    installers = []
    for agent in dialects.AGENTS:
        installers += [
            installer
            for installer in targets.get_installer(agent).list_profiles(include_unselected=True)
            if installer.has_managed_hooks() or run_records.get_installation_time(agent, installer.hooks_file)
        ]
        project_installers = (targets.get_installer(agent, project) for project in run_records.list_projects(agent))
        installers += [installer for installer in project_installers if installer.has_managed_hooks()]
    return installers


def inspect_active_hooks() -> list[HookState]:
    """Return the state of each installation of hooks, for the user or in a project."""
    return list(map(inspect_hooks, list_active_installers()))


def find_enforcement_gaps(budgets: Iterable[Budget]) -> dict[Budget, str]:
    """Return the reason for each of `budgets` that should refuse a coding agent's calls, but that no hook enforces."""
    blocking_budgets = {
        budget: None
        for budget in budgets
        if budget.action == "block" and not (budget.period == "run" or budget.labels or budget.per)
    }
    hook_states = inspect_active_hooks() if blocking_budgets else []
    return {budget: reason for budget in blocking_budgets if (reason := _describe_enforcement_gap(budget, hook_states))}


def _describe_enforcement_gap(budget: Budget, hook_states: Iterable[HookState]) -> str:
    if budget.agent and budget.agent not in dialects.AGENTS:
        is_coding_agent = budget.agent in adapters.BUILTIN
        return f"{budget.agent} does not support hooks, so its calls are not refused." if is_coding_agent else ""
    relevant_states = [hook_state for hook_state in hook_states if budget.agent in (None, hook_state.agent)]
    if any(not hook_state.problem for hook_state in relevant_states):
        return ""
    hook_name = f"{budget.agent} hook" if budget.agent else "hook"
    hook_status, command = ("working reliably", "doctor") if relevant_states else ("installed", "init")
    return f"No {hook_name} is {hook_status}, so only a Python Guard enforces it. Run `agentobs {command}`."


def _find_installation_defect(installer: HookInstaller, installed_commands: dict[str, str]) -> str:
    """Return a description of a defect in `installed_commands` that reinstalling fixes, or an empty string."""
    if not all(map(commands.is_runnable, installed_commands.values())):
        return "The guard is off: its hooks run an installation that no longer exists."
    if missing_events := [name for name in installer.dialect.stages_by_event if name not in installed_commands]:
        return f"There is no hook for {', '.join(missing_events)}."
    if installer.is_outdated():
        return "Its plugin is outdated or was modified, so the agent may not load it."
    uses_database = all(relay.DATABASE_FLAG in command for command in installed_commands.values())
    if uses_database and not database_url.read_saved_url():
        url_path, variable_name = database_url.get_url_path(), database_url.URL_VARIABLE
        return f"Its hooks ignore your database, because {url_path} is missing. To keep using it, set {variable_name}."
    if not uses_database and (database_url.get_environment_url() or database_url.read_saved_url()):
        return f"Its hooks ignore your database unless the agent has {database_url.URL_VARIABLE}."
    return ""


def _describe_unhooked_calls(calls: coverage.UnhookedCalls) -> str:
    call_count_text = format_quantity(calls.call_count, "tool call")
    return (
        f"Its transcripts show {call_count_text} that no hook saw, the last at "
        f"{calls.last_call_at.astimezone():%Y-%m-%d %H:%M} in session {calls.sessions[0]}. It runs unguarded: "
        "restart it, check its options for one that skips hooks or plugins, or upgrade agentobs. "
        "`agentobs doctor --repair` then resets this check."
    )
