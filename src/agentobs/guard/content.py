"""Capture of the prompts and replies of model calls, for `Guard(capture_content=True)`."""

from collections.abc import Iterator, Mapping

from agentobs import events
from agentobs._util import clock
from agentobs.budget.scope import CallContext
from agentobs.guard.calls import generate_key
from agentobs.guard.enforcer import Enforcer
from agentobs.store.rows import RunRecordRow

MAX_CONTENT_CHARS = 100_000

_PROMPT_FIELDS = ("messages", "input", "contents", "prompt")
_USER_ROLES = ("user", "human")
_INSTRUCTION_ROLES = ("system", "developer")
# The fields that lead to the text of a message or response, in the formats of all supported providers.
_CONTAINER_FIELDS = ("choices", "candidates", "output", "message", "delta", "contentBlockDelta", "content", "parts")
_TEXT_BLOCK_TYPES = (None, "text", "input_text", "output_text", "text_delta")
# The types of messages and stream events that contain the reply, or a part of it that no other event repeats.
_CONTAINER_TYPES = (None, "message", "human", "ai", "content_block_delta", "response.output_text.delta")


def record_exchange(
    enforcer: Enforcer, context: CallContext, request: object, response: object, started_at_ms: int | None = None
) -> None:
    """Store the redacted prompt and reply of one model call in the session of `context`. This never raises.

    Args:
        enforcer: The guard's enforcer. Nothing is stored unless its `capture_content` is set.
        context: The call's context.
        request: The request body, a list of messages or a prompt. Only user text that is new in this call is stored.
        response: The response body, an SDK's response object, a list of stream events or a reply.
        started_at_ms: When the call was sent. By default, now.
    """
    if not enforcer.capture_content:
        return
    try:
        texts_by_kind = {"prompt": _extract_prompt(request), "reply": "".join(_iter_texts(response))}
    except Exception as error:  # an SDK's object may fail in any way, and the call itself succeeded
        enforcer.warn(f"The content of a model call was not captured: {type(error).__name__}.")
        return
    key, session, now_ms = generate_key(), context.session, clock.now_ms()
    started_at_ms = started_at_ms or now_ms
    prompt = events.Prompt(
        session="", at=clock.from_ms(started_at_ms), key=key, text=events.Body(texts_by_kind["prompt"])
    )
    batch = enforcer.build_batch(context, [prompt] if texts_by_kind["prompt"] else [])
    for (kind, text), timestamp_ms in zip(texts_by_kind.items(), (started_at_ms, now_ms), strict=True):
        if text:
            stored_text = enforcer.redactor.summarise(text, MAX_CONTENT_CHARS) + " [TRUNCATED]" * (
                len(text) > MAX_CONTENT_CHARS
            )
            row = RunRecordRow(f"{session.agent}:{key}:{kind}", session.key, timestamp_ms, kind, stored_text)
            batch.run_records.append(row)
    if batch.run_records:
        enforcer.record_batch(batch, can_defer=True)


def _get_field(value: object, name: str) -> object:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _extract_prompt(request: object) -> str:
    """Return the user's text after the last model or tool message of `request`; earlier calls stored the rest."""
    if isinstance(request, Mapping):
        request = next((request[name] for name in _PROMPT_FIELDS if request.get(name)), ())
    texts: list[str] = []
    for message in reversed(request) if isinstance(request, list | tuple) else [request]:
        role = _get_field(message, "role") or _get_field(message, "type") or "user"
        if role in _USER_ROLES:
            texts.append("\n".join(_iter_texts(message)))
        elif role not in _INSTRUCTION_ROLES:
            break
    return "\n\n".join(filter(None, reversed(texts)))


def _iter_texts(value: object) -> Iterator[str]:
    """Yield the visible text in `value`, skipping reasoning, tool calls, tool results and media."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iter_texts(item)
    elif value is not None and not _get_field(value, "thought"):
        value_type = _get_field(value, "type") or _get_field(value, "part_kind")
        children = (child for name in _CONTAINER_FIELDS if (child := _get_field(value, name)))
        if value_type in (*_CONTAINER_TYPES, "text") and (first_child := next(children, None)):
            yield from _iter_texts(first_child)
        elif value_type in _TEXT_BLOCK_TYPES and isinstance(text := _get_field(value, "text"), str):
            yield text
