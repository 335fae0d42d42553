"""The `agentobs budget` command group."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import click

from agentobs._util.formatting import format_count, format_usd
from agentobs.cli.options import json_option, sync_option
from agentobs.cli.output import format_bar, print_json, print_line, print_table
from agentobs.cli.usage import print_subscriptions
from agentobs.errors import ConfigError
lazy from agentobs import adapters
lazy from agentobs.budget import Budget, BudgetStatus, check, remove, save, tenants
lazy from agentobs.budget.amounts import parse_amount
lazy from agentobs.hooks.inspection import find_enforcement_gaps
lazy from agentobs.reports.documents import build_budgets_document
lazy from agentobs.reports.filters import parse_label_options

MAX_GROUPS_SHOWN = 10
NO_BUDGETS_MESSAGE = "No budget is set. Try: agentobs budget set --daily 5 --block"


class AmountType(click.ParamType[Decimal]):
    """Click parameter type for a dollar or token amount, such as `$2.50` or `200k`."""

    name = "amount"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Decimal:
        try:
            return parse_amount(str(value))
        except ConfigError as error:
            self.fail(str(error), param, ctx)


@click.group("budget", invoke_without_command=True)
@json_option
@sync_option
@click.pass_context
def manage_budgets(ctx: click.Context, as_json: bool, should_sync: bool) -> None:
    """Show, set and remove limits on dollars or tokens."""
    if ctx.invoked_subcommand is None:
        _check_and_print_budgets(as_json, should_sync)


@manage_budgets.command("check")
@json_option
@sync_option
@click.option("--blocking", "is_blocking_only", is_flag=True, help="Exit with 3 only for budgets that block.")
@click.pass_context
def check_budgets(ctx: click.Context, as_json: bool, should_sync: bool, is_blocking_only: bool) -> None:
    """Show the budgets, and exit with 3 if any is exhausted (1 and 2 mean an error)."""
    group_options = (ctx.parent or ctx).params  # as in `budget --json check`
    statuses = _check_and_print_budgets(
        as_json or group_options["as_json"], should_sync and group_options["should_sync"]
    )
    if any(status.exceeded and (status.budget.action == "block" or not is_blocking_only) for status in statuses):
        ctx.exit(3)


@manage_budgets.command("set")
@click.option("--daily", type=AmountType(), help="From local midnight.")
@click.option("--weekly", type=AmountType(), help="From Monday.")
@click.option("--monthly", type=AmountType(), help="From the 1st.")
@click.option("--block5h", type=AmountType(), help="In Claude's 5-hour window, or that of --agent.")
@click.option("--session", type=AmountType(), help="In each session.")
@click.option("--run", type=AmountType(), help="In each run of a Python guard.")
@click.option(
    "--tokens", "is_token_limit", is_flag=True, help="The amount is tokens (all but cache reads), not dollars."
)
@click.option("--block", "should_block", is_flag=True, help="Deny calls at the limit. Without it, only warn.")
@click.option(
    "--scope", "--project", "project", type=click.Path(exists=True, file_okay=False), help="Only this directory."
)
@click.option("--agent", help="Only this agent or guard.")
@click.option("--model", help="Only this model; * is a wildcard.")
@click.option("--label", "labels", multiple=True, metavar="NAME=VALUE", help="Only runs with this label.")
@click.option("--per", metavar="LABEL", help="A separate limit for each value of this label.")
@click.option(
    "--for", "tenant", metavar="NAME=VALUE", help="Replace the per-label default for one tenant. Implies --block."
)
@click.option(
    "--warn-at",
    "warning_percent",
    type=click.FloatRange(1, 100),
    default=80,
    show_default=True,
    help="Early warning, in %.",
)
@click.option("--timezone", metavar="ZONE", help="Time zone of the periods. [default: local]")
def set_budget(
    is_token_limit: bool,
    should_block: bool,
    labels: tuple[str, ...],
    tenant: str | None,
    warning_percent: float,
    **options: Any,
) -> None:
    """Set a budget, replacing any with the same period, unit and scope."""
    limits_by_period = {name: options.pop(name) for name in ("daily", "weekly", "monthly", "block5h", "session", "run")}
    if not (limits_by_period := {period: amount for period, amount in limits_by_period.items() if amount is not None}):
        raise click.UsageError("Give a limit, such as --daily 5.")
    if is_token_limit and any(amount % 1 for amount in limits_by_period.values()):
        raise click.UsageError("With --tokens, each limit must be a whole number.")
    if not all("=" in label for label in labels):
        raise click.UsageError("Write --label as NAME=VALUE.")
    options |= {"labels": dict(label.split("=", 1) for label in labels), "warn_at": warning_percent / 100}
    should_block = should_block or tenant is not None
    options["action"] = "block" if should_block else "warn"
    new_budgets = [
        Budget(
            **options,
            period=period,  # type: ignore[arg-type]
            usd=None if is_token_limit else amount,
            tokens=int(amount) if is_token_limit else None,
        )
        for period, amount in limits_by_period.items()
    ]
    saved_budgets = [
        save(budget) if tenant is None else tenants.set_override(budget, parse_label_options([tenant]))
        for budget in new_budgets
    ]
    gaps_by_budget = find_enforcement_gaps(saved_budgets)
    for saved_budget in saved_budgets:
        scope_text = f" ({saved_budget.scope})" if saved_budget.scope else ""
        action_text = gaps_by_budget.get(saved_budget) or (
            "Calls are refused at the limit." if should_block else "It only warns; add --block to refuse calls."
        )
        limit_text = saved_budget.amount(saved_budget.limit)
        print_line(f"Set {saved_budget.period} budget {saved_budget.id}: {limit_text}{scope_text}. {action_text}")
        if saved_budget.unit == "usd":
            _suggest_token_budgets({saved_budget.agent})


@manage_budgets.command("remove")
@click.argument("selector", metavar="ID|PERIOD")
def remove_budget(selector: str) -> None:
    """Remove a budget, by its id, a prefix of its id, or its period."""
    removed_budget = remove(selector)
    print_line(
        f"Removed {removed_budget.period} budget {removed_budget.id} ({removed_budget.amount(removed_budget.limit)})."
    )


tenant_argument = click.argument("labels", metavar="NAME=VALUE...", nargs=-1, required=True)
tenant_agent_option = click.option("--agent", help="Only this guard.")


@manage_budgets.command("reset")
@tenant_argument
@tenant_agent_option
def reset_tenant(labels: tuple[str, ...], agent: str | None) -> None:
    """Return a tenant to the default budgets, undoing `set --for`."""
    if not (removed_overrides := tenants.remove_overrides(parse_label_options(labels), agent=agent)):
        raise click.ClickException("That tenant has no budget of its own. `agentobs budget` lists them.")
    for override in removed_overrides:
        print_line(f"Removed {override.period} budget of {override.amount(override.limit)} ({override.scope}).")


@manage_budgets.command("suspend")
@tenant_argument
@tenant_agent_option
def suspend_tenant(labels: tuple[str, ...], agent: str | None) -> None:
    """Refuse a tenant's model calls and tool calls, in every process."""
    tenants.suspend(parse_label_options(labels), agent=agent)
    print_line("Suspended. Calls with these labels are refused within a second.")


