"""Conversion of an agent's running totals to fixed-size slices worth a few cents each.

A slice's key identifies a counter and a range within it, so rereading a total, with or without a cursor, produces the
same keys and counts nothing twice. The ledger keeps a key's earliest timestamp, so only an increase gets a new one.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from agentobs.adapters.transcripts import EventFields
from agentobs.events import Request
from agentobs.usage import Usage

_SLICE_SIZES = {
    "input": 8_000,
    "output": 2_000,
    "cache_read": 100_000,
    "cache_write": 8_000,
    "requests": 1,
    "cost": 10**8,
}
_SLICES_BEFORE_DOUBLING = 512  # keeps the row count logarithmic in the size of a total
_EMPTY_USAGE = Usage()


def iter_slices(
    key_prefix: str,
    previous_counters: Sequence[int],
    counters: Sequence[int],
    origins: Sequence[tuple[EventFields, str]],
) -> Iterator[Request]:
    """Yield a request keyed under `key_prefix` for each slice that changed from `previous_counters` to `counters`.

    The counters are input, output, cache read and cache write tokens, requests and nanodollars. Each increase is
    distributed evenly over `origins`, which are pairs of a location and a model.
    """
    for (counter_name, slice_size), previous_value, current_value in zip(
        _SLICE_SIZES.items(), previous_counters, counters, strict=True
    ):
        for range_start, slice_value in _split_range(previous_value, current_value, slice_size):
            origin_index = max(range_start - previous_value, 0) * len(origins) // (current_value - previous_value)
            location, model = origins[origin_index]
            cost_usd = Decimal(slice_value if counter_name == "cost" else 0).scaleb(-9)
            yield Request(
                **location,
                key=f"{key_prefix}/{counter_name}/{range_start}",
                model=model,
                usage=_EMPTY_USAGE if counter_name in ("requests", "cost") else Usage(**{counter_name: slice_value}),
                is_sum=True,
                count=slice_value if counter_name == "requests" else 0,
                reported_usd=cost_usd if counters[-1] else None,
            )


def _split_range(previous_value: int, current_value: int, slice_size: int) -> Iterator[tuple[int, int]]:
    """Yield the start and amount of each slice that changed from `previous_value` to `current_value`."""
    range_start = 0
    while previous_value < current_value and range_start < current_value:
        range_end = range_start + slice_size * _SLICES_BEFORE_DOUBLING
        for slice_start in range(
            range_start + max(previous_value - range_start, 0) // slice_size * slice_size,
            min(range_end, current_value),
            slice_size,
        ):
            yield slice_start, min(slice_size, current_value - slice_start)
        range_start, slice_size = range_end, slice_size * 2
