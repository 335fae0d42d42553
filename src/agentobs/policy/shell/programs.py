"""Normalization of program names, and parsing of the command that a wrapper such as `sudo` runs."""

import functools
from typing import NamedTuple

from agentobs.policy.globs import compile_lazily
from agentobs.policy.packs import starter_rules
from agentobs.policy.shell.program_catalog import (
    AMBIGUOUS_PROGRAM_NAMES,
    CODE_OPTIONS,
    DATABASE_CLIENTS,
    DOWNLOADERS,
    FILE_OPERATIONS,
    NON_DESTRUCTIVE_VERBS,
    NON_WRAPPERS,
    PROSE_WORDS,
    SHELLS,
    WRAPPER_DEFINITIONS,
)
from agentobs.policy.starter import split_definitions

_PROGRAM_SUFFIX_PATTERN = compile_lazily(
    r"\.(?:exe|cmd|bat|com)$|(?<=.)(?:@|==|\[(?!\[)).*|(?<=python|sqlite)[\d.]+$|(?<=pip|php|lua)[\d.]+$"
)
_COMMAND_OPTIONS = frozenset(["-c", "-x", "--", "--cmd", "--command", "--exec", "--run", "--script", "exec", "run"])
_MAX_PREFIX_WORDS = 12
_ASSIGNMENT_PATTERN = compile_lazily(r"[A-Za-z_]\w*+=")

WRAPPERS: dict[str, list[str]] = {}
for _line in split_definitions(WRAPPER_DEFINITIONS):
    for _name in _line.partition(" ")[0].split("|"):
        WRAPPERS.setdefault(_name, []).append(_line)


class WrappedCommand(NamedTuple):
    """The command that a wrapper runs, as `words` or as `script` text."""

    words: list[str]
    script: str | None
    directory: str | None
    is_remote: bool
    language: str | None  # the language of `script`, or `None` for shell


def normalize_program_name(word: str) -> str:
    """Return the lowercase program name in `word`, without its directory, version or extension.

    `/usr/bin/Python3.12`, `rimraf@5` and `git.exe` become `python`, `rimraf` and `git`.
    """
    if word.isalpha():
        return word.lower()
    name = word[-256:].removeprefix("=").replace("\\", "/").rpartition("/")[2]  # zsh expands `=rm` to the path of rm
    return _PROGRAM_SUFFIX_PATTERN.sub("", name.lower())


def unwrap_command(program: str, args: list[str]) -> WrappedCommand | None:
    """Return the command that the wrapper `program` runs with `args`, or `None` if it runs none."""
    if program == "command" and args[:1] in (["-v"], ["-V"]):
        return None
    for wrapper in _get_wrapper_parsers(program):
        if (not wrapper.required_words or not wrapper.required_words.isdisjoint(args)) and (
            wrapped_command := wrapper.parse_arguments(args)
        ):
            return wrapped_command
    return None


def infer_wrapped_command(program: str, args: list[str]) -> WrappedCommand | None:
    """Return the command line at the end of `args` if `program` is unknown, and so may be a wrapper."""
    if program in NON_WRAPPERS or program in _get_known_programs():
        return None
    previous_arg, command_programs = "", _get_command_programs()
    for index, arg in enumerate(args[:_MAX_PREFIX_WORDS]):
        is_subcommand = arg in NON_DESTRUCTIVE_VERBS and arg not in ("run", "exec", "start", "test")
        if (is_subcommand or arg in PROSE_WORDS) and previous_arg[:1] != "-":
            return None  # what follows is a sentence, or a list of names as in `pkg install rsync shred`
        if arg[:1] == "-" and "=" in arg:
            previous_arg, _, arg = arg.partition("=")
        name = arg.partition(" ")[0]
        if (name.rpartition("/")[2] if name.startswith(("/bin/", "/usr/")) else name) in command_programs:
            if name != arg and previous_arg in _COMMAND_OPTIONS:
                return WrappedCommand([], arg, None, False, None)
            if arg == args[index] == name and index + 1 < len(args):
                return WrappedCommand(args[index:], None, None, False, None)
        previous_arg = arg
    return None


def find_known_program(words: list[str]) -> int | None:
    """Return the index of the first of `words` that starts with the name of a known program."""
    names = (normalize_program_name(word.partition(" ")[0]) for word in words[:_MAX_PREFIX_WORDS])
    return next((index for index, name in enumerate(names) if name in _get_known_programs()), None)


