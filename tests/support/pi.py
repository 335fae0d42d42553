"""Builder of pi sessions."""

import itertools
from datetime import UTC, datetime, timedelta
from pathlib import Path

from support.transcripts import write_jsonl

_id_counter = itertools.count(1)


def make_usage(input_tokens, output_tokens, cache_read=0, cache_write=0, **fields):
    return {"input": input_tokens, "output": output_tokens, "cacheRead": cache_read, "cacheWrite": cache_write} | fields


class Session:
    def __init__(self, offset_minutes=0, **header):
        self.current_time = datetime(2026, 9, 1, 10, tzinfo=UTC) + timedelta(minutes=offset_minutes)
        self.id = f"{next(_id_counter):08x}-0000-7000-8000-000000000000"
        self.name = f"{self.current_time:%Y-%m-%dT%H-%M-%S}-000Z_{self.id}"
        self.lines = [
            {"type": "session", "id": self.id, "timestamp": self.current_time.isoformat(), "cwd": "/app"} | header
        ]

    def add_entry(self, type, **fields):
        self.current_time += timedelta(seconds=1)
        self.lines.append(
            {"type": type, "id": f"{len(self.lines):08x}", "timestamp": self.current_time.isoformat()} | fields
        )
        return self

    def add_message(self, role, content, **fields):
        timestamp_ms = round(self.current_time.timestamp() * 1000)
        return self.add_entry("message", message={"role": role, "content": content, "timestamp": timestamp_ms} | fields)

    def add_prompt(self, text="Fix it"):
        return self.add_message("user", [{"type": "text", "text": text}])

    def add_reply(self, tokens, content=({"type": "text", "text": "Done."},), **fields):
        default_fields = {"model": "claude-sonnet-4-6", "usage": tokens, "stopReason": "stop"}
        return self.add_message("assistant", list(content), **default_fields | fields)

    def add_tool_call(self, tokens, name="bash", arguments=None, id=None, **result):
        id = id or f"toolu_{next(_id_counter):020}"
        self.add_reply(tokens, [{"type": "toolCall", "id": id, "name": name, "arguments": arguments or {}}])
        return self.add_message("toolResult", [{"type": "text", "text": "ok"}], toolCallId=id, **result)

    def get_messages(self):
        return [line["message"] for line in self.lines if "message" in line]

    def create_fork(self, offset_minutes):
        fork = Session(offset_minutes, parentSession=f"C:\\sessions\\{self.name}.jsonl")
        fork.lines += self.lines[1:]
        return fork

    def write_file(self, directory=None):
        directory = directory or Path.home() / ".pi" / "agent" / "sessions" / "--app--"
        return write_jsonl(directory / f"{self.name}.jsonl", self.lines)
