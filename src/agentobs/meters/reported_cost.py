"""The cost that a gateway or provider states in a response."""

from decimal import Decimal

from agentobs.meters.fields import get_amount, get_field

_XAI_TICK_EXPONENT = -10


def read_billed_cost(usage: object) -> Decimal | None:
    """Return the amount in USD that the `usage` object says was billed, or `None` if it states none."""
    cost_usd = get_amount(usage, "cost")
    if cost_usd is not None and (is_byok := get_field(usage, "is_byok")) is not None:  # OpenRouter
        if not is_byok:
            return cost_usd
        # With the user's own key, `cost` is only OpenRouter's fee, and the provider bills the rest.
        upstream_usd = get_amount(usage, "cost_details", "upstream_inference_cost")
        return cost_usd + upstream_usd if upstream_usd else None
    # Other servers report 0 for a model whose price they do not know.
    return (
        cost_usd
        or get_amount(usage, "cost", "total_cost")  # Perplexity
        or get_amount(usage, "cost_in_usd_ticks", exponent=_XAI_TICK_EXPONENT)
        or get_amount(usage, "estimated_cost")  # DeepInfra
        or None
    )
