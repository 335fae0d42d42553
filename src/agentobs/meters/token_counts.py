"""Token counts as providers report them, where a total includes its parts, and their conversion to `Usage`."""

from agentobs.usage import Usage

type TokenCounts = dict[str, int]
"""Counts by name, of which any may be absent.

`prompt` includes `cache_read`, `cache_write` and `prompt_<modality>`; `cache_write` includes `cache_write_1h`;
`cache_read` includes `cache_read_<modality>`; and `output` includes `output_<modality>`.
"""

MODALITIES = ("audio", "image", "video")


def merge_counts(counts: TokenCounts, later_counts: TokenCounts) -> None:
    """Update `counts` from the `later_counts` of the same stream.

    Counts are cumulative, so a repeated snapshot adds nothing, and a zero stands for a count that was omitted.
    """
    output_tokens = max(counts.get("output", 0), later_counts.get("output", 0))
    counts.update({name: count for name, count in later_counts.items() if count}, output=output_tokens)


def build_usage(counts: TokenCounts) -> Usage:
    """Convert `counts` to non-overlapping classes."""
    cache_read, cache_write_1h = counts.get("cache_read", 0), counts.get("cache_write_1h", 0)
    cache_write = max(counts.get("cache_write", 0), cache_write_1h)
    uncached_tokens = max(counts.get("prompt", 0) - cache_read - cache_write, 0)
    input_media, cached_media, remaining_tokens = [], [], uncached_tokens
    for modality in MODALITIES:
        media_tokens = counts.get(f"prompt_{modality}", 0)
        cached_tokens = counts.get(f"cache_read_{modality}", 0)
        input_media.append(min(max(media_tokens - cached_tokens, 0), remaining_tokens))
        cached_media.append(max(media_tokens - input_media[-1], cached_tokens))  # the excess must have been cached
        remaining_tokens -= input_media[-1]
    cached_audio, cached_image, _ = cached_media
    return Usage.of(
        uncached_tokens,
        counts.get("output", 0),
        cache_read,
        cache_write - cache_write_1h,
        cache_write_1h,
        counts.get("web_searches", 0),
        *input_media,
        *(counts.get(f"output_{modality}", 0) for modality in MODALITIES),
        cached_audio,
        cached_image,
        counts.get("file_searches", 0),
    )
