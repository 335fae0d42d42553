"""The `agentobs prune` command."""

import sys

import click

from agentobs._util.formatting import format_quantity
from agentobs.cli.options import json_option, sync_option
from agentobs.cli.output import print_json_document, print_paragraph
lazy from agentobs import maintenance
lazy from agentobs.maintenance import Pruned


@click.command("prune")
@click.option("--older-than", default="90", show_default=True, metavar="DAYS", help="Such as 90 or 90d.")
@click.option(
    "--sessions",
    "include_sessions",
    is_flag=True,
    help="Also remove old sessions and their titles from the session list.",
)
@click.option("--dry-run", is_flag=True, help="Count what would be deleted, and change nothing.")
@click.option("-y", "--yes", "is_confirmed", is_flag=True, help="Do not ask for confirmation.")
@json_option
@sync_option
def prune_ledger(
    older_than: str, include_sessions: bool, dry_run: bool, is_confirmed: bool, as_json: bool, should_sync: bool
) -> None:
    """Delete old requests, calls, prompts and decisions, and keep the totals.

    Example: agentobs prune --older-than 90 --dry-run
    """
    retention_days = click.FLOAT(older_than.strip().lower().removesuffix("d"))
    if not (dry_run or is_confirmed):
        if not sys.stdin.isatty():
            raise click.UsageError("Pruning cannot be undone. Add --yes to proceed, or --dry-run to preview.")
        preview = maintenance.prune(retention_days, sessions=include_sessions, dry_run=True)
        click.confirm(f"Delete {_format_summary(preview)} permanently?", abort=True, err=True)
    result = maintenance.prune(retention_days, sessions=include_sessions, dry_run=dry_run, sync=should_sync)
    if as_json:
        print_json_document(result)
    elif dry_run:
        print_paragraph(f"Would delete {_format_summary(result)}. Totals stay.")
    else:
        print_paragraph(
            f"Deleted {_format_summary(result)}, and freed {result.freed_bytes / 1e6:,.1f} MB. Totals stay."
        )


def _format_summary(result: Pruned) -> str:
    nouns = "request", "tool call", "note", "decision", "approval", "session", "run record"
    counts_by_noun = {noun: getattr(result, f"{noun.replace(' ', '_')}s") for noun in nouns}
    counts_text = ", ".join(format_quantity(row_count, noun) for noun, row_count in counts_by_noun.items() if row_count)
    return f"{counts_text or 'nothing'} from before {result.before.astimezone():%Y-%m-%d %H:%M}"
