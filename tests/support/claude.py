"""Builders of small Claude Code transcripts."""

import itertools
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2026, 3, 10, 12, tzinfo=UTC)
MODEL = "claude-opus-4-6"

_uuid_counter = itertools.count()


def make_record(record_type, session="s1", at=0, **fields):
    timestamp = at if isinstance(at, datetime) else START + timedelta(seconds=at)
    common_fields = {
        "uuid": f"u{next(_uuid_counter)}",
        "timestamp": timestamp.isoformat(),
        "cwd": "/work/shop",
        "version": "2.1.0",
    }
    return {"type": record_type, "sessionId": session, **common_fields, **fields}


def make_prompt(text="hello", **fields):
    return make_record("user", message={"role": "user", "content": text}, **fields)


def make_response(id, output=10, *, input=100, content=None, model=MODEL, stop="end_turn", usage=None, **fields):
    message = {"id": id, "model": model, "content": content or [{"type": "text", "text": "ok"}], "stop_reason": stop}
    message["usage"] = {"input_tokens": input, "output_tokens": output, **(usage or {})}
    return make_record("assistant", message=message, **{"requestId": f"req_{id}", **fields})


def make_tool_use(id, name="Bash", **arguments):
    return [{"type": "tool_use", "id": id, "name": name, "input": arguments}]


def make_tool_result(id, text="done", error=False, **fields):
    block = {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": error}
    return make_record("user", message={"role": "user", "content": [block]}, **fields)


def fork_records(records, session):
    return [entry | {"sessionId": session} for entry in records]


def encode_lines(records):
    return "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in records).encode()


def append_transcript(name, content):
    """Append `content` (records or bytes) to the transcript `name` under the home directory, and return its path."""
    path = Path.home() / ".claude" / "projects" / "-work-shop" / (name if "." in name else f"{name}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(content if isinstance(content, bytes) else encode_lines(content))
    return path
