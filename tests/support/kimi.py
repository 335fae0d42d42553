"""Builder of Kimi Code sessions."""

import itertools
import json
from pathlib import Path

from support.transcripts import write_jsonl

START_MS = 1_790_000_000_000

_id_counter = itertools.count(1)


class WireLog:
    def __init__(self, offset_ms=0):
        self.timestamp_ms = START_MS + offset_ms
        self.lines = [{"type": "metadata", "protocol_version": "1.5", "created_at": self.timestamp_ms}]

    def add_record(self, record_type, **fields):
        self.timestamp_ms += 10
        self.lines.append({"type": record_type, "time": self.timestamp_ms} | fields)
        return self

    def add_event(self, event_type, **fields):
        event = {"type": event_type, "uuid": f"e{next(_id_counter)}"} | fields
        return self.add_record("context.append_loop_event", event=event)

    def add_prompt(self, text="Sort the list", origin="user"):
        return self.add_record("turn.prompt", input=[{"type": "text", "text": text}], origin={"kind": origin})

    def add_usage(self, scale, alias="quick"):
        """Add `scale` input tokens, and 2, 10 and 5 times as many output, cache read and cache write tokens."""
        usage = {"inputOther": scale, "output": 2 * scale, "inputCacheRead": 10 * scale}
        return self.add_record("usage.record", model=alias, usage=usage | {"inputCacheCreation": 5 * scale})

    def add_tool_call(self, call_id, name="Bash", arguments=None, **result):
        self.add_event("tool.call", toolCallId=call_id, name=name, args=arguments or {"command": "ls"})
        call_uuid = self.lines[-1]["event"]["uuid"]
        return self.add_event("tool.result", toolCallId=call_id, parentUuid=call_uuid, result={"output": "ok"} | result)

    def finish_step(self, model="kimi-k2.6"):
        return self.add_event("step.end", model=model, usage={"inputOther": 999})

    def create_fork(self, offset_ms):
        fork = WireLog(offset_ms)
        fork.lines = list(self.lines)
        return fork.add_record("forked")

    def write_file(self, session="session_a", agent="main", **state):
        directory = Path.home() / ".kimi-code/sessions/wd_app" / session
        path = write_jsonl(directory / "agents" / agent / "wire.jsonl", self.lines)
        if agent == "main":
            (directory / "state.json").write_text(json.dumps({"cwd": "/srv/app"} | state))
        return path
