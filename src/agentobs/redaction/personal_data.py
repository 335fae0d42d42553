"""Rules for the kinds of personal data that a `Redactor` can be asked to redact."""

import importlib
from collections.abc import Iterator
from typing import Literal, NamedTuple
lazy import ipaddress

lazy import phonenumbers

from agentobs.redaction.rule import Match, Rule, Span, compile_re

PiiKind = Literal["email", "phone", "iban", "national_id", "ip_address"]

REQUIRED_MODULES: dict[PiiKind, str] = {"phone": "phonenumbers", "iban": "stdnum", "national_id": "stdnum"}

_CONTEXT_BYTES = 48
_FILE_EXTENSIONS = r"(?i).*\.(?:png|jpe?g|gif|svg|webp|avif|js|mjs|ts|css|json|html|tgz|service|socket|timer)\Z"
_PHONE_WORD = (
    r"(?i)phone|mobile|whatsapp|telefon|(?<![a-z])(?:tel|t\xc3\xa9l|fax|cell|call|dial|sms|text|reach|contact)"
    r"(?:ed|ing)?(?![a-z])"
)
# The regions in which a number with a trunk prefix of 0, and no label, is looked up.
_TRUNK_PREFIX_REGIONS = ("GB", "FR", "DE", "AU", "IN", "NL", "JP", "CH", "IL")
_NORTH_AMERICAN_PHONE = r"(?:(?:00)?1[ .-]?)?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[ .-]\d{4}\Z"
_DATE_OR_ADDRESS = (
    r"\d{4}[./-]\d\d[./-]\d\d(?: \d\d)?\Z|\d\d?[./-]\d\d?[./-]\d{4}(?: \d\d)?\Z"
    r"|\d{1,3}(?:\.\d{1,3}){3}\Z|\d+\.\d+(?: |\Z)"
)


class _IdFormat(NamedTuple):
    """A national id that the python-stdnum `module` validates.

    A number is redacted if it has the `distinctive_pattern`, or if `label_pattern` precedes it.
    """

    module: str
    distinctive_pattern: str | None
    label_pattern: str


_ID_FORMATS = [
    _IdFormat("us.ssn", r"\d{3}-\d\d-\d{4}|\d{3} \d\d \d{4}", "ssn|social.?security"),
    _IdFormat("us.itin", r"9\d\d-\d\d-\d{4}", "itin|taxpayer"),
    _IdFormat("ca.sin", None, "sin|social.?insurance"),
    _IdFormat("br.cpf", r"\d{3}\.\d{3}\.\d{3}-\d\d", "cpf"),
    _IdFormat("mx.curp", r"[A-Z]{4}\d{6}[A-Z]{6}\w\d", "curp"),
    _IdFormat("gb.nhs", None, "nhs"),
    _IdFormat("es.dni", r"\d{8}-?[A-Z]", "dni|nif"),
    _IdFormat("es.nie", r"[XYZ]-?\d{7}-?[A-Z]", "nie"),
    _IdFormat("it.codicefiscale", r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]", "codice.?fiscale"),
    _IdFormat("fr.nir", r"[12] \d\d \d\d \w\w \d{3} \d{3} \d\d", "nir|insee|sociale"),
    _IdFormat("de.idnr", None, "idnr|steuer"),
    _IdFormat("nl.bsn", None, "bsn|burgerservicenummer"),
    _IdFormat("pl.pesel", None, "pesel"),
    _IdFormat("se.personnummer", r"(?:19|20)?\d{6}-\d{4}", "personnummer"),
    _IdFormat("fi.hetu", r"\d{6}[A-]\d{3}[A-Z]", "hetu|henkil"),
    _IdFormat("in_.aadhaar", None, "aadhaa?r|uidai"),
    _IdFormat("in_.pan", r"[A-Z]{5}\d{4}[A-Z]", "pan"),
    _IdFormat("cn.ric", r"\d{6}(?:19|20)\d{9}[\dX]", "resident"),
    _IdFormat("kr.rrn", r"\d{6}-\d{7}", "rrn"),
    _IdFormat("au.tfn", None, "tfn|tax.?file"),
]
_GENERIC_ID_LABEL = "national.?id|tax.?id|id.?number|identity"
_UK_NATIONAL_INSURANCE_NUMBER = r"[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z] ?\d\d ?\d\d ?\d\d ?[A-D]"  # has no check digit


