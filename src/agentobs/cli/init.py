"""The `agentobs init` and `agentobs uninstall-hooks` commands."""

from collections.abc import Iterable

import click

from agentobs.cli.import_ import open_progress_bar, print_import_result
from agentobs.cli.output import print_line, print_warning
lazy from agentobs import onboarding
lazy from agentobs.hooks import database_url
lazy from agentobs.onboarding import Change

project_option = click.option("--project", metavar="DIR", help="This project's settings, instead of the user's.")
_agent_option = click.option("-a", "--agent", "agents", multiple=True, help="Only this agent's hooks.")


@click.command("init")
@click.option("--no-hooks", is_flag=True, help="Install no hooks.")
@click.option("--print-hooks", is_flag=True, help="Print the hooks to add manually, and change nothing.")
@click.option("--no-import", is_flag=True, help="Import no history.")
@click.option(
    "--force", "should_replace_policy", is_flag=True, help="Replace policy.json with the starter, after a backup."
)
@project_option
@_agent_option
def initialize_installation(
    no_hooks: bool,
    print_hooks: bool,
    no_import: bool,
    should_replace_policy: bool,
    project: str | None,
    agents: tuple[str, ...],
) -> None:
    """Create the ledger and policy, install hooks for the agents on this machine, and import their history."""
    if print_hooks:
        for file, text in onboarding.preview_hooks(agents or None, project=project).items():
            print_line(f"# {file}", "dim", stderr=True)
            click.echo(text)
        return
    with open_progress_bar() as on_progress:
        setup_result = onboarding.init(
            agents=agents or None,
            project=project,
            hooks=not no_hooks,
            history=not no_import,
            force=should_replace_policy,
            progress=on_progress,
        )
    print_line(f"Ledger: {setup_result.ledger}")
    print_line(f"Policy: {setup_result.policy} ({'starter rules' if setup_result.policy_written else 'unchanged'})")
    if migration_result := setup_result.adoption:
        if migration_result.copied:
            copied_items = ", ".join(migration_result.copied)
            print_line(f"Copied from @klars/agentobs: {copied_items}. {migration_result.folder} is unchanged.")
        for skip_reason in migration_result.left:
            print_warning(f"not copied from @klars/agentobs: {skip_reason}")
    print_hook_changes(setup_result.hooks, "hooks installed in")
    if setup_result.hooks and database_url.read_saved_url():
        print_line(f"Hooks read {database_url.URL_VARIABLE} from {database_url.get_url_path()} if an agent lacks it.")
    if setup_result.imported:
        print_import_result(setup_result.imported)
    for problem in setup_result.problems:
        print_warning(problem)
    if any(change.changed for change in setup_result.hooks):
        print_line("Restart any agent that is running. `agentobs doctor` shows when each hook last fired.")
    if not setup_result.ok:
        raise SystemExit(1)


@click.command("uninstall-hooks")
@project_option
@_agent_option
def uninstall_hooks(project: str | None, agents: tuple[str, ...]) -> None:
    """Remove the agentobs hooks and status line. Other tools' hooks, the ledger and the policy are kept."""
    changes = onboarding.uninstall_hooks(agents or None, project=project)
    print_hook_changes(changes, "hooks removed from")
    if not changes:
        print_line("No agentobs hooks are installed.")
    if any(change.problem for change in changes):
        raise SystemExit(1)


def print_hook_changes(changes: Iterable[Change], success_text: str) -> None:
    for change in changes:
        if change.problem:
            print_warning(f"{change.label}'s settings were not changed. {change.problem}")
            continue
        print_line(f"{change.label}: {success_text if change.changed else 'hooks are already in'} {change.file}")
        if change.replaced_klars:
            print_line("  They replace those of @klars/agentobs.")
        if change.backup:
            print_line(f"  Backup: {change.backup.name}", "dim")
        if change.step:
            print_line(f"  To do: {change.step}", "yellow")
