"""The `agentobs notify` command group."""

import sys
from typing import Any

import click

from agentobs._util.formatting import format_quantity
from agentobs.cli.options import json_option
from agentobs.cli.output import print_json_document, print_line, print_table
lazy from agentobs import alerts

_NO_TARGETS_MESSAGE = "No alert target is set. Try: agentobs notify set WEBHOOK_URL"


@click.group("notify", invoke_without_command=True)
@click.pass_context
def manage_alert_targets(ctx: click.Context) -> None:
    """Send alerts to Slack, Discord, the desktop or a URL."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_alert_targets)


@manage_alert_targets.command("set")
@click.argument("url", required=False, metavar="URL|desktop")
@click.option(
    "--format",
    "message_format",
    type=click.Choice(["slack", "discord", "json", "desktop"], case_sensitive=False),
    help="[default: guessed from the host, else json]",
)
@click.option(
    "--events",
    "event_list",
    metavar="A,B",
    help="Any of budget_warning, budget_exceeded, call_blocked, approval_requested. [default: all]",
)
@click.option("--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="Send this header too.")
def set_alert_target(url: str | None, message_format: Any, event_list: Any, headers: tuple[str, ...]) -> None:
    """Add a target, or change one. With - the URL is read from standard input, and stays out of shell history."""
    if url is None and message_format != "desktop":
        raise click.UsageError("Give a webhook URL, or `desktop`.")
    if not all(":" in header for header in headers):
        raise click.UsageError("Write --header as 'NAME: VALUE'.")
    alert_target = alerts.add(
        "desktop" if url is None else sys.stdin.readline() if url == "-" else url,
        format=message_format,
        events=None if event_list is None else event_list.replace(",", " ").split(),
        headers={name.strip(): value.strip() for name, _, value in (header.partition(":") for header in headers)}
        or None,
    )
    event_names = ", ".join(alert_target.events or ["no event"])
    print_line(f"Set {alert_target.format} target {alert_target.id} ({alert_target.masked}) for {event_names}.")
    print_line("To test delivery: agentobs notify test", "dim")


@manage_alert_targets.command("list")
@json_option
def list_alert_targets(as_json: bool) -> None:
    """Show the targets, with their secrets masked, and the undelivered alerts."""
    alert_targets, deliveries = alerts.targets(), alerts.undelivered()
    if as_json:
        print_json_document(
            {"targets": [alert_target.as_json() for alert_target in alert_targets], "undelivered": deliveries}
        )
        return
    if not alert_targets:
        print_line(_NO_TARGETS_MESSAGE)
        return
    rows = []
    for alert_target in alert_targets:
        events_text = (
            "all" if set(alert_target.events or ()) == set(alerts.EVENTS) else ",".join(alert_target.events or ["none"])
        )
        rows.append(
            [
                alert_target.id,
                alert_target.format or "",
                alert_target.masked,
                events_text if alert_target.enabled else "disabled",
            ]
        )
    print_table(["Id", "Format", "Target", "Events"], rows)
    for alert_target in alert_targets:
        for is_abandoned, delivery_state in ((False, "waiting"), (True, "abandoned")):
            if target_deliveries := [
                delivery
                for delivery in deliveries
                if delivery.target == alert_target.id and (delivery.due is None) == is_abandoned
            ]:
                problem = next(
                    (f" ({delivery.problem})" for delivery in reversed(target_deliveries) if delivery.problem), ""
                )
                print_line(
                    f"{alert_target.id}: {format_quantity(len(target_deliveries), 'alert')} {delivery_state}{problem}.",
                    "yellow",
                )


@manage_alert_targets.command("test")
@click.pass_context
def send_test_alert(ctx: click.Context) -> None:
    """Send a test alert, and exit with 1 unless every target accepts it."""
    if not (delivery_results := alerts.send_test()):
        raise click.ClickException("Every alert target is disabled." if alerts.targets() else _NO_TARGETS_MESSAGE)
    for delivery_result in delivery_results:
        result_text = "sent" if delivery_result.ok else f"failed: {delivery_result.problem}"
        print_line(
            f"{delivery_result.target.id}  {delivery_result.target.masked}  {result_text}",
            "" if delivery_result.ok else "red",
        )
    ctx.exit(0 if all(delivery_result.ok for delivery_result in delivery_results) else 1)


@manage_alert_targets.command("remove")
@click.argument("selector", metavar="ID|URL|FORMAT")
def remove_alert_target(selector: str) -> None:
    """Remove a target, by its id, URL, host or format."""
    alert_target = alerts.remove(selector)
    print_line(f"Removed {alert_target.format} target {alert_target.id} ({alert_target.masked}).")
