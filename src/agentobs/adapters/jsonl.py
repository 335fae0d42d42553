"""Incremental reader, in bounded memory, for JSON Lines files that are still being written."""

import contextlib
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, count, islice
from typing import BinaryIO

import msgspec

from agentobs.adapters.base import Cursor
from agentobs.events import LARGE_JSON_BYTES, BadRecord

type LineTruncator = Callable[[bytes], bytes] | None

MAX_LINE_BYTES = 64 * 2**20
MAX_REPAIR_BYTES = 8 * 2**20  # `repair_line` decodes a complete line, which needs several times its size in memory

_BLOCK_BYTES = 2**18
_CHECKSUM_SAMPLE_BYTES = 256
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# Python programs write NaN and Infinity, which are not valid JSON.
_LENIENT_DECODER = json.JSONDecoder(strict=False, parse_constant=str)
_PADDING_PATTERN = re.compile(r"[\s\0\ufeff]*")


def rewind_if_rewritten(path: str, cursor: Cursor) -> None:
    """Reset `cursor` if the bytes already read from `path` have changed. Call this before using `cursor.state`."""
    if cursor.offset:
        with open(path, "rb") as file:
            if compute_checksum(file, cursor.offset) != cursor.mark:
                cursor.offset = cursor.line = 0
                cursor.state = {}


def records[T](
    path: str, cursor: Cursor, decoder: msgspec.json.Decoder[T], limit: int | None = None
) -> Iterator[tuple[int, T | Mismatch | BadRecord]]:
    """Yield `(offset, record)` for each record in `path` after `cursor`, stopping after about `limit` bytes.

    While the caller holds a record, `cursor.line` is the number of lines before it.
    """
    for offsets, decoded_records, _ in read_runs(path, cursor, decoder, limit):
        first_line = cursor.line
        for cursor.line, offset, record in zip(count(first_line), offsets, decoded_records):
            yield offset, record


def read_runs[T](
    path: str,
    cursor: Cursor,
    decoder: msgspec.json.Decoder[T],
    limit: int | None = None,
    truncate_line: LineTruncator = None,
) -> Iterator[Run[T]]:
    """Yield `(offsets, records, is_valid)` for consecutive lines of `path`, with `cursor` at the first of them.

    `is_valid` is true if every record is a `T`. An unterminated last line is left for the next read. `truncate_line`
    returns the bytes to decode in place of a line longer than `LARGE_JSON_BYTES`.
    """
    cursor.more = False
    with open(path, "rb") as file:
        file.seek(cursor.offset)
        stop_offset = cursor.offset + limit if limit else sys.maxsize
        for lines, decoded_records in _decode_blocks(file, decoder.decode, stop_offset, truncate_line):
            line_count, offsets = cursor.line, list(accumulate(map(len, lines), initial=cursor.offset))
            is_terminated, location = lines[-1][-1] == 10, f"line {line_count + 1}"
            if decoded_records:
                yield offsets, decoded_records, True
            elif not is_terminated and len(lines[0]) == MAX_LINE_BYTES:
                if not (is_terminated := _skip_line(file)):
                    break
                offsets[-1] = file.tell()
                yield offsets, [BadRecord(location, f"longer than {MAX_LINE_BYTES >> 20} MiB")], False
            else:
                repaired_records = list(repair_line(lines[0], decoder, location))
                if not is_terminated and any(isinstance(record, BadRecord) for record in repaired_records):
                    break
                for record in repaired_records:
                    yield offsets, [record], False
            cursor.offset, cursor.line = offsets[-1], line_count + len(lines) - (not is_terminated)
            del lines, decoded_records  # free a long line before reading the next one
        cursor.more = cursor.offset >= stop_offset
        cursor.mark = compute_checksum(file, cursor.offset)


def _decode_blocks[T](
    file: BinaryIO, decode: Callable[[bytes], T], stop_offset: int, truncate_line: LineTruncator
) -> Iterator[tuple[list[bytes], list[T]]]:
    """Yield lines of `file` with their records, or one undecodable line with no records, up to `stop_offset`.

    Decoding a block at once is faster than alternating between reading and decoding.
    """

    def decode_long_line(line: bytes) -> T:
        return decode(truncate_line(line) if truncate_line and len(line) > LARGE_JSON_BYTES else line)

    while (start_offset := file.tell()) < stop_offset and (
        block := file.read(min(_BLOCK_BYTES, MAX_LINE_BYTES, stop_offset - start_offset))
    ):
        file.seek(start_offset + (complete_length := block.rfind(b"\n") + 1))
        if complete_length:
            yield from _decode_lines(io.BytesIO(block).readlines(complete_length), decode)
        else:
            yield from _decode_lines([_read_long_line(file)], decode_long_line)


