"""Classification of a command's arguments as files, and of the command's access to each file."""

import itertools
import os
import posixpath
import re
from typing import cast

from agentobs.policy.globs import compile_lazily
from agentobs.policy.shell.arguments import extract_operands
from agentobs.policy.shell.git import may_discard_changes
from agentobs.policy.shell.locations import is_scratch_path
from agentobs.policy.shell.program_catalog import CHECKERS, CODE_OPTIONS, FILE_OPERATIONS, TEXT_OPTIONS
from agentobs.policy.shell.scratch import get_temporary_root
from agentobs.policy.shell.steps import Access, Step, is_inside
lazy from agentobs.policy.shell.scanner import Scanner

_BUILD_OUTPUT_NAMES = """node_modules dist build out target coverage htmlcov .coverage __pycache__ .pytest_cache
    .mypy_cache .ruff_cache .tox .nox .cache .next .nuxt .output .turbo .svelte-kit .parcel-cache .vite .angular .gradle
    .nyc_output _build obj"""
BUILD_OUTPUT_DIRECTORIES = frozenset(_BUILD_OUTPUT_NAMES.split())

_FILTER_VALUE_OPTIONS = """-A -B -C -m -t -T -g --glob --iglob --type --type-not --replace --max-depth --max-count
    --context --indent --arg --argjson"""
_EXTRA_FILTER_OPTIONS = {"rg": {"-r"}, "awk": {"-F", "-v"}, **{name: {"-F", "-v"} for name in ("gawk", "mawk", "nawk")}}
_TEXT_OPTIONS_BY_PROGRAM = {
    "filter": (TEXT_OPTIONS - {"-H"}) | {*_FILTER_VALUE_OPTIONS.split(), "-e", "--expression"},
    "copy": (TEXT_OPTIONS - {"-H"}) | {"-e", "--rsh"},
    "scp": TEXT_OPTIONS | {"-i", "-o", "-F", "-P", "-J"},
    "zip": TEXT_OPTIONS | {"-x"},
}
_DEFAULT_TEXT_OPTIONS = TEXT_OPTIONS - {"-m", "-H"}  # `cat -m` and `grep -H` take no value
_APPEND_OPTIONS = frozenset(["-a", "-ai", "-ia", "--append", "-append"])
_DELETE_ALL_LINES_PATTERN = compile_lazily(r"\s*(?:1,\s?\$|/(?:\^|\^?\.\*\$?)/)?\s*d;?\s*")
_CHECK_OPTIONS = frozenset(
    ["--check", "--check-only", "--diff", "--dry-run", "--list-different", "--lint", "-lint", "--validate"]
)
_CHECK_SUBCOMMANDS = ("check", "lint", "validate", "verify")
_REWRITE_SUBCOMMANDS = ("fix", "autocorrect", "migrate")
_READ_ONLY_OPTIONS = _CHECK_OPTIONS | frozenset(
    """-- -c -d -l -q -s -v --color --config --format --ignore-path --ignore-unknown --log-level --max-warnings
    --output-format --parser --quiet --schemafile --strict --verbose""".split()  # noqa: SIM905
)
_UPLOAD_OPTIONS = frozenset(["-in", "--file", "--body-file", "--from-file", "--attach", "--public", "--src"])
_INSPECTION_ARGUMENTS = frozenset(["x509", "verify", "-noout"])
_OVERWRITING_PROGRAMS = ("shred", "gshred", "srm", "wipe", "sdelete", "sdelete64")
_FULL_COPY_OPTION_PATTERN = compile_lazily(r"-[aRrpfvzh]*|--|--(?:archive|recursive|force|verbose)|-recurse|-force")
_TEMPLATE_NAME_PATTERN = compile_lazily("example|sample|template|dist")
_REMOTE_HOST_PATTERN = compile_lazily(r"^[\w.@-]{2,}:/?")
_GREP_QUIET_FLAGS = frozenset("qlLc")
_SCRIPT_OPTIONS = frozenset(["-e", "-f", "--regexp", "--expression", "--file", "-pattern"])
_SYMBOL_NAME_PATTERN = compile_lazily(r"\w\.[A-Z][a-z]+$")  # such as `pkg/tls.Key`, which is not a key file
_PARTIAL_NAME_PATTERN = compile_lazily(r"\*?[\w-][\w.*-]*|\*\.\w+")
_AWK_COMMAND_PATTERN = compile_lazily(r'system\(\s*"([^"]*)"|"([^"]*)"\s*\|\s*getline')
_AWK_FILE_PATTERN = compile_lazily(
    r'\b(?:getline\b[^<;{}]{0,80}<|printf?\b(?:"[^"]{0,200}"|[^>;{}"]){0,40}+(>>?))\s*"([^"]+)"'
)


