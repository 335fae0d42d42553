"""Schema of the Codex rollout fields that the adapter reads. Long strings are left undecoded."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Raw, Struct, json

from agentobs.adapters.transcripts import Timestamp, TokenCount

DurationValue = Annotated[int, Meta(ge=0, le=10**12)]


class Tokens(Struct, gc=False):
    input_tokens: TokenCount = 0
    cached_input_tokens: TokenCount = 0
    cache_write_input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0


class TokenUsageInfo(Struct, gc=False):
    total_token_usage: Tokens | None = None
    last_token_usage: Tokens | None = None


class RateLimitWindow(Struct, gc=False):
    used_percent: float | None = None
    window_minutes: DurationValue | None = None
    resets_at: float | datetime | None = None
    reset_at: float | None = None
    resets_in_seconds: float | None = None


class RateLimits(Struct, gc=False):
    limit_id: str | None = None
    primary: RateLimitWindow | None = None
    secondary: RateLimitWindow | None = None
    plan_type: str | None = None


class ThreadSettings(Struct, gc=False):
    model: str | None = None
    service_tier: str | None = None


class GitInfo(Struct, gc=False):
    branch: str | None = None


class Duration(Struct, gc=False):
    secs: DurationValue = 0
    nanos: DurationValue = 0


class Item(Struct, gc=False):
    """An input or output item of the model. The formats from before September 2025 store items without an envelope."""

    type: str = ""
    id: str | None = None
    role: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Raw = Raw()
    call_id: str | None = None
    output: Raw = Raw()
    input: Raw = Raw()
    summary: Raw = Raw()
    content: Raw = Raw()
    action: Raw = Raw()
    status: object = None


class Payload(Item, gc=False):
    info: TokenUsageInfo | None = None
    rate_limits: Raw = Raw()
    turn_id: str | None = None
    item: Payload | None = None
    response_id: str | None = None
    model: str | None = None
    usage: Tokens | None = None
    service_tier: str | None = None
    thread_settings: ThreadSettings | None = None
    thread_name: str | None = None
    message: Raw = Raw()
    error: Raw = Raw()
    reason: object = None
    # In a tool execution:
    command: Raw = Raw()
    aggregated_output: Raw = Raw()
    exit_code: int | None = None
    duration: Duration | str | float | None = None
    changes: Raw = Raw()
    stdout: Raw = Raw()
    success: bool | None = None
    server: str | None = None
    tool: str | None = None
    result: Raw = Raw()
    kind: object = None
    agent_thread_id: str | None = None
    new_thread_id: str | None = None
    # In `session_meta`:
    session_id: str | None = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    timestamp: Timestamp = None
    cwd: str | None = None
    cli_version: str | None = None
    source: object = None
    agent_path: str | None = None
    history_base: Raw = Raw()
    subagent_history_start_ordinal: int | None = None
    base_instructions: Raw = Raw()
    git: GitInfo | None = None


class Record(Item, gc=False):
    git: GitInfo | None = None
    record_type: str | None = None
    timestamp: Timestamp = None
    ordinal: int | None = None
    payload: Payload | None = None


class Document(Struct):
    session: Record
    items: list[Raw] = []


class SessionTitle(Struct, gc=False):
    id: str
    thread_name: str | None = None


class FileChange(Struct, gc=False):
    type: str = ""
    content: str | None = None
    unified_diff: str | None = None


RECORD_DECODER = json.Decoder(Record)
DOCUMENT_DECODER = json.Decoder(Document)
TITLE_DECODER = json.Decoder(SessionTitle)
RATE_LIMITS_DECODER = json.Decoder(RateLimits | None)
CHANGES_DECODER = json.Decoder(dict[str, FileChange] | None)

REQUIRED_TYPES = frozenset(
    {"session_meta", "turn_context", "token_usage_record", "token_count", "thread_settings_applied", "task_started"}
    | {"function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output", "user_message"}
)
