"""Schema of the OpenCode record fields that the adapter reads. The database and the legacy files use the same JSON."""

from msgspec import Raw, Struct, field, json

from agentobs.adapters.fields import TimestampMs
from agentobs.adapters.transcripts import TokenCount


class Timestamps(Struct, gc=False):
    created: TimestampMs
    completed: TimestampMs | None = None


class Session(Struct, gc=False):
    id: str
    time: Timestamps
    parent: str | None = field(default=None, name="parentID")
    directory: str | None = None
    title: str | None = None
    version: str | None = None


class Cache(Struct, gc=False, frozen=True):
    read: TokenCount = 0
    write: TokenCount = 0


class Tokens(Struct, gc=False):
    total: TokenCount = None
    input: int | None = 0  # `input` and `output` are negative for some providers
    output: int | None = 0
    reasoning: TokenCount = 0
    cache: Cache = Cache()


class ErrorData(Struct, gc=False):
    """The details of an error. The response headers, which include cookies, are deliberately not decoded."""

    message: str | None = None


class Error(Struct, gc=False):
    name: str = ""
    data: ErrorData | None = None

    def get_message(self) -> str:
        return (self.data and self.data.message) or self.name


class MessagePaths(Struct, gc=False):
    cwd: str | None = None


class Message(Struct, gc=False):
    role: str
    time: Timestamps
    id: str = ""
    session: str = field(default="", name="sessionID")
    model: str | None = field(default=None, name="modelID")
    provider: str | None = field(default=None, name="providerID")
    tokens: Tokens | None = None
    cost: object = None
    error: Error | None = None
    summary: Raw = Raw()
    path: MessagePaths | str | None = None


class TimeSpan(Struct, gc=False, frozen=True):
    start: TimestampMs | None = None
    end: TimestampMs | None = None


class Metadata(Struct, rename="camel", gc=False, frozen=True):
    """The tool-specific metadata of a call. Each tool has its own schema, so field types are not validated."""

    exit: object = None
    exists: object = None
    session_id: object = None
    session_id_v2: object = field(default=None, name="sessionID")
    diff: Raw = Raw()
    files: Raw = Raw()


class State(Struct, gc=False):
    status: str = "pending"
    input: Raw = Raw()
    output: Raw = Raw()
    error: Raw = Raw()
    title: str | None = None
    metadata: Metadata | None = None
    time: TimeSpan | None = None


class Part(Struct, gc=False):
    type: str
    text: Raw = Raw()
    synthetic: bool | None = None
    tool: str | None = None
    call: str = field(default="", name="callID")
    state: State | None = None
    filename: str | None = None
    error: Error | str | None = None
    attempt: object = None
    time: TimeSpan | None = None


SESSION_DECODER = json.Decoder(Session)
MESSAGE_DECODER = json.Decoder(Message)
PART_DECODER = json.Decoder(Part)
