"""Calls that need approval: the text that the approver sees, and the fingerprint that the answer applies to."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import msgspec

from agentobs.guard.calls import Call, encode_object, hash_call_identity
from agentobs.policy import Decision, Policy, Rule
from agentobs.policy.calls import ParsedCall
from agentobs.redaction.exposure import classify_call, is_file_writer
from agentobs.redaction.redactor import Redactor
from agentobs.redaction.results import mask_result
from agentobs.store.rows import SessionRow

MAX_CALL_CHARS = 2**20

_MAX_AUDITED_MATCH_CHARS = 500
_FILE_KINDS = frozenset({"shell", "read", "write", "edit", "search"})
_PATH_NAME_PATTERN = re.compile(
    r"(?i:(?<![a-z])(?:path|dir|directory|file|filename|folder|cwd)s?(?![a-z]))|Path|Dir|File"
)
_RELATIVE_PATH_PATTERN = re.compile(r"\.\.?(?:[/\\]|\Z)")
_WORD_PATTERN = re.compile(r"\w+")
_WHITESPACE_ESCAPE_PATTERN = re.compile(r"\\[nrt]")


class CallDescription(NamedTuple):
    """The redacted `input` of a call and its `matched` part. `is_complete` is false if `input` had to be truncated."""

    input: str
    matched: str | None
    is_complete: bool


def describe_call(call: Call, decision: Decision, policy: Policy | None, redactor: Redactor) -> CallDescription:
    """Return `call` as its approver sees it, with the part that caused `decision` under `policy`.

    Both are redacted by `redactor`.
    """
    encoded_size = 0
    with contextlib.suppress(Exception):  # an input that is not JSON is measured by its description alone
        encoded_size = len(msgspec.json.encode(call.input, enc_hook=lambda value: None))
    # The margin covers JSON escapes and placeholders, so that a call below the limit is never truncated.
    input_text = redactor.summarise(call.input, 8 * MAX_CALL_CHARS)
    if is_file_writer(call.tool):
        input_text = mask_result(input_text, classify_call(call.tool, input_text))
    is_complete = max(encoded_size, len(input_text)) <= MAX_CALL_CHARS
    matched_parts = [redactor.summarise(decision.command, MAX_CALL_CHARS)] if decision.command else []
    matched_parts += (
        f"{name}={redactor.summarise({name: value}, MAX_CALL_CHARS).partition(':')[2].removesuffix('}')}"
        for name, value in _iter_matched_arguments(call, decision, policy)
    )
    matched_text = "; ".join(matched_parts)
    if "[REDACTED" in input_text:  # a secret may be recognizable only in the context of the whole call
        matched_text = _mask_unknown_words(matched_text, f"{call.cwd} {input_text}")
    if not is_complete:
        input_text = f"{input_text[:MAX_CALL_CHARS]} [TRUNCATED]"
    return CallDescription(input_text, matched_text or None, is_complete)


def summarize_match(call: Call, decision: Decision, policy: Policy | None, redactor: Redactor) -> str | None:
    """Return the start of the `matched` part that `describe_call` gives for these arguments, for the audit trail."""
    if not (decision.command or any(_iter_matched_arguments(call, decision, policy))):
        return None
    matched_text = describe_call(call, decision, policy, redactor).matched
    return matched_text and matched_text[:_MAX_AUDITED_MATCH_CHARS]


def compute_approval_fingerprint(call: Call) -> str:
    """Return the fingerprint of the calls that an answer to `call` applies to.

    For a library call, equal numbers of different types match, and the working directory matters only if the call has
    a command or a path.
    """
    if not call.context.is_library:
        return call.fingerprint
    return compute_fingerprint_prefix(call.context.session, call.framework_id) + _hash_library_call(call)


def compute_fingerprint_prefix(session: SessionRow, framework_id: str | None) -> str:
    """Return the start of the fingerprint of the call `framework_id` in `session`, or "" without such an ID."""
    return f"{hash_call_identity([session.agent, session.labels, framework_id])}:" if framework_id else ""


def _hash_library_call(call: Call) -> str:
    try:
        plain_input = msgspec.to_builtins(call.input, builtin_types=[Decimal], str_keys=True, enc_hook=_encode_path)
        uses_cwd = _has_command_or_file(call) or _has_path_argument(plain_input)
        arguments = _normalize_numbers(plain_input)
    except Exception:  # the input is cyclic, or one of its objects raised
        return call.fingerprint
    session = call.context.session
    return hash_call_identity([(session.agent, session.labels), call.cwd if uses_cwd else None, call.tool, arguments])


def _iter_matched_arguments(call: Call, decision: Decision, policy: Policy | None) -> Iterator[tuple[str, object]]:
    for rule in policy.rules if policy else ():
        if isinstance(rule, Rule) and rule.name == decision.rule and rule.decision == decision.action:
            arguments = ParsedCall(call.tool, call.input, call.cwd, call.kind).arguments
            for condition in rule.conditions:
                yield from ((condition.name, value) for value in condition.select_matches(arguments))


def _mask_unknown_words(text: str, reference_text: str) -> str:
    """Return `text` with a placeholder for each word that `reference_text` does not contain."""
    known_words = set(_WORD_PATTERN.findall(f"{reference_text} {_WHITESPACE_ESCAPE_PATTERN.sub(' ', reference_text)}"))
    return _WORD_PATTERN.sub(lambda match: match[0] if match[0] in known_words else "[REDACTED]", text)


def _has_command_or_file(call: Call) -> bool:
    parsed_call = ParsedCall(call.tool, call.input, call.cwd, call.kind)
    parsed_call.scan_arguments(call.argument)
    return parsed_call.kind in _FILE_KINDS or any(step.files for step in parsed_call.steps)


def _encode_path(value: object) -> object:
    return {"path": os.fsdecode(value)} if isinstance(value, os.PathLike) else encode_object(value)


def _has_path_argument(value: object) -> bool:
    """Return whether `value` contains a relative path or an argument that is named like a path."""
    if isinstance(value, dict):
        return any(_PATH_NAME_PATTERN.search(name) or _has_path_argument(item) for name, item in value.items())
    if isinstance(value, list | tuple):
        return any(map(_has_path_argument, value))
    return isinstance(value, str) and bool(_RELATIVE_PATH_PATTERN.match(value))


def _normalize_numbers(value: object) -> object:
    """Return `value` with each number in one form, so that `500`, `500.0` and `Decimal("500.00")` encode alike."""
    if isinstance(value, dict):
        return {name: _normalize_numbers(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_normalize_numbers, value))
    if isinstance(value, Decimal) and value.is_finite() and Decimal(repr(float(value))) == value:
        value = float(value)
    if isinstance(value, Decimal) or (isinstance(value, float) and not math.isfinite(value)):
        return msgspec.Raw(str(value))  # JSON would encode these as a string or as null
    return int(value) if isinstance(value, float) and value.is_integer() else value
