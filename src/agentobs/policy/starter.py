"""Starter rules, and the pattern language in which their commands are written.

A pattern resembles the command that it matches: `git push --force|-f !-n`.

    program     the first token
    word        the next operand; operands that may be an option's value are skipped
    ...         any number of operands
    -f, --force an option in any position; a single letter also matches in a group such as -fd
    @fact       a fact that the scanner derived, such as @runs-download
    !token      the option, fact or operand is absent
    a|b         alternatives; `*` and `?` are wildcards

A path pattern is a glob, in which `~/` matches any user's home directory.
"""

from __future__ import annotations

import fnmatch
import functools
import itertools
import re
from typing import NamedTuple

from agentobs.policy.globs import Matcher, PathIndex, compile_lazily, compile_path_glob, has_wildcard
from agentobs.policy.shell.arguments import DRY_RUN_OPTIONS
from agentobs.policy.shell.steps import Access, Step, is_inside
lazy from agentobs.policy.rules import Action

# The file names against which a wildcard such as `.env*` is expanded.
_SENSITIVE_DOTFILES = (".env", ".env.local", ".netrc", ".ssh", ".aws", ".bashrc", ".zshrc", ".profile")
# The home directory of another user, or on another machine.
_HOME_PREFIX_PATTERN = compile_lazily(r"^(?:/root|(?:\w:)?/(?:home|Users)/[^/]+|/\$[^/]+)/")
_FREE_TEXT_OPTIONS = ("--scope", "--project", "--exclude", "--message", "-e", "-m", "-o")
_FALSE_VALUES = ("false", "$false", "none", "0", "no")


class StarterRule(NamedTuple):
    """A built-in rule that belongs to a starter pack.

    `commands` holds one pattern per line. `paths`, `except_paths` and `access` are separated by whitespace.
    """

    pack: str
    name: str
    decision: Action
    message: str
    commands: str = ""
    paths: str = ""
    except_paths: str = ""
    access: str = "read write delete"
    spares_edits: bool = False  # whether to allow a write that preserves the file's existing content
    spares_disposable: bool = False  # whether to allow a command that affects only scratch space or saved changes
    spares_captured: bool = False  # whether to allow a command whose output is not printed
    spares_undisclosed: bool = False  # whether to allow a file access that neither prints nor loses a secret

    @property
    def switches(self) -> tuple[str, ...]:
        """The names that disable this rule when listed in `Policy.disable`."""
        return "starter", self.pack, self.name


def split_definitions(text: str) -> list[str]:
    """Return the stripped lines of `text`, omitting blank lines and `#` comments."""
    return [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]


class RuleSet:
    """Starter rules indexed by program and file name, so that a command is tested only against candidate patterns."""

    def __init__(self, rules: tuple[StarterRule, ...]) -> None:
        self._rules = rules
        self._definitions_by_program: dict[str, list[tuple[StarterRule, str]]] = {}
        self._rules_by_fact: dict[str, StarterRule] = {}
        for rule in rules:
            for line in split_definitions(rule.commands):
                programs, _, argument_pattern = line.partition(" ")
                for program in programs.split("|"):
                    if program[0] == "@":
                        self._rules_by_fact[program] = rule
                    else:
                        self._definitions_by_program.setdefault(program, []).append((rule, argument_pattern))
        self._program_prefixes = tuple(name[:-1] for name in self._definitions_by_program if name[-1] == "*")
        self._get_patterns = functools.lru_cache(maxsize=512)(self._compile_patterns)

    def match_command(self, step: Step) -> list[StarterRule]:
        matching_rules = []
        patterns_by_word, candidates = self._get_patterns(step.program)
        if patterns_by_word and (indexed_words := patterns_by_word.keys() & map(str.lower, step.args)):
            candidates = sum(map(patterns_by_word.__getitem__, sorted(indexed_words)), candidates)
        if candidates and not (arguments := _ParsedArguments(step)).has_no_effect:
            matching_rules += [rule for rule, pattern in candidates if pattern.matches_arguments(arguments)]
        if step.facts:  # these follow the program's own rules, whose messages are more specific
            matching_rules += [self._rules_by_fact[fact] for fact in sorted(step.facts) if fact in self._rules_by_fact]
        return matching_rules

    def match_path(self, path: str, access: Access, home: str) -> list[StarterRule]:
        if self._path_index.can_match(path):
            home_relative_path = (
                "~" + path[len(home.rstrip("/")) :] if is_inside(path, home) else _HOME_PREFIX_PATTERN.sub("~/", path)
            )
            matching_rules = [
                rule for rule in self._rules if rule.paths and _matches_any_glob(rule.paths, path, home_relative_path)
            ]
            if matching_rules:
                return [
                    rule
                    for rule in matching_rules
                    if access in rule.access and not _compile_glob_list(rule.except_paths)(path)
                ]
        if "/." not in path:
            return []
        directory, _, name = path.rpartition("/")
        dotfiles = fnmatch.filter(_SENSITIVE_DOTFILES, name) if name.startswith(".") and has_wildcard(name) else []
        return self.match_path(f"{directory}/{dotfiles[0]}", access, home) if dotfiles else []

    @functools.cached_property
    def _path_index(self) -> PathIndex:
        return PathIndex(pattern for rule in self._rules for pattern in rule.paths.split())

    def _compile_patterns(self, program: str) -> tuple[dict[str, list[_RulePattern]], list[_RulePattern]]:
        patterns_by_word: dict[str, list[_RulePattern]] = {}
        unindexed_patterns: list[_RulePattern] = []
        keys = [program, *(f"{prefix}*" for prefix in self._program_prefixes if program.startswith(prefix))]
        for rule, line in itertools.chain(*(self._definitions_by_program.get(key, ()) for key in keys)):
            pattern = _CommandPattern(line)
            if not pattern.index_words:
                unindexed_patterns.append((rule, pattern))
            for word in pattern.index_words:
                patterns_by_word.setdefault(word, []).append((rule, pattern))
        return patterns_by_word, unindexed_patterns


