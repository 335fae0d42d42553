"""Rules for values that are secret because of the name assigned to them, in configuration, code, flags or prose."""

from collections.abc import Iterator

from agentobs.redaction.lines import get_line_head
from agentobs.redaction.names import MAX_NAME_LENGTH, STRONG_STEMS, WEAK_STEMS, Hint, classify_name
from agentobs.redaction.rule import NEWLINE, QUOTE, Match, Rule, Span, compile_re
from agentobs.redaction.values import (
    SAMPLE_BYTES,
    Value,
    is_opaque,
    is_path_or_url,
    is_placeholder,
    is_random,
    parse_value,
    read_match,
)

_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
_NAME_SUFFIX = r"(?:[_A-Z0-9-][\w-]*)?"
STRONG_NAME = rf"(?i:{STRONG_STEMS}){_NAME_SUFFIX}"
ANY_NAME = rf"(?i:{STRONG_STEMS}|{WEAK_STEMS}){_NAME_SUFFIX}"
_WEAK_NAME = rf"(?i:{WEAK_STEMS}){_NAME_SUFFIX}"
_ASSIGNMENT_OPERATOR = rf"(?:{QUOTE}\]?|\]|\*\*)?[ \t]*(?::{{1,3}}=|=>|(?:[?.+]|\|\||\?\?)=|<-|[:=])(?:\*\* )?[ \t]*"
_OPAQUE_VALUE = rf"\[?b?{QUOTE}?[\w+/=.~%:-]{{16}}"
# Source code has spaces around its operators, and so an unquoted value there must also look unlike an identifier.
_OPAQUE_ASSIGNMENT = (
    rf"(?:{QUOTE}\]?|\]|\*\*)?(?:(?::(?:\*\*)?[ \t]*|=){_OPAQUE_VALUE}|[ \t]*(?::?=|=>|\?=|:)[ \t]*"
    rf"(?:\[?b?{QUOTE}[\w+/=.~%:-]{{16}}|[\w+/-]*(?:\d[\w+/=-]{{4}}|[a-z][A-Z][a-z]?[A-Z])))"
)

