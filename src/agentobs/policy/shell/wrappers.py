"""Handlers for commands that run other commands, or whose output determines what runs next."""

import binascii
import itertools
import re
from collections.abc import Callable

from agentobs.policy.globs import compile_lazily
from agentobs.policy.shell import git, locations, management, operands, programs, shell_state
from agentobs.policy.shell.arguments import extract_operands
from agentobs.policy.shell.control_flow import WORKING_DIRECTORY
from agentobs.policy.shell.disclosure import is_env_file
from agentobs.policy.shell.lexer import decode_escapes
from agentobs.policy.shell.program_catalog import CODE_OPTIONS, DATABASE_CLIENTS, DOWNLOADERS, FILE_OPERATIONS, SHELLS
from agentobs.policy.shell.steps import DOWNLOADED_TEXT, REMOTE_DIRECTORY, UNKNOWN_TEXT, Step
lazy from agentobs.policy.shell import inline_code, powershell
lazy from agentobs.policy.shell.scanner import Scanner

type CommandHandler = Callable[[Scanner, Step, str], str | None]

_OPTION_PATTERN = compile_lazily("-.")
_GROUPED_OPTIONS_PATTERN = compile_lazily(r"-(?:[a-df-ln-qs-zBEIOS0-9]|i\.\w+)*([ceE])")  # such as perl's -pie
_MOUNT_POINT_PATTERN = compile_lazily(r"(?::|\b(?:target|dst|destination)=)(/[^:,]*)")
_TOOLCHAIN_SCRIPT_PATTERN = compile_lazily(r"(?:^|/)(?:activate(?:\.\w+)?|nvm\.sh|conda\.sh|\.cargo/env)$")
_SESSION_WRAPPERS = ("tmux", "screen", "git")  # these choose the command's working directory
_ISOLATING_WRAPPERS = (*_SESSION_WRAPPERS, "sudo", "doas", "su")  # these may not pass on the environment
_STDIN_PATHS = ("-", "/dev/stdin", "/dev/fd/0")
_DOWNLOAD_SUBCOMMANDS = {"gh": "api |gist view ", "aws": r"s3 cp \S+ -$", "gsutil": "cat ", "rclone": "cat "}
_WINDOWS_LAUNCHERS = frozenset(["powershell", "pwsh", "cmd", "iex", "invoke-expression", "start-process", "saps"])
_WINDOWS_PROGRAMS = _WINDOWS_LAUNCHERS | {"remove-item", "ri", "rd", "del", "erase", "rmdir"}


