"""The redaction `Rule` type, and the pattern fragments that rules share.

RE2 performs every search, on bytes. The standard `re` module, which has less overhead per call, matches only at
offsets that RE2 has found: either on a bounded slice, or on one run that cannot backtrack and is then skipped.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple, cast

import re2

type Span = tuple[int, int]
type Match = re.Match[bytes]  # RE2's matches have the same methods
type SpanExtractor = Callable[[bytes, Match], Iterable[Span]]

# Tool output is often JSON inside JSON, so newlines and quotes may be escaped with backslashes.
NEWLINE = r"(?:\r*\n|(?:\\+r)?\\+n)"
QUOTE = r"""(?:\\*["'`]|&quot;)"""
WORD_START = r"(?:^|[^A-Za-z0-9]|\\[nrt]|\\u00[0-9a-f][0-9a-f]|%[0-9A-F][0-9A-F])"


class Rule(NamedTuple):
    """A `pattern` that finds candidates, and an `extract_spans` function that yields the secrets in each.

    Candidates inside a yielded span are skipped, so an extractor that scans far without finding a secret should finish
    with an empty span.
    """

    pattern: str
    extract_spans: SpanExtractor


def build_re2_options() -> re2.Options:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # one transition per byte, and much smaller compiled programs
    options.log_errors = False
    options.max_mem = 32 << 20
    return options


def build_prefilter(patterns: Iterable[str]) -> Callable[[bytes], list[int] | None]:
    """Return a function that finds, in one scan, the indexes of the `patterns` that match a text, or else `None`."""
    pattern_set = re2.Set.SearchSet(build_re2_options())
    for pattern in patterns:
        pattern_set.Add(pattern.encode())
    pattern_set.Compile()
    return cast("Callable[[bytes], list[int] | None]", pattern_set.Match)


@cache
def compile_re2(pattern: str) -> re.Pattern[bytes]:
    return cast("re.Pattern[bytes]", re2.compile(pattern.encode(), build_re2_options()))


@cache
def compile_re(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def decode_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
