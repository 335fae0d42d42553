"""Editing of one model's entry in pricing.json, preserving the rest of the file."""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from agentobs._util.config import normalize_key, read_json, write_json
from agentobs._util.dates import parse_datetime, to_epoch_ms
from agentobs.errors import ConfigError
from agentobs.pricing.model_ids import MAX_MODEL_ID_LENGTH
from agentobs.pricing.overrides import (
    KLARS_KEYS,
    get_sections,
    is_klars_default,
    is_reserved_key,
    parse_entry,
    parse_overrides,
    pricing_path,
)
from agentobs.pricing.price_table import PriceTable, builtin_table

Number = Decimal | float | str

_FLAT_KEYS = {
    "cache_read": "cacheRead",
    "cache_write": "cacheWrite",
    "cache_write_1h": "cacheWrite1h",
    "web_searches": "webSearches",
}


def set_price(
    model: str,
    *,
    input: Number,
    output: Number,
    cache_read: Number | None = None,
    cache_write: Number | None = None,
    cache_write_1h: Number | None = None,
    web_searches: Number | None = None,
    multipliers: Mapping[str, Number] | None = None,
    start: date | str | None = None,
    detail_rates: Mapping[str, Number] | None = None,
) -> None:
    """Set the price of `model` in pricing.json.

    The model's other entries, and any keys that are not passed, are preserved.

    Args:
        model: The model id.
        input: USD per million uncached input tokens.
        output: USD per million output tokens.
        cache_read: USD per million tokens read from the cache.
        cache_write: USD per million tokens written to the cache.
        cache_write_1h: USD per million tokens written to the one-hour cache.
        web_searches: USD per thousand searches.
        multipliers: Price multipliers for other tiers, such as `{"fast": 2}`.
        start: The date from which the price applies. If `None`, the entry that currently applies is updated.
        detail_rates: Rates for the other fields of `Usage`, such as `{"output_image": 120, "file_searches": 2.5}`.

    Raises:
        ConfigError: The price or the file is invalid. Nothing is written.
    """
    rates: dict[str, Any] = {
        "input": input,
        "output": output,
        "cache_read": cache_read,
        "cache_write": cache_write,
        "cache_write_1h": cache_write_1h,
        "web_searches": web_searches,
        **(multipliers or {}),
        **(detail_rates or {}),
    }
    parse_entry(rates, None, "")
    changes: dict[str, Any] = {key: _to_json_number(number) for key, number in rates.items() if number is not None}
    if start is not None:
        changes["from"] = parse_datetime(str(start)).isoformat().removesuffix("T00:00:00+00:00")

    document, models, aliases = _load_document()
    key = _find_model_key(model, models)
    aliases.pop(_find_model_key(model, aliases), None)
    existing_entries = (
        [] if isinstance(models.get(key, ""), str) or _is_unedited_default(document, key, models[key]) else models[key]
    )
    entries = existing_entries if isinstance(existing_entries, list) else [existing_entries]
    if (entry := _find_entry_to_update(entries, parse_entry(changes, None, "").start_ms)) is None:
        entries.append(entry := {})
    existing_keys = {normalize_key(name).removesuffix("permtok"): name for name in entry}
    default_keys = _FLAT_KEYS if models is document else KLARS_KEYS
    entry |= {
        existing_keys.get(normalize_key(name), default_keys.get(name, name)): number for name, number in changes.items()
    }
    if _is_unedited_default(document, key, entry):
        entry["_comment"] = "Set on purpose"  # otherwise the entry would be ignored as a default
    models[key] = entries if len(entries) > 1 else entry
    _validate_document(document)
    write_json(pricing_path(), document)


def set_alias(alias: str, model: str) -> None:
    """Price `alias` as `model`, replacing any price that pricing.json has for `alias`.

    Raises:
        ConfigError: `model` has no price, or the file is invalid. Nothing is written.
    """
    document, models, aliases = _load_document()
    models.pop(_find_model_key(alias, models), None)
    aliases[_find_model_key(alias, aliases)] = model.strip()
    document[next((key for key in document if normalize_key(key) == "aliases"), "aliases")] = aliases
    if _validate_document(document).rates(alias, 0) is None:
        raise ConfigError(f'model "{model}" has no price', fix="Find its id with `agentobs pricing list`.")
    write_json(pricing_path(), document)


def _find_entry_to_update(entries: list[dict[str, Any]], start_ms: int | None) -> dict[str, Any] | None:
    entries_by_start = {parse_entry(entry, None, "").start_ms: entry for entry in entries}
    if start_ms is None:
        now_ms = to_epoch_ms(datetime.now(UTC))
        past_starts_ms = [time_ms for time_ms in entries_by_start if time_ms is not None and time_ms <= now_ms]
        start_ms = max(past_starts_ms, default=None)
    return entries_by_start.get(start_ms)


def _load_document() -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the validated contents of pricing.json, its models section and its aliases section."""
    document = read_json(pricing_path())
    document = {} if document is None else document
    _validate_document(document)
    return document, *get_sections(document, pricing_path())


def _validate_document(document: object) -> PriceTable:
    return builtin_table().with_overrides(parse_overrides(document, pricing_path()))


def _is_unedited_default(document: dict[str, Any], model: str, entry: object) -> bool:
    return "updated" in document and is_klars_default(model, entry)


def _find_model_key(model: str, section: dict[str, Any]) -> str:
    """Return the key in `section` that denotes `model`, or `model` itself if there is none."""
    model = model.strip()
    if not 0 < len(model) <= MAX_MODEL_ID_LENGTH or not model.isprintable() or is_reserved_key(model):
        raise ConfigError(f'"{model[:60]}" is not a valid model id')
    parse_name = builtin_table().name
    return next((key for key in section if parse_name(key) == parse_name(model)), model)


def _to_json_number(number: Number) -> int | Decimal:
    """Convert `number` to an `int` if it is integral, so that it is written without a decimal point."""
    decimal_value = Decimal(str(number))
    return int(decimal_value) if decimal_value == int(decimal_value) else decimal_value
