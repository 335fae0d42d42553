"""Parser that converts the records of a Codex rollout to canonical events.

A fork may copy its parent's records with new timestamps, so keys use only the fields that a copy preserves.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from agentobs import events
from agentobs._util import clock
from agentobs.adapters.codex import calls, rollouts, usage
from agentobs.adapters.codex.calls import extract_text
from agentobs.adapters.codex.records import Item, Payload, Record
from agentobs.adapters.fields import compute_digest
from agentobs.adapters.transcripts import EventFields
from agentobs.events import Body, Event
from agentobs.pricing.tiers import normalize_tier
from agentobs.usage import Usage

_INJECTED_TEXT_PATTERN = re.compile(
    r"\s*(?:<(environment_context|user_instructions|turn_aborted|user_shell_command|subagent_notification|skill"
    r"|user_action|hook_prompt|\w+_(?:context|instructions|plugins))[ >]|# AGENTS\.md instructions)"
)
_CWD_PATTERN = re.compile(r"<cwd>(.+?)</cwd>|^Current working directory: (.+)$", re.M)
_UUID7_PATTERN = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-7")
_IMPORTED_TURN_PREFIX = "external-import-turn-"  # marks a turn that another agent executed
_FORK_COPY_WINDOW_MS = 2000  # time that a fork takes to copy its parent's records; used without turn ids
_MAX_RUNNING_CALLS = 64
_DEFAULT_CALL_STATE: list[Any] = [False, "success", None]
_DUPLICATE_ITEM_TYPES = frozenset({"AgentMessage", "Reasoning", "ContextCompaction"})
_EXECUTION_ITEM_TYPES = frozenset({"CommandExecution", "FileChange", "McpToolCall"})


class RolloutParser:
    """Incremental parser of the rollout at `path`.

    `state` is the cursor's state, which stores what the next read of the same file needs.
    """

    def __init__(self, path: str, state: dict[str, Any], include_detail: bool) -> None:
        self.path = path
        self.state = state
        self.include_detail = include_detail
        self.session: str = state.get("session") or rollouts.get_thread_id(path)
        self.thread: str = state.get("thread", "")
        # Maps a call id to `[is_script, status, duration_ms]`.
        self.running_calls: dict[str, list[Any]] = state.setdefault("running", {})
        self.pending_patches: dict[str, Body] = {}
        self.timestamp: datetime | None = None
        self.offset = 0

    def parse_record(self, record: Record, offset: int) -> Iterable[Event]:
        self.timestamp, self.offset = record.timestamp, offset
        if (payload := record.payload) is None:
            return self._parse_legacy_record(record)
        record_type = payload.type or record.type
        if "skipping" in self.state and record_type not in _STATE_HANDLERS:
            if (skip_until := self.state["skipping"]) is True or (record.ordinal or 0) < skip_until:
                return ()
            del self.state["skipping"]
        if record.type == "response_item":
            return self._parse_response_item(payload)
        if handler := _HANDLERS.get(record_type):
            return handler(self, payload)
        return self._parse_other(record_type) if self.include_detail else ()

    def _build_location(self) -> EventFields:
        return {"session": self.session, "at": self.timestamp, "thread": self.thread, "offset": self.offset}

    def _get_key_scope(self) -> str:
        """Return a key prefix for the current turn that is equal in this rollout and in every copy of it."""
        state = self.state
        return state.get("turn") or f"{state.get('call') or state.get('origin', self.session)}/{state.get('asked', '')}"

    def _make_event_key(self, text: str = "") -> str:
        """Return a key for a record that has the content `text` and no id.

        If there is no turn id, the running token total distinguishes repetitions of the same `text`.
        """
        total_tokens = 0 if text and self.state.get("turn") else sum(self.state.get("total", ()))
        return f"{self._get_key_scope()}/{total_tokens}/{compute_digest(text)}"

    def _make_call_key(self, call_id: str) -> str:
        return calls.make_call_key(self.state.get("turn") or self.state.get("origin", self.session), call_id)

    def _is_copy(self) -> bool:
        if "older" in self.state:
            return bool(self.state["older"])
        return bool(
            self.timestamp and clock.to_ms(self.timestamp) < self.state.get("forked_at", 0) + _FORK_COPY_WINDOW_MS
        )

    def _parse_other(self, record_type: str) -> Iterable[Event]:
        return (events.Other(**self._build_location(), type=record_type),) if self.include_detail else ()

    def _parse_session_meta(self, metadata: Payload) -> Iterator[Event]:
        state, thread_id = self.state, metadata.id or self.session
        state["origin"] = thread_id
        if "own" in state:  # every header after the first is a copy of an ancestor's
            if thread_id != state["own"] and self.timestamp:
                state.setdefault("forked_at", clock.to_ms(self.timestamp))
            return
        self.session = rollouts.resolve_session(metadata, self.path)
        self.thread = "" if self.session == thread_id else thread_id
        state.update(
            own=thread_id, session=self.session, thread=self.thread, origin=metadata.forked_from_id or thread_id
        )
        if len(metadata.history_base) > len("null"):  # the running total continues from another rollout
            state["borrowed"] = True
        if metadata.subagent_history_start_ordinal:
            state.update(skipping=metadata.subagent_history_start_ordinal, marked=True)
        if self.thread and metadata.forked_from_id:  # the inherited records may start in the middle of a turn
            state.update(before_turns=True, forked_at=clock.to_ms(self.timestamp) if self.timestamp else 0)
        location = self._build_location() | {"at": metadata.timestamp or self.timestamp}
        branch = metadata.git.branch if metadata.git else None
        yield events.SessionInfo(**location, cwd=metadata.cwd, branch=branch, version=metadata.cli_version)
        if not self.thread:
            yield events.SessionInfo(**location, opened=True, parent=metadata.forked_from_id)
        if self.include_detail and len(metadata.base_instructions) > len("null"):
            yield events.Context(**location, label="system prompt", text=Body(metadata.base_instructions, extract_text))

    def _parse_turn_context(self, payload: Payload) -> Iterable[Event]:
        state = self.state
        state.pop("before_turns", None)
        if payload.model:
            state["model"] = payload.model
        if payload.service_tier:
            state["tier"] = normalize_tier(payload.service_tier)
        if not (turn_id := payload.turn_id):
            return ()
        state["turn"] = turn_id if len(turn_id) >= calls.MIN_UNIQUE_ID_LENGTH else ""
        state["imported"] = turn_id.startswith(_IMPORTED_TURN_PREFIX)
        has_ordered_ids = _UUID7_PATTERN.match(turn_id) and _UUID7_PATTERN.match(thread_id := state.get("own", ""))
        if has_ordered_ids:
            state["older"] = turn_id[:13] < thread_id[:13]
        if state["imported"] or (has_ordered_ids and state["older"] and self.thread and "forked_at" in state):
            state["skipping"] = True
        elif has_ordered_ids or state.get("skipping") is True:
            state.pop("skipping", None)
        return ()

    def _parse_thread_settings(self, payload: Payload) -> Iterable[Event]:
        if settings := payload.thread_settings:
            self.state["tier"] = normalize_tier(settings.service_tier)
            if settings.model:
                self.state.setdefault("model", settings.model)  # a change applies from the next turn's context
        return ()

    def _parse_usage_record(self, record: Payload) -> Iterable[Event]:
        if not record.usage:
            return ()
        self.state["recorded"] = True
        token_counts, key = usage.extract_counts(record.usage), record.response_id or ""
        if len(key) < calls.MIN_UNIQUE_ID_LENGTH:
            key = f"{record.turn_id or self._get_key_scope()}/{key}/{token_counts[0]}-{token_counts[3]}"
        return () if self.state.get("imported") else (self._build_request(key, token_counts, record.model),)

    def _parse_token_count(self, payload: Payload) -> Iterable[Event]:
        state = self.state
        parsed_events: list[Event] = []
        token_counts = payload.info and usage.update_running_total(state, payload.info)
        # Other copies are emitted: they have the original's keys, and the original may have been deleted.
        is_inherited = "before_turns" in state or ("marked" in state and "skipping" in state)
        if token_counts and not (is_inherited or state.get("imported")):
            prompt_tokens, cache_read, _, output_tokens = state["total"]
            parsed_events.append(
                self._build_request(
                    f"{self._get_key_scope()}/{prompt_tokens}-{cache_read}-{output_tokens}", token_counts
                )
            )
        if len(payload.rate_limits) and not self._is_copy():
            parsed_events += usage.iter_changed_limits(state, payload.rate_limits, self._build_location())
        return parsed_events

    def _build_request(self, key: str, token_counts: usage.TokenCounts, model: str | None = None) -> Event:
        if self.timestamp is None:
            raise ValueError("record.timestamp is missing from a record with usage")
        return events.Request(
            session=self.session,
            at=self.timestamp,
            thread=self.thread,
            offset=self.offset,
            key=key,
            model=model or self.state.get("model", ""),
            usage=usage.convert_counts(token_counts),
            tier=self.state.get("tier", "standard"),
        )

    def _parse_response_item(self, item: Item) -> Iterable[Event]:
        item_type = item.type
        if item.call_id and item_type.endswith("_output"):
            return self._parse_tool_result(item, item.call_id)
        is_call = item_type.endswith("_call")
        if "borrowed" in self.state and (is_call or item_type == "reasoning" or item.role == "assistant"):
            del self.state["borrowed"]
        if is_call:
            return self._parse_tool_call(item)
        return self._parse_message_item(item) if self.include_detail or item_type == "agent_message" else ()

    def _parse_message_item(self, item: Item) -> Iterator[Event]:
        location, key = self._build_location(), item.id or ""
        if item.type == "reasoning":
            for raw in (item.summary, item.content):
                if len(raw) > len("null"):
                    yield events.Reasoning(**location, key=key, text=Body(raw, extract_text))
        elif item.type == "agent_message":
            text = extract_text(item.content)
            if self.thread and text.startswith("Message Type: NEW_TASK"):
                yield events.Prompt(**location, key=key or self._make_event_key(text), text=Body(text))
            elif self.include_detail:
                yield events.Context(**location, key=key, label="agent message", text=Body(text))
        elif item.type != "message":
            yield from self._parse_other(item.type)
        elif item.role == "assistant":
            yield events.Reply(**location, key=key, text=Body(item.content, extract_text))
        elif item.role != "user":
            yield events.Context(**location, key=key, label="instructions", text=Body(item.content, extract_text))
        elif match := _INJECTED_TEXT_PATTERN.match(text := extract_text(item.content)):
            # Only injected text is emitted here: a user's prompt is logged again as an event record.
            label = (match[1] or "AGENTS.md").replace("_", " ")
            yield events.Context(**location, key=key, label=label, text=Body(text))

    def _parse_tool_call(self, item: Item) -> Iterable[Event]:
        name, tool_input, call_id = calls.get_tool_name(item), calls.get_tool_input(item), item.call_id
        key = self._make_call_key(call_id) if call_id else item.id or self._make_event_key(tool_input.text())
        call = events.ToolCall(
            session=self.session,
            at=self.timestamp,
            thread=self.thread,
            offset=self.offset,
            key=key,
            name=name,
            input=tool_input,
        )
        if not call_id:  # a tool that the provider executes, such as web search
            status: events.Status = "error" if item.status == "failed" else "success"
            return call, events.ToolResult(**self._build_location(), key=key, status=status, output=Body())
        if key == call_id:
            self.state["call"] = key
        self.running_calls[call_id] = [name == calls.SCRIPT_TOOL, "success", None]
        if len(self.running_calls) > _MAX_RUNNING_CALLS:
            del self.running_calls[next(iter(self.running_calls))]
        if (
            self.include_detail
            and name != calls.SCRIPT_TOOL
            and b"*** Begin Patch" in bytes(item.input or item.arguments)
        ):
            self.pending_patches[call_id] = tool_input
        return (call,)

    def _parse_tool_result(self, item: Item, call_id: str) -> Iterable[Event]:
        is_script, execution_status, duration_ms = self.running_calls.pop(call_id, _DEFAULT_CALL_STATE)
        status, output = calls.parse_output(item.output, is_script)
        result = events.ToolResult(
            session=self.session,
            at=self.timestamp,
            thread=self.thread,
            offset=self.offset,
            key=self._make_call_key(call_id),
            status=execution_status if status == "success" or execution_status == "declined" else status,
            output=output,
            duration_ms=duration_ms,
        )
        if self.pending_patches and (patch := self.pending_patches.pop(call_id, None)) and result.status == "success":
            return result, *calls.parse_patch(patch, result.key, self._build_location())
        return (result,)

    def _parse_execution(self, execution: Payload) -> Iterator[Event]:
        call_id = execution.call_id or execution.id or ""
        status, location = calls.get_execution_status(execution), self._build_location()
        key, duration_ms = self._make_call_key(call_id), calls.get_duration_ms(execution)
        if call_state := self.running_calls.get(call_id):
            call_state[1:] = status, duration_ms
        elif call_id.startswith(calls.NESTED_CALL_PREFIX):
            running_scripts = [call_state for call_state in self.running_calls.values() if call_state[0]]
            if len(running_scripts) == 1 and status != "success":
                running_scripts[0][1] = status
            if self.include_detail:  # the ledger counts only the model's call, which is the script
                name, tool_input, output = calls.parse_nested_call(execution)
                yield events.ToolCall(**location, key=key, name=name, input=tool_input)
                yield events.ToolResult(**location, key=key, status=status, output=output, duration_ms=duration_ms)
        elif status != "success" and execution.source != "user_shell":  # the command ended after its call returned
            yield events.ToolResult(**location, key=key, status=status, output=Body(execution.aggregated_output))
        if self.include_detail and status == "success" and len(execution.changes):
            self.pending_patches.pop(call_id, None)
            yield from calls.parse_file_changes(execution, key, location)

    def _parse_completed_item(self, payload: Payload) -> Iterable[Event]:
        if (item := payload.item) is None or item.type in _DUPLICATE_ITEM_TYPES:
            return ()
        if item.type == "UserMessage":
            return self._parse_prompt(extract_text(item.content))
        if item.type in _EXECUTION_ITEM_TYPES:
            return self._parse_execution(item)
        if item.type == "SubAgentActivity" and item.kind == "started":
            return self._parse_subagent_start(item)
        return self._parse_other(item.type)

    def _parse_subagent_start(self, item: Payload) -> Iterator[Event]:
        if self.include_detail and (thread := item.agent_thread_id or item.new_thread_id):
            key = self._make_call_key(item.call_id or item.id or "")
            yield events.Subagent(
                **self._build_location() | {"thread": thread}, key=key, description=item.agent_path or ""
            )

    def _parse_prompt(self, text: str) -> Iterable[Event]:
        key = self._make_event_key(text)
        self.state["asked"] = compute_digest(text)
        return (events.Prompt(**self._build_location(), key=key, text=Body(text)),)

    def _parse_failure(self, payload: Payload) -> Iterator[Event]:
        if text := extract_text(payload.message or payload.error):
            yield events.Failure(**self._build_location(), key=self._make_event_key(text), text=Body(text))

    def _parse_turn_aborted(self, payload: Payload) -> Iterator[Event]:
        # A fork created during a turn marks its copy of that turn as aborted, although it was not interrupted.
        if payload.reason in ("interrupted", None) and not self._is_copy():
            yield events.Interruption(**self._build_location(), key=self._make_event_key())

    def _parse_compaction(self, payload: Payload) -> Iterable[Event]:
        return (events.Compaction(**self._build_location(), key=self._make_event_key(), text=Body(payload.message)),)

    def _parse_thread_name(self, payload: Payload) -> Iterator[Event]:
        if payload.thread_name and not self.thread:
            yield events.SessionInfo(**self._build_location(), title=payload.thread_name)

    def _parse_legacy_record(self, record: Record) -> Iterator[Event]:
        """Yield the events of `record` in the formats from before September 2025.

        These consist of a header followed by items that have no timestamps and no token counts.
        """
        if not record.type and record.id and record.timestamp:
            self.state["began"] = clock.to_ms(record.timestamp)
            yield from self._parse_session_meta(Payload(id=record.id, git=record.git))
            return
        if "began" not in self.state or not record.type:
            yield from self._parse_other(record.type or record.record_type or "unknown")
            return
        self.timestamp = clock.from_ms(self.state["began"])
        if record.role != "user":
            if "unrecorded" not in self.state:
                self.state["unrecorded"] = True
                location, key = self._build_location(), f"{self.session}/unrecorded"
                yield events.Request(**location, key=key, model="", usage=Usage(), quality="unrecorded", is_sum=True)
        elif not _INJECTED_TEXT_PATTERN.match(text := extract_text(record.content)):
            yield from self._parse_prompt(text)
        elif match := _CWD_PATTERN.search(text):
            yield events.SessionInfo(**self._build_location(), cwd=match[1] or match[2])
        yield from self._parse_response_item(record)


type _Handler = Callable[[RolloutParser, Payload], Iterable[Event]]

_STATE_HANDLERS: dict[str, _Handler] = {  # called even for records that are otherwise skipped
    "session_meta": RolloutParser._parse_session_meta,
    "task_started": RolloutParser._parse_turn_context,
    "turn_started": RolloutParser._parse_turn_context,
    "turn_context": RolloutParser._parse_turn_context,
    "thread_settings_applied": RolloutParser._parse_thread_settings,
    "token_usage_record": RolloutParser._parse_usage_record,
    "token_count": RolloutParser._parse_token_count,
}
_HANDLERS: dict[str, _Handler] = {
    **_STATE_HANDLERS,
    "item_completed": RolloutParser._parse_completed_item,
    "user_message": lambda parser, payload: parser._parse_prompt(extract_text(payload.message)),
    "exec_command_end": RolloutParser._parse_execution,
    "patch_apply_end": RolloutParser._parse_execution,
    "collab_agent_spawn_end": RolloutParser._parse_subagent_start,
    "error": RolloutParser._parse_failure,
    "stream_error": RolloutParser._parse_failure,
    "task_complete": RolloutParser._parse_failure,
    "turn_aborted": RolloutParser._parse_turn_aborted,
    "compacted": RolloutParser._parse_compaction,
    "thread_name_updated": RolloutParser._parse_thread_name,
    **dict.fromkeys(("agent_message", "agent_reasoning", "context_compacted"), lambda *_: ()),  # duplicate records
}
