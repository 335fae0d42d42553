"""Implementation of `agentobs init`."""

from collections.abc import Iterable
from pathlib import Path

import attrs

from agentobs import policy
from agentobs.errors import LedgerError
from agentobs.hooks import dialects, state
from agentobs.hooks.installers.base import Change
from agentobs.ingest.history import Imported, Progress, import_history
from agentobs.onboarding.hook_installation import ProjectDirectory, get_installers, install_hooks
from agentobs.onboarding.klars import Adoption, adopt_klars
from agentobs.store.location import Location
lazy from agentobs.store.ledger import open_ledger
lazy from agentobs.store.stored_text import apply_current_rules


@attrs.frozen(kw_only=True)
class Setup:
    """Result of `init`.

    `problems` lists errors in the policy or the ledger. An error in an agent's settings is in its entry of `hooks`.
    """

    ledger: str
    policy: Path
    policy_written: bool
    adoption: Adoption | None
    hooks: tuple[Change, ...]
    imported: Imported | None
    problems: tuple[str, ...]

    @property
    def ok(self) -> bool:
        """Whether setup completed without any problem."""
        return not (self.problems or any(change.problem for change in self.hooks))


def init(
    *,
    agents: Iterable[str] | None = None,
    project: ProjectDirectory = None,
    hooks: bool = True,
    history: bool = True,
    force: bool = False,
    progress: Progress | None = None,
) -> Setup:
    """Create the ledger and a starter policy, install hooks, and import history.

    This is idempotent. An unusable ledger does not prevent hook installation.

    Args:
        agents: The agents to install hooks for, as in `install_hooks`.
        project: The project directory to install hooks in, as in `install_hooks`.
        hooks: Whether to install hooks.
        history: Whether to import the agents' history.
        force: Whether to back up policy.json and replace it with the starter policy.
        progress: A callback that receives the imported and total byte counts.
    """
    agent_ids = None if agents is None else [dialects.get_dialect(agent).id for agent in agents]
    get_installers(agent_ids, project)  # validates the arguments before anything is written
    problems: list[str] = []
    is_ledger_usable, import_result = True, None
    try:
        with open_ledger().begin_read():
            pass
        apply_current_rules(open_ledger())
    except LedgerError as error:
        problems.append(f"{error} See `agentobs doctor`.")
        is_ledger_usable = False
    is_policy_written = policy.init(force)
    adoption = adopt_klars()
    is_policy_written &= state.get_effective_policy(problems.append) == policy.Policy()
    changes = install_hooks(agent_ids, project=project) if hooks else []
    if history and is_ledger_usable:
        try:
            import_result = import_history(progress=progress)
        except LedgerError as error:
            problems.append(f"{error} Run `agentobs import` later.")
    return Setup(
        ledger=str(Location.get_default()),
        policy=policy.path(),
        policy_written=is_policy_written,
        adoption=adoption,
        hooks=tuple(changes),
        imported=import_result,
        problems=tuple(problems),
    )
