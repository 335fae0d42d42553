"""The `agentobs pricing` command group."""

from decimal import Decimal

import click

from agentobs import pricing
from agentobs._util.dates import parse_datetime
from agentobs._util.formatting import UNKNOWN
from agentobs.cli import output
from agentobs.cli.options import json_option
from agentobs.usage import BASE_FIELDS_BY_MEDIA_FIELD, DETAIL_FIELDS

TABLE_HEADINGS = ("Model", "Input", "Output", "Cache rd", "Cache wr", "1h wr", "Searches", "Source", "Note")


@click.group("pricing")
def manage_prices() -> None:
    """List, set and update model prices."""


@manage_prices.command("list")
@click.argument("pattern", default="")
@json_option
def list_prices(pattern: str, as_json: bool) -> None:
    """Show today's standard rates for the models whose id contains PATTERN (* and ? are wildcards)."""
    price_table = pricing.table()
    rows = price_table.listing(pattern)
    if as_json:
        output.print_json([_serialize_listing(row) for row in rows])
    elif rows:
        _print_price_table(rows)
        output.print_line(f"Price table of {price_table.as_of:%Y-%m-%d}.", "dim")
    else:
        output.print_line(f'No priced model matches "{pattern}". Give it a price with `agentobs pricing set`.')


@manage_prices.command("set")
@click.argument("model")
@click.option("--input", metavar="USD", required=True, help="Per million uncached input tokens.")
@click.option("--output", metavar="USD", required=True, help="Per million output tokens.")
@click.option("--cache-read", metavar="USD", help="Per million tokens read from the cache.")
@click.option("--cache-write", metavar="USD", help="Per million tokens written to the cache.")
@click.option("--cache-write-1h", metavar="USD", help="Per million tokens written to the one-hour cache.")
@click.option("--web-searches", metavar="USD", help="Per thousand searches.")
@click.option(
    "--rate",
    "detail_rates",
    type=(click.Choice(DETAIL_FIELDS), str),
    metavar="CLASS USD",
    multiple=True,
    help="Per million tokens of a media class such as output_image, or per thousand file_searches. Repeatable.",
)
@click.option("--fast", metavar="TIMES", help="The fast tier's multiplier.")
@click.option("--priority", metavar="TIMES", help="The priority tier's multiplier.")
@click.option("--flex", metavar="TIMES", help="The flex tier's multiplier.")
@click.option("--batch", metavar="TIMES", help="The batch tier's multiplier.")
@click.option("--ultrafast", metavar="TIMES", help="The ultrafast tier's multiplier.")
@click.option("--from", "start_date", metavar="DATE", help="The first day (UTC) of this price.")
def set_price(
    model: str, start_date: str | None, detail_rates: tuple[tuple[str, str], ...], **options: str | None
) -> None:
    """Set the price of MODEL in pricing.json. History is repriced immediately.

    \b
    Example:
      agentobs pricing set my-model --input 3 --output 15 --cache-read 0.3
    """
    rates = {name: text.strip().removeprefix("$") for name, text in options.items() if text is not None}
    multipliers: dict[str, str] = {tier: rates.pop(tier) for tier in pricing.TIERS if tier in rates}
    rates_by_class = {token_class: text.strip().removeprefix("$") for token_class, text in detail_rates}
    pricing.set_price(model, **rates, multipliers=multipliers, start=start_date, detail_rates=rates_by_class)
    _print_saved_price(model, start_date)


@manage_prices.command("alias")
@click.argument("name")
@click.argument("model")
def set_alias(name: str, model: str) -> None:
    """Price NAME, such as a gateway's or a deployment's id, as MODEL.

    \b
    Example:
      agentobs pricing alias my-gateway/sonnet claude-sonnet-4-6
    """
    pricing.set_alias(name, model)
    _print_saved_price(name)


@manage_prices.command("update")
@click.option("--url", default=pricing.DEFAULT_URL, show_default=True, metavar="URL|FILE", help="The data source.")
def update_prices(url: str) -> None:
    """Download genai-prices' current data. Your pricing.json is unchanged and takes precedence."""
    result = pricing.update(url)
    output.print_line(
        f"Saved the prices of {result.models:,} models from {result.providers} providers to {result.path}."
    )


def _print_saved_price(model: str, start_date: str | None = None) -> None:
    price_table = pricing.table()
    rows = price_table.listing(model, parse_datetime(start_date) if start_date else None)
    output.print_line(f"Saved to {pricing.pricing_path()}.")
    _print_price_table([row for row in rows if price_table.name(row.name) == price_table.name(model)])


def _print_price_table(rows: list[pricing.Listing]) -> None:
    output.print_table(
        TABLE_HEADINGS,
        map(_format_price_row, rows),
        right_aligned=range(1, 7),
        optional_headings=("Searches", "1h wr", "Note", "Source"),
    )
    output.print_line("USD per million tokens, and per thousand searches.", "dim")


def _format_price_row(row: pricing.Listing) -> list[str]:
    rates = row.rates.quoted.values() if row.rates else [None] * 6
    notes = [f"alias of {row.alias_of}"] if row.alias_of else []
    notes += [f"changes past {token_threshold:,} tokens" for token_threshold in row.thresholds[:1]]
    notes += [f"{name.replace('_', ' ')} {_format_rate(usd)}" for name, usd in _get_distinct_rates(row).items()]
    return [row.name, *map(_format_rate, rates), row.source, "; ".join(notes)]


def _get_distinct_rates(row: pricing.Listing) -> dict[str, Decimal]:
    """Return the audio, image and video rates of `row` that differ from its text rates."""
    return {
        name: usd
        for name, usd in (row.rates.quoted_details if row.rates else {}).items()
        if name in BASE_FIELDS_BY_MEDIA_FIELD and usd != getattr(row.rates, BASE_FIELDS_BY_MEDIA_FIELD[name])
    }


def _format_rate(usd: Decimal | None) -> str:
    if usd is None:
        return UNKNOWN
    return f"{usd:.2f}" if usd == round(usd, 2) else f"{usd:f}"


def _serialize_listing(row: pricing.Listing) -> dict[str, object]:
    return {
        "name": row.name,
        "model": row.rates and row.rates.model,
        "provider": row.rates and row.rates.provider,
        "rates": row.rates and row.rates.quoted | row.rates.quoted_details,
        "thresholds": row.thresholds,
        "source": row.source,
        "alias_of": row.alias_of,
    }