def _get_preceding_text(data: bytes, match: Match) -> bytes:
    return data[max(0, match.start() - _CONTEXT_BYTES) : match.start()]


def _is_whole_value(data: bytes, start_offset: int, end_offset: int) -> bool:
    """Return whether the span is not part of a longer word, number, version or path."""
    return not (
        compile_re(r"(?<=\w)|(?<=\w[./-])").match(data, start_offset)
        or compile_re(r"\w|[.-]\d|-[A-Za-z]").match(data, end_offset)
    )


def _is_valid_number(module: str, text: bytes) -> bool:
    return bool(importlib.import_module(f"stdnum.{module}").is_valid(text.decode()))


def _extract_email(data: bytes, match: Match) -> Iterator[Span]:
    is_remote = match[0].startswith(b"git@") or compile_re(r"://(?:[^\s/@]*:)?\Z").search(
        _get_preceding_text(data, match)
    )
    if not is_remote and not compile_re(_FILE_EXTENSIONS).match(match[0]):
        yield match.span()


def _extract_ipv4_address(data: bytes, match: Match) -> Iterator[Span]:
    is_version = compile_re(r"(?i)(?:[A-Za-z\d.]|[=~>]=|version\W{0,4})\Z").search(_get_preceding_text(data, match))
    if not is_version and not compile_re(r"\w|\.\d").match(data, match.end()) and _is_host_address(match[0]):
        yield match.span()


def _extract_ipv6_address(data: bytes, match: Match) -> Iterator[Span]:
    start_offset, end_offset = match.span()
    if data[start_offset - 1 : start_offset].isalnum():  # a label such as `addr:` ends with hexadecimal letters
        start_offset += match[0].index(b":") + 1
    text = (
        data[start_offset:end_offset].removesuffix(b":")
        if not match[0].endswith(b"::")
        else data[start_offset:end_offset]
    )
    # Slices such as `[1::2]` and names such as `Add::face` are valid addresses too.
    is_global_form = compile_re(r"(?=.*\d)(?:\w{4}:|::ffff:|(?:\w+:){7})").match(text)
    if is_global_form and not data[end_offset : end_offset + 1].isalnum() and _is_host_address(text):
        yield start_offset, start_offset + len(text)


def _is_host_address(text: bytes) -> bool:
    try:
        address = ipaddress.ip_address(text.decode())
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or text.startswith(b"255."))


def _extract_iban(data: bytes, match: Match) -> Iterator[Span]:
    text = match[0]
    while len(text) >= 15:  # the match may include the words after the number
        compact_text = text.translate(None, b" -")
        # The checksum is much faster to compute than the full validation, and rejects most candidates.
        has_checksum = _is_valid_number("iso7064.mod_97_10", (compact_text[4:] + compact_text[:4]).upper())
        if has_checksum and importlib.import_module("stdnum.iban").is_valid(text.decode(), check_country=False):
            yield match.start(), match.start() + len(text)
            return
        text = text.rpartition(b" ")[0]


def _extract_national_id(data: bytes, match: Match) -> Iterator[Span]:
    text, preceding_text = match[0], _get_preceding_text(data, match)
    if len(text) < 8 or len(text) > 24 or not _is_whole_value(data, *match.span()):
        return
    any_label = "|".join([_GENERIC_ID_LABEL, *(id_format.label_pattern for id_format in _ID_FORMATS)])
    labels = b" ".join(compile_re(rf"(?i)(?<![a-z])(?:{any_label})(?![a-z])").findall(preceding_text))
    if not labels and text.isdigit() and len(text) != 18:
        return
    if compile_re(_UK_NATIONAL_INSURANCE_NUMBER).fullmatch(text) or any(
        _is_valid_number(module, text.replace(b" ", b""))
        for module, distinctive_pattern, label_pattern in _ID_FORMATS
        if (distinctive_pattern and compile_re(distinctive_pattern).fullmatch(text))
        or (labels and compile_re(rf"(?i){label_pattern}|{_GENERIC_ID_LABEL}").search(labels))
    ):
        yield match.span()


