"""The `agentobs doctor` command."""

from collections import Counter
from pathlib import Path

import attrs
import click

from agentobs._util.formatting import format_quantity
from agentobs.cli.import_ import open_progress_bar, print_import_result
from agentobs.cli.init import print_hook_changes, project_option
from agentobs.cli.options import json_option
from agentobs.cli.output import print_json, print_line, print_table
lazy from agentobs import onboarding
lazy from agentobs._util import serialization
lazy from agentobs.onboarding import Checkup, HookState, Repair


@click.command("doctor")
@click.option(
    "--repair", "should_repair", is_flag=True, help="Repair broken hooks; rename a corrupt ledger and rebuild it."
)
@project_option
@json_option
def diagnose_installation(should_repair: bool, project: str | None, as_json: bool) -> None:
    """Show whether each agent's hooks are installed, trusted and running, and check settings and the ledger.

    Exits with 1 if anything needs attention.
    """
    if should_repair and as_json:
        raise click.UsageError("--repair cannot be combined with --json.")
    if should_repair:
        with open_progress_bar("Rebuilding") as on_progress:
            repair_result = onboarding.repair(project=project, progress=on_progress)
        _print_repair_result(repair_result)
    diagnosis = onboarding.diagnose(project=project)
    if as_json:
        print_json({**serialization.build_json_document(diagnosis), "ok": diagnosis.ok})
    else:
        _print_diagnosis(diagnosis)
    if not diagnosis.ok:
        raise SystemExit(1)


def _print_repair_result(result: Repair) -> None:
    print_hook_changes(result.hooks, "hooks repaired in")
    if result.set_aside:
        print_line(f"The corrupt ledger was renamed to {result.set_aside}.")
        print_line(
            "Only that file has the data that is in no transcript: the audit trail, library calls and Cursor's usage."
        )
    if result.imported:
        print_import_result(result.imported)
        restored_message = f"{format_quantity(len(result.budgets), 'budget')} restored."
        print_line(
            restored_message if result.budgets else "No budget was found to restore. If you had any, set them again."
        )
    elif not result.hooks:
        print_line("There was nothing to repair.")
    print_line()


def _print_diagnosis(diagnosis: Checkup) -> None:
    profile_counts = Counter(hook_state.agent for hook_state in diagnosis.hooks)
    hook_states = [
        attrs.evolve(hook_state, label=f"{hook_state.label} ({Path(hook_state.file).parent.name})")
        if profile_counts[hook_state.agent] > 1
        else hook_state
        for hook_state in diagnosis.hooks
    ]
    if hook_states:
        print_table(["Agent", "Hooks", "Trusted", "Last fired"], map(_format_hook_row, hook_states))
    else:
        print_line("No agent with hooks was found.")
    for hook_state in hook_states:
        if hook_state.problem:
            print_line(f"{hook_state.label}: {hook_state.problem}", "yellow")
    print_line()
    for finding in diagnosis.findings:
        print_line(
            f"{finding.subject:<8} {'ok' if finding.ok else 'ERROR':<6} {finding.detail}", "" if finding.ok else "red"
        )


def _format_hook_row(hook_state: HookState) -> list[str]:
    install_status = "broken" if hook_state.broken else "installed" if hook_state.installed else "missing"
    if hook_state.unhooked_call_count:
        install_status = "not running"
    trust_status = {True: "yes", False: "no", None: "not needed" if hook_state.installed else ""}[hook_state.trusted]
    last_run_time = f"{hook_state.last_fired.astimezone():%Y-%m-%d %H:%M:%S}" if hook_state.last_fired else "never"
    return [hook_state.label, install_status, trust_status, last_run_time]
