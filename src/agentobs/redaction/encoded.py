"""Location and decoding of base64 text that may contain a secret."""

import binascii

from agentobs.redaction.rule import Match, Span
from agentobs.redaction.values import read_match

_BASE64_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+/"
_MAX_LOOKBEHIND_BYTES = 4000
# Decoding every base64 word would be slow, so a word is decoded only if its plain text has one of these.
_LEADING_TEXTS = (
    "ghp_ gho_ ghs_ github_pat glpat- sk-ant sk-pro sk_live xoxb- xoxp- AKIA AIza mysql: redis: amqp https:"
)
_INNER_TEXTS = 'assword ASSWORD secret SECRET _token TOKEN _KEY= api_key apiKey _key": "auth" postgres mongodb'


def _encode_complete_characters(text: str, byte_offset: int) -> str:
    """Return the base64 characters that `text` alone determines when it starts `byte_offset` bytes into a group."""
    encoded_text = binascii.b2a_base64(bytes(byte_offset) + text.encode()).decode()
    return encoded_text[-(-byte_offset * 4 // 3) : (byte_offset + len(text)) * 4 // 3].replace("+", r"\+")


MARKER = "|".join(
    [_encode_complete_characters(text, 0) for text in _LEADING_TEXTS.split()]
    + [_encode_complete_characters(text, byte_offset) for text in _INNER_TEXTS.split() for byte_offset in range(3)]
)
"""Matches inside a base64 word that is worth decoding."""


def decode_base64(text: bytes) -> bytes:
    """Decode the complete bytes of `text`, which may be truncated or lack padding."""
    text = text.rstrip(b"=")
    return binascii.a2b_base64(text[: len(text) - (len(text) % 4 == 1)] + b"==")


def find_word_span(data: bytes, match: Match) -> Span:
    """Return the span of the base64 word of `data` that contains `match`."""
    preceding_text = data[max(0, match.start() - _MAX_LOOKBEHIND_BYTES) : match.start()]
    remainder = preceding_text.rstrip(_BASE64_BYTES)
    start_offset = match.start() - len(preceding_text) + len(remainder)
    start_offset += remainder.endswith(b"\\") and start_offset < match.start()  # an escape such as `\n`
    return start_offset, match.start() + len(read_match(r"[A-Za-z0-9+/]*+={0,2}", data, match.start(), len(data)))
