import functools
import os
import signal
import subprocess
import sys

import pytest

from agentobs import ingest
from agentobs._util import paths

from support.ledger import query_rows

pytestmark = pytest.mark.skipif(os.name == "nt", reason="uses sh and POSIX signals")

RUN_COMMAND = [sys.executable, "-m", "agentobs", "run"]


def test_run_forwards_streams_and_exit_code_and_redacts_command():
    command = ["sh", "-c", "cat; echo oops >&2; exit 7", "--password", "correct horse 9", "--help"]
    result = subprocess.run([*RUN_COMMAND, "--agent", "job", *command], input="in", capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (7, "in", "oops\n")
    ((agent, exit_code, fidelity, cwd, title),) = query_rows(
        "SELECT agent, exit_code, fidelity, cwd, title FROM sessions"
    )
    assert (agent, exit_code, fidelity, cwd) == ("job", 7, "coarse", os.getcwd())
    assert title.startswith("sh -c")
    assert "horse" not in title


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_run_forwards_signal_and_exits_with_it(signal_number):
    command = [*RUN_COMMAND, "--", "sh", "-c", "echo up; exec sleep 30"]
    # A test suite that runs in the background inherits an ignored SIGINT.
    restore_default_handler = functools.partial(signal.signal, signal_number, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, start_new_session=True, preexec_fn=restore_default_handler
    ) as process:
        process.stdout.readline()
        process.send_signal(signal_number)
        assert process.wait(20) == -signal_number
    assert query_rows("SELECT exit_code FROM sessions") == [(128 + signal_number,)]


def test_terminal_interrupt_is_delivered_once():
    child_script = (
        "import os, signal, time; signals = []; signal.signal(2, lambda *_: signals.append(1))\n"
        "print('up', flush=True)\n"
        "while not signals: time.sleep(0.01)\n"
        "time.sleep(0.3); os._exit(10 * os.isatty(0) + len(signals))"
    )
    master_fd, slave_fd = os.openpty()
    login_script = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    with subprocess.Popen(
        [sys.executable, "-c", login_script, *RUN_COMMAND, sys.executable, "-c", child_script], stdin=slave_fd
    ) as process:
        os.read(master_fd, 100)
        os.write(master_fd, b"\x03")
        assert process.wait(20) == 11
    os.close(master_fd)
    os.close(slave_fd)


def test_command_runs_with_corrupt_ledger(caplog):
    paths.get_data_directory().mkdir(parents=True)
    (paths.get_data_directory() / "ledger.db").write_bytes(b"not a database" * 100)
    assert ingest.run_command(["sh", "-c", "exit 4"]) == 4
    assert "Events are buffered" in caplog.text


def test_unstartable_command_uses_shell_exit_codes(run_cli, home_directory):
    assert "cannot run" in run_cli("run", "no-such-program-here", code=127).stderr
    run_cli("run", home_directory, code=126)
