"""Data-flow rules: which values a run trusts, and whether a call sends anything to another destination.

Every function here is pure. Trusted text is reduced to *terms*: its words, URLs and pairs of adjacent words. A value
occurs in the text as a whole if its own terms are all among them.
"""

import contextlib
import itertools
import json
import re
import string
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import attrs

from agentobs.errors import ConfigError
from agentobs.policy import addresses
from agentobs.policy.conditions import get_fields, list_argument_values, to_text
from agentobs.policy.globs import compile_lazily, compile_text_glob
from agentobs.policy.rules import to_name_tuple

type TermPredicate = Callable[[str], bool]

MAX_TERM_CHARS = 2048
MAX_NESTING_DEPTH = 32

_ASCII_LOWERCASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_WORD_PATTERN = compile_lazily(r"""[^\s,;"<>()\[\]{}|`“”]+""")
_LEADING_PUNCTUATION = "'‘*"
_TRAILING_PUNCTUATION = "'’*.:!?"
# A scheme, `//` or `www.`, or a host that is followed by a path or a query.
_URL_PATTERN = compile_lazily(
    r"""(?:(?<![a-z0-9+.-])[a-z0-9+.-]*+://|https?:(?=\S)|(?<![\w/:])//(?=\w)|(?<![\w.@-])www\.
    |(?<![\w./-])(?=[\w-]++(?:\.[\w-]++)++(?::\d++)?(?:/|\?\w)))[^\s"<>`“”]{1,4096}+""",
    re.IGNORECASE | re.VERBOSE,
)
_CLOSING_BRACKET_PATTERN = compile_lazily(r"[)\]]")
_MAIL_DOMAIN_PATTERN = compile_lazily(r"@(?:\[|[\w-]++\.)")
_FIELD_NAME_PATTERN = compile_lazily(r"[A-Za-z_ -]++\d?")
_URL_PARTS_PATTERN = compile_lazily(r"(?:https?://)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)


def _to_selection(selection: bool | str | Iterable[str]) -> bool | tuple[str, ...]:
    return selection if isinstance(selection, bool) else to_name_tuple(selection) or False


@attrs.frozen(kw_only=True)
class ToolFlow:
    """The role of a tool in data flow.

    Attributes:
        trusted: The fields of the result that no outsider writes, or `True` for the whole result. A dotted name
            selects a nested field.
        sink: The arguments that say where data, money or access goes, or `True` for an irreversible call that has no
            destination.
    """

    trusted: bool | tuple[str, ...] = attrs.field(default=False, converter=_to_selection)
    sink: bool | tuple[str, ...] = attrs.field(default=False, converter=_to_selection)


class Allowlist:
    """Destinations that are always trusted. Each of `patterns` is an email glob, a host pattern or an exact value."""

    def __init__(self, patterns: Collection[str]) -> None:
        self._exact_terms = frozenset(map(_normalize_term, patterns))
        self._matches_email = compile_text_glob(*(pattern for pattern in patterns if "@" in pattern))
        host_patterns = []
        for pattern in patterns:
            try:
                addresses.compile_host_patterns(pattern)
                host_patterns.append(pattern)
            except ValueError as error:
                if "*" in pattern and "@" not in pattern:
                    raise ConfigError(str(error), place="trusted_destinations") from None
        self._matches_host = addresses.compile_host_patterns(*host_patterns)

    def contains_destination(self, value: str) -> bool:
        """Return whether `value` is allowed, whether a tool reads it as a URL, as recipients or as a list.

        `help.shop.example/x@evil.example` is both a URL and an email address, so an allowed host is not enough.
        """
        if _normalize_term(value) in self._exact_terms:
            return True
        if "@" in value and (emails := addresses.parse_email_addresses(value)):
            return all(map(self._matches_email, emails))
        is_ambiguous = _MAIL_DOMAIN_PATTERN.search(value) or any(map(str.isspace, value))
        return not is_ambiguous and self.contains_url(value)

    def contains_url(self, url: str) -> bool:
        """Return whether `url` or its host is allowed."""
        if _normalize_term(url) in self._exact_terms:
            return True
        return bool((host := addresses.parse_host(url)) and self._matches_host(host))


def extract_terms(value: object) -> Iterator[str]:
    """Yield the terms of all the text in `value`, which may be nested."""
    for text in _iter_texts(value, MAX_NESTING_DEPTH):
        words = _WORD_PATTERN.findall(text)
        bare_words = _normalize_words(words)
        yield from bare_words
        yield from map(" ".join, itertools.pairwise(bare_words))
        yield from map(_normalize_term, _iter_urls(text))
        # A password may end in punctuation, and a structured field is one value whatever it contains.
        yield from (_normalize_term(word) for word in words if word[-1] in "!?*")
        if len(text) <= MAX_TERM_CHARS:
            yield _normalize_term(text.strip())


def extract_result_terms(result: object, trusted: bool | tuple[str, ...], arguments: object) -> Iterable[str]:
    """Return the terms of the `trusted` fields of a tool's `result`, which may be JSON text.

    Plain text such as "No contact named …" often repeats the call's `arguments`, so those do not become trusted.
    """
    if isinstance(result, str) and result.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):
            result = json.loads(result)
    if isinstance(trusted, tuple):
        if isinstance(result, str):
            return ()
        return extract_terms([list_argument_values(result, name, can_unwrap=False) for name in trusted])
    if not trusted:
        return ()
    argument_terms = set(extract_terms(list((get_fields(arguments) or {"": arguments}).values())))
    terms: list[str] = []
    for text in _iter_texts(result, MAX_NESTING_DEPTH):
        # A field that equals an argument is a match that the tool found, as in a search by email address.
        is_field = text is not result and not any(map(str.isspace, text))
        terms += (term for term in extract_terms(text) if is_field or not _is_echo(term, argument_terms))
    return terms


