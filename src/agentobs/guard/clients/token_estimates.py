"""Upper bounds and estimates of a prompt's token count, corrected by the counts that earlier responses reported."""

import binascii
import contextlib
import functools
import re
import string
import threading
import zlib
from collections import deque
from typing import Any, NamedTuple

import msgspec

from agentobs._util import clock
from agentobs._util.config import read_json, write_json
from agentobs.errors import ConfigError
from agentobs.guard.clients.event_streams import encode_json
from agentobs.guard.clients.model_limits import get_context_limit
from agentobs.guard.clients.requests import ProviderRequest
from agentobs.meters.fields import get_field
from agentobs.store.location import Location

IMAGE_TOKENS = 5_000
PDF_PAGE_TOKENS = 5_000  # the page's text and its image
HOSTED_STEP_TOKENS = 50_000  # the results of a provider-hosted tool
SEARCH_RESULT_TOKENS = 15_000  # the results of one web search, including repeated reads

# Tenths of a token per byte. Uppercase letters, digits and rare letters weigh most: they indicate base64, hashes, IDs
# and other text that is not made of common words.
_CHARACTERS_BY_WEIGHT = {
    2: " etaoinsrhldcu",
    6: "mfpgwyb",
    16: "vkxjqz",
    12: string.ascii_uppercase,
    10: string.digits + "\n",
}
_DENSE_TOKENS_PER_BYTE = 0.55  # text that is estimated above this is counted at the maximum of one token per byte
_BYTE_WEIGHTS = bytes(
    next((weight for weight, members in _CHARACTERS_BY_WEIGHT.items() if chr(byte) in members), 9 if byte < 128 else 5)
    for byte in range(256)
)
_OPAQUE_FIELD_NAMES = frozenset(
    {"signature", "encrypted_content", "encrypted_index", "thoughtSignature", "thought_signature"}
)
_ATTACHMENT_FIELD_NAMES = frozenset(
    {"source", "image_url", "input_audio", "data", "result", "file", "file_id", "file_url", "file_data", "fileData"}
    | {"inline_data", "inlineData", "id"}
)
_MEDIA_BYTES_PER_TOKEN = 40  # at the highest compression of speech or video
_MEDIA_TYPES_BY_BEDROCK_FORMAT = (
    dict.fromkeys(("png", "jpeg", "gif", "webp"), "image/")
    | dict.fromkeys(("mkv", "mov", "mp4", "webm", "flv", "mpeg", "mpg", "wmv", "three_gp"), "video/")
    | dict.fromkeys(("mp3", "opus", "wav", "aac", "flac", "ogg", "m4a"), "audio/")
)
_MAX_DECOMPRESSED_BYTES = 32 << 20
_MAX_CACHED_PROMPTS, _MAX_SAMPLES = 4_096, 16
_SHARED_SAMPLE_TTL_MS = 24 * clock.HOUR_MS


def estimate_text_tokens(text: str | bytes) -> int:
    weights = (text.encode(errors="replace") if isinstance(text, str) else text).translate(_BYTE_WEIGHTS)
    token_count = sum(weight * weights.count(weight) for weight in (*_CHARACTERS_BY_WEIGHT, 9, 5)) // 10
    return (len(weights) if token_count > _DENSE_TOKENS_PER_BYTE * len(weights) else token_count) + 1


