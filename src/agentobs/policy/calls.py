"""Conversion of any agent's tool call into the steps that it would execute."""

import functools
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from agentobs._util.tool_kinds import COMMAND_FIELDS, PATH_FIELDS, Kind, get_tool_kind
from agentobs.policy import code_arguments
from agentobs.policy.conditions import get_fields, to_text
from agentobs.policy.globs import compile_lazily, compile_text_glob
from agentobs.policy.shell import steps
from agentobs.policy.shell.scanner import Scanner
from agentobs.policy.shell.steps import Access, ComplexityError, Step

_SHELL_FIELDS = (*COMMAND_FIELDS, "commands", "chars", "input", "")
_PLAIN_FIELDS = frozenset(["command", "description", "timeout", "run_in_background"])
_AMBIGUOUS_TOOL_NAMES = ("execute",)  # a shell in one agent, but also a common name for code and SQL tools
_SIZED_TYPES = (str, list, tuple)
_DIRECTORY_FIELDS = ("workdir", "cwd", "dir_path", "directory", "working_directory")
_PATCH_FIELDS = ("command", "patchText", "patch", "input")
_MOVE_FIELDS = ("source", "destination", "src", "dst", "old_path", "new_path")
_GLOB_FIELDS = ("glob", "include", "include_pattern", "includePattern", "file_glob", "file_pattern", "filePattern")
# Other names for a file argument. One that names a key or a configuration file is used by the tool, not printed.
_PATH_FIELD_PATTERN = compile_lazily(
    r"(?i)(?!.*(?:key|cert|config|env|identity|json|x_?path))\w*?(?:path|file|file_?name)s?"
)
_PROCESS_INPUT_FIELDS = ("data", "input", "text", "literal", "keys", "chars")
_PROCESS_TOOL_PATTERN = compile_lazily(
    "^(?:bash_?)?process$|(?:interact|write|send).*(?:process|terminal|stdin|shell)|send.?keys"
)
_QUERY_FIELDS = ("sql", "query", "statement")
_DISCARD_FIELDS = ("discard_changes", "discardChanges")
_DISPATCHING_TOOLS = ("tool_call", "call_tool")  # these run the tool that their `name` argument selects
_SHELL_TOOL_PATTERN = compile_lazily("bash|shell|command|cmd", re.IGNORECASE)
_SCALAR_TYPES = (str, bytes, int, float, list, os.PathLike)
_LISTING_TOOL_PATTERN = compile_lazily("^ls$|glob|list|^find$|findfiles|^file_search$|info|stat|exists|tree")
_SQL_TOOL_PATTERN = compile_lazily("sql|database|postgres|supabase|snowflake|(?<![a-z])db")
_OVERWRITING_TOOL_PATTERN = compile_lazily("write|save|create|put|copy|download")
_PATH_PREFIX_PATTERN = compile_lazily("^(?:@|file://)")
_READ_ONLY_TOOL_PATTERN = compile_lazily(
    "read|view|get|show|load|search|grep|cat|open|fetch|upload|send|attach|parse|analy|summar"
)


_resolve_project_directory = functools.lru_cache(maxsize=64)(steps.to_absolute_path)


