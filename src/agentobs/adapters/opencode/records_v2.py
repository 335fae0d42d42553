"""Schema of the OpenCode 2 record fields that the adapter reads, and their conversion to the version 1 records."""

from msgspec import Raw, Struct, field, json

from agentobs.adapters.fields import TimestampMs
from agentobs.adapters.opencode.records import Error, ErrorData, Metadata, Part, State, TimeSpan, Timestamps, Tokens


class Model(Struct, gc=False, frozen=True):
    id: str | None = None
    provider: str | None = field(default=None, name="providerID")


class StructuredError(Struct, gc=False):
    type: str = ""
    message: str | None = None

    def to_error(self) -> Error:
        return Error("MessageAbortedError" if self.type == "aborted" else self.type, ErrorData(self.message))


class ToolState(Struct, gc=False):
    status: str = "streaming"
    input: Raw = Raw()
    content: Raw = Raw()
    error: StructuredError | None = None
    metadata: Metadata | None = None

    def to_state(self, time_span: TimeSpan | None) -> State:
        return State(
            status="pending" if self.status == "streaming" else self.status,
            input=self.input,
            output=self.content,
            error=Raw(json.encode(self.error.message)) if self.error else Raw(),
            metadata=self.metadata,
            time=time_span,
        )


class Content(Struct, gc=False):
    type: str
    text: Raw = Raw()
    id: str = ""
    name: str | None = None
    state: ToolState | None = None
    time: Timestamps | None = None

    def to_part(self) -> Part:
        time_span = TimeSpan(self.time.created, self.time.completed) if self.time else None
        state = self.state.to_state(time_span) if self.state else None
        return Part(self.type, self.text, tool=self.name, call=self.id, state=state, time=time_span)


class MessageTime(Struct, gc=False, frozen=True):
    completed: TimestampMs | None = None


class MessageData(Struct, gc=False):
    """The `data` column of a message of any type."""

    time: MessageTime = MessageTime()
    text: Raw = Raw()
    command: Raw = Raw()
    summary: Raw = Raw()
    status: object = None
    content: list[Content] = []
    model: Model | None = None
    tokens: Tokens | None = None
    cost: object = None
    error: StructuredError | None = None


MESSAGE_DATA_DECODER = json.Decoder(MessageData)
CONTENT_DECODER = json.Decoder(Content)
