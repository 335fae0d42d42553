"""Canonical events: the common record format for transcripts, hooks and SDK calls.

Events contain the source's data unredacted. Redaction is applied when they are written to the ledger.
"""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from decimal import Decimal
from itertools import islice
from typing import Any, Literal

import attrs
import msgspec

from agentobs.usage import Usage

__all__ = [
    "BadRecord",
    "Body",
    "Compaction",
    "Context",
    "Event",
    "Failure",
    "FileEdit",
    "Interruption",
    "Message",
    "Other",
    "Prompt",
    "Quality",
    "RateLimit",
    "Reasoning",
    "Reply",
    "Request",
    "SessionInfo",
    "Status",
    "Subagent",
    "ToolCall",
    "ToolResult",
    "UnknownSchema",
]

Status = Literal["pending", "success", "error", "declined", "blocked"]
"""The status of a tool call. `declined` means refused by the user, and `blocked` refused by a hook or rule."""

Quality = Literal["unrecorded", "estimated", "floor", "exact"]
"""The accuracy of a request's token counts. `floor` is a lower bound, and `unrecorded` means unknown, not zero."""

LARGE_JSON_BYTES = 4 * 2**20  # Decoding JSON can take several times its size in memory.

_MAX_STRING_BYTES = 2**16
_JSON_STRING_PATTERN = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_MAX_SAMPLE_DECODE_BYTES = 8 * 2**20  # Many small values take 25 times their encoded size once decoded.
_COMPLETE_CHARACTERS_PATTERN = re.compile(rb'"(?:[^"\\]+|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....|\\[^u])*+')


class Body(msgspec.Struct, eq=False, frozen=True, gc=False):
    """Lazily decoded text or tool arguments.

    `source` is a Python value or a `msgspec.Raw` JSON fragment. The optional `read` function converts it to the value.
    """

    _source: object = ""
    _read: Callable[[Any], object] | None = None

    def value(self, at_least: int | None = None) -> Any:
        """Decode the body to a Python value. Very long text may be truncated after `at_least` characters."""
        source = self._source
        if type(source) is msgspec.Raw and at_least and len(source) > 64 * at_least:
            if memoryview(source)[0] == ord('"'):
                source = msgspec.Raw(_truncate_json_string(memoryview(source), 12 * at_least + 16))
            elif len(source) > LARGE_JSON_BYTES:
                source = msgspec.Raw(truncate_long_strings(source))
        return self._decode_source(source) if self._read or type(source) is msgspec.Raw else source

    def _decode_source(self, source: Any) -> Any:
        """Decode `source`, or return it undecoded if it has an unexpected shape."""
        try:
            return (self._read or decode_json)(source)
        except ValueError, TypeError, LookupError, AttributeError, RecursionError:
            return str(source, errors="replace") if type(source) is msgspec.Raw else source

    def sample(self, at_least: int) -> tuple[Any, int]:
        """Return `value(at_least)` and the body's full length in characters.

        The length is that of the source if the value is truncated or is not text.
        """
        source = self._source
        if type(source) is not msgspec.Raw:
            return (value := self.value()), _estimate_text_length(value, 3)
        if (size_bytes := len(source)) <= 64 * at_least:
            value, is_complete = self._decode_source(source), True
        elif size_bytes > _MAX_SAMPLE_DECODE_BYTES and not self._read and memoryview(source)[0] != ord('"'):
            value, is_complete = str(memoryview(source)[: 12 * at_least], errors="replace"), False
        else:  # A large list of parts may be mostly image data, which decodes to a short placeholder.
            value = self.value(at_least)
            is_untruncated = size_bytes <= LARGE_JSON_BYTES or _estimate_text_length(value, 0) < _MAX_STRING_BYTES // 13
            is_complete = is_untruncated and memoryview(source)[0] != ord('"')
        return value, len(value) if is_complete and type(value) is str else size_bytes

    def text(self) -> str:
        """Return the body as text, encoding any non-string value as JSON."""
        value = self.value()
        if value is None or isinstance(value, str):
            return value or ""
        return msgspec.json.encode(value, enc_hook=str).decode()

    def __repr__(self) -> str:
        return "Body(…)"


def sample_bodies(bodies: list[Body], min_chars: int) -> tuple[list[Any], list[int]]:
    """Return the values and the sizes from `Body.sample` for `bodies`, as two lists. An absent body gives "" and 0."""
    values, char_counts = [], []
    for body in bodies:
        value, char_count = body.sample(min_chars)
        values.append("" if value is None else value)
        char_counts.append(0 if value is None else char_count)
    return values, char_counts


def _truncate_json_string(json_string: memoryview, max_bytes: int) -> bytes:
    """Truncate `json_string` at a character boundary within `max_bytes`.

    One escaped character takes up to 12 bytes.
    """
    prefix_match = _COMPLETE_CHARACTERS_PATTERN.match(
        str(json_string[:max_bytes], errors="replace").removesuffix("\ufffd").encode()
    )
    return prefix_match[0] + b'"' if prefix_match else bytes(json_string)


