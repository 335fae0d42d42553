"""Implementation of `agentobs doctor --repair`, which never deletes data."""

import contextlib
import functools
from pathlib import Path

import attrs

from agentobs import budget
from agentobs.budget import Budget, snapshot
from agentobs.errors import LedgerError
from agentobs.hooks import state
from agentobs.hooks.daemon import control
from agentobs.hooks.inspection import inspect_hooks
from agentobs.hooks.installers.base import Change, HookInstaller
from agentobs.ingest.history import Imported, Progress, import_history
from agentobs.onboarding.hook_installation import ProjectDirectory, get_installers, install_agent_hooks, run_installer
from agentobs.store import integrity
from agentobs.store.location import Location
lazy from agentobs.store.ledger import open_ledger


@attrs.frozen(kw_only=True)
class Repair:
    """Result of `repair`.

    `set_aside` is the new path of a corrupt ledger, and `budgets` are the budgets restored to its replacement.
    """

    hooks: tuple[Change, ...] = ()
    set_aside: Path | None = None
    budgets: tuple[Budget, ...] = ()
    imported: Imported | None = None


def repair(*, project: ProjectDirectory = None, progress: Progress | None = None) -> Repair:
    """Reinstall broken hooks, and rebuild a corrupt or missing ledger from the transcripts.

    Tool calls that no hook saw are no longer reported by `diagnose` afterwards.

    Data that no transcript contains (the audit trail, library calls, Cursor's usage) remains only in the renamed ledger
    file. `project` adds that directory's hooks, and `progress` receives the imported and total byte counts.
    """
    control.stop_daemons()
    installers = get_installers(None, None, include_unselected=True) + (
        get_installers(None, project) if project else []
    )
    hook_changes = _repair_hooks(installers)
    location, backup_path = Location.get_default(), None
    ledger = open_ledger(location)
    ledger.close()
    saved_budgets = snapshot.read_budgets(location)
    if location.database_path and location.database_path.exists() and integrity.find_corruption(location.database_path):
        if not saved_budgets:
            with contextlib.suppress(ValueError, TypeError):
                saved_budgets = list(
                    map(snapshot.decode_budget, integrity.salvage_budgets(location.database_path) or ())
                )
                snapshot.write_budgets(location, saved_budgets)
        backup_path = integrity.quarantine_ledger(location.database_path)
    if not location.is_new():
        with contextlib.suppress(LedgerError):  # a locked or newer ledger cannot be repaired; `diagnose` reports it
            ledger.write_buffer.replay_pending(3)
            state.set_pending_error(None)
        return Repair(hooks=hook_changes)
    for saved_budget in saved_budgets:
        budget.save(saved_budget)
    import_result = import_history(progress=progress)
    state.set_pending_error(None)
    return Repair(hooks=hook_changes, set_aside=backup_path, budgets=tuple(saved_budgets), imported=import_result)


def _repair_hooks(installers: list[HookInstaller]) -> tuple[Change, ...]:
    """Reinstall those of `installers` that are broken or that missed tool calls, and return the changes."""
    changes = []
    for installer, hook_state in [(installer, inspect_hooks(installer)) for installer in installers]:
        if hook_state.broken or hook_state.unhooked_call_count:
            change = run_installer(installer, functools.partial(install_agent_hooks, should_reset_coverage=True))
            if hook_state.unhooked_call_count:
                change = attrs.evolve(change, step="Restart the agent, let it run a tool, then run `agentobs doctor`.")
            changes.append(change)
    return tuple(changes)
