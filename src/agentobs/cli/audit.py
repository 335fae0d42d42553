"""The `agentobs audit` command."""

import click

from agentobs._util.formatting import UNKNOWN, format_quantity
from agentobs.cli.options import add_filter_options, add_page_options, json_option, sync_option
from agentobs.cli.output import format_time, print_json_document, print_line, print_table
from agentobs.cli.usage import print_empty_result
lazy from agentobs import reports
lazy from agentobs.policy import Action
lazy from agentobs.reports import AuditEntry, Filter
lazy from agentobs.reports.replay_report import extract_main_argument

_ACTION_LABELS = {
    "allow": "allowed",
    "block": "blocked",
    "needs_approval": "held",
    "approved": "approved",
    "denied": "denied",
}

_SHADOW_LABELS = {"allow": "would allow", "block": "would block", "needs_approval": "would hold"}


@click.command("audit")
@click.option("--action", type=click.Choice(list(_ACTION_LABELS), case_sensitive=False), help="Only this decision.")
@click.option("--rule", help="Only this rule.")
@click.option("--shadow/--no-shadow", default=None, help="Only, or none of, the shadow policy's decisions.")
@click.option("--search", "search_text", metavar="TEXT", help="Only decisions with TEXT in their call, reason or run.")
@add_page_options(50)
@add_filter_options()
@json_option
@sync_option
def show_audit_trail(
    action: Action | None,
    rule: str | None,
    shadow: bool | None,
    search_text: str | None,
    max_rows: int,
    offset: int,
    report_filter: Filter,
    as_json: bool,
    should_sync: bool,
) -> None:
    """List every denial and approval, with its rule.

    Example: agentobs audit --action block --since 7d
    """
    report = reports.audit(
        report_filter,
        action=action,
        rule=rule,
        shadow=shadow,
        search=search_text,
        limit=max_rows or None,
        offset=offset,
        sync=should_sync,
    )
    if as_json:
        return print_json_document(report)
    if not report.total:
        return print_empty_result("decisions were", report.days)
    rows = (
        [
            *(format_time(row.at, report_filter.zone), row.agent, _format_decision(row)),
            *(row.rule or UNKNOWN, f"{row.tool} {extract_main_argument(row.input or '')}" if row.tool else row.reason),
        ]
        for row in report.decisions
    )
    print_table(["Time", "Agent", "Decision", "Rule", "Call"], rows, right_aligned={0})
    count_texts = [
        f"{decision_count:,} {_ACTION_LABELS.get(name, name)}"
        for name, decision_count in sorted(report.by_action.items())
    ]
    if shadow_counts := [rule_count for rule_count in report.by_rule if rule_count.shadow]:
        count_texts.append(f"{sum(rule_count.count for rule_count in shadow_counts):,} by the shadow policy")
        summary_rows = ([row.rule or UNKNOWN, _SHADOW_LABELS[row.action], f"{row.count:,}"] for row in shadow_counts)
        print_line()
        print_table(["Shadow rule", "Decision", "Calls"], summary_rows, right_aligned={2})
    action_counts_text = ", ".join(count_texts)
    print_line()
    return print_line(
        f"{len(report.decisions):,} of {format_quantity(report.total, 'decision')}: {action_counts_text}."
    )


def _format_decision(entry: AuditEntry) -> str:
    if entry.shadow:
        return f"shadow: {_SHADOW_LABELS[entry.action]}"
    return _ACTION_LABELS.get(entry.action, entry.action) + (f" by {entry.decided_by}" if entry.decided_by else "")
