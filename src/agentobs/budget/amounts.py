"""Parsing of a limit as a person types it."""

import re
from decimal import Decimal

from agentobs.errors import ConfigError

_AMOUNT_PATTERN = re.compile(r"\$?(\d{1,3}(?:,\d{3})+|\d*)(\.\d+)?\s*([km]?)", re.IGNORECASE)
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6}


def parse_amount(text: str) -> Decimal:
    """Return the dollar or token amount in `text`, such as `$2.50` or `200k`, or raise `ConfigError`."""
    match = _AMOUNT_PATTERN.fullmatch(text.strip())
    if not (match and (match[1] or match[2])):
        raise ConfigError(f"{text!r} is not an amount", fix="Write it like 5, 2.50, 200000 or 200k.")
    return Decimal(match[1].replace(",", "") + (match[2] or "")) * _MULTIPLIERS[match[3].lower()]
