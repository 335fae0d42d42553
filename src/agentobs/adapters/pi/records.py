"""Schema of the pi session fields that the adapter reads. Long strings are left undecoded."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, field, json

from agentobs.adapters.transcripts import Timestamp, TokenCount

CostUsd = Annotated[float, Meta(le=10**6)]


class Cost(Struct, rename="camel", gc=False):
    total: CostUsd | None = None
    total_from_provider: bool | None = None


class Tokens(Struct, rename="camel", gc=False):
    input: TokenCount = 0
    output: TokenCount = 0
    cache_read: TokenCount = 0
    cache_write: TokenCount = 0
    cache_write_1h: TokenCount = field(default=0, name="cacheWrite1h")
    cost: Cost | CostUsd | None = None


class Block(Struct, gc=False):
    type: str = ""
    text: Raw = Raw()
    thinking: Raw = Raw()
    id: str = ""
    name: str = ""
    arguments: Raw = Raw()


class NestedCall(Struct, rename="camel", gc=False):
    id: str = ""
    name: str = ""
    arguments: Raw = Raw()
    status: str = ""
    error: Raw = Raw()


class NestedCalls(Struct, gc=False):
    calls: list[NestedCall] = []


class Message(Struct, rename="camel", gc=False):
    role: str = ""
    tool_call_id: str = ""
    content: str | list[Block] | None = None
    model: str | None = None
    response_model: str | None = None
    usage: Tokens | None = None
    stop_reason: str | None = None
    timestamp: float | str | None = None
    response_id: str | None = None
    error_message: str | None = None
    details: Raw = Raw()
    is_error: bool | None = None
    duration_ms: Annotated[float, Meta(ge=0, le=10**12)] | None = None
    nested_calls: NestedCalls | None = None
    sections: dict[str, str | None] | None = None
    custom_type: str | None = None
    command: str | None = None
    output: Raw = Raw()


class Entry(Struct, rename="camel", gc=False):
    type: str = ""
    id: str | None = None
    timestamp: Timestamp = None
    message: Message | None = None
    cwd: str | None = None
    parent_session: str | None = None
    branched_from: str | None = None
    model: str | None = None
    model_id: str | None = None
    usage: Tokens | None = None
    summary: Raw = Raw()
    name: str | None = None
    custom_type: str | None = None
    content: str | list[Block] | None = None


class SubagentRun(Struct, rename="camel", gc=False):
    """The messages and usage of one subagent."""

    agent: str
    messages: list[Message] | None = None
    usage: Tokens | None = None
    model: str | None = None
    session_file: str | None = None


class ToolDetails(Struct, gc=False):
    """The tool-specific details of a result. Each tool has its own schema, so field types are not validated."""

    results: Raw = Raw()
    patch: Raw = Raw()
    diff: Raw = Raw()
    exit_code: object = field(default=None, name="exitCode")


class Settings(Struct, rename="camel"):
    session_dir: str | None = None


ENTRY_DECODER = json.Decoder(Entry)
DETAILS_DECODER = json.Decoder(ToolDetails)
SUBAGENT_RUNS_DECODER = json.Decoder(list[SubagentRun])
SETTINGS_DECODER = json.Decoder(Settings)

REQUIRED_TYPES = frozenset({"session", "message", "compaction", "branch_summary", "usage"})
