"""Driver for a client's interactive interface on a pseudo-terminal."""

import contextlib
import fcntl
import os
import pty
import re
import select
import shlex
import termios
import time

from clients.driver import PROMPT

_ESCAPE_OR_SPACE_PATTERN = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]P_].*?(?:\x07|\x1b\\)|.)|\s", re.DOTALL)
_TERMINAL_QUERY_REPLIES = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}  # cursor position and device attributes


class Terminal:
    def __init__(self, master_fd, get_result):
        self.master_fd, self.get_result, self.output_bytes = master_fd, get_result, b""

    def has_text(self, text):
        """Return whether the output contains `text`, ignoring spaces, which a client may draw as cursor moves."""
        return "".join(text.split()).encode() in _ESCAPE_OR_SPACE_PATTERN.sub(b"", self.output_bytes)

    def wait_until(self, expected, timeout_seconds=90):
        """Read output until the text `expected` appears or, if `expected` is callable, until it returns true."""
        deadline = time.monotonic() + timeout_seconds
        while not (expected() if callable(expected) else self.has_text(expected)):
            assert time.monotonic() < deadline, self._format_recent_output()
            self._read_output()

    def _format_recent_output(self):
        return _ESCAPE_OR_SPACE_PATTERN.sub(b" ", self.output_bytes)[-3000:].decode(errors="replace")

    def press_keys(self, keys):
        ready_time = time.monotonic() + 1.5  # a dialog ignores input just after it opens
        self.wait_until(lambda: time.monotonic() > ready_time)
        os.write(self.master_fd, keys.encode())

    def _read_output(self):
        if select.select([self.master_fd], [], [], 0.05)[0]:
            self.output_bytes += (chunk := os.read(self.master_fd, 65536))
            os.write(
                self.master_fd, b"".join(reply for query, reply in _TERMINAL_QUERY_REPLIES.items() if query in chunk)
            )


@contextlib.contextmanager
def open_terminal(client, command, *shell_commands):
    """Start `command` with a prompt on a pseudo-terminal. The model then runs each of `shell_commands`."""
    master_fd, slave_fd = pty.openpty()
    termios.tcsetwinsize(slave_fd, (50, 200))
    script = [[client.config.build_shell_call(step)] for step in shell_commands]
    argv = ["env", "TERM=xterm-256color", *shlex.split(command), PROMPT]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave_fd)
    try:
        with client.start_process(script, argv, **streams, preexec_fn=_set_controlling_terminal) as (_, get_result):
            yield Terminal(master_fd, get_result)
    finally:
        os.close(master_fd)
        os.close(slave_fd)


def _set_controlling_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
