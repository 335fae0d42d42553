"""Analysis of git commands: their options, the files they access, and whether the work they discard is recoverable."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from agentobs.policy.globs import compile_lazily
from agentobs.policy.shell.arguments import extract_operands
from agentobs.policy.shell.control_flow import WORKING_DIRECTORY
from agentobs.policy.shell.locations import exclude_paths, is_scratch_path
from agentobs.policy.shell.program_catalog import TEXT_OPTIONS
from agentobs.policy.shell.steps import DOWNLOADED_TEXT, MAX_PATH_CHARS, UNKNOWN_TEXT, Access, Step, is_inside
lazy from agentobs.policy.shell.scanner import Scanner

# For each subcommand: the short options that take a value, and the long options that rules refer to. git accepts any
# unambiguous prefix of a long option. An ambiguous prefix is expanded to the first match.
_OPTIONS_BY_SUBCOMMAND = {
    "branch": ("u", "--force --delete"),
    "checkout": ("bB", "--force --pathspec-from-file --patch --ours --theirs --orphan --track --conflict"),
    "clean": ("e", "--force --dry-run --interactive --exclude"),
    "gc": ("", "--prune"),
    "push": ("o", "--force --delete --mirror --prune --dry-run"),
    "reset": ("", "--hard --merge"),
    "restore": ("s", "--worktree --source --staged --patch --ours --theirs --conflict"),
    "rm": ("", "--force --cached --dry-run"),
    "submodule": ("", "--force"),
    "switch": ("cC", "--force --discard-changes"),
    "worktree": ("bB", "--force"),
}
_GLOBAL_VALUE_OPTIONS = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_VALUE_OPTIONS = TEXT_OPTIONS | {
    *("-am", "-c", "-S", "-G", "-e", "-b", "-B", "--author", "--conflict", "--orphan", "--source", "--branch"),
    *("--depth", "--origin", "--reference", "--initial-branch"),
}
_ACCESS_BY_SUBCOMMAND: dict[str, Access] = {
    **dict.fromkeys(["add", "diff", "show", "blame", "cat-file", "grep", "hash-object"], "read"),
    **dict.fromkeys(["checkout", "restore"], "alter"),
    **dict.fromkeys(["rm", "mv"], "delete"),
}
_NAME_ONLY_OPTIONS = frozenset(["--cached", "--staged", "--stat", "--name-only"])
# The options with which a command still saves every change in its paths, and discards nothing outside them.
_SAVE_OPTION_PATTERN = compile_lazily(
    r"-[Aaqsuvf]*(?:m.*|F)?|--|--(?:all|update|include-untracked|quiet|no-verify|allow-empty|binary|signoff|message.*)",
    re.DOTALL,
)
_DISCARD_OPTION_PATTERN = compile_lazily(
    r"-[dqSW]*f?[dqSW]*|-s|--|--(?:hard|force|quiet|staged|worktree|discard-changes|source.*)"
)
_UNTRACKED_OPTION_PATTERN = compile_lazily(r"-q*[ua].*|--include-untracked|--all")
_RELOCATING_OPTION_PATTERN = compile_lazily(r"(?i)--git-dir|--work-tree|--config-env|core\.worktree")
RELOCATING_VARIABLES = frozenset(["GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE"])
_WORKING_TREE_SUBCOMMANDS = frozenset(["checkout", "clean", "reset", "restore", "rm", "submodule", "switch"])
_SAVING_SUBCOMMANDS = ("add", "commit", "diff")
_DISCARDING_SUBCOMMANDS = ("checkout", "clean", "reset", "restore", "switch")
_HISTORY_SUBCOMMANDS = frozenset(
    ["branch", "filter-branch", "filter-repo", "gc", "prune", "reflog", "stash", "update-ref"]
)
# git also installs these as programs named `git-reset` and so on.
DASHED_SUBCOMMANDS = frozenset(
    [*_OPTIONS_BY_SUBCOMMAND, *_HISTORY_SUBCOMMANDS, "checkout-index", "credential", "read-tree"]
)
_FILE_NAME_PATTERN = compile_lazily(r"^\.|/$|\*|\.[A-Za-z]\w{0,9}$|^:/|^(?:Makefile|Dockerfile)$")


# What a command saved: "unstaged" changes only, changes to tracked "files", those independently of the "history",
# "untracked" files, or nothing until a commit ("staged").
type _SaveKind = Literal["unstaged", "files", "history", "untracked", "staged"]


class RepositoryState:
    """The effects of a call's earlier commands on the repositories that it uses."""

    def __init__(self) -> None:
        self.saves: list[tuple[str, _SaveKind, str]] = []  # each path, with the key of the effect that saved it
        self.new_worktrees: set[str] = set()
        self.linked_worktrees: list[str] = []  # these share their branches and stashes with another directory
        self.is_relocated = False  # whether a wrapper set one of `RELOCATING_VARIABLES`

    def record_save(self, scanner: Scanner, paths: Iterable[str], kind: _SaveKind, *, can_fail: bool = False) -> None:
        """Record that the current command, which `can_fail`, saves the `kind` of changes in the absolute `paths`."""
        if scanner.control_flow.terminator != "||" and not scanner.control_flow.alternatives.get(WORKING_DIRECTORY):
            effect_key = scanner.control_flow.record_effect(can_fail=can_fail)
            self.saves += [(path, kind, effect_key) for path in paths if "$" not in path]

    def get_saved_paths(self, scanner: Scanner, *kinds: _SaveKind) -> set[str]:
        """Return the paths for which one of `kinds` of changes is certain to have been saved."""
        scanner.charge_work(10 * len(self.saves))
        return {path for path, kind, key in self.saves if kind in kinds and scanner.control_flow.is_certain(key)}