# Text between the operator and a literal: a type annotation, a wrapper such as `SecretStr(`, a list or a newline.
_LITERAL_PREFIX = (
    r"""(?:[A-Za-z&][\w\[\]|&'. ]{1,30} = |(?:new )?(?:Secret\w{0,9}(?:::new)?|String::from|Some|\[\]byte)\("""
    rf"""|\[\s{{0,20}}|<!\[CDATA\[|(?:ConvertTo-SecureString )(?:-String )?)(?=b?{QUOTE})|\$\{{\w{{1,60}}:-?(?=\w)"""
)
# Text between two parts of one string: a concatenation operator, or a line break after which a string is alone.
_CONCATENATION = r"""["'](?: ?[+.] ?(?:\r?\n[ \t]*)?|[ \\]*\r?\n[ \t]*(?:\+ )?)(?=["'][\w+/=.~-]{8,}+["'](?! ?[:=]))"""
_SETTING_VALUE = r"""(?:[^\s"'\\&]|&(?![\s&]))*+"""
_SIZED_TYPE_NAME = (
    r"(?:Ui?nt|UInt|Int|Float|Bytes|Base|Utf|Sha|SHA|Aes|AES|Ed|[A-Z])(?:8|16|32|64|128|256|384|512|25519)"
)
# A password may start like a type name, so the text after the name must be syntax too.
_TYPE_ANNOTATION = (
    rf"[&*\[]*(?:[uif](?:8|16|32|64|128)(?![^\s,;)\]>])|(?:{_SIZED_TYPE_NAME}|[A-Z][a-z]{{2,}}+|[A-Z]{{1,5}}(?![a-z]))"
    r"{1,8}+(?:[),;](?!\w)|<(?!\d)|\[(?!\d++[^\]])| [=|{]|(?:(?<=Array)|(?<=Buffer)|(?<=Key))(?![^\s\\\"'`>\]}])))"
)
# The rest of a line that continues a password, because it has no syntax and does not start with a common program.
_VALUE_REMAINDER = (
    r"(?! (?:make|npm|npx|node|yarn|pnpm|bun|python\d?|pytest|uv|go|cargo|java|mvn|gradle|bundle|rails|php|docker|psql"
    r"|pg_\w+|mysql\w*|redis-cli|sshpass|bash|sh|sudo|exec|env|git|curl|terraform|restic|borg|run)\b)"
    r"(?: [^\s=/|\\\"'`#<>(){},;$-][^\s=/|\\\"'`<>(){},;]{0,40}+){1,11}(?=\r?\n|\\+n|\Z)"
)
# Words that describe a password, as in "the password is too short".
_PREDICATE = (
    r"\w+(?:ed|ing|ly|ble|ive|al|ent|ant|ous|ary|ory|ful|less|ic|ect|en|own|id|ate|ure)\Z|.{0,5}\Z|(?:strong|secret"
    r"|simple|enough|unique|expired|longer|shorter|string|random|another|something|anything|nothing|always|stale)\Z"
)
_EXPRESSION = (
    r"[&*!@(\[{-]{0,2}[A-Za-z_$][A-Za-z_$]*\d{0,3}(?:(?:\??\.|->|::)[A-Za-z_$][\w$]*)*"
    r"(?:[(\[<](?:[\w.,=*/:\[\]()<>{}$-]*|[\"'].*)|[?!:]?)\Z"
)
# A quote that closes the string holding the name, as in input("Password: ").
_STRING_TERMINATOR = r"\s|\\+n|[),;:\]}+%]+(?:\s|\\|\Z)|\)[.,;)]|\.\w+\(|[+.,]\s?[\w$.()\[\]]+\s?[+.,)]\s?\Z"
_IDENTIFIER = r"(?:[A-Z]?[a-z]{2,}+(?:32|64|256|\d)?|[A-Z]{2,}?(?=[A-Z][a-z]{2}|_|\Z)|_|\A[a-z]\d?)++\Z"
_NUMBERED_IDENTIFIER = r"(?:[a-z]{1,3}|password|pass|secret|u?int|sha|base)\d\Z"
_SECRET_KEYWORD = r"(?i)\b(?:pass(?:words?|wort|phrase|e)|secrets?|tokens?|keys?|credentials)\b"
_PROSE_WORD = (
    r"(?i)\b(?:the|an?|of|to|for|is|are|was|be|not|no|or|and|if|in|with|this|that|must|from|when|used?|invalid"
    r"|required|missing|wrong|incorrect|enter|please|failed|error|optional|only|too|your|str|string)\b"
)
# Long random values that contain words, a date or a digest, such as cache keys and object keys.
_STRUCTURED_ID = (
    r"(?:sha\d+|md5)[:-]|(?:.*[/:])?[a-z]{3,}[/:]|[a-z]{3,}-[A-Za-z][a-z]{2,}-|\d{4}-\d\d-|.*\.[a-z]{2,4}\Z"
)
# The name of a field or variable, as in PASSWORD = "password" or api_key = "OPENAI_API_KEY".
_SECRET_FIELD_NAME = (
    r"(?:[A-Z]+_)+(?:PASSWORD|PASS|SECRET|TOKEN|KEY)\Z"
    r"|(?i:(?:(?:x|api|access|client|auth|user|new|old|current|confirm|private|refresh)[_.-]?)*"
    r"(?:password|passwd|secret|token|key)):?\Z"
)
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\Z"
# Colors, versions and patterns, which are typical values of a "token" in a lexer or a protocol.
_NON_SECRET_TOKEN = r"#[0-9A-Fa-f]{6}\Z|[~^<>=v]{0,2}\d+\.\d+\.\d|id=|.*[(\[{<]|[a-z]+-[a-z]+\d{0,2}\Z"
_CODE_WORDS = (
    r"(?i)(?:str|bytes|int|bool|boolean|any|text|char|varchar|object|number|unknown|value|val|data|input|self|this|new"
    r"|await|lambda|function|return|pass|pwd?|passwd|password|secret|token|key|args?|other|default|type|form|user"
    r"|ok|passed|failed|expired|invalid|missing|changed|updated|set|denied|fail|prompt|ask|result"
    r"|auth|hashed|encrypted|encoded|decoded|plain|plaintext|entered|stored|current|candidate)\Z"
)


