"""Rules for secrets on a later line than their name: YAML block scalars, XML elements and Kubernetes Secrets.

The rules apply to a view from `lines`, so they need not allow for line prefixes or escaped newlines.
"""

from collections.abc import Iterator

from agentobs.redaction.assignments import ANY_NAME, STRONG_NAME, get_name_hint, is_secret_literal, read_matched_name
from agentobs.redaction.encoded import decode_base64
from agentobs.redaction.lines import get_line_head, iter_indented_lines
from agentobs.redaction.rule import NEWLINE, QUOTE, Match, Rule, Span, compile_re
from agentobs.redaction.values import SAMPLE_BYTES, is_opaque, is_placeholder, parse_value

_BLOCK_INDICATOR = r"[|>][+\d-]{0,2}[ \t]*"
_SECRET_KIND = rf"kind{QUOTE}?: ?{QUOTE}?Secret\b"
_MAX_KIND_DISTANCE_BYTES = 4000
_JSON_ENTRY = r"""\s*+,?\s*+\\*["'][\w.-]++\\*["']: ?(?=\\*["'])"""

# Building a view is slow, so the triggers are selective. Compiling them delays a hook, so they use short stems.
_SHORT_NAME = r"(?i:pass|pw|secret|token|cred|api.?key|[_-]key)[\w.-]*"
_LINE_START = r"(?:[^\n(]|\([^\n()]*\d\))*"  # any prefix, but not a function call
PAIR_TRIGGER = "|".join(
    [
        rf"(?:{_SHORT_NAME}|Key|AUTH)\S{{0,8}} *{NEWLINE}{_LINE_START}"
        rf"(?:(?i:value|content){QUOTE}?(?::| ?= ?{QUOTE})|<(?:string|value)>)",
        rf"""{_SHORT_NAME}> *{NEWLINE}""",
        rf"""{_SHORT_NAME}{QUOTE}?(?::| ?=(?: [(\\])?) *{NEWLINE}{_LINE_START}"""
        rf"""(?:\d[\w+/=!-]{{3}}|[ \t]{QUOTE}[^\s"']{{4}}[^\n(]*["'])""",
        rf"machine \S+(?: +login \S+{NEWLINE}|{NEWLINE}[^\n]*login )",
    ]
)
"""Matches wherever a secret may be on one of the few lines after its name."""

BLOCK_TRIGGER = "|".join(
    [
        rf"{ANY_NAME}{QUOTE}?: +{_BLOCK_INDICATOR}{NEWLINE}",
        rf"{_SECRET_KIND}|stringData{QUOTE}?:|apiVersion{QUOTE}?: ?{QUOTE}?v1\b",
        rf"data:{NEWLINE}{_LINE_START}: [A-Za-z0-9+/]{{12}}",
    ]
)
"""Matches wherever a block of any length may hold secrets."""


def _get_key_column(data: bytes, offset: int) -> int:
    """Return the column of the first character, other than a list marker, of the line that contains `offset`."""
    line_head = get_line_head(data, offset)
    return len(line_head) - len(line_head.lstrip(b" \t-"))


def _extract_block_scalar(data: bytes, match: Match) -> Iterator[Span]:
    hint, end_offset = get_name_hint(read_matched_name(data, match)[0]), match.end()
    if not hint:
        return
    is_secret = False
    for start_offset, _, line in iter_indented_lines(data, match.start(), _get_key_column(data, match.start())):
        # The rules for private keys and for named values redact a PEM block or a nested document.
        if not is_secret and (line.startswith(b"--") or not is_secret_literal(hint, line[:SAMPLE_BYTES])):
            break
        is_secret, end_offset = True, start_offset + len(line)
        yield start_offset, end_offset
    yield end_offset, end_offset


def _extract_wrapped_value(data: bytes, match: Match) -> Iterator[Span]:
    """Yield the span of a string, or of a random word, that is alone on the line after its name."""
    hint, value = get_name_hint(read_matched_name(data, match)[0]), parse_value(data, match.end())
    if is_secret_literal(hint, value.text) and (value.quote or is_opaque(value.text, 12)):
        span = value.get_span(data)
        if compile_re(r"""(?:\\*["'])?[,;)\]} \t]*+(?:[\r\n#]|//|\Z)""").match(data, span[1]):
            yield span


def _extract_element_line(data: bytes, match: Match) -> Iterator[Span]:
    if is_secret_literal(get_name_hint(read_matched_name(data, match)[0]), match[1][:SAMPLE_BYTES].strip()):
        yield match.start(1), match.start(1) + len(match[1].rstrip())


def _iter_mapping_values(data: bytes, match: Match) -> Iterator[Span]:
    """Yield the span of each value, or line of a value, in the YAML or JSON mapping that `match` opens."""
    if match[0].endswith(b"{"):
        end_offset = match.end()
        while entry_match := compile_re(_JSON_ENTRY).match(data, end_offset):
            value = parse_value(data, entry_match.end())
            yield (span := value.get_span(data))
            end_offset = span[1] + len(value.quote)
        return
    entry_column = 0
    for start_offset, column, line in iter_indented_lines(data, match.start(), _get_key_column(data, match.start())):
        entry_column = entry_column or column
        key_match = compile_re(rf"""["']?[\w.-]+["']?:(?: +(?:{_BLOCK_INDICATOR}\Z)?|\Z)""").match(line)
        value_offset = key_match.end() if key_match and column <= entry_column + 1 else 0
        quote_length = compile_re(r"""(["']).*\1\Z""").match(line, value_offset) is not None
        yield start_offset + value_offset + quote_length, start_offset + len(line) - quote_length


def _extract_secret_data(data: bytes, match: Match) -> Iterator[Span]:
    """Yield the spans of the values of a Kubernetes Secret, whose `kind` may be later or outside the text."""
    preceding_text = data[max(0, match.start() - _MAX_KIND_DISTANCE_BYTES) : match.start()]
    _, kind_key, kind_text = preceding_text.rpartition(b"apiVersion")[2].rpartition(b"kind")
    is_secret_kind = match[0].startswith(b"stringData") or compile_re(_SECRET_KIND).match(kind_key + kind_text)
    follows_api_version = compile_re(r"apiVersion\W+v1\W+\Z").search(preceding_text[-SAMPLE_BYTES:])
    end_offset = match.end()
    for start_offset, end_offset in _iter_mapping_values(data, match):
        text = data[start_offset : min(end_offset, start_offset + SAMPLE_BYTES)]
        if is_secret_kind:
            is_secret = not is_placeholder(text)
        elif len(text) % 4 or not compile_re(r"[A-Za-z0-9+/]{2,}={0,2}\Z").match(text):
            is_secret = False
        elif compile_re(r"[ -~\r\n\t]+\Z").match(decode_base64(text)):
            is_secret = len(text) >= 12 or (follows_api_version is not None and not text.isdigit())
        else:
            is_secret = follows_api_version is not None and is_opaque(text)
        if is_secret:
            yield start_offset, end_offset
    yield end_offset, end_offset


RULES = [
    Rule(rf"{ANY_NAME}{QUOTE}?: +{_BLOCK_INDICATOR}\r*\n", _extract_block_scalar),
    Rule(rf"{STRONG_NAME}{QUOTE}?(?::| ?=(?: [(\\])?) *\r*\n[ \t]+", _extract_wrapped_value),
    Rule(rf"{STRONG_NAME}> *\r*\n[ \t]*([^<>\r\n]+)\r*\n[ \t]*</", _extract_element_line),
    Rule(rf"(?:\bdata|stringData){QUOTE}?: *(?:\{{|\r*\n)", _extract_secret_data),
]
