"""Attribution of each request's input cost to the context items that it read.

A request's prompt size and price are exact; only their division is estimated. The growth since the thread's previous
request is attributed to the steps in between, in proportion to their text length. Each item is then charged for its
share of every later prompt until a compaction.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from agentobs._util import clock
from agentobs.analysis import redacted_text
from agentobs.analysis.entries import StepEntry
from agentobs.analysis.timeline import is_aggregate
from agentobs.usage import Usage

SYSTEM_CATEGORY = "system prompt"
UNLOGGED_CATEGORY = "not in the transcript"

_CATEGORIES_BY_KIND = {
    "prompt": "prompts",
    "reply": "replies",
    "reasoning": "reasoning",
    "compaction": "compaction summaries",
}
_MIN_CACHE_MISS_TOKENS = 2048  # approximately the shortest prefix that providers cache
_CACHE_TTL_MS = 5 * clock.MINUTE_MS


@attrs.define(eq=False)
class ContextItem:
    """One text in the model's context.

    `tokens` is its size when first read. `carried_tokens` and `picodollars` are sums over the requests that read it.
    """

    entry: StepEntry | None
    category: str
    name: str
    char_count: int
    tokens: float
    image_count: int = 0
    carried_tokens: float = 0
    picodollars: float | None = None


class UnitPrices(NamedTuple):
    """Prices in picodollars per unit of each class in `Usage.counts`; an unknown price is 0."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    web_search: int


class InputCosts(NamedTuple):
    """Costs in picodollars of the cached and the uncached part of a prompt."""

    cached_cost: int
    uncached_cost: int


class RequestUsage(NamedTuple):
    """Token usage of one request; `missed_tokens` were read by an earlier request but not served from the cache."""

    entry: StepEntry
    usage: Usage
    follows_compaction: bool
    missed_tokens: int
    miss_cause: str | None

    @property
    def unit_prices(self) -> UnitPrices | None:
        unit_prices = self.entry.request_cost and self.entry.request_cost.unit_prices
        return _convert_unit_prices(unit_prices) if unit_prices else None

    def compute_input_costs(self) -> InputCosts:
        """Return the cost in picodollars of the cached and of the uncached part of the prompt."""
        if (unit_prices := self.unit_prices) is None:
            return InputCosts(0, 0)
        usage = self.usage
        write_cost = usage.cache_write * unit_prices.cache_write + usage.cache_write_1h * unit_prices.cache_write_1h
        return InputCosts(usage.cache_read * unit_prices.cache_read, usage.input * unit_prices.input + write_cost)

    def compute_miss_cost(self, token_count: int) -> float | None:
        """Return the picodollars that `token_count` uncached tokens cost in excess of the cache read price."""
        unit_prices, uncached_tokens = self.unit_prices, self.usage.prompt - self.usage.cache_read
        if not (unit_prices and uncached_tokens):
            return None
        uncached_price = self.compute_input_costs().uncached_cost / uncached_tokens
        return max(token_count * (uncached_price - unit_prices.cache_read), 0)


@functools.lru_cache(maxsize=64)
def _convert_unit_prices(unit_prices: tuple[int | None, ...]) -> UnitPrices:
    return UnitPrices._make(unit_price or 0 for unit_price in unit_prices)


def get_usage(entry: StepEntry) -> Usage:
    usage: Usage = Usage.of(*entry.request_cost.spend.counts) if entry.request_cost else entry.event.usage
    return usage


def has_context_size(request: RequestUsage) -> bool:
    """Return whether the prompt of `request` measures the context size at one point in time."""
    return bool(request.usage.prompt) and not is_aggregate(request.entry)


def analyze_requests(thread: Iterable[StepEntry]) -> dict[StepEntry, RequestUsage]:
    requests_by_entry = {}
    previous_request: RequestUsage | None = None
    follows_compaction = uses_cache = False
    for entry in thread:
        if entry.kind == "compaction":
            follows_compaction = True
        elif entry.kind == "request":
            usage = get_usage(entry)
            request = RequestUsage(entry, usage, False, 0, None)
            if has_context_size(request):
                repeated_tokens = (
                    min(previous_request.usage.prompt, usage.prompt)
                    if previous_request and uses_cache and not follows_compaction
                    else 0
                )
                if (
                    previous_request
                    and repeated_tokens >= _MIN_CACHE_MISS_TOKENS
                    and usage.cache_read < repeated_tokens / 2
                ):
                    request = RequestUsage(
                        entry,
                        usage,
                        False,
                        repeated_tokens - usage.cache_read,
                        _infer_miss_cause(previous_request.entry, entry),
                    )
                elif follows_compaction:
                    request = RequestUsage(entry, usage, True, 0, None)
                previous_request, follows_compaction = request, False
                uses_cache = uses_cache or usage.prompt > usage.input
            requests_by_entry[entry] = request
    return requests_by_entry


def _infer_miss_cause(previous_entry: StepEntry, entry: StepEntry) -> str:
    if previous_entry.label != entry.label:
        return "the model changed"
    idle_ms = entry.timestamp_ms - previous_entry.timestamp_ms
    return (
        f"idle for {idle_ms // clock.MINUTE_MS:,} min" if idle_ms > _CACHE_TTL_MS else "the start of the prompt changed"
    )


