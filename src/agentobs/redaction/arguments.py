"""Rules for a random-looking value that has no name, but is an argument of something that takes credentials."""

from collections.abc import Iterator

from agentobs.redaction.rule import NEWLINE, QUOTE, Match, Rule, Span, compile_re
from agentobs.redaction.values import SAMPLE_BYTES, is_path_or_url, is_placeholder, is_random, parse_value, read_match

_MAX_ARGUMENT_BYTES = 300
# Commands, configuration directives and statements that take a credential as a positional argument.
_CREDENTIAL_COMMAND = (
    r"(?:cargo|vault|bao|npm) login|LOGIN|operator unseal|wpa_passphrase|mc alias set|ACL SETUSER|net use|lftp"
    r"|(?:un)?lock-keychain|create-keychain|nuget (?:push|setapikey)|secrets? (?:set|put|add)|put-parameter"
    r"|(?:poetry|composer|bundle) config|cloudflared service install|snmp(?:walk|get|set|bulkwalk)|snmp-server"
    r"|(?:radius|tacacs)-server|isakmp key|pre-shared-key|key-string|(?:secret|password) [05789]|PRAGMA (?:re)?key"
    r"|(?:smb|vnc|k|sasl|mosquitto_)passwd2?|kinit|rclone (?:config|obscure)|Key Content"
)
_CREDENTIAL_FUNCTION = (
    r"[_.][Cc]onnect|PDO|Credentials?|Authenticator|Client|algoliasearch"
    r"|Sequelize|WiFi\.begin|jwt\.(?:sign|verify|encode|decode)"
)
_NON_SECRET_WORD = (
    r"-|[\w.+-]+@[\w.-]+\Z|[\d.:]+(?:/\w+)?\Z|[\w-]+(?:\.[\w-]+){2,}\Z"
    r"|[0-9a-f]{8}-[0-9a-f]{4}-|.*[$(){}<\\]"
)
_WORD = r"""[^\s"'`,;:=>\\]++=*+(?![^\s"'`,;:>\\])"""


def _is_generated_secret(text: bytes) -> bool:
    """Return whether `text` is random, or has a symbol that a name, version or address would not."""
    if len(text) < 8 or compile_re(_NON_SECRET_WORD).match(text) or is_placeholder(text) or is_path_or_url(text):
        return False
    if compile_re(r"(?=.*[A-Za-z]{2}).+[!#%^&*@?]").match(text):
        return True
    return len(text) >= 12 and is_random(text) and not compile_re(r"[a-z]{3,}[-_/.]").match(text)


def _extract_arguments(data: bytes, match: Match) -> Iterator[Span]:
    """Yield the span of each generated secret between `match` and the end of its command."""
    end_match = compile_re(r"\n|\\n| [|&]|; ").search(data, match.end(), match.end() + _MAX_ARGUMENT_BYTES)
    end_offset = end_match.start() if end_match else min(match.end() + _MAX_ARGUMENT_BYTES, len(data))
    for word_match in compile_re(rf"(?<![^\s\"'`,:=>]){_WORD}").finditer(data, match.end(), end_offset):
        if _is_generated_secret(word_match[0]):  # the word may continue past `end_offset`
            remainder = read_match(r"""[^\s"'`,;\\]*+""", data, word_match.end(), len(data))
            yield word_match.start(), word_match.end() + len(remainder)
    yield end_offset, end_offset


def _extract_next_secret(data: bytes, match: Match) -> Iterator[Span]:
    value = parse_value(data, match.start(1))
    if _is_generated_secret(value.text[:SAMPLE_BYTES]) and b"=" not in value.text.rstrip(b"="):
        yield value.get_span(data)


RULES = [
    Rule(rf"\b(?:{_CREDENTIAL_COMMAND}) ", _extract_arguments),
    # The short password option of any program, after a user name or a `login` subcommand.
    Rule(r"(?: -[uU]| --user(?:name)?|\blogin) (?:[^\n|;&]* )?-p (\S)", _extract_next_secret),
    Rule(r"(?: /(?:p|pw|pass|password)[: ]| --?(?:otp|encrypt)[= ])(\S)", _extract_next_secret),
    Rule(rf"(?:{_CREDENTIAL_FUNCTION})\([^,()\n]+, ?({QUOTE})", _extract_next_secret),
    Rule(rf"(?:{_CREDENTIAL_FUNCTION})\([^,()\n]+,[^,()\n]+, ?({QUOTE})", _extract_next_secret),
    Rule(r" --user[ =][\w.@-]+:(\S)", _extract_next_secret),
    Rule(rf"(?:Fernet|SecretKeySpec|createHmac\([^,()\n]+, ?)\(?(b?{QUOTE})", _extract_next_secret),
    Rule(rf"(?i:(?:primary|secondary)(?:master)?key){QUOTE}?: ?{QUOTE}?([\w+/]{{40,}}=)", _extract_next_secret),
    # A label with further words, such as "Password for the admin user:" or "Unseal Key 1:".
    Rule(
        rf"(?:[Pp]assword [a-z][^\n:=]*|Key \d+|\bOTP):(?: |{NEWLINE})+([^\s\"'\\]{{10}})",
        _extract_next_secret,
    ),
    Rule(r"\]:(?:25|465|587)[ \t]+[^\s:]+:(\S)", _extract_next_secret),  # Postfix's sasl_passwd
    Rule(r"(?:_OTLP\w*_HEADERS[=:] ?[\"']?[\w-]+=|(?:routing|integration)_key: )(\S)", _extract_next_secret),
    Rule(r"sonar\.login=(\S)", _extract_next_secret),
    Rule(r"(?:(?:infura\.io|alchemy\.com)/v\d|rtmps?://[\w.:-]+/\w+)/(\w)", _extract_next_secret),
]
