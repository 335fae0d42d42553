"""Tests of the Windows hook command, which is executed only if `pwsh` is installed."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from agentobs.hooks import client, dialects
from agentobs.hooks.installers import commands

POWERSHELL_PATH = shutil.which("pwsh")
PAYLOAD = '{"command": "cat café/日本語.txt"}'
CURSOR_DIALECT = dialects.get_dialect("cursor")
EVENT_NAME = next(iter(CURSOR_DIALECT.stages_by_event))


@pytest.fixture
def stub_client(home_directory, monkeypatch):
    """Replace the hook client with a script that prints its input bytes in hexadecimal."""
    (file := home_directory / "O'Brien’s $é" / "client.py").parent.mkdir()
    file.write_text("import sys; print(sys.stdin.buffer.read().strip().hex())")
    monkeypatch.setattr(client, "__file__", str(file))
    return file


def run_powershell(script, stdin_text=""):
    # ASCII is the default output encoding of Windows PowerShell 5.1.
    command = [
        POWERSHELL_PATH,
        "-NoProfile",
        "-NonInteractive",
        "-Command",
        f"$OutputEncoding = [Text.Encoding]::ASCII; {script}",
    ]
    opt_out_variables = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    process = subprocess.run(
        command, input=stdin_text.encode(), capture_output=True, check=True, env=os.environ | opt_out_variables
    )
    return process.stdout.decode()


def run_in_cursor_pipeline(directory, command):
    (directory / "payload.json").write_text(PAYLOAD, "utf-8")
    input_command = (
        f"$OutputEncoding = [Text.Encoding]::UTF8; Get-Content -LiteralPath '{directory / 'payload.json'}' -Raw"
    )
    return run_powershell(f"{input_command} | & {{ $input | {command} }}")


@pytest.mark.parametrize("is_piped", [False, True])
def test_quotes_in_path_are_escaped_and_parsed(stub_client, is_piped):
    command = commands.build_powershell_command(CURSOR_DIALECT, EVENT_NAME, is_piped=is_piped)
    assert "O''Brien’’s $é" in command
    assert ("$input" in command, command.startswith("& {")) == (is_piped, is_piped)
    assert commands.is_runnable(command)
    stub_client.unlink()
    assert not commands.is_runnable(command)


@pytest.mark.skipif(not POWERSHELL_PATH, reason="needs PowerShell")
@pytest.mark.parametrize("is_piped", [False, True])
def test_command_forwards_payload_and_replies_when_installation_is_missing(
    home_directory, stub_client, monkeypatch, is_piped
):
    def run_hook_command():
        command = commands.build_powershell_command(CURSOR_DIALECT, EVENT_NAME, is_piped=is_piped)
        return run_in_cursor_pipeline(home_directory, command) if is_piped else run_powershell(command, PAYLOAD)

    assert bytes.fromhex(run_hook_command()).decode("utf-8-sig") == PAYLOAD
    monkeypatch.setattr(sys, "executable", str(home_directory / "gone"))
    assert isinstance(json.loads(run_hook_command()), dict)
