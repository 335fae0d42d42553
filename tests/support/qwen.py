"""Builder of Qwen Code chats."""

import itertools
import json
from datetime import UTC, datetime
from pathlib import Path

from support.transcripts import encode_jsonl, write_jsonl

START_MS = 1_790_000_000_000
MODEL = "qwen3-max"

_id_counter = itertools.count(1)


class Chat:
    def __init__(self, session="q1", offset_ms=0):
        self.session, self.timestamp_ms = session, START_MS + offset_ms
        self.started_ms = self.timestamp_ms
        self.lines_by_path = {}
        self.project_directory = Path.home() / ".qwen/projects/-srv-app"

    def add_record(self, record_type, *, thread=None, suffix=".jsonl", **fields):
        self.timestamp_ms += 10
        record = {
            "uuid": f"u{next(_id_counter)}",
            "sessionId": self.session,
            "timestamp": datetime.fromtimestamp(self.timestamp_ms / 1000, UTC).isoformat(),
            "type": record_type,
            "cwd": "/srv/app",
        }
        subpath = f"subagents/{self.session}/agent-{thread}.jsonl" if thread else f"chats/{self.session}{suffix}"
        lines = self.lines_by_path.setdefault(self.project_directory / subpath, [])
        lines.append(record | fields | ({"agentId": thread} if thread else {}))
        return self

    def add_prompt(self, text="Sort the list", **fields):
        return self.add_record("user", message={"parts": [{"text": text}]}, **fields)

    def add_usage(self, scale, thread=None, suffix=".telemetry.json"):
        """Add a request with `scale` uncached input tokens, twice as many output tokens and 10 times as many cached."""
        event = {
            "event.name": "qwen-code.api_response",
            "model": MODEL,
            "prompt_id": f"{self.session}#{thread}#0" if thread else f"{self.session}########0",
            "input_token_count": 11 * scale,
            "output_token_count": 2 * scale,
            "thoughts_token_count": scale,
            "cached_content_token_count": 10 * scale,
        }
        return self.add_record("system", suffix=suffix, subtype="ui_telemetry", systemPayload={"uiEvent": event})

    def add_tool_call(self, call_id, name="run_shell_command", arguments=None, output="ok", thread=None, **result):
        call = {"id": call_id, "name": name, "args": arguments or {"command": "ls"}}
        self.add_record("assistant", thread=thread, message={"parts": [{"functionCall": call}]})
        response = {"id": call_id, "response": {"error" if result.get("status") == "error" else "output": output}}
        message = {"parts": [{"functionResponse": response}]}
        return self.add_record("tool_result", thread=thread, message=message, toolCallResult=result)

    def create_fork(self, session, offset_ms):
        fork = Chat(session, offset_ms)
        for path, lines in self.lines_by_path.items():
            if path.parent.name == "chats":
                fork.lines_by_path[path.with_name(path.name.replace(self.session, session))] = [
                    line | {"sessionId": session, "forkedFrom": {"sessionId": self.session}} for line in lines
                ]
        return fork

    def write_files(self):
        return [write_jsonl(path, lines) for path, lines in self.lines_by_path.items()]

    def write_sidecar(self, subpath, **fields):
        (self.project_directory / subpath).write_text(json.dumps(fields))

    def finish_run(self, scale, request_count, **fields):
        """Write the files, and append totals of `scale` to the usage record as the client does when it exits."""
        self.write_files()
        totals = {"inputTokens": 11 * scale, "outputTokens": 2 * scale, "cachedTokens": 10 * scale}
        record = {"sessionId": self.session, "startTime": self.started_ms, "timestamp": self.timestamp_ms + 1}
        record |= {"runScoped": True, "models": {MODEL: totals | {"requests": request_count}}} | fields
        self.started_ms = self.timestamp_ms = self.timestamp_ms + 5
        with (path := Path.home() / ".qwen/usage_record.jsonl").open("ab") as file:
            file.write(encode_jsonl([record]))
        return path
