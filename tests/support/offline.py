"""A runner for real agent clients in a network namespace that has only a loopback interface."""

import subprocess
import sys
from pathlib import Path

import pytest

ENABLE_LOOPBACK_SCRIPT = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x41))
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def run_offline(*arguments):
    """Run Python with `arguments` in a new network namespace and return its standard output."""
    if sys.platform != "linux" or subprocess.run("unshare -n true", shell=True, capture_output=True).returncode:
        pytest.skip("`unshare -n` is not available")
    command = [
        "unshare",
        "-n",
        "env",
        f"PYTHONPATH={Path(__file__).parents[1]}",
        sys.executable,
        "-c",
        ENABLE_LOOPBACK_SCRIPT,
    ]
    process = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=90)
    assert process.returncode == 0, process.stderr
    return process.stdout