def _read_long_line(file: BinaryIO) -> bytes:
    """Read the next line of `file`, measuring a long one first because `readline` would allocate it twice."""
    line = file.readline(min(LARGE_JSON_BYTES, MAX_LINE_BYTES))
    if len(line) < LARGE_JSON_BYTES or line[-1] == 10:
        return line
    start_offset = file.tell() - len(line)
    _skip_line(file)
    line_length = file.tell() - start_offset
    file.seek(start_offset)
    return file.read(min(line_length, MAX_LINE_BYTES))


def _decode_lines[T](lines: list[bytes], decode: Callable[[bytes], T]) -> Iterator[tuple[list[bytes], list[T]]]:
    start_index, record_iterator = 0, map(decode, lines)
    while start_index < len(lines):
        decoded_records: list[T] = []
        with contextlib.suppress(*_DECODE_ERRORS):
            # After an exception, `extend` retains the earlier items and `map` resumes at the next line.
            decoded_records.extend(record_iterator)
        if decoded_count := len(decoded_records):
            yield lines[start_index : start_index + decoded_count], decoded_records
        if failed_lines := lines[start_index + decoded_count : start_index + decoded_count + 1]:
            yield failed_lines, []
        start_index += decoded_count + 1


class Mismatch(msgspec.Struct):
    """Valid JSON that does not match the decoder's type: an unknown record type, or a malformed known one."""

    value: object
    bad: BadRecord


def to_bad_record(record: Mismatch | BadRecord) -> BadRecord:
    """Return the `BadRecord` that describes the undecodable `record`."""
    return record.bad if isinstance(record, Mismatch) else record


type Run[T] = tuple[Sequence[int], Sequence[T | Mismatch | BadRecord], bool]


def compute_checksum(file: BinaryIO, offset: int) -> int:
    """Return the CRC-32 of the first and last bytes of `file` before `offset`, for `Cursor.mark`."""
    sample_size = min(offset, _CHECKSUM_SAMPLE_BYTES)
    file.seek(0)
    head = file.read(sample_size)
    file.seek(offset - sample_size)
    return zlib.crc32(head + file.read(sample_size))


def _skip_line(file: BinaryIO) -> bool:
    while chunk := file.readline(2**20):
        if chunk[-1] == 10:
            return True
    return False


def repair_line[T](line: bytes, decoder: msgspec.json.Decoder[T], place: str) -> Iterator[T | Mismatch | BadRecord]:
    """Yield the records that can be recovered from a `line` that `decoder` rejected; errors are reported at `place`.

    Real files contain a BOM, blank lines, unpaired surrogates, two records on one line, and a record that directly
    follows a truncated one.
    """
    if len(line) > MAX_REPAIR_BYTES:
        yield BadRecord(place, "not a valid record")
        return
    text = line.decode(errors="replace").rstrip()
    position = 0
    while (padding := _PADDING_PATTERN.match(text, position)) and (position := padding.end()) < len(text):
        try:
            value, position = _LENIENT_DECODER.raw_decode(text, position)
        except ValueError, RecursionError:
            yield BadRecord(place, "not valid JSON")
            if (value := _find_last_record(text, position + 1)) is None:
                return
            position = len(text)
        try:
            yield decoder.decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        except msgspec.ValidationError as error:
            field_path = str(error).rpartition(" - at ")[2] if " - at " in str(error) else "the top level"
            yield Mismatch(value, BadRecord(place, f"an unexpected value at {field_path}"))
        except _DECODE_ERRORS:
            yield BadRecord(place, "not valid JSON")
        if not isinstance(value, dict):
            return


def _find_last_record(text: str, start_offset: int) -> object | None:
    for match in islice(re.compile(r'\{"').finditer(text, start_offset), 32):
        try:
            value, end_offset = _LENIENT_DECODER.raw_decode(text, match.start())
        except ValueError, RecursionError:
            continue
        if end_offset == len(text):
            return value  # type: ignore[no-any-return]
    return None
