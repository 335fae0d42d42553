"""Parser that converts one turn of a VS Code chat to canonical events."""

import os
from collections.abc import Iterator
from itertools import groupby

from msgspec import Raw

from agentobs import events
from agentobs._util import tool_kinds
from agentobs.adapters.claude.parser import make_call_key
from agentobs.adapters.editors import Uri
from agentobs.adapters.fields import build_new_file_diff, parse_arguments, parse_timestamp_ms
from agentobs.adapters.json_document import decode_record
from agentobs.adapters.transcripts import EventFields
from agentobs.adapters.vscode.records import DETAILS_DECODER, Call, Details, Metadata, Part, Result, Text, Tokens, Turn
from agentobs.events import Body, Event, Status, decode_json
from agentobs.usage import Usage

_INVOCATION_KIND = "toolInvocationSerialized"
_TEXT_KINDS = (None, "markdownContent", "inlineReference")
_DECLINED_CONFIRMATIONS = (False, {"type": 0}, {"type": 5})  # the editor's ToolConfirmKind: denied, skipped
_CANCELED_STATE = 2  # the editor's ResponseModelState


class TurnParser:
    def __init__(self, turn: Turn, session: str, include_detail: bool) -> None:
        self.turn = turn
        self.key = turn.request_id
        self.result = turn.result or Result()
        self.metadata = self.result.metadata or Metadata()
        self.rounds = self.metadata.tool_call_rounds or []
        self.location = EventFields(session=session, at=parse_timestamp_ms(turn.timestamp), thread="", offset=0)
        self.include_detail = include_detail

    def iter_events(self) -> Iterator[Event]:
        turn, location = self.turn, self.location
        text = turn.message.text if isinstance(turn.message, Text) else turn.message
        yield events.Prompt(**location, key=self.key, text=Body(text))
        context_by_label = {
            "environment": self.metadata.rendered_global_context,
            "context": self.metadata.rendered_user_message,
        }
        for label, raw in context_by_label.items():
            if self.include_detail and len(raw):
                yield events.Context(**location, key=f"{self.key}/{label}", label=label, text=Body(raw, _extract_text))
        yield from self._parse_response()
        yield from self._parse_turn_end()

    def _parse_response(self) -> Iterator[Event]:
        parts, location = self.turn.response or [], self.location
        for index, part in enumerate(parts):
            part.tool_call_id = (part.tool_call_id or f"{self.key}/{index}").partition("__")[0]
        # An invocation that waited for approval is written again when it ends.
        invocations = {part.tool_call_id or "": part for part in parts if part.kind == _INVOCATION_KIND}
        matched_calls, hidden_calls = _match_calls(
            invocations, [call for round_ in self.rounds for call in round_.tool_calls or ()]
        )
        last_call_key, threads = self.key, set()
        for is_text, group in groupby(parts, lambda part: part.kind in _TEXT_KINDS):
            if is_text and self.include_detail and (text := "".join(map(_render_markdown, group))).strip("`\n "):
                yield events.Reply(**location, key=self.key, text=Body(text))
            for part in () if is_text else group:
                if invocations.get(call_id := part.tool_call_id or "") is part:
                    last_call_key = make_call_key(location["session"], call_id)
                    thread = (part.sub_agent_invocation_id or "").partition("__")[0]
                    if self.include_detail and thread and thread not in threads:
                        threads.add(thread)
                        yield events.Subagent(
                            **location | {"thread": thread}, key=make_call_key(location["session"], thread)
                        )
                    yield from self._parse_tool_call(
                        last_call_key, part, matched_calls.get(call_id), location | {"thread": thread}
                    )
                elif self.include_detail and part.kind != _INVOCATION_KIND:
                    yield self._parse_part(part, last_call_key)
        for call in hidden_calls:
            key = make_call_key(location["session"], call.id.partition("__")[0])
            yield from self._parse_tool_call(key, Part(is_complete=call.id in self._get_tool_results()), call, location)

    def _get_tool_results(self) -> dict[str, Raw]:
        return self.metadata.tool_call_results or {}

    def _parse_tool_call(self, key: str, part: Part, call: Call | None, location: EventFields) -> Iterator[Event]:
        tool_input = Body(call.arguments, parse_arguments) if call else Body(part, _get_displayed_input)
        yield events.ToolCall(
            **location, key=key, name=part.tool_id or (call.name if call else "tool"), input=tool_input
        )
        result = self._get_tool_results().get(call.id) if call else None
        output = Body(result or part.past_tense_message, _extract_text)
        if status := _get_status(part, has_ended=self.turn.result is not None):
            yield events.ToolResult(**location, key=key, status=status, output=output)

    def _parse_part(self, part: Part, last_call_key: str) -> Event:
        if part.kind == "thinking" and (reasoning_text := _extract_text(part.value)):
            return events.Reasoning(**self.location, key=self.key, text=Body(reasoning_text))
        if part.kind in ("textEditGroup", "notebookEditGroup") and isinstance(part.uri, Uri):
            diff = Body(part.edits, lambda edits: build_new_file_diff(_extract_text(edits)))
            return events.FileEdit(**self.location, key=last_call_key, path=part.uri.to_local_path() or "", diff=diff)
        return events.Other(**self.location, key=self.key, type=part.kind or "")

    def _parse_turn_end(self) -> Iterator[Event]:
        turn, metadata, error = self.turn, self.metadata, self.result.error_details
        reported_tokens = self.result.usage or Tokens()
        usage = Usage(
            input=turn.prompt_tokens or metadata.prompt_tokens or reported_tokens.prompt_tokens or 0,
            output=turn.completion_tokens or metadata.output_tokens or reported_tokens.completion_tokens or 0,
        )
        # With the `copilot/` prefix a model is priced at zero; without it, at the equivalent API price.
        model = (metadata.resolved_model or turn.model_id or "").removeprefix("copilot/")
        if usage.total or turn.response or (turn.result and not error):
            quality: events.Quality = "floor" if usage.total else "unrecorded"
            yield events.Request(**self.location, key=self.key, model=model, usage=usage, quality=quality)
        elapsed_ms = self.result.timings and self.result.timings.total_elapsed
        ended_ms = (turn.model_state and turn.model_state.completed_at) or (turn.timestamp or 0) + (elapsed_ms or 0)
        location = self.location | {"at": parse_timestamp_ms(ended_ms) if turn.timestamp else None}
        for summary in filter(None, [metadata.summary, *(round_.summary for round_ in self.rounds)]):
            yield events.Compaction(**location, key=self.key, text=Body(summary, _extract_text))
            break
        is_canceled = turn.is_canceled or (turn.model_state and turn.model_state.value == _CANCELED_STATE)
        if is_canceled or (error and error.code == "canceled"):
            yield events.Interruption(**location, key=self.key)
        elif error:
            yield events.Failure(**location, key=self.key, text=Body(error.message))
        else:
            yield events.SessionInfo(**location)


