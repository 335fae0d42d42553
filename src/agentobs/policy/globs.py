"""Globs and regular expressions that match in linear time on any input."""

import functools
import re
from collections.abc import Callable, Iterable
from typing import cast
lazy import unicodedata

lazy import re2

type Matcher = Callable[[str], bool]


class _LazyPattern:
    def __init__(self, regex: str, flags: int) -> None:
        self._compile_pattern = functools.partial(re.compile, regex, flags)

    def __getattr__(self, name: str) -> object:
        setattr(self, name, method := getattr(self._compile_pattern(), name))
        return method


def compile_lazily(regex: str, flags: int = 0) -> re.Pattern[str]:
    """Return a proxy that calls `re.compile(regex, flags)` on first use.

    A hook process uses few of this package's patterns, so it should not compile all of them on import.
    """
    return cast("re.Pattern[str]", _LazyPattern(regex, flags))


_GLOB_TOKEN_PATTERN = compile_lazily(r"\*\*/|\*+|\?|[^*?]+")
_CONFUSABLE_PATTERN = compile_lazily(r"([ \xa0]{2,}|\xa0)|[^\0-\x7f]")
_TEXT_WILDCARDS = {"**/": ".*/", "*": ".*", "?": "."}
_PATH_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "."}


@functools.lru_cache(maxsize=4096)
def compile_regex(pattern: str) -> Matcher:
    """Return a matcher that searches a text for `pattern`, ignoring case.

    Raises:
        ValueError: `pattern` is not a valid RE2 expression.
    """
    options = re2.Options()
    options.case_sensitive = options.log_errors = False
    options.dot_nl = options.never_capture = True
    try:
        search = re2.compile(pattern.encode(errors="replace"), options).search
    except re2.error as error:
        raise ValueError(f"invalid regular expression ({error.args[0].decode(errors='replace')})") from None
    return lambda text: search(text.encode(errors="replace")) is not None


@functools.lru_cache(maxsize=4096)
def compile_text_glob(*patterns: str) -> Matcher:
    """Return a matcher that tests whether any of `patterns` matches a whole text.

    `*` matches any characters, including newlines, and `?` matches one character.
    """
    return _compile_globs(patterns, _TEXT_WILDCARDS)


@functools.lru_cache(maxsize=4096)
def compile_path_glob(*patterns: str) -> Matcher:
    """Return a matcher that tests whether any of `patterns` matches a whole path.

    Unlike in `compile_text_glob`, `*` does not match `/`. `**` does, and `**/` also matches the empty string.
    """
    return _compile_globs(tuple(pattern.replace("\\", "/") for pattern in patterns), _PATH_WILDCARDS)


def has_wildcard(path: str) -> bool:
    return "*" in path or "?" in path or "[" in path


class PathIndex:
    """A prefilter that rejects paths containing none of the literal text that `patterns` require.

    It is faster than one regular expression search and compiles nothing.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._names: set[str] = set()
        prefixes, suffixes, substrings = set[str](), set[str](), set[str]()
        for pattern in patterns:
            *directories, name = pattern.lower().replace("?", "*").split("/")
            first_literal, *other_literals = name.split("*")
            longest_literal = max(first_literal, *other_literals, "", key=len)
            if not other_literals:
                self._names.add(name)
            elif not longest_literal:
                self._names.add([directory for directory in directories if "*" not in directory][-1])
            elif longest_literal == first_literal:
                prefixes.add(longest_literal)
            elif longest_literal == other_literals[-1]:
                suffixes.add(longest_literal)
            else:
                substrings.add(longest_literal)
        self._prefixes, self._suffixes, self._substrings = tuple(prefixes), tuple(suffixes), tuple(substrings)

    def can_match(self, path: str) -> bool:
        name = (components := path.lower().split("/"))[-1]
        if name.startswith(self._prefixes) or name.endswith(self._suffixes) or not self._names.isdisjoint(components):
            return True
        # `str.lower` and RE2 fold the case of non-ASCII letters differently.
        return not path.isascii() or any(map(name.__contains__, self._substrings))


def _compile_globs(patterns: tuple[str, ...], wildcards: dict[str, str]) -> Matcher:
    def translate_token(token: re.Match[str]) -> str:
        return wildcards.get(token[0]) or (".*" if token[0][0] == "*" else _escape_literal(token[0]))

    return compile_regex(
        "^(?:" + "|".join(_GLOB_TOKEN_PATTERN.sub(translate_token, pattern) for pattern in patterns) + ")$"
    )


def _escape_literal(text: str) -> str:
    """Escape `text` as a regular expression that also matches visually identical text.

    An accented letter matches its decomposed form, and repeated or non-breaking spaces match a single space.
    """
    escaped_text = re.sub(r"[!-/:-@[-^`{-~]", _escape_as_hex, unicodedata.normalize("NFC", text))
    return _CONFUSABLE_PATTERN.sub(
        lambda match: f"(?:{match[0]}|{' ' if match[1] else unicodedata.normalize('NFD', match[0])})", escaped_text
    )


def _escape_as_hex(match: re.Match[str]) -> str:
    return f"\\x{ord(match[0]):02x}"