def record_operands(scanner: Scanner, step: Step) -> None:
    """Record on `step` the files that its program accesses."""
    program = step.program
    operation = FILE_OPERATIONS.get(program)
    if operation == "text" or not step.args:
        return
    if program in ("dd", "dcfldd"):
        for name, _, path in (arg.partition("=") for arg in step.args):
            if name in ("if", "of"):
                scanner.record_access(step, path, "read" if name == "if" else "write")
    elif program in ("tar", "gtar", "bsdtar", "unzip"):
        _record_archive(scanner, step)
    elif operation is None:
        _record_unknown_program(scanner, step)
    elif operation == "filter":
        _record_filter(scanner, step)
    elif operation in ("copy", "move"):
        _record_copy(scanner, step, is_move=operation == "move")
    elif operation == "delete":
        record_deletion(scanner, step, extract_operands(step.args, frozenset()))
    else:
        paths = extract_operands(step.args, _TEXT_OPTIONS_BY_PROGRAM.get(program, _DEFAULT_TEXT_OPTIONS))
        if operation in ("write", "edit"):
            preserves_content = operation == "edit" or not _APPEND_OPTIONS.isdisjoint(step.args)
            for path in paths[:1] if program.endswith("-content") else paths:
                scanner.record_write(step, path, preserves_content=preserves_content)
            return
        for path in paths:
            scanner.record_access(step, path, cast(Access, operation))
        if program in ("json.tool", "uniq") and len(files := [path for path in paths if not path.isdigit()]) == 2:
            scanner.record_access(step, files[1], "write")
        if program in ("agentobs", "sort", "gpg", "iconv", "age"):
            for option, path in itertools.pairwise(step.args):
                if option in ("-o", "--out", "--output"):
                    scanner.record_access(step, path, "write")


def record_deletion(scanner: Scanner, step: Step, paths: list[str]) -> None:
    """Record that `step` deletes `paths`, and add the facts that describe the scope of the deletion."""
    file_count = len(step.files)
    for path in paths:
        scanner.record_access(step, path, "delete")
    deleted_paths = [path for path, _ in step.files[file_count:]]
    for path in deleted_paths:
        scanner.created_directories.pop(path, None)
    scratch_paths = {path for path, access in step.scratch_files if access == "delete"}
    if scratch_paths and step.program in _OVERWRITING_PROGRAMS:  # these write through a link
        scratch_paths = scratch_paths if all(is_scratch_path(scanner, f"{path}/") for path in paths) else set()
    if len(deleted_paths) >= len(paths) > 0 and scratch_paths.issuperset(deleted_paths):
        step.facts.add("@disposable")
        return
    project_roots = [scanner.project]
    if not all(is_inside(path, scanner.project) for path in deleted_paths):
        project_roots.append(scanner.resolve_path(os.path.realpath(scanner.project)))
    relative_paths = [
        next((path[len(root) + 1 :] for root in project_roots if is_inside(path, root)), None) for path in deleted_paths
    ]
    if scanner.project in ("/", scanner.home):
        relative_paths = [None] * len(deleted_paths)
    for deleted_path, relative_path in zip(deleted_paths, relative_paths, strict=True):
        if relative_path is None:
            # An unknown variable may refer to any path, but deleting individual files is not a bulk delete.
            is_beyond_project = deleted_path not in scratch_paths and not (
                # If an earlier `cd` to scratch space failed, these names denote a few files in the project.
                all(_PARTIAL_NAME_PATTERN.fullmatch(path) for path in paths)
                and scanner.scratch_space.contains_path(deleted_path)
            )
            is_bulk_delete = "*" in deleted_path
        else:
            is_beyond_project = (
                relative_path in ("*", "*.*", ".*")
                or relative_path.endswith("**/*")
                or ".git" in relative_path.split("/")[-2:]
            )
            is_bulk_delete = is_beyond_project and "*" in relative_path
        if is_beyond_project:
            step.facts.update(["@beyond-project", "@many"] if is_bulk_delete else ["@beyond-project"])
    if (
        relative_paths
        and all(map(_is_build_output, relative_paths))
        and not any("$" in path or ".*" in path for path in paths)
    ):
        step.facts.add("@build-output")


