"""Rates, costs and currency arithmetic.

All arithmetic uses integer picodollars (10^-12 USD), so the decimal context cannot round a cost.
"""

import functools
from collections.abc import Sequence
from decimal import Decimal
from operator import mul

import attrs

from agentobs.usage import BASE_FIELDS_BY_MEDIA_FIELD, DETAIL_FIELDS, NO_DETAIL_COUNTS, Usage, itemize_counts

# The number of tokens or searches that a quoted price covers, by token class in the order of `Usage.counts`.
QUOTE_QUANTITIES = {
    "input": 10**6,
    "output": 10**6,
    "cache_read": 10**6,
    "cache_write": 10**6,
    "cache_write_1h": 10**6,
    "web_searches": 10**3,
}
ALL_QUOTE_QUANTITIES = QUOTE_QUANTITIES | dict.fromkeys(BASE_FIELDS_BY_MEDIA_FIELD, 10**6) | {"file_searches": 10**3}
MAX_RATE = 10**6
PICODOLLARS_PER_USD = 10**12

type UnitPrices = dict[str, int]  # picodollars per token or search, by class; a class with no rate is absent


def to_usd(picodollars: int) -> Decimal:
    """Convert `picodollars` to exact USD, without trailing zeros.

    `Decimal` prints amounts below one millionth with an exponent unless they are formatted with `:f`.
    """
    whole_usd, fractional_picodollars = divmod(abs(picodollars), PICODOLLARS_PER_USD)
    return Decimal(f"{'-' if picodollars < 0 else ''}{whole_usd}.{fractional_picodollars:012}".rstrip("0"))


def to_picodollars(usd: Decimal | float | str) -> int:
    """Convert `usd` to the nearest integer number of picodollars.

    A `float` is interpreted as the decimal number that it prints as.
    """
    return scale_amount(PICODOLLARS_PER_USD, *Decimal(str(usd)).as_integer_ratio())


def scale_amount(amount: int, numerator: int, denominator: int) -> int:
    """Return `amount * numerator / denominator`, rounded to the nearest integer."""
    return (2 * amount * numerator + denominator) // (2 * denominator)


