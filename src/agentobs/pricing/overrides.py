"""Parsing of the user's pricing.json, in its flat and nested layouts, into price overrides."""

import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import attrs

from agentobs._util import paths
from agentobs._util.config import MAX_FILE_BYTES, normalize_key, read_nonempty_json, structure_value, suggest_choice
from agentobs._util.dates import parse_datetime, to_epoch_ms
from agentobs.errors import ConfigError
from agentobs.pricing.catalog import CLAUDE_CACHE_PERCENTAGES
from agentobs.pricing.rates import ALL_QUOTE_QUANTITIES, MAX_RATE, UnitPrices, scale_amount, to_unit_price
from agentobs.usage import BASE_FIELDS_BY_MEDIA_FIELD

# @klars/agentobs writes these input and output prices into every pricing.json it creates. Several are wrong.
_KLARS_DEFAULTS = {
    "claude-opus-5": ("15", "75"),
    "claude-sonnet-5": ("3", "15"),
    "claude-fable-5": ("3", "15"),
    "claude-opus-4": ("15", "75"),
    "claude-sonnet-4": ("3", "15"),
    "claude-haiku-4-5": ("1", "5"),
    "claude-3-5-haiku": ("0.8", "4"),
    "gpt-4o": ("2.5", "10"),
    "gpt-4o-mini": ("0.15", "0.6"),
}
KLARS_KEYS = {
    token_class: f"{token_class}_per_mtok" for token_class in ("input", "output", "cache_read", "cache_write")
}
_MIN_RATE = Decimal("0.000001")  # one picodollar per token


def pricing_path() -> Path:
    """Return the path of the user's pricing.json, which may not exist."""
    return paths.get_config_directory() / "pricing.json"


@attrs.frozen(kw_only=True)
class UserPrice:
    """One entry of pricing.json, in which the fields that name a tier are multipliers."""

    input: Decimal
    output: Decimal
    cache_read: Decimal | None = None
    cache_write: Decimal | None = None
    cache_write_1h: Decimal | None = None
    web_searches: Decimal | None = None
    input_audio: Decimal | None = None
    input_image: Decimal | None = None
    input_video: Decimal | None = None
    output_audio: Decimal | None = None
    output_image: Decimal | None = None
    output_video: Decimal | None = None
    cache_read_audio: Decimal | None = None
    cache_read_image: Decimal | None = None
    file_searches: Decimal | None = None
    fast: Decimal | None = None
    ultrafast: Decimal | None = None
    priority: Decimal | None = None
    flex: Decimal | None = None
    batch: Decimal | None = None
    long_context: bool = True
    from_: str | None = None

    def __attrs_post_init__(self) -> None:
        for key, number in attrs.asdict(self).items():
            if isinstance(number, Decimal) and number and not _MIN_RATE <= number <= MAX_RATE:
                error_message = f"{number} is negative" if number < 0 else f"{number} is out of range"
                raise ConfigError(error_message, place=key, fix=f"Use 0, or a number from {_MIN_RATE} to {MAX_RATE}.")


@attrs.frozen
class Override:
    """A parsed pricing.json entry that applies from `start_ms`."""

    user_price: UserPrice
    start_ms: int | None
    is_klars_format: bool  # @klars/agentobs has its own defaults for omitted cache rates

    def get_unit_prices(self, listed_prices: UnitPrices | None) -> UnitPrices:
        """Return the unit prices of the standard tier.

        An omitted cache, audio, image or video rate keeps the ratio to the text rate that it has in `listed_prices`.
        """
        quoted_rates = {token_class: getattr(self.user_price, token_class) for token_class in ALL_QUOTE_QUANTITIES}
        unit_prices = {
            token_class: to_unit_price(token_class, rate)
            for token_class, rate in quoted_rates.items()
            if rate is not None
        }
        if listed_prices and listed_prices["input"]:
            cache_prices = {
                token_class: scale_amount(unit_prices["input"], listed_prices[token_class], listed_prices["input"])
                for token_class in CLAUDE_CACHE_PERCENTAGES
            }
            text_prices = cache_prices | unit_prices
            media_prices = {
                media_class: scale_amount(
                    text_prices[text_class], listed_prices[media_class], listed_prices[text_class]
                )
                for media_class, text_class in BASE_FIELDS_BY_MEDIA_FIELD.items()
                if media_class in listed_prices and listed_prices.get(text_class)
            }
            return listed_prices | media_prices | text_prices
        if self.is_klars_format:
            return {
                token_class: scale_amount(unit_prices["input"], input_rate_percent, 100)
                for token_class, input_rate_percent in CLAUDE_CACHE_PERCENTAGES.items()
            } | unit_prices
        return unit_prices


@attrs.frozen(eq=False)
class Overrides:
    """The contents of pricing.json.

    `models` maps each model id, as written, to its entries in chronological order or to the target of its alias.
    """

    models: dict[str, list[Override] | str] = attrs.field(factory=dict)
    file: Path | None = None


class IncompleteFileError(ConfigError):
    """Error for a pricing.json that is empty or truncated, as it is while an editor or a deployment writes it."""


def read_document(path: Path) -> object:
    """Return the JSON value in the pricing.json at `path`, or `None` if the file does not exist.

    Raises:
        IncompleteFileError: The file is empty or truncated.
        ConfigError: The file is invalid.
    """
    try:
        # A team server links to its operator's pricing.json, which may not exist.
        return None if path.is_symlink() and _is_missing(path) else read_nonempty_json(path)
    except ConfigError as error:
        if not _is_truncated(path):
            raise
        raise IncompleteFileError(error.problem, file=path, place=error.place, fix=error.fix) from None


