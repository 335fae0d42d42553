"""Reader of Zstandard-compressed rollouts. Offsets refer to the decompressed text."""

import io
import os
import sys
from collections.abc import Iterator
lazy from compression import zstd

from agentobs.adapters import jsonl
from agentobs.adapters.base import Cursor
from agentobs.adapters.codex.records import RECORD_DECODER, Record
from agentobs.events import BadRecord

SUFFIX = ".zst"


def rewind_if_rewritten(path: str, cursor: Cursor) -> None:
    """Reset `cursor` if the size of the file at `path` has changed.

    A compressed file is only ever replaced as a whole. Its events have the same keys as before compression.
    """
    if cursor.mark != (size_bytes := os.path.getsize(path)):
        cursor.offset, cursor.line, cursor.mark, cursor.state = 0, 0, size_bytes, {}


def read_runs(path: str, cursor: Cursor, max_bytes: int | None = None) -> Iterator[jsonl.Run[Record]]:
    """Yield the records after `cursor` in the compressed file at `path`, in the format of `jsonl.read_runs`.

    Resuming decompresses all earlier data, so `max_bytes` is raised to at least an eighth of the cursor's offset.
    """
    cursor.more = False
    stop_offset = cursor.offset + max(max_bytes, cursor.offset // 8) if max_bytes else sys.maxsize
    with zstd.ZstdFile(path) as file:
        try:
            file.seek(cursor.offset)
            while not cursor.more and (line := file.readline(jsonl.MAX_LINE_BYTES)):
                for record in _decode_line(line, file, f"line {cursor.line + 1}"):
                    yield [cursor.offset], [record], isinstance(record, Record)
                cursor.offset, cursor.line = file.tell(), cursor.line + 1
                cursor.more = cursor.offset >= stop_offset
        except zstd.ZstdError, EOFError:
            bad_record = BadRecord(f"line {cursor.line + 1}", "the compressed data is corrupt from this line onward")
            yield [cursor.offset], [bad_record], False


def _decode_line(line: bytes, file: io.BufferedIOBase, location: str) -> Iterator[Record | jsonl.Mismatch | BadRecord]:
    if len(line) == jsonl.MAX_LINE_BYTES and line[-1] != 10:
        while (chunk := file.readline(2**20)) and chunk[-1] != 10:
            pass
        return iter([BadRecord(location, f"longer than {jsonl.MAX_LINE_BYTES >> 20} MiB")])
    try:
        return iter([RECORD_DECODER.decode(line)])
    except ValueError, RecursionError:
        return jsonl.repair_line(line, RECORD_DECODER, location)
