"""Parser that converts `.aider.chat.history.md` to canonical events.

The format has no escaping. aider ends each of its own messages with two spaces, which distinguishes them from a reply
with the same prefix. If a file's trailing spaces were stripped, lines are classified by their prefix only.
"""

import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, BinaryIO

from agentobs import events
from agentobs.adapters import jsonl
from agentobs.adapters.aider.input_history import InputHistory
from agentobs.adapters.base import Cursor
from agentobs.adapters.fields import compute_digest
from agentobs.adapters.transcripts import EventFields
from agentobs.events import BadRecord, Body, Event
from agentobs.usage import Usage

_NUMBER_REGEX = r"(\d[\d,]{0,12}(?:\.\d{1,3})?k?)"
_RUN_START_PATTERN = re.compile(r"# aider chat started at (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)\s*$")
_TOKENS_PATTERN = re.compile(
    rf"> Tokens: {_NUMBER_REGEX} sent(?:, {_NUMBER_REGEX} cache write)?"
    rf"(?:, {_NUMBER_REGEX} (?:cache hit|cached))?, {_NUMBER_REGEX} received"
)
_COST_PATTERN = re.compile(r"Cost: \$(\d{1,6}(?:\.\d{1,20})?) (?:message|request)")
_MODEL_PATTERN = re.compile(r"> (Main model|Models?|Editor model): (\S+) with (.*)")
_FAILURE_PATTERN = re.compile(r"> (?:litellm\.\w+|\w+Error): ")
_THINKING_PATTERN = re.compile(r"\s*<(thinking-content-\w+)>(.*?)</\1>", re.DOTALL)
_PROMPT_COMMANDS = ("/ask ", "/code ", "/architect ", "/context ", "/help ")
_MAX_LINE_BYTES = 2**22


def hash_path(path: str) -> str:
    """Return a short hash of `path` for use in session ids, since runs in two repositories can start in one second."""
    return compute_digest(os.path.realpath(path))[:6]


def normalize_model_name(name: str) -> str:
    provider, _, model = name.partition("/")
    if provider == "ollama_chat":
        return f"ollama/{model}"
    return model if provider in ("anthropic", "openai", "gemini") and model else name


def read_events(path: str, cursor: Cursor, include_detail: bool, max_bytes: int | None) -> Iterator[Event | BadRecord]:
    jsonl.rewind_if_rewritten(path, cursor)
    stop_offset = cursor.offset + max_bytes if max_bytes else None
    with open(path, "rb") as file:
        parser = _HistoryParser(path, file, cursor, include_detail)
        cursor.more = False
        while parser.next_line is not None and not cursor.more:
            offset, line_number = parser.offset, parser.line_number
            if (parsed_events := parser.parse_block()) is None:
                cursor.offset, cursor.line = offset, line_number
                break
            yield from parsed_events
            cursor.offset, cursor.line = parser.offset, parser.line_number
            cursor.more = stop_offset is not None and cursor.offset >= stop_offset
        cursor.mark = jsonl.compute_checksum(file, cursor.offset)


def read_session_events(path: str, session: str) -> Iterator[Event | BadRecord]:
    is_in_session = False
    for event in read_events(path, Cursor(), include_detail=True, max_bytes=None):
        if isinstance(event, Event):
            if is_in_session and event.session != session:
                return
            is_in_session = event.session == session
        if is_in_session:
            yield event