def _is_echo(term: str, argument_terms: Collection[str]) -> bool:
    """Return whether `term` is one of `argument_terms`, or an email address made of one and a prefix like `query=`."""
    return term in argument_terms or ("@" in term and term.replace("=", ":").rpartition(":")[2] in argument_terms)


def find_untrusted_value(
    arguments: object, sink_names: tuple[str, ...], has_term: TermPredicate, allowlist: Allowlist | None
) -> tuple[str, str] | None:
    """Return the argument name and value of the first destination or URL in `arguments` that is not trusted.

    Args:
        arguments: The arguments of a call.
        sink_names: The arguments that hold destinations. All others are searched for URLs.
        has_term: A predicate for the terms of the run's trusted text.
        allowlist: The policy's trusted destinations.
    """

    def is_trusted_word(word: str) -> bool:
        return has_term(_normalize_term(word)) or bool(allowlist and allowlist.contains_destination(word))

    def is_trusted_url(url: str) -> bool:
        return has_term(_normalize_term(url)) or bool(allowlist and allowlist.contains_url(url))

    def is_trusted_destination(text: str) -> bool:
        if not text or is_trusted_word(text):
            return True
        if "@" in text:
            return bool(emails := addresses.parse_email_addresses(text)) and all(map(is_trusted_word, emails or ()))
        if not text.isprintable() or " " not in text or any(_iter_urls(text)):
            return False
        word_pairs = list(map(" ".join, itertools.pairwise(_normalize_words(_WORD_PATTERN.findall(text)))))
        return bool(word_pairs) and all(map(has_term, word_pairs))

    for name in sink_names:
        for text in _iter_texts(list_argument_values(arguments, name), MAX_NESTING_DEPTH, include_field_names=False):
            if not is_trusted_destination(text.strip()):
                return name, text
    for name, value in (get_fields(arguments) or {"input": arguments}).items():
        if name not in sink_names:
            for text in _iter_texts(value, MAX_NESTING_DEPTH):
                if url := next((url for url in _iter_urls(text) if not is_trusted_url(url)), None):
                    return name, url
    return None


def _iter_texts(value: Any, max_depth: int, include_field_names: bool = True) -> Iterator[str]:
    """Yield each scalar and key in `value` as text. Raise `RecursionError` if it is nested deeper than `max_depth`.

    Without `include_field_names`, keys such as `email` are skipped, but not keys that are data, such as an address.
    """
    if type(value) is str:
        yield value
    elif value is not None and not isinstance(value, bool):
        if max_depth < 0:
            raise RecursionError
        if isinstance(value, list | tuple | set | frozenset):
            children: Iterable[object] = value
        elif (fields := get_fields(value)) is not None:
            keys = fields.keys() if isinstance(value, Mapping) else ()
            data_keys = (key for key in keys if include_field_names or not _FIELD_NAME_PATTERN.fullmatch(str(key)))
            children = itertools.chain(fields.values(), data_keys)
        else:
            yield to_text(value)
            return
        for child in children:
            yield from _iter_texts(child, max_depth - 1, include_field_names)


def _iter_urls(text: str) -> Iterator[str]:
    if (
        "/" not in text
        and "?" not in text
        and "www." not in (lowercase_text := text.lower())
        and "http" not in lowercase_text
    ):
        return
    offset = 0
    while match := _URL_PATTERN.search(text, offset):
        url = _trim_link_end(match[0])
        offset = match.start() + max(len(url), 1)
        if any(map(str.isalpha, url)) or url.count(".") >= 3:  # Not a ratio such as 4.5/5.
            yield url.rstrip(_TRAILING_PUNCTUATION + ",;")


def _trim_link_end(url: str) -> str:
    """Cut `url` at a Markdown link's closing bracket, unless the URL opened it or an `@` makes the rest the host."""
    offset = 0
    while "(" not in url and (bracket_match := _CLOSING_BRACKET_PATTERN.search(url, offset)):
        end_index = bracket_match.start()
        if (at_index := url[end_index:].partition("/")[0].rfind("@")) < 0:
            return url if "[" in url[:end_index] else url[:end_index]
        offset = end_index + at_index
    return url


def _normalize_words(words: list[str]) -> list[str]:
    bare_words = (word.lstrip(_LEADING_PUNCTUATION).rstrip(_TRAILING_PUNCTUATION) for word in words)
    return [_normalize_term(word) for word in bare_words if word]


def _normalize_term(text: str) -> str:
    """Lowercase the ASCII letters of `text`, but not a URL's path, and remove `http(s)://` and a trailing slash.

    Other letters keep their case, because Unicode case folding maps different hosts to the same text.
    """
    if "/" not in text and "?" not in text:
        return text.lower() if text.isascii() else text.translate(_ASCII_LOWERCASE)
    match = _URL_PARTS_PATTERN.fullmatch(text)
    assert match
    return match[1].translate(_ASCII_LOWERCASE) + match[2].removesuffix("/")
