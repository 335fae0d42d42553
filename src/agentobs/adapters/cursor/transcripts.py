"""Parser of Cursor's `agent-transcripts`.

They have no ids, so events are keyed by turn and by index within the turn.
"""

import os
import re
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from agentobs import events
from agentobs._util import clock
from agentobs.adapters import jsonl
from agentobs.adapters.base import Cursor
from agentobs.adapters.cursor.parser import parse_file_edit
from agentobs.adapters.cursor.records import LINE_DECODER, Block, Line, Message
from agentobs.adapters.fields import parse_timestamp_ms
from agentobs.adapters.transcripts import EventFields
from agentobs.events import BadRecord, Body, Event
from agentobs.usage import Usage

DIRECTORY_NAME = "agent-transcripts"

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_TIMESTAMP_PATTERN = re.compile(
    rf"<timestamp>[^<]{{0,20}}?({'|'.join(_MONTHS)})[a-z]* (\d\d?), (\d{{4}}),?(?: at)? (\d\d?):(\d\d)\s?([ap]m)?"
    r" ?\(UTC(?:([+-])(\d\d?)(?::?(\d\d))?)?\)",
    re.IGNORECASE,
)
_BLOCK_TYPES_BY_MARKER = {"[Thinking]": "thinking", "[Tool call]": "tool_use", "[Tool result]": "tool_result"}


def get_session_and_thread(path: str) -> tuple[str, str]:
    """Return the session id and thread id of the transcript at `path`."""
    transcript_path = Path(path)
    return (
        (transcript_path.parent.parent.name, transcript_path.stem)
        if transcript_path.parent.name == "subagents"
        else (transcript_path.stem, "")
    )


def read_events(path: str, cursor: Cursor, include_detail: bool, max_bytes: int | None) -> Iterator[Event | BadRecord]:
    lines: Iterator[tuple[int, Line | jsonl.Mismatch | BadRecord]]
    if path.endswith(".txt"):
        cursor.state, lines = {}, _parse_text_transcript(path)
    else:
        jsonl.rewind_if_rewritten(path, cursor)
        lines = jsonl.records(path, cursor, LINE_DECODER, max_bytes)
    parser = _TranscriptParser(path, cursor.state, include_detail)
    for offset, line in lines:
        if isinstance(line, Line):
            yield from parser.parse_line(line, offset)
        else:
            yield jsonl.to_bad_record(line)


class _TranscriptParser:
    def __init__(self, path: str, state: dict[str, Any], include_detail: bool) -> None:
        self.path = path
        self.session, self.thread = get_session_and_thread(path)
        self.state = state
        self.include_detail = include_detail

    def parse_line(self, line: Line, offset: int) -> Iterator[Event]:
        content = line.message.content if line.message else []
        blocks = [Block("text", content)] if isinstance(content, str) else content
        if line.role == "user":
            yield from self._parse_prompt("\n".join(block.text for block in blocks if block.type == "text"), offset)
            return
        location = self._build_location(offset)
        if line.role == "assistant":
            if not self.state.get("answered"):
                self.state["answered"] = True
                yield events.Request(
                    **location, key=self._make_turn_key(), model="", usage=Usage(), quality="unrecorded"
                )
            for block in blocks:
                yield from self._parse_block(block, location)
        elif line.type == "turn_ended" and line.status == "aborted":
            yield events.Interruption(**location, key=self._make_turn_key())
        elif line.type == "turn_ended" and line.status == "error":
            yield events.Failure(**location, key=self._make_turn_key(), text=Body(line.error))
        elif self.include_detail:
            yield events.Other(**location, type=line.type or line.role)

    def _parse_prompt(self, text: str, offset: int) -> Iterator[Event]:
        state = self.state
        state.update(
            turn=state.get("turn", 0) + 1, calls=0, answered=False, at=_extract_timestamp_ms(text) or state.get("at")
        )
        location = self._build_location(offset)
        if state["turn"] == 1 and not self.thread:
            project = Path(self.path.rpartition(DIRECTORY_NAME)[0]).name
            yield events.SessionInfo(**location, cwd=_resolve_project_directory(project))
        elif state["turn"] == 1 and self.include_detail:
            yield events.Subagent(**location)
        prefix, opening_tag, remainder = text.partition("<user_query>")
        query, _, suffix = remainder.partition("</user_query>")
        if opening_tag and self.include_detail and (context_text := (prefix + suffix).strip()):
            yield events.Context(**location, key=self._make_turn_key(), label="client message", text=Body(context_text))
        yield events.Prompt(**location, key=self._make_turn_key(), text=Body((query if opening_tag else text).strip()))

    def _parse_block(self, block: Block, location: EventFields) -> Iterator[Event]:
        if block.type == "tool_use":
            self.state["calls"] = self.state.get("calls", 0) + 1
        key = f"{self._make_turn_key()}/{self.state.get('calls', 0)}"
        if block.type == "tool_use":
            yield events.ToolCall(**location, key=key, name=block.name, input=Body(block.input))
            if self.include_detail:
                yield from parse_file_edit(block.name, Body(block.input), Body(), key, location)
        elif block.type == "tool_result" and self.state.get("calls"):
            yield events.ToolResult(**location, key=key, status="success", output=Body(block.text.strip()))
        elif not self.include_detail:
            return
        elif block.type == "thinking":
            yield events.Reasoning(**location, text=Body((block.thinking or block.text).strip()))
        elif block.type != "text":
            yield events.Other(**location, type=block.type)
        elif text := block.text.strip().removesuffix("[REDACTED]").strip():  # a placeholder for hidden reasoning
            yield events.Reply(**location, text=Body(text))

    def _make_turn_key(self) -> str:
        return f"{self.session}/{self.thread}/{self.state.get('turn', 0)}"

    def _build_location(self, offset: int) -> EventFields:
        return EventFields(
            session=self.session, at=parse_timestamp_ms(self.state.get("at")), thread=self.thread, offset=offset
        )