def to_unit_price(token_class: str, quoted_usd: Decimal) -> int:
    """Convert `quoted_usd`, a rate of `token_class` as price lists quote it, to picodollars per token or search."""
    return scale_amount(PICODOLLARS_PER_USD // ALL_QUOTE_QUANTITIES[token_class], *quoted_usd.as_integer_ratio())


def get_class_price(unit_prices: UnitPrices, token_class: str) -> int | None:
    """Return the price of `token_class` in `unit_prices`. Audio, images and video default to the price of text."""
    return unit_prices.get(token_class, unit_prices.get(BASE_FIELDS_BY_MEDIA_FIELD.get(token_class, "")))


def scale_token_prices(unit_prices: UnitPrices, numerator: int, denominator: int) -> UnitPrices:
    """Return `unit_prices` with the token prices, but not the search fees, multiplied by `numerator / denominator`."""
    return {
        token_class: unit_price
        if token_class.endswith("_searches")
        else scale_amount(unit_price, numerator, denominator)
        for token_class, unit_price in unit_prices.items()
    }


@attrs.frozen
class Cost:
    """The exact cost of one request in USD, and its components.

    `cache_write` includes both cache lifetimes. `input`, `output` and `cache_read` include audio, images and video.
    """

    usd: Decimal
    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal
    web_searches: Decimal
    model: str
    provider: str
    file_searches: Decimal = Decimal(0)


class _QuotedRate:
    """A descriptor that returns the rate of one token class in USD, as price lists quote it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.token_class, self.quote_quantity = name, ALL_QUOTE_QUANTITIES[name]

    def __get__(self, rates: Rates, owner: type) -> Decimal | None:
        unit_price = get_class_price(rates.unit_prices, self.token_class) if rates else None
        return None if unit_price is None else to_usd(unit_price * self.quote_quantity)


@attrs.frozen(repr=False)
class Rates:
    """The rates of one model for a given time, tier and prompt size.

    The attributes that share a name with a `Usage` field are in USD per million tokens or per thousand searches, and
    are `None` if the rate is unknown.
    """

    model: str
    provider: str
    units: tuple[int | None, ...]  # picodollars per token or search, in the order of `Usage.counts`
    detail_units: tuple[int | None, ...] = (None,) * len(DETAIL_FIELDS)  # in the order of `Usage.detail_counts`

    input = _QuotedRate()
    output = _QuotedRate()
    cache_read = _QuotedRate()
    cache_write = _QuotedRate()
    cache_write_1h = _QuotedRate()
    web_searches = _QuotedRate()
    input_audio = _QuotedRate()
    input_image = _QuotedRate()
    input_video = _QuotedRate()
    output_audio = _QuotedRate()
    output_image = _QuotedRate()
    output_video = _QuotedRate()
    cache_read_audio = _QuotedRate()
    cache_read_image = _QuotedRate()
    file_searches = _QuotedRate()

    @classmethod
    def of(cls, model: str, provider: str, units: UnitPrices) -> Rates:
        """Build the rates of `model` at `provider` from `units`, the picodollar prices by token class."""
        return cls(model, provider, tuple(map(units.get, QUOTE_QUANTITIES)), tuple(map(units.get, DETAIL_FIELDS)))

    @functools.cached_property
    def unit_prices(self) -> UnitPrices:
        """The picodollar price of each token class that has its own rate."""
        class_prices = zip(ALL_QUOTE_QUANTITIES, self.units + self.detail_units, strict=True)
        return {token_class: unit_price for token_class, unit_price in class_prices if unit_price is not None}

    @property
    def quoted(self) -> dict[str, Decimal | None]:
        """The quoted rate of each class in `Usage.counts`, in USD."""
        return {token_class: getattr(self, token_class) for token_class in QUOTE_QUANTITIES}

    @property
    def quoted_details(self) -> dict[str, Decimal]:
        """The quoted rate of each class in `Usage.detail_counts` that has its own nonzero rate, in USD."""
        return {
            name: getattr(self, name)
            for name, unit_price in zip(DETAIL_FIELDS, self.detail_units, strict=True)
            if unit_price
        }

    @property
    def is_free(self) -> bool:
        """Whether every request costs nothing."""
        return not any(self.units) and not any(self.detail_units) and None not in self.units

    def get_max_input_class(self) -> str:
        """Return the name of the `Usage` field with the highest rate for uncached input."""
        return self._get_max_class("input")

    def get_max_output_class(self) -> str:
        """Return the name of the `Usage` field with the highest rate for output."""
        return self._get_max_class("output")

    def picodollars(self, counts: Sequence[int]) -> int | None:
        """Return the cost of `counts` in picodollars, or `None` if a used class has no rate.

        `counts` is `Usage.counts`, followed by `Usage.detail_counts` if there are media tokens or file searches.
        """
        if len(counts) == len(self.units) and None not in self.units:
            total_picodollars: int = sum(map(mul, self.units, counts))  # noqa: B912 - a keyword argument slows this hot path
            return total_picodollars
        costs_by_class = self.compute_class_costs(counts)
        return None if None in costs_by_class.values() else sum(filter(None, costs_by_class.values()))

    def cost(self, usage: Usage) -> Cost | None:
        """Return the cost of `usage` by token class, or `None` if a used class has no rate."""
        detail_counts = usage.detail_counts
        counts = usage.counts if detail_counts == NO_DETAIL_COUNTS else usage.counts + detail_counts
        costs_by_field = dict.fromkeys(
            ("input", "output", "cache_read", "cache_write", "web_searches", "file_searches"), 0
        )
        for token_class, class_cost in self.compute_class_costs(counts).items():
            if class_cost is None:
                return None
            costs_by_field[BASE_FIELDS_BY_MEDIA_FIELD.get(token_class, token_class).removesuffix("_1h")] += class_cost
        usd_by_field = {name: to_usd(cost_picousd) for name, cost_picousd in costs_by_field.items()}
        return Cost(to_usd(sum(costs_by_field.values())), model=self.model, provider=self.provider, **usd_by_field)

    def compute_class_costs(self, counts: Sequence[int]) -> dict[str, int | None]:
        """Return the picodollar cost of each `Usage` field that `counts` uses, or `None` where it has no rate."""
        unit_prices = self.unit_prices
        return {
            token_class: None
            if (unit_price := get_class_price(unit_prices, token_class)) is None
            else unit_price * count
            for token_class, count in itemize_counts(counts).items()
            if count
        }

    def _get_max_class(self, text_class: str) -> str:
        unit_prices = self.unit_prices
        media_classes = (name for name, base_name in BASE_FIELDS_BY_MEDIA_FIELD.items() if base_name == text_class)
        return max(text_class, *media_classes, key=lambda token_class: unit_prices.get(token_class, 0))

    def __repr__(self) -> str:
        rates = " ".join(f"{token_class}={rate}" for token_class, rate in (self.quoted | self.quoted_details).items())
        return f"<Rates {self.provider} {self.model}: {rates}>"
