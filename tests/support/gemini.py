"""Builder of Gemini CLI chats."""

import itertools
import json
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

from support.transcripts import write_jsonl

_id_counter = itertools.count(1)


def make_id():
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(next(_id_counter))))


def make_tool_call(name="run_shell_command", args=None, status="success", response=None, **fields):
    call_id = f"{name}_{1788000000000 + next(_id_counter)}_0"
    result = [{"functionResponse": {"id": call_id, "name": name, "response": response or {"output": "ok"}}}]
    return {
        "id": call_id,
        "name": name,
        "args": args or {"command": "make"},
        "status": status,
        "result": result,
        **fields,
    }


class Chat:
    def __init__(self, offset_minutes=0, parent=None):
        self.current_time = datetime(2026, 9, 1, 10, tzinfo=UTC) + timedelta(minutes=offset_minutes)
        self.id, self.parent = make_id(), parent
        kind = "subagent" if parent else "main"
        self.lines = [
            {"sessionId": self.id, "projectHash": "0", "startTime": self.current_time.isoformat(), "kind": kind}
        ]

    def add_message(self, type, content, **fields):
        self.current_time += timedelta(seconds=1)
        self.lines.append(
            {"id": make_id(), "timestamp": self.current_time.isoformat(), "type": type, "content": content} | fields
        )
        return self

    def add_prompt(self, text="Fix it"):
        self.add_message("user", [{"text": text}]).lines.append(
            {"$set": {"lastUpdated": self.current_time.isoformat()}}
        )
        return self

    def add_reply(self, prompt_tokens, cache_read, output_tokens, thoughts=0, tool=0, calls=(), text="Done."):
        tokens = {
            "input": prompt_tokens,
            "cached": cache_read,
            "output": output_tokens,
            "thoughts": thoughts,
            "tool": tool,
        }
        thought_records = [{"subject": "Plan", "description": "Look."}] if thoughts else []
        base_record = self.add_message(
            "gemini", text, tokens=tokens, model="gemini-2.5-pro", thoughts=thought_records
        ).lines[-1]
        if calls:
            self.lines.append(
                base_record
                | {"toolCalls": [tool_call | {"status": "scheduled", "result": None} for tool_call in calls]}
            )
            self.lines.append(base_record | {"toolCalls": list(calls)})
        return self

    def get_messages(self):
        return list({line["id"]: line for line in self.lines if "id" in line}.values())

    def compact_history(self):
        previous_messages = self.get_messages()
        self.add_message("user", [{"text": "<state_snapshot>So far.</state_snapshot>"}])
        for message in previous_messages:
            content = message["content"]
            self.add_message(message["type"], content if isinstance(content, list) else [{"text": content}])
        self.lines.append({"$patch": {"removeIds": [message["id"] for message in previous_messages]}})
        return self

    def create_copy(self, offset_minutes):
        copy = Chat(offset_minutes)
        copy.lines += [*self.get_messages(), {"$set": {"sessionId": copy.id}}]
        return copy

    def get_path(self, project="app"):
        chats_directory = Path.home() / ".gemini" / "tmp" / project / "chats"
        if self.parent:
            return chats_directory / self.parent.id / f"{self.id}.jsonl"
        return chats_directory / f"session-2026-09-01T10-00-{self.id[:8]}.jsonl"

    def write_file(self):
        return write_jsonl(self.get_path(), self.lines)

    def write_document(self, project="app", **fields):
        path = self.get_path(project).with_suffix(".json")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.lines[0] | {"messages": self.get_messages()} | fields, indent=2))
        return path
