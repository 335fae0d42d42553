"""Discovery of every command that a call would run, including those inside wrappers, shells and interpreters."""

import functools
import os
import re
from collections.abc import Callable, Iterable

from agentobs.policy.globs import compile_lazily
from agentobs.policy.shell import lexer, locations, programs, wrappers
from agentobs.policy.shell.bash import ScriptWalker
from agentobs.policy.shell.control_flow import UNKNOWN_PATH, WORKING_DIRECTORY, ControlFlow
from agentobs.policy.shell.disclosure import OutputLog
from agentobs.policy.shell.git import RepositoryState
from agentobs.policy.shell.scratch import ScratchSpace, get_temporary_root
from agentobs.policy.shell.steps import (
    DOWNLOADED_TEXT,
    MAX_COMMAND_CHARS,
    MAX_FILES,
    MAX_NESTING,
    MAX_PATH_CHARS,
    MAX_STEPS,
    TEMPORARY_DIRECTORY,
    UNKNOWN_TEXT,
    Access,
    ComplexityError,
    ParseError,
    Step,
    to_absolute_path,
)
lazy from agentobs.policy.shell import fish, powershell, sql

_PATCH_HEADER_PATTERN = compile_lazily(
    r"^[ \t]*\*\*\* (?:(Add|Update|Delete|Move) File|Move to):(.+)"
    r"|^--- (?:a/)?([^\t\n]++).*+\n\+\+\+ (?:b/)?([^\t\n]+)",
    re.M,
)
# Only these path variables are read from the environment, so that no secret can appear in a decision.
_DIRECTORY_VARIABLE_PATTERN = compile_lazily(
    r"AGENTOBS_HOME|XDG_\w+_HOME|\w+_(?:HOME|HOME_OVERRIDE|CONFIG_DIR|AGENT_DIR|STATE_DIR)|CLINE_DIR|(?:LOCAL)?APPDATA"
)
_DEFAULT_PATHS_BY_VARIABLE = {
    **dict.fromkeys(["HOME", "USERPROFILE"], ""),
    "XDG_CONFIG_HOME": "/.config",
    "XDG_DATA_HOME": "/.local/share",
    "APPDATA": "/AppData/Roaming",
    "LOCALAPPDATA": "/AppData/Local",
    "AGENTOBS_HOME": "/.agentobs",
    "CLAUDE_CONFIG_DIR": "/.claude",
    "CODEX_HOME": "/.codex",
    "KUBECONFIG": "/.kube/config",
}
_TEMPORARY_DIRECTORY_VARIABLES = ("TMPDIR", "TEMP", "TMP", "RUNNER_TEMP")
_SAME_SHELL_PROGRAMS = (
    "eval",
    "trap",
    "source",
    ".",
    "alias",
)  # the scripts that they run share the caller's variables
_CMDLET_PATTERN = compile_lazily(
    r"\b(?:Get|Set|New|Remove|Test|Select|Where|ForEach|Write|Invoke|Start|Stop)-[A-Z][a-z]"
)
# Loops and variables can multiply a short text, so the total work per call is limited to this many characters.
_MAX_WORK_CHARS = 16 * MAX_COMMAND_CHARS
_FILE_COST_CHARS = _MAX_WORK_CHARS // MAX_FILES