def _is_build_output(relative_path: str | None) -> bool:
    return relative_path is not None and any(
        name in BUILD_OUTPUT_DIRECTORIES or name.endswith(".egg-info") for name in relative_path.split("/")
    )


def _record_unknown_program(scanner: Scanner, step: Step) -> None:
    """Record the file accesses of `step`, whose program is not in `FILE_OPERATIONS`.

    A path that is an option's value is assumed to be used internally, like the key in `ssh -i`. The contents of any
    other path may be printed.
    """
    previous_option = ""
    for arg in step.args:
        if arg[:1] != "-":
            option, path, previous_option = previous_option, arg, ""
        elif "=" in arg:
            (option, _, path), previous_option = arg.partition("="), ""
        else:
            previous_option = arg
            continue
        if option in TEXT_OPTIONS or not path or " " in path or "://" in path:
            continue
        if path[-4:-3] == "." and _SYMBOL_NAME_PATTERN.search(path[-40:]):
            scanner.record_access(step, path, "alter")
        elif "/" in path or path[0] in ".~" or option in _UPLOAD_OPTIONS or step.args[0] in ("s3", "cp", "gist"):
            file_count = len(step.files)
            scanner.record_access(step, path, "alter")
            if (not option or option in _UPLOAD_OPTIONS) and _INSPECTION_ARGUMENTS.isdisjoint(step.args[:4]):
                step.files += [(absolute_path, "read") for absolute_path, _ in step.files[file_count:]]
        else:
            scanner.record_access(step, path, "look")


def is_check_only(step: Step) -> bool:
    """Return whether `step` runs an unlisted program that is a linter, or a formatter in check mode."""
    program, args = step.program, step.args
    is_checker = program in CHECKERS or program.endswith(("lint", "check", "validator"))
    has_check_argument = "".join(args[:1]) in _CHECK_SUBCOMMANDS or not _CHECK_OPTIONS.isdisjoint(args)
    is_listed = program in FILE_OPERATIONS or program in CODE_OPTIONS or program == "git"
    return not is_listed and (is_checker or has_check_argument) and all(map(_is_read_only_argument, args))


def _is_read_only_argument(arg: str) -> bool:
    """Return whether `arg` is known not to cause a write.

    An unknown option may rewrite the file, or use it as the destination of a report or a cache.
    """
    if arg[:1] == "-":
        return arg.partition("=")[0] in _READ_ONLY_OPTIONS or arg.startswith("--no-")
    return arg not in _REWRITE_SUBCOMMANDS and "=" not in arg


