"""The `agentobs approvals`, `approve` and `deny` commands."""

import click

from agentobs.cli.options import json_option, label_option
from agentobs.cli.output import print_json_document, print_line
lazy from agentobs import approvals
lazy from agentobs._util.paths import get_user_name
lazy from agentobs.approvals import Approval
lazy from agentobs.reports.filters import parse_label_options

_approver_option = click.option(
    "--by", "approver", metavar="NAME", help="The name for the audit trail. [default: your user name]"
)
_overrule_option = click.option("--overrule", "should_overrule", is_flag=True, help="Replace an earlier answer.")


@click.command("approvals")
@click.option("--all", "include_all", is_flag=True, help="Include answered and expired requests.")
@label_option
@json_option
def list_approvals(include_all: bool, label_options: tuple[str, ...], as_json: bool) -> None:
    """List the calls that are waiting for approval."""
    labels = parse_label_options(label_options) if label_options else None
    approval_requests = (approvals.history if include_all else approvals.pending)(labels=labels)
    if as_json:
        return print_json_document({"approvals": approval_requests})
    for approval in approval_requests:
        _print_approval(approval)
        print_line()
    has_pending = any(approval.state == "pending" for approval in approval_requests)
    return print_line(
        "Answer with `agentobs approve ID` or `agentobs deny ID`." if has_pending else "Nothing is waiting."
    )


@click.command("approve")
@click.argument("ids", nargs=-1, metavar="ID...")
@click.option("--all", "include_all", is_flag=True, help="Approve every pending request.")
@_approver_option
@_overrule_option
def approve_calls(ids: tuple[str, ...], include_all: bool, approver: str | None, should_overrule: bool) -> None:
    """Allow a held call when the agent retries it."""
    if bool(ids) == include_all:
        raise click.UsageError("Give an ID, or --all.")
    selected_ids = ids or [approval.id for approval in approvals.pending()]
    for approval_id in selected_ids:
        _print_approval(approvals.approve(approval_id, by=approver or get_user_name(), overrule=should_overrule))
    print_line("Now ask the agent to try again." if selected_ids else "Nothing is waiting.")


@click.command("deny")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@_approver_option
@_overrule_option
def deny_calls(ids: tuple[str, ...], approver: str | None, should_overrule: bool) -> None:
    """Deny a held call, or revoke your approval."""
    for approval_id in ids:
        _print_approval(approvals.deny(approval_id, by=approver or get_user_name(), overrule=should_overrule or None))


def _print_approval(approval: Approval) -> None:
    """Print `approval` as lines rather than as a table, so that the call to approve is never truncated."""
    request_time = f"{approval.requested_at.astimezone():%Y-%m-%d %H:%M}"
    approver_clause = f" (answered by {approval.decided_by})" if approval.decided_by else ""
    print_line(f"{approval.id}  {approval.state}{approver_clause}  {approval.agent}  {request_time}", "bold")
    print_line(f"  {approval.tool} {approval.input}")
    if approval.matched:  # after the input, so that a long input cannot scroll it out of view
        print_line(f"  matched: {approval.matched}", "bold yellow")
    labels = "".join(f", {name} {value}" for name, value in approval.labels.items())
    is_active = approval.state not in ("used", "expired")
    expiry_clause = f"; expires {approval.expires_at.astimezone():%Y-%m-%d %H:%M}" if is_active else ""
    print_line(f"  in {approval.cwd or 'an unknown directory'}{labels}; rule {approval.rule}{expiry_clause}", "dim")
