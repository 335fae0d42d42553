import io
import json
import os
import runpy
import sys

import pytest

from agentobs.hooks.installers import commands

from support.hooks import DANGEROUS_COMMAND, build_shell_payload, get_decision, start_daemon, wait_until
from support.ledger import query_column


def test_client_forwards_payload_larger_than_socket_buffer(claude_hooks, monkeypatch, capsys):
    """Run the client in this process, so that a debugger or coverage tool can trace it."""
    start_daemon()
    call = build_shell_payload("claude", DANGEROUS_COMMAND)
    payload = json.dumps({"padding": "é" * 2**20} | call, ensure_ascii=False).encode()
    arguments = commands.build_argv("claude", "PreToolUse")[3:]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "argv", arguments)
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(payload)))
        patch.setattr("posix._exit", sys.exit)
        patch.setattr("os._exit", sys.exit)
        patch.setattr("posix.environ", dict(os.environb))
        patch.chdir(".")
        with pytest.raises(SystemExit, match=r"^0$"):
            runpy.run_path(arguments[0], run_name="__main__")
    assert get_decision(json.loads(capsys.readouterr().out)) == "deny"
    assert wait_until(lambda: query_column("SELECT call FROM decisions")) == [f"claude:{call['tool_use_id']}"]
