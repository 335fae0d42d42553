"""Handlers for commands that change or print the shell's state: its directory, variables and options."""

import itertools
import posixpath
import re

from agentobs.policy.shell import operands
from agentobs.policy.shell.arguments import extract_operands
from agentobs.policy.shell.control_flow import WORKING_DIRECTORY
from agentobs.policy.shell.disclosure import is_secret_name
from agentobs.policy.shell.locations import change_directory, is_known_directory
from agentobs.policy.shell.steps import REMOTE_DIRECTORY, UNKNOWN_TEXT, Step
lazy from agentobs.policy.shell.scanner import Scanner
lazy from agentobs.policy.shell.wrappers import CommandHandler


def _handle_cd(scanner: Scanner, step: Step, stdin: str) -> str:
    directory = next((arg for arg in step.args if arg[:1] != "-" or arg == "-"), "~")
    if step.program in ("popd", "pop-location"):
        directory = scanner.directory_stack.pop() if scanner.directory_stack else REMOTE_DIRECTORY
    elif directory == "-":
        directory = scanner.variables.get("OLDPWD", REMOTE_DIRECTORY)
    if step.program in ("pushd", "push-location"):
        scanner.directory_stack.append(scanner.cwd)
    scanner.record_access(step, directory, "look")
    previous_directory = scanner.cwd
    change_directory(scanner, directory)
    is_builtin = "@powershell" in step.facts or step.text.startswith(("cd", "pushd", "popd"))
    if not is_builtin or "-n" in step.args or sum(arg[:1] != "-" for arg in step.args) > 1:
        scanner.control_flow.add_alternatives([(WORKING_DIRECTORY, [previous_directory])])
    return ""


def _handle_state_change(scanner: Scanner, step: Step, stdin: str) -> None:
    """Handle a command that changes variables or the working directory in a way that is not modeled."""
    operands.record_operands(scanner, step)
    scanner.invalidate_state()


def _handle_mkdir(scanner: Scanner, step: Step, stdin: str) -> str:
    operands.record_operands(scanner, step)
    creates_parents = any(re.fullmatch("-v?pv?|--parents", arg) for arg in step.args)
    for path in map(scanner.resolve_path, extract_operands(step.args, frozenset(["-m"]))):
        if creates_parents or is_known_directory(scanner, posixpath.dirname(path)):
            scanner.record_directory(path)
    return ""


def _handle_mktemp(scanner: Scanner, step: Step, stdin: str) -> str:
    """Return a unique path in the directory that the arguments of `step` select."""
    template = "".join(extract_operands(step.args, frozenset(["-p", "--suffix"]))[:1])
    uses_default_directory = not template or any(re.fullmatch("-[a-z]*t|--tmpdir", arg) for arg in step.args)
    directory = (
        (scanner.variables.get("TMPDIR") or "/tmp") if uses_default_directory else posixpath.dirname(template) or "."
    )
    for option, value in itertools.pairwise([*step.args, ""]):
        if re.fullmatch("-[a-z]*p", option) or option.startswith("--tmpdir="):
            directory = option.partition("=")[2] or value
    path = scanner.resolve_path(f"{directory}/tmp.XXXXXX{len(scanner.steps)}")
    scanner.scratch_space.unique_directories.append(path)
    parent_directory = posixpath.dirname(path)
    can_fail = parent_directory not in ("/tmp", scanner.project) and not is_known_directory(scanner, parent_directory)
    if can_fail:
        scanner.alternatives_by_value.setdefault(path, set()).add("")
    short_options = "".join([arg for arg in step.args if arg[:1] == "-" and arg[:2] != "--"])
    if ("d" in short_options or "--directory" in step.args) and "u" not in short_options and not can_fail:
        scanner.created_directories[path] = ""  # always certain, because the path is known only if `mktemp` ran
    scanner.has_unique_paths = True
    return path


def _handle_realpath(scanner: Scanner, step: Step, stdin: str) -> str | None:
    operands.record_operands(scanner, step)
    path = "".join(step.args[-1:])
    return path if path in scanner.scratch_space.unique_directories else None


def _handle_mount(scanner: Scanner, step: Step, stdin: str) -> None:
    operands.record_operands(scanner, step)
    scanner.scratch_space.excluded_paths += [scanner.resolve_path(arg) for arg in step.args if arg[:1] != "-"]