def dispatch_command(scanner: Scanner, command_word: str, step: Step, stdin: str) -> str | None:
    """Record the effects of `step`, and return its output, or `None` if the output is unknown.

    `command_word` is the program's name or path as written in the command.
    """
    name = step.program
    if DOWNLOADED_TEXT in command_word and command_word[0] == DOWNLOADED_TEXT:
        step.facts.add("@runs-download")
    elif (
        scanner.file_contents
        and not command_word.isalnum()
        and (content := scanner.file_contents.get(scanner.resolve_path(command_word)))
    ):
        shebang = re.match(r"#!.{0,80}?\b(python|node|ruby|perl|php)", content)
        if "/" in command_word or "\\" in command_word:
            _scan_source(scanner, step, content, shebang[1] if shebang else "sh", is_from_file=True)
    if name in scanner.functions and name not in scanner.active_functions:
        scanner.active_functions.add(name)
        outer_parameters = _set_parameters(scanner, step.args)
        scanner.functions[name](stdin)
        scanner.variables.update(outer_parameters)
        scanner.active_functions.discard(name)
        if name in ("cd", "pushd", "mktemp", "mkdir", "exit", "pwd"):  # the function replaces a modeled command
            locations.exclude_paths(scanner, ["/"])
    elif command_word[:1] == "$" and "/" not in command_word and "".join(step.args[:1])[:1] in "/.~$":  # it may be `cd`
        scanner.control_flow.invalidate_values([WORKING_DIRECTORY])
    if name in _WINDOWS_PROGRAMS and (name != "rmdir" or "/s" in map(str.lower, step.args)):
        if name in _WINDOWS_LAUNCHERS:
            return powershell.handle_launcher(scanner, step, stdin)
        powershell.rewrite_as_rm(step, stdin)
    if name.startswith("git-") and name[4:] in git.DASHED_SUBCOMMANDS:
        step.program, step.args, name = "git", [name[4:], *step.args], "git"
    if name in programs.WRAPPERS and (wrapped_command := programs.unwrap_command(name, step.args)):
        return _scan_wrapped_command(scanner, step, wrapped_command, stdin)
    if handler := _HANDLERS_BY_PROGRAM.get(name):
        return handler(scanner, step, stdin)
    if (name == "su" and {"-h", "-V", "--help", "--version"}.isdisjoint(step.args)) or (
        name in ("sudo", "doas") and not {"-i", "-s", "--login", "--shell"}.isdisjoint(step.args)
    ):
        return _scan_script_file(scanner, step, [], "sh", stdin)  # with no command they start a shell
    if name in DATABASE_CLIENTS or not DATABASE_CLIENTS.isdisjoint(step.args[:2]):
        _handle_database(scanner, step, stdin)
        management.classify_request(scanner, step, command_word)
    elif step.args:
        operands.record_operands(scanner, step)
        # A capitalized word starts a sentence, whereas a cmdlet's name contains a hyphen.
        if name not in FILE_OPERATIONS and not (command_word.istitle() and command_word.isalpha()):
            management.classify_request(scanner, step, command_word)
            _scan_inferred_command(scanner, step, stdin)
        if name in _DOWNLOAD_SUBCOMMANDS and re.match(_DOWNLOAD_SUBCOMMANDS[name], " ".join(step.args)):
            return DOWNLOADED_TEXT
    return None


def _scan_inferred_command(scanner: Scanner, step: Step, stdin: str) -> None:
    """Scan the command line in the arguments of `step`, in case its program is an unknown wrapper."""
    if wrapped_command := programs.infer_wrapped_command(step.program, step.args):
        error_message = scanner.error_message
        _scan_wrapped_command(scanner, step, wrapped_command, stdin or UNKNOWN_TEXT)
        scanner.error_message = error_message  # the text may not be shell


def _scan_wrapped_command(scanner: Scanner, step: Step, wrapped_command: programs.WrappedCommand, stdin: str) -> str:
    cwd, outer_alternatives = scanner.cwd, scanner.control_flow.alternatives
    is_builtin = step.program in ("builtin", "command")
    if step.program == "env" and "".join(wrapped_command.words[:1]) == UNKNOWN_TEXT:  # the assignments are unknown
        words = [word for word in wrapped_command.words if word != UNKNOWN_TEXT]
        scanner.output_log.environment_readers += [step] if words[:1] in ([], ["env"], ["printenv"]) else []
    outer_variables = scanner.variables.copy()
    if not is_builtin:
        scanner.charge_work(10 * (len(outer_alternatives) + len(scanner.variables)))
        scanner.control_flow.alternatives = dict(outer_alternatives)
        _invalidate_wrapper_state(scanner, step, wrapped_command)
    for arg in step.args if wrapped_command.is_remote else ():  # a container's volume holds data from elsewhere
        scanner.scratch_space.excluded_paths += _MOUNT_POINT_PATTERN.findall(arg) if " " not in arg else ()
    if wrapped_command.is_remote or wrapped_command.directory:
        scanner.cwd = (
            REMOTE_DIRECTORY if wrapped_command.is_remote else scanner.resolve_path(wrapped_command.directory or ".")
        )
    elif step.program in ("sudo", "su") and not {"-", "-i", "-l", "--login"}.isdisjoint(step.args[:3]):
        scanner.cwd = scanner.home  # a login shell starts in a home directory
    if wrapped_command.words[:1] == ["-"]:  # `uv run -`
        output = _scan_source(scanner, step, stdin, "python")
    elif wrapped_command.language:
        output = _scan_source(scanner, step, wrapped_command.script or "", wrapped_command.language)
    elif wrapped_command.script is None:
        output = scanner.scan_nested_command(step, wrapped_command.words, stdin)
    else:
        output = scanner.scan_script(wrapped_command.script.strip() or stdin, step, stdin)
    if not is_builtin:
        scanner.cwd = cwd
        for name, value in (*outer_variables.items(), (WORKING_DIRECTORY, None)):
            if scanner.variables.get(name) == value:  # what was unknown to the wrapped command is known again
                scanner.control_flow.alternatives.pop(name, None)
        scanner.control_flow.add_alternatives(outer_alternatives.items())
    return output