def truncate_long_strings(json_bytes: bytes | msgspec.Raw, start_offset: int = 0) -> bytes:
    """Return `json_bytes` with each long string after `start_offset` truncated to 5,000 or more characters."""
    json_view, end_offset = memoryview(json_bytes), 0
    chunks: list[bytes | memoryview] = []
    for string_match in _JSON_STRING_PATTERN.finditer(json_view, start_offset):
        if string_match.end() - string_match.start() > _MAX_STRING_BYTES and string_match.end() < len(json_view):
            chunks += (
                json_view[end_offset : string_match.start()],
                _truncate_json_string(json_view[string_match.start() :], _MAX_STRING_BYTES),
            )
            end_offset = string_match.end()
    return b"".join([*chunks, json_view[end_offset:]])


def _estimate_text_length(value: object, max_depth: int) -> int:
    """Estimate the length of the text in `value`, sampling 30 items per container down to `max_depth` levels."""
    if isinstance(value, str | bytes):
        return len(value)
    if max_depth and isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return sum(_estimate_text_length(item, max_depth - 1) for item in islice(items, 30)) * max(len(value), 30) // 30
    return 0


def decode_json(raw: msgspec.Raw, decode: Callable[[Any], Any] = msgspec.json.decode) -> Any:
    """Decode the JSON fragment `raw` with `decode`. Return `None` if `raw` is empty (an absent field)."""
    try:
        return decode(raw) if len(raw) else None
    except UnicodeDecodeError, msgspec.DecodeError:  # `msgspec.Raw` is not validated as UTF-8.
        return decode(str(raw, errors="replace"))


class Event(msgspec.Struct, kw_only=True, gc=False):
    """Base class of all events.

    Attributes:
        session: The agent's id for the top-level session.
        at: When the event occurred, if recorded.
        key: Unique among the agent's events of this type across all sessions. A copy in a forked session, or the same
            call seen by a hook, has the same key and is counted once.
        thread: The subagent's id, or "" for the main thread.
        offset: Where the event's record starts in its source.
    """

    session: str
    at: datetime | None
    key: str = ""
    thread: str = ""
    offset: int = 0


class SessionInfo(Event, kw_only=True):
    """Session metadata. When several are merged, the earliest `cwd` and the latest `title` take precedence.

    `opened` means that the session began no earlier than `at`. If two sessions contain the same event, the one opened
    first owns it. `fidelity` is `coarse` when only the duration and exit code are known.
    """

    opened: bool = False
    cwd: str | None = None
    branch: str | None = None
    version: str | None = None
    title: str | None = None
    parent: str | None = None
    labels: Mapping[str, str] | None = None
    exit_code: int | None = None
    fidelity: Literal["rich", "coarse"] | None = None


class Request(Event, kw_only=True):
    """One model request, or the sum of `count` requests (`is_sum`) if the agent records only totals.

    Of two records with the same key, the main thread's takes precedence, then the larger. `reported_usd` is the cost
    that the agent reported. It is used as the cost if `trust_reported` is true, and otherwise only to enforce a budget
    when the model has no price.
    """

    model: str
    usage: Usage
    tier: str = "standard"
    quality: Quality = "exact"
    is_sum: bool = False
    count: int = 1
    reported_usd: Decimal | None = None
    trust_reported: bool = False


class ToolCall(Event, kw_only=True):
    """A call of the tool `name` with the arguments `input`."""

    name: str
    input: Body


class ToolResult(Event, kw_only=True):
    """The result of the `ToolCall` with the same `key`."""

    status: Status
    output: Body
    duration_ms: int | None = None


class Message(Event, kw_only=True):
    """Base class of events whose content is `text`."""

    text: Body = Body()


class Prompt(Message, kw_only=True):
    """A user prompt or, in a subagent's thread, the subagent's task."""


class Reply(Message, kw_only=True):
    """A text response from the model."""


class Reasoning(Message, kw_only=True):
    """The model's reasoning text."""


class Context(Message, kw_only=True):
    """Text added by the client, such as a system prompt, reminder, attachment or compaction summary."""

    label: str


class Failure(Message, kw_only=True):
    """A failed model request, whether or not it was retried."""


class Interruption(Message, kw_only=True):
    """An interruption of the turn by the user."""


class Compaction(Message, kw_only=True):
    """A replacement of the conversation history with a summary."""


class FileEdit(Event, kw_only=True):
    """A change to the file at `path` by the tool call with the same `key`. `diff` is a unified diff, if available."""

    path: str
    action: Literal["create", "edit", "delete"] = "edit"
    diff: Body = Body()


class Subagent(Event, kw_only=True):
    """A link between the subagent `thread` and the tool call `key` that started it."""

    description: str = ""


class RateLimit(Event, kw_only=True):
    """The provider's report of the percentage used of a rate-limit window that is `minutes` long."""

    minutes: int
    used_percent: float
    resets_at: datetime


class Other(Event, kw_only=True):
    """A record of a `type` that agentobs does not interpret."""

    type: str


@attrs.frozen
class BadRecord:
    """A record that could not be parsed.

    `place` is its location, such as "line 12"; `problem` never quotes its content.
    """

    place: str
    problem: str


@attrs.frozen
class UnknownSchema(BadRecord):
    """A part of a source's schema that may hold usage and that the adapter cannot read.

    Reports repeat it until a later read of the source no longer yields it.
    """