class _HistoryParser:
    """Parser of the chat history in `file`. `next_line` is the next complete line, which starts at byte `offset`."""

    def __init__(self, path: str, file: BinaryIO, cursor: Cursor, include_detail: bool) -> None:
        self.directory = os.path.dirname(os.path.abspath(path))
        self.path_hash = hash_path(path)
        self.file = file
        self.state: dict[str, Any] = cursor.state
        self.input_history = InputHistory(self.directory, self.state)
        self.include_detail = include_detail
        self.offset = self.block_offset = file.seek(cursor.offset)
        self.line_number = cursor.line - 1
        self.next_line: str | None = None
        self.last_reply = ""
        self._consume_line()

    def parse_block(self) -> list[Event | BadRecord] | None:
        """Return the events of the next block of lines, or `None` if the block may be incomplete."""
        self.block_offset = self.offset
        line = self._consume_line()
        if start_match := _RUN_START_PATTERN.match(line):
            return self._parse_run_start(start_match[1])
        if "run" not in self.state or not line.strip():
            return []
        if self._is_prompt(line):
            lines = [line]
            while self.next_line is not None and self._is_prompt(self.next_line):
                lines.append(self._consume_line())
            if self.next_line is None and not self.include_detail:
                return None
            return self._parse_prompt("\n".join(line[5:].rstrip() for line in lines))
        if tokens_match := _TOKENS_PATTERN.match(line):
            if not _COST_PATTERN.search(line):
                if self.next_line is None and tokens_match[2] and tokens_match[3] and not line.endswith("  "):
                    return None
                if self.next_line is not None and _COST_PATTERN.match(self.next_line.removeprefix("> ")):
                    line += " " + self._consume_line()
            if self._is_client_line(line):
                return [self._build_request(tokens_match, line)]
        elif line.startswith(">") and self._is_client_line(line):
            self.state["marked"] = line.endswith("  ")
            return self._parse_client_message(line.rstrip())
        return self._parse_reply(line) if self.include_detail else []

    def _consume_line(self) -> str:
        consumed_line, self.offset = self.next_line, self.file.tell()
        self.line_number += 1
        data = chunk = self.file.readline(_MAX_LINE_BYTES)
        while chunk and chunk[-1] != 10:
            chunk = self.file.readline(_MAX_LINE_BYTES)
        self.next_line = data.decode(errors="replace").removeprefix("\ufeff").rstrip("\r\n") if chunk else None
        return consumed_line or ""

    def _is_client_line(self, line: str) -> bool:
        return line.endswith("  ") or not self.state.get("marked")

    def _is_prompt(self, line: str) -> bool:
        return line.startswith("#### ") and self._is_client_line(line)

    def _build_location(self) -> EventFields:
        timestamp = datetime.fromtimestamp(self.state["at"], UTC)
        return EventFields(
            session=f"{self.state['run']}-{self.path_hash}", at=timestamp, thread="", offset=self.block_offset
        )

    def _make_event_key(self, text: str) -> str:
        """Return the key of the next event, whose content is `text`.

        The key excludes the file's path, so a copied or moved repository is counted once.
        """
        self.state["events"] += 1
        return f"{self.state['run']}/{self.state['events']}/{compute_digest(text)}"

    def _parse_run_start(self, start_time: str) -> list[Event | BadRecord]:
        try:
            timestamp_seconds = datetime.fromisoformat(start_time).timestamp()
        except ValueError, OverflowError, OSError:
            return [BadRecord(f"line {self.line_number}", f"an invalid start time {start_time!r}")]
        run_id = re.sub("[-:]", "", start_time).replace(" ", "-")
        if run_id != self.state.get("run"):
            self.state["events"] = 0
        self.state.update(
            run=run_id, at=timestamp_seconds, model="", editor="", architect=False, answered=False, marked=False
        )
        self.input_history.start_run(timestamp_seconds)
        return [events.SessionInfo(**self._build_location(), opened=True, cwd=self.directory)]

    def _parse_prompt(self, text: str) -> list[Event | BadRecord]:
        self.state["at"] = max(
            self.state["at"], self.input_history.find_timestamp(text.partition("\n")[0].strip()) or 0
        )
        self.state["answered"] = False
        if text == "<blank>" or (text.startswith(("/", "!")) and not text.startswith(_PROMPT_COMMANDS)):
            return self._build_context("command", text)
        return [events.Prompt(**self._build_location(), key=self._make_event_key(text), text=Body(text))]

    def _parse_client_message(self, line: str) -> list[Event | BadRecord]:
        text = line[2:]
        if model_match := _MODEL_PATTERN.match(line):
            is_editor_model = model_match[1] == "Editor model"
            self.state["editor" if is_editor_model else "model"] = normalize_model_name(model_match[2])
            if not is_editor_model:
                self.state["architect"] = "architect" in model_match[3]
        elif text.startswith("Aider v"):
            return [events.SessionInfo(**self._build_location() | {"at": None}, version=text.removeprefix("Aider v"))]
        elif _FAILURE_PATTERN.match(line):
            return [events.Failure(**self._build_location(), key=self._make_event_key(text), text=Body(text))]
        elif text == "^C again to exit":
            return [events.Interruption(**self._build_location(), key=self._make_event_key(text), text=Body(text))]
        elif self.include_detail and text.startswith("Applied edit to "):
            path = text.removeprefix("Applied edit to ")
            return [
                events.FileEdit(**self._build_location(), path=path, diff=Body(_extract_diff(self.last_reply, path)))
            ]
        return self._build_context("client message", text)

    def _build_context(self, label: str, text: str) -> list[Event | BadRecord]:
        return [events.Context(**self._build_location(), label=label, text=Body(text))] if self.include_detail else []

    def _parse_reply(self, first_line: str) -> list[Event | BadRecord]:
        lines = [first_line]
        while (line := self.next_line) is not None and not (
            _RUN_START_PATTERN.match(line)
            or _TOKENS_PATTERN.match(line)
            or self._is_prompt(line)
            or (line.startswith("> ") and self._is_client_line(line))
        ):
            lines.append(self._consume_line())
        parsed_events: list[Event | BadRecord] = []
        text = "\n".join(lines).strip()
        if text.startswith("> ") and (end_offset := text.find("  \n")) > 0:  # a multiline client message
            parsed_events += self._build_context("client message", text[2:end_offset])
            text = text[end_offset:].strip()
        if thinking_match := _THINKING_PATTERN.match(text):
            parsed_events.append(events.Reasoning(**self._build_location(), text=Body(thinking_match[2].strip())))
            text = text[thinking_match.end() :].strip()
        self.last_reply = text
        return [*parsed_events, events.Reply(**self._build_location(), text=Body(text))] if text else parsed_events

    def _build_request(self, tokens_match: re.Match[str], line: str) -> Event:
        sent_tokens, cache_write, cache_read, output_tokens = map(_parse_count, tokens_match.groups())
        # `sent_tokens` counts cache writes twice, except in old versions, where the remainder is too small for that.
        uncached_input = sent_tokens - cache_write - cache_read
        rounding_tolerance = 1_000 if sent_tokens >= 10_000 else 100
        if uncached_input >= cache_write - rounding_tolerance:
            uncached_input -= cache_write
        state, cost_match = self.state, _COST_PATTERN.search(line)
        is_editor_request, state["answered"] = state["architect"] and state["answered"], True
        return events.Request(
            **self._build_location(),
            key=self._make_event_key(tokens_match[0]),
            model=(is_editor_request and state["editor"]) or state["model"],
            usage=Usage(
                input=max(uncached_input, 0), output=output_tokens, cache_read=cache_read, cache_write=cache_write
            ),
            quality="estimated",
            reported_usd=Decimal(cost_match[1]) if cost_match else None,
            trust_reported=True,
        )


def _parse_count(number: str | None) -> int:
    digits = (number or "0").replace(",", "")
    return min(int(Decimal(digits.removesuffix("k")) * (1_000 if digits.endswith("k") else 1)), 10**12)


def _extract_diff(reply: str, path: str) -> str:
    """Return the SEARCH/REPLACE blocks for `path` in `reply` as a diff."""
    diff_lines, block_path, line_prefix = [], "", ""
    for line in reply.splitlines():
        if line.startswith("<<<<<<< SEARCH"):
            line_prefix = "-"
        elif line_prefix and line.startswith(("=======", ">>>>>>> REPLACE")):
            line_prefix = "+" if line[0] == "=" else ""
        elif line_prefix and block_path == path:
            diff_lines.append(line_prefix + line)
        elif not line_prefix and line.strip() and not line.startswith("```"):
            block_path = line.strip(" `*#:")
    return "\n".join(diff_lines)
