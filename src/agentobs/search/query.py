"""Translation of user queries to FTS5 expressions, and extraction of the matching line."""

import re

from agentobs.errors import ConfigError
from agentobs.search.passages import TOKEN_SEPARATOR, separate_cjk
from agentobs.store.search_index import MARK_END, MARK_START

MAX_QUERY_CHARS = 1000
MAX_WORDS = 64
MAX_LINE_CHARS = 200

_MIN_PREFIX_CHARS = 3
_LEADING_CONTEXT_CHARS = 30
_TERM_PATTERN = re.compile(r'["“”]([^"“”]*)["“”]?|([^\s"“”]+)')
_WORD_PATTERN = re.compile(r"[^\W_]+")
_MARK_PATTERN = re.compile(f"[{MARK_START}{MARK_END}]")
_RESERVED_CHAR_PATTERN = re.compile(f"[{MARK_START}{MARK_END}{TOKEN_SEPARATOR}]")


def build_expressions(query: str) -> tuple[str, str]:
    """Return two FTS5 expressions for `query`: with its last word exact, and as a prefix where possible.

    Every term is quoted, so none is interpreted as FTS5 syntax.
    """
    word_count = len(_WORD_PATTERN.findall(query))
    if len(query) > MAX_QUERY_CHARS or word_count > MAX_WORDS:
        raise ConfigError(
            f"query must have at most {MAX_WORDS} words and {MAX_QUERY_CHARS:,} characters, "
            f"got {word_count:,} and {len(query):,}"
        )
    terms = [
        (phrase, word)
        for phrase, word in _TERM_PATTERN.findall(query.replace("\0", " "))
        if _WORD_PATTERN.search(phrase + word)
    ]
    exact_expression = " ".join(f'"{separate_cjk(phrase + word).decode()}"' for phrase, word in terms)
    last_words = _WORD_PATTERN.findall(terms[-1][1]) if terms else []
    can_be_prefix = last_words and len(last_words[-1]) >= _MIN_PREFIX_CHARS
    return exact_expression, f"{exact_expression}*" if can_be_prefix else exact_expression


def prepare_for_marking(text: str) -> str:
    return separate_cjk(_RESERVED_CHAR_PATTERN.sub(" ", text)).decode()


def extract_best_line(marked_text: str) -> tuple[str, tuple[tuple[int, int], ...]]:
    """Return the line of `marked_text` with the most distinct matches, truncated, and the spans of the matches."""

    def count_distinct_matches(line: str) -> int:
        return len({match.casefold() for match in _MARK_PATTERN.split(line)[1::2]})

    marked_text = re.sub(
        f"{MARK_START}[^{MARK_END}]*",
        lambda match: match[0].replace("\n", " "),
        marked_text.replace(TOKEN_SEPARATOR, ""),
    )
    line = max(
        (line for line in marked_text.split("\n") if MARK_START in line),
        key=count_distinct_matches,
        default=marked_text,
    )
    parts = _MARK_PATTERN.split(" ".join(line.split()))
    if sum(map(len, parts)) > MAX_LINE_CHARS and len(parts[0]) > _LEADING_CONTEXT_CHARS:
        parts[0] = "…" + parts[0][-_LEADING_CONTEXT_CHARS:]
    text, spans = "", list[tuple[int, int]]()
    for index, part in enumerate(parts):
        if len(text) >= MAX_LINE_CHARS:
            return text[:MAX_LINE_CHARS] + "…", tuple(spans)
        if index % 2:
            spans.append((len(text), min(len(text) + len(part), MAX_LINE_CHARS)))
        text += part
    return text[:MAX_LINE_CHARS] + "…" * (len(text) > MAX_LINE_CHARS), tuple(spans)
