"""The rule for payment card numbers."""

from collections.abc import Iterator

from agentobs.redaction.rule import Match, Rule, Span, compile_re

MIN_CARD_NUMBER = 2 * 10**12
"""The smallest integer that is checked for being a card number. Timestamps in milliseconds are smaller."""

# The ranges and lengths in use by Visa, Mastercard, Mir, Discover, UnionPay, JCB, American Express and Diners Club.
_ISSUED_NUMBER = (
    r"(?:(?:4\d{3}|5[1-5]\d\d|2(?:20[0-4]|22[1-9]|2[3-9]\d|[3-6]\d\d|7[01]\d|720)|6011|64[4-9]\d|6[25]\d\d"
    r"|35(?:2[89]|[3-8]\d))\d{12}|3[47]\d{13}|3(?:0[0-5]|[689]\d)\d{11})\Z"
)
_CARD_WORD = (
    r"(?i)card(?!inal)|visa|amex|maestro|diners|jcb|credit|debit|tarjeta|carte|karte|(?<![a-z])(?:cc|ccn|pan)(?![a-z])"
)
# The name directly before a number that measures or identifies something else.
_OTHER_QUANTITY = (
    r"(?:(?i:(?<![a-z])(?:ids?|uid|ts|at|ns|us|seq|ino|sum|rev|run|job|build|imei|sku))|Ids?|IDs?|At|Ns"
    r"|(?i:time|stamp|hash|seed|nonce|size|bytes|offset|count|inode|serial|trace|span|cursor|version|order|tracking"
    r"|invoice|checksum|integer|max|min|nanos?))(?i:[ _-]?(?:number|no))?[\W_]{0,6}\Z"
)
_CONTEXT_BYTES = 48


def has_luhn_checksum(digits: bytes) -> bool:
    """Return whether the last of the ASCII `digits` is their Luhn check digit."""
    doubled_digits = digits[-2::-2].translate(bytes.maketrans(b"0123456789", b"0246813579"))
    return (sum(digits[::-2]) + sum(doubled_digits) - ord("0") * len(digits)) % 10 == 0


def _extract_card_number(data: bytes, match: Match) -> Iterator[Span]:
    """Yield the span of the number in `match` if it has a valid checksum and is written or labeled as a card."""
    start_offset, end_offset = match.span(1)
    if len(match[1]) == 23 and not has_luhn_checksum(match[1].translate(None, b" -")):
        end_offset -= 4  # the last group is a security code
    digits = data[start_offset:end_offset].translate(None, b" -")
    if not has_luhn_checksum(digits) or len(set(digits)) == 1:
        return
    preceding_text = data[max(0, start_offset - _CONTEXT_BYTES) : start_offset]
    is_grouped = len(digits) < end_offset - start_offset
    if (
        compile_re(r"\w|[.-]\w|@").match(data, end_offset)
        or compile_re(r"(?:\w[./-]|[_+~@]|\W-|\d\d:)\Z").search(preceding_text[-3:])
        or (is_grouped and compile_re(r"(?<!\S)\d{4} \Z").search(preceding_text))
        or (not is_grouped and compile_re(_OTHER_QUANTITY).search(preceding_text))
    ):
        return
    if compile_re(_CARD_WORD).search(preceding_text + b" " + data[end_offset : end_offset + 16]) or (
        compile_re(_ISSUED_NUMBER).match(digits[:16] if is_grouped else digits)
        and not (is_grouped and compile_re(r" \d{4} \d{4}").match(data, end_offset))
    ):
        yield start_offset, end_offset


# A number that starts with 1 is nearly always a Unix timestamp.
RULE = Rule(
    r"(?:^|[^\w./]|\\[nrt])([2-6]\d{3}(?:\d{8,15}|(?:[ -]\d{4}){3}(?:[ -]\d{3}\b)?|[ -]\d{6}[ -]\d{4,5}))",
    _extract_card_number,
)
