"""Splitters for streamed responses, which decode only the few events that can affect the charge."""

import base64
import contextlib
import json
import re
import struct
from collections.abc import Callable
from typing import Any

import msgspec

type EventHandler = Callable[[Any], bool]
"""A callback for a decoded event, which returns whether to forward the event to the caller."""

DONE_EVENT = {"type": "[DONE]"}

_RELEVANT_PATTERN = re.compile(
    rb'sage(?!":null)|\[DONE\]|rror"|"fallback|finish(?:Reason|_reason"(?!: ?null))|groundingMetadata'
)
_FRAME_PRELUDE = struct.Struct(">II")  # the lengths of the frame and of its headers
_PRELUDE_BYTES, _CHECKSUM_BYTES = 12, 4


class ServerSentEvents:
    """A splitter for a `text/event-stream` body that passes its first event and each relevant one to `handle_event`."""

    def __init__(self, handle_event: EventHandler) -> None:
        self._handle_event = handle_event
        self._chunks: list[bytes] = []
        self._partial_line = bytearray()
        self._needs_next_event = True

    def read_chunk(self, chunk: bytes) -> bytes:
        """Consume the next `chunk` (empty at the end of the stream) and return the bytes to forward."""
        self._chunks.append(chunk)
        if self._partial_line or chunk[-1:] != b"\n":
            complete_lines, newline, remainder = chunk.rpartition(b"\n")
            if chunk and not newline:
                self._partial_line += chunk
                return b""
            chunk = bytes(self._partial_line) + complete_lines + newline
            self._partial_line[:] = remainder
        if not (self._needs_next_event or _is_relevant(chunk)):
            return chunk
        return b"".join([line for line in chunk.splitlines(keepends=True) if self._read_line(line)])

    def decode_all_events(self) -> list[Any]:
        """Return every event received so far, for a stream that did not report its usage."""
        content = b"".join(self._chunks)
        events = [decode_json(line[5:]) for line in content.splitlines() if line.startswith(b"data:")]
        return events or decode_body(content)  # some servers answer a streaming request with plain JSON

    def _read_line(self, line: bytes) -> bool:
        if not (line.startswith(b"data:") and (self._needs_next_event or _is_relevant(line))):
            return True
        self._needs_next_event = False
        return self._handle_event(DONE_EVENT if line[5:].strip() == b"[DONE]" else decode_json(line[5:]))


class AwsEvents:
    """A splitter for Bedrock's binary `application/vnd.amazon.eventstream` body, which it forwards unchanged."""

    def __init__(self, handle_event: EventHandler) -> None:
        self._handle_event = handle_event
        self._buffer = bytearray()
        self._payloads: list[bytes] = []

    def read_chunk(self, chunk: bytes) -> bytes:
        """Consume the next `chunk` and return it."""
        self._buffer += chunk
        while len(self._buffer) >= _PRELUDE_BYTES:
            frame_bytes, header_bytes = _FRAME_PRELUDE.unpack_from(self._buffer)
            if not _PRELUDE_BYTES < frame_bytes <= len(self._buffer):
                break
            payload = bytes(self._buffer[_PRELUDE_BYTES + header_bytes : frame_bytes - _CHECKSUM_BYTES])
            if b"xception" in self._buffer[_PRELUDE_BYTES : _PRELUDE_BYTES + header_bytes]:
                payload = b'{"type": "error"}'
            del self._buffer[:frame_bytes]
            if b'"bytes"' in payload:  # InvokeModel wraps each of the vendor's events
                with contextlib.suppress(ValueError, TypeError, KeyError):
                    payload = base64.b64decode(decode_json(payload)["bytes"])
            self._payloads.append(payload)
            if b"etrics" in payload or _is_relevant(payload):
                self._handle_event(decode_json(payload))
        return chunk

    def decode_all_events(self) -> list[Any]:
        """Return every event received so far, for a stream that did not report its usage."""
        return list(map(decode_json, self._payloads))


def decode_json(content: bytes | str) -> Any:
    """Return the JSON value in `content`, or `None` if it is malformed."""
    # Python's own encoder, which clients and servers use, also writes NaN, infinities and unpaired surrogates.
    for decode in (msgspec.json.decode, json.loads):
        with contextlib.suppress(ValueError, RecursionError):
            return decode(content)
    return None


def encode_json(value: object) -> bytes:
    """Return `value` as JSON, with any unpaired surrogate escaped."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(value).encode()


def decode_body(content: bytes) -> list[Any]:
    """Return the events in the JSON `content`, which is one response or an array of chunks."""
    body = decode_json(content)
    return body if isinstance(body, list) else [body]


def _is_relevant(content: bytes) -> bool:
    # Substring tests reject a text delta several times faster than the pattern does.
    text = content.decode("latin-1")
    has_marker = "sage" in text or "finish" in text or "rror" in text or "DONE" in text or "fallback" in text
    return (has_marker or "grounding" in text) and _RELEVANT_PATTERN.search(content) is not None
