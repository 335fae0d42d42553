"""The merged price table, which resolves model ids to rates."""

import functools
import time
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
lazy import logging
lazy from fnmatch import fnmatchcase

import attrs
import msgspec

from agentobs._util.config import WatchedFile
from agentobs._util.dates import to_epoch_ms
from agentobs.errors import ConfigError
from agentobs.pricing import model_ids
from agentobs.pricing.catalog import BUNDLED_PATH, DAY_MS, Catalog, ModelEntry, Period
from agentobs.pricing.download import get_download_path
from agentobs.pricing.model_ids import LOCAL_PROVIDER, VENDOR_PREFIXES, ModelName
from agentobs.pricing.overrides import (
    IncompleteFileError,
    Override,
    Overrides,
    parse_overrides,
    pricing_path,
    read_document,
)
from agentobs.pricing.price_history import PriceHistory
from agentobs.pricing.rates import ALL_QUOTE_QUANTITIES, Cost, Rates, UnitPrices
from agentobs.usage import BASE_FIELDS_BY_MEDIA_FIELD, Usage
lazy from agentobs.pricing import spellings

MAX_CACHE_ENTRIES = 4096
MAX_ALIAS_CHAIN_LENGTH = 32
_FAR_FUTURE_MS = 2**53
_FREE_ENTRY = ModelEntry([Period({"input": Decimal(0), "output": Decimal(0)})])


@attrs.frozen
class Listing:
    """One row of the price list.

    `name` is a model id that resolves to this row. `source` is `"bundled"`, `"downloaded"`, `"user"` or `"local"`.
    """

    name: str
    rates: Rates | None  # `None` for an alias of a model with no price
    source: str
    alias_of: str | None
    thresholds: tuple[int, ...]


class _CatalogMatch(NamedTuple):
    catalog: Catalog
    provider: str
    model: str