class Scanner:
    """The state of the static analysis of one call.

    Entering it as a context manager increases the nesting depth by one.
    """

    def __init__(self, project: str, home: str, include_metadata_access: bool) -> None:
        self.include_metadata_access = include_metadata_access  # whether to record "look" accesses
        self.project = project
        self.cwd: str = project
        self.home = home
        self.steps: list[Step] = []
        self.error_message: str | None = None
        self.variables: dict[str, str] = {}
        self.file_contents: dict[str, str] = {}  # files written earlier in the call
        self.functions: dict[str, Callable[[str], str]] = {}
        self.active_functions: set[str] = set()  # the functions being scanned, to prevent infinite recursion
        # The scans that run after the current script: its exit traps, and the functions that it has not called.
        self.deferred_scans: dict[str, Callable[[], object]] = {}
        self.control_flow = ControlFlow()
        self.output_log = OutputLog(self.steps)
        self.is_output_saved = False  # whether the current command's standard output is redirected to a file
        self.created_directories: dict[str, str] = {}  # the key of the effect that creates each directory
        self.script_text = ""  # the outermost script
        self.has_unique_paths = False  # whether the call runs `mktemp`
        self._has_custom_separator = False  # whether `IFS` changes how values are split into words
        self._rewritten_paths: set[str] = set()  # the files whose text may differ from `file_contents`
        self.directory_stack: list[str] = []
        self.unverified_directories: set[str] = set()  # the targets of `cd` that are not known to exist
        self.unpredictable_names: set[str] = set()  # read-only variables and the targets of name references
        self._unexported_names: set[str] = set()
        self._hidden_names: set[str] = set()  # the variables that the current shell did not inherit
        self.alternatives_by_value: dict[str, set[str]] = {}  # what each expanded value may be instead
        self._depth = 0
        self._remaining_chars = _MAX_WORK_CHARS

    @functools.cached_property
    def scratch_space(self) -> ScratchSpace:
        return ScratchSpace(self.project, self.home)

    @functools.cached_property
    def repositories(self) -> RepositoryState:
        return RepositoryState()

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise ComplexityError(f"the nesting depth exceeds {MAX_NESTING}")

    def __exit__(self, *exc_info: object) -> None:
        self._depth -= 1

    def charge_work(self, char_count: int) -> None:
        """Deduct `char_count` from the work limit, and raise `ComplexityError` if the limit is exceeded."""
        self._remaining_chars -= char_count
        if self._remaining_chars < 0:
            raise ComplexityError(f"the expanded command exceeds {_MAX_WORK_CHARS} characters or {MAX_FILES} files")

    def charge_text(self, text: str) -> str:
        """Deduct the length of `text` from the work limit, and return `text`."""
        self.charge_work(len(text) + 10)
        return text

    def add_step(self, step: Step) -> Step:
        if len(self.steps) >= MAX_STEPS:
            raise ComplexityError(f"the call runs more than {MAX_STEPS} commands")
        self.steps.append(step)
        return step

    def get_variable(self, name: str) -> str | None:
        if name in self.variables:
            return self.variables[name]
        if name in ("PWD", "CLAUDE_PROJECT_DIR"):
            return self.cwd if name == "PWD" else self.project
        if name == "IFS" or name in _TEMPORARY_DIRECTORY_VARIABLES:
            return " " if name == "IFS" else TEMPORARY_DIRECTORY
        if _DIRECTORY_VARIABLE_PATTERN.fullmatch(name) and (directory := os.environ.get(name)):
            return directory
        return self.home + _DEFAULT_PATHS_BY_VARIABLE[name] if name in _DEFAULT_PATHS_BY_VARIABLE else None

    def assign_variable(self, name: str, value: str, *, is_exported: bool = False) -> str:
        """Set the variable `name` to `value`, and return its previous value, which is empty if it had none."""
        previous_value = (self.get_variable(name) or "").removesuffix(TEMPORARY_DIRECTORY)
        self.control_flow.record_assignment(name, previous_value)
        if is_exported:
            self._unexported_names.discard(name)
        elif not previous_value:
            self._unexported_names.add(name)
        self._hidden_names.discard(name)
        if name == "IFS" and value.strip() and not is_exported:
            self._has_custom_separator = True
        self.variables[name] = value
        if name in self.unpredictable_names:
            self.control_flow.invalidate_values([name])
        return previous_value

    def invalidate_state(self) -> None:
        """Record that a command may have changed the working directory and any variable."""
        self.charge_work(50 * len(self.variables))
        self.control_flow.invalidate_values([WORKING_DIRECTORY, *self.variables])

    def invalidate_output(self, words: Iterable[str]) -> None:
        """Record that each of `words`, which a command is predicted to print, may be any other path instead."""
        for word in words:
            self.alternatives_by_value.setdefault(word, set()).add(UNKNOWN_PATH)

    def record_directory(self, path: str, *, can_fail: bool = False) -> None:
        """Record that the current command, which `can_fail`, creates the directory at the absolute `path`."""
        self.created_directories[path] = self.control_flow.record_effect(can_fail=can_fail)

    def expand_variable(self, name: str, fallback: str = "") -> str:
        """Return the value of the variable `name`, or `fallback` if it has none, and note what else it may be."""
        if name == "?":
            return fallback
        value = self.get_variable(name)
        alternatives = {*self.control_flow.alternatives.get(WORKING_DIRECTORY if name == "PWD" else name, ())}
        if self._has_custom_separator:
            alternatives.add(UNKNOWN_PATH)
        if value == TEMPORARY_DIRECTORY:
            alternatives |= {"", *self.scratch_space.list_temporary_roots()}
        elif name in self._hidden_names:
            alternatives.add("")
        elif value is None and name.isidentifier():  # the environment may override `fallback`
            alternatives.add(f"${name}")
        if (value := value or fallback) and alternatives:
            self.alternatives_by_value.setdefault(value, set()).update(item or fallback for item in alternatives)
        return self.charge_text(value)

    def resolve_path(self, path: str) -> str:
        return to_absolute_path(path, self.cwd, self.home)

    def record_access(self, step: Step, path: str, access: Access, *, follow_symlinks: bool = False) -> None:
        """Record that `step` accesses `path` and, if `path` contains a symbolic link, its resolved target."""
        self.charge_work(len(path) + len(self.cwd) + _FILE_COST_CHARS)
        if access == "look" and not (self.include_metadata_access or follow_symlinks):
            return
        absolute_path = to_absolute_path(path, self.cwd, self.home)
        if len(path) > MAX_PATH_CHARS and len(absolute_path) > MAX_PATH_CHARS:
            return
        file_count = len(step.files)
        step.files.append((absolute_path, access))
        if access == "look" or not absolute_path.isprintable():
            return
        if access == "write" and absolute_path in self.file_contents:
            self._rewritten_paths.add(absolute_path)
        may_be_link = follow_symlinks or access in ("write", "delete") or os.access(absolute_path, os.F_OK)
        if may_be_link and os.path.isabs(absolute_path) and not absolute_path.startswith(("/dev/", "/proc/")):
            real_path = self.resolve_symlinks(path, absolute_path, access)
            if real_path != absolute_path:
                step.files.append((real_path, access))
        may_be_scratch = access != "read" and locations.may_be_scratch(self, absolute_path)
        if may_be_scratch and locations.is_scratch_path(self, path if access == "delete" else f"{path}/"):
            self.charge_work(len(step.scratch_files))
            step.scratch_files += tuple(step.files[file_count:])

    def record_write(self, step: Step, path: str, *, preserves_content: bool) -> None:
        """Record that `step` writes `path`; `preserves_content` is true for an append or an in-place edit."""
        file_count = len(step.files)
        self.record_access(step, path, "write")
        if preserves_content:
            self._rewritten_paths.add(self.resolve_path(path))
            step.edited_paths += tuple(absolute_path for absolute_path, _ in step.files[file_count:])

    def resolve_symlinks(self, path: str, absolute_path: str, access: Access) -> str:
        # `link/..` is the parent of the link's target, so the path must not be normalized first.
        has_parent_component = (
            ".." in path and path[0] not in "~$" and len(path) <= MAX_PATH_CHARS and path.isprintable()
        )
        unnormalized_path = os.path.join(self.cwd, path) if has_parent_component else absolute_path
        if access == "delete" and not path.endswith("/"):  # deleting a link leaves its target
            return self.resolve_path(
                os.path.join(os.path.realpath(os.path.dirname(unnormalized_path)), os.path.basename(unnormalized_path))
            )
        return self.resolve_path(os.path.realpath(unnormalized_path))

    def read_file(self, step: Step, path: str) -> str:
        self.record_access(step, path, "read")
        if not self.file_contents:
            return UNKNOWN_TEXT
        content = self.file_contents.get(absolute_path := self.resolve_path(path), UNKNOWN_TEXT)
        if absolute_path in self._rewritten_paths:
            self.invalidate_output(filter(get_temporary_root, self.charge_text(content).split()))
        elif "$" not in content and locations.is_scratch_path(self, f"{path}/") and not os.path.lexists(absolute_path):
            step.scratch_files += ((absolute_path, "read"),)  # the call itself contains all of the file's text
        return content

    def store_output(self, paths: list[str], output: str) -> str:
        """Store `output` as content of each of `paths`, and return the text that remains on standard output."""
        for path in map(self.resolve_path, paths):
            self.file_contents[path] = self.charge_text(self.file_contents.get(path, "") + output)
        return "" if paths else output

    def scan_patch(self, text: str, step: Step) -> None:
        current_path = None
        for verb, header_path, *diff_paths in _PATCH_HEADER_PATTERN.findall(text):
            if header_path and not verb and current_path:
                self.record_access(step, current_path, "delete")
            for path in header_path.split(" -> ") if header_path else set(diff_paths) - {"/dev/null"}:
                current_path = path.strip()
                if verb in ("Delete", "Move"):
                    self.record_access(step, current_path, "delete")
                else:
                    self.record_write(
                        step,
                        current_path,
                        preserves_content=verb == "Update" if header_path else "/dev/null" not in diff_paths,
                    )

    def scan_query(self, text: str, parent: Step | None) -> bool:
        """Add a step for the database statement `text`, and return whether the statement is read-only."""
        step = self.add_step(Step(text.strip(), parent=parent))
        step.facts = sql.classify_statements(self.charge_text(text))
        return not step.facts

    def scan_script(self, text: str, parent: Step | None, stdin: str = "", dialect: str = "bash") -> str:
        """Scan the script `text`, written in `dialect`, and return its predicted output."""
        if len(text) > MAX_COMMAND_CHARS:
            raise ComplexityError(f"the command is longer than {MAX_COMMAND_CHARS // 1024} KiB")
        self.charge_work(4 * len(text))
        if "\ufeff" in text or "\0" in text:
            text = text.lstrip("\ufeff").replace("\0", "")
        self.__enter__()  # faster than `with`
        if parent is None:
            self.script_text = text
        is_new_shell = parent is not None and parent.program not in _SAME_SHELL_PROGRAMS
        hidden_names, scope = self._hidden_names, self.control_flow.enter_scope() if parent else None
        terminator = self.control_flow.terminator
        deferred_scans = self.deferred_scans
        if is_new_shell:
            self.deferred_scans = {}
            self.charge_work(len(self._unexported_names))
            self._hidden_names = set(self._unexported_names)
        try:
            output = self._parse_and_scan_script(text, parent, stdin, dialect)
            while self.deferred_scans and (is_new_shell or parent is None):
                self.deferred_scans.popitem()[1]()
            return output
        finally:
            self._depth -= 1
            self._hidden_names, self.control_flow.terminator = hidden_names, terminator
            self.deferred_scans = deferred_scans
            if scope:
                self.control_flow.exit_scope(scope, restores_directory=False)

    def _parse_and_scan_script(self, text: str, parent: Step | None, stdin: str, dialect: str) -> str:
        try:
            if dialect != "bash":
                return powershell.scan_script(self, text, parent, dialect)
            tree, commands = lexer.parse_script(text)
            return ScriptWalker(self, commands, parent).visit_node(tree, stdin)
        except ParseError as error:
            if dialect != "bash" or not self._scan_other_dialects(text, parent, stdin):
                self.error_message = str(error)
                self._scan_invalid_script(text, parent)
            return UNKNOWN_TEXT

    def _scan_other_dialects(self, text: str, parent: Step | None, stdin: str) -> bool:
        """Scan `text`, which is not valid Bash, as fish or PowerShell, and return whether it is valid in either."""
        if "<<" in text:  # neither has here-documents
            return False
        try:
            if _CMDLET_PATTERN.search(text):
                powershell.scan_script(self, text, parent, "powershell")
                self._scan_invalid_script(text, parent)  # Bash would run the lines before the error
            else:
                tree, commands = lexer.parse_script(fish.translate_to_bash(text))
                ScriptWalker(self, commands, parent).visit_node(tree, stdin)
        except ParseError:
            return False
        return True

    def _scan_invalid_script(self, text: str, parent: Step | None) -> None:
        """Scan the commands in `text`, which has a syntax error, by splitting it at shell operators.

        A shell runs the lines before a syntax error, so approving the call must not let a blocked command run.
        """
        for fragment in re.split(r"[;&|\n(){}`]+", text):
            if words := re.sub("[\"']", "", fragment).split():
                self.scan_command(
                    words[1:] if words[0] in ("then", "do", "else") else words, Step(fragment.strip(), parent=parent)
                )

    def scan_command(self, words: list[str], step: Step, stdin: str = "") -> str:
        """Scan the command `words` as `step`, and return its output, with placeholders for the unknown parts."""
        self.add_step(step)
        if not words:
            return ""
        self.charge_work(len("".join(words)) + len(stdin))
        step.program, step.args = programs.normalize_program_name(words[0]), words[1:]
        output = wrappers.dispatch_command(self, words[0], step, stdin)
        if output is None:  # the output of a filter applied to a download counts as a download
            return DOWNLOADED_TEXT if DOWNLOADED_TEXT in stdin else UNKNOWN_TEXT + "\n"
        return output

    def scan_nested_command(self, parent: Step, words: list[str], stdin: str = "") -> str:
        # Except under these builtins, the command runs in a child process and leaves the shell's state unchanged.
        scope = None if parent.program in ("builtin", "command") else self.control_flow.enter_scope()
        with self:
            output = self.scan_command(words, Step(" ".join(words), parent), stdin)
        if scope:
            self.control_flow.exit_scope(scope, restores_directory=False)
        return output