def read_name_before(data: bytes, end_offset: int) -> bytes:
    preceding_text = data[max(0, end_offset - MAX_NAME_LENGTH) : end_offset]
    remainder = preceding_text.rstrip(_NAME_BYTES)
    name = preceding_text[len(remainder) :]
    if remainder.endswith(b"\\") and name.startswith((b"n", b"t", b"r")):
        return name[1:]
    if name.lower() == b"key" and remainder.endswith(b" "):  # "API key: ..."
        return preceding_text[len(remainder[:-1].rstrip(_NAME_BYTES)) :]
    return name


def read_matched_name(data: bytes, match: Match) -> tuple[bytes, int]:
    """Return the full name in `data` that contains the start of `match`, and the name's end offset."""
    end_offset = match.start() + len(
        read_match(r"(?:ENV |ARG |[A-Za-z]+[ .](?=(?i:key)))?[\w-]*", data, match.start(), match.end())
    )
    return read_name_before(data, end_offset), end_offset


def get_name_hint(name: bytes) -> Hint:
    return classify_name(name.decode("latin-1"))


def _has_digit_or_symbol(text: bytes) -> bool:
    return bool(compile_re(r"[\d!@#$%^&*+~?=\x80-\xff]").search(text))


def is_secret_literal(hint: Hint, text: bytes) -> bool:
    """Return whether `text`, which is known to be data rather than code, is a secret under a name with `hint`."""
    if not hint or len(text) < 3 or is_placeholder(text) or is_path_or_url(text):
        return False
    if hint is Hint.WEAK:
        return is_opaque(text) and not compile_re(_STRUCTURED_ID).match(text)
    if b" " in text:
        is_prose = compile_re(_PROSE_WORD).search(text) or compile_re(_SECRET_KEYWORD).search(text) or b"{" in text
        return hint >= Hint.SECRET and not is_prose
    if hint is Hint.TOKEN:
        if compile_re(_NON_SECRET_TOKEN).match(text):
            return False
        has_mixed_characters = (
            len(text) >= 6 and _has_digit_or_symbol(text) and compile_re(r"[A-Za-z0-9]{3}").search(text)
        )
        return bool(has_mixed_characters and (len(text) > 11 or not text.isdigit())) or is_opaque(text, 12)
    return not compile_re(_SECRET_FIELD_NAME).match(text)


def is_session_id(name: bytes, text: bytes) -> bool:
    """Return whether `text` is the id of an agent's session under `name`. The cookie rule covers login sessions."""
    return name.lower().endswith((b"session", b"sid")) and bool(compile_re(rf"{_UUID}|ses(?:s|sion)?_").match(text))


def _is_call_or_attribute(text: bytes) -> bool:
    match = compile_re(r"[&*!$]?([A-Za-z_]\w*+(?:(?:[?!]?\.|->|::)[A-Za-z_]\w*+)*+)(!?[(\[<]|[?!]?\Z)").match(text)
    if not match:
        return False
    names = compile_re(r"\w+").findall(match[1])
    is_call = match[2].endswith((b"(", b"[", b"<"))
    if is_call and compile_re(r"[a-z]{4}|[a-z][_.][a-z]|\A[a-z]+\Z").search(match[1]):
        return True
    return len(names) > 1 and all(map(compile_re(_IDENTIFIER).match, names))