def _match_calls(invocations: dict[str, Part], calls: list[Call]) -> tuple[dict[str, Call], list[Call]]:
    """Match the editor's `invocations` with the model's `calls`, and return the matches by id and the unmatched calls.

    Older files use unrelated ids and names for the two, so those are matched in order within each tool kind.
    """
    matched_calls: dict[str, Call] = {}
    calls_by_kind: dict[str, list[Call]] = {}
    for call in reversed(calls):
        if (call_id := call.id.partition("__")[0]) in invocations:
            matched_calls[call_id] = call
        else:
            calls_by_kind.setdefault(tool_kinds.get_tool_kind(call.name), []).append(call)
    unmatched_ids = []
    for call_id, part in invocations.items():
        if call_id not in matched_calls and not part.sub_agent_invocation_id:
            if same_kind_calls := calls_by_kind.get(tool_kinds.get_tool_kind(part.tool_id or "")):
                matched_calls[call_id] = same_kind_calls.pop()
            else:
                unmatched_ids.append(call_id)
    matched_ids = {id(call) for call in matched_calls.values()}
    remaining_calls = [call for call in calls if id(call) not in matched_ids]
    matched_calls |= zip(unmatched_ids, remaining_calls, strict=False)
    return matched_calls, remaining_calls[len(unmatched_ids) :]


def _get_status(part: Part, has_ended: bool) -> Status | None:
    if part.is_confirmed in _DECLINED_CONFIRMATIONS:
        return "declined"
    match part.tool_specific_data:
        case {"terminalCommandState": {"exitCode": int(exit_code)}}:
            return "error" if exit_code else "success"
    details = decode_record(bytes(part.result_details), DETAILS_DECODER, "") if len(part.result_details) else None
    if isinstance(details, Details) and details.is_error:
        return "error"
    # The editor writes every invocation as complete, even one that is waiting for approval.
    return "success" if part.is_complete and (has_ended or part.is_confirmed) else None


def _get_displayed_input(part: Part) -> object:
    match part.tool_specific_data:
        case {"commandLine": {"original": command}} | {"command": command}:
            return {"command": command}
        case {"rawInput": tool_input}:
            return tool_input
    return _extract_text(part.invocation_message)


def _render_markdown(part: Part) -> str:
    if part.kind != "inlineReference":
        return _extract_text(part.value or part.content)
    match decode_json(part.inline_reference):
        case {"name": str(name)} | {"path": str(name)} | {"uri": {"path": str(name)}}:
            return f"`{os.path.basename(name)}`"
    return ""


def _extract_text(source: object) -> str:
    """Return the text in `source`: Markdown, a list of strings, or Copilot's render tree of a prompt or result."""
    texts, stack = [], [decode_json(source) if isinstance(source, Raw) else source]
    while stack:
        node = stack.pop()
        if isinstance(node, str):
            texts.append(node)
        elif isinstance(node, list):
            stack += reversed(node)
        elif isinstance(node, dict):
            if node.get("lineBreakBefore") and texts and not texts[-1].endswith("\n"):
                texts.append("\n")
            stack += (node[name] for name in ("text", "value", "content", "node", "children") if name in node)
    return "".join(texts)
