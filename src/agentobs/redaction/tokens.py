"""Rules for secrets with a recognizable format: vendor tokens, webhook URLs and private keys."""

from collections.abc import Iterator

from agentobs.redaction.rule import NEWLINE, WORD_START, Match, Rule, Span, compile_re
from agentobs.redaction.values import SAMPLE_BYTES, count_irregular_case_changes, is_placeholder, is_random, read_match

# Tokens that consist of a prefix and a random body. Lengths are unbounded because vendors change them.
_TOKEN_PREFIXES = "|".join(
    [
        # Models and data
        r"sk[-_]|[gc]sk[-_]|xai-|pplx-|r8_|hf_|api_org_|nvapi-|fw_|tgp_v1_|tvly-|lsv2_|pcsk_|jina_|llx-|rpa_|e2b_",
        r"wandb_v1_|esecret_|ABSK|bedrock-api-key-|dapi|dose|mdb_sa_sk_|pscale_(?:tkn|pw|oauth)_|napi_|npg_|AVNS_|xau_",
        # Code hosts, registries and CI
        r"gh[pousr]_|github_pat_|gl(?:pat|rtr?|dt|ptt|ft|cbt|imt|agent|oas|soat|ffct|wt)-|GR1348941|npm_|pypi-",
        r"rubygems_|dckr_[po]at_|CLOJARS_|AKCp|cmVmdGtu|CCI(?:PAT|PRJ)_|bk[a-z]{1,3}_|sq[uap]_|sgp_|pul-|tfp_|ATBB",
        # Clouds
        r"AIza|GOCSPX-|do[opr]_v1_|sbp_|sb_secret_|nfp_|rnd_|HRKU-|fo1_|fm[12][ar]?_|vc[pikar]_|cf[ua]t_|LTAI|AKID",
        r"tskey-|AGE-SECRET-KEY-|ops_eyJ|AQVN|hcaik_|dnkey-|sha256~|signkey-|tr_(?:dev|prod)_",
        # Payments and shops
        r"rk_(?:live|test|prod)_|whsec_|shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-|EAA[A-Z]|FLWSECK[-_]|shippo_(?:live|test)_",
        r"EZ[AT]K|duffel_(?:live|test)_|pdl_(?:live|sdbx)_|polar_[a-z]{3}_|access_token\$production\$\w+\$",
        # Messaging, monitoring and work tools
        r"xox[a-z]-|xapp-|xwfp-|x(?:key|smtp)sib-|mlsn\.|lin_(?:api|oauth)_|ntn_|fig[dur]_|PMAK-|NR(?:AK|AA|II|IQ)-",
        r"gl(?:c|sa)_|eyJrIjoi|sntry[sua]_|ph[xs]_|dd[ap][ap]t_|pat-(?:na|eu)\d-|CFPAT-|rdme_|pnu_|waka_|ico-|fio-u-",
    ]
)
_DOTTED_PREFIXES = (
    r"SG\.|ya29\.|hv[sbr]\.|dp\.(?:pt|st|sa|ct|scim|audit)\.|sl\.(?:u\.)?|sk\.eyJ|dt0[cs]\d\d\.|xoxe\.|AQ\.Ab|1//0"
    r"|v[1-4]\.(?:local|public)\.|AT[AC]TT3|Atz[ar]\|"
)
_TOKEN_FORMATS = [
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    r"(?:SK|key-|fc-)[0-9a-f]{32}\b",  # Twilio, Mailgun, Firecrawl
    r"secret_[A-Za-z0-9]{40,}",  # Notion
    r"re_[A-Za-z0-9]{8}_[A-Za-z0-9]{20,}",  # Resend
    r"oy2[a-z0-9]{43}\b",  # NuGet
    r"cio[A-Za-z0-9]{32}\b",  # crates.io
    r"hv?s\.[A-Za-z0-9]{24}\b",  # Vault
    r"(?:IQoJb3JpZ2lu|FwoGZXIvYXdz|FQoGZXIvYXdz)[\w+/=]+",  # AWS session tokens
    r"LS0tLS1CRUdJTi(?:BSU0EgUFJJVkFURS|BQUklWQVRFIEtFWS|BFQyBQUklWQVRFIE|BPUEVOU1NIIFBSSV)[\w+/=]+",  # PEM in base64
    r"[xyz]prv[A-Za-z0-9]{20,}",  # BIP 32
    r"\$(?:2[abxy]\$\d\d|argon2(?:id|i|d)|apr1|[156y])\$[\w./+=,$]{20,}",  # password hashes
]
# Tokens identified by an infix, as (infix pattern, token pattern, lookbehind bytes). The prefilter finds the infix.
_INFIX_FORMATS = [
    (r"[0-9]Q~[\w.~-]{16}", r"[\w.~-]{3}\dQ~[\w.~-]{29,}[\w~-]", 3),  # Microsoft Entra
    (r":AA[\w-]{16}", r"\d{6,12}:AA[\w-]{30,}", 12),  # Telegram
    (r":APA91b", r"[\w-]{7,}:APA91b[\w-]{30,}", 24),  # Firebase messaging
    (r"\.atlasv1\.", r"\w{14}\.atlasv1\.[\w=-]{30,}", 14),  # Terraform
    (r"JQQJ9[9A-Z]", r"[\w+/]{20,}JQQJ9[\w+/=]{12,}", 76),  # Azure
    (r"(?:\+ASt|AzCa|\+ACR|ACDb|AzFu|\+ASb|\+AEh|AzSe)\w{5}", r"[\w+/-]{33,}[\w+/-]{10}=*", 76),  # Azure, older
    (r"[0-9a-f]{6}-us[0-9]", r"[0-9a-f]{32}-us\d\d?\b", 26),  # Mailchimp
]
_DISCORD_TOKEN = r"[MNO][DTjz][\w-]{21,26}\.[\w-]{6}\.[\w-]{25,}"
_AIRTABLE_TOKEN = r"pat[A-Za-z0-9]{14}\.[0-9a-f]{20,}"
_JWT = r"(?:eyJ|ewo[gJ])[\w-]{8,}=*\.(?:[\w-]{16,}|e[wy30][\w-]+|\.[\w-]+)(?:=*\.[\w-]+)*"
_WEBHOOK_URLS = (
    r"hooks\.slack\.com/(?:services|workflows|triggers)/(?:[A-Z0-9]+/)+|discord(?:app)?\.com/api/(?:v\d+/)?webhooks/\d+/"
    r"|\.office\.com/webhook(?:b2)?/[\w@-]+/IncomingWebhook/|hooks\.zapier\.com/hooks/catch/\d+/"
    r"|/open-apis/bot/v2/hook/|maker\.ifttt\.com/[\w/]+/key/"
)

