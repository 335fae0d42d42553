"""Schema of the Qwen Code fields that the adapter reads. Long strings are left undecoded."""

from msgspec import Raw, Struct, field, json

from agentobs.adapters.fields import TimestampMs, build_usage
from agentobs.adapters.transcripts import Timestamp, TokenCount
from agentobs.usage import Usage


class FunctionCall(Struct, gc=False):
    id: str = ""
    name: str = ""
    args: Raw = Raw()


class FunctionResponse(Struct, gc=False):
    id: str = ""
    response: Raw = Raw()


class Part(Struct, rename="camel", gc=False):
    text: Raw = Raw()
    thought: object = None
    function_call: FunctionCall | None = None
    function_response: FunctionResponse | None = None


class Message(Struct, gc=False):
    parts: list[Part] | None = None


class ToolCallResult(Struct, rename="camel", gc=False, frozen=True):
    status: str | None = None
    error_type: str | None = None
    result_display: Raw = Raw()


class TelemetryEvent(Struct, gc=False):
    name: str = field(default="", name="event.name")
    model: str | None = None
    prompt_id: str | None = None
    input_token_count: TokenCount = 0
    output_token_count: TokenCount = 0
    cached_content_token_count: TokenCount = 0
    error_message: Raw = Raw()

    @property
    def is_response(self) -> bool:
        return self.name.endswith("api_response")

    def to_usage(self) -> Usage:
        token_counts = self.input_token_count, self.output_token_count, self.cached_content_token_count, 0
        return build_usage(*(token_count or 0 for token_count in token_counts))


class SystemPayload(Struct, rename="camel", gc=False):
    ui_event: TelemetryEvent | None = None
    custom_title: str | None = None


class ForkOrigin(Struct, rename="camel", gc=False):
    session_id: str | None = None


class Record(Struct, rename="camel", gc=False):
    """A line of a transcript or of a telemetry file."""

    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    timestamp: Timestamp = None
    session_id: str | None = None
    agent_id: str | None = None
    cwd: str | None = None
    git_branch: str | None = None
    version: str | None = None
    forked_from: ForkOrigin | None = None
    message: Message | None = None
    tool_call_result: ToolCallResult | None = None
    system_payload: SystemPayload | None = None


class DeferredCall(Struct, gc=False):
    """The arguments of `tool_call`, through which the model calls a tool that was loaded on demand."""

    name: str
    arguments: Raw = Raw()


class ModelTotals(Struct, rename="camel", gc=False):
    requests: TokenCount = 0
    errors: TokenCount = 0
    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0
    cached_tokens: TokenCount = 0


class RunTotals(Struct, rename="camel", gc=False):
    """A line of `usage_record.jsonl`."""

    session_id: str
    timestamp: TimestampMs
    start_time: TimestampMs
    models: dict[str, ModelTotals]
    project: str | None = None
    run_scoped: bool = False
    transcript_rebuild: bool = False


class Sidecar(Struct, rename="camel"):
    """The title file of a chat, or the metadata file of a subagent."""

    display_name: str | None = None
    description: str | None = None
    tool_use_id: str | None = None


RECORD_DECODER = json.Decoder(Record)
DEFERRED_CALL_DECODER = json.Decoder(DeferredCall)
RUN_TOTALS_DECODER = json.Decoder(RunTotals)
SIDECAR_DECODER = json.Decoder(Sidecar)
REQUIRED_TYPES = frozenset({"user", "assistant", "tool_result", "system"})