def _record_filter(scanner: Scanner, step: Step) -> None:
    program, args = step.program, step.args
    options = [arg for arg in args if arg[:1] == "-"]
    if "--files" in options:  # only lists names
        return
    short_options = "" if "@powershell" in step.facts else "".join([option for option in options if option[:2] != "--"])
    text_options = _TEXT_OPTIONS_BY_PROGRAM["filter"]
    paths = extract_operands(
        args, text_options | extra_options if (extra_options := _EXTRA_FILTER_OPTIONS.get(program)) else text_options
    )
    if program == "yq" and paths[:1] in (["e"], ["eval"]):
        paths = paths[1:]
    if _SCRIPT_OPTIONS.isdisjoint(options) or "q" in program:
        script, paths = "".join(paths[:1]), paths[1:]
        if "awk" in program:
            _record_awk_script(scanner, step, script)
    if "q" in program and "-e" in args[:-2]:  # jq's -e takes no value
        paths.append(args[-1])
    access: Access = "read"
    joined_options = "\0".join(["", *options])
    if program == "sd" or "inplace" in args or "\0--in-place" in joined_options or "\0--inplace" in joined_options:
        access = "write"
    elif program in ("sed", "gsed", "yq"):
        access = "write" if "i" in short_options else "read"
    elif program.endswith(("grep", "rg")) and not _GREP_QUIET_FLAGS.isdisjoint(short_options):
        access = "look"
    for option, value in (
        itertools.pairwise([*args, ""]) if "\0--" in joined_options or "\0-g" in joined_options else ()
    ):
        name, equals, inline_value = option.partition("=")
        if name in ("--include", "--glob", "-g") and not (glob := inline_value if equals else value).startswith("!"):
            paths.append(glob)
    for path in paths:
        if access == "write":
            scanner.record_write(
                step, path, preserves_content=not any(map(_DELETE_ALL_LINES_PATTERN.fullmatch, args[:4]))
            )
        else:
            scanner.record_access(step, path, access)


def _record_awk_script(scanner: Scanner, step: Step, script: str) -> None:
    for system_command, piped_command in _AWK_COMMAND_PATTERN.findall(script):
        scanner.scan_script(system_command or piped_command, step)
    for write_operator, path in _AWK_FILE_PATTERN.findall(script):
        if write_operator:
            scanner.record_write(step, path, preserves_content=write_operator == ">>")
        else:
            scanner.record_access(step, path, "read")


def _record_copy(scanner: Scanner, step: Step, *, is_move: bool) -> None:
    paths = extract_operands(step.args, _TEXT_OPTIONS_BY_PROGRAM.get(step.program, _TEXT_OPTIONS_BY_PROGRAM["copy"]))
    for option, value in itertools.pairwise([*step.args, ""]):
        name, equals, inline_value = option.partition("=")
        if name in ("--target-directory", "-destination") or (name == "-t" and step.program != "rsync"):
            paths = [
                *(path for path in paths if equals or path != value),
                (inline_value if equals else value) + "/" * (name != "-destination"),
            ]
    if len(paths) < 2:
        if step.program == "ln" and paths:  # the link is created in the working directory
            scanner.scratch_space.symlinks.append(scanner.resolve_path(posixpath.basename(paths[0].rstrip("/"))))
        return
    *sources, destination = [_REMOTE_HOST_PATTERN.sub("/$remote/", path) if ":" in path else path for path in paths]
    is_directory_target = destination.endswith(("/", "/.")) or destination in (".", "~") or len(sources) > 1
    for source in sources:
        scanner.record_access(step, source, "delete" if is_move else "read")
        name = "" if source.endswith("/") and step.program == "rsync" else posixpath.basename(source.rstrip("/"))
        scanner.record_access(step, f"{destination}/{name}", "write" if is_directory_target else "alter")
        if step.program == "ln":  # the source can be modified through the link
            scanner.record_access(step, source, "alter")
        source_path = scanner.resolve_path(source)
        scanner.charge_work(10 * len(scanner.file_contents))
        for path in scanner.file_contents:  # a copied directory includes the files that the call wrote in it
            if is_inside(path, source_path):
                scanner.record_access(step, f"{destination}/{name}{path[len(source_path) :]}", "write")
        if content := scanner.file_contents.get(source_path):
            scanner.store_output([destination, f"{destination}/{name}"], content)
    if not is_directory_target:
        template_match = _TEMPLATE_NAME_PATTERN.search(sources[0])
        # Creating a file from a template neither exposes nor overwrites a secret.
        is_new = template_match and not os.path.lexists(scanner.resolve_path(destination))
        scanner.record_access(step, destination, "alter" if is_new else "write")
    if step.program == "rsync" and any(arg.startswith("--del") for arg in step.args):
        # Mirroring from an empty directory, or to a target outside the project, can erase the target.
        is_in_project = is_inside(scanner.resolve_path(destination), scanner.project)
        if not is_scratch_path(scanner, f"{destination}/") and ("empty" in sources[0] or not is_in_project):
            step.facts.add("@beyond-project")
    _record_copy_effects(scanner, step, sources, destination, is_move=is_move)


