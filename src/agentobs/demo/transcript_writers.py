"""Writers of synthetic sessions in the Claude Code and Codex formats, which count what they write."""

import os
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from operator import add
from pathlib import Path
from random import Random
from typing import Any

import msgspec

from agentobs._util import clock
from agentobs.demo.session_generator import ToolAction

_encode_json = msgspec.json.Encoder().encode
_INITIAL_CONTEXT_TOKENS = 14_000
_CACHE_LIFETIME_MS = 5 * clock.MINUTE_MS


class HistoryCounters:
    """Running totals of a history. `tokens_by_model` holds input, output, cache read and cache write counts."""

    def __init__(self) -> None:
        self.event_counts: Counter[str] = Counter()
        self.tokens_by_model: dict[str, tuple[int, ...]] = {}


class TranscriptWriter(ABC):
    """Writer of one transcript file. It tracks the time and the context size, which determine each request's tokens."""

    def __init__(
        self, path: Path, session_id: str, cwd: str, model: str, now_ms: int, random: Random, counters: HistoryCounters
    ) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self.session_id, self.cwd, self.model, self.now_ms = path, session_id, cwd, model, now_ms
        self.random, self.counters = random, counters
        self.cached_tokens, self.uncached_tokens, self._last_request_ms = 0, _INITIAL_CONTEXT_TOKENS, now_ms
        self._file = path.open("wb", buffering=2**18)

    @abstractmethod
    def write_prompt(self, text: str) -> None: ...

    @abstractmethod
    def write_action(self, action: ToolAction, reasoning: str = "") -> None: ...

    @abstractmethod
    def write_reply(self, text: str) -> None: ...

    @abstractmethod
    def write_compaction(self) -> None: ...

    def close(self) -> None:
        self.counters.event_counts.update(bytes=self._file.tell(), files=1)
        self._file.close()
        os.utime(self.path, (self.now_ms / 1000, self.now_ms / 1000))

    def advance_clock(self, seconds: float) -> None:
        self.now_ms += max(int(seconds * 1000), 1)

    def _write_line(self, record: dict[str, Any]) -> None:
        record["timestamp"] = self._format_timestamp()
        self._file.write(_encode_json(record) + b"\n")

    def _format_timestamp(self) -> str:
        """Return the current time to the millisecond, as the agents write it. Other parsers reject more digits."""
        return f"{clock.from_ms(self.now_ms).isoformat(timespec='milliseconds')[:-6]}Z"

    def _generate_id(self, prefix: str = "") -> str:
        return f"{prefix}{self.random.getrandbits(112):028x}"

    def _simulate_request(self, content: object, *, writes_cache: bool) -> tuple[int, ...]:
        if self.now_ms - self._last_request_ms > _CACHE_LIFETIME_MS:
            self.cached_tokens, self.uncached_tokens = 0, self.cached_tokens + self.uncached_tokens
        visible_tokens = len(str(content)) // 4  # the rest of the output is reasoning, which is not resent
        output_tokens = visible_tokens + int(self.random.lognormvariate(5.4, 0.8))
        token_counts = (
            (3, output_tokens, self.cached_tokens, self.uncached_tokens)
            if writes_cache
            else (self.uncached_tokens, output_tokens, self.cached_tokens, 0)
        )
        self.counters.tokens_by_model[self.model] = tuple(
            map(add, self.counters.tokens_by_model.get(self.model, (0,) * 4), token_counts, strict=True)
        )
        self.counters.event_counts["requests"] += 1
        self.cached_tokens, self.uncached_tokens = self.cached_tokens + self.uncached_tokens, visible_tokens
        self.advance_clock(1.5 + output_tokens / 60)
        self._last_request_ms = self.now_ms
        return token_counts

    def _simulate_tool_call(self, action: ToolAction) -> None:
        self.advance_clock(action.duration_seconds)
        self.uncached_tokens += len(action.output) // 4
        self.counters.event_counts.update(tool_calls=1, failed_calls=action.is_error)

    def _simulate_compaction(self) -> None:
        self.advance_clock(40)
        self.cached_tokens, self.uncached_tokens = 0, _INITIAL_CONTEXT_TOKENS + 4_000
        self.counters.event_counts["compactions"] += 1


