"""Schema of the Factory Droid fields that the adapter reads. Long strings are left undecoded."""

from msgspec import Raw, Struct, json

from agentobs.adapters.claude.records import Block
from agentobs.adapters.transcripts import Timestamp, TokenCount


class Message(Struct, rename="camel", gc=False):
    role: str = ""
    content: str | list[Block] | None = None
    model_id: str | None = None
    visibility: str | None = None


class Record(Struct, rename="camel", gc=False):
    type: str = ""
    id: str | None = None
    timestamp: Timestamp = None
    message: Message | None = None
    summary_text: Raw = Raw()
    summary_kind: str | None = None
    reason: object = None
    turn_id: str | None = None
    # In `session_start`:
    title: str | None = None
    cwd: str | None = None
    parent: str | None = None
    forked_at_message_id: str | None = None
    calling_session_id: str | None = None
    calling_tool_use_id: str | None = None


class TokenUsage(Struct, rename="camel", gc=False):
    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0
    cache_read_tokens: TokenCount = 0
    cache_creation_tokens: TokenCount = 0

    def to_counts(self) -> list[int]:
        token_counts = self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_creation_tokens
        return [token_count or 0 for token_count in token_counts]


class SessionSettings(Struct, rename="camel"):
    model: str | None = None
    token_usage: TokenUsage | None = None


class CustomModel(Struct, rename="camel"):
    """An entry of `customModels`. Its API key is never decoded."""

    id: str | None = None
    display_name: str | None = None
    model: str = ""


class UserSettings(Struct, rename="camel"):
    custom_models: list[CustomModel] = []


RECORD_DECODER = json.Decoder(Record)
SESSION_SETTINGS_DECODER = json.Decoder(SessionSettings)
USER_SETTINGS_DECODER = json.Decoder(UserSettings)
REQUIRED_TYPES = frozenset({"session_start", "message"})
