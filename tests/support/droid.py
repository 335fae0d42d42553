"""Builder of Factory Droid sessions."""

import itertools
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from support.transcripts import write_jsonl

_id_counter = itertools.count(1)


class Session:
    def __init__(self, session="d1", offset_days=0, **header):
        self.current_time = datetime(2026, 9, 1, 10, tzinfo=UTC) + timedelta(days=offset_days)
        self.path = Path.home() / ".factory/sessions/-srv-app" / f"{session}.jsonl"
        self.lines = [{"type": "session_start", "id": session, "cwd": "/srv/app", "title": "Sorting"} | header]

    def add_record(self, record_type, **fields):
        self.current_time += timedelta(seconds=1)
        self.lines.append(
            {"type": record_type, "id": f"m{next(_id_counter)}", "timestamp": self.current_time.isoformat()} | fields
        )
        return self

    def add_message(self, role, *blocks, **fields):
        return self.add_record("message", message={"role": role, "content": list(blocks)} | fields)

    def add_prompt(self, text="Sort the list", **fields):
        return self.add_message("user", {"type": "text", "text": text}, **fields)

    def add_tool_call(self, call_id, name="Execute", arguments=None, model="gpt-5.2", **result):
        call = {"type": "tool_use", "id": call_id, "name": name, "input": arguments or {"command": "ls"}}
        self.add_message("assistant", call, modelId=model)
        return self.add_message("user", {"type": "tool_result", "tool_use_id": call_id, "content": "ok"} | result)

    def create_fork(self, session, offset_days):
        fork = Session(session, offset_days, parent=self.path.stem, forkedAtMessageId=self.lines[-1]["id"])
        fork.lines += self.lines[1:]
        return fork

    def write_files(self, scale):
        """Write a total of `scale` input tokens, and 2, 10 and 5 times as many output, cache read and write tokens."""
        write_jsonl(self.path, self.lines)
        usage = {"inputTokens": scale, "outputTokens": 2 * scale, "thinkingTokens": scale}
        usage |= {"cacheReadTokens": 10 * scale, "cacheCreationTokens": 5 * scale}
        settings = {"model": "gpt-5.2", "tokenUsage": usage, "inclusiveTokenUsage": {"inputTokens": 10**6}}
        for suffix in (".settings.json", ".settings.json.bak"):
            self.path.with_suffix(suffix).write_text(json.dumps(settings))
        return self.path