def _extract_phone_number(data: bytes, match: Match) -> Iterator[Span]:
    text, (start_offset, end_offset) = match[1], match.span()
    if text.startswith(b"(") and b")" not in text:
        text, start_offset = text[1:], start_offset + 1
    digit_count = len(text.translate(None, b" .-()+"))
    if not 7 <= digit_count <= 17 or not _is_whole_value(data, start_offset, end_offset):
        return
    if compile_re(_DATE_OR_ADDRESS).match(text):
        return
    surrounding_text = _get_preceding_text(data, match)[-32:] + b" " + data[end_offset : end_offset + 10]
    is_labeled = compile_re(_PHONE_WORD).search(surrounding_text) and not compile_re(r"(?i)ids?\W*\Z").search(
        _get_preceding_text(data, match)[-8:]
    )
    if (
        compile_re(_NORTH_AMERICAN_PHONE).match(text)
        or (is_labeled and digit_count <= (12 if text.isdigit() else 15))
        or _is_dialable_number(text)
    ):
        yield start_offset, end_offset


def _is_dialable_number(text: bytes) -> bool:
    """Return whether `text` is a possible international number, or a valid national one written in groups."""
    try:
        if text.startswith((b"+", b"(+")) or (text.startswith(b"00") and not text.isdigit()):
            return bool(phonenumbers.is_possible_number(phonenumbers.parse(text.decode(), "GB")))
        if text.isdigit():
            return False
        if compile_re(r"\(?0[1-9]").match(text) and len(text) >= 11:
            regions: tuple[str, ...] = _TRUNK_PREFIX_REGIONS
        else:
            regions = ("US", "BR") if compile_re(r"\(\d\d+\)|\d{3} \d{3}[ -]\d{4}\Z").match(text) else ()
        return any(phonenumbers.is_valid_number(phonenumbers.parse(text.decode(), region)) for region in regions)
    except phonenumbers.NumberParseException:
        return False


_LETTER = r"(?:[A-Za-z0-9]|[\xc3-\xd5][\x80-\xbf])"  # with accented Latin, Greek and Cyrillic letters, in UTF-8
RULES_BY_KIND: dict[PiiKind, list[Rule]] = {
    "email": [
        Rule(
            rf"(?:{_LETTER}|_)(?:{_LETTER}|[_.%+-]|'[A-Za-z])*(?:@|%40)(?:(?:{_LETTER}|-)+\.)+[A-Za-z]{{2,}}",
            _extract_email,
        )
    ],
    "phone": [
        Rule(r"(\(?\+?\d(?:(?:[ .-]|\)[ .-]?|[ .-]?\()?\d){6,})(?: ?(?:x|ext\.? ?)\d{1,6})?", _extract_phone_number)
    ],
    "iban": [Rule(r"\b[A-Za-z]{2}\d\d(?:[ -]?[A-Za-z0-9]{4}){2,7}(?:[ -]?[A-Za-z0-9]{1,3})?\b", _extract_iban)],
    "national_id": [
        Rule(
            rf"\b(?:{_UK_NATIONAL_INSURANCE_NUMBER}|[A-Z]{{4,6}}\d\d[A-Z\d]{{3,12}}"
            r"|[XYZ]?-?\d(?:[ .-]?\d){5,}(?:-?[A-Z](?:\d{3}\w)?)?)\b",
            _extract_national_id,
        )
    ],
    "ip_address": [
        Rule(r"\d{1,3}(?:\.\d{1,3}){3}", _extract_ipv4_address),
        Rule(r"(?:[0-9A-Fa-f]{0,4}:){2,8}(?:\d{1,3}(?:\.\d{1,3}){3}|[0-9A-Fa-f]{1,4})?", _extract_ipv6_address),
    ],
}
