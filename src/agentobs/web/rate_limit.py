"""Per-sender rate limiting of uploads."""

import time

BYTES_PER_SECOND = 8 * 2**20
BURST_BYTES = 4 * BYTES_PER_SECOND
MIN_CHARGED_BYTES = 2**15  # A smaller request is charged this size.


class RateLimiter:
    """Token buckets of upload bytes, one for each sender. Not thread-safe."""

    def __init__(self) -> None:
        self._refill_times: dict[str, float] = {}

    def get_retry_delay(self, sender: str) -> float:
        """Return the number of seconds until `sender` may upload again."""
        return max(self._refill_times.get(sender, 0) - time.monotonic() - BURST_BYTES / BYTES_PER_SECOND, 0)

    def consume_bytes(self, sender: str, byte_count: int) -> None:
        self._refill_times[sender] = (
            max(self._refill_times.get(sender, 0), time.monotonic()) + byte_count / BYTES_PER_SECOND
        )
