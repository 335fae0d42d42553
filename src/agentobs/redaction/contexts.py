"""Rules for values that are secret because of their position in a header, URL, command, SQL or password file."""

from collections.abc import Iterator

from agentobs.redaction.names import Hint, classify_name
from agentobs.redaction.rule import NEWLINE, QUOTE, WORD_START, Match, Rule, Span, compile_re
from agentobs.redaction.values import is_opaque, is_placeholder, parse_value

# The other arguments of one command, which may include line continuations.
_OTHER_ARGUMENTS = r"(?:[ \t](?:[^\n|;&\\]|\\\r?\n|\\[^n\n])*?)?[ \t]"
_PASSWORD_COMMANDS = [
    rf"(?:mysql\w*|mariadb[\w-]*|7z[ar]?|unrar){_OTHER_ARGUMENTS}-p",
    r"sshpass(?: -v)? +-p *",
    rf"(?:(?:docker|podman|nerdctl|buildah|skopeo|oras|registry|oc|az|cf) login|mongo\w*|cqlsh)"
    rf"{_OTHER_ARGUMENTS}-p[ =]+",
    rf"(?:redis|valkey|keydb)-cli{_OTHER_ARGUMENTS}-a +",
    rf"(?:sqlcmd|bcp|zip|unzip|ipmitool|mosquitto_[ps]ub){_OTHER_ARGUMENTS}-P +",
    rf"(?:ldap(?:search|add|modify|delete|whoami)|add-(?:generic|internet)-password){_OTHER_ARGUMENTS}-w +",
    rf"ssh-keygen{_OTHER_ARGUMENTS}-[NP] +",
    rf"openssl{_OTHER_ARGUMENTS}(?:-k +|-pass(?:in|out|word)? +pass:)",
    r"htpasswd +-\w*b\w* +\S+ +\S+ +",
    r"ConvertTo-SecureString +(?:-(?:String|AsPlainText|Force) +)*",
    rf"(?:gh secret set|secret (?:set|create)|put-secret-value){_OTHER_ARGUMENTS}(?:-b|--body|--value)[ =]+",
    r"(?:vault login|add-authtoken) +",
    r"(?:net user|rabbitmqctl (?:add_user|change_password)) +[\w.@-]+ +",
    rf"(?:(?:redis|valkey)-cli{_OTHER_ARGUMENTS}|\d> )(?:AUTH|auth) +(?:default +)?",
]
_PASSWORD_READER = r"(?:sudo -S|chpasswd|\w+ (?:login|secrets? (?:create|put|set|versions add)) )"
_SQL_PASSWORD_CLAUSE = (
    r"(?i:identified (?:with \w+ )?by(?: password)? +|(?:with|encrypted|login|(?:user|role) \S+) password +|password\()"
)
_HEADER_SEPARATOR = rf"{QUOTE}?\]?[ \t]*(?:=>|[:=,])[ \t]*\[?(?:b?{QUOTE})?"
_URL_USER = r"""(?:\$\{[^\s{}]*\}|[^\s:/?#"'\\])*"""
_URL_PASSWORD = r"""[^\s/"\\<>]"""


def _extract_next_value(data: bytes, match: Match) -> Iterator[Span]:
    value = parse_value(data, match.end())
    if not is_placeholder(value.text) and (value.quote or not value.text.startswith((b"-", b"<", b">", b"/"))):
        yield value.get_span(data)


def _extract_quoted_value(data: bytes, match: Match) -> Iterator[Span]:
    value = parse_value(data, match.start(1))
    if not is_placeholder(value.text) and not compile_re(r"(?i)[\s)]|.*\bpassword\b").match(value.text):
        yield value.get_span(data)


def _extract_group(data: bytes, match: Match) -> Iterator[Span]:
    if not is_placeholder(match[1]):
        yield match.span(1)


def _extract_opaque_group(data: bytes, match: Match) -> Iterator[Span]:
    if is_opaque(match[1][:200]) and not is_placeholder(match[1]):
        yield match.span(1)


def _extract_credentials(data: bytes, match: Match) -> Iterator[Span]:
    value = parse_value(data, match.end())
    user, separator, password = value.text.partition(b":" if b":" in value.text else b"%")
    if password and not is_placeholder(password) and not password.startswith(b"//"):
        yield value.start_offset + len(user + separator), value.get_span(data)[1]
    elif separator and not password and is_opaque(user):
        yield value.start_offset, value.start_offset + len(user)


def _extract_url_password(data: bytes, match: Match) -> Iterator[Span]:
    # Skip `host:port` followed by a query with an email address, and the literal `user:password` of documentation.
    if not compile_re(r"(?i)\d+[?#,]|(?:password|pass)\Z").match(match[1]):
        yield from _extract_group(data, match)