class ParsedCall:
    """A tool call and the steps extracted from it.

    If scanning fails, `error_message` holds the cause and `steps` holds the steps extracted before the failure.
    """

    def __init__(
        self,
        tool: str,
        tool_input: object,
        cwd: str | os.PathLike[str] | None,
        kind: Kind | None,
        include_metadata_access: bool = True,
    ) -> None:
        """Resolve the call's paths against `cwd`; `scan_arguments` then extracts its steps.

        If `include_metadata_access` is false, files of which a command reads only the name or metadata are omitted.
        """
        self.tool = tool
        self.kind = kind or _infer_kind(tool)
        self.arguments = decode_arguments(tool_input) if isinstance(tool_input, str) else tool_input
        if tool in _DISPATCHING_TOOLS and isinstance(self.arguments, Mapping) and "arguments" in self.arguments:
            self.tool, self.arguments = to_text(self.arguments.get("name") or tool), self.arguments["arguments"]
            self.arguments = decode_arguments(self.arguments) if isinstance(self.arguments, str) else self.arguments
            self.kind = kind or get_tool_kind(self.tool)
        self.home = steps.get_home_directory()
        directory = os.fspath(cwd) if cwd else "."
        self.cwd = _resolve_project_directory(
            directory, "/" if directory[0] == "/" else _get_working_directory(), self.home
        )
        self._scanner = Scanner(self.cwd, self.home, include_metadata_access)
        self.steps = self._scanner.steps
        self.output_log = self._scanner.output_log
        self.original_paths: dict[str, list[str]] = {}  # the unresolved forms of each path
        self.error_message: str | None = None
        self._has_explicit_kind = kind is not None
        self._text: str | None = None
        self._glob_results: dict[str, bool] = {}

    @property
    def text(self) -> str:
        """The full command of a shell tool, or the input of any other tool as JSON."""
        if self._text is None:
            self._text = to_text(self.arguments)
        return self._text

    def matches_glob(self, pattern: str) -> bool:
        if pattern not in self._glob_results:
            self._glob_results[pattern] = compile_text_glob(pattern)(self.text)
        return self._glob_results[pattern]

    def scan_arguments(self, argument: str | None) -> None:
        try:
            self._scan_fields(argument)
            self.error_message = self._scanner.error_message
        except ComplexityError as error:
            self.error_message = str(error)
        except RecursionError:
            self.error_message = "the input exceeds the recursion limit"
        if not self.steps:
            self.steps.append(Step(self._text or ""))
        if self.output_log.printers:
            self.output_log.resolve_facts()

    def _scan_fields(self, argument: str | None) -> None:
        arguments: Any = self.arguments
        is_plain = self.kind == "shell" and not argument and type(arguments) is dict
        if (
            is_plain
            and arguments.keys() <= _PLAIN_FIELDS
            and type(command := arguments.get("command")) is str
            and command
        ):
            self._text = command.strip()  # a shortcut for the most common call
            self._scanner.scan_script(command, None, "", _get_dialect(self.tool))
            return
        fields = _flatten_arguments(self.arguments, argument)
        should_infer_kind = self.kind in ("other", "mcp") and not self._has_explicit_kind
        field_names = (argument, "") if argument else _SHELL_FIELDS if self.kind == "shell" else COMMAND_FIELDS
        if should_infer_kind and not argument:
            fields = self._scan_custom_fields(fields)
        runs_code = bool(self.steps) and any(step.program for step in self.steps)
        commands = {}
        for name in field_names:
            if (
                name in fields
                and (value := fields[name]) is not None
                and (not isinstance(value, _SIZED_TYPES) or value)
            ):
                commands[name] = value
        if commands and (self.kind == "shell" or (should_infer_kind and argument not in PATH_FIELDS)):
            # The `script` argument of a tool that is not a shell may be prose, or a language that is not analyzed.
            should_ignore_errors = (
                should_infer_kind
                and list(commands) == ["script"]
                and not argument
                and not _SHELL_TOOL_PATTERN.search(self.tool)
            )
            self._scan_shell(commands, fields)
            self.kind = "shell"
            if should_ignore_errors:
                self._scanner.error_message = None
        elif self.kind == "shell" and (
            self._has_explicit_kind or (len(fields) == 1 and _SHELL_TOOL_PATTERN.search(self.tool))
        ):
            # The text argument is the command, regardless of its name.
            self._scan_shell({name: value for name, value in fields.items() if isinstance(value, _SIZED_TYPES)}, fields)
        if self.kind != "shell" or should_infer_kind:
            self._scan_files(fields, argument)
        if runs_code:  # rules for shell commands also apply to the commands that the code runs
            self.kind = "shell"
        if should_infer_kind:
            for name in _QUERY_FIELDS:
                if isinstance(query := fields.get(name), str) and (
                    name == "sql" or _SQL_TOOL_PATTERN.search(self.tool.lower())
                ):
                    self._scanner.scan_query(query, None)

    def _scan_custom_fields(self, fields: Mapping[str, object]) -> Mapping[str, object]:
        """Scan the code, process input and options in `fields`, and return the fields that remain to be scanned."""
        tool = self.tool.lower()
        if any(fields.get(name) is True for name in _DISCARD_FIELDS):
            self._scanner.add_step(Step(self.tool)).facts.add("@discards-changes")
        if source := code_arguments.find_source_code(tool, fields):
            code_arguments.scan_source_code(self._scanner, self.tool, *source)
            return {name: value for name, value in fields.items() if name != "script"}
        for name in _PROCESS_INPUT_FIELDS:
            if isinstance(text := fields.get(name), str) and _PROCESS_TOOL_PATTERN.search(tool):
                self._scanner.scan_script(text, None)
                self._scanner.error_message = None  # the process may be any program
        return fields

    def _scan_shell(self, commands: dict[str, object], fields: Mapping[str, object]) -> None:
        scanner = self._scanner
        command_texts: list[str] = []
        directory_count = 0
        for name in _DIRECTORY_FIELDS if len(fields) > len(commands) else ():
            if name in fields and isinstance(directory := fields[name], str | os.PathLike):
                if (
                    directory_count := directory_count + 1
                ) > 1:  # the tool uses only one of several directory arguments
                    scanner.invalidate_state()
                scanner.cwd = scanner.resolve_path(to_text(directory))

        for name, value in commands.items():
            if name == "commands" and isinstance(value, list):
                command_texts += map(_format_command, value)
            else:
                command_texts.append(value if isinstance(value, str) else _format_command(value))
        if command_texts and "args" in fields and isinstance(extra_args := fields["args"], list | tuple):
            command_texts[0] += " " + shlex.join(map(to_text, extra_args))
        self._text = "\n".join(command_texts).strip()
        self.kind = "shell"
        for text in command_texts:
            scope = scanner.control_flow.enter_scope() if len(command_texts) > 1 else None
            scanner.scan_script(text, None, "", _get_dialect(self.tool))
            if scope:  # each command may run in its own shell
                scanner.control_flow.exit_scope(scope, restores_directory=False)

    def _scan_files(self, fields: Mapping[str, object], argument: str | None) -> None:
        name, step = self.tool.lower(), Step(self.tool, parent=self.steps[0] if self.steps else None)
        if self._text is None and isinstance(command := fields.get("command"), str):
            self._text = command or None
        access = "read" if fields.get("command") == "view" else _infer_access(name, self.kind)
        field_names = (argument,) if argument else (*PATH_FIELDS, *_MOVE_FIELDS) if "file" in name else PATH_FIELDS
        values = [fields[name] for name in field_names if name in fields]
        if not argument and not values and _names_file_operation(name):
            values = [value for key, value in fields.items() if _PATH_FIELD_PATTERN.fullmatch(str(key)[:64])]
        if self.kind in ("read", "write", "edit"):
            patches = [text for name in (*_PATCH_FIELDS, "") if isinstance(text := fields.get(name), str)]
            for patch in patches:
                self._scanner.scan_patch(patch, step)
            if not values and not step.files and ("" in fields or self._has_explicit_kind):
                values = list(fields.values())[:1]
            values += [fields.get(name) for name in ("edits", "replacements", "files", "include")]
        elif self.kind == "search" and access == "read":
            directory = next(_iter_paths(values or [fields.get("dir_path")]), ".")
            values += [f"{directory}/{glob}" for glob in _iter_paths(list(map(fields.get, _GLOB_FIELDS)))]
        if "url" in fields and str(fields["url"]).startswith("file:"):
            values.append(fields["url"])
        patched_file_count = len(step.files)
        for path in _iter_paths(values) if values else ():
            self._scanner.record_access(step, _PATH_PREFIX_PATTERN.sub("", path.strip()), access, follow_symlinks=True)
            self.original_paths.setdefault(self._scanner.resolve_path(path), []).append(path.replace("\\", "/"))
        if step.files:
            if access == "write" and not (
                self.kind == "write" or _OVERWRITING_TOOL_PATTERN.search(name) or fields.get("command") == "create"
            ):
                step.edited_paths += tuple(path for path, _ in step.files[patched_file_count:])
            self.steps.append(step)


