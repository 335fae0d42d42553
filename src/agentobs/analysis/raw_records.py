"""Redacted source records of steps.

Only transcript lines are shown verbatim. A database row or a whole document may contain the client's credentials
as well as the conversation, so for those sources the step's parsed fields are shown instead.
"""

import contextlib
import json
from collections.abc import Sequence
from itertools import takewhile

import attrs
import msgspec

from agentobs.adapters import Adapter, jsonl
from agentobs.analysis import redacted_text
from agentobs.analysis.entries import StepEntry, get_event_key
from agentobs.events import Body, Event
from agentobs.redaction import MAX_DEPTH, REDACTED, get_user_redactor

_JSON_DECODER = msgspec.json.Decoder()
_CREDENTIAL_SUFFIXES = ("headers", "encryptionkey", "credentials")


def render_record(entry: StepEntry, adapter: Adapter | None, sources: Sequence[str]) -> tuple[str, bool]:
    """Return the redacted JSON for `entry` and whether it is verbatim; `sources` are the files with event offsets."""
    source_events = [event for event in (entry.event, entry.result) if event and event.session]
    lines = [_read_source_line(event, adapter, sources) for event in source_events] if adapter else []
    if is_verbatim := bool(lines) and all(lines):
        values = [value for line in dict.fromkeys(lines) for value in jsonl.repair_line(line, _JSON_DECODER, "")]
        is_verbatim = bool(values := [value for value in values if isinstance(value, dict)])
    if exposed_fields := _render_exposed_fields(entry):
        values, is_verbatim = [exposed_fields], False
    elif not is_verbatim:
        values = [_get_entry_fields(entry)]
    redacted_record = get_user_redactor().redact(
        _mask_credentials(values[0] if len(values) == 1 else values, MAX_DEPTH)
    )
    text = json.dumps(redacted_record, indent=2, ensure_ascii=False, default=str)
    return text.encode(errors="replace").decode(), is_verbatim


def _render_exposed_fields(entry: StepEntry) -> dict[str, object] | None:
    """Return the rendered call and result of `entry` if they have a secret that only the call identifies.

    A source record may repeat such a secret in any field, so it cannot be shown.
    """
    if not entry.exposure:
        return None
    texts = entry.render_text(), entry.render_result()
    bodies = entry.body, entry.result.output if entry.result else Body()
    if texts == tuple(map(redacted_text.render_body, bodies)):
        return None
    return {"kind": entry.kind, "name": entry.label, "input": texts[0], "status": entry.status, "output": texts[1]}


def _read_source_line(event: Event, adapter: Adapter, sources: Sequence[str]) -> bytes:
    for path in sources:
        if not path.endswith(".jsonl"):
            continue
        with contextlib.suppress(OSError), open(path, "rb") as file:
            file.seek(max(event.offset - 1, 0))
            if event.offset and file.read(1) != b"\n":
                continue
            line = file.readline(jsonl.MAX_LINE_BYTES)
            if line and (len(sources) == 1 or _is_in_source(event, adapter, path)):
                return line
    return b""


def _is_in_source(event: Event, adapter: Adapter, path: str) -> bool:
    source_events = (candidate for candidate in adapter.events(path) if isinstance(candidate, Event))
    return any(
        candidate.offset == event.offset
        and type(candidate) is type(event)
        and get_event_key(candidate) == get_event_key(event)
        for candidate in takewhile(lambda candidate: candidate.offset <= event.offset, source_events)
    )


def _get_entry_fields(entry: StepEntry) -> dict[str, object]:
    fields: dict[str, object] = {
        "kind": entry.kind,
        "label": entry.label,
        "text": redacted_text.decode_body(entry.body),
    }
    if entry.event:
        fields = {"kind": entry.kind, **_serialize_event(entry.event)}
    elif entry.request_cost:
        fields = {"kind": entry.kind, **entry.request_cost.row._asdict()}
    if entry.result:
        fields["result"] = _serialize_event(entry.result)
    return fields


def _serialize_event(event: Event) -> dict[str, object]:
    fields = msgspec.structs.asdict(event)
    for name, value in fields.items():
        if isinstance(value, Body):
            fields[name] = redacted_text.decode_body(value)
        elif attrs.has(type(value)):
            fields[name] = attrs.asdict(value)
    return fields


def _mask_credentials(value: object, max_depth: int) -> object:
    """Mask credential fields in `value`, down to `max_depth` levels.

    Clients log the headers of a failed response, and any header may contain a credential.
    """
    if isinstance(value, str):
        return value.replace("\0", "")
    if max_depth and isinstance(value, list):
        return [_mask_credentials(item, max_depth - 1) for item in value]
    if max_depth and isinstance(value, dict):
        return {
            name: REDACTED
            if str(name).lower().endswith(_CREDENTIAL_SUFFIXES)
            else _mask_credentials(item, max_depth - 1)
            for name, item in value.items()
        }
    return value
