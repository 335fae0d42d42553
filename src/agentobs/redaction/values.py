"""Parsing of a value's extent, and its classification as a secret, reference, placeholder, path or word."""

from typing import NamedTuple

from agentobs.redaction.rule import Span, compile_re

REDACTED = "[REDACTED]"
# A value is classified from its first `SAMPLE_BYTES` bytes, so that rejecting one has a fixed cost.
SAMPLE_BYTES = 200

_OPENING_QUOTE = r"""(?:[bruf@$LN]|rb|br)?(\\{0,15}(?:\"\"\"|'''|["'`])|&quot;)"""
# Punctuation is part of an unquoted value unless the following text identifies it as syntax.
_UNQUOTED_VALUE = (
    r"""(?:[^\s\\"'`&;,<\x00]++|\\++(?![nrt"'\s]|\Z)|["'`](?=\w)|<(?!/|br)"""
    r"""|[&;,](?![\s&"'\\]|\Z|amp;|quot;|[\w.\[\]-]{1,40}=|(?:[A-Z][a-z]{1,20} |user ){1,3}\w{1,20}=|\w{1,40}:))*+"""
)
_REFERENCE = (
    r"\[REDACTED|\$\{|\$\(|\{\{|\{%|#\{|<%|%\(\w+\)|\\\(|!(?:Ref|Sub|GetAtt|vault|secret|env)\b|ENC[\[(]"
    r"|(?:op|vault|secret|ssm|env|file|arn|keyring|ref\+\w+):[/\w]"
    r"|(?:\$(?:env:)?(?:[A-Z_][A-Z0-9_]*|[a-z_][A-Za-z_]*\d?|[A-Z][a-z]+[A-Za-z]*|\d)(?:(?:[./:\[]|->).*)?"
    r"|%\w+%|(?:[\w-]{0,12}:)?%[sdrvq](?:[:_-].*)?"
    r"|\{[\w.\[\]'\"()!:]*\}?|<[A-Za-z][\w .:/|-]*>?|\[[A-Za-z _-]*\]|__\w+__|@\w+@|[:@][a-z_]+|\W*)\Z"
)
_PLACEHOLDER = (
    r"(?i)(?:[\w-]{0,16}?(?:x{5,}[x-]*|\*{3,}\w{0,4}|\.\.\.\w{0,4}|\xe2\x80\xa6\w{0,4})|x+|\(?redacted\)?"
    r"|(?:[a-z]+[_-]){0,3}(?:your|insert|replace|enter|paste)[_ -][a-z_ -]+|[a-z_ -]+[_ -]here"
    r"|null|nil|none|true|false|yes|no|on|off|undefined|empty|unset|required|optional|string|todo|tbd|n/a"
    r"|hidden|masked|placeholder|include|omit|same-origin|enabled|disabled)\Z"
)
_PRONOUNCEABLE_WORD = r"[A-Z]?(?=[a-z]{0,3}[aeiouy])[a-z]{3,}|[A-Z][aeiouy][a-z]|[AEIOU][a-z]{2}"
_PATH = r"(?:~|\.\.?|[A-Za-z]:)?(?:(?:/|\\+)[\w.@-]+)+/?\Z|[\w./-]+\.(?:pem|key|json|txt|ya?ml|env|p12|crt|py|[jt]s)\Z"


class Value(NamedTuple):
    """A quoted or unquoted value that begins at byte offset `start_offset`."""

    start_offset: int
    text: bytes  # the first `SAMPLE_BYTES` bytes
    quote: bytes
    pattern: str

    def get_span(self, data: bytes) -> Span:
        """Return the span of the entire value in `data`, which may be longer than `text`."""
        text = read_match(self.pattern, data, self.start_offset, len(data))
        return self.start_offset, self.start_offset + len(text if self.quote else _strip_trailing_syntax(text))


def read_match(pattern: str, data: bytes, start_offset: int, stop_offset: int) -> bytes:
    """Return the bytes of `data` that `pattern` matches from `start_offset` up to `stop_offset`, or `b""`."""
    match = compile_re(pattern).match(data, start_offset, stop_offset)
    return match[0] if match else b""


