"""Selection of the model id that prices a response: only the response names the model, only the request its seller."""

import functools
import re

from agentobs.pricing import model_ids, spellings
from agentobs.pricing.model_ids import LOCAL_PROVIDER, MAX_MODEL_ID_LENGTH
from agentobs.pricing.price_table import PriceTable


@functools.lru_cache(maxsize=256)
def resolve_billed_model(prices: PriceTable, requested_model: str, reported_model: str) -> str:
    """Return the id in `prices` of `reported_model`, as sold by the provider that `requested_model` was sent to."""
    if not 0 < len(reported_model) <= MAX_MODEL_ID_LENGTH:
        return requested_model
    requested_rates, reported_rates = prices.rates(requested_model, 0), prices.rates(reported_model, 0)
    resold_model = find_resold_model(prices, requested_model, reported_model)
    if requested_rates is None:
        return resold_model or reported_model
    is_free_variant = spellings.is_free_variant(requested_model) and f"{reported_model}:free" in requested_model
    if requested_rates.provider == LOCAL_PROVIDER or is_free_variant:
        return requested_model
    candidate_rates = prices.rates(resold_model, 0) if resold_model else reported_rates
    is_same_entry = candidate_rates is not None and candidate_rates.model == requested_rates.model
    if not prices.is_listed(requested_model) and prices.is_user_priced(requested_model):
        # The user's price for a deployment applies to whichever model is behind it.
        return reported_model if prices.is_user_priced(reported_model) else requested_model
    if is_same_entry:  # keep the reseller, the region and a tier that only the requested id names
        return reported_model if reported_rates == requested_rates else requested_model
    if resold_model:
        return resold_model
    if reported_rates:
        is_same_seller = reported_rates.provider == requested_rates.provider
        is_other_model = is_same_seller or not _extract_words(reported_model) <= _extract_words(requested_rates.model)
    else:  # an unlisted id is the seller's internal name, unless it names another vendor
        reported_vendor = model_ids.guess_vendor(reported_model)
        names_vendor = bool(reported_vendor or re.fullmatch(r"[\w-]+/[^/]+", reported_model))
        is_other_model = names_vendor and reported_vendor != model_ids.guess_vendor(requested_rates.model)
    return reported_model if is_other_model else requested_model


def find_resold_model(prices: PriceTable, requested_model: str, reported_model: str) -> str | None:
    """Return the id of `reported_model` at the seller of `requested_model`, if it has a different entry there."""
    requested_rates, reported_rates = prices.rates(requested_model, 0), prices.rates(reported_model, 0)
    seller = requested_rates.provider if requested_rates else prices.name(requested_model).provider
    if not (seller and reported_model) or seller == LOCAL_PROVIDER:
        return None
    candidate = f"{seller}/{reported_model}"
    if seller == "aws" and "claude" in reported_model and not reported_model.startswith("arn:"):
        region_prefix = "global." if "global." in requested_model else ""
        candidate = f"{region_prefix}anthropic.{reported_model.rpartition('anthropic.')[2]}"
    elif reported_rates and reported_rates.provider == seller:
        return None
    rates = prices.rates(candidate, 0)
    return candidate if rates and rates.provider == seller else None


def _extract_words(model: str) -> set[str]:
    """Return the words and version numbers in the id `model`, without its provider prefix and snapshot date."""
    name = re.sub(r"[-@]20\d\d-?\d\d-?\d\d", "", model.lower().rpartition("/")[2])
    return set(re.findall("[a-z]+|[0-9]+", name))
