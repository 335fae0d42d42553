"""Guarded replacements for the Claude Agent SDK's `query` and `ClaudeSDKClient`.

Usage is read from the session's transcript, the only source of subagents' requests and final token counts. Requests
and tool calls keep the transcript's keys, so importing the transcript adds no duplicates.
"""

import asyncio
import contextlib
import dataclasses
import threading
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from typing import Any

import claude_agent_sdk as sdk

from agentobs import adapters, events
from agentobs._util import clock
from agentobs.adapters.base import Cursor
from agentobs.adapters.claude.parser import make_call_key
from agentobs.errors import AgentobsError, BudgetExceeded, ConfigError, Denied
from agentobs.guard import FrameworkToolCall, Guard, ToolError, run_in_thread
from agentobs.integrations._claude_options import validate_options
from agentobs.integrations._claude_usage import UnloggedUsage

__all__ = ["GuardedClient", "query"]

_AGENT_NAME = "claude"
_FLUSH_TIMEOUT_SECONDS = 2.0  # the client writes its transcript asynchronously
_HOOK_TIMEOUT_SECONDS = 24 * 3600  # an `approve=` callback may be waiting for the user


async def query(
    guard: Guard, *, prompt: str | AsyncIterable[dict[str, Any]], options: sdk.ClaudeAgentOptions | None = None
) -> AsyncIterator[sdk.Message]:
    """Run the SDK's `query` with `prompt` and `options` under `guard`.

    A refused tool call is denied with the reason. An exceeded budget ends the run, then raises `BudgetExceeded`.
    """
    session = _Session(guard)
    await session.begin_query()
    async with contextlib.aclosing(
        session.relay_messages(sdk.query(prompt=prompt, options=session.add_hooks(options)))
    ) as messages:
        async for message in messages:
            yield message


class GuardedClient(sdk.ClaudeSDKClient):
    """A `ClaudeSDKClient` under `guard`.

    Each `query` counts toward the run that is open when it is made, and raises if a budget is exceeded.
    """

    def __init__(self, guard: Guard, options: sdk.ClaudeAgentOptions | None = None) -> None:
        self._session = _Session(guard)
        super().__init__(self._session.add_hooks(options))

    async def query(self, prompt: str | AsyncIterable[dict[str, Any]], session_id: str = "default") -> None:
        await self._session.begin_query()
        await super().query(prompt, session_id)

    async def receive_messages(self) -> AsyncIterator[sdk.Message]:
        async for message in super().receive_messages():
            await self._session.handle_message(message)
            yield message

    async def disconnect(self) -> None:
        try:
            await super().disconnect()
        finally:
            await self._session.close()