class PromptContent:
    """The text and attachments of the JSON value `prompt`, found without reading the contents of any text."""

    def __init__(self, prompt: object) -> None:
        self.texts: list[str] = []
        self.field_count = 0
        self.attachment_tokens = 0  # including encrypted reasoning
        self.attachment_bytes = 0
        self.has_media = False
        self.has_stored_input = False
        self.cache_ttls: set[object] = set()
        stack: list[Any] = [prompt]
        while stack:
            item = stack.pop()
            if type(item) is list:
                stack += item
            elif type(item) is not dict:
                self.texts.append(str(item))
            elif not (_ATTACHMENT_FIELD_NAMES.isdisjoint(item) or (tokens := self._size_attachment(item)) is None):
                self.attachment_tokens += tokens
                self.attachment_bytes += len(encode_json(item))
                stack.append({"cache_control": item["cache_control"]} if "cache_control" in item else [])
            else:
                self.field_count += len(item) + 2
                for key, child in item.items():
                    if key in _OPAQUE_FIELD_NAMES and type(child) is str:
                        self.attachment_tokens += len(child) // 3
                        self.attachment_bytes += len(child)
                    elif key in ("cache_control", "cachePoint"):
                        self.cache_ttls.add(str(get_field(child, "ttl")))
                    else:
                        self.texts.append(key)
                        stack.append(child)

    def estimate_tokens(self) -> int:
        # Estimate each long text separately, so that prose cannot hide dense text.
        long_texts = [text for text in self.texts if len(text) > 256]
        short_text = " ".join(text for text in self.texts if len(text) <= 256)
        return self.field_count + self.attachment_tokens + sum(map(estimate_text_tokens, [short_text, *long_texts]))

    def _size_attachment(self, part: dict[str, Any]) -> int | None:
        """Return the token count of `part`, or `None` if it is not an attachment."""
        part_type, source = part.get("type"), part.get("source")
        if part_type in ("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"):
            return IMAGE_TOKENS
        if part_type == "input_audio":
            return self._size_inline_data(get_field(part, "input_audio", "data"), "audio/")
        if part_type == "base64":
            return self._size_inline_data(part.get("data"), part.get("media_type"))
        if isinstance(inline_data := get_field(part, "inline_data"), dict) and "data" in inline_data:
            return self._size_inline_data(inline_data["data"], get_field(inline_data, "mime_type"))
        if isinstance(data_url := part.get("file_data"), str):
            return self._size_inline_data(data_url.rpartition(",")[2], "")
        bedrock_media_type = _MEDIA_TYPES_BY_BEDROCK_FORMAT.get(str(part.get("format")), "")
        if isinstance(source, dict) and "bytes" in source:
            return self._size_inline_data(source["bytes"], bedrock_media_type)
        if get_field(part, "file_data", "file_uri") or get_field(source, "s3Location"):
            if str(get_field(part, "file_data", "mime_type") or bedrock_media_type).startswith("image/"):
                return IMAGE_TOKENS
        elif not (
            part_type == "item_reference"
            or (part_type == "document" and get_field(source, "type") in ("url", "file"))
            or (part_type == "input_file" and (part.get("file_id") or part.get("file_url")))
            or (part_type == "file" and get_field(part, "file", "file_id"))
        ):
            return None
        self.has_stored_input = True
        return 0

    def _size_inline_data(self, encoded_data: object, media_type: object) -> int:
        self.has_media |= str(media_type).startswith(("audio/", "video/"))
        return _estimate_base64_tokens(encoded_data, media_type)