def _matches_any_glob(patterns: str, path: str, home_relative_path: str) -> bool:
    return _compile_glob_list(patterns)(path) or ("~/" in patterns and _compile_glob_list(patterns)(home_relative_path))


@functools.cache
def _compile_glob_list(patterns: str) -> Matcher:
    return compile_path_glob(*patterns.split())


class _ParsedArguments:
    """A command's arguments, classified as options or operands without using the program's own grammar."""

    def __init__(self, step: Step) -> None:
        self.flags = set(step.facts)
        self.operands: list[tuple[str, bool]] = []  # each with whether it may be the preceding option's value
        follows_option = is_past_options = False
        for previous_arg, arg in itertools.pairwise(["", *step.args]):
            if previous_arg in _FREE_TEXT_OPTIONS and arg in DRY_RUN_OPTIONS:
                continue
            if is_past_options or len(arg) < 2 or arg[0] != "-":
                self.operands.append((arg.lower(), follows_option or arg.startswith("+")))
                follows_option = False
                continue
            name, equals, value = arg.partition("=")
            is_past_options, follows_option = arg == "--", not equals
            self.flags.add(arg)
            if equals and value.lower() not in _FALSE_VALUES:
                self.flags.add(name)
            if arg[1] != "-" and len(arg) > 2 and not equals and "@powershell" not in step.facts:
                # The letters after an option that takes a value are its value: `git clean -enode_modules` has no -n.
                short_options = re.split("[eo]", arg)[0] if step.program == "git" else arg
                self.flags.update(map("-".__add__, short_options[1:64]))
        # BSD rm treats an option after a path as another path, and still deletes the others.
        ignores_options = step.program == "rm" and bool(self.operands) and "@powershell" not in step.facts
        is_help_request = bool(self.operands) and self.operands[-1][0] == "help" and step.program == "aws"
        self.has_no_effect = is_help_request or not (ignores_options or self.flags.isdisjoint(DRY_RUN_OPTIONS))


class _CommandPattern:
    def __init__(self, line: str) -> None:
        self._operands: list[_Alternatives | None] = []  # `None` represents `...`
        self._flags: list[tuple[_Alternatives, bool]] = []
        self._excluded_operands: list[_Alternatives] = []
        for token in line.split():
            name = token.removeprefix("!")
            if name.startswith(("-", "@")):
                self._flags.append((_Alternatives(name), name == token))
            elif name != token:
                self._excluded_operands.append(_Alternatives(name))
            else:
                self._operands.append(None if token == "..." else _Alternatives(token))
        self.index_words = next((word.literals for word in self._operands if word and not word.glob), frozenset())

    def matches_arguments(self, arguments: _ParsedArguments) -> bool:
        for alternatives, is_required in self._flags:
            is_present = not alternatives.literals.isdisjoint(arguments.flags) or bool(
                alternatives.glob and any(map(alternatives.glob.match, arguments.flags))
            )
            if is_present != is_required:
                return False
        if self._excluded_operands and any(
            alternatives.matches_word(operand)
            for alternatives in self._excluded_operands
            for operand, _ in arguments.operands
        ):
            return False
        states = {0}  # the possible numbers of pattern operands matched so far
        for operand, is_skippable in arguments.operands:
            if len(self._operands) in states or not states:
                break
            states |= {state + 1 for state in states if self._operands[state] is None}
            retained_states = {state for state in states if is_skippable or self._operands[state] is None}
            states = retained_states | {
                state + 1 for state in states if (word := self._operands[state]) and word.matches_word(operand)
            }
        return len(self._operands) in states


class _Alternatives:
    def __init__(self, token: str) -> None:
        names = token.split("|")
        globs = [name for name in names if "*" in name or "?" in name]
        self.literals = frozenset(names).difference(globs)
        self.glob = compile_lazily("|".join(map(fnmatch.translate, globs))) if globs else None

    def matches_word(self, word: str) -> bool:
        return word in self.literals or bool(self.glob and self.glob.match(word))


type _RulePattern = tuple[StarterRule, _CommandPattern]