def parse_value(data: bytes, start_offset: int) -> Value:
    """Parse the quoted or unquoted value at `start_offset` of `data`.

    An unterminated quote extends to the end of the line.
    """
    quote_match = compile_re(_OPENING_QUOTE).match(data, start_offset)
    if not quote_match:
        text = read_match(_UNQUOTED_VALUE, data, start_offset, start_offset + SAMPLE_BYTES)
        return Value(start_offset, _strip_trailing_syntax(text), b"", _UNQUOTED_VALUE)
    quote, start_offset = quote_match[1].decode(), quote_match.end()
    quote_char, escape_count = quote[-1], quote.count("\\")
    if escape_count:
        pattern = rf"(?:(?!(?<!\\)\\{{0,{escape_count}}}{quote_char})[^\r\n])*+"
    elif len(quote) > 1:
        pattern = rf"(?s:(?!{quote}).)*+"
    else:
        pattern = rf"(?:[^{quote_char}\\\r\n]++|\\.|{quote_char}{quote_char}(?=\w))*+"
    return Value(
        start_offset, read_match(pattern, data, start_offset, start_offset + SAMPLE_BYTES), quote_match[1], pattern
    )


def _strip_trailing_syntax(text: bytes) -> bytes:
    """Strip from the unquoted value `text` the closing brackets and punctuation that belong to the surrounding text."""
    stripped_text = text if text.endswith(b"...") else text.rstrip(b")]}.:")
    return text if len(stripped_text.translate(None, b"([{<")) < len(stripped_text) else stripped_text


def is_placeholder(value: bytes) -> bool:
    """Return whether `value` is only a reference to a secret or a placeholder for one."""
    value = value[:SAMPLE_BYTES]
    return bool(compile_re(_REFERENCE).match(value) or compile_re(_PLACEHOLDER).match(value))


def is_path_or_url(value: bytes) -> bool:
    """Return whether `value` is a path or a URL.

    Base64 may also start with a slash, but it does not consist of words.
    """
    if compile_re(r"[a-z+]{2,12}://").match(value):
        return True
    return bool(compile_re(_PATH).match(value)) and (b"." in value or value.islower() or not is_random(value))


def count_irregular_case_changes(value: bytes) -> int:
    """Count the case changes in `value` that, unlike those in camelCase, do not start a word."""
    return len(
        compile_re(r"[a-z][A-Z](?![a-z]{2}|[A-Z]{2})|[A-Z]{2}[a-z](?![a-z])|(?<![a-z])[a-z][A-Z]").findall(value)
    )


def is_random(value: bytes) -> bool:
    """Return whether `value` appears to be generated: it has short runs of one case, or is unpronounceable."""
    value = value[:SAMPLE_BYTES]
    character_runs = compile_re(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+").findall(value)
    if len(set(value)) < 5 or not character_runs:
        return False
    if len(character_runs) >= 4 and max(map(len, compile_re(r"[_.\s-]").split(value))) >= 8:
        word_char_count = sum(map(len, compile_re(_PRONOUNCEABLE_WORD).findall(value)))
        word_char_count += sum(map(len, compile_re(r"(?<=[_.])[A-Z]{3,12}(?![^_.])|\A[A-Z]{3,12}(?=_)").findall(value)))
        char_count = sum(map(len, character_runs))
        if char_count < 3.1 * len(character_runs) or word_char_count < 0.55 * char_count:
            return True
    if sum(part.isdigit() for part in character_runs) >= 3 or count_irregular_case_changes(value) >= 3:
        return True
    return max(map(len, character_runs)) >= 20 or any(
        compile_re(r"(?i)[b-df-hj-np-tv-xz]{6}").search(part) for part in character_runs
    )


def is_opaque(value: bytes, min_length: int = 16) -> bool:
    """Return whether `value` is a single random word of at least `min_length` bytes, like a generated key."""
    return len(value) >= min_length and bool(compile_re(r"[\w+/=.~%:|!*$-]+\Z").match(value)) and is_random(value)