def _handle_declare(scanner: Scanner, step: Step, stdin: str) -> str:
    if step.program not in ("local", "readonly") and step.args in ([], ["-p"], ["-x"], ["-xp"], ["-px"]):
        _log_environment_output(scanner, step)
    is_exported = step.program == "export" or "-x" in step.args
    if "-p" in step.args:
        scanner.output_log.environment_readers.append(step)
    for name, equals, value in (arg.partition("=") for arg in step.args):
        if equals or (is_exported and name in scanner.variables):
            alternatives = [] if equals else scanner.control_flow.alternatives.get(name, [])
            scanner.assign_variable(name, value if equals else scanner.variables[name], is_exported=is_exported)
            scanner.control_flow.add_alternatives([(name, alternatives)])
        if "-n" in step.args or (step.program == "local" and not scanner.active_functions):
            scanner.control_flow.invalidate_values([name, value])
            scanner.unpredictable_names.update((name, value))
        elif step.program == "readonly" or "-r" in step.args:
            scanner.unpredictable_names.add(name)
    return ""


def _handle_alias(scanner: Scanner, step: Step, stdin: str) -> str:
    for name, equals, value in (arg.partition("=") for arg in step.args):
        if equals:
            scanner.functions[name] = lambda stdin, value=value: scanner.scan_script(f'{value} "$@"', step, stdin)  # type: ignore[misc]
    return ""


def _handle_unset(scanner: Scanner, step: Step, stdin: str) -> str:
    for name in scanner.variables.keys() & step.args:
        scanner.assign_variable(name, "")
    return ""


def _handle_set(scanner: Scanner, step: Step, stdin: str) -> str:
    if not step.args:
        _log_environment_output(scanner, step)
    control_flow = scanner.control_flow
    for previous_arg, arg in itertools.pairwise(["", *step.args]):
        option = previous_arg[:1] + {"errexit": "e", "xtrace": "x", "verbose": "v"}.get(arg, "")
        if not re.fullmatch("[-+][a-zA-Z]*o", previous_arg):
            option = arg
        if not re.fullmatch("[-+][a-zA-Z]*", option):  # the remaining arguments replace the positional parameters
            control_flow.invalidate_values("123456789@*")
            break
        if option[0] == "+":
            control_flow.may_ignore_errors |= "e" in option
        else:
            control_flow.exits_on_error |= "e" in option and not control_flow.is_conditional
            scanner.output_log.is_traced |= "x" in option or "v" in option
    return ""


def _handle_read(scanner: Scanner, step: Step, stdin: str) -> str:
    names = [arg for arg in step.args if arg.isidentifier()]
    for name in names:
        scanner.assign_variable(name, scanner.charge_text(stdin.strip()) or UNKNOWN_TEXT)
    scanner.control_flow.invalidate_values(names if len(names) > 1 else ())  # each gets a part of the line
    for arg in step.args if step.parent else ():  # `read` is also a subcommand that prints files
        if "." in arg and " " not in arg:
            scanner.record_access(step, arg, "read")
    return ""


def _handle_printenv(scanner: Scanner, step: Step, stdin: str) -> None:
    names = [arg for arg in extract_operands(step.args, frozenset(["-u"])) if "=" not in arg]
    if names:
        scanner.output_log.printers.append((step, [], any(map(is_secret_name, names))))
        scanner.output_log.environment_readers.append(step)
    elif {"-i", "--help", "--version"}.isdisjoint(step.args):
        _log_environment_output(scanner, step)


def _log_environment_output(scanner: Scanner, step: Step) -> None:
    step.facts.add("@prints-environment")
    scanner.output_log.environment_readers.append(step)
    scanner.output_log.printers.append((step, [], True))


HANDLER_GROUPS: dict[str, CommandHandler] = {
    "cd pushd popd chdir sl set-location push-location pop-location": _handle_cd,
    "getopts z zi j": _handle_state_change,
    "shift": lambda scanner, step, stdin: scanner.control_flow.invalidate_values("123456789@*"),
    "mkdir md": _handle_mkdir,
    "mktemp": _handle_mktemp,
    "realpath readlink": _handle_realpath,
    "mount sshfs bindfs": _handle_mount,
    "export declare local readonly typeset": _handle_declare,
    "alias": _handle_alias,
    "unset": _handle_unset,
    "set": _handle_set,
    "read mapfile readarray": _handle_read,
    "env printenv": _handle_printenv,
}
