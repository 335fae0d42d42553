"""Classification of a tool call by the secrets that its result can expose."""

import json
from collections.abc import Callable
from enum import IntEnum
from functools import cache, lru_cache

from agentobs._util.tool_kinds import COMMAND_FIELDS, PATH_FIELDS, get_tool_kind
from agentobs.redaction.names import Hint, classify_name
from agentobs.redaction.rule import build_prefilter, compile_re, encode_text


class Exposure(IntEnum):
    """What a call's result is expected to contain. The values are stored in the search index's cursors."""

    NONE = 0
    SETTINGS = 1  # configuration, in which a value is data up to the end of its line
    PARTIAL = 2  # a secret without a name, among other output
    TOTAL = 3  # nothing but secrets


_SETTINGS_EXTENSIONS = "env|envrc|ini|cfg|conf|cnf|properties|ya?ml|npmrc|pypirc|tfvars"
_SECRET_NOUNS = r"(?i:secret|token|passw|passphrase|credential|api.?key|private.?key)"
_CANDIDATE = (
    rf"{_SECRET_NOUNS}|\.(?:{_SETTINGS_EXTENSIONS}|key|pem|pass|pw)\b|(?i:[_-](?:key|pass|pwd?|pat)\b)|"
    r"id_(?:rsa|dsa|ecdsa|ed25519)"
    r"|\b(?:printenv|env|vault|bao|(?:go|l)?pass|op|bw|keyring|sops|gpg|age|openssl|pwgen|wg|ssm|keys|heroku|base64) "
    r"|\b(?:print)?env\""
)
_FIELD = rf'"({"|".join([*COMMAND_FIELDS, "commands", *PATH_FIELDS])})": ?(\[[^\]]*+|"(?:[^"\\]|\\.)*+)'
_SETTINGS_FILE = rf".*\.(?:{_SETTINGS_EXTENSIONS})(?:\.[\w-]+)?\Z|credentials\Z"
_SECRET_FILE = r"id_(?:rsa|dsa|ecdsa|ed25519)\Z|.*\.(?:key|secret|token|pass|pw)\Z|.*(?:key|priv)[\w.-]*\.pem\Z"
_FILE_READER = r"(?i)(?<![\w./-])(?:cat|bat|head|tail|less|more|nl|sed|awk|cut|grep|rg|strings|type|gc|Get-Content) "
_FILTER = (
    r"\s*(?:(?:base64|jq|yq|head|tail|tr|cut|sed|awk|tee|cat|sort|uniq|xxd|rev)\b|xargs(?: echo)?\s*\Z"
    r"|[ef]?grep(?! -\w*[cql]))"
)
_SILENT_STATEMENT = r"\s*(?:(?:cd|export|source|\.|set|unset|sleep) |\w+=\S*\s*\Z|(?:true|echo)\s*\Z|#|\Z)"
_READ_VERB = r"(?:get|show|read|view|print|reveal|access|fetch|retrieve|lookup|find|decrypt|generate|download|export)"
_SECRET_NOUN = r"(?:secrets?|token|password|api-?keys?|access-key|connection-string)"
_SECRET_PRINTER = "|".join(
    [
        # A management command whose subcommands are a verb and a noun, in either order.
        rf"[a-z][\w-]* (?:[a-z][\w-]* ){{0,4}}(?:{_READ_VERB}[ -](?:[a-z]+-){{0,2}}{_SECRET_NOUN}(?:-value)?"
        rf"|{_SECRET_NOUN}[ :](?:versions )?{_READ_VERB}|auth[ :]token|token[ :]create|create[ -]token)(?![\w./-])",
        r"(?:vault|bao) (?:kv get|read)|(?:go|l)?pass (?:show |[\w.@-]+/)|op (?:read|item get)|keyring get|bw get",
        r"secret-tool lookup|git credential(?:-\w+)? (?:fill|get)|ssm get-parameter.*--with-decryption",
        r"sops (?:-d|--decrypt|decrypt).*--extract|openssl rand|pwgen|wg gen(?:key|psk)|az [a-z -]+ keys list",
    ]
)
# A program that prints the setting or variable that its argument names.
_NAMED_VALUE_READER = (
    r"(?:printenv|(?:config(?:ure)?|secrets|env|variables)[ :](?:--)?get|output(?: -raw| -json)?|jq(?: -\w+)*|yq"
    r"|getenv\(|environ(?:\[|\.get\()|process\.env\.) ?[\"']?([\w./:-]+)"
)
# An option whose quoted value is prose, which may mention a secret but is not run.
_PROSE_OPTION = r""" (?:-[mk]|--(?:title|body|message|description|comment|notes?|search))[ =](?:'[^']*+'|"[^"]*+")"""
_MAX_TEXT_CHARS = 4000