def _is_secret_value(hint: Hint, value: Value, data: bytes, name: bytes, operator: bytes) -> bool:
    text = value.text
    if value.quote:
        return not compile_re(_STRING_TERMINATOR).match(text) and is_secret_literal(hint, text)
    end_offset = value.start_offset + len(text)
    following_text = data[end_offset : end_offset + 2]
    if operator == b"=" and (name.isupper() or name.startswith(b"-")) and not following_text.startswith((b",", b")")):
        if hint is Hint.TOKEN and len(text) >= 8 and not name.endswith(b"AUTH") and not text.isdigit():
            hint = Hint.SECRET
        call_match = compile_re(r"[\w.]+[(\[](?:\)|[a-z_.]*\)?\Z|[\"'])").match(text)
        is_default_password = hint is Hint.PASSWORD and text in (b"password", b"secret")
        return is_default_password or (not call_match and is_secret_literal(hint, text))
    if text.startswith((b"=", b":")) or not is_secret_literal(hint, text):
        return False
    if text.isdigit():
        return len(text) >= (4 if hint is Hint.PASSWORD else 20 if hint > Hint.WEAK else SAMPLE_BYTES)
    if b":" in operator and compile_re(_TYPE_ANNOTATION).match(data, value.start_offset):
        return False
    if compile_re(r"[(\[{][\w.,()\[\]{}*]*(?:\Z|[\"'])|/\^|[\w.]+[(\[][\w.(\[]*[\"']").match(text):
        return False
    if _is_call_or_attribute(text):
        return False
    if not compile_re(_EXPRESSION).match(text):
        has_secret_name = name.isupper() and hint >= Hint.SECRET  # JWT_SECRET: some-plain-words
        return hint is Hint.PASSWORD or has_secret_name or _has_digit_or_symbol(text) or is_random(text)
    if is_random(text) and len(text) >= 10:
        return True
    if compile_re(r"[A-Za-z]+\d+!?\Z|[A-Za-z]+!\Z").match(text):
        return hint >= Hint.SECRET and not compile_re(_NUMBERED_IDENTIFIER).match(text)
    # A plain word is a password only where it cannot be a variable, a type or the start of a sentence.
    if hint < Hint.SECRET or not compile_re(r"[a-z]{4,}\Z").match(text) or compile_re(_CODE_WORDS).match(text):
        return False
    if operator == b"=":
        return not following_text.startswith((b",", b")"))
    return not name.startswith((b"self.", b"this.")) and bool(
        compile_re(r"[\r\n]|\\[nr]| +#|\Z").match(data, end_offset)
    )


def _is_other_colon(line_head: bytes, name: bytes, operator: bytes, value: Value) -> bool:
    """Return whether the colon in `operator` belongs to prose, a conditional expression or a resource name."""
    if operator == b":" and compile_re(r"\b[au]rn:[\w:/.*${}-]*\Z").search(line_head):
        return True
    if value.quote and compile_re(r"""\? ?\\*["'][\w ]*\Z""").search(line_head):
        return not is_password_like(value.text)
    if compile_re(r"(?i)\b(?:user(?:name)?|login) ?[:=]").search(line_head):
        return False
    is_in_sentence = bool(compile_re(r"\w[ /]\Z|(?:#|//|\*) \Z").search(line_head[-3:]))
    if name.lower() == b"auth" and (is_in_sentence or not line_head) and not value.quote:
        return not is_opaque(value.text, 12) and b":" not in value.text
    return name.lower() == b"pass" and is_in_sentence and not is_password_like(value.text)


def _is_setting(line_head: bytes) -> bool:
    """Return whether a name after `line_head` starts its line, apart from a line number or a diff mark."""
    return bool(compile_re(r"[\s\d+>-]*+(?:\xe2\x86\x92\s*)?(?:export )?\Z").match(line_head))


def _extend_span(data: bytes, value: Value, line_head: bytes, hint: Hint) -> Iterator[Span]:
    """Yield the span of `value`, with any concatenated strings or, if it is a setting, the rest of its line."""
    start_offset, end_offset = value.get_span(data)
    if not value.quote and hint is Hint.PASSWORD and _is_setting(line_head):
        remainder = read_match(_VALUE_REMAINDER, data, end_offset, len(data))
        end_offset += 0 if compile_re(_PROSE_WORD).search(remainder) else len(remainder)
    yield start_offset, end_offset
    while value.quote and (separator := read_match(_CONCATENATION, data, end_offset, len(data))):
        start_offset, end_offset = parse_value(data, end_offset + len(separator)).get_span(data)
        if not is_random(data[start_offset:end_offset]):
            break
        yield start_offset, end_offset