def get_opaque_kind(tool: str, arguments: dict[str, object]) -> Kind | None:
    """Return the kind of a custom `tool` if `ParsedCall` would find nothing to scan in `arguments`, else `None`."""
    if (tool_summary := _summarize_tool(tool)) is None or not tool_summary[1].isdisjoint(arguments):
        return None
    kind, _, has_other_path_fields = tool_summary
    if has_other_path_fields and any(_PATH_FIELD_PATTERN.fullmatch(str(name)[:64]) for name in arguments):
        return None
    if "url" in arguments and str(arguments["url"]).startswith("file:"):
        return None
    return kind if _has_scalar_value(arguments) or not arguments else None  # an enclosing object would be unwrapped


@functools.lru_cache(maxsize=1024)
def _summarize_tool(tool: str) -> tuple[Kind, frozenset[str], bool] | None:
    """Return a custom `tool`'s kind, its scanned fields and whether others may be paths; `None` for other tools."""
    name, kind = tool.lower(), _infer_kind(tool)
    if kind not in ("other", "mcp") or tool in _DISPATCHING_TOOLS:
        return None
    field_names = {*COMMAND_FIELDS, *PATH_FIELDS, *_DISCARD_FIELDS, *code_arguments.CODE_FIELDS, "sql"}
    field_names.update(_MOVE_FIELDS if "file" in name else ())
    field_names.update(_PROCESS_INPUT_FIELDS if _PROCESS_TOOL_PATTERN.search(name) else ())
    field_names.update(_QUERY_FIELDS if _SQL_TOOL_PATTERN.search(name) else ())
    return kind, frozenset(field_names), _names_file_operation(name)