_PEM_BOUNDARY = r"(?:-----|---- )(?:BEGIN|END) [A-Z0-9 ]*(?:PRIVATE KEY|SECRET KEY|OpenVPN Static key)[\w ]*-----?"
_BASE64_CHAR = r"(?:[A-Za-z0-9+/=]|\\+/|\\+u00(?:2[bB]|3[dD]))"
# Text between two lines of a key: newlines, quotes, comment and diff markers, and the prefixes of `cat -n` and grep.
_KEY_LINE_SEPARATOR = (
    r"""(?:[\s"',>#*|;.-]|\\+[nrt"'\r\n]|\+(?=[\s"'])|&#1[03];|<br ?/?>|\d{1,7}(?:[\t:]|\\+t|\xe2\x86\x92)"""
    r"""|(?<=\n)[\w./-]{1,99}[:-]\d{1,7}[:-]|(?<=\s)b(?=["']))"""
)
_KEY_HEADER = r"(?:Proc-Type|DEK-Info|Version|Comment|Hash|Charset): [^\r\n\\]{0,99}+"
_KEY_LINE = rf"(?:{_KEY_LINE_SEPARATOR}|{_KEY_HEADER}){{0,200}}+({_BASE64_CHAR}++)"
# A key line after any other prefix, such as a log record's. It must be long, or directly precede the footer.
_PREFIXED_KEY_LINE = (
    r"\r?\n[^\n]{1,160}?(?<![\w+/=])([A-Za-z0-9+/=]{40,}+|[A-Za-z0-9+/=]++(?=\r?\n[^\n]{0,160}?-----END))(?=[\r\n]|\Z)"
)


