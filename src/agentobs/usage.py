"""Token counts in non-overlapping classes."""

from collections.abc import Sequence
from typing import ClassVar

import attrs

# A rollup groups requests by the largest of these thresholds that their prompt tokens exceed, so that a
# long-context rate applies by request size and not by the size of the sum.
PROMPT_BANDS = (32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288, 1_000_000)

MAX_COUNT = 2**50 - 1  # Above any real count; a sum of thousands still fits a 64-bit column.

BASE_FIELDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h", "web_searches")

# The base count that includes each audio, image and video class in `Usage.counts` and in the ledger.
BASE_FIELDS_BY_MEDIA_FIELD = {
    "input_audio": "input",
    "input_image": "input",
    "input_video": "input",
    "output_audio": "output",
    "output_image": "output",
    "output_video": "output",
    "cache_read_audio": "cache_read",
    "cache_read_image": "cache_read",
}
DETAIL_FIELDS = (*BASE_FIELDS_BY_MEDIA_FIELD, "file_searches")
NO_DETAIL_COUNTS = (0,) * len(DETAIL_FIELDS)


def itemize_counts(counts: Sequence[int]) -> dict[str, int]:
    """Convert `counts`, ordered as `Usage.of` takes them, to non-overlapping counts by the name of a `Usage` field."""
    if len(counts) == len(BASE_FIELDS):
        return dict(zip(BASE_FIELDS, counts, strict=True))
    counts_by_field = dict(zip(BASE_FIELDS + DETAIL_FIELDS, counts, strict=True))
    for media_field, base_field in BASE_FIELDS_BY_MEDIA_FIELD.items():
        counts_by_field[media_field] = min(counts_by_field[media_field], counts_by_field[base_field])
        counts_by_field[base_field] -= counts_by_field[media_field]
    return counts_by_field


@attrs.frozen(kw_only=True, slots=False, init=False, repr=False)
class Usage:
    """The tokens and server-side tool calls used by one model request. No token is in two attributes.

    Attributes:
        input: Uncached input tokens.
        output: Output tokens, including reasoning.
        cache_read: Input tokens read from the cache.
        cache_write: Input tokens written to the five-minute cache, or to the provider's only cache.
        cache_write_1h: Input tokens written to the one-hour cache.
        web_searches: Server-side web searches.
        input_audio: Uncached audio input tokens.
        input_image: Uncached image input tokens.
        input_video: Uncached video input tokens.
        output_audio: Audio output tokens.
        output_image: Image output tokens.
        output_video: Video output tokens.
        cache_read_audio: Audio tokens read from the cache.
        cache_read_image: Image tokens read from the cache.
        file_searches: Server-side file searches.
    """

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    web_searches: int = 0
    input_audio: int = 0
    input_image: int = 0
    input_video: int = 0
    output_audio: int = 0
    output_image: int = 0
    output_video: int = 0
    cache_read_audio: int = 0
    cache_read_image: int = 0
    file_searches: int = 0
    _detail_counts: ClassVar[tuple[int, ...]] = NO_DETAIL_COUNTS

    def __init__(
        self,
        *,
        input: int = 0,
        output: int = 0,
        cache_read: int = 0,
        cache_write: int = 0,
        cache_write_1h: int = 0,
        web_searches: int = 0,
        input_audio: int = 0,
        input_image: int = 0,
        input_video: int = 0,
        output_audio: int = 0,
        output_image: int = 0,
        output_video: int = 0,
        cache_read_audio: int = 0,
        cache_read_image: int = 0,
        file_searches: int = 0,
    ) -> None:
        # This runs for every imported request, so the detail counts are stored only if one is set.
        fields = self.__dict__
        fields["input"], fields["output"], fields["cache_read"] = input, output, cache_read
        fields["cache_write"], fields["cache_write_1h"] = cache_write, cache_write_1h
        fields["web_searches"] = web_searches
        try:
            input_bits, output_bits = (
                input_audio | input_image | input_video,
                output_audio | output_image | output_video,
            )
            detail_bits = input_bits | output_bits | cache_read_audio | cache_read_image | file_searches
            bits = input | output | cache_read | cache_write | cache_write_1h | web_searches | detail_bits
        except TypeError:
            bits = detail_bits = -1
        if detail_bits:
            media_counts = input_audio, input_image, input_video, output_audio, output_image, output_video
            fields["_detail_counts"] = (*media_counts, cache_read_audio, cache_read_image, file_searches)
            fields.update(zip(DETAIL_FIELDS, fields["_detail_counts"], strict=True))
        if type(bits) is not int or not 0 <= bits <= MAX_COUNT:
            raise ValueError(f"counts must be whole numbers from 0 to {MAX_COUNT:,}, got {self!r}")

    @property
    def counts(self) -> tuple[int, int, int, int, int, int]:
        """The first six attributes, with audio, image and video tokens added to input, output and cache reads."""
        if self._detail_counts is NO_DETAIL_COUNTS:
            return self.input, self.output, self.cache_read, self.cache_write, self.cache_write_1h, self.web_searches
        return (
            self.input + self.input_audio + self.input_image + self.input_video,
            self.output + self.output_audio + self.output_image + self.output_video,
            self.cache_read + self.cache_read_audio + self.cache_read_image,
            self.cache_write,
            self.cache_write_1h,
            self.web_searches,
        )

    @property
    def detail_counts(self) -> tuple[int, ...]:
        """The attributes from `input_audio` to `file_searches`, in declaration order."""
        return self._detail_counts

    @classmethod
    def of(cls, *counts: int) -> Usage:
        """Create a `Usage` from `counts`: the values of the `counts` property, then optionally of `detail_counts`."""
        if len(counts) == len(BASE_FIELDS):
            uncached_input, output, cache_read, cache_write, cache_write_1h, web_searches = counts
            return cls(
                input=uncached_input,
                output=output,
                cache_read=cache_read,
                cache_write=cache_write,
                cache_write_1h=cache_write_1h,
                web_searches=web_searches,
            )
        return cls(**itemize_counts(counts))

    @property
    def prompt(self) -> int:
        """The total number of input tokens, cached and uncached."""
        uncached_input, _, cache_read, cache_write, cache_write_1h, _ = self.counts
        return uncached_input + cache_read + cache_write + cache_write_1h

    @property
    def completion(self) -> int:
        """The total number of output tokens: text, audio, image and video."""
        return self.counts[1]

    @property
    def total(self) -> int:
        """The number of input and output tokens."""
        return self.prompt + self.completion

    def __add__(self, other: Usage) -> Usage:
        has_details = any(self._detail_counts) or any(other._detail_counts)
        detail_counts = map(int.__add__, self._detail_counts, other._detail_counts, strict=True) if has_details else ()
        return Usage.of(*map(int.__add__, self.counts, other.counts, strict=True), *detail_counts)

    def __repr__(self) -> str:
        fields = (
            f"{name}={count!r}" for name, count in attrs.asdict(self).items() if name in BASE_FIELDS or count != 0
        )
        return f"Usage({', '.join(fields)})"


for _field_name in DETAIL_FIELDS:  # attrs removes the class attributes that supply the detail counts of most instances
    setattr(Usage, _field_name, 0)