@functools.cache
def _get_command_programs() -> frozenset[str]:
    """Return the programs whose name, in another program's arguments, most likely starts a command line."""
    return _get_rule_programs() - AMBIGUOUS_PROGRAM_NAMES | {
        *("cat", "dd", "env", "find", "sudo", "xargs", "ssh", "curl", "wget", "npx", "agentobs", "powershell", "pwsh"),
        *("sh", "bash", "zsh", "python", "python3", "node", "perl", "ruby", "psql", "mysql", "sqlite3", "mongosh"),
    }


@functools.cache
def _get_rule_programs() -> frozenset[str]:
    commands = (line for rule in starter_rules() for line in split_definitions(rule.commands))
    return frozenset(name for line in commands for name in line.partition(" ")[0].split("|"))


@functools.cache
def _get_wrapper_parsers(program: str) -> list[_WrapperParser]:
    return list(map(_WrapperParser, WRAPPERS[program]))


@functools.cache
def _get_known_programs() -> frozenset[str]:
    other_programs = ("git", "find", "xargs", "cd", "eval", "dd", "tar", "pwsh", "powershell", "cmd", "pytest", "make")
    return frozenset(
        [
            *_get_rule_programs(),
            *other_programs,
            *SHELLS,
            *DOWNLOADERS,
            *DATABASE_CLIENTS,
            *CODE_OPTIONS,
            *FILE_OPERATIONS,
            *WRAPPERS,
        ]
    )


class _WrapperParser:
    def __init__(self, line: str) -> None:
        tokens = line.split()[1:]
        self.leading_words = [frozenset(token.split("|")) for token in tokens if token[0] not in "-@"]
        self.options = {name: role for name, _, role in (token.partition("=") for token in tokens if token[0] == "-")}
        self.traits = {token for token in tokens if token[0] == "@"}
        # The arguments must contain at least one of these words.
        self.required_words = self.leading_words[0] if self.leading_words and "_" not in self.leading_words[0] else None
        self.language = next((trait[1:] for trait in self.traits if trait[1:] in CODE_OPTIONS), None)

    def parse_arguments(self, args: list[str]) -> WrappedCommand | None:
        # An unlisted option may or may not take a value, so both parses are tracked until one reaches a known program.
        states, start_indexes, values_by_role = {0}, [], {}
        may_be_value, index = False, -1
        while states and (index := index + 1) < len(args):
            arg = args[index]
            if arg == "--" and "@dashes" in self.traits and max(states) >= len(self.leading_words) - 1:
                start_indexes = [index + 1]
                break
            if arg.startswith("-") and (arg != "-" or "@stdin" not in self.traits):
                name, equals, value = arg.partition("=")
                name = "-c" if name in ("-lc", "-qc") else name
                if name in self.options and not equals:
                    index += 1
                    value = "".join(args[index : index + 1])
                if self.options.get(name) and (len(self.leading_words) in states or self.options[name] == "directory"):
                    values_by_role[self.options[name]] = value
                may_be_value = not equals and name not in self.options and arg != "--"
            elif len(self.leading_words) in states and "@only" in self.traits:
                continue
            elif "=" not in arg or not _ASSIGNMENT_PATTERN.match(arg) or ("@shell" in self.traits and " " in arg):
                if len(self.leading_words) in states:
                    start_indexes.append(index)
                    if normalize_program_name(arg.partition(" ")[0]) in _get_known_programs():
                        start_indexes = [index]
                        break
                next_states = {
                    state + 1
                    for state in states
                    if state < len(self.leading_words) and not self.leading_words[state].isdisjoint((arg, "_"))
                }
                states, may_be_value = next_states | states if may_be_value else next_states, False
        if (
            not start_indexes
            and "script" not in values_by_role
            and not (len(self.leading_words) in states and "@shell" in self.traits)
        ):
            return None
        words = args[start_indexes[0] :] if start_indexes else []
        if (
            start_indexes
            and "@dashes" in self.traits
            and "--" in words
            and normalize_program_name(words[0]) not in _get_known_programs()
        ):
            words = words[words.index("--") + 1 :]
        script = (
            " ".join([values_by_role.get("script", ""), *words])
            if "script" in values_by_role or "@shell" in self.traits
            else None
        )
        return WrappedCommand(words, script, values_by_role.get("directory"), "@remote" in self.traits, self.language)
