import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request

import pytest

from agentobs.web import import_worker

from support.claude import append_transcript, make_prompt, make_response
from support.web import serve_dashboard


def fetch_json(url):
    with urllib.request.urlopen(url, timeout=30) as http_response:
        return json.load(http_response)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def run_server_command(*arguments, is_terminal=False, stop_signal=signal.SIGINT):
    """Run `agentobs` with `arguments`, and yield its startup output and its URL. Send `stop_signal` on exit."""
    read_fd, write_fd = os.openpty() if is_terminal else os.pipe()
    command = [sys.executable, "-m", "agentobs", *arguments, "--port", "0"]
    with open(read_fd) as output, subprocess.Popen(command, stdout=write_fd, stderr=subprocess.PIPE) as process:
        os.close(write_fd)
        try:
            text = ""
            while "Ctrl-C" not in text:
                line = output.readline()
                assert line, process.stderr.read()
                text += line
            yield text, re.search(r"http://127\.0\.0\.1:\d+", text)[0]
        finally:
            process.send_signal(stop_signal)
            stderr_bytes = process.communicate(timeout=30)[1]
    assert (process.returncode, stderr_bytes) == (0, b"")


def test_import_runs_only_while_requests_arrive():
    append_transcript("s1", [make_prompt("first"), make_response("m1")])
    with serve_dashboard() as dashboard:
        import_worker = dashboard.app.state.import_worker
        time.sleep(0.3)
        assert (import_worker.round_count, import_worker.progress.phase) == (0, "idle")
        assert fetch_json(f"{dashboard.url}api/daily")["importedAt"] is None
        wait_until(lambda: fetch_json(f"{dashboard.url}api/daily?range=all")["total"]["requests"] == 1)
        append_transcript("s1", [make_prompt("zebra"), make_response("m2")])
        wait_until(lambda: fetch_json(f"{dashboard.url}api/search?q=zebra")["hits"])
        wait_until(lambda: fetch_json(f"{dashboard.url}api/daily?range=all")["total"]["requests"] == 2)

        wait_until(lambda: import_worker.progress.phase == "idle")
        round_count = import_worker.round_count
        assert import_worker.imported_at
        time.sleep(2.5)
        assert (import_worker.round_count, import_worker.progress.problems) == (round_count, ())


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("is_terminal", [True, False])
def test_approval_code_requires_terminal_and_browser_receives_only_ticket(home_directory, monkeypatch, is_terminal):
    browser_script = home_directory / "browser"
    browser_script.write_text(
        f'#!/bin/sh\necho "$1" > {home_directory}/opening && mv {home_directory}/opening {home_directory}/opened\n'
    )
    browser_script.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser_script))
    with run_server_command("dashboard", is_terminal=is_terminal) as (text, url):
        assert fetch_json(f"{url}/api/approvals")["approvals"] == []
        wait_until((home_directory / "opened").exists)
    assert bool(re.search(r"Approval code: (\w{4}-){3}\w{4}", text)) == is_terminal
    assert re.fullmatch(
        url + (r"/#ticket=[\w-]{24}\n" if is_terminal else "/\n"), (home_directory / "opened").read_text()
    )


def test_demo_populates_dashboard_and_removes_its_files(home_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with run_server_command("demo", "--dashboard", "--no-open", stop_signal=signal.SIGTERM) as (_, url):
        assert fetch_json(f"{url}/api/overview")["sessions"] > 30
        assert len(fetch_json(f"{url}/api/budgets")["forecasts"]) == 4  # Three are saved, and one is in a guard's code.
        assert len(fetch_json(f"{url}/api/approvals")["approvals"]) == 1
        assert fetch_json(f"{url}/api/audit")["byAction"].keys() == {"block", "needs_approval", "denied"}
    assert [*tmp_path.iterdir(), *home_directory.rglob("*")] == [home_directory / "project"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_close_kills_unresponsive_import_worker(monkeypatch):
    monkeypatch.setattr(import_worker, "_SHUTDOWN_TIMEOUT_SECONDS", 0.05)
    importer = import_worker.ImportWorker()
    importer.trigger_import()
    wait_until(lambda: importer.round_count)
    (process := importer._process).send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    importer.close()
    assert process.returncode == -signal.SIGKILL