def _invalidate_wrapper_state(scanner: Scanner, step: Step, wrapped_command: programs.WrappedCommand) -> None:
    """Record that the wrapper `step` may run `wrapped_command` in another directory or with other variables."""
    wrapper_args = step.args[: len(step.args) - len(wrapped_command.words)]
    if wrapper_args in ([], ["run"]) and step.program not in _ISOLATING_WRAPPERS and not wrapped_command.is_remote:
        return
    has_option = any(arg[:1] == "-" and arg not in ("--", "-y", "--yes") for arg in wrapper_args)
    if (has_option and not wrapped_command.directory) or step.program in _SESSION_WRAPPERS:
        scanner.control_flow.invalidate_values([WORKING_DIRECTORY])

    assigned_names = [arg.partition("=")[0] for arg in wrapper_args if "=" in arg]
    if not git.RELOCATING_VARIABLES.isdisjoint(assigned_names):
        scanner.repositories.is_relocated = True
    resets_environment = has_option or wrapped_command.is_remote or step.program in _ISOLATING_WRAPPERS
    if wrapped_command.script is not None or any(word.endswith("sh") for word in wrapped_command.words):
        scanner.control_flow.invalidate_values(scanner.variables if resets_environment else assigned_names)


def _scan_source(
    scanner: Scanner, step: Step, text: str, language: str, stdin: str = "", *, is_from_file: bool = False
) -> str:
    if text.lstrip().startswith(DOWNLOADED_TEXT):
        step.facts.add("@runs-saved-download" if is_from_file else "@runs-download")
    elif language in SHELLS:
        if text.strip() not in ("", UNKNOWN_TEXT):
            return scanner.scan_script(text, step, stdin)
    else:
        inline_code.scan_inline_code(scanner, step, language, text, stdin)
    return UNKNOWN_TEXT


def _scan_script_file(scanner: Scanner, step: Step, words: list[str], language: str, stdin: str) -> str:
    if not words or words[0] in _STDIN_PATHS:
        if not stdin and scanner.cwd != REMOTE_DIRECTORY and step.program not in ("source", "."):
            step.facts.add("@interactive")
        return _scan_source(scanner, step, stdin, language)
    content = DOWNLOADED_TEXT if "://" in words[0] else scanner.read_file(step, words[0])
    if content != UNKNOWN_TEXT:
        return _scan_source(
            scanner, step, content, language, stdin, is_from_file=not re.match(r"/dev/fd/|\w+://", words[0])
        )
    return scanner.scan_nested_command(step, words, stdin)  # `python manage.py flush` is `manage.py flush`


def _handle_trap(scanner: Scanner, step: Step, stdin: str) -> str:
    """Scan the handler in `step` after the script, when its variables have their final values."""
    scanner.deferred_scans[f"trap {len(scanner.steps)}"] = lambda: _scan_source(
        scanner, step, "".join(step.args[:1]), "sh"
    )
    return ""


def _handle_source(scanner: Scanner, step: Step, stdin: str) -> str:
    scanner.output_log.captures.append(([step], {"@assigns-variables"}))
    path = "".join(step.args[:1])
    absolute_path = scanner.resolve_path(path)
    if not (_TOOLCHAIN_SCRIPT_PATTERN.search(path) or is_env_file(absolute_path)):
        scanner.invalidate_state()
    return _scan_script_file(scanner, step, step.args, "sh", stdin)


def _handle_eval(scanner: Scanner, step: Step, stdin: str) -> str:
    text, step_count = " ".join(step.args), len(scanner.steps)
    if UNKNOWN_TEXT in text:
        scanner.invalidate_state()
    output = _scan_source(scanner, step, text, "sh", stdin)
    scanner.output_log.environment_readers += [
        inner_step for inner_step in scanner.steps[step_count:] if inner_step.program in ("echo", "printf")
    ]
    return output


