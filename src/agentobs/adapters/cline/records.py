"""Schema of the fields in Cline's files that the adapter reads."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field, json

from agentobs.adapters.claude.records import Block
from agentobs.adapters.fields import TimestampMs
from agentobs.adapters.transcripts import TokenCount

CostUsd = Annotated[float, Meta(ge=0, le=1e6)] | None


class TaskModel(Struct, rename="camel", gc=False):
    model_id: str | None = None


class Row(Struct, rename="camel", gc=False):
    """A message in the extension's chat panel. `text` often contains encoded JSON."""

    ts: TimestampMs | None = None
    say: str | None = None
    ask: str | None = None
    text: str | None = None
    reasoning: str | None = None
    partial: bool | None = None
    model_info: TaskModel | None = None


class ApiRequestInfo(Struct, rename="camel", gc=False):
    request: Raw = Raw()
    tokens_in: TokenCount = None
    tokens_out: TokenCount = None
    cache_reads: TokenCount = None
    cache_writes: TokenCount = None
    cost: CostUsd = None
    cancel_reason: str | None = None
    streaming_failed_message: str | None = None


class Task(Struct, rename="camel", gc=False):
    id: str = ""
    model_id: str | None = None
    cwd: str | None = field(default=None, name="cwdOnTaskInitialization")


class Model(Struct, gc=False):
    id: str | None = None


class Metrics(Struct, rename="camel", gc=False):
    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0
    cache_read_tokens: TokenCount = 0
    cache_write_tokens: TokenCount = 0
    cost: CostUsd = None


class Message(Struct, rename="camel", gc=False):
    id: str = ""
    role: str = ""
    ts: TimestampMs | None = None
    content: str | list[Block] | None = None
    model_info: Model | None = None
    metrics: Metrics | None = None
    metadata: dict[str, object] | None = None


class Session(Struct, gc=False):
    messages: list[Raw]
    session_id: str | None = field(default=None, name="sessionId")
    agent: str | None = None
    system_prompt: Raw = Raw()


class OperationResult(Struct, gc=False):
    """The result of one command, file or edit of a tool call."""

    success: object = None


class ManifestMetadata(Struct, gc=False):
    title: str | None = None


class Manifest(Struct, gc=False):
    model: str | None = None
    cwd: str | None = None
    status: str | None = None
    started_at: object = None
    ended_at: object = None
    parent_session_id: str | None = None
    metadata: ManifestMetadata | None = None


ROWS_DECODER = json.Decoder(list[Raw])
ROW_DECODER = json.Decoder(Row)
API_REQUEST_DECODER = json.Decoder(ApiRequestInfo)
TASKS_DECODER = json.Decoder(list[Task])
SESSION_DECODER = json.Decoder(Session)
MESSAGE_DECODER = json.Decoder(Message)
RESULTS_DECODER = json.Decoder(list[OperationResult] | OperationResult | str)
MANIFEST_DECODER = json.Decoder(Manifest)
