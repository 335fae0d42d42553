"""The `Redactor` class, which adds personal data and custom patterns to the built-in rules."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, cast, get_args, overload

import re2

from agentobs.errors import ConfigError
from agentobs.redaction.exposure import classify_call
from agentobs.redaction.lines import expand_escapes
from agentobs.redaction.nested import RedactingCopier
from agentobs.redaction.rule import Span, build_prefilter, decode_text, encode_text
from agentobs.redaction.scan import apply_rule, mask_spans, merge_spans, redact_text
from agentobs.redaction.summary import DEFAULT_LIMIT_CHARS, summarise, summarise_all
from agentobs.redaction.values import REDACTED
lazy from agentobs._util.config import suggest_choice
lazy from agentobs._util.extras import require_extra
lazy from agentobs.redaction import personal_data
lazy from agentobs.redaction.personal_data import PiiKind

type CustomPattern = str | re.Pattern[str]

_LOOKAHEAD_CHARS = 300  # scanned beyond a summary's limit, so that a value that the limit truncates is recognized
_INLINE_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}


class Redactor:
    """Immutable, thread-safe redactor of secrets, payment card numbers, and the data that its arguments add.

    Args:
        pii: Kinds of personal data: `email`, `phone`, `iban`, `national_id` and `ip_address`.
        patterns: Regular expressions in RE2 syntax, as a list or by name. If one has a group named `value`, only that
            group is redacted.
    """

    def __init__(
        self, *, pii: Iterable[PiiKind] = (), patterns: Iterable[CustomPattern] | Mapping[str, CustomPattern] = ()
    ) -> None:
        for parameter_name, value in (("pii", pii), ("patterns", patterns)):
            if isinstance(value, str) or not isinstance(value, Iterable):
                raise ConfigError(f"{parameter_name} must be a list, got {type(value).__name__}")
        patterns_by_name = dict(patterns) if isinstance(patterns, Mapping) else dict(enumerate(patterns))
        self._compiled_patterns = [_compile_pattern(name, pattern) for name, pattern in patterns_by_name.items()]
        self.pii: tuple[PiiKind, ...] = tuple(sorted(set(map(_validate_pii_kind, pii))))
        self.patterns: tuple[str, ...] = tuple(pattern.pattern.decode() for pattern in self._compiled_patterns)
        self._rules = [rule for kind in self.pii for rule in personal_data.RULES_BY_KIND[kind]]
        self._is_default = not (self.pii or self.patterns)

    def __repr__(self) -> str:
        return f"<Redactor of {', '.join(['secrets', *self.pii])} and {len(self.patterns)} patterns>"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Redactor, pii=self.pii, patterns=self.patterns), ()

    def __or__(self, other: Redactor) -> Redactor:
        """Return a redactor of everything that this one or `other` redacts."""
        if self._is_default or other._is_default:
            return other if self._is_default else self
        return _combine_redactors(self, other)

    @overload
    def redact(self, value: str) -> str: ...
    @overload
    def redact[K](self, value: Mapping[K, Any]) -> dict[K, Any]: ...
    @overload
    def redact(self, value: object) -> Any: ...
    def redact(self, value: object) -> Any:
        """Return a redacted copy of `value`, like `agentobs.redact`."""
        if isinstance(value, str):
            return self.mask_text(redact_text(value))
        return RedactingCopier(None if self._is_default else self.mask_text).copy_value(value)

    def redact_result[T](self, result: T, *, tool: str = "", input: object = None) -> T:
        """Return a redacted copy of the `result` of calling `tool` with `input`, for a model to read.

        Unlike `redact`, this copies objects with their types, and also redacts the bare output of a call that prints a
        secret.
        """
        exposure = classify_call(tool, None if input is None else summarise(input))
        copier = RedactingCopier(self.mask_text, exposure=exposure, should_copy_objects=True)
        return cast(T, copier.copy_value(result))

    def mask_labels(self, labels: Mapping[str, str]) -> dict[str, str]:
        """Return `labels` with `pii` and `patterns` redacted from their values."""
        return {name: self.mask_text(value, name) for name, value in labels.items()}

    def summarise(self, value: object, limit: int = DEFAULT_LIMIT_CHARS) -> str:
        """Return a redacted summary of `value` of at most `limit` characters, like `agentobs.redaction.summarise`."""
        if self._is_default or limit <= 0:
            return summarise(value, limit)
        summary = summarise(value, limit + _LOOKAHEAD_CHARS)
        data, visible_bytes = encode_text(summary), len(encode_text(summary[:limit]))
        spans = [span for span in self._find_spans(data) if span[0] < visible_bytes]
        return decode_text(mask_spans(data[:visible_bytes], spans))[:limit]

    def summarise_all(self, values: Sequence[object], limits: Sequence[int]) -> list[str]:
        """Return `summarise(value, limit)` for each pair of `values` and `limits`."""
        if self._is_default:
            return summarise_all(values, limits)
        return list(map(self.summarise, values, limits, strict=True))

    @functools.cached_property
    def _prefilter(self) -> Any:
        return build_prefilter(rule.pattern for rule in self._rules)

    def mask_text(self, text: str, field_name: str = "") -> str:
        """Return `text` with only `pii` and `patterns` redacted. `field_name` is the key that `text` is under."""
        if self._is_default:
            return text
        data = encode_text(text)
        spans = self._find_spans(data, encode_text(f"{field_name}: ") if field_name else b"")
        return decode_text(mask_spans(data, spans)) if spans else text

    def _find_spans(self, data: bytes, label: bytes = b"") -> list[Span]:
        spans: list[Span] = []
        for view in {data, expand_escapes(data)}:
            spans += (span for pattern in self._compiled_patterns for span in _find_pattern_spans(pattern, view))
        if self._rules:
            labeled_view = label + expand_escapes(data)
            spans += (
                (max(start_offset - len(label), 0), end_offset - len(label))
                for index in self._prefilter(labeled_view) or ()
                for start_offset, end_offset in apply_rule(self._rules[index], labeled_view)
            )
        return merge_spans(spans)


@functools.lru_cache(maxsize=64)
def _combine_redactors(first_redactor: Redactor, second_redactor: Redactor) -> Redactor:
    patterns = list(dict.fromkeys(first_redactor.patterns + second_redactor.patterns))
    return Redactor(pii=first_redactor.pii + second_redactor.pii, patterns=patterns)


def _validate_pii_kind(kind: PiiKind) -> PiiKind:
    if kind not in get_args(PiiKind):
        fix = (
            "Card numbers are always redacted." if "card" in str(kind) else suggest_choice(str(kind), get_args(PiiKind))
        )
        raise ConfigError(f"unknown pii kind {kind!r}", fix=fix)
    if module_name := personal_data.REQUIRED_MODULES.get(kind):
        require_extra("pii", f"Redacting {kind!r}", module_name)
    return kind


def _compile_pattern(name: object, pattern: CustomPattern) -> re.Pattern[bytes]:
    """Compile `pattern`. Errors name it by `name`, because a pattern may itself be a secret."""
    if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
        flags = "".join(letter for flag, letter in _INLINE_FLAGS.items() if pattern.flags & flag)
        pattern = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
    if not isinstance(pattern, str):
        raise ConfigError(f"patterns[{name!r}] must be a regular expression, got {type(pattern).__name__}")
    options = re2.Options()
    options.log_errors = False
    try:
        compiled_pattern = cast("re.Pattern[bytes]", re2.compile(pattern.encode(errors="replace"), options))
    except re2.error as error:
        problem = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error.args[0]
        fix = "RE2 has no lookaround or backreferences; use (?P<value>…) to redact part of a match."
        raise ConfigError(f"patterns[{name!r}] is invalid ({problem.partition(':')[0]})", fix=fix) from None
    if compiled_pattern.search(b""):
        raise ConfigError(f"patterns[{name!r}] matches empty text", fix="Use + instead of *.")
    return compiled_pattern


def _find_pattern_spans(pattern: re.Pattern[bytes], data: bytes) -> Iterator[Span]:
    """Yield the spans that `pattern` matches in `data`, except inside a `[REDACTED]` marker."""
    group_index = cast("Mapping[bytes, int]", pattern.groupindex).get(b"value", 0)
    marker = REDACTED.encode()
    for match in pattern.finditer(data):
        start_offset, end_offset = match.span(group_index)
        if marker not in data[max(end_offset - len(marker), 0) : start_offset + len(marker)]:
            yield start_offset, end_offset


DEFAULT_REDACTOR = Redactor()