def generate_uuid(random: Random) -> str:
    return str(uuid.UUID(int=random.getrandbits(128), version=4))


class ClaudeTranscriptWriter(TranscriptWriter):
    """Writer of a Claude Code transcript. If `retained_records` is a list, records are also added to it, for a fork."""

    branch = "main"
    thread = ""
    retained_records: list[dict[str, Any]] | None = None

    def write_title(self, text: str) -> None:
        self._write_line({"type": "ai-title", "sessionId": self.session_id, "aiTitle": text})

    def write_forked_records(self, records: list[dict[str, Any]]) -> None:
        for record in records:
            origin = {"sessionId": record["sessionId"], "messageUuid": record["uuid"]}
            self._file.write(_encode_json(record | {"sessionId": self.session_id, "forkedFrom": origin}) + b"\n")

    def write_prompt(self, text: str) -> None:
        self._write_record("user", message={"role": "user", "content": text})
        self.uncached_tokens += len(text) // 4
        self.counters.event_counts["prompts"] += not self.thread

    def write_skill_listing(self, text: str) -> None:
        self._write_record("attachment", attachment={"type": "skill_listing", "content": text})

    def write_action(self, action: ToolAction, reasoning: str = "") -> None:
        self.write_tool_result(self.write_tool_call(action, reasoning), action)

    def write_tool_call(self, action: ToolAction, reasoning: str = "") -> str:
        call_id = self._generate_id("toolu_")
        thinking_blocks = [{"type": "thinking", "thinking": reasoning}] if reasoning else []
        self._write_response(
            [*thinking_blocks, {"type": "tool_use", "id": call_id, "name": action.tool, "input": action.input}],
            "tool_use",
        )
        return call_id

    def write_tool_result(self, call_id: str, action: ToolAction, subagent_id: str = "") -> None:
        self._simulate_tool_call(action)
        result_details: dict[str, Any] = {"agentId": subagent_id} if subagent_id else {"stdout": action.output}
        if action.patch_lines:
            diff_hunk = {"oldStart": 12, "oldLines": 3, "newStart": 12, "newLines": 4, "lines": action.patch_lines}
            result_details = {"filePath": action.input["file_path"], "structuredPatch": [diff_hunk]}
        elif action.tool == "Write":
            result_details = {"type": "create", "filePath": action.input["file_path"], "structuredPatch": []}
            result_details["content"] = action.input["content"]
        result_block = {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": action.output,
            "is_error": action.is_error,
        }
        self._write_record("user", message={"role": "user", "content": [result_block]}, toolUseResult=result_details)

    def write_reply(self, text: str) -> None:
        self._write_response([{"type": "text", "text": text}], "end_turn")

    def write_compaction(self) -> None:
        self._simulate_compaction()
        self._write_record("system", subtype="compact_boundary", content="Conversation compacted")
        summary = {"role": "user", "content": "Summary so far: the cause is found, and one test is left to fix."}
        self._write_record("user", isCompactSummary=True, message=summary)

    def write_api_error(self) -> None:
        self._write_record("system", subtype="api_error", error={"status": 529, "message": "Overloaded"})
        self.advance_clock(8)

    def write_interruption(self) -> None:
        self._write_record("user", message={"role": "user", "content": "[Request interrupted by user]"})

    def _write_response(self, content_blocks: list[dict[str, Any]], stop_reason: str) -> None:
        """Write one line for each of `blocks`, all with the same usage."""
        field_names = "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
        usage = dict(zip(field_names, self._simulate_request(content_blocks, writes_cache=True), strict=True))
        message = {
            "id": self._generate_id("msg_"),
            "role": "assistant",
            "model": self.model,
            "stop_reason": stop_reason,
        }
        request_id = self._generate_id("req_")
        for content_block in content_blocks:
            self._write_record(
                "assistant", requestId=request_id, message=message | {"content": [content_block], "usage": usage}
            )

    def _write_record(self, record_type: str, **fields: Any) -> None:
        record = {
            "type": record_type,
            "uuid": self._generate_id(),
            "sessionId": self.session_id,
            "cwd": self.cwd,
            "gitBranch": self.branch,
        }
        record |= fields | ({"isSidechain": True, "agentId": self.thread} if self.thread else {})  # type: ignore[arg-type]
        self._write_line(record)
        if self.retained_records is not None:
            self.retained_records.append(record)


