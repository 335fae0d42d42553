"""Schema of the Kimi Code fields that the adapter reads. Long strings are left undecoded."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field, json

from agentobs.adapters.fields import TimestampMs
from agentobs.adapters.transcripts import TokenCount


class TokenUsage(Struct, rename="camel", gc=False):
    input_other: TokenCount = 0
    output: TokenCount = 0
    input_cache_read: TokenCount = 0
    input_cache_creation: TokenCount = 0

    def to_counts(self) -> list[int]:
        token_counts = self.input_other, self.output, self.input_cache_read, self.input_cache_creation
        return [token_count or 0 for token_count in token_counts]


class ContentPart(Struct, gc=False):
    type: str = ""
    text: Raw = Raw()
    think: Raw = Raw()


class CallResult(Struct, rename="camel", gc=False):
    output: Raw = Raw()
    is_error: bool | None = None
    duration_ms: Annotated[float, Meta(ge=0, le=10**12)] | None = None


class LoopEvent(Struct, rename="camel", gc=False):
    type: str = ""
    uuid: str = ""
    parent_uuid: str = ""
    tool_call_id: str = ""
    name: str = ""
    args: Raw = Raw()
    part: ContentPart | None = None
    result: CallResult | None = None
    model: str | None = None


class Origin(Struct, gc=False, frozen=True):
    kind: str = "user"
    variant: str | None = None
    trigger: object = None


class Message(Struct, gc=False):
    content: Raw = Raw()
    origin: Origin | None = None


class Record(Struct, rename="camel", gc=False):
    type: str = ""
    time: TimestampMs | None = None
    created_at: TimestampMs | None = field(default=None, name="created_at")
    event: LoopEvent | None = None
    message: Message | str | None = None
    origin: Origin | str | None = None
    input: Raw = Raw()
    model: object = None
    model_alias: str | None = None
    usage: TokenUsage | None = None
    system_prompt: Raw = Raw()
    summary: Raw = Raw()
    reason: object = None
    error: Raw = Raw()
    subagent_id: str | None = None
    parent_tool_call_id: str | None = None
    description: str | None = None


class SessionState(Struct, rename="camel"):
    cwd: str | None = None
    work_dir: str | None = None
    title: str | None = None
    forked_from: str | None = None


RECORD_DECODER = json.Decoder(Record)
STATE_DECODER = json.Decoder(SessionState)
REQUIRED_TYPES = frozenset({"usage.record", "turn.prompt", "context.append_loop_event"})