def _extract_assigned_value(data: bytes, match: Match) -> Iterator[Span]:
    name, end_offset = read_matched_name(data, match)
    hint = get_name_hint(name)
    if not hint:
        return
    operator = read_match(_ASSIGNMENT_OPERATOR, data, end_offset, len(data))
    start_offset = end_offset + len(operator)
    if (name in (b"PASS", b"Pass") and b":" in operator) or (name == b"pass" and operator.startswith(b" :")):
        return  # a test result, or the verb "pass"
    if operator == b":" and data.endswith(b"/", 0, end_offset - len(name)):  # a file name in grep output
        return
    if data.endswith(b"${", 0, end_offset - len(name)):  # ${NAME:-default}
        if not data.startswith((b":-", b":="), end_offset):
            return
        start_offset = end_offset + 2
    value = parse_value(data, start_offset + len(read_match(_LITERAL_PREFIX, data, start_offset, start_offset + 80)))
    if operator == b"=" and value.text.lower() in (b"bearer", b"basic", b"token"):
        return
    if name.lower() == b"key" and operator != b"=" and compile_re(_UUID).match(value.text):
        return
    if is_session_id(name, value.text):
        return
    has_ampersand = not value.quote and data.startswith(b"&", value.start_offset + len(value.text))
    if has_ampersand and hint >= Hint.SECRET and _is_setting(get_line_head(data, end_offset - len(name), 160)):
        text = read_match(_SETTING_VALUE, data, value.start_offset, value.start_offset + SAMPLE_BYTES)
        value = value._replace(text=text, pattern=_SETTING_VALUE)
    if _is_secret_value(hint, value, data, name, operator):
        line_head = get_line_head(data, end_offset - len(name), 160)
        if not (operator.rstrip().endswith(b":") and _is_other_colon(line_head, name, operator, value)):
            yield from _extend_span(data, value, line_head, hint)
    elif hint is Hint.PASSWORD and b":" in operator and name.lower() != b"pass":
        phrase = read_match(r"[a-z]{3,12}(?: [a-z]{3,12}){3,23}(?=\r?\n|\Z)", data, start_offset, len(data))
        if phrase and is_secret_literal(hint, phrase):
            yield start_offset, start_offset + len(phrase)


def _extract_stated_password(data: bytes, match: Match) -> Iterator[Span]:
    """Yield the span of the plain word that ends a sentence such as "my password is swordfish"."""
    is_sentence_end = compile_re(r"[.,!]?(?:[\r\n\"]|\\n|\Z)|[.,] ").match(data, match.end())
    if is_sentence_end and not compile_re(_PREDICATE).match(match[1]) and not is_placeholder(match[1]):
        yield match.span(1)


def _extract_sibling_value(data: bytes, match: Match) -> Iterator[Span]:
    """Yield the span of a secret that markup pairs with the name in `match`, such as the `value` beside a `name`."""
    value = parse_value(data, match.end())
    if is_secret_literal(get_name_hint(read_matched_name(data, match)[0]), value.text):
        yield value.get_span(data)


def _extract_element_text(data: bytes, match: Match) -> Iterator[Span]:
    if compile_re(NEWLINE).match(match[1]):  # `blocks` finds the line that has the value
        return
    if is_secret_literal(get_name_hint(read_matched_name(data, match)[0]), match[1][:200]):
        yield match.span(1)


def _extract_call_argument(data: bytes, match: Match) -> Iterator[Span]:
    """Yield the span of the secret in `setPassword("x")` or `define("DB_PASSWORD", "x")`, skipping lists of names."""
    value = parse_value(data, match.start(1))
    hint = get_name_hint(read_matched_name(data, match)[0])
    text = value.text
    is_unlike_name = is_opaque(text, 12) or (hint >= Hint.SECRET and is_password_like(text))
    if is_unlike_name and is_secret_literal(hint, text):
        yield value.get_span(data)


def is_password_like(text: bytes) -> bool:
    return is_opaque(text, 10) or (
        len(text) >= 6
        and _has_digit_or_symbol(text)
        and bool(compile_re(r"(?=.*[A-Za-z])[^\s(\[{=]+\Z").match(text))
        and not compile_re(r"[a-z_-]{1,8}[_-]\d+\Z|(?i:sha|base|md|utf|argon|pbkdf|oauth|[hre]s)\d|[*%&]").match(text)
        and (len(text) > 8 or not text.isupper())
    )


