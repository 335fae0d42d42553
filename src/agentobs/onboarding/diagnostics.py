"""Diagnostics of the hooks, the settings files, the ledger and the agents' history."""

import os
from collections.abc import Callable
from pathlib import Path

import attrs

from agentobs import adapters, alerts, ingest, policy, pricing
from agentobs._util.formatting import format_quantity
from agentobs.errors import AgentobsError, ConfigError
from agentobs.hooks import database_url, run_records
from agentobs.hooks.coverage import UnhookedCalls, query_unhooked_calls
from agentobs.hooks.daemon import control
from agentobs.hooks.inspection import HookState, inspect_hooks, list_active_installers
from agentobs.hooks.installers.base import HookInstaller
from agentobs.onboarding.hook_installation import (
    ProjectDirectory,
    get_installers,
    is_agent_present,
    resolve_project_directory,
)
from agentobs.store import integrity
from agentobs.store.location import Location
lazy from agentobs.store.ledger import open_ledger


@attrs.frozen
class Finding:
    """Result of one diagnostic check."""

    subject: str
    ok: bool
    detail: str


@attrs.frozen
class Checkup:
    """Results of `diagnose`: the state of each agent's hooks and the other checks' findings."""

    hooks: tuple[HookState, ...]
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        """Whether every check passed and no agent's hooks have a problem."""
        return all(finding.ok for finding in self.findings) and not any(hook_state.problem for hook_state in self.hooks)


def diagnose(*, project: ProjectDirectory = None) -> Checkup:
    """Check the hooks of each detected agent, the settings files, the ledger and the agents' history.

    New history is imported first. With `project`, hooks and settings in that directory count as well as the user's.
    """
    checks = {
        "Policy": _check_policy,
        "Prices": _check_prices,
        "Sources": _check_sources,
        "Alerts": _check_alerts,
        "Ledger": _check_ledger,
        "Daemon": _check_daemon,
    }
    directory = resolve_project_directory(project)
    findings = [_run_check(subject, check) for subject, check in checks.items()]
    if database_url.read_saved_url():
        findings.append(_run_check("Database", _check_database_url))
    if all(finding.ok for finding in findings if finding.subject == "Ledger"):
        findings.append(_run_check("History", _check_history))
    hook_states = (inspect_hooks(installer, directory) for installer in _select_effective_installers(directory))
    return Checkup(tuple(hook_states), tuple(findings))


def _select_effective_installers(project: Path | None) -> list[HookInstaller]:
    """Return an installer for each detected agent: the one for `project` if it has hooks, or else the user's."""
    project_installers = {
        installer.agent: installer
        for installer in (get_installers(None, project) if project else ())
        if installer.has_managed_hooks()
    }
    user_installers = get_installers(None, None, include_unselected=True)
    installers = dict.fromkeys(project_installers.get(installer.agent, installer) for installer in user_installers)
    return list(filter(is_agent_present, installers))


def find_unhooked_calls(
    *, sync: bool = True, ledger: Location | str | os.PathLike[str] | None = None
) -> tuple[UnhookedCalls, ...]:
    """Return, for each agent with installed hooks, the tool calls of the last seven days that no hook saw.

    Calls from before the hooks were installed do not count.

    Args:
        sync: Whether to import new history first.
        ledger: The ledger's directory or database URL. By default, the user's.
    """
    location = Location.get_default() if ledger is None else Location.from_value(ledger)
    if sync:
        ingest.import_history(days=run_records.RETENTION_DAYS, ledger=location)
    installers = filter(HookInstaller.has_managed_hooks, list_active_installers())
    results = (query_unhooked_calls(installer, location) for installer in installers)
    return tuple(dict.fromkeys(filter(None, results)))


def _run_check(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, True, check())
    except (AgentobsError, OSError) as error:
        return Finding(subject, False, str(error))


def _check_policy() -> str:
    policy.load()
    return str(policy.path()) if policy.path().exists() else "the starter rules"


def _check_prices() -> str:
    pricing.table()
    return str(pricing.pricing_path()) if pricing.pricing_path().exists() else "built in"


def _check_sources() -> str:
    registry = adapters.registry()
    if registry.problems:
        raise AgentobsError(" ".join(map(str, registry.problems)))
    return f"{len(registry.adapters)} agents can be read"


def _check_alerts() -> str:
    target_ids, deliveries = {alert_target.id for alert_target in alerts.targets()}, alerts.undelivered()
    if failed_deliveries := [delivery for delivery in deliveries if delivery.problem and delivery.target in target_ids]:
        last_failure = failed_deliveries[-1]
        problem = (
            f"{len(failed_deliveries):,} not delivered; the last to {last_failure.target} ({last_failure.problem})."
        )
        raise AgentobsError(f"{problem} See `agentobs notify list`.")
    pending_count = sum(delivery.due is not None for delivery in deliveries)
    pending_text = f"; {pending_count:,} waiting to be sent" if pending_count else ""
    return format_quantity(len(target_ids), "target") + pending_text


def _check_ledger() -> str:
    location = Location.get_default()
    if location.is_new():
        raise ConfigError("does not exist", file=location.database_path, fix="Run `agentobs init`.")
    if location.database_path and (corruption := integrity.find_corruption(location.database_path)):
        raise ConfigError(
            f"is corrupt ({corruption})", file=location.database_path, fix="Run `agentobs doctor --repair`."
        )
    with open_ledger(location).begin_write(3):
        pass
    spooled_file_count = len(list(location.directory.glob("spool*/*.jsonl"))) if location.directory else 0
    return f"{location}{f'; {spooled_file_count:,} waiting in the spool' if spooled_file_count else ''}"


def _check_database_url() -> str:
    url_path, variable_name = database_url.get_url_path(), database_url.URL_VARIABLE
    if not (environment_url := database_url.get_environment_url()):
        raise ConfigError(
            f"has the hooks' database URL, but {variable_name} is not set, so commands use another ledger",
            file=url_path,
            fix="Set it, or delete this file and run `agentobs init` to use the local ledger.",
        )
    if environment_url != database_url.read_saved_url():
        raise ConfigError(f"differs from {variable_name}", file=url_path, fix="Run `agentobs init` to update it.")
    return f"hooks read {variable_name} from {url_path}"


def _check_history() -> str:
    if problems := ingest.find_format_problems():
        raise AgentobsError(" ".join(map(str, problems)))
    return "every agent's files are in a known format"


def _check_daemon() -> str:
    daemons = control.list_daemons()
    if any(daemon.pid is None for daemon in daemons):
        raise ConfigError(
            "the daemon does not respond", fix="The next hook replaces it, as does `agentobs doctor --repair`."
        )
    return "running" if daemons else "not running; hooks work without it"