@manage_budgets.command("unsuspend")
@tenant_argument
@tenant_agent_option
def unsuspend_tenant(labels: tuple[str, ...], agent: str | None) -> None:
    """End a tenant's suspension."""
    if not tenants.unsuspend(parse_label_options(labels), agent=agent):
        raise click.ClickException("That tenant is not suspended. `agentobs budget` lists those that are.")
    print_line("The suspension has ended.")


def _check_and_print_budgets(as_json: bool, should_sync: bool) -> list[BudgetStatus]:
    statuses, suspensions = check(sync=should_sync), tenants.list_suspensions()
    if as_json:
        suspended_tenants = [{"labels": dict(tenant.labels), "agent": tenant.agent} for tenant in suspensions]
        print_json(build_budgets_document(statuses) | {"suspended": suspended_tenants})
        return statuses
    if statuses:
        print_budget_table(statuses)
        print_subscription_advice(statuses)
    else:
        print_line(NO_BUDGETS_MESSAGE)
    for suspension in suspensions:
        print_line(f"Suspended: {suspension.scope}.")
    return statuses


def print_budget_table(statuses: Sequence[BudgetStatus]) -> None:
    rows: list[list[str]] = []
    notes = []
    gaps_by_budget = find_enforcement_gaps(status.budget for status in statuses)
    for budget in dict.fromkeys(status.budget for status in statuses):
        budget_statuses = sorted(
            (status for status in statuses if status.budget == budget), key=lambda status: -status.fraction
        )
        rows += (_format_budget_row(status, budget in gaps_by_budget) for status in budget_statuses[:MAX_GROUPS_SHOWN])
        if budget.scope:
            notes.append(f"{budget.id}: {budget.scope}.")
        if hidden_count := len(budget_statuses[MAX_GROUPS_SHOWN:]):
            notes.append(f"{budget.id}: {hidden_count:,} more, further from the limit; --json lists them.")
        if unpriced_models := sorted({model for status in budget_statuses for model in status.unpriced_models}):
            estimate_text = f"an estimate of {budget.amount(sum(status.estimated for status in budget_statuses))}"
            notes.append(f"{budget.id}: counts {', '.join(unpriced_models)}, which has no price, at {estimate_text}.")
        if budget_statuses[0].reported_percent is not None:
            notes.append(
                f"{budget.id}: the vendor reports {budget_statuses[0].reported_percent:.0f}% of its own limit used."
            )
        elif budget_statuses[0].window_estimated:
            notes.append(f"{budget.id}: the window is estimated; the status line supplies the vendor's.")
    headings = ["Id", "Budget", "Spent", "Limit", "Left", "Used", "Level", "Action", "Resets"]
    print_table(headings, rows, right_aligned={2, 3, 4, 5}, optional_headings=["Level"])
    for note in notes:
        print_line(note, "dim")
    for budget, gap_text in gaps_by_budget.items():
        print_line(f"{budget.id}: {gap_text}", "yellow")