def _is_missing(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


def _is_truncated(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES)
    except OSError:
        return False
    return b"}" not in data or data.count(b"{") > data.count(b"}")


def parse_overrides(document: object, file: Path | None) -> Overrides:
    models, aliases = get_sections({} if document is None else document, file)
    is_klars_file = isinstance(document, dict) and "updated" in document and "models" in document
    overrides_by_model: dict[str, list[Override] | str] = {}
    for model, entry in models.items():
        if not is_reserved_key(model) and not (is_klars_file and is_klars_default(model, entry)):
            overrides_by_model[model] = entry if isinstance(entry, str) else parse_entries(entry, file, f'"{model}"')
    for alias, target_model in aliases.items():
        if alias in overrides_by_model:
            raise ConfigError(f'"{alias}" has both a price and an alias', file=file, fix="Keep one of them.")
        if not _is_comment(alias):
            overrides_by_model[alias] = structure_value(target_model, str, file=file, location=f'aliases["{alias}"]')
    return Overrides(overrides_by_model, file)


def get_sections(document: object, file: Path | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the models section and the aliases section of `document`.

    In the flat layout, the models section is `document` itself.
    """
    root = _require_object(document, file, "")
    keys_by_name = {normalize_key(key): key for key in root if not _is_comment(key)}
    for key in keys_by_name.values():
        if is_reserved_key(key):
            continue
        if "models" in keys_by_name or _is_section(root[key]):
            raise ConfigError(f'unknown key "{key}"', file=file, fix=suggest_choice(key, ("models", "aliases")))
    models = _require_object(root[keys_by_name["models"]], file, "models") if "models" in keys_by_name else root
    return models, _require_object(root[keys_by_name["aliases"]], file, "aliases") if "aliases" in keys_by_name else {}


def parse_entries(value: object, file: Path | None, location: str) -> list[Override]:
    if not isinstance(value, list):
        return [parse_entry(value, file, location)]
    entries = [parse_entry(item, file, f"{location}[{index}]") for index, item in enumerate(value)]
    if not entries:
        raise ConfigError("the list of prices is empty", file=file, place=location, fix="Add a price, or remove it.")
    if len({entry.start_ms for entry in entries}) < len(entries):
        fix_hint = 'Set a different "from" date for each price.'
        raise ConfigError("two prices start at the same time", file=file, place=location, fix=fix_hint)
    return sorted(entries, key=lambda entry: (entry.start_ms is not None, entry.start_ms))


def parse_entry(value: object, file: Path | None, location: str) -> Override:
    raw_fields = {key: item for key, item in _require_object(value, file, location).items() if item is not None}
    normalized_fields = {re.sub(r"(?i)[_ -]?per[_ -]?mtok$", "", key): item for key, item in raw_fields.items()}
    if len(normalized_fields) < len(raw_fields):
        raise ConfigError(
            'a rate is specified twice, with and without "per_mtok"', file=file, place=location, fix="Keep one of them."
        )
    price = structure_value(normalized_fields, UserPrice, file=file, location=location)
    try:
        start_ms = None if price.from_ is None else to_epoch_ms(parse_datetime(price.from_))
    except ConfigError as error:
        raise ConfigError(error.problem, file=file, place=f"{location}.from", fix=error.fix) from None
    return Override(price, start_ms, is_klars_format=normalized_fields.keys() != raw_fields.keys())


def edited_klars_prices(value: object) -> dict[str, Any]:
    """Return the entries of the @klars/agentobs pricing.json `value` that differ from its defaults, by model id.

    `{"models": entries}` is a valid pricing.json.

    Raises:
        ConfigError: An entry is invalid.
    """
    models = _require_object(
        _require_object({} if value is None else value, None, "").get("models", {}), None, "models"
    )
    edited_entries = {
        key: entry for key, entry in models.items() if not (_is_comment(key) or is_klars_default(key, entry))
    }
    parse_overrides({"models": edited_entries}, None)
    return edited_entries


def is_klars_default(model: str, entry: object) -> bool:
    """Return whether `entry` is the default price that @klars/agentobs writes for `model`.

    That tool never reads cache rates, so only the input and output rates show whether the user set a price.
    """
    if model not in _KLARS_DEFAULTS or not isinstance(entry, dict) or entry.keys() - KLARS_KEYS.values():
        return False
    rates = [entry.get(KLARS_KEYS[token_class]) for token_class in ("input", "output")]
    decimal_rates = [Decimal(str(rate)) for rate in rates if type(rate) in (int, float, Decimal)]
    return decimal_rates == list(map(Decimal, _KLARS_DEFAULTS[model]))


def is_reserved_key(key: str) -> bool:
    """Return whether `key` is a comment or a structural key of pricing.json, rather than a model id."""
    return _is_comment(key) or normalize_key(key) in ("models", "aliases", "updated")


def _is_comment(key: str) -> bool:
    return key.startswith(("_", "$"))


def _is_section(value: object) -> bool:
    """Return whether `value` is a section under a misspelled key, rather than one model's entry."""
    if not isinstance(value, dict) or not value:
        return False
    # An entry holds numbers; a section holds entries or model ids.
    return all(
        isinstance(item, dict | list) or (isinstance(item, str) and item[:1].isalpha()) for item in value.values()
    )


def _require_object(value: object, file: Path | None, location: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        fix_hint = 'Write a price as "my-model": {"input": 3, "output": 15}.'
        raise ConfigError(f"expected an object, got {type(value).__name__}", file=file, place=location, fix=fix_hint)
    return value