def collect_items(thread: Iterable[StepEntry], requests: dict[StepEntry, RequestUsage]) -> list[ContextItem]:
    all_items: list[ContextItem] = []
    new_items: list[ContextItem] = []
    system_items: dict[str, ContextItem] = {}  # system prompts persist across compactions
    window = _ContextWindow()
    for entry in thread:
        if entry.kind == "request":
            if has_context_size(request := requests[entry]):
                if window.should_reset(request):
                    window.finalize_costs()
                    window = _ContextWindow()
                all_items += window.add_request(request, new_items)
                new_items = []
            continue
        if entry.kind == "compaction":
            window.finalize_costs()
            window = _ContextWindow()
            new_items = [
                ContextItem(system_item.entry, SYSTEM_CATEGORY, system_item.name, 0, system_item.tokens)
                for system_item in system_items.values()
            ]
            all_items += new_items
        for item in _split_entry(entry):
            if item.category == SYSTEM_CATEGORY:
                if (system_item := system_items.get(item.name)) and system_item.char_count == item.char_count:
                    continue  # logged repeatedly, but present once in the prompt
                system_items[item.name] = item
            new_items.append(item)
            all_items.append(item)
    window.finalize_costs()
    return all_items


def _split_entry(entry: StepEntry) -> list[ContextItem]:
    def build_item(category: str, name: str, char_count: int) -> ContextItem:
        return ContextItem(entry, category, name, char_count, char_count / redacted_text.CHARS_PER_TOKEN)

    if entry.is_script_call:
        return []
    text_chars, result_chars = entry.count_chars()
    if entry.kind == "tool":
        items = [
            build_item("tool arguments", entry.label, text_chars),
            build_item("tool results", entry.label, result_chars),
        ]
        if entry.result and result_chars < 2000:  # adapters replace each image with a short placeholder
            text = str(redacted_text.decode_body(entry.result.output))
            items[1].image_count = text.count("[image]") + text.count("[input_image]")
        return items
    if entry.kind == "context":
        if entry.label == "compaction summary":
            return [build_item(_CATEGORIES_BY_KIND["compaction"], "", text_chars)]
        return [
            build_item(
                SYSTEM_CATEGORY if "system" in entry.label.split() else "injected context", entry.label, text_chars
            )
        ]
    return [build_item(_CATEGORIES_BY_KIND[entry.kind], "", text_chars)] if entry.kind in _CATEGORIES_BY_KIND else []


class _ContextWindow:
    """Context between two compactions, with running sums that keep the computation linear in the number of steps.

    Each item has a fixed weight. When a client trims the context without logging what it removed, all items shrink
    proportionally.
    """

    def __init__(self) -> None:
        # Each item with its weight and the two running sums at the time that it was added.
        self._weighted_items: list[tuple[ContextItem, float, float, float]] = []
        self._total_weight = self._tokens_per_weight = self._cost_per_weight = 0.0
        self._prompt_tokens = 0
        self._is_priced = False

    def should_reset(self, request: RequestUsage) -> bool:
        """Return whether the context was silently cleared before `request`, or trimmed too often for precise sums."""
        return request.usage.prompt < self._prompt_tokens / 2 or self._total_weight > 10**5 * self._prompt_tokens

    def add_request(self, request: RequestUsage, new_items: list[ContextItem]) -> list[ContextItem]:
        """Divide the input cost of `request` among the existing items and `new_items`.

        Return the item, if any, that represents growth which no step explains.
        """
        prompt_tokens, estimated_tokens = request.usage.prompt, sum(item.tokens for item in new_items)
        growth_tokens = (
            prompt_tokens - self._prompt_tokens
            if prompt_tokens > self._prompt_tokens
            else min(estimated_tokens, prompt_tokens / 2)
        )
        unlogged_items = []
        if estimated_tokens > growth_tokens:
            for item in new_items:
                item.tokens *= growth_tokens / estimated_tokens
        elif self._prompt_tokens and (image_count := sum(item.image_count for item in new_items)):
            for item in new_items:
                item.tokens += (growth_tokens - estimated_tokens) * item.image_count / image_count
        elif growth_tokens > estimated_tokens:
            category, name = (
                (UNLOGGED_CATEGORY, "")
                if self._prompt_tokens
                else (SYSTEM_CATEGORY, f"tools and other text {UNLOGGED_CATEGORY}")
            )
            unlogged_items = [ContextItem(None, category, name, 0, growth_tokens - estimated_tokens)]
        # Providers cache a prefix of the prompt, so uncached tokens are attributed to the new text first.
        cached_cost, uncached_cost = request.compute_input_costs()
        uncached_tokens = prompt_tokens - request.usage.cache_read
        new_cost = uncached_cost * min(growth_tokens / uncached_tokens, 1) if uncached_tokens else 0
        if growth_tokens > uncached_tokens:
            new_cost += cached_cost * (growth_tokens - uncached_tokens) / request.usage.cache_read
        scale_factor = (prompt_tokens - growth_tokens) / self._total_weight if self._total_weight else 1.0
        is_charged = not request.entry.is_inherited
        if self._total_weight:
            self._tokens_per_weight += scale_factor * is_charged
            self._cost_per_weight += (cached_cost + uncached_cost - new_cost) / self._total_weight
        for item in (*new_items, *unlogged_items):
            item.carried_tokens = item.tokens * is_charged
            item.picodollars = new_cost * item.tokens / growth_tokens if growth_tokens else 0
            self._weighted_items.append(
                (item, item.tokens / scale_factor, self._tokens_per_weight, self._cost_per_weight)
            )
        self._total_weight += growth_tokens / scale_factor
        self._prompt_tokens = prompt_tokens
        self._is_priced = self._is_priced or request.unit_prices is not None or not is_charged
        return unlogged_items

    def finalize_costs(self) -> None:
        for item, weight, initial_tokens_per_weight, initial_cost_per_weight in self._weighted_items:
            item.carried_tokens += weight * (self._tokens_per_weight - initial_tokens_per_weight)
            picodollars = (item.picodollars or 0) + weight * (self._cost_per_weight - initial_cost_per_weight)
            item.picodollars = picodollars if self._is_priced else None
