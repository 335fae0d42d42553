"""Reader of the `aider --analytics-log` file, which has unrounded counts but no session, directory or cache usage."""

from collections.abc import Iterator
from typing import Annotated

import msgspec

from agentobs._util import clock
from agentobs.adapters import jsonl
from agentobs.adapters.aider.history import normalize_model_name
from agentobs.adapters.base import Cursor
from agentobs.adapters.fields import parse_cost_usd
from agentobs.adapters.transcripts import TokenCount
from agentobs.events import BadRecord, Event, Request
from agentobs.usage import Usage


class Properties(msgspec.Struct, gc=False):
    main_model: str | None = None
    prompt_tokens: TokenCount = None
    completion_tokens: TokenCount = None
    cost: float | None = None


class Record(msgspec.Struct, gc=False):
    event: str
    time: Annotated[int, msgspec.Meta(ge=0, le=10**11)]
    properties: Properties


_RECORD_DECODER = msgspec.json.Decoder(Record)


def read_events(path: str, cursor: Cursor, max_bytes: int | None) -> Iterator[Event | BadRecord]:
    jsonl.rewind_if_rewritten(path, cursor)
    for offset, record in jsonl.records(path, cursor, _RECORD_DECODER, max_bytes):
        if not isinstance(record, Record):
            yield jsonl.to_bad_record(record)
        elif record.event == "launched":
            cursor.state["session"] = f"launched-{record.time}"
        elif record.event == "message_send":
            properties = record.properties
            yield Request(
                session=cursor.state.setdefault("session", f"launched-{record.time}"),
                at=clock.from_ms(record.time * 1000),
                key=f"{record.time}/{properties.prompt_tokens}/{properties.completion_tokens}",
                offset=offset,
                model=normalize_model_name(properties.main_model or ""),
                usage=Usage(input=properties.prompt_tokens or 0, output=properties.completion_tokens or 0),
                quality="estimated",
                reported_usd=parse_cost_usd(properties.cost),
                trust_reported=True,
            )