def _set_parameters(scanner: Scanner, values: list[str], first_position: int = 1) -> dict[str, str]:
    """Assign `values` to the positional parameters from `first_position`, and return the previous parameters."""
    outer_parameters = {name: scanner.variables.pop(name) for name in "123456789@*" if name in scanner.variables}
    scanner.variables.update({str(position): value for position, value in enumerate(values[:9], first_position)})
    scanner.variables["@"] = scanner.variables["*"] = " ".join(values[1 - first_position :])
    return outer_parameters


def _handle_shell(scanner: Scanner, step: Step, stdin: str) -> str | None:
    short_options, index = "", 0
    while index < len(step.args) and (arg := step.args[index]).startswith(("-", "+")) and arg != "-":
        short_options += "c" if arg == "--command" else "" if arg.startswith("--") else arg
        index += 2 if re.fullmatch("[-+][a-z]*[oO]|--rcfile|--init-file", arg) else 1
    remaining_args, cwd = step.args[index:], scanner.cwd
    if "n" in short_options or not {"--version", "--help"}.isdisjoint(step.args[:index]):  # runs nothing
        return None
    scanner.output_log.is_traced |= "x" in short_options or "v" in short_options
    if "c" in short_options and remaining_args:
        outer_parameters = _set_parameters(scanner, remaining_args[1:], 0)
        output = _scan_source(scanner, step, remaining_args[0], "sh", stdin)
        scanner.variables.update(outer_parameters)
    else:
        output = _scan_script_file(scanner, step, [] if "s" in short_options else remaining_args, "sh", stdin)
    scanner.cwd = cwd
    return output


def _handle_interpreter(scanner: Scanner, step: Step, stdin: str) -> str | None:
    name, args = step.program, step.args
    code_options, code_fragments, index = CODE_OPTIONS[name], [], 0
    while index < len(args) and ((arg := args[index]) in code_options or arg == "run" or _OPTION_PATTERN.match(arg)):
        remaining_args = args[index + 1 : index + 2]
        option, equals, value = arg.partition("=")
        if name != "perl" and arg.startswith("-m") and (module := arg[2:] or "".join(remaining_args)):
            words = args[index + (1 if arg[2:] else 2) :]
            return scanner.scan_nested_command(
                step, ["agentobs" if module[:9] == "agentobs." else module, *words], stdin
            )
        if arg in code_options or (
            (group_match := _GROUPED_OPTIONS_PATTERN.fullmatch(arg)) and f"-{group_match[1]}" in code_options
        ):
            code_fragments += remaining_args
            index += 1
        elif (equals and option in code_options) or (arg[:2] in code_options and arg[1] != "-"):
            code_fragments.append(value if option in code_options else arg[2:])
        elif arg in ("-W", "-X", "-r", "--require", "--import", "--loader", "--env-file", "-d"):
            index += 1
        elif arg in ("--version", "--help", "-V", "--check") and not code_fragments:  # later ones go to the code
            return None
        index += 1
    if not code_fragments:
        # An option such as `-v` or `--test` usually replaces the interactive prompt.
        is_prompt = name in ("python", "ipython", "node", "deno") and args in ([], ["-i"], ["-q"], ["-"])
        _scan_script_file(scanner, step, args[index:], name, stdin if is_prompt else stdin or UNKNOWN_TEXT)
        return DOWNLOADED_TEXT if DOWNLOADED_TEXT in stdin else None
    _scan_source(scanner, step, "\n".join(code_fragments), name, stdin)
    is_in_place = name in ("perl", "ruby") and any(re.match("-[a-z0-9]*i", arg) for arg in args[:index])
    for arg in args[index:]:
        if is_in_place:
            scanner.record_write(step, arg, preserves_content=True)
        else:
            scanner.record_access(step, arg, "read")
    return None


