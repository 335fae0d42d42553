"""Schema of the Copilot CLI log fields that the adapter reads. Long strings are left undecoded."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Raw, Struct, json

from agentobs._util import clock
from agentobs.adapters.fields import build_usage, parse_cost_usd
from agentobs.adapters.transcripts import EventFields, TokenCount
from agentobs.events import Request

NANO_AIU_PER_USD = 10**11


class Billing(Struct, rename="camel", gc=False):
    total_nano_aiu: float | None = None


class Tokens(Struct, rename="camel", gc=False):
    model: str | None = None
    input_tokens: TokenCount = None
    output_tokens: TokenCount = None
    cache_read_tokens: TokenCount = None
    cache_write_tokens: TokenCount = None
    input: TokenCount = None  # early compaction records use `input`, `output` and `cached_input`
    output: TokenCount = None
    cached_input: TokenCount = None
    duration: float | None = None
    copilot_usage: Billing | None = None

    def to_counts(self) -> list[int]:
        return [
            self.input_tokens or self.input or 0,
            self.output_tokens or self.output or 0,
            self.cache_read_tokens or self.cached_input or 0,
            self.cache_write_tokens or 0,
        ]

    def to_request(self, location: EventFields, model: str = "") -> Request:
        """Return these counts as a request at `location`, with `model` as the default model.

        The key uses the duration, because the log and the database share no id and their timestamps can differ by a
        tick.
        """
        token_counts, timestamp_ms = self.to_counts(), clock.to_ms(location["at"]) if location["at"] else 0
        time_key = (
            timestamp_ms if self.duration is None else f"{timestamp_ms // (24 * clock.HOUR_MS)}+{self.duration:.0f}"
        )
        return Request(
            **location,
            key="/".join(map(str, (time_key, *token_counts))),
            model=self.model or model,
            usage=build_usage(*token_counts),
            reported_usd=parse_cost_usd(
                ((self.copilot_usage and self.copilot_usage.total_nano_aiu) or 0) / NANO_AIU_PER_USD
            ),
        )


class RequestTotals(Struct, gc=False):
    count: TokenCount = None


class ModelMetrics(Billing, gc=False):
    requests: RequestTotals | TokenCount = None
    usage: Tokens | None = None


class SessionContext(Struct, gc=False):
    cwd: str | None = None
    branch: str | None = None


class ErrorInfo(Struct, gc=False):
    message: str | None = None
    code: object = None


class Result(Struct, gc=False, rename={"detailed_content": "detailedContent"}):
    content: Raw = Raw()
    text_result_for_llm: Raw = Raw()
    detailed_content: Raw = Raw()


class ShellExecution(Struct, rename="camel", gc=False):
    exit_code: int | None = None


class EditedFile(Struct, gc=False):
    path: str = ""
    kind: str = ""


class Payload(Struct, rename="camel", gc=False):
    """The union of the fields of all payload types that the adapter interprets."""

    session_id: str | None = None
    copilot_version: str | None = None
    context: SessionContext | str | None = None
    selected_model: str | None = None
    new_model: str | None = None
    model: str | None = None
    title: str | None = None
    info_type: str | None = None
    source: object = None
    content: Raw = Raw()
    message: Raw = Raw()
    reason: Raw = Raw()
    reasoning_text: Raw = Raw()
    summary_content: Raw = Raw()
    output_tokens: TokenCount = None
    usage: Tokens | None = None
    compaction_tokens_used: Tokens | None = None
    model_metrics: dict[str, ModelMetrics] | None = None
    tool_call_id: str | None = None
    parent_tool_call_id: str | None = None
    tool_name: str | None = None
    arguments: Raw = Raw()
    success: bool | None = None
    result: Result | str | None = None
    error: ErrorInfo | str | None = None
    shell_execution: ShellExecution | None = None
    file_edits: list[EditedFile] | None = None
    agent_description: str | None = None


class Record(Struct, rename="camel", gc=False):
    type: str
    timestamp: Annotated[datetime, Meta(tz=True)]
    id: str | None = None
    agent_id: str | None = None
    data: Payload | None = None


RECORD_DECODER = json.Decoder(Record)