def _estimate_base64_tokens(encoded_data: object, media_type: object) -> int:
    base64_text, media_family = str(encoded_data), str(media_type).partition("/")[0]
    if media_family == "image":
        return IMAGE_TOKENS
    if media_family in ("audio", "video"):
        return len(base64_text) * 3 // 4 // _MEDIA_BYTES_PER_TOKEN + 100
    try:
        decoded_bytes = binascii.a2b_base64(base64_text.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        return estimate_text_tokens(base64_text)
    return (
        PDF_PAGE_TOKENS * _count_pdf_pages(decoded_bytes)
        if b"%PDF" in decoded_bytes[:1024]
        else estimate_text_tokens(decoded_bytes)
    )


def _count_pdf_pages(pdf: bytes) -> int:
    pdf_sections, remaining_bytes = [pdf], _MAX_DECOMPRESSED_BYTES
    # Newer PDF files store their page objects in compressed object streams.
    for match in re.finditer(rb"/ObjStm[^>]{0,200}+>>\s{0,8}stream\r?\n", pdf):
        if remaining_bytes > 0:
            with contextlib.suppress(zlib.error):
                pdf_sections.append(
                    zlib.decompressobj().decompress(pdf[match.end() : match.end() + (1 << 18)], remaining_bytes)
                )
                remaining_bytes -= len(pdf_sections[-1])
            remaining_bytes -= 1 << 12
    return sum(len(re.findall(rb"/Type\s{0,8}/Page\b", part)) for part in pdf_sections) or len(pdf) // 10_000 + 1


class SizeSample(NamedTuple):
    estimated_tokens: int
    reported_tokens: int

    @property
    def shortfall_tokens(self) -> int:
        return max(self.reported_tokens - self.estimated_tokens, 0)

    @property
    def density_ratio(self) -> float:
        """The ratio of reported to estimated tokens, clamped to between 1 and 2.

        A larger ratio is caused by content added to the prompt, not by tokenization.
        """
        return min(max(self.reported_tokens / max(self.estimated_tokens, 1), 1), 2)


class _SharedSample(NamedTuple):
    timestamp_ms: int
    estimated_tokens: int
    reported_tokens: int


class PromptSize:
    """The size of the prompt in `provider_request`, before any correction by `size_cache`.

    `max_tokens` is an upper bound that takes no pass over the text: no tokenizer emits more than one token per byte,
    and no input that is stored by the provider exceeds the model's context. `estimated_tokens` is computed on demand.
    """

    def __init__(self, provider_request: ProviderRequest, size_cache: PromptSizeCache) -> None:
        self._model, self._parts = provider_request.model, provider_request.get_prompt_parts()
        self.content = content = PromptContent(
            [self._parts, {"cache_control": control}]
            if (control := provider_request.body.get("cache_control"))
            else self._parts
        )
        previous_response_id = provider_request.get_previous_response_id()
        context_tokens = size_cache.tokens_by_response_id.get(str(previous_response_id)) if previous_response_id else 0
        self.has_unknown_size = (
            context_tokens is None or content.has_stored_input or provider_request.has_stored_input()
        )
        self.hosted_tokens = (
            HOSTED_STEP_TOKENS * provider_request.count_hosted_steps()
            + SEARCH_RESULT_TOKENS * provider_request.count_searches()
        )
        self._added_tokens = 10 + provider_request.count_added_tokens() + (context_tokens or 0) + self.hosted_tokens
        self.is_self_contained = not (self.has_unknown_size or context_tokens or self.hosted_tokens)
        # Samples of calls with hosted tools do not predict the size of calls without them.
        self.sample_key = f"{self._model} with hosted tools" if self.hosted_tokens else self._model
        self.counted_tokens: int | None = None  # the provider's count
        if self.has_unknown_size:
            self.max_tokens = get_context_limit(self._model) + self.hosted_tokens
        else:
            text_bytes = max(provider_request.body_size_bytes - content.attachment_bytes, 0)
            self.max_tokens = text_bytes + content.attachment_tokens + self._added_tokens

    @functools.cached_property
    def prefix_sizes(self) -> list[tuple[int, int]]:
        """A hash of each prefix of the prompt, with that prefix's estimated token count."""
        digest, token_count = hash(self._model), self._added_tokens
        prefix_sizes = [(digest, token_count)]
        for part in self._parts:
            digest = hash((digest, encode_json(part)))
            token_count += PromptContent(part).estimate_tokens()
            prefix_sizes.append((digest, token_count))
        return prefix_sizes

    @property
    def estimated_tokens(self) -> int:
        return self.prefix_sizes[-1][1]


class PromptSizeCache:
    """The prompt sizes reported to one guard.

    Each model's worst sample is shared with other processes through a file.
    """

    def __init__(self, agent_name: str, location: Location) -> None:
        self.location = location
        self.tokens_by_response_id: dict[str, int] = {}  # the conversation's size, including that response
        self.tiers_by_model: dict[str, str] = {}  # the tier that serves requests that specify none
        self._agent_name = agent_name
        self._path = location.directory and location.directory / "prompt-sizes.json"
        self._tokens_by_digest: dict[int, int] = {}
        self._samples_by_key: dict[str, deque[SizeSample]] = {}
        self._lock = threading.RLock()

    def has_samples(self, prompt: PromptSize) -> bool:
        if prompt.sample_key not in self._samples_by_key and (
            shared_entry := self._read_shared_samples().get(f"{self._agent_name} {prompt.sample_key}")
        ):
            sample = SizeSample(shared_entry.estimated_tokens, shared_entry.reported_tokens)
            self._samples_by_key.setdefault(prompt.sample_key, deque([sample], _MAX_SAMPLES))
        return prompt.sample_key in self._samples_by_key

    def get_max_tokens(self, prompt: PromptSize) -> int:
        """Return an upper bound on `prompt`, including what a gateway has added to recent prompts."""
        if prompt.counted_tokens is not None:
            return prompt.counted_tokens + prompt.counted_tokens // 100 + prompt.hosted_tokens
        if prompt.has_unknown_size:
            return prompt.max_tokens
        return prompt.max_tokens + max((sample.shortfall_tokens for sample in self._get_samples(prompt)), default=0)

    def estimate_tokens(self, prompt: PromptSize) -> int:
        """Return a high estimate of `prompt`, which is its upper bound if only the provider knows its size."""
        if prompt.has_unknown_size:
            return self.get_max_tokens(prompt)
        samples = self._get_samples(prompt)
        density_ratio = max((sample.density_ratio for sample in samples), default=1)
        for digest, prefix_tokens in reversed(prompt.prefix_sizes if prompt.is_self_contained else ()):
            if reported_tokens := self._tokens_by_digest.get(digest):
                return (
                    reported_tokens
                    + reported_tokens // 100
                    + round((prompt.estimated_tokens - prefix_tokens) * density_ratio)
                )
        shortfall_tokens = max((sample.shortfall_tokens for sample in samples), default=0)
        return max(prompt.estimated_tokens + shortfall_tokens, round(prompt.estimated_tokens * density_ratio))

    def add_sample(self, prompt: PromptSize, reported_tokens: int) -> None:
        if prompt.has_unknown_size:
            return
        with self._lock:
            if prompt.is_self_contained:
                digest, _ = prompt.prefix_sizes[-1]
                _store_bounded(
                    self._tokens_by_digest, digest, max(reported_tokens, self._tokens_by_digest.get(digest, 0))
                )
            samples = self._samples_by_key.setdefault(prompt.sample_key, deque(maxlen=_MAX_SAMPLES))
            previous_shortfall = max((sample.shortfall_tokens for sample in samples), default=-1)
            samples.append(SizeSample(prompt.estimated_tokens, reported_tokens))
            worst_sample = max(samples, key=lambda sample: sample.shortfall_tokens)
        if self._path and worst_sample.shortfall_tokens != previous_shortfall:
            entry = _SharedSample(clock.now_ms(), worst_sample.estimated_tokens, worst_sample.reported_tokens)
            with contextlib.suppress(OSError):
                write_json(self._path, self._read_shared_samples() | {f"{self._agent_name} {prompt.sample_key}": entry})

    def store_context_size(self, response_id: str, token_count: int) -> None:
        with self._lock:
            _store_bounded(self.tokens_by_response_id, response_id, token_count)

    def _get_samples(self, prompt: PromptSize) -> list[SizeSample]:
        with self._lock:
            return list(self._samples_by_key.get(prompt.sample_key, ()))

    def _read_shared_samples(self) -> dict[str, _SharedSample]:
        with contextlib.suppress(ConfigError, msgspec.ValidationError):
            entries = msgspec.convert(self._path and read_json(self._path), dict[str, _SharedSample])
            cutoff_ms = clock.now_ms() - _SHARED_SAMPLE_TTL_MS
            return {name: entry for name, entry in entries.items() if entry.timestamp_ms > cutoff_ms}
        return {}


def _store_bounded(cache: dict[Any, int], key: object, value: int) -> None:
    cache[key] = value
    if len(cache) > _MAX_CACHED_PROMPTS:
        del cache[next(iter(cache))]
