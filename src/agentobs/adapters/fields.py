"""Parsers for fields that several agents record in the same format."""

import hashlib
import re
from datetime import datetime
from decimal import Decimal
from typing import Annotated

import msgspec

from agentobs._util import clock
from agentobs.events import decode_json
from agentobs.usage import Usage

_EPOCH_MS_BOUNDS = msgspec.Meta(ge=0, le=10**14)
TimestampMs = Annotated[int, _EPOCH_MS_BOUNDS] | Annotated[float, _EPOCH_MS_BOUNDS]

_RANDOM_ID_PATTERN = re.compile(r"[A-Za-z0-9]{12}")
_WORD_PATTERN = re.compile(r"\w+")
_SEPARATELY_PRICED_PROVIDERS = ("openrouter", "ollama", "lmstudio", "llamacpp", "vllm")
_MAX_USD = 10**6


def get_call_key(call_id: str) -> str | None:
    """Return the ledger key of the tool call whose id in a hook payload is `call_id`.

    Return `None` for an id that a gateway may reuse (`call_0`, `functions.bash:1`): the key of such a call can only
    be derived from the transcript.
    """
    return call_id if ":" not in call_id and _RANDOM_ID_PATTERN.search(call_id) else None


def compute_digest(*parts: object) -> str:
    """Return a hash of `parts` (strings or JSON values) for keys and cursors, which must not contain text."""
    encoded_parts = (
        part.encode(errors="backslashreplace") if isinstance(part, str) else msgspec.json.encode(part) for part in parts
    )
    return hashlib.blake2b(b"\0".join(encoded_parts), digest_size=10).hexdigest()


def parse_timestamp_ms(timestamp_ms: float | None) -> datetime | None:
    return clock.from_ms(round(timestamp_ms)) if timestamp_ms else None


def parse_arguments(raw_arguments: object) -> object:
    """Decode `raw_arguments` of a tool call, which many agents store as JSON inside a string."""
    value = decode_json(raw_arguments) if isinstance(raw_arguments, msgspec.Raw) else raw_arguments
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except ValueError, RecursionError:
        return value


def score_script_match(script: str, text: str) -> tuple[bool, int]:
    """Return a sort key for how likely `script` is to have passed `text`, a command or a path, to a tool.

    A string literal equal to `text` ranks first. A script that builds `text` ranks by the words that it shares with it.
    """
    spellings = text, msgspec.json.encode(text.encode(errors="replace").decode()).decode()[1:-1]
    has_literal = any(f"{quote}{spelling}{quote}" in script for quote in "\"'`" for spelling in spellings)
    return has_literal, len(set(_WORD_PATTERN.findall(text)).intersection(_WORD_PATTERN.findall(script)))


def build_model_id(provider: str | None, model: str) -> str:
    """Return `model`, prefixed with `provider` if that provider sets its own prices or runs the model locally."""
    return f"{provider}/{model}" if provider in _SEPARATELY_PRICED_PROVIDERS else model


def build_usage(prompt_tokens: int, output_tokens: int, cache_read_tokens: int, cache_write_tokens: int) -> Usage:
    """Return the usage of a request whose `prompt_tokens` include `cache_read_tokens` and `cache_write_tokens`."""
    input_tokens = max(prompt_tokens - cache_read_tokens - cache_write_tokens, 0)
    return Usage(input=input_tokens, output=output_tokens, cache_read=cache_read_tokens, cache_write=cache_write_tokens)


def parse_cost_usd(raw_cost: object) -> Decimal | None:
    """Return `raw_cost` in USD, or `None` if it is invalid or 0, which agents write for an unknown cost."""
    return Decimal(str(raw_cost)) if isinstance(raw_cost, int | float) and 0 < raw_cost < _MAX_USD else None


def build_diff(old_text: object, new_text: object) -> str:
    """Return a diff that removes all of `old_text` and adds all of `new_text`; either may be missing."""
    texts_by_sign = ("-", old_text), ("+", new_text)
    return "\n".join(
        line_prefix + line for line_prefix, text in texts_by_sign if isinstance(text, str) for line in text.splitlines()
    )


def build_new_file_diff(text: object) -> str:
    """Return the diff that creates a file with `text`, given as a string or as raw JSON."""
    return build_diff(None, decode_json(text) if isinstance(text, msgspec.Raw) else text)
