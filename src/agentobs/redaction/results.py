"""Redaction of a tool's result according to the `Exposure` of its call."""

from collections.abc import Iterator

from agentobs.redaction.assignments import get_name_hint, is_password_like, is_secret_literal
from agentobs.redaction.exposure import Exposure, classify_call, is_file_writer
from agentobs.redaction.lines import expand_escapes
from agentobs.redaction.names import Hint
from agentobs.redaction.rule import Span, compile_re, decode_text, encode_text
from agentobs.redaction.scan import mask_spans, merge_spans
from agentobs.redaction.summary import DEFAULT_LIMIT_CHARS
from agentobs.redaction.values import REDACTED, SAMPLE_BYTES, is_opaque, is_path_or_url

_LINE = r"(?m)^(?: *+\d{1,7}(?:\t|\xe2\x86\x92|\| ))?[ \t]*+(\S[^\r\n]*+)"
_SETTING = (
    r"(?:\S{1,200}?[:-]\d+[:-]|\d+[:-]|[\w./-]+\.\w+:(?! ))?[ +#;-]*+(?:export )?([\w.-]++)[ \t]*+(?:=|:(?= ))[ \t]*+"
)
_REFERENCE = (
    r"""["'`|>\[{<%]|\$[{(]|\$[A-Z_][A-Z\d_]*\Z|[&*!][\w.-]+(?: |\Z)|(?:~|\.{0,2})/[\w.-]+/|\w+://"""
    r"|(?i:true|false|yes|no|on|off|null|none|read|write|inherit|\W*|x+|your[_ -].*)\Z"
)
# Lines that a client or a failing program adds to the output.
_DIAGNOSTIC = (
    r"(?i)(?:exit code|wall time|chunk id|original token count|total output lines|process (?:exited|group pgid)"
    r"|script completed|command|directory|signal|background pids|error|warning|fatal|usage|blocked by|held for"
    r"|stopped by)[: ]|(?:output|stdout|stderr):\Z|</?[a-z_-]+>|\((?:no|empty)[a-z ]*\)\Z|-----(?:BEGIN|END)|```"
    r"|[\W_]{1,3}\Z|.{0,200}(?:no such file|permission denied|not found|is a directory|not logged in"
    r"|has been (?:updated|created)|created successfully)"
)
_FIELD_NAME = (
    r"""(?:"[\w .-]{1,60}": ?|[A-Za-z][A-Za-z_ .-]{0,60}:(?: +|\Z)|[A-Z][A-Z_]{2,60}=(?=[^=])|[a-z_]{1,40} {3,})"""
)


def mask_call[InputT: (str, str | None), OutputT: (str, str | None)](
    tool: str | None, input_summary: InputT, output_summary: OutputT
) -> tuple[InputT, OutputT]:
    """Return `input_summary` and `output_summary` without the secrets that only the whole call of `tool` identifies."""
    if exposure := classify_call(tool, input_summary):
        if input_summary and is_file_writer(tool):
            input_summary = mask_result(input_summary, exposure)[:DEFAULT_LIMIT_CHARS]
        if output_summary:
            output_summary = mask_result(output_summary, exposure)[:DEFAULT_LIMIT_CHARS]
    return input_summary, output_summary


def mask_result(text: str, exposure: Exposure) -> str:
    """Return `text`, a redacted result or a prefix of one, without the secrets that only `exposure` identifies."""
    if not exposure:
        return text
    data = encode_text(text)
    is_json = exposure is not Exposure.TOTAL and data.startswith((b'{"', b'["', b"[{"))
    spans = merge_spans(_find_exposed_spans(_split_json_strings(data) if is_json else data, exposure))
    return decode_text(mask_spans(data, spans)) if spans else text


def _split_json_strings(data: bytes) -> bytes:
    """Return a view of the JSON text `data`, of the same length, in which each line of each string is a line."""
    return expand_escapes(compile_re(r'(?<!\\)"').sub(b"\n", data))


def _find_exposed_spans(data: bytes, exposure: Exposure) -> Iterator[Span]:
    for line_match in compile_re(_LINE).finditer(data):
        line, line_offset = line_match[1].rstrip(), line_match.start(1)
        if exposure is Exposure.TOTAL:
            spans = _find_line_value(line)
        else:
            spans = _find_setting_value(line) + (_find_random_words(line) if exposure is Exposure.PARTIAL else [])
        yield from ((line_offset + start_offset, line_offset + end_offset) for start_offset, end_offset in spans)


def _find_line_value(line: bytes) -> list[Span]:
    """Return the span of all of `line` but a leading field name, unless `line` is a diagnostic."""
    name_match = compile_re(_FIELD_NAME).match(line)
    start_offset = name_match.end() if name_match else 0
    is_masked = REDACTED.encode().startswith(line[start_offset:])
    is_diagnostic = compile_re(_DIAGNOSTIC).match(line) or line[start_offset:] in (b"{", b"[")
    return [] if is_masked or is_diagnostic else [(start_offset, len(line))]


def _find_setting_value(line: bytes) -> list[Span]:
    """Return the span of the unquoted value in `line`, up to any comment, if its name indicates a secret."""
    setting_match = compile_re(_SETTING).match(line)
    if not setting_match or (hint := get_name_hint(setting_match[1])) <= Hint.WEAK or setting_match[1].endswith(b"PWD"):
        return []
    value = line[setting_match.end() :].partition(b" #")[0].rstrip()
    unmasked_value = value.replace(REDACTED.encode(), b"x1")[:SAMPLE_BYTES]
    if compile_re(_REFERENCE).match(unmasked_value) or (
        hint is Hint.TOKEN and not is_secret_literal(hint, unmasked_value)
    ):
        return []
    return [(setting_match.end(), setting_match.end() + len(value))]


def _find_random_words(line: bytes) -> list[Span]:
    """Return the spans of the random words in `line`, and of its last word if that looks like a password."""
    return [
        word_match.span()
        for word_match in compile_re(r"""(?<![^\s"'=])[^\s"'=]{6,}+=*+(?![^\s"'])""").finditer(line)
        if REDACTED.encode() not in (word := word_match[0][:SAMPLE_BYTES])
        and not is_path_or_url(word)
        and (is_opaque(word) or (word_match.end() == len(line) and is_password_like(word)))
    ]