def record_git(scanner: Scanner, step: Step, stdin: str) -> None:
    """Normalize the options of the git command `step`, and record its file accesses and facts."""
    args, initial_directory = step.args, scanner.cwd
    is_relocated = not RELOCATING_VARIABLES.isdisjoint(scanner.variables)
    repository_directory = "."
    while args and args[0][:1] == "-":
        scanner.charge_work(len(args))
        if args[0] == "-C" and len(args) > 1:
            scanner.cwd = scanner.resolve_path(args[1])
            is_absolute = args[1].startswith(("/", "~", "$"))
            repository_directory = args[1] if is_absolute else posixpath.join(repository_directory, args[1])
        elif args[0] == "-c" and (alias := re.match(r"alias\.\w+=(!?)(.*)", "".join(args[1:2]))):
            scanner.scan_script(alias[2] if alias[1] else f"git {alias[2]}", step)
        is_relocated = is_relocated or any(map(_RELOCATING_OPTION_PATTERN.match, args[:2]))
        args = args[2 if args[0] in _GLOBAL_VALUE_OPTIONS else 1 :]
    subcommand = "".join(args[:1])
    if subcommand in _OPTIONS_BY_SUBCOMMAND:
        global_options, args = step.args[: -len(args)], _normalize_options(args)
        step.args = global_options + args
    operands = extract_operands(args[1:], _VALUE_OPTIONS - {"-S"} if subcommand == "restore" else _VALUE_OPTIONS)
    _record_files(scanner, step, args, operands, stdin)
    is_destructive = subcommand in _WORKING_TREE_SUBCOMMANDS or subcommand in _HISTORY_SUBCOMMANDS
    if is_destructive:
        has_other_target = subcommand == "filter-repo" and any(arg.startswith("--t") for arg in args)
        is_relocated = is_relocated or has_other_target or scanner.repositories.is_relocated
    if not is_relocated and (subcommand not in _SAVING_SUBCOMMANDS or may_discard_changes(scanner)):
        if is_destructive and (_is_saved_before_discard(scanner, step, args, operands) or _moves_backup_branch(args)):
            step.facts.add("@disposable")
        _update_repository_state(scanner, args, operands)
    if subcommand == "mv":
        exclude_paths(scanner, operands[-1:])
    # git also accepts a suffix of a working tree's path, which need not be relative to the working directory.
    elif subcommand == "worktree" and operands[:1] == ["remove"] and operands[-1].startswith(("/", ".")):
        step.facts.update(["@disposable"] if is_scratch_path(scanner, operands[-1]) else ())
    absolute_directory, scanner.cwd = scanner.cwd, initial_directory
    if (
        is_destructive
        and not is_relocated
        and is_scratch_path(scanner, f"{repository_directory}/")
        and (subcommand in _WORKING_TREE_SUBCOMMANDS or not _is_linked_worktree(scanner, absolute_directory))
    ):
        step.facts.add("@disposable")