def format_group_name(status: BudgetStatus) -> str:
    """Return the label value of `status`, or a prefix of its session id that `agentobs session` is likely to accept."""
    group = status.group or ""
    return group.partition(":")[2][:15] if status.budget.period in ("session", "run") else group


def _format_budget_row(status: BudgetStatus, has_enforcement_gap: bool) -> list[str]:
    budget = status.budget
    amount_cells = [
        format_usd(Decimal(amount)) if budget.unit == "usd" else f"{format_count(int(amount))} tok"
        for amount in (status.spent, status.limit, status.remaining)
    ]
    amount_cells[0] = "~" * bool(status.estimated) + amount_cells[0]
    action_text = (
        budget.action.upper() + ("ED" if budget.action == "block" else "") if status.exceeded else budget.action
    )
    action_text += " (no hook)" * has_enforcement_gap
    reset_time = (
        status.resets_at
        and f"{status.resets_at.astimezone():{'%b %d' if budget.period in ('weekly', 'monthly') else '%H:%M'}}"
    )
    name = f"{budget.period} {format_group_name(status)}".strip()
    usage_bar = format_bar(status.fraction, 1, 10, fill_character="·")
    return [budget.id, name, *amount_cells, f"{status.fraction:.0%}", usage_bar, action_text, reset_time or ""]


def print_subscription_advice(statuses: Iterable[BudgetStatus]) -> None:
    _suggest_token_budgets({status.budget.agent for status in statuses if status.budget.unit == "usd"})


def _suggest_token_budgets(agent_scopes: set[str | None]) -> None:
    """Suggest a token budget for each agent in `agent_scopes` that has a subscription. `None` means every agent."""
    detected_agents = (adapter.id for adapter in adapters.found()) if agent_scopes else ()
    plans_by_agent = adapters.subscriptions(agent for agent in detected_agents if agent_scopes & {None, agent})
    print_subscriptions(plans_by_agent)
    for agent in plans_by_agent:
        print_line("A token budget suits it better:", "dim")
        print_line(f"  agentobs budget set --weekly 20M --tokens --agent {agent}", "dim")