class CodexTranscriptWriter(TranscriptWriter):
    """Writer of a Codex rollout file."""

    _total_tokens: tuple[int, ...] = (0, 0, 0)

    def write_session_meta(self, branch: str) -> None:
        self._write_record(
            "session_meta", id=self.session_id, timestamp=self._format_timestamp(), cwd=self.cwd, git={"branch": branch}
        )

    def write_prompt(self, text: str) -> None:
        self._write_record("event_msg", type="task_started", turn_id=(turn_id := generate_uuid(self.random)))
        self._write_record("turn_context", turn_id=turn_id, model=self.model)
        self._write_record("response_item", type="message", role="user", content=[{"type": "input_text", "text": text}])
        self._write_record("event_msg", type="user_message", message=text)
        self.counters.event_counts["prompts"] += 1

    def write_action(self, action: ToolAction, reasoning: str = "") -> None:
        call_id, token_counts = self._generate_id("call_"), self._simulate_request(action.input, writes_cache=False)
        if reasoning:
            self._write_record("response_item", type="reasoning", summary=[{"type": "summary_text", "text": reasoning}])
        if action.patch_lines:
            patch = "\n".join(
                ["*** Begin Patch", f"*** Update File: {action.input['file_path']}", "@@", *action.patch_lines]
            )
            call = {"type": "custom_tool_call", "name": "apply_patch", "input": f"{patch}\n*** End Patch\n"}
        else:
            command = action.input.get("command") or f"cat {action.input['file_path']}"
            call = {
                "type": "function_call",
                "name": "exec_command",
                "arguments": _encode_json({"cmd": command}).decode(),
            }
        self._write_record("response_item", call_id=call_id, **call)
        self._write_token_count(token_counts)
        self._simulate_tool_call(action)
        output = f"Exit code: {action.is_error:d}\nOutput:\n{action.output}"
        self._write_record("response_item", type=f"{call['type']}_output", call_id=call_id, output=output)

    def write_reply(self, text: str) -> None:
        token_counts = self._simulate_request(text, writes_cache=False)
        self._write_record(
            "response_item", type="message", role="assistant", content=[{"type": "output_text", "text": text}]
        )
        self._write_token_count(token_counts)

    def write_compaction(self) -> None:
        self._simulate_compaction()
        self._write_record("compacted", message="The cause is found, and one test is left to fix.")

    def _write_token_count(self, token_counts: tuple[int, ...]) -> None:
        input_tokens, output_tokens, cached_tokens, _ = token_counts
        field_names = "input_tokens", "cached_input_tokens", "output_tokens"
        last_tokens = input_tokens + cached_tokens, cached_tokens, output_tokens
        self._total_tokens = tuple(map(add, self._total_tokens, last_tokens, strict=True))
        counts = {"total_token_usage": self._total_tokens, "last_token_usage": last_tokens}
        usage_info = {name: dict(zip(field_names, values, strict=True)) for name, values in counts.items()}
        self._write_record("event_msg", type="token_count", info=usage_info)

    def _write_record(self, record_type: str, **payload: Any) -> None:
        self._write_line({"type": record_type, "payload": payload})
