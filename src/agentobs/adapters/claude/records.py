"""Schema of the Claude Code transcript fields that the adapter reads. Long strings are left undecoded."""

from msgspec import Raw, Struct, field, json

from agentobs.adapters.transcripts import Timestamp, TokenCount


class CacheCreation(Struct, gc=False):
    ephemeral_5m_input_tokens: TokenCount = 0
    ephemeral_1h_input_tokens: TokenCount = 0


class ServerToolUse(Struct, gc=False):
    web_search_requests: TokenCount = 0


class TokenUsage(Struct, gc=False):
    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0
    cache_read_input_tokens: TokenCount = 0
    cache_creation_input_tokens: TokenCount = 0
    cache_creation: CacheCreation | None = None
    server_tool_use: ServerToolUse | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: list[TokenUsage] | None = None
    type: str | None = None  # `type` and `model` are set only on an entry of `iterations`
    model: str | None = None


class Refusal(Struct, gc=False):
    category: str | None = None


class Block(Struct, gc=False):
    type: str = ""
    text: Raw = Raw()
    thinking: Raw = Raw()
    id: str = ""
    name: str = ""
    input: Raw = Raw()
    tool_use_id: str = ""
    content: Raw = Raw()
    is_error: bool | None = None
    trigger: Refusal | str | None = None  # set on a fallback block


class Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[Block] | None = None
    stop_reason: str | None = None
    stop_details: Refusal | str | None = None
    usage: TokenUsage | None = None


class ToolDetail(Struct, rename="camel", gc=False):
    """The tool-specific details of a result. Each tool has its own schema, so field types are not validated."""

    search_count: object = None
    agent_id: object = None
    file_path: object = None
    type: object = None
    structured_patch: Raw = Raw()
    notebook_path: object = field(default=None, name="notebook_path")
    old_source: Raw = field(default=Raw(), name="old_source")
    new_source: Raw = field(default=Raw(), name="new_source")
    content: Raw = Raw()


class PermissionDecision(Struct, gc=False):
    decision: str | None = None
    source: str | None = None


class ModelCallRequest(Struct, gc=False):
    model: str = ""


class ModelCallResponse(Struct, gc=False):
    usage: TokenUsage | None = None


class Attachment(Struct, gc=False):
    type: str = ""
    sent: ModelCallRequest | None = None
    came: ModelCallResponse | None = None


class QueuedCommand(Struct, rename="camel", gc=False):
    """An attachment with a message that arrived while the agent was working."""

    prompt: str | list[Block] = ""
    command_mode: str | None = None
    is_meta: object = None
    origin: dict[str, object] | None = None

    @property
    def is_from_user(self) -> bool:
        is_human = (self.origin or {}).get("kind", "human") == "human"
        return is_human and self.command_mode in (None, "prompt") and not self.is_meta


class ProgressData(Struct, rename="camel", gc=False):
    type: str = ""
    agent_id: str = ""
    message: Raw = Raw()


class Record(Struct, rename="camel", gc=False):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    timestamp: Timestamp = None
    session_id: str | None = None
    request_session_id: str | None = None
    forked_from: object = None
    request_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    cwd: str | None = None
    git_branch: str | None = None
    version: str | None = None
    message: Message | None = None
    tool_use_result: ToolDetail | str | list[Raw] | float | bool | None = None
    permission_decision: PermissionDecision | str | None = None
    tool_denial_kind: object = None
    attachment: Raw = Raw()
    data: Raw = Raw()
    error: Raw = Raw()
    content: Raw = Raw()
    shape: Raw = Raw()
    summary: object = None
    ai_title: str | None = None
    custom_title: str | None = None


class ResultPart(Struct, gc=False):
    type: str = ""
    text: str | None = None


RECORD_DECODER = json.Decoder(Record)
ATTACHMENT_DECODER = json.Decoder(Attachment)
QUEUED_COMMAND_DECODER = json.Decoder(QueuedCommand)
PROGRESS_DECODER = json.Decoder(ProgressData)
RESULT_DECODER = json.Decoder(str | list[ResultPart] | None)