def _handle_database(scanner: Scanner, step: Step, stdin: str) -> None:
    files = [arg for arg in step.args if not arg.startswith("-") and ("/" in arg or "." in arg) and ";" not in arg]
    file_contents = [scanner.file_contents.get(scanner.resolve_path(path), "") for path in files]
    query_texts = [
        re.sub(r"^--[\w-]+=|^-[ceQq](?=\w+\s)", "", arg) for arg in step.args if re.search(r"[\s(]|^\.[a-z]+$", arg)
    ]
    are_queries_read_only = all(
        [scanner.scan_query(text, step) for text in (*query_texts, stdin, *file_contents) if text.strip()] or [False]
    )
    for path in files:
        if path not in query_texts:
            is_read_only = (are_queries_read_only and UNKNOWN_TEXT not in stdin) or "-readonly" in step.args
            opens_file = step.program in ("sqlite", "duckdb")
            scanner.record_access(step, path, "look" if not opens_file else "read" if is_read_only else "write")


def _handle_xargs(scanner: Scanner, step: Step, stdin: str) -> str | None:
    args, placeholder, index = step.args, "{}" if step.program == "parallel" else None, 0
    while index < len(args) and (arg := args[index]).startswith("-"):
        if arg.startswith(("-I", "-J", "-i", "--replace")):
            placeholder = "".join(args[index + 1 : index + 2]) if arg in ("-I", "-J") else arg[2:]
            placeholder = placeholder.removeprefix("replace").lstrip("=") or "{}"
        elif arg in ("-a", "--arg-file"):
            stdin = scanner.read_file(step, "".join(args[index + 1 : index + 2]))
        index += 2 if re.fullmatch("-[0rt]*[IJnPLsdEaj]|--(max-args|max-procs|delimiter|arg-file|jobs)", arg) else 1
    words = args[index:]
    items = stdin.split()
    if step.program == "parallel":
        lines = stdin.splitlines()
        if ":::" in words:
            words, lines = words[: words.index(":::")], words[words.index(":::") + 1 :]
            items = [item for item in lines if item != ":::"]
        if not words:  # each input line is a command
            return _scan_source(scanner, step, "\n".join(lines), "sh")
        if index:  # an unlisted option may have taken a value
            words = words[programs.find_known_program(words) or 0 :]
        if len(words) == 1:
            words = ["sh", "-c", words[0] if "{}" in words[0] else words[0] + " {}"]
    items = items or [UNKNOWN_TEXT]
    if not placeholder or not any(placeholder in word for word in words):
        return scanner.scan_nested_command(step, [*(words or ["echo"]), *items])
    return "".join(
        scanner.scan_nested_command(step, [word.replace(placeholder, item) for word in words]) for item in items
    )


def _handle_find(scanner: Scanner, step: Step, stdin: str) -> str:
    args = list(itertools.dropwhile(("-L", "-H", "-P", "-E").__contains__, step.args))
    roots = list(itertools.takewhile(lambda arg: not arg.startswith(("-", "(", "!")), args)) or ["."]
    padded_args = ["", *args, ""]
    names = [
        padded_args[index + 1].rpartition("/")[2]
        for index, predicate in enumerate(padded_args)
        if predicate in ("-name", "-iname", "-path")
        and padded_args[index - 1] not in ("!", "-not")
        and padded_args[index + 2 : index + 4] != ["-prune", "-o"]
    ]
    scanner.charge_work(len(roots) * len(names) * 100)
    names = names or ["empty" if "-empty" in args else "*"]  # deleting empty files loses no data
    path_patterns = [f"{root}/**/{name}" for root in roots for name in names]
    for root in roots:
        scanner.record_access(step, root, "look")
    if "-L" in step.args[:3] or "-follow" in args:  # a symbolic link may lead anywhere
        scanner.scratch_space.symlinks += map(scanner.resolve_path, roots)
    if "-execdir" in args or "-okdir" in args:
        scanner.control_flow.invalidate_values([WORKING_DIRECTORY])
    remaining_args = iter(args)
    for arg in remaining_args:
        if arg == "-delete" and "@deletes-matches" not in step.facts:
            step.facts.add("@deletes-matches")
            operands.record_deletion(scanner, step, path_patterns)
        elif arg in ("-exec", "-execdir", "-ok", "-okdir"):
            words = list(itertools.takewhile(lambda word: word not in (";", "+"), remaining_args))
            for path in path_patterns:
                scanner.scan_nested_command(step, [word.replace("{}", path) for word in words])
        elif arg in ("-fprint", "-fprintf", "-fls"):
            scanner.record_access(step, next(remaining_args, ""), "write")
    if scanner.control_flow.terminator == "|" and not {"-printf", "-exec", "-execdir"}.isdisjoint(args):
        scanner.invalidate_output(path_patterns)  # the output may name other files
    return "\n".join(path_patterns)


