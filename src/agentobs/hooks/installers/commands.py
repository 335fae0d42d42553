"""Construction and recognition of the hook command that agents run."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
lazy import subprocess

from agentobs._util import paths
from agentobs.hooks import client, database_url, relay
from agentobs.hooks.dialects import Dialect, HookEvent, HookResponse

TIMEOUT_SECONDS = 30
COMMAND_MARKER = "agentobs/hooks/client.py"
GUARD_OFF_MESSAGE = (
    "agentobs: the guard is OFF, because its installation has moved or is broken. Reinstall it and run agentobs init."
)

_SINGLE_QUOTE_PATTERN = "['\u2018-\u201b]"  # PowerShell treats typographic quotes as the ASCII quote
_KLARS_COMMAND_PATTERN = re.compile(r"""agentobs-hook(\.\w+)?(["'\s]|$)""")


def build_argv(agent: str, event_name: str) -> list[str]:
    """Return the arguments of the hook command for `agent` and `event_name`.

    `--home` and `--database` let an agent that lacks the user's AGENTOBS_HOME or AGENTOBS_DATABASE_URL, such as a
    desktop app, still use their settings and ledger.
    """
    interpreter_path, client_path, data_directory = (
        Path(path).as_posix() for path in (sys.executable, client.__file__, paths.get_data_directory())
    )
    flags = [relay.HOME_FLAG] if os.environ.get("AGENTOBS_HOME") else []
    flags += [relay.DATABASE_FLAG] if database_url.get_environment_url() or database_url.read_saved_url() else []
    return [interpreter_path, "-I", "-S", client_path, agent, event_name, data_directory, *flags]


def build_posix_command(dialect: Dialect, event_name: str) -> str:
    """Return the POSIX shell command for `event_name`, which warns the user if the installation is missing.

    The command always exits with 0, because some agents block every tool when a hook fails.
    """
    missing_reply = _build_missing_installation_reply(dialect, event_name)
    return f"{shlex.join(build_argv(dialect.id, event_name))} || echo {shlex.quote(missing_reply)}"


def build_powershell_command(dialect: Dialect, event_name: str, *, is_piped: bool = False) -> str:
    """Return the PowerShell command for `event_name`. With `is_piped`, it can follow a `|` and forwards its input.

    Otherwise Python inherits standard input, because PowerShell 5.1 would convert `$input` to ASCII.
    """
    *quoted_argv, missing_reply = (
        "'" + re.sub(_SINGLE_QUOTE_PATTERN, r"\g<0>\g<0>", argument) + "'"
        for argument in (*build_argv(dialect.id, event_name), _build_missing_installation_reply(dialect, event_name))
    )
    invocation = f"{'$input | ' * is_piped}& {' '.join(quoted_argv)}"
    script = f"try {{ {invocation}; if ($LASTEXITCODE) {{ throw }} }} catch {{ {missing_reply} }}; exit 0"
    return f"& {{ {script} }}" if is_piped else script


def build_native_command(dialect: Dialect, event_name: str, *, is_piped: bool = False) -> str:
    if os.name == "nt":
        return build_powershell_command(dialect, event_name, is_piped=is_piped)
    return build_posix_command(dialect, event_name)


def build_system_shell_command(dialect: Dialect, event_name: str) -> str:
    """Return the command for `event_name` for an agent that runs it with `sh` or, on Windows, with `cmd.exe`."""
    if os.name == "nt":
        return subprocess.list2cmdline(build_argv(dialect.id, event_name))
    return build_posix_command(dialect, event_name)


def is_managed_command(command: object) -> bool:
    return isinstance(command, str) and COMMAND_MARKER in command


def is_klars_command(command: object) -> bool:
    return (
        isinstance(command, str)
        and not is_managed_command(command)
        and _KLARS_COMMAND_PATTERN.search(command) is not None
    )


def is_runnable(command: str) -> bool:
    """Return whether the interpreter and the client script in the managed `command` still exist."""
    try:
        argv = _split_powershell_command(command) if "$LASTEXITCODE" in command else shlex.split(command)
        if "-I" not in argv:
            return is_runnable(argv[2])
        flag_index = argv.index("-I")
        return os.access(argv[flag_index - 1], os.X_OK) and os.path.isfile(argv[flag_index + 2])
    except ValueError, IndexError:
        return False


def _split_powershell_command(command: str) -> list[str]:
    return [
        re.sub(rf"({_SINGLE_QUOTE_PATTERN})\1", r"\1", argument) for argument in re.findall("'((?:[^']|'')*)'", command)
    ]


def _build_missing_installation_reply(dialect: Dialect, event_name: str) -> str:
    if event_name not in dialect.stages_by_event:
        return GUARD_OFF_MESSAGE
    event = HookEvent(event_name, dialect.stages_by_event[event_name])
    note = GUARD_OFF_MESSAGE if dialect.can_show_notes(event, HookResponse()) else ""
    return json.dumps(dialect.format_response(event, HookResponse(note=note)) or {})