class PriceTable:
    """An immutable table of prices by model id.

    `table()` returns a new instance when a price file changes.
    """

    def __init__(self, catalogs: Sequence[Catalog], overrides: Overrides | None = None) -> None:
        self._catalogs = sorted(catalogs, key=lambda catalog: catalog.as_of, reverse=True)
        self._providers = {provider for catalog in catalogs for provider in catalog.providers}
        self._overrides = overrides or Overrides()
        self._history_cache: dict[str, PriceHistory | None] = {}
        self._current_entries_cache: dict[str, dict[str, ModelEntry]] = {}
        self._get_max_prices = functools.lru_cache(maxsize=256)(self._compute_max_prices)
        self._override_keys: dict[ModelName, str] = {}
        self._overrides_by_family: dict[ModelName, list[ModelName]] = {}
        for model in self._overrides.models:
            name = self.name(model)
            if (existing_key := self._override_keys.setdefault(name, model)) != model:
                error_message = f'"{existing_key}" and "{model}" are the same model'
                raise ConfigError(error_message, file=self._overrides.file, fix="Keep one of them.")
            self._overrides_by_family.setdefault(self._get_family(name), []).append(name)
        for model in self._overrides.models:
            self._resolve_aliases(model)

    @property
    def as_of(self) -> datetime:
        """The creation time of the bundled or downloaded table, whichever is newer."""
        return datetime.fromisoformat(self._catalogs[0].as_of)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A checksum of all prices, which is the same in every process that has the same prices."""
        checksums = [catalog.checksum for catalog in self._catalogs]
        return f"{zlib.crc32(repr((checksums, sorted(self._overrides.models.items()))).encode()):08x}"

    def rates(self, model: str, at_ms: int, *, tier: str = "standard", prompt: int = 0) -> Rates | None:
        """Return the rates of `model`, or `None` if the model or its `tier` has no known price.

        Args:
            model: The model id.
            at_ms: The time of the request, in milliseconds since the epoch.
            tier: The service tier.
            prompt: The prompt size of one request in tokens, which selects long-context rates. Use 0 for a sum of
                requests.
        """
        history = self._history_cache.get(model) or self._get_history(model)
        return history.get_rates(at_ms, tier, prompt) if history else None

    def is_free(self, model: str, at_ms: int) -> bool:
        """Return whether `model` is known to cost nothing at `at_ms`."""
        return rates.is_free if (rates := self.rates(model, at_ms)) else False

    def is_listed(self, model: str) -> bool:
        """Return whether `model`, or the target of its alias, is in the bundled or downloaded table."""
        return self._find_in_catalogs(self._resolve_aliases(model)[0]) is not None

    def is_user_priced(self, model: str) -> bool:
        """Return whether pricing.json has a price or an alias for `model`."""
        return self._find_override(self.name(model)) is not None

    def is_steady(self, model: str, first_ms: int, last_ms: int) -> bool:
        """Return whether the rates of `model` are known to be constant from `first_ms` to `last_ms`."""
        return history.is_steady(first_ms, last_ms) if (history := self._get_history(model)) else True

    def thresholds(self, model: str) -> frozenset[int]:
        """Return every prompt size, in tokens, above which `model` has or has had different rates."""
        return history.thresholds if (history := self._get_history(model)) else frozenset()

    def dearest(self, model: str, at_ms: int) -> Rates:
        """Return the highest rate in each token class that the likely vendor of `model` lists at `at_ms`.

        This is an upper bound for a budget that must count an unpriced model. If `model` suggests no vendor, all
        vendors are considered. Every class has a rate.
        """
        vendor = model_ids.guess_vendor(model)
        return Rates.of(model, vendor, self._get_max_prices(vendor, at_ms - at_ms % DAY_MS))

    def get_family_rates(self, model: str, at_ms: int) -> Rates:
        """Return `dearest(model, at_ms)`, within one family if `model` is an alias without a version, like `haiku`."""
        family = spellings.find_claude_family(model[: model_ids.MAX_MODEL_ID_LENGTH])
        if not family:
            return self.dearest(model, at_ms)
        return Rates.of(model, "anthropic", self._get_max_prices("anthropic", at_ms - at_ms % DAY_MS, family))

    def listing(self, pattern: str = "", at: datetime | None = None) -> list[Listing]:
        """Return the standard rates of the model ids that contain `pattern`, with the user's entries first.

        Args:
            pattern: A substring, in which `*` and `?` are wildcards. If it is itself a priced id, in any form, it is
                also listed.
            at: The time at which the rates apply. Defaults to now.
        """

        def normalize_text(text: str) -> str:
            return text.strip().lower().replace(".", "-").replace("[", "(")

        glob, timestamp_ms = f"*{normalize_text(pattern)}*", _resolve_timestamp_ms(at)
        models: dict[ModelName, str] = {}
        for model in (*self._overrides.models, *self._iter_model_ids()):
            models.setdefault(self.name(model), model)
        matching_models = [model for model in models.values() if fnmatchcase(normalize_text(model), glob)]
        if self._get_history(pattern) and models.get(self.name(pattern)) not in matching_models:
            matching_models.insert(0, pattern)
        return [row for model in matching_models if (row := self._build_listing(model, timestamp_ms))]

    def name(self, model: str) -> ModelName:
        """Return the provider and normalized id of `model`.

        Ids with equal results denote the same model.
        """
        return model_ids.parse_model_id(model, self._providers)

    def with_overrides(self, overrides: Overrides) -> PriceTable:
        """Return a table with the same catalogs and with `overrides` as the user's prices."""
        return PriceTable(self._catalogs, overrides)

    def _build_listing(self, model: str, timestamp_ms: int) -> Listing | None:
        history, override = self._get_history(model), self._overrides.models.get(model)
        alias_of = override if isinstance(override, str) else None
        if history is None:
            return Listing(model, None, "user", alias_of, ()) if alias_of else None
        get_rates = functools.partial(history.get_rates, timestamp_ms, "standard")
        thresholds = tuple(
            threshold for threshold in sorted(history.thresholds) if get_rates(threshold) != get_rates(threshold + 1)
        )
        return Listing(model, get_rates(0), "user" if alias_of else history.source, alias_of, thresholds)

    def _iter_model_ids(self) -> Iterator[str]:
        """Yield an id for every listed model: vendors' own models unprefixed, then the others as `provider/model`."""
        for provider in [*VENDOR_PREFIXES, *sorted(self._providers - VENDOR_PREFIXES.keys())]:
            for model in sorted(
                {model for catalog in self._catalogs for model in catalog.get_provider(provider).models}
            ):
                is_vendor_model = provider in VENDOR_PREFIXES and self.name(model).provider == provider
                yield model if is_vendor_model else f"{provider}/{model}"

    def _compute_max_prices(self, vendor: str, midnight_ms: int, family: str = "") -> UnitPrices:
        max_prices: UnitPrices = {}
        for provider in [vendor] if vendor else VENDOR_PREFIXES:
            for entry in (entry for model, entry in self._get_current_entries(provider).items() if family in model):
                for window_start_ms in {0, *(period.hours[0] for period in entry.periods if period.hours)}:
                    for token_class, unit_price in entry.get_standard_prices(midnight_ms + window_start_ms, 0).items():
                        max_prices[token_class] = max(unit_price, max_prices.get(token_class, 0))
        if not max_prices:
            return self._get_max_prices("", midnight_ms) if vendor else {}
        max_prices["cache_write"] = max(max_prices.get("cache_write", 0), max_prices["input"])
        max_prices["cache_write_1h"] = max(max_prices.get("cache_write_1h", 0), max_prices["cache_write"])
        max_prices.setdefault("cache_read", max_prices["input"])
        for media_class, text_class in BASE_FIELDS_BY_MEDIA_FIELD.items():
            if text_class in max_prices:
                max_prices[media_class] = max(max_prices.get(media_class, 0), max_prices[text_class])
        if "web_searches" in max_prices:  # no provider charges more for a file search than for a web search
            max_prices.setdefault("file_searches", max_prices["web_searches"])
        if len(max_prices) == len(ALL_QUOTE_QUANTITIES) or not vendor:
            return max_prices
        return self._get_max_prices("", midnight_ms) | max_prices

    def _get_current_entries(self, provider: str) -> dict[str, ModelEntry]:
        if provider not in self._current_entries_cache:
            entries = {
                model: catalog.get_entry(provider, model)
                for catalog in reversed(self._catalogs)
                for model in catalog.get_provider(provider).models
                if self.name(model).provider == provider
            }
            current_entries = {model: entry for model, entry in entries.items() if not entry.retired}
            self._current_entries_cache[provider] = current_entries or entries
        return self._current_entries_cache[provider]

    def _get_history(self, model: str) -> PriceHistory | None:
        if len(model) > model_ids.MAX_MODEL_ID_LENGTH:
            return None
        try:
            return self._history_cache[model]
        except KeyError:
            if len(self._history_cache) >= MAX_CACHE_ENTRIES:
                self._history_cache.clear()
        history = self._history_cache[model] = self._build_history(model) or self._build_variant_history(model)
        return history

    def _build_variant_history(self, model: str) -> PriceHistory | None:
        """Return the price history of another spelling of `model`, or of the model whose variant it names."""
        if spellings.is_free_variant(model):
            return PriceHistory(model, self.name(model).provider, "bundled", _FREE_ENTRY, [])
        tried_spellings = [model.strip().lower()]
        for spelling in spellings.iter_spellings(model):
            if history := self._build_history(spelling):
                return history
            tried_spellings.append(spelling)
        for base_model in filter(None, map(spellings.strip_fast_suffix, tried_spellings)):
            if (history := self._build_history(base_model)) and history.get_rates(_FAR_FUTURE_MS, "fast", 0):
                return history.with_default_tier("fast")
        return None

    def _build_history(self, model: str) -> PriceHistory | None:
        name, overrides = self._resolve_aliases(model)
        if name.provider == LOCAL_PROVIDER and not overrides:
            return PriceHistory(name.model, LOCAL_PROVIDER, LOCAL_PROVIDER, _FREE_ENTRY, [])
        if catalog_match := self._find_in_catalogs(name):
            entry = catalog_match.catalog.get_entry(catalog_match.provider, catalog_match.model)
            if catalog_match.provider != name.provider:  # a reseller charges the vendor's list price, without tiers
                entry = ModelEntry(entry.periods)
            return PriceHistory(
                catalog_match.model,
                name.provider,
                "user" if overrides else catalog_match.catalog.source,
                entry,
                overrides,
            )
        if not overrides and name.provider:
            # The user's price for a model also applies to a known reseller that lists no price for it.
            vendor_override = self._find_override(model_ids.strip_reseller(name))
            overrides = vendor_override if isinstance(vendor_override, list) else []
        return PriceHistory(name.model, name.provider or "custom", "user", None, overrides) if overrides else None

    def _resolve_aliases(self, model: str) -> tuple[ModelName, list[Override]]:
        """Follow the aliases of `model`, and return the final model name and the user's prices for it."""
        alias_chain = [model]
        visited_targets: list[str] = []
        while isinstance(override := self._find_override(name := self.name(alias_chain[-1])), str):
            if override in visited_targets or len(visited_targets) >= MAX_ALIAS_CHAIN_LENGTH:
                error_message = (
                    "form a loop"
                    if override in visited_targets
                    else f"form a chain of more than {MAX_ALIAS_CHAIN_LENGTH}"
                )
                fix_hint = "Point each alias directly to a model that has a price."
                raise ConfigError(
                    f"aliases {error_message}: {' -> '.join(alias_chain)}", file=self._overrides.file, fix=fix_hint
                )
            visited_targets.append(override)
            alias_chain.append(override)
        return name, override or []

    def _find_override(self, name: ModelName) -> list[Override] | str | None:
        if not self._override_keys:
            return None
        if name in self._override_keys:
            return self._overrides.models[self._override_keys[name]]
        catalog_match = self._find_in_catalogs(name)
        for related_name in sorted(
            self._overrides_by_family.get(self._get_family(name), []), key=lambda candidate: len(candidate.model)
        ):
            # Another snapshot's price applies if both share a catalog entry, or if it is the undated model's price.
            if self._find_in_catalogs(related_name) == catalog_match and (
                catalog_match or related_name == model_ids.strip_snapshot(name)
            ):
                override = self._overrides.models[self._override_keys[related_name]]
                if not (isinstance(override, str) and self.name(override) == name):  # an alias may pin a snapshot
                    return override
        return None

    def _get_family(self, name: ModelName) -> ModelName:
        """Return the name that all snapshots of the model `name` share.

        Catalog entries are used only for Anthropic, because other providers' entries can group different models.
        """
        catalog_match = self._find_in_catalogs(name) if name.provider == "anthropic" else None
        return ModelName(name.provider, catalog_match.model) if catalog_match else model_ids.strip_snapshot(name)

    def _find_in_catalogs(self, name: ModelName) -> _CatalogMatch | None:
        resold_vendors = [
            vendor for catalog in self._catalogs for vendor in catalog.get_provider(name.provider).resells
        ]
        for provider in (name.provider, *resold_vendors):
            for model in (name.model, model_ids.strip_snapshot(name).model):
                for catalog in self._catalogs:
                    if model_id := catalog.find_model_id(ModelName(provider, model)):
                        return _CatalogMatch(catalog, provider, model_id)
        return None