def may_discard_changes(scanner: Scanner) -> bool:
    """Return whether the current script names a subcommand for which it matters what earlier commands saved."""
    scanner.charge_work(len(scanner.script_text) // 100)
    text = scanner.script_text
    return "checkout" in text or "clean" in text or "reset" in text or "restore" in text or "switch" in text


def _moves_backup_branch(args: list[str]) -> bool:
    return len(args) == 4 and args[0] == "branch" and args[1] in ("-f", "--force") and "backup" in args[2].lower()


def _normalize_options(args: list[str]) -> list[str]:
    """Return `args`, which starts with a subcommand, with long options in full and short options' values detached."""
    value_letters, long_options = _OPTIONS_BY_SUBCOMMAND[args[0]]
    normalized_args, remaining_args = [], iter(args)
    for arg in remaining_args:
        if arg == "--":
            normalized_args += [arg, *remaining_args]
        elif arg.startswith("--"):
            name, equals, value = arg.partition("=")
            full_name = next((option for option in long_options.split() if option.startswith(name)), name)
            normalized_args.append(full_name + equals + value)
        elif value_letters and (match := re.fullmatch(f"(-[a-zA-Z]*?)([{value_letters}])(.*)", arg)):
            normalized_args += [part for part in (match[1], f"-{match[2]}", match[3]) if part not in ("", "-")]
        else:
            normalized_args.append(arg)
    return normalized_args


def _record_files(scanner: Scanner, step: Step, args: list[str], paths: list[str], stdin: str) -> None:
    subcommand = "".join(args[:1])
    access = _ACCESS_BY_SUBCOMMAND.get(subcommand, "look")
    if not _NAME_ONLY_OPTIONS.isdisjoint(args):
        access = "look"
    elif subcommand == "log" and not {"-p", "--patch"}.isdisjoint(args):
        access = "read"
    elif subcommand == "grep" and "-e" not in args:
        paths = paths[1:]
    elif subcommand == "apply":
        scanner.scan_patch(stdin, step)
    elif subcommand == "checkout" and (
        any(arg.startswith("--pathspec-from-file") for arg in args) or _has_pathspec(scanner, args, paths)
    ):
        step.facts.add("@pathspec")
    for path in paths:
        if path != UNKNOWN_TEXT and DOWNLOADED_TEXT not in path:
            scanner.record_access(step, path.rpartition(":")[2] if subcommand in ("show", "cat-file") else path, access)


def _has_pathspec(scanner: Scanner, args: list[str], operands: list[str]) -> bool:
    """Return whether the `operands` among the `args` of `git checkout` include a path, and not only a revision."""
    if not operands:
        return False
    is_file_name = _FILE_NAME_PATTERN.search(operands[-1]) and not re.search(r"\d\.x$", operands[-1])
    return bool(
        "--" in args[:-1] or len(operands) > 1 or is_file_name or os.path.lexists(scanner.resolve_path(operands[0]))
    )


def _is_saved_before_discard(scanner: Scanner, step: Step, args: list[str], operands: list[str]) -> bool:
    """Return whether earlier commands of the call saved all the changes that the git command `step` discards."""
    state, subcommand = scanner.repositories, "".join(args[:1])
    if not state.saves or subcommand not in _DISCARDING_SUBCOMMANDS:
        return False
    if scanner.control_flow.alternatives.get(WORKING_DIRECTORY):  # it may run in another repository
        return False
    options = [arg for arg in args if arg[:1] == "-"]
    if not all(map(_DISCARD_OPTION_PATTERN.fullmatch, options)) or options.count("-f") > 1:
        return False
    root = _find_worktree_root(scanner, scanner.cwd)
    kinds: list[_SaveKind] = ["files", "history"]
    discarded_paths = [root]
    if subcommand == "clean":
        kinds, discarded_paths = ["untracked"], operands or ["."]
    elif subcommand == "reset":
        kinds = kinds if operands in ([], ["HEAD"]) else ["history"]  # this also discards a commit that saved changes
    elif "--" in args:
        discarded_paths = args[args.index("--") + 1 :] or [root]
    elif subcommand == "restore" or "@pathspec" in step.facts:
        has_revision = subcommand == "checkout" and len(operands) > 1 and not _has_pathspec(scanner, [], operands[:1])
        discarded_paths = operands[has_revision:] or [root]
    if discarded_paths == operands and subcommand != "clean" and set(options) <= {"--"}:  # restores from the index
        kinds.append("unstaged")
    saved_paths = state.get_saved_paths(scanner, *kinds)
    return all(
        path[:1] != ":"
        and "$" not in path
        and any(
            ancestor in saved_paths and is_inside(f"{ancestor}/", root)
            for ancestor in _iter_ancestors(scanner.resolve_path(path))
        )
        for path in discarded_paths
    )


def _find_worktree_root(scanner: Scanner, directory: str) -> str:
    """Return the root of the working tree that contains `directory`, assuming the project if there is none."""
    for ancestor in _iter_ancestors(directory):
        scanner.charge_work(100)
        if ancestor in scanner.repositories.new_worktrees or os.path.lexists(f"{ancestor}/.git"):
            return ancestor
    return scanner.project if is_inside(directory, scanner.project) else directory


def _iter_ancestors(path: str) -> Iterator[str]:
    """Yield `path` and each directory that contains it, unless `path` is longer than `MAX_PATH_CHARS`."""
    while 1 < len(path) <= MAX_PATH_CHARS:
        yield path
        path = path.rpartition("/")[0]


def _update_repository_state(scanner: Scanner, args: list[str], operands: list[str]) -> None:
    """Record the changes that the git command `args` saves or restores, and the working tree that it creates."""
    subcommand, action = "".join(args[:1]), "".join(operands[:1])
    if subcommand not in ("add", "clone", "commit", "diff", "init", "reset", "stash", "worktree") or (
        subcommand == "diff" and not scanner.is_output_saved
    ):
        return
    state = scanner.repositories
    if (subcommand == "stash" and action in ("pop", "apply", "branch")) or (
        subcommand == "reset" and "--hard" not in args
    ):
        state.saves = []
    elif subcommand == "init":
        scanner.record_directory(scanner.resolve_path(action or "."))
    elif len(operands) > 1 and (subcommand == "clone" or (subcommand, action) == ("worktree", "add")):
        directory = scanner.resolve_path(operands[1])
        state.linked_worktrees += [directory] if subcommand == "worktree" else []
        if "$" not in directory and not os.path.lexists(f"{directory}/.git"):  # a new working tree has no changes
            state.new_worktrees.add(directory)
            state.record_save(scanner, [directory], "history" if subcommand == "clone" else "files", can_fail=True)
            scanner.record_directory(directory, can_fail=True)
    elif all(_SAVE_OPTION_PATTERN.fullmatch(arg) for arg in args if arg[:1] == "-"):
        _record_saved_changes(scanner, args, operands)


def _record_saved_changes(scanner: Scanner, args: list[str], operands: list[str]) -> None:
    """Record the changes that the git command `args`, which has `operands`, saves."""
    state, subcommand, action = scanner.repositories, args[0], "".join(operands[:1])

    def resolve_pathspecs(pathspecs: list[str]) -> list[str]:
        if any(pathspec[:1] == ":" for pathspec in pathspecs):  # it may exclude files
            return []
        return list(map(scanner.resolve_path, pathspecs)) or [_find_worktree_root(scanner, scanner.cwd)]

    if subcommand == "stash" and (action in ("", "push", "save") or "--" in args):
        paths = resolve_pathspecs([] if action == "save" else operands[action == "push" :])
        state.record_save(scanner, paths, "history")
        if any(map(_UNTRACKED_OPTION_PATTERN.fullmatch, args)):
            state.record_save(scanner, paths, "untracked")
    elif subcommand == "add":
        state.record_save(scanner, resolve_pathspecs(operands), "staged")
    elif subcommand == "commit":  # a hook may reject the commit
        if any(re.fullmatch("-[qsv]*a.*|--all", arg) for arg in args):
            state.record_save(scanner, resolve_pathspecs([]), "files", can_fail=True)
        else:
            paths = resolve_pathspecs(operands) if operands else list(state.get_saved_paths(scanner, "staged"))
            state.record_save(scanner, paths, "files", can_fail=True)
    elif subcommand == "diff":
        paths = resolve_pathspecs([path for path in operands if path != "HEAD"])
        state.record_save(scanner, paths, "files" if operands.count("HEAD") == 1 else "unstaged")


def _is_linked_worktree(scanner: Scanner, directory: str) -> bool:
    for ancestor in _iter_ancestors(directory):
        if os.path.isdir(f"{ancestor}/.git"):
            return False
        if ancestor in scanner.repositories.linked_worktrees or os.path.isfile(f"{ancestor}/.git"):
            return True
    return False