def _parse_text_transcript(path: str) -> Iterator[tuple[int, Line]]:
    """Yield the lines of the legacy plain-text transcript at `path`, converted to the JSON Lines schema."""
    role, block_type = "", "text"
    texts: list[str] = []

    def flush_block() -> Iterator[tuple[int, Line]]:
        if role and (block_type != "text" or "".join(texts).strip()):
            block = Block(block_type, "".join(texts))
            if block_type == "tool_use":
                block.name = texts[0].strip()
                block.input = {
                    name.strip(): value.strip()
                    for name, _, value in (argument_line.partition(":") for argument_line in texts[1:])
                }
            yield 0, Line(role=role, message=Message([block]))
        texts.clear()

    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for text in file:
            marker = text[: text.find("]") + 1]
            if text.rstrip() in ("user:", "assistant:"):
                yield from flush_block()
                role, block_type = text.rstrip()[:-1], "text"
            elif role == "assistant" and marker in _BLOCK_TYPES_BY_MARKER:
                yield from flush_block()
                block_type = _BLOCK_TYPES_BY_MARKER[marker]
                texts.append("" if block_type == "tool_result" else text[len(marker) :])
            elif block_type in ("tool_use", "tool_result") and not text.startswith((" ", "\t")):
                yield from flush_block()
                block_type = "text"
                texts.append(text)
            else:
                texts.append(text)
    yield from flush_block()


def _extract_timestamp_ms(prompt: str) -> int | None:
    if not (match := _TIMESTAMP_PATTERN.search(prompt)):
        return None
    month, day, year, hour, minute, meridiem, offset_sign, offset_hours, offset_minutes = match.groups()
    hour = int(hour) % 12 + 12 * (meridiem.lower() == "pm") if meridiem else int(hour)
    utc_offset = timedelta(hours=int(offset_hours or 0), minutes=int(offset_minutes or 0))
    try:
        zone = timezone(-utc_offset if offset_sign == "-" else utc_offset)
        return clock.to_ms(
            datetime(int(year), _MONTHS.index(month.lower()) + 1, int(day), hour, int(minute), tzinfo=zone)
        )
    except ValueError:
        return None


def _resolve_project_directory(slug: str) -> str | None:
    """Return the existing directory that `slug` encodes, or `None`.

    Cursor replaces each separator, dot and space with a dash, so the path can be recovered only from the file system.
    """

    def search_directory(directory: str, remainder: str) -> str | None:
        if not remainder:
            return directory
        try:
            names = sorted(os.listdir(directory))
        except OSError:
            return None
        for name in names:
            name_slug = _slugify_name(name)
            if (
                name_slug
                and remainder.startswith(name_slug)
                and (match := search_directory(os.path.join(directory, name), remainder[len(name_slug) :]))
            ):
                return match
        return None

    remainder = _slugify_name(slug)
    if not remainder:
        return None
    return (
        search_directory(f"{remainder[0].upper()}:\\", remainder[2:])
        if os.name == "nt"
        else search_directory("/", remainder)
    )


def _slugify_name(name: str) -> str:
    return "".join(f"{word}-" for word in re.findall("[a-z0-9]+", name.lower()))
