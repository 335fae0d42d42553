"""Location of a search hit's words and phrases in the text of a step."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

_MAX_TERMS = 16
_MAX_TERM_CHARS = 200
_MAX_SPANS = 10_000


class Matches(NamedTuple):
    """The `(start, end)` offsets of each match.

    `best_offset` starts the first match on the line with the most distinct terms, of which there are `term_count`.
    """

    spans: tuple[tuple[int, int], ...] = ()
    best_offset: int = 0
    term_count: int = 0


def find_matches(text: str, terms: Sequence[str]) -> Matches:
    """Find `terms` in `text`, ignoring letter case and the kind of whitespace. Whole words are preferred."""
    word_lists = [term[:_MAX_TERM_CHARS].split() for term in sorted(terms[:_MAX_TERMS], key=len, reverse=True)]
    if not (pattern := "|".join(r"\s++".join(map(re.escape, words)) for words in word_lists if words)):
        return Matches()
    for candidate_pattern in (rf"(?<![^\W_])(?:{pattern})(?![^\W_])", pattern):
        if matches := list(islice(re.finditer(candidate_pattern, text, re.IGNORECASE), _MAX_SPANS)):
            break
    else:
        return Matches()
    line_offsets = [line_break.start() for line_break in re.finditer("\n", text)]
    offsets_by_line: dict[int, dict[str, int]] = {}
    for match in matches:
        offsets_by_term = offsets_by_line.setdefault(bisect_right(line_offsets, match.start()), {})
        offsets_by_term.setdefault(match[0].casefold(), match.start())
    best_line = max(offsets_by_line.values(), key=len)
    return Matches(tuple(match.span() for match in matches), min(best_line.values()), len(best_line))