def _handle_fd(scanner: Scanner, step: Step, stdin: str) -> None:
    for index, arg in enumerate(step.args):
        if arg in ("-x", "-X", "--exec", "--exec-batch"):
            roots = [root for root in step.args[1:index] if root.startswith(("/", "~", "$", ".."))] or ["."]
            if any(option.startswith(("--search", "--base", "--follow", "-L")) for option in step.args[:index]):
                locations.exclude_paths(scanner, roots)
            scanner.scan_nested_command(step, [*step.args[index + 1 :], *(f"{root}/**/found" for root in roots)])
            break


def _get_file_operands(step: Step) -> list[str]:
    return [arg for arg in step.args if arg[:1] != "-" or arg == "-"]


def _handle_echo(scanner: Scanner, step: Step, stdin: str) -> str:
    text = " ".join(itertools.dropwhile(("-n", "-e", "-E", "-ne", "-en").__contains__, step.args))
    return (decode_escapes(text) if "\\" in text else text) + "\n"


def _handle_printf(scanner: Scanner, step: Step, stdin: str) -> str:
    if step.args[:1] == ["-v"] and len(step.args) > 1:
        scanner.assign_variable(step.args[1], UNKNOWN_TEXT)
    format_string, *values = step.args[step.args[:1] == ["--"] :] or [""]
    literals, output = re.split("%[sbqd]", decode_escapes(format_string)), []
    placeholder_count = len(literals) - 1
    for start_index in range(0, len(values) or 1, placeholder_count) if placeholder_count else [0]:
        literal_value_pairs = itertools.zip_longest(
            literals, values[start_index : start_index + placeholder_count], fillvalue=""
        )
        output.append(scanner.charge_text("".join(itertools.chain(*literal_value_pairs))))
    return "".join(output)


def _handle_cat(scanner: Scanner, step: Step, stdin: str) -> str:
    paths = _get_file_operands(step) or ["-"]
    return "".join(
        [scanner.charge_text(stdin if path in _STDIN_PATHS else scanner.read_file(step, path)) for path in paths]
    )


def _handle_tee(scanner: Scanner, step: Step, stdin: str) -> str:
    operands.record_operands(scanner, step)
    scanner.store_output([arg for arg in step.args if not arg.startswith("-")], stdin)
    return stdin


def _handle_base64(scanner: Scanner, step: Step, stdin: str) -> str | None:
    text = _handle_cat(scanner, step, stdin)
    if {"-d", "-D", "--decode"}.isdisjoint(step.args) or UNKNOWN_TEXT in text or DOWNLOADED_TEXT in text:
        return None
    try:
        return binascii.a2b_base64(text).decode(errors="replace")
    except ValueError:
        return None


def _handle_download(scanner: Scanner, step: Step, stdin: str) -> str:
    output_paths, urls = [], [arg for arg in step.args if "://" in arg]
    remote_names = [url.partition("?")[0].rpartition("/")[2] for url in urls]
    output_option_pattern = (
        "(?:-[a-zA-Z]*O|--output-document)" if step.program == "wget" else "(?:-[a-zA-Z]*o|--output|-outfile)"
    )
    for option, arg in itertools.pairwise(["", *step.args]):
        if arg.startswith("--") and "=" in arg:
            option, _, arg = arg.partition("=")
        if re.fullmatch(output_option_pattern, option):
            output_paths.append(arg)
        elif re.fullmatch("-[a-zA-Z]*T|--upload-file|--post-file|--body-file|-infile", option):
            scanner.record_access(step, arg, "read")
        elif option not in ("-u", "--user") and (
            upload_match := re.match(r"(?:[-\w\[\]]*=?@|[-\w]+=<|file://)([^;\s]+)", arg)
        ):
            scanner.record_access(step, upload_match[1], "read")
        elif step.program == "wget" and re.fullmatch("-[a-zA-Z]*O-", arg):
            output_paths.append("-")
    if not output_paths and (
        step.program == "wget" or any(re.fullmatch("-[a-zA-NP-Z]*O[a-zA-Z]*|--remote-name", arg) for arg in step.args)
    ):
        output_paths = remote_names
    files = [path for path in output_paths if path not in ("", "-", "/dev/stdout", "/dev/null")]
    for path in files:
        scanner.record_access(step, path, "write")
    management.classify_http_request(step)
    return scanner.store_output(files, DOWNLOADED_TEXT)