@functools.lru_cache(maxsize=1024)
def _infer_kind(tool: str) -> Kind:
    return "other" if tool.lower() in _AMBIGUOUS_TOOL_NAMES else get_tool_kind(tool)


@functools.lru_cache(maxsize=1024)
def _get_dialect(tool: str) -> str:
    name = tool.lower()
    return "powershell" if "powershell" in name or (os.name == "nt" and name != "bash") else "bash"


def _has_scalar_value(fields: Mapping[str, object]) -> bool:
    for value in fields.values():  # noqa: SIM110 (a generator takes three times as long)
        if isinstance(value, _SCALAR_TYPES):
            return True
    return False


@functools.lru_cache(maxsize=1024)
def _names_file_operation(tool: str) -> bool:
    """Return whether the name `tool` contains a verb for reading or modifying a file."""
    return bool(re.search("read|view|write|edit|replace|insert|create|delete|remove|upload|grep|search", tool))


@functools.lru_cache(maxsize=1024)
def _infer_access(tool: str, kind: Kind) -> Access:
    """Infer from the name `tool` and its `kind` how a tool accesses the files in its arguments."""
    if kind == "read":
        return "read"
    if re.search("delete|remove|move|rename", tool):
        return "delete"
    if kind in ("write", "edit") or re.search("write|edit|save|create|put|update|append", tool):
        return "write"
    if _LISTING_TOOL_PATTERN.search(tool):
        return "look"
    return "read" if _READ_ONLY_TOOL_PATTERN.search(tool) or kind in ("search", "web") else "write"


def _flatten_arguments(arguments: object, argument_name: str | None) -> Mapping[str, object]:
    """Return `arguments` by name, unwrapping a single enclosing object unless `argument_name` is set."""
    if (fields := arguments if type(arguments) is dict else get_fields(arguments)) is None:
        return {argument_name or "": arguments}
    if argument_name and "." in argument_name and argument_name not in fields:
        value: object = fields
        for name in argument_name.split("."):
            value = (get_fields(value) or {}).get(name)
        return {**fields, argument_name: value}
    if argument_name or _has_scalar_value(fields):
        return fields
    return {
        name: value for container in (*fields.values(), fields) for name, value in (get_fields(container) or {}).items()
    }


def _format_command(command: object) -> str:
    if isinstance(command, str):
        return command
    if isinstance(command, Mapping) and isinstance(extra_args := command.get("args") or [], list):
        return f"{to_text(command.get('command', command))} {shlex.join(map(to_text, extra_args))}".rstrip()
    if not isinstance(command, list | tuple):
        return to_text(command)
    words = list(map(to_text, command))
    if len(words) == 3 and re.fullmatch(r"(\S*/)?(ba|z|da)?sh -l?c", " ".join(words[:2])):
        return words[2]  # the agent's shell invocation is not part of the command
    return words[0] if len(words) == 1 else shlex.join(words)


def _iter_paths(values: object) -> Iterator[str]:
    if isinstance(values, str | bytes | os.PathLike):
        if values:
            yield to_text(values)
    elif isinstance(values, Mapping):
        yield from _iter_paths([values.get(name) for name in PATH_FIELDS])
    elif isinstance(values, list | tuple | set | frozenset):
        for value in values:
            yield from _iter_paths(value)


def decode_arguments(tool_input: str) -> object:
    """Decode `tool_input` if it is a JSON object, which is how some agents send arguments."""
    if tool_input.lstrip().startswith("{"):
        try:
            return json.loads(tool_input)
        except ValueError:
            pass
    return tool_input


def _get_working_directory() -> str:
    try:
        return os.getcwd().replace("\\", "/")
    except FileNotFoundError:
        return steps.REMOTE_DIRECTORY