def _extract_prefixed_token(data: bytes, match: Match) -> Iterator[Span]:
    token_body = match[2]
    if (is_random(token_body) or count_irregular_case_changes(token_body[:SAMPLE_BYTES])) and not is_placeholder(
        token_body
    ):
        yield match.start(1), match.end(2)


def _extract_formatted_token(data: bytes, match: Match) -> Iterator[Span]:
    if len(set(match[1][4:])) > 4:
        yield match.span(1)


def _build_infix_rule(infix_pattern: str, token_pattern: str, lookbehind_bytes: int) -> Rule:
    def extract_token(data: bytes, match: Match) -> Iterator[Span]:
        token_match = compile_re(rf"(?<!\\){token_pattern}").search(
            data, max(0, match.start() - lookbehind_bytes), match.end() + 200
        )
        if token_match and token_match.start() <= match.start() and is_random(token_match[0]):
            start_offset, end_offset = token_match.span()
            yield start_offset, end_offset + len(read_match(r"[\w-]*+", data, end_offset, len(data)))

    return Rule(infix_pattern, extract_token)


def _extract_key_body(data: bytes, match: Match) -> Iterator[Span]:
    """Yield the spans of the base64 lines after the private key header `match`, even if the footer is missing."""
    end_offset = match.end()
    while line_match := compile_re(_PREFIXED_KEY_LINE).match(data, end_offset):
        yield line_match.span(1)
        end_offset = line_match.end()
    start_offset, short_line_count = None, 0
    while line_match := compile_re(_KEY_LINE).match(data, end_offset):
        if line_match[1] == b"END" or data.startswith((b"END ", b"Private-MAC"), line_match.start(1)):
            break
        if len(line_match[1]) < 16:
            # Only the last line of the body, and a PGP checksum, are short. A word with text after it is neither.
            is_line_end = compile_re(r"""[\r\n\\"'-]| -|\Z""").match(data, line_match.end())
            if not is_line_end or short_line_count == 2 or (start_offset is None and line_match.end() < len(data)):
                break
            short_line_count += 1
        elif short_line_count:
            break
        start_offset, end_offset = line_match.start(1) if start_offset is None else start_offset, line_match.end()
    if start_offset is not None:
        yield start_offset, end_offset


def _extract_key_tail(data: bytes, match: Match) -> Iterator[Span]:
    yield match.span(1)


RULES = [
    Rule(
        rf"{WORD_START}({_TOKEN_PREFIXES})([\w-]{{12}}[\w-]+(?:\.[0-9a-z]{{2}}\.[0-9a-z]{{9}}|[+/][\w+/-]{{12,}})?=*)",
        _extract_prefixed_token,
    ),
    Rule(rf"{WORD_START}({_DOTTED_PREFIXES})([\w-][\w.-]{{20}}[\w.=-]*[\w=-])", _extract_prefixed_token),
    Rule(rf"{WORD_START}({'|'.join(_TOKEN_FORMATS)})", _extract_formatted_token),
    Rule(rf"{WORD_START}({_DISCORD_TOKEN}|{_AIRTABLE_TOKEN})", _extract_formatted_token),
    Rule(rf"({_JWT})", _extract_formatted_token),
    Rule(rf"(?:{_WEBHOOK_URLS})([\w-]{{6}}[\w/-]*)", _extract_formatted_token),
    *(_build_infix_rule(*infix_format) for infix_format in _INFIX_FORMATS),
    Rule(_PEM_BOUNDARY.replace("(?:BEGIN|END)", "BEGIN") + r"|Private-Lines: \d+", _extract_key_body),
]
# The end of a key whose header is missing, as in `tail` output. The prefilter searches only for the footer.
KEY_END = _PEM_BOUNDARY.replace("(?:BEGIN|END)", "END")
KEY_TAIL_RULE = Rule(
    rf"((?:[A-Za-z0-9+/=]{{16,}}{NEWLINE}[ \t]*)+(?:[A-Za-z0-9+/=]+{NEWLINE}[ \t]*){{0,2}}){KEY_END}", _extract_key_tail
)