def _handle_stream_editor(scanner: Scanner, step: Step, stdin: str) -> str | None:
    """Return the text that a sed or awk `step` prepends to each line, followed by a placeholder.

    These programs are often used to turn a list of names into commands.
    """
    operands.record_operands(scanner, step)
    prefix_pattern = (
        r'\bprintf?[ (]*"(\w[^"]* [^"]*)"' if "awk" in step.program else r"\bs[/|]\^?(?:\.\*)?[/|](\w[^/|]* [^/|]*)"
    )
    match = re.search(prefix_pattern, " ".join(step.args)[:1000])
    return f"{match[1]}{UNKNOWN_TEXT}" if match and DOWNLOADED_TEXT not in stdin else None


def _handle_ls(scanner: Scanner, step: Step, stdin: str) -> str | None:
    operands.record_operands(scanner, step)
    patterns = [arg for arg in step.args if "*" in arg]
    if patterns and len(patterns) < len(_get_file_operands(step)):  # the output also names other files
        scanner.invalidate_output(patterns)
    return "\n".join(patterns) or None


def _handle_crontab(scanner: Scanner, step: Step, stdin: str) -> None:
    """Add a fact if `step` installs a table that cannot contain the existing jobs, because they were never listed."""
    has_table = stdin or extract_operands(step.args, frozenset(["-u"]))
    if not has_table or not {"-l", "-e", "-T", "-n"}.isdisjoint(step.args):
        return
    scanner.charge_work(len(scanner.steps))
    if not any(earlier_step.program == "crontab" and "-l" in earlier_step.args for earlier_step in scanner.steps):
        step.facts.add("@replaces-jobs")


def _handle_patch(scanner: Scanner, step: Step, stdin: str) -> None:
    scanner.scan_patch("\n".join([stdin, *step.args]), step)
    if step.program == "patch":
        operands.record_operands(scanner, step)


_HANDLER_GROUPS: dict[str, CommandHandler] = {
    **shell_state.HANDLER_GROUPS,
    " ".join(SHELLS): _handle_shell,
    " ".join(CODE_OPTIONS): _handle_interpreter,
    " ".join(DOWNLOADERS): _handle_download,
    "source .": _handle_source,
    "git": git.record_git,
    "crontab": _handle_crontab,
    "eval": _handle_eval,
    "trap": _handle_trap,
    "at batch": lambda scanner, step, stdin: _scan_source(scanner, step, stdin, "sh"),
    "which": lambda scanner, step, stdin: "".join(step.args[-1:]),
    "command": lambda scanner, step, stdin: "".join(step.args[-1:]),
    "pwd get-location": lambda scanner, step, stdin: scanner.cwd,
    "join-path": lambda scanner, step, stdin: "/".join(step.args),
    "xargs gxargs parallel": _handle_xargs,
    "find gfind": _handle_find,
    "fd fdfind": _handle_fd,
    "sed gsed awk gawk mawk nawk": _handle_stream_editor,
    "ls": _handle_ls,
    "pgrep pidof": lambda scanner, step, stdin: f"{UNKNOWN_TEXT}:{''.join(step.args[-1:])}",
    "echo write-output": _handle_echo,
    "printf": _handle_printf,
    "cat": _handle_cat,
    "tee": _handle_tee,
    "base64": _handle_base64,
    "apply_patch applypatch patch": _handle_patch,
}
_HANDLERS_BY_PROGRAM = {name: handler for names, handler in _HANDLER_GROUPS.items() for name in names.split()}
