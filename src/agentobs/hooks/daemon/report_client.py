"""Client that requests reports from a running daemon, so that the caller does not import the ledger's dependencies.

`report_server` implements the daemon's side.
"""

import json
import os
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Any
lazy import logging

from agentobs._util import paths
from agentobs.hooks.daemon import control

# Adapters also read these variables. They cannot affect a hook's reply, so they are not part of the socket name.
ADAPTER_VARIABLE_PREFIXES = (
    *("AIDER_CHAT_", "CLAUDE_CODE_USE_", "CLINE_"),
    *("APPDATA", "LOCALAPPDATA", "VSCODE_APPDATA", "VSCODE_PORTABLE"),
)

_PATH_VARIABLE_SUFFIXES = ("HOME", "_DIR", "_FILE", "APPDATA", "_PORTABLE", "_HOME_OVERRIDE")
_REPORT_TIMEOUT_SECONDS = 120.0  # applies only after the daemon has acknowledged a prefetch request
_PREFETCH_TIMEOUT_SECONDS = 0.5

_DECODERS_BY_TAG: dict[str, Callable[[Any], object]] = {
    "fields": lambda pairs: SimpleNamespace(**dict(pairs)),
    "dict": dict,
    "Decimal": Decimal,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}

type _Prefetch = tuple[Path, Mapping[str, object]]
_pending_prefetches: list[_Prefetch | None] = []


def request_prefetch() -> None:
    """Ask a running daemon to start scanning the agents' files for a report that this process is about to request."""
    _pending_prefetches[:] = [_send_prefetch_request()]


def request_report(
    report_name: str,
    filter_arguments: Mapping[str, object],
    options: Mapping[str, object],
    should_sync: bool,
    as_json: bool,
    before_warning: Callable[[], None] = lambda: None,
) -> Any:
    """Return `reports.<report_name>(Filter(**filter_arguments), **options)` from the daemon, or `None` if unavailable.

    The result has the report's fields and properties, with lists in place of tuples. With `as_json`, it is the report's
    JSON document. `before_warning` is called before each warning is logged.
    """
    if not (prefetch := _pending_prefetches.pop() if _pending_prefetches else _send_prefetch_request()):
        return None
    socket_path, caller_environment = prefetch
    request = {
        "name": report_name,
        "where": filter_arguments,
        "options": options,
        "sync": should_sync,
        "as_json": as_json,
        "caller": caller_environment,
    }
    try:
        reply = control.send_request(socket_path, b"report\0" + json.dumps(request).encode(), _REPORT_TIMEOUT_SECONDS)
    except OSError:
        return None
    warnings, _, report_json = reply.partition(b"\n")
    for warning in json.loads(warnings):
        before_warning()
        logging.getLogger("agentobs").warning("%s", warning)
    return json.loads(report_json, object_hook=None if as_json else _decode_tagged_value)


def _send_prefetch_request() -> _Prefetch | None:
    if not control.is_daemon_supported() or os.environ.get("AGENTOBS_NO_DAEMON") or _has_relative_paths():
        return None
    try:
        import_paths = list(map(os.path.abspath, sys.path))
        caller_environment = {
            "id": os.urandom(8).hex(),
            "folder": os.getcwd(),
            "variables": get_adapter_variables(),
            "packages": import_paths,
        }
        socket_path = control.get_socket_path(paths.get_data_directory())
        control.send_request(
            socket_path, b"greet\0" + json.dumps(caller_environment).encode(), _PREFETCH_TIMEOUT_SECONDS
        )
    except OSError:
        return None
    return socket_path, caller_environment


def get_adapter_variables() -> dict[str, str]:
    """Return the environment variables that affect adapters.

    An API key can determine an agent's billing plan, so its checksum is included. The key itself is never sent.
    """
    variables = {name: value for name, value in os.environ.items() if name.startswith(ADAPTER_VARIABLE_PREFIXES)}
    return variables | {"key": str(int.from_bytes(os.fsencode(os.getenv("ANTHROPIC_API_KEY", ""))) % 65_521)}


def _has_relative_paths() -> bool:
    """Return whether a variable holds a relative path, which the daemon would resolve against another directory."""
    configured_paths = (
        path for name in os.environ if name.endswith(_PATH_VARIABLE_SUFFIXES) for path in os.environ[name].split(",")
    )
    return any(path.strip()[:1] not in "/~" for path in configured_paths)


def _decode_tagged_value(tagged_value: dict[str, Any]) -> object:
    [(tag, value)] = tagged_value.items()
    return _DECODERS_BY_TAG[tag](value)
