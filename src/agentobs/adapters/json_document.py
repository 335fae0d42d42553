"""Decoding of files that contain one JSON value and are rewritten in place."""

import os
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from agentobs.adapters.jsonl import Mismatch, repair_line
from agentobs.events import BadRecord

MAX_DOCUMENT_BYTES = 512 * 2**20

SHALLOW_DECODER = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw] | None)

_MUTABLE_TAIL_LENGTH = 16  # number of trailing messages that a client may still modify
_MAX_DROPPED_FIELDS = 8
# Dropping any part of these fields would silently produce incorrect totals.
_REQUIRED_FIELDS = ("tokens", "messages", "requests", "items")
_FIELD_PATH_PATTERN = r"`\$((?:\[\d+\])*(?:\.[\w$]+(?:\[\d+\])*)*\.[\w$]+)"


class Checkpoint:
    """Position at which to resume parsing a document's `messages`; a change before it restarts from index 0.

    `state` is the cursor's state, and `context` is any other value that the events depend on. `parser_state` is the
    value that was passed to `save_position`.
    """

    def __init__(self, messages: Sequence[msgspec.Raw | bytes], state: dict[str, Any], context: object = None) -> None:
        self._messages, self._state = messages, state
        index, digest, parser_state = state.pop("bookmark", (0, None, None))
        self._index, self._digest = 0, zlib.crc32(ascii(context).encode())
        if index <= len(messages) and self._compute_digest(index) == digest:
            self._index, self._digest, state["bookmark"] = index, digest, (index, digest, parser_state)
        self.start_index = self._index
        self.parser_state: Any = parser_state if self.start_index else None

    def save_position(self, index: int, parser_state: object) -> None:
        """Record that parsing can resume at `index` with `parser_state`, a JSON value without transcript text."""
        if index <= len(self._messages) - _MUTABLE_TAIL_LENGTH:
            self._index, self._digest = index, self._compute_digest(index)
            self._state["bookmark"] = index, self._digest, parser_state

    def _compute_digest(self, end_index: int) -> int:
        digest = self._digest
        for message in self._messages[self._index : end_index]:
            digest = zlib.crc32(message, digest)
        return digest


def read_document[T](
    path: str, decoder: msgspec.json.Decoder[T], bad_records: list[BadRecord] | None = None
) -> T | BadRecord:
    """Decode the JSON file at `path` with `decoder`.

    If `bad_records` is given, an optional field of the wrong type is dropped and reported there, instead of
    invalidating the whole file.
    """
    if os.path.getsize(path) > MAX_DOCUMENT_BYTES:
        return BadRecord("", f"larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
    data = Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    return decode_record(data, decoder, "") if bad_records is None else decode_leniently(data, decoder, bad_records)


def decode_record[T](data: bytes, decoder: msgspec.json.Decoder[T], location: str) -> T | BadRecord:
    """Decode `data`, a document or one record of a larger store; return a `BadRecord` at `location` on failure."""
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError) as error:
        repaired_record = next(repair_line(data, decoder, location), BadRecord(location, "empty"))
        if (
            isinstance(repaired_record, BadRecord)
            and isinstance(error, msgspec.ValidationError)
            and " - at " in str(error)
        ):
            # The data was too long to repair, so report the location from the original error.
            return BadRecord(location, f"an unexpected value at {str(error).rpartition(' - at ')[2]}")
        return repaired_record.bad if isinstance(repaired_record, Mismatch) else repaired_record


def decode_leniently[T](data: bytes, decoder: msgspec.json.Decoder[T], bad_records: list[BadRecord]) -> T | BadRecord:
    error_messages = []
    while isinstance(value := decode_record(data, decoder, ""), BadRecord):
        error_messages.append(value.problem)
        if len(error_messages) > _MAX_DROPPED_FIELDS or not (reduced_data := _drop_invalid_field(value.problem, data)):
            return BadRecord("", f"{error_messages[0]}, so nothing in this file is counted")
        data = reduced_data
    bad_records += (
        BadRecord("", f"{error_message}, so the file is read without that field") for error_message in error_messages
    )
    return value


def _drop_invalid_field(error_message: str, data: bytes) -> bytes | None:
    path_segments = re.findall(r"[\w$]+", match[1]) if (match := re.search(_FIELD_PATH_PATTERN, error_message)) else []
    try:
        return _drop_field(data, path_segments) if path_segments and path_segments[0] not in _REQUIRED_FIELDS else None
    except ValueError, LookupError, RecursionError:
        return None


def _drop_field(data: bytes, path_segments: Sequence[str]) -> bytes:
    container: Any = SHALLOW_DECODER.decode(data)
    key = int(path_segments[0]) if isinstance(container, list) else path_segments[0]
    if len(path_segments) == 1:
        del container[key]
    else:
        container[key] = msgspec.Raw(_drop_field(container[key], path_segments[1:]))
    return msgspec.json.encode(container)
