"""The spool, a directory of JSON Lines files with batches not yet in the ledger, which any process may replay.

A blank line seals a file: nothing more will be appended, so the process that replays it may delete it.
"""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from agentobs._util.files import ensure_private_directory
from agentobs.store.rows import Batch

_APPEND_WINDOW_NS = 10**9  # how long a file stays open for appends
_AUTO_SEAL_AGE_NS = 30 * _APPEND_WINDOW_NS  # the age at which a file counts as sealed
_OPEN_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)

_encode_batch = msgspec.json.Encoder().encode
_decode_batch = msgspec.json.Decoder(Batch).decode


class SpoolFile(NamedTuple):
    """The contents of one spool file, merged into one `batch`."""

    path: str
    batch: Batch
    is_sealed: bool


class Spool:
    """The spool in `directory`. As with ledger commits, a written batch survives the process but is not fsynced."""

    def __init__(self, directory: Path) -> None:
        self._other_directory = str(directory / "spool")
        self._spend_directory = str(directory / "spool-spend")  # separate, because every budget check reads it
        self._lock = threading.Lock()
        self._descriptor: int | None = None
        self._opened_at_ns = 0

    def write_batch(self, batch: Batch) -> None:
        """Write `batch` to a new, sealed file."""
        directory = self._spend_directory if batch.requests else self._other_directory
        os.close(self._create_file(directory, _encode_batch(batch) + b"\n\n"))

    def append_batch(self, batch: Batch) -> None:
        """Append `batch`, which must contain no spend, to a file that stays open until `seal_file`."""
        line = _encode_batch(batch) + b"\n"
        with self._lock:
            if self._descriptor is None or not 0 <= time.time_ns() - self._opened_at_ns < _APPEND_WINDOW_NS:
                self._seal_open_file()
                self._opened_at_ns, self._descriptor = time.time_ns(), self._create_file(self._other_directory, line)
            elif os.write(self._descriptor, line) < len(line):
                self._seal_open_file()
                raise OSError("the disk is full")

    def seal_file(self) -> None:
        """Seal and close the file that `append_batch` has open, if any."""
        with self._lock:
            self._seal_open_file()

    def has_spend_directory(self) -> bool:
        """Return whether spend was ever spooled here, which is cheaper to check than listing the files."""
        return os.access(self._spend_directory, os.F_OK)

    def iter_files(self, *, spend_only: bool = False) -> Iterator[SpoolFile]:
        """Yield each spool file, oldest first, or with `spend_only` just those with requests.

        A truncated line was never acknowledged, so it is skipped.
        """
        for directory in (self._spend_directory,) if spend_only else (self._spend_directory, self._other_directory):
            for name in sorted(os.listdir(directory)) if os.access(directory, os.F_OK) else ():
                if (created_at_ns := name.partition("-")[0]).isdigit():
                    age_ns = time.time_ns() - int(created_at_ns)
                    yield _read_file(os.path.join(directory, name), is_sealed=age_ns > _AUTO_SEAL_AGE_NS)

    def remove_file(self, spool_file: SpoolFile) -> None:
        """Delete the replayed `spool_file` if it is sealed."""
        if spool_file.is_sealed:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                os.unlink(spool_file.path)

    def _create_file(self, directory: str, data: bytes) -> int:
        ensure_private_directory(Path(directory).parent)
        path = ensure_private_directory(Path(directory)) / f"{time.time_ns()}-{os.urandom(4).hex()}.jsonl"
        descriptor = os.open(path, _OPEN_FLAGS, 0o600)
        try:
            if os.write(descriptor, data) < len(data):
                raise OSError("the disk is full")
        except OSError:  # a full disk still allows empty files, so each call would otherwise leave one
            os.close(descriptor)
            os.unlink(path)
            raise
        return descriptor

    def _seal_open_file(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError), open(descriptor, "wb") as file:
                file.write(b"\n")


def _read_file(path: str, is_sealed: bool) -> SpoolFile:
    combined_batch = Batch()
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        for line in file:
            try:
                combined_batch.extend(_decode_batch(line))
            except msgspec.DecodeError:
                is_sealed |= line == b"\n"
    return SpoolFile(path, combined_batch, is_sealed)
