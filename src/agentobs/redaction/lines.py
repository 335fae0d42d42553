"""A view of a text without its line prefixes and escaped newlines, in which every byte keeps its offset."""

from collections.abc import Iterator
from itertools import pairwise, starmap

from agentobs.redaction.rule import compile_re

_PREFIX_PARTS = [
    r" {0,12}\d{1,7}(?:\t|\xe2\x86\x92|\\+u2192|[:|](?!\d)|-(?!\d)| ?(?:\||\xe2\x94\x82)|(?= [ +-]))",  # line numbers
    r"[\w./~@-]{1,200}?[:-]\d{1,7}[:-](?!\d)|[\w./~@-]{0,200}[./]\w{1,12}[:-](?! \S)",  # grep
    r"\[?(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d[\d.,:+Z-]{0,20}\]?",  # timestamps
    r"(?:TRACE|DEBUG|INFO|WARN(?:ING)?|ERROR|remote|stdout|stderr)\b:?|E(?=  )",  # log levels and streams
    r"\[[^\]\n\"]{1,80}\]:?|(?:[\w.-]{1,60} )?[\w.-]{1,60}\[\d+\]:|[\w.-]{1,60} +\|(?= )",  # loggers and containers
    r"\^?[0-9a-f]{7,40} [^(\n]{0,200}\([^)\n]{1,120}\)",  # git blame
    r"#\d+(?: \d+\.\d+)?|[+>!#*|;]|<(?= )|-(?!---)|//|\xe2\x94\x82",  # build steps, diffs, quotes and comments
]
_LINE_PREFIX = rf"(?m)^(?: ?(?:{'|'.join(_PREFIX_PARTS)})){{1,6}}"
_MAX_COMMON_PREFIX_BYTES = 200
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


def expand_escapes(data: bytes) -> bytes:
    """Return `data` with each escaped newline or tab replaced by real whitespace of the same length."""
    if b"\\" not in data:
        return data
    return compile_re(r"(?<!\\)\\++([nrt])").sub(
        lambda match: (b"\n" if match[1] == b"n" else b"").rjust(len(match[0]), b" " if match[1] == b"t" else b"\r"),
        data,
    )


def blank_line_prefixes(data: bytes) -> bytes:
    """Return `data` with each line number, diff mark, file name or log prefix replaced by as many spaces."""
    return compile_re(_LINE_PREFIX).sub(lambda match: b" " * len(match[0]), data)


def blank_repeated_prefixes(data: bytes) -> bytes:
    """Return `data` with spaces in place of the words that start two adjacent lines, ignoring differences in digits."""
    lines = compile_re(r'\A"|(?<=":)"').sub(b"\n", data).split(b"\n")  # a JSON string starts its first line
    line_heads = [line[:_MAX_COMMON_PREFIX_BYTES].translate(_DIGITS_TO_ZERO) for line in lines]
    shared_lengths = [0, *starmap(_count_shared_word_bytes, pairwise(line_heads)), 0]
    return b"\n".join(
        line[max(shared_lengths[index : index + 2]) :].rjust(len(line)) for index, line in enumerate(lines)
    )


def _count_shared_word_bytes(first_line: bytes, second_line: bytes) -> int:
    """Return the length of the common prefix of `first_line` and `second_line`, up to its last space."""
    length = min(len(first_line), len(second_line))
    differing_bits = int.from_bytes(first_line[:length]) ^ int.from_bytes(second_line[:length])
    return first_line.rfind(b" ", 0, length - (differing_bits.bit_length() + 7) // 8) + 1


def iter_indented_lines(data: bytes, start_offset: int, parent_column: int) -> Iterator[tuple[int, int, bytes]]:
    """Yield the start offset, column and text of each line of the block that follows the line at `start_offset`.

    The block ends at the first line that is indented no further than `parent_column`, or less than its first line.
    """
    min_column = 0
    while line_match := compile_re(r"[^\n]*+\n(?:[ \t\r]*+\n)*+([ \t]*+)(\S[^\r\n]*+)").match(data, start_offset):
        column, start_offset = len(line_match[1]), line_match.start(2)
        min_column = min_column or max(column, parent_column + 1)
        if column < min_column:
            return
        yield start_offset, column, line_match[2].rstrip()


def get_line_head(data: bytes, offset: int, max_bytes: int = 400) -> bytes:
    """Return the text of the line of `data` that precedes `offset`, or its last `max_bytes` bytes."""
    return data[max(0, offset - max_bytes) : offset].rpartition(b"\n")[2]