class _Session:
    """The hooks and transcript state that connect one SDK client to `guard`."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self._run = guard.current_run()
        self._started_at_ms = clock.now_ms()
        self._transcript_paths: dict[str, str] = {}
        self._cursors: dict[str, Cursor] = {}
        self._output_tokens_by_request: dict[str, int] = {}  # main-thread requests since the last result
        self._unlogged_usage = UnloggedUsage(is_resumed=False)
        self._logged_call_keys: set[str] = set()
        self._running_calls: dict[str, FrameworkToolCall] = {}
        self._stop_error: AgentobsError | None = None
        self._read_lock = threading.Lock()

    def add_hooks(self, options: sdk.ClaudeAgentOptions | None) -> sdk.ClaudeAgentOptions:
        options = options or sdk.ClaudeAgentOptions()
        validate_options(options)
        self._unlogged_usage = UnloggedUsage(is_resumed=bool(options.resume or options.continue_conversation))
        hooks: Any = dict(options.hooks or {})
        for event in ("UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"):
            guard_matcher = sdk.HookMatcher(hooks=[self._run_hook], timeout=_HOOK_TIMEOUT_SECONDS, on_failure="block")
            hooks[event] = [*hooks.get(event, ()), guard_matcher]
        return dataclasses.replace(options, hooks=hooks)

    async def begin_query(self) -> None:
        self._run = self._guard.current_run()
        await self._guard.acheck()

    async def relay_messages(self, messages: Any) -> Any:
        try:
            async with contextlib.aclosing(messages):
                async for message in messages:
                    await self.handle_message(message)
                    yield message
        finally:
            await self.close()

    async def handle_message(self, message: sdk.Message) -> None:
        if isinstance(message, sdk.AssistantMessage) and message.model != "<synthetic>" and not self._transcript_paths:
            fix = "Remove the option or setting that disables hooks."
            raise ConfigError("Claude Code called no hook, so its tool calls and usage cannot be guarded", fix=fix)
        if isinstance(message, sdk.ResultMessage):
            expected_tokens = (message.usage or {}).get("output_tokens") or 0
            await self._read_transcripts_until(lambda: sum(self._output_tokens_by_request.values()) >= expected_tokens)
            self._output_tokens_by_request.clear()
            await run_in_thread(self._record_unlogged_usage, message)
            stop_error, self._stop_error = self._stop_error, None
            if stop_error:
                raise stop_error

    async def close(self) -> None:
        while self._running_calls:  # another hook or the user refused these calls, or the run was interrupted
            await self._end_call(next(iter(self._running_calls)), None, ToolError("the call did not finish"))
        await self._read_transcripts_until(lambda: True)

    async def _run_hook(self, hook_input: Any, tool_use_id: str | None, context: object) -> Any:
        """Handle `hook_input` and turn any error into a response, because the client runs the tool if a hook raises."""
        event = hook_input["hook_event_name"]
        try:
            with self._enter_run():
                await self._handle_hook_event(event, hook_input)
        except Exception as error:
            reason = str(error) if isinstance(error, AgentobsError) else f"agentobs failed: {type(error).__name__}"
            response: dict[str, Any] = {}
            if event == "PreToolUse":
                denial = {"permissionDecision": "deny", "permissionDecisionReason": reason}
                response["hookSpecificOutput"] = {"hookEventName": event, **denial}
            if isinstance(error, BudgetExceeded) or not isinstance(error, Denied):
                self._stop_error = error if isinstance(error, AgentobsError) else AgentobsError(reason)
                response |= {"continue_": False, "stopReason": reason}
            return response
        return {}

    async def _handle_hook_event(self, event: str, hook_input: Any) -> None:
        if not self._transcript_paths:
            await run_in_thread(self._unlogged_usage.load_initial_usage, hook_input["transcript_path"])
        self._transcript_paths[hook_input["session_id"]] = hook_input["transcript_path"]
        if event == "UserPromptSubmit":
            await self._guard.acheck()
            return
        key = make_call_key(hook_input["session_id"], hook_input["tool_use_id"])
        if event == "PreToolUse":
            blocking_budgets = await run_in_thread(self._guard.get_blocking_budgets)
            await self._read_transcripts_until(lambda: not blocking_budgets or key in self._logged_call_keys)
            tool_call = self._guard.intercept_tool_call(
                hook_input["tool_name"],
                hook_input["tool_input"],
                cwd=hook_input["cwd"],
                transcript_agent=_AGENT_NAME,
                transcript_key=key,
            )
            await tool_call.abegin()
            self._running_calls[key] = tool_call
            if hook_input["tool_name"].startswith("mcp__"):  # an in-process MCP tool runs in another task
                tool_call.mark_detached()
        else:
            await self._end_call(
                key, hook_input.get("tool_response"), ToolError(hook_input["error"]) if "error" in hook_input else None
            )
            await self._read_transcripts_until(lambda: True)
            await self._guard.acheck()

    async def _end_call(self, key: str, result: object, error: Exception | None) -> None:
        if tool_call := self._running_calls.pop(key, None):
            await tool_call.aend(result, error)

    async def _read_transcripts_until(self, is_complete: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _FLUSH_TIMEOUT_SECONDS
        await run_in_thread(self._read_transcripts)
        while not is_complete() and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
            await run_in_thread(self._read_transcripts)

    def _enter_run(self) -> contextlib.AbstractContextManager[object]:
        return self._run.inside() if self._run else contextlib.nullcontext()

    def _read_transcripts(self) -> None:
        with self._read_lock, self._enter_run():
            requests = []
            for event in self._iter_new_events():
                if isinstance(event, events.ToolCall):
                    self._logged_call_keys.add(event.key)
                elif isinstance(event, events.Request) and event.at and clock.to_ms(event.at) >= self._started_at_ms:
                    requests.append(event)
                    if not event.thread:
                        self._output_tokens_by_request[event.key] = event.usage.output
            self._unlogged_usage.add_logged_requests(requests)
            self._guard.record_transcript_requests(_AGENT_NAME, requests)

    def _record_unlogged_usage(self, result: sdk.ResultMessage) -> None:
        with self._read_lock, self._enter_run():
            self._guard.record_transcript_requests(_AGENT_NAME, self._unlogged_usage.build_requests(result))

    def _iter_new_events(self) -> Iterator[events.Event | events.BadRecord]:
        adapter = adapters.get(_AGENT_NAME)
        for session_id, transcript_path in list(self._transcript_paths.items()):
            for path in adapter.session_sources(session_id, transcript_path):
                yield from adapter.read(path, self._cursors.setdefault(path, Cursor()), detail=False)
