"""Detection and replacement of the secrets in a text."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from agentobs.redaction import arguments, assignments, blocks, cards, contexts, encoded, lines, tokens
from agentobs.redaction.rule import (
    Match,
    Rule,
    Span,
    build_prefilter,
    compile_re,
    compile_re2,
    decode_text,
    encode_text,
)
from agentobs.redaction.values import REDACTED

_REDACTED_BYTES = REDACTED.encode()
_COLOR_ESCAPE = r"(?:\x1b|\\{1,8}(?:u001[bB]|x1[bB]|033|e))\[[0-9;]{0,40}[mK]"
_PERCENT_ENCODED_SEPARATOR = r"%(?:25)?(?:3[ADad]|20)"
_MAX_PASSES = 8
_PAIR_WINDOW_BYTES = 200


def _find_decoded_spans(
    data: bytes, escape_pattern: str, decode_escape: Callable[[bytes], bytes], decode_depth: int
) -> Iterator[Span]:
    """Yield the spans in `data` of the secrets found after applying `decode_escape` to each `escape_pattern` match."""
    chunks, decoded_ends, offset_shifts, end_offset = [], [0], [0], 0
    for match in compile_re(escape_pattern).finditer(data):
        decoded_bytes = decode_escape(match[0])
        chunks += [data[end_offset : match.start()], decoded_bytes]
        end_offset = match.end()
        offset_shifts.append(offset_shifts[-1] + len(match[0]) - len(decoded_bytes))
        decoded_ends.append(end_offset - offset_shifts[-1])
    for start_offset, stop_offset in _scan_spans(b"".join([*chunks, data[end_offset:]]), decode_depth + 1):
        end_index = bisect_right(decoded_ends, stop_offset) - 1
        if decoded_ends[end_index] == stop_offset and escape_pattern == _COLOR_ESCAPE:
            # Preserve the color code that follows a secret.
            end_index = bisect_right(decoded_ends, stop_offset - 1) - 1
        yield (
            start_offset + offset_shifts[bisect_right(decoded_ends, start_offset) - 1],
            stop_offset + offset_shifts[end_index],
        )


def _extract_percent_encoded(data: bytes, match: Match) -> Iterator[Span]:
    escape_pattern = r"%(?:25)?(?:[2-7][0-9A-Fa-f]|0[ADad])"
    for start_offset, end_offset in _find_decoded_spans(
        match[0], escape_pattern, lambda code: bytes([int(code[-2:], 16)]), 1
    ):
        yield match.start() + start_offset, match.start() + end_offset


def _extract_base64_word(data: bytes, match: Match) -> Iterator[Span]:
    start_offset, end_offset = encoded.find_word_span(data, match)
    is_secret = has_secret(encoded.decode_base64(data[start_offset:end_offset]))
    yield start_offset if is_secret else end_offset, end_offset


_PERCENT_ENCODING_RULE = Rule(rf"[\w.%+~*!-]*{_PERCENT_ENCODED_SEPARATOR}[\w.%+~*!-]*", _extract_percent_encoded)
_MULTILINE_RULES = [*blocks.RULES, assignments.SIBLING_RULE, contexts.NETRC_RULE]
_BASE_RULES = [
    *tokens.RULES,
    *assignments.RULES,
    *contexts.RULES,
    *arguments.RULES,
    cards.RULE,
    Rule(encoded.MARKER, _extract_base64_word),
]
_RULES = [*_BASE_RULES, tokens.KEY_TAIL_RULE, _PERCENT_ENCODING_RULE]
_KEY_END_INDEX = len(_BASE_RULES)
_COLOR_PATTERN_INDEX = len(_RULES)
_BLOCK_TRIGGER_INDEX = _COLOR_PATTERN_INDEX + 1
_PAIR_TRIGGER_INDEX = _COLOR_PATTERN_INDEX + 2


@cache
def _get_prefilter() -> Callable[[bytes], list[int] | None]:
    """Return a function that finds, in one scan, the indexes of the rules that can match a text.

    For most text it returns `None`.
    """
    base_patterns = [rule.pattern for rule in _BASE_RULES]
    color_pattern = r"(?:\x1b|1[bB]|033|\\e)\[[\d;]*[mK]"
    triggers = [tokens.KEY_END, _PERCENT_ENCODED_SEPARATOR, color_pattern, blocks.BLOCK_TRIGGER, blocks.PAIR_TRIGGER]
    return build_prefilter([*base_patterns, *triggers])


def apply_rule(rule: Rule, data: bytes) -> Iterator[Span]:
    covered_end = 0
    for match in compile_re2(rule.pattern).finditer(data):
        if match.end() > covered_end:  # rescanning inside a long value would take quadratic time
            for span in rule.extract_spans(data, match):
                covered_end = span[1]
                yield span


def _scan_spans(data: bytes, decode_depth: int = 0) -> list[Span]:
    """Return the unmerged spans of the secrets in `data`.

    `decode_depth` is 1 after color codes are removed and 2 after percent-decoding, so that neither is applied twice.
    """
    rule_indexes = _get_prefilter()(data)
    return _apply_rules(rule_indexes, data, decode_depth) if rule_indexes else []


def has_secret_candidate(data: bytes) -> bool:
    """Return whether any rule's pattern matches `data`.

    The result is true whenever `has_secret` is true for `data` or for any consecutive lines of it.
    """
    return _get_prefilter()(data) is not None


def has_secret(data: bytes) -> bool:
    rule_indexes = _get_prefilter()(data)
    return rule_indexes is not None and bool(_apply_rules(rule_indexes, data, 0))


def _apply_rules(rule_indexes: list[int], data: bytes, decode_depth: int) -> list[Span]:
    if _COLOR_PATTERN_INDEX in rule_indexes and not decode_depth:
        return list(_find_decoded_spans(data, _COLOR_ESCAPE, lambda _: b"", 0))
    rule_count = len(_RULES) - (decode_depth > 1)
    spans = [span for index in rule_indexes if index < rule_count for span in apply_rule(_RULES[index], data)]
    if _BLOCK_TRIGGER_INDEX in rule_indexes:
        spans += _apply_without_line_prefixes(_MULTILINE_RULES, data)
    elif _PAIR_TRIGGER_INDEX in rule_indexes:
        for offset, end_offset in _find_pair_windows(data):
            window_spans = _apply_without_line_prefixes(_MULTILINE_RULES, data[offset:end_offset])
            spans += ((offset + span[0], offset + span[1]) for span in window_spans)
    if _KEY_END_INDEX in rule_indexes:
        spans += _apply_without_line_prefixes([tokens.KEY_TAIL_RULE], data)
    return [span for span in spans if span[0] < span[1]]


def _find_pair_windows(data: bytes) -> list[Span]:
    """Return the spans of the whole lines of `data` around each match of `blocks.PAIR_TRIGGER`."""
    windows, end_offset, search_offset = [], 0, 0
    while match := compile_re2(blocks.PAIR_TRIGGER).search(data, search_offset):
        start_offset = data.rfind(b"\n", max(end_offset - 1, 0), match.start()) + 1 or end_offset
        if (min_end_offset := match.end() + _PAIR_WINDOW_BYTES) > end_offset:
            end_offset = data.find(b"\n", min_end_offset) + 1 or len(data)
            windows.append((start_offset, end_offset))
        # Each search may scan to the end of its line, so finding every match of a long line would take quadratic time.
        search_offset = max(match.end(), end_offset - 2 * _PAIR_WINDOW_BYTES)
    return merge_spans(windows)


def _apply_without_line_prefixes(rules: list[Rule], data: bytes) -> list[Span]:
    """Apply `rules` to `data` without its known line prefixes, and again without any other repeated prefix."""
    plain_view = lines.blank_line_prefixes(lines.expand_escapes(data))
    views = {plain_view, lines.blank_repeated_prefixes(plain_view)}
    return [span for view in views for rule in rules for span in apply_rule(rule, view)]


def find_secrets(data: bytes, *, is_truncated: bool = False) -> list[Span]:
    """Return the sorted, non-overlapping spans of the secrets in `data`.

    `is_truncated` indicates that `data` is a prefix of a longer text.
    """
    spans = _scan_spans(data)
    if is_truncated and (b"://" in data or b"eyJ" in data):
        spans += [span for rule in contexts.TRUNCATED_TEXT_RULES for span in apply_rule(rule, data)]
    return merge_spans(spans) if spans else spans


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return `spans` sorted, without empty spans, and with those that touch or overlap joined."""
    merged_spans: list[Span] = []
    for start_offset, end_offset in sorted(spans):
        if merged_spans and start_offset <= merged_spans[-1][1]:
            merged_spans[-1] = merged_spans[-1][0], max(end_offset, merged_spans[-1][1])
        elif start_offset < end_offset:
            merged_spans.append((start_offset, end_offset))
    return merged_spans


def mask_spans(data: bytes, spans: Iterable[Span]) -> bytes:
    chunks, offset = [], 0
    for start_offset, end_offset in spans:
        chunks.append(data[offset:start_offset])
        offset = end_offset
    return _REDACTED_BYTES.join([*chunks, data[offset:]])


def redact_bytes(data: bytes) -> bytes:
    # Masking one secret can change how adjacent text is parsed, so repeat until the text is stable.
    for _ in range(_MAX_PASSES):
        spans = find_secrets(data)
        if not spans or (masked_data := mask_spans(data, spans)) == data:
            break
        data = masked_data
    return data


def redact_text(text: str) -> str:
    data = encode_text(text)
    masked_data = redact_bytes(data)
    return text if masked_data is data else decode_text(masked_data)