def _extract_authorization(data: bytes, match: Match) -> Iterator[Span]:
    scheme, text = match[1], match[2]
    is_token_like = len(text) >= 6 and compile_re(r"[^=(]*\d[^=(]*=*\Z").match(text[:200])
    is_quoted_word = scheme and data[match.end() : match.end() + 1] in (b'"', b"'", b"\\") and b"_" not in text
    if data.startswith(b"(", match.end()):
        return
    if (is_token_like or is_opaque(text[:200], 8) or (is_quoted_word and len(text) >= 8)) and not is_placeholder(text):
        yield match.span(2)


def _extract_cookies(data: bytes, match: Match) -> Iterator[Span]:
    end_offset = match.start(1)
    while cookie_match := compile_re(r"""[; ]{0,4}([\w.$%\[\]-]{1,80})=(?:\\?"(?=\w))?([^\s;"'\\]*+)""").match(
        data, end_offset
    ):
        name, text, end_offset = cookie_match[1].decode(), cookie_match[2][:200], cookie_match.end()
        has_secret_name = len(text) >= 6 and (classify_name(name) > Hint.NONE or "sess" in name.lower())
        if (
            (has_secret_name or is_opaque(text))
            and not is_placeholder(text)
            and name.lower() not in ("path", "domain", "expires")
        ):
            yield cookie_match.span(2)
    yield end_offset, end_offset


def _extract_pgpass_password(data: bytes, match: Match) -> Iterator[Span]:
    if not compile_re(r"(?i).?[0-9a-f:/]+\Z").match(match[0]):  # an IPv6 address
        yield from _extract_group(data, match)


NETRC_RULE = Rule(
    rf"(?:machine \S+|default)(?:\s|\\+[nrt])+login \S+(?:[ \t]|{NEWLINE})+password[ \t]+", _extract_next_value
)
RULES = [
    *(Rule(WORD_START + command, _extract_next_value) for command in _PASSWORD_COMMANDS),
    Rule(rf"{_SQL_PASSWORD_CLAUSE}(\\*['\"])", _extract_quoted_value),
    Rule(
        rf"(?:curl|smbclient){_OTHER_ARGUMENTS}(?:-[a-zA-Z]*[uU] *|--(?:proxy-)?user[ =]+)",
        _extract_credentials,
    ),
    Rule(rf"\bhttps?{_OTHER_ARGUMENTS}(?:-a|--auth)[ =]+", _extract_credentials),
    Rule(
        rf"(?:auth ?= ?|BasicAuth|[Cc]redentials?|\.login)\( ?{QUOTE}[^\s\"']+{QUOTE}, ?({QUOTE})",
        _extract_quoted_value,
    ),
    Rule(
        rf"""(?:echo|printf) (?:-n )?{QUOTE}?([^\s"'|\\]+){QUOTE}? ?\| ?{_PASSWORD_READER}""",
        _extract_group,
    ),
    Rule(rf":\\*/\\*/{_URL_USER}:({_URL_PASSWORD}+)@[\w\[$]", _extract_url_password),
    Rule(rf"://{_URL_USER}:([A-Za-z+][\w+=]*/[\w+/=]+)@\w", _extract_opaque_group),  # unescaped base64
    Rule(r"://([\w-]{16,})(?::|:x-oauth-basic)?@", _extract_opaque_group),
    Rule(rf"\w:({_URL_PASSWORD}+)@(?:tcp|unix)\(", _extract_group),  # Go's MySQL driver
    Rule(r"(?:jdbc:oracle:\w+:|sqlplus +)\w+/([^\s@]+)@", _extract_group),
    Rule(rf"getConnection\([^,\n]+, ?[^,\n]+, ?({QUOTE})", _extract_quoted_value),
    Rule(r"[?&]code=([\w%./=-]+)", _extract_opaque_group),
    Rule(rf"(?i:authorization){_HEADER_SEPARATOR}([A-Za-z][\w-]* +)?([\w+/.~:|%!@*^-]+=*)", _extract_authorization),
    Rule(r"(?i:bearer)[ \t]+([\w+/.~|%-]{12,}=*)", _extract_opaque_group),
    Rule(r"Basic +([A-Za-z0-9+/]{14,}=*)", _extract_opaque_group),
    Rule(rf"(?:(?i:cookie){_HEADER_SEPARATOR}|(?:--cookie| -b) {QUOTE}?)([\w.$%-]+=)", _extract_cookies),
    NETRC_RULE,
    # .pgpass: host:port:database:user:password
    Rule(
        r"[\w*]:(?:[1-9]\d[0-9]\d\d?|\*):(?:[A-Za-z][\w-]*|\*):[A-Za-z*][\w.@-]*:((?:[^\s\"'\\]|\\:)+)",
        _extract_pgpass_password,
    ),
]
# In truncated text, a URL password or a JWT may be missing the `@` or the dot that identifies it.
TRUNCATED_TEXT_RULES = [
    Rule(rf"://{_URL_USER}:({_URL_PASSWORD}{{32,}})$", _extract_group),
    Rule(r"(eyJ[\w.-]{32,})$", _extract_group),
]
