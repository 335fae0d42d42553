"""Schema of the VS Code chat fields that the adapter reads. Long strings are left undecoded."""

from typing import Annotated

from msgspec import Meta, Raw, Struct, json

from agentobs.adapters.editors import Uri
from agentobs.adapters.fields import TimestampMs
from agentobs.adapters.transcripts import TokenCount


class Chat(Struct, rename="camel", gc=False):
    session_id: str | None = None
    creation_date: TimestampMs | None = None
    custom_title: str | None = None
    requests: list[Raw] | None = None


class Change(Struct, gc=False):
    kind: int
    k: list[str | Annotated[int, Meta(ge=0)]] = []
    v: Raw = Raw()
    i: Annotated[int, Meta(ge=0)] | None = None


class Tokens(Struct, rename="camel", gc=False):
    prompt_tokens: TokenCount = None
    completion_tokens: TokenCount = None


class Call(Struct, gc=False):
    id: str = ""
    name: str = ""
    arguments: Raw = Raw()


class Round(Struct, rename="camel", gc=False):
    tool_calls: list[Call] | None = None
    summary: object = None


class Metadata(Struct, rename="camel", gc=False):
    resolved_model: str | None = None
    prompt_tokens: TokenCount = None
    output_tokens: TokenCount = None
    tool_call_rounds: list[Round] | None = None
    tool_call_results: dict[str, Raw] | None = None
    rendered_global_context: Raw = Raw()
    rendered_user_message: Raw = Raw()
    summary: object = None


class Error(Struct, gc=False):
    code: object = None
    message: object = None


class Timings(Struct, rename="camel", gc=False):
    total_elapsed: TimestampMs | None = None


class Result(Struct, rename="camel", gc=False):
    timings: Timings | None = None
    error_details: Error | None = None
    metadata: Metadata | None = None
    usage: Tokens | None = None


class Part(Struct, rename="camel", gc=False):
    """A part of a response. Extensions define their own kinds, so most field types are not validated."""

    kind: str | None = None
    value: Raw = Raw()
    content: Raw = Raw()
    inline_reference: Raw = Raw()
    uri: Uri | str | None = None
    edits: Raw = Raw()
    tool_id: str | None = None
    tool_call_id: str | None = None
    sub_agent_invocation_id: str | None = None
    is_complete: bool | None = None
    is_confirmed: object = None
    invocation_message: Raw = Raw()
    past_tense_message: Raw = Raw()
    tool_specific_data: object = None
    result_details: Raw = Raw()


class Details(Struct, rename="camel", gc=False):
    is_error: bool | None = None


class Text(Struct, gc=False):
    text: Raw = Raw()


class State(Struct, rename="camel", gc=False):
    value: object = None
    completed_at: TimestampMs | None = None


class Turn(Tokens, rename="camel", gc=False):
    request_id: str = ""
    timestamp: TimestampMs | None = None
    model_id: str | None = None
    message: Text | str | None = None
    response: list[Part] | None = None
    result: Result | None = None
    model_state: State | None = None
    is_canceled: bool | None = None


CHAT_DECODER = json.Decoder(Chat)
CHANGE_DECODER = json.Decoder(Change)
TURN_DECODER = json.Decoder(Turn)
DETAILS_DECODER = json.Decoder(Details | list[Raw] | str | None)