@cache
def _get_prefilter() -> Callable[[bytes], object]:
    return build_prefilter([_CANDIDATE])


def classify_call(tool: str | None, input_summary: str | None) -> Exposure:
    """Return the exposure of the result of a call of `tool`.

    `input_summary` is the call's input as `summarise` returns it, so a stored call is classified like a live one.
    """
    if (tool_exposure := _classify_tool(tool or "")) is not None:
        return tool_exposure
    if not input_summary or not _get_prefilter()(data := encode_text(input_summary[:_MAX_TEXT_CHARS])):
        return Exposure.NONE
    if not data.startswith(b"{"):
        return _classify_command(_decode_strings(data) if data.startswith(b'["') else data)
    exposures = [
        _classify_path(_decode_strings(value))
        if name.decode() in PATH_FIELDS
        else _classify_command(_decode_strings(value))
        for name, value in compile_re(_FIELD).findall(data)
    ]
    exposure = max(exposures, default=Exposure.NONE)
    return min(exposure, Exposure.PARTIAL) if is_file_writer(tool) else exposure


def classify_written_file(path: str) -> Exposure:
    """Return the exposure of a diff of the file at `path`."""
    return min(_classify_path(encode_text(path)), Exposure.PARTIAL)


def is_file_writer(tool: str | None) -> bool:
    """Return whether the input of `tool` contains a file's content, and so has the same exposure as its result."""
    return get_tool_kind(tool or "") in ("write", "edit")


@lru_cache(maxsize=1024)
def _classify_tool(tool: str) -> Exposure | None:
    """Return the exposure that the name `tool` determines, or `None` if it depends on the input."""
    if get_tool_kind(tool) in ("web", "agent"):
        return Exposure.NONE
    is_getter = compile_re(rf"(?i)(?:.*[_.:-])?{_READ_VERB}(?![a-z]*_(?:by|with|for)_)").match(encode_text(tool[-200:]))
    return Exposure.TOTAL if is_getter and _is_secret_name(encode_text(tool)) else None


def _decode_strings(data: bytes) -> bytes:
    """Return the JSON strings in `data`, the last of which may be truncated, decoded and joined with spaces."""
    texts = compile_re(r'"((?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+)"?').findall(data)
    return encode_text(" ".join(json.loads(f'"{text.decode(errors="replace")}"', strict=False) for text in texts))


def _is_secret_name(name: bytes) -> bool:
    hint = classify_name(name.decode("latin-1"))
    if hint is Hint.WEAK:
        return name.endswith((b"_KEY", b"_PAT"))
    return hint > Hint.WEAK and name.lower() not in (b"pwd", b"oldpwd", b"passwd", b"auth", b".auth", b"pass")


def _classify_path(path: bytes) -> Exposure:
    directory, _, filename = path.replace(b"\\", b"/")[-200:].rpartition(b"/")
    if compile_re(_SETTINGS_FILE).match(filename):
        return Exposure.SETTINGS
    stem = compile_re(r"\.(?:txt|b64)\Z").sub(b"", filename).removeprefix(b".")
    is_secret_file = compile_re(_SECRET_FILE).match(filename) or (
        b"." not in stem
        and (
            directory.endswith((b"/run/secrets", b"/.secrets"))
            or (_is_secret_name(stem.removesuffix(b"s")) and not compile_re(r"[a-z]+s\Z").match(filename))
        )
    )
    return Exposure.TOTAL if is_secret_file else Exposure.NONE


