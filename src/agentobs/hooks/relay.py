"""Forwarding of a hook's input to the daemon.

Every tool call waits for this module, so it imports only built-in modules unless the daemon fails to reply.
"""

import sys
lazy import _socket
lazy import gc
lazy import os
lazy import posix
lazy import site
lazy import time

lazy from agentobs.hooks.fallback import run_in_process

DAEMON_TIMEOUT_SECONDS = 4.0  # a daemon that takes longer is considered hung
FORWARDED_VARIABLES = (b"CLAUDE_CODE_ENTRYPOINT", b"COPILOT_CLI")
HOME_FLAG = "--home"  # AGENTOBS_HOME defaults to the data directory in the command
DATABASE_FLAG = "--database"  # AGENTOBS_DATABASE_URL defaults to the content of `DATABASE_URL_FILE_NAME`
DATABASE_URL_FILE_NAME = "database-url.secret"


def get_socket_name(environment: dict[bytes, bytes]) -> str:
    """Return a socket name unique to this installation and to the variables in `environment` that affect replies."""
    name_prefixes = (b"AGENTOBS_", b"HOME", b"TZ", b"PG", b"OPENCODE_DB", b"KILO_DB", b"CLINE_DIR", b"QWEN_RUNTIME_DIR")
    name_suffixes = (
        b"_HOME",
        b"_CONFIG_DIR",
        b"_AGENT_DIR",
        b"_SESSION_DIR",
        b"_DATA_DIR",
        b"_STATE_DIR",
        b"_HOME_OVERRIDE",
    )
    relevant_variables = sorted(
        item for item in environment.items() if item[0].startswith(name_prefixes) or item[0].endswith(name_suffixes)
    )
    return f"{int.from_bytes(ascii([__file__, relevant_variables]).encode()) % 0xF3A9_5C17_D04B_86EB:016x}.sock"


def send_socket_request(address: bytes, request: bytes, timeout_seconds: float) -> bytes:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(timeout_seconds)
        connection.connect(address)
        connection.sendall(request)
        connection.shutdown(_socket.SHUT_WR)
        reply = b""
        while not reply.endswith(b"\0"):
            if not (chunk := connection.recv(65536)):
                raise ConnectionError
            reply += chunk
        return reply[:-1]
    finally:
        connection.close()


def main(agent: str, event_name: str, data_directory: str, *flags: str) -> None:
    """Handle one hook call of `agent` through the daemon, or in this process if the daemon does not reply."""
    payload = sys.stdin.buffer.read(2**26 + 1)
    request_key, cwd, is_daemon_hung = f"{time.time_ns():x}", "", False
    if sys.platform != "win32" and agent != "daemon":
        try:
            request_key += f"-{posix.getpid()}"
            cwd = posix.getcwd()
            variables = (
                {b"AGENTOBS_HOME": data_directory.encode(errors="surrogateescape")} if HOME_FLAG in flags else {}
            )
            variables |= posix.environ
            # Connect by a relative path, because the absolute one may exceed the limit on socket addresses.
            posix.chdir(variables.get(b"AGENTOBS_HOME") or data_directory)
            if DATABASE_FLAG in flags and not variables.get(b"AGENTOBS_DATABASE_URL"):
                with open(DATABASE_URL_FILE_NAME, "rb") as url_file:
                    variables[b"AGENTOBS_DATABASE_URL"] = url_file.read().strip()
            address = b"run/" + get_socket_name(variables).encode()
            header = f"hook\0{agent}\0{event_name}\0{request_key}\0{posix.getpid()}\0{cwd}"
            forwarded_values = [variables.get(name, b"") for name in FORWARDED_VARIABLES]
            request = b"\0".join([header.encode(errors="surrogateescape"), *forwarded_values, payload])
            sys.stdout.buffer.write(send_socket_request(address, request, DAEMON_TIMEOUT_SECONDS))
            sys.stdout.flush()
            posix._exit(0)
        except OSError as error:
            is_daemon_hung = isinstance(error, TimeoutError)
    gc.disable()
    if HOME_FLAG in flags:
        os.environ.setdefault("AGENTOBS_HOME", data_directory)
    sys.excepthook = lambda error_type, error, _: sys.stderr.write(f"agentobs cannot start: {error}\n")
    sys.path.append(__file__[: -len("/agentobs/hooks/relay.py")])
    site.main()
    run_in_process(agent, event_name, payload, request_key, cwd, data_directory, is_daemon_hung, DATABASE_FLAG in flags)
