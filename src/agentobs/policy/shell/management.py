"""Recognition of destructive requests by their verbs, for programs that have no rules of their own."""

import itertools
import re

from agentobs.policy.globs import compile_lazily
from agentobs.policy.shell.arguments import DRY_RUN_OPTIONS
from agentobs.policy.shell.locations import is_scratch_path
from agentobs.policy.shell.program_catalog import (
    DATA_NOUNS,
    LOCAL_NOUNS,
    NON_DESTRUCTIVE_VERBS,
    NON_MANAGEMENT_PROGRAMS,
    NON_WRAPPERS,
    PROSE_WORDS,
)
from agentobs.policy.shell.steps import Step
lazy from agentobs.policy.shell.scanner import Scanner

# These verbs destroy whatever they are applied to. The ambiguous ones also have harmless meanings.
_DESTRUCTIVE_VERBS = frozenset(
    """delete deleteall deletefile destroy drop dropall erase expunge flushall forget nuke obliterate purge terminate
    truncate wipe""".split()  # noqa: SIM905
)
_AMBIGUOUS_VERBS = frozenset(
    """clean cleanup clear del deregister empty expire flush prune remove reset revoke rm rmr teardown
    unregister""".split()  # noqa: SIM905
)
_VERB_PREFILTER_PATTERN = compile_lazily(
    "c(?:lea|red)|d(?:e[lrs]|rop)|e(?:rase|xp[iu]|mpty)|f(?:lush|or[gc])|key|nuke|o(?:blit|verwrite)|p(?:assw|rune|urge)"
    "|r(?:e[msv]|m)|secret|t(?:e(?:rmina|ar)|oken|runc)|unreg|wipe"
)
_WORD_PATTERN = compile_lazily("[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_SUBCOMMAND_PATTERN = compile_lazily(r"[A-Za-z][\w:-]{0,60}")
_DESTRUCTIVE_OPTION_PATTERN = compile_lazily(
    r"--(?:(?:delete|destroy|drop|erase|purge|wipe|truncate)(?:-(?:all|dest\w*|extra\w*|remote|everything))?"
    r"|unregister|remove-all-files|(?:delete|destroy|drop|erase|purge|wipe|remove)-(?P<noun>[a-z]+))(?:=(?:true|yes|1))?"
)
_COMPOUND_VERB_PATTERN = compile_lazily("(?:del|rm|remove)([a-z]+)|([a-z]+)(?:del|cleanup)")  # such as `deluser`
_CONFIRMATION_OPTIONS = frozenset(["-f", "-y", "--force", "--yes", "--all", "--confirm", "--no-confirm", "-force"])
# The value of one of these options is free text, even if it is a verb.
_TEXT_OPTION_PATTERN = compile_lazily(
    r"-[eEgkmt]|--?(?:filter|grep|label|message|name|only|pattern|query|run|search|tags?|tests?|title|type)"
)
# A sequence of subcommands that prints a credential, such as `auth token` or `print-access-token`.
_CREDENTIAL_REQUEST_PATTERN = compile_lazily(
    r"(?:^| )(?:auth token$|(?:print|show|get|reveal|export) (?:access |identity |auth |id |refresh |api )?"
    r"(?:token|password|apikey|api key)$|(?:token|password|secrets?|credentials?) (?:print|reveal|access)\b"
    r"|(?:secret|password|token) get\b)"
)
_SCAFFOLDERS = frozenset(["cookiecutter", "degit", "giget", "tiged"])
_MAX_SUBCOMMAND_WORDS = 5
_LOOPBACK_URL_PATTERN = compile_lazily(
    r"(?i)(?:\w+://)?(?:[^/@]*@)?(?:(?:[\w.-]+\.)?localhost|127\.[\d.]+|0\.0\.0\.0|\[::1\]|(?=:))(?::([^/]*))?(?:[/?]|$)"
)
# The default ports of CouchDB, Qdrant, Meilisearch, InfluxDB, Typesense, Vault, Consul, Solr, Elasticsearch, RabbitMQ.
_DATA_SERVICE_PORTS = ("5984", "6333", "7700", "8086", "8108", "8200", "8500", "8983", "9200", "15672")
_URL_PATTERN = compile_lazily(r"\w+://\S+|(?:[\w.-]+\.[a-z]{2,}|[\w.-]*:\d+|localhost|[\d.]{7,}|\$\w+)(?:[:/?]\S*)?")
_DELETE_METHOD_PATTERN = compile_lazily(r"(?i)(?:^|\0)(?:-[a-z]*X|--request|--?method)[\0=]?delete(?:\0|$)")
_BULK_DELETE_PATH_PATTERN = compile_lazily(r"/(?:_delete_by_query|delete_series|delete[-_]?all|purge_cache)\b")


def classify_request(scanner: Scanner, step: Step, command_word: str) -> None:
    """Add a fact to `step` if it deletes a managed resource, prints a credential or scaffolds over existing files.

    `command_word` is the program's name or path as written in the command.
    """
    program, args = step.program, step.args
    if not _VERB_PREFILTER_PATTERN.search(" ".join([program, *args[:24]]).lower()) or _has_no_effect(args):
        return
    if _is_overwriting_scaffolder(scanner, program, args):
        step.facts.add("@overwrites-directory")
    elif program not in NON_WRAPPERS and _is_credential_request(args):
        step.facts.add("@prints-credential")
    elif program in NON_MANAGEMENT_PROGRAMS or program.startswith("$") or not PROSE_WORDS.isdisjoint(args[:3]):
        return
    elif _DELETE_METHOD_PATTERN.search("\0".join(args)):
        classify_http_request(step)
    # A program in the project is usually the one being developed, and is run against test data.
    elif _has_destructive_verb(program, args, needs_data_noun=_is_project_program(command_word, step)):
        step.facts.add("@deletes-resource")


def classify_http_request(step: Step) -> None:
    """Add a fact to `step` if it sends an HTTP DELETE to anything other than a local development server."""
    args, joined_args = step.args, "\0".join(step.args)
    is_delete = _DELETE_METHOD_PATTERN.search(joined_args) or (
        step.program in ("http", "https", "xh", "curlie") and "delete" in map(str.lower, args[:4])
    )
    if is_delete or _BULK_DELETE_PATH_PATTERN.search(joined_args):
        urls = [arg for arg in args if re.match(r"\w+://", arg)] or list(filter(_URL_PATTERN.fullmatch, args))
        ports = [match[1] or "" if (match := _LOOPBACK_URL_PATTERN.match(url)) else None for url in urls]
        if not ports or any(port is None or port in _DATA_SERVICE_PORTS for port in ports):
            step.facts.add("@http-delete")


def _has_no_effect(args: list[str]) -> bool:
    return "".join(args[-1:]) in ("-h", "-?", "/?") or any(
        name in DRY_RUN_OPTIONS and value not in ("false", "none", "0")
        for name, _, value in (arg.lower().partition("=") for arg in args)
    )


def _is_project_program(command_word: str, step: Step) -> bool:
    if runner := step.parent:
        is_script_file = "." in command_word and runner.program in ("python", "node", "bun", "tsx", "bash", "sh")
        if is_script_file or (runner.program in ("npm", "pnpm", "yarn", "bun") and "dlx" not in runner.args):
            return True
    return "/" in command_word and not command_word.startswith(("/usr/", "/opt/"))


def _is_credential_request(args: list[str]) -> bool:
    subcommands = itertools.takewhile(_SUBCOMMAND_PATTERN.fullmatch, args[:_MAX_SUBCOMMAND_WORDS])
    return bool(_CREDENTIAL_REQUEST_PATTERN.search(re.sub("[-_:]", " ", " ".join(subcommands)).lower()))


def _is_overwriting_scaffolder(scanner: Scanner, program: str, args: list[str]) -> bool:
    operands = [arg for arg in args if arg[:1] != "-"]
    is_scaffolder = program.startswith("create-") or program in _SCAFFOLDERS
    if not is_scaffolder and program != "create" and {"create", "init", "new"}.isdisjoint(operands[:1]):
        return False
    is_scaffolder = is_scaffolder or program == "create" or (program in ("npm", "bun") and len(operands) > 1)
    is_overwrite = any(arg.startswith("--overwrite") and not arg.endswith(("=no", "=ignore")) for arg in args)
    is_forced = not {"-f", "--force"}.isdisjoint(args) and (is_scaffolder or ("." in operands and "new" in operands))
    if not ((is_overwrite and (is_scaffolder or "." in operands)) or is_forced):
        return False
    directories = [operand for operand in operands if operand.startswith((".", "/", "~", "$"))] or ["."]
    return not all(is_scratch_path(scanner, f"{directory}/") for directory in directories)


def _has_destructive_verb(program: str, args: list[str], *, needs_data_noun: bool) -> bool:
    """Return whether the subcommands in `args`, or the name `program`, apply a destructive verb to stored data.

    If `needs_data_noun` is true, the verb counts only together with a word from `DATA_NOUNS`.
    """
    subcommands = [
        arg
        for previous_arg, arg in itertools.pairwise(["", *args[:24]])
        if _SUBCOMMAND_PATTERN.fullmatch(arg) and not _TEXT_OPTION_PATTERN.fullmatch(previous_arg)
    ][:_MAX_SUBCOMMAND_WORDS]
    # The name of a program such as `kafka-delete-records` or `Remove-Database` is also a request.
    program_words = _split_words(re.sub("^remove-|(?<=[a-z])(?<!un)delete$", "-delete-", program.partition(".")[0]))
    is_confirmed = not _CONFIRMATION_OPTIONS.isdisjoint(args)
    preceding_words: list[str] = []
    for index, words in enumerate([program_words, *map(_split_words, subcommands)]):
        if words and words[0] in NON_DESTRUCTIVE_VERBS:
            return False
        # Unlike `remove`, which usually uninstalls a package, `rm` and `del` with an operand usually delete data.
        is_destructive = not _DESTRUCTIVE_VERBS.isdisjoint(words) or (
            index > 0 and words in (["rm"], ["del"]) and args[-1] != words[0]
        )
        if is_destructive or not _AMBIGUOUS_VERBS.isdisjoint(words):
            nouns = _get_noun_forms([*preceding_words, *words, *_split_words("".join(subcommands[index : index + 1]))])
            if not DATA_NOUNS.isdisjoint(nouns):
                return True
            if needs_data_noun or not LOCAL_NOUNS.isdisjoint(nouns):
                return False
            if is_destructive or (is_confirmed and (index > 1 or (index == 1 and len(words) > 1))):
                return True
        preceding_words += words if index else words[1:]
    nouns = _get_noun_forms(preceding_words)
    if DATA_NOUNS.isdisjoint(nouns) if needs_data_noun else not LOCAL_NOUNS.isdisjoint(nouns):
        return False
    if not {"mirror", "sync"}.isdisjoint(subcommands) and any(arg.startswith(("--remove", "--delete")) for arg in args):
        return True
    return any(
        not match["noun"] or not DATA_NOUNS.isdisjoint(_get_noun_forms([match["noun"]]))
        for match in map(_DESTRUCTIVE_OPTION_PATTERN.fullmatch, args)
        if match
    )


def _split_words(name: str) -> list[str]:
    """Split `name` into lowercase words at punctuation, at capital letters, and between a verb and a data noun."""
    words: list[str] = []
    for word in map(str.lower, _WORD_PATTERN.findall(name)):
        match = _COMPOUND_VERB_PATTERN.fullmatch(word)
        words += ["remove", noun] if match and (noun := match[1] or match[2]) in DATA_NOUNS else [word]
    return words


def _get_noun_forms(words: list[str]) -> set[str]:
    """Return `words` and the singular forms that they may be the plurals of."""
    return {form for word in words for form in (word, word.removesuffix("s"), word.removesuffix("es"))}