def _extract_space_separated_value(data: bytes, match: Match) -> Iterator[Span]:
    """Yield the span of a secret that follows the name in `match` after a space, in a flag, directive or sentence."""
    name, end_offset = read_matched_name(data, match)
    hint = get_name_hint(name)
    if not hint or name.startswith(b"--no-"):
        return
    value = parse_value(
        data, end_offset + len(read_match(rf"[ \t]++(?:{_LINKING_PHRASE})?", data, end_offset, len(data)))
    )
    preceding_text = data[max(0, end_offset - len(name) - 12) : end_offset - len(name)]
    declaration_match = compile_re(r"(?:\b(?:ENV|ARG|setenv|setx|config set)|#define|set -[a-zA-Z]+) +\Z").search(
        preceding_text
    )
    if is_session_id(name, value.text):
        return
    if name.startswith(b"-") or declaration_match or name in (b"requirepass", b"masterauth", b"rootpw", b"bindpw"):
        if not value.quote and compile_re(rf"[-<>|]|[A-Z_]+\Z|{_PROSE_WORD[4:]}\Z|(?:flag|option|argument)").match(
            value.text
        ):
            return
        is_token = hint is Hint.TOKEN and b"token" in name
        is_secret = is_secret_literal(Hint.SECRET if is_token else hint, value.text)
    elif hint is Hint.PASSWORD:
        is_secret = name.lower() != b"pass" and is_password_like(value.text) and is_secret_literal(hint, value.text)
    else:
        is_secret = is_opaque(value.text) and is_secret_literal(hint, value.text) and (hint > Hint.WEAK or b"_" in name)
    if is_secret and not (value.quote and compile_re(_STRING_TERMINATOR).match(value.text)):
        yield value.get_span(data)


_LINKING_PHRASE = r"(?:is:?|to|was|\||string =|for (?:user )?[^\s:]+(?::| is)) +"
_WORD_WITH_DIGIT = r"""(?:[^\s"'`(]+[0-9!@#$%^&*]|[0-9!@#$%^&*][^\s"'`(]{2})"""
_SIBLING_VALUE = (
    rf"{QUOTE}?,?(?:[ \t]|{NEWLINE})+{QUOTE}?(?i:(?:parameter)?value|content){QUOTE}?[ \t]*[:=][ \t]*"
    rf"|{QUOTE},{QUOTE}(?i:value){QUOTE}:[ \t]*|</(?:key|name)>(?:\s|\\+[nrt])*<(?:string|value)>"
    rf"|{QUOTE} \{{[^{{}}]*?default += +"
)

SIBLING_RULE = Rule(rf"{ANY_NAME}(?:{_SIBLING_VALUE})", _extract_sibling_value)
RULES = [
    Rule(rf"{STRONG_NAME}{_ASSIGNMENT_OPERATOR}", _extract_assigned_value),
    Rule(rf"{_WEAK_NAME}{_OPAQUE_ASSIGNMENT}", _extract_assigned_value),
    SIBLING_RULE,
    Rule(r"(?i:my|our|the) (?:\w+ )?pass(?:word|phrase) is ([a-z_]+)", _extract_stated_password),
    Rule(rf"{ANY_NAME}(?:{QUOTE}| [\w:]+=\S+)?>(?:<!\[CDATA\[)?([^<>\r\n]+?)(?:\]\]>)?</", _extract_element_text),
    Rule(
        rf"{STRONG_NAME}(?:{QUOTE}(?:\)? (?:or|\|\||\?\?)|,)|\(|\.(?i:equals)\(| (?:\|\||\?\?)"
        rf"|(?:{QUOTE}[\])]*)? ?(?:[=!]==?|-eq)) ?(b?{QUOTE})",
        _extract_call_argument,
    ),
    Rule(rf"-(?i:{WEAK_STEMS}){QUOTE}, ?(b?{QUOTE})[\w+/=-]{{16}}", _extract_call_argument),  # header pairs
    Rule(rf"{STRONG_NAME}[ \t]+(?:{_LINKING_PHRASE})?(?:{QUOTE}|{_WORD_WITH_DIGIT})", _extract_space_separated_value),
    Rule(
        rf"(?:-[\w-]*|(?:ENV|ARG) \w*){ANY_NAME}[ \t]+[^\s-]|(?:requirepass|masterauth|rootpw|bindpw) ",
        _extract_space_separated_value,
    ),
]