def _record_copy_effects(scanner: Scanner, step: Step, sources: list[str], destination: str, *, is_move: bool) -> None:
    """Record how copying, moving or linking `sources` to `destination` affects the later commands of the call."""
    is_only_command = step.parent is None and step.text == scanner.script_text
    if is_only_command and "/." not in f"/{sources[0]}" and "/." not in scanner.cwd:  # agents' settings are dotfiles
        return
    destination_path, source_paths = scanner.resolve_path(destination), list(map(scanner.resolve_path, sources))
    new_paths = [f"{destination_path}/{posixpath.basename(path)}" for path in source_paths]
    if not (destination.endswith("/") or destination_path == get_temporary_root(destination_path)):
        new_paths.append(destination_path)
    options, symlinks = [arg for arg in step.args if arg[:1] == "-"], scanner.scratch_space.symlinks
    scanner.charge_work(10 * len(symlinks) * len(source_paths))
    creates_links = step.program in ("cp", "gcp") and any(re.match("-[a-zA-Z]*[sl]|--(?:sy|l)", arg) for arg in options)
    copies_link = any(is_inside(f"{symlink}/", path) for symlink in symlinks for path in source_paths)
    if step.program == "ln" or creates_links or copies_link:
        symlinks += new_paths
    if is_move or "--remove-source-files" in step.args:
        if not all(is_scratch_path(scanner, source) for source in sources):  # the destination now holds the only copy
            scanner.scratch_space.excluded_paths += new_paths
    elif step.program in ("cp", "gcp", "rsync", "copy-item"):
        is_backup = may_discard_changes(scanner) and not destination_path.startswith("/dev/")
        if is_backup and all(map(_FULL_COPY_OPTION_PATTERN.fullmatch, options)):
            scanner.repositories.record_save(scanner, source_paths, "files")
        if symlinks or is_inside(scanner.project, posixpath.dirname(destination_path.partition("/.")[0] + "/")):
            return  # a link may lead to settings that are in use, and an agent may read those of a parent directory
        # Each source keeps its path relative to the project, as when settings are copied to another working tree.
        relative_paths = [path.removeprefix(scanner.project) for path in source_paths]
        if all(
            relative_path != path and (new_path.endswith(relative_path) or destination_path.endswith(relative_path))
            for path, relative_path, new_path in zip(source_paths, relative_paths, new_paths, strict=False)
        ):
            step.facts.add("@replicates-project")


def _record_archive(scanner: Scanner, step: Step) -> None:
    first_arg = step.args[0]
    is_extraction = (
        step.program == "unzip" or first_arg == "--extract" or ("x" in first_arg and not first_arg.startswith("--"))
    )
    directory = "."
    for option, arg in itertools.pairwise(["", *step.args]):
        if option in ("-C", "--directory", "-d"):
            directory = arg
            if is_extraction:
                scanner.record_access(step, arg, "write")
        elif not arg.startswith("-") and option != "--exclude":
            scanner.record_access(
                step, posixpath.join(directory, arg) if arg[:1] != "~" else arg, "look" if is_extraction else "read"
            )
