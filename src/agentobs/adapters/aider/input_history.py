"""Lookup of prompt timestamps in aider's input history. The chat history records only the start time of each run."""

import contextlib
import os
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

_MAX_LOOKAHEAD_ENTRIES = 20  # answers to aider's confirmation questions appear between prompts


class InputHistory:
    """Reader of the `.aider.input.history` file in `directory`.

    `state` is the cursor's state, which stores the offsets of the run's first entry and of the last matched prompt.
    """

    def __init__(self, directory: str, state: dict[str, Any]) -> None:
        self.path = os.path.join(directory, ".aider.input.history")
        self.state = state

    def start_run(self, start_seconds: float) -> None:
        offset = self.state.get("run_inputs", 0)
        for end_offset, timestamp, _ in self._iter_entries(offset):
            if timestamp >= start_seconds:
                break
            offset = end_offset
        self.state["run_inputs"] = self.state["inputs"] = offset

    def find_timestamp(self, first_line: str) -> float | None:
        for end_offset, timestamp, text in islice(
            self._iter_entries(self.state.get("inputs", 0)), _MAX_LOOKAHEAD_ENTRIES
        ):
            if text == first_line:
                self.state["inputs"] = end_offset
                return timestamp
        return None

    def _iter_entries(self, offset: int) -> Iterator[tuple[int, float, str]]:
        timestamp = None
        with contextlib.suppress(OSError), open(self.path, "rb") as file:
            file.seek(offset)
            while line := file.readline(2**20):
                if line.startswith(b"# "):
                    with contextlib.suppress(ValueError, OverflowError):
                        timestamp = datetime.fromisoformat(line[2:].decode().strip()).timestamp()
                elif timestamp and line.startswith(b"+"):
                    yield file.tell(), timestamp, line[1:].decode(errors="replace").strip()
                    timestamp = None
