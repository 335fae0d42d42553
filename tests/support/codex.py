"""Builder of Codex rollouts."""

import itertools
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from support.transcripts import write_jsonl

START = datetime(2026, 9, 1, 10, tzinfo=UTC)
_id_counter = itertools.count()


def make_uuid7(timestamp):
    digits = f"{round(timestamp.timestamp() * 1000):012x}"
    return f"{digits[:8]}-{digits[8:]}-7000-8000-{next(_id_counter):012x}"


def make_token_counts(prompt_tokens, cache_read, output_tokens, cache_write=0):
    names = "input_tokens", "cached_input_tokens", "output_tokens", "cache_write_input_tokens"
    return dict(zip(names, (prompt_tokens, cache_read, output_tokens, cache_write), strict=True))


class Rollout:
    """Builder of the rollout of a thread opened `offset_minutes` minutes after `START`.

    If `records` is true, usage is written as `token_usage_record` lines, as in newer versions.
    """

    def __init__(self, offset_minutes=0, *, records=False, has_turn_ids=True, **metadata):
        self.current_time = self.opened_at = START + timedelta(minutes=offset_minutes)
        self.id, self.lines, self.total_counts = make_uuid7(self.current_time), [], (0, 0, 0, 0)
        self.records, self.has_turn_ids, self.turn_id, self.model = (
            records,
            has_turn_ids,
            None,
            None,
        )
        self.add_record(
            "session_meta", id=self.id, timestamp=self.current_time.isoformat(), cwd="/work/app", **metadata
        )

    def add_record(self, record_type, **payload):
        line = {"timestamp": self.current_time.isoformat(), "type": record_type, "payload": payload}
        self.lines.append(line | ({"ordinal": len(self.lines)} if self.records else {}))
        return self

    def add_event(self, type, **fields):
        self.current_time += timedelta(seconds=3)
        return self.add_record("event_msg", type=type, **fields)

    def add_item(self, type, **fields):
        self.current_time += timedelta(seconds=1)
        return self.add_record("response_item", type=type, **fields)

    def add_turn(self, prompt_text="Fix it", model="gpt-5.5", turn_id=None):
        self.model = model
        self.turn_id = turn_id or (make_uuid7(self.current_time + timedelta(seconds=1)) if self.has_turn_ids else None)
        self.add_event("task_started", turn_id=self.turn_id).add_record(
            "turn_context", turn_id=self.turn_id, model=model
        )
        self.add_item("message", role="user", content=[{"type": "input_text", "text": prompt_text}])
        if self.records:
            return self.add_event("item_completed", item={"type": "UserMessage", "content": [{"text": prompt_text}]})
        return self.add_event("user_message", message=prompt_text)

    def add_tool_call(self, output="ok", call_id=None):
        call_id = call_id or f"call_{next(_id_counter):024}"
        self.add_item("function_call", name="exec_command", arguments=json.dumps({"cmd": "make"}), call_id=call_id)
        return self.add_item("function_call_output", call_id=call_id, output=output)

    def add_usage(self, prompt_tokens, cache_read, output_tokens, cache_write=0):
        self.last_counts = prompt_tokens, cache_read, output_tokens, cache_write
        self.total_counts = tuple(map(sum, zip(self.total_counts, self.last_counts, strict=True)))
        if self.records:
            response_id = f"resp_{next(_id_counter):024}"
            self.add_record(
                "token_usage_record",
                response_id=response_id,
                model=self.model,
                usage=make_token_counts(*self.last_counts),
            )
        return self.add_token_count()

    def add_token_count(self, **fields):
        info = {
            "total_token_usage": make_token_counts(*self.total_counts),
            "last_token_usage": make_token_counts(*self.last_counts),
        }
        return self.add_event("token_count", info=info, **fields)

    def create_fork(self, offset_minutes, **metadata):
        """Return a fork opened at `offset_minutes` that copies and redates all lines, as older versions do."""
        fork = Rollout(offset_minutes, has_turn_ids=self.has_turn_ids, forked_from_id=self.id, **metadata)
        fork.lines += [line | {"timestamp": fork.current_time.isoformat()} for line in self.lines]
        fork.total_counts, fork.last_counts = self.total_counts, self.last_counts
        return fork

    def make_spawn_metadata(self, depth=1):
        return {"source": {"subagent": {"thread_spawn": {"parent_thread_id": self.id, "depth": depth}}}}

    def write_file(self, directory=None):
        directory = directory or Path.home() / ".codex" / "sessions" / f"{self.opened_at:%Y/%m/%d}"
        return write_jsonl(directory / f"rollout-{self.opened_at:%Y-%m-%dT%H-%M-%S}-{self.id}.jsonl", self.lines)