def price(model: str, usage: Usage, at: datetime | None = None, *, tier: str = "standard") -> Cost | None:
    """Return the cost of one request, or `None` if its price is unknown.

    Args:
        model: The model id.
        usage: The request's token and search counts.
        at: The time of the request. Defaults to now. A naive datetime is treated as UTC.
        tier: The service tier.

    Raises:
        ConfigError: pricing.json is invalid.
    """
    rates = table().rates(model, _resolve_timestamp_ms(at), tier=tier, prompt=usage.prompt)
    return rates.cost(usage) if rates else None


def table() -> PriceTable:
    """Return the bundled and downloaded prices, overridden by pricing.json.

    The result is cached until one of these files changes.

    Raises:
        ConfigError: pricing.json is invalid.
    """
    return merge_overrides(builtin_table(), _overrides_cache.get_value())


def builtin_table() -> PriceTable:
    """Return the bundled and downloaded prices, without the overrides in pricing.json."""
    return _builtin_table_cache.get_value()


def _resolve_timestamp_ms(timestamp: datetime | None) -> int:
    return time.time_ns() // 10**6 if timestamp is None else to_epoch_ms(timestamp)


@functools.lru_cache(maxsize=1)
def merge_overrides(base_table: PriceTable, overrides: Overrides) -> PriceTable:
    return base_table.with_overrides(overrides) if overrides.models else base_table


@functools.cache
def _load_bundled_catalog() -> Catalog:
    return Catalog(BUNDLED_PATH.read_bytes(), "bundled")


def _load_overrides(path: Path) -> Overrides:
    """Parse the pricing.json at `path`. While it is empty or truncated, return its last contents in this process."""
    try:
        overrides = parse_overrides(read_document(path), path)
    except IncompleteFileError as error:
        if path not in _last_overrides_by_path:
            raise
        logging.getLogger("agentobs").warning("%s The last valid prices apply until then.", error)
        return _last_overrides_by_path[path]
    _last_overrides_by_path.clear()
    if overrides.models:
        _last_overrides_by_path[path] = overrides
    return overrides


def _load_builtin_table(download_path: Path) -> PriceTable:
    try:
        return PriceTable([Catalog(download_path.read_bytes(), "downloaded"), _load_bundled_catalog()])
    except OSError, msgspec.DecodeError:  # the download is missing or corrupt; the next update replaces it
        return PriceTable([_load_bundled_catalog()])


_builtin_table_cache = WatchedFile(get_download_path, _load_builtin_table)
_overrides_cache = WatchedFile(pricing_path, _load_overrides)
_last_overrides_by_path: dict[Path, Overrides] = {}
