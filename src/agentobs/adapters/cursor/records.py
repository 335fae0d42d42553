"""Schema of the Cursor row fields that the adapter reads. The encryption key in a chat's row is never decoded."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, json

from agentobs.adapters.editors import Uri
from agentobs.adapters.fields import TimestampMs
from agentobs.adapters.transcripts import TokenCount

USER_BUBBLE_TYPE, AGENT_BUBBLE_TYPE = 1, 2


class Model(Struct, rename="camel", gc=False):
    model_name: str | None = None


class Tokens(Struct, rename="camel", gc=False):
    input_tokens: TokenCount = 0
    output_tokens: TokenCount = 0


class Text(Struct, gc=False):
    text: Raw = Raw()


class Outcome(Struct, gc=False):
    status: object = None


class Tool(Struct, rename="camel", gc=False):
    tool_call_id: str | None = None
    name: str | None = None
    status: str | None = None
    user_decision: object = None
    additional_data: Outcome | None = None
    raw_args: Raw = Raw()
    params: Raw = Raw()
    result: Raw = Raw()
    error: Raw = Raw()


class Bubble(Struct, rename="camel", gc=False):
    type: int = 0
    bubble_id: str = ""
    request_id: str | None = None
    usage_uuid: str | None = None
    created_at: Annotated[float, Meta(ge=0, le=1e14)] | str | None = None
    text: Raw = Raw()
    thinking: Text | str | None = None
    model_info: Model | None = None
    token_count: Tokens | None = None
    tool_former_data: Tool | None = None
    error_details: Raw = Raw()
    conversation_summary: Raw = Raw()
    attached_code_chunks: Raw = Raw()
    cursor_rules: Raw = Raw()


class Header(Struct, rename="camel", gc=False):
    bubble_id: str = ""


class Workspace(Struct, gc=False):
    uri: Uri | None = None


class Parent(Struct, rename="camel", gc=False):
    parent_composer_id: str | None = None
    root_parent_conversation_id: str | None = None
    tool_call_id: str | None = None


class Chat(Struct, rename="camel", gc=False):
    name: str | None = None
    status: str | None = None
    created_at: TimestampMs | None = None
    last_updated_at: TimestampMs | None = None
    model_config: Model | None = None
    workspace_identifier: Workspace | None = None
    subagent_info: Parent | None = None
    full_conversation_headers_only: list[Header] | None = None
    conversation: list[Raw] | None = None


class ListingEntry(Struct, rename="camel", gc=False):
    composer_id: str = ""


class Listing(Struct, rename="camel", gc=False):
    """The list of chats that a workspace stores."""

    all_composers: list[ListingEntry] = []
    selected_composer_ids: list[str] = []


class Block(Struct, gc=False):
    type: str = ""
    text: str = ""
    thinking: str = ""
    name: str = ""
    input: object = None


class Message(Struct, gc=False):
    content: str | list[Block] = ""


class Line(Struct, gc=False):
    """A line of a transcript file."""

    role: str = ""
    type: str = ""
    status: str = ""
    error: object = None
    message: Message | None = None


BUBBLE_DECODER = json.Decoder(Bubble)
CHAT_DECODER = json.Decoder(Chat | None)
LISTING_DECODER = json.Decoder(Listing)
LINE_DECODER = json.Decoder(Line)
