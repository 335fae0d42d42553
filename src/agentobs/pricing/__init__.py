"""Model prices and request costs.

Amounts are exact. An unknown price is `None`, never zero or an estimate.
"""

lazy from agentobs.pricing.download import DEFAULT_URL, Updated, update
lazy from agentobs.pricing.override_editor import set_alias, set_price
lazy from agentobs.pricing.overrides import edited_klars_prices, pricing_path
lazy from agentobs.pricing.price_table import Listing, PriceTable, builtin_table, price, table
lazy from agentobs.pricing.rates import Cost, Rates, to_picodollars, to_usd
lazy from agentobs.pricing.tiers import TIERS, Tier

__all__ = [
    "DEFAULT_URL",
    "TIERS",
    "Cost",
    "Listing",
    "PriceTable",
    "Rates",
    "Tier",
    "Updated",
    "builtin_table",
    "edited_klars_prices",
    "price",
    "pricing_path",
    "set_alias",
    "set_price",
    "table",
    "to_picodollars",
    "to_usd",
    "update",
]