def _classify_command(command: bytes) -> Exposure:
    # A substitution is printed only by `echo`; elsewhere its output becomes an argument or a variable.
    command = compile_re(r"""\b(?:echo|printf \S+) "?\$\(([^()]*+)\)"?""").sub(rb"\1", command.replace(b"\\\n", b" "))
    command = compile_re(r"\$\([^()]*+\)|`[^`]*+`").sub(b"_", command)
    exposures = [
        _classify_pipeline(statement)
        for statement in compile_re(r"&&|\|\||[;\n]").split(command)
        if not compile_re(_SILENT_STATEMENT).match(statement)
    ]
    max_exposure = max(exposures, default=Exposure.NONE)
    return Exposure.PARTIAL if max_exposure is Exposure.TOTAL and min(exposures) < max_exposure else max_exposure


def _classify_pipeline(pipeline: bytes) -> Exposure:
    """Return the exposure of the last program of `pipeline`, and of those whose output reaches it through filters."""
    exposure = Exposure.NONE
    if compile_re(r"(?:\s1?|&)>>? ?(?!&|/dev/(?:std|tty))\S").search(pipeline):
        return exposure
    for stage in reversed(compile_re(r"""(?:[^|'"]|'[^']*+'?|"[^"]*+"?)++""").findall(pipeline)):
        exposure = max(exposure, _classify_program(stage.strip(), is_filtered=not pipeline.endswith(stage)))
        if not compile_re(_FILTER).match(stage):
            break
    return exposure


def _classify_program(command: bytes, *, is_filtered: bool) -> Exposure:
    if compile_re(r"git (?!credential|config|diff|show)|.* (?:--help|-h)\Z").match(command):
        return Exposure.NONE
    if echo_match := compile_re(r"(?i)(?:.*[ '\"])?(?:echo|printf|Write-(?:Host|Output)) (?:-n |\S*%s\S* )?").match(
        command
    ):
        arguments = command[echo_match.end() :]
        variable_names = compile_re(r"(?:\$\{?(?:env:)?|%)(\w++)(?!:?\+)").findall(arguments)
        if not any(map(_is_secret_name, variable_names)):
            return Exposure.NONE
        return Exposure.PARTIAL if b" " in arguments else Exposure.TOTAL
    if compile_re(r"\b(?:kubectl|oc|k) .*\bsecrets?\b").search(command):  # `blocks` redacts a whole manifest
        is_extracted = compile_re(r"(?:jsonpath|template).*\.data|view-secret").search(command)
        return Exposure.TOTAL if is_extracted or (is_filtered and b"json" in command) else Exposure.NONE
    if any(map(_is_secret_name, compile_re(_NAMED_VALUE_READER).findall(command))):
        return Exposure.PARTIAL if b"(" in command else Exposure.TOTAL
    if reader_match := compile_re(_FILE_READER).search(command):
        operands = compile_re(r"""(?<![^\s"'<])[^\s"'<>-][^\s"'<>]*+""").findall(command, reader_match.end())
        is_search = reader_match[0] in (b"grep ", b"rg ", b"sed ", b"awk ")
        # A word without a dot or a slash is a pattern or a directory, if the program searches.
        operands = [
            operand for operand in operands[is_search:] if not is_search or compile_re(r"\.|id_").search(operand)
        ]
        return max(map(_classify_path, operands), default=Exposure.NONE)
    if compile_re(rf"(?<![\w./-])(?:{_SECRET_PRINTER})").search(compile_re(_PROSE_OPTION).sub(b"", command)):
        return Exposure.TOTAL
    is_listing = compile_re(
        rf"\b(?:env|printenv|heroku config|sops|git (?:diff|show) .*\.(?:{_SETTINGS_EXTENSIONS}))\b"
    )
    return Exposure.SETTINGS if is_listing.search(command) else Exposure.NONE
