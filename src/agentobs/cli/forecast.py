"""The `agentobs forecast` command."""

import contextlib
import json
import time
from collections.abc import Sequence

import click

from agentobs.cli.budget import MAX_GROUPS_SHOWN, NO_BUDGETS_MESSAGE, format_group_name, print_subscription_advice
from agentobs.cli.options import json_option, sync_option
from agentobs.cli.output import format_bar, print_json, print_line
lazy from agentobs import forecasting
lazy from agentobs.forecasting import Forecast
lazy from agentobs.reports.documents import build_forecasts_document

_REFRESH_INTERVAL_SECONDS = 5


@click.command("forecast")
@click.option(
    "--watch", "should_watch", is_flag=True, help="Refresh until Ctrl-C. With --json, print one line each time."
)
@json_option
@sync_option
def show_forecasts(should_watch: bool, as_json: bool, should_sync: bool) -> None:
    """Predict when each budget will be exhausted, at the spend rate of the last hour's activity."""
    with contextlib.suppress(*[KeyboardInterrupt] * should_watch):
        while True:
            forecasts = forecasting.forecast(sync=should_sync)
            if as_json:
                _print_forecasts_json(forecasts, is_single_line=should_watch)
            else:
                if should_watch:
                    click.clear()
                _print_forecasts(forecasts)
            if not should_watch:
                return
            time.sleep(_REFRESH_INTERVAL_SECONDS)


def _print_forecasts_json(forecasts: Sequence[Forecast], is_single_line: bool) -> None:
    document = build_forecasts_document(forecasts)
    if is_single_line:
        click.echo(json.dumps(document))
    else:
        print_json(document)


def _print_forecasts(forecasts: Sequence[Forecast]) -> None:
    if not forecasts:
        print_line(NO_BUDGETS_MESSAGE)
    for budget in dict.fromkeys(forecast.status.budget for forecast in forecasts):
        budget_forecasts = [forecast for forecast in forecasts if forecast.status.budget == budget]
        budget_forecasts.sort(
            key=lambda forecast: (
                not forecast.will_exceed,
                forecast.minutes_to_limit or 0,
                -forecast.status.fraction,
            )
        )
        for forecast in budget_forecasts[:MAX_GROUPS_SHOWN]:
            status = forecast.status
            name = " ".join(
                filter(None, [budget.period, format_group_name(status), budget.scope and f"({budget.scope})"])
            )
            amount_text = f"{status.format_spent()} of {budget.amount(status.limit)}"
            usage_bar = format_bar(status.fraction, 1, 10, fill_character="·")
            print_line(f"{name}  {amount_text}  {usage_bar} {status.fraction:.0%}", "bold")
            print_line(f"  {forecast}", "yellow" if forecast.will_exceed else "")
            if status.unpriced_models:
                print_line(f"  {status.describe_estimate()}", "dim")
        if hidden_count := len(budget_forecasts[MAX_GROUPS_SHOWN:]):
            print_line(f"{budget.period}: {hidden_count:,} more, further from the limit; --json lists them.", "dim")
    print_subscription_advice(forecast.status for forecast in forecasts)
