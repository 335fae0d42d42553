"""Version 1 of the events wire format, with the limits and validation errors that it shares with sync."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from agentobs.errors import AgentobsError
from agentobs.events import Status
from agentobs.redaction import summarise

MAX_BODY_BYTES = 8 * 2**20
MAX_BATCH_EVENTS = 5000
MAX_NESTING_DEPTH = 32
MAX_SESSION_TOTAL = 10**12  # The limit for each counter, so that sums over sessions cannot overflow 64 bits.

Identifier = Annotated[str, Meta(min_length=1, max_length=300)]
BoundedText = Annotated[str, Meta(max_length=4096)]
BoundedCount = Annotated[int, Meta(ge=0, le=10**9)]
Timestamp = Annotated[datetime, Meta(tz=True)]
ExitCode = Annotated[int, Meta(ge=-(2**32), le=2**32)]
PullRequestState = Literal["unknown", "open", "reviewed", "merged", "closed"]


class Refused(AgentobsError, ValueError):
    """Error for a rejected batch, of which nothing was stored.

    `field` is the path of the invalid field, such as `events[3].input`. `status` is the HTTP status code of the
    response.
    """

    def __init__(self, problem: str, field: str = "", status: int = 400) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field = field
        self.status = status


class Event(msgspec.Struct, kw_only=True, tag_field="type", forbid_unknown_fields=True):
    session: Identifier
    at: Timestamp


class Step(Event, kw_only=True):
    id: Identifier
    thread: Annotated[str, Meta(max_length=300)] = ""


class SessionStart(Event, kw_only=True, tag="session_start"):
    user: BoundedText | None = None
    cwd: BoundedText | None = None
    repository: BoundedText | None = None
    branch: BoundedText | None = None
    version: BoundedText | None = None
    title: str | None = None
    parent: Identifier | None = None


class GitSnapshot(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    changed: BoundedCount
    repository: BoundedText | None = None
    branch: BoundedText | None = None
    head: BoundedText | None = None
    committed_at: Timestamp | None = None


class SessionEnd(Event, kw_only=True, tag="session_end"):
    exit_code: ExitCode | None = None
    crashed: bool = False
    git: GitSnapshot | None = None


class Heartbeat(Event, kw_only=True, tag="heartbeat"):
    pass


class Prompt(Step, kw_only=True, tag="prompt"):
    text: str = ""


class ModelRequest(Step, kw_only=True, tag="model_request"):
    model: Identifier
    input: BoundedCount
    output: BoundedCount
    cache_read: BoundedCount = 0
    cache_write: BoundedCount = 0
    cache_write_1h: BoundedCount = 0
    web_searches: BoundedCount = 0
    input_audio: BoundedCount = 0
    input_image: BoundedCount = 0
    input_video: BoundedCount = 0
    output_audio: BoundedCount = 0
    output_image: BoundedCount = 0
    output_video: BoundedCount = 0
    cache_read_audio: BoundedCount = 0
    cache_read_image: BoundedCount = 0
    file_searches: BoundedCount = 0
    tier: Annotated[str, Meta(pattern=r"^[a-z_-]{1,20}\Z")] = "standard"
    cost_usd: Decimal | None = None


class ToolCall(Step, kw_only=True, tag="tool_call"):
    name: Identifier
    input: Any = None
    status: Status = "pending"
    output: Any = None
    duration_ms: BoundedCount | None = None


class FileChange(Step, kw_only=True, tag="file_change"):
    path: BoundedText
    action: Literal["create", "edit", "delete"] = "edit"
    diff: str = ""
    call: Identifier | None = None


class Error(Step, kw_only=True, tag="error"):
    message: str
    tool: Identifier | None = None
    recoverable: bool = True


class PullRequestSnapshot(Event, kw_only=True, tag="pr_snapshot"):
    url: BoundedText
    state: PullRequestState
    title: str | None = None
    branch: BoundedText | None = None
    created_at: Timestamp | None = None
    closed_at: Timestamp | None = None


AnyEvent = (
    SessionStart | SessionEnd | Heartbeat | Prompt | ModelRequest | ToolCall | FileChange | Error | PullRequestSnapshot
)


class EventBatch(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Body of one events request. `ids` is the scope within which an event id is unique."""

    version: Literal[1]
    agent: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z")]
    events: Annotated[list[AnyEvent], Meta(max_length=MAX_BATCH_EVENTS)]
    ids: Literal["session", "agent"] = "session"


def decode_body[T](data: bytes, schema: type[T]) -> T:
    """Check the size of `data` and decode it as `schema`, raising `Refused` if it is invalid."""
    check_body_size(len(data))
    return parse_json(data, schema)


def parse_json[T](data: bytes, schema: type[T]) -> T:
    """Decode `data` as `schema`, raising `Refused` if it is invalid."""
    try:
        return msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=schema)
    except msgspec.ValidationError as error:
        raise _convert_validation_error(str(error)) from None
    except RecursionError:
        raise Refused(f"the body is nested deeper than {MAX_NESTING_DEPTH} levels") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refused(f"the body is not JSON in UTF-8 ({summarise(str(error), 100)})") from None


def check_body_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        raise Refused(f"the body is larger than {MAX_BODY_BYTES >> 20} MiB; send smaller batches", status=413)


def exceeds_max_depth(value: object) -> bool:
    containers_at_depth = [value]
    for _ in range(MAX_NESTING_DEPTH):
        child_collections = (
            container.values() if isinstance(container, dict) else container
            for container in containers_at_depth
            if isinstance(container, dict | list)
        )
        containers_at_depth = [
            child for children in child_collections for child in children if isinstance(child, dict | list)
        ]
        if not containers_at_depth:
            return False
    return True


def _convert_validation_error(message: str) -> Refused:
    error_description, separator, field_path = message.rpartition(" - at `$")
    if not separator:
        error_description, field_path = message, ""
    field_path = field_path.rstrip("`")
    if field_match := re.fullmatch(
        r"Object (?:missing required|contains unknown) field `(.*)`", error_description, re.DOTALL
    ):
        field_path += f".{field_match[1]}"
        error_description = "is required" if "missing" in error_description[:14] else "is not a field of this object"
    elif field_path == ".version":
        error_description = "only version 1 is supported"
    return Refused(summarise(error_description, 200), summarise(field_path.lstrip("."), 100))
